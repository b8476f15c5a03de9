"""ALBERT (Lan et al., 2020): a factorised embedding, one layer used at every depth, and sentence order."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from xlmindic.config.training import ModelConfig
from xlmindic.core.errors import XlmindicError
from xlmindic.models.config import Compute, EncoderConfig
from xlmindic.models.dropout import dropout
from xlmindic.models.families.bert import Bert
from xlmindic.models.layers import INIT_STD, Dense, PostNormLayer
from xlmindic.models.pretrained import Weights

_ORDER_DROPOUT = 0.1
_LAYER = {
    "attention.query": "attention.query",
    "attention.key": "attention.key",
    "attention.value": "attention.value",
    "attention.output": "attention.dense",
    "attention_norm": "attention.LayerNorm",
    "expand": "ffn",
    "contract": "ffn_output",
    "output_norm": "full_layer_layer_norm",
}


class Albert(Bert):
    model_type, title, class_prefix, body = "albert", "ALBERT", "Albert", "albert"
    classifier_dropout_key = "classifier_dropout_prob"
    masking, sentence_order = "ngram", True
    projected = True
    config_keys = Bert.config_keys | dict.fromkeys(
        ("embedding_size", "output_embedding_size"), "embedding_size"
    )
    pretraining_heads: ClassVar = {
        "pooler": "albert.pooler",
        "mlm.dense": "predictions.dense",
        "mlm.norm": "predictions.LayerNorm",
        "mlm.decoder": "predictions.decoder.weight",
        "mlm.bias": "predictions.bias",
        "order": "sop_classifier.classifier",
    }

    def __init__(self, config: EncoderConfig, compute: Compute, rngs: nnx.Rngs):
        super().__init__(config, compute, rngs)
        self.pooler = Dense(config.hidden_size, config.hidden_size, rngs)
        self.order = Dense(config.hidden_size, 2, rngs)

    def order_logits(self, first_tokens: jax.Array, key: jax.Array | None = None) -> jax.Array:
        pooled = jnp.tanh(self.pooler(first_tokens.astype(jnp.float32)))
        return self.order(dropout(pooled, _ORDER_DROPOUT, key))

    @classmethod
    def make_layers(cls, config: EncoderConfig, compute: Compute, rngs: nnx.Rngs) -> list[PostNormLayer]:
        return [PostNormLayer(config, compute, rngs, drops_output=False)]

    @classmethod
    def layer_names(cls, config: EncoderConfig) -> dict[str, str]:
        layer = "encoder.albert_layer_groups.0.albert_layers.0"
        return {f"layers.0.{ours}": f"{layer}.{theirs}" for ours, theirs in _LAYER.items()}

    @classmethod
    def from_study(cls, model: ModelConfig, **shape: Any) -> EncoderConfig:
        if model.output_embedding_size:
            raise XlmindicError("ALBERT's output embedding is its input one. Remove 'output_embedding_size'.")
        shape["output_embedding_size"] = model.embedding_size
        return EncoderConfig(**shape, activation="gelu_new")

    @classmethod
    def start_fast(cls, weights: Weights, config: EncoderConfig) -> None:
        """Attention is scaled to pass its input on, and two heads start on a token's neighbours."""
        weights["encoder.embeddings.segments"] *= 0.1
        # Unit variance after the projection, as every later layer's input has.
        weights["encoder.projection.kernel"] /= INIT_STD * np.sqrt(config.embedding_size)
        for name in weights:
            if name.endswith(("attention.value.kernel", "attention.output.kernel")):
                weights[name] *= 0.7 / (INIT_STD * np.sqrt(config.hidden_size))
        _attend_to_neighbours(weights, config)


def _attend_to_neighbours(weights: Weights, config: EncoderConfig) -> None:
    """Positions become sinusoids in dimensions of their own. A query is then its key, turned by one step.

    At least half of the heads are left alone, so that [CLS] hears the whole text.
    """
    head_size = config.head_size
    count = min(8, config.embedding_size // 8, head_size // 2)
    rates = np.pi / 2 / 30 ** np.linspace(0, 1, count)
    positions = weights["encoder.embeddings.positions"]
    angles = np.arange(len(positions))[:, None] * rates
    positions[:] = 0
    positions[:, : 2 * count] = 2 * INIT_STD * np.concatenate([np.sin(angles), np.cos(angles)], axis=1)
    weights["encoder.embeddings.words"][:, : 2 * count] = 0
    inverse = np.linalg.pinv(weights["encoder.projection.kernel"])
    read_position = inverse[:, : 2 * count] * 0.55 * head_size**0.25
    for head, offset in enumerate([-1, 1][: config.heads // 2]):
        cos, sin = np.diag(np.cos(rates * offset)), np.diag(np.sin(rates * offset))
        columns = slice(head * head_size, head * head_size + 2 * count)
        weights["encoder.layers.0.attention.key.kernel"][:, columns] = read_position
        turned = read_position @ np.block([[cos, -sin], [sin, cos]])
        weights["encoder.layers.0.attention.query.kernel"][:, columns] = turned
