"""The tables of the schemes that come with xlmindic."""

import functools
import unicodedata
from collections.abc import Callable

from xlmindic.text.steps import packaged_table
from xlmindic.text.table import Table

# The order gives each script its alphabet in the cipher, so it must not change.
_SCRIPTS = (
    "devanagari", "bengali", "gurmukhi", "gujarati", "oriya", "tamil", "telugu", "kannada", "malayalam",
    "sinhala", "thaana",
)  # fmt: skip
# Yi has 1,165 letters of one Unicode script, with no case and nothing that a normaliser would change.
_FIRST_YI_LETTER, _ALPHABET_SIZE = 0xA016, 100


@functools.cache
def _iso15919() -> Table:
    return packaged_table(*(f"iso15919/{name}" for name in (*_SCRIPTS, "rules")))


def _cipher() -> Table:
    """ISO 15919 with an alphabet for each source script: the same lengths, and no shared letters."""
    table = _iso15919()
    used = {character for _, output in table.entries() for character in output}
    letters = sorted(character for character in used if unicodedata.category(character)[0] in "LM")
    alphabets: dict[str, dict[int, int]] = {}
    for index, script in enumerate(_SCRIPTS):
        first = _FIRST_YI_LETTER + index * _ALPHABET_SIZE
        alphabet = {ord(letter): first + place for place, letter in enumerate(letters)}
        alphabets |= dict.fromkeys(packaged_table(f"iso15919/{script}").letters, alphabet)
    return table.with_outputs(lambda key, output: output.translate(alphabets[key]))


def _devanagari() -> Table:
    """Each letter becomes the Devanagari letter of its kind that has the same ISO 15919 value."""
    own, exceptions = packaged_table("iso15919/devanagari"), packaged_table("devanagari")
    others = packaged_table(*(f"iso15919/{name}" for name in _SCRIPTS[1:-1]))
    letters: dict[str, str] = {}
    for kind, members in others.classes.items():
        # Of two letters with one value the usual one comes first in Unicode, but for the candrabindu.
        targets = sorted(own.classes.get(kind, frozenset()) - {"\u0900"}, reverse=True)
        by_value = {own.letters[target]: target for target in targets}
        letters |= {key: by_value.get(others.letters[key], others.letters[key]) for key in sorted(members)}
    return Table(letters | dict(exceptions.letters), exceptions.rules)


# A released version's output never changes. A correction is a new version, beside the old one.
TABLES: dict[str, dict[int, Callable[[], Table]]] = {
    "iso15919": {1: _iso15919},
    "iso9": {1: functools.partial(packaged_table, "iso9")},
    "iso843": {1: functools.partial(packaged_table, "iso843")},
    "iso11940": {1: functools.partial(packaged_table, "iso11940")},
    "devanagari": {1: _devanagari},
    "cipher": {1: _cipher},
}
