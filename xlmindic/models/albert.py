"""ALBERT (Lan et al., 2020): a factorised embedding, one layer used at every depth, and sentence order."""

import jax
import jax.numpy as jnp
from flax import nnx

from xlmindic.models.config import Compute, EncoderConfig
from xlmindic.models.layers import Dense, Encoder, dropout
from xlmindic.models.masked_lm import MaskedLanguageModel, MlmHead

_ORDER_DROPOUT = 0.1


class Albert(MaskedLanguageModel):
    def __init__(self, config: EncoderConfig, compute: Compute, rngs: nnx.Rngs):
        self.encoder = Encoder(config, compute, rngs, projected=True, shared=True)
        self.mlm = MlmHead(config, rngs)
        self.pooler = Dense(config.hidden_size, config.hidden_size, rngs)
        self.order = Dense(config.hidden_size, 2, rngs)

    def order_logits(self, first_tokens: jax.Array, key: jax.Array | None = None) -> jax.Array:
        """From the hidden states at [CLS]. Class 1 says that the two segments were swapped."""
        pooled = jnp.tanh(self.pooler(first_tokens.astype(jnp.float32)))
        return self.order(dropout(pooled, _ORDER_DROPOUT, key))
