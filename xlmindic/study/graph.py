"""The jobs of a study, what each one needs, and how much of it is left."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from xlmindic.core.done import FILES, Reader
from xlmindic.core.errors import XlmindicError
from xlmindic.study.arm import ArmPlan
from xlmindic.study.milestone import Milestone
from xlmindic.study.stage import Job, Slots, Stage, all_stages


@dataclass(frozen=True)
class Node:
    job: Job
    stage: Stage
    left: Callable[[], float]  # by the records of the work itself, whoever did it. It is read once

    def is_done(self) -> bool:
        return not self.left()


def stages_until(until: Milestone) -> list[Stage]:
    return [stage for stage in all_stages().values() if stage.milestone.place <= until.place]


def build_graph(
    arms: Sequence[ArmPlan], stages: Iterable[Stage], slots: Slots = 0, reader: Reader = FILES
) -> list[Node]:
    """Each job comes after those that it needs. The job that writes the study's outputs is not here."""
    by_name = {arm.name: arm for arm in arms}
    by_arm: dict[tuple[str, str], list[Node]] = {}  # and by stage
    nodes: list[Node] = []
    for stage in stages:
        for job in stage.jobs(arms, slots):
            near = (node for need in stage.needs for arm in job.arms for node in by_arm.get((arm, need), ()))
            needs = {node.job.name: node for node in near if _feeds(node.job, job)}
            sources = [node for node in needs.values() if node.stage.name == stage.made_from]
            if job.task and by_name[job.arms[0]].config.tasks[job.task].same_text:
                others = [node for node in nodes if node.stage.name in stage.needs_of_all_arms]
                needs |= {node.job.name: node for node in others}
                sources += others
            left = functools.partial(_left, stage, job, [by_name[name] for name in job.arms], sources, reader)
            nodes.append(Node(dataclasses.replace(job, needs=list(needs)), stage, functools.cache(left)))
            for arm in job.arms:
                by_arm.setdefault((arm, stage.name), []).append(nodes[-1])
    return list(_split(nodes, by_name, slots)) if slots else nodes


def _feeds(earlier: Job, job: Job) -> bool:
    pairs = (earlier.seed, job.seed), (earlier.task, job.task), (earlier.language, job.language)
    return all(first == second or None in (first, second) for first, second in pairs)


def _left(stage: Stage, job: Job, arms: list[ArmPlan], sources: list[Node], reader: Reader) -> float:
    return stage.left_of_all(job, arms, reader) if all(map(Node.is_done, sources)) else 1


def _split(nodes: list[Node], arms: dict[str, Any], slots: int) -> Iterator[Node]:
    """Where a few jobs would leave devices idle, each gets shards, whose results it then gathers."""
    fine_tunings = sum(node.job.on_accelerator and node.job.task is not None for node in nodes)
    wanted = min(math.ceil(2 * slots / max(fine_tunings, 1)), slots)
    for node in nodes:
        count = min(wanted, node.stage.most_shards(node.job, arms[node.job.arms[0]]))
        shards = [dataclasses.replace(node.job, shard=[at, count]) for at in range(count) if count > 1]
        yield from (dataclasses.replace(node, job=shard) for shard in shards)
        needs = [*node.job.needs, *(shard.name for shard in shards)]
        yield dataclasses.replace(node, job=dataclasses.replace(node.job, needs=needs))


def refuse_stale_results(arms: Sequence[ArmPlan], until: Milestone) -> None:
    """Each job reads the user's files for itself, so an edit on the way could mix two versions."""
    for node in build_graph(arms, stages_until(until)):
        if (node.job.seed is not None or node.job.task) and not node.is_done():
            raise XlmindicError(
                f"{node.job.name} is not of the study's inputs as they are now. They changed while the jobs "
                "ran, or its results were lost. Run the same command again."
            )
