"""From a study to its jobs: read and copy the inputs, find what is missing, and hand that to an engine."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from xlmindic.config.study import Study
from xlmindic.core import progress
from xlmindic.core.errors import TransientError, XlmindicError
from xlmindic.core.files import as_json
from xlmindic.launch import local, slurm, submission
from xlmindic.launch.ends import conclude, initialise_run, input_copies
from xlmindic.launch.job_records import HELD, JobRecord, reserve_room, statuses, stored_jobs
from xlmindic.launch.slurm_options import Options
from xlmindic.report.page import Block
from xlmindic.store.activity import reporting_activity
from xlmindic.store.folder import RunFolder
from xlmindic.store.input_copies import InputCopies
from xlmindic.store.locks import locked_jobs
from xlmindic.study.arm import ArmInputs
from xlmindic.study.forecast import flops_per_second, tell_duration
from xlmindic.study.graph import Node, build_graph, refuse_stale_results, stages_until
from xlmindic.study.inputs import find_inputs
from xlmindic.study.milestone import Milestone
from xlmindic.study.request import Request
from xlmindic.study.stage import LAST_KINDS, Job, Stage


def run_here(study: Study, run: RunFolder, request: Request, machine: local.Machine) -> Sequence[Block]:
    """This process leaves the accelerators to its workers."""
    until = request.milestone
    with _planning(study, request, input_copies(run, request)) as (arms, waiting):
        if waiting:
            raise _busy(run, len(waiting))
        nodes = build_graph(arms, stages_until(until), machine.slots)
        with reporting_activity(run, []):
            missing = [node.job for node in nodes if not node.is_done()]
            tell_duration(nodes, arms, lambda: machine.slots * machine.ask(flops_per_second))
            _record_done(run, request, nodes, missing)
            for job in missing:
                JobRecord(run, job.name).begin(job, request, "queued", pid=os.getpid())
            with machine:
                machine.run(run, missing)
            _refuse_failures(run, missing)
            refuse_stale_results(arms, until)
            return _conclude(study, arms, request)


def submit(
    study: Study, run: RunFolder, request: Request, options: Mapping[str, Any]
) -> Sequence[Block] | None:
    """With nothing left to submit or wait for, it gives what a run in order would."""
    until, chosen = request.milestone, Options(options, run)
    # A cluster's nodes seldom reach the Hub, so they get copies of the starting models.
    with _planning(study, request, InputCopies(run, with_models=True)) as (arms, waiting):
        nodes, missing = build_graph(arms, stages_until(until), None), list[Job]()
        if len(arms) == len(study.arms):
            needs = [node.job.name for node in nodes]
            last = Job("report" if until == Milestone.report else "results", list(study.arms), needs)
            nodes.append(Node(last, Stage(), lambda: bool(missing or waiting) or not _is_written(run, until)))
        for job, is_done in ((node.job, node.is_done) for node in nodes):
            if job.name in waiting and waiting[job.name].state == "PENDING":
                if any(other.name in job.needs for other in missing):  # what it waits for has failed
                    slurm.cancel([waiting.pop(job.name)])
                    missing.append(job)
            elif job.name not in waiting and not is_done():
                missing.append(job)
        _record_done(run, request, [node for node in nodes if node.job.name not in waiting], missing)
        if not (missing or waiting):
            return _conclude(study, arms, request)
        held = submission.submit(run, missing, request, chosen)
    done = len(nodes) - len(missing) - sum(node.job.name in waiting for node in nodes)
    if held:
        progress.say(f"{held} job(s) wait outside Slurm's queue. Each goes in by itself when there is room.")
    progress.say(
        f"Submitted {len(missing)} job(s); {len(waiting)} queued or running already, and {done} done.\n"
        f"Follow them with `xlmindic status {run.path}`, or stop them with `xlmindic cancel {run.path}`."
    )
    return None


@contextlib.contextmanager
def _planning(
    study: Study, request: Request, copies: InputCopies
) -> Iterator[tuple[list[ArmInputs], dict[str, slurm.Queued]]]:
    """Gives the arms, and the jobs that are in Slurm's queue."""
    run, chosen = copies.run, {name: study.arms[name] for name in study.choose_arms(request.arm)}
    run.check()
    arms = find_inputs(chosen, copies, request.milestone, study.arms)
    with submission.graph_lock(run):
        records = {each["name"]: each for each in stored_jobs(run)}
        queue = slurm.settled_queue(records.values()) if slurm.is_here() else {}
        if not submission.is_fed(run):
            submission.release_held(run)
        else:
            queue |= {name: slurm.Queued("", HELD) for name, each in records.items() if each["state"] == HELD}
        if any(study != Request(**records[name]["request"]).study(run.defaults) for name in queue):
            raise _busy(run, len(queue), " under other settings")
        with locked_jobs(run, [arm.name for arm in arms], []):
            initialise_run(study, arms, request, copies)
        reserve_room(run)
        yield arms, queue


def _busy(run: RunFolder, count: int, how: str = "") -> XlmindicError:
    return XlmindicError(
        f"{count} job(s) of {run.path} are in Slurm's queue{how}. Wait for them, or stop them with "
        f"`xlmindic cancel {run.path}`."
    )


def _is_written(run: RunFolder, until: Milestone) -> bool:
    """Only a report is too much work for a login node."""
    return until != Milestone.report or run.reported.is_whole(superseded=None)


def _record_done(run: RunFolder, request: Request, nodes: Sequence[Node], missing: Sequence[Job]) -> None:
    """Also forgets the jobs of other settings, and unfinished ones that this graph has no use for."""
    names, undone = {node.job.name for node in nodes}, {job.name for job in missing}
    arms, stored = {arm for node in nodes for arm in node.job.arms}, {}
    for each in stored_jobs(run):
        is_stale = each["request"]["table"] != as_json(request.table) and each["state"] == "done"
        is_dropped = each["job"]["shard"] and each["job"]["arms"][0] in arms and each["state"] != "done"
        if each["name"] not in names and (is_stale or (is_dropped and "pid" in each)):
            JobRecord(run, each["name"]).stored.undo()
        stored[each["name"]] = each["state"]
    for job in (node.job for node in nodes):
        if job.name not in undone and stored.get(job.name) != "done":
            JobRecord(run, job.name).begin(job, request, "done")


def _refuse_failures(run: RunFolder, jobs: Sequence[Job]) -> None:
    records = [JobRecord(run, job.name).stored.read() for job in jobs]
    unfinished = [each for each in statuses(records, {}) if each.state != "done"]
    if failed := [each for each in unfinished if each.state != "blocked"]:
        lines = [f"{each.name} {each.state}: {each.message} Its log is {each.log}" for each in failed]
        if blocked := len(unfinished) - len(failed):
            lines.append(f"{blocked} job(s) that need these did not run, and all the others are done.")
        kind = XlmindicError if any(each.get("is_permanent") for each in records) else TransientError
        raise kind("\n".join(lines))


def _conclude(study: Study, arms: list[ArmInputs], request: Request) -> Sequence[Block]:
    with locked_jobs(arms[0].run, [arm.name for arm in arms], LAST_KINDS):
        return conclude(study, arms, request)
