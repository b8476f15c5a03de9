"""Words with people's spellings of them, as Dakshina and Aksharantar publish them."""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

from xlmindic.core import progress
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import as_path
from xlmindic.core.languages import Language
from xlmindic.data.tables import read_rows, read_text, split_suffix
from xlmindic.romanised.words import is_native, is_typed, typed_form
from xlmindic.text.scripts import is_written_in

_WORD = "nativeword native word"
_SPELLING = "englishword english romanised romanized romanisation romanization roman latin spelling"
_LAYOUT = (
    "Give each row a word and its spelling, as in घर<TAB>ghar, or name two columns 'native' and 'latin'."
)

Row = tuple[int, Sequence[Any]]


def read_lexicon(path: str, language: Language) -> list[tuple[str, str]]:
    """The distinct pairs of a word and its spelling, sorted."""
    is_json = split_suffix(as_path(path).name)[1] in (".json", ".jsonl")
    rows = list(_json_rows(path) if is_json else _table_rows(path))
    pairs, left_out = set(), []
    for number, cells in rows:
        if pair := _pair(cells, language):
            pairs.add(pair)
        else:
            left_out.append(number)
    if not rows:
        raise XlmindicError(f"{path} has a header and no rows. {_LAYOUT}")
    if 2 * len(left_out) >= len(rows):
        raise XlmindicError(
            f"{path}: {len(left_out):,} of its {len(rows):,} rows are not one {language.name} word with one "
            f"spelling in Latin letters. Check the language. {_LAYOUT}"
        )
    if left_out:
        progress.say(
            f"{path}: left out {len(left_out):,} of {len(rows):,} rows that are not one {language.name} word "
            f"with one spelling, the first at line {left_out[0]}."
        )
    return sorted(pairs)


def _pair(cells: Sequence[Any], language: Language) -> tuple[str, str] | None:
    """The scripts tell the two apart. Counts and row numbers are neither."""
    texts = [cell.strip() for cell in cells if isinstance(cell, str) and cell.strip()]
    words, spellings = ([text for text in texts if test(text)] for test in (is_native, is_typed))
    if len(words) == len(spellings) == 1 and is_written_in(words[0], language.script):
        return unicodedata.normalize("NFC", words[0]), typed_form(spellings[0])
    return None


def _columns(names: Sequence[str]) -> list[int]:
    """Of the word and of its spelling, or none unless it names both."""
    plain = [re.sub("[^a-z]", "", name.lower()) for name in names]
    found = [[plain.index(name) for name in known.split() if name in plain] for known in (_WORD, _SPELLING)]
    return [own[0] for own in found] if all(found) else []


def _table_rows(path: str) -> Iterator[Row]:
    table = read_rows(path, lambda cells: bool(_columns(cells)))
    columns = _columns(table.header)
    for number, cells in table.rows[table.has_header :]:
        yield number, [cells[at] for at in columns if at < len(cells)] if columns else cells


def _json_rows(path: str) -> Iterator[Row]:
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except ValueError:
            record = None
        if not (isinstance(record, dict) and (columns := _columns(list(record)))):
            raise XlmindicError(
                f"{path}, line {number} is not a JSON object with 'native word' and 'english word'. "
                "Write one such object on each line."
            )
        yield number, [list(record.values())[at] for at in columns]
