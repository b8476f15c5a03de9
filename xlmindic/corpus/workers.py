"""Run one job over many items on every core, in order and in bounded memory."""

import collections
import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from typing import Any

from loky import BrokenProcessPool, ProcessPoolExecutor

from xlmindic.core.errors import TransientError
from xlmindic.core.machine import usable_cores

# Below this, starting processes takes longer than the work.
_POOL_ABOVE_BYTES = 1 << 26
_job: Callable[[Any], Any]  # set once in each worker, because it can be large
_is_worker = False


def worker_count(asked: int | None, n_bytes: float) -> int:
    return asked or (usable_cores() if n_bytes > _POOL_ABOVE_BYTES and not _is_worker else 1)


def batched(items: Iterable[Any], size_of: Callable[[Any], int], size: int) -> Iterator[list[Any]]:
    """Lists that each end with the item that brings them to `size`."""
    batch, filled = [], 0
    for item in items:
        batch.append(item)
        if (filled := filled + size_of(item)) >= size:
            yield batch
            batch, filled = [], 0
    if batch:
        yield batch


class Workers(contextlib.AbstractContextManager):
    """Several threads may `map` at once. With one worker the job runs in the caller."""

    def __init__(self, job: Callable[[Any], Any], count: int) -> None:
        self._job, self._count, self._stopped = job, count, False
        self._waiting: set[Future] = set()
        # loky neither forks, which can deadlock once JAX is loaded, nor runs the caller's script again.
        start = {"initializer": _start, "initargs": (job, os.getpid())}
        self._pool = ProcessPoolExecutor(count, **start) if count > 1 else None

    def map(self, items: Iterable[Any]) -> Generator[Any, None, None]:
        pending: collections.deque[Future] = collections.deque()
        try:
            for item in items:
                if self._stopped:
                    raise CancelledError
                if not self._pool:
                    yield self._job(item)
                    continue
                pending.append(self._pool.submit(_run, item))
                self._waiting.add(pending[-1])
                while pending and (pending[0].done() or len(self._waiting) > 2 * self._count):
                    yield self._take(pending)
            while pending:
                yield self._take(pending)
        except BrokenProcessPool:
            raise TransientError(
                "a worker process died, perhaps for lack of memory. A rerun resumes."
            ) from None
        finally:
            self._waiting.difference_update(pending)

    def _take(self, pending: collections.deque[Future]) -> Any:
        result = pending[0].result()
        self._waiting.discard(pending.popleft())
        return result

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._stopped = True
        if self._pool:
            self._pool.shutdown(kill_workers=kind is not None)


def _start(job: Callable[[Any], Any], parent: int) -> None:
    global _job, _is_worker
    _job, _is_worker = job, True
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends a worker at once, with no traceback
    end_with(parent)


def end_with(parent: int) -> None:
    """A worker whose parent was killed would otherwise wait for work for ever."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _run(item: Any) -> Any:
    return _job(item)
