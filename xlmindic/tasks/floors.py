"""The n-gram floor: a linear model on character n-grams, with its settings chosen on dev."""

import itertools
import random
import statistics
import warnings
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from xlmindic.core.checksums import fingerprint
from xlmindic.core.done import Record
from xlmindic.core.files import AnyPath, as_path
from xlmindic.core.progress import say, track
from xlmindic.stats.floors import FloorScore
from xlmindic.tasks.kinds import TrainedKind
from xlmindic.tasks.ngrams import Matrix, Ngrams
from xlmindic.tasks.task import Example, Fit, Labels, Task, protocol_name
from xlmindic.text.pipeline import Pipeline

_METHOD_VERSION = 1  # raised whenever the same task would give another floor
_COSTS, _CLASS_WEIGHTS = (0.1, 1, 10), (None, "balanced")
# These bound a fit's time and memory, which grow as its characters times its classes.
_MOST_CHARACTERS, _MOST_WORK = 1_500_000, 20_000_000
_MOST_DEV_CHARACTERS = 300_000
_EXAMPLES_AT_ONCE = 2000

Fitted = dict[str, dict[str, dict[str, Any]]]  # the fields of a score, by language and then metric


def ngram_record(task: Task, pipeline: Pipeline, folder: AnyPath) -> Record:
    """Named by all that the floor depends on, so that arms which read the same text share it."""
    inputs = [task.kind.name, task.data, task.fits, pipeline.record(), _METHOD_VERSION]
    return Record(as_path(folder) / f"ngrams-{fingerprint(inputs)}.json", "ngram-floor")


def ngram_floor(task: Task, pipeline: Pipeline, folder: AnyPath, arm: str) -> list[FloorScore]:
    """Of the task's text as `pipeline` gives it. It is made once, and kept in `folder`."""

    def work() -> dict[str, Any]:
        test: Fitted = {}
        with track(f"The n-gram floor of {arm} on {task.name}", len(task.fits), "models") as advance:
            for fit in task.fits:
                test |= (_trained if task.kind.is_fine_tuned else _unsupervised)(task, fit, pipeline)
                advance()
        return {"test": test}

    config = task.config
    protocol = protocol_name(config.protocol, config.train_languages, task.kind.is_fine_tuned)
    return [
        FloorScore(arm, task.name, code, metric, None, None, protocol=protocol, floor="ngrams", **fields)
        for code, metrics in ngram_record(task, pipeline, folder).once(work)["test"].items()
        for metric, fields in metrics.items()
    ]


def _unsupervised(task: Task, fit: Fit, pipeline: Pipeline) -> Fitted:
    examples = task.splits[fit.name]["test"]
    scores = task.kind.score_ngrams(Ngrams(pipeline, _texts(task, examples)), examples)
    facts = {"examples": len(examples), "truncated": 0, "overlap": 0}
    return {fit.name: {metric: fields | facts for metric, fields in scores.items()}}


def _trained(task: Task, fit: Fit, pipeline: Pipeline) -> Fitted:
    kind, whole = task.kind, task.examples("train", fit.train)
    assert issubclass(kind, TrainedKind)
    train = _sample(task, whole, _MOST_CHARACTERS, bool(kind.has_labels))
    if len(train) < len(whole):
        say(f"{task.name}: the n-gram floor learns from {len(train):,} of {len(whole):,} training examples.")
    ngrams = Ngrams(pipeline, _texts(task, train))
    rows = kind.floor_rows(ngrams, train)
    targets = [target for example in train for target in kind.floor_targets(example)]
    allowed, headline = kind.label_sets(task, fit), next(iter(kind.metrics))
    dev = {c: _sample(task, task.splits[c]["dev"], _MOST_DEV_CHARACTERS // len(fit.train)) for c in fit.train}
    dev_rows = {code: kind.floor_rows(ngrams, examples) for code, examples in dev.items()}

    def on_dev(model: _Linear) -> float:
        predicted = {code: model.predict(dev[code], dev_rows[code], allowed[code]) for code in dev}
        return statistics.fmean(kind.score(dev[code], predicted[code])[headline] for code in dev)

    def climb(class_weight: str | None) -> tuple[float, _Linear]:
        """Less and less regularisation, which is ever slower, until dev falls."""
        tried = list[tuple[float, _Linear]]()
        for cost in _COSTS:
            model = _Linear(kind, rows, targets, {"C": cost, "class_weight": class_weight})
            tried.append((on_dev(model), model))
            if tried[-1][0] < max(score for score, _ in tried):
                break
        return max(tried, key=itemgetter(0))

    _, best = max(map(climb, _CLASS_WEIGHTS), key=itemgetter(0))
    recipe = " ".join(f"{key}={value}" for key, value in best.settings.items() if value)
    recipe += f" train_examples={len(train)}"
    fitted = {}
    for code, overlap in task.overlap(fit).items():
        examples, predicted = task.splits[code]["test"], list[tuple[str, ...]]()
        for first in range(0, len(examples), _EXAMPLES_AT_ONCE):
            part = examples[first : first + _EXAMPLES_AT_ONCE]
            predicted += best.predict(part, kind.floor_rows(ngrams, part), allowed[code])
        facts, chance = {"examples": len(examples), "truncated": 0, "overlap": overlap}, kind.chance(examples)
        fitted[code] = {
            metric: {"value": value, "chance": chance[metric], "recipe": recipe, **facts}
            for metric, value in kind.score(examples, predicted).items()
        }
    return fitted


class _Linear:
    """A support vector machine for each class against the rest."""

    def __init__(self, kind: type[TrainedKind], rows: Matrix, targets: list[str], settings: dict[str, Any]):
        from sklearn.svm import LinearSVC

        self.kind, self.settings, self.classes = kind, settings, np.unique(targets)
        self._machine = LinearSVC(**settings, dual=True, tol=0.05, max_iter=50, random_state=0)
        if len(self.classes) > 1:
            with warnings.catch_warnings(action="ignore"):  # dev judges one that stopped at its limit
                self._machine.fit(rows, targets)

    def predict(self, examples: Sequence[Example], rows: Matrix, allowed: Sequence[str]) -> Labels:
        if len(self.classes) == 1:
            scores = np.zeros((rows.shape[0], 1))
        elif (scores := self._machine.decision_function(rows)).ndim == 1:
            scores = np.stack([-scores, scores], 1)
        if (is_allowed := np.isin(self.classes, allowed)).any():
            scores[:, ~is_allowed] = -np.inf
        ends = list(itertools.accumulate(len(self.kind.floor_targets(example)) for example in examples))
        parts = zip(examples, np.split(scores, ends[:-1]), strict=True)
        return [self.kind.floor_answer(example, own, self.classes.tolist()) for example, own in parts]


def _texts(task: Task, examples: Sequence[Example]) -> list[str]:
    return [text for example in examples for text in task.kind.texts(example)]


def _sample(task: Task, examples: list[Example], most: int, by_classes: bool = False) -> list[Example]:
    """As many as the limits allow, and at least one. Sizes are as written, so every arm gets the same."""
    chosen, characters, classes = list[int](), 0, set[str]()
    for index in random.Random(0).sample(range(len(examples)), len(examples)):
        characters += sum(map(len, task.kind.texts(examples[index])))
        classes.update(examples[index].labels if by_classes else ())
        if chosen and (characters > most or characters * len(classes) > _MOST_WORK):
            break
        chosen.append(index)
    return [examples[index] for index in sorted(chosen)]
