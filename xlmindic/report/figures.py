"""The look that all figures share, and their limits.

They are print-sized however much there is to show, and readable by colour-blind readers. Throughout report/,
matplotlib is imported by the functions that draw, so that a command which only prints does not wait for it.
"""

from __future__ import annotations

import contextlib
import math
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's palette. Markers and dashes repeat what colour says, and take over past eight series.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
# From Paul Tol's muted palette, so that a language is not taken for an arm.
_LANGUAGE_COLOURS = ("#332288", "#999933", "#882255", "#44AA99", "#AA4499", "#117733", "#DDCC77", "#663300")
_MARKERS = "os^DvP*X<>h"
_DASHES = ("-", "--", "-.", ":")
MOST_SERIES = len(_COLOURS)  # arms or models in one figure
MOST_NAMED = 40  # languages along one axis
T = TypeVar("T")
_PAGE_ARMS: ContextVar[Sequence[str]] = ContextVar("arms", default=())


def series(index: int, colours: Sequence[str] = _COLOURS) -> dict[str, Any]:
    """Keyword arguments of `plot` for the index-th arm."""
    return {
        "color": colours[index % len(colours)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "linestyle": _DASHES[index // len(_COLOURS) % len(_DASHES)],
    }


def language_look(index: int) -> dict[str, Any]:
    return series(index, _LANGUAGE_COLOURS)


@contextlib.contextmanager
def arms_in_order(arms: Sequence[str]) -> Iterator[None]:
    """While a page is drawn, an arm has one look, whichever of the others a figure has."""
    token = _PAGE_ARMS.set(arms)
    try:
        yield
    finally:
        _PAGE_ARMS.reset(token)


def arm_looks(arms: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Keyword arguments of `plot` for each of a figure's arms or models, by name."""
    names = list(arms)
    order = list(dict.fromkeys([*_PAGE_ARMS.get(), *names]))
    return {arm: series(order.index(arm)) for arm in names}


def panels(
    count: int, columns: int, size: tuple[float, float], share_x: bool = False, share_y: bool = False
) -> tuple[Figure, list[Axes]]:
    """A grid of `count` panels, each `size` inches."""
    from matplotlib.figure import Figure

    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, sharex=share_x, sharey=share_y, squeeze=False).flat)
    for index in range(count, len(axes)):
        axes[index].remove()
        axes[index - columns].tick_params(labelbottom=True)
    return figure, axes[:count]


def legend(figure: Figure, looks: Sequence[tuple[str, Mapping[str, Any]]]) -> None:
    """Below the panels: each name beside a line with these keyword arguments."""
    from matplotlib.lines import Line2D

    names = [textwrap.fill(name, 60) for name, _ in looks]
    lines = [Line2D([], [], **look) for _, look in looks]
    widest = 0.65 + 0.07 * max(len(name[:60]) for name in names)  # inches
    columns = max(int(figure.get_figwidth() / widest), 1)
    figure.legend(lines, names, loc="outside lower center", ncols=min(len(looks), columns))


def name_rows(panel: Axes, names: Sequence[str]) -> None:
    """From the top down, each with a slot that is 1 high."""
    panel.set_yticks(range(len(names)), names)
    panel.set_ylim(len(names) - 0.5, -0.5)


def aside(index: int, count: int) -> float:
    """Where the index-th of `count` marks stands in a slot that is 1 wide, from its middle."""
    return (index + 0.5) / count - 0.5


def spread(ordered: Sequence[T], most: int) -> list[T]:
    """All of them, or this many at even steps from the first to the last."""
    if len(ordered) <= most:
        return list(ordered)
    return [ordered[round(step * (len(ordered) - 1) / (most - 1))] for step in range(most)]


def only_first(most: int, count: int, things: str) -> str:
    """For the end of a caption."""
    return f" Only the first {most} of the {count:,} {things} are drawn." if count > most else ""
