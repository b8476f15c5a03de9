"""The floor that an arm's model gives with no pretraining."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np

from xlmindic.core.checksums import fingerprint
from xlmindic.stats.floors import FloorScore
from xlmindic.stats.scores import Score
from xlmindic.store.locks import locked
from xlmindic.study.arm import ArmInputs
from xlmindic.study.floors import Floor
from xlmindic.study.milestone import Milestone, Reads
from xlmindic.study.stage import Job, Key, Work
from xlmindic.tasks.task import METHOD_VERSION, Task

if TYPE_CHECKING:
    from xlmindic.models.pretrained import Pretrained


class Untrained(Floor):
    milestone, needs, made_from = Milestone.evaluate, ("tokenizer", "shards"), "tokenizer"
    reads, hosts, on_accelerator = Reads.corpus | Reads.tasks, "any", True
    tables = ("languages", "scheme", "model", "tokenizer")

    def shared_by(self, job: Job, arm: ArmInputs) -> object:
        shape, task = arm.encoder(arm.config.tokenizer.vocab_size), _task(arm, job.task)
        return fingerprint([task.name, task.config, task.data, arm.tokenizer_folder.name, shape, _init(arm)])

    def key(self, job: Job, arm: ArmInputs) -> Key:
        task = _task(arm, job.task)
        return {"inputs": fingerprint([_model(arm).identity, task.config, task.data, task.method])}

    def most_shards(self, job: Job, arm: ArmInputs) -> int:
        from xlmindic.tasks.evaluate import most_shards

        return most_shards(_task(arm, job.task))

    def run(self, work: Work) -> None:
        if work.job.shard:
            _evaluate(work.arms[0], str(work.job.task), work.job.shard)
        else:
            super().run(work)

    def scores(self, arm: ArmInputs, task: str) -> list[FloorScore]:
        from xlmindic.tasks.evaluate import with_unknown

        with locked(
            arm.run.lock(f"untrained-{_model(arm).identity}-{task}"), "the untrained floor", wait=True
        ):
            scores = with_unknown(_evaluate(arm, task), arm.tokenizer, arm.task(task))
        return [
            FloorScore(**vars(dataclasses.replace(score, arm=arm.name)), floor=self.name) for score in scores
        ]


def _evaluate(arm: ArmInputs, task: str, shard: list[int] | None = None) -> list[Score]:
    from xlmindic.tasks.evaluate import evaluate

    model = _model(arm)
    folder = arm.run.shared("untrained", model.identity) / task
    return evaluate(model, _task(arm, task), folder, f"untrained {arm.name}", shard)


def _task(arm: ArmInputs, name: str | None) -> Task:
    """A floor is cheap, so it is made again by today's method where a run has recorded another."""
    task = arm.task(name).with_settings(keep_model=False)
    return task if task.method == METHOD_VERSION else dataclasses.replace(task, method=METHOD_VERSION)


def _init(arm: ArmInputs) -> str:
    return "bert" if arm.start else arm.config.model.init


def _model(arm: ArmInputs) -> Pretrained:
    """As pretraining seed 0 begins, but for the corpus's counts. A starting encoder is drawn anew."""
    from xlmindic.models.families import bert_weights, fast_weights
    from xlmindic.models.pretrained import Pretrained

    config, init = arm.encoder(arm.tokenizer.vocab_size), _init(arm)

    def draw() -> dict[str, Any]:
        uniform = np.full(config.vocab_size, 1 / config.vocab_size)
        vectors = np.zeros((config.vocab_size, config.embedding_size)) if init == "cooccurrence" else None
        return bert_weights(config, 0) if init == "bert" else fast_weights(config, 0, uniform, vectors)

    identity = fingerprint(["untrained", config.identity, arm.tokenizer.identity, init])
    return Pretrained(arm.name, config, arm.tokenizer, identity, draw)
