"""Run a graph on this machine. Each job runs in a process with devices of its own.

The processes outlive their jobs, so that libraries are imported and programs compiled once in each.
"""

import contextlib
import graphlib
import io
import os
import queue
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from dataclasses import dataclass
from typing import IO, Any, TypeVar

from loky import BrokenProcessPool, ProcessPoolExecutor

from xlmindic.core import machine, progress
from xlmindic.core.accelerators import usable_accelerators
from xlmindic.core.errors import Stopped, XlmindicError, explain, is_disk_full
from xlmindic.core.signals import stopping_on
from xlmindic.corpus.workers import end_with
from xlmindic.launch.job_records import JobRecord
from xlmindic.store.folder import RunFolder
from xlmindic.study.stage import Job

_FIRST_TPU_PORT = 8476
T = TypeVar("T")


@dataclass(frozen=True)
class Slot:
    cores: list[int]
    environment: dict[str, str]
    siblings: int  # that share the memory, itself among them


def divide_machine(asked: int) -> list[Slot]:
    """No two share an accelerator, which JAX holds whole, and none has less than a core."""
    if asked < 1:
        raise XlmindicError(f"--jobs is {asked}. Give the number of jobs to run at once, 1 or more.")
    cores, (kind, devices) = machine.own_cores(), usable_accelerators()
    count = min(asked, len(cores), len(devices) or asked)
    if count < asked:
        scarce = f"{kind.upper()}(s)" if count == len(devices) else "core(s)"
        progress.say(f"Running {count} job(s) at once, not {asked}: this machine has {count} {scarce}.")
    slots, each = [], len(devices) // count
    for at in range(count):
        own = cores[at * len(cores) // count : (at + 1) * len(cores) // count]
        environment = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(len(own)))
        if devices and kind == "gpu":
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(devices[at * each : (at + 1) * each])
        elif kind == "gpu":  # or each would try the card again
            environment["JAX_PLATFORMS"] = "cpu"
        elif devices and count > 1:
            environment |= _one_chip(devices[at], _FIRST_TPU_PORT + at)
        slots.append(Slot(own, environment, count))
    return slots


def _one_chip(chip: str, port: int) -> dict[str, str]:
    return {
        "TPU_VISIBLE_CHIPS": chip,
        "TPU_CHIPS_PER_PROCESS_BOUNDS": "1,1,1",
        "TPU_PROCESS_BOUNDS": "1,1,1",
        "TPU_PROCESS_PORT": str(port),
        "TPU_PROCESS_ADDRESSES": f"localhost:{port}",
    }


class _Worker:
    def __init__(self, slot: Slot) -> None:
        self.slot = slot
        self.start()

    def start(self) -> None:
        arguments = {"initializer": _start, "initargs": (self.slot, os.getpid())}
        # loky would take a model for a leak, and replace the process.
        environment = self.slot.environment | {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}
        self.process = ProcessPoolExecutor(1, env=environment, **arguments)
        self._pid = self.process.submit(os.getpid)
        self.process.submit(_load_libraries)

    def send(self, number: int) -> None:
        with contextlib.suppress(BrokenProcessPool, ProcessLookupError):
            os.kill(self._pid.result(), number)


class Machine(contextlib.AbstractContextManager):
    """Its workers start at once, and load their libraries while the caller reads the study's inputs."""

    def __init__(self, slots: Sequence[Slot]) -> None:
        self.slots, self._workers = len(slots), list(map(_Worker, slots))
        self._idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
        self._every_core, self._signal = threading.Lock(), 0
        self._fatal: XlmindicError | None = None  # that every other job would meet too
        for worker in self._workers:
            self._idle.put(worker)

    def ask(self, question: Callable[[], T]) -> T:
        """Of a worker, as this process has no accelerator."""
        return self._workers[0].process.submit(question).result()

    def run(self, run: RunFolder, jobs: Sequence[Job]) -> None:
        """Each job's record says how it ended. After a signal they save, and this raises Stopped."""
        order = graphlib.TopologicalSorter({job.name: job.needs for job in jobs})
        order.prepare()
        by_name, running = {job.name: job for job in jobs}, dict[futures.Future, str]()
        with self._passing_on_signals(), futures.ThreadPoolExecutor(len(self._workers)) as threads:
            while (ready := order.get_ready()) or running:
                for name in ready:
                    if name in by_name:
                        running[threads.submit(self._attempt, JobRecord(run, name), by_name[name])] = name
                    else:  # it was done already
                        order.done(name)
                if not ready:
                    ended = next(futures.as_completed(running))
                    name = running.pop(ended)
                    if ended.result():  # or else what needs it is never ready
                        order.done(name)
        if self._signal:
            raise Stopped(self._signal)
        if self._fatal:
            raise self._fatal

    def _attempt(self, record: JobRecord, job: Job) -> bool:
        with self._every_core if job.wants_every_core else contextlib.nullcontext():
            worker = self._idle.get()
            cores = machine.own_cores() if job.wants_every_core else worker.slot.cores
            try:
                return (
                    not (self._signal or self._fatal) and worker.process.submit(_do, record, cores).result()
                )
            except BrokenProcessPool:
                if not self._signal:
                    record.update("failed", "Its process was killed, perhaps for lack of memory.")
                    worker.start()
                return False
            except XlmindicError as error:
                self._fatal = XlmindicError(f"{record.name} failed: {error}")
                return False
            finally:
                self._idle.put(worker)

    @contextlib.contextmanager
    def _passing_on_signals(self) -> Iterator[None]:
        def pass_on(number: int, _frame: Any) -> None:
            is_repeated, self._signal = self._signal == number == signal.SIGINT, number
            for worker in self._workers:
                worker.send(signal.SIGKILL if is_repeated else signal.SIGTERM)

        # Only the main thread may handle signals.
        handled = (
            (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        )
        before = {number: signal.signal(number, pass_on) for number in handled}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.process.shutdown(kill_workers=True)  # all are idle, and JAX is slow to exit


def _start(slot: Slot, parent: int) -> None:
    os.setsid()  # so that Ctrl-C reaches it only by way of the parent
    machine.take_cores(slot.cores)
    machine.divide_memory(slot.siblings)
    machine.keep_freed_memory()
    end_with(parent)


def _load_libraries() -> None:
    import xlmindic.launch.work  # noqa: F401


class _Files:
    """A job's lines go to its log and to the terminal."""

    def __init__(self, *files: IO[str]) -> None:
        self._files = files

    def write(self, text: str) -> None:
        for file in self._files:
            with contextlib.suppress(OSError):  # a full disk or a closed terminal is no reason to stop
                file.write(text)
                file.flush()

    def flush(self) -> None:
        pass


def _do(record: JobRecord, cores: list[int]) -> bool:
    from xlmindic.launch import work

    machine.take_cores(cores)
    # Unbuffered, so that what a full disk refuses is not tried again on closing.
    with io.TextIOWrapper(record.log.open("ab", buffering=0), "utf-8", write_through=True) as log:
        progress.console.file = _Files(log, sys.stderr)  # type: ignore[assignment]
        try:
            with stopping_on(signal.SIGTERM):
                work.do_job(record)
        except Stopped:
            return False
        except Exception as error:
            progress.console.file = _Files(log)  # type: ignore[assignment]  # the parent tells the terminal
            work.log_failure(error)
            if is_disk_full(error):
                raise XlmindicError(explain(error)) from None
            return False
    return True
