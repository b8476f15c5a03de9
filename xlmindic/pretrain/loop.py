"""Pretraining, from the first step or the last checkpoint to the end."""

import collections
import contextlib
import functools
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from upath import UPath

from xlmindic.core import progress
from xlmindic.core.errors import Stopped, XlmindicError
from xlmindic.core.hardware import peak_flops
from xlmindic.core.hosts import is_leader
from xlmindic.core.mesh import batch_sharding, place, replicated
from xlmindic.models.pretrained import Weights
from xlmindic.models.step import Metrics, TrainState
from xlmindic.pretrain.batches import PackedCorpus, Pairs, Rows, global_batch, prefetch
from xlmindic.pretrain.checkpoints import Checkpoints
from xlmindic.pretrain.cost import step_flops
from xlmindic.pretrain.layout import CHECKPOINTS, LogEntry
from xlmindic.pretrain.lessons import PackedLessons
from xlmindic.pretrain.log import TrainingLog
from xlmindic.pretrain.memory import explaining_memory, fitted_here
from xlmindic.pretrain.program import Constants, Program

# The host stays this many steps ahead: enough to keep the devices fed, few enough to stop in seconds.
_STEPS_AHEAD = 4
_PROFILED_STEPS = range(10, 15)  # counted from this job's first, to leave the compilation out
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Monitor:
    """Reads the steps' metrics without ever leaving the devices idle."""

    def __init__(self, program: Program):
        self.stop_signal = 0
        self.waited = 0.0  # for data, since the last record
        self._running: collections.deque[tuple[int, Metrics]] = collections.deque()
        self._finished: list[dict[str, float]] = []
        self._flops, self._table = step_flops(program), program.table
        peak = peak_flops(program.mesh.devices.flat[0])
        self._peak = peak and peak * program.mesh.size
        self.restart_clock()

    def restart_clock(self) -> None:
        self._since = time.perf_counter()

    def launched(self, step: int, metrics: Metrics) -> None:
        jax.copy_to_host_async(metrics)
        self._running.append((step, metrics))
        if len(self._running) > _STEPS_AHEAD:
            self._read_oldest()

    def record(self) -> LogEntry:
        """Waits for every launched step, and sums up those since the last record."""
        while self._running:
            self._read_oldest()
        steps, seconds = self._finished, time.perf_counter() - self._since
        means = {name: float(np.mean([step[name] for step in steps])) for name in steps[0]}
        timings = {
            "tokens_per_second": means.pop("tokens") * len(steps) / seconds,
            "utilisation": self._peak and self._flops * len(steps) / seconds / self._peak,
            "data_wait_seconds": self.waited,
        }
        self._finished, self.waited = [], 0.0
        self.restart_clock()
        return means | timings

    def _read_oldest(self) -> None:
        step, on_device = self._running.popleft()
        metrics = {name: float(np.asarray(value)) for name, value in on_device.items()}
        self.stop_signal = max(self.stop_signal, int(metrics.pop("stop")))
        if not math.isfinite(metrics["loss"] + metrics["gradient_norm"]):
            raise XlmindicError(
                f"The loss or its gradient is not finite at step {step:,}. Nothing after the last good "
                f"checkpoint was saved. Lower {self._table}.learning_rate"
                + (", or raise pretrain.warmup_steps." if self._table == "pretrain" else ".")
            )
        self._finished.append(metrics)


@dataclass(frozen=True)
class Job:
    title: str
    program: Program
    corpus: PackedCorpus | PackedLessons
    word_starts: np.ndarray
    seed: int
    first_weights: Callable[[], Weights]
    folder: UPath
    profile: bool = False
    pairs: Pairs | None = None
    before_saving: Callable[[], None] = lambda: None  # on every host, before each checkpoint
    learning_pieces: np.ndarray | None = None
    # The steps of earlier and of later phases. Checkpoints and the log number them through.
    before: int = 0
    after: int = 0


def pretrain(job: Job) -> Weights:
    """The final weights, on every host. After SIGTERM or Ctrl-C it saves a checkpoint, and raises Stopped."""
    with explaining_memory(job.title), contextlib.ExitStack() as stack:
        program = fitted_here(job.program)
        job = replace(job, program=program)
        progress.say(
            f"{job.title}: microbatches = {program.microbatches}, attention by {program.compute.kernel}"
        )
        checkpoints = Checkpoints(job.folder / CHECKPOINTS, program.settings)
        stack.callback(checkpoints.close)
        state = checkpoints.restore(program.abstract_state, job.before)
        if state is None:
            state = program.start(place(job.first_weights(), replicated(program.mesh)))
        elif int(state.step) < program.settings.steps:
            progress.say(f"{job.title}: resuming from step {job.before + int(state.step):,}")
        log = None
        if is_leader():
            log = stack.enter_context(
                contextlib.closing(TrainingLog(job.folder, job.before + int(state.step)))
            )
        state = _train(job, state, checkpoints, log)
    return jax.device_get(jax.jit(dict, out_shardings=replicated(program.mesh))(state.weights))


