"""Which Latin letters stand for each character of a word, found by expectation-maximisation."""

from collections.abc import Sequence
from typing import NamedTuple

import numba
import numpy as np

from xlmindic.romanised.automata import END, code_points

LONGEST = 4  # Latin letters for one character
_ROUNDS = 8
# By its length, how readily a spelling is tried. Without it, a vowel's letter may go to the consonant before.
_PRIOR = np.array([0.1, 1, 0.3, 0.03, 0.003])
_RAREST = 1.5  # expected uses of a unit. A rarer one is mostly a slip, or a translation


class Aligned(NamedTuple):
    units: list[tuple[str, str]]  # a character and its spelling, by character. The first stands for END
    sequences: np.ndarray  # of units, with END after each pair
    are_aligned: np.ndarray  # by pair. The others have no sequence


def align(words: Sequence[str], spellings: Sequence[str]) -> Aligned:
    """Each character takes from none to LONGEST letters, in order. Spellings are in ASCII."""
    native, latin = code_points(words), code_points(spellings)
    ends = np.stack([np.flatnonzero(native == END), np.flatnonzero(latin == END)], 1)
    keys, arcs, firsts = _lattices(native, latin, ends)
    sizes = np.diff(ends, axis=0, prepend=-1) - 1
    units = [(chr(key >> 32), (key & 0xFFFFFFFF).to_bytes(4).lstrip(b"\0").decode()) for key in keys.tolist()]
    prior = _PRIOR[[len(spelling) for _, spelling in units]]
    characters, chances = keys >> 32, prior
    for done in range(_ROUNDS):
        uses = _expected_uses(arcs, firsts, sizes, chances)
        uses[uses < _RAREST * (done >= _ROUNDS - 2)] = 0
        chances = uses / np.maximum(np.bincount(characters, uses)[characters], 1e-9) * prior**0.5
    paths, are_aligned = _best_paths(arcs, firsts, sizes, chances)
    _, examples, sequences = np.unique(
        np.r_[keys, END][np.r_[-1, paths]], return_index=True, return_inverse=True
    )
    used = [("", ""), *(units[at] for at in paths[examples[1:] - 1])]
    return Aligned(used, sequences[1:].astype(np.int32), are_aligned)


@numba.njit(cache=True)
def _lattices(native: np.ndarray, latin: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each unit's key; each arc's source, target and unit; and each pair's first arc.

    A pair's node is its count of characters read, times one more than its letters, plus its letters read.
    """
    numbers, firsts = {np.int64(0): 0}, np.zeros(len(ends) + 1, np.int64)
    numbers.clear()
    arcs, count, word_start, start = np.empty((1024, 3), np.int32), 0, 0, 0
    for pair in range(len(ends)):
        size, length = ends[pair, 0] - word_start, ends[pair, 1] - start
        while len(arcs) < count + size * (length + 1) * (LONGEST + 1):
            arcs = np.concatenate((arcs, arcs))
        for at in range(size):
            for read in range(max(0, length - LONGEST * (size - at)), min(length, LONGEST * at) + 1):
                letters = 0
                for more in range(min(LONGEST, length - read) + 1):
                    if more:
                        letters = letters << 8 | latin[start + read + more - 1]
                    key = np.int64(native[word_start + at]) << 32 | letters
                    source = at * (length + 1) + read
                    arcs[count] = source, source + length + 1 + more, numbers.setdefault(key, len(numbers))
                    count += 1
        firsts[pair + 1], word_start, start = count, ends[pair, 0] + 1, ends[pair, 1] + 1
    return np.array(list(numbers.keys())), arcs[:count], firsts


@numba.njit(cache=True)
def _expected_uses(
    arcs: np.ndarray, firsts: np.ndarray, sizes: np.ndarray, chances: np.ndarray
) -> np.ndarray:
    uses = np.zeros(len(chances))
    for pair in range(len(sizes)):
        nodes = (sizes[pair, 0] + 1) * (sizes[pair, 1] + 1)
        forward, backward = np.zeros(nodes), np.zeros(nodes)
        forward[0] = backward[-1] = 1
        for arc in range(firsts[pair], firsts[pair + 1]):
            forward[arcs[arc, 1]] += forward[arcs[arc, 0]] * chances[arcs[arc, 2]]
        if forward[-1] == 0:
            continue
        for arc in range(firsts[pair + 1] - 1, firsts[pair] - 1, -1):
            onward = backward[arcs[arc, 1]] * chances[arcs[arc, 2]]
            backward[arcs[arc, 0]] += onward
            uses[arcs[arc, 2]] += forward[arcs[arc, 0]] * onward / forward[-1]
    return uses


@numba.njit(cache=True)
def _best_paths(
    arcs: np.ndarray, firsts: np.ndarray, sizes: np.ndarray, chances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Units, with -1 after each pair that has a path."""
    paths, count = np.full(sizes[:, 0].sum() + len(sizes), -1), 0
    are_aligned = np.zeros(len(sizes), np.bool_)
    for pair in range(len(sizes)):
        nodes = (sizes[pair, 0] + 1) * (sizes[pair, 1] + 1)
        best, last_arcs = np.zeros(nodes), np.zeros(nodes, np.int64)
        best[0] = 1
        for arc in range(firsts[pair], firsts[pair + 1]):
            chance = best[arcs[arc, 0]] * chances[arcs[arc, 2]]
            if chance > best[arcs[arc, 1]]:
                best[arcs[arc, 1]], last_arcs[arcs[arc, 1]] = chance, arc
        if best[-1] > 0:
            node, are_aligned[pair] = nodes - 1, True
            for at in range(sizes[pair, 0] - 1, -1, -1):
                node, paths[count + at] = arcs[last_arcs[node], 0], arcs[last_arcs[node], 2]
            count += sizes[pair, 0] + 1
    return paths[:count], are_aligned
