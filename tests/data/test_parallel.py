import csv
import io
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import write_text
from xlmindic.data.parallel import Parallel, read_parallel

SENTENCES = {
    "en": ['"Go home, he said.', 'She said "no".', "One; two\u2028three"],
    "hi": ["घर जाओ।", 'उसने कहा, नहीं"', "एक, दो"],
}
CLEAN = Parallel(SENTENCES)
ROWS = list(zip(*SENTENCES.values(), strict=True))


def spreadsheet(rows, separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(rows)
    return text.getvalue()


def plain_tsv(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def saved(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_bytes(text.encode())
    return folder


def lines(code, end="\n"):
    return end.join(SENTENCES[code]) + end


@pytest.mark.parametrize(
    "text",
    [
        plain_tsv([("en", "hi"), *ROWS]),
        "\ufeff" + plain_tsv([("eng_Latn", "HIN"), *ROWS]).replace("\n", "\r\n"),
        spreadsheet([("en", "hi"), *ROWS], "\t"),
        spreadsheet([("My sentences",), (), (" English", "Hindi "), *ROWS, ("", "")], ";"),
        spreadsheet([("sentence_hin_Deva", "sentence_eng_Latn"), *(row[::-1] for row in ROWS)]),
        spreadsheet([("id", "no", "en", "hi"), *((f"s{at}", at, *row) for at, row in enumerate(ROWS))]),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    assert read_parallel(saved(tmp_path, table=text) / "table") == CLEAN


@given(st.lists(st.tuples(*[st.text('aé ,;"', min_size=1).map(lambda text: f"x{text}y")] * 2), min_size=1))
def test_any_sentences_survive_a_spreadsheet(rows):
    write_text("memory://parallel/table.csv", spreadsheet([("en", "hi_Latn"), *rows]))
    assert list(zip(*read_parallel("memory://parallel/table.csv").sentences.values(), strict=True)) == rows


@pytest.mark.parametrize(
    "names",
    [("eng_Latn.devtest", "hin_Deva.devtest"), ("train.en.tok", "train.hi.tok"), ("English.txt", "HI.TXT")],
)
def test_a_folder_reads_the_same_however_it_was_saved(tmp_path, names):
    files = {
        names[0]: "\ufeff" + lines("en", "\r\n") + "\r\n",
        names[1]: lines("hi").rstrip(),
        "README.md": "x",
    }
    assert read_parallel(saved(tmp_path, **files)) == CLEAN


def test_a_name_is_found_in_the_data_folder(tmp_path):
    saved(tmp_path / "parallel/flores/devtest", en=lines("en"), hi=lines("hi"))
    saved(tmp_path / "parallel", **{"xnli.15way.tsv": plain_tsv([("en", "hi"), *ROWS])})
    assert read_parallel("flores", data=str(tmp_path)) == read_parallel("xnli", data=str(tmp_path)) == CLEAN
    with pytest.raises(XlmindicError, match="named 'ntrex'"):
        read_parallel("ntrex", data=str(tmp_path))


def test_a_row_with_an_empty_cell_is_dropped_for_all_and_counted(tmp_path, capsys):
    folder = saved(tmp_path, en="a\nb\nc\nd\n", hi="क\n \nग\n\n", bn="\nখ\nগ\nঘ\n")
    assert read_parallel(folder) == Parallel({"bn": ["গ"], "en": ["c"], "hi": ["ग"]}, dropped=3)
    assert "empty: 3" in capsys.readouterr().err
    assert read_parallel(folder, ["hin", "en"], rows=2) == Parallel({"en": ["a", "c"], "hi": ["क", "ग"]}, 1)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"en.txt": "a\nb\n", "hi.txt": "क\n"}, "1 in hi.txt; 2 in en.txt"),
        ({"en.dev": "a", "eng.test": "b", "hi": "क"}, "'en.dev' and 'eng.test' both hold English"),
        ({"en": "a", "bn": "ক"}, "has no hi. Choose languages from: bn, en"),
        ({"notes.txt": "a"}, "no file named for a language"),
        ({"table": "first,second\na,b\n"}, "two or more language codes"),
        ({"table": "en,hi\n"}, "no sentences"),
        ({"table": "en,hi,Hindi\na,b,c\n"}, "both hold Hindi"),
        ({"table": "en,hi\na,\n"}, "leave out: hi"),
        ({"table": "en,hi\na,क\n#NAME?,ख\n"}, "line 3: a spreadsheet took the en sentence"),
        ({"table": "en,hi\na,क\nb,#N/A\n"}, "line 3: a spreadsheet took the hi sentence"),
        ({"table": "en,hi\na,क\nb,?? ???\nc,ग"}, "line 3: the hi sentence .* letters were lost"),
        ({"table": "hi,en\nHome.,घर।\n"}, "column 'en' has no Latin"),
        ({"en.txt": "Home.", "hi.txt": "Ghar."}, "hi.txt: it has no Devanagari.*name the language hi_Latn"),
        ({"en.txt": "India", "hi.txt": "भारत".encode().decode("latin-1")}, "no Devanagari.*another encoding"),
    ],
)
def test_a_mistake_is_named(tmp_path, files, message):
    folder = saved(tmp_path, **files)
    with pytest.raises(XlmindicError, match=message):
        read_parallel(folder / "table" if "table" in files else folder, ["en", "hi"])


FILES = Path(__file__).with_name("files")


def test_stray_quotation_marks_join_no_rows():
    english = ["One.", '"Two.', "Three.", 'Four."', "Five."]
    hindi = ["एक।", "दो।", "तीन।", "चार।", "पाँच।"]
    assert read_parallel(FILES / "quotes-parallel.tsv") == Parallel({"en": english, "hi": hindi})


@pytest.mark.parametrize("languages", [None, ["en", "hi"]])
def test_a_short_row_gives_no_language_the_next_ones_sentence(languages, capsys):
    parallel = read_parallel(FILES / "short-row.tsv", languages)
    assert (parallel.sentences["hi"], parallel.dropped) == (["एक।", "तीन।"], 1)
    assert "line 3" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("rows", "kept"),
    [
        ([("en", "hi", "note"), ("a", "क", "ok"), ("b", "ख"), ("c", "ग", "ok")], ["a", "b", "c"]),
        ([("en", "de", "note"), ("a", "x", "ok"), ("b", "check"), ("c", "z", "")], ["a", "c"]),
        ([("en", "hi", "mr"), ("a", "क", "क"), ("b", "ख"), ("c", "ग", "")], ["a", "c"]),
    ],
)
def test_a_short_row_stays_only_where_the_scripts_vouch_for_it(tmp_path, rows, kept):
    assert (
        read_parallel(saved(tmp_path, table=plain_tsv(rows)) / "table", rows[0][:2]).sentences["en"] == kept
    )


