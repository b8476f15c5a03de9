"""A task's file as named columns, and the account of what was used and what was left out."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from upath import UPath

from xlmindic.config.evaluation import TaskConfig
from xlmindic.core.errors import XlmindicError
from xlmindic.data.delimited import trimmed
from xlmindic.data.in_memory import missing_value
from xlmindic.data.tables import SPREADSHEET_ERRORS, UNCLOSED_QUOTE, Table, repeats_header, too_many_cells
from xlmindic.tasks.columns import LABEL, TEXT, Column, as_text, cell, holds_ids, holds_text, plain_name
from xlmindic.tasks.presets import preset_of
from xlmindic.tasks.task import Example

SPREADSHEET_ERROR = "a spreadsheet's error, such as #N/A"
_SAMPLE_ROWS = 1000
_PRINTED = re.compile(
    r"""(array\()?\[ *(['"{].*['"}]|[-\d\s,.]+) *\](.*\))?|\{['"]\w+['"]: .*\}""", re.DOTALL
)

Examples = Iterator[tuple[int, Example]]  # each with the number of its first row


class Fault(NamedTuple):
    number: int
    why: str
    what: str = "row"


@dataclass(kw_only=True)
class TaskTable(Table):
    path: UPath
    config: TaskConfig
    used: dict[Column, int] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)
    spoilt: int = 0  # examples that the faults cost
    left_out: dict[str, list[int]] = field(default_factory=dict)  # rows, by the reason
    remarks: list[str] = field(default_factory=list)
    marks_words: bool = False  # its column of languages changes within a sentence

    @property
    def indices(self) -> range:
        return range(len(self.header))

    def take_header(self, index: int) -> None:
        """This row names the columns, and those above it are titles."""
        self.header, rows, self.rows = trimmed(self.rows[index][1]), self.rows[index + 1 :], []
        for row in rows:
            if repeats_header(row[1], self.header):
                self.leave_out(row[0], "a repeated header")
            else:
                self.rows.append(row)
        if not self.rows:
            raise XlmindicError(f"{self.path} holds no examples. Fill it, or remove it.")

    def chosen(self, column: Column) -> str:
        """The name or number that the task's key gives it."""
        value = getattr(self.config, column.key, None)
        return "" if value is None or value is False else str(value)

    def find(self, column: Column) -> int | None:
        chosen, names = self.chosen(column), list(map(plain_name, self.header))
        for spelling in [plain_name(chosen)] if chosen else column.spellings.split():
            if names.count(spelling) > 1:
                raise XlmindicError(f"{self.path} has two columns named '{spelling}'. Remove or rename one.")
            if spelling in names:
                return names.index(spelling)
        if chosen and chosen not in (numbers := [str(index + 1) for index in self.indices]):
            raise XlmindicError(
                f"{self.path} has no column {chosen[:60]!r}. {self.outline()} Set {column.key} to a "
                f"column's name or to its number, from 1 to {len(numbers)}."
            )
        return int(chosen) - 1 if chosen else None

    def has(self, *columns: Column) -> bool:
        return all(self.find(column) is not None for column in columns)

    def use(self, column: Column, index: int | None = None) -> int:
        """By default, the one of its name."""
        if index is None and (index := self.find(column)) is None:
            remedy = f"Name it with {column.key}." if column.key else "Rename one."
            raise XlmindicError(f"{self.path} has no column '{column.role}'. {self.outline()} {remedy}")
        if others := [other for other, own in self.used.items() if own == index and other != column]:
            raise XlmindicError(
                f"{self.path}: {self.title(index)} would be both {others[0].role} and {column.role}. "
                f"{self.outline()} Set text_column and label_column to two of them."
            )
        self.check_not_printed(index)
        self.used[column] = index
        return index

    def check_not_printed(self, index: int) -> None:
        """`to_csv` prints a list, and NumPy prints only the ends of a long one."""
        cells = [value for value in self.values(index) if value and isinstance(value, str)]
        if 2 * sum(bool(_PRINTED.fullmatch(each)) for each in cells) > len(cells):
            raise XlmindicError(
                f"{self.path}: the cells of {self.title(index)} are printed lists or objects, such as "
                f"{cells[0][:60]!r}. Save the data as JSON Lines, which keeps them whole: with a data set's "
                'to_json, or a DataFrame\'s to_json(path, orient="records", lines=True).'
            )

    def texts_and_classes(self, *columns: Column) -> tuple[list[int], list[int]]:
        """By their cells: the columns of text, and the others that hold no ids, the least varied first.

        The names or keys of `columns`, of which the last is the label, overrule the cells.
        """
        *texts, label = map(self.find, columns)
        named = [index for index in texts if index is not None]
        filled = {index: list(filter(None, self.sample(index))) for index in self.indices}
        free = [index for index, cells in filled.items() if cells and index not in (*named, label)]
        free.sort(key=lambda at: (len({*map(str.lower, filled[at])}), sum(map(len, filled[at]))))
        if len(self.header) == 2 and not self.has_header:  # a name or a word is no less a text
            found = named or free[-1:]
        else:
            free = [index for index in free if not holds_ids(filled[index])]
            found = [*named, *sorted(filter(self.holds_text, free))]
        return found, [index for index in free if index not in found] if label is None else [label]

    def unknown_layout(self, texts: Sequence[int], classes: Sequence[int]) -> XlmindicError:
        """With the keys for the reading that its cells suggest."""
        lacking = "text" if classes else "label"
        if not (texts and classes):
            return XlmindicError(
                f"{self.path} has no column that is clearly the {lacking}. {self.outline()} If it has a text "
                "and a label, set text_column and label_column to their names, or to their numbers from 1."
            )
        varied = [index for index in classes if len({*self.sample(index)}) > 1] or classes
        label = min(varied, key=lambda index: all(map(str.isdecimal, self.sample(index))))  # names first
        for index in (*texts, label):
            self.check_not_printed(index)
        keys = [*zip(("text_column", "pair_column"), texts, strict=False), ("label_column", label)]
        return XlmindicError(
            f"{self.path} is in no layout that is known. {self.outline()} Say which to read, as in: "
            f"{', '.join(f'{key} = {self.key_value(index)}' for key, index in keys)}."
        )

    def texts_in(self, columns: Sequence[Column]) -> list[tuple[Any, ...]]:
        """Each row's values in these columns, which must be its only ones of text. For `predict`."""
        found = [0] if len(columns) == len(self.header) == 1 else list(map(self.find, columns))
        others = [index for index in self.indices if index not in found and self.holds_text(index)]
        if None in found or (others and len(columns) == 1):
            roles = " and ".join(column.role for column in columns)
            raise XlmindicError(
                f"{self.path} has no column that is clearly the {roles}. {self.outline()} Pass only the "
                f"column{'s, under those names' if columns[1:] else ' itself'}."
            )
        self.used |= {column: at for column, at in zip(columns, found, strict=True) if at is not None}
        rows = [(number, self.fields(cells)) for number, cells in self.rows]
        for number, fields in rows:
            if empty := [column for column in columns if fields[column] is None]:
                raise self.missing(number, self.used[empty[0]])
        return [tuple(fields[column] for column in columns) for _, fields in rows]

    def unused(self) -> list[int]:
        used = {self.indices[index] for index in self.used.values()}
        return [index for index in self.indices if index not in used]

    def values(self, index: int) -> list[Any]:
        """Of rows from all over the file."""
        rows = self.rows[:: len(self.rows) // _SAMPLE_ROWS + 1]
        return [cells[index] if index < len(cells) else None for _, cells in rows]

    def sample(self, index: int) -> list[str]:
        return list(map(as_text, self.values(index)))

    def holds_lists(self, index: int) -> bool:
        values = [value for value in self.values(index) if value is not None]
        return sum(isinstance(value, list) for value in values) > len(values) / 2

    def holds_text(self, index: int) -> bool:
        return holds_text(self.header[index], self.sample(index))

    def key_value(self, index: int) -> str:
        """What `text_column` would be set to."""
        return repr(self.header[index][:60]) if self.header[index] else str(index + 1)

    def title(self, index: int) -> str:
        return "the last column" if index < 0 else f"column {self.key_value(index)}"

    def titles(self, indices: Sequence[int]) -> str:
        more = f" and {len(indices) - 12} more" if len(indices) > 12 else ""
        return ", ".join(map(self.key_value, indices[:12])) + more

    def outline(self) -> str:
        if self.has_header:
            return f"Its columns are {self.titles(self.indices)}."
        cells = next(cells for _, cells in self.rows if len(cells) >= len(self.header))
        return f"It begins {' | '.join(each[:30] for each in cells[:12])!r}."

    def missing(self, number: int, index: int) -> XlmindicError:
        return missing_value(f"{self.path}, {self.unit} {number}, {self.title(index)}")

    def leave_out(self, number: int, why: str) -> None:
        self.left_out.setdefault(why, []).append(number)

    def reject(self, *faults: Fault) -> None:
        """Those of one example."""
        self.faults += faults
        self.spoilt += 1

    def check_unread_text(self, known: Column | None = None) -> None:
        """A column of text is ignored only if the kind or the preset knows it, or if `text_column` is set."""
        harmless = (known.spellings.split() if known else []) + preset_of(self.config).unread.split()
        unread = [index for index in self.unused() if plain_name(self.header[index]) not in harmless]
        if not (unread := [i for i in unread if self.holds_text(i) and not self._follows_label(i)]):
            return
        if self.chosen(TEXT):
            self.remarks.append(f"the text in column {self.titles(unread)} is not read")
            return
        raise self.several_texts([self.used.get(TEXT, min(self.used.values())), *unread])

    def several_texts(self, indices: Sequence[int]) -> XlmindicError:
        return XlmindicError(
            f"{self.path} has text in the columns {self.titles(indices)}, and only one would be read. If "
            f"one column is enough, name it, as in text_column = {self.key_value(indices[0])}. To read "
            f"two as a pair, add pair_column = {self.key_value(indices[1])}."
        )

    def _follows_label(self, index: int) -> bool:
        """As a class's name follows its number."""
        labels = self.sample(self.used[LABEL]) if LABEL in self.used else []
        pairs = set(zip(labels, self.sample(index), strict=False))
        return len(pairs) == len(set(labels)) <= len(labels) / 2 and bool(labels)

    def fields(self, cells: list[Any]) -> "Fields":
        return Fields({column: cells[at] if at < len(cells) else None for column, at in self.used.items()})

    def examples(self, example: "Callable[[Fields], Example]") -> Examples:
        """One from each row that is sound."""
        width, unclosed = len(self.header), set(self.unclosed)
        for number, cells in self.rows:
            fields = self.fields(cells)
            if number in unclosed:
                self.reject(Fault(number, UNCLOSED_QUOTE))
            elif any(cells[width:]):
                self.reject(Fault(number, too_many_cells(cells, width)))
            elif any(isinstance(value, str) and value in SPREADSHEET_ERRORS for value in fields.values()):
                self.leave_out(number, SPREADSHEET_ERROR)
            else:
                try:
                    yield number, example(fields)
                except XlmindicError as error:
                    self.reject(Fault(number, str(error)))


class Fields(dict[Column, Any]):
    """One row's values in the columns that are used."""

    def text_and_label(self) -> tuple[str, str]:
        return cell(self[TEXT]), cell(self[LABEL])
