"""Attention in plain XLA, for any device. Its memory grows with the length of a row, and not its square."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from xlmindic.models.dropout import is_kept
from xlmindic.models.packing import round_up
from xlmindic.models.products import einsum, matmul

LONGEST_WHOLE, _QUERIES_AT_ONCE = 1024, 256
OUTSIDE = -1  # the text of what lies beyond a row's ends
MASKED = -1e30
_SMALLEST_BLOCK = 16


class _Tokens(NamedTuple):
    """The queries or the keys. All four are [..., tokens, ...]."""

    vectors: jax.Array
    documents: jax.Array
    positions: jax.Array
    more: Any  # the queries' dropout seeds, or the keys' values


def attend(
    queries: jax.Array,
    keys: jax.Array,
    values: jax.Array,
    documents: jax.Array,
    seeds: jax.Array | None,
    window: int | None,
    rate: float,
    positions: jax.Array | None,
) -> jax.Array:
    if positions is not None:
        keys, values, documents = (
            x.reshape(len(positions), -1, *x.shape[2:]) for x in (keys, values, documents)
        )
    length = documents.shape[1]
    seen = _Tokens(keys, documents, jnp.arange(length)[None], values)
    if positions is not None:
        asking = _Tokens(queries, jnp.take_along_axis(documents, positions, 1), positions, seeds)
        return _dot_product_attention(asking, seen, window, rate)
    asking = seen._replace(vectors=queries, more=seeds)
    if window is not None and length > _block(window) + 2 * window:
        return _windowed_attention(asking, seen, window, rate)
    if window is None and length > LONGEST_WHOLE:
        return _chunked_attention(asking, seen, rate)
    return _dot_product_attention(asking, seen, window, rate)


def _dot_product_attention(queries: _Tokens, keys: _Tokens, window: int | None, rate: float) -> jax.Array:
    visible = queries.documents[..., None] == keys.documents[..., None, :]
    if window is not None:
        visible &= abs(queries.positions[..., None] - keys.positions[..., None, :]) <= window
    # With the heads already in front, a CPU has fewer arrays to transpose.
    asking, seen, values = (x.swapaxes(-2, -3) for x in (queries.vectors, keys.vectors, keys.more))
    scores = einsum("...qd,...kd->...qk", asking, seen)
    weights = softmax_numerator(scores + jnp.where(visible, 0, MASKED)[..., None, :, :].astype(scores.dtype))
    # Dividing after the product with the values saves several passes over [length, length] arrays.
    totals = weights.sum(-1, keepdims=True, dtype=jnp.float32)
    if (seeds := queries.more) is not None:
        kept = is_kept(seeds.mT[..., None], keys.positions[..., None, None, :], rate)
        weights, totals = jnp.where(kept, weights, 0), totals * (1 - rate)
    return (matmul(weights, values) / totals).astype(scores.dtype).swapaxes(-2, -3)


@jax.custom_jvp
def softmax_numerator(scores: jax.Array) -> jax.Array:
    """A softmax before its division, computed in float32. Its gradient reuses the stored result."""
    # The compiler may skip rounding `scores` to bfloat16. A maximum taken before the cast could then be
    # far from every one of a row's large scores, and the row would overflow or vanish.
    wide = scores.astype(jnp.float32)
    return jnp.exp(wide - wide.max(-1, keepdims=True)).astype(scores.dtype)


# The shift by the maximum cancels in the division, so it needs no gradient.
softmax_numerator.defjvps(lambda tangent, weights, _scores: tangent * weights)


def _block(window: int) -> int:
    return max(2 * window, _SMALLEST_BLOCK)


def padded(x: jax.Array, length: int, before: int = 0, fill: int = 0) -> jax.Array:
    """[batch, length, ...], moved right by `before`."""
    widths = [(0, 0), (before, length - before - x.shape[1])] + [(0, 0)] * (x.ndim - 2)
    return jnp.pad(x, widths, constant_values=fill)


def _blocks(x: jax.Array, size: int, before: int = 0, spare: int = 0, fill: int = 0) -> jax.Array:
    """[batch, length, ...] as [batch, blocks, size, ...]."""
    whole = padded(x, round_up(x.shape[1], size) + spare * size, before, fill)
    return whole.reshape(len(x), -1, size, *x.shape[2:])


def _joined(blocks: jax.Array, length: int) -> jax.Array:
    return blocks.reshape(len(blocks), -1, *blocks.shape[3:])[:, :length]


def _windowed_attention(queries: _Tokens, keys: _Tokens, window: int, rate: float) -> jax.Array:
    """Each block of queries meets only its own keys, and `window` more on each side."""
    size = _block(window)

    def around(x: jax.Array, fill: int = 0) -> jax.Array:
        blocks = _blocks(x, size, window, spare=1, fill=fill)
        return jnp.concatenate([blocks[:, :-1], blocks[:, 1:, : 2 * window]], 2)

    near = jax.tree.map(around, keys)._replace(documents=around(keys.documents, OUTSIDE))
    mixed = _dot_product_attention(jax.tree.map(lambda x: _blocks(x, size), queries), near, window, rate)
    return _joined(mixed, keys.documents.shape[1])


def _chunked_attention(queries: _Tokens, keys: _Tokens, rate: float) -> jax.Array:
    """A few queries at a time, whose scores are computed again for the gradient and never stored."""
    chunk = functools.partial(_dot_product_attention, keys=keys, window=None, rate=rate)
    chunks = jax.tree.map(lambda x: _blocks(x, _QUERIES_AT_ONCE).swapaxes(0, 1), queries)
    mixed = jax.lax.map(jax.checkpoint(chunk, prevent_cse=False), chunks)
    return _joined(mixed.swapaxes(0, 1), keys.documents.shape[1])
