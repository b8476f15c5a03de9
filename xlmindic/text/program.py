"""Steps laid out as flat arrays, for the kernel."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xlmindic.errors import XlmindicError
from xlmindic.text.composition import composition
from xlmindic.text.steps import Compose, DropBeside, Step
from xlmindic.text.table import Table

CODE_POINTS = 0x110000
LONGEST_DECOMPOSITION = 4
COMPOSE, DROP_BESIDE, REWRITE = range(3)
DROPPED, NEIGHBOUR = 1, 2

# Two neighbours trigger a step when the first one's bits and the second one's share a bit of the step's.
# Pairs that share a bit only make a step run in vain.
ALWAYS, _EXCLUDED, _DROPPED, _TWO_MARKS = 1, 2, 4, 8
ANY_FIRST = _EXCLUDED | _DROPPED
_COMPOSING_BITS, _SEQUENCE_BITS = range(4, 36), range(36, 63)
_MOST_GROUPS = 2_000  # the width of row 0 of `choices`, which every character without an entry uses

Conditions = list[tuple[int, frozenset[str]]]  # the character at each distance must be in its set


class Program(NamedTuple):
    """Arrays by code point are mostly untouched zeros, which take no memory."""

    steps: np.ndarray  # [step]: kind, trigger bits, most output characters for one of input
    triggers: np.ndarray  # [code point]: its bits as the first of a pair, and as the second
    symbols: np.ndarray  # [step, code point]: its row in `choices`, and its group as a neighbour
    choices: np.ndarray  # [row + group of the next character]: the first entry that may fit
    entries: np.ndarray  # [entry]: output, its length, conditions, entry to try next, characters to skip
    pool: np.ndarray  # outputs, conditions and sets, by address
    unicode: np.ndarray  # [code point]: combining class, whether it can compose leftward, decomposition
    compositions: np.ndarray  # sorted: first << 42 | second << 21 | composed


def assemble(steps: Sequence[Step]) -> Program:
    triggers = np.zeros((CODE_POINTS, 2), np.int64)
    symbols = np.zeros((len(steps), CODE_POINTS, 2), np.uint32)
    composing, tables, rows = _mark_compositions(triggers), _Tables(), []
    for step, own_symbols in zip(steps, symbols, strict=True):
        if isinstance(step, Compose):
            rows.append((COMPOSE, composing, 1))
        elif isinstance(step, DropBeside):
            own_symbols[_codes(step.neighbours), 1] = NEIGHBOUR
            own_symbols[_codes(step.dropped), 1] = DROPPED
            triggers[_codes(step.dropped), 1] |= _DROPPED
            rows.append((DROP_BESIDE, _DROPPED, 1))
        else:
            tables.add(step, own_symbols)
            growth = max(len(output) for _, output in step.entries())
            rows.append((REWRITE, _mark_table(step, triggers), max(growth, 1)))
    return Program(np.array(rows, np.int64), triggers, symbols, *tables.arrays(), *_unicode_arrays())


def _codes(characters: Iterable[str]) -> list[int]:
    return list(map(ord, characters))


def _mark_pairs(pairs: Iterable[Sequence[str]], bits: range, triggers: np.ndarray) -> int:
    firsts = defaultdict(list)
    for first, second in pairs:
        firsts[second].append(first)
    used = 0
    for index, second in enumerate(sorted(firsts)):
        bit = 1 << bits[index % len(bits)]
        triggers[_codes(firsts[second]), 0] |= bit
        triggers[ord(second), 1] |= bit
        used |= bit
    return used


def _mark_compositions(triggers: np.ndarray) -> int:
    data = composition()
    marks, seconds = data.combining_classes, {second for _, second in data.pairs}
    ending_in_marks = (whole for whole, parts in data.decompositions.items() if parts[-1] in marks)
    triggers[_codes([*marks, *ending_in_marks]), 0] |= _TWO_MARKS
    triggers[_codes(marks), 1] |= _TWO_MARKS
    starting_with_seconds = (whole for whole, parts in data.decompositions.items() if parts[0] in seconds)
    triggers[_codes([*data.excluded, *starting_with_seconds]), 1] |= _EXCLUDED
    return _TWO_MARKS | _EXCLUDED | _mark_pairs(data.pairs, _COMPOSING_BITS, triggers)


def _mark_table(table: Table, triggers: np.ndarray) -> int:
    if any(len(key) == 1 for key, _ in table.entries()):
        return ALWAYS
    return _mark_pairs((key[-2:] for key in table.letters), _SEQUENCE_BITS, triggers)


@functools.cache
def _unicode_arrays() -> tuple[np.ndarray, np.ndarray]:
    data = composition()
    unicode = np.zeros((CODE_POINTS, 2 + LONGEST_DECOMPOSITION), np.uint32)
    unicode[_codes(data.combining_classes), 0] = list(data.combining_classes.values())
    unicode[_codes(second for _, second in data.pairs), 1] = 1
    padded = np.array(list(data.decompositions.values()), f"U{LONGEST_DECOMPOSITION}")
    unicode[_codes(data.decompositions), 2:] = padded.view(np.uint32).reshape(len(padded), -1)
    packed = [ord(a) << 42 | ord(b) << 21 | ord(whole) for (a, b), whole in data.pairs.items()]
    return unicode, np.array([*sorted(packed), np.iinfo(np.int64).max], np.int64)


def _options(table: Table) -> Iterator[tuple[str, str, Conditions]]:
    """Each key with its output and conditions, from the least preferred to the most."""
    yield from ((key, output, []) for key, output in table.letters.items() if len(key) == 1)
    for rule in reversed(table.rules):
        around = [*enumerate(rule.preceded_by, -len(rule.preceded_by)), *enumerate(rule.followed_by, 1)]
        yield from ((key, output, around) for key, output in rule.letters.items())
    for key in sorted((key for key in table.letters if len(key) > 1), key=len):
        yield key, table.letters[key], list(enumerate(map(frozenset, key[1:]), 1))


class _Tables:
    """Collects the arrays that all table steps share. Entry 0 copies its character."""

    def __init__(self) -> None:
        self.choices: list[np.ndarray] = []
        self.entries = [(0, 1, 0, 0, 0)]
        self.pool = [0]

    def add(self, table: Table, symbols: np.ndarray) -> None:
        options = list(_options(table))
        sets = list(dict.fromkeys(members for *_, conditions in options for _, members in conditions))
        groups = self._group(sets, symbols)
        rows = {first: row for row, first in enumerate(dict.fromkeys(key[0] for key, *_ in options))}
        if groups > _MOST_GROUPS:
            raise XlmindicError(
                f"a table's longer keys and rules tell over {_MOST_GROUPS:,} characters apart. Split it in two."
            )
        inside = {members: np.isin(np.arange(groups), symbols[_codes(members), 1]) for members in sets}
        addresses = {members: self._store(flags.tolist()) for members, flags in inside.items()}
        choices, preferred = np.zeros((len(rows), groups), np.uint32), dict.fromkeys(rows, 0)
        for key, output, conditions in options:
            entry = self._entry(key, output, [(at, addresses[m]) for at, m in conditions], preferred[key[0]])
            # The row settles the next character, so most entries need no test when they run.
            settled = len(key) == 1 and [at for at, _ in conditions] == [1]
            following = next((inside[members] for at, members in conditions if at == 1), slice(None))
            choices[rows[key[0]], following] = self._entry(key, output, [], 0) if settled else entry
            preferred[key[0]] = entry
        symbols[_codes(rows), 0] = _MOST_GROUPS + sum(map(len, self.choices)) + groups * np.arange(len(rows))
        self.choices.append(choices.ravel())

    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        pool = np.array([*self.pool, 0, 0, 0], np.int64).astype(np.uint32)
        choices = np.concatenate([np.zeros(_MOST_GROUPS, np.uint32), *self.choices])
        return choices, np.array(self.entries, np.uint32), pool

    def _group(self, sets: Sequence[frozenset[str]], symbols: np.ndarray) -> int:
        """Characters in the same sets share a group. Group 0 is in none. Returns the number of groups."""
        memberships = defaultdict(list)
        for index, members in enumerate(sets):
            for character in members:
                memberships[character].append(index)
        groups: dict[tuple[int, ...], int] = {(): 0}
        for character, indices in memberships.items():
            symbols[ord(character), 1] = groups.setdefault(tuple(indices), len(groups))
        return len(groups)

    def _store(self, values: Iterable[int]) -> int:
        address = len(self.pool)
        self.pool.extend(values)
        return address

    def _entry(self, key: str, output: str, conditions: list[tuple[int, int]], otherwise: int) -> int:
        tests = self._store([len(conditions), *(n for pair in conditions for n in pair)]) if conditions else 0
        self.entries.append((self._store(_codes(output)), len(output), tests, otherwise, len(key) - 1))
        return len(self.entries) - 1
