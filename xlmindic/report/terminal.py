"""A report's text and tables, on standard output."""

from collections.abc import Iterable, Sequence

from rich import box, table
from rich.console import Console

from xlmindic.core.progress import warn
from xlmindic.report.page import Block, Fold, Paragraph, Table

_MOST_ROWS, _ROWS_OF_A_CUT = 100, 20


def print_blocks(blocks: Iterable[Block]) -> None:
    for block in blocks:
        if isinstance(block, Table):
            print_table(block.caption, block.columns, block.rows)
        elif isinstance(block, Paragraph):
            print(block.text)
        elif isinstance(block, Fold):
            print_blocks(block.paragraphs)


def shortened(whole: Table, where: str) -> Table:
    """Its first rows, so that the answer does not scroll away. `where` is the file that has them all."""
    return whole if len(whole.rows) <= _MOST_ROWS else whole.cut(_ROWS_OF_A_CUT, where)


def without_warnings(blocks: Iterable[Block]) -> list[Block]:
    """Sends the warnings to standard error, and gives the other blocks."""
    others = []
    for block in blocks:
        if isinstance(block, Paragraph) and block.style == "warning":
            warn(block.text)
        else:
            others.append(block)
    return others


def print_table(title: str, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    drawn = table.Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, column in enumerate(columns):
        drawn.add_column(column, justify="right" if index else "left", no_wrap=True)
    for row in rows:
        drawn.add_row(*row)
    # Wider than any terminal, because a narrow console would cut digits off.
    console = Console(markup=False, emoji=False, highlight=False, width=10_000)
    console.print(title, style="bold")
    console.print(drawn)
    console.print()
