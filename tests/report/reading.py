"""A report read back from its HTML, and held against what is expected of it."""

import html
import re

import numpy as np

NUMBER = re.compile(r"(?<![\w.])[+-]?\d+(?:,\d{3})*(?:\.(\d+))?(?:e([+-]\d+))?")
# Sentences that hold only the method's own constants.
CONSTANTS = r"95% interval|is below 0\.05|Layer 0 is|gives them 0|at 1, they|1 is fully separate, 0\.5"
CONSTANTS += r"|pca-1(-flat)?\.pdf"


def text_of(markup):
    return html.unescape(re.sub(r"<[^>]*>", "", markup)).strip()


def read_page(path):
    """Each table's rows by its caption, from the header down; and the paragraphs and figures' captions."""
    page = re.sub(r"<script>.*?</script>|<sup>.*?</sup>", "", path.read_text("utf-8"), flags=re.DOTALL)
    tables = {}
    for _, caption, body in re.findall(r"<(caption|summary)>(.*?)</\1>(.*?)</table>", page, re.DOTALL):
        rows = re.findall(r"<tr>(.*?)</tr>", body)
        tables[text_of(caption)] = [
            list(map(text_of, re.findall(r"<t[dh]>(.*?)</t[dh]>", row))) for row in rows
        ]
    assert len(tables) == page.count("<table>")
    return tables, [text_of(text) for _, text in re.findall(r"<(p|figcaption)\b[^>]*>(.*?)</\1>", page)]


def assert_shows(text, expected, where):
    """`expected` is the text itself, or its numbers, each of which it must give to its last digit."""
    if isinstance(expected, str):
        assert text == expected, where
        return
    found, expected = list(NUMBER.finditer(text)), np.atleast_1d(expected)
    assert len(found) == len(expected), (where, text, expected)
    for match, value in zip(found, expected, strict=True):
        step = 10.0 ** (int(match[2] or 0) - len(match[1] or ""))
        assert abs(float(match[0].replace(",", "")) - value) <= 0.505 * step, (where, text, expected)


def assert_table(found, expected, caption=""):
    """`expected` has a dict for each row, with every column. Rows are matched in order."""
    header, *rows = found
    assert len(rows) == len(expected), caption
    for row, wanted in zip(rows, expected, strict=True):
        # A key may go on after "#", where two columns have one name.
        assert header == [key.partition("#")[0] for key in wanted], caption
        for cell, (column, value) in zip(row, wanted.items(), strict=True):
            assert_shows(cell, value, (caption, row[0], column))


def assert_page(path, tables, sentences):
    """Fails on any table, column or number of the page that is not expected.

    `sentences` has the numbers of each paragraph, by some words that only it holds.
    """
    found, paragraphs = read_page(path)
    assert sorted(found) == sorted(tables)
    for caption, rows in found.items():
        assert_table(rows, tables[caption], caption)
    for words, numbers in sentences.items():
        [paragraph] = [each for each in paragraphs if words in each]
        assert_shows(re.sub(CONSTANTS, "", paragraph), numbers, words)
        paragraphs.remove(paragraph)
    assert [each for each in paragraphs if NUMBER.search(re.sub(CONSTANTS, "", each))] == []
