"""Kinds of task. Each module here holds one public subclass of `TaskKind`, which takes the module's name."""

import contextlib
import importlib
import pkgutil
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from xlmindic.config.evaluation import TaskConfig
from xlmindic.core.errors import XlmindicError, suggest
from xlmindic.models.config import EncoderConfig
from xlmindic.models.packing import Encoded, PackedBatch, Text
from xlmindic.models.pretrained import Pretrained
from xlmindic.models.sentence import SentenceConfig
from xlmindic.stats.examples import Counts
from xlmindic.tasks.columns import LABEL, TEXT, Column
from xlmindic.tasks.labels import check_labels, label_remarks
from xlmindic.tasks.ngrams import Matrix, Ngrams
from xlmindic.tasks.room import Reader, Room
from xlmindic.tasks.table import Examples, Fields, TaskTable
from xlmindic.tasks.task import Example, Fit, Labels, Task
from xlmindic.tokenizer.base import Tokenizer

_NEVER = -1e30

Spell = Callable[[str], str]
Metric = Callable[[Labels, Labels], Counts]  # of the true labels and the predicted ones
# Each metric's fields of a `Score`, and each test example's row of predictions.jsonl.
Scored = tuple[dict[str, dict[str, Any]], list[dict[str, Any]]]


class TaskKind:
    """How a kind is read and checked. One that is not fine-tuned adds the two `score_` methods."""

    name: ClassVar[str]
    transformers_class: ClassVar[str]  # what follows `For` in its name
    pipeline: ClassVar[str | None] = None
    reads_two_texts: ClassVar = False
    reads_in_windows: ClassVar = False  # and so all of a text, however long
    reads_sentence_vector: ClassVar = False  # of a sentence encoder, unless the task says how to pool
    is_fine_tuned: ClassVar = False
    has_labels: ClassVar = False  # a set that all examples share, with one output of the head for each
    reads_parallel_text: ClassVar = False  # whether sentences with their translations can stand for its files
    precedence: ClassVar[int]  # the highest that recognises a file takes it, or else the lowest of all
    columns: ClassVar[tuple[Column, ...]] = (TEXT, LABEL)  # a line that names these is a header

    def __init_subclass__(cls) -> None:
        cls.name = cls.__module__.rpartition(".")[2]

    @classmethod
    def recognises(cls, table: TaskTable) -> bool:
        return table.has(*cls.columns)

    @classmethod
    def read(cls, table: TaskTable) -> Examples:
        """By default, each row is an example."""
        cls.choose_columns(table)
        table.check_unread_text()
        return table.examples(cls.example)

    @classmethod
    def choose_columns(cls, table: TaskTable) -> None:
        """Its text comes first."""
        for column in cls.columns:
            table.use(column)

    @staticmethod
    def example(fields: Fields) -> Example:
        """One with no text or an empty label is left out and counted. An XlmindicError marks a bad row."""
        raise NotImplementedError

    @classmethod
    def texts(cls, example: Example) -> list[str]:
        """All that the tokenizer reads of an example. The first is its passage, as a corpus would hold it."""
        return [example.text, *example.parts[: cls.reads_two_texts]]

    @classmethod
    def quoted(cls, example: Example) -> str:
        """Its text, and on the next line any second one."""
        return "\n".join([example.text, *example.parts[: cls.reads_two_texts]])

    @classmethod
    def texts_in_language(cls, example: Example) -> list[str]:
        """Those of them that are in the example's own language."""
        return cls.texts(example)

    @classmethod
    def respelled(cls, example: Example, spell: Spell) -> Example:
        """In other letters. `spell` gives one word for each, and spells a word alike wherever it stands."""
        return example._replace(text=spell(example.text), parts=tuple(map(spell, example.parts)))

    @classmethod
    def like(cls, view: list[Example], test: Sequence[Example]) -> list[Example]:
        """A file's examples, with whatever `checked` has added to those of the test set."""
        return view

    @classmethod
    def are_same_examples(cls, view: Sequence[Example], test: Sequence[Example]) -> bool:
        """As far as it shows in another script."""
        return list(map(cls.outline, view)) == list(map(cls.outline, test))

    @classmethod
    def outline(cls, example: Example) -> object:
        """What stays of an example in any script: its labels, or the place of its right option."""
        if cls.has_labels or cls.reads_parallel_text:
            return example.labels
        return [part in example.labels for part in example.parts]

    @classmethod
    def sentence_of(cls, encoder: EncoderConfig, config: TaskConfig) -> SentenceConfig | None:
        """A sentence encoder's settings, if it is read for its own vector."""
        is_own = cls.reads_sentence_vector and config.layer is None and not config.pooling
        return encoder.sentence if is_own else None

    @classmethod
    def reader(cls, tokenizer: Tokenizer, encoder: EncoderConfig, config: TaskConfig) -> Reader:
        """Unless it is fine-tuned or given a length, a sentence encoder stops at a length of its own."""
        if not (sentence := cls.sentence_of(encoder, config)):
            return Reader(tokenizer, encoder.max_length)
        own = encoder.max_length if cls.is_fine_tuned or config.max_length else sentence.max_length
        return Reader(tokenizer, min(own, encoder.max_length), sentence.prompt)

    @classmethod
    def shortened(cls, example: Example, room: Room) -> Example:
        """With only so much of its text that every arm can read it all."""
        return example

    @classmethod
    def checked(cls, task: Task) -> Task:
        """The task as it will be scored. One whose scores would be meaningless is refused."""
        return task

    @classmethod
    def remarks(cls, task: Task) -> Iterator[str]:
        return iter(())

    @staticmethod
    def score_pretrained(model: Pretrained, task: Task, language: str, max_length: int, title: str) -> Scored:
        raise NotImplementedError

    @staticmethod
    def score_ngrams(ngrams: Ngrams, examples: Sequence[Example]) -> tuple[list[float], float]:
        """Each example's accuracy at the n-gram floor, and that of chance."""
        raise NotImplementedError


