"""Do one job, in a worker process or on a cluster's node."""

import contextlib
import dataclasses
import signal
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from xlmindic.config.study import Study, build_study
from xlmindic.core import progress
from xlmindic.core.accelerators import require_gpu
from xlmindic.core.errors import Stopped, explain, is_expected, is_permanent
from xlmindic.core.hosts import is_leader, on_leader, together
from xlmindic.core.machine import use_compilation_cache
from xlmindic.corpus.clean import Origin, clean_language, filter_slice
from xlmindic.corpus.slices import Slice
from xlmindic.launch.job import Job, JobRecord, Request
from xlmindic.store.activity import reporting_activity
from xlmindic.store.folder import RunFolder, Stage
from xlmindic.store.input_copies import InputCopies
from xlmindic.store.locks import locked_jobs
from xlmindic.study import floors, measuring, pretraining, scheme_coverage, text
from xlmindic.study.graph import refuse_stale_results
from xlmindic.study.inputs import ArmInputs, find_inputs, pinned_corpus
from xlmindic.study.scores import count_corpus_overlap
from xlmindic.study.tokenizer_warnings import arm_warnings


def do_job(record: JobRecord) -> None:
    """Every host of the job calls this. However it ends, the record says so."""
    stored = record.stored.read()
    job, request = Job(**stored["job"]), Request(**stored["request"])

    def note(state: str, message: str = "", **more: Any) -> None:
        if is_leader():
            record.update(state, message, **more)

    try:
        with contextlib.ExitStack() as stack:
            on_leader(lambda: stack.enter_context(locked_jobs(record.run, job.arms, [job.name], wait=True)))
            note("running")
            if stored.get("needs_gpu"):
                together(require_gpu)
            started = time.monotonic()
            work = _Work(job, request, build_study(request.table, request.source), record.run)
            stage, what, do = work.piece()
            activity = stack.enter_context(reporting_activity(record.run, job.arms))
            if job.on_accelerator:
                use_compilation_cache(record.run.compiled)
            with activity.doing("" if stage == Stage.report else job.arms[0], stage, what):
                do()
        note("done", seconds=time.monotonic() - started)
    except Stopped:
        note("cancelled", "It was stopped. What it had finished is kept.")
        raise
    except Exception as error:
        note("failed", explain(error), is_permanent=is_permanent(error))
        raise


def log_failure(error: Exception) -> None:
    progress.say(explain(error) if is_expected(error) else "".join(traceback.format_exception(error)))


@contextlib.contextmanager
def stopping_on_sigterm() -> Iterator[None]:
    """So that a job lets go of its locks and partial files. Pretraining defers it to a checkpoint."""

    def stop(number: int, _frame: Any) -> None:
        signal.signal(number, signal.SIG_IGN)
        raise Stopped(number)

    before = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@dataclasses.dataclass
class _Work:
    job: Job
    request: Request
    study: Study
    run: RunFolder

    def piece(self) -> tuple[Stage, str, Callable[[], object]]:
        """Its stage and subject as `status` names them, and the work."""
        kind, task = self.job.kind, self.job.task
        return {
            "ngrams": (Stage.floors, f"ngrams {task}", self._floor),
            "filter": (Stage.corpus, "", self._clean),
            "clean": (Stage.corpus, "", self._clean),
            "corpus": (Stage.corpus, "", self._corpus),
            "overlap": (Stage.corpus, "", lambda: count_corpus_overlap(self._arms())),
            "tokenizer": (Stage.tokenizer, "", lambda: text.build_tokenizer(*self._arms(Stage.pretrain))),
            "encode": (Stage.tokenizer, "", self._encode),
            "shards": (Stage.tokenizer, "", self._shards),
            "pretrain": (Stage.pretrain, "", self._pretrain),
            "evaluate": (Stage.evaluate, str(task), self._evaluate),
            "untrained": (Stage.floors, f"untrained {task}", self._floor),
            "geometry": (Stage.geometry, "", self._measure),
        }.get(kind, (Stage.report, "", self._conclude))

    def _arms(self, until: Stage | None = None) -> list[ArmInputs]:
        """With only the inputs that this job reads. The command that began the jobs told how all are read."""
        chosen = {name: self.study.arms[name] for name in self.job.arms}
        for name, arm in chosen.items():
            if task := self.job.task:
                chosen[name] = dataclasses.replace(arm, tasks={task: arm.tasks[task]}, geometry=None)
            elif self.job.kind == "geometry":
                chosen[name] = dataclasses.replace(arm, tasks={})
        with progress.silence():
            return find_inputs(chosen, self.run, until or Stage(self.request.until), InputCopies(self.run))

    @property
    def _share(self) -> tuple[int, int] | None:
        return (self.job.share[0], self.job.share[1]) if self.job.share else None

    def _clean(self) -> None:
        arm, own, code = self.study.arms[self.job.arms[0]], self.job.text, str(self.job.language)
        origin = Origin(pinned_corpus(arm.corpus, arm.data, InputCopies(self.run)), arm.data)
        inputs, folder = origin.inputs(own["found"]), self.run.path / "_shared" / own["folder"]
        if "slice" in own:
            filter_slice(code, Slice(*own["slice"]), inputs, folder)
        else:
            clean_language(code, inputs, folder)

    def _corpus(self) -> None:
        for arm in (arms := self._arms(Stage.corpus)):
            text.build_corpus(arm)
        scheme_coverage.tell_conversions(scheme_coverage.check_schemes(self.study, arms))

    def _encode(self) -> None:
        assert self._share
        text.build_share(self._arms(Stage.pretrain)[0], *self._share)

    def _shards(self) -> None:
        for arm in self._arms():
            if not arm.sources:
                scheme_coverage.tell_conversions(scheme_coverage.check_schemes(self.study, [arm]))
            text.build_shards(arm, pretraining.will_train(arm))
            for warning in arm_warnings(arm):
                progress.warn(warning)

    def _pretrain(self) -> None:
        found: list[ArmInputs] = []

        def prepare() -> None:
            pretraining.check_devices(self.study.arms[self.job.arms[0]])
            found.extend(self._arms(Stage.pretrain))
            pretraining.refuse_too_large(found[0])
            pretraining.check_disk(found[0])

        together(prepare)
        pretraining.pretrain_arm(found[0], self.request.overwrite, self.request.profile, self.job.seed)

    def _evaluate(self) -> None:
        [arm] = self._arms(Stage.evaluate)
        measuring.fine_tune(arm, self.job.seed or 0, arm.tasks[0], self._share)

    def _measure(self) -> None:
        measuring.measure(self._arms(Stage.geometry)[0], self.job.seed or 0)

    def _floor(self) -> None:
        arms = self._arms(Stage.floors if self.job.kind == "ngrams" else Stage.evaluate)
        if self._share:
            return floors.fine_tune_untrained_share(arms[0], arms[0].tasks[0], self._share)
        return floors.score_floor([(arm, arm.tasks[0]) for arm in arms], self.job.kind)

    def _conclude(self) -> None:
        from xlmindic.launch.in_order import conclude
        from xlmindic.report.terminal import print_blocks  # no other job waits for the report's libraries

        arms, until = self._arms(), Stage(self.request.until)
        refuse_stale_results(arms, until)
        print_blocks(conclude(self.study, arms, until, self.request.identity))
