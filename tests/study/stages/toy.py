"""A whole stage in one file: it counts each model's parameters."""

from xlmindic.core.done import Record
from xlmindic.study.milestone import Milestone
from xlmindic.study.stage import Job, Stage


class Toy(Stage):
    milestone, needs, made_from = Milestone.geometry, ("pretrain",), "pretrain"

    def title(self, job):
        return "toy", ""

    def jobs_of(self, arm):
        return [Job(self.name, [arm.name], seed=seed) for seed in arm.seeds]

    def key(self, job, arm):
        return {"model": arm.model(job.seed).identity}

    def left(self, job, arm, key, reader):
        return not reader.is_done(output(job, arm), **key)

    def run(self, work):
        job, [arm] = work.job, work.arms
        weights = arm.model(job.seed).weights
        output(job, arm).once(
            lambda: {"count": sum(each.size for each in weights.values())}, **self.key(job, arm)
        )


def output(job, arm):
    return Record(arm.folder(job.seed).path / "toy.json", "toy")
