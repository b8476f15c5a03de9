"""JAX's splash attention, for TPUs from v4 on. It has no dropout."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.pallas.ops.tpu import splash_attention as splash

from xlmindic.models.attention.xla import OUTSIDE, padded
from xlmindic.models.packing import round_up

_BLOCKS = (512, 256, 128)  # a larger one has less overhead, and wastes more around a window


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
    assert seeds is None, "splash attention has no dropout"
    length, heads = queries.shape[1:3]
    whole = round_up(length, _BLOCKS[-1])

    def mix(queries: jax.Array, keys: jax.Array, values: jax.Array, texts: jax.Array) -> jax.Array:
        return _kernel(whole, heads, window, interpret)(
            queries, keys, values, splash.SegmentIds(texts, texts)
        )

    arrays = [padded(x, whole).swapaxes(1, 2) for x in (queries, keys, values)]
    arrays.append(padded(documents, whole, fill=OUTSIDE))
    mixed = _in_float32(jax.vmap(mix), *arrays) if queries.dtype == jnp.float32 else jax.vmap(mix)(*arrays)
    return mixed.swapaxes(1, 2)[:, :length]


def _kernel(length: int, heads: int, window: int | None, interpret: bool) -> Any:
    shape, largest = (length, length), _BLOCKS[0] if window is None else max(4 * window, _BLOCKS[-1])
    mask = splash.FullMask(shape) if window is None else splash.LocalMask(shape, (window, window), 0)
    block = next(size for size in _BLOCKS if length % size == 0 and size <= largest)
    sizes = splash.BlockSizes(
        block, block, block_q_dkv=block, block_kv_dkv=block, block_q_dq=block, block_kv_dq=block
    )
    return splash.make_splash_mha_single_device(
        splash.MultiHeadMask([mask] * heads), block_sizes=sizes, interpret=interpret
    )


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _in_float32(function: Callable[..., jax.Array], *arguments: jax.Array) -> jax.Array:
    """The kernel's products take the default precision of the moment, which is later for its gradient."""
    with jax.default_matmul_precision("highest"):
        return function(*arguments)


def _float32_forward(function: Callable[..., jax.Array], *arguments: jax.Array) -> Any:
    with jax.default_matmul_precision("highest"):
        return jax.vjp(function, *arguments)


def _float32_backward(_function: Callable[..., jax.Array], pullback: Any, cotangent: jax.Array) -> Any:
    with jax.default_matmul_precision("highest"):
        return pullback(cotangent)


_in_float32.defvjp(_float32_forward, _float32_backward)
