"""The sheets of an Excel workbook, as rows of the text that they show."""

import io
import re
import warnings
import zipfile
from decimal import Decimal
from typing import Any

from xlmindic.core.errors import XlmindicError, first_line
from xlmindic.core.progress import warn
from xlmindic.data.delimited import Row

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_LITERAL = re.compile(r'"[^"]*"|\\.|\[[^\]]*\]')  # in a number's format
# The reader that streams a sheet passes over these, and the other holds 50 times the file in memory.
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell [^>]*?ref="(\w+:\w+)"')
_HIDDEN = re.compile(rb'<(?:\w+:)?(row|col)( [^>]*?\bhidden="(?:1|true)"[^>]*)>')


def read_sheets(content: bytes, name: object, max_bytes: int) -> dict[str, list[Row]]:
    """Those that are shown and hold anything, by title. A formula gives the value that it last had."""
    import openpyxl

    try:
        if sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist()) > max_bytes:
            raise ValueError(f"it unpacks to over {max_bytes >> 30} GiB")
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions, which are not read
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            sheets = {
                sheet.title: _shown_rows(sheet, name) for sheet in book if sheet.sheet_state == "visible"
            }
    except Exception as error:  # openpyxl passes on those of zipfile and of its XML parser
        raise XlmindicError(
            f"{name} cannot be read as a workbook ({first_line(error)}). Save it again, or as 'CSV UTF-8'."
        ) from None
    return {title: rows for title, rows in sheets.items() if rows}


def _shown_rows(sheet: Any, name: object) -> list[Row]:
    sheet.reset_dimensions()  # some programs record too small a size
    rows = [list(map(_text, row)) for row in sheet.iter_rows()]
    # A row's last empty cells are not stored, so its length says nothing.
    width = max((len(cells) for cells in rows if any(cells)), default=0)
    rows = [cells[:width] + [""] * (width - len(cells)) if any(cells) else [] for cells in rows]
    with sheet._get_source() as source:
        markup = source.read()
    for cells in _MERGED.findall(markup):
        _fill_merged(rows, cells.decode())
    lines, columns = _hidden(markup, width)
    lines &= {line for line, cells in enumerate(rows, 1) if cells}
    columns = {at for at in columns if any(cells[at] for cells in rows if cells)}
    if lines or columns:
        warn(
            f"{name}, sheet {sheet.title!r}: {len(lines):,} row(s) and {len(columns):,} column(s) are "
            "hidden, and are not read. To read them, show them, or clear the filter."
        )
    shown = (
        (line, [each for at, each in enumerate(cells) if at not in columns] if columns else cells)
        for line, cells in enumerate(rows, 1)
    )
    return [(line, cells) for line, cells in shown if any(cells) and line not in lines]


def _fill_merged(rows: list[list[str]], reference: str) -> None:
    """Its value holds for all its cells. A title, which is alone in its row, stays one cell."""
    from openpyxl.utils import range_boundaries

    left, top, right, bottom = range_boundaries(reference)
    first = rows[top - 1] if top <= len(rows) else []
    if left <= len(first) and sum(map(bool, first)) > 1:
        count, value = min(right, len(first)) - left + 1, first[left - 1]
        for cells in filter(None, rows[top - 1 : bottom]):
            cells[left - 1 : left - 1 + count] = [value] * count


def _hidden(markup: bytes, width: int) -> tuple[set[int], set[int]]:
    """The rows, from 1, and the columns, from 0."""
    lines, columns = set[int](), set[int]()
    for tag, attributes in _HIDDEN.findall(markup):
        numbers = {key: int(value) for key, value in re.findall(rb' (r|min|max)="(\d+)"', attributes)}
        if tag == b"row":
            lines.add(numbers[b"r"])
        else:
            columns.update(range(numbers[b"min"] - 1, min(numbers[b"max"], width)))
    return lines, columns


def _text(cell: Any) -> str:
    """A number keeps all its digits, however few are shown."""
    if (value := cell.value) is None:
        return ""
    if type(value) in (int, float) and "%" in (style := cell.number_format):
        is_scaled = "%" in _LITERAL.sub("", style)
        return f"{Decimal(repr(value)).scaleb(2 * is_scaled):f}%"
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).replace("_x000D_", "").replace("\r\n", "\n").strip()
