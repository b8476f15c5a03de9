"""The built-in schemes, each as the steps that follow the normaliser. Their data is in tables/."""

import functools
import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import replace

from xlmindic.text.normaliser import JOINERS, normaliser
from xlmindic.text.steps import Compose, DropBeside, InAddresses, Rewrite, Step, packaged_table

Steps = tuple[Step, ...]

# The order gives each script its alphabet in the cipher, so it must not change.
SCRIPTS = (
    "devanagari", "bengali", "gurmukhi", "gujarati", "oriya", "tamil", "telugu", "kannada", "malayalam",
    "sinhala", "thaana",
)  # fmt: skip
# Yi has 1,165 letters of one Unicode script, with no case and nothing that a normaliser would change.
_FIRST_YI_LETTER, _ALPHABET_SIZE = 0xA016, 100
_PRESENTATION_FORMS = (*range(0xFB50, 0xFDFD), *range(0xFE70, 0xFEFD))
# Unicode never changes a decomposition, so each version of Python gives the same table from these.
_LATIN_BLOCKS = (
    (0xA1, 0x2E5), (0x1D00, 0x1DC0), (0x1E00, 0x1F00), (0x2071, 0x209D), (0x2C60, 0x2C80), (0xFB00, 0xFB07),
    (0xFF21, 0xFF5B),
)  # fmt: skip
# Marks of direction, spaces of no width and the soft hyphen.
_INVISIBLE = frozenset(
    "\u00ad\u061c\u200b\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2060\u2066\u2067\u2068\u2069\ufeff"
)
_COMBINING_MARKS = range(0x300, 0x370)


def _file(name: str) -> Callable[[], Steps]:
    """A file in tables/, read as a user's table is."""
    return lambda: (packaged_table(name, clean=normaliser(1)),)


@functools.cache
def script_letters(script: str) -> Rewrite:
    """A script's letters with their ISO 15919 values, in classes by kind."""
    return packaged_table(f"iso15919/{script}")


@functools.cache
def _iso15919() -> Rewrite:
    return packaged_table(*(f"iso15919/{name}" for name in (*SCRIPTS, "rules")))


def _cipher() -> Steps:
    """ISO 15919 with an alphabet for each source script: the same lengths, and no shared letters."""
    table = _iso15919()
    used = {character for _, output in table.entries() for character in output}
    letters = sorted(character for character in used if unicodedata.category(character)[0] in "LM")
    alphabets: dict[str, dict[int, int]] = {}
    for index, script in enumerate(SCRIPTS):
        first = _FIRST_YI_LETTER + index * _ALPHABET_SIZE
        alphabet = {ord(letter): first + place for place, letter in enumerate(letters)}
        alphabets |= dict.fromkeys(script_letters(script).letters, alphabet)
    return (table.with_outputs(lambda key, output: output.translate(alphabets[key])),)


def _devanagari() -> Steps:
    """Each letter becomes the Devanagari letter of its kind that has the same ISO 15919 value."""
    own, exceptions = script_letters("devanagari"), packaged_table("devanagari")
    others = packaged_table(*(f"iso15919/{name}" for name in SCRIPTS[1:-1]))
    letters: dict[str, str] = {}
    for kind, members in others.classes.items():
        # Of two letters with one value the usual one comes first in Unicode, but for the candrabindu.
        targets = sorted(own.classes.get(kind, frozenset()) - {"\u0900"}, reverse=True)
        by_value = {own.letters[target]: target for target in targets}
        letters |= {key: by_value.get(others.letters[key], others.letters[key]) for key in sorted(members)}
    return (Rewrite(letters | dict(exceptions.letters), exceptions.rules),)


def _nagari() -> Steps:
    return *_devanagari(), *(packaged_table(f"nagari/{name}") for name in ("olchiki", "meetei", "thaana"))


def _respelled(letters: Mapping[str, str], *spellings: Mapping[str, str]) -> dict[str, str]:
    """The same keys, with each output put through these spellings in turn. The longest key of one wins."""
    for spelling in spellings:
        keys = re.compile(f"({'|'.join(map(re.escape, sorted(spelling, key=len, reverse=True)))})")
        parts = {key: keys.split(output) for key, output in letters.items()}
        letters = {key: "".join(spelling.get(part, part) for part in own) for key, own in parts.items()}
    return dict(letters)


@functools.cache
def _indic_letters() -> Rewrite:
    """With no rules. Beside the classes by kind are such as <bengali>, <bengali_vowels> and <iso_kh>."""
    table = _iso15919()
    classes = dict(table.classes)
    for script in SCRIPTS:
        own = script_letters(script)
        classes |= {f"{script}_{kind}": members for kind, members in own.classes.items()}
        classes[script] = frozenset(own.letters)
    for kind in ("consonants", "vowels", "vowel_signs", "signs"):
        for key in table.classes[kind]:
            name = f"{kind}_{table.letters[key]}"
            classes[name] = classes.get(name, frozenset()) | {key}
    return Rewrite(table.letters, (), classes)