def accuracy(true: Labels, predicted: Labels) -> Counts:
    return Counts.of([a == b for a, b in zip(true, predicted, strict=True)])


class TrainedKind(TaskKind):
    """A kind that is fine-tuned. By default a pooled head chooses one of the task's labels at each read."""

    is_fine_tuned: ClassVar = True
    has_labels: ClassVar = True
    pools: ClassVar = True  # a read stands for its whole text, and not for one token
    metrics: ClassVar[Mapping[str, Metric]] = {"accuracy": accuracy}  # headline first

    prompt = ""  # before each text, where a sentence encoder's own vector is read

    def __init__(self, tokenizer: Tokenizer, max_length: int, labels: Sequence[str]):
        self.tokenizer, self.max_length, self.labels = tokenizer, max_length, labels
        self.label_ids = {label: number for number, label in enumerate(labels)}

    @classmethod
    def checked(cls, task: Task) -> Task:
        if task.config.pooling and not cls.pools:
            raise XlmindicError(f"task '{task.name}': {cls.name} pools nothing. Remove 'pooling'.")
        for fit in task.fits if cls.has_labels and task.languages("train") else ():
            check_labels(task, fit)
        return task

    @classmethod
    def remarks(cls, task: Task) -> Iterator[str]:
        for fit in task.fits if cls.has_labels and task.languages("train") else ():
            known = cls.label_sets(task, fit)
            for code in task.scored(fit):
                yield from label_remarks(code, task.splits[code]["test"], set(known[code]))

    @classmethod
    def head_labels(cls, task: Task, fit: Fit) -> list[str]:
        return task.labels(fit.train) if cls.has_labels else []

    @classmethod
    def label_sets(cls, task: Task, fit: Fit) -> dict[str, list[str]]:
        """What each language's predictions choose from."""
        return dict.fromkeys(fit.train + fit.test, cls.head_labels(task, fit))

    @classmethod
    def inputs(cls, table: TaskTable) -> list[Any]:
        """Each row, as an input of `predict`."""
        rows = table.texts_in([column for column in cls.columns if column.key != LABEL.key])
        return [row if row[1:] else row[0] for row in rows]

    @staticmethod
    def unlabelled(given: Any) -> Example:
        """From one input of `predict`."""
        raise NotImplementedError

    def encode(self, examples: Sequence[Example]) -> list[Encoded]:
        raise NotImplementedError

    @staticmethod
    def units(train: Sequence[Encoded]) -> Sequence[Sequence[Text]]:
        """The texts that stay together in a batch. All have the same count."""
        return [[text] for example in train for text in example.texts]

    @staticmethod
    def output_count(labels: int) -> int:
        """Of the classifier, at each read."""
        return max(labels, 1)

    @staticmethod
    def loss(logits: jax.Array, batch: PackedBatch, unit_size: int, smoothing: float) -> jax.Array:
        return cross_entropy(logits, jnp.ones_like(logits), batch.targets, batch.weights, smoothing)

    @staticmethod
    def outputs(logits: jax.Array, allowed: jax.Array) -> jax.Array:
        """What leaves the device for each read. `allowed` marks the labels of its language."""
        return jnp.where(allowed, logits, _NEVER).argmax(-1)

    def decode(self, example: Example, outputs: np.ndarray) -> tuple[str, ...]:
        return tuple(self.labels[number] for number in outputs)

    @staticmethod
    def shown(labels: tuple[str, ...]) -> Any:
        """An example's labels as `predict` and predictions.jsonl give them."""
        return labels[0]

    @classmethod
    def truth(cls, example: Example) -> Any:
        """What predictions.jsonl gives as right."""
        return cls.shown(example.labels)

    @classmethod
    def counts(cls, examples: Sequence[Example], predicted: Labels) -> dict[str, Counts]:
        true = [example.labels for example in examples]
        return {name: metric(true, predicted) for name, metric in cls.metrics.items()}

    @classmethod
    def score(cls, examples: Sequence[Example], predicted: Labels) -> dict[str, float]:
        return {name: counts.value() for name, counts in cls.counts(examples, predicted).items()}

    @classmethod
    def chance(cls, examples: Sequence[Example]) -> dict[str, float]:
        """Each metric for a model that does not read its input: here, one that gives the commonest label."""
        [(commonest, _)] = Counter(label for example in examples for label in example.labels).most_common(1)
        return cls.score(examples, [(commonest,) * len(example.labels) for example in examples])

    @staticmethod
    def floor_rows(ngrams: Ngrams, examples: Sequence[Example]) -> Matrix:
        """What the n-gram floor classifies: a row for each of the examples' `floor_targets`."""
        return ngrams.vectors([example.text for example in examples])

    @staticmethod
    def floor_targets(example: Example) -> Sequence[str]:
        return example.labels

    @staticmethod
    def floor_answer(example: Example, scores: np.ndarray, classes: Sequence[str]) -> tuple[str, ...]:
        """From the scores of its rows, [rows, classes]. The classes are sorted."""
        return tuple(classes[number] for number in scores.argmax(1))


