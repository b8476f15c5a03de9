"""The weights that pretraining starts from."""

import numpy as np

from xlmindic.models.build import model_skeleton
from xlmindic.models.config import Compute, EncoderConfig
from xlmindic.models.layers import INIT_STD
from xlmindic.models.weights import Weights


def bert_weights(config: EncoderConfig, seed: int) -> Weights:
    """Drawn on the host, so that they are the same on any mesh and need no compilation."""
    random = np.random.default_rng(seed)

    def draw(name: str, shape: tuple[int, ...]) -> np.ndarray:
        if len(shape) == 1:
            return np.full(shape, name.endswith("scale"), np.float32)
        return random.standard_normal(shape, np.float32) * np.float32(INIT_STD)

    return {
        name: draw(name, shape) for name, shape in sorted(model_skeleton(config, Compute()).shapes.items())
    }


def fast_weights(config: EncoderConfig, seed: int, unigram: np.ndarray) -> Weights:
    """For short runs, which from BERT's weights spend most of their steps learning only word frequencies.

    Positions are sinusoids and each head's keys equal its queries, so attention starts on a token's
    neighbours. The output bias starts at the log of `unigram`, the tokens' probabilities.
    """
    weights = bert_weights(config, seed)
    length, size = weights["encoder.embeddings.positions"].shape
    angles = np.arange(length)[:, None] / 100 ** np.linspace(0, 1, (size + 1) // 2)
    waves = np.concatenate([np.sin(angles), np.cos(angles)], axis=1)[:, :size]
    weights["encoder.embeddings.positions"] = waves * 2 * INIT_STD
    weights["encoder.embeddings.segments"] *= 0.1
    # Unit variance after the projection, as every later layer's input has.
    weights["encoder.projection.kernel"] /= INIT_STD * np.sqrt(size)
    for name in [name for name in weights if name.endswith("attention.query.kernel")]:
        weights[name] *= 0.8 / (INIT_STD * np.sqrt(config.hidden_size))
        weights[name.replace("query", "key")] = weights[name].copy()
    weights["mlm.bias"] = np.log(unigram + 0.01 / len(unigram))
    return {name: array.astype(np.float32) for name, array in weights.items()}
