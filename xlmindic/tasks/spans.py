"""Where the words of a text, as it is written, lie among the tokens that any scheme makes of it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import regex

from xlmindic.tokenizer.base import Tokenizer

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
# What an answer may begin and end with: a word, a number, a mark, or a letter of a script with no spaces.
UNIT = regex.compile(rf"(?V1)[[\p{{L}}\p{{M}}\p{{Cf}}]--[{_UNSPACED}]]+|\p{{N}}+|\S\p{{M}}*")
_STRETCH = regex.compile(r"\S+")
_MOST_UNITS = 32  # tokenised together. Finding their tokens takes time as their square


class Aligned(NamedTuple):
    ids: list[int]
    characters: np.ndarray  # [units, 2]: where each begins, and ends
    tokens: np.ndarray  # [units, 2]: its first token, and its last


def align(tokenizer: Tokenizer, texts: Sequence[str]) -> list[Aligned]:
    """A scheme gives no offsets. So a unit's tokens are those that its word has gained by the unit's end."""
    words = [_words(text) for text in texts]
    distinct = {
        text[units[0][0] : end]
        for text, own in zip(texts, words, strict=True)
        for units in own
        for _, end in units
    }
    listed = list(distinct)
    pieces = dict(zip(listed, tokenizer.encode_words(listed), strict=True))
    starts = [
        text[own[0][0][0] : end] for text, own in zip(texts, words, strict=True) if own for _, end in own[0]
    ]
    first_pieces = dict(zip(starts, tokenizer.encode_first_words(starts), strict=True))
    aligned = []
    for text, own in zip(texts, words, strict=True):
        ids, characters, tokens = list[int](), list[tuple[int, int]](), list[tuple[int, int]]()
        for units in own:
            begins, known = units[0][0], first_pieces if units is own[0] else pieces
            whole, first = known[text[begins : units[-1][1]]], 0
            for unit in units if whole else ():
                so_far = known[text[begins : unit[1]]]
                shared = next(
                    (n for n, (a, b) in enumerate(zip(so_far, whole, strict=False)) if a != b), None
                )
                # Where the two part, a token runs on into the next unit, and belongs to both.
                last = min(max(len(so_far) - 1 if shared is None else shared, first), len(whole) - 1)
                characters.append(unit)
                tokens.append((len(ids) + first, len(ids) + last))
                first = min(last + (shared is None), len(whole) - 1)
            if whole:
                tokens[-1] = (tokens[-1][0], len(ids) + len(whole) - 1)
            ids += whole
        aligned.append(
            Aligned(ids, *(np.array(each, np.int32).reshape(-1, 2) for each in (characters, tokens)))
        )
    return aligned


def _words(text: str) -> list[list[tuple[int, int]]]:
    """The units of each stretch between spaces."""
    stretches = (
        [unit.span() for unit in UNIT.finditer(text, *each.span())] for each in _STRETCH.finditer(text)
    )
    return [units[at : at + _MOST_UNITS] for units in stretches for at in range(0, len(units), _MOST_UNITS)]
