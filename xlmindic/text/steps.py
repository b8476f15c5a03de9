"""The three kinds of step that the normaliser and the schemes are made of.

The engine runs these steps, and export writes the same ones into tokenizer.json.
"""

from dataclasses import dataclass
from importlib import resources

from xlmindic.text.table import Table, parse_table


@dataclass(frozen=True)
class Compose:
    """Unicode's normal form C."""


@dataclass(frozen=True)
class DropBeside:
    """Remove each run of `dropped` characters that touches one of the `neighbours`."""

    dropped: frozenset[str]
    neighbours: frozenset[str]


Step = Compose | DropBeside | Table


def packaged_table(*names: str) -> Table:
    """The table that these files in tables/ make together."""
    folder = resources.files("xlmindic.text") / "tables"
    return parse_table([(folder / f"{name}.toml").read_text(encoding="utf-8") for name in names])
