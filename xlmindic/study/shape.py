"""The encoder that an arm's settings and its starting model come to."""

from dataclasses import replace

from xlmindic.config.study import Arm
from xlmindic.core.checksums import fingerprint
from xlmindic.core.errors import XlmindicError
from xlmindic.models.config import Compute, EncoderConfig
from xlmindic.models.families import encoder_config, model_skeleton
from xlmindic.models.pretrained import Pretrained, Weights
from xlmindic.models.sentence import Module, SentenceConfig


def shape_of(arm: Arm, start: Pretrained | None, vocab_size: int) -> EncoderConfig:
    """A student is a sentence encoder. Unless it starts as one, its vector is the mean, of length 1."""
    length = (
        max(arm.pretrain.sequence_length * bool(arm.pretrain.steps), arm.distil.sequence_length)
        if arm.distil
        else arm.pretrain.sequence_length
    )
    if not start:
        config = encoder_config(arm.model, vocab_size, length)
    else:
        config = replace(start.config, vocab_size=vocab_size) if arm.vocabulary else start.config
    if arm.distil and not config.sentence:
        normalised = (Module("normalise", config.hidden_size),)
        return replace(config, sentence=SentenceConfig("mean", config.max_length, normalised))
    return config


def with_first_layers(model: Pretrained, count: int) -> Pretrained:
    if count > model.config.layers:
        raise XlmindicError(
            f"distil.keep_layers is {count}, and {model.name} has {model.config.layers}. Lower it."
        )
    sentence = model.sentence
    if sentence and not count:  # its first token would have seen nothing
        sentence = replace(sentence, pooling="mean")
    config = replace(model.config, layers=count, sentence=sentence)
    dropped = model_skeleton(model.config, Compute()).shapes.keys() - model_skeleton(config, Compute()).shapes

    def read_weights() -> Weights:
        return {name: array for name, array in model.read_weights().items() if name not in dropped}

    return replace(
        model, config=config, identity=fingerprint([model.identity, count]), read_weights=read_weights
    )
