"""The schemes: built in, from a file, or from a stored record."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from xlmindic.core.defaults import Defaults
from xlmindic.core.errors import XlmindicError, suggest
from xlmindic.core.words import joined
from xlmindic.text.builtin import DIVISIBLE, TABLES
from xlmindic.text.libraries import LIBRARIES, installed_version
from xlmindic.text.normaliser import NORMALISER_VERSION, normaliser, normaliser_steps
from xlmindic.text.some_scripts import for_scripts, read_scripts
from xlmindic.text.steps import Compose, Rewrite, Step, parse_table

_LARGEST_TABLE = 5_000_000
NAMES = (*TABLES, *LIBRARIES, "normalise")


@dataclass(frozen=True)
class Scheme:
    name: str  # after a colon, the scripts that it is for, if not all
    version: int | str
    source: str | None = field(default=None, repr=False)  # the TOML of a user's table
    normaliser: int = NORMALISER_VERSION  # the version that goes before it, and that reads a user's keys

    def __str__(self) -> str:
        return f"{self.name} (version {self.version})"

    @property
    def whole_name(self) -> str:
        """Of the scheme for all its scripts."""
        return self.name if self.source else self.name.partition(":")[0]

    @property
    def scripts(self) -> list[str]:
        """Empty for all."""
        return [] if self.name == self.whole_name else self.name.partition(":")[2].split(",")

    @property
    def tables(self) -> list[Rewrite]:
        """One for each pass over the text. A scheme that calls a library has none."""
        return [step for step in _steps(self) if isinstance(step, Rewrite)]

    def steps(self) -> list[Step] | None:
        if not self.tables:
            return None
        # Indic output is normalised again: two halves of a vowel may have come from different scripts.
        is_indic = self.whole_name in ("devanagari", "nagari") and not self.source
        return [*_steps(self), *(normaliser_steps(self.normaliser) if is_indic else [Compose()])]

    def record(self) -> dict[str, Any]:
        return {"name": self.name, "version": self.version} | ({"table": self.source} if self.source else {})

    @classmethod
    def from_record(cls, record: dict[str, Any], normaliser: int) -> "Scheme":
        scheme = cls(record["name"], record["version"], record.get("table"), normaliser)
        if scheme.source:
            return scheme
        if scheme.name in LIBRARIES:
            if (installed := installed_version(scheme.name)) != scheme.version:
                raise XlmindicError(
                    f"this was made with {scheme.version}, and {installed} may transliterate differently. "
                    f"Install {scheme.version}."
                )
        elif scheme.version not in TABLES.get(scheme.whole_name, ()):
            raise XlmindicError(f"this release does not have the scheme {scheme}. Upgrade xlmindic.")
        return scheme


def _key(name: str) -> str:
    return name.lower().replace(" ", "").replace("-", "").replace("_", "")


def at_recorded_versions(names: Sequence[str], defaults: Defaults) -> list[str]:
    """A run keeps the versions that were the newest when it began."""
    newest = {key: max(versions) for key, versions in TABLES.items()}
    recorded = defaults.table("schemes", newest)
    older = {key: version for key, version in recorded.items() if version != newest.get(key)}
    parts = (name.partition(":") for name in names)
    return [
        (f"{own}@{older[_key(own)]}" if _key(own) in older else own) + "".join(rest) for own, *rest in parts
    ]


def find_scheme(name: str, normaliser: int = NORMALISER_VERSION) -> Scheme:
    """A built-in scheme, or the table file at that path. `iso15919@1:Guru` has a version and a script."""
    whole, colon, scripts = _key(name).partition(":")
    key, _, version = whole.partition("@")
    if colon and key in NAMES and key not in DIVISIBLE:
        raise XlmindicError(f"'{name}': only {joined(DIVISIBLE)} can be given scripts. Write {key} alone.")
    if key in TABLES and version in ("", *map(str, TABLES[key])):
        scheme = Scheme(key, int(version or max(TABLES[key])), None, normaliser)
        chosen = colon and ",".join(read_scripts(scripts, key, _steps(scheme)))
        return replace(scheme, name=key + colon + chosen)
    if key in LIBRARIES:
        return Scheme(key, installed_version(key), None, normaliser)
    return _read_scheme(name, normaliser)


def _read_scheme(name: str, version: int) -> Scheme:
    from xlmindic.core.checksums import fingerprint
    from xlmindic.core.files import as_path, is_file

    path = as_path(name)
    if not is_file(path):
        hint = "Check the path." if path.suffix else suggest(name, NAMES)
        raise XlmindicError(f"'{name}' is neither a scheme nor a table file. {hint}")
    if path.stat().st_size > _LARGEST_TABLE:
        raise XlmindicError(
            f"{name} is over {_LARGEST_TABLE:,} bytes, too large for a table. Check the path."
        )
    try:
        source = path.read_text(encoding="utf-8-sig")
        parse_table([source], normaliser(version))
    except UnicodeDecodeError:
        raise XlmindicError(f"{name} is not UTF-8. Save it as UTF-8.") from None
    except XlmindicError as error:
        raise XlmindicError(f"{name}: {error}") from None
    return Scheme(path.name, fingerprint(source), source, version)


@functools.lru_cache(maxsize=32)
def _steps(scheme: Scheme) -> tuple[Step, ...]:
    if scheme.source:
        return (parse_table([scheme.source], normaliser(scheme.normaliser)),)
    steps = TABLES[scheme.whole_name][int(scheme.version)]() if scheme.whole_name in TABLES else ()
    return tuple(for_scripts(steps, scheme.scripts)) if scheme.scripts else steps
