"""What this machine offers, and how a process is set up to use it."""

import contextlib
import ctypes
import gc
import multiprocessing
import os
import platform
from collections.abc import Iterator
from pathlib import Path

import psutil
from upath import UPath

from xlmindic.core.accelerators import may_use_accelerator
from xlmindic.core.files import cache_folder, local_path

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8
_KEPT_BYTES = 1 << 30
_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_cores_taken, _jobs_at_once = 0, 1


def keep_freed_memory() -> None:
    """On a CPU, XLA allocates its buffers anew for each call, and each page would be faulted in again.

    This works only before JAX starts its threads, and so cannot ask JAX whether there is an accelerator.
    """
    if _can_tune_allocator():
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_MAX, 0)
        mallopt(_TRIM_THRESHOLD, _KEPT_BYTES)
        mallopt(_ARENA_MAX, 1)  # a thread's own arena cannot hold a large block


@contextlib.contextmanager
def keeping_all_memory() -> Iterator[None]:
    """For one piece of work. A base-size step frees several GiB, which the next would fault in again."""
    if not _can_tune_allocator():
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        libc.mallopt(_TRIM_THRESHOLD, _KEPT_BYTES)
        libc.malloc_trim(_KEPT_BYTES)


def _can_tune_allocator() -> bool:
    return platform.libc_ver()[0] == "glibc" and not may_use_accelerator()


def use_compilation_cache(shared: UPath | None = None) -> None:
    """`shared` is a folder of the run's. It serves where this machine's own cache would not do.

    JAX lets only process 0 write the cache, and a machine whose run is in a bucket may lose its disk.
    """
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        is_needed = shared is not None and (jax.process_count() > 1 or not local_path(shared))
        folder = shared if is_needed else cache_folder() / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(folder))


def own_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def take_cores(cores: list[int]) -> None:
    """For a worker. It holds for the calling thread, and the threads and processes that it starts."""
    global _cores_taken
    _cores_taken = len(cores)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cores)


def usable_cores() -> int:
    """All that the process may run on, but one in a worker that took none: its siblings have the rest."""
    return _cores_taken or (1 if multiprocessing.parent_process() else len(own_cores()))


def divide_memory(jobs: int) -> None:
    """For a worker, which is one of so many."""
    global _jobs_at_once
    _jobs_at_once = jobs


def jobs_at_once() -> int:
    return _jobs_at_once


def memory_bytes() -> int:
    """The machine's, or less in a container or a cluster's job that has a limit."""
    limits = [psutil.virtual_memory().total]
    for path in _memory_limits():
        with contextlib.suppress(OSError, ValueError):  # there is no such file, or it says "max"
            limits.append(int(path.read_text()))
    return min(limits)


def _memory_limits() -> Iterator[Path]:
    """The files of this process's control groups, in versions 2 and 1, and of the groups around them."""
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controller, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        if file := {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller):
            yield from (_CGROUPS / controller / each / file for each in (group, *group.parents))


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes millions of objects and no cycles. Each collection would walk them all."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
