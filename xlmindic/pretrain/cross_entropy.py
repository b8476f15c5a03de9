"""The decoder's product and its cross-entropy, a chunk of targets at a time.

The logits of all targets are never held at once: for mmBERT's 256,000 pieces they are 1 MB a target. As in
Liger (Hsu et al., 2024), a chunk's gradient is taken while its logits are there, so none is computed twice.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec

from xlmindic.core.mesh import BATCH_AXES
from xlmindic.models.products import einsum

_LOGITS_ON_A_CPU, _LOGITS_ON_AN_ACCELERATOR = 2**23, 2**27
_FEWEST_TARGETS = 64  # in a chunk, each of which reads and writes the whole table's gradient


class Scored(NamedTuple):
    total: jax.Array  # of `losses`, and the only part that has a gradient
    losses: jax.Array  # each target's, weighted
    right: jax.Array  # its weight if its label has the top logit, and otherwise 0


def cross_entropy(
    x: jax.Array,
    table: jax.Array,
    bias: jax.Array,
    labels: jax.Array,
    weights: jax.Array,
    mesh: Mesh | None = None,
) -> Scored:
    """Of the logits `x @ table.T + bias`. Each device of the mesh takes its own targets."""
    on_cpu = mesh is None or mesh.devices.flat[0].platform == "cpu"
    most = max((_LOGITS_ON_A_CPU if on_cpu else _LOGITS_ON_AN_ACCELERATOR) // len(table), _FEWEST_TARGETS)
    score: Any = functools.partial(_in_chunks, most)
    if mesh is not None and mesh.size > 1:  # so that the table's gradient is summed over devices only once
        split, whole = PartitionSpec(BATCH_AXES), PartitionSpec()
        inputs = (split, whole, whole, split, split)
        score = jax.shard_map(score, mesh=mesh, in_specs=inputs, out_specs=split, check_vma=False)
    totals, *rest = score(x, table, bias, labels, weights)
    return Scored(totals.sum(), *jax.lax.stop_gradient(rest))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _in_chunks(most: int, *arguments: jax.Array) -> Scored:
    return _forward(most, *arguments)[0]  # the compiler drops the gradients


def _forward(
    most: int, x: jax.Array, table: jax.Array, bias: jax.Array, labels: jax.Array, weights: jax.Array
) -> tuple[Scored, tuple[jax.Array, ...]]:
    count, narrow = math.ceil(len(x) / most), table.astype(x.dtype)
    size = math.ceil(len(x) / count)
    product = functools.partial(einsum, preferred_element_type=jnp.float32)

    def chunked(array: jax.Array) -> jax.Array:
        widths = [(0, count * size - len(array))] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array, widths).reshape(count, size, *array.shape[1:])

    def add_chunk(sums: tuple[jax.Array, jax.Array], chunk: tuple[jax.Array, ...]) -> Any:
        x, labels, weights = chunk
        logits = product("te,ve->tv", x, narrow) + bias
        top, true = logits.max(-1), jnp.take_along_axis(logits, labels[:, None], -1)[:, 0]
        odds = jnp.exp(logits - top[:, None])
        total = odds.sum(-1)
        error = (odds / total[:, None] - jax.nn.one_hot(labels, len(table))) * weights[:, None]
        sums = sums[0] + product("tv,te->ve", error.astype(x.dtype), x), sums[1] + error.sum(0)
        of_x = einsum("tv,ve->te", error.astype(x.dtype), narrow)
        return sums, ((top + jnp.log(total) - true) * weights, (true == top) * weights, of_x)

    chunks = tuple(map(chunked, (x, labels, weights)))
    sums, outputs = jax.lax.scan(add_chunk, (jnp.zeros_like(table), jnp.zeros_like(bias)), chunks)
    losses, right, of_x = (each.reshape(-1, *each.shape[2:])[: len(x)] for each in outputs)
    return Scored(losses.sum(keepdims=True), losses, right), (of_x, *sums)


def _backward(_most: int, gradients: tuple[jax.Array, ...], cotangents: Scored) -> tuple[Any, ...]:
    return *(each * cotangents.total[0].astype(each.dtype) for each in gradients), None, None


_in_chunks.defvjp(_forward, _backward)
