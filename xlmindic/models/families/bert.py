"""BERT (Devlin et al., 2019), and with it MiniLM. The other post-norm families say how they differ."""

from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import numpy as np
from flax import nnx

from xlmindic.config.training import ModelConfig
from xlmindic.models.config import Compute, EncoderConfig
from xlmindic.models.families import MaskedLanguageModel, check_supported, with_embeddings_of_hidden_size
from xlmindic.models.layers import Dense, Embeddings, Encoder, MlmHead, PostNormLayer
from xlmindic.models.pretrained import Weights

_ONLY_VALUE = {
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "num_hidden_groups": 1,
    "inner_group_num": 1,
}
_LAYER = {
    "attention.query": "attention.self.query",
    "attention.key": "attention.self.key",
    "attention.value": "attention.self.value",
    "attention.output": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "expand": "intermediate.dense",
    "contract": "output.dense",
    "output_norm": "output.LayerNorm",
}


class Bert(MaskedLanguageModel):
    model_type, title, class_prefix, body = "bert", "BERT (with MiniLM)", "Bert", "bert"
    projected: ClassVar[bool] = False  # whether the embeddings have a size of their own
    head_activation: ClassVar[str | None] = None  # the config's by default
    config_keys: ClassVar[dict[str, str]] = {
        "embedding_size": "hidden_size",
        "output_embedding_size": "hidden_size",
        "vocab_size": "vocab_size",
        "hidden_size": "hidden_size",
        "layers": "num_hidden_layers",
        "heads": "num_attention_heads",
        "ffn_size": "intermediate_size",
        "segment_types": "type_vocab_size",
        "activation": "hidden_act",
        "norm_epsilon": "layer_norm_eps",
        "dropout": "hidden_dropout_prob",
        "attention_dropout": "attention_probs_dropout_prob",
        "tied_decoder": "tie_word_embeddings",
        "max_length": "max_position_embeddings",
    }
    pretraining_heads: ClassVar[dict[str, str]] = {
        "pooler": "bert.pooler.dense",
        "mlm.dense": "cls.predictions.transform.dense",
        "mlm.norm": "cls.predictions.transform.LayerNorm",
        "mlm.decoder": "cls.predictions.decoder.weight",
        "mlm.bias": "cls.predictions.bias",
    }

    mlm: MlmHead

    def __init__(self, config: EncoderConfig, compute: Compute, rngs: nnx.Rngs):
        projection = Dense(config.embedding_size, config.hidden_size, rngs) if self.projected else None
        embeddings, layers = Embeddings(config, rngs), self.make_layers(config, compute, rngs)
        self.encoder = Encoder(config, compute, embeddings, layers, projection)
        self.mlm = MlmHead(config, self.head_activation or config.activation, rngs)

    def mlm_inputs(self, hidden: jax.Array) -> jax.Array:
        return self.mlm.transform(hidden)

    @classmethod
    def make_layers(cls, config: EncoderConfig, compute: Compute, rngs: nnx.Rngs) -> list[PostNormLayer]:
        return [PostNormLayer(config, compute, rngs) for _ in range(config.layers)]

    @classmethod
    def from_study(cls, model: ModelConfig, **shape: Any) -> EncoderConfig:
        if not cls.projected:
            shape = with_embeddings_of_hidden_size(cls, model, shape)
        if not model.layers:  # its norm is all but switched off, or every piece would weigh the same
            shape["norm_epsilon"] = 1.0
        return cls.config_class(**shape)

    @classmethod
    def start_as_published(cls, weights: Weights, config: EncoderConfig) -> None:
        """A model with no layers has no use for positions and segments, and never trains them."""
        for name in () if config.layers else ("positions", "segments"):
            weights.get(f"encoder.embeddings.{name}", np.zeros(0)).fill(0)

    @classmethod
    def from_transformers(cls, saved: Mapping[str, Any], source: str) -> EncoderConfig:
        check_supported(saved, source, _ONLY_VALUE, ["hidden_act"])
        fields = {ours: saved[theirs] for ours, theirs in cls.config_keys.items()}
        return cls.config_class(cls.model_type, **fields)

    @classmethod
    def to_transformers(cls, config: EncoderConfig) -> dict[str, Any]:
        saved = {theirs: getattr(config, ours) for ours, theirs in cls.config_keys.items()}
        return saved | {"max_position_embeddings": config.max_length + config.position_offset}

    @classmethod
    def weight_names(cls, config: EncoderConfig) -> dict[str, str]:
        inner = {
            "embeddings.words": "embeddings.word_embeddings.weight",
            "embeddings.positions": "embeddings.position_embeddings.weight",
            "embeddings.segments": "embeddings.token_type_embeddings.weight",
            "embeddings.norm": "embeddings.LayerNorm",
            "projection": "encoder.embedding_hidden_mapping_in",
            **cls.layer_names(config),
        }
        encoder = {f"encoder.{ours}": f"{cls.body}.{theirs}" for ours, theirs in inner.items()}
        return encoder | cls.pretraining_heads

    @classmethod
    def layer_names(cls, config: EncoderConfig) -> dict[str, str]:
        return {
            f"layers.{depth}.{ours}": f"encoder.layer.{depth}.{theirs}"
            for depth in range(config.layers)
            for ours, theirs in _LAYER.items()
        }

    @classmethod
    def multiply_adds(cls, config: EncoderConfig, tokens: int, targets: int) -> int:
        hidden = config.hidden_size
        layer = hidden * (4 * hidden + 2 * config.ffn_size + 2 * tokens)
        encoder = config.layers * layer + cls.projected * config.embedding_size * hidden
        return tokens * encoder + targets * config.output_embedding_size * (hidden + config.vocab_size)
