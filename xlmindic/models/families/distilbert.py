"""DistilBERT (Sanh et al., 2019): BERT with no segments, other names, and a classifier with a ReLU."""

from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import nnx

from xlmindic.config.evaluation import Pooling
from xlmindic.models.config import Compute, EncoderConfig
from xlmindic.models.dropout import dropout, split_key
from xlmindic.models.families import check_supported
from xlmindic.models.families.bert import Bert
from xlmindic.models.layers import Encoder, MlmHead, Norm, PostNormLayer, dense_layer, normal
from xlmindic.models.packing import Inputs, PackedBatch, positions_in
from xlmindic.models.pretrained import Weights

_LAYER = {
    "attention.query": "attention.q_lin",
    "attention.key": "attention.k_lin",
    "attention.value": "attention.v_lin",
    "attention.output": "attention.out_lin",
    "attention_norm": "sa_layer_norm",
    "expand": "ffn.lin1",
    "contract": "ffn.lin2",
    "output_norm": "output_layer_norm",
}


class _Embeddings(nnx.Module):
    def __init__(self, config: EncoderConfig, rngs: nnx.Rngs):
        self.words = normal(rngs, config.vocab_size, config.hidden_size)
        self.positions = normal(rngs, config.max_length, config.hidden_size)
        self.norm, self.rate = Norm(config.hidden_size, config.norm_epsilon), config.dropout

    def __call__(self, inputs: Inputs, key: jax.Array | None) -> jax.Array:
        words = jnp.take(self.words[...], inputs.ids, axis=0, mode="fill")
        positions = jnp.take(self.positions[...], positions_in(inputs.documents), axis=0, mode="fill")
        return dropout(self.norm(words + positions), self.rate, key)


class DistilBert(Bert):
    model_type, title, class_prefix, body = "distilbert", "DistilBERT", "DistilBert", "distilbert"
    classifier_dropout_key = "seq_classif_dropout"
    config_keys: ClassVar = {
        "embedding_size": "dim",
        "output_embedding_size": "dim",
        "vocab_size": "vocab_size",
        "hidden_size": "dim",
        "layers": "n_layers",
        "heads": "n_heads",
        "ffn_size": "hidden_dim",
        "activation": "activation",
        "dropout": "dropout",
        "attention_dropout": "attention_dropout",
        "tied_decoder": "tie_word_embeddings",
        "max_length": "max_position_embeddings",
    }
    pretraining_heads: ClassVar = {
        "pooler": "pre_classifier",
        "mlm.dense": "vocab_transform",
        "mlm.norm": "vocab_layer_norm",
        "mlm.decoder": "vocab_projector.weight",
        "mlm.bias": "vocab_projector.bias",
    }

    def __init__(self, config: EncoderConfig, compute: Compute, rngs: nnx.Rngs):
        layers = [PostNormLayer(config, compute, rngs, drops_attention=False) for _ in range(config.layers)]
        self.encoder = Encoder(config, compute, _Embeddings(config, rngs), layers)
        self.mlm = MlmHead(config, config.activation, rngs)

    def classifier_inputs(
        self,
        weights: Weights,
        batch: PackedBatch,
        pooling: Pooling | None,
        rate: float,
        key: jax.Array | None,
    ) -> jax.Array:
        encoder_key, head_key = split_key(key, 2)
        states = self.encoder.read(batch, pooling, encoder_key)
        return dropout(
            jax.nn.relu(dense_layer(weights, "pooler", states)) if pooling else states, rate, head_key
        )

    @classmethod
    def from_transformers(cls, saved: Mapping[str, Any], source: str) -> EncoderConfig:
        check_supported(saved, source, {}, ["activation"])
        fields = {ours: saved[theirs] for ours, theirs in cls.config_keys.items()}
        return cls.config_class(cls.model_type, **fields, segment_types=0)

    @classmethod
    def layer_names(cls, config: EncoderConfig) -> dict[str, str]:
        return {
            f"layers.{depth}.{ours}": f"transformer.layer.{depth}.{theirs}"
            for depth in range(config.layers)
            for ours, theirs in _LAYER.items()
        }
