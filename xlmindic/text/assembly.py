"""Steps laid out as flat arrays, for the engine."""

import functools
import itertools
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xlmindic.core.errors import XlmindicError
from xlmindic.text.steps import Compose, DropBeside, InAddresses, Rewrite, Step

_CODE_POINTS = 0x110000
LONGEST_DECOMPOSITION = 4
COMPOSE, DROP_BESIDE, REWRITE, REWRITE_SEQUENCES, IN_ADDRESSES = range(5)
DROPPED, NEIGHBOUR = 1, 2

# Two neighbours trigger a step when the first one's bits and the second one's share a bit of the step's.
# Pairs that share a bit only make a step run in vain.
_EXCLUDED, _DROPPED, _TWO_MARKS = 1, 2, 4
_COMPOSING_BITS, _SEQUENCE_BITS, _LETTER_BITS = range(3, 35), range(35, 55), range(55, 63)
_ANY_FIRST = _EXCLUDED | _DROPPED | sum(1 << bit for bit in _LETTER_BITS)
_FEW_ENDINGS = 8
_MOST_GROUPS = 2_000  # the width of row 0 of `choices`, which every character without an entry uses

Test = tuple[frozenset[str], bool]  # a set, and whether a character must be in it or outside it
Conditions = list[tuple[int, Test]]  # for the character at each distance


# `growth` is the most room that the step needs for one character of input.
_STEP = np.dtype([("kind", "i8"), ("trigger", "i8"), ("growth", "i8")], align=True)
_TRIGGER = np.dtype([("first", "i8"), ("second", "i8")], align=True)
# A character's `row` plus the next one's `group` is a place in `choices`.
_SYMBOL = np.dtype([("row", "u4"), ("group", "u4")], align=True)
# `output` and `conditions` are addresses in the pool, and `otherwise` is the entry to try next.
_ENTRY = np.dtype(
    [(name, "u4") for name in ("output", "length", "conditions", "otherwise", "skip", "copies")], align=True
)
_UNICODE = np.dtype(
    [("combining_class", "u4"), ("can_be_second", "u4"), ("parts", "u4", LONGEST_DECOMPOSITION)], align=True
)
# Every combining mark and every character that decomposes lies below this.
_COMPOSING_END = 0x2FA20


class Assembly(NamedTuple):
    """Arrays by code point are mostly untouched zeros, which take no memory."""

    steps: np.ndarray
    triggers: np.ndarray  # by code point
    symbols: np.ndarray  # by step and code point
    choices: np.ndarray  # the first entry that may fit
    entries: np.ndarray
    pool: np.ndarray  # outputs, conditions and sets
    unicode: np.ndarray  # by code point
    compositions: np.ndarray  # sorted: first << 42 | second << 21 | composed
    any_first: int = _ANY_FIRST  # the bits that every character has. Numba would cache a constant


def assemble(steps: Sequence[Step]) -> Assembly:
    triggers = np.zeros(_CODE_POINTS, _TRIGGER)
    symbols = np.zeros((len(steps), _CODE_POINTS), _SYMBOL)
    composing, tables, rows = _mark_compositions(triggers), _Tables(), []
    letter_bits = itertools.cycle(_LETTER_BITS)
    for step, own_symbols in zip(steps, symbols, strict=True):
        if isinstance(step, Compose):
            rows.append((COMPOSE, composing, 2 * LONGEST_DECOMPOSITION))
        elif isinstance(step, DropBeside):
            own_symbols["group"][_codes(step.neighbours)] = NEIGHBOUR
            own_symbols["group"][_codes(step.dropped)] = DROPPED
            triggers["second"][_codes(step.dropped)] |= _DROPPED
            rows.append((DROP_BESIDE, _DROPPED, 1))
        elif isinstance(step, InAddresses):
            own_symbols["row"][_codes(step.letters)] = _codes(step.letters.values())
            triggers["second"][_codes("/@.")] |= (bit := 1 << next(letter_bits))
            rows.append((IN_ADDRESSES, bit, 1))
        else:
            tables.add(step, own_symbols)
            growth = max(len(output) for _, output in step.entries())
            kind = REWRITE_SEQUENCES if any(len(key) > 1 for key in step.letters) else REWRITE
            rows.append((kind, _mark_table(step, triggers, letter_bits), max(growth, 1)))
    return Assembly(np.array(rows, _STEP), triggers, symbols, *tables.arrays(), *_unicode_arrays())


