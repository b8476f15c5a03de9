"""Spellings made by rule, from our schemes, for a language that has no lexicon."""

import functools
import random
import re

from xlmindic.core.errors import XlmindicError
from xlmindic.core.languages import Language
from xlmindic.text.back import BRAHMIC
from xlmindic.text.pipeline import Pipeline

# For a letter of ISO 15919, or of our `arabic`, how people type it. A repeat is likelier, and - is nothing.
_TYPED = {
    "ā": "a a a aa", "i": "i i i i i i e ee", "ī": "i i i i ee ee y", "u": "u u u u u u oo", "ū": "u u oo",
    "ē": "e e e e e e e ai a ei ey", "ai": "ai ai ai e a ae", "ō": "o", "au": "au au o ou", "ô": "o o a",
    "ê": "a e", "r̥": "ri ri ri ru r", "ṁ": "n n n n n m -", "m̐": "n n n -", "ḥ": "h h -", "ṅ": "n", "ñ": "n",
    "ṇ": "n", "k": "k k k k k k k c q", "kh": "kh", "c": "ch", "ch": "chh ch", "j": "j j j j j j z g",
    "jh": "jh", "ph": "ph f f", "v": "v v w", "ś": "sh sh sh sh s", "ṣ": "sh sh sh s",
    "s": "s s s s s s s s s c", "ṛ": "d d r", "ṛh": "dh dh rh", "q": "q k", "k͟h": "kh", "ġ": "g gh",
    "z": "z z j", "ž": "zh", "jñ": "gy gy gn", "kṣ": "ksh ksh ksh x", "ks": "ks x", "ḻ": "zh l", "ṟ": "r",
    "ẏ": "y",
}  # fmt: skip
_BY_SCRIPT = {
    "Beng": {"a": "o o a", "b": "b b b b v", "bh": "bh v", "y": "j y", "s": "s s sh", "ṁ": "ng", "m̐": "n -"},
    "Taml": {"k": "k g", "c": "s ch", "ṭ": "t d", "t": "th th dh", "p": "p p b"},
    "Arab": {
        "a": "a a i u", "y": "i i i e e ee ai y", "v": "o o u u oo au w w v", "ṁ": "n n n -",
        "ʻ": "a a i - u", "ʼ": "- - i y", "ḥ": "h", "s̱": "s", "s̤": "s", "ẕ": "z", "ż": "z", "ẓ": "z",
        "t̤": "t", "j": "j", "s": "s", "k": "k", "ē": "e e e ay ai", "ṛ": "r r d",
    },
}  # fmt: skip
_UNWRITTEN_VOWELS = ["a", "a", "a", "a", "a", "i", "u", "e", "-", "-", "-", "-", "-"]
_DOUBLED = 0.02  # of letters
_VOWEL = "aāiīuūēōôê"
_CONSONANT = rf"[^\W{_VOWEL}]"
# Indo-Aryan languages seldom say an inherent vowel at a word's end, or between two other syllables.
_SILENT_A = re.compile(rf"(?<=.\w)a$|(?<=[{_VOWEL}ṁ]{_CONSONANT})a(?={_CONSONANT}h?[{_VOWEL}].?)")
_NEEDS_VOWEL = re.compile(r"(?<=[^\Waāiuēvy])(?![aāiuēvyhṁ\u0300-\u036f]|$)|(?<=\w\wh)$|:")
_SCHEMES = ("iso15919", "arabic", "olchiki", "meetei", "iso9", "iso843", "iso11940")
_SCRIPTS = {*BRAHMIC, "Arab", "Olck", "Mtei", "Thaa", "Cyrl", "Grek", "Thai"}


@functools.cache
def _pipelines() -> tuple[Pipeline, Pipeline]:
    """One that keeps the letters apart, and one that writes ASCII."""
    return Pipeline(_SCHEMES), Pipeline(["natural", *_SCHEMES[1:], "ascii"])


def in_ascii(text: str) -> str:
    """For digits and punctuation."""
    return _pipelines()[1](text)


class Rules:
    def __init__(self, language: Language):
        if language.script not in _SCRIPTS:
            raise XlmindicError(
                f"No scheme romanises {language.name} ({language.script}). Fit a model with a lexicon."
            )
        self._language = language
        table = _TYPED | _BY_SCRIPT.get(language.script, {})
        self._table = {key: [each.strip("-") for each in own.split()] for key, own in table.items()}
        self._letter = re.compile("|".join([*sorted(table, key=len, reverse=True), "."]))

    def spell(self, word: str, chance: random.Random) -> str:
        """In small ASCII letters. It is empty for a word that has no sound."""
        script, (exact, plain) = self._language.script, _pipelines()
        if script in BRAHMIC and chance.random() < 0.4:
            return re.sub("[^a-z]", "", plain(word).lower())
        text = exact(word).lower()
        if script == "Arab":
            text = _NEEDS_VOWEL.sub(lambda _: chance.choice(_UNWRITTEN_VOWELS).strip("-"), text)
        elif self._language.family == "Indo-Aryan" and script != "Orya":
            text = _SILENT_A.sub(lambda match: "a" * (chance.random() < 0.15), text)

        def typed(letter: re.Match[str]) -> str:
            spelling = chance.choice(self._table.get(letter[0], [letter[0]]))
            return spelling * (1 + (len(spelling) == 1 and letter.start() > 0 and chance.random() < _DOUBLED))

        return re.sub("[^a-z]", "", plain(self._letter.sub(typed, text)))
