"""Do a study's jobs one after another, on one machine or on a pod. A rerun resumes."""

import contextlib
import functools
from collections.abc import Sequence

from xlmindic.config.study import Study
from xlmindic.core import progress
from xlmindic.core.accelerators import refuse_idle_gpus
from xlmindic.core.groups import group_by
from xlmindic.core.hosts import host_shard, is_leader, on_leader, together
from xlmindic.core.machine import keeping_all_memory
from xlmindic.launch.ends import conclude, initialise_run, input_copies
from xlmindic.report.page import Block
from xlmindic.store.activity import Activity, reporting_activity
from xlmindic.store.folder import RunFolder
from xlmindic.store.locks import locked_arms, locked_jobs
from xlmindic.study.arm import ArmInputs
from xlmindic.study.forecast import flops_per_second, tell_duration
from xlmindic.study.graph import Node, build_graph, stages_until
from xlmindic.study.inputs import find_inputs
from xlmindic.study.milestone import Milestone
from xlmindic.study.request import Request
from xlmindic.study.stage import Work


def run_in_order(study: Study, run: RunFolder, request: Request, seed: int | None = None) -> Sequence[Block]:
    """Every host of a job calls this. The leader gets back a summary of the last stage."""
    chosen = {name: study.arms[name] for name in study.choose_arms(request.arm, seed)}
    copies, stages = input_copies(run, request), stages_until(request.milestone)
    arms: list[ArmInputs] = []
    nodes: list[Node] = []
    summary: list[Block] = []
    with contextlib.ExitStack() as stack:

        def read() -> None:
            arms.extend(find_inputs(chosen, copies, request.milestone, study.arms))
            nodes.extend(_of_seed(build_graph(arms, stages), seed))

        def begin() -> None:
            run.check()
            read()
            if any(node.job.on_accelerator for node in nodes):
                refuse_idle_gpus()
            for stage in stages:
                stage.check_machine(arms)
            if seed is None:
                stack.enter_context(locked_arms(run, list(chosen)))
            else:
                own = [node.job.name for node in nodes if node.job.seed == seed]
                stack.enter_context(locked_jobs(run, list(chosen), own))
            initialise_run(study, arms, request, copies)
            tell_duration(nodes, arms, flops_per_second)

        def end() -> None:
            with activity.doing("", Milestone.report):
                summary.extend(conclude(study, arms, request))

        progress.pulse()
        on_leader(begin)
        together(lambda: None if is_leader() else read())  # from the copies that the leader has just made
        activity = stack.enter_context(reporting_activity(run, list(chosen)))
        run_jobs(nodes, arms, study, request, activity)
        if seed is None:
            on_leader(end)
        else:
            progress.say(f"Seed {seed} is done. When all are, run the study without --seed for its results.")
    together(lambda: None)  # the hosts leave at once, as JAX's shutdown waits for only five minutes
    return summary


def _of_seed(nodes: list[Node], seed: int | None) -> list[Node]:
    """With the text that it needs. The floors, which all of an arm's seeds share, are left to the first."""
    if seed is None:
        return nodes
    return [
        node
        for node in nodes
        if node.job.seed == seed or (node.job.seed is None and (seed == 0 or not node.job.task))
    ]


def run_jobs(
    nodes: Sequence[Node], arms: Sequence[ArmInputs], study: Study, request: Request, activity: Activity
) -> None:
    """Every host calls this. A job that is done is run too, for what it has to tell."""

    def do(own: Sequence[Node]) -> None:
        for node in own:
            progress.pulse()
            users = [arm for arm in arms if arm.name in node.job.arms]
            with activity.doing(node.job.arms[0], *node.stage.title(node.job)), keeping_all_memory():
                node.stage.run(Work(node.job, request, study, arms[0].run, users.copy))

    for stage, own in group_by(nodes, lambda node: node.stage).items():
        together(functools.partial(stage.check_machine, arms))
        if stage.hosts == "all":
            do(own)
        elif stage.hosts == "any":
            together(functools.partial(do, host_shard(own)))
        else:
            on_leader(functools.partial(do, own))
