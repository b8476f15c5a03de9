"""Dropout whose mask is a hash of the key and of each value's place.

A hash costs a few instructions, where JAX's generator costs over a hundred. It needs no stored mask for the
gradient, and a fused kernel can compute the very mask that XLA does.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

_GOLDEN_RATIO = np.uint32(0x9E3779B9)


def _mixed(bits: jax.Array) -> jax.Array:
    """A bijection in which each bit changes half of the others. The constants are Wellons's lowbias32."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x7FEB352D)
    bits = (bits ^ (bits >> 15)) * np.uint32(0x846CA68B)
    return bits ^ (bits >> 16)


def draw_seeds(key: jax.Array, shape: Sequence[int]) -> jax.Array:
    """Random uint32, all different."""
    first, second = jax.random.key_data(key)[-2:]
    return _mixed(_mixed(jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape) ^ first) + second)


def is_kept(seeds: jax.Array, places: jax.Array, rate: float) -> jax.Array:
    """Each seed begins a stream of draws, as in SplitMix, and `places` says which of them to take."""
    return _mixed(seeds + places.astype(jnp.uint32) * _GOLDEN_RATIO) >= np.uint32(rate * 2**32)


def dropout(x: jax.Array, rate: float, key: jax.Array | None) -> jax.Array:
    """Without a key, as in evaluation, nothing is dropped."""
    if key is None or rate == 0:
        return x
    kept = is_kept(draw_seeds(key, (*x.shape[:-1], 1)), jnp.arange(x.shape[-1]), rate)
    return jnp.where(kept, x * (1 / (1 - rate)), 0)


def split_key(key: jax.Array | None, count: int) -> list[jax.Array | None]:
    return [None] * count if key is None else list(jax.random.split(key, count))
