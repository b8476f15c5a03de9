"""Metrics of the angles between sentences: anisotropy, parallel cosine and Γ."""

import jax
import jax.numpy as jnp

from xlmindic.metrics.arrays import Vectors, as_parallel, centre, einsum, normalise, squared_length
from xlmindic.metrics.estimate import Estimate, from_scores


def anisotropy(vectors: Vectors) -> Estimate:
    """The absolute mean cosine over all distinct pairs of the N sentences of all languages.

    With unit vectors u, that is |‖Σu‖² − N| / (N (N − 1)), so no pair is visited.
    It does not depend on which sentences are translations, so its chance level is its value.
    """
    return _anisotropy(normalise(as_parallel(vectors)))


def cosine(vectors: Vectors) -> Estimate:
    """The mean cosine between a sentence and its translation."""
    return angle_metrics(as_parallel(vectors))["cosine"]


def centred_cosine(vectors: Vectors) -> Estimate:
    """`cosine` after each language's mean vector is subtracted. NaN for a language that never varies."""
    return angle_metrics(as_parallel(vectors))["cosine_centred"]


def gamma(vectors: Vectors) -> Estimate:
    """The Cross-lingual Similarity Index Γ = `cosine` / `anisotropy` (Shah, Chandak and Suri, 2023).

    It grows without bound as anisotropy nears 0, and it changes with the set of languages.
    """
    return angle_metrics(as_parallel(vectors))["gamma"]


@jax.jit
def angle_metrics(vectors: jax.Array) -> dict[str, Estimate]:
    units = normalise(vectors)
    background, parallel = _anisotropy(units), _cosine(units)
    centred = normalise(centre(vectors))
    varies = jnp.any(centred != 0, axis=(1, 2), keepdims=True)
    return {
        "anisotropy": background,
        "cosine": parallel,
        "cosine_centred": _cosine(jnp.where(varies, centred, jnp.nan)),
        "gamma": _ratio(parallel, background),
    }


def _anisotropy(units: jax.Array) -> Estimate:
    count = units.shape[0] * units.shape[1]
    # As a variance, the formula keeps its digits when every cosine is nearly 1.
    spread = squared_length(units - units.mean((0, 1))) * (count / (count - 1))
    scores = (squared_length(units) - spread).mean(0)
    return from_scores(scores * jnp.sign(scores.mean()), jnp.abs(scores.mean()))


def _cosine(units: jax.Array) -> Estimate:
    means = units.mean(1)
    return from_scores(einsum("aid,bid->abi", units, units), einsum("ad,bd->ab", means, means))


def _ratio(top: Estimate, bottom: Estimate) -> Estimate:
    value = top.value / bottom.value
    influence = (top.influence - value[..., None] * bottom.influence) / bottom.value
    return Estimate(value, top.chance / bottom.value, influence)
