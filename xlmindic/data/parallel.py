"""Parallel sentences: a table, a folder of line-aligned files, or a known set."""

import functools
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from upath import UPath

from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import AnyPath, as_path, is_file, is_folder
from xlmindic.core.groups import group_by
from xlmindic.core.languages import find_language, lookup_language
from xlmindic.core.progress import warn
from xlmindic.data import hub
from xlmindic.data.hub import Revisions
from xlmindic.data.tables import SPREADSHEET_ERRORS, Table, read_table, read_text
from xlmindic.text.legibility import LOST, SAVE_AGAIN, is_garbled, is_in_script_of, script_fault

KNOWN_SETS = {"flores": "openlanguagedata/flores_plus", "xnli": "facebook/xnli"}
_FLORES_PLUS_NAMES = {"zho_Hans": "cmn_Hans", "zho_Hant": "cmn_Hant"}
_Load = Callable[[str, str, list[str]], list[dict[str, Any]]]  # a subset, split and columns to their rows
Columns = dict[str, list[str]]
T = TypeVar("T")

_ROW_NUMBER = re.compile(r"(?=.*\d)[\w.:#/-]+", re.ASCII)


class MissingLanguages(XlmindicError):
    def __init__(self, message: str, codes: Sequence[str] = ()):
        super().__init__(message)
        self.codes = codes


@dataclass(frozen=True)
class Parallel:
    sentences: dict[str, list[str]]  # by the shortest code; item i of every language is the same sentence
    dropped: int = 0  # rows left out because a language had no text


def read_parallel(
    source: AnyPath,
    languages: Sequence[str] | None = None,
    rows: int | None = None,
    data: str | None = None,
    revision: Revisions | None = None,
) -> Parallel:
    """The first `rows` rows that have text in all of `languages`. The languages come sorted by code.

    With `data`, a name such as `flores` is looked for in that folder's `parallel/`, and not on the Hub.
    """
    wanted = sorted({find_language(name).code for name in languages}) if languages else None
    path = _locate(str(source), data)
    if path is None:
        columns = _choose(_read_known_set(str(source), wanted, revision), wanted, source)
    else:
        columns = _read_folder(path, wanted) if is_folder(path) else _read_columns(path, wanted)
    return _complete_rows(columns, rows, source)


def _locate(source: str, data: str | None) -> UPath | None:
    """The file or folder to read, or None for a set on the Hub."""
    if data and re.fullmatch(r"[\w.-]+", source):
        folder = as_path(data) / "parallel"
        for name in (source, source.lower()):
            if (folder / name).exists():
                return folder / name
            if len(matches := sorted(folder.glob(f"{name}.*"))) == 1:
                return matches[0]
        if not as_path(source).exists():
            raise XlmindicError(
                f"{folder} needs one folder or table named '{source}'. Add it, or give a path."
            )
    name, colon, _ = source.lower().partition(":")
    if name in KNOWN_SETS and (colon or not as_path(source).exists()):
        return None
    if as_path(source).exists():
        return as_path(source)
    raise XlmindicError(
        f"{source} does not exist. Give a table with a column for each language, a folder with a file "
        f"for each, or one of: {', '.join(KNOWN_SETS)}."
    )


def _choose(found: Mapping[str, T], wanted: Sequence[str] | None, source: AnyPath) -> dict[str, T]:
    if missing := [code for code in wanted or () if code not in found]:
        raise MissingLanguages(
            f"{source} has no {', '.join(missing)}. Choose languages from: {', '.join(sorted(found))}.",
            missing,
        )
    return {code: found[code] for code in wanted or sorted(found)}


def _only_one(named: Sequence[tuple[str, str]], wanted: Sequence[str] | None, source: AnyPath) -> None:
    """Refuse two columns or files, given as (code, name), for one language."""
    for code, own in group_by(named, lambda pair: pair[0]).items():
        if len(own) > 1 and (wanted is None or code in wanted):
            names = " and ".join(f"'{name}'" for _, name in own)
            raise XlmindicError(
                f"{source}: {names} both hold {find_language(code).name}. Keep one, or add the script "
                "to their names, as in 'hin_Latn'."
            )


