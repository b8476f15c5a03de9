"""How a character is typed, given those on both sides of it: a network with one hidden layer.

It carries over to new stems better than n-grams do, and is too slow to search with, so it only rescores.
"""

from collections.abc import Sequence

import numba
import numpy as np

from xlmindic.romanised.automata import END
from xlmindic.romanised.model import Channel

_REACH = 3  # characters on each side
_WIDTH, _EPOCHS, _RATE = 64, 4, 0.03


def fit_channel(units: Sequence[tuple[str, str]], sequences: np.ndarray) -> Channel:
    """By stochastic gradient descent. The units are sorted, and the first is END."""
    _, firsts, characters = np.unique([each for each, _ in units], return_index=True, return_inverse=True)
    chance = np.random.default_rng(0)
    shapes = (2 * _REACH + 1, len(firsts)), (2, len(units)), (len(units),)
    weights = (0.1 * chance.standard_normal((*shape, _WIDTH), np.float32) for shape in shapes)
    channel, places = (
        Channel(characters, np.r_[firsts, len(units)], *weights),
        np.flatnonzero(sequences != END),
    )
    for epoch in range(_EPOCHS):
        _read(channel, sequences, chance.permutation(places), _RATE * (1 - epoch / _EPOCHS) ** 2)
    return channel


def spelling_scores(channel: Channel, sequences: np.ndarray) -> np.ndarray:
    """For each sequence of units, of its spelling given its word."""
    places, are_ends = np.flatnonzero(sequences != END), sequences == END
    return np.bincount(are_ends.cumsum()[places], _read(channel, sequences, places, 0.0), are_ends.sum())


@numba.njit(cache=True, nogil=True, fastmath=True)
def _read(channel: Channel, sequences: np.ndarray, places: np.ndarray, rate: float) -> np.ndarray:
    """The score of the unit at each place. With a rate, it learns from each."""
    characters, firsts, around, before, outputs = channel
    scores, width = np.empty(len(places)), outputs.shape[1]
    hidden, gradient = np.empty(width, np.float32), np.empty(width, np.float32)
    window, chances = np.empty(2 * _REACH + 1, np.int64), np.empty(len(outputs), np.float32)
    for number in range(len(places)):
        place = places[number]
        window[_REACH] = unit = sequences[place]
        for step in range(1, _REACH + 1):  # past the word's ends, it holds END
            is_inside = window[_REACH - step + 1] != END and place >= step
            window[_REACH - step] = sequences[place - step] if is_inside else END
            window[_REACH + step] = sequences[place + step] if window[_REACH + step - 1] != END else END
        for at in range(width):
            hidden[at] = before[0, window[_REACH - 1], at] + before[1, window[_REACH - 2], at]
        for offset in range(len(window)):
            for at in range(width):
                hidden[at] += around[offset, characters[window[offset]], at]
        for at in range(width):
            hidden[at], gradient[at] = max(hidden[at], 0), 0
        low, high, total = firsts[characters[unit]], firsts[characters[unit] + 1], 0.0
        for rival in range(low, high):
            logit = np.float32(0)
            for at in range(width):
                logit += outputs[rival, at] * hidden[at]
            chances[rival] = np.exp(min(logit, np.float32(60)))
            total += chances[rival]
        scores[number] = np.log(chances[unit] / total + 1e-30)
        if not rate:
            continue
        for rival in range(low, high):
            change = np.float32(rate * ((rival == unit) - chances[rival] / total))
            for at in range(width):
                gradient[at] += change * outputs[rival, at] * (hidden[at] > 0)
                outputs[rival, at] += change * hidden[at]
        for at in range(width):
            before[0, window[_REACH - 1], at] += gradient[at]
            before[1, window[_REACH - 2], at] += gradient[at]
        for offset in range(len(window)):
            for at in range(width):
                around[offset, characters[window[offset]], at] += gradient[at]
    return scores
