"""One job at a time on an arm, a piece of one, or a shared stage. A dead job's lock is free."""

import contextlib
import errno
import fcntl
import functools
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from upath import UPath

from xlmindic.core import progress
from xlmindic.core.errors import TransientError, XlmindicError, first_line, is_permanent
from xlmindic.core.files import local_path, write_text
from xlmindic.store.folder import RunFolder

HEARTBEAT_SECONDS = 10.0
_MISSED_BEATS = 4
_BEATS_OF_PATIENCE = 90  # for a bucket that does not answer
_held: list["_Lease"] = []


def locked(path: UPath, what: str, wait: bool = False) -> contextlib.AbstractContextManager[None]:
    """When another job holds the lock, this refuses or, with `wait`, waits for it.

    A lease is watched from this call on. Make several before entering any, and dead ones expire together.
    """
    return _holding(_lock(path), what, wait)


@contextlib.contextmanager
def locked_arms(run: RunFolder, arms: Sequence[str]) -> Iterator[None]:
    """Whole arms, so that no job may be at work on a piece of one."""
    whole = {arm: _lock(run.lock(f"arm-{arm}")) for arm in arms}
    home = run.lock("jobs")
    # A job's name is its kind and then its arm, if it is not the whole study's.
    owners = {path: path.with_suffix("").parts[len(home.parts) + 1 :][:1] for path in home.rglob("*.lock")}
    pieces = [(_lock(path), owner) for path, owner in owners.items() if set(owner) <= set(arms)]
    with contextlib.ExitStack() as stack:
        for arm, lock in whole.items():
            stack.enter_context(_holding(lock, f"the arm {arm} of {run.path}", wait=False))
        for lock, owner in pieces:
            if lock.is_held():
                raise Busy(f"the arm {owner[0]} of {run.path}" if owner else f"the results of {run.path}")
        yield


@contextlib.contextmanager
def locked_jobs(
    run: RunFolder, arms: Sequence[str], names: Sequence[str], wait: bool = False
) -> Iterator[None]:
    """Pieces of these arms, by the names of their jobs. No job may be at work on the whole of one."""
    pieces = {name: _lock(run.lock(f"jobs/{name}.lock")) for name in names}
    whole = {arm: _lock(run.lock(f"arm-{arm}")) for arm in arms}
    with contextlib.ExitStack() as stack:
        for name, lock in pieces.items():
            stack.enter_context(_holding(lock, f"{name} of {run.path}", wait))
        for arm, lock in whole.items():
            if lock.is_held():
                raise Busy(f"the arm {arm} of {run.path}")
        yield


class Busy(XlmindicError):
    def __init__(self, what: str) -> None:
        super().__init__(f"Another job is working on {what}. Wait for it, stop it, or use another --out.")
        self.what = what


def _lock(path: UPath) -> "_FileLock | _Lease":
    if local := local_path(path):
        local.parent.mkdir(parents=True, exist_ok=True)
    return _FileLock(local) if local and _has_flock(local.parent.absolute()) else _Lease(path)


@functools.cache
def _has_flock(folder: Path) -> bool:
    """Lustre and NFS may be mounted without it."""
    with tempfile.TemporaryFile(dir=folder) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                return False
            raise
    return True


def is_locked(path: UPath) -> bool:
    return path.exists() and _lock(path).is_held()


@contextlib.contextmanager
def _holding(lock: "_FileLock | _Lease", what: str, wait: bool) -> Iterator[None]:
    if not lock.take():
        if not wait:
            raise Busy(what)
        progress.say(f"Waiting for another job to finish {what}")
        while not lock.take():
            time.sleep(1)
    try:
        yield
    finally:
        lock.release()


def confirm_locks() -> None:
    """Before a write that only their holder may make. It waits out an outage of the bucket."""
    for lease in _held:
        lease.confirm()


class _FileLock:
    """The operating system releases it when its process dies."""

    def __init__(self, path: Path):
        self._path = path
        self._file: IO[bytes] | None = None

    def take(self) -> bool:
        self._file = self._path.open("ab")
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._file.close()
        return not self._file.closed

    def is_held(self) -> bool:
        """Several may look at once."""
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def release(self) -> None:
        assert self._file
        fcntl.flock(self._file, fcntl.LOCK_UN)  # a child process may have the file open too
        self._file.close()


class _Lease:
    """For a bucket, or a disk with no locks. Its holder keeps rewriting it, so a silent one is dead.

    Only changes are watched, so machines' clocks need not agree.
    """

    def __init__(self, path: UPath):
        self._path, self._owner = path, uuid.uuid4().hex
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)
        self._seen, self._seen_at = self._read(), time.monotonic()

    def is_held(self) -> bool:
        if self._seen is not None:
            progress.say(f"Checking whether the job that left {self._path} is alive")
        while (now := self._read()) is not None:
            if now != self._seen:
                self._seen, self._seen_at = now, time.monotonic()
                return True
            if time.monotonic() > self._seen_at + _MISSED_BEATS * HEARTBEAT_SECONDS:
                break
            progress.pulse()  # this wait ends by itself, so it is no hang
            time.sleep(HEARTBEAT_SECONDS / 10)
        return False

    def take(self) -> bool:
        if self.is_held():
            return False
        self._write()
        time.sleep(HEARTBEAT_SECONDS / 5)  # of two jobs that wrote at once, the later one has it
        if not self._is_ours():
            return False
        self._heart.start()
        _held.append(self)
        return True

    def confirm(self) -> None:
        deadline = time.monotonic() + _BEATS_OF_PATIENCE * HEARTBEAT_SECONDS
        while True:
            try:
                is_ours = self._is_ours()
                break
            except Exception as error:  # each file system has errors of its own
                if is_permanent(error) or time.monotonic() > deadline:
                    raise
                progress.warn(f"waiting for the bucket: {first_line(error)}")
                time.sleep(HEARTBEAT_SECONDS)
        if not is_ours:
            raise TransientError(
                f"Another job took {self._path} while this one was silent, so this one stops."
            )

    def release(self) -> None:
        _held.remove(self)
        self._released.set()
        self._heart.join()
        with contextlib.suppress(Exception):  # a lease that is left behind expires
            if self._is_ours():
                self._path.unlink()

    def _beat(self) -> None:
        while not self._released.wait(HEARTBEAT_SECONDS):
            with contextlib.suppress(Exception):  # `confirm` finds out whether lost beats did harm
                if not self._is_ours():
                    return
                self._write()

    def _is_ours(self) -> bool:
        return (self._read() or "").startswith(self._owner)

    def _write(self) -> None:
        write_text(self._path, f"{self._owner} {time.time()}")

    def _read(self) -> str | None:
        try:
            return self._path.fs.cat_file(self._path.path).decode()
        except FileNotFoundError:
            return None
