"""One label for two texts that are read together, as in NLI and paraphrase detection."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from xlmindic.core.errors import XlmindicError
from xlmindic.models.packing import NO_TARGET, Encoded, Text
from xlmindic.tasks.columns import LABEL, Column, cell, class_name
from xlmindic.tasks.kinds.classification import Classification
from xlmindic.tasks.ngrams import Matrix, Ngrams, cosines, side_by_side
from xlmindic.tasks.table import Examples, Fields, TaskTable
from xlmindic.tasks.task import Example

_FIRST = Column("premise sentence1 text1 texta sentencea question1 text sentence", "text_column", "text")
_SECOND = Column(
    "hypothesis hypo sentence2 text2 textb sentenceb question2 textpair", "pair_column", "its pair"
)
_LABEL = Column(f"goldlabel {LABEL.spellings} isduplicate", "label_column", "label")
# XNLI and IndicXParaphrase have these beside their pairs.
_COPIES = [f"sentence{n}{form}" for n in "12" for form in ("tokenized", "parse", "binaryparse")]
_UNREAD = Column(" ".join(["en", "english", *_COPIES]))
_MOST_CLASSES_UNLESS_NAMED = 20
_SAME_CLASS = {"contradictory": "contradiction"}  # in XNLI's translated training sets


class Pairs(Classification):
    reads_two_texts, reads_sentence_vector = True, False
    precedence = 5
    columns = (_FIRST, _SECOND, _LABEL)

    @classmethod
    def recognises(cls, table: TaskTable) -> bool:
        """`text_column` alone asks for that one text to be classified."""
        if table.chosen(_FIRST) or table.chosen(_SECOND):
            return bool(table.chosen(_SECOND))
        return table.has(*cls.columns) if table.has_header else bool(_without_header(table))

    @classmethod
    def read(cls, table: TaskTable) -> Examples:
        found = [table.find(column) for column in cls.columns]
        if None in found and not (found := [*_without_header(table)]):
            raise table.unknown_layout(*table.texts_and_classes(*cls.columns))
        for column, index in zip(cls.columns, found, strict=True):
            table.use(column, index)
        table.check_unread_text(_UNREAD)
        return table.examples(cls.example)

    @staticmethod
    def example(fields: Fields) -> Example:
        first, second, label = (cell(fields[column]) for column in Pairs.columns)
        name = class_name(label)
        return Example(second and first, (_SAME_CLASS.get(name, name),), (second,))

    @staticmethod
    def unlabelled(given: Any) -> Example:
        match given:
            case [str(first), str(second)]:
                return Example(first, ("",), (second,))
        raise XlmindicError("it is not two texts. Give each pair as (text, text).")

    def encode(self, examples: Sequence[Example]) -> list[Encoded]:
        """The longer text is cut first."""
        room, encoded = self.max_length - len(self.tokenizer.frame([], [])[0]), []
        firsts, seconds = map(self.tokenizer.encode, zip(*map(self.texts, examples), strict=True))
        for example, first, second in zip(examples, firsts, seconds, strict=True):
            kept = min(len(second), max(room - len(first), room // 2))
            framed = self.tokenizer.frame(first[: room - kept], second[:kept])
            target = self.label_ids.get(example.labels[0], NO_TARGET)
            encoded.append(Encoded([Text(*framed, [0], [target])], len(first) + len(second) > room))
        return encoded

    @staticmethod
    def floor_rows(ngrams: Ngrams, examples: Sequence[Example]) -> Matrix:
        """Each text, what only the second has, and how much the two share."""
        first, second = map(ngrams.vectors, zip(*map(Pairs.texts, examples), strict=True))
        shared = second.multiply(first > 0).tocsr()
        lengths = np.log([len(each.parts[0]) / len(each.text) for each in examples])
        overlaps = cosines(first, second), cosines(shared, shared)
        return side_by_side(first, second, second - shared, *overlaps, np.tanh(lengths))


def _without_header(table: TaskTable) -> list[int]:
    """Two columns of text, and but for ids one other, which has a few classes. Empty for any other table."""
    if table.has_header or table.separator == " ":  # nothing shows where a text with spaces ends
        return []
    texts, classes = table.texts_and_classes(*Pairs.columns)
    if len(texts) != 2 or len(classes) != 1:
        return []
    if table.chosen(_SECOND) and not table.chosen(_FIRST):
        texts.reverse()
    return [*texts, *classes] if len(set(table.sample(classes[0]))) <= _MOST_CLASSES_UNLESS_NAMED else []
