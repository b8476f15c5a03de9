import bz2
import csv
import gzip
import io
import lzma

import openpyxl
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import write_bytes
from xlmindic.data import tables
from xlmindic.data.tables import read_table

ROWS = [["a", 'उसने कहा, "हाँ"; ठीक'], ["b", '"Begins with a mark'], ["c", 'ends with one"'], ["d", "plain"]]


def cells_of(table):
    return list(table.by_line().values())


def read(content):
    write_bytes("memory://tables/table.csv", content if isinstance(content, bytes) else content.encode())
    return read_table("memory://tables/table.csv", lambda cells: "text" in map(str.lower, cells))


def saved(rows, **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize("separator", "\t,;|")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_a_table_saved_by_a_spreadsheet_reads_the_same(separator, quoting):
    rows = [["My data", "", ""], [], ["Label", "Text", ""], ["", "", ""], *([*row, ""] for row in ROWS)]
    table = read("\ufeff" + saved(rows, delimiter=separator, quoting=quoting))
    assert (table.header, cells_of(table), list(table.by_line())) == (["Label", "Text"], ROWS, [5, 6, 7, 8])


@pytest.mark.parametrize("rows", [ROWS, ROWS[1:], [["a", '"All of it."'], ["b", "one, two"]]])
def test_quotation_marks_in_a_plain_tsv_are_text(rows):
    assert cells_of(read("\n".join(map("\t".join, [["label", "text"], *rows])))) == rows


def test_a_tsv_may_quote_commas_and_line_breaks():
    assert cells_of(read('label\ttext\na\t"one, two"\nb\tthree')) == [["a", "one, two"], ["b", "three"]]
    table = read('label\ttext\na\t"one\r\ntwo"\nb\tthree')
    assert (cells_of(table), list(table.by_line())) == ([["a", "one\ntwo"], ["b", "three"]], [2, 4])


def test_repeated_headers_are_left_out_and_short_rows_padded():
    table = read("text,label\nx,a\nText,Label\ny")
    assert cells_of(table) == [["x", "a"], ["y", ""]]


@pytest.mark.parametrize("separator", "\t,;")
def test_with_no_header_the_rows_show_the_separator(separator):
    write_bytes("memory://tables/rows.txt", saved(ROWS, delimiter=separator).encode())
    grid = tables.read_rows("memory://tables/rows.txt", lambda cells: False)
    assert ([cells for _, cells in grid.rows], grid.has_header) == (ROWS, False)


@pytest.mark.parametrize("separator", "\t,;")
@given(st.lists(st.sampled_from(['"क', 'ख"', "ग", "घ ङ"]), max_size=8), st.booleans())
def test_stray_quotation_marks_never_join_rows(separator, texts, label_first):
    rows = [["text", "label"], *([text, "a"] for text in ["च", "छ", "ज", *texts])]
    rows = [row[::-1] for row in rows] if label_first else rows
    try:
        assert cells_of(read("\n".join(map(separator.join, rows)))) == rows[1:]
    except XlmindicError as error:
        assert separator != "\t" and "quotation mark" in str(error)


def test_a_cell_of_several_lines_may_hold_the_separator():
    rows = [["a", f"\nशीर्षक {number},और"] for number in range(4)]
    assert cells_of(read(saved([["label", "text"], *rows]))) == [
        [label, text.strip()] for label, text in rows
    ]


def test_excels_unicode_text_is_read():
    assert cells_of(read(saved([["label", "text"], *ROWS], delimiter="\t").encode("utf-16"))) == ROWS


def test_a_workbook_gives_the_sheet_that_has_the_header(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
    book.active.append(["About this data"])
    for row in (["My data"], [], ["label", "text", "note"], [1.0, "एक\nदो"], ["#N/A", 0.5, "x"]):
        (book["rows"] if "rows" in book else book.create_sheet("rows")).append(row)
    book.save(path)
    table = read_table(path, lambda cells: "text" in cells)
    assert (
        cells_of(table),
        list(table.by_line()),
        {line for line, cells in table.rows if len(cells) < len(table.header)},
    ) == (
        [["1", "एक\nदो", ""], ["#N/A", "0.5", "x"]],
        [4, 5],
        set(),
    )

    copy = book.copy_worksheet(book["rows"])
    book.save(path)
    with pytest.raises(XlmindicError, match=r"'rows', 'rows Copy'\. Hide all but one"):
        read_table(path, lambda cells: "text" in cells)
    copy.sheet_state = "hidden"
    book.save(path)
    assert read_table(path, lambda cells: "text" in cells) == table

    path.write_bytes(path.read_bytes()[:-99])
    with pytest.raises(XlmindicError, match="cannot be read as a workbook"):
        read_table(path, bool)


@pytest.mark.parametrize(
    ("suffix", "pack"),
    [("gz", gzip.compress), ("bz2", bz2.compress), ("xz", lzma.compress), ("zst", zstandard.compress)],
)
def test_a_compressed_file_is_read_whole_or_refused(tmp_path, monkeypatch, suffix, pack):
    path, text = tmp_path / f"table.csv.{suffix}", "एक,दो\n" * 999
    path.write_bytes(pack(text.encode())[:-5])
    with pytest.raises(XlmindicError, match="damaged or cut short"):
        tables.read_text(path)
    path.write_bytes(pack(text.encode()))
    assert tables.read_text(path) == text
    monkeypatch.setattr(tables, "MAX_BYTES", 999)
    with pytest.raises(XlmindicError, match="limit"):
        tables.read_text(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('label,text\na,"open\nb,more', "line 2: a quotation mark"),
        ("label,text\na,one,two", "line 2: 3 cells"),
        ("a,b\nc,d", "no header line"),
        (" \n", "is empty"),
        ("label,text\na,é".encode("cp1252"), "UTF-8"),
    ],
)
def test_a_bad_file_gets_a_message(content, message):
    with pytest.raises(XlmindicError, match=message):
        read(content)


def test_a_file_over_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(tables, "MAX_BYTES", 4)
    with pytest.raises(XlmindicError, match="limit"):
        read("label,text")


cells = st.text('कखa ",;\n\u2028', min_size=1, max_size=8).map(str.strip).filter(bool)
# Lines of a cell that are like whole rows cannot be told from rows between two stray marks.
cells = cells.filter(lambda cell: "\n" not in cell or not {*",;"} & {*cell})


@given(st.lists(st.lists(cells, min_size=2, max_size=2), max_size=5), st.sampled_from(",;"))
def test_any_csv_comes_back(rows, separator):
    assert cells_of(read(saved([["label", "text"], *rows], delimiter=separator))) == rows


def test_a_long_cell_is_read_and_csvs_limit_is_put_back():
    before = csv.field_size_limit()
    rows = [["sport", "a, b" * 50_000]]
    assert cells_of(read(saved([["label", "text"], *rows]))) == rows
    assert csv.field_size_limit() == before
