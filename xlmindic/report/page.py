"""One self-contained HTML page, built from sections of text, tables and figures."""

import base64
import dataclasses
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from upath import UPath

from xlmindic.core.files import AnyPath, as_path, csv_text, write_bytes, write_text
from xlmindic.core.progress import track
from xlmindic.report.figures import arms_in_order
from xlmindic.report.fonts import make_legible

if TYPE_CHECKING:
    import matplotlib.figure

_MATPLOTLIB_SETTINGS: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # a user's name with $ in it stays text
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts, which are the default
}
_FORMATS = ("pdf", "png")
_MOST_UNFOLDED, _MOST_ROWS = 50, 1000


@dataclass(frozen=True)
class Paragraph:
    text: str
    style: str = "plain"  # or "lead", "note", "warning"


class Cell(str):
    """Its text has all that it says. A page sets `main` large, and the rest small."""

    main = detail = marks = ""
    is_best = is_significant = False


@dataclass(frozen=True)
class Table:
    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    folded: bool = False  # a long table opens on a click
    style: str = ""  # or "prose", whose cells wrap; "answer" or "answer narrow", whose cells may be `Cell`s

    def cut(self, rows: int, where: str) -> "Table":
        caption = f"{self.caption}. The first {rows:,} of {len(self.rows):,} rows; {where} has them all"
        return Table(caption, self.columns, self.rows[:rows], style=self.style)


@dataclass(frozen=True)
class Figure:
    name: str  # of the PDF and PNG files beside the page
    caption: str
    draw: Callable[[], "matplotlib.figure.Figure"]  # called when the page is written, under our settings


@dataclass(frozen=True)
class Widget:
    """An interactive part: a template in `templates/`, which sees `data`."""

    template: str
    data: Any


@dataclass(frozen=True)
class Fold:
    """One line, which opens on a click to show its paragraphs."""

    title: str
    paragraphs: Sequence[Paragraph]
    style: str = "note"  # or "warning"


Block = Paragraph | Table | Figure | Widget | Fold


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


def write_page(
    path: AnyPath, title: str, sections: Sequence[Section], arms: Sequence[str] = ()
) -> list[UPath]:
    """Write the page. Returns the files beside it: figures as PDF and PNG, and tables too long for it.

    The first section is the answer, and the others are folded. `arms` take the colours in their order.
    """
    import jinja2

    folder, images = as_path(path).parent, {}
    figures = [block for section in sections for block in section.blocks if isinstance(block, Figure)]
    if figures:
        with track("Drawing", len(figures), "figures") as advance, arms_in_order(arms):
            for figure in figures:
                images[figure.name] = _save(figure, folder)
                advance()
    long_tables: dict[str, str] = {}
    sections = [
        Section(each.title, [_bounded(block, long_tables) for block in each.blocks]) for each in sections
    ]
    for name, text in long_tables.items():
        write_text(folder / name, text)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("xlmindic.report"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.filters["kind"] = lambda block: type(block).__name__
    page = templates.get_template("page.html").render(title=title, sections=sections, images=images)
    write_text(path, page)
    return [
        folder / name
        for name in (*long_tables, *(f"{name}.{suffix}" for name in images for suffix in _FORMATS))
    ]


def remove_figure(folder: AnyPath, name: str) -> None:
    for suffix in _FORMATS:
        (as_path(folder) / f"{name}.{suffix}").unlink(missing_ok=True)


def _bounded(block: Block, files: dict[str, str]) -> Block:
    """A long table is folded. A very long one is cut as well, and added whole to `files`."""
    if not isinstance(block, Table) or len(block.rows) <= _MOST_UNFOLDED:
        return block
    if len(block.rows) > _MOST_ROWS:
        places = [str(place) for place in range(len(block.columns))]  # two columns may share a name
        rows = (dict(zip(places, row, strict=True)) for row in (block.columns, *block.rows))
        files[name := f"tables/long-{len(files) + 1}.csv"] = csv_text(places, rows).partition("\n")[2]
        block = block.cut(_MOST_ROWS, name)
    return dataclasses.replace(block, folded=True)


def _save(figure: Figure, folder: AnyPath) -> str:
    import matplotlib

    with matplotlib.rc_context(_MATPLOTLIB_SETTINGS):
        drawing = figure.draw()
        make_legible(drawing)
        # Left to its engine, a figure is laid out again, and drawn twice, for each format.
        if engine := drawing.get_layout_engine():
            engine.execute(drawing)
            drawing.set_layout_engine(None)
        for suffix in _FORMATS:
            content = io.BytesIO()
            drawing.savefig(content, format=suffix, dpi=150)
            write_bytes(as_path(folder) / f"{figure.name}.{suffix}", content.getvalue())
    return base64.b64encode(content.getvalue()).decode()
