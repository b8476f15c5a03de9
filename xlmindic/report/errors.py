"""Why arms differ: their scores by class, what they confuse, and examples that only one gets right."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from xlmindic.report.page import Block, Paragraph, Section, Table
from xlmindic.stats.summary import TaskSummary

if TYPE_CHECKING:
    import pandas as pd

Pieces = Callable[[str, str], Sequence[str]]  # of a text, by an arm's tokenizer
_MOST_TASKS, _MOST_CLASSES, _MOST_EXAMPLES, _MOST_CHARACTERS, _MOST_PIECES = 6, 20, 5, 240, 60
QUOTES = "This report quotes test examples. To leave them out, set quote_examples = false in the study file."


def error_sections(
    predictions: pd.DataFrame,
    tasks: Sequence[TaskSummary],
    baseline: str,
    by_word: Mapping[str, bool],
    pieces: Pieces | None,
) -> list[Section]:
    """`by_word` names the tasks that have classes, and says if each word has one.

    Without `pieces`, no example is quoted.
    """
    scored, blocks = predictions[predictions.is_scored], list[Block]()
    for task in tasks[:_MOST_TASKS]:
        own, arms = scored[scored.task == task.task], [each.arm for each in task.arms]
        if own.empty:  # its predictions have been deleted
            continue
        two = [baseline, *[arm for arm in arms if arm != baseline][:1]] if baseline in arms else arms[:2]
        if task.task in by_word:
            blocks += _class_tables(task.task, _confusions(own, by_word[task.task]), arms, two)
        if pieces and len(two) == 2:
            blocks += _disagreements(task.task, own, two, pieces)
    if not blocks:
        return []
    more = f"Only the first {_MOST_TASKS} tasks are shown. " * (len(tasks) > _MOST_TASKS)
    note = Paragraph(f"{more}predictions.parquet has every prediction, with its text.", "note")
    return [Section("Classes and examples", [*blocks, note])]


def _confusions(rows: pd.DataFrame, by_word: bool) -> pd.Series:
    """Counts by arm, label and prediction, over all runs and languages."""
    rows = rows[["arm", "label", "prediction"]]
    if by_word:
        rows = rows.assign(label=rows.label.str.split(" "), prediction=rows.prediction.str.split(" "))
        rows = rows[rows.label.str.len() == rows.prediction.str.len()].explode(["label", "prediction"])
    return rows.value_counts()


def _class_tables(task: str, counts: pd.Series, arms: Sequence[str], two: Sequence[str]) -> Iterator[Table]:
    true, given = (counts.groupby(["arm", side]).sum().unstack(0) for side in ("label", "prediction"))
    true, given = (each.fillna(0) for each in true.align(given))
    is_hit = counts.index.get_level_values("label") == counts.index.get_level_values("prediction")
    hits = counts[is_hit].droplevel("prediction").unstack(0).reindex_like(true).fillna(0)
    f1 = 200 * hits / (true + given)  # a class that an arm neither meets nor gives has none
    shares = (true.sum(axis=1) / true.to_numpy().sum()).sort_values(ascending=False, kind="stable")
    classes, arms = list(shares.index[:_MOST_CLASSES]), [arm for arm in arms if arm in f1]
    cut = f" These are the {len(classes)} commonest of {len(shares):,} classes." * (
        len(classes) < len(shares)
    )
    rows = [
        [name, f"{shares[name]:.0%}", *(f"{f1.fillna(0).at[name, a]:.1f}" for a in arms)] for name in classes
    ]
    rows.append(["macro F1", "", *(f"{f1[arm].mean():.1f}" for arm in arms)])
    caption = f"{task}: each class's F1 in percent, over all runs and languages together.{cut}"
    yield Table(caption, ["class", "share", *arms], rows)
    for arm in (arm for arm in two if arm in arms):
        matrix = counts[arm].unstack().reindex(index=classes, columns=classes).fillna(0)
        matrix = 100 * matrix.div(true[arm].reindex(classes).clip(lower=1), axis=0)
        body = [[name, *(f"{value:.0f}" for value in row)] for name, row in matrix.iterrows()]
        caption = f"{task}: what {arm} predicts for each true class, in percent"
        yield Table(caption, ["true class", *classes], body, folded=True)


def _disagreements(task: str, rows: pd.DataFrame, two: Sequence[str], pieces: Pieces) -> Iterator[Table]:
    """Those on which the two arms' runs differ most."""
    rows = rows[rows.arm.isin(two)].set_index(["language", "index"]).sort_index()
    right = rows.is_right.astype(float).groupby([rows.arm, "language", "index"]).mean().unstack(0)
    for winner, loser in (two[::-1], two) if len(right.columns) == 2 else ():
        lead = (right[winner] - right[loser])[(right[winner] > 0.5) & (right[loser] < 0.5)]
        body = []
        for place in lead.sort_values(ascending=False, kind="stable").index[:_MOST_EXAMPLES]:
            own = rows.loc[[place]]
            text, wrong = own.text.iloc[0], own.prediction[(own.arm == loser) & ~own.is_right].mode()[0]
            cut = (" ".join(pieces(arm, text[:_MOST_CHARACTERS])[:_MOST_PIECES]) for arm in (winner, loser))
            body.append([place[0], *map(_short, (text, own.label.iloc[0], wrong)), *cut])
        columns = ["language", "text", "right", f"{loser} says", *(f"pieces of {a}" for a in (winner, loser))]
        caption = (
            f"{task}: most runs of {winner} are right and most of {loser} wrong on {len(lead):,} example(s)"
        )
        if body:
            yield Table(caption, columns, body, style="prose")


def _short(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}…"
