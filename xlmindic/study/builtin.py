"""The study that runs with no file and no network."""

import importlib.resources
import re
import tomllib
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from babel import Locale
from upath import UPath

from xlmindic.config.schema import apply_overrides
from xlmindic.core.done import Record
from xlmindic.core.files import write_csv, write_text
from xlmindic.store.folder import RunFolder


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


_SOURCE_LANGUAGE = "hi"
_OF_FAMILY = ("family", "attention", "window")  # of its [model]


def builtin_table(out: str | None = None, overrides: Sequence[str] = ()) -> tuple[dict[str, Any], RunFolder]:
    """As its run folder began with it, which comes second."""
    run = RunFolder(out or f"runs/{apply_overrides(_todays(), overrides)['name']}")
    table = run.defaults.get("built-in study", _todays())
    usual = _todays()["model"]["family"]
    if table.get("model", {}).get("family") == usual and _names_another_family(table, overrides, usual):
        table = table | {
            "model": {key: value for key, value in table["model"].items() if key not in _OF_FAMILY}
        }
    return table, run


def _names_another_family(table: dict[str, Any], overrides: Sequence[str], usual: str) -> bool:
    """An `embedding_size` does, as ModernBERT has none."""
    asked = apply_overrides(table, overrides)
    try:
        models = [asked["model"] | arm.get("model", {}) for arm in asked["arms"].values()]
    except (AttributeError, TypeError):  # a value of the wrong type is named when the study is built
        return False
    return any(model.get("family") != usual or "embedding_size" in model for model in models)


def _todays() -> dict[str, Any]:
    return tomllib.loads(importlib.resources.files(__package__).joinpath("builtin.toml").read_text("utf-8"))


def write_builtin_data(run: RunFolder) -> str:
    """Once for a run folder, so that a newer CLDR does not change a run that has begun. Gives its folder."""
    from xlmindic.core.hosts import on_leader, together

    folder = run.path / "_shared" / "names"
    together(run.check)
    record = Record(folder / "names.json", "builtin_data")

    def write() -> dict[str, Any]:
        return _write_names(folder) | {"checksums": record.checksums_under("corpus", "tasks", "parallel")}

    on_leader(lambda: record.once(write))
    return str(folder)


def _write_names(folder: UPath) -> dict[str, int]:
    languages = _todays()["languages"]
    seen, held_out = split_names(read_names(languages))
    for code in languages:
        write_text(folder / "corpus" / f"{code}.txt", "".join(f"{name.texts[code]}\n" for name in seen))
        splits = {"test": held_out} | ({"train": seen} if code == _SOURCE_LANGUAGE else {})
        for split, names in splits.items():
            rows = [{"text": name.texts[code], "label": name.kind} for name in names]
            write_csv(folder / "tasks" / "names" / code / f"{split}.csv", ["text", "label"], rows)
    write_csv(folder / "parallel" / "names.csv", languages, [name.texts for name in held_out])
    return {"seen": len(seen), "held_out": len(held_out)}


def split_names(names: list[Name]) -> tuple[list[Name], list[Name]]:
    """A quarter is held out from every stage, and no name spelt like one of those is trained on."""
    is_held_out = [zlib.crc32(name.texts[_SOURCE_LANGUAGE].encode()) % 4 == 0 for name in names]
    held_out = [name for name, held in zip(names, is_held_out, strict=True) if held]
    spellings = {text for name in held_out for text in name.texts.values()}
    return [name for name in names if spellings.isdisjoint(name.texts.values())], held_out
