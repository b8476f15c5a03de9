"""CSV, TSV, CoNLL, a workbook, JSON, JSON Lines or Parquet as a `Table`, whatever its kind of task."""

import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from upath import UPath

from xlmindic.config.evaluation import TaskConfig
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import AnyPath, as_path
from xlmindic.core.jsonl import json_object, json_values
from xlmindic.data.delimited import trimmed, usual_width
from xlmindic.data.in_memory import named_labels
from xlmindic.data.tables import read_bytes, read_rows, read_text, split_suffix
from xlmindic.tasks.columns import Column, plain_name
from xlmindic.tasks.table import Fault, TaskTable

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
SUFFIXES = (".csv", ".tsv", *_JSON_SUFFIXES, ".parquet", ".conll", ".bio", ".iob", ".txt", "")
# A file in one of these yields to a copy in one of those, which the user made to be read.
SECOND_SUFFIXES = (".xlsx", ".xlsm", ".conllu", ".iob2", ".bioes", ".bilou")
_MOST_COLUMNS = 1000
_ROWS_ABOVE_HEADER = 30
_OTHER_NAMES = "id index idx sno srno title type target word token tag pos sentenceid"


def open_table(path: UPath, config: TaskConfig, headers: Sequence[Sequence[Column]]) -> TaskTable:
    """A line that names all the columns of one of `headers` is the header."""
    suffix = split_suffix(path.name)[1]
    if suffix == ".parquet":
        table = table_of(enumerate(_parquet_rows(path), 1), path, config)
    elif suffix in _JSON_SUFFIXES:
        table = _of_json(TaskTable([], [], is_typed=True, path=path, config=config))
    else:
        table = _of_cells(TaskTable([], [], path=path, config=config), headers)
    if len(table.header) > _MOST_COLUMNS:
        raise _too_wide(path)
    return table


def table_of(records: Iterable[tuple[int, Any]], name: AnyPath, config: TaskConfig) -> TaskTable:
    return _of_records(TaskTable([], [], "row", is_typed=True, path=as_path(name), config=config), records)


def _too_wide(path: UPath) -> XlmindicError:
    return XlmindicError(f"{path} has over {_MOST_COLUMNS:,} columns. Give a row to each example.")


def _of_cells(table: TaskTable, headers: Sequence[Sequence[Column]]) -> TaskTable:
    columns = [column for header in headers for column in header]
    chosen = {plain_name(name) for column in columns if (name := table.chosen(column))}

    def is_header(cells: list[str]) -> bool:
        names = set(map(plain_name, cells))
        # A column's number is no name, except among numbers, as pandas writes them.
        is_numbers = len(cells) > 1 and [*filter(None, cells)] == [*map(str, range(len(names - {""})))]
        if (
            chosen
            and chosen <= names
            and len(cells) > 1
            and (is_numbers or not all(map(str.isdigit, chosen)))
        ):
            return True
        return any(all(names & {*column.spellings.split()} for column in header) for header in headers)

    written = read_rows(table.path, is_header)
    table = TaskTable(**vars(written), config=table.config)
    table.header = [""] * usual_width([trimmed(cells) for _, cells in written.rows])
    known = {name for column in columns for name in column.spellings.split()} | {*_OTHER_NAMES.split()}
    top = [trimmed(cells) for _, cells in written.rows[: _ROWS_ABOVE_HEADER + 1]]
    first = next((index for index, cells in enumerate(top) if len(cells) >= len(table.header)), 0)
    named = next((index for index, cells in enumerate(top) if is_header(cells)), None)
    if written.has_header or named is not None:
        table.take_header(named or 0)
    elif _is_plainly_header(top[first], [cells for _, cells in written.rows[first + 1 :]], known):
        table.take_header(first)
    return table


def _is_plainly_header(names: list[str], rows: list[list[str]], known: set[str]) -> bool:
    """Short names that recur nowhere below them, and differ in sort from what stands there."""
    if len(names) < 2 or len(names) > _MOST_COLUMNS or any(len(name.split()) > 4 for name in names):
        return False
    if any(name[:1].isdigit() or "-" in name[:2] for name in names):  # a number, or a tag
        return False
    columns = [[cells[at] for cells in rows if at < len(cells) and cells[at]] for at in range(len(names))]
    pairs = [(name, column) for name, column in zip(names, columns, strict=True) if name and column]
    if not pairs or any(name.lower() in map(str.lower, column) for name, column in pairs):
        return False
    if all(map(str.isascii, names)) and (
        known & {*map(plain_name, names)}
        or any(sum(map(str.isascii, column)) <= len(column) / 10 for _, column in pairs if len(column) > 2)
    ):
        return True
    return any(all(each.lstrip("-").isdigit() for each in column) for _, column in pairs if len(column) > 2)


def _of_json(table: TaskTable) -> TaskTable:
    text = read_text(table.path)
    try:
        values = list(json_values(text, table.path))
    except XlmindicError:
        lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
        if sum(line[0] == "{" and line.rstrip()[-1] == "}" for _, line in lines) < max(len(lines) / 2, 2):
            raise
        return _of_records(table, _sound_lines(table, lines))
    if len(values) > 1:
        return _of_records(table, values)
    [(_, content)] = values
    if isinstance(content, dict):  # one example, or a wrapper such as CSQA's {"cloze_data": [...]}
        lists = [
            key for key, own in content.items() if isinstance(own, list) and own and type(own[0]) is dict
        ]
        if len(lists) > 1:
            raise XlmindicError(
                f"{table.path} has examples under both {lists[0]!r} and {lists[1]!r}. Give each split a file."
            )
        content = content[lists[0]] if lists else [content]
    table.unit = "example"
    return _of_records(table, enumerate(content if isinstance(content, list) else [content], 1))


def _sound_lines(table: TaskTable, lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, Any]]:
    for number, line in lines:
        try:
            yield number, json_object(line)
        except ValueError as error:
            table.reject(Fault(number, str(error)))


def _of_records(table: TaskTable, records: Iterable[tuple[int, Any]]) -> TaskTable:
    """The columns are all the keys that any record has, however it spells them."""
    places: dict[str, int] = {}
    for number, record in records:
        if not isinstance(record, dict):
            table.reject(Fault(number, 'it is not an object. Write {"text": ..., "label": ...}.'))
            continue
        cells: list[Any] = [None] * len(table.header)
        for key, value in record.items():
            place = places.setdefault(plain_name(key), len(cells))
            if place < len(cells) and cells[place] is not None:  # two keys that are spelt alike
                place = places.setdefault(f" {key}", len(cells))
            if place == len(cells):
                table.header.append(key)
                cells.append(None)
            cells[place] = value
        if len(cells) > _MOST_COLUMNS:
            raise _too_wide(table.path)
        table.rows.append((number, cells))
    if not table.rows or not table.has_header:
        why = f" (at {table.unit} {table.faults[0].number}, {table.faults[0].why})" if table.faults else ""
        raise XlmindicError(f"{table.path} holds no examples{why}. Fill it, or remove it.")
    return table


def _parquet_rows(path: UPath) -> Iterator[dict[str, Any]]:
    import datasets
    import pyarrow.parquet

    try:
        dataset = datasets.Dataset(pyarrow.parquet.read_table(io.BytesIO(read_bytes(path))))
    except (pyarrow.ArrowException, ValueError) as error:
        raise XlmindicError(f"{path} is not a whole Parquet file ({error}). Copy it again.") from None
    return named_labels(dataset)
