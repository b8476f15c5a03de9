"""How much text each language had, and whether the amounts differ enough to say anything of."""

import itertools
import math
import re
from collections.abc import Collection, Mapping

from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import AnyPath
from xlmindic.core.languages import lookup_language
from xlmindic.data.tables import read_table

# Translations of one text differ by up to a third in their characters.
LEAST_RANGE = 1.5
_LEAST_STEP = 1.1


def sizes_differ(sizes: Collection[float]) -> bool:
    return bool(sizes) and max(sizes) >= LEAST_RANGE * min(sizes) and max(sizes) > 0


def best_resourced(sizes: Mapping[str, float]) -> list[str]:
    """The languages above the step in size that is nearest the median. Sizes that nearly tie are no step."""
    codes = sorted(sizes, key=lambda code: -sizes[code])
    pairs = enumerate(itertools.pairwise(codes), 1)
    counts = [count for count, (above, below) in pairs if sizes[above] >= _LEAST_STEP * sizes[below]]
    if not (counts and sizes_differ(sizes.values())):
        return []
    return codes[: min(counts, key=lambda count: abs(2 * count - len(codes)))]


def read_sizes(path: AnyPath) -> dict[str, float]:
    table = read_table(
        path, lambda cells: {"language", "size"} <= set(map(str.lower, cells)), "language and size"
    )
    names = [name.lower() for name in table.header]
    sizes: dict[str, float] = {}
    for line, row in table.by_line().items():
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