def _codes(characters: Iterable[str]) -> list[int]:
    return list(map(ord, characters))


def _mark_pairs(pairs: Iterable[Sequence[str]], bits: range, triggers: np.ndarray) -> int:
    firsts = defaultdict(list)
    for first, second in pairs:
        firsts[second].append(first)
    used = 0
    for index, second in enumerate(sorted(firsts)):
        bit = 1 << bits[index % len(bits)]
        triggers["first"][_codes(firsts[second])] |= bit
        triggers["second"][ord(second)] |= bit
        used |= bit
    return used


def _mark_compositions(triggers: np.ndarray) -> int:
    data = composition()
    marks, seconds = data.combining_classes, {second for _, second in data.pairs}
    ending_in_marks = (whole for whole, parts in data.decompositions.items() if parts[-1] in marks)
    triggers["first"][_codes([*marks, *ending_in_marks])] |= _TWO_MARKS
    triggers["second"][_codes(marks)] |= _TWO_MARKS
    starting_with_seconds = (whole for whole, parts in data.decompositions.items() if parts[0] in seconds)
    triggers["second"][_codes([*data.excluded, *starting_with_seconds])] |= _EXCLUDED
    return _TWO_MARKS | _EXCLUDED | _mark_pairs(data.pairs, _COMPOSING_BITS, triggers)


def _mark_table(table: Rewrite, triggers: np.ndarray, letter_bits: Iterator[int]) -> int:
    keys = {key for key, _ in table.entries()}
    # Tables share the bits of pairs, so one whose keys end in few ways is better served by a bit of its own.
    if all(len(key) > 1 for key in keys) and len({key[-1] for key in keys}) > _FEW_ENDINGS:
        return _mark_pairs((key[-2:] for key in keys), _SEQUENCE_BITS, triggers)
    bit = 1 << next(letter_bits)
    triggers["second"][_codes(key[-1] for key in keys)] |= bit
    return bit


@functools.cache
def _unicode_arrays() -> tuple[np.ndarray, np.ndarray]:
    data = composition()
    unicode = np.zeros(_CODE_POINTS, _UNICODE)
    unicode["combining_class"][_codes(data.combining_classes)] = list(data.combining_classes.values())
    unicode["can_be_second"][_codes(second for _, second in data.pairs)] = 1
    padded = np.array(list(data.decompositions.values()), f"U{LONGEST_DECOMPOSITION}")
    unicode["parts"][_codes(data.decompositions)] = padded.view(np.uint32).reshape(len(padded), -1)
    packed = [ord(a) << 42 | ord(b) << 21 | ord(whole) for (a, b), whole in data.pairs.items()]
    return unicode, np.array(sorted(packed), np.int64)


def _options(table: Rewrite) -> Iterator[tuple[str, str, Conditions]]:
    """Each key with its output and conditions, from the least preferred to the most."""
    yield from ((key, output, []) for key, output in table.letters.items() if len(key) == 1)
    for rule in reversed(table.rules):
        first, last = -len(rule.preceded_by), len(rule.followed_by)
        inner = [*enumerate(rule.followed_by, 1), *enumerate(rule.preceded_by, first)]
        outer = [(last + 1, rule.not_followed_by), (first - 1, rule.not_preceded_by)]
        around: Conditions = [(at, (members, True)) for at, members in inner]
        around += [(at, (members, False)) for at, members in outer if members]
        yield from ((key, output, around) for key, output in rule.letters.items())
    for key in sorted((key for key in table.letters if len(key) > 1), key=len):
        yield key, table.letters[key], [(at, (frozenset(one), True)) for at, one in enumerate(key[1:], 1)]


