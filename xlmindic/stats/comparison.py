"""Every arm against the baseline: tests, corrected for their number."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xlmindic.core.errors import XlmindicError, suggest
from xlmindic.core.groups import group_by
from xlmindic.stats import significance
from xlmindic.stats.cautions import Cells, cautions
from xlmindic.stats.metric_names import metric_named
from xlmindic.stats.scores import Score, unpack_outcomes
from xlmindic.stats.significance import ALPHA, Interval, Method, RankTest

SEEDS, MODELS, EXAMPLES = "fine-tuning seeds", "pretraining seeds", "test examples"
HELPED, HURT, MIXED = "helped", "hurt", "mixed"
UNDETECTED, TOO_FEW = "no detectable difference", "too few seeds"
# A second view of the same predictions is not a second finding.
_HEADLINE_OF = {"token_macro_f1": "entity_f1", "accuracy_normalised": "accuracy", "exact_match": "f1"}
COLUMNS = """task language metric arm baseline delta p p_holm rho r effect_size delta_low delta_high outcome
mean sd n baseline_mean baseline_sd baseline_n unit method headline protocol chance examples overlap
truncated baseline_truncated corpus_size better unknown baseline_unknown corpus_overlap
baseline_corpus_overlap""".split()  # noqa: SIM905


@dataclass(frozen=True)
class Sample:
    """An arm's independent values, and the scores that they come from."""

    values: tuple[float, ...]
    scores: Sequence[Score]

    @property
    def first(self) -> Score:
        """For what all its scores share."""
        return self.scores[0]

    @property
    def mean(self) -> float:
        return float(np.mean(self.values))

    @property
    def sd(self) -> float | None:
        return float(np.std(self.values, ddof=1)) if len(self.values) > 1 else None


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
    interval: Interval | None
    test: RankTest | None  # None with one score on each side
    headline: bool = True
    p_holm: float | None = None
    outcome: str = "not tested"

    @property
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
        return self.outcome in (HELPED, HURT, MIXED)

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self.of_arm.values), len(self.of_baseline.values)


@dataclass(frozen=True)
class Comparison:
    baseline: str
    method: Method
    rows: tuple[Contrast, ...]
    notes: tuple[str, ...]

    @property
    def arms(self) -> list[str]:
        return list(dict.fromkeys(row.arm for row in self.rows))

    def headline(self, arm: str) -> list[Contrast]:
        return [row for row in self.rows if row.arm == arm and row.headline]


def compare(scores: Sequence[Score], baseline: str, method: Method = "asymptotic") -> Comparison:
    arms = {score.arm.casefold(): score.arm for score in scores}
    if baseline.casefold() not in arms:
        raise XlmindicError(f"no score is of the arm '{baseline}'. {suggest(baseline, arms.values())}")
    baseline = baseline if baseline in arms.values() else arms[baseline.casefold()]
    tested = _test_scores(scores)
    cells = _cells(tested)
    rows: list[Contrast] = []
    for arm in dict.fromkeys(score.arm for score in tested if score.arm != baseline):
        rows += _with_verdicts(list(_contrasts(cells, arm, baseline, method)), method)
    notes = [*cautions(cells, baseline), *_about_ties(rows, method)]
    if len(tested) < len(scores):
        notes.append(f"{len(scores) - len(tested):,} scores are not of the test split, and are left out.")
    return Comparison(baseline, method, tuple(rows), tuple(dict.fromkeys(notes)))


def is_zero_shot(score: Score) -> bool:
    """Other tools give CSQA's one score a seed."""
    return score.seed is None or score.task.lower() == "csqa"


def contrast(task: str, arm: Sequence[Score], baseline: Sequence[Score], method: Method) -> Contrast:
    if any(len({score.pretrain_seed for score in side}) > 1 for side in (arm, baseline)):
        unit = MODELS
    else:
        unit = EXAMPLES if len(arm) == len(baseline) == 1 and is_zero_shot(arm[0]) else SEEDS
    ours, theirs = _sample(arm, unit), _sample(baseline, unit)
    if unit == EXAMPLES:
        interval, test = _interval_over_examples(arm[0], baseline[0]), None
    else:
        interval = significance.welch_interval(ours.values, theirs.values)
        has_runs = len(arm) + len(baseline) > 2
        test = significance.mann_whitney(ours.values, theirs.values, method) if has_runs else None
    first = arm[0]
    return Contrast(task, first.language, first.metric, first.arm, ours, theirs, unit, interval, test)


def _sample(scores: Sequence[Score], unit: str) -> Sample:
    groups = group_by(scores, lambda score: score.pretrain_seed).values()
    units = groups if unit == MODELS else [[score] for score in scores]
    # Rounded, so that equal means tie whatever order they were summed in.
    values = (round(float(np.mean([score.value for score in own])), 12) for own in units)
    return Sample(tuple(values), scores)


