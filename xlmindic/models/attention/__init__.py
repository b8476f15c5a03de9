"""The one attention function. `choice.py` decides which kernel computes it."""

import functools

import jax
from jax.sharding import PartitionSpec

from xlmindic.models.attention import xla
from xlmindic.models.config import XLA, Kernel
from xlmindic.models.dropout import draw_seeds


def attend(
    queries: jax.Array,
    keys: jax.Array,
    values: jax.Array,
    documents: jax.Array,
    window: int | None = None,
    rate: float = 0.0,
    key: jax.Array | None = None,
    kernel: Kernel = XLA,
    positions: jax.Array | None = None,
) -> jax.Array:
    """[batch, length, heads, size]. A token sees its own text, or `window` tokens of it on each side.

    A key drops attention weights at `rate`. With `positions`, as `select` takes them, there are only the
    queries of those tokens, which are too few to fuse.
    """
    queries = queries * queries.shape[-1] ** -0.5
    seeds = None if key is None or rate == 0 else draw_seeds(key, queries.shape[:-1])
    if kernel.name == "xla" or positions is not None:
        return xla.attend(queries, keys, values, documents, seeds, window, rate, positions)
    from xlmindic.models.attention import flash, splash  # Pallas is slow to import

    module = {"flash": flash, "splash": splash}[kernel.name]
    fused = functools.partial(module.attend, window=window, rate=rate, interpret=kernel.interpret)
    if kernel.mesh is not None:  # the compiler cannot split a Pallas call by itself
        rows = PartitionSpec(kernel.row_axes)
        fused = jax.shard_map(fused, mesh=kernel.mesh, in_specs=rows, out_specs=rows, check_vma=False)
    return fused(queries, keys, values, documents, seeds)
