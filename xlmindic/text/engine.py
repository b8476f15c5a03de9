"""Run steps on strings, in compiled loops over code points. Importing this module loads numba.

The loops share one file because numba's cache notices a change only in the file of the function it stores.
"""

import codecs
from collections.abc import Callable, Sequence

import numba
import numpy as np

from xlmindic.text.assembly import (
    COMPOSE,
    DROP_BESIDE,
    DROPPED,
    IN_ADDRESSES,
    LONGEST_DECOMPOSITION,
    NEIGHBOUR,
    REWRITE,
    Assembly,
    assemble,
)
from xlmindic.text.steps import Step

# Blocks of this many characters stay in the processor's cache.
_BLOCK = 16_384
# Short stretches let most text skip the steps that only a rare word needs.
_STRETCH = 64
# The inner loops allocate nothing. Without the runtime they count no references, which is twice as fast.
_inner = numba.njit(_nrt=False, forceinline=True)
# An unsigned index needs no test for wrap-around.
_Index = np.uint64
_SPACE = np.uint32(32)


def compile_steps(steps: Sequence[Step]) -> Callable[[str], str]:
    assembly = assemble(steps)
    # Calling the compiled overload skips numba's dispatch, which takes longer than a line of text does.
    compiled = run.compile((numba.typeof(b""), numba.typeof(assembly)))
    encode, decode = codecs.utf_32_le_encode, codecs.utf_32_le_decode

    def convert_block(text: str) -> str:
        return decode(compiled(encode(text, "surrogatepass")[0], assembly), "surrogatepass", True)[0]

    def convert(text: str) -> str:
        if len(text) <= _BLOCK:
            return convert_block(text)
        blocks, start = [], 0
        while (end := text.find(" ", start + _BLOCK)) >= 0:
            blocks.append(convert_block(text[start:end]))
            start = end
        return "".join([*blocks, convert_block(text[start:])])

    return convert


@numba.njit(cache=True, nogil=True)
def run(utf32: bytes, assembly: Assembly) -> np.ndarray:
    """Each step reads `size` characters of `text` and writes to `spare`, and then the two swap."""
    steps, triggers, symbols, choices, entries, pool, unicode, compositions, any_first = assembly
    source = np.frombuffer(utf32, np.uint32)
    output = np.empty(2 * len(source), np.uint32)
    text, spare = np.empty(4096, np.uint32), np.empty(4096, np.uint32)
    start = written = 0
    while start < len(source):
        size = _stretch_end(source, start) - start
        if size > len(text):
            text = np.empty(size, np.uint32)
        _copy(source, start, text, 0, size)
        start += size
        seen = _triggers(text, size, triggers, any_first)
        for step in range(len(steps)):
            if not seen & steps[step].trigger:
                continue
            kind, growth = steps[step].kind, steps[step].growth
            if size * growth + 3 > len(spare):
                spare = np.empty(size * growth + 3, np.uint32)
            if kind == COMPOSE:
                size = _compose(spare, _decompose(text, size, spare, unicode), unicode, compositions)
            elif kind == DROP_BESIDE:
                size = _drop_beside(text, size, spare, symbols[step])
            elif kind == IN_ADDRESSES:
                _in_addresses(text, size, spare, symbols[step])
            elif kind == REWRITE:  # a loop of its own, in which no character waits for the last one's entry
                size = _rewrite(text, size, spare, symbols[step], choices, entries, pool, 0)
            else:
                size = _rewrite(text, size, spare, symbols[step], choices, entries, pool, 1)
            text, spare = spare, text
            seen = _triggers(text, size, triggers, any_first)
        if written + size > len(output):
            full, output = output, np.empty(2 * (written + size), np.uint32)
            _copy(full, 0, output, 0, written)
        _copy(text, 0, output, written, size)
        written += size
    return output[:written]


@_inner
def _stretch_end(source: np.ndarray, start: int) -> int:
    for end in range(start + _STRETCH, len(source)):
        if source[end] == 32 or source[end] == 10:
            return end
    return len(source)


@_inner
def _copy(source: np.ndarray, start: int, target: np.ndarray, at: int, count: int) -> None:
    for index in range(count):
        target[_Index(at + index)] = source[_Index(start + index)]


@_inner
def _triggers(text: np.ndarray, size: int, triggers: np.ndarray, any_first: int) -> int:
    """The bits of all neighbouring pairs. A step whose bits are missing would change nothing."""
    seen, first = 0, any_first
    for index in range(size):
        seen |= first & triggers[text[index]].second
        first = triggers[text[index]].first | any_first
    return seen


