"""How far a difference could move with other runs and other test examples.

The two variances are those that the Multi-Bootstrap (Sellam et al., 2022) adds by resampling. Its percentiles
cover too little with a few seeds, so each is multiplied by its own Student's t instead (Banerjee, 1961):
half of the interval is √(t₁² v₁ + t₂² v₂).
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy

from xlmindic.stats.significance import ALPHA

Interval = tuple[float, float]
_SMALLEST_P = 1e-15


class Variance(NamedTuple):
    """Of an estimate, from one source. Both may be arrays."""

    value: Any
    degrees: Any  # of freedom

    def margin(self, alpha: float = ALPHA) -> Any:
        return -scipy.special.stdtrit(self.degrees, alpha / 2) * self.value**0.5


def between_runs(sides: Sequence[tuple[Any, int]]) -> Variance:
    """Of a sum or difference of independent means, from each side's sample variance and its count of runs.

    The degrees are Welch's, but no more than equal variances would give. Welch's alone err twice as often as
    they should where two runs meet seven.
    """
    counts = [count for _, count in sides]
    parts = [variance / count for variance, count in sides]

    def degrees(of: Sequence[Any]) -> Any:
        squares = sum(part**2 / (count - 1) for part, count in zip(of, counts, strict=True))
        return sum(of) ** 2 / (squares + 1e-300)

    alike = degrees([1 / count for count in counts])
    return Variance(sum(parts), np.maximum(np.minimum(degrees(parts), alike), min(counts) - 1))


def half_width(sources: Sequence[Variance], alpha: float = ALPHA) -> float:
    return math.hypot(*(source.margin(alpha) for source in sources))


def p_value(delta: float, sources: Sequence[Variance]) -> float:
    """The level at which the interval just reaches 0."""
    if len(sources) == 1:
        return float(2 * scipy.special.stdtr(sources[0].degrees, -abs(delta) / sources[0].value ** 0.5))

    def excess(log_alpha: float) -> float:
        return half_width(sources, math.exp(log_alpha)) - abs(delta)

    if excess(0) >= 0:
        return 1.0
    if excess(math.log(_SMALLEST_P)) <= 0:
        return _SMALLEST_P
    return math.exp(scipy.optimize.brentq(excess, math.log(_SMALLEST_P), 0))
