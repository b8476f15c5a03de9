"""Floors: what can be scored with no pretraining, and how each arm stands to them."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from xlmindic.core.files import AnyPath, write_csv
from xlmindic.core.groups import group_by
from xlmindic.stats import scores
from xlmindic.stats.scores import Score, update_rows

COLUMNS = [*scores.COLUMNS, "floor"]


@dataclass(frozen=True)
class FloorScore(Score):
    floor: str = ""


@dataclass(frozen=True)
class Standing:
    """An arm's mean headline score in one language, and the mean of each of its floors."""

    arm: str
    task: str
    language: str
    metric: str
    mean: float
    floors: dict[str, float]

    def is_above(self, floor: str) -> bool:
        """With room for rounding, as two models that always give one label score exactly alike."""
        return self.mean - self.floors[floor] > 1e-9


def standings(scored: Sequence[Score], floors: Sequence[FloorScore]) -> list[Standing]:
    """Where there is a floor. A task's first metric is its headline."""

    def cell(score: Score) -> tuple[str, str, str, str]:
        return score.arm, score.task, score.language, score.metric

    def mean(own: Iterable[Score]) -> float:
        return statistics.fmean(score.value for score in own)

    headlines = {(score.arm, score.task): score.metric for score in reversed(scored)}
    beneath = group_by(floors, cell)
    return [
        Standing(
            *key, mean(own), {n: mean(of) for n, of in group_by(beneath[key], lambda s: s.floor).items()}
        )
        for key, own in group_by(scored, cell).items()
        if key in beneath and own[0].metric == headlines[key[:2]]
    ]


def write_floors(path: AnyPath, floors: Iterable[FloorScore]) -> None:
    write_csv(path, COLUMNS, map(vars, floors))


def update_floors(path: AnyPath, floors: Sequence[FloorScore]) -> None:
    update_rows(path, COLUMNS, list(map(vars, floors)), ("arm", "task", "protocol", "language"))
