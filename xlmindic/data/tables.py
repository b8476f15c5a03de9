"""CSV, TSV and workbooks as people and spreadsheets save them."""

import io
import json
import lzma
import unicodedata
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import PurePath

from xlmindic.core.errors import XlmindicError, first_line
from xlmindic.core.files import COMPRESSIONS, AnyPath, as_path, decompressed, is_file
from xlmindic.data.delimited import SEPARATORS, Row, likely_separator, split_line, split_rows, trimmed
from xlmindic.data.workbooks import WORKBOOK_SUFFIXES, read_sheets

MAX_BYTES = 2**31
# What a spreadsheet leaves where a formula failed. A text that begins with =, + or - passes for one.
SPREADSHEET_ERRORS = frozenset(
    ("#N/A", "#NAME?", "#VALUE!", "#REF!", "#DIV/0!", "#NUM!", "#NULL!", "#ERROR!", "#SPILL!", "#CALC!")
)
UNCLOSED_QUOTE = (
    "a quotation mark opens a cell and does not close at the cell's end. "
    "Put the whole cell in quotation marks, and double the ones inside it."
)
_LINES_ABOVE_HEADER = 30

IsHeader = Callable[[list[str]], bool]


@dataclass
class Table:
    path: AnyPath
    header: list[str]  # empty names where the file has none
    rows: list[Row]  # a row's last cells may be missing
    unit: str = "line"  # what a row's number counts
    is_typed: bool = False  # as JSON and Parquet are. Any other table's cells are strings, and stripped
    separator: str = ""  # this and the next two are of delimited text
    text: str = ""
    unclosed: list[int] = field(default_factory=list)  # lines with a quotation mark that is left open

    @property
    def has_header(self) -> bool:
        return any(self.header)

    def by_line(self) -> dict[int, list[str]]:
        """Each row's cells, as many as the header has."""
        width = len(self.header)
        return {line: cells[:width] + [""] * (width - len(cells)) for line, cells in self.rows}


def read_table(path: AnyPath, is_header: IsHeader, expected: str = "the names of its columns") -> Table:
    """The rows below the first line that `is_header` accepts, whichever separator the file uses.

    Titles above the header, empty rows and repeats of the header are left out. A file with no such line is
    refused with a message that asks for `expected`.
    """
    table = read_rows(path, is_header)
    if not table.has_header:
        first = (table.separator or ",").join(table.rows[0][1])[:80]
        raise XlmindicError(
            f"{path} has no header line with {expected}. It begins {first!r}. Name its columns so."
        )
    if table.unclosed:
        raise XlmindicError(f"{path}, line {table.unclosed[0]}: {UNCLOSED_QUOTE}")
    table.rows = [row for row in table.rows if not repeats_header(row[1], table.header)]
    for line, cells in table.rows:
        if any(cells[len(table.header) :]):
            raise XlmindicError(f"{path}, line {line}: {too_many_cells(cells, len(table.header))}")
    return table


def repeats_header(cells: list[str], header: list[str]) -> bool:
    return cells[0].lstrip("\ufeff").casefold() == header[0].casefold() and [
        cell.casefold() for cell in trimmed(cells)[1:]
    ] == [name.casefold() for name in header[1:]]


def too_many_cells(cells: list[str], width: int) -> str:
    return (
        f"{len(trimmed(cells))} cells, but the table has {width} columns. "
        "Name every column, and put a cell that holds the separator in quotation marks."
    )


def read_rows(path: AnyPath, is_header: IsHeader) -> Table:
    """All rows as they were written, from the header's own on if there is one.

    The header shows which separator a text has. With no header, the rows do.
    """
    if split_suffix(as_path(path).name)[1] in WORKBOOK_SUFFIXES:
        return _only_sheet(path, is_header)
    text = read_text(path)
    header = _find_header(text, is_header)
    separator, above = header or (likely_separator(text), 0)
    rows, unclosed = split_rows(text.split("\n", above)[above], separator, above + 1)
    if not any(cell.strip(SEPARATORS) for _, cells in rows for cell in cells):
        raise XlmindicError(f"{path} is empty. Check the path.")
    names = trimmed(rows[0][1]) if header else []
    return Table(path, names, rows, separator=separator, text=text, unclosed=unclosed)


def _find_header(text: str, is_header: IsHeader) -> tuple[str, int] | None:
    """The separator, and the number of lines above the header."""
    for index, line in enumerate(islice(io.StringIO(text), _LINES_ABOVE_HEADER + 1)):
        splits = {separator: trimmed(split_line(line, separator)) for separator in SEPARATORS}
        for separator in sorted(splits, key=lambda each: -len(splits[each])):
            if splits[separator] and is_header(splits[separator]):
                return separator, index
    return None


def _only_sheet(path: AnyPath, is_header: IsHeader) -> Table:
    """Of several, the one that has a header."""
    tables = {}
    for title, rows in read_sheets(read_bytes(path), path, MAX_BYTES).items():
        top = enumerate(rows[: _LINES_ABOVE_HEADER + 1])
        header = next((index for index, (_, cells) in top if is_header(trimmed(cells))), None)
        tables[title] = Table(path, [] if header is None else trimmed(rows[header][1]), rows[header:])
    tables = {title: table for title, table in tables.items() if table.has_header} or tables
    if len(tables) > 1:
        titles = ", ".join(map(repr, tables))
        raise XlmindicError(f"{path} has several sheets that could be meant: {titles}. Hide all but one.")
    if not tables:
        raise XlmindicError(f"{path} is empty. Check the path.")
    return next(iter(tables.values()))


def split_suffix(name: str) -> tuple[str, str, str]:
    """A file name's stem, format and compression: `test`, `.csv` and `.gz`."""
    stem, suffix = PurePath(name).stem, PurePath(name).suffix
    if suffix.lower() in COMPRESSIONS:
        return *split_suffix(stem)[:2], suffix.lower()
    return stem, suffix.lower(), ""


def read_bytes(path: AnyPath) -> bytes:
    """What a file holds, once it is decompressed."""
    file = as_path(path)
    if not is_file(file):
        raise XlmindicError(f"{path} is not a file. Check the path.")
    too_large = XlmindicError(
        f"{path} is over {MAX_BYTES >> 30} GiB, the limit for one file. Use a part of it."
    )
    if file.stat().st_size > MAX_BYTES:
        raise too_large
    content = file.read_bytes()
    if not (compression := split_suffix(file.name)[2]):
        return content
    whole = io.BytesIO()
    try:
        with decompressed(io.BytesIO(content), compression) as stream:
            while part := stream.read(1 << 24):
                if whole.write(part) and whole.tell() > MAX_BYTES:
                    raise too_large
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise XlmindicError(f"{path} is damaged or cut short ({first_line(error)}). Copy it again.") from None
    return whole.getvalue()


def read_text(path: AnyPath) -> str:
    """The text of a file in UTF-8, or in UTF-16 as Excel's 'Unicode text' is. Every line ending is \\n."""
    content = read_bytes(path)
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        raise XlmindicError(
            f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet: 'CSV UTF-8')."
        ) from None
    if not text.strip():
        raise XlmindicError(f"{path} is empty. Check the path.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def name_key(name: str) -> str:
    """What the ways of typing one label or name have in common."""
    plain = " ".join(unicodedata.normalize("NFKC", name).lower().split())
    return plain.rstrip(".") or plain
