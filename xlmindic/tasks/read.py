"""One split of a task. Its kind and its columns are decided once, from the whole file."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from upath import UPath

from xlmindic.config.evaluation import TaskConfig
from xlmindic.core.errors import XlmindicError
from xlmindic.core.groups import group_by
from xlmindic.tasks.formats import open_table
from xlmindic.tasks.table import Fault, TaskTable
from xlmindic.tasks.task import Example
from xlmindic.text.legibility import LOST, SAVE_AGAIN, is_garbled, script_fault

if TYPE_CHECKING:
    from xlmindic.tasks.kinds import TaskKind

_ROWS_NAMED = 3
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")


class SplitFile:
    """A file, read as the config's kind, or else as the first of `kinds` that recognises it."""

    def __init__(
        self, path: UPath, config: TaskConfig, kinds: "Sequence[type[TaskKind]]", language: str | None = None
    ):
        table = open_table(path, config, [kind.columns for kind in kinds])
        *others, last = [kind for kind in kinds if config.kind in (None, kind.name)]
        self.path, self.kind = path, next((kind for kind in others if kind.recognises(table)), last)
        read = list(self.kind.read(table))
        if language and (fault := script_fault([example.text for _, example in read], language)):
            raise XlmindicError(
                f"{path}: its text, from {table.title(next(iter(table.used.values())))}, {fault}"
            )
        self.examples = [example for number, example in read if _is_sound(table, number, example)]
        self.layout = _layout(table)
        self.notes = [*table.remarks, *_left_out(table, len(self.examples))]
        if not self.examples:
            raise XlmindicError(
                f"{path}: no row has both a text and a label ({self.layout}). Check its columns."
            )


def _is_sound(table: TaskTable, number: int, example: Example) -> bool:
    if not example.text.strip():
        table.leave_out(number, "no text")
    elif not all(example.labels):
        table.leave_out(number, "no label")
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
