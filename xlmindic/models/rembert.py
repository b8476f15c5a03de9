"""RemBERT (Chung et al., 2021): a small input embedding, and a large output embedding of its own."""

from flax import nnx

from xlmindic.models.config import Compute, EncoderConfig
from xlmindic.models.layers import Encoder
from xlmindic.models.masked_lm import MaskedLanguageModel, MlmHead


class RemBert(MaskedLanguageModel):
    def __init__(self, config: EncoderConfig, compute: Compute, rngs: nnx.Rngs):
        self.encoder = Encoder(config, compute, rngs, projected=True, shared=False)
        self.mlm = MlmHead(config, rngs)
