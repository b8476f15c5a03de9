"""N-gram models and word lists, as weighted automata that one search can walk."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

END = 0  # the symbol after each sequence
NOWHERE = -1
_START = 2**31 - 1  # the symbol before it
_BITS = 31


class Automaton(NamedTuple):
    """A state's arcs are sorted by symbol. For a symbol that it lacks, it backs off to another state."""

    start: int
    firsts: np.ndarray  # by state, its first arc
    backoff_states: np.ndarray
    backoff_scores: np.ndarray  # every score is a natural logarithm of a probability
    symbols: np.ndarray  # by arc
    scores: np.ndarray
    targets: np.ndarray

    def renumbered(self, numbers: np.ndarray) -> "Automaton":
        """With each symbol replaced by its entry in `numbers`."""
        symbols = np.append(numbers, _START)[np.minimum(self.symbols, len(numbers))].astype(np.int32)
        order = np.lexsort((symbols, np.repeat(np.arange(len(self.firsts) - 1), np.diff(self.firsts))))
        return self._replace(symbols=symbols[order], scores=self.scores[order], targets=self.targets[order])


def code_points(words: Sequence[str]) -> np.ndarray:
    """With END after each word."""
    return np.frombuffer("\0".join([*words, ""]).encode("utf-32-le"), np.int32)


class _Level(NamedTuple):
    """The distinct n-grams of one length. Prefixes and suffixes are numbered among those that are shorter."""

    prefixes: np.ndarray
    suffixes: np.ndarray
    symbols: np.ndarray
    counts: np.ndarray
    are_first: np.ndarray  # in their sequence


def _levels(sequences: np.ndarray, weights: np.ndarray | None, order: int) -> list[_Level]:
    firsts = np.flatnonzero(np.r_[True, sequences[:-1] == END])
    stream = np.insert(sequences, firsts, _START)
    owners = np.cumsum(stream == _START) - 1
    at, ids, levels = np.arange(len(stream)), np.zeros(len(stream), np.int64), list[_Level]()
    while len(at) and len(levels) < order:
        keys = ids[at - 1] << _BITS | stream[at]
        keys, examples, own = np.unique(keys, return_index=True, return_inverse=True)
        counts = np.bincount(own, None if weights is None else weights[owners[at]]).astype(float)
        are_first = stream[at[examples] - len(levels)] == _START
        levels.append(_Level(keys >> _BITS, ids[at[examples]], keys & _START, counts, are_first))
        ids[at] = own
        at = at[stream[at] != END] + 1
    return levels


def kneser_ney(sequences: np.ndarray, order: int, weights: np.ndarray | None = None) -> Automaton:
    """Interpolated, with three discounts for each length (Chen and Goodman, 1998).

    `sequences` are symbols, with END after each. `weights` count each sequence several times.
    """
    levels = _levels(sequences, weights, order)
    uniform = 1 / len(levels[0].symbols)
    shorter, scores, backoffs = np.array([uniform]), [], []
    for level, longer in zip(levels, [*levels[1:], None], strict=True):
        counts = level.counts
        if longer:  # an n-gram counts once for each symbol that it has followed
            counts = np.where(level.are_first, counts, np.bincount(longer.suffixes, minlength=len(counts)))
        counts = counts * (level.symbols != _START)
        taken = _discounts(counts)[np.minimum(counts, 3).astype(int)]
        totals, spared = (np.bincount(level.prefixes, each, len(shorter)) for each in (counts, taken))
        spared = np.divide(spared, totals, out=np.ones(len(totals)), where=totals > 0)
        shorter = (counts - taken) / totals[level.prefixes] + spared[level.prefixes] * shorter[level.suffixes]
        scores.append(np.log(shorter))
        backoffs.append(np.log(spared))
    backoffs[0] += np.log(uniform)  # for a symbol that was never seen
    offsets = np.cumsum([0, 1, *(len(level.symbols) for level in levels)])
    suffixes = [level.suffixes + offset for level, offset in zip(levels, offsets, strict=False)]
    targets = np.r_[1 : offsets[-2], suffixes[-1]]
    return _automaton(levels, np.r_[NOWHERE, *suffixes[:-1]], np.r_[*backoffs], np.r_[*scores], targets)


def _discounts(counts: np.ndarray) -> np.ndarray:
    """For counts of 0, 1, 2 and more."""
    seen = np.bincount(np.minimum(counts, 5).astype(int), minlength=6)[1:5] + 1
    sizes = np.arange(1, 4)
    estimates = sizes - (sizes + 1) * seen[0] / (seen[0] + 2 * seen[1]) * seen[1:] / seen[:-1]
    return np.r_[0, np.clip(estimates, 0.3 * sizes, 0.95 * sizes)]


def word_list(words: Sequence[str], counts: np.ndarray) -> Automaton:
    """It accepts these words alone. A beginning's score is the share of the counts that begin so."""
    levels = _levels(code_points(words), counts, max(map(len, words)) + 2)
    before = [np.array([levels[0].counts.sum()]), *(level.counts for level in levels)]
    scores = np.r_[
        *(np.log(each.counts / own[each.prefixes]) for each, own in zip(levels, before, strict=False))
    ]
    states = len(scores) + 1
    return _automaton(levels, np.full(states, NOWHERE), np.full(states, -np.inf), scores, np.r_[1:states])


def _automaton(
    levels: Sequence[_Level],
    backoff_states: np.ndarray,
    backoff_scores: np.ndarray,
    scores: np.ndarray,
    targets: np.ndarray,
) -> Automaton:
    """The empty history is state 0, and each n-gram's state is its arc's number plus one."""
    offsets = np.cumsum([0, 1, *(len(level.symbols) for level in levels)])
    sources = np.r_[*(level.prefixes + offset for level, offset in zip(levels, offsets, strict=False))]
    return Automaton(
        len(levels[0].symbols),
        np.searchsorted(sources, np.arange(len(backoff_states) + 1)).astype(np.int32),
        backoff_states.astype(np.int32),
        backoff_scores.astype(np.float32),
        np.r_[*(level.symbols for level in levels)].astype(np.int32),
        scores.astype(np.float32),
        targets.astype(np.int32),
    )
