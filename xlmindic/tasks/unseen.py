"""Scores as they are reported: on the test examples that no model has met, and with each one's influence."""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from xlmindic.core.checksums import fingerprint
from xlmindic.core.done import Record
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import AnyPath, as_path
from xlmindic.stats.examples import Counts, Influence
from xlmindic.stats.scores import Score, unpack_outcomes
from xlmindic.tasks.evaluate import saved_scores
from xlmindic.tasks.kinds import TrainedKind
from xlmindic.tasks.store import Evaluation
from xlmindic.tasks.task import Labels, S, Task
from xlmindic.text.normaliser import normalise

Seen = Mapping[str, Collection[int]]  # by language, the test examples to leave out


def trained_on(task: Task) -> dict[str, set[int]]:
    """Those that are in the task's own train or dev split."""
    return {code: rows for fit in task.fits for code, rows in task.seen(fit).items()}


def comparable(text: str) -> str:
    """Its letters and digits, as data sets that share a sentence differ in its spaces and quotation marks."""
    return "".join(filter(str.isalnum, normalise(text))).lower()


def tested_among(task: Task, columns: Iterable[Iterable[str]]) -> dict[str, set[int]]:
    """The test examples that have one of these sentences for a text."""
    sentences = {comparable(text) for column in columns for text in column} - {""}
    return {
        code: {
            at
            for at, example in enumerate(task.splits[code]["test"])
            if not sentences.isdisjoint(map(comparable, task.kind.texts(example)))
        }
        for code in task.languages()
    }


class ScoredSet:
    """One language's test examples, less those that were seen. If all were, it is the whole split."""

    def __init__(self, task: Task, language: str, seen: Seen):
        self._kind, self._examples = task.kind, task.splits[language]["test"]
        self._leaves_out = task.config.test_examples == "unseen"
        self.scored = np.ones(len(self._examples), bool)
        self.scored[list(seen.get(language, ()) if self._leaves_out else ())] = False
        self._unseen = int(self.scored.sum())
        self.scored |= not self._unseen
        self._name = fingerprint([self._examples, np.flatnonzero(~self.scored).tolist()])
        self._chance: dict[str, float] = {}
        # Translations have the same classes in the same order. Tags and answers differ with the language.
        self._has_classes = issubclass(task.kind, TrainedKind) and task.kind.has_labels and task.kind.pools
        self._rows = fingerprint([each.labels if self._has_classes else 0 for each in self._examples])
        if issubclass(task.kind, TrainedKind) and not self.is_whole:
            self._chance = task.kind.chance(
                [e for e, kept in zip(self._examples, self.scored, strict=True) if kept]
            )

    @property
    def is_whole(self) -> bool:
        return bool(self.scored.all())

    def counts(self, predicted: Labels) -> dict[str, Counts]:
        assert issubclass(self._kind, TrainedKind)
        return self._kind.counts(self._examples, predicted)

    def classes_predicted(self, predicted: Labels) -> int | None:
        """Where the examples have several."""
        if not (issubclass(self._kind, TrainedKind) and self._kind.has_labels):
            return None
        true, given = (
            {label for own in side for label in own}
            for side in ([e.labels for e in self._examples], predicted)
        )
        return len(given) if len(true) > 1 else None

    def rescored(self, score: S, counts: Counts | None) -> S:
        """`score` is of the whole split. Without `counts`, none of its examples may have been seen."""
        fields: dict[str, Any] = {}
        if self._leaves_out:
            fields |= {"unseen_examples": self._unseen, "published_value": score.value}
        if counts:
            fields["influence"] = Influence.of(self._name, self._rows, counts, self.scored).packed()
        if counts and not self.is_whole:
            fields |= {
                "value": counts.value(self.scored),
                "chance": self._chance.get(score.metric, score.chance),
            }
        return dataclasses.replace(score, **fields)


def reported_scores(folder: AnyPath, arm: str, task: Task, seen: Seen) -> list[Score]:
    """Of the evaluation that finished last in this folder. A model card finds them there."""
    saved, record = saved_scores(folder, ""), _record(folder)
    if task.config.test_examples == "all":  # the saved ones are all that a card needs
        if record.exists():
            record.undo()
        return [dataclasses.replace(score, arm=arm) for score in _rescored(folder, saved, task, seen)]
    left_out = {code: sorted(rows) for code, rows in seen.items()}
    inputs = {"saved": fingerprint(saved), "test": fingerprint([task.data, left_out])}
    inputs["settings"] = Evaluation.latest(folder).folder.name
    stored = record.once(lambda: {"scores": list(_rescored(folder, saved, task, seen))}, **inputs)
    return [Score(**fields | {"arm": arm}) for fields in stored["scores"]]


def as_reported(folder: AnyPath, saved: Sequence[Score]) -> list[Score]:
    """Some of the last evaluation's scores. One that has not been reported stays that of the whole split."""
    stored = record.read() if (record := _record(folder)).exists() else {}
    rows = stored["scores"] if stored.get("settings") == Evaluation.latest(folder).folder.name else []
    reported = {(s.language, s.metric, s.seed, s.published_value): s for s in (Score(**row) for row in rows)}
    return [reported.get((s.language, s.metric, s.seed, s.value), s) for s in saved]


def _record(folder: AnyPath) -> Record:
    return Record(as_path(folder) / "scores.json", "task-scores", "Run the same study or evaluation again.")


def _rescored(folder: AnyPath, saved: Sequence[Score], task: Task, seen: Seen) -> Iterator[Score]:
    evaluation, sets = (
        Evaluation.latest(folder),
        {code: ScoredSet(task, code, seen) for fit in task.fits for code in task.scored(fit)},
    )
    counted: dict[tuple[str, int | None], tuple[dict[str, Counts], int | None]] = {}
    for fit in task.fits if evaluation.is_fine_tuned else ():
        for seed in evaluation.seeds:
            predictions = evaluation.predictions(fit.name, seed)
            if predictions is None and not all(sets[code].is_whole for code in task.scored(fit)):
                result = evaluation.result(fit.name, seed)
                raise XlmindicError(
                    f"{result.path.parent} has no predictions, so it cannot be scored on the unseen "
                    f"examples. {result.remedy}"
                )
            for code, own in (predictions or {}).items():
                if code in sets:
                    counted[code, seed] = sets[code].counts(own), sets[code].classes_predicted(own)
    for score in (each for each in saved if each.language in sets):
        counts, classes = counted.get((score.language, score.seed), ({}, None))
        if outcomes := unpack_outcomes(score.outcomes):
            counts = {score.metric: Counts.of(outcomes[1])}
        rescored = sets[score.language].rescored(score, counts.get(score.metric))
        yield dataclasses.replace(rescored, classes_predicted=classes)
