"""One split of a task. Its kind and its columns are decided once, from the whole file."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from upath import UPath

from xlmindic.config.evaluation import TaskConfig
from xlmindic.core.errors import XlmindicError
from xlmindic.core.groups import group_by
from xlmindic.tasks.columns import LABEL, Column, plain_name
from xlmindic.tasks.formats import open_table
from xlmindic.tasks.labels import are_continuous, are_withheld, marks_among
from xlmindic.tasks.language_column import by_language
from xlmindic.tasks.table import Fault, TaskTable
from xlmindic.tasks.task import Example
from xlmindic.text.legibility import LOST, SAVE_AGAIN, is_garbled, script_fault

if TYPE_CHECKING:
    from xlmindic.tasks.kinds import TaskKind

_ROWS_NAMED = 3
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")


class SplitFile:
    """A file, read as the config's kind, or else as the first of `kinds` that recognises it.

    `language` is the one that its name or folder gives. Of a file that holds several, only those that are
    `wanted` are kept. `trained` are the task's training files, which tell what a test set leaves unsaid.
    """

    def __init__(
        self,
        path: UPath,
        config: TaskConfig,
        kinds: "Sequence[type[TaskKind]]",
        language: str | None = None,
        *,
        is_test: bool = False,
        trained: "Sequence[SplitFile]" = (),
        wanted: Collection[str] = (),
    ):
        table = open_table(path, config, [kind.columns for kind in kinds])
        if is_test and trained and trained[0].label_column:
            _add_if_absent(table, *trained[0].label_column)
        self.path, self.kind = path, kind_of(table, kinds)
        read = list(self.kind.read(table))
        named = [(column, table.header[at]) for column, at in table.used.items() if column.key == LABEL.key]
        self.label_column: tuple[Column, str] | None = next(iter(named), None)
        self.labels = {label for _, each in read for label in each.labels if self.kind.has_labels}
        known = set().union(*(file.labels for file in trained)) if trained else self.labels
        # A tag is judged with its sentence, by its kind.
        marks = set() if self.kind.reads_in_windows else marks_among(self.labels, known)
        groups = by_language(table, read, language)
        self.by_language = {
            code: _sound_examples(table, code, own, marks, is_test and not self.kind.reads_parallel_text)
            for code, own in groups.items()
            if not wanted or code in wanted
        }
        self.languages, self.layout = list(groups), _layout(table)
        self.notes = [*table.remarks, *_left_out(table, len(self.examples))]
        if not all(self.by_language.values()) or not groups:
            raise XlmindicError(
                f"{path}: no row has both a text and a label ({self.layout}). Check its columns, or set "
                "label_column."
            )
        if self.kind.has_labels and are_continuous([label for e in self.examples for label in e.labels]):
            raise XlmindicError(
                f"{path}: its labels are continuous, such as {', '.join(sorted(self.labels - marks)[:3])}, "
                "and there is no kind of task for regression. Turn them into a few named classes, or set "
                "label_column to a column of classes."
            )

    @property
    def examples(self) -> list[Example]:
        return [example for own in self.by_language.values() for example in own]


def kind_of(table: TaskTable, kinds: "Sequence[type[TaskKind]]") -> "type[TaskKind]":
    *others, last = [kind for kind in kinds if table.config.kind in (None, kind.name)]
    return next((kind for kind in others if kind.recognises(table)), last)


def _add_if_absent(table: TaskTable, column: Column, name: str) -> None:
    """A test set's labels may be withheld with their column."""
    known = Column(f"{column.spellings} {plain_name(name)} paragraphs qas")
    is_absent = name and table.has_header and not table.has(known) and not table.chosen(column).isdecimal()
    if is_absent and not any(any(cells[len(table.header) :]) for _, cells in table.rows):
        table.header.append(name)


def _sound_examples(
    table: TaskTable, code: str, read: list[tuple[int, Example]], marks: set[str], may_be_withheld: bool
) -> list[Example]:
    if code and (fault := script_fault([example.text for _, example in read], code)):
        source = table.title(next(iter(table.used.values())))
        raise XlmindicError(f"{table.path}: its text, from {source}, {fault}")
    if is_withheld := may_be_withheld and are_withheld([example for _, example in read], marks):
        read = [(number, each._replace(labels=("",) * len(each.labels))) for number, each in read]
    return [
        each
        for number, each in read
        if _is_sound(table, number, each, set() if is_withheld else {"", *marks})
    ]


def _is_sound(table: TaskTable, number: int, example: Example, marks: set[str]) -> bool:
    if not example.text.strip():
        table.leave_out(number, "no text")
    elif found := marks.intersection(example.labels):
        table.leave_out(number, f"{min(found)!r} for no label" if min(found) else "no label")
    elif is_garbled(example.text) or any(label.startswith("???") for label in example.labels):
        table.reject(Fault(number, f"{LOST}. {SAVE_AGAIN}"))
    elif _HALF_CHARACTER.search("".join((example.text, *example.labels, *example.parts))):
        table.reject(Fault(number, "it holds half of a character, such as \\ud83d. Remove that."))
    else:
        return True
    return False


def _layout(table: TaskTable) -> str:
    by_role = group_by(table.used, lambda column: column.role)
    parts = [] if table.has_header else ["no header"]
    for role, columns in by_role.items():
        indices = [table.used[column] for column in columns]
        parts.append(
            f"{role} from " + (f"columns {table.titles(indices)}" if indices[1:] else table.title(*indices))
        )
    if ignored := table.unused():
        parts.append(f"ignored column{'s' * (len(ignored) > 1)} {table.titles(ignored)}")
    return "; ".join(parts)


def _left_out(table: TaskTable, kept: int) -> list[str]:
    """A note for each reason. Bad rows are refused, unless the task lets them go."""

    def places(numbers: Sequence[int]) -> str:
        more = f" and {len(numbers) - _ROWS_NAMED:,} more" if len(numbers) > _ROWS_NAMED else ""
        return f"{table.path.name}, {table.unit} {', '.join(map(str, numbers[:_ROWS_NAMED]))}{more}"

    notes = [
        f"left out {len(own):,} row(s) with {why} ({places(own)})" for why, own in table.left_out.items()
    ]
    if not (faults := sorted(table.faults)):
        return notes
    counts = Counter(fault.what for fault in faults)
    found = " and ".join(f"{count:,} bad {what}{'s' * (count > 1)}" for what, count in counts.items())
    share = f"{table.spoilt:,} of {table.spoilt + kept:,} examples"
    if table.spoilt <= kept and table.config.skip_bad_rows:
        return [*notes, f"left out {share} for {found} ({places([fault.number for fault in faults])})"]
    remedy = "Mend the file, or set skip_bad_rows = true to go on without those examples."
    if table.spoilt > kept:
        remedy = f"That is too many for skip_bad_rows. Check how it was read: {_layout(table)}."
    named = " ".join(f"At {table.unit} {fault.number}, {fault.why}" for fault in faults[:_ROWS_NAMED])
    raise XlmindicError(f"{table.path} has {found}, in {share}. {named} {remedy}")
