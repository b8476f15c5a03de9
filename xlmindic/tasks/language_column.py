"""A file that holds several languages, and names each row's."""

import re
from collections.abc import Sequence

from xlmindic.core.errors import XlmindicError
from xlmindic.core.languages import MULTIPLE, lookup_language
from xlmindic.tasks.columns import LANGUAGE, Column, as_text
from xlmindic.tasks.table import Fault, TaskTable
from xlmindic.tasks.task import Example

Numbered = tuple[int, Example]
_ID = Column("id")
_NAMED_ID = re.compile(r"([a-z]{4,})--?\d[\d-]*")  # as TyDi QA's are: bengali-1234-0


def by_language(table: TaskTable, read: Sequence[Numbered], named: str | None) -> dict[str, list[Numbered]]:
    """`named` is the language of its name or folder, which holds unless its rows name several."""
    index, cells = _column(table)
    found = {each: lookup_language(each, any_code=True) for each in set(cells.values()) if each}
    codes = {each: language.code for each, language in found.items() if language}
    is_usual = 2 * sum(each in codes for each in cells.values()) > len(cells)
    # A name that is no language's is refused below, however many rows have it.
    is_mixed = len({codes.get(each, each) for each in found}) > 1 and {*codes.values()} - {named}
    is_languages = is_usual or table.chosen(LANGUAGE) or (is_mixed and table.has(LANGUAGE))
    if not (is_languages and (is_mixed or named == MULTIPLE)):
        if named == MULTIPLE:
            raise XlmindicError(
                f"{table.path}: neither its name, its folder nor a column names a language. Put it in a "
                "folder such as hi/, add a column 'language', or give the task one language in 'languages'."
            )
        return {named or "": list(read)} if read else {}
    table.used[LANGUAGE], groups = index, dict[str, list[Numbered]]()
    for number, example in read:
        if code := codes.get(cells[number]):
            # A folder hi_Latn says more than "hindi" does.
            code = named if named and named.startswith(f"{code}_") else code
            groups.setdefault(code, []).append((number, example))
        else:
            why = f"{cells[number][:40]!r} is no language. Write its code, or set language_column = false."
            table.reject(Fault(number, why))
    return dict(sorted(groups.items()))


def _column(table: TaskTable) -> tuple[int, dict[int, str]]:
    """Its place, and each row's cell, of which there are none if there is no such column."""
    if table.config.language_column is False or table.marks_words:
        return 0, {}
    is_named = table.has(LANGUAGE)
    if (index := table.find(LANGUAGE if is_named else _ID)) not in table.unused():
        return 0, {}
    cells = {number: as_text(row[index]) if index < len(row) else "" for number, row in table.rows}
    if is_named:
        return index, cells
    return index, {n: match[1] if (match := _NAMED_ID.fullmatch(each)) else "" for n, each in cells.items()}
