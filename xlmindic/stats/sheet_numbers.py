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
_GROUP_OR_DECIMALS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([., '])(?:\d{2,3}\1)*\d{3}(?:(?!\1)[.,]\d+)?")
_MARKS = {",": "comma", ".": "point"}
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
    if known.has_two_readings:
        raise XlmindicError(
            f"{cells[0].place}: '{metric}' may be a score or an error, so which way is better is not known. "
            f"Name each column for what it is, as in '{metric} F1', or add ↑ or ↓ to its name."
        )
    if not known.is_fraction:
        return [read_number(text, metric, cell.place) for text, cell in _ungrouped(metric, cells)], False
    values = [read_number(cell.text, metric, cell.place) for cell in cells]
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
    if metric_named(metric).may_pass_one and (highest := max(large))[0] <= _HIGHEST_ERROR_RATE:
        raise XlmindicError(
            f"{highest[1].place}: {metric} is {highest[1].text!r}, and its unit is not clear, since an error "
            f"rate can pass 100%. If the scores are in percent, head them '{metric} (%)'. If they are "
            "fractions, write them in percent, as 120% for 1.2."
        )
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


def _ungrouped(metric: str, cells: Sequence[Cell]) -> Iterator[tuple[str, Cell]]:
    """Without marks between thousands, which a perplexity may have. Other cells must show what 1,200 is."""
    texts = [unicodedata.normalize("NFKC", cell.text) for cell in cells]
    sure = [text for text in texts if not _GROUP_OR_DECIMALS.fullmatch(text)]
    decimal = {match[1] for text in sure if (match := re.search(r"([.,])\d*(?:[eE].*)?$", text))}
    decimal -= {match[1] for text in sure if (match := re.fullmatch(r"[\d]+([.,])\d+(\1\d{3})+", text))}
    has_hundreds = any(re.fullmatch(r"\d{3}", text) for text in sure)
    for text, cell in zip(texts, cells, strict=True):
        if match := _GROUP_OR_DECIMALS.fullmatch(text):
            mark = match[1]
            if decimal != {mark} and (mark == "," or decimal or has_hundreds):
                raise XlmindicError(
                    f"{cell.place}: {metric} is {cell.text!r}, in which the {_MARKS[mark]} may divide "
                    f"thousands or begin decimals. Write it with no {_MARKS[mark]}, as "
                    f"{text.replace(mark, '')}; or with a fourth decimal, as {text.replace(mark, '.')}0."
                )
        elif match := _GROUPED.fullmatch(text):
            text = text.replace(match[1], "")
        yield text, cell