class _Tables:
    """Collects the arrays that all table steps share. Entry 0 copies its character."""

    def __init__(self) -> None:
        self.choices: list[np.ndarray] = []
        self.entries = [(0, 1, 0, 0, 0, 1)]
        self.pool = [0]

    def add(self, table: Rewrite, symbols: np.ndarray) -> None:
        options = list(_options(table))
        tests = list(dict.fromkeys(test for *_, conditions in options for _, test in conditions))
        groups = self._group([members for members, _ in tests], symbols)
        rows = {first: row for row, first in enumerate(dict.fromkeys(key[0] for key, *_ in options))}
        if groups > _MOST_GROUPS:
            raise XlmindicError(
                f"a table's longer keys and rules use over {_MOST_GROUPS:,} characters. Split it in two."
            )
        passes = {
            (members, inside): np.isin(np.arange(groups), symbols["group"][_codes(members)]) == inside
            for members, inside in tests
        }
        addresses = {test: self._store(flags.tolist()) for test, flags in passes.items()}
        choices = np.zeros((len(rows), groups), np.uint32)
        for key, output, conditions in options:
            # The row settles the next character, so most entries need no test when they run, and each
            # falls back only on those that the same next character allows.
            others = [(at, addresses[test]) for at, test in conditions if at != 1]
            following = next((passes[test] for at, test in conditions if at == 1), slice(None))
            row = choices[rows[key[0]]]
            earlier = row[following].tolist()
            entries = {
                one: self._entry(key, output, others, one) for one in (set(earlier) if others else [0])
            }
            row[following] = [entries[one] for one in earlier] if others else entries[0]
        first_row = _MOST_GROUPS + sum(map(len, self.choices))
        symbols["row"][_codes(rows)] = first_row + groups * np.arange(len(rows))
        self.choices.append(choices.ravel())

    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        pool = np.array([*self.pool, 0, 0, 0], np.int64).astype(np.uint32)
        choices = np.concatenate([np.zeros(_MOST_GROUPS, np.uint32), *self.choices])
        return choices, np.array(self.entries, _ENTRY), pool

    def _group(self, sets: Sequence[frozenset[str]], symbols: np.ndarray) -> int:
        """Characters in the same sets share a group. Group 0 is in none. Returns the number of groups."""
        memberships = defaultdict(list)
        for index, members in enumerate(sets):
            for character in members:
                memberships[character].append(index)
        groups: dict[tuple[int, ...], int] = {(): 0}
        for character, indices in memberships.items():
            symbols["group"][ord(character)] = groups.setdefault(tuple(indices), len(groups))
        return len(groups)

    def _store(self, values: Iterable[int]) -> int:
        address = len(self.pool)
        self.pool.extend(values)
        return address

    def _entry(self, key: str, output: str, conditions: list[tuple[int, int]], otherwise: int) -> int:
        tests = self._store([len(conditions), *(n for pair in conditions for n in pair)]) if conditions else 0
        self.entries.append((self._store(_codes(output)), len(output), tests, otherwise, len(key) - 1, 0))
        return len(self.entries) - 1


@dataclass(frozen=True)
class Composition:
    """What NFC needs to know about each character, taken from Python's own Unicode data."""

    combining_classes: dict[str, int]
    decompositions: dict[str, str]
    pairs: dict[tuple[str, str], str]  # what two characters compose to
    excluded: frozenset[str]  # characters that NFC never leaves as they are


@functools.cache
def composition() -> Composition:
    characters = list(map(chr, range(_COMPOSING_END)))
    classes = {mark: unicodedata.combining(mark) for mark in filter(unicodedata.combining, characters)}
    decompositions = {
        character: unicodedata.normalize("NFD", character)
        for character in characters
        if not unicodedata.is_normalized("NFD", character)
    }
    excluded = frozenset(whole for whole in decompositions if not unicodedata.is_normalized("NFC", whole))
    pairs = {
        (unicodedata.normalize("NFC", parts[:-1]), parts[-1]): whole
        for whole, parts in decompositions.items()
        if whole not in excluded
    }
    return Composition(classes, decompositions, pairs, excluded)
