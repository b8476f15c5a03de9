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
from xlmindic.core.progress import track
from xlmindic.stats.examples import Counts
from xlmindic.stats.floors import FloorScore
from xlmindic.tasks.kinds import TrainedKind
from xlmindic.tasks.ngrams import Matrix, Ngrams, Reading
from xlmindic.tasks.task import Example, Fit, Labels, Task, protocol_name
from xlmindic.tasks.unseen import ScoredSet, Seen

_METHOD_VERSION = 2  # raised whenever the same task would give another floor
_COSTS, _CLASS_WEIGHTS = (0.1, 1, 10), (None, "balanced")
# Settings are chosen on samples, as a fit's time grows as its characters times its classes.
_SEARCH_CHARACTERS, _SEARCH_WORK, _DEV_CHARACTERS = 1_500_000, 20_000_000, 300_000
_EXAMPLES_AT_ONCE = 2000
_BETWEEN_LABELS = "\x1f"  # of one example, in a record

# By language: in "scores", each metric's fields of a score; and each example's "labels", or its "accuracy".
Fitted = dict[str, dict[str, Any]]


def ngram_record(task: Task, pipeline: Reading, folder: AnyPath) -> Record:
    """Named by all that the floor depends on, so that arms which read the same text share it."""
    inputs = [task.kind.name, task.data, task.fits, pipeline.record(), _METHOD_VERSION]
    return Record(as_path(folder) / f"ngrams-{fingerprint(inputs)}.json", "ngram-floor")


def ngram_floor(
    task: Task, pipeline: Reading, folder: AnyPath, arm: str, seen: Seen | None = None
) -> list[FloorScore]:
    """Of the task's text as `pipeline` gives it. It is made once, and kept in `folder`.

    With `seen`, it is scored as a model is reported.
    """

    def work() -> dict[str, Any]:
        test: Fitted = {}
        with track(f"The n-gram floor of {arm} on {task.name}", len(task.fits), "models") as advance:
            for fit in task.fits:
                if scored := tuple(task.scored(fit)):
                    fitted = _trained if task.kind.is_fine_tuned else _unsupervised
                    test |= fitted(task, fit._replace(test=scored), pipeline)
                advance()
        return {"test": test}

    config = task.config
    protocol = protocol_name(config.protocol, config.train_languages, task.kind.is_fine_tuned)
    found = []
    for code, fitted in ngram_record(task, pipeline, folder).once(work)["test"].items():
        own = [
            FloorScore(arm, task.name, code, metric, None, None, protocol=protocol, floor="ngrams", **fields)
            for metric, fields in fitted["scores"].items()
        ]
        found += own if seen is None else _rescored(own, fitted, ScoredSet(task, code, seen))
    return found


def _rescored(scores: Sequence[FloorScore], fitted: dict[str, Any], examples: ScoredSet) -> list[FloorScore]:
    if "labels" in fitted:
        counts = examples.counts([tuple(labels.split(_BETWEEN_LABELS)) for labels in fitted["labels"]])
    else:
        counts = {"accuracy": Counts.of(fitted["accuracy"])}
    return [examples.rescored(score, counts[score.metric]) for score in scores]


def _unsupervised(task: Task, fit: Fit, pipeline: Reading) -> Fitted:
    examples = task.splits[fit.name]["test"]
    right, chance = task.kind.score_ngrams(Ngrams(pipeline, _texts(task, examples)), examples)
    fields = {"value": Counts.of(right).value(), "chance": chance}
    fields |= {"examples": len(examples), "truncated": 0, "overlap": 0}
    return {fit.name: {"scores": {"accuracy": fields}, "accuracy": right}}


