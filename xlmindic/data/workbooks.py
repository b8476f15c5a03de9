"""The sheets of an Excel workbook, as rows of text."""

import io
import warnings
import zipfile
from typing import Any

from xlmindic.core.errors import XlmindicError, first_line
from xlmindic.data.delimited import Row

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")


def read_sheets(content: bytes, name: object, max_bytes: int) -> dict[str, list[Row]]:
    """Those that are shown and hold anything, by title. A formula gives the value that it last had."""
    import openpyxl

    sheets = {}
    try:
        if sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist()) > max_bytes:
            raise ValueError(f"it unpacks to over {max_bytes >> 30} GiB")
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions, which are not read
            for sheet in openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True):
                if sheet.sheet_state == "visible":
                    sheet.reset_dimensions()  # some programs record too small a size
                    rows = ([_text(value) for value in row] for row in sheet.iter_rows(values_only=True))
                    sheets[sheet.title] = [row for row in enumerate(rows, 1) if any(row[1])]
    except Exception as error:  # openpyxl passes on those of zipfile and of its XML parser
        raise XlmindicError(
            f"{name} cannot be read as a workbook ({first_line(error)}). Save it again, or as 'CSV UTF-8'."
        ) from None
    # A row's last empty cells are not stored, so its length says nothing.
    widths = {title: max(len(cells) for _, cells in rows) for title, rows in sheets.items() if rows}
    return {
        title: [(line, cells + [""] * (width - len(cells))) for line, cells in sheets[title]]
        for title, width in widths.items()
    }


def _text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value).replace("_x000D_", "").replace("\r\n", "\n").strip()
