"""Geometry's figures: metrics by layer, the languages' ranking, heat maps and principal components."""

from __future__ import annotations

import itertools
import math
import textwrap
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from xlmindic.core.groups import group_by
from xlmindic.core.languages import find_language
from xlmindic.geometry import equality
from xlmindic.geometry.result import Geometry
from xlmindic.report.figures import MOST_NAMED, arm_looks, aside, language_look, legend, panels, spread
from xlmindic.report.page import Widget

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.collections import QuadMesh
    from matplotlib.colors import Normalize
    from matplotlib.figure import Figure

METRIC_NAMES = {
    "retrieval": "Retrieval",
    "cka_debiased": "Debiased CKA",
    "cosine_centred": "Centred cosine",
    "cka": "CKA",
    "cosine": "Cosine",
    "gamma": "Γ",
    "phi": "Φ",
    "anisotropy": "Anisotropy",
}
_TITLE_WIDTH = 34  # characters over a panel
_OVERVIEW = ("retrieval", "cka_debiased", "cosine_centred", "anisotropy", "gamma", "phi")
_MOST_WITH_NUMBERS, _MOST_TICKS = 20, 60  # languages of a heat map
_MOST_IN_FULL, _SAMPLED = 24, 12  # languages with a line, a row of panels or a cloud each
_PADDING = 0.1  # round each small panel, as a share of its cell
_CLOUD: dict[str, Any] = {"linestyle": "none", "markersize": 2.2, "markeredgewidth": 0, "alpha": 0.7}


def sampled(model: Geometry, codes: Collection[str] = ()) -> list[str]:
    """These languages or all, by family. Of many, a few from the best aligned to the worst."""
    ranked = [code for code in equality.ranking(model) if code in codes or not codes]
    return equality.family_order(ranked if len(ranked) <= _MOST_IN_FULL else spread(ranked, _SAMPLED))


def overview(models: Sequence[Geometry]) -> Figure:
    figure, axes = panels(len(_OVERVIEW), 3, (2.7, 2.2), share_x=True)
    for panel, metric in zip(axes, _OVERVIEW, strict=True):
        for model, look in _with_looks(models):
            means = [equality.overall(model, metric, at) for at in range(len(model.layers))]
            colour = look["color"]
            panel.plot(model.layers, [mean.value for mean in means], **_line(model, look))
            low, high = np.array([mean.interval() for mean in means]).T
            panel.fill_between(model.layers, low, high, color=colour, alpha=0.2, linewidth=0)
            if metric != "anisotropy":
                panel.plot(model.layers, [mean.chance for mean in means], ":", color=colour, linewidth=1)
        panel.set_title(METRIC_NAMES[metric])
        panel.ticklabel_format(axis="y", useOffset=False)
    _label_layers(axes[-3:])
    _model_legend(figure, models, chance={"color": "grey", "linestyle": ":"})
    return figure


def _with_looks(models: Sequence[Geometry]) -> list[tuple[Geometry, dict[str, Any]]]:
    looks = arm_looks(model.name for model in models)
    return [(model, looks[model.name]) for model in models]


def _line(model: Geometry, look: dict[str, Any]) -> dict[str, Any]:
    return look | {"markersize": 3, "markevery": math.ceil(len(model.layers) / 16)}


def cka_by_language(models: Sequence[Geometry]) -> Figure:
    """A row for each model. Languages that are not named are grey."""
    figure, axes = panels(2 * len(models), 2, (3.5, 2.3 + 0.7 / len(models)), True, True)
    named = sampled(models[0])
    names = ("cka", "cka_debiased")
    for panel, (model, metric) in zip(axes, itertools.product(models, names), strict=True):
        if others := [
            equality.by_layer(model, metric, code) for code in model.languages if code not in named
        ]:
            marker = "_" * (len(model.layers) == 1)
            panel.plot(model.layers, np.transpose(others), color="#D0D0D0", linewidth=0.5, marker=marker)
        for index, code in enumerate(named):
            look = _line(model, language_look(index))
            panel.plot(model.layers, equality.by_layer(model, metric, code), linewidth=1, **look)
        panel.set(title=textwrap.fill(model.name, _TITLE_WIDTH), ylabel=METRIC_NAMES[metric])
    _label_layers(axes[-2:])
    legend(figure, [(code, language_look(index) | {"markersize": 3}) for index, code in enumerate(named)])
    return figure