def test_hindi_saved_as_question_marks_is_refused():
    with pytest.raises(XlmindicError, match=r"column 'hi' has no Devanagari.*CSV UTF-8"):
        read_parallel(FILES / "question-marks.csv")


def test_a_language_may_be_romanised_or_have_two_scripts(tmp_path):
    folder = saved(tmp_path, table="hi,hi_Latn,sr,ja,pa\nघर,ghar,kuća,家です,گھر\n")
    assert list(read_parallel(folder / "table", rows=10**400).sentences) == [
        "hi",
        "hi_Latn",
        "ja",
        "pa",
        "sr",
    ]


def test_a_workbook_reads_the_same(tmp_path):
    book = openpyxl.Workbook()
    for row in [("English", "Hindi"), *ROWS]:
        book.active.append(row)
    book.save(tmp_path / "table.xlsx")
    assert read_parallel(tmp_path / "table.xlsx") == CLEAN


def repository(folder, subsets):
    """A local data set laid out as on the Hub."""
    card = "---\nconfigs:\n"
    for subset, splits in subsets.items():
        card += f"- config_name: {subset}\n  data_files:\n"
        for split, rows in splits.items():
            card += f"  - split: {split}\n    path: {subset}-{split}.parquet\n"
            pq.write_table(pa.Table.from_pylist(rows), folder / f"{subset}-{split}.parquet")
    return saved(folder, **{"README.md": card + "---\n"})


def test_flores_is_aligned_by_id(tmp_path):
    rows = {code: [{"id": at, "text": text} for at, text in enumerate(SENTENCES[code])] for code in SENTENCES}
    repository(tmp_path, {"eng_Latn": {"devtest": rows["en"]}, "hin_Deva": {"devtest": rows["hi"][::-1]}})
    assert read_parallel(f"flores:{tmp_path}", ["hi", "en"]) == CLEAN
    with pytest.raises(XlmindicError, match="ben_Beng"):
        read_parallel(f"flores:{tmp_path}", ["bn", "en"])


def test_xnli_gives_each_premise_once(tmp_path):
    rows = [{"premise": {"en": en, "hi": hi}, "label": label} for en, hi in ROWS for label in range(3)]
    repository(tmp_path, {"all_languages": {"validation": rows[:6], "test": rows[6:]}})
    assert read_parallel(f"xnli:{tmp_path}") == CLEAN


def test_the_real_files(real_data):
    for name, shape in {"xnli": (15, 600), "flores": (17, 1012)}.items():
        parallel = read_parallel(name, data=str(real_data))
        assert (len(parallel.sentences), len(parallel.sentences["hi"]), parallel.dropped) == (*shape, 0)
