"""What every metric returns, and the bootstrap that turns it into an interval."""

import functools
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike


class Estimate(NamedTuple):
    """A metric for every pair of languages.

    Attributes:
        value: `[languages, languages]`, or a scalar for anisotropy. NaN where it is undefined.
        chance: its exact mean over every way to shuffle the pairs.
        influence: `value`'s shape with a last axis of sentences, over which it sums to zero. A sample that
            draws sentence i `w[i]` times has the metric `value + mean(w * influence)`.
    """

    value: jax.Array
    chance: jax.Array
    influence: jax.Array


def from_scores(scores: jax.Array, chance: jax.Array | float) -> Estimate:
    """The estimate of a metric that is the mean of one score for each sentence."""
    value = scores.mean(-1)
    return Estimate(value, chance + 0 * value, scores - value[..., None])


def bootstrap(estimate: Estimate, resamples: int = 1000, seed: int = 0) -> np.ndarray:
    """How far the metric moves from its value in each resample: `value`'s shape, then `resamples`.

    A sentence is drawn together with its translations. The draws depend only on the seed and the number
    of sentences, so the results for two models, layers or metrics can be subtracted draw by draw.
    """
    influence = np.asarray(estimate.influence)
    sentences = influence.shape[-1]
    shifts = influence.reshape(-1, sentences) @ _shares(sentences, resamples, seed)
    return shifts.reshape(*influence.shape[:-1], resamples)


@functools.lru_cache(maxsize=1)
def _shares(sentences: int, resamples: int, seed: int) -> np.ndarray:
    random = np.random.default_rng(seed)
    shares = np.empty((resamples, sentences), np.float32)
    for row in shares:
        row[:] = np.bincount(random.integers(sentences, size=sentences), minlength=sentences) / sentences
    return shares.T


def interval(value: ArrayLike, shifts: ArrayLike, confidence: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
    """The percentile interval `(low, high)` of a value and its `bootstrap` shifts.

    For the paired interval of a difference, pass the difference of the values and that of the shifts.
    """
    ordered = np.sort(np.asarray(shifts, np.float32), axis=-1)
    tail = int((1 - confidence) / 2 * (ordered.shape[-1] - 1))
    return np.asarray(value) + ordered[..., tail], np.asarray(value) + ordered[..., -1 - tail]
