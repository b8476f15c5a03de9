"""Small random models for tests."""

import zlib

import jax
import numpy as np

from xlmindic.models.config import Compute, EncoderConfig
from xlmindic.models.families import model_skeleton
from xlmindic.models.families.modernbert import ModernBertConfig
from xlmindic.models.packing import Inputs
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
    if family == "modernbert":
        shape |= {"layers": 3, "segment_types": 0, "norm_epsilon": 1e-5, "attention": ("global", "local")}
        return ModernBertConfig(**shape | {"window": 3, "local_theta": 30.0, "global_theta": 500.0} | changes)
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


def pad_inputs(framed, length, config):
    """A row for each result of `Tokenizer.frame`, as transformers would have it."""
    inputs = Inputs(*np.zeros((3, len(framed), length), np.int32))
    for row, (ids, segments) in enumerate(framed):
        inputs.ids[row, : len(ids)], inputs.documents[row, : len(ids)] = ids, 1
        inputs.segments[row, : len(ids)] = segments if config.segment_types > 1 else 0
    return inputs


def torch_twin(config, weights, auto_class):
    """The same model in transformers. Its tied weights are the only ones that ours need not name."""
    import torch
    import transformers

    from xlmindic.hub.export import transformers_config
    from xlmindic.hub.weights import to_transformers

    saved = transformers_config(config, HashTokenizer.special)
    model = getattr(transformers, auto_class).from_config(transformers.AutoConfig.for_model(**saved)).eval()
    state = {name: torch.tensor(array) for name, array in to_transformers(weights, config).items()}
    missing, unexpected = model.load_state_dict(state, strict=False)
    assert all("decoder" in name for name in missing), missing
    assert not unexpected or unexpected == ["cls.predictions.bias"], unexpected
    return model


def write_shards(folder, documents, vocab_size=206, shard_size=50):
    """`documents` holds lists of ids by language. They serve as both splits."""
    from xlmindic.core.files import write_bytes
    from xlmindic.corpus import shards

    records = {}
    for code, texts in documents.items():
        own = []
        for at in range(0, len(texts), shard_size):
            part = texts[at : at + shard_size]
            ids = np.concatenate(part).astype(shards.token_type(vocab_size))
            write_bytes(folder / code / f"{at}.tokens", ids.tobytes())
            write_bytes(folder / code / f"{at}.ends", np.cumsum([len(text) for text in part]).tobytes())
            sizes = {"n_tokens": len(ids), "n_documents": len(part), "n_characters": 4 * len(ids)}
            own.append({"name": str(at), **sizes})
        counts = np.bincount(np.concatenate(texts), minlength=vocab_size)
        write_bytes(folder / code / shards.UNIGRAMS, counts.astype(shards.INT64).tobytes())
        records[code] = {"train": own, "held_out": own}
    content = {"vocab_size": vocab_size, "languages": records}
    shards.TokenCorpus.record(folder).write(**content)
    return shards.TokenCorpus.open(folder)


def product_precisions(lowered):
    """The (widest operand type, precision) of each matrix product in a lowered program."""
    products = [line for line in lowered.as_text().splitlines() if "stablehlo.dot_general" in line]
    return {
        (
            "f32" if "f32>" in line.rpartition(" : ")[2].partition("->")[0] else "bf16",
            "HIGHEST" if "precision = [HIGHEST, HIGHEST]" in line else "DEFAULT",
        )
        for line in products
    }


def once(lines):
    """As a tokenizer's sample in which no line is repeated."""
    return ((line, 1) for line in lines)
