"""Text to rows of cells. A stray quotation mark never joins two rows."""

import contextlib
import csv
import io
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

SEPARATORS = "\t,;|"
_SAMPLE_ROWS = 2000
_QUOTED_CELL = re.compile(r'(?<![^\t\n])"((?:[^"]++|"")*+)"(?![^\t\n])')
_CSV_LIMIT = threading.RLock()

Row = tuple[int, list[Any]]  # the line where it starts, and its cells


@contextlib.contextmanager
def _long_cells() -> Iterator[None]:
    """csv's limit on a cell belongs to the whole process, so it is raised only while we read."""
    with _CSV_LIMIT:
        before = csv.field_size_limit(2**31 - 1)
        try:
            yield
        finally:
            csv.field_size_limit(before)


def trimmed(cells: list[str]) -> list[str]:
    """Without the empty cells at its end."""
    end = len(cells)
    while end and not cells[end - 1]:
        end -= 1
    return cells[:end]


def usual_width(rows: Sequence[list[str]]) -> int:
    """The commonest number of cells, the larger of equals. Titles and comments of one cell do not count."""
    widths = Counter(width for width in map(len, rows) if width > 1)
    return max(widths, key=lambda width: (widths[width], width), default=1)


@_long_cells()
def split_line(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def likely_separator(text: str) -> str:
    """A tab if most lines have one, or else the mark that gives the most regular rows, or else a space."""
    lines = [line for line in islice(io.StringIO(text), _SAMPLE_ROWS) if line.strip(f"{SEPARATORS} \n")]
    lines = [line for line in lines if not line.startswith("# ")] or lines
    if sum("\t" in line.strip() for line in lines) > len(lines) / 2:
        return "\t"

    def regularity(separator: str) -> tuple[float, int]:
        rows = [trimmed(cells) for _, cells in split_rows("".join(lines), separator)[0]]
        width = usual_width(rows)
        whole = [cells for cells in rows if len(cells) == width > 1]
        # Of two marks that are in every line, the right one leaves a column of labels, which repeat.
        labels = min((len(set(column)) for column in zip(*whole, strict=True)), default=0)
        return round(len(whole) / max(len(rows), 1), 1), -labels

    found = {separator: regularity(separator) for separator in SEPARATORS}
    best = max(found, key=found.__getitem__)
    return best if found[best][0] >= 0.5 else " "


@_long_cells()
def split_rows(text: str, separator: str, first_line: int = 1) -> tuple[list[Row], list[int]]:
    """The rows that are not empty, and the lines on which a quotation mark opens a cell and is left open.

    The marks on those lines are read as text.
    """
    lines = text.split("\n")
    quoted: dict[int, list[str]] = {}  # by the index of a row's first line
    unclosed: list[int] = []
    if '"' in text and separator != " " and (separator != "\t" or _may_be_quoted_tsv(text)):
        quoted, unclosed = _quoted_rows(lines, separator)
    rows = (
        (first_line + index, quoted[index] if index in quoted else _plain(line, separator))
        for index, line in enumerate(lines)
    )
    return [row for row in rows if any(row[1])], [first_line + index for index in unclosed]


def _plain(line: str, separator: str) -> list[str]:
    cells = re.split("[ \t]+", line.strip(" \t")) if separator == " " else line.split(separator)
    return [cell.strip() for cell in cells]


def _quoted_rows(lines: list[str], separator: str) -> tuple[dict[int, list[str]], list[int]]:
    """The cells of each line whose marks do quote. A row's later lines have none."""
    rows: dict[int, list[str]] = {}
    spans, unclosed, start = [], [], 0
    while start < len(lines):
        first, rest = start, (lines[index] + "\n" for index in range(start, len(lines)))
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                rows[start] = [cell.strip() for cell in cells]
                if (end := first + reader.line_num) > start + 1:
                    spans.append(range(start, end))
                start = end
        except csv.Error:
            unclosed.append(start)
            start += 1
    if not spans:
        return rows, unclosed
    is_whole_row = _row_test(list(rows.values()), separator)
    spanning = {span[0]: rows.pop(span[0]) for span in spans}
    for span in spans:
        # Two stray marks look like one cell of several lines, but then the lines are whole rows.
        own = [is_whole_row(lines[index]) for index in span if lines[index].strip(f"{separator} ")]
        if sum(own) > max(len(own) / 2, 1):
            del spanning[span[0]]
        else:
            rows |= {index: [] for index in span}
    if separator == "\t" and not spanning:  # nothing in this file was quoted on purpose
        return {}, []
    return rows | spanning, unclosed


def _row_test(rows: list[list[str]], separator: str) -> Callable[[str], bool]:
    """Whether a line is like these rows. Text may hold a comma, so there a known label must show it."""
    width = usual_width(list(map(trimmed, rows)))
    whole = [cells[:width] for cells in rows if len(cells) >= width]
    values = [set(column) - {""} for column in zip(*whole, strict=True)]
    labels = {index: own for index, own in enumerate(values) if len(own) <= len(whole) / 2}

    def is_whole_row(line: str) -> bool:
        cells = _plain(line, separator)
        if len(cells) < width or sum(map(bool, cells)) < 2:
            return False
        if separator == "\t":
            return True
        if labels:
            return any(cells[index] in own or cells[index - width] in own for index, own in labels.items())
        return len(trimmed(cells)) == width and f"{separator} " not in line

    return is_whole_row


def _may_be_quoted_tsv(text: str) -> bool:
    """Quotation marks in a TSV are text, unless they all stand as a spreadsheet would have put them."""
    quoted, rest = _QUOTED_CELL.findall(text), _QUOTED_CELL.sub("", text)
    if not quoted or '"' in rest:
        return False
    needed = any('"' in cell or "\t" in cell or "\n" in cell for cell in quoted)
    for_commas = "," not in rest and all("," in cell for cell in quoted)
    all_text = not re.search(r"[^\W\deE]", rest)
    return needed or for_commas or all_text
