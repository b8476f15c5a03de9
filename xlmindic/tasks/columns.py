"""What a column of a task's file is called, and what its cells show it to be."""

import functools
import re
import reprlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import regex

from xlmindic.core.errors import XlmindicError
from xlmindic.data.tables import name_key


class Column(NamedTuple):
    spellings: str  # with spaces between them; the first that a file has is used
    key: str = ""  # the task's key that names another column in their place
    shown: str = ""  # its name in messages, by default its first spelling

    @property
    def role(self) -> str:
        return self.shown or self.spellings.partition(" ")[0]


TEXT = Column(
    "text sentence sectiontext question review content article news headline tweet comment", "text_column"
)
LANGUAGE = Column("language lang languagecode langcode locale", "language_column")
LABEL = Column(
    "label labels correcttitle answer category class discoursemode topic sentiment", "label_column"
)
# These hold text however short or repetitive they are.
_SECOND_TEXT = re.compile(
    r"(text|sentence|question|word)(pair|[12ab])|premise|hypothesis|context|passage|aspect"
)
_LETTERS = regex.compile(r"[\p{L}\p{M}]+")
_LINK = re.compile(r"(https?://|www\.)\S+")
_LARGEST_NUMBER = 10**100


@functools.lru_cache(1024)
def plain_name(column: str) -> str:
    return re.sub(r"[\s_-]+", "", name_key(column))


def cell(value: Any) -> str:
    if isinstance(value, str):
        return value.replace("\r\n", "\n").strip()
    if isinstance(value, list | dict):
        raise XlmindicError(f"{reprlib.repr(value)} is not one value. An example has one text and one label.")
    if isinstance(value, int) and abs(value) > _LARGEST_NUMBER:
        raise XlmindicError("a number has over 100 digits. Shorten it, or put it in quotation marks.")
    return "" if value is None or value != value else str(value).strip()


def class_name(label: str) -> str:
    """A spreadsheet may save the class 1 as 1.0."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", name_key(label).replace("\N{MINUS SIGN}", "-"))


def as_text(value: Any) -> str:
    """Any value, for judging its column: a list's strings are joined, and what is nested is empty."""
    if isinstance(value, list):
        return " ".join(item for item in value if isinstance(item, str))
    return "" if value is None or isinstance(value, dict) else str(value).strip()


def holds_text(name: str, cells: Sequence[str]) -> bool:
    """Whether a model might need to read it, unlike ids, dates, links and a few repeated categories."""
    filled = [each for each in cells if each]
    words = [own for each in filled if (own := _words(each))]
    if words and _SECOND_TEXT.fullmatch(plain_name(name)):
        return True
    if len(words) < len(cells) / 2 or (distinct := len(set(filled))) < 2:
        return False
    length = sum(len(set(own)) for own in words) / len(words)
    is_native = sum(not own[0].isascii() for own in words) > len(words) / 2
    return length >= 3 or ((length >= 2 or is_native) and distinct > min(len(filled) / 2, 100))


def _words(text: str) -> list[str]:
    words = _LETTERS.findall(text)
    is_prose = sum(map(len, words)) > 0.6 * len("".join(text.split())) and not _LINK.fullmatch(text)
    return words if is_prose and (" " in text or not text.isascii()) else words[:1] if is_prose else []


def holds_ids(cells: Sequence[str]) -> bool:
    """Whether each is one word with a digit in it, and none is repeated."""
    return len(set(cells)) == len(cells) and all(re.fullmatch(r"(?=.*\d)[!-~]+", each) for each in cells)
