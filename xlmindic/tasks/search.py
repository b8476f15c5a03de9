"""A search of a task's settings on dev: what was tried, and which was chosen."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from xlmindic.core.files import AnyPath, write_csv
from xlmindic.stats.scores import update_rows

COLUMNS = ["arm", "task", "pretrain_seed", "settings", "dev", "chosen"]


def settings_of(grid: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else f"{value:.12g}"


def described(settings: Mapping[str, Any]) -> str:
    """As "key=value key=value"."""
    return " ".join(f"{key}={as_text(value)}" for key, value in settings.items() if value is not None)


@dataclass(frozen=True)
class Search:
    grid: Mapping[str, Sequence[Any]]  # each key's values, rising
    dev: Sequence[float | None]  # for each of `settings_of` it, the mean over seeds; None if one diverged
    is_default: bool = False  # the grid is ours, and spans the rates that suit the model

    @property
    def chosen(self) -> dict[str, Any]:
        """The first of those that are best."""
        return settings_of(self.grid)[self.dev.index(max(score for score in self.dev if score is not None))]

    def warnings(self, arm: str, task: str) -> Iterator[str]:
        for key, value in () if self.is_default else self.chosen.items():
            if value and not isinstance(value, str) and value in (self.grid[key][0], self.grid[key][-1]):
                side = "lowest" if value == self.grid[key][0] else "highest"
                yield (
                    f"On {task}, the best {key} for {arm} is {as_text(value)}, the {side} that was tried. "
                    "It is at the edge of the grid, so a better one may lie beyond: widen the list."
                )

    def rows(self, arm: str, task: str, pretrain_seed: int | None) -> list[dict[str, Any]]:
        return [
            dict(
                zip(
                    COLUMNS,
                    (arm, task, pretrain_seed, described(each), dev, each == self.chosen),
                    strict=True,
                )
            )
            for each, dev in zip(settings_of(self.grid), self.dev, strict=True)
        ]


def write_searches(path: AnyPath, rows: Iterable[Mapping[str, Any]]) -> None:
    write_csv(path, COLUMNS, rows)


def update_searches(path: AnyPath, rows: Sequence[Mapping[str, Any]], **replaced: Any) -> None:
    """`replaced` names the model and the task, whose old rows go even if there are no new ones."""
    update_rows(path, COLUMNS, rows, list(replaced), [replaced] * bool(replaced))
