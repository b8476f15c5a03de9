"""Lists, Series, DataFrames and `datasets` objects: as plain rows, and as files for what reads files."""

import contextlib
import csv
import io
import json
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

import xxhash
from upath import UPath

from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import cache_folder
from xlmindic.core.languages import find_language, lookup_language

Record = dict[str, Any]
Numbered = tuple[int, Any]  # by a pandas index of distinct whole numbers, or else by its place from 0
_TEXT_NAMES = ("text", "sentence")


def missing_value(place: str) -> XlmindicError:
    return XlmindicError(f"{place}: the value is missing. Fill it in, or drop the row, as dropna does.")


def is_in_memory(value: Any) -> bool:
    """As against a name or a path, or a list of them."""
    if isinstance(value, list | tuple):
        return any(map(is_in_memory, value[:1]))
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | PurePath | UPath)


def is_table(value: Any) -> bool:
    """A DataFrame, a data set, a list of dicts or a dict of columns."""
    if isinstance(value, Mapping):
        return bool(value) and all(map(_is_column, value.values()))
    if isinstance(value, list | tuple):
        return bool(value) and isinstance(value[0], Mapping)
    return hasattr(value, "columns") or hasattr(value, "column_names")


def _is_column(value: Any) -> bool:
    is_nested = isinstance(value, Mapping) or hasattr(value, "columns") or hasattr(value, "column_names")
    return isinstance(value, Iterable) and not isinstance(value, str) and not is_nested


def _plain(value: Any) -> Any:
    """As JSON has it, with None for every kind of missing value."""
    if isinstance(value, str):
        return value
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if str(value) in ("nan", "<NA>", "NaT") else value


def _numbered(given: Any, values: Iterable[Any]) -> Iterator[Numbered]:
    index = getattr(given, "index", None)
    has_numbers = getattr(index, "inferred_type", None) == "integer" and index.is_unique  # type: ignore[union-attr]
    return zip(index.tolist(), values, strict=True) if has_numbers else enumerate(values)  # type: ignore[union-attr]


def items(given: Any, name: str) -> list[Any]:
    """Those of a list, a Series or a column, of which none may be missing."""
    values = given.to_pylist() if hasattr(given, "to_pylist") else given
    if isinstance(values, Mapping) or not isinstance(values, Iterable):
        raise XlmindicError(f"{name} are not a list, a Series or a table, but {str(given)[:60]!r}.")
    found = []
    for number, value in _numbered(given, values):
        if (value := _plain(value)) is None:
            raise missing_value(f"{name}, row {number}")
        found.append(value)
    return found


def records(table: Any, name: str) -> Iterator[Numbered]:
    if isinstance(table, Mapping):
        columns = {key: list(column) for key, column in table.items()}
        if len({*map(len, columns.values())}) > 1:
            sizes = ", ".join(f"{key} has {len(column):,}" for key, column in columns.items())
            raise XlmindicError(f"The columns of {name} differ in length: {sizes}. Give each a value a row.")
        rows: Iterable[Any] = (
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        )
    elif hasattr(table, "itertuples"):
        if not table.columns.is_unique:
            raise XlmindicError(f"{name} has two columns of one name. Remove or rename one.")
        rows = (dict(zip(table, row, strict=True)) for row in table.itertuples(index=False, name=None))
    elif hasattr(table, "features"):
        rows = named_labels(table.with_format(None))
    elif hasattr(table, "to_pylist") or hasattr(table, "to_dicts"):  # Arrow's, and Polars'
        rows = table.to_pylist() if hasattr(table, "to_pylist") else table.to_dicts()
    else:
        rows = table
    for number, row in _numbered(table, rows):
        if not isinstance(row, Mapping):
            raise XlmindicError(f"{name}, row {number} is not a dict of columns, but {str(row)[:60]!r}.")
        yield number, _plain(row)


def named_labels(dataset: Any) -> Iterator[Record]:
    """The rows of a `datasets` data set, with each class number replaced by the name that it declares."""
    kinds = {column: getattr(kind, "feature", kind) for column, kind in (dataset.features or {}).items()}
    names = {column: dict(enumerate(kind.names)) for column, kind in kinds.items() if hasattr(kind, "names")}
    for row in dataset:
        for column, name in names.items():
            value = row[column]
            row[column] = (
                [name.get(x, x) for x in value] if isinstance(value, list) else name.get(value, value)
            )
        yield row


def texts(given: Any, name: str = "the texts") -> list[str]:
    """Of a list, or of a table's one column, or its column `text`."""
    return [text for _, text, _ in _texts(given, name)]