def _column_language(name: str) -> str | None:
    language = lookup_language(re.sub(r"(?i)^(sentence|text)[_ ]", "", name))
    return language.code if language else None


def _read_columns(path: UPath, wanted: Sequence[str] | None) -> Columns:
    table = read_table(
        path, lambda cells: sum(map(bool, map(_column_language, cells))) >= 2, "two or more language codes"
    )
    if not table.rows:
        raise XlmindicError(f"{path} has a header and no sentences. Check the path.")
    found, named, lines = {}, [], [line for line, _ in table.rows]
    for name, cells in zip(table.header, zip(*table.by_line().values(), strict=True), strict=True):
        # 'id' and 'no' are also Indonesian and Norwegian.
        numbers = any(cells) and all(_ROW_NUMBER.fullmatch(cell) for cell in cells if cell)
        if (code := _column_language(name)) and not numbers:
            found[code] = [cell.replace("\n", " ") for cell in cells]
            named.append((code, name))
        elif wanted is None and any(cells) and not numbers:
            warn(f"{path}: the column '{name}' is left out, because its name is not a language code.")
    if not found:
        raise XlmindicError(f"{path} has no column of sentences under a language code: {table.header}.")
    _only_one(named, wanted, path)
    columns = _choose(found, wanted, path)
    for code, sentences in columns.items():
        _check_text(sentences, code, lines, path, f"the column '{dict(named)[code]}'")
    if shifted := _shifted_rows(table, found):
        warn(
            f"{path}: {len(shifted):,} row(s) have too few cells, and a sentence may stand under another "
            f"language, so they count as empty. The first is line {lines[min(shifted)]}."
        )
    return {
        code: ["" if at in shifted else cell for at, cell in enumerate(own)] for code, own in columns.items()
    }


def _shifted_rows(table: Table, columns: Columns) -> set[int]:
    """Rows with a cell missing, unless their scripts show that the missing cells are the last."""
    short = [index for index, (_, cells) in enumerate(table.rows) if len(cells) < len(table.header)]
    scripts = [find_language(code).script for code in columns]
    has_twins = any(first == second for first, second in itertools.pairwise(scripts))
    # A note would pass for the last language. Where most rows are short, most have no note.
    note_may_pass = scripts[-1] == "Latn" and len(short) < len(table.rows) / 2

    def is_shifted(index: int) -> bool:
        row = {code: cells[index] for code, cells in columns.items()}
        if has_twins and (note_may_pass or not [*row.values()][-1]):
            return True
        return any(cell and not is_in_script_of(cell, code) for code, cell in row.items())

    return set(filter(is_shifted, short))


def _check_text(cells: list[str], code: str, lines: Sequence[int], path: UPath, what: str) -> None:
    if fault := script_fault(cells, code):
        raise XlmindicError(f"{path}: {what} {fault}")
    if errors := [at for at, cell in enumerate(cells) if cell in SPREADSHEET_ERRORS]:
        raise XlmindicError(
            f"{path}, line {lines[errors[0]]}: a spreadsheet took the {code} sentence for a formula and left "
            f"{cells[errors[0]]} ({len(errors):,} such in all). Put the sentence back, in a column "
            "formatted as text, or empty the cell."
        )
    if garbled := [at for at, cell in enumerate(cells) if is_garbled(cell)]:
        raise XlmindicError(
            f"{path}, line {lines[garbled[0]]}: the {code} sentence is {cells[garbled[0]][:40]!r}: {LOST} "
            f"({len(garbled):,} such in all). {SAVE_AGAIN}"
        )


def _file_language(name: str) -> str | None:
    """The last part of a name such as `hin_Deva.devtest`, `train.hi` or `news-src.eng.txt` that is one."""
    languages = filter(None, map(lookup_language, reversed(name.split("."))))
    # 'tok', 'src' and 'new' are languages too, so one of the table's own comes first.
    best = min(languages, key=lambda language: language.family is None, default=None)
    return best.code if best else None


