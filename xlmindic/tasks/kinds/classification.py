"""One label for a text. The head knows every language's labels, and predicts among the text's language's."""

import dataclasses
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from xlmindic.core.errors import XlmindicError
from xlmindic.data.delimited import trimmed, usual_width
from xlmindic.models.packing import NO_TARGET, Encoded, Text
from xlmindic.tasks.columns import LABEL, TEXT, class_name, plain_name
from xlmindic.tasks.kinds import TrainedKind
from xlmindic.tasks.kinds.tagging import are_tags, are_word_tags
from xlmindic.tasks.presets import PRESETS, preset_of
from xlmindic.tasks.room import Room
from xlmindic.tasks.table import Examples, Fault, Fields, TaskTable
from xlmindic.tasks.task import Example, Fit, Task

_MOST_CLASSES_UNLESS_NAMED = 100
_NUMBER = re.compile(r"-?\d+")
_OWN_NUMBER = re.compile(r"([a-z]{2,3}(?:_\w{4})?):-?\d+")  # as `_renamed` gives it
_IF_SHARED = 'If a number is one class in every language, set class_numbers = "shared".'


class Classification(TrainedKind):
    transformers_class, pipeline = "SequenceClassification", "text-classification"
    precedence = 0
    reads_sentence_vector = True

    @staticmethod
    def example(fields: Fields) -> Example:
        text, label = fields.text_and_label()
        return Example(text, (class_name(label),))

    @classmethod
    def read(cls, table: TaskTable) -> Examples:
        cls.choose_columns(table)
        labels = table.sample(table.used[LABEL])
        if are_word_tags(table, table.used[TEXT], table.used[LABEL]):
            if not table.config.kind:
                raise XlmindicError(
                    f'{table.path} looks like words with their tags. If it is, set kind = "tagging". '
                    f"If each row is an example of its own, set kind to {cls.name}."
                )
            table.remarks.append("it looks like words with their tags, and each row is classified alone")
        elif not table.config.kind and "O" in labels and are_tags(labels, 0.99):
            raise XlmindicError(
                f"{table.path} has tags for labels. Give each word a row with its tag last, or set "
                f'kind = "{cls.name}" if they are classes.'
            )
        table.check_unread_text()
        return table.examples(cls.example)

    @classmethod
    def choose_columns(cls, table: TaskTable) -> None:
        text, label = table.find(TEXT), table.find(LABEL)
        # Nothing shows where a text with spaces ends.
        if table.separator == " " and not (table.chosen(TEXT) and table.chosen(LABEL)):
            raise XlmindicError(
                f"{table.path} has no tab, comma, semicolon or bar in the same place in its rows. "
                f"{table.outline()} Separate each text from its label with a tab."
            )
        if text is None or label is None:
            text, label = _without_header(table)
        table.use(TEXT, text)
        table.use(LABEL, label)
        _check_other_labels(table, label)
        if not table.has_header and not (table.chosen(TEXT) and table.chosen(LABEL)):
            _check_first_row(table, text, label)
        if table.separator:
            _check_row_lengths(table, text, label)

    @classmethod
    def checked(cls, task: Task) -> Task:
        return super().checked(_settle_class_numbers(task))

    @classmethod
    def like(cls, view: list[Example], test: Sequence[Example]) -> list[Example]:
        own = _OWN_NUMBER.fullmatch(test[0].labels[0])
        return [_renamed(each, own[1]) for each in view] if own else view

    @classmethod
    def shortened(cls, example: Example, room: Room) -> Example:
        text, *second = room.cut(cls.texts(example))
        return example._replace(text=text, parts=tuple(second))

    @classmethod
    def label_sets(cls, task: Task, fit: Fit) -> dict[str, list[str]]:
        """The trained labels that a language's own train split uses, if it has one."""
        sets = super().label_sets(task, fit)
        for code in sets.keys() & task.languages("train"):
            sets[code] = sorted(set(sets[code]) & set(task.labels([code]))) or sets[code]
        return {code: sets[task.language_of(code)] for code in sets}

    @staticmethod
    def unlabelled(given: Any) -> Example:
        if not isinstance(given, str):
            raise XlmindicError("it is not a text. Give a list of strings.")
        return Example(given, ("",))

    def encode(self, examples: Sequence[Example]) -> list[Encoded]:
        room, encoded = self.max_length - 2, []
        pieces = self.tokenizer.encode([self.prompt + example.text for example in examples])
        for example, ids in zip(examples, pieces, strict=True):
            target = self.label_ids.get(example.labels[0], NO_TARGET)
            encoded.append(Encoded([Text(*self.tokenizer.frame(ids[:room]), [0], [target])], len(ids) > room))
        return encoded


def _without_header(table: TaskTable) -> tuple[int, int]:
    """A text and a label that repeats, perhaps beside ids."""
    texts, classes = table.texts_and_classes(TEXT, LABEL)
    if len(texts) > 1 and not table.has_header and not table.chosen(TEXT):
        raise table.several_texts(texts)
    if len(classes) == 1 and not table.chosen(LABEL):
        labels = [each.lower() for each in table.sample(classes[0])]
        classes *= len(set(labels)) <= min(_MOST_CLASSES_UNLESS_NAMED, max(len(labels) * 0.9, 10))
    if table.has_header or not texts or len(classes) != 1:
        raise table.unknown_layout(texts, classes)
    return texts[0], classes[0]