@_inner
def _rewrite(
    text: np.ndarray,
    size: int,
    output: np.ndarray,
    symbols: np.ndarray,
    choices: np.ndarray,
    entries: np.ndarray,
    pool: np.ndarray,
    skips: int,
) -> int:
    index = written = 0
    while index < size:
        code = text[_Index(index)]
        following = text[_Index(index + 1)] if index + 1 < size else _SPACE
        entry = entries[choices[symbols[code].row + symbols[following].group]]
        if entry.conditions:
            while not _fits(text, size, index, entry.conditions, symbols, pool):
                entry = entries[entry.otherwise]
        start, count = entry.output, entry.length
        # No branch for the usual lengths or for a copy: the processor could not predict them.
        output[_Index(written)] = pool[start] | code * entry.copies
        output[_Index(written + 1)] = pool[_Index(start + 1)]
        output[_Index(written + 2)] = pool[_Index(start + 2)]
        if count > 3:
            _copy(pool, start, output, written, count)
        index, written = index + 1 + skips * int(entry.skip), written + count
    return written


@_inner
def _fits(text: np.ndarray, size: int, index: int, start: int, symbols: np.ndarray, pool: np.ndarray) -> bool:
    """At `start` the pool has a count, and then a distance and a set's address for each condition."""
    for condition in range(pool[start]):
        position = index + np.int32(pool[start + 1 + 2 * condition])
        neighbour = text[position] if 0 <= position < size else _SPACE
        if not pool[pool[start + 2 + 2 * condition] + symbols[neighbour].group]:
            return False
    return True


@_inner
def _drop_beside(text: np.ndarray, size: int, output: np.ndarray, symbols: np.ndarray) -> int:
    written = run = 0
    after_neighbour = False
    for index in range(size):
        group = symbols[text[index]].group
        if group != DROPPED:
            after_neighbour = group == NEIGHBOUR
            written -= run * after_neighbour
            run = 0
        elif after_neighbour:
            continue
        else:
            run += 1
        output[written] = text[index]
        written += 1
    return written


@_inner
def _in_addresses(text: np.ndarray, size: int, output: np.ndarray, symbols: np.ndarray) -> None:
    start, is_address = 0, False
    for index in range(size + 1):
        code = text[index] if index < size else _SPACE
        if code <= _SPACE:
            for at in range(start, min(index + 1, size)):
                other = symbols[text[at]].row
                output[at] = other if is_address and other else text[at]
            start, is_address = index + 1, False
        elif code == 64:  # @
            is_address = True
        elif index + 2 < size and code == 58:  # ://
            is_address |= text[index + 1] == 47 and text[index + 2] == 47
        elif index + 2 < size and code == 46:  # a dot
            is_address |= 97 <= text[index + 1] <= 122 and 97 <= text[index + 2] <= 122


@_inner
def _decompose(text: np.ndarray, size: int, output: np.ndarray, unicode: np.ndarray) -> int:
    written = 0
    for index in range(size):
        code, parts = text[index], 0
        output[written] = code
        while parts < LONGEST_DECOMPOSITION and unicode[code].parts[parts]:
            output[written + parts] = unicode[code].parts[parts]
            parts += 1
        written += max(parts, 1)
    index = 1
    while index < written:
        before, own = unicode[output[index - 1]].combining_class, unicode[output[index]].combining_class
        if np.uint32(own - 1) + 1 < before:  # 0 < own < before, in one test
            index = _sort_marks(output, written, index, unicode)
        index += 1
    return written


@_inner
def _sort_marks(text: np.ndarray, size: int, index: int, unicode: np.ndarray) -> int:
    """Order the run of marks round `index` by combining class, in linear time. Returns the run's end."""
    start = end = index
    while start > 0 and unicode[text[start - 1]].combining_class:
        start -= 1
    while end < size and unicode[text[end]].combining_class:
        end += 1
    count = end - start
    _copy(text, start, text, size, count)  # the step's growth leaves this room after the text
    for combining_class in range(1, 256):
        for at in range(size, size + count):
            if unicode[text[at]].combining_class == combining_class:
                text[start] = text[at]
                start += 1
    return end


@_inner
def _compose(text: np.ndarray, size: int, unicode: np.ndarray, compositions: np.ndarray) -> int:
    """Canonical composition (UAX #15), in place."""
    written, starter, last_class = 0, -1, 0
    for index in range(size):
        code = text[index]
        combining_class, can_be_second = unicode[code].combining_class, unicode[code].can_be_second
        if can_be_second and starter >= 0 and (starter == written - 1 or last_class < combining_class):
            pair = np.int64(text[starter]) << 21 | np.int64(code)
            composed = _look_up(pair, compositions)
            if composed:
                text[starter] = composed
                continue
        if combining_class == 0:
            starter = written
        text[written], last_class = code, combining_class
        written += 1
    return written


@_inner
def _look_up(pair: int, compositions: np.ndarray) -> int:
    low, count = 0, len(compositions)
    while count > 1:
        half = count >> 1
        low += half * (compositions[low + half] >> 21 <= pair)
        count -= half
    return compositions[low] & 0x1FFFFF if compositions[low] >> 21 == pair else 0