def cka_by_pair(models: Sequence[Geometry]) -> Figure:
    """A grid of small panels, drawn in one set of axes: hundreds of real ones would take minutes."""
    from matplotlib.collections import LineCollection

    codes = sampled(models[0])
    side = max(4.5, 0.6 * len(codes))
    figure, (panel,) = panels(1, 1, (side, side + 0.2 + 0.2 * len(models)))
    cells = list(itertools.permutations(range(len(codes)), 2))
    deepest = max(model.layers[-1] for model in models) or 1
    top = _highest_cka(models)
    frames = [_in_cell(cell, [0, 0, 1, 1, 0], [0, 1, 1, 0, 0]) for cell in cells]
    middles = [_in_cell(cell, [0, 1], [0.5, 0.5]) for cell in cells]
    panel.add_collection(LineCollection(frames + middles, colors="#D0D0D0", linewidths=0.5))
    for model, look in _with_looks(models):
        curves = []
        for cell in cells:
            a, b = (model.languages.index(codes[place]) for place in cell)
            values = model.measures["cka" if cell[0] > cell[1] else "cka_debiased"].value[:, a, b]
            curves.append(_in_cell(cell, np.divide(model.layers, deepest), (values / top).clip(-_PADDING)))
        points = np.concatenate([np.vstack([curve, [np.nan, np.nan]]) for curve in curves])
        panel.plot(*points.T, linewidth=0.9, markersize=1.5, **look)
    centres = np.arange(len(codes)) + 0.5
    for centre, code in zip(centres, codes, strict=True):
        panel.text(
            centre, centre, code, ha="center", va="center", weight="bold", size=9 if len(code) < 5 else 7
        )
    panel.set(xlim=(0, len(codes)), ylim=(len(codes), 0))
    edges = [at + inside for at in range(len(codes)) for inside in (_PADDING, 1 - _PADDING)]
    panel.set_xticks(edges, ["0", str(deepest)] * len(codes))
    panel.set_yticks(edges, [f"{top:g}", "0"] * len(codes))
    panel.tick_params(labelsize=5.5, length=0, pad=1)
    panel.set(xlabel=f"Each panel: layers 0 to {deepest}", ylabel=f"Each panel: 0 to {top:g}")
    panel.set_title("CKA below the diagonal, debiased CKA above")
    panel.spines[:].set_visible(False)
    _model_legend(figure, models)
    return figure


def _highest_cka(models: Sequence[Geometry]) -> float:
    """Rounded up to a tenth."""
    others = ~np.eye(len(models[0].languages), dtype=bool)
    values = np.concatenate([model.measures["cka"].value[:, others] for model in models])
    return float(np.clip(np.ceil(10 * np.nan_to_num(values).max()), 1, 10)) / 10


def _in_cell(cell: tuple[int, ...], x: Sequence[float] | np.ndarray, y: Sequence[float]) -> np.ndarray:
    inside = _PADDING + (1 - 2 * _PADDING) * np.column_stack([x, 1 - np.asarray(y)])
    return inside + cell[::-1]


