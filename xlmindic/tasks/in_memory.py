"""A task, or the inputs of `predict`, from DataFrames and `datasets` objects."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from xlmindic.config.evaluation import TaskConfig
from xlmindic.core.errors import XlmindicError
from xlmindic.core.groups import group_by
from xlmindic.core.languages import find_language
from xlmindic.data.in_memory import Numbered, is_table, json_line, records, save_lines
from xlmindic.tasks.columns import LABEL, LANGUAGE
from xlmindic.tasks.files import SPLIT_WORDS
from xlmindic.tasks.formats import table_of
from xlmindic.tasks.kinds import all_kinds
from xlmindic.tasks.read import kind_of

_FORMS = 'Give {"train": table, "test": table}, or that for each language, or a table with a column "split".'


def save_task(given: Any, config: TaskConfig) -> Path:
    """As a task's folder. A table that names no split is a test set."""

    def lines() -> Iterator[tuple[str, str]]:
        for code, split, rows in _splits(given, ""):
            _check(rows, " ".join(filter(None, ["the", code, split, "data"])), split, bool(code), config)
            yield from ((f"{code or '.'}/{split}.jsonl", json_line(row)) for _, row in rows)

    return save_lines(lines())


def _splits(given: Any, code: str) -> Iterator[tuple[str, str, list[Numbered]]]:
    if isinstance(given, Mapping) and all(
        is_table(each) or isinstance(each, Mapping) for each in given.values()
    ):
        for key, own in given.items():
            if (name := str(key).lower()) in SPLIT_WORDS and is_table(own):
                yield code, SPLIT_WORDS[name], list(records(own, f"the {name} data"))
            elif code or name in SPLIT_WORDS:
                raise XlmindicError(f"The task has data under '{key}', which is no split's table. {_FORMS}")
            else:
                yield from _splits(own, _language(str(key)))
    elif is_table(given):
        for name, rows in group_by(
            records(given, "the task"), lambda row: row[1].get("split", "test")
        ).items():
            if str(name).lower() not in SPLIT_WORDS:
                raise XlmindicError(
                    f"The task, row {rows[0][0]}: {name!r} is not train, dev or test. Rename it."
                )
            yield code, SPLIT_WORDS[name.lower()], rows
    else:
        raise XlmindicError(f"The task is not a folder, a preset or a table. {_FORMS}")


def _language(key: str) -> str:
    try:
        return find_language(key).code
    except XlmindicError:
        raise XlmindicError(
            f"The task has data under '{key}', which is no split or language. {_FORMS}"
        ) from None


def _check(rows: list[Numbered], name: str, split: str, has_language: bool, config: TaskConfig) -> None:
    """A file's empty rows are left out and counted. Here they are a slip that the caller can mend at once."""
    table = table_of(rows, name, config)
    if not (has_language or table.has(LANGUAGE) or len(config.languages) == 1):
        raise XlmindicError(f'{name} names no language. Add a column "language", or give languages=["hi"].')
    if split == "test" and not any(table.has(*kind.columns) for kind in all_kinds()) and not table.has(LABEL):
        return  # its labels are withheld, and the train split tells its kind
    examples, cells = dict(kind_of(table, all_kinds()).read(table)), dict(table.rows)
    is_withheld = split == "test" and not any(any(each.labels) for each in examples.values())
    faulty = [fault.number for fault in table.faults]
    faulty += [n for n, each in examples.items() if not each.text or not (is_withheld or all(each.labels))]
    for number in sorted(faulty):
        for column, value in table.fields(cells.get(number, [""] * len(table.header))).items():
            if value is None:
                raise table.missing(number, table.used[column])
