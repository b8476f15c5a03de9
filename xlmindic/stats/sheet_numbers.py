"""A sheet's scores as numbers. Whether they are in percent is decided once for each metric, from them all."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from xlmindic.core.errors import XlmindicError
from xlmindic.stats.metric_names import metric_named

_NUMBER = re.compile(r"([+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d{1,3})?)\s*(%?)")
_WITH_SPREAD = re.compile(r"[\d%]\s*(±|\+/?-|\(|\$?\\pm)")
_GAP = 10  # percentages and fractions of like scores lie 100 times apart
_HIGHEST_ERROR_RATE = 3


class Cell(NamedTuple):
    place: str
    text: str
    arm: str
    task: str
    language: str


def read_number(text: str, name: str, place: str, in_percent: bool = False) -> float:
    """A comma is the decimal mark. 85.3% gives the very float that 0.853 does."""
    if match := _NUMBER.fullmatch(unicodedata.normalize("NFKC", text).replace("−", "-")):
        value = float(Decimal(match[1].replace(",", ".")).scaleb(-2 if in_percent or match[2] else 0))
        if math.isfinite(value):
            return value
    if _WITH_SPREAD.search(text):
        raise XlmindicError(
            f"{place}: {name} is {text!r}, a mean with its spread. The test ranks single runs, "
            "so give each run's score in a row of its own, with a seed column."
        )
    raise XlmindicError(f"{place}: {name} is {text!r}, which is not a number. Write it as 0.853 or 85.3.")


def read_values(metric: str, cells: Sequence[Cell], said_percent: bool) -> tuple[list[float], bool]:
    """A sheet's scores of one metric, with shares as fractions, and whether bare numbers were in percent."""
    known = metric_named(metric)
    values = [read_number(cell.text, metric, cell.place) for cell in cells]
    if not known.is_fraction:
        _check_commas(metric, cells)
        return values, False
    bare = [(abs(value), cell) for value, cell in zip(values, cells, strict=True) if "%" not in cell.text]
    in_percent = said_percent or _is_percent(metric, [each for each in bare if each[0]])
    if in_percent:
        values = [read_number(cell.text, metric, cell.place, in_percent) for cell in cells]
    for value, cell in zip(values, cells, strict=True):
        if abs(value) > 1 and not known.may_pass_one:
            raise XlmindicError(
                f"{cell.place}: {metric} is {cell.text!r}, which is over 100%. Correct it; or, if the metric "
                "is no share, name it for what it is, such as perplexity or loss."
            )
    return values, in_percent


def _is_percent(metric: str, sizes: Sequence[tuple[float, Cell]]) -> bool:
    small, large = [each for each in sizes if each[0] <= 1], [each for each in sizes if each[0] > 1]
    if not (small and large):
        return bool(large)
    if metric_named(metric).may_pass_one and max(large)[0] <= _HIGHEST_ERROR_RATE:
        return False
    if clash := next(_clashes(small, large), None):
        fraction, percent = clash
        raise XlmindicError(
            f"{percent.place}: {metric} is {percent.text!r}, but {fraction.text!r} at "
            f"{fraction.place.rpartition(', ')[2]}, which looks like a mix of percentages and fractions. "
            "Write them all as fractions, or put % after each one that is in percent."
        )
    return True


def _clashes(
    small: Sequence[tuple[float, Cell]], large: Sequence[tuple[float, Cell]]
) -> Iterator[tuple[Cell, Cell]]:
    """Scores under 1% are real where they are the tail of the rest, as BLEU's are in hard languages."""
    if len(small) >= len(large) or min(large)[0] > _GAP * max(small)[0]:
        yield max(small)[1], min(large)[1]
    arms, tasks, lowest = set(), set(), defaultdict(list)
    for size, cell in large:
        arms.add(cell.arm)
        tasks.add(cell.task)
        lowest[cell.task, cell.language].append((size, cell))
    for size, cell in small:
        if cell.arm not in arms or cell.task not in tasks:
            yield cell, large[0][1]
        elif (beside := lowest[cell.task, cell.language]) and min(beside)[0] > _GAP * size > _GAP / 10:
            yield cell, min(beside)[1]


def _check_commas(metric: str, cells: Sequence[Cell]) -> None:
    """A share has no thousands, but a perplexity may."""
    doubtful = [cell for cell in cells if re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell.text)]
    if doubtful and any("." in cell.text for cell in cells):
        raise XlmindicError(
            f"{doubtful[0].place}: {metric} is {doubtful[0].text!r}, where others have a decimal point. "
            "Write it with no comma."
        )
