"""Plain text and JSON Lines as they arrive from a file or a pipe."""

import codecs
import io
import re
from collections.abc import Callable, Iterable, Iterator

from xlmindic.core.errors import XlmindicError
from xlmindic.core.jsonl import json_field, with_field

_BLOCK = 1 << 16
_LONGEST_LINE = 100_000
_UP_TO_LAST = {"word": re.compile(r".*\s", re.DOTALL), "line": re.compile(r".*\n", re.DOTALL)}


def decode(file: io.BufferedIOBase, name: str) -> Iterator[str]:
    """The file's text, each piece as soon as it is there. Line ends stay as they are."""
    decoder, line = codecs.getincrementaldecoder("utf-8-sig")(), 1
    while True:
        block = file.read1(_BLOCK)
        try:
            yield decoder.decode(block, final=not block)
        except UnicodeDecodeError as error:
            line += error.object.count(b"\n", 0, error.start)
            raise XlmindicError(f"{name}, line {line}: this is not UTF-8. Save it as UTF-8.") from None
        if not block:
            return
        line += block.count(b"\n")


def recut(pieces: Iterable[str], unit: str) -> Iterator[str]:
    """The same text, in pieces that never part a "word" or a "line"."""
    held: list[str] = []
    for piece in pieces:
        if head := _UP_TO_LAST[unit].match(piece):
            yield "".join([*held, head[0]])
            held, piece = [], piece[head.end() :]
        held.append(piece)
    if rest := "".join(held):
        yield rest


def bounded_lines(pieces: Iterable[str]) -> Iterator[str]:
    """Whole lines, but a line of over 100,000 characters comes in parts, which end at spaces."""
    held = ""
    for piece in recut(pieces, "word"):
        held += piece
        if end := held.rfind("\n") + 1 or len(held) * (len(held) > _LONGEST_LINE):
            yield held[:end]
            held = held[end:]
    if held:
        yield held


def convert_field(
    pieces: Iterable[str], field: str, convert: Callable[[str], str], name: str
) -> Iterator[str]:
    """JSON Lines with one field converted, and every other character as it was."""
    number = 0
    for piece in recut(pieces, "line"):
        for number, line in enumerate(io.StringIO(piece, newline="\n"), number + 1):  # noqa: B020
            try:
                yield _convert_record(line, field, convert) if line.strip() else line
            except ValueError as error:
                raise XlmindicError(f"{name}, line {number}: {error}") from None


def _convert_record(line: str, field: str, convert: Callable[[str], str]) -> str:
    value = json_field(line, field)
    if isinstance(value, str):
        value = convert(value)
    elif isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = list(map(convert, value))
    elif value is not None:
        raise ValueError(f"'{field}' holds neither text nor a list of texts. Name another field.")
    return with_field(line, field, value)