def _trained(task: Task, fit: Fit, pipeline: Reading) -> Fitted:
    kind, train = task.kind, task.examples("train", fit.train)
    assert issubclass(kind, TrainedKind)
    sample = sample_examples(task, train, _SEARCH_CHARACTERS, bool(kind.has_labels))
    ngrams, best = _searched(task, fit, _Training(task, sample, pipeline))
    if len(sample) < len(train):
        whole = _Training(task, train, pipeline)
        ngrams, best = whole.ngrams, Linear(kind, whole.rows, whole.targets, best.settings)
    recipe = " ".join(f"{key}={value}" for key, value in best.settings.items() if value)
    recipe += f" train_examples={len(train)}"
    fitted, allowed = {}, kind.label_sets(task, fit)
    for code, overlap in task.overlap(fit).items():
        examples, predicted = task.splits[code]["test"], list[tuple[str, ...]]()
        for first in range(0, len(examples), _EXAMPLES_AT_ONCE):
            part = examples[first : first + _EXAMPLES_AT_ONCE]
            predicted += best.predict(part, kind.floor_rows(ngrams, part), allowed[code])
        facts, chance = {"examples": len(examples), "truncated": 0, "overlap": overlap}, kind.chance(examples)
        scores = {
            metric: {"value": value, "chance": chance[metric], "recipe": recipe, **facts}
            for metric, value in kind.score(examples, predicted).items()
        }
        fitted[code] = {"scores": scores, "labels": list(map(_BETWEEN_LABELS.join, predicted))}
    return fitted


class _Training:
    """Examples as the floor learns from them."""

    def __init__(self, task: Task, examples: Sequence[Example], pipeline: Reading):
        assert issubclass(task.kind, TrainedKind)
        self.ngrams = Ngrams(pipeline, _texts(task, examples))
        self.rows = task.kind.floor_rows(self.ngrams, examples)
        self.targets = [target for example in examples for target in task.kind.floor_targets(example)]


def _searched(task: Task, fit: Fit, training: _Training) -> tuple[Ngrams, "Linear"]:
    """The model that is best on dev."""
    kind = task.kind
    assert issubclass(kind, TrainedKind)
    allowed, headline = kind.label_sets(task, fit), next(iter(kind.metrics))
    dev = {
        c: sample_examples(task, task.splits[c]["dev"], _DEV_CHARACTERS // len(fit.train)) for c in fit.train
    }
    dev_rows = {code: kind.floor_rows(training.ngrams, examples) for code, examples in dev.items()}

    def on_dev(model: Linear) -> float:
        predicted = {code: model.predict(dev[code], dev_rows[code], allowed[code]) for code in dev}
        return statistics.fmean(kind.score(dev[code], predicted[code])[headline] for code in dev)

    def climb(class_weight: str | None) -> tuple[float, Linear]:
        """Less and less regularisation, which is ever slower, until dev falls."""
        tried = list[tuple[float, Linear]]()
        for cost in _COSTS:
            model = Linear(kind, training.rows, training.targets, {"C": cost, "class_weight": class_weight})
            tried.append((on_dev(model), model))
            if tried[-1][0] < max(score for score, _ in tried):
                break
        return max(tried, key=itemgetter(0))

    return training.ngrams, max(map(climb, _CLASS_WEIGHTS), key=itemgetter(0))[1]


class Linear:
    """By default, a support vector machine for each class against the rest."""

    def __init__(
        self,
        kind: type[TrainedKind],
        rows: Matrix,
        targets: list[str],
        settings: dict[str, Any],
        machine: Any = None,
    ):
        from sklearn.svm import LinearSVC

        self.kind, self.settings, self.classes = kind, settings, np.unique(targets)
        self._machine = machine or LinearSVC(**settings, dual=True, tol=0.05, max_iter=50, random_state=0)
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


def sample_examples(
    task: Task, examples: list[Example], most: int, by_classes: bool = False
) -> list[Example]:
    """As many as the limits allow, and at least one. Sizes are as written, so every arm gets the same."""
    chosen, characters, classes = list[int](), 0, set[str]()
    for index in random.Random(0).sample(range(len(examples)), len(examples)):
        characters += sum(map(len, task.kind.texts(examples[index])))
        classes.update(examples[index].labels if by_classes else ())
        if chosen and (characters > most or characters * len(classes) > _SEARCH_WORK):
            break
        chosen.append(index)
    return [examples[index] for index in sorted(chosen)]
