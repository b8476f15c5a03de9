"""A comparison in the layouts of Moosa et al. 2023, as Markdown, CSV and LaTeX."""

import dataclasses
import re
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence

from xlmindic.core.files import AnyPath, as_path, write_csv, write_text
from xlmindic.core.groups import group_by
from xlmindic.report.latex import latex
from xlmindic.report.page import Cell, Table
from xlmindic.report.tables import CELLS, FLOOR_NAMES, NOTHING, mean_and_sd, points, units, whole_split
from xlmindic.stats.comparison import Comparison
from xlmindic.stats.contrast import EXAMPLES, Contrast, Sample, is_zero_shot
from xlmindic.stats.floors import Standing
from xlmindic.stats.metric_names import metric_named
from xlmindic.stats.significance import ALPHA

_PUBLIC_SETS = {"bbca", "sna", "inltkh", "iitp-pr", "iitp-mr", "actsa-sc", "md"}  # one row each in the paper
_DIFFERENCES = ("δ", "95% interval", "p", "p (Holm)")
_EFFECTS = ("ρ", "r", "effect")
_MARKS = (
    f"The best mean is in bold, and † marks p (Holm) < {ALPHA}. That p and the interval count the seeds and, "
    "where they are known, the test examples. The other p is Mann-Whitney's over the runs."
)
_UNSEEN = "Scores leave out the test examples that were trained on, and those of the whole split do not."


@dataclasses.dataclass(frozen=True)
class _Layout:
    caption: str
    rows: Sequence[Contrast]
    names: Sequence[str]  # of CELLS
    is_wide: bool  # with a column for each language
    is_merged: bool = False  # with the baseline's lines once for a task, and not once for each arm

    @property
    def has_scores(self) -> bool:
        return "δ" in self.names


def write_paper_tables(folder: AnyPath, comparison: Comparison, standings: Sequence[Standing] = ()) -> None:
    """Removes those that no task belongs in."""
    for name, layout in _layouts(comparison).items():
        markdown, tex, csv = (as_path(folder) / f"{name}.{suffix}" for suffix in ("md", "tex", "csv"))
        if not layout.rows:
            for path in (markdown, tex, csv):
                path.unlink(missing_ok=True)
            continue
        table = _Builder(layout, comparison.baseline, ()).table()
        write_text(markdown, as_markdown(table))
        write_csv(csv, table.columns, [dict(zip(table.columns, row, strict=True)) for row in table.rows])
        notes = [layout.caption, _runs(layout.rows), _MARKS * layout.has_scores]
        notes.append(_UNSEEN * (layout.has_scores and _has_seen(layout.rows)))
        tasks = group_by(layout.rows, lambda row: (row.task, row.metric)).values()
        rows = [row for own in tasks for row in own]
        layout = dataclasses.replace(layout, caption=" ".join(filter(None, notes)), rows=rows, is_merged=True)
        table = _Builder(layout, comparison.baseline, standings).table()
        write_text(tex, latex(table, f"xlmindic-{name}", 2 if layout.is_wide else 3))


def _layouts(comparison: Comparison) -> dict[str, _Layout]:
    """By the paper's numbers."""
    rows, baseline = comparison.rows, comparison.baseline
    zero_shot = [row for row in rows if is_zero_shot(row.first)]
    tuned = [row for row in rows if not is_zero_shot(row.first)]
    languages = Counter(task for task, _ in {(row.task, row.language) for row in tuned})
    single = {task for task, number in languages.items() if task in _PUBLIC_SETS or number == 1}
    wide = [row for row in tuned if row.task not in single]
    long = [row for row in tuned if row.task in single]
    untested = (
        [name for name in _DIFFERENCES if name != "p"]
        if all(row.unit == EXAMPLES for row in zero_shot)
        else _DIFFERENCES
    )
    scores = f"mean ± standard deviation {units(rows)}, and the difference δ from {baseline}"
    effects = f"ρ is how often a run scores above one of {baseline}, and r the standardised effect size"
    return {
        "table2": _Layout(f"Scores by language: {scores}.", wide, _DIFFERENCES, is_wide=True),
        "table3": _Layout(f"Scores by data set: {scores}.", long, _DIFFERENCES, is_wide=False),
        "table4": _Layout(f"Scores with no fine-tuning: {scores}.", zero_shot, untested, is_wide=True),
        "table7": _Layout(f"Test statistics by language: {effects}.", wide, _EFFECTS, is_wide=True),
        "table8": _Layout(f"Test statistics by data set: {effects}.", long, _EFFECTS, is_wide=False),
    }


def _has_seen(rows: Sequence[Contrast]) -> bool:
    return any(side.published is not None for row in rows for side in (row.of_arm, row.of_baseline))


def _runs(rows: Sequence[Contrast]) -> str:
    """How many seeds stand behind each mean."""
    counts = []
    for unit, own in group_by((row for row in rows if row.unit != EXAMPLES), lambda row: row.unit).items():
        sizes = sorted({size for row in own for size in row.sizes})
        counts.append(f"{sizes[0]}{f' to {sizes[-1]}' * (len(sizes) > 1)} {unit}")
    return f"Each arm has {' or '.join(counts)}." if counts else ""


