"""A study's floors: what each arm's text gives to n-grams, and its model with no pretraining."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from upath import UPath

from xlmindic.core import progress
from xlmindic.core.done import fingerprint
from xlmindic.core.files import as_json
from xlmindic.core.groups import group_by
from xlmindic.models.families import bert_weights, fast_weights
from xlmindic.models.pretrained import Pretrained, Weights
from xlmindic.stats.floors import FloorScore
from xlmindic.store.folder import floor_settings, wanted_floors
from xlmindic.store.locks import locked
from xlmindic.study.inputs import ArmInputs
from xlmindic.tasks.evaluate import Share, evaluate, evaluate_share, with_unknown
from xlmindic.tasks.floors import ngram_floor, ngram_record
from xlmindic.tasks.task import Task
from xlmindic.tokenizer.base import Tokenizer

Users = list[tuple[ArmInputs, Task]]


def floors_of(arm: ArmInputs, task: Task) -> Sequence[str]:
    started = arm.folders[0].started
    began = started.read().get("settings") if started.is_done() else None
    return wanted_floors(as_json(arm.config), task.name, began)


def saved_floors(arms: Sequence[ArmInputs], only: str | None = None) -> list[FloorScore]:
    return [
        FloorScore(**fields)
        for arm in arms
        for task in arm.tasks
        for floor in floors_of(arm, task)
        if only in (None, floor)
        for fields in arm.run.floor(arm.name, task.name, floor).read()["scores"]
    ]


def wanting(arms: Sequence[ArmInputs], floor: str) -> Users:
    return [(arm, task) for arm in arms for task in arm.tasks if floor in floors_of(arm, task)]


def sharing(arms: Sequence[ArmInputs], floor: str) -> list[Users]:
    """Grouped by the work that they have in common, so that two jobs never do the same."""

    def work_of(user: tuple[ArmInputs, Task]) -> str:
        arm, task = user
        if floor == "ngrams":
            return fingerprint([task.name, _inputs(arm, task, floor)])
        shape = arm.encoder(arm.config.tokenizer.vocab_size)
        return fingerprint([task.name, task.identity, arm.tokenizer_folder.name, shape, _init(arm)])

    return list(group_by(wanting(arms, floor), work_of).values())


def tell_of_floors_left_out(arms: Sequence[ArmInputs]) -> None:
    for arm in arms:
        if arm.config.floors is None and any(
            task.config.floors is None and "untrained" not in floors_of(arm, task) for task in arm.tasks
        ):
            progress.say(
                f"An earlier release began {arm.name}, so it has no untrained floor. To fine-tune one, set "
                'floors = ["ngrams", "untrained"].'
            )


def score_floor(users: Users, floor: str) -> None:
    def work(arm: ArmInputs, task: Task) -> dict[str, Any]:
        if floor == "ngrams":
            return {"scores": ngram_floor(task, arm.reading, arm.run.path / "_shared", arm.name)}
        return {"scores": _fine_tune(arm, task)}

    for arm, task in users:
        record = arm.run.floor(arm.name, task.name, floor)
        record.once(functools.partial(work, arm, task), **_identity(arm, task, floor))


def is_scored(arm: ArmInputs, task: Task, floor: str) -> bool:
    if floor == "untrained" and not Tokenizer.record(arm.tokenizer_folder).is_whole():
        return False
    return arm.run.floor(arm.name, task.name, floor).is_whole(**_identity(arm, task, floor))


def _identity(arm: ArmInputs, task: Task, floor: str) -> dict[str, Any]:
    settings = floor_settings(as_json(arm.config), task.name, floor)
    return {"inputs": _inputs(arm, task, floor), "settings": settings}


def _inputs(arm: ArmInputs, task: Task, floor: str) -> str:
    if floor == "ngrams":
        return ngram_record(task, arm.reading, arm.run.path / "_shared").path.name
    return fingerprint(
        [_untrained_model(arm).identity, task.identity, task.config.seeds, task.config.precision]
    )


def fine_tune_untrained_share(arm: ArmInputs, task: Task, share: Share) -> None:
    evaluate_share(*_untrained_evaluation(arm, task), share)


def _fine_tune(arm: ArmInputs, task: Task) -> list[FloorScore]:
    model, task, folder, title = _untrained_evaluation(arm, task)
    with locked(arm.run.lock(f"{folder.parent.name}-{task.name}"), "the untrained floor", wait=True):
        scores = evaluate(model, task, folder, title)
    return [
        FloorScore(**vars(dataclasses.replace(score, arm=arm.name)), floor="untrained")
        for score in with_unknown(scores, arm.tokenizer, task)
    ]


def _untrained_evaluation(arm: ArmInputs, task: Task) -> tuple[Pretrained, Task, UPath, str]:
    model = _untrained_model(arm)
    task = dataclasses.replace(task, config=dataclasses.replace(task.config, keep_model=False))
    return model, task, arm.run.shared("untrained", model.identity) / task.name, f"untrained {arm.name}"


def _init(arm: ArmInputs) -> str:
    return "bert" if arm.start else arm.config.model.init


def _untrained_model(arm: ArmInputs) -> Pretrained:
    """As pretraining seed 0 begins, but for the corpus's counts. A starting encoder is drawn anew."""
    config, init = arm.encoder(arm.tokenizer.vocab_size), _init(arm)

    def draw() -> Weights:
        uniform = np.full(config.vocab_size, 1 / config.vocab_size)
        vectors = np.zeros((config.vocab_size, config.embedding_size)) if init == "cooccurrence" else None
        return bert_weights(config, 0) if init == "bert" else fast_weights(config, 0, uniform, vectors)

    identity = fingerprint(["untrained", config, arm.tokenizer.identity, init])
    return Pretrained(arm.name, config, arm.tokenizer, identity, draw)