def cross_entropy(
    logits: jax.Array, present: jax.Array, targets: jax.Array, weights: jax.Array, smoothing: float
) -> jax.Array:
    """A weighted sum over rows, in each of which only the `present` logits compete."""
    log_p = jax.nn.log_softmax(jnp.where(present > 0, logits, _NEVER)) * present
    uniform = present / jnp.maximum(present.sum(-1, keepdims=True), 1)
    wanted = (1 - smoothing) * jax.nn.one_hot(targets, logits.shape[-1]) + smoothing * uniform
    return -((wanted * log_p).sum(-1) * weights).sum()


def all_kinds() -> list[type[TaskKind]]:
    """By falling precedence."""
    kinds = [
        value
        for module in pkgutil.iter_modules(__path__, f"{__name__}.")
        for name, value in vars(importlib.import_module(module.name)).items()
        if isinstance(value, type)
        and issubclass(value, TaskKind)
        and value.__module__ == module.name
        and not name.startswith("_")
    ]
    return sorted(kinds, key=lambda kind: -kind.precedence)


def kind_named(name: str) -> type[TaskKind]:
    return _find("kind of task", name, {kind.name: kind for kind in all_kinds()})


def kind_of_class(transformers_class: str, given: Any = None) -> type[TaskKind]:
    """Of kinds that share a class, the plainest that takes this input of `predict`, or else the plainest."""
    plainest = _find("head", transformers_class, {kind.transformers_class: kind for kind in all_kinds()})
    for kind in reversed(all_kinds()) if given is not None else ():
        if kind.transformers_class == transformers_class and issubclass(kind, TrainedKind):
            with contextlib.suppress(XlmindicError):
                kind.unlabelled(given)
                return kind
    return plainest


def _find(what: str, name: str, kinds: Mapping[str, type[TaskKind]]) -> type[TaskKind]:
    if name not in kinds:
        raise XlmindicError(f"this release has no {what} '{name}'. {suggest(name, kinds)}")
    return kinds[name]
