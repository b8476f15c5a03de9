"""Each arm's scores beside its floors: as warnings, a figure and a table."""

from __future__ import annotations

import statistics
import textwrap
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from xlmindic.core.groups import group_by
from xlmindic.core.words import some_of
from xlmindic.report.answer import language_name
from xlmindic.report.figures import MOST_SERIES, arm_looks, aside, legend, name_rows, only_first, panels
from xlmindic.report.page import Figure, Paragraph, Section, Table
from xlmindic.report.tables import FLOOR_NAMES, points
from xlmindic.stats.cautions import Caution
from xlmindic.stats.floors import FloorScore, Standing

if TYPE_CHECKING:
    import matplotlib.figure

FIGURE = "floors"
_MARKS: dict[str, dict[str, Any]] = {"ngrams": {"marker": "|", "markersize": 9}, "untrained": {"marker": "x"}}
_MOST_PANELS, _MOST_LANGUAGES = 12, 24
_MEAN = "mean"


def floor_warnings(standings: Sequence[Standing]) -> list[Paragraph]:
    """One for each arm and floor that it does not clear everywhere."""
    found = []
    for arm, own in group_by(standings, lambda row: row.arm).items():
        for floor, name in FLOOR_NAMES.items():
            tasks = group_by((row for row in own if floor in row.floors), lambda row: row.task).values()
            if places := [place for rows in tasks if (place := _shortfall(rows, floor))]:
                more = [f"and on {len(places) - _MOST_PANELS:,} more tasks"] * (len(places) > _MOST_PANELS)
                text = f"{arm} is not above its {name} {'; '.join([*places[:_MOST_PANELS], *more])}."
                rows = [row for each in tasks for row in (*each, _mean(each))]
                under = {(r.task, r.language * (r.language != _MEAN)) for r in rows if not r.is_above(floor)}
                is_grave = not any(_mean(each).is_above(floor) for each in tasks)
                found.append(
                    Paragraph(Caution(text, f"Not above the {name}", [arm], under, is_grave), "warning")
                )
    return found


def _shortfall(rows: Sequence[Standing], floor: str) -> str:
    if not (under := [language_name(row.language) for row in rows if not row.is_above(floor)]):
        return ""
    overall = _mean(rows)
    ours, theirs = (
        points(value, overall.metric, digits=1) for value in (overall.mean, overall.floors[floor])
    )
    where = "any language" if len(under) == len(rows) > 1 else some_of(under)
    over = "over all its languages, " * (len(rows) > 1)
    return f"on {overall.task} in {where} ({over}{ours} against {theirs})"


def _mean(rows: Sequence[Standing]) -> Standing:
    first = rows[0]
    floors = {floor: statistics.fmean(row.floors[floor] for row in rows) for floor in first.floors}
    return Standing(
        first.arm, first.task, _MEAN, first.metric, statistics.fmean(r.mean for r in rows), floors
    )


def _with_means(standings: Sequence[Standing]) -> list[Standing]:
    groups = group_by(standings, lambda row: (row.arm, row.task)).values()
    return [row for rows in groups for row in [*rows, *[_mean(rows)] * (len(rows) > 1)]]


def floor_sections(standings: Sequence[Standing]) -> list[Section]:
    if not standings:
        return []
    rows = _with_means(standings)
    tasks = group_by(rows, lambda row: row.task)
    caption = (
        "Each arm's mean score, and its floors: a linear model on the character n-grams of its text, and its "
        "own model fine-tuned with no pretraining. Pretraining has paid only where the arm is past both."
    )
    caption += only_first(MOST_SERIES, len({row.arm for row in rows}), "arms")
    caption += only_first(_MOST_PANELS, len(tasks), "tasks")
    if any(len({row.language for row in own}) > _MOST_LANGUAGES for own in tasks.values()):
        caption += " Of a task with many languages, only their mean is drawn."
    body = [
        [row.task, row.language, row.metric, row.arm, points(row.mean, row.metric)]
        + [points(row.floors.get(floor), row.metric) for floor in FLOOR_NAMES]
        for own in tasks.values()
        for row in own
    ]
    columns = ["task", "language", "metric", "arm", "score", *FLOOR_NAMES.values()]
    table = Table("Mean scores and their floors, in percent", columns, body)
    return [Section("Scores and floors", [Figure(FIGURE, caption, partial(_plot, rows)), table])]


def _plot(rows: Sequence[Standing]) -> matplotlib.figure.Figure:
    arms = list(dict.fromkeys(row.arm for row in rows))[:MOST_SERIES]
    tasks = list(group_by((row for row in rows if row.arm in arms), lambda row: row.task).values())[
        :_MOST_PANELS
    ]
    for own in tasks:
        if len({row.language for row in own}) > _MOST_LANGUAGES:
            own[:] = [row for row in own if row.language == _MEAN]
    looks = arm_looks(arms)
    height = min(1.5 + 0.2 * max(map(len, tasks)), 9)
    figure, axes = panels(len(tasks), 3, (4.5 if len(tasks) == 1 else 3.0, height))
    for panel, own in zip(axes, tasks, strict=True):
        languages = sorted(dict.fromkeys(row.language for row in own), key=lambda code: code == _MEAN)
        for index, of_arm in group_by(own, lambda row: arms.index(row.arm)).items():
            look: dict[str, Any] = looks[arms[index]] | {"linestyle": "none"}
            places = [languages.index(row.language) + 0.7 * aside(index, len(arms)) for row in of_arm]
            panel.plot([100 * row.mean for row in of_arm], places, **look)
            for floor in of_arm[0].floors:
                panel.plot([100 * row.floors[floor] for row in of_arm], places, **look | _MARKS[floor])
        name_rows(panel, languages)
        panel.set(title=textwrap.fill(own[0].task, 32), xlabel=f"{own[0].metric}, percent")
    drawn = [floor for floor in FLOOR_NAMES if any(floor in row.floors for row in rows)]
    of_floors = [(FLOOR_NAMES[floor], {"color": "black", **_MARKS[floor]}) for floor in drawn]
    legend(figure, [(name, look | {"linestyle": "none"}) for name, look in [*looks.items(), *of_floors]])
    return figure


def ngram_table(floors: Sequence[FloorScore]) -> Table:
    """For a study that has nothing else yet: the arms side by side."""
    arms = list(dict.fromkeys(score.arm for score in floors))
    body = []
    for (task, metric), own in group_by(floors, lambda score: (score.task, score.metric)).items():
        by_language = group_by(own, lambda score: score.language)
        for code, scores in (by_language | ({_MEAN: own} if len(by_language) > 1 else {})).items():
            values = [[score.value for score in scores if score.arm == arm] for arm in arms]
            means = [statistics.fmean(each) if each else None for each in values]
            body.append([task, code, metric, *(points(mean, metric) for mean in means)])
    return Table(
        "The n-gram floor of each arm's text, in percent", ["task", "language", "metric", *arms], body
    )
