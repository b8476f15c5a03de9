"""The normaliser that every arm shares, so that arms differ in script and in nothing else."""

import functools
from collections.abc import Callable

from xlmindic.text.steps import Compose, DropBeside, Step, packaged_table

NORMALISER_VERSION = 1

_JOINERS = frozenset("\u200c\u200d")
# Thaana; Devanagari to Sinhala; the Vedic signs; Devanagari Extended.
_INDIC_BLOCKS = ((0x0780, 0x07BF), (0x0900, 0x0DFF), (0x1CD0, 0x1CFF), (0xA8E0, 0xA8FF))


def normalise(text: str) -> str:
    """NFC, with one spelling for each Indic letter and no joiner beside one. White space is kept."""
    return _engine()(text)


@functools.cache
def normaliser_steps() -> tuple[Step, ...]:
    indic = frozenset(chr(code) for first, last in _INDIC_BLOCKS for code in range(first, last + 1))
    return (
        Compose(),
        packaged_table("old_letters"),
        DropBeside(_JOINERS, indic),
        Compose(),  # a joiner may have kept two halves of a vowel apart
        packaged_table("split_vowels"),
    )


@functools.cache
def _engine() -> Callable[[str], str]:
    from xlmindic.text.engine import compile_steps

    return compile_steps(normaliser_steps())
