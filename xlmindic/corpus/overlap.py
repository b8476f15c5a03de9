"""Find documents that repeat a passage of the evaluation data."""

import itertools
from collections.abc import Iterable

import numpy as np
import regex

from xlmindic.text.normalise import normalise

RUN_LENGTH = 8
_WORD = regex.compile(r"[^\s\p{P}\p{S}]+")
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Overlap:
    """Holds a 64-bit hash of every run of eight words in the passages. Case and punctuation are ignored."""

    def __init__(self, passages: Iterable[str]) -> None:
        self._ids: dict[str, int] = {}
        runs = [np.empty(0, np.uint64)]
        for passage in passages:
            if len(words := _words(normalise(passage))) >= RUN_LENGTH:
                runs.append(_hash_runs([self._ids.setdefault(word, len(self._ids) + 1) for word in words]))
        self._runs = np.unique(np.concatenate(runs))

    def __len__(self) -> int:
        return len(self._runs)

    def found_in(self, normalised: str) -> bool:
        if not len(self) or len(words := _words(normalised)) < RUN_LENGTH:
            return False
        runs = _hash_runs(map(self._ids.get, words, itertools.repeat(0)))
        return bool((self._runs.take(self._runs.searchsorted(runs), mode="clip") == runs).any())


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def _hash_runs(ids: Iterable[int]) -> np.ndarray:
    words = np.fromiter(ids, np.uint64)
    hashes = np.zeros(len(words) - RUN_LENGTH + 1, np.uint64)
    for offset in range(RUN_LENGTH):
        hashes = (hashes ^ (hashes >> np.uint64(29)) ^ words[offset : offset + len(hashes)]) * _MULTIPLIER
    return hashes
