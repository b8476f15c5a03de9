"""Kernels for the geometry of any encoder's vectors: arrays in, arrays out.

`vectors` is `[languages, sentences, width]`, or a list of one `[sentences, width]` array for each language,
in which row i of every language is the same sentence. A metric returns an `Estimate` for all pairs at once:

    >>> estimate = cka([english, hindi, bengali], debiased=True)
    >>> low, high = interval(estimate.value, bootstrap(estimate))
    >>> estimate.value[0, 1], low[0, 1], high[0, 1]  # English and Hindi

The kernels are jitted, work in float32 at full precision, never hold a matrix of all points by all points,
and share their work among `jax.local_devices()`.
"""

from xlmindic.metrics.angles import anisotropy, centred_cosine, cosine, gamma
from xlmindic.metrics.combined import all_metrics
from xlmindic.metrics.components import pca
from xlmindic.metrics.estimate import Estimate, bootstrap, interval
from xlmindic.metrics.kernel_alignment import cka
from xlmindic.metrics.neighbours import phi, retrieval

__all__ = [
    "Estimate",
    "all_metrics",
    "anisotropy",
    "bootstrap",
    "centred_cosine",
    "cka",
    "cosine",
    "gamma",
    "interval",
    "pca",
    "phi",
    "retrieval",
]
