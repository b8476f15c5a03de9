"""Tables as LaTeX that pdfLaTeX compiles, with users' names kept as text."""

import functools
import re
import unicodedata
from collections.abc import Sequence

from xlmindic.report.page import Cell, Table
from xlmindic.text.pipeline import Pipeline

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": "$<$", ">": "$>$", "±": r"$\pm$", "δ": r"$\delta$", "ρ": r"$\rho$", "[": "{[}", "]": "{]}"}
    | {"*": "{*}", "\n": " ", "–": "--", "↓": r"$\downarrow$", "↑": r"$\uparrow$", "†": r"$\dagger$"}
)
_INDIC = re.compile("[\u0600-\u06ff\u0900-\u0dff][\u0600-\u06ff\u0900-\u0dff\u200c\u200d]*")
# LaTeX has no ring or two dots below a letter, so those are a dot.
_ACCENTS = dict(zip("\u0301\u0302\u0303\u0304\u0306\u0307\u030c\u0310", "'^~=u.vu", strict=True))
_ACCENTS |= dict(zip("\u0323\u0324\u0325\u0331\u035f", "dddbb", strict=True))
_MOST_COLUMNS, _MOST_ROWS = 14, 60  # that can still be read on one page
_MOST_WAITING = 10  # LaTeX holds only so many floats


def latex(table: Table, label: str, named_columns: int) -> str:
    """One too large for a page goes on in further tables, which repeat the columns that name the rows."""
    names, values = range(named_columns), range(named_columns, len(table.columns))
    parts = [
        [[row[at] for at in (*names, *values[left:][:_MOST_COLUMNS])] for row in (table.columns, *rows)]
        for left in range(0, len(values), _MOST_COLUMNS)
        for rows in (table.rows[top : top + _MOST_ROWS] for top in range(0, len(table.rows), _MOST_ROWS))
    ]
    lines = [r"% Needs \usepackage{booktabs,adjustbox}"]
    for number, rows in enumerate(parts):
        caption = rf"Table~\ref{{tab:{label}}}, continued." if number else _escaped(table.caption)
        lines += [r"\clearpage"] * (number % _MOST_WAITING == _MOST_WAITING - 1)
        lines += _float(rows, named_columns, caption, f"{label}-{number + 1}" if number else label)
    return "\n".join([*lines, ""])


def _float(rows: Sequence[Sequence[str]], named_columns: int, caption: str, label: str) -> list[str]:
    header, *rest = rows
    body = []
    for previous, row in zip([None, *rest], rest, strict=False):
        repeats = previous is not None and previous[0] == row[0]
        body += [_line(["", *row[1:]])] if repeats else [r"\midrule", _line(row)]
    return [
        r"\begin{table*}",
        r"\centering",
        r"\begin{adjustbox}{max width=\textwidth, max totalheight=0.85\textheight}",
        rf"\begin{{tabular}}{{{'l' * named_columns}{'r' * (len(header) - named_columns)}}}",
        r"\toprule",
        _line(header),
        *body,
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{adjustbox}",
        rf"\caption{{{caption}}}",
        rf"\label{{tab:{label}}}",
        r"\end{table*}",
    ]


def _line(cells: Sequence[str]) -> str:
    return " & ".join(map(_cell, cells)) + r" \\"


def _cell(cell: str) -> str:
    text = re.sub(r"(?<![\w.-])-(?=\d)", "$-$", _escaped(cell))
    if not isinstance(cell, Cell):
        return text
    return (rf"\textbf{{{text}}}" if cell.is_best else text) + r"\rlap{$^\dagger$}" * cell.is_significant


def _escaped(text: str) -> str:
    return _INDIC.sub(lambda word: _romanised(word[0]), text.translate(_ESCAPES))


@functools.cache  # a name is in many cells
def _romanised(word: str) -> str:
    """In ISO 15919's letters, as pdfLaTeX has no Indic scripts."""
    letters: list[str] = []
    to_ascii = Pipeline(["ascii"])
    for character in unicodedata.normalize("NFD", Pipeline(["iso15919", "arabic"])(word)):
        if letters and character in _ACCENTS:
            letters[-1] = rf"\{_ACCENTS[character]}{{{letters[-1]}}}"
        else:
            letters.append(to_ascii(character).translate(_ESCAPES))
    return "".join(letters)
