"""One arm against the baseline in one language: δ, and how uncertain it is."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xlmindic.core.groups import group_by
from xlmindic.stats import examples, uncertainty
from xlmindic.stats.examples import Counts, Influence
from xlmindic.stats.metric_names import metric_named
from xlmindic.stats.scores import Score, unpack_outcomes
from xlmindic.stats.significance import ALPHA, Method, RankTest, mann_whitney
from xlmindic.stats.uncertainty import Interval, Variance

SEEDS, MODELS, EXAMPLES = "fine-tuning seeds", "pretraining seeds", "test examples"
HELPED, HURT, AHEAD, BEHIND = VERDICTS = "helped", "hurt", "ahead", "behind"
UNDETECTED, NOT_TESTED = "no detectable difference", "not tested"
TOO_FEW, TOO_FEW_EXAMPLES = "too few seeds", "too few examples"


def outcome_of(p_holm: float, gain: float, is_of_arms: bool) -> str:
    """Only several models to a side speak for an arm. One model is merely ahead or behind."""
    if p_holm >= ALPHA:
        return UNDETECTED
    better, worse = (HELPED, HURT) if is_of_arms else (AHEAD, BEHIND)
    return better if gain > 0 else worse


def within_range(value: float, half: float, metric: str, is_difference: bool = False) -> Interval | None:
    """It stops at the ends of the metric's scale, or of the differences that the scale allows."""
    if not half:
        return None
    lowest, highest = metric_named(metric).scale_ends
    if is_difference:
        lowest, highest = lowest - highest, highest - lowest
    if not lowest <= value <= highest:  # its name has misled us
        return value - half, value + half
    return max(value - half, lowest), min(value + half, highest)


def _mean(values: Sequence[float]) -> float:
    """Rounded, so that equal means tie whatever order they were summed in."""
    return round(math.fsum(values) / len(values), 12)


def sample_variance(values: Sequence[float]) -> float:
    if min(values) == max(values):
        return 0.0
    mean = math.fsum(values) / len(values)
    return math.fsum((value - mean) ** 2 for value in values) / (len(values) - 1)


@dataclass(frozen=True)
class Sample:
    """An arm's independent values, and the scores that they come from."""

    values: tuple[float, ...]
    scores: Sequence[Score]

    @property
    def first(self) -> Score:
        """For what all its scores share."""
        return self.scores[0]

    @functools.cached_property
    def mean(self) -> float:
        return math.fsum(self.values) / len(self.values)

    @functools.cached_property
    def sd(self) -> float | None:
        return math.sqrt(sample_variance(self.values)) if len(self.values) > 1 else None

    @property
    def runs(self) -> Sequence[float]:
        """Its models' means, or the fine-tuning seeds of its only model."""
        return self.values if len(self.values) > 1 else [score.value for score in self.scores]

    @property
    def published(self) -> float | None:
        """Its mean on the whole test split, where examples were left out of `mean`."""
        if self.first.unseen_examples in (None, self.first.examples) or self.first.published_value is None:
            return None
        models = group_by(self.scores, lambda score: score.pretrain_seed).values()
        return _mean([_mean([score.published_value or 0 for score in own]) for own in models])

    @property
    def influence(self) -> Influence | None:
        """Of the test examples on its mean."""
        if not (first := _influence(self.first)):
            return None
        models = []
        for own in group_by(self.scores, lambda score: score.pretrain_seed).values():
            found = [each.values for each in map(_influence, own) if each and each.test_set == first.test_set]
            if len(found) < len(own) or {len(each) for each in found} != {len(first.values)}:
                return None
            models.append(np.mean(found, 0))
        return dataclasses.replace(first, values=np.mean(models, 0))


def _influence(score: Score) -> Influence | None:
    if score.influence:
        return Influence.unpacked(score.influence)
    if outcomes := score.outcomes and unpack_outcomes(score.outcomes):
        test_set, right = outcomes
        return Influence.of(test_set, str(len(right)), Counts.of(right), np.ones(len(right), bool))
    return None


