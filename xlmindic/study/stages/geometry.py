"""Measure one model on the parallel sentences."""

from collections.abc import Iterable
from typing import ClassVar

from xlmindic.core.done import Reader, Record
from xlmindic.study.arm import ArmInputs, ArmPlan
from xlmindic.study.milestone import Milestone, Reads
from xlmindic.study.stage import Job, Key, Stage, Work

_RECORD = "geometry.json"


class Geometry(Stage):
    milestone, needs, made_from = Milestone.geometry, ("pretrain",), "pretrain"
    reads, hosts = Reads.corpus | Reads.parallel, "any"
    files: ClassVar = {r"[^/]+/\d+/geometry/.*": ("geometry", "it is a result")}

    def jobs_of(self, arm: ArmPlan) -> Iterable[Job]:
        return [
            Job(self.name, [arm.name], seed=seed, on_accelerator=True)
            for seed in arm.seeds
            if arm.has_geometry
        ]

    def key(self, job: Job, arm: ArmInputs) -> Key:
        from xlmindic.geometry.measure import geometry_folder

        assert arm.parallel and arm.config.geometry
        home, model = arm.folder(job.seed).geometry, arm.model(job.seed)
        return {"folder": geometry_folder(home, model.identity, arm.parallel, arm.config.geometry)}

    def left(self, job: Job, arm: ArmPlan, key: Key, reader: Reader) -> float:
        folders = key.values() or reader.folders_with(arm.folder(job.seed).geometry, _RECORD)
        return not any(reader.is_whole(Record(folder / _RECORD, "geometry")) for folder in folders)

    def run(self, work: Work) -> None:
        from xlmindic.geometry.measure import measure_once

        seed, arm = work.job.seed, work.arms[0]
        assert arm.parallel and arm.config.geometry
        measure_once(arm.model(seed), arm.parallel, arm.config.geometry, arm.folder(seed).geometry)