def ranking(models: Sequence[Geometry]) -> Figure:
    codes = spread(equality.ranking(models[0]), MOST_NAMED)
    height = 1.1 + min(len(codes) * (0.14 + 0.05 * len(models)), 12)
    figure, axes = panels(2, 2, (3.7, height), share_y=True)
    for panel, metric in zip(axes, ("retrieval", "cka_debiased"), strict=True):
        for index, (model, look) in enumerate(_with_looks(models)):
            means = equality.with_the_rest(model, metric, equality.lead(model), codes)
            rows = np.arange(len(codes)) + 0.6 * aside(index, len(models))
            style: dict[str, Any] = look | {"linestyle": "none"}
            low, high = np.array([mean.interval() for mean in means]).T
            panel.hlines(rows, low, high, colors=style["color"], linewidth=1)
            panel.plot([mean.value for mean in means], rows, markersize=4, **style)
        panel.set_xlabel(f"{METRIC_NAMES[metric]} with the rest")
        panel.set_yticks(range(len(codes)), [f"{find_language(code).name} ({code})" for code in codes])
        panel.grid(axis="y", color="#E6E6E6")
    axes[0].set_ylim(len(codes) - 0.5, -0.5)
    _model_legend(figure, models)
    return figure


def _label_layers(axes: Sequence[Axes]) -> None:
    from matplotlib.ticker import MaxNLocator

    for panel in axes:
        panel.set_xlabel("Layer")
        panel.xaxis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1))


def _model_legend(figure: Figure, models: Sequence[Geometry], **extra: dict[str, Any]) -> None:
    looks = [(model.name, look | {"markersize": 4}) for model, look in _with_looks(models)]
    legend(figure, [*looks, *extra.items()])


def heat_map(models: Sequence[Geometry], metric: str, places: Sequence[int]) -> Figure:
    """Each model at its place in `layers`, on one colour scale."""
    from matplotlib.colors import Normalize

    codes = equality.family_order(models[0].languages)
    order = [models[0].languages.index(code) for code in codes]
    grids = np.array([model.measures[metric].value[at] for model, at in zip(models, places, strict=True)])
    grids = np.ma.masked_invalid(grids[:, order][:, :, order] + np.where(np.eye(len(codes)), np.nan, 0))
    low, high = (grids.min(), grids.max()) if grids.count() else (0, 1)
    scale = Normalize(min(low, high - 0.01), high)
    side = max(3.2, 1 + len(codes) * (0.26 if len(codes) <= _MOST_WITH_NUMBERS else 0.14))
    side = side if len(codes) <= _MOST_TICKS else 5.5
    columns = 3 if side < 4 and len(models) != 4 else 2
    figure, axes = panels(len(models), columns, (side + 0.7 / min(columns, len(models)), side + 0.3))
    for panel, grid, model, at in zip(axes, grids, models, places, strict=True):
        mesh = _draw_grid(panel, grid, codes, scale)
        panel.set_title(f"{textwrap.fill(model.name, int(side * 11))}\nlayer {model.layers[at]}")
    figure.colorbar(mesh, ax=axes, shrink=0.7, aspect=30).ax.set_title(METRIC_NAMES[metric], size=9)
    return figure


def _draw_grid(panel: Axes, grid: np.ma.MaskedArray, codes: Sequence[str], scale: Normalize) -> QuadMesh:
    edges = np.arange(len(codes) + 1) - 0.5
    is_dense = len(codes) > _MOST_TICKS
    mesh = panel.pcolormesh(edges, edges, grid, norm=scale, cmap="viridis", rasterized=is_dense)
    panel.set_ylim(edges[-1], edges[0])
    families = [find_language(code).family for code in codes]
    ticks = _family_ticks(families) if is_dense else dict(enumerate(codes))
    crowded = len(codes) > _MOST_WITH_NUMBERS or max(map(len, codes)) > 3
    panel.set_xticks(list(ticks), ticks.values(), rotation=90 if crowded else 0)
    panel.set_yticks(list(ticks), ticks.values())
    panel.tick_params(length=0)
    panel.spines[:].set_visible(False)
    pairs = enumerate(itertools.pairwise(families))
    borders = [at + 0.5 for at, (a, b) in pairs if a != b or (a is None and not is_dense)]
    for draw_lines in (panel.hlines, panel.vlines):
        draw_lines(borders, edges[0], edges[-1], colors="white", linewidth=0.5 if is_dense else 2)
    if len(codes) <= _MOST_WITH_NUMBERS:
        _write_numbers(panel, grid, scale)
    return mesh


