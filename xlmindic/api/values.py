"""What the public functions take and give: one item or several, paths, and DataFrames."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from upath import UPath

from xlmindic.core.files import as_path, csv_text, local_path, unquote_cell

if TYPE_CHECKING:
    import pandas as pd

    from xlmindic.report.page import Block

    Location = str | os.PathLike[str] | UPath

_TEXT_COLUMNS = """arm baseline model task group language language_a language_b metric outcomes precision
recipe floor settings influence measure data view spellings tokenizer"""


def as_list(items: Any) -> list[Any]:
    return [items] if isinstance(items, str | Mapping) or not isinstance(items, Iterable) else list(items)


def as_names(items: Any) -> list[str]:
    return list(map(str, as_list(items)))


def as_name(path: Location | None) -> str | None:
    return str(path) if path else None


def as_location(path: Location) -> Path | UPath:
    return local_path(str(path)) or as_path(str(path))


def shaped_like(given: Any, values: list[Any]) -> Any:
    """A Series for a Series, so that it can be a column beside it."""
    if hasattr(given, "iloc") and given.ndim == 1:
        return type(given)(values, given.index, name=given.name)
    return values


def as_frame(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    """By way of CSV, so that it equals the file's."""
    return read_frame(csv_text(columns, rows).encode())


def read_frame(content: bytes) -> pd.DataFrame:
    """Names stay text: pandas would take the language `nan`, or an arm called 1, for a number."""
    import pandas as pd

    frame = pd.read_csv(io.BytesIO(content), low_memory=False)
    names = [name for name in frame if name in _TEXT_COLUMNS.split()]
    as_text = pd.read_csv(io.BytesIO(content), usecols=names, dtype=str, na_filter=False)
    frame[names] = as_text.map(unquote_cell)
    return frame


def show_blocks(blocks: Iterable[Block], show: bool) -> None:
    from xlmindic.report.terminal import print_blocks, without_warnings

    if show:
        print_blocks(blocks)
    else:
        without_warnings(blocks)
