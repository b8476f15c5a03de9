"""Filled masks in the script that the text came in."""

import re
from collections.abc import Callable
from typing import Any

import regex

from xlmindic.text.back import BRAHMIC, to_script
from xlmindic.text.pipeline import Pipeline
from xlmindic.text.scripts import script_counts
from xlmindic.tokenizer.base import Tokenizer

_WORD_END, _WORD_START = regex.compile(r"(?r)[\p{L}\p{M}]*$"), regex.compile(r"[\p{L}\p{M}]*")
_ASSAMESE_LETTER = re.compile("[ৰৱ]")
# Any other scheme loses what reverse transliteration needs, or may.
_REVERSIBLE = {"iso15919", "devanagari", "iso9", "iso843", "iso11940", "arabic", "olchiki", "meetei"}


def _as_it_reads(script: str, scheme: str) -> str:
    """The scheme that this one is for text in a Brahmic script, if any."""
    name, _, scripts = scheme.partition(":")
    if scripts and script not in scripts:
        return ""
    return "devanagari" if name == "nagari" else name


def in_script_of(text: str, answers: list[Any], tokenizer: Tokenizer) -> list[Any]:
    """`answers` are those of `fill_mask`.

    They stay in the model's spelling unless that is ISO 15919 or Devanagari and the text is Brahmic.
    """
    schemes = [each.name for own in (tokenizer.pipeline, tokenizer.compiled) if own for each in own.schemes]
    counts = script_counts(text.replace(mask := tokenizer.pieces[tokenizer.special.mask], " "))
    counts.pop("Latn", None)  # a name in Latin letters does not make the sentence English
    script = max(counts, key=counts.__getitem__, default="")
    schemes = [own for name in schemes if (own := _as_it_reads(script, name))]
    spelling = "iso15919" if "iso15919" in schemes else "devanagari"
    if script not in BRAHMIC or spelling not in schemes or not _REVERSIBLE.issuperset(schemes):
        return answers
    if (spelling, script) == ("devanagari", "Deva"):
        return answers
    back = to_script("as" if script == "Beng" and _ASSAMESE_LETTER.search(text) else script)
    forth, stretches, starts = Pipeline([spelling]), text.split(mask), tokenizer.word_starts()

    def converted(answer: dict[str, Any], at: int) -> dict[str, Any]:
        before, after = mask.join(stretches[: at + 1]), mask.join(stretches[at + 1 :])
        if answer["token"] in vars(tokenizer.special).values():
            return answer | {"sequence": before + answer["token_str"] + after}
        piece, gap = answer["token_str"].strip(), " " if starts[answer["token"]] and before.strip() else ""
        piece = piece if starts[answer["token"]] else piece.removeprefix("##")
        sequence = _filled(before.rstrip() + gap, piece, after, forth, back)
        return answer | {"token_str": back(piece), "sequence": sequence}

    if len(stretches) == 2:
        return [converted(answer, 0) for answer in answers]
    return [[converted(answer, at) for answer in own] for at, own in enumerate(answers)]


def _filled(before: str, piece: str, after: str, forth: Pipeline, back: Callable[[str], str]) -> str:
    """Only the word that holds the piece goes there and back, so the rest stays exactly as it was written."""
    head, tail = _WORD_END.search(before)[0], _WORD_START.match(after)[0]
    return before.removesuffix(head) + back(forth(head) + piece + forth(tail)) + after.removeprefix(tail)
