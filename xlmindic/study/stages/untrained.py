"""The floor that an arm's model gives with no pretraining."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from upath import UPath

from xlmindic.core.checksums import fingerprint
from xlmindic.stats.floors import FloorScore
from xlmindic.stats.scores import Score
from xlmindic.store.locks import locked
from xlmindic.study.arm import ArmInputs
from xlmindic.study.floors import Floor
from xlmindic.study.milestone import Milestone, Reads
from xlmindic.study.stage import Job, Key, Work
from xlmindic.tasks.recipes import for_untrained
from xlmindic.tasks.search import settings_of
from xlmindic.tasks.task import METHOD_VERSION, Task

if TYPE_CHECKING:
    from xlmindic.models.pretrained import Pretrained
    from xlmindic.tasks.unseen import Seen


class Untrained(Floor):
    milestone, needs, made_from = Milestone.evaluate, ("tokenizer", "shards"), "tokenizer"
    needs_of_all_arms = ("tokenizer",)
    reads, hosts, on_accelerator = Reads.corpus | Reads.tasks, "any", True
    tables = ("languages", "scheme", "model", "tokenizer")

    def shared_by(self, job: Job, arm: ArmInputs) -> object:
        shape, task = arm.encoder(arm.config.tokenizer.vocab_size), _task(arm, job.task)
        reads = [arm.tokenizer_folder.name, arm.restorer and arm.restorer.identity]
        return fingerprint([task.name, task.config, task.data, reads, shape, _init(arm)])

    def key(self, job: Job, arm: ArmInputs) -> Key:
        from xlmindic.tasks.evaluate import as_read

        task, model = _task(arm, job.task), _model(arm)
        read = [
            as_read(model.config, task.with_settings(**each)).data for each in settings_of(task.config.grid)
        ]
        return {"inputs": fingerprint([model.identity, task.config, read, task.method])}

    def most_shards(self, job: Job, arm: ArmInputs) -> int:
        from xlmindic.tasks.evaluate import most_shards

        return most_shards(_task(arm, job.task))

    def run(self, work: Work) -> None:
        if work.job.shard:
            _evaluate(work.arms[0], str(work.job.task), work.job.shard)
        else:
            super().run(work)

    def scores(self, arm: ArmInputs, task: str) -> list[FloorScore]:
        with _locked(arm, task):
            return self._as_floor(_evaluate(arm, task), arm)

    def reported(self, arm: ArmInputs, task: Task, seen: Seen) -> list[FloorScore]:
        from xlmindic.tasks.evaluate import with_unknown
        from xlmindic.tasks.unseen import reported_scores

        with _locked(arm, task.name):
            _evaluate(arm, task.name)  # an arm with the same model and other settings may have been the last
            scores = reported_scores(_folder(arm, task.name), arm.name, task, seen)
        return self._as_floor(with_unknown(scores, arm.model_tokenizer, task), arm)

    def _as_floor(self, scores: list[Score], arm: ArmInputs) -> list[FloorScore]:
        return [FloorScore(**vars(replace(score, arm=arm.name)), floor=self.name) for score in scores]


def _locked(arm: ArmInputs, task: str) -> AbstractContextManager:
    return locked(arm.run.lock(f"untrained-{_model(arm).identity}-{task}"), "the untrained floor", wait=True)


def _folder(arm: ArmInputs, task: str) -> UPath:
    return arm.run.shared("untrained", _model(arm).identity) / task


def _evaluate(arm: ArmInputs, task: str, shard: list[int] | None = None) -> list[Score]:
    from xlmindic.tasks.evaluate import evaluate

    return evaluate(_model(arm), _task(arm, task), _folder(arm, task), f"untrained {arm.name}", shard)


def _task(arm: ArmInputs, name: str | None) -> Task:
    """A floor is cheap, so it is made again by today's method where a run has recorded another."""
    task = arm.task(name).with_settings(keep_model=False).with_fields(method=METHOD_VERSION)
    return for_untrained(task, arm.width)


def _init(arm: ArmInputs) -> str:
    return "bert" if arm.start else arm.config.model.init


def _model(arm: ArmInputs) -> Pretrained:
    """As pretraining seed 0 begins, but for the corpus's counts. A starting encoder is drawn anew."""
    from xlmindic.models.families import bert_weights, fast_weights
    from xlmindic.models.pretrained import Pretrained

    tokenizer = arm.model_tokenizer
    config, init = arm.encoder(tokenizer.vocab_size), _init(arm)

    def draw() -> dict[str, Any]:
        uniform = np.full(config.vocab_size, 1 / config.vocab_size)
        vectors = np.zeros((config.vocab_size, config.embedding_size)) if init == "cooccurrence" else None
        return bert_weights(config, 0) if init == "bert" else fast_weights(config, 0, uniform, vectors)

    identity = fingerprint(["untrained", config.identity, tokenizer.identity, init])
    return Pretrained(arm.name, config, tokenizer, identity, draw)
