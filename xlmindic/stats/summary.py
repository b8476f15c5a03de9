"""Each arm's score in each language and over all of them, with its interval and its floors."""

import dataclasses
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from xlmindic.core.groups import group_by
from xlmindic.stats import examples
from xlmindic.stats.cautions import Cells
from xlmindic.stats.comparison import is_headline
from xlmindic.stats.contrast import Sample, is_zero_shot, sample_of, sample_variance, within_range
from xlmindic.stats.floors import Standing
from xlmindic.stats.means import mean_by_run
from xlmindic.stats.metric_names import metric_named
from xlmindic.stats.uncertainty import Interval, Variance, between_runs, half_width


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: Interval | None
    floor: float | None  # the highest of its floors


@dataclass(frozen=True)
class ArmSummary:
    arm: str
    languages: Mapping[str, Estimate]
    mean: Estimate | None  # None where the arms have no language in common


@dataclass(frozen=True)
class TaskSummary:
    task: str
    metric: str
    averaged: Sequence[str]  # the languages that every arm has, less those with too few examples
    arms: Sequence[ArmSummary]  # the best first


def summarise(cells: Cells, standings: Sequence[Standing] = ()) -> list[TaskSummary]:
    floors = {(row.task, row.language, row.metric, row.arm): row.floors for row in standings}
    found = []
    for (task, metric), keys in group_by(
        (k for k in cells if is_headline(k, cells)), lambda k: k[::2]
    ).items():
        samples: dict[str, dict[str, Sample]] = {}
        for key in keys:
            for arm, scores in cells[key].items():
                samples.setdefault(arm, {})[key[1]] = sample_of(scores)
        shared = [code for _, code, _ in keys if all(code in own for own in samples.values())]
        sound = [c for c in shared if not any(own[c].first.has_too_few_examples for own in samples.values())]
        arms = []
        for arm, own in samples.items():
            low = {code: floors.get((task, code, metric, arm), {}) for code in own}
            by_language = {code: _estimate([own[code]], [low[code]]) for code in own}
            pairs = [(own[code], low[code]) for code in sound or shared]
            arms.append(ArmSummary(arm, by_language, _estimate(*zip(*pairs, strict=True)) if pairs else None))
        sign = metric_named(metric).sign
        arms.sort(key=lambda each: -sign * each.mean.value if each.mean else 0)
        found.append(TaskSummary(task, metric, sound or shared, arms))
    return found


def _estimate(samples: Sequence[Sample], floors: Sequence[Mapping[str, float]]) -> Estimate:
    """Of the mean over these languages. Its interval counts the runs and the test examples, as δ's does."""
    first, value = samples[0].first, statistics.fmean(each.mean for each in samples)
    names = set.intersection(*map(set, floors))
    floor = max((statistics.fmean(each[name] for each in floors) for name in names), default=None)
    runs, sources = sample_of(mean_by_run(samples, "")).runs, list[Variance]()
    is_even = len({frozenset((s.pretrain_seed, s.seed) for s in each.scores) for each in samples}) == 1
    if not is_even or any(each.first.has_too_few_examples for each in samples):
        return Estimate(value, None, floor)
    if len(runs) > 1:
        sources.append(between_runs([(sample_variance(runs), len(runs))]))
    elif not is_zero_shot(first):
        return Estimate(value, None, floor)
    if len(influences := [own for each in samples if (own := each.influence)]) == len(samples):
        # Half an example each way, so that a perfect score is not certain.
        sources.append(examples.of_mean([dataclasses.replace(e, more=e.count**-2) for e in influences]))
    half = half_width([each for each in sources if each.value])
    return Estimate(value, within_range(value, half, first.metric), floor)
