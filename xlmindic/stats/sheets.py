"""A sheet of scores as researchers keep it, as an entry for each score, with an account of its reading."""

import contextlib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import unquote_cell
from xlmindic.core.languages import lookup_language
from xlmindic.core.words import some_of
from xlmindic.data.tables import name_key
from xlmindic.stats.metric_names import metric_named
from xlmindic.stats.sheet_layout import Layout, find_layout, is_empty, is_summary, run_number, without_percent
from xlmindic.stats.sheet_numbers import Cell, read_values

_NAMES = ("arm", "task", "language", "metric")
_WITHOUT_A_COLUMN = {"task": "task", "language": "all", "metric": "score", "seed": "0"}


@dataclass
class Entry:
    place: str  # for messages
    cells: dict[str, str]  # by the fields of `Score`
    value: float = 0.0
    in_percent: bool = False


def read_sheet(
    source: str, header: Sequence[str], rows: Mapping[str, Sequence[str]], fields: Collection[str]
) -> tuple[list[Entry], str]:
    """`rows` go by their places, such as "line 2"."""
    if not rows:
        raise XlmindicError(f"{source} has a header but no scores. Check the path.")
    layout = find_layout(source, header, list(rows.values()), fields)
    entries = [entry for at, row in rows.items() for entry in _entries(f"{source}, {at}", row, layout)]
    # Under a metric or a language an empty cell is usual, but a row with one `value` is there to give it.
    has_gaps = any(layout.scores.values())
    filled = [e for e in entries if not is_empty(e.cells["value"]) or not (has_gaps or e.cells["value"])]
    # Our own scores.csv has no row that sums up others, whatever its tasks are called.
    kept = filled if "outcomes" in layout.fields else _without_summaries(filled)
    if not kept:
        raise XlmindicError(
            f"{source} has no scores under {header[next(iter(layout.scores))]}. Fill them in."
        )
    for entry in kept:
        if empty := [name for name in (*_NAMES, "value") if not entry.cells[name]]:
            raise XlmindicError(f"{entry.place}: '{empty[0]}' is empty. Fill it in, or remove the row.")
    said_percent = all("%" in header[at] for at in layout.scores)
    account = [_columns_used(header, layout), *_read_numbers(kept, said_percent), *_assumed(layout)]
    if layout.ignored:
        account.append(f"Columns ignored: {some_of([header[at] or '(no name)' for at in layout.ignored])}")
    if gaps := len(entries) - len(filled):
        account.append(f"Cells with no score: {gaps:,}")
    if summaries := len(filled) - len(kept):
        account.append(f"Left out, as they sum up other rows: {summaries:,}")
    return kept, f"{source}: {len(kept):,} scores. {'. '.join(account)}."


def _entries(place: str, row: Sequence[str], layout: Layout) -> Iterator[Entry]:
    shared = _WITHOUT_A_COLUMN | {field: unquote_cell(row[at]) for field, at in layout.fields.items()}
    if not shared.get("recipe"):
        settings = ((name, row[at]) for name, at in layout.settings.items() if not is_empty(row[at]))
        shared["recipe"] = " ".join(f"{name}={_setting(cell)}" for name, cell in settings)
    for at, given in layout.scores.items():
        cells = shared | given | {"value": unquote_cell(row[at])}
        yield Entry(place, cells | {"seed": run_number(cells["seed"])})


def _setting(cell: str) -> str:
    """2e-5, 0.00002 and 2,00E-05 are one rate."""
    with contextlib.suppress(ValueError):
        return f"{float(cell.replace(',', '.')):.12g}"
    return re.sub(r"\s+", "_", cell.lower())


def _without_summaries(entries: list[Entry]) -> list[Entry]:
    """A row such as "Average" is a score of its own only where there is nothing that it could sum up."""
    unnamed = (entry for entry in entries if not all(entry.cells[name] for name in _NAMES))
    totals = {entry.place for entry in unnamed if any(is_summary(entry.cells[name]) for name in _NAMES)}
    entries = [entry for entry in entries if entry.place not in totals]
    for field, within in (("task", "metric"), ("language", "task"), ("seed", "task")):
        names = {entry.cells[field] for entry in entries}
        summaries = {name for name in names if is_summary(name) and name not in ("sd", "min")}
        detailed = {entry.cells[within] for entry in entries if entry.cells[field] not in summaries}
        entries = [e for e in entries if e.cells[field] not in summaries or e.cells[within] not in detailed]
    return entries


def _read_numbers(entries: Iterable[Entry], said_percent: bool) -> Iterator[str]:
    """Sets each entry's value, and says how."""
    by_metric, ways = defaultdict(list), defaultdict(list)
    for entry in entries:
        by_metric[entry.cells["metric"].lower()].append(entry)
    for name, own in by_metric.items():
        metric = name_key(without_percent(name)) or _WITHOUT_A_COLUMN["metric"]
        cells = [Cell(e.place, *(e.cells[key] for key in ("value", "arm", "task", "language"))) for e in own]
        values, in_percent = read_values(metric, cells, said_percent or without_percent(name) != name)
        for entry, value in zip(own, values, strict=True):
            entry.cells["metric"], entry.value, entry.in_percent = metric, value, in_percent
        is_percent = in_percent or all("%" in cell.text for cell in cells)
        way = (
            "in percent" if is_percent else "as fractions" if metric_named(metric).is_fraction else "as it is"
        )
        ways[way + ", with decimal commas" * any("," in cell.text for cell in cells)].append(metric)
    for way, metrics in ways.items():
        yield f"Read {way}: {some_of(metrics)}"


def _columns_used(header: Sequence[str], layout: Layout) -> str:
    main = [field for field in ("arm", *_WITHOUT_A_COLUMN) if field in layout.fields]
    parts = [f"{field} from {header[layout.fields[field]]}" for field in main]
    kinds = Counter(field for given in layout.scores.values() for field in given)
    names = [_shown(header[at], given) for at, given in layout.scores.items()]
    parts.append(f"a column for each {' and '.join(kinds)}" if kinds else "scores")
    parts[-1] += f" ({some_of(names, 20)})" if kinds else f" from {names[0]}"
    if layout.settings:
        parts.append(f"settings from {some_of([header[at] for at in layout.settings.values()])}")
    return f"Columns: {'; '.join(parts)}"


def _shown(name: str, given: Mapping[str, str]) -> str:
    """A header of two or three letters may be a language by accident, which its name would show."""
    language = lookup_language(given.get("language", ""))
    return f"{name} = {language.name}" if language and language.name.lower() not in name.lower() else name


def _assumed(layout: Layout) -> Iterator[str]:
    given = {*layout.fields, *(field for each in layout.scores.values() for field in each)}
    for field, name in _WITHOUT_A_COLUMN.items():
        if field not in given:
            result = "each score is one run" if field == "seed" else f"it is called '{name}'"
            yield f"No column gives the {field}, so {result}"
