"""From a config to a model of its family."""

import functools

from flax import nnx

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
