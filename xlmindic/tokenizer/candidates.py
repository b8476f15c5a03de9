"""The candidate pieces from which Unigram training prunes a vocabulary.

SentencePiece's own search treats scripts unequally: it parts a:i as a change of script, and it compares
UTF-8 bytes, which loses candidates in scripts of several bytes a letter. It also misses a word that is
always followed by a space. This one works on characters, by the same rule for every script.
"""

import collections
from collections.abc import Iterator, Mapping

import numpy as np
import regex

from xlmindic.tokenizer.sentencepiece import WORD_START

# Twice SentencePiece's default, so that it does not bind on the arm whose spelling is longer.
MAX_PIECE_LENGTH = 32
_LETTER = r"[^\p{N}\p{P}\p{Sm}\p{Sc}\p{So}\p{Cc}]"
_SIGN = r"[\p{P}\p{Sm}\p{Sc}\p{So}]"
# No piece crosses from one run to the next. A colon or an apostrophe between letters is part of a spelling.
_RUN = regex.compile(rf"{WORD_START}?(?:{_LETTER}+(?:[:'’]{_LETTER}+)*|\p{{N}}+|{_SIGN}+)")
_CODE_POINT_BITS = 21


def find_candidates(words: Mapping[str, int], limit: int) -> list[tuple[str, int]]:
    """Repeated substrings with their counts: the `limit` that cover the most characters."""
    runs: collections.Counter[str] = collections.Counter()
    for word, count in words.items():
        for run in _RUN.findall(WORD_START + word):
            runs[run] += count
    text = "\0".join(runs) + "\0"
    weights = np.repeat(np.array([*runs.values()], np.int64), [len(run) + 1 for run in runs])
    best = np.empty((0, 3), np.int64)
    for found in _repeats(np.frombuffer(text.encode("utf-32-le"), np.uint32), weights):
        best = np.concatenate([best, found])
        best = best[np.argsort(-best[:, 1] * best[:, 2], kind="stable")[:limit]]
    return [(text[start : start + length], count) for start, length, count in best.tolist()]


def _repeats(codes: np.ndarray, weights: np.ndarray) -> Iterator[np.ndarray]:
    """For each length, rows of (start, length, count). Repeats grow by a character at a time."""
    starts = np.flatnonzero(codes)
    groups = np.zeros(len(starts), np.int64)  # equal where the substrings so far are equal
    shorter = np.zeros((1, 3), np.int64)
    for length in range(1, MAX_PIECE_LENGTH + 1):
        inside = codes[starts + length - 1] > 0
        starts, groups = starts[inside], groups[inside]
        keys, first, groups = np.unique(groups << _CODE_POINT_BITS | codes[starts + length - 1], True, True)
        counts = np.bincount(groups, weights[starts]).astype(np.int64)
        # A substring that always goes on in the same way gives way to the longer one.
        prefixes = keys >> _CODE_POINT_BITS
        shorter[prefixes[counts == shorter[prefixes, 2]], 2] = 0
        yield shorter[(shorter[:, 1] > 1) & (shorter[:, 2] > 1)]
        shorter = np.column_stack([starts[first], np.full(len(keys), length), counts])
        repeated = counts[groups] > 1
        starts, groups = starts[repeated], groups[repeated]
    yield shorter[shorter[:, 2] > 1]
