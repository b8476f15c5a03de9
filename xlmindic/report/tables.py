"""Scores and comparisons as cells and tables."""

import statistics
from collections.abc import Callable, Iterable, Sequence

from xlmindic.core.groups import group_by
from xlmindic.core.words import some_of
from xlmindic.report.page import Paragraph, Table
from xlmindic.stats.cautions import one_class_warnings, seen_warnings
from xlmindic.stats.contrast import Contrast, Sample
from xlmindic.stats.floors import FloorScore
from xlmindic.stats.metric_names import metric_named
from xlmindic.stats.scores import Score
from xlmindic.stats.significance import effect_size

NOTHING = "-"
FLOOR_NAMES = {"ngrams": "n-gram floor", "untrained": "untrained floor"}


def points(value: float | None, metric: str, signed: bool = False, digits: int = 2) -> str:
    """A share in percent, and any other metric as it is, with as many digits."""
    if value is None:
        return NOTHING
    known = metric_named(metric)
    return f"{known.scale * value:{'+' * signed}z.{digits if known.is_fraction else digits + 2}f}"


def units(rows: Iterable[Contrast], of_fractions: str = "in percent") -> str:
    metrics = list(dict.fromkeys(row.metric for row in rows))
    if not (others := [name for name in metrics if not metric_named(name).is_fraction]):
        return of_fractions
    return "in the metric's own unit" if others == metrics else f"{of_fractions} (except {some_of(others)})"


def gain(row: Contrast) -> str:
    return points(row.delta, row.metric, signed=True, digits=1)


def gain_span(row: Contrast) -> str:
    return " to ".join(points(end, row.metric, signed=True, digits=1) for end in row.interval or ())


def mean_and_sd(sample: Sample) -> str:
    mean, sd = (points(value, sample.first.metric) for value in (sample.mean, sample.sd))
    return mean if sample.sd is None else f"{mean} ± {sd}"


def whole_split(sample: Sample) -> str:
    return points(sample.mean if sample.published is None else sample.published, sample.first.metric)


def count(number: int | None) -> str:
    return NOTHING if number is None else f"{number:,}"


def percent(fraction: float | None) -> str:
    return NOTHING if fraction is None else f"{fraction:.1%}"


def _interval(row: Contrast) -> str:
    return f"[{', '.join(points(end, row.metric) for end in row.interval)}]" if row.interval else NOTHING


def p_value(p: float | None) -> str:
    return NOTHING if p is None else f"{p:.4f}" if p >= 1e-4 else f"{p:.1e}"


CELLS: dict[str, Callable[[Contrast], str]] = {
    "δ": lambda row: points(row.delta, row.metric, signed=True),
    "95% interval": _interval,
    "p": lambda row: p_value(row.test.p if row.test else None),
    "p (Holm)": lambda row: p_value(row.p_holm),
    "ρ": lambda row: f"{row.test.rho:.2f}" if row.test else NOTHING,
    "r": lambda row: f"{row.test.r:.2f}" if row.test else NOTHING,
    "effect": lambda row: effect_size(row.test.r) if row.test else NOTHING,
}


def score_warnings(scores: Sequence[Score]) -> list[Paragraph]:
    """For one arm's scores, where no comparison gives them."""
    return [Paragraph(text, "warning") for text in (*one_class_warnings(scores), *seen_warnings(scores))]


def score_tables(
    scores: Sequence[Score], dev: float | None = None, floors: Sequence[FloorScore] = ()
) -> list[Table]:
    """One arm's scores on one task, summed up over its runs. There are none if the answers are withheld.

    A view's scores are left to the table of losses.
    """
    if not scores:
        return []
    scores = [score for score in scores if score.task == scores[0].task]
    floors = [score for score in floors if score.task == scores[0].task]
    rows, beneath = [], group_by(floors, lambda score: (score.floor, score.language, score.metric))
    names = list(dict.fromkeys(score.floor for score in floors))
    any_seen = any(score.unseen_examples not in (None, score.examples) for score in scores)
    for (language, metric), group in group_by(scores, lambda score: (score.language, score.metric)).items():
        values, first = [score.value for score in group], group[0]
        mean = f"{statistics.mean(values):.4f}"
        spread = f"{statistics.stdev(values):.4f}" if len(values) > 1 else NOTHING
        counts = (len(values), first.examples, first.truncated, first.overlap, first.corpus_overlap)
        chance, unknown = f"{first.chance:.4f}", percent(first.unknown)
        own = ([score.value for score in beneath.get((name, language, metric), ())] for name in names)
        low = [f"{statistics.mean(each):.4f}" if each else NOTHING for each in own]
        rows.append([language, metric, mean, spread, chance, *low, *map(count, counts), unknown])
        if any_seen:
            published = statistics.mean(score.published_value or 0 for score in group)
            rows[-1] += [count(first.unseen_examples), f"{published:.4f}"]
    on_dev = "" if dev is None else f" (mean on dev: {dev:.4f})"
    precisions = " and ".join(sorted({score.precision for score in scores} - {""}))
    how = ", in ".join(filter(None, [first.protocol, precisions]))
    columns = ["language", "metric", "mean", "sd", "majority or chance", *(FLOOR_NAMES[n] for n in names)]
    columns += ["runs", "examples", "truncated", "overlap", "corpus overlap", "unknown"]
    columns += ["unseen, and scored", "whole split"] if any_seen else []
    return [Table(f"{first.arm} on {first.task}, {how}{on_dev}", columns, rows)]
