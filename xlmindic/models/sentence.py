"""A sentence encoder's own vector: its prompt, its pooling, and the modules that follow that."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp

SENTENCE = "sentence"  # as a way of pooling, and before the names of its weights
ACTIVATIONS = {
    "Identity": lambda x: x,
    "Tanh": jnp.tanh,
    "ReLU": jax.nn.relu,
    "GELU": lambda x: jax.nn.gelu(x, approximate=False),
    "Sigmoid": jax.nn.sigmoid,
}


@dataclass(frozen=True)
class Module:
    kind: Literal["dense", "normalise", "truncate"]
    size: int  # of its output
    activation: str = "Identity"


@dataclass(frozen=True)
class SentenceConfig:
    pooling: Literal["mean", "first", "last"]
    max_length: int
    modules: tuple[Module, ...] = ()
    prompts: tuple[tuple[str, str], ...] = ()  # each with its name
    default_prompt: str | None = None

    @classmethod
    def stored(cls, fields: Mapping[str, Any]) -> "SentenceConfig":
        modules = tuple(Module(**each) for each in fields["modules"])
        return cls(**{**fields, "modules": modules, "prompts": tuple(map(tuple, fields["prompts"]))})

    @property
    def prompt(self) -> str:
        return dict(self.prompts).get(self.default_prompt or "", "")

    def size(self, width: int) -> int:
        return self.modules[-1].size if self.modules else width

    def shapes(self, width: int) -> dict[str, tuple[int, ...]]:
        shapes: dict[str, tuple[int, ...]] = {}
        for number, module in enumerate(self.modules):
            if module.kind == "dense":
                shapes[f"{SENTENCE}.{number}.kernel"] = (width, module.size)
                shapes[f"{SENTENCE}.{number}.bias"] = (module.size,)
            width = module.size
        return shapes

    def vectors(self, weights: Mapping[str, Any], pooled: jax.Array) -> jax.Array:
        for number, module in enumerate(self.modules):
            if module.kind == "dense":
                product = jnp.matmul(pooled, weights[f"{SENTENCE}.{number}.kernel"], precision="highest")
                pooled = ACTIVATIONS[module.activation](product + weights[f"{SENTENCE}.{number}.bias"])
            pooled = unit(pooled) if module.kind == "normalise" else pooled[..., : module.size]
        return pooled

    @property
    def classifier_scale(self) -> float:
        """Takes a unit vector's entries to about 1, as a classifier expects. A power of 2 rounds nothing."""
        sizes = [module.size for module in self.modules if module.kind == "normalise"]
        return 2.0 ** round(math.log2(sizes[-1]) / 2) if sizes else 1.0


def unit(vectors: jax.Array) -> jax.Array:
    return vectors * jax.lax.rsqrt(jnp.maximum(jnp.square(vectors).sum(-1, keepdims=True), 1e-24))
