"""What a tokenizer loses of a user's own text: marks that it deletes, and letters that it does not know.

`texts` are by language. Text in no stated language goes under "".
"""

import collections
import math
import unicodedata
from collections.abc import Mapping, Sequence

import numpy as np
import regex

from xlmindic.core.languages import lookup_language
from xlmindic.core.words import some_of
from xlmindic.text.normaliser import normalise
from xlmindic.tokenizer.base import Tokenizer

Texts = Mapping[str, Sequence[str]]

# Variation selectors and the grapheme joiner are marks that spell nothing.
MARK = regex.compile(r"(?!\p{Default_Ignorable_Code_Point})\p{M}")
_WORD = regex.compile(r"\p{L}[\p{L}\p{M}]{0,23}\p{M}{0,4}")  # bounded, for scripts without spaces
_FEW = 0.005  # of words or tokens. English has fewer accents than this
MANY_UNKNOWN = 0.05
_PROBES = 5  # words for each mark
_CHARACTERS, _FEWEST_CHARACTERS = 600_000, 5_000  # in a sample: of all languages, and of each


def reading_warnings(tokenizer: Tokenizer, name: str, texts: Texts) -> list[str]:
    return warnings_by_source(tokenizer, name, {"the text": texts})


def warnings_by_source(tokenizer: Tokenizer, name: str, sources: Mapping[str, Texts]) -> list[str]:
    """Marks are deleted whatever the source, while what is unknown depends on how each was typed."""
    together: dict[str, list[str]] = collections.defaultdict(list)
    for texts in sources.values():
        for code, lines in _sample(texts).items():
            together[code] += lines
    warnings = mark_warnings(tokenizer, name, together)
    for source, texts in sources.items():
        warnings += unknown_warnings(tokenizer, name, texts, source)
    return warnings


def mark_warnings(tokenizer: Tokenizer, name: str, texts: Texts) -> list[str]:
    """Found by trial, so whichever step of the tokenizer deletes them. What a scheme drops does not count."""
    fractions, example, has_marks = {}, "", False
    for code, lines in _sample(texts).items():
        text = "\n".join(lines)
        pipeline = tokenizer.compiled or tokenizer.pipeline
        spelt = unicodedata.normalize("NFD", pipeline(text) if pipeline else text)
        words = collections.Counter(_WORD.findall(spelt))
        marked = [word for word, _ in words.most_common() if MARK.search(word)]
        has_marks |= sum(words[word] for word in marked) > _FEW * words.total()
        deleted = _deleted_marks(tokenizer, marked)
        damaged = [word for word in marked if not deleted.isdisjoint(word)]
        if (count := sum(words[word] for word in damaged)) > _FEW * words.total():
            fractions[code] = count / words.total()
            example = example or f"{_without(damaged[0], ())} is read as {_without(damaged[0], deleted)}"
    if fractions:
        return [
            f"The tokenizer of {name} deletes vowel signs or other marks, so words that differ only in them "
            f"look alike: {example}. The share of words that lose a mark is {_listed(fractions)}. "
            "Results there understate what a model that keeps the marks can do."
        ]
    if has_marks and tokenizer.marks_restored:
        return [
            f"As it was published, the tokenizer of {name} deletes vowel signs and other marks. Its "
            "vocabulary shows that it was trained with them, so xlmindic keeps them, in an export too. "
            "Results may differ from those that others got without them."
        ]
    return []


def _deleted_marks(tokenizer: Tokenizer, words: Sequence[str]) -> set[str]:
    """Those without which most of their commonest words are read just the same."""
    probes = collections.defaultdict(list)
    for word in words:
        for mark in set(MARK.findall(word)):
            probes[mark].append(word)

    def is_deleted(mark: str, own: Sequence[str]) -> bool:
        alike = [tokenizer.as_read(_without(w, ())) == tokenizer.as_read(_without(w, {mark})) for w in own]
        return 2 * sum(alike) > len(alike)

    return {mark for mark, own in probes.items() if is_deleted(mark, own[:_PROBES])}


def _without(decomposed: str, marks: set[str] | tuple[()]) -> str:
    return unicodedata.normalize("NFC", "".join(each for each in decomposed if each not in marks))


def unknown_warnings(tokenizer: Tokenizer, name: str, texts: Texts, source: str = "the text") -> list[str]:
    sample, warnings = _sample(texts), []
    rates = {code: unknown_rate(tokenizer, lines) for code, lines in sample.items()}
    if high := {code: rate for code, rate in rates.items() if rate >= MANY_UNKNOWN}:
        warnings.append(
            f"The tokenizer of {name} does not know much of {source}: the share of unknown tokens is "
            f"{_listed(high)}. The model cannot read those, which lowers its results there."
        )
    suspects = [code for code, rate in rates.items() if rate >= _FEW and not tokenizer.pipeline]
    after = {code: unknown_rate(tokenizer, list(map(normalise, sample[code]))) for code in suspects}
    if mended := {code: rates[code] for code in suspects if rates[code] - after[code] >= _FEW}:
        warnings.append(
            f"The tokenizer of {name} knows some letters of {source} only after NFC. "
            f"Normalising takes the share of unknown tokens from {_listed(mended, after)}. Use --scheme "
            "normalise: any other scheme normalises too, and would get the credit."
        )
    return warnings


def unknown_rate(tokenizer: Tokenizer, texts: Sequence[str]) -> float:
    """The share of the texts' tokens that are the unknown one."""
    ids = tokenizer.encode_flat(texts)[0] if texts else np.empty(0)
    return float((ids == tokenizer.special.unk).mean()) if len(ids) else 0.0


def _sample(texts: Texts) -> dict[str, list[str]]:
    """Texts spread evenly over each language's, or all of them where they are few."""
    room, sample = max(_CHARACTERS // max(len(texts), 3), _FEWEST_CHARACTERS), {}
    for code, lines in texts.items():
        spread = lines[:: math.ceil(sum(map(len, lines)) / room) or 1]
        sample[code] = [line[:room] for line in spread]
    return sample


def _listed(fractions: Mapping[str, float], after: Mapping[str, float] | None = None) -> str:
    """The highest first."""

    def part(code: str) -> str:
        language = lookup_language(code) if code else None
        where = f"{language.name} ({code})" if language else code or "this text"
        return f"{fractions[code]:.1%}{f' to {after[code]:.1%}' if after else ''} in {where}"

    return some_of([part(code) for code in sorted(fractions, key=lambda code: -fractions[code])])
