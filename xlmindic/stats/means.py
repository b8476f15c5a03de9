"""An arm's effect on a task as one number: δ of the mean over a group of languages."""

import dataclasses
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from xlmindic.config.study import ALL_LANGUAGES
from xlmindic.core.files import AnyPath, write_csv
from xlmindic.core.groups import group_by
from xlmindic.stats.comparison import Comparison, Contrast, Sample, contrast
from xlmindic.stats.scores import Score

_COLUMNS = """task group metric arm baseline delta delta_low delta_high mean baseline_mean n baseline_n
unit languages""".split()  # noqa: SIM905


@dataclass(frozen=True)
class GroupMean:
    contrast: Contrast  # its `language` is the group's name
    baseline: str
    languages: tuple[str, ...]
    is_by_run: bool  # or else some run lacks a language, and there is no interval

    def record(self) -> dict[str, Any]:
        """Its row of means.csv."""
        row = self.contrast
        values = [row.task, row.language, row.metric, row.arm, self.baseline, row.delta]
        values += [*(row.interval or (None, None)), row.of_arm.mean, row.of_baseline.mean]
        values += row.sizes if self.is_by_run else (None, None)
        return dict(zip(_COLUMNS, [*values, row.unit, " ".join(self.languages)], strict=True))


def write_means(path: AnyPath, means: Sequence[GroupMean]) -> None:
    write_csv(path, _COLUMNS, [mean.record() for mean in means])


def group_means(comparison: Comparison, groups: Mapping[str, Sequence[str]]) -> list[GroupMean]:
    """For each arm, task and metric, over the languages that the arm and the baseline both have."""
    headline = (row for row in comparison.rows if row.headline)
    return [
        _mean(chosen, group, comparison)
        for rows in group_by(headline, lambda row: (row.arm, row.task, row.metric)).values()
        for group, members in {ALL_LANGUAGES: [row.language for row in rows], **groups}.items()
        if (chosen := [row for row in rows if row.language in members])
    ]


def _mean(rows: Sequence[Contrast], group: str, comparison: Comparison) -> GroupMean:
    """A run's languages are averaged first, as they rise and fall together."""
    sides = [row.of_arm for row in rows], [row.of_baseline for row in rows]
    is_by_run = all(len({frozenset(map(_run, each.scores)) for each in side}) == 1 for side in sides)
    ours, theirs = ((_by_run if is_by_run else _of_means)(side, group) for side in sides)
    row = contrast(rows[0].task, ours, theirs, comparison.method)
    row = dataclasses.replace(row, unit=rows[0].unit, headline=False)  # it is not among the tests
    return GroupMean(row, comparison.baseline, tuple(row.language for row in rows), is_by_run)


def _run(score: Score) -> tuple[int | None, int | None]:
    return score.pretrain_seed, score.seed


def _by_run(samples: Sequence[Sample], group: str) -> list[Score]:
    runs = group_by((score for sample in samples for score in sample.scores), _run)
    return [_score(own[0], group, [score.value for score in own]) for own in runs.values()]


def _of_means(samples: Sequence[Sample], group: str) -> list[Score]:
    """A run that lacks a hard language would pass for a good run."""
    return [_score(samples[0].first, group, [sample.mean for sample in samples])]


def _score(like: Score, group: str, values: Sequence[float]) -> Score:
    return Score(like.arm, like.task, group, like.metric, *_run(like), statistics.mean(values))
