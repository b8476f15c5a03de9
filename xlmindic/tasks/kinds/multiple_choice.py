"""The text is paired with each option, and the pairs' scores compete in one softmax."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from xlmindic.core.errors import XlmindicError
from xlmindic.models.packing import NO_TARGET, Encoded, PackedBatch, Text
from xlmindic.tasks.columns import LABEL, TEXT, Column, as_text, cell, class_name, plain_name
from xlmindic.tasks.kinds import Spell, TrainedKind, cross_entropy
from xlmindic.tasks.labels import is_mark
from xlmindic.tasks.ngrams import Matrix, Ngrams, cosines, side_by_side
from xlmindic.tasks.room import Room
from xlmindic.tasks.table import Examples, Fields, TaskTable
from xlmindic.tasks.task import Example

_OPTIONS = Column("options choices candidates")
_PREMISE = Column("premise context passage")
_PASSAGE = _PREMISE._replace(shown="passage")  # that few of the questions have
_OPTION_COLUMN = re.compile(r"(?:title|option|choice|ending)([a-z]|\d+)")
_NUMBER = re.compile(r"\d{1,4}")
_ABSENT_OPTION = Text([], [], [0], [NO_TARGET])


class MultipleChoice(TrainedKind):
    transformers_class = "MultipleChoice"
    precedence = 10
    has_labels = False

    @classmethod
    def recognises(cls, table: TaskTable) -> bool:
        return bool(_option_columns(table))

    @classmethod
    def read(cls, table: TaskTable) -> Examples:
        examples = super().read(table)
        if _PREMISE in table.used:
            _name_copa_answers(table)
        check_numbering(table)
        return examples

    @classmethod
    def choose_columns(cls, table: TaskTable) -> None:
        for column in (*_text_columns(table), LABEL):
            table.use(column)
        cls.choose_options(table)

    @staticmethod
    def choose_options(table: TaskTable) -> None:
        options = _option_columns(table)
        for column, index in options.items():
            table.use(column, index)
        if not options or (_OPTIONS in options and not table.holds_lists(options[_OPTIONS])):
            raise XlmindicError(
                f"{table.path} has no list of options. {table.outline()} Give a list 'options' in JSON, or "
                "columns option_a, option_b and so on."
            )

    @staticmethod
    def example(fields: Fields) -> Example:
        label, options = cell(fields[LABEL]), _options(fields)
        is_text = isinstance(fields.get(_OPTIONS), list) and isinstance(fields.get(LABEL), str)
        is_answered = label in options.values() or not is_mark(label)
        right = _right_option(label, options, is_text) if label and is_answered else ""
        return Example(_text(fields), (right,), tuple(options.values()))

    @classmethod
    def inputs(cls, table: TaskTable) -> list[Any]:
        cls.choose_options(table)
        for column in (columns := _text_columns(table)):
            table.use(column)
        rows = [(number, table.fields(cells)) for number, cells in table.rows]
        if empty := [number for number, fields in rows if not _text(fields)]:
            raise table.missing(empty[0], table.used[columns[0]])
        return [(_text(fields), list(_options(fields).values())) for _, fields in rows]

    @staticmethod
    def texts(example: Example) -> list[str]:
        return [example.text, *example.parts]

    @classmethod
    def respelled(cls, example: Example, spell: Spell) -> Example:
        """Options that would come out alike are told apart by spaces, which no model reads."""
        options = dict[str, str]()
        for option in dict.fromkeys(example.parts):
            options[option] = spell(option)
            while list(options.values()).count(options[option]) > 1:
                options[option] += " "
        right = options.get(example.labels[0], "")
        return Example(spell(example.text), (right,), tuple(map(options.__getitem__, example.parts)))

    @classmethod
    def shortened(cls, example: Example, room: Room) -> Example:
        """The options stay whole. So does the text, where a long one would leave little of it."""
        [text] = room.cut([example.text], longest := np.max(list(map(room.tokens, example.parts)), 0))
        return example._replace(text=text) if 2 * room.tokens(text).max() >= longest.max() else example

    @staticmethod
    def unlabelled(given: Any) -> Example:
        match given:
            case [str(text), [_, _, *_] as options] if all(isinstance(option, str) for option in options):
                return Example(text, (options[0],), tuple(options))
        raise XlmindicError("it is not a text with two or more options. Give (text, [option, option]).")

    def encode(self, examples: Sequence[Example]) -> list[Encoded]:
        texts = self.tokenizer.encode([example.text for example in examples])
        options = iter(self.tokenizer.encode([option for example in examples for option in example.parts]))
        return [
            self._pairs(text, [next(options) for _ in e.parts], (*e.parts, "").index(e.labels[0]))
            for e, text in zip(examples, texts, strict=True)
        ]

    def _pairs(self, text: list[int], options: list[list[int]], right: int) -> Encoded:
        """The longer side is cut first, and every option sees the same text."""
        room = self.max_length - len(self.tokenizer.frame([], [])[0])
        longest = max(map(len, options))
        option_room = min(longest, max(room - len(text), room // 2))
        pairs = [self.tokenizer.frame(text[: room - option_room], option[:option_room]) for option in options]
        texts = [Text(*pair, [0], [int(index == right)]) for index, pair in enumerate(pairs)]
        return Encoded(texts, len(text) + longest > room)

    @staticmethod
    def units(train: Sequence[Encoded]) -> Sequence[Sequence[Text]]:
        most = max(len(example.texts) for example in train)
        return [[*example.texts, *[_ABSENT_OPTION] * (most - len(example.texts))] for example in train]

    @staticmethod
    def loss(logits: jax.Array, batch: PackedBatch, unit_size: int, smoothing: float) -> jax.Array:
        logits, right, weights = (x.reshape(-1, unit_size) for x in (logits, batch.targets, batch.weights))
        present = (weights > 0).astype(logits.dtype)
        return cross_entropy(logits, present, right.argmax(-1), weights[:, 0], smoothing)

    @staticmethod
    def outputs(logits: jax.Array, allowed: jax.Array) -> jax.Array:
        return logits[:, 0]

    def decode(self, example: Example, outputs: np.ndarray) -> tuple[str, ...]:
        return (example.parts[int(outputs.argmax())],)

    @classmethod
    def chance(cls, examples: Sequence[Example]) -> dict[str, float]:
        return {"accuracy": blind_guess(examples)}

    @staticmethod
    def floor_rows(ngrams: Ngrams, examples: Sequence[Example]) -> Matrix:
        """An option's own n-grams, and those that it shares with the text."""
        texts, options = option_vectors(ngrams, examples)
        return side_by_side(options, texts.multiply(options), cosines(texts, options))

    @staticmethod
    def floor_targets(example: Example) -> Sequence[str]:
        return ["yes" if option == example.labels[0] else "no" for option in example.parts]

    @staticmethod
    def floor_answer(example: Example, scores: np.ndarray, classes: Sequence[str]) -> tuple[str, ...]:
        return (example.parts[scores[:, -1].argmax()],)


