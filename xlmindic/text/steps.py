"""The kinds of step that the normaliser and the schemes are made of, and their tables in TOML.

The engine runs these steps, and export writes the same ones into tokenizer.json.
"""

import re
import tomllib
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import resources
from typing import Any

from xlmindic.config.schema import Many, build, parse_toml
from xlmindic.core.errors import XlmindicError, suggest

_LONGEST_ENTRY, _MOST_NEIGHBOURS = 64, 4
Classes = dict[str, frozenset[str]]
Clean = Callable[[str], str]  # what a table's input has been through
_CLASS_NAME = re.compile(r"<([\w\u0300-\u036f]+)>")


@dataclass(frozen=True)
class Compose:
    """Unicode's normal form C."""


@dataclass(frozen=True)
class DropBeside:
    """Remove each run of `dropped` characters that touches one of the `neighbours`."""

    dropped: frozenset[str]
    neighbours: frozenset[str]


@dataclass(frozen=True)
class InAddresses:
    """Replace single characters by others, in words that have `://`, `@`, or a dot and two of a to z."""

    letters: Mapping[str, str]


@dataclass(frozen=True)
class Rule:
    """Single characters that have other outputs between these neighbours, one set for each position.

    The `not_` sets are for the next position outwards, where white space and the text's edge always fit.
    """

    letters: Mapping[str, str]
    preceded_by: tuple[frozenset[str], ...] = ()
    followed_by: tuple[frozenset[str], ...] = ()
    not_preceded_by: frozenset[str] = frozenset()
    not_followed_by: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Rewrite:
    """A table, applied in one pass from left to right. Rules look at the pass's input, never at its output.

    At each position the longest key of several characters wins, then the first rule that fits, then the
    character's own entry. Nothing in a table is white space, so words never affect each other.
    """

    letters: Mapping[str, str]
    rules: tuple[Rule, ...] = ()
    classes: Classes = field(default_factory=dict)

    def with_outputs(self, change: Callable[[str, str], str]) -> "Rewrite":
        """The same table with `change(key, output)` in place of each output."""

        def changed(letters: Mapping[str, str]) -> dict[str, str]:
            return {key: change(key, output) for key, output in letters.items()}

        rules = (replace(rule, letters=changed(rule.letters)) for rule in self.rules)
        return Rewrite(changed(self.letters), tuple(rules), self.classes)

    def entries(self) -> Iterator[tuple[str, str]]:
        for letters in (self.letters, *(rule.letters for rule in self.rules)):
            yield from letters.items()


Step = Compose | DropBeside | InAddresses | Rewrite


@dataclass(frozen=True)
class _WrittenRule:
    match: str = ""
    to: str | None = None
    letters: dict[str, str] = field(default_factory=dict)
    preceded_by: Many[str] = ()
    followed_by: Many[str] = ()
    not_preceded_by: str = ""
    not_followed_by: str = ""


@dataclass(frozen=True)
class _WrittenTable:
    format: int = 1
    letters: dict[str, str] = field(default_factory=dict)
    classes: dict[str, str] = field(default_factory=dict)
    rules: Many[_WrittenRule] = ()


def parse_table(sources: Sequence[str], clean: Clean = str, base: Rewrite | None = None) -> Rewrite:
    """One table from TOML texts, which share their classes. `base` gives more classes, and other entries."""
    letters: dict[str, str] = {}
    classes: Classes = dict(base.classes) if base else {}
    files = [_parse_file(source, classes, clean) for source in sources]
    for file in files:
        _add_entries(letters, file.letters, clean)
    letters = {**base.letters, **letters} if base else letters
    for file in files:
        for name, members in file.classes.items():
            classes[name] = _characters(members, classes)
    rules = tuple(_rule(rule, letters, classes, clean) for file in files for rule in file.rules)
    if not letters and not rules:
        raise XlmindicError('it has no entries. Add a line such as "ж" = "zh" under [letters].')
    return Rewrite(letters, rules, classes)


