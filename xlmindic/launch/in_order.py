"""Take a study through its stages. A rerun skips what is done and resumes what was cut off."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from xlmindic.config.study import Study
from xlmindic.core import progress
from xlmindic.core.accelerators import refuse_idle_gpus
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import local_path
from xlmindic.core.hosts import host_shard, is_leader, on_leader, together
from xlmindic.launch.job import job_name
from xlmindic.report.page import Block, Paragraph
from xlmindic.store.activity import Activity, reporting_activity
from xlmindic.store.folder import RunFolder, Stage
from xlmindic.store.input_copies import InputCopies
from xlmindic.store.locks import confirm_locks, locked_arms, locked_jobs
from xlmindic.study import floors, measuring, pretraining, reporting, scheme_coverage, text
from xlmindic.study.inputs import ArmInputs, find_inputs
from xlmindic.study.scores import count_corpus_overlap
from xlmindic.study.tokenizer_warnings import arm_warnings

_Piece = tuple[str, str, Callable[[], object]]  # its arm, what it is, and the work


def run_stages(
    study: Study,
    run: RunFolder,
    until: Stage = Stage.report,
    arm: str | None = None,
    overwrite: bool = False,
    profile: bool = False,
    request: Mapping[str, Any] | None = None,
    seed: int | None = None,
) -> Sequence[Block]:
    """In order. Every host of a job calls this. The leader gets back a summary of the last stage.

    `request` identifies the study file and its overrides, for the launcher to compare with its own.
    """
    chosen = {name: study.arms[name] for name in study.choose_arms(arm, seed)}
    copies = InputCopies(run, needs_model_copies(run, until))
    arms: list[ArmInputs] = []
    summary: list[Block] = []
    with contextlib.ExitStack() as stack:

        def begin() -> None:
            run.check()
            if until.includes(Stage.pretrain):
                refuse_idle_gpus()
                for each in chosen.values():
                    pretraining.check_devices(each)
            arms.extend(find_inputs(chosen, run, until, copies))
            stack.enter_context(locked_arms(run, list(chosen)) if seed is None else _locked_seed(arms, seed))
            for inputs in arms if until.includes(Stage.pretrain) else ():
                pretraining.refuse_too_large(inputs)
            initialise_run(study, arms, until, overwrite, copies)

        def end() -> None:
            with _doing(activity, "", Stage.report) if until == Stage.report else contextlib.nullcontext():
                summary.extend(conclude(study, arms, until, request or {}))

        progress.pulse()
        on_leader(begin)
        # The others read the copies that the leader has just made.
        together(lambda: arms.extend([] if is_leader() else find_inputs(chosen, run, until, copies)))
        activity = stack.enter_context(reporting_activity(run, list(chosen)))
        _work(study, arms, until, overwrite, profile, activity, seed)
        if seed is None:
            on_leader(end)
        else:
            progress.say(f"Seed {seed} is done. When all are, run the study without --seed for its results.")
    together(lambda: None)  # the hosts leave at once, as JAX's shutdown waits for only five minutes
    return summary


def needs_model_copies(run: RunFolder, until: Stage) -> bool:
    return until == Stage.tokenizer or not local_path(run.path)


def initialise_run(
    study: Study, arms: list[ArmInputs], until: Stage, overwrite: bool, copies: InputCopies
) -> None:
    """The first writes to the run folder. Its caller holds the locks."""
    for arm in arms if until.includes(Stage.pretrain) and not overwrite else ():
        pretraining.refuse_changes(arm)
    if until.includes(Stage.evaluate):
        floors.tell_of_floors_left_out(arms)
    reporting.supersede_report(study, arms)
    arms[0].run.describe(study)
    copies.save()


def _locked_seed(arms: list[ArmInputs], seed: int) -> contextlib.AbstractContextManager[None]:
    names = [job_name(kind, arm.name, seed) for arm in arms for kind in ("pretrain", "geometry")]
    names += [job_name("evaluate", arm.name, seed, task.name) for arm in arms for task in arm.tasks]
    return locked_jobs(arms[0].run, [arm.name for arm in arms], names)


@contextlib.contextmanager
def _doing(activity: Activity, arm: str, stage: Stage, what: str = "") -> Iterator[None]:
    progress.pulse()
    with activity.doing(arm, stage, what):
        yield


def _work(
    study: Study,
    arms: list[ArmInputs],
    until: Stage,
    overwrite: bool,
    profile: bool,
    activity: Activity,
    only: int | None,
) -> None:
    once = [] if only else arms  # what all of an arm's seeds share is left to the first

    def build_text() -> None:
        for arm in arms:
            with _doing(activity, arm.name, Stage.corpus):
                text.build_corpus(arm)
        scheme_coverage.tell_conversions(scheme_coverage.check_schemes(study, arms))
        for arm in arms if until.includes(Stage.tokenizer) else ():
            with _doing(activity, arm.name, Stage.tokenizer):
                text.build_shards(arm, pretraining.will_train(arm))
                for warning in arm_warnings(arm):
                    progress.warn(warning)
        count_corpus_overlap(once)

    def check_disks() -> None:
        for arm in arms:
            pretraining.check_disk(arm)

    def floor_pieces(floor: str) -> list[_Piece]:
        return [
            (
                users[0][0].name,
                f"{floor} {users[0][1].name}",
                functools.partial(floors.score_floor, users, floor),
            )
            for users in floors.sharing(once, floor)
        ]

    def do(stage: Stage, pieces: Sequence[_Piece]) -> None:
        for arm, what, work in pieces:
            with _doing(activity, arm, stage, what):
                work()

    on_leader(lambda: do(Stage.floors, floor_pieces("ngrams")))
    if not until.includes(Stage.corpus):
        return
    on_leader(build_text)
    if not until.includes(Stage.pretrain):
        return
    together(check_disks)
    for arm in arms:
        with _doing(activity, arm.name, Stage.pretrain):
            pretraining.pretrain_arm(arm, overwrite, profile, only)
    models = [(arm, seed) for arm in arms for seed in arm.seeds if only in (None, seed)]
    if until.includes(Stage.evaluate):
        tasks: list[_Piece] = [
            (arm.name, task.name, functools.partial(measuring.fine_tune, arm, seed, task))
            for arm, seed in models
            for task in arm.tasks
        ]
        together(lambda: do(Stage.evaluate, host_shard(tasks)))
        together(lambda: do(Stage.floors, host_shard(floor_pieces("untrained"))))
    if until.includes(Stage.geometry):
        audits: list[_Piece] = [
            (arm.name, "", functools.partial(measuring.measure, arm, seed))
            for arm, seed in models
            if arm.parallel
        ]
        together(lambda: do(Stage.geometry, host_shard(audits)))


def conclude(study: Study, arms: list[ArmInputs], until: Stage, request: Mapping[str, Any]) -> list[Block]:
    confirm_locks()
    summary = list(_write_outputs(study, arms, until))
    return summary + _mark_prepared(study, arms, request) if until == Stage.tokenizer else summary


def _write_outputs(study: Study, arms: list[ArmInputs], until: Stage) -> Sequence[Block]:
    if len(arms) < len(study.arms):
        if until == Stage.report:
            progress.say("This arm is done. When all are, run the study without --arm for the report.")
    elif until == Stage.report:
        return reporting.report(study, arms)
    elif until.outputs:
        reporting.write_results(arms, until)
    return reporting.summarise(arms, until)


def _mark_prepared(study: Study, arms: list[ArmInputs], request: Mapping[str, Any]) -> list[Block]:
    """Records that these arms now need nothing but the run folder."""
    run = arms[0].run
    if unread := dict.fromkeys(reason for arm in arms for reason in arm.unread):
        for reason in unread:
            progress.warn(f"the later stages cannot run yet: {reason}")
        return []
    try:
        for arm in arms:
            pretraining.refuse_changes(arm)
    except XlmindicError as error:
        progress.warn(f"pretraining will be refused: {error}")
    before = run.prepared.read() if run.prepared.is_done() else {"arms": {}}
    ready = before["arms"] if all(before.get(key) == value for key, value in request.items()) else {}
    for arm in arms:
        ready[arm.name] = {"shard_bytes": sum(corpus.stored_bytes for corpus in text.token_corpora(arm))}
    run.prepared.write(
        **request, unprepared_arms=[name for name in study.arms if name not in ready], arms=ready
    )
    return [
        Paragraph("Prepared: every input is checked and copied, and the run folder is all that a job needs.")
    ]