@functools.cache
def _ascii() -> Rewrite:
    """A letter loses its marks. The file has those that are still not ASCII."""
    own = dict.fromkeys(map(chr, _COMBINING_MARKS), "") | dict(packaged_table("ascii").letters)
    latin = filter(str.isalpha, (chr(code) for block in _LATIN_BLOCKS for code in range(*block)))
    bare = _respelled({letter: unicodedata.normalize("NFKD", letter) for letter in latin}, own)
    return Rewrite({letter: output for letter, output in bare.items() if output.isascii()} | own)


@functools.cache
def _plain_arabic(version: int) -> Steps:
    """Presentation forms become the letters that they show, and joiners go. Version 2 joins variants."""
    forms = {}
    for form in map(chr, _PRESENTATION_FORMS):
        if (letters := unicodedata.normalize("NFKC", form)) != form:
            forms[form] = "-".join(letters.split())  # a few are whole phrases
    arabic = frozenset(_arabic().letters) | frozenset(forms)
    yeh_with_hamza = {f"{yeh}\u0654": "\u0626" for yeh in "\u06cc\u0649"}  # NFC joins it only to Arabic's yeh
    if version == 1:
        return DropBeside(JOINERS, arabic), Rewrite(forms), Compose(), Rewrite(yeh_with_hamza)
    variants = packaged_table("arabic_variants", base=Rewrite(yeh_with_hamza))
    return DropBeside(JOINERS | _INVISIBLE, arabic - _INVISIBLE), Rewrite(forms), Compose(), variants


@functools.cache
def _arabic() -> Rewrite:
    return packaged_table("arabic")


def _abjad(version: int) -> Steps:
    indic, arabic = _indic_letters(), _arabic()
    letters = _respelled({**indic.letters, **arabic.letters}, packaged_table("abjad/values").letters)
    base = Rewrite(letters, (), indic.classes | {f"arabic_{k}": v for k, v in arabic.classes.items()})
    return *_plain_arabic(version), *_without_nuktas("abjad"), packaged_table("abjad/rules", base=base)


def _without_nuktas(scheme: str) -> Steps:
    """Each consonant is then one character, so that rules can count them."""
    classes = _indic_letters().classes
    brahmic = frozenset().union(*(classes[script] for script in SCRIPTS))
    return packaged_table(f"{scheme}/nuktas"), DropBeside(classes["nuktas"], brahmic - classes["nuktas"])


def _natural() -> Steps:
    indic = _indic_letters()
    letters = _respelled(indic.letters, packaged_table("natural/values").letters, _ascii().letters)
    vowels = packaged_table("natural/inherent_vowel", base=Rewrite({}, (), indic.classes))
    spelling = packaged_table("natural/letters", base=Rewrite(letters, (), vowels.classes))
    return *_without_nuktas("natural"), vowels, packaged_table("natural/initials"), spelling


def _turkic(version: int) -> Steps:
    """Letters that no Turkic language has keep their values of `iso9` and `arabic`."""
    own = packaged_table("turkic/letters")
    others = {**packaged_table("iso9").letters, **_arabic().letters}
    letters = (*_plain_arabic(version), replace(own, letters={**others, **own.letters}))
    if version == 1:
        return *letters, packaged_table("turkic/uzbek")
    # An address's h is hidden, as one of Unicode's noncharacters, from Uzbek's sh and ch.
    hidden = {"h": "\ufdd0", "H": "\ufdd1"}
    shown = Rewrite({mark: letter for letter, mark in hidden.items()})
    return *letters, InAddresses(hidden), packaged_table("turkic/uzbek", base=shown)


def _versions(steps: Callable[[int], Steps], newest: int) -> dict[int, Callable[[], Steps]]:
    return {version: functools.partial(steps, version) for version in range(1, newest + 1)}


# A released version's output never changes. A correction is a new version, beside the old one.
TABLES: dict[str, dict[int, Callable[[], Steps]]] = {
    "iso15919": {1: lambda: (_iso15919(),)},
    "iso9": {1: _file("iso9")},
    "iso843": {1: _file("iso843")},
    "iso11940": {1: _file("iso11940")},
    "devanagari": {1: _devanagari},
    "cipher": {1: _cipher},
    "arabic": _versions(lambda version: (*_plain_arabic(version), _arabic()), 2),
    "abjad": _versions(_abjad, 2),
    "natural": {1: _natural},
    "ascii": {1: lambda: (_ascii(),), 2: lambda: (packaged_table("ascii_numbers", base=_ascii()),)},
    "turkic": _versions(_turkic, 2),
    "olchiki": {1: _file("olchiki")},
    "meetei": {1: _file("meetei")},
    "nagari": {1: _nagari},
}
# Those that can be given some scripts only. No pass of theirs over one script depends on another's entries.
DIVISIBLE = ("iso15919", "devanagari", "nagari", "cipher")
