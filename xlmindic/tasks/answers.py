"""F1 and exact match of an answer, under MLQA's rules (Lewis et al., 2020)."""

import re
import string
from collections import Counter
from collections.abc import Callable

import regex

from xlmindic.stats.examples import Counts
from xlmindic.tasks.task import Labels

_PUNCTUATION = regex.compile(rf"[\p{{P}}{regex.escape(string.punctuation)}]")
_ARTICLES = {
    "en": "a an the",
    "es": "un una unos unas el la los las",
    "de": "ein eine einen einem eines einer der die das den dem des",
    "vi": "của là cái chiếc những",
}
_CHINESE = re.compile("([\u4e00-\u9fa5])")


def answer_f1(true: Labels, predicted: Labels, language: str = "") -> Counts:
    def overlap(wanted: list[str], found: list[str]) -> float:
        shared = (Counter(wanted) & Counter(found)).total()
        return 2 * shared / (len(wanted) + len(found)) if wanted or found else 1

    return _best(overlap, true, predicted, language)


def exact_match(true: Labels, predicted: Labels, language: str = "") -> Counts:
    return _best(list.__eq__, true, predicted, language)


def _best(measure: Callable, true: Labels, predicted: Labels, language: str) -> Counts:
    """Of each question's answers. One that has none is answered by nothing."""
    language = language.partition("_")[0]
    return Counts.of(
        [
            max(measure(_words(answer, language), _words(guess, language)) for answer in answers or [""])
            for answers, (guess,) in zip(true, predicted, strict=True)
        ]
    )


def _words(answer: str, language: str) -> list[str]:
    text = _PUNCTUATION.sub("", answer.lower())
    if language in _ARTICLES:
        text = re.sub(rf"\b({_ARTICLES[language].replace(' ', '|')})\b", " ", text)
    elif language == "ar":  # wherever it stands in a word
        text = text.replace("ال", " ")
    elif language == "zh":
        text = _CHINESE.sub(r" \1 ", text)
    return text.split()
