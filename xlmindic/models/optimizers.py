"""AdamW, LAMB and Muon, and the learning rate's schedule."""

import math
import operator
from typing import Any

import jax
import jax.numpy as jnp
import optax

from xlmindic.models.pretrained import Weights

_ADAM_RMS, _MOMENTUM = 0.2, 0.95
_NEWTON_SCHULZ, _NEWTON_SCHULZ_STEPS = (3.4445, -4.775, 2.0315), 5


def linear_schedule(peak: float, warmup_steps: int, steps: int, steady_until: int = 0) -> optax.Schedule:
    """The rate rises from 0 to `peak`, is level until `steady_until`, and falls to 0 again."""
    decay_from = max(warmup_steps, steady_until)
    parts = [
        optax.linear_schedule(0, peak, warmup_steps),
        optax.linear_schedule(peak, 0, steps - decay_from, decay_from - warmup_steps),
    ]
    return optax.join_schedules(parts, [warmup_steps])


def _matrices(weights: Weights) -> dict[str, bool]:
    """Biases and norm scales are neither decayed nor rescaled by LAMB."""
    return {name: not name.endswith(("bias", "scale")) for name in weights}


def _decay_trained(weight_decay: float) -> optax.GradientTransformation:
    """Spares what gets no gradient, such as the positions past the longest row, which would only fade."""

    def decayed(update: jax.Array, weight: jax.Array) -> jax.Array:
        return jnp.where(update == 0, update, update + weight_decay * weight)

    return optax.masked(optax.stateless_with_tree_map(decayed), _matrices)


def _clip(largest_norm: float) -> optax.GradientTransformation:
    """Optax's divides each gradient, for which the compiler makes a pass of its own."""

    def clipped(gradients: Any, _weights: Any) -> Any:
        return optax.tree.scale(jnp.minimum(largest_norm / optax.tree.norm(gradients), 1), gradients)

    return optax.stateless(clipped)


def _word_embeddings(weights: Weights) -> dict[str, bool]:
    return {name: name.endswith("embeddings.words") for name in weights}


def _hidden_matrices(weights: Weights) -> dict[str, bool]:
    """Not embeddings, which the decoder is one of, nor a classifier with two outputs."""
    return {name: name.endswith("kernel") and min(array.shape) > 2 for name, array in weights.items()}


def _orthogonalised(matrix: jax.Array, _weight: jax.Array | None = None) -> jax.Array:
    """Newton-Schulz steps take every singular value near 1 (Jordan et al., 2024).

    The result has the usual size of Adam's updates (Liu et al., 2025), so that one rate serves both. Optax's
    Muon is in its unstable `contrib`, on which checkpoints should not depend.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    a, b, c = _NEWTON_SCHULZ

    def step(_: int, x: jax.Array) -> jax.Array:
        gram = x @ x.T
        return a * x + (b * gram + c * (gram @ gram)) @ x

    unit = jax.lax.fori_loop(0, _NEWTON_SCHULZ_STEPS, step, matrix / (jnp.linalg.norm(matrix) + 1e-12))
    return unit * (_ADAM_RMS * math.sqrt(matrix.shape[1]))


def _muon() -> optax.GradientTransformation:
    momentum = optax.trace(_MOMENTUM, nesterov=True)
    return optax.masked(
        optax.chain(momentum, optax.stateless_with_tree_map(_orthogonalised)), _hidden_matrices
    )


def make_optimizer(
    *,
    learning_rate: float,
    warmup_steps: int,
    steps: int,
    weight_decay: float,
    steady_until: int = 0,
    embedding_learning_rate: float | None = None,
    name: str = "adamw",
    clip_norm: float = 1.0,
    epsilon: float = 1e-6,
    beta2: float = 0.999,
    decays_untrained: bool = True,
) -> optax.GradientTransformation:
    decay = optax.add_decayed_weights(weight_decay, _matrices)
    trust = optax.masked(optax.scale_by_trust_ratio(), _matrices) if name == "lamb" else optax.identity()
    adam, muon = optax.scale_by_adam(b2=beta2, eps=epsilon), optax.identity()
    if name == "muon":
        muon = _muon()
        adam = optax.masked(adam, lambda weights: jax.tree.map(operator.not_, _hidden_matrices(weights)))
    embeddings = optax.identity()
    if embedding_learning_rate:
        embeddings = optax.masked(optax.scale(embedding_learning_rate / learning_rate), _word_embeddings)
    schedule = linear_schedule(learning_rate, warmup_steps, steps, steady_until)
    # A checkpoint stores a stage's state under the stage's name, so names never change and order may.
    return optax.named_chain(
        ("clip", _clip(clip_norm)),
        ("adam", adam),
        ("muon", muon),
        ("decay", decay if decays_untrained else _decay_trained(weight_decay)),
        ("trust", trust),
        ("embeddings", embeddings),
        ("schedule", optax.scale_by_learning_rate(schedule)),
    )
