"""Every prediction of a study beside its example, as one table."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from upath import UPath

from xlmindic.core.files import write_bytes
from xlmindic.study.arm import ArmInputs
from xlmindic.study.scores import Results
from xlmindic.tasks.store import Evaluation
from xlmindic.tasks.task import Task
from xlmindic.tasks.unseen import ScoredSet

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = [
    "arm",
    "task",
    "language",
    "pretrain_seed",
    "seed",
    "index",
    "text",
    "label",
    "prediction",
    "is_right",
    "is_scored",
]


def predictions(arms: Sequence[ArmInputs]) -> pd.DataFrame:
    import pandas as pd

    results = Results(arms)
    rows = [row for arm in arms for task in arm.tasks for row in _rows(arm, task, results)]
    return pd.DataFrame(rows, columns=_COLUMNS).astype({"seed": "Int64", "is_right": "boolean"})


def write_predictions(path: UPath, table: pd.DataFrame) -> None:
    table.to_parquet(content := io.BytesIO(), compression="zstd", index=False)
    write_bytes(path, content.getvalue())


def _rows(arm: ArmInputs, task: Task, results: Results) -> Iterator[tuple[Any, ...]]:
    seen, names, texts, are_scored = results.seen_in(task), {}, {}, {}
    for code in task.languages():
        view = task.views.get(code)
        names[code] = (view.title, view.language) if view else (task.name, code)
        texts[code] = list(map(task.kind.quoted, task.splits[code]["test"]))
        are_scored[code] = (ScoredSet(task, code, seen).scored & (code not in task.withheld)).tolist()
    for model in arm.seeds:
        saved = Evaluation.latest(arm.task_folder(model, task.name))
        for fit, seed in ((fit, seed) for fit in task.fits for seed in saved.seeds):
            for row in saved.prediction_rows(fit.name, seed) or ():
                code, index, label, guess = (row[key] for key in ("language", "index", "label", "prediction"))
                is_right = None if code in task.withheld else _is_right(label, guess)
                shown = (texts[code][index], _text(label, guess), _text(guess, guess))
                yield arm.name, *names[code], model, seed, index, *shown, is_right, are_scored[code][index]


def _is_right(label: Any, guess: Any) -> bool:
    """An answer is right if it is one of the question's, and tags are if all of them are."""
    return guess in (label or [""]) if isinstance(label, list) and isinstance(guess, str) else guess == label


def _text(value: Any, guess: Any) -> str | None:
    """Tags have spaces between them, and a question's several answers have bars."""
    return (" " if isinstance(guess, list) else " | ").join(value) if isinstance(value, list) else value