def _check_other_labels(table: TaskTable, label: int) -> None:
    """Beside `label` itself, a `category` is not meant. Between `category` and `sentiment`, either may be."""
    names, spellings = list(map(plain_name, table.header)), LABEL.spellings.split()
    if table.chosen(LABEL) or names[label] in spellings[:2]:
        return
    classes = table.sample(label)
    for index in table.unused():
        own = table.sample(index)
        pairs = set(zip(classes, own, strict=True))
        if (
            names[index] in spellings
            and len(set(own)) > 1
            and not len(pairs) == len(set(own)) == len(set(classes))
        ):
            raise XlmindicError(
                f"{table.path} may have its labels in {table.title(label)} or in {table.title(index)}. "
                f"Choose one, as in label_column = {table.key_value(label)}."
            )


def _check_first_row(table: TaskTable, text: int, label: int) -> None:
    """One whose label no other row has may be a header of other names."""
    rows = [(number, cells) for number, cells in table.rows if len(trimmed(cells)) >= len(table.header)]
    counts = Counter(cells[label].lower() for _, cells in rows)
    (number, first), rare = rows[0], sum(count == 1 for count in counts.values())
    stands_out = len(first[text].split()) <= 3 or (rare == 1 and len(rows) > 20)
    if counts[first[label].lower()] == 1 and stands_out and not _NUMBER.fullmatch(first[label]):
        raise XlmindicError(
            f"{table.path}, line {number} may be a header or an example. If it is a header, set "
            f"text_column = {first[text][:80]!r} and label_column = {first[label][:80]!r}. If it is an "
            f"example, set text_column = {text + 1} and label_column = {label + 1}."
        )


def _check_row_lengths(table: TaskTable, text: int, label: int) -> None:
    """A row of another length is taken only if a known label shows where its cells belong."""
    separator, width, usual = table.separator, len(table.header), usual_width([c for _, c in table.rows])
    if not any(len(cells) != usual for _, cells in table.rows):
        return
    known = {cells[label].lower() for _, cells in table.rows if len(cells) == usual > label} - {""}
    lines, kept, rejoined = table.text.split("\n"), [], []
    for number, cells in table.rows:
        own, line = trimmed(cells), lines[number - 1].strip().rstrip(f"{separator} ")
        if len(cells) > usual and len(own) > width == 2 and separator != "\t" and '"' not in line:
            is_known = [each.lower() in known for each in (own[::-1] if label else own)]
            if is_known[0] and not any(is_known[1:]):  # the separator is in the text, with no quotation marks
                cells = line.rsplit(separator, 1) if label else line.split(separator, 1)
                rejoined.append(number)
        elif (
            label < len(cells) < min(usual, width) > 2 and cells[label] and cells[label].lower() not in known
        ):
            table.reject(Fault(number, f"a cell is missing, so {cells[label][:40]!r} may not be its label."))
            continue
        kept.append((number, cells))
    table.rows = kept
    if rejoined:
        table.remarks.append(
            f"{separator!r} is read as part of the text in {len(rejoined):,} row(s), from line {rejoined[0]}"
        )


def _settle_class_numbers(task: Task) -> Task:
    """A bare number may mean one class in Hindi and another in Tamil. Then `0` is renamed `hi:0`."""
    every_split = ("train", "dev", "test")
    numbered = [code for code in task.splits if any(map(_NUMBER.fullmatch, task.labels([code], every_split)))]
    if len(numbered) < 2 or task.config.protocol == "per_language":
        return task
    if not (reason := _why_apart(task, numbered)):
        note = "the classes are numbers, and each is read as one class in every language."
        note += ' If it is not, set class_numbers = "per_language".'
        return dataclasses.replace(task, notes=(*task.notes, note))
    [fit] = task.fits
    if untrained := [code for code in numbered if code in fit.test and code not in fit.train]:
        raise XlmindicError(
            f"task '{task.name}': the classes are numbers, and {reason}, so {', '.join(untrained)} cannot be "
            f"scored zero-shot. Name the classes, or train on every language. {_IF_SHARED}"
        )
    splits = {
        code: {name: [_renamed(each, code) for each in examples] for name, examples in own.items()}
        for code, own in task.splits.items()
    }
    note = f"the classes are numbers, and {reason}, so each language has its own. {_IF_SHARED}"
    return dataclasses.replace(task, splits=splits, notes=(*task.notes, note))


def _why_apart(task: Task, numbered: list[str]) -> str | None:
    config = task.config
    if config.class_numbers:
        return 'class_numbers is "per_language"' if config.class_numbers == "per_language" else None
    if preset_of(config).own_classes or config.dataset == PRESETS["news"].dataset:
        return "this data set's languages have different classes"
    used = {tuple(task.labels([code])) for code in numbered if "train" in task.splits[code]}
    return "the languages use different ones" if len(used) > 1 else None


def _renamed(example: Example, code: str) -> Example:
    [label] = example.labels
    return example._replace(labels=(f"{code}:{label}",)) if _NUMBER.fullmatch(label) else example
