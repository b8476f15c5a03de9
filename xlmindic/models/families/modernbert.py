"""ModernBERT (Warner et al., 2024) and mmBERT (Marone et al., 2025).

Pre-norm layers with no biases, rotary positions, gated feed-forward layers, and attention that is local in
most layers and global in the rest.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from xlmindic.config.evaluation import Pooling
from xlmindic.config.training import ModelConfig
from xlmindic.core.errors import XlmindicError
from xlmindic.models.attention import attend
from xlmindic.models.config import Compute, EncoderConfig
from xlmindic.models.dropout import dropout, split_key
from xlmindic.models.families import MaskedLanguageModel, check_supported, with_embeddings_of_hidden_size
from xlmindic.models.layers import INIT_STD, Decoder, Dense, Encoder, Layer, Norm, activate, normal
from xlmindic.models.packing import Inputs, PackedBatch
from xlmindic.models.pretrained import Weights
from xlmindic.models.products import select

_VECTORS_STD = 0.3
_PUBLISHED = {
    "attention": ("global", "local", "local"),
    "window": 64,
    "global_theta": 160_000.0,
    "local_theta": 10_000.0,
    "embedding_dropout": 0.0,
    "head_activation": "gelu",
}
_LAYER_TYPES = {"global": "full_attention", "local": "sliding_attention"}
_ONLY_VALUE = {
    **dict.fromkeys(("norm_bias", "attention_bias", "mlp_bias", "classifier_bias", "causal_mask"), False),
    "decoder_bias": True,
    "rope_scaling": None,
}
_CONFIG_KEYS = {
    "embedding_size": "hidden_size",
    "output_embedding_size": "hidden_size",
    "vocab_size": "vocab_size",
    "hidden_size": "hidden_size",
    "layers": "num_hidden_layers",
    "heads": "num_attention_heads",
    "ffn_size": "intermediate_size",
    "max_length": "max_position_embeddings",
    "activation": "hidden_activation",
    "head_activation": "classifier_activation",
    "norm_epsilon": "norm_eps",
    "dropout": "mlp_dropout",
    "attention_dropout": "attention_dropout",
    "embedding_dropout": "embedding_dropout",
    "tied_decoder": "tie_word_embeddings",
}
_LAYER = {
    "attention_norm": "attn_norm",
    "query_key_value": "attn.Wqkv",
    "attention_output": "attn.Wo",
    "ffn_norm": "mlp_norm",
    "expand": "mlp.Wi",
    "contract": "mlp.Wo",
}


@dataclass(frozen=True)
class ModernBertConfig(EncoderConfig):
    attention: tuple[str, ...] = ("global", "local", "local")  # repeated through the layers
    window: int = 64  # tokens on each side, in a local layer
    global_theta: float = 160_000.0
    local_theta: float = 10_000.0
    embedding_dropout: float = 0.0
    head_activation: str = "gelu"

    @property
    def identity(self) -> dict[str, Any]:
        """Its own fields count where they depart from the published model."""
        return dict(field for field in super().identity.items() if field not in _PUBLISHED.items())

    def __post_init__(self) -> None:
        if not self.layers:
            raise XlmindicError(
                "transformers cannot load a ModernBERT with no layers. Give it one, or use a BERT."
            )
        # One spelling, whether it came from a study, from JSON or from transformers.
        kinds = tuple(self.attention[depth % len(self.attention)] for depth in range(self.layers))
        object.__setattr__(self, "attention", kinds)
        if self.head_size % 2:
            raise XlmindicError(
                f"Rotary positions need heads of an even size, and {self.heads} heads in a width of "
                f"{self.hidden_size} are odd. Change one of the two."
            )

    @property
    def windows(self) -> tuple[int | None, ...]:
        return tuple(self.window if kind == "local" else None for kind in sorted(set(self.attention)))


def rotate(x: jax.Array, theta: float) -> jax.Array:
    """Rotary positions (Su et al., 2021) on [batch, length, heads, size].

    Scores depend only on distances, so a text may lie anywhere in its row.
    """
    half = x.shape[-1] // 2
    angles = np.arange(x.shape[1])[:, None, None] * theta ** -(np.arange(half) / half)
    cos, sin = np.float32(np.cos(angles)), np.float32(np.sin(angles))
    first, second = jnp.split(x.astype(jnp.float32), 2, -1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1).astype(x.dtype)


def _norm(config: ModernBertConfig) -> Norm:
    return Norm(config.hidden_size, config.norm_epsilon, has_bias=False)


class WordEmbeddings(nnx.Module):
    def __init__(self, config: ModernBertConfig, rngs: nnx.Rngs):
        self.words, self.norm = normal(rngs, config.vocab_size, config.hidden_size), _norm(config)
        self.rate = config.embedding_dropout

    def __call__(self, inputs: Inputs, key: jax.Array | None) -> jax.Array:
        return dropout(self.norm(jnp.take(self.words[...], inputs.ids, axis=0, mode="fill")), self.rate, key)


class PreNormLayer(Layer):
    def __init__(self, config: ModernBertConfig, compute: Compute, depth: int, rngs: nnx.Rngs):
        size, is_local = config.hidden_size, config.attention[depth] == "local"
        self.attention_norm = _norm(config) if depth else None  # the embeddings have just been through one
        self.query_key_value = Dense(size, 3 * size, rngs, has_bias=False)
        self.attention_output = Dense(size, size, rngs, has_bias=False)
        self.ffn_norm = _norm(config)
        self.expand = Dense(size, 2 * config.ffn_size, rngs, has_bias=False)
        self.contract = Dense(config.ffn_size, size, rngs, has_bias=False)
        self.config, self.window = config, config.window if is_local else None
        self.theta, self.kernel = config.local_theta if is_local else config.global_theta, compute.kernel

    def at_positions(
        self, x: jax.Array, documents: jax.Array, key: jax.Array | None, positions: jax.Array | None
    ) -> jax.Array:
        config, rate = self.config, self.config.attention_dropout
        weights_key, attention_key, ffn_key = split_key(key, 3)
        fused = self.query_key_value(x if self.attention_norm is None else self.attention_norm(x))
        queries, keys, values = (
            part.reshape(*documents.shape, config.heads, -1) for part in jnp.split(fused, 3, -1)
        )
        queries, keys = rotate(queries, self.theta), rotate(keys, self.theta)
        if positions is not None:
            queries = select(queries.reshape(x.shape), positions).reshape(*positions.shape, config.heads, -1)
            x = select(x, positions)
        mixed = attend(
            queries, keys, values, documents, self.window, rate, weights_key, self.kernel, positions
        )
        x += dropout(self.attention_output(mixed.reshape(x.shape)), rate, attention_key)
        signal, gate = jnp.split(self.expand(self.ffn_norm(x)), 2, -1)
        return x + self.contract(dropout(activate(config.activation, signal) * gate, config.dropout, ffn_key))


class Transform(nnx.Module):
    """Comes before the decoder in pretraining, and goes on to come before a task's classifier."""

    def __init__(self, config: ModernBertConfig, rngs: nnx.Rngs):
        self.dense = Dense(config.hidden_size, config.hidden_size, rngs, has_bias=False)
        self.norm, self.activation = _norm(config), config.head_activation

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.norm(activate(self.activation, self.dense(x)))


