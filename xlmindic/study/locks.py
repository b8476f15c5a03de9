"""One job at a time on an arm or a shared stage. A dead job's lock is free."""

import contextlib
import threading
import time
import uuid
from collections.abc import Iterator

import filelock
from upath import UPath

from xlmindic import progress
from xlmindic.errors import XlmindicError
from xlmindic.files import local_path

HEARTBEAT_SECONDS = 10.0
_MISSED_BEATS = 4


@contextlib.contextmanager
def locked(path: UPath, what: str, wait: bool = False) -> Iterator[None]:
    """When another job holds the lock, this refuses or, with `wait`, waits for it."""
    lock = _FileLock(path) if local_path(path) else _Lease(path)
    if not lock.take():
        if not wait:
            raise XlmindicError(
                f"Another job is working on {what}. Wait for it, stop it, or use another --out."
            )
        progress.say(f"Waiting for another job to finish {what}")
        while not lock.take():
            time.sleep(1)
    try:
        yield
    finally:
        lock.release()


class _FileLock:
    """The operating system releases it when its process dies."""

    def __init__(self, path: UPath):
        path.parent.mkdir(parents=True, exist_ok=True)
        self._lock = filelock.FileLock(path.path)

    def take(self) -> bool:
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            return False
        return True

    def release(self) -> None:
        self._lock.release()


class _Lease:
    """For object stores, which have no locks. Its holder keeps rewriting it, so a silent one is dead.

    Only changes are watched, so machines' clocks need not agree.
    """

    def __init__(self, path: UPath):
        self._path, self._owner = path, uuid.uuid4().hex
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)

    def take(self) -> bool:
        seen = self._read()
        if seen is not None:
            progress.say(f"Checking whether the job that left {self._path} is alive")
        for _ in range(0 if seen is None else 10 * _MISSED_BEATS):
            time.sleep(HEARTBEAT_SECONDS / 10)
            if (now := self._read()) is None:
                break
            if now != seen:
                return False
        self._write()
        time.sleep(HEARTBEAT_SECONDS / 5)  # of two jobs that wrote at once, the later one has it
        if not (self._read() or "").startswith(self._owner):
            return False
        self._heart.start()
        return True

    def release(self) -> None:
        self._released.set()
        self._heart.join()
        self._path.unlink(missing_ok=True)

    def _beat(self) -> None:
        while not self._released.wait(HEARTBEAT_SECONDS):
            with contextlib.suppress(OSError):  # one lost beat does no harm
                self._write()

    def _write(self) -> None:
        self._path.write_text(f"{self._owner} {time.time()}")

    def _read(self) -> str | None:
        self._path.fs.invalidate_cache()
        try:
            return self._path.read_text()
        except FileNotFoundError:
            return None