def _interval_over_examples(arm: Score, baseline: Score) -> Interval | None:
    ours, theirs = unpack_outcomes(arm.outcomes), unpack_outcomes(baseline.outcomes)
    if ours and theirs and ours[0] == theirs[0] and len(ours[1]) == len(theirs[1]):
        return significance.paired_interval(ours[1], theirs[1])
    if arm.examples and baseline.examples and arm.metric.startswith("accuracy"):
        return significance.unpaired_interval(arm.value, arm.examples, baseline.value, baseline.examples)
    return None


def _test_scores(scores: Sequence[Score]) -> list[Score]:
    """A task's test scores. Only a task with none is compared on another split."""
    with_test = {score.task for score in scores if score.split == "test"}
    return [score for score in scores if score.split == "test" or score.task not in with_test]


def _cells(scores: Sequence[Score]) -> Cells:
    """A task that an arm ran in two ways is two tasks."""
    ways = defaultdict(set)
    for score in scores:
        ways[score.task, score.arm, score.language].add((score.protocol, score.split))
    divided = {task for (task, _, _), each in ways.items() if len(each) > 1}
    cells: Cells = {}
    for score in scores:
        marks = [score.protocol * (score.task in divided), score.split * (score.split != "test")]
        task = f"{score.task} ({', '.join(filter(None, marks))})" if any(marks) else score.task
        cells.setdefault((task, score.language, score.metric), {}).setdefault(score.arm, []).append(score)
    blocks = list(dict.fromkeys((task, metric) for task, _, metric in cells))
    tasks = list(dict.fromkeys(task for task, _ in blocks))
    return {key: cells[key] for key in sorted(cells, key=lambda k: (tasks.index(k[0]), blocks.index(k[::2])))}


def _contrasts(cells: Cells, arm: str, baseline: str, method: Method) -> Iterator[Contrast]:
    shared = {key: sides for key, sides in cells.items() if arm in sides and baseline in sides}
    for (task, language, metric), sides in shared.items():
        row = contrast(task, sides[arm], sides[baseline], method)
        yield dataclasses.replace(row, headline=(task, language, _HEADLINE_OF.get(metric)) not in shared)


def _with_verdicts(rows: list[Contrast], method: Method) -> Iterator[Contrast]:
    """One arm's rows with Holm's correction over its headline tests, and what each shows."""
    family = {index: row.test.p for index, row in enumerate(rows) if row.headline and row.test}
    adjusted = dict(zip(family, significance.holm(list(family.values())), strict=True))
    undecided = sum(p >= ALPHA for p in adjusted.values())
    for index, row in enumerate(rows):
        if (p_holm := adjusted.get(index)) is not None:
            yield dataclasses.replace(row, p_holm=p_holm, outcome=_outcome(row, p_holm, undecided, method))
        else:
            yield dataclasses.replace(row, outcome=TOO_FEW) if row.headline and row.unit == SEEDS else row


def _outcome(row: Contrast, p_holm: float, undecided: int, method: Method) -> str:
    assert row.test is not None
    floor = significance.smallest_p(*row.sizes, method)
    if p_holm >= ALPHA:
        return TOO_FEW if floor * undecided >= ALPHA else UNDETECTED
    if floor >= ALPHA:  # with ties, the normal approximation promises more than so few runs can give
        return TOO_FEW
    if (row.delta > 0) != (row.test.rho > 0.5):
        return MIXED
    return HELPED if row.sign * row.delta > 0 else HURT


def _about_ties(rows: Sequence[Contrast], method: Method) -> Iterator[str]:
    for row in rows:
        values = (*row.of_arm.values, *row.of_baseline.values)
        if method == "exact" and row.test and len(set(values)) < len(values):
            yield "Some scores tie. The exact test makes no correction for ties; the asymptotic one does."
        if row.unit == SEEDS and min(row.sizes) > 1 and row.interval is None and row.delta:
            yield (
                f"On {row.task} every seed of an arm has the same score. If one score was copied across "
                "seeds, its p means nothing: give it once, with an empty seed."
            )


def records(comparison: Comparison, corpus_sizes: Mapping[str, float] | None = None) -> list[dict[str, Any]]:
    """The rows of comparison.csv, with None for an empty cell."""
    return [_record(row, comparison, corpus_sizes or {}) for row in comparison.rows]


def _record(row: Contrast, comparison: Comparison, corpus_sizes: Mapping[str, float]) -> dict[str, Any]:
    record = vars(row.first) | vars(row) | {"baseline": comparison.baseline, "delta": row.delta}
    for prefix, side in (("", row.of_arm), ("baseline_", row.of_baseline)):
        summary = {"mean": side.mean, "sd": side.sd, "n": len(side.values)}
        summary |= {name: getattr(side.first, name) for name in ("truncated", "unknown", "corpus_overlap")}
        record |= {prefix + name: value for name, value in summary.items()}
    if row.test:
        record |= vars(row.test)
        record["effect_size"], record["method"] = significance.effect_size(row.test.r), comparison.method
    if row.interval:
        record["delta_low"], record["delta_high"] = row.interval
    record["better"] = "higher" if row.sign > 0 else "lower"
    record["corpus_size"] = corpus_sizes.get(row.language)
    return {column: record.get(column) for column in COLUMNS}
