"""What a model loses on another form of its test set, such as the same sentences romanised."""

import dataclasses
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from xlmindic.core.files import AnyPath, write_csv
from xlmindic.core.groups import group_by
from xlmindic.stats.contrast import contrast, sample_variance, within_range
from xlmindic.stats.floors import FloorScore
from xlmindic.stats.scores import Score, update_rows
from xlmindic.stats.uncertainty import Interval, Variance, between_runs, half_width

COLUMNS = [
    "arm",
    "task",
    "view",
    "spellings",
    "language",
    "metric",
    "as_written",
    "score",
    "loss",
    "loss_low",
    "loss_high",
    "is_paired",
    "recovered",
    "chance",
    "ngram_floor",
    "untrained_floor",
]


class View(NamedTuple):
    """One language's test set in another form."""

    task: str
    name: str
    language: str
    is_drawn: bool  # by us, and not typed by people
    is_paired: bool = True  # it has the test set's examples, in their order

    @property
    def title(self) -> str:
        """Its scores are reported as those of a task with this name."""
        return f"{self.task} ({self.name}{', drawn' * self.is_drawn})"


@dataclass(frozen=True)
class Loss:
    arm: str
    view: View
    metric: str
    as_written: float
    score: float
    interval: Interval | None
    chance: float | None
    floors: Mapping[str, float]  # on the view
    recovered: float | None = None  # the share of the baseline's loss that this arm wins back

    @property
    def loss(self) -> float:
        return self.as_written - self.score

    def record(self) -> dict[str, Any]:
        view, (low, high) = self.view, self.interval or (None, None)
        return (
            vars(self)
            | {"task": view.task, "view": view.name, "language": view.language, "is_paired": view.is_paired}
            | {"spellings": "drawn" if view.is_drawn else "given", "loss": self.loss}
            | {"loss_low": low, "loss_high": high}
            | {"ngram_floor": self.floors.get("ngrams"), "untrained_floor": self.floors.get("untrained")}
        )


def losses(
    views: Iterable[View], scores: Sequence[Score], floors: Sequence[FloorScore], baseline: str | None = None
) -> list[Loss]:
    """In each task's first metric, which is its headline."""
    scored = group_by(scores, lambda score: (score.task, score.language))
    beneath = group_by(floors, lambda score: (score.arm, score.task, score.language, score.metric))
    found = []
    for view in dict.fromkeys(views):
        written, seen = (scored.get((task, view.language), []) for task in (view.task, view.title))
        own = {loss.arm: loss for loss in _losses(view, written, seen, beneath)}
        base = own.get(baseline or "")
        for loss in own.values():
            if base and loss is not base and base.interval and base.interval[0] > 0:
                loss = dataclasses.replace(loss, recovered=(loss.score - base.score) / base.loss)
            found.append(loss)
    return found


def _losses(
    view: View, written: Sequence[Score], seen: Sequence[Score], floors: Mapping[Any, Sequence[FloorScore]]
) -> Iterator[Loss]:
    def by_arm(scores: Sequence[Score]) -> dict[str, list[Score]]:
        return group_by((each for each in scores if each.metric == seen[0].metric), lambda each: each.arm)

    before = by_arm(written) if seen else {}
    for arm, own in by_arm(seen).items():
        if arm not in before:  # its answers are withheld
            continue
        pair = contrast(view.task, before[arm], own, "asymptotic")
        (first, second), metric = (pair.of_arm, pair.of_baseline), pair.metric
        sources, is_known = list[Variance](), not any(s.first.has_too_few_examples for s in (first, second))
        # The same fine-tuned models read both forms, so each run is paired with itself.
        if len(differences := [a - b for a, b in zip(first.runs, second.runs, strict=True)]) > 1:
            sources.append(between_runs([(sample_variance(differences), len(differences))]))
        elif first.first.seed is not None:
            is_known = False
        if (ours := first.influence) and (theirs := second.influence):
            both = ours.minus(dataclasses.replace(theirs, test_set=ours.test_set if view.is_paired else ""))
            sources.append(Variance(both.variance, both.degrees))
        half = half_width(sources) if is_known else 0
        interval = within_range(pair.delta, half, metric, is_difference=True)
        below = group_by(floors.get((arm, view.title, view.language, metric), ()), lambda each: each.floor)
        means = {name: statistics.fmean(each.value for each in low) for name, low in below.items()}
        yield Loss(arm, view, metric, first.mean, second.mean, interval, own[0].chance, means)


def write_losses(path: AnyPath, found: Sequence[Loss]) -> None:
    write_csv(path, COLUMNS, map(Loss.record, found))


def update_losses(path: AnyPath, found: Sequence[Loss]) -> None:
    update_rows(
        path, COLUMNS, list(map(Loss.record, found)), ("arm", "task", "view", "spellings", "language")
    )
