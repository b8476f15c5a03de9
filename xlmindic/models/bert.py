"""BERT, and with it RoBERTa, XLM-R and MiniLM, which differ from it only in their configs."""

from flax import nnx

from xlmindic.models.config import Compute, EncoderConfig
from xlmindic.models.layers import Encoder
from xlmindic.models.masked_lm import MaskedLanguageModel, MlmHead


class Bert(MaskedLanguageModel):
    def __init__(self, config: EncoderConfig, compute: Compute, rngs: nnx.Rngs):
        self.encoder = Encoder(config, compute, rngs, projected=False, shared=False)
        self.mlm = MlmHead(config, rngs)
