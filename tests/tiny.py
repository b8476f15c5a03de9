"""Small random models for tests."""

import zlib

import jax
import numpy as np

from xlmindic.models.build import model_skeleton
from xlmindic.models.config import Compute, EncoderConfig
from xlmindic.models.pretrained import Pretrained
from xlmindic.tokenizer.base import SpecialIds, Tokenizer


class HashTokenizer(Tokenizer):
    """Cuts each word into pieces of three characters. Odd ids begin a word."""

    special = SpecialIds(pad=0, unk=1, cls=2, sep=3, mask=4)

    def __init__(self, size=206):
        self.size = size

    @property
    def pieces(self):
        return [f"▁{number}" if number % 2 else str(number) for number in range(self.size)]

    @property
    def identity(self):
        return {"hash": self.size}

    def encode(self, texts):
        return [
            [
                6 + zlib.crc32(word[at : at + 3].encode()) % (self.size // 2 - 3) * 2 + (at == 0)
                for word in text.split()
                for at in range(0, len(word), 3)
            ]
            for text in texts
        ]

    def word_starts(self):
        return (np.arange(self.size) % 2 == 1) & (np.arange(self.size) > 5)


def tiny_config(family="albert", **changes):
    embedding = 16 if family in ("albert", "rembert") else 32
    shape = {
        "family": family,
        "vocab_size": 206,
        "embedding_size": embedding,
        "output_embedding_size": 24 if family == "rembert" else embedding,
        "hidden_size": 32,
        "layers": 2,
        "heads": 2,
        "ffn_size": 64,
        "max_length": 64,
        "activation": "gelu_new" if family == "albert" else "gelu",
        "tied_decoder": family != "rembert",
    }
    if family.endswith("roberta"):
        shape |= {"position_offset": 1, "segment_types": 1, "norm_epsilon": 1e-5}
    return EncoderConfig(**shape | changes)


def random_weights(config, seed=0, std=0.1):
    """No weight is at a value, such as a bias of 0, that would hide its misuse."""
    random = np.random.default_rng(seed)
    return {
        name: (random.normal(size=shape) * std + name.endswith("scale")).astype(np.float32)
        for name, shape in model_skeleton(config, Compute()).shapes.items()
    }


def tiny_pretrained(family="albert", tokenizer=None, seed=0, name="tiny", **changes):
    tokenizer = tokenizer or HashTokenizer()
    config = tiny_config(family, vocab_size=tokenizer.vocab_size, **changes)
    weights = jax.device_get(random_weights(config, seed))
    return Pretrained(name, config, tokenizer, f"{config}{seed}", lambda: weights, pretrain_seed=seed)
