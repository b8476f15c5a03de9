"""The text that every arm's tokenizer is trained on."""

import math
import random
import re
from collections.abc import Iterator

import numpy as np

from xlmindic.config.corpus import TokenizerConfig
from xlmindic.corpus.clean import CleanCorpus
from xlmindic.corpus.sampling import language_shares

_MIN_PARTS = 32
# A long line is cut, at a space where there is one, so that it is not sampled all or nothing.
_LINE = re.compile(r"\S.{0,499}(?!\S)|\S{500}")


def tokenizer_sample(clean: CleanCorpus, config: TokenizerConfig) -> Iterator[str]:
    """Lines of training text, each language in its share. One with too little text is repeated."""
    sizes = clean.sizes()
    total = min(config.sample_characters, sum(sizes.values()))
    for language, share in language_shares(sizes, config.temperature).items():
        yield from _sample(clean, language, rate=share * total / sizes[language])


def _sample(clean: CleanCorpus, language: str, rate: float) -> Iterator[str]:
    """Reads only some parts, spread evenly over the language's text."""
    characters = np.array(clean.counts[language].part_characters)
    wanted = min(len(characters), max(_MIN_PARTS, math.ceil(2 * rate * len(characters))))
    parts = np.arange(wanted) * len(characters) // wanted
    rate *= int(characters.sum()) / int(characters[parts].sum())
    chance = random.Random(language)
    for document in clean.documents(language, "train", parts.tolist()):
        for line in _LINE.findall(document):
            yield from [line] * int(rate + chance.random())