def _parse_file(source: str, classes: Classes, clean: Clean) -> _WrittenTable:
    """Each [letters.NAME] is merged into [letters], and its keys join the class NAME."""
    try:
        content: dict[str, Any] = parse_toml(source)
    except tomllib.TOMLDecodeError as error:
        raise XlmindicError(
            f'it is not TOML: {error}. Write each entry once, in quotes, as "ж" = "zh" under [letters].'
        ) from None
    if isinstance(letters := content.get("letters"), dict):
        for name in [name for name, value in letters.items() if isinstance(value, dict)]:
            group = letters.pop(name)
            if twice := group.keys() & letters.keys():
                raise XlmindicError(f"{min(twice)!r} has two entries. Keep one.")
            letters.update(group)
            members = {key for key in map(clean, group) if len(key) == 1}
            classes[name] = classes.get(name, frozenset()) | members
    file = build(_WrittenTable, content)
    if file.format != 1:
        raise XlmindicError(f"it has format {file.format}, and this release reads 1. Upgrade xlmindic.")
    return file


def _add_entries(letters: dict[str, str], entries: Mapping[str, str], clean: Clean) -> None:
    for written, output in entries.items():
        key, output = clean(written), unicodedata.normalize("NFC", output)
        if not key or any(map(str.isspace, key + output)):
            raise XlmindicError(f"{written!r} = {output!r} has white space or no key. Remove it.")
        if max(len(key), len(output)) > _LONGEST_ENTRY:
            raise XlmindicError(f"the entry {written!r} is over {_LONGEST_ENTRY} characters. Shorten it.")
        if letters.setdefault(key, output) != output:
            raise XlmindicError(f"{written!r} has two entries, spelled in equivalent ways. Keep one.")


def _characters(members: str, classes: Classes) -> frozenset[str]:
    """The set that `"<vowels> y w"` names."""
    written = "".join(_CLASS_NAME.sub(" ", members).split())
    if split := [one for one in written if len(unicodedata.normalize("NFC", one)) > 1]:
        raise XlmindicError(
            f"{split[0]!r} is several characters in NFC. Give each its own place in the rule."
        )
    found = {unicodedata.normalize("NFC", one) for one in written}
    for name in _CLASS_NAME.findall(members):
        if name not in classes:
            hint = suggest(name, classes) if classes else "Define it under [classes]."
            raise XlmindicError(f"there is no class <{name}>. {hint}")
        found |= classes[name]
    if not found:
        raise XlmindicError(f"{members!r} names no character. White space cannot be a neighbour.")
    return frozenset(found)


def _rule(rule: _WrittenRule, letters: Mapping[str, str], classes: Classes, clean: Clean) -> Rule:
    if bool(rule.letters) == bool(rule.match) or bool(rule.match) != (rule.to is not None):
        raise XlmindicError("a rule needs either `letters`, or both `match` and `to`.")
    if max(len(rule.preceded_by), len(rule.followed_by)) > _MOST_NEIGHBOURS:
        raise XlmindicError(
            f"a rule looks at over {_MOST_NEIGHBOURS} characters on one side. Use a longer key."
        )
    entries = rule.letters or {
        key: (rule.to or "").replace("{}", letters.get(key, key))
        for key in sorted(_characters(rule.match, classes))
    }
    outputs: dict[str, str] = {}
    _add_entries(outputs, entries, clean)
    if long := [key for key in outputs if len(key) > 1]:
        raise XlmindicError(
            f"a rule rewrites one character, and {long[0]!r} is several. Put the rest in `followed_by`."
        )
    before = tuple(_characters(members, classes) for members in rule.preceded_by)
    after = tuple(_characters(members, classes) for members in rule.followed_by)
    outer = (rule.not_preceded_by, rule.not_followed_by)
    return Rule(outputs, before, after, *(_characters(m, classes) if m else frozenset() for m in outer))


def packaged_table(*names: str, clean: Clean = str, base: Rewrite | None = None) -> Rewrite:
    """The table that these files in tables/ make together."""
    folder = resources.files("xlmindic.text") / "tables"
    sources = [(folder / f"{name}.toml").read_text(encoding="utf-8") for name in names]
    return parse_table(sources, clean, base)
