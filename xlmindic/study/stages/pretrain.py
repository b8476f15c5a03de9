"""Pretrain one seed of an arm."""

from collections.abc import Iterable, Sequence
from typing import ClassVar

from xlmindic.core.done import Reader
from xlmindic.study.arm import ArmInputs, ArmPlan
from xlmindic.study.milestone import Milestone, Reads
from xlmindic.study.request import Request
from xlmindic.study.stage import Job, Key, Stage, Work


class Pretrain(Stage):
    milestone, needs, reads, version = Milestone.pretrain, ("corpus", "shards", "vectors"), Reads.corpus, 1
    hosts = "all"
    files: ClassVar = {
        r"[^/]+/\d+/model/.*": ("pretrained models", "only training makes them"),
        r"[^/]+/\d+/checkpoints/.*": (
            "checkpoints",
            "the latest, those of keep_every, and an unfinished model's",
        ),
    }

    def jobs_of(self, arm: ArmPlan) -> Iterable[Job]:
        trains = bool(arm.config.steps)
        return [Job(self.name, [arm.name], seed=seed, on_accelerator=trains) for seed in arm.seeds]

    def left(self, job: Job, arm: ArmPlan, key: Key, reader: Reader) -> float:
        return not arm.is_trained(job.seed, reader)

    def check_settings(self, arms: Sequence[ArmInputs], request: Request) -> None:
        from xlmindic.study import pretraining

        for arm in arms:
            if not request.overwrite:
                pretraining.refuse_changes(arm)
            pretraining.refuse_unequal_start(arm)

    def check_machine(self, arms: Sequence[ArmInputs]) -> None:
        from xlmindic.study.pretraining import check_machine

        for arm in arms:
            check_machine(arm)

    def run(self, work: Work) -> None:
        from xlmindic.study.pretraining import pretrain_seed

        pretrain_seed(work.arms[0], work.job.seed or 0, work.request.overwrite, work.request.profile)
