"""The figures of the arms' scores, and of their differences."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from xlmindic.core.groups import group_by
from xlmindic.report.figures import (
    MOST_NAMED,
    MOST_SERIES,
    arm_looks,
    aside,
    legend,
    name_rows,
    only_first,
    panels,
)
from xlmindic.stats.contrast import Contrast, Sample
from xlmindic.stats.metric_names import metric_named

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_ZERO_LINE: dict[str, Any] = {"color": "grey", "linewidth": 0.8, "zorder": 0}
_HOLLOW: dict[str, Any] = {"markerfacecolor": "white"}  # for a difference that is not significant, only
_MOST_PANELS = 12
_MOST_MARKS = 100  # down one panel, beside their languages' names


def by_task(rows: Iterable[Contrast]) -> dict[str, list[Contrast]]:
    return group_by(rows, lambda row: f"{row.task}, {row.metric}")


def limits(rows: Sequence[Contrast]) -> str:
    """What a figure of these rows leaves out, for the end of its caption."""
    arms = only_first(MOST_SERIES, len({row.arm for row in rows}), "arms")
    return arms + only_first(_MOST_PANELS, len(by_task(rows)), "tasks")


def forest_limits(rows: Sequence[Contrast]) -> str:
    return _with_crowding(rows, "each arm's are in order of δ, with the two ends named")


def scores_limits(rows: Sequence[Contrast]) -> str:
    return _with_crowding(rows, "each is a mark, against its score in the baseline")


def _with_crowding(rows: Sequence[Contrast], instead: str) -> str:
    text = f" Where there are too many languages to name, {instead}."
    return text * any(map(_is_crowded, _drawn(rows)[1].values())) + limits(rows)


def _drawn(rows: Sequence[Contrast]) -> tuple[list[str], dict[str, list[Contrast]]]:
    arms = list(dict.fromkeys(row.arm for row in rows))[:MOST_SERIES]
    return arms, dict(list(by_task(row for row in rows if row.arm in arms).items())[:_MOST_PANELS])


def _is_crowded(rows: Sequence[Contrast]) -> bool:
    return len(rows) > _MOST_MARKS or len({row.language for row in rows}) > MOST_NAMED


def _task_panels(
    tasks: int, arms: Sequence[str], width: float = 3.2, height: float = 3.0, has_hollow: bool = False
) -> tuple[Figure, list[Axes]]:
    figure, axes = panels(tasks, 3, (4.5 if tasks == 1 else width, height))
    hollow = "untested or not significant", {"color": "black", "marker": "o", "linestyle": "none", **_HOLLOW}
    legend(figure, [*arm_looks(arms).items(), *[hollow] * has_hollow])
    return figure, axes


def _title(task: str) -> str:
    return textwrap.fill(task, 32)


def _delta_label(row: Contrast, baseline: str) -> str:
    label = textwrap.fill(f"δ from {baseline}" + ", points" * metric_named(row.metric).is_fraction, 36)
    return label + "\n(lower is better)" * (row.sign < 0)


def scores_plot(rows: Sequence[Contrast], baseline: str) -> Figure:
    arms, tasks = _drawn(rows)
    arms = [baseline, *arms]
    slots = [
        len({row.language for row in group}) * len(arms) for group in tasks.values() if not _is_crowded(group)
    ]
    height = min(max(3.0, 1.3 + 0.16 * max(slots, default=0)), 9)
    figure, axes = _task_panels(len(tasks), arms, 3.0, height)
    for panel, (task, group) in zip(axes, tasks.items(), strict=True):
        metric = metric_named(group[0].metric)
        label = group[0].metric + ", percent" * metric.is_fraction + " (lower is better)" * (metric.sign < 0)
        (_scores_against_baseline if _is_crowded(group) else _named_scores)(panel, group, arms, label)
        panel.set_title(_title(task))
    return figure


def _named_scores(panel: Axes, rows: Sequence[Contrast], arms: Sequence[str], label: str) -> None:
    languages, scale = list(dict.fromkeys(row.language for row in rows)), metric_named(rows[0].metric).scale
    samples: dict[str, dict[str, Sample]] = {arm: {} for arm in arms}
    for row in rows:
        samples[arms[0]][row.language], samples[row.arm][row.language] = row.of_baseline, row.of_arm
    for index, (arm, look) in enumerate(arm_looks(arms).items()):
        offset = 0.7 * aside(index, len(arms))
        placed = {languages.index(code) + offset: each for code, each in samples[arm].items()}
        look |= {"linestyle": "none", "markersize": 5}
        panel.plot([scale * each.mean for each in placed.values()], list(placed), **look)
        runs = [(scale * value, place) for place, each in placed.items() for value in each.values]
        panel.plot(*np.reshape(runs, (-1, 2)).T, ".", color=look["color"], markersize=3, alpha=0.45)
    name_rows(panel, languages)
    panel.set_xlabel(label)


def _scores_against_baseline(panel: Axes, rows: Sequence[Contrast], arms: Sequence[str], label: str) -> None:
    scale, looks = metric_named(rows[0].metric).scale, arm_looks(arms)
    for arm, own in group_by(rows, lambda row: row.arm).items():
        points = scale * np.array([(row.of_baseline.mean, row.of_arm.mean) for row in own])
        panel.plot(*points.T, looks[arm]["marker"], color=looks[arm]["color"], markersize=2.5)
    panel.axline((points[0, 0],) * 2, slope=1, color=looks[arms[0]]["color"], linewidth=0.8)
    panel.set(xlabel=textwrap.fill(f"{arms[0]}: {label}", 36), ylabel=label)


def forest_plot(rows: Sequence[Contrast], baseline: str) -> Figure:
    arms, tasks = _drawn(rows)
    height = max(
        3 + 0.6 * len(arms) if _is_crowded(group) else min(1.3 + 0.22 * len(group), 9)
        for group in tasks.values()
    )
    figure, axes = _task_panels(len(tasks), arms, 3.0, height, any(map(_is_hollow, rows)))
    for panel, (task, group) in zip(axes, tasks.items(), strict=True):
        (_ordered_forest if _is_crowded(group) else _named_forest)(panel, group, arms)
        panel.axvline(0, **_ZERO_LINE)
        panel.set(title=_title(task), xlabel=_delta_label(group[0], baseline))
    return figure


def _named_forest(panel: Axes, rows: Sequence[Contrast], arms: Sequence[str]) -> None:
    languages, looks = list(dict.fromkeys(row.language for row in rows)), arm_looks(arms)
    for arm, own in group_by(rows, lambda row: row.arm).items():
        places = [languages.index(row.language) + 0.7 * aside(arms.index(arm), len(arms)) for row in own]
        _marks(panel, own, looks[arm], places, upright=False, is_small=len(rows) > MOST_NAMED)
    name_rows(panel, languages)


def _ordered_forest(panel: Axes, rows: Sequence[Contrast], arms: Sequence[str]) -> None:
    """Each arm has a band of its own."""
    by_arm, looks = group_by(rows, lambda row: row.arm), arm_looks(arms)
    ends: dict[float, str] = {}
    for band, (arm, own) in enumerate(by_arm.items()):
        own = sorted(own, key=lambda row: -row.delta)
        places = np.linspace(band + 0.12, band + 0.88, len(own)).tolist()
        _marks(panel, own, looks[arm], places, upright=False, is_small=True)
        ends |= {places[at]: own[at].language for at in (0, -1)}
    panel.set_yticks(list(ends), ends.values(), size=7)
    panel.set(ylim=(len(by_arm), 0), ylabel=f"{len({row.language for row in rows})} languages, in order of δ")


def gain_plot(rows: Sequence[Contrast], baseline: str, sizes: Mapping[str, float]) -> Figure:
    arms, tasks = _drawn(rows)
    looks = arm_looks(arms)
    side = 4.2 if max(map(len, tasks.values())) > MOST_NAMED / 2 else 3.1
    figure, axes = _task_panels(len(tasks), arms, side, side, any(map(_is_hollow, rows)))
    for panel, (task, group) in zip(axes, tasks.items(), strict=True):
        is_crowded = len(group) > MOST_NAMED
        for arm, own in group_by(group, lambda row: row.arm).items():
            places = [sizes[row.language] for row in own]
            _marks(panel, own, looks[arm], places, upright=True, is_small=is_crowded)
        for row in () if is_crowded else {row.language: row for row in group}.values():
            point = (sizes[row.language], _numbers([row])[0, 0])
            panel.annotate(row.language, point, xytext=(4, 3), textcoords="offset points", fontsize=8)
        panel.axhline(0, **_ZERO_LINE)
        shown = [sizes[row.language] for row in group]
        panel.set(title=_title(task), xlabel="corpus size", ylabel=_delta_label(group[0], baseline))
        panel.set_xscale("log" if max(shown) > 10 * min(shown) else "linear")
        panel.xaxis.set_major_formatter(lambda size, _: _short(size))
        panel.xaxis.set_minor_formatter("")
        panel.margins(x=0.12)
    return figure


def size_plot(sizes: Sequence[tuple[str, int, Sequence[Contrast]]]) -> Figure:
    """From each size's name, parameters and rows.

    Sizes are evenly spaced, because ALBERTs of different depths have the same number of parameters.
    """
    from matplotlib.ticker import EngFormatter

    sizes, short = sorted(sizes, key=lambda size: size[1]), EngFormatter(places=1, sep="")
    arms, tasks = _drawn([row for *_, own in sizes for row in own])
    figure, axes = _task_panels(len(tasks), arms)
    for panel, task in zip(axes, tasks, strict=True):
        placed = [(at, row) for at, (*_, own) in enumerate(sizes) for row in by_task(own).get(task, ())]
        for index, (arm, look) in enumerate(arm_looks(arms).items()):
            curve = {at + 0.3 * aside(index, len(arms)): row for at, row in placed if row.arm == arm}
            deltas, lows, highs = _numbers(list(curve.values()))
            panel.plot(list(curve), deltas, **look)
            panel.vlines(list(curve), lows, highs, look["color"], linewidth=1)
        panel.axhline(0, **_ZERO_LINE)
        panel.set(title=_title(task), xlabel="size, and its parameters", ylabel="δ, points")
        panel.set_xticks(range(len(sizes)), [f"{name}\n{short(parameters)}" for name, parameters, _ in sizes])
        panel.margins(x=0.12)
    return figure


def _short(size: float) -> str:
    scale, suffix = next((s for s in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if size >= s[0]), (1, ""))
    return f"{size / scale:.4g}{suffix}"


def _numbers(rows: Sequence[Contrast]) -> np.ndarray:
    """The rows' δ, their intervals' low ends and their high ends, in the unit that is shown."""
    ends = [(row.delta, *(row.interval or (np.nan, np.nan))) for row in rows]
    return np.reshape(ends, (-1, 3)).T * [metric_named(row.metric).scale for row in rows]


def _is_hollow(row: Contrast) -> bool:
    return not row.is_significant


def _marks(
    panel: Axes,
    rows: Sequence[Contrast],
    look: dict[str, Any],
    places: Sequence[float],
    upright: bool,
    is_small: bool,
) -> None:
    """All of an arm's at once: a line for each would take minutes with hundreds of languages."""
    deltas, lows, highs = _numbers(rows)
    bars = panel.vlines if upright else panel.hlines
    bars(places, lows, highs, look["color"], linewidth=0.6 if is_small else 1, alpha=0.5 if is_small else 1)
    is_hollow = np.array(list(map(_is_hollow, rows)))
    look = look | {"linestyle": "none"} | ({"markersize": 2.5, "markeredgewidth": 0.5} if is_small else {})
    points = np.array([places, deltas] if upright else [deltas, places])
    panel.plot(*points[:, ~is_hollow], **look)
    panel.plot(*points[:, is_hollow], **look, **_HOLLOW)
