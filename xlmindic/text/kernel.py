"""The compiled loops that run a `Program` over code points.

They share one file because numba's cache notices a change only in the file of the function it stores.
"""

import numba
import numpy as np

from xlmindic.text.program import (
    ALWAYS,
    ANY_FIRST,
    COMPOSE,
    DROP_BESIDE,
    DROPPED,
    LONGEST_DECOMPOSITION,
    NEIGHBOUR,
    Program,
)

# Short stretches let most text skip the steps that only a rare word needs.
_STRETCH = 96
_compiled = numba.njit(cache=True, nogil=True)


@_compiled
def run(utf32: bytes, program: Program) -> np.ndarray:
    text = np.frombuffer(utf32, np.uint32)
    output = np.empty(2 * len(text), np.uint32)
    start = size = 0
    while start < len(text):
        end = start + _STRETCH if start + 2 * _STRETCH < len(text) else len(text)
        while end < len(text) and text[end] != 32 and text[end] != 10:
            end += 1
        stretch = _run_steps(_copy(text[start:end], end - start), program)
        if size + len(stretch) > len(output):
            output = _copy(output[:size], 2 * (size + len(stretch)))
        _write(stretch, output[size:])
        start, size = end, size + len(stretch)
    return output[:size]


@_compiled
def _write(source: np.ndarray, target: np.ndarray) -> None:
    for index in range(len(source)):
        target[index] = source[index]


@_compiled
def _copy(source: np.ndarray, capacity: int) -> np.ndarray:
    target = np.empty(capacity, np.uint32)
    _write(source, target)
    return target


@_compiled
def _run_steps(text: np.ndarray, program: Program) -> np.ndarray:
    seen = _triggers(text, program.triggers)
    for step in range(len(program.steps)):
        kind, trigger, growth = program.steps[step, 0], program.steps[step, 1], program.steps[step, 2]
        if not seen & trigger:
            continue
        if kind == COMPOSE:
            text = _compose(_decompose(text, program.unicode), program.unicode, program.compositions)
        elif kind == DROP_BESIDE:
            text = _drop_beside(text, program.symbols[step])
        else:
            symbols = program.symbols[step]
            text = _rewrite(text, growth, symbols, program.choices, program.entries, program.pool)
        seen = _triggers(text, program.triggers)
    return text


@_compiled
def _triggers(text: np.ndarray, triggers: np.ndarray) -> int:
    """The bits of all neighbouring pairs. A step whose bits are missing would change nothing."""
    seen, first = ALWAYS, ANY_FIRST
    for index in range(len(text)):
        seen |= first & triggers[text[index], 1]
        first = triggers[text[index], 0] | ANY_FIRST
    return seen


@_compiled
def _rewrite(
    text: np.ndarray,
    growth: int,
    symbols: np.ndarray,
    choices: np.ndarray,
    entries: np.ndarray,
    pool: np.ndarray,
) -> np.ndarray:
    output = np.empty(len(text) * growth + 3, np.uint32)
    one, two, length = np.uint64(1), np.uint64(2), np.uint64(len(text))  # unsigned: no test for wrap-around
    index = size = np.uint64(0)
    while index < length:
        code = text[index]
        index += one
        following = text[index] if index < length else np.uint32(32)
        entry = choices[np.uint32(symbols[code, 0] + symbols[following, 1])]
        if entries[entry, 2]:
            while not _fits(text, np.int64(index) - 1, entries[entry, 2], symbols, pool):
                entry = entries[entry, 3]
            index += entries[entry, 4]
        start, count = np.uint64(entries[entry, 0]), np.uint64(entries[entry, 1])
        # Three are always written, because a loop of varying length would be mispredicted.
        first = pool[start]
        output[size] = first if entry else code
        output[size + one] = pool[start + one]
        output[size + two] = pool[start + two]
        if count > 3:
            for extra in range(np.uint64(3), count):
                output[size + extra] = pool[start + extra]
        size += count
    return output[:size]


@numba.njit(inline="always")
def _fits(text: np.ndarray, index: int, start: int, symbols: np.ndarray, pool: np.ndarray) -> bool:
    """At `start` the pool has a count, and then a distance and a set's address for each condition."""
    fits = True
    for at in range(start + 1, start + 1 + 2 * pool[start], 2):
        position = index + np.int32(pool[at])
        neighbour = text[position] if 0 <= position < len(text) else np.uint32(32)
        fits &= pool[pool[at + 1] + symbols[neighbour, 1]] != 0
    return fits


@_compiled
def _drop_beside(text: np.ndarray, symbols: np.ndarray) -> np.ndarray:
    output = np.empty(len(text), np.uint32)
    size = run = 0
    after_neighbour = False
    for code in text:
        if symbols[code, 1] != DROPPED:
            after_neighbour = symbols[code, 1] == NEIGHBOUR
            size -= run if after_neighbour else 0
            run = 0
        elif after_neighbour:
            continue
        else:
            run += 1
        output[size] = code
        size += 1
    return output[:size]


@_compiled
def _decompose(text: np.ndarray, unicode: np.ndarray) -> np.ndarray:
    output = np.empty(len(text) * LONGEST_DECOMPOSITION, np.uint32)
    size = 0
    for code in text:
        output[size] = code
        parts = 0
        while parts < LONGEST_DECOMPOSITION and unicode[code, 2 + parts]:
            output[size + parts] = unicode[code, 2 + parts]
            parts += 1
        size += max(parts, 1)
    index = 1
    while index < size:
        if 0 < unicode[output[index], 0] < unicode[output[index - 1], 0]:
            index = _sort_marks(output[:size], index, unicode)
        index += 1
    return output[:size]


@_compiled
def _sort_marks(text: np.ndarray, index: int, unicode: np.ndarray) -> int:
    """Order the run of marks round `index` by combining class, in linear time. Returns the run's end."""
    start = end = index
    while start > 0 and unicode[text[start - 1], 0]:
        start -= 1
    while end < len(text) and unicode[text[end], 0]:
        end += 1
    marks = _copy(text[start:end], end - start)
    for combining_class in range(1, 256):
        for mark in marks:
            if unicode[mark, 0] == combining_class:
                text[start] = mark
                start += 1
    return end


@_compiled
def _compose(text: np.ndarray, unicode: np.ndarray, compositions: np.ndarray) -> np.ndarray:
    """Canonical composition (UAX #15), in place."""
    size, starter, last_class = 0, -1, 0
    for index in range(len(text)):
        code = text[index]
        combining_class, can_be_second = unicode[code, 0], unicode[code, 1]
        if can_be_second and starter >= 0 and (starter == size - 1 or last_class < combining_class):
            pair = np.int64(text[starter]) << 21 | np.int64(code)
            found = compositions[np.searchsorted(compositions, pair << 21)]
            if found >> 21 == pair:
                text[starter] = found & 0x1FFFFF
                continue
        if combining_class == 0:
            starter = size
        text[size], last_class = code, combining_class
        size += 1
    return text[:size]