def _texts(given: Any, name: str) -> Iterator[tuple[int, str, Record]]:
    if (isinstance(given, str | Mapping) and not is_table(given)) or not isinstance(given, Iterable):
        raise XlmindicError(f"{name} are not a list, a Series or a table, but {str(given)[:60]!r}.")
    values = given.to_pylist() if hasattr(given, "to_pylist") else given
    rows = records(given, name) if is_table(given) else ((n, {"": x}) for n, x in _numbered(given, values))
    column = None
    for number, row in rows:
        column = column or _text_column(row, name)
        if not isinstance(text := row.get(column), str):
            if _plain(text) is None:
                raise missing_value(f"{name}, row {number}")
            raise XlmindicError(f"{name}, row {number}: {str(text)[:60]!r} is not a string. Make it one.")
        yield number, text, row


def _text_column(row: Record, name: str) -> str:
    found = [key for key in row if len(row) == 1 or key.lower() in _TEXT_NAMES]
    if len(found) != 1:
        raise XlmindicError(
            f"{name} have no one column 'text', but {', '.join(map(repr, row))}. Pass the column itself."
        )
    return found[0]


def save_corpus(given: Any, languages: Sequence[str]) -> dict[str, Any]:
    """The corpus source that reads documents by language, or a table with a column `language`.

    Documents that name no language must be in the only one of `languages`.
    """
    is_by_language = isinstance(given, Mapping) and not {*map(str.lower, given)} & {*_TEXT_NAMES}
    parts, codes = given if is_by_language else {"": given}, dict[str, None]()

    def lines() -> Iterator[tuple[str, str]]:
        for language, own in parts.items():
            for number, text, row in _texts(own, name := f"the {language} documents".replace("  ", " ")):
                only = languages[0] if len(languages) == 1 else None
                if not (stated := language or row.get("language") or row.get("lang") or only):
                    raise XlmindicError(
                        f"{name}, row {number} names no language. Add a column 'language', or give the "
                        'documents by language, as in {"hi": texts}.'
                    )
                codes[code := find_language(str(stated)).code] = None
                yield f"{code}.jsonl", json_line({"text": text})

    return {"path": str(save_lines(lines()) / "{language}.jsonl"), "languages": list(codes)}


def save_parallel(given: Any) -> Path:
    """From a column for each language, or the Hub's one column `translation` of dicts."""
    name, header = "the parallel sentences", list[str]()

    def lines() -> Iterator[tuple[str, str]]:
        for number, row in records(given, name):
            row = row["translation"] if isinstance(row.get("translation"), dict) else row
            if not header:
                header.extend(row)
                yield "sentences.csv", _csv_line(header)
            for key in header:
                if row.get(key) is None and lookup_language(key.removeprefix("sentence_")):
                    raise missing_value(f"{name}, row {number}, column {key!r}")
            yield "sentences.csv", _csv_line(map(row.get, header))

    if not is_table(given):
        raise XlmindicError(f'{name} need a column for each language, as in {{"hi": texts, "en": texts}}.')
    return save_lines(lines()) / "sentences.csv"


def save_table(given: Any, name: str) -> Path:
    """A table, or a list of rows, as a CSV file."""
    if is_table(given):
        found = [row for _, row in records(given, name)]
        rows = [*(list(row) for row in found[:1]), *(list(row.values()) for row in found)]
    else:
        rows = [list(row) if isinstance(row, list | tuple) else [row] for row in items(given, name)]
    return save_lines(("table.csv", _csv_line(row)) for row in rows or [[]]) / "table.csv"


def json_line(record: Record) -> str:
    return json.dumps(record, default=str) + "\n"


def _csv_line(cells: Iterable[Any]) -> str:
    csv.writer(line := io.StringIO(), quoting=csv.QUOTE_ALL, lineterminator="\n").writerow(cells)
    return line.getvalue()


def save_lines(lines: Iterable[tuple[str, str]]) -> Path:
    """Each comes with its file's name. The folder is named by its content, so the same data resumes a run."""
    (home := cache_folder() / "given").mkdir(parents=True, exist_ok=True, mode=0o700)
    digest, files = xxhash.xxh3_64(), dict[str, Any]()
    with tempfile.TemporaryDirectory(prefix=".", dir=home) as scratch:
        with contextlib.ExitStack() as stack:
            for name, line in lines:
                if name not in files:
                    (path := Path(scratch, "data", name)).parent.mkdir(parents=True, exist_ok=True)
                    files[name] = stack.enter_context(path.open("wb"))
                files[name].write(content := line.encode(errors="replace"))
                digest.update(name.encode() + content)
        if not files:
            raise XlmindicError("The data has no rows. Give some.")
        if not (folder := home / digest.hexdigest()).exists():
            Path(scratch, "data").rename(folder)
    return folder