class ModernBert(MaskedLanguageModel):
    model_type, title, class_prefix, body = "modernbert", "ModernBERT (with mmBERT)", "ModernBert", "model"
    config_class = ModernBertConfig
    study_keys = ("attention", "window", "global_theta", "local_theta")
    derived_keys = (
        "layer_types", "rope_parameters",
        "global_attn_every_n_layers", "global_rope_theta", "local_rope_theta",
    )  # fmt: skip
    mean_pooling: ClassVar = {"classifier_pooling": "mean"}

    def __init__(self, config: ModernBertConfig, compute: Compute, rngs: nnx.Rngs):
        layers = [PreNormLayer(config, compute, depth, rngs) for depth in range(config.layers)]
        self.encoder = Encoder(config, compute, WordEmbeddings(config, rngs), layers, None, _norm(config))
        self.transform, self.mlm = Transform(config, rngs), Decoder(config, rngs)

    def mlm_inputs(self, hidden: jax.Array) -> jax.Array:
        return self.transform(hidden)

    def classifier_inputs(
        self,
        weights: Weights,
        batch: PackedBatch,
        pooling: Pooling | None,
        rate: float,
        key: jax.Array | None,
    ) -> jax.Array:
        encoder_key, head_key = split_key(key, 2)
        return dropout(self.transform(self.encoder.read(batch, pooling, encoder_key)), rate, head_key)

    @classmethod
    def head_shapes(cls, config: EncoderConfig, pools: bool) -> dict[str, tuple[int, ...]]:
        size = config.hidden_size
        return {"transform.dense.kernel": (size, size), "transform.norm.scale": (size,)}

    @classmethod
    def shape_defaults(cls, width: int) -> dict[str, Any]:
        own = {key: getattr(ModernBertConfig, key) for key in cls.study_keys}
        return super().shape_defaults(width) | {"ffn_size": 3 * width // 2} | own

    @classmethod
    def from_study(cls, model: ModelConfig, **shape: Any) -> EncoderConfig:
        shape = with_embeddings_of_hidden_size(cls, model, shape)
        return ModernBertConfig(**shape, segment_types=0, norm_epsilon=1e-5, embedding_dropout=model.dropout)

    @classmethod
    def from_transformers(cls, saved: Mapping[str, Any], source: str) -> EncoderConfig:
        check_supported(saved, source, _ONLY_VALUE, ("hidden_activation", "classifier_activation"))
        fields = {ours: saved[theirs] for ours, theirs in _CONFIG_KEYS.items()}
        fields |= {f"{kind}_theta": _theta(saved, kind, source) for kind in _LAYER_TYPES}
        attention, window = _attention(saved, source), saved["local_attention"] // 2
        return ModernBertConfig(cls.model_type, **fields, segment_types=0, attention=attention, window=window)

    @classmethod
    def to_transformers(cls, config: EncoderConfig) -> dict[str, Any]:
        assert isinstance(config, ModernBertConfig)
        thetas = {"global": config.global_theta, "local": config.local_theta}
        return {theirs: getattr(config, ours) for ours, theirs in _CONFIG_KEYS.items()} | {
            "local_attention": 2 * config.window,
            "layer_types": [_LAYER_TYPES[kind] for kind in config.attention],
            "rope_parameters": {
                _LAYER_TYPES[kind]: {"rope_type": "default", "rope_theta": theta}
                for kind, theta in thetas.items()
            },
            # For transformers 4. A pattern that has no period gets 0, which it refuses and cannot misread.
            "global_attn_every_n_layers": _period(config.attention),
            **{f"{kind}_rope_theta": theta for kind, theta in thetas.items()},
        }

    @classmethod
    def weight_names(cls, config: EncoderConfig) -> dict[str, str]:
        layers = {
            f"encoder.layers.{depth}.{ours}": f"model.layers.{depth}.{theirs}"
            for depth in range(config.layers)
            for ours, theirs in _LAYER.items()
        }
        return layers | {
            "encoder.embeddings.words": "model.embeddings.tok_embeddings.weight",
            "encoder.embeddings.norm": "model.embeddings.norm",
            "encoder.final_norm": "model.final_norm",
            "transform.dense": "head.dense",
            "transform.norm": "head.norm",
            "mlm.decoder": "decoder.weight",
            "mlm.bias": "decoder.bias",
        }

    @classmethod
    def head_names(cls, transformers_class: str) -> dict[str, str]:
        return {"classifier": "classifier"}  # for question answering too

    @classmethod
    def multiply_adds(cls, config: EncoderConfig, tokens: int, targets: int) -> int:
        assert isinstance(config, ModernBertConfig)
        hidden, near = config.hidden_size, min(2 * config.window + 1, tokens)
        seen = sum(near if kind == "local" else tokens for kind in config.attention)
        encoder = hidden * (config.layers * (4 * hidden + 3 * config.ffn_size) + 2 * seen)
        return tokens * encoder + targets * hidden * (hidden + config.vocab_size)

    @classmethod
    def start_as_published(cls, weights: Weights, config: EncoderConfig) -> None:
        """What adds to the residual stream starts smaller in a deeper model."""
        for name in weights:
            if name.endswith(("attention_output.kernel", "contract.kernel", "transform.dense.kernel")):
                weights[name] /= math.sqrt(2 * config.layers)

    @classmethod
    def start_fast(cls, weights: Weights, config: EncoderConfig) -> None:
        """Logits start with a spread near one half, whatever the width."""
        weights["encoder.embeddings.words"] *= 0.55 / (INIT_STD * math.sqrt(config.hidden_size))

    @classmethod
    def start_from_vectors(cls, weights: Weights, config: EncoderConfig) -> None:
        """The embeddings are large enough to outlast the first updates, and logits have a spread near 1."""
        weights["encoder.embeddings.words"] *= _VECTORS_STD / INIT_STD
        weights["transform.norm.scale"] /= _VECTORS_STD * math.sqrt(config.hidden_size)


def _period(attention: Sequence[str]) -> int:
    is_global = [kind == "global" for kind in attention]
    periods = range(1, len(attention) + 1)
    return next((n for n in periods if is_global == [depth % n == 0 for depth in range(len(attention))]), 0)


def _attention(saved: Mapping[str, Any], source: str) -> tuple[str, ...]:
    """transformers 5 lists the layers' types, and earlier versions give a period."""
    if not (listed := saved.get("layer_types")):
        if type(period := saved.get("global_attn_every_n_layers", 3)) is not int or period < 1:
            raise XlmindicError(f"{source} has global_attn_every_n_layers = {period!r}. Correct it.")
        return ("global", *["local"] * (min(period, saved["num_hidden_layers"]) - 1))
    kinds = {theirs: ours for ours, theirs in _LAYER_TYPES.items()}
    known = [str(each) in kinds for each in listed] if isinstance(listed, list) else None
    if known != [True] * saved["num_hidden_layers"]:
        raise XlmindicError(f"{source}: layer_types needs {' or '.join(kinds)} for each layer. Correct it.")
    return tuple(kinds[each] for each in listed)


def _theta(saved: Mapping[str, Any], kind: str, source: str) -> float:
    rope = saved.get("rope_parameters") or {}
    rope = (rope.get(_LAYER_TYPES[kind]) or {}) if isinstance(rope, dict) else rope
    if not isinstance(rope, dict) or rope.get("rope_type", "default") != "default":
        raise XlmindicError(f"{source} scales its rotary positions. Only the default rope_type is supported.")
    usual = getattr(ModernBertConfig, f"{kind}_theta")
    theta = rope.get("rope_theta", saved.get(f"{kind}_rope_theta", usual))
    if type(theta) not in (int, float) or not 1 <= theta < 1e12:
        raise XlmindicError(f"{source} has {theta!r} for its {kind} rope theta. Give a number from 1 up.")
    return float(theta)
