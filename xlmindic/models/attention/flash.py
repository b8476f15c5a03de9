"""FlashAttention-2 (Dao, 2023) in Pallas, for NVIDIA's GPUs from Ampere on.

cuDNN's kernel has no two-sided window, and JAX's own had neither a window nor dropout. Each program here
takes one block of one head's tokens, and visits only the blocks that its texts and its window reach.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import triton

from xlmindic.models.attention.xla import MASKED, OUTSIDE, padded
from xlmindic.models.dropout import is_kept
from xlmindic.models.packing import round_up
from xlmindic.models.products import precision_of

_BLOCK_BYTES = 128  # of each column: 64 tokens in bfloat16, and 32 in float32, which needs more registers
_SMALLEST_HEAD = 16  # that Triton's products take


class _Settings(NamedTuple):
    block: int
    window: int | None
    rate: float
    interpret: bool


class _Row(NamedTuple):
    """A kernel's inputs. It sees them without the batch and the heads."""

    queries: Any  # [batch, length, heads, size]
    keys: Any
    values: Any
    documents: Any  # [batch, length]
    reach: Any  # [batch, 2 × blocks]: for each block, the first that it meets, and one past the last
    seeds: Any  # [batch, heads, length], or None
    # For the gradients:
    cotangents: Any = None  # as the queries
    log_totals: Any = None  # as the seeds
    deltas: Any = None


