"""What every executor does before a study's jobs, and after them."""

from collections.abc import Mapping
from typing import Any

from xlmindic.config.study import Study
from xlmindic.core import progress
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import local_path
from xlmindic.report.page import Block, Paragraph
from xlmindic.store.folder import RunFolder
from xlmindic.store.input_copies import InputCopies
from xlmindic.store.locks import confirm_locks
from xlmindic.study import pretraining, reporting, sizing, text
from xlmindic.study.arm import ArmInputs
from xlmindic.study.graph import build_graph, stages_until
from xlmindic.study.milestone import Milestone
from xlmindic.study.request import Request


def input_copies(run: RunFolder, request: Request) -> InputCopies:
    return InputCopies(run, with_models=request.milestone.prepares or not local_path(run.path))


def initialise_run(study: Study, arms: list[ArmInputs], request: Request, copies: InputCopies) -> None:
    """The first writes to the run folder. Its caller holds the locks."""
    stages = stages_until(request.milestone)
    for stage in stages:
        stage.check_settings(arms, request)
    changed = [
        stage
        for stage in stages
        if stage.version
        and copies.run.defaults.get(f"version of {stage.name}", stage.version) != stage.version
    ]
    for node in build_graph(arms, stages) if changed else ():
        arm = next(arm for arm in arms if arm.name == node.job.arms[0])
        if node.stage in changed and not (node.is_done() or node.stage.is_as_before(arm)):
            raise XlmindicError(
                f"{node.job.name} can no longer be made as the rest of {copies.run.path} was: this release "
                f"has changed how its {node.stage.name} stage works. What is finished there stands. For new "
                "work, use another --out, or the release that began the run."
            )
    copies.run.defaults.tell_kept()
    sizing.tell_choices(study, copies.run)
    if request.milestone == Milestone.report and not any(arm.tasks for arm in study.arms.values()):
        progress.say(reporting.NO_TASKS)
    reporting.supersede_report(study, arms)
    copies.run.describe(study)
    copies.save()


def conclude(study: Study, arms: list[ArmInputs], request: Request) -> list[Block]:
    """Writes the study's outputs, and gives a summary of its last stage."""
    confirm_locks()
    until = request.milestone
    if len(arms) < len(study.arms):
        if until == Milestone.report:
            progress.say("This arm is done. When all are, run the study without --arm for the report.")
    elif until == Milestone.report:
        return list(reporting.report(study, arms))
    elif until.outputs:
        reporting.write_results(arms, until)
    summary = list(reporting.summarise(arms, until))
    return summary + _mark_prepared(study, arms, request.identity) if until.prepares else summary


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
