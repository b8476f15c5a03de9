"""The floor that an arm's text gives to a classifier of n-grams."""

from typing import TYPE_CHECKING

from xlmindic.stats.floors import FloorScore
from xlmindic.study.arm import ArmInputs
from xlmindic.study.floors import Floor
from xlmindic.study.milestone import Milestone, Reads
from xlmindic.study.stage import Job, Key
from xlmindic.tasks.task import Task

if TYPE_CHECKING:
    from xlmindic.tasks.unseen import Seen


class Ngrams(Floor):
    milestone, reads, tables = Milestone.floors, Reads.tasks, ("languages", "scheme")

    def shared_by(self, job: Job, arm: ArmInputs) -> object:
        return job.task, self.key(job, arm)["inputs"]

    def key(self, job: Job, arm: ArmInputs) -> Key:
        from xlmindic.tasks.floors import ngram_record

        return {"inputs": ngram_record(arm.task(job.task), arm.reading, arm.run.path / "_shared").path.name}

    def scores(self, arm: ArmInputs, task: str) -> list[FloorScore]:
        from xlmindic.tasks.floors import ngram_floor

        return ngram_floor(arm.task(task), arm.reading, arm.run.path / "_shared", arm.name)

    def reported(self, arm: ArmInputs, task: Task, seen: "Seen") -> list[FloorScore]:
        from xlmindic.tasks.floors import ngram_floor

        return ngram_floor(task, arm.reading, arm.run.path / "_shared", arm.name, seen)