@dataclass(frozen=True)
class Contrast:
    """One arm against the baseline, on one task, language and metric."""

    task: str
    language: str
    metric: str
    arm: str
    of_arm: Sample
    of_baseline: Sample
    unit: str  # what varies from one value to the next
    is_of_arms: bool  # each has several pretrained models. Or else it speaks only of the models at hand
    test: RankTest | None  # the paper's. None with one score on each side
    of_runs: Variance | None  # None where nothing shows how runs vary, or none was fine-tuned
    influence: Influence | None  # of the test examples on δ
    of_examples: Variance | None
    headline: bool = True
    p_holm: float | None = None
    outcome: str = NOT_TESTED

    @functools.cached_property
    def delta(self) -> float:
        return round(self.of_arm.mean - self.of_baseline.mean, 12) + 0.0

    @property
    def first(self) -> Score:
        return self.of_arm.first

    @property
    def sign(self) -> int:
        """Of a δ that is an improvement."""
        return metric_named(self.metric).sign

    @property
    def is_significant(self) -> bool:
        return self.outcome in VERDICTS

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self.of_arm.values), len(self.of_baseline.values)

    @property
    def _sources(self) -> list[Variance]:
        if self.outcome in (TOO_FEW, TOO_FEW_EXAMPLES):
            return []
        return [each for each in (self.of_runs, self.of_examples) if each and each.value]

    @functools.cached_property
    def interval(self) -> Interval | None:
        half = uncertainty.half_width(self._sources)
        return within_range(self.delta, half, self.metric, is_difference=True)

    @functools.cached_property
    def p_delta(self) -> float | None:
        """Of the test that the interval stands for, before any correction."""
        return uncertainty.p_value(self.delta, sources) if (sources := self._sources) else None


def is_zero_shot(score: Score) -> bool:
    """Other tools give CSQA's one score a seed."""
    return score.seed is None or score.task.lower() == "csqa"


def contrast(
    task: str, arm: Sequence[Score], baseline: Sequence[Score], method: Method, headline: bool = True
) -> Contrast:
    if any(len({score.pretrain_seed for score in side}) > 1 for side in (arm, baseline)):
        unit = MODELS
    else:
        unit = EXAMPLES if len(arm) == len(baseline) == 1 and is_zero_shot(arm[0]) else SEEDS
    ours, theirs = sides = _sample(arm, unit), _sample(baseline, unit)
    test = mann_whitney(ours.values, theirs.values, method) if len(arm) + len(baseline) > 2 else None
    # A model that is not fine-tuned has one score, which no seed could move.
    varying = [side.runs for side in sides if len(side.scores) > 1 or not is_zero_shot(side.first)]
    of_runs, outcome = None, NOT_TESTED
    if any(len(runs) < 2 for runs in varying):
        outcome = TOO_FEW
    elif varying:
        of_runs = uncertainty.between_runs([(sample_variance(runs), len(runs)) for runs in varying])
    if any(side.first.has_too_few_examples for side in sides):
        outcome = TOO_FEW_EXAMPLES
    influence = _influence_on_delta(ours, theirs)
    of_examples = Variance(influence.variance, influence.degrees) if influence else None
    return Contrast(
        task=task,
        language=ours.first.language,
        metric=ours.first.metric,
        arm=ours.first.arm,
        of_arm=ours,
        of_baseline=theirs,
        unit=unit,
        is_of_arms=unit == MODELS and min(len(ours.values), len(theirs.values)) > 1,
        test=test,
        of_runs=of_runs,
        influence=influence,
        of_examples=of_examples,
        headline=headline,
        outcome=outcome,
    )


def sample_of(scores: Sequence[Score]) -> Sample:
    """Of one arm alone."""
    return _sample(scores, MODELS if len({score.pretrain_seed for score in scores}) > 1 else SEEDS)


def _sample(scores: Sequence[Score], unit: str) -> Sample:
    if unit != MODELS:
        return Sample(tuple(round(score.value, 12) for score in scores), scores)
    models = group_by(scores, lambda score: score.pretrain_seed).values()
    return Sample(tuple(_mean([score.value for score in own]) for own in models), scores)


def _influence_on_delta(arm: Sample, baseline: Sample) -> Influence | None:
    if (ours := arm.influence) and (theirs := baseline.influence):
        return ours.minus(theirs)
    counts = [side.first.unseen_examples or side.first.examples or 0 for side in (arm, baseline)]
    if not (min(counts) > 0 and is_zero_shot(arm.first) and arm.first.metric.startswith("accuracy")):
        return None
    # Of accuracies with only their counts: Agresti and Caffo (2000).
    shares = [((side.mean * n + 1) / (n + 2), n + 2) for side, n in zip((arm, baseline), counts, strict=True)]
    return examples.unpaired(min(counts), sum(share * (1 - share) / n for share, n in shares))
