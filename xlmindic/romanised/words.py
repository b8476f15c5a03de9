"""A line's words, numbers and marks."""

import unicodedata
from collections.abc import Iterator

import regex

from xlmindic.text.back import address_spans

LONGEST_WORD = 40  # characters. A longer run of letters is left as it is
NUMBER = "0"  # stands for every word that has a digit
_LETTER = r"\p{L}\p{M}\p{N}\u200c\u200d"
# A hashtag or a name in code is one word, and so is a word with an apostrophe.
TOKEN = regex.compile(rf"#?[{_LETTER}_]+(?:(?:['’](?=[A-Za-z])|[.,:](?=\d))[{_LETTER}_]+)*|\p{{P}}+")
_TYPED = regex.compile(r"[A-Za-z'’]+")
_PLAIN = regex.compile(r"[\p{L}\p{M}][\p{L}\p{M}\u200c\u200d]*")
_LATIN, _DIGIT, _DRAWN_OUT = map(regex.compile, (r"\p{Latin}", r"\p{N}", r"(.)\1{2,}"))


def tokens(line: str) -> Iterator[regex.Match[str]]:
    """All but those in links, e-mail addresses and handles."""
    done = 0
    for start, end in [*address_spans(line), (len(line), len(line))]:
        yield from TOKEN.finditer(line, done, start)
        done = end


def is_typed(token: str) -> bool:
    return len(token) <= LONGEST_WORD and token[0].isalpha() and bool(_TYPED.fullmatch(token))


def is_native(token: str) -> bool:
    """Whether it is a word with no Latin letter."""
    return len(token) <= LONGEST_WORD and bool(_PLAIN.fullmatch(token)) and not _LATIN.search(token)


def typed_form(token: str) -> str:
    """In small letters, without apostrophes, and with a letter that is drawn out written twice."""
    return _DRAWN_OUT.sub(r"\1\1", token.lower().replace("'", "").replace("’", ""))


def counted_form(token: str) -> str:
    """As the model of words knows it."""
    return NUMBER if _DIGIT.search(token) else unicodedata.normalize("NFC", token)
