"""What each test example adds to a score, and so how far other examples would move it."""

import base64
import binascii
import dataclasses
import math
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from xlmindic.core.groups import group_by
from xlmindic.stats.uncertainty import Variance

_MOST_GROUPS = 1000  # past it, every 1,000th example is summed, so that a cell of scores.csv stays short
_LEVELS = 127
_CELL = re.compile(r"v1:(\w+):(\w+):([1-9]\d{0,8}):(\d\.\d+e[+-]\d\d):([\w=-]+)", re.ASCII)
_NEAR_IN_SIZE = 1.5


class Counts(NamedTuple):
    """A metric, by example: the mean over its columns of Σ numerators / Σ denominators.

    Both are [examples, columns], and may be sparse. Only a macro average has several columns.
    """

    numerators: Any
    denominators: Any

    @classmethod
    def of(cls, numerators: ArrayLike, denominators: ArrayLike | None = None) -> "Counts":
        """With no denominators, it is the numerators' mean."""
        column = np.asarray(numerators, float)[:, None]
        return cls(column, np.ones_like(column) if denominators is None else np.c_[denominators])

    def value(self, scored: np.ndarray | None = None) -> float:
        """Over all the examples, or those that are marked."""
        ratios, weights = self._ratios(scored)
        return math.fsum(ratios) / max(int(np.count_nonzero(weights)), 1)

    def influence(self, scored: np.ndarray) -> np.ndarray:
        """How far one more copy of each example would move the value, to first order."""
        ratios, weights = self._ratios(scored)
        weights /= max(np.count_nonzero(weights), 1)
        return (self.numerators @ weights - self.denominators @ (ratios * weights)) * scored

    def _ratios(self, scored: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """And the denominators' reciprocals. A column that has counted nothing has 0 for both."""
        marks = np.ones(self.numerators.shape[0]) if scored is None else scored.astype(float)
        above, below = (each.T @ marks for each in self)
        below = np.where(below > 0, below, np.inf)
        return above / below, 1 / below


@dataclass(frozen=True)
class Influence:
    """Of a score's test examples on it, or on a difference between scores."""

    test_set: str  # a fingerprint, so that only like is paired with like
    rows: str  # the same for test sets that may be translations, row for row
    count: int  # of the examples that were scored
    values: np.ndarray  # they sum to 0
    more: float = 0.0  # variance that belongs to no row

    @classmethod
    def of(cls, test_set: str, rows: str, counts: Counts, scored: np.ndarray) -> "Influence":
        values = np.bincount(np.arange(len(scored)) % _MOST_GROUPS, counts.influence(scored))
        return cls(test_set, rows, int(scored.sum()), values)

    @property
    def degrees(self) -> int:
        return max(min(self.count, _MOST_GROUPS) - 1, 1)

    @property
    def variance(self) -> float:
        return float(self.values @ self.values) * (1 + 1 / self.degrees) + self.more

    def minus(self, other: "Influence") -> "Influence":
        """Paired where it can be. Half an example each way is added, as Agresti and Min (2005) do, so that
        two models that agree on every example are still not known to be equal."""
        count = min(self.count, other.count)
        if self.test_set and (self.test_set, len(self.values)) == (other.test_set, len(other.values)):
            return dataclasses.replace(self, values=self.values - other.values, more=count**-2)
        return unpaired(count, self.variance + other.variance + count**-2)

    def packed(self) -> str:
        """As a cell of scores.csv."""
        scale = float(np.abs(self.values).max()) / _LEVELS or 1.0
        levels = zlib.compress(np.rint(self.values / scale).astype(np.int8).tobytes())
        text = base64.urlsafe_b64encode(levels).decode()
        return f"v1:{self.test_set}:{self.rows}:{self.count}:{scale:.5e}:{text}"

    @classmethod
    def unpacked(cls, cell: str) -> "Influence | None":
        """None for a cell that is empty or damaged."""
        if not (match := _CELL.fullmatch(cell)):
            return None
        stream = zlib.decompressobj()
        try:
            levels = stream.decompress(base64.urlsafe_b64decode(match[5]), _MOST_GROUPS + 1)
        except (binascii.Error, zlib.error):
            return None
        values = np.frombuffer(levels, np.int8) * float(match[4])
        return cls(match[1], match[2], int(match[3]), values) if stream.eof else None


def unpaired(count: int, variance: float) -> Influence:
    return Influence("", "", count, np.zeros(0), variance)


def of_mean(languages: Sequence[Influence]) -> Variance:
    """Of the mean of several languages' differences, whose test sets may be translations of one another.

    Those that line up are summed row by row, which is right whether or not they are translations. Others of
    about one size may be so in another order, and are taken to move as one. The rest are independent.
    """
    aligned = group_by(enumerate(languages), lambda each: (each[1].rows or each[0], len(each[1].values)))
    sums = [_summed([each for _, each in own]) for own in aligned.values()]
    deviations, before = list[float](), 0
    for each in sorted(sums, key=lambda each: each.count):
        if each.count > _NEAR_IN_SIZE * before:
            deviations.append(0)
        deviations[-1] += math.sqrt(each.variance)
        before = each.count
    return Variance((math.hypot(*deviations) / len(languages)) ** 2, min(each.degrees for each in sums))


def _summed(aligned: Sequence[Influence]) -> Influence:
    values, more = np.sum([each.values for each in aligned], 0), sum(each.more for each in aligned)
    return dataclasses.replace(max(aligned, key=lambda each: each.count), values=values, more=more)
