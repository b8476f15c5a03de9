"""What scores a frozen model in a language: on one part of the data to choose, and on another to report."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol

import numpy as np

from xlmindic.core.errors import XlmindicError
from xlmindic.models.encode import on_devices, read_texts, reading_of
from xlmindic.models.pretrained import Pretrained
from xlmindic.pretrain.teacher import finds_translation, unit_rows
from xlmindic.stats.examples import Counts
from xlmindic.tasks.floors import Linear, sample_examples
from xlmindic.tasks.kinds import TrainedKind
from xlmindic.tasks.ngrams import Matrix
from xlmindic.tasks.task import Fit, Task
from xlmindic.tasks.unseen import comparable
from xlmindic.tokenizer.base import Tokenizer

Part = Literal["dev", "test"]
FEWEST_ROWS = 30
_MOST_ROWS = 500  # of parallel text, in each part
_CHARACTERS = {"train": 200_000, "dev": 60_000, "test": 100_000}  # of a task, in each language


class Reader:
    """A model behind any of several tokenizers. It reads the same ids only once."""

    def __init__(self, model: Pretrained, known: dict[tuple[int, ...], np.ndarray] | None = None):
        self.model = on_devices(model) if known is None else model
        self._known = {} if known is None else known

    def behind(self, tokenizer: Tokenizer) -> "Reader":
        return Reader(
            replace(self.model, tokenizer=tokenizer, read_weights=lambda: self.model.weights), self._known
        )

    def unit_vectors(self, texts: Sequence[str]) -> np.ndarray:
        keys = list(map(tuple, self.model.tokenizer.encode(texts)))
        if new := {key: text for key, text in zip(keys, texts, strict=True) if key not in self._known}:
            vectors = read_texts(self.model, list(new.values()), reading_of(self.model), tracked=False)[0]
            self._known |= zip(new, unit_rows(vectors), strict=True)
        return np.stack([self._known[key] for key in keys])

    def vectors(self, texts: Sequence[str]) -> Matrix:
        """In place of the n-gram floor's, so that every kind of task can be probed."""
        return Matrix(self.unit_vectors(texts))


class Judge(Protocol):
    def scores(self, language: str) -> bool: ...

    def data(self, part: Part) -> str: ...

    def measure(self, language: str) -> str: ...

    def counts(self, reader: Reader, language: str, part: Part) -> Counts: ...


@dataclass(frozen=True)
class Retrieval:
    """How often a sentence finds its translation in the pivot language. The pivot looks in the next."""

    parts: Mapping[Part, Mapping[str, Sequence[str]]]
    pivot: str

    @classmethod
    def of(cls, sentences: Mapping[str, Sequence[str]], pivot: str, tested: set[str]) -> "Retrieval":
        """Rows are halved in order, as neighbours share a subject. None that is `tested` is chosen on."""
        rows, seen = [], set[str]()
        for at, row in enumerate(zip(*sentences.values(), strict=True)):
            if seen.isdisjoint(row):  # or it would have two right translations
                rows.append(at)
                seen.update(row)
        first = rows[: min(len(rows) // 2, 2 * _MOST_ROWS)]
        free = [at for at in first if all(comparable(own[at]) not in tested for own in sentences.values())]
        parts: dict[Part, list[int]] = {
            "dev": free[:_MOST_ROWS],
            "test": rows[len(rows) // 2 :][-_MOST_ROWS:],
        }
        return cls(
            {
                part: {code: [own[at] for at in kept] for code, own in sentences.items()}
                for part, kept in parts.items()
            },
            pivot,
        )

    def _target(self, language: str) -> str:
        return (
            next(code for code in self.parts["dev"] if code != language)
            if language == self.pivot
            else self.pivot
        )

    def scores(self, language: str) -> bool:
        own = self.parts["dev"]
        return len(own) > 1 and min(len(own.get(code, ())) for code in (language, self.pivot)) >= FEWEST_ROWS

    def data(self, part: Part) -> str:
        return f"{len(self.parts[part][self.pivot]):,} {'other ' * (part == 'test')}parallel sentences"

    def measure(self, language: str) -> str:
        return f"retrieval into {self._target(language)}"

    def counts(self, reader: Reader, language: str, part: Part) -> Counts:
        both = (reader.unit_vectors(self.parts[part][code]) for code in (language, self._target(language)))
        return Counts.of(finds_translation(*both))


@dataclass(frozen=True)
class Probe:
    """Logistic regression on the frozen vectors of the pivot's train split, or else of the language's own."""

    task: Task
    pivot: str

    def __post_init__(self) -> None:
        if not self.task.kind.is_fine_tuned:
            raise XlmindicError(f"task '{self.task.name}' has no dev split to choose on. Leave out --task.")

    @functools.cached_property
    def _kind(self) -> type[TrainedKind]:
        assert issubclass(self.task.kind, TrainedKind)
        return self.task.kind

    def _source(self, language: str) -> str:
        task = self.task
        is_shared = "train" in task.splits.get(self.pivot, ()) and (
            not self._kind.has_labels or {*task.labels([language], ["dev"])} <= {*task.labels([self.pivot])}
        )
        return self.pivot if is_shared else language

    def scores(self, language: str) -> bool:
        return {"train", "dev", "test"} <= {
            *self.task.splits.get(language, ())
        } and language not in self.task.withheld

    def data(self, part: Part) -> str:
        return f"the {part} split of {self.task.name}"

    def measure(self, language: str) -> str:
        return f"{next(iter(self._kind.metrics))} from {self._source(language)}"

    def counts(self, reader: Reader, language: str, part: Part) -> Counts:
        from sklearn.linear_model import LogisticRegression

        kind, fit = self._kind, Fit(language, (self._source(language),), (language,))
        seen = self.task.seen(fit)[language] if part == "test" else set()
        unseen = [each for at, each in enumerate(self.task.splits[language][part]) if at not in seen]
        scored = sample_examples(self.task, unseen or self.task.splits[language][part], _CHARACTERS[part])
        train = sample_examples(self.task, self.task.examples("train", fit.train), _CHARACTERS["train"])
        features: Any = reader
        targets = [target for example in train for target in kind.floor_targets(example)]
        linear = Linear(
            kind, kind.floor_rows(features, train), targets, {}, LogisticRegression(C=10, max_iter=300)
        )
        predicted = linear.predict(scored, kind.floor_rows(features, scored), linear.classes.tolist())
        return next(iter(kind.counts(scored, predicted).values()))