class _Builder:
    def __init__(self, layout: _Layout, baseline: str, standings: Sequence[Standing]) -> None:
        self.layout, self.baseline = layout, baseline
        self.floors = {(s.arm, s.task, s.language, s.metric): s.floors for s in standings}
        self.rivals = group_by(layout.rows, lambda row: (row.task, row.language, row.metric))

    def table(self) -> Table:
        return self._wide() if self.layout.is_wide else self._long()

    def _score(self, row: Contrast, sample: Sample) -> Cell:
        rivals = self.rivals[row.task, row.language, row.metric]
        best = max(row.sign * side.mean for each in rivals for side in (each.of_arm, each.of_baseline))
        cell = Cell(mean_and_sd(sample))
        cell.is_best = points(sample.mean, row.metric) == points(row.sign * best, row.metric)
        cell.is_significant = sample is row.of_arm and row.is_significant
        return cell

    def _floor(self, row: Contrast, arm: str, floor: str) -> float | None:
        return self.floors.get((arm, row.first.task, row.language, row.metric), {}).get(floor)

    def _long(self) -> Table:
        layout, rows = self.layout, self.layout.rows
        columns: dict[str, Sequence[str]] = {
            "task": [f"{row.task}, {row.metric}" for row in rows],
            "language": [row.language for row in rows],
            "arm": [row.arm for row in rows],
        }
        if layout.has_scores:
            columns["baseline score"] = [self._score(row, row.of_baseline) for row in rows]
            columns["arm score"] = [self._score(row, row.of_arm) for row in rows]
        columns |= {name: list(map(CELLS[name], rows)) for name in layout.names}
        if layout.has_scores and _has_seen(rows):
            columns["baseline, whole split"] = [whole_split(row.of_baseline) for row in rows]
            columns["arm, whole split"] = [whole_split(row.of_arm) for row in rows]
        for floor, name in FLOOR_NAMES.items() if layout.has_scores else ():
            for side in ("baseline", "arm"):
                values = [
                    self._floor(row, row.arm if side == "arm" else self.baseline, floor) for row in rows
                ]
                if any(value is not None for value in values):
                    cells = [points(value, row.metric) for value, row in zip(values, rows, strict=True)]
                    columns[f"{side}'s {name}"] = cells
        return Table(layout.caption, list(columns), list(zip(*columns.values(), strict=True)))

    def _wide(self) -> Table:
        layout, body = self.layout, []
        languages = list(dict.fromkeys(row.language for row in layout.rows))
        blocks = group_by(layout.rows, lambda row: (row.task, row.metric, row.arm))
        of_baseline = {self.baseline, *(f"{name} of {self.baseline}" for name in FLOOR_NAMES.values())}
        of_baseline.add(f"{self.baseline}, whole split")
        for (task, metric, _), block in blocks.items():
            for label, cells, average in self._lines(block):
                found = {row.language: cell for row, cell in zip(block, cells, strict=True)}
                line = [f"{task}, {metric}", label, *(found.get(code, NOTHING) for code in languages)]
                line += [average] * layout.has_scores
                if not (layout.is_merged and label in of_baseline and line in body):
                    body.append(line)
        return Table(layout.caption, ["task", "row", *languages, *["average"] * layout.has_scores], body)

    def _lines(self, block: Sequence[Contrast]) -> Iterator[tuple[str, Sequence[str], str]]:
        """Each line's label, its cell for each of the block's languages, and its average over them."""
        arm, metric, has_scores = block[0].arm, block[0].metric, self.layout.has_scores
        sides = {self.baseline: [row.of_baseline for row in block], arm: [row.of_arm for row in block]}
        means = {name: statistics.fmean(sample.mean for sample in own) for name, own in sides.items()}
        for name, own in sides.items() if has_scores else ():
            yield name, list(map(self._score, block, own)), self._average(block, means[name])
        for name in self.layout.names:
            average = points(means[arm] - means[self.baseline], metric, True) if name == "δ" else NOTHING
            yield name if has_scores else f"{arm} {name}", list(map(CELLS[name], block)), average
        for name, own in sides.items() if has_scores and _has_seen(block) else ():
            whole = statistics.fmean(each.mean if each.published is None else each.published for each in own)
            yield f"{name}, whole split", list(map(whole_split, own)), points(whole, metric)
        for floor, label in FLOOR_NAMES.items() if has_scores else ():
            for name in sides:
                values = [self._floor(row, name, floor) for row in block]
                if known := [value for value in values if value is not None]:
                    mean = statistics.fmean(known) if len(known) == len(values) else None
                    yield f"{label} of {name}", [points(v, metric) for v in values], points(mean, metric)

    def _average(self, block: Sequence[Contrast], mean: float) -> Cell:
        """It competes with the arms that have all of these languages."""
        metric = block[0].metric
        rows = [rival for row in block for rival in self.rivals[row.task, row.language, row.metric]]
        whole = [own for own in group_by(rows, lambda row: row.arm).values() if len(own) == len(block)]
        means = [statistics.fmean(row.of_arm.mean for row in own) for own in whole]
        means.append(statistics.fmean(row.of_baseline.mean for row in block))
        cell = Cell(points(mean, metric))
        cell.is_best = cell == points((max if metric_named(metric).sign > 0 else min)(means), metric)
        return cell


def as_markdown(table: Table) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", text.replace("\n", " "))

    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(escape, cells))} |"

    rule = "|---" * len(table.columns) + "|"
    return "\n".join([escape(table.caption), "", line(table.columns), rule, *map(line, table.rows), ""])