def attend(
    queries: jax.Array,
    keys: jax.Array,
    values: jax.Array,
    documents: jax.Array,
    seeds: jax.Array | None,
    *,
    window: int | None,
    rate: float,
    interpret: bool,
) -> jax.Array:
    _, length, _, size = queries.shape
    settings = _Settings(_BLOCK_BYTES // queries.dtype.itemsize, window, rate, interpret)
    whole, width = round_up(length, settings.block), max(pl.next_power_of_2(size), _SMALLEST_HEAD)
    widths = [(0, 0), (0, whole - length), (0, 0), (0, width - size)]
    documents = padded(documents, whole, fill=OUTSIDE)
    seeds = None if seeds is None else padded(seeds, whole).mT
    vectors = (jnp.pad(x, widths) for x in (queries, keys, values))
    row = _Row(*vectors, documents, _reach(documents, settings), seeds)  # type: ignore[call-arg]
    return _attention(settings, row)[:, :length, :, :size]


def _reach(documents: jax.Array, settings: _Settings) -> jax.Array:
    """Two blocks meet if their texts' numbers overlap, within the window. It is the same both ways."""
    blocks = documents.reshape(len(documents), -1, settings.block)
    lowest, highest, numbers = blocks.min(-1), blocks.max(-1), jnp.arange(blocks.shape[1])
    meet = (lowest[:, :, None] <= highest[:, None]) & (highest[:, :, None] >= lowest[:, None])
    if settings.window is not None:
        meet &= abs(numbers - numbers[:, None]) <= pl.cdiv(settings.window, settings.block)
    first, end = jnp.where(meet, numbers, len(numbers)).min(-1), jnp.where(meet, numbers + 1, 0).max(-1)
    return jnp.stack([first, end], -1).reshape(len(documents), -1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attention(settings: _Settings, row: _Row) -> jax.Array:
    return _forward(settings, row)[0]


def _forward(settings: _Settings, row: _Row) -> tuple[jax.Array, tuple[_Row, jax.Array]]:
    batch, length, heads, _ = row.queries.shape
    totals = jax.ShapeDtypeStruct((batch, heads, length), jnp.float32)
    mixed, log_totals = _launch(flash_forward, settings, row, [row.queries, totals])
    return mixed, (row._replace(log_totals=log_totals), mixed)


def _backward(settings: _Settings, saved: tuple[_Row, jax.Array], cotangents: jax.Array) -> tuple[_Row]:
    """Two kernels, so that each gradient is summed by one program and in one order."""
    row, mixed = saved
    deltas = (cotangents.astype(jnp.float32) * mixed).sum(-1).mT
    row = row._replace(cotangents=cotangents, deltas=deltas)
    [of_queries] = _launch(flash_query_gradients, settings, row, [row.queries])
    of_keys, of_values = _launch(flash_key_gradients, settings, row, [row.keys, row.values])
    return (_Row(of_queries, of_keys, of_values, None, None, None),)


_attention.defvjp(_forward, _backward)


def _launch(kernel: Callable[..., None], settings: _Settings, row: _Row, outputs: Sequence[Any]) -> Any:
    def one_head(x: Any) -> pl.BlockSpec:
        if x.ndim == 4:
            return pl.BlockSpec((None, x.shape[1], None, x.shape[3]), lambda _, at, head: (at, 0, head, 0))
        if x.ndim == 3:
            return pl.BlockSpec((None, None, x.shape[2]), lambda _, at, head: (at, head, 0))
        return pl.BlockSpec((None, x.shape[1]), lambda _, at, _head: (at, 0))

    batch, length, heads, _ = row.queries.shape
    return pl.pallas_call(
        functools.partial(kernel, settings),
        out_shape=[jax.ShapeDtypeStruct(x.shape, x.dtype) for x in outputs],
        grid=(length // settings.block, batch, heads),
        in_specs=[jax.tree.map(one_head, row)],
        out_specs=list(map(one_head, outputs)),
        compiler_params=triton.CompilerParams(num_warps=4, num_stages=2),
        interpret=settings.interpret,
        name=kernel.__name__,
    )(row)


def _product(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.dot(a.astype(b.dtype), b, precision=precision_of(b), preferred_element_type=jnp.float32)


def _tokens(settings: _Settings, block: jax.Array) -> Any:
    return pl.ds(block * settings.block, settings.block)


def _scores(
    settings: _Settings, row: _Row, asking: jax.Array, seen: jax.Array, queries: jax.Array, keys: jax.Array
) -> tuple[jax.Array, Callable[[jax.Array], jax.Array]]:
    """Between the blocks numbered `asking` and `seen`; and the dropout of their weights."""
    own, other = _tokens(settings, asking), _tokens(settings, seen)
    steps = jnp.arange(settings.block)
    places = (seen * settings.block + steps)[None, :]
    visible = row.documents[own][:, None] == row.documents[other][None, :]
    if settings.window is not None:
        visible &= abs((asking * settings.block + steps)[:, None] - places) <= settings.window
    scores = jnp.where(visible, _product(queries, keys.T), MASKED)
    if row.seeds is None:
        return scores, lambda weights: weights
    kept = is_kept(row.seeds[own][:, None], places, settings.rate)
    return scores, lambda weights: jnp.where(kept, weights * (1 / (1 - settings.rate)), 0)


def _over_reach(row: _Row, block: jax.Array, visit: Callable[[jax.Array, Any], Any], start: Any) -> Any:
    return jax.lax.fori_loop(row.reach[2 * block], row.reach[2 * block + 1], visit, start)


def flash_forward(settings: _Settings, row: _Row, output: Any, log_totals: Any) -> None:
    block = pl.program_id(0)
    own = _tokens(settings, block)
    queries = row.queries[own]

    def visit(seen: jax.Array, so_far: Any) -> Any:
        top, total, mixed = so_far
        other = _tokens(settings, seen)
        scores, drop = _scores(settings, row, block, seen, queries, row.keys[other])
        new_top = jnp.maximum(top, scores.max(1))
        weights, fade = jnp.exp(scores - new_top[:, None]), jnp.exp(top - new_top)
        mixed = mixed * fade[:, None] + _product(drop(weights), row.values[other])
        return new_top, total * fade + weights.sum(1), mixed

    zeros = jnp.zeros(settings.block, jnp.float32)
    top, total, mixed = _over_reach(row, block, visit, (zeros + MASKED, zeros, jnp.zeros(queries.shape)))
    output[own] = (mixed / total[:, None]).astype(output.dtype)
    log_totals[own] = top + jnp.log(total)


def _score_gradients(
    settings: _Settings, row: _Row, asking: jax.Array, seen: jax.Array, *vectors: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The gradient of two blocks' scores, and their weights after dropout."""
    (queries, cotangents, keys, values), own = vectors, _tokens(settings, asking)
    scores, drop = _scores(settings, row, asking, seen, queries, keys)
    weights = jnp.exp(scores - row.log_totals[own][:, None])
    return weights * (drop(_product(cotangents, values.T)) - row.deltas[own][:, None]), drop(weights)


def flash_query_gradients(settings: _Settings, row: _Row, of_queries: Any) -> None:
    block = pl.program_id(0)
    own = _tokens(settings, block)
    queries, cotangents = row.queries[own], row.cotangents[own]

    def visit(seen: jax.Array, so_far: jax.Array) -> jax.Array:
        keys, values = row.keys[_tokens(settings, seen)], row.values[_tokens(settings, seen)]
        of_scores, _ = _score_gradients(settings, row, block, seen, queries, cotangents, keys, values)
        return so_far + _product(of_scores, keys)

    of_queries[own] = _over_reach(row, block, visit, jnp.zeros(queries.shape)).astype(of_queries.dtype)


def flash_key_gradients(settings: _Settings, row: _Row, of_keys: Any, of_values: Any) -> None:
    block = pl.program_id(0)
    own = _tokens(settings, block)
    keys, values = row.keys[own], row.values[own]

    def visit(asking: jax.Array, so_far: Any) -> Any:
        queries, cotangents = (
            row.queries[_tokens(settings, asking)],
            row.cotangents[_tokens(settings, asking)],
        )
        of_scores, weights = _score_gradients(settings, row, asking, block, queries, cotangents, keys, values)
        return so_far[0] + _product(of_scores.T, queries), so_far[1] + _product(weights.T, cotangents)

    sums = _over_reach(row, block, visit, (jnp.zeros(keys.shape), jnp.zeros(values.shape)))
    of_keys[own], of_values[own] = (each.astype(keys.dtype) for each in sums)
