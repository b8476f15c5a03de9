"""This machine's copies of remote shards: on its disk as far as they fit, and beyond that in memory."""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock

from xlmindic.core import progress
from xlmindic.core.checksums import fingerprint
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import cache_folder, local_path
from xlmindic.core.machine import memory_bytes
from xlmindic.corpus.shards import TokenCorpus

_GIB = 2**30
_DOWNLOADS_AT_ONCE = 8


def copy_folder(corpus: TokenCorpus) -> Path:
    # The manifest holds a digest of the inputs, so a stale copy never has this name.
    return cache_folder() / "shards" / fingerprint(corpus.manifest)


def check_room(corpora: Sequence[TokenCorpus], what: str) -> None:
    """Refuses shards that this machine could not hold at once, even with every unused copy evicted."""
    if not (remote := _remote(corpora)):
        return
    with _copying():
        own = {copy_folder(corpus) for corpus in remote}
        freeable = sum(_size(folder) for folder in _copies() if folder in own or not _is_in_use(folder))
        _refuse_beyond(sum(corpus.stored_bytes for corpus in remote), _disk_room() + freeable, what)


@contextlib.contextmanager
def local_copies(corpora: Sequence[TokenCorpus], what: str) -> Iterator[None]:
    """Inside, no row waits for the network, and no other job evicts these copies."""
    with contextlib.ExitStack() as stack:
        for corpus in corpora:
            stack.callback(corpus.release)  # a deleted file keeps its room on the disk while it is mapped
        if remote := _remote(corpora):
            with _copying():
                for corpus in remote:
                    corpus.copy = copy_folder(corpus)
                    corpus.copy.mkdir(exist_ok=True)
                    fcntl.flock(stack.enter_context((corpus.copy / ".lock").open("w")), fcntl.LOCK_SH)
                _fetch(remote, what)
        yield


def evict(folder: Path) -> bool:
    """Deletes a copy, unless a job is using it."""
    with _copying():
        return _evict(folder)


def _fetch(corpora: Sequence[TokenCorpus], what: str) -> None:
    for partial in (cache_folder() / "shards").glob("*/*/.*.partial"):
        partial.unlink()
    missing = [
        (corpus, name, size)
        for corpus in corpora
        for name, size in corpus.file_sizes().items()
        if not _is_whole(copy_folder(corpus) / name, size)
    ]
    needed = sum(size for _, _, size in missing)
    for folder in sorted(_copies(), key=os.path.getmtime):
        if _disk_room() < needed:
            _evict(folder)
    _refuse_beyond(needed, room := _disk_room(), what)
    if not missing:
        return
    block, jobs = os.statvfs(cache_folder()).f_bsize, []
    for corpus, name, size in missing:
        on_disk = size + block <= room
        room -= on_disk * (size + block)
        jobs.append((TokenCorpus.download if on_disk else TokenCorpus.keep_in_memory, corpus, name, size))
    if spilled := sum(size for fetch, _, _, size in jobs if fetch is TokenCorpus.keep_in_memory):
        progress.say(f"{what}: {spilled / 1e6:,.1f} MB of shards do not fit the disk, and stay in memory")
    with (
        progress.track(f"Copying the shards of {what}", len(jobs), "files") as advance,
        ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool,
    ):
        for _ in pool.map(lambda job: job[0](*job[1:3]), jobs):
            advance()


def _refuse_beyond(needed: int, disk: int, what: str) -> None:
    if needed > disk + (memory := _memory_room()):
        raise XlmindicError(
            f"The shards of {what} take {needed / _GIB:,.1f} GiB, and this machine has room for "
            f"{disk / _GIB:,.1f} on the disk of {cache_folder()} and {memory / _GIB:,.1f} in memory. "
            "Set XLMINDIC_CACHE to a folder on a larger disk, or lower corpus.max_mb."
        )


def _disk_room() -> int:
    """A little is left for logs and the system."""
    usage = shutil.disk_usage(cache_folder())
    return max(usage.free - min(usage.total // 20, 2 * _GIB), 0)


def _memory_room() -> int:
    return memory_bytes() // 2


def _remote(corpora: Sequence[TokenCorpus]) -> list[TokenCorpus]:
    return [corpus for corpus in corpora if not local_path(corpus.folder)]


def _copying() -> filelock.FileLock:
    """One job at a time measures, evicts and copies."""
    (cache_folder() / "shards").mkdir(parents=True, exist_ok=True)
    return filelock.FileLock(cache_folder() / "shards" / ".lock")


def _copies() -> list[Path]:
    return [path for path in (cache_folder() / "shards").iterdir() if path.is_dir()]


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.glob("*/*"))


def _is_whole(path: Path, size: int) -> bool:
    if path.exists() and path.stat().st_size != size:
        path.unlink()
    return path.exists()


def _is_in_use(folder: Path) -> bool:
    with (folder / ".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _evict(folder: Path) -> bool:
    if not folder.is_dir() or _is_in_use(folder):
        return False
    shutil.rmtree(folder)
    return True