def _family_ticks(families: Sequence[str | None]) -> dict[Any, str]:
    """At the middle of each family that has room for its name."""
    places = group_by(range(len(families)), lambda at: families[at] or "others")
    return {np.mean(own): name for name, own in places.items() if len(own) >= len(families) / 35}


def _write_numbers(panel: Axes, grid: np.ma.MaskedArray, scale: Normalize) -> None:
    digits = 3 if grid.count() and np.ma.ptp(grid) < 0.05 else 2
    size = 7 if len(grid) <= 7 else 6 if digits == 2 else 5
    for row, column in zip(*np.nonzero(~np.ma.getmaskarray(grid)), strict=True):
        value = grid[row, column]
        text = f"{value:z.{digits}f}" if abs(value) < 10 else f"{value:.0f}"
        colour = "white" if scale(value) < 0.55 else "black"
        panel.text(column, row, text, ha="center", va="center", size=size, color=colour, in_layout=False)


def pca_figure(models: Sequence[Geometry], group: int) -> Figure:
    from matplotlib.figure import Figure

    columns = min(len(models), 3)
    rows = math.ceil(len(models) / columns)
    figure = Figure(figsize=(max(3.7 * columns, 5), 3.6 * rows + 0.5), layout="constrained")
    codes = sampled(models[0], models[0].projections[group].points)
    for index, model in enumerate(models):
        panel = figure.add_subplot(rows, columns, index + 1, projection="3d")
        projection = model.projections[group]
        for place, code in enumerate(codes):
            panel.plot(*np.transpose(projection.points[code]), **language_look(place) | _CLOUD)
        for number, (axis, share) in enumerate(zip("xyz", projection.shares, strict=True), 1):
            getattr(panel, f"set_{axis}label")(f"PC{number} ({share:.0%})", labelpad=-2)
        panel.locator_params(nbins=4)
        panel.tick_params(labelsize=7, pad=-2)
        panel.set_box_aspect(None, zoom=0.88)
        panel.set_title(f"{textwrap.fill(model.name, _TITLE_WIDTH)}\nlayer {model.layers[-1]}")
    _cloud_legend(figure, codes)
    return figure


def flat_pca_figure(models: Sequence[Geometry], group: int) -> Figure:
    """A row for each model, and a panel for each pair of components."""
    pairs = list(itertools.combinations(range(3), 2))
    figure, axes = panels(len(pairs) * len(models), len(pairs), (2.8, 2.6 + 0.4 / len(models)))
    codes = sampled(models[0], models[0].projections[group].points)
    for panel, (model, pair) in zip(axes, itertools.product(models, pairs), strict=True):
        projection = model.projections[group]
        for place, code in enumerate(codes):
            panel.plot(*np.transpose(projection.points[code])[list(pair)], **language_look(place) | _CLOUD)
        across, up = (f"PC{at + 1} ({projection.shares[at]:.0%})" for at in pair)
        panel.set(xlabel=across, ylabel=up, title=textwrap.fill(model.name, _TITLE_WIDTH))
    _cloud_legend(figure, codes)
    return figure


def _cloud_legend(figure: Figure, codes: Sequence[str]) -> None:
    legend(figure, [(code, language_look(place) | {"linestyle": "none"}) for place, code in enumerate(codes)])


def pca_widget(models: Sequence[Geometry], group: int) -> Widget:
    codes = sampled(models[0], models[0].projections[group].points)
    views = []
    for model in models:
        points = model.projections[group].points
        reach = max(np.linalg.norm(points[code], axis=1).max() for code in codes) or 1
        clouds = [np.rint(np.divide(points[code], reach) * 1000).astype(int).tolist() for code in codes]
        views.append({"title": f"{model.name}, layer {model.layers[-1]}", "clouds": clouds})
    languages = [{"code": code, "colour": language_look(index)["color"]} for index, code in enumerate(codes)]
    return Widget("pca.html", {"languages": languages, "views": views})
