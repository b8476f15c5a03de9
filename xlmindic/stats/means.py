"""An arm's effect on a task as one number: δ of the mean over a group of languages."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from xlmindic.core.files import AnyPath, write_csv
from xlmindic.core.groups import group_by
from xlmindic.stats import examples
from xlmindic.stats.contrast import NOT_TESTED, Contrast, Sample, contrast
from xlmindic.stats.scores import Score
from xlmindic.stats.uncertainty import Variance

_COLUMNS = """task group metric arm baseline delta delta_low delta_high mean baseline_mean n baseline_n
unit languages p_delta p_holm outcome""".split()  # noqa: SIM905


@dataclass(frozen=True)
class GroupMean:
    contrast: Contrast  # its `language` is the group's name
    baseline: str
    languages: tuple[str, ...]
    is_by_run: bool  # or else some run lacks a language

    def record(self) -> dict[str, Any]:
        """Its row of means.csv."""
        row = self.contrast
        values = [row.task, row.language, row.metric, row.arm, self.baseline, row.delta]
        values += [*(row.interval or (None, None)), row.of_arm.mean, row.of_baseline.mean]
        values += row.sizes if self.is_by_run else (None, None)
        values += [row.unit, " ".join(self.languages), row.p_delta, row.p_holm, row.outcome]
        return dict(zip(_COLUMNS, values, strict=True))


def write_means(path: AnyPath, means: Sequence[GroupMean]) -> None:
    write_csv(path, _COLUMNS, [mean.record() for mean in means])


def group_mean(rows: Sequence[Contrast], group: str) -> GroupMean:
    """Over those of the languages that can be tested, or over all if none can.

    A run's languages are averaged first, as they rise and fall together.
    """
    rows = [row for row in rows if row.p_delta is not None] or rows
    first, sides = rows[0], ([row.of_arm for row in rows], [row.of_baseline for row in rows])
    is_by_run = all(len({frozenset(map(_run, each.scores)) for each in side}) == 1 for side in sides)
    ours, theirs = ((mean_by_run if is_by_run else _of_means)(side, group) for side in sides)
    mean, weakest = (
        contrast(first.task, ours, theirs, "asymptotic"),
        min(rows, key=lambda row: row.is_of_arms),
    )
    influences = [row.influence for row in rows if row.influence]
    mean = dataclasses.replace(
        mean,
        unit=weakest.unit,
        is_of_arms=weakest.is_of_arms,
        of_runs=mean.of_runs if is_by_run else _at_most([row.of_runs for row in rows]),
        of_examples=examples.of_mean(influences) if len(influences) == len(rows) else None,
        outcome=first.outcome if first.p_delta is None else NOT_TESTED,
    )
    return GroupMean(mean, first.of_baseline.first.arm, tuple(row.language for row in rows), is_by_run)


def _at_most(languages: Sequence[Variance | None]) -> Variance | None:
    """Of their mean, however they move together."""
    if not (known := list(filter(None, languages))):
        return None
    deviation = sum(math.sqrt(each.value) for each in known) / len(languages)
    return Variance(deviation**2, min(each.degrees for each in known))


def _run(score: Score) -> tuple[int | None, int | None]:
    return score.pretrain_seed, score.seed


def mean_by_run(samples: Sequence[Sample], group: str) -> list[Score]:
    runs = group_by((score for sample in samples for score in sample.scores), _run)
    return [_score(own[0], group, [score.value for score in own]) for own in runs.values()]


def _of_means(samples: Sequence[Sample], group: str) -> list[Score]:
    """A run that lacks a hard language would pass for a good run."""
    return [_score(samples[0].first, group, [sample.mean for sample in samples])]


def _score(like: Score, group: str, values: Sequence[float]) -> Score:
    return Score(like.arm, like.task, group, like.metric, *_run(like), math.fsum(values) / len(values))