def option_vectors(ngrams: Ngrams, examples: Sequence[Example]) -> tuple[Matrix, Matrix]:
    """For every option, a row of its text and a row of its own."""
    texts = [example.text for example in examples for _ in example.parts]
    return ngrams.vectors(texts), ngrams.vectors([option for each in examples for option in each.parts])


def blind_guess(examples: Sequence[Example]) -> float:
    """The expected accuracy of choosing an option at random."""
    return sum(e.parts.count(e.labels[0]) / len(e.parts) for e in examples) / len(examples)


def _text_columns(table: TaskTable) -> list[Column]:
    """A premise or a passage is read before the question, if most rows have one."""
    index = None if table.chosen(TEXT) else table.find(_PREMISE)
    if index is None or not any(table.sample(index)):
        return [TEXT]
    is_usual = 2 * sum(map(bool, table.sample(index))) >= len(table.sample(index))
    return [_PREMISE if is_usual else _PASSAGE, *[TEXT] * table.has(TEXT)]


def _text(fields: Fields) -> str:
    """Empty if it lacks its premise, without which COPA's question is only the word "cause"."""
    if _PREMISE in fields and not cell(fields[_PREMISE]):
        return ""
    return " ".join(filter(None, (cell(fields.get(column)) for column in (_PREMISE, _PASSAGE, TEXT))))


