"""The paper's rank test, and the correction for the number of tests."""

import functools
import heapq
import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy  # it loads scipy.stats, which is slow, only on use

Method = Literal["asymptotic", "exact"]
ALPHA = 0.05


@dataclass(frozen=True)
class RankTest:
    p: float
    rho: float  # U / (n₁n₂): how often a run of the arm beats a run of the baseline, with ties as halves
    r: float  # |z| / √(n₁ + n₂)


def mann_whitney(arm: Sequence[float], baseline: Sequence[float], method: Method) -> RankTest:
    """Two-sided. z has the tie and continuity corrections, whichever method gives p.

    SciPy's gives the same, but takes a millisecond a call, and a large sheet has 100,000 tests.
    """
    pairs, count, ordered = len(arm) * len(baseline), len(arm) + len(baseline), sorted(baseline)
    u = sum(bisect_left(ordered, value) + bisect_right(ordered, value) for value in arm) / 2
    ties = sum(size**3 - size for size in Counter([*arm, *baseline]).values())
    if (variance := pairs / 12 * (count + 1 - ties / (count * (count - 1)))) <= 0:
        return RankTest(1.0, 0.5, 0.0)
    z = max(abs(u - pairs / 2) - 0.5, 0) / math.sqrt(variance)
    if method == "exact":
        p = _exact_p(int(max(u, pairs - u)), len(arm), len(baseline))
    else:
        p = math.erfc(z / math.sqrt(2))
    return RankTest(p, u / pairs, z / math.sqrt(count))


@functools.cache
def _exact_p(u: int, n_arm: int, n_baseline: int) -> float:
    """Of two samples that are made to have this U."""
    arm = np.clip(u - n_baseline * np.arange(n_arm), 0, n_baseline) - 0.5
    return float(scipy.stats.mannwhitneyu(arm, np.arange(n_baseline), method="exact").pvalue)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down adjustment, which holds the chance of any false finding at the test's level."""
    return [own[0] for own in holm_with_gates([[p] for p in p_values])]


def holm_with_gates(families: Sequence[Sequence[float]]) -> list[list[float]]:
    """Holm's adjustment, where each family's first test must be passed before its others are made.

    The families share the level equally. One spends its part on its first test, then by Holm's rule on the
    rest, and hands it on once all are rejected. This is a graph of Bretz et al. (2009), so the chance of any
    false finding is at most the level, whichever effects are real.
    """
    orders = [[0, *sorted(range(1, len(own)), key=own.__getitem__)] for own in families]
    adjusted = [[1.0] * len(own) for own in families]
    waiting, level = sorted((own[0], family, 0) for family, own in enumerate(families)), 0.0
    while waiting:
        level = min(max(level, waiting[0][0] * len(waiting)), 1.0)
        _, family, step = heapq.heappop(waiting)
        order = orders[family]
        adjusted[family][order[step]] = level
        if left := len(order) - step - 1:
            heapq.heappush(waiting, (families[family][order[step + 1]] * left, family, step + 1))
    return adjusted


def effect_size(r: float) -> str:
    return "small" if r <= 0.3 else "medium" if r <= 0.5 else "large"


def rank_correlation(x: Sequence[float], y: Sequence[float]) -> tuple[float, float] | None:
    """Spearman's coefficient and its two-sided permutation p, which is exact for up to seven points."""
    if len(x) < 4 or not np.ptp(x) > 0 or not np.ptp(y) > 0:
        return None
    x_ranks, y_ranks = (scipy.stats.zscore(scipy.stats.rankdata(each)) for each in (x, y))
    result = scipy.stats.permutation_test(
        (x_ranks,), lambda ranks, axis: (ranks * y_ranks).mean(axis), permutation_type="pairings", rng=0
    )
    return float(result.statistic), float(result.pvalue)
