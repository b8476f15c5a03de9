"""AdamW or LAMB, with clipping, linear warm-up and linear decay."""

from typing import Any

import jax.numpy as jnp
import optax

from xlmindic.models.weights import Weights


def linear_schedule(peak: float, warmup_steps: int, steps: int) -> optax.Schedule:
    """From 0 up to `peak` and down to 0 again, as transformers' linear schedule goes."""

    def rate(step: Any) -> Any:
        falling = jnp.maximum(steps - step, 0) / max(steps - warmup_steps, 1)
        return peak * jnp.where(step < warmup_steps, step / max(warmup_steps, 1), falling)

    return rate


def _matrices(weights: Weights) -> dict[str, bool]:
    """Biases and norm scales are neither decayed nor rescaled by LAMB."""
    return {name: not name.endswith(("bias", "scale")) for name in weights}


def make_optimizer(
    *,
    learning_rate: float,
    warmup_steps: int,
    steps: int,
    weight_decay: float,
    name: str = "adamw",
    clip_norm: float = 1.0,
    epsilon: float = 1e-6,
    beta2: float = 0.999,
) -> optax.GradientTransformation:
    return optax.chain(
        optax.clip_by_global_norm(clip_norm),
        optax.scale_by_adam(b2=beta2, eps=epsilon),
        optax.add_decayed_weights(weight_decay, _matrices),
        optax.masked(optax.scale_by_trust_ratio(), _matrices) if name == "lamb" else optax.identity(),
        optax.scale_by_learning_rate(linear_schedule(learning_rate, warmup_steps, steps)),
    )
