"""Visit a symmetric N × N matrix one tile at a time, with the tiles shared among the local devices."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

AXIS = "tiles"
_LANES = 16


def local_mesh() -> Mesh:
    return Mesh(np.array(jax.local_devices()), (AXIS,))


def replicate(arrays: Any, mesh: Mesh) -> Any:
    return jax.device_put(arrays, NamedSharding(mesh, PartitionSpec()))


def tile_size(points: int, largest: int) -> int:
    """The size that cuts `points` into the fewest tiles with little padding, in whole vector registers."""
    return _LANES * math.ceil(points / math.ceil(points / largest) / _LANES)


def cut(array: jax.Array, size: int, axis: int, fill: float = 0) -> jax.Array:
    """Pad `axis` with `fill`, and split it into `[tiles, size]`."""
    padding = [(0, 0)] * array.ndim
    padding[axis] = (0, -array.shape[axis] % size)
    padded = jnp.pad(array, padding, constant_values=fill)
    return padded.reshape(*array.shape[:axis], -1, size, *array.shape[axis + 1 :])


def fold_tiles(visit: Callable, start: Any, merge: Callable, tiles: int, inputs: Any, mesh: Mesh) -> Any:
    """Run `state = visit(state, inputs, i, j)` for every i ≤ j, and `merge(state, AXIS)` over devices."""
    rows, columns = (jnp.asarray(index, jnp.int32) for index in np.triu_indices(tiles))
    visits = rows.size

    def one_device(start: Any, inputs: Any) -> Any:
        device = jax.lax.axis_index(AXIS)

        def step(turn: jax.Array, state: Any) -> Any:
            index = turn * mesh.size + device
            return visit(state, inputs, rows[index], columns[index])

        turns = (visits - device + mesh.size - 1) // mesh.size
        return merge(jax.lax.fori_loop(0, turns, step, start), AXIS)

    whole = PartitionSpec()
    return jax.shard_map(one_device, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False)(
        start, inputs
    )
