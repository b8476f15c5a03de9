"""A table of each language's corpus size, in any one unit."""

import math
import re

from xlmindic.errors import XlmindicError
from xlmindic.files import AnyPath
from xlmindic.languages import lookup_language
from xlmindic.readers.tables import read_table


def read_sizes(path: AnyPath) -> dict[str, float]:
    table = read_table(
        path, lambda cells: {"language", "size"} <= set(map(str.lower, cells)), "language and size"
    )
    names = [name.lower() for name in table.header]
    sizes: dict[str, float] = {}
    for line, row in zip(table.lines, table.rows, strict=True):
        name, cell = row[names.index("language")], row[names.index("size")]
        code = language.code if (language := lookup_language(name)) else name
        size = float(cell) if re.fullmatch(r"\d*\.?\d+(?:[eE][+-]?\d+)?", cell) else 0
        if not 0 < size < math.inf:
            raise XlmindicError(
                f"{path}, line {line}: {cell!r} is not a size. Write it as 1200 or 0.5, above 0."
            )
        if code in sizes:
            raise XlmindicError(f"{path}, line {line}: {name} has a size already. Keep one.")
        sizes[code] = size
    return sizes
