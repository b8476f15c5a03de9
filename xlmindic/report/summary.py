"""The one table of a report: arms by languages, with scores, intervals and floors."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from upath import UPath

from xlmindic.core.files import write_csv, write_text
from xlmindic.report.cautions import Cautions
from xlmindic.report.figures import spread
from xlmindic.report.latex import latex
from xlmindic.report.page import Cell, Table
from xlmindic.report.paper_tables import as_markdown
from xlmindic.report.tables import NOTHING, gain, gain_span, points
from xlmindic.stats.comparison import Comparison
from xlmindic.stats.contrast import Contrast
from xlmindic.stats.metric_names import metric_named
from xlmindic.stats.summary import ArmSummary, Estimate, TaskSummary

FILES = tuple(f"tables/summary.{suffix}" for suffix in ("csv", "md", "tex"))
# What fits the first screen. With few languages, a row takes one line.
_MOST_LANGUAGES, _FEW_LANGUAGES, _MOST_ROWS, _MOST_NARROW_ROWS = 8, 2, 10, 16
_NARROW = 4  # points. A wider interval needs no decimals


class ArmFacts(NamedTuple):
    parameters: int
    mflop_per_word: float | None  # of one forward pass
    tokens_per_word: float | None
    alignment: float | None  # how often a sentence's nearest is its translation


_FACTS = {
    "parameters": ("size, M", lambda value: f"{value / 1e6:,.{1 if value >= 1e6 else 2}f}"),
    "mflop_per_word": (
        "MFLOP a word",
        lambda value: f"{value:,.{0 if value >= 100 else 1 if value >= 1 else 2}f}",
    ),
    "tokens_per_word": ("tokens a word", lambda value: f"{value:.2f}"),
    "alignment": ("alignment", lambda value: f"{100 * value:.0f}"),
}
_MEANINGS = {
    "mflop_per_word": "Size is in millions of parameters, and fewer MFLOP are faster.",
    "alignment": "Alignment is the percentage of sentences that find their translation.",
}


@dataclass(frozen=True)
class Summary:
    tasks: Sequence[TaskSummary]
    comparison: Comparison
    facts: Mapping[str, ArmFacts]
    cautions: Cautions

    @functools.cached_property
    def _rows(self) -> list[tuple[TaskSummary, ArmSummary]]:
        return [(task, arm) for task in self.tasks for arm in task.arms]

    @functools.cached_property
    def _codes(self) -> list[str]:
        return _languages(self._rows)

    @property
    def _known_facts(self) -> list[str]:
        return [name for name in _FACTS if any(getattr(own, name) is not None for own in self.facts.values())]

    def _difference(self, task: TaskSummary, arm: str) -> Contrast | None:
        rows = (mean.contrast for mean in self.comparison.means)
        return next((r for r in rows if (r.task, r.metric, r.arm) == (task.task, task.metric, arm)), None)

    def first_screen(self) -> Table:
        """Whole tasks while they fit, and of many languages an even spread."""
        most = _MOST_NARROW_ROWS if len(self._codes) <= _FEW_LANGUAGES else _MOST_ROWS
        first, rest = self.tasks[0], self.tasks[1:]
        best = [a for at, a in enumerate(first.arms) if at < most - 1 or a.arm == self.comparison.baseline]
        rows = [(first, arm) for arm in (first.arms if len(first.arms) <= most else best)]
        for task in rest:
            if len(rows) + len(task.arms) > most:
                break
            rows += [(task, arm) for arm in task.arms]
        codes, cut = _languages(rows), []
        if len(codes) > _MOST_LANGUAGES:
            scores = {code: each.value for _, arm in rows[::-1] for code, each in arm.languages.items()}
            cut.append(f"{_MOST_LANGUAGES} of {len(codes):,} languages, from the best served to the worst")
            sign = metric_named(first.metric).sign
            codes = spread(sorted(codes, key=lambda code: -sign * scores[code]), _MOST_LANGUAGES)
        cut += [f"{len(rows)} of {len(self._rows):,} rows"] * (len(rows) < len(self._rows))
        table = self._table(rows, codes)
        more = f" These are {' and '.join(cut)}; tables/summary.csv has all." * bool(cut)
        style = "answer narrow" if len(codes) <= _FEW_LANGUAGES else "answer"
        return Table(table.caption + more, table.columns, table.rows, style=style)

    def _table(self, rows: Sequence[tuple[TaskSummary, ArmSummary]], codes: Sequence[str]) -> Table:
        has_mean, has_tasks = len(self._codes) > 1, len(self.tasks) > 1
        baseline, facts = self.comparison.baseline, self._known_facts
        columns = [*["task"] * has_tasks, "arm", *["mean"] * has_mean, *codes]
        columns += [*["δ"] * bool(self.comparison.means), *(_FACTS[name][0] for name in facts)]
        body = []
        for task, arm in rows:
            name = Cell(arm.arm)
            name.main, name.marks = arm.arm, self.cautions.marks(arm.arm)
            row = [*[self._task_name(task)] * has_tasks, name]
            row += [self._score(task, arm, code) for code in (*[""] * has_mean, *codes)]
            if self.comparison.means:
                row.append("baseline" if arm.arm == baseline else _delta(self._difference(task, arm.arm)))
            values = (getattr(self.facts.get(arm.arm), name, None) for name in facts)
            row += [NOTHING if v is None else _FACTS[n][1](v) for n, v in zip(facts, values, strict=True)]
            body.append(row)
        return Table(" ".join(self._caption()), columns, body)

    def _task_name(self, task: TaskSummary) -> str:
        return task.task if len({each.metric for each in self.tasks}) == 1 else f"{task.task}, {task.metric}"

    def _caption(self) -> Iterator[str]:
        metrics = list(dict.fromkeys(task.metric for task in self.tasks))
        unit = " in percent" * all(metric_named(name).is_fraction for name in metrics)
        yield f"Test {metrics[0] if len(metrics) == 1 else 'scores'}{unit}, with 95% intervals."
        if any(each.floor is not None for _, arm in self._rows for each in arm.languages.values()):
            yield "A floor is the best score with no pretraining."
        if self.comparison.means:
            yield "δ is the difference from the baseline, marked † if it is significant after correction."
        yield from (text for name, text in _MEANINGS.items() if name in self._known_facts)

    def _score(self, task: TaskSummary, arm: ArmSummary, code: str) -> str:
        """Of the mean where there is no `code`."""
        rivals = [each.languages.get(code) if code else each.mean for each in task.arms]
        if not (own := rivals[task.arms.index(arm)]):
            return NOTHING
        metric, known = task.metric, metric_named(task.metric)
        best = max((each.value for each in rivals if each), key=lambda value: known.sign * value)
        main, parts = points(own.value, metric, digits=1), []
        if own.interval:
            digits = int(known.scale * (own.interval[1] - own.interval[0]) < _NARROW)
            parts.append("–".join(points(end, metric, digits=digits) for end in own.interval))
        if own.floor is not None:
            parts.append(f"floor {points(own.floor, metric, digits=0)}")
        cell = Cell(f"{main} ({', '.join(parts)})" if parts else main)
        cell.main, cell.detail = main, ", ".join(parts)
        places = {code, *[""] * (len(self._codes) == 1)}  # a lone language is its own mean
        marks = {mark for each in places for mark in self.cautions.marks(arm.arm, (task.task, each))}
        cell.marks, cell.is_best = "".join(sorted(marks)), len(rivals) > 1 and own.value == best
        return cell

    def write(self, folder: UPath) -> None:
        csv, markdown, tex = (folder / name for name in FILES)
        table = self._table(self._rows, self._codes)
        write_text(markdown, as_markdown(table))
        write_text(tex, latex(table, "xlmindic-summary", 1 + (len(self.tasks) > 1)))
        records = [self._record(*row) for row in self._rows]
        write_csv(csv, list(dict.fromkeys(name for record in records for name in record)), records)

    def _record(self, task: TaskSummary, arm: ArmSummary) -> dict[str, Any]:
        record: dict[str, Any] = {"task": task.task, "metric": task.metric, "arm": arm.arm}
        record |= {name: getattr(self.facts.get(arm.arm), name, None) for name in _FACTS}
        row = self._difference(task, arm.arm)
        low, high = (row and row.interval) or (None, None)
        record |= {
            "delta": row and row.delta,
            "delta_low": low,
            "delta_high": high,
            "outcome": row and row.outcome,
        }
        for name, own in {"mean": arm.mean, **arm.languages}.items():
            record |= dict(
                zip((name, f"{name}_low", f"{name}_high", f"{name}_floor"), _numbers(own), strict=True)
            )
        return record


def _languages(rows: Sequence[tuple[TaskSummary, ArmSummary]]) -> list[str]:
    return list(dict.fromkeys(code for _, arm in rows for code in arm.languages))


def _numbers(own: Estimate | None) -> tuple[float | None, ...]:
    return (own.value, *(own.interval or (None, None)), own.floor) if own else (None,) * 4


def _delta(row: Contrast | None) -> str:
    if not row:
        return NOTHING
    main, span = gain(row) + "†" * row.is_significant, gain_span(row)
    cell = Cell(f"{main} ({span})" if span else main)
    cell.main, cell.detail = main, span
    return cell
