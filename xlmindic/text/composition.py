"""What NFC needs to know about each character, taken from Python's own Unicode data."""

import functools
import unicodedata
from dataclasses import dataclass

# Every combining mark and every character that decomposes lies below this.
_END = 0x2FA20


@dataclass(frozen=True)
class Composition:
    combining_classes: dict[str, int]
    decompositions: dict[str, str]
    pairs: dict[tuple[str, str], str]  # what two characters compose to
    excluded: frozenset[str]  # characters that NFC never leaves as they are


@functools.cache
def composition() -> Composition:
    characters = list(map(chr, range(_END)))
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