def _train(job: Job, state: TrainState, checkpoints: Checkpoints, log: TrainingLog | None) -> TrainState:
    program, settings, first = job.program, job.program.settings, int(state.step)
    constants = place(
        Constants(np.int32(job.seed), job.word_starts, job.learning_pieces), replicated(program.mesh)
    )
    if program.continued and not (first or job.before) and isinstance(job.corpus, PackedCorpus):
        start = {"step": 0, "held_out": held_out_scores(program, state.weights, job.corpus, constants)}
        if log:
            log.add(start)
    monitor = Monitor(program)
    how = {"attention": program.compute.kernel.name, "microbatches": program.microbatches}

    @functools.cache
    def stop_flags(signal: int) -> Any:
        return place(np.full(program.mesh.size, signal, np.int32), batch_sharding(program.mesh))

    with (
        progress.track(
            job.title, job.before + settings.steps + job.after, "steps", done=job.before + first
        ) as advance,
        deferred_signals() as received,
        contextlib.ExitStack() as profiler,
    ):
        for step, (rows, pairs) in enumerate(_batches(job, first, monitor), first + 1):
            if job.profile and step - first == _PROFILED_STEPS.start:
                profiler.enter_context(jax.profiler.trace(str(job.folder / "profile")))
            state, metrics = program.step(state, rows, constants, stop_flags(received()), pairs)
            monitor.launched(job.before + step, metrics)
            if job.profile and step - first == _PROFILED_STEPS.stop:
                jax.block_until_ready(metrics)
                profiler.close()
            advance()

            last = step == settings.steps
            scoring = last or _due(step, settings.evaluate_every)
            saving = last or _due(step, settings.checkpoint_every) or _due(step, settings.keep_every)
            if not (scoring or saving or monitor.stop_signal or _due(step, settings.log_every)):
                continue
            # This also proves every step so far finite, so a checkpoint is always a good one.
            record = {"step": job.before + step, **monitor.record(), **how}
            advance(0, f"loss {record['loss']:.3f}, {record['tokens_per_second']:,.0f} tokens/s")
            if scoring:
                record["held_out"] = held_out_scores(program, state.weights, job.corpus, constants)
                monitor.restart_clock()
            if log:
                log.add(record)
            if saving or monitor.stop_signal:
                job.before_saving()
                if log:
                    log.write_soon()
                checkpoints.save(job.before + step, state)
            if monitor.stop_signal:
                progress.say(
                    f"{job.title}: saving step {job.before + step:,}. Run the same command to go on."
                )
                raise Stopped(monitor.stop_signal)
    return state


def _due(step: int, interval: int | None) -> bool:
    return interval is not None and step % interval == 0


def _batches(job: Job, first: int, monitor: Monitor) -> Iterator[tuple[Rows, Rows | None]]:
    settings = job.program.settings

    def deal(read: Callable[[int, range], Any], size: int, step: int) -> Rows:
        numbers = range(step * size, (step + 1) * size)
        return global_batch(functools.partial(read, job.seed), numbers, job.program.mesh)

    def make(step: int) -> tuple[Rows, Rows | None]:
        pairs = deal(job.pairs.rows, job.program.pair_shape[0], step) if job.pairs else None
        return deal(job.corpus.training_rows, settings.batch_size, step), pairs

    asked = time.perf_counter()
    for batch in prefetch(make, range(first, settings.steps)):
        monitor.waited += time.perf_counter() - asked
        yield batch
        asked = time.perf_counter()


def held_out_scores(
    program: Program, weights: Weights, corpus: PackedCorpus | PackedLessons, constants: Constants
) -> dict[str, dict[str, float | None]]:
    """By language. `loss` is over all targets; `mask_loss` leaves out those that the model can see."""
    settings = program.settings
    size, limit = settings.batch_size // program.microbatches, settings.held_out_sequences
    scores = {}
    for language in corpus.languages:
        read = functools.partial(corpus.held_out_rows, language, limit)
        parts = [
            program.score(weights, global_batch(read, range(at, at + size), program.mesh), at, constants)
            for at in range(0, corpus.held_out_count(language, limit), size)
        ]
        total = jax.tree.map(lambda *sums: float(np.sum(sums, dtype=np.float64)), *jax.device_get(parts))
        scores[language] = {
            name: total[summed] / total[count] if total[count] else None
            for name, summed, count in program.held_out_measures
        }
    return scores


@contextlib.contextmanager
def deferred_signals() -> Iterator[Callable[[], int]]:
    """Gives a function that returns the signal received, or 0. A second Ctrl-C stops at once."""
    received = 0

    def note(number: int, _frame: Any) -> None:
        nonlocal received
        if received == number == signal.SIGINT:
            raise KeyboardInterrupt
        received = number

    # Only the main thread may handle signals.
    handled = _SIGNALS if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, note) for number in handled}
    try:
        yield lambda: received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if received:  # it came too late for a step to carry it
        raise Stopped(received)
