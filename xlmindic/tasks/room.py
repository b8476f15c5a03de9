"""How much of a text every arm can read. One spelling takes more tokens than another."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import regex

from xlmindic.tokenizer.base import Tokenizer

# With the space before it. Text that has no spaces is taken in stretches.
_WORD = regex.compile(r"\s*\S{1,24}\p{M}*")


class Reader(NamedTuple):
    tokenizer: Tokenizer
    max_length: int  # tokens, the special ones included
    prompt: str = ""  # that a sentence encoder reads before each text

    def room(self, is_pair: bool) -> int:
        """The tokens that are left for the text."""
        [prompt] = self.tokenizer.encode([self.prompt])
        return self.max_length - len(self.tokenizer.frame(prompt, [] if is_pair else None)[0])


def words_of(text: str) -> list[str]:
    return _WORD.findall(text)


class Room:
    """Counts tokens word by word, as no piece crosses a space."""

    def __init__(self, readers: Sequence[Reader], texts: Sequence[str] = ()):
        """The words of `texts` are counted at once, which is quicker than as they are met."""
        self._readers, self._tokens = readers, {"": [0] * len(readers)}
        self._count({word for text in texts for word in words_of(text)})
        self._for_one = np.array([reader.room(is_pair=False) for reader in readers])
        self._for_two = np.array([reader.room(is_pair=True) for reader in readers])

    def tokens(self, text: str) -> np.ndarray:
        """For each reader."""
        return self._running(words_of(text))[-1]

    def words_that_fit(
        self, texts: Sequence[Sequence[str]], is_pair: bool, beside: np.ndarray | int = 0
    ) -> int:
        """The most words of each text with which all fit, `beside` other tokens. It is at least 1."""
        counts = np.arange(max(map(len, texts)) + 1)
        used = sum(self._running(words)[np.minimum(counts, len(words))] for words in texts)
        fits = (used + beside <= (self._for_two if is_pair else self._for_one)).all(1)
        return max(int(fits.sum()) - 1, 1)

    def cut(self, texts: Sequence[str], beside: np.ndarray | None = None) -> list[str]:
        """The starts of texts that are read together. The longer is cut first."""
        words = list(map(words_of, texts))
        most = self.words_that_fit(
            words, len(texts) > 1 or beside is not None, 0 if beside is None else beside
        )
        return [
            text if len(own) <= most else "".join(own[:most]) for text, own in zip(texts, words, strict=True)
        ]

    def _running(self, words: Sequence[str]) -> np.ndarray:
        """[words + 1, readers]: the tokens of the first so many."""
        self._count(words)
        return np.cumsum([self._tokens[word] for word in ("", *words)], 0)

    def _count(self, words: Iterable[str]) -> None:
        if new := [word for word in words if word not in self._tokens]:
            bare = [word.strip() for word in new]
            counts = (map(len, reader.tokenizer.encode_words(bare)) for reader in self._readers)
            self._tokens.update(zip(new, map(list, zip(*counts, strict=True)), strict=True))
