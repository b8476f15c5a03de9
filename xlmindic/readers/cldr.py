"""The names of things in Unicode's CLDR, which `babel` ships: real translations, with natural labels."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from babel import Locale


class Name(NamedTuple):
    kind: str
    texts: dict[str, str]  # by language


def read_names(languages: Sequence[str]) -> list[Name]:
    """The names that every one of the languages has in its own script."""
    tables = {code: _names(Locale(code)) for code in languages}
    return [
        Name(kind, {code: table[kind, key] for code, table in tables.items()})
        for kind, key in sorted(set.intersection(*map(set, tables.values())))
    ]


def _names(locale: Locale) -> dict[tuple[str, str], str]:
    by_kind = {
        "country": locale.territories,
        "language": locale.languages,
        "currency": locale.currencies,
        "city": {zone: names.get("city") for zone, names in locale.time_zones.items()},
        "unit": {unit: names.get("long") for unit, names in locale.unit_display_names.items()},
    }
    # Where a translation is missing, babel fills in the English name or the code.
    return {
        (kind, key): name
        for kind, names in by_kind.items()
        for key, name in names.items()
        if name and not re.search("[A-Za-z]", name)
    }