def _option_columns(table: TaskTable) -> dict[Column, int]:
    if (listed := table.find(_OPTIONS)) is not None and any(table.values(listed)):
        return {_OPTIONS: listed}
    names = sorted(set(map(plain_name, table.header)) - {*_OPTIONS.spellings.split()})
    columns = [Column(name, shown=_OPTIONS.role) for name in names if _OPTION_COLUMN.fullmatch(name)]
    found = {column: index for column in columns if (index := table.find(column)) is not None}
    return found if len(found) > 1 else {}


def _options(fields: Fields) -> dict[str, str]:
    """Each option's text, by its column's name or its position."""
    if _OPTIONS not in fields:
        named = {
            column.spellings: cell(value) for column, value in fields.items() if column.role == _OPTIONS.role
        }
        return {name: text for name, text in named.items() if text}
    listed = fields[_OPTIONS] if isinstance(fields[_OPTIONS], list) else []
    return {str(index): cell(option) for index, option in enumerate(listed)}


def _name_copa_answers(table: TaskTable) -> None:
    """COPA's label counts from 0, though its columns are choice1 and choice2. Some copies count from 1."""
    index = table.used[LABEL]
    names = [column.spellings for column in table.used if column.role == _OPTIONS.role]
    rows = [(cells, class_name(as_text(cells[index]))) for _, cells in table.rows if index < len(cells)]
    given = {label for _, label in rows}
    if names == ["choice1", "choice2"] and given & {"0", "1"} and "2" not in given:
        table.remarks.append("the label 0 is read as choice1, and 1 as choice2")
        for cells, label in rows:
            cells[index] = names[int(label)] if label in ("0", "1") else cells[index]


def check_numbering(table: TaskTable) -> None:
    """Answers that count from 1 among options that count from 0, or the reverse, would each name another."""
    given: set[int] = set()
    known: set[int] = set()
    for _, cells in table.rows:
        with contextlib.suppress(XlmindicError):  # the row is named when it is read
            options, answer = _options(fields := table.fields(cells)), cell(fields[LABEL])
            if _NUMBER.fullmatch(answer) and answer not in options.values():
                given.add(int(answer))
                known.update(int(found[0]) for name in options if (found := _NUMBER.search(name)))
    if given and known and (min(given), min(known)) in ((0, 1), (1, 0)) and given - known:
        raise XlmindicError(
            f"{table.path}: the answers count from {min(given)}, but the options from {min(known)}. "
            f"{'Add 1 to' if min(known) else 'Take 1 from'} every answer, or give the right option's text."
        )


def _right_option(label: str, options: dict[str, str], is_text: bool) -> str:
    """The answer may be the option's text, its column (`titleB`, or `B`), or its place in a list, from 0."""
    if len(options) < 2:
        raise XlmindicError("fewer than two options. Give a list 'options', or columns option_a, option_b...")
    name = plain_name(class_name(label))
    named = {text for key, text in options.items() if name in (key, _OPTION_COLUMN.sub(r"\1", key))}
    if label in options.values():
        if named - {label} and not is_text:
            raise XlmindicError(
                f"the answer {label!r} could mean an option's text or its place. Use JSON Lines, with a list "
                "'options' and the right option's text in quotes."
            )
        return label
    if not named:
        raise XlmindicError(f"the answer {label!r} is none of the options. Give the right option's text.")
    return named.pop()