def _read_folder(folder: UPath, wanted: Sequence[str] | None) -> Columns:
    if is_folder(folder / "devtest"):  # FLORES as it is downloaded
        folder = folder / "devtest"
    names = sorted(file.name for file in folder.iterdir() if is_file(file) and file.name[0] not in ".~")
    named = [(code, name) for name in names if (code := _file_language(name))]
    if not named:
        raise XlmindicError(
            f"{folder} has no file named for a language. Name them like hi.txt or hin_Deva.dev."
        )
    if wanted is None and (others := [name for name in names if not _file_language(name)]):
        warn(f"{folder}: left out, because no language code is in the name: {', '.join(others)}.")
    _only_one(named, wanted, folder)
    files = _choose(dict(named), wanted, folder)
    # Not `splitlines`, which would also cut a sentence at U+2028 or a form feed.
    columns = {code: read_text(folder / name).removesuffix("\n").split("\n") for code, name in files.items()}
    for code, lines in columns.items():
        _check_text(lines, code, range(1, len(lines) + 1), folder / files[code], "it")
    return _of_equal_length(columns, files, folder)


def _of_equal_length(columns: Columns, files: Mapping[str, str], folder: UPath) -> Columns:
    """Blank lines at a file's end count only as far as another file has text."""
    ends = {code: "\n".join(lines).rstrip().count("\n") + 1 for code, lines in columns.items()}
    length = max(ends.values())
    if any(len(lines) < length for lines in columns.values()):
        by_length = sorted(group_by(ends, ends.__getitem__).items())
        counts = "; ".join(f"{end:,} in {', '.join(files[code] for code in own)}" for end, own in by_length)
        raise XlmindicError(
            f"The files in {folder} differ in their number of lines: {counts}. Line i of every file must "
            "be the same sentence; leave a line empty where a translation is missing."
        )
    return {code: lines[:length] for code, lines in columns.items()}


def _complete_rows(columns: Columns, rows: int | None, source: AnyPath) -> Parallel:
    kept: list[list[str]] = []
    dropped = 0
    for row in zip(*columns.values(), strict=True):
        if len(kept) == rows:
            break
        if all(cells := [cell.strip() for cell in row]):
            kept.append(cells)
        else:
            dropped += 1
    if not kept:
        empty = ", ".join(code for code, cells in columns.items() if not all(map(str.strip, cells)))
        raise XlmindicError(
            f"{source} has no row with text in every language. Fill in or leave out: {empty}."
        )
    if dropped:
        warn(f"{source}: rows dropped for all languages because a cell is empty: {dropped:,}.")
    if rows and len(kept) < rows:
        warn(f"{source} has only {len(kept):,} complete rows, not the {rows:,} asked for.")
    return Parallel(dict(zip(columns, map(list, zip(*kept, strict=True)), strict=True)), dropped)


def _read_known_set(source: str, languages: Sequence[str] | None, revision: Revisions | None) -> Columns:
    name, _, dataset = source.partition(":")
    dataset = dataset or KNOWN_SETS[name.lower()]
    load = functools.partial(_load, dataset, revision(dataset) if revision else None)
    return _flores(load, languages) if name.lower() == "flores" else _xnli(load)


def _flores(load: _Load, languages: Sequence[str] | None) -> Columns:
    """The devtest split, aligned by sentence id."""
    if not languages:
        raise XlmindicError(
            "FLORES has over 200 languages. Name the ones you want, as in --languages hi,bn,en."
        )
    by_id = {}
    for code in languages:
        subset = find_language(code).flores_code
        rows = load(_FLORES_PLUS_NAMES.get(subset, subset), "devtest", ["id", "text"])
        by_id[code] = {int(row["id"]): row["text"] for row in rows}
    ids = sorted(set().union(*by_id.values()))
    return {code: [texts.get(number) or "" for number in ids] for code, texts in by_id.items()}


def _xnli(load: _Load) -> Columns:
    """The premises that people translated. Each stands three times in the set, and once here."""
    premises = {
        row["premise"]["en"]: row["premise"]
        for split in ("validation", "test")
        for row in load("all_languages", split, ["premise"])
    }.values()
    return {code: [premise[code] or "" for premise in premises] for code in next(iter(premises))}


def _load(
    dataset: str, revision: str | None, subset: str, split: str, columns: list[str]
) -> list[dict[str, Any]]:
    with hub.fetching(dataset, subset):
        rows = hub.open_subset(dataset, subset, revision).as_streaming_dataset(split)
        return list(rows.select_columns(columns))
