"""Walk the automata, in compiled loops.

The loops share one file because numba's cache notices a change only in the file of the function it stores.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numba
import numpy as np

from xlmindic.romanised.automata import END, NOWHERE, Automaton, code_points

_MOST_SILENT = 2  # units in a row that read nothing, such as a nukta and a virama
_inner = numba.njit(_nrt=False, forceinline=True)
_HYPOTHESIS = np.dtype(
    [
        ("score", "f4"),  # by which it is pruned
        ("pair_score", "f4"),
        ("state", "i4"),
        ("guide_state", "i4"),
        ("parent", "i4"),
        ("unit", "i4"),
        ("output", "i8"),  # a hash of all that it has written
    ]
)


class Transducer(NamedTuple):
    """A pair n-gram model that reads one side of its units, and writes the other."""

    pairs: Automaton
    keys: np.ndarray  # by unit, what it reads. They rise, so the units that read alike are neighbours
    outputs: np.ndarray  # [units, code points], padded with 0
    numbers: np.ndarray  # by unit, its number in the model
    longest: int  # that a unit reads

    @classmethod
    def of(cls, pairs: Automaton, units: Sequence[tuple[str, str]]) -> "Transducer":
        """Each unit is what it reads and what it writes. One that reads several characters reads ASCII."""
        keys = np.array([sum(ord(c) << 8 * at for at, c in enumerate(read[::-1])) for read, _ in units])
        keys[END] = -1
        order = np.argsort(keys, kind="stable")
        outputs = np.array([written for _, written in units])[order, None].view(np.int32)
        longest = max(len(read) for read, _ in units)
        return cls(pairs.renumbered(np.argsort(order)), keys[order], outputs, order.astype(np.int32), longest)


class Beam(NamedTuple):
    size: int  # hypotheses at each place in the word
    width: float  # how far under the best one's score they may be
    guide_weight: float


class Found(NamedTuple):
    """The outputs for several words. Each word's are together, best first."""

    owners: np.ndarray
    outputs: list[str]
    scores: np.ndarray  # of the word and the output together
    units: np.ndarray  # of each output, with END after them


def transduce(transducer: Transducer, guide: Automaton, words: Sequence[str], beam: Beam) -> Found:
    """`guide` scores the first character that each unit writes, unless its weight is 0."""
    owners, units, scores = _transduce(transducer, guide, code_points(words), beam)
    written = transducer.outputs[units]
    is_kept = written != 0
    is_kept[units == END, 0] = True
    outputs = written[is_kept].tobytes().decode("utf-32-le").split("\0")[:-1]
    return Found(owners, outputs, scores, transducer.numbers[units])


@_inner
def _first_arc(automaton: Automaton, state: int, symbol: int) -> int:
    """Of the state's arcs, the first whose symbol is not below this one."""
    low, high = automaton.firsts[state], automaton.firsts[state + 1]
    while low < high:
        middle = (low + high) >> 1
        if automaton.symbols[middle] < symbol:
            low = middle + 1
        else:
            high = middle
    return low


@_inner
def _step(automaton: Automaton, state: int, symbol: int) -> tuple[float, int]:
    score = np.float32(0)
    while state != NOWHERE:
        arc = _first_arc(automaton, state, symbol)
        if arc < automaton.firsts[state + 1] and automaton.symbols[arc] == symbol:
            return score + automaton.scores[arc], automaton.targets[arc]
        score += automaton.backoff_scores[state]
        state = automaton.backoff_states[state]
    return score, np.int32(0)  # type: ignore[return-value]


@numba.njit(cache=True, nogil=True)
def sequence_scores(automaton: Automaton, sequences: np.ndarray) -> np.ndarray:
    scores, state, count = np.zeros((sequences == END).sum()), automaton.start, 0
    for symbol in sequences:
        score, state = _step(automaton, state, symbol)
        scores[count] += score
        if symbol == END:
            state, count = automaton.start, count + 1
    return scores


