"""What the stages of the two floors have in common. Each arm has a record of each floor's scores."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from xlmindic.core.done import FILES, Reader
from xlmindic.core.files import as_json
from xlmindic.stats.floors import FloorScore
from xlmindic.study.arm import ArmInputs, ArmPlan
from xlmindic.study.milestone import Milestone
from xlmindic.study.stage import Job, Key, Stage, Work
from xlmindic.tasks.task import Task

if TYPE_CHECKING:
    from xlmindic.tasks.unseen import Seen


class Floor(Stage):
    tables: ClassVar[Sequence[str]]  # of an arm's settings, by which `status` tells that it is up to date
    on_accelerator: ClassVar[bool] = False
    files: ClassVar = {r"_shared/(floors/|ngrams-|untrained-).*": ("floors", "they are results")}

    def scores(self, arm: ArmInputs, task: str) -> list[FloorScore]:
        """On the whole split. This does the work."""
        raise NotImplementedError

    def reported(self, arm: ArmInputs, task: Task, seen: Seen) -> list[FloorScore]:
        """As a model's are, once the work is done."""
        raise NotImplementedError

    def title(self, job: Job) -> tuple[str, str]:
        return Milestone.floors, f"{self.name} {job.task}"

    def jobs_of(self, arm: ArmPlan) -> Iterable[Job]:
        wanting = (task for task in arm.task_names if self.name in arm.config.floors_of(task))
        return [Job(self.name, [arm.name], task=task, on_accelerator=self.on_accelerator) for task in wanting]

    def left(self, job: Job, arm: ArmPlan, key: Key, reader: Reader) -> float:
        record = arm.run.floor(arm.name, str(job.task), self.name)
        return not reader.is_done(record, **key, settings=self._settings(job, arm))

    def run(self, work: Work) -> None:
        job, task = work.job, str(work.job.task)
        for arm in work.arms:
            record, key = arm.run.floor(arm.name, task, self.name), self.key(job, arm)
            if self.left(job, arm, key, FILES):
                record.write(**key, settings=self._settings(job, arm), scores=self.scores(arm, task))

    def _settings(self, job: Job, arm: ArmPlan) -> dict[str, Any]:
        settings = as_json(arm.config)
        return {table: settings[table] for table in self.tables} | {"task": settings["tasks"][job.task]}
