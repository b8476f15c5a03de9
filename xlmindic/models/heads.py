"""An encoder with a new head for a task. Both give float32 logits, and a key turns dropout on."""

import jax
import jax.numpy as jnp
from flax import nnx

from xlmindic.models.inputs import Inputs
from xlmindic.models.layers import Dense, Encoder, dropout, split_key


class SequenceClassifier(nnx.Module):
    """One label for each row. With one class, it scores a candidate for multiple choice."""

    def __init__(self, encoder: Encoder, classes: int, head_dropout: float, rngs: nnx.Rngs):
        size = encoder.config.hidden_size
        self.encoder = encoder
        self.pooler = Dense(size, size, rngs)
        self.classifier = Dense(size, classes, rngs)
        self.head_dropout = head_dropout

    def __call__(self, inputs: Inputs, key: jax.Array | None = None) -> jax.Array:
        encoder_key, first_key, pooled_key = split_key(key, 3)
        first = self.encoder(inputs, encoder_key)[:, 0].astype(jnp.float32)
        if self.encoder.config.family.endswith("roberta"):
            first = dropout(first, self.head_dropout, first_key)
        return self.classifier(dropout(jnp.tanh(self.pooler(first)), self.head_dropout, pooled_key))


class TokenClassifier(nnx.Module):
    def __init__(self, encoder: Encoder, classes: int, head_dropout: float, rngs: nnx.Rngs):
        self.encoder = encoder
        self.classifier = Dense(encoder.config.hidden_size, classes, rngs)
        self.head_dropout = head_dropout

    def __call__(self, inputs: Inputs, key: jax.Array | None = None) -> jax.Array:
        encoder_key, head_key = split_key(key, 2)
        hidden = self.encoder(inputs, encoder_key).astype(jnp.float32)
        return self.classifier(dropout(hidden, self.head_dropout, head_key))