@numba.njit(cache=True, nogil=True)
def _transduce(
    transducer: Transducer, guide: Automaton, words: np.ndarray, beam: Beam
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    ends, keys = np.flatnonzero(words == END), transducer.keys
    owners, scores = np.empty(len(ends) * beam.size, np.int64), np.empty(len(ends) * beam.size)
    written, found, size, start = np.empty(1024, np.int32), 0, 0, 0
    marks, mark = np.zeros(len(keys), np.int64), 0
    for owner in range(len(ends)):
        length = int(ends[owner]) - start
        # Each place in the word has its rivals. Those that are expanded are kept, as parents.
        rivals = np.empty((length + 2, beam.size), _HYPOTHESIS)
        counts, floors = np.zeros(length + 2, np.int64), np.full(length + 2, -1e30, np.float32)
        kept, count = np.empty((length + 1) * beam.size * (_MOST_SILENT + 1), _HYPOTHESIS), 0
        first = rivals[0, 0]
        first.score = first.pair_score = first.output = 0
        first.state, first.guide_state, first.parent = transducer.pairs.start, guide.start, -1
        counts[0] = 1
        for place in range(length + 1):
            units = np.zeros((transducer.longest + 1, 2), np.int64)  # by the letters that they read
            key = 0
            for read in range(min(transducer.longest, length - place) + 1):
                key = key << 8 | words[start + place + read - 1] if read else 0
                units[read] = np.searchsorted(keys, key), np.searchsorted(keys, key + 1)
            if place == length:
                units[1] = END, END + 1
            newest = -1
            for turn in range(_MOST_SILENT + 1):
                begun = count
                for at in range(counts[place]):
                    if rivals[place, at].parent >= newest and rivals[place, at].score >= floors[place]:
                        kept[count] = rivals[place, at]
                        count += 1
                newest = begun
                for parent in range(begun, count):
                    for read in range(turn == _MOST_SILENT, len(units)):
                        if units[read, 0] < units[read, 1]:
                            mark += 1
                            _expand(
                                transducer, guide, beam, kept, parent, units[read, 0], units[read, 1],
                                rivals, counts, floors, place + read, marks, mark,
                            )  # fmt: skip
        finished = rivals[length + 1, : counts[length + 1]]
        for at in np.argsort(-finished["score"]):
            if finished[at].score < floors[length + 1]:
                break
            if len(written) < size + len(kept):
                written = np.concatenate((written, np.empty(len(written) + len(kept), np.int32)))
            size = _write(kept, finished[at].parent, written, size)
            owners[found], scores[found] = owner, finished[at].pair_score
            found += 1
        start += length + 1
    return owners[:found], written[:size], scores[:found]


@_inner
def _expand(
    transducer: Transducer,
    guide: Automaton,
    beam: Beam,
    kept: np.ndarray,
    parent: int,
    low: int,
    high: int,
    rivals: np.ndarray,
    counts: np.ndarray,
    floors: np.ndarray,
    place: int,
    marks: np.ndarray,
    mark: int,
) -> None:
    """By each unit from `low` to `high`. One pass down the backoff states scores them all."""
    pairs = transducer.pairs
    before = kept[parent]
    state, backoff = before.state, np.float32(0)
    while state != NOWHERE and before.score + backoff > floors[place]:
        for arc in range(_first_arc(pairs, state, low), pairs.firsts[state + 1]):
            unit = pairs.symbols[arc]
            if unit >= high:
                break
            if marks[unit] == mark:  # a longer history has scored it
                continue
            marks[unit], gain = mark, backoff + pairs.scores[arc]
            score, guide_state = before.score + gain, before.guide_state
            if beam.guide_weight and score > floors[place]:
                guided, guide_state = _step(guide, guide_state, transducer.outputs[unit, 0])
                score += beam.guide_weight * guided
            if score <= floors[place]:
                continue
            output = before.output
            for at in range(transducer.outputs.shape[1]):
                if transducer.outputs[unit, at]:
                    output = output * 1_000_003 + transducer.outputs[unit, at]
            slot = _slot(rivals, counts, place, output)
            if slot < counts[place] and rivals[place, slot].score >= score:
                continue
            new = rivals[place, slot]
            new.score, new.pair_score, new.output = score, before.pair_score + gain, output
            new.state, new.guide_state, new.parent, new.unit = pairs.targets[arc], guide_state, parent, unit
            counts[place] = max(counts[place], slot + 1)
            floors[place] = max(floors[place], score - beam.width)
            if counts[place] == beam.size:
                floors[place] = max(floors[place], rivals[place, _worst(rivals, place)].score)
        backoff += pairs.backoff_scores[state]
        state = pairs.backoff_states[state]


@_inner
def _slot(rivals: np.ndarray, counts: np.ndarray, place: int, output: int) -> int:
    """That of the rival with this output, or else a free one, or else the worst rival's."""
    for at in range(counts[place]):
        if rivals[place, at].output == output:
            return at
    return counts[place] if counts[place] < rivals.shape[1] else _worst(rivals, place)


@_inner
def _worst(rivals: np.ndarray, place: int) -> int:
    worst = 0
    for at in range(1, rivals.shape[1]):
        if rivals[place, at].score < rivals[place, worst].score:
            worst = at
    return worst


@numba.njit(cache=True)
def _write(kept: np.ndarray, last: int, written: np.ndarray, size: int) -> int:
    """The units that lead to a hypothesis."""
    start = size
    while kept[last].parent >= 0:
        written[size], last, size = kept[last].unit, kept[last].parent, size + 1
    written[start:size] = written[start:size][::-1].copy()
    written[size] = END
    return size + 1


@numba.njit(cache=True, nogil=True)
def best_path(
    words: Automaton,
    weight: float,
    firsts: np.ndarray,
    symbols: np.ndarray,
    scores: np.ndarray,
    foreign: int,
    switch: float,
) -> tuple[np.ndarray, float]:
    """Viterbi's choice among each place's candidates, which begin at its entry of `firsts`, and its score.

    `words` is a bigram model. It does not score the symbol `foreign`, a run of which costs `switch`.
    """
    totals, parents = np.full(len(symbols), -np.inf), np.full(len(symbols), -1)
    states = np.full(len(symbols), words.start)
    for place in range(len(firsts) - 1):
        for own in range(firsts[place], firsts[place + 1]):
            for parent in range(firsts[place - 1], firsts[place]) if place else range(-1, 0):
                score, state = _step(words, states[parent] if place else words.start, symbols[own])
                score *= weight
                if symbols[own] == foreign:
                    score = 0 if place and symbols[parent] == foreign else switch
                score += scores[own] + (totals[parent] if place else 0)
                if score > totals[own]:
                    totals[own], parents[own], states[own] = score, parent, state
    path = np.empty(len(firsts) - 1, np.int64)
    path[-1] = firsts[-2] + totals[firsts[-2] :].argmax()
    for place in range(len(path) - 1, 0, -1):
        path[place - 1] = parents[path[place]]
    return path, totals[path[-1]]
