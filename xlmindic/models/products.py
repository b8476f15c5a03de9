"""Matrix products in the precision of their operands, on every device."""

from typing import Any

import jax
import jax.numpy as jnp

_LONGEST_SELECTED = 512


def precision_of(*operands: Any) -> jax.lax.Precision | None:
    """Left to itself, a TPU rounds float32 operands to bfloat16, and a GPU to TF32. Gradients follow this."""
    return jax.lax.Precision.HIGHEST if jnp.result_type(*operands) == jnp.float32 else None


def matmul(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.matmul(a, b, precision=precision_of(a, b))


def einsum(subscripts: str, a: jax.Array, b: jax.Array, **options: Any) -> jax.Array:
    return jnp.einsum(subscripts, a, b, precision=precision_of(a, b), **options)


def project(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """A dense layer's product, in the precision of `x`."""
    return (_matrix_product if x.ndim == 2 else matmul)(x, kernel.astype(x.dtype))


@jax.custom_vjp
def _matrix_product(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return matmul(x, kernel)


def _product_gradients(operands: tuple[jax.Array, jax.Array], cotangent: jax.Array) -> Any:
    """A CPU's fast products take no transposed left operand, so there it is transposed in memory."""
    x, kernel = operands
    turned = jax.lax.platform_dependent(
        x, cpu=lambda x: jax.lax.optimization_barrier(x.T), default=jnp.transpose
    )
    return matmul(cotangent, kernel.T), matmul(turned, cotangent)


_matrix_product.defvjp(lambda x, kernel: (matmul(x, kernel), (x, kernel)), _product_gradients)


def select(states: jax.Array, positions: jax.Array) -> jax.Array:
    """The states at `positions`, [groups, count], as [groups × count, width].

    The rows of `states` are laid end to end in as many groups: one for each row, or one for all.
    """
    states = states.reshape(len(positions), -1, states.shape[-1])
    if states.shape[1] > _LONGEST_SELECTED:
        selected = jnp.take_along_axis(states, positions[..., None], 1)
    else:  # a gather is slow on a TPU
        selected = matmul(jax.nn.one_hot(positions, states.shape[1], dtype=states.dtype), states)
    return selected.reshape(-1, states.shape[-1])
