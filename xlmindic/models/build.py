"""From a config to a model of its family."""

import functools

from flax import nnx

from xlmindic.config.training import ModelConfig
from xlmindic.models.albert import Albert
from xlmindic.models.bert import Bert
from xlmindic.models.config import Compute, EncoderConfig
from xlmindic.models.masked_lm import MaskedLanguageModel
from xlmindic.models.rembert import RemBert
from xlmindic.models.weights import Skeleton


def build_model(config: EncoderConfig, compute: Compute, rngs: nnx.Rngs) -> MaskedLanguageModel:
    if config.family == "albert":
        return Albert(config, compute, rngs)
    return (RemBert if config.family == "rembert" else Bert)(config, compute, rngs)


@functools.cache
def model_skeleton(config: EncoderConfig, compute: Compute) -> Skeleton[MaskedLanguageModel]:
    return Skeleton(functools.partial(build_model, config, compute))


def encoder_config(model: ModelConfig, vocab_size: int, sequence_length: int) -> EncoderConfig:
    """The encoder that a study's [model] table describes."""
    albert = model.family == "albert"
    return EncoderConfig(
        family=model.family,
        vocab_size=vocab_size,
        embedding_size=model.embedding_size,
        output_embedding_size=model.embedding_size
        if albert
        else model.output_embedding_size or model.hidden_size,
        hidden_size=model.hidden_size,
        layers=model.layers,
        heads=model.head_count,
        ffn_size=model.ffn_size or 4 * model.hidden_size,
        max_length=model.max_length or sequence_length,
        activation="gelu_new" if albert else "gelu",
        dropout=model.dropout,
        attention_dropout=model.dropout,
        tied_decoder=albert,
    )
