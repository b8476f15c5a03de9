"""Files in the layouts that people publish are read rightly, or refused with a remedy that works."""

import csv
import gzip
import io
import json
import re
import tomllib
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from seqeval import metrics, scheme

import xlmindic
from tests.tiny import tiny_pretrained
from xlmindic.config.evaluation import TaskConfig
from xlmindic.config.schema import build
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import as_path, write_bytes
from xlmindic.stats.scores import update_scores
from xlmindic.tasks.evaluate import evaluate
from xlmindic.tasks.kinds import all_kinds
from xlmindic.tasks.kinds.tagging import entity_f1, tagged
from xlmindic.tasks.load import load_task
from xlmindic.tasks.read import SplitFile
from xlmindic.tasks.task import Example

DATA = Path(__file__).with_name("data")
KINDS = all_kinds()
SENTENCES = [
    tagged(["राम", "कुमार", ",", "आया"], ["B-PER", "I-PER", "O", "O"]),
    tagged(["नई", "दिल्ली", "में"], ["B-LOC", "I-LOC", "O"]),
    tagged(["सीता", "12", "बजे"], ["B-PER", "O", "O"]),
]
WORDS = [
    (n, at, *pair) for n, e in enumerate(SENTENCES) for at, pair in enumerate(zip(*e[2:0:-1], strict=True))
]
ROWS = [("राम घर गया", "sport"), ("सीता घर गई", "sport"), ("दवा ले लो", "health"), ("रोज़ दौड़ो भाई", "health")]
EXAMPLES = [Example(text, (label,)) for text, label in ROWS]


def read(name, content=None, language="hi", **keys):
    path = DATA / name if content is None else f"memory://layouts/{name}"
    if content is not None:
        write_bytes(path, content if isinstance(content, bytes) else content.encode())
    return SplitFile(as_path(path), build(TaskConfig, keys), KINDS, language)


def load(folder, **keys):
    return load_task("mine", build(TaskConfig, {"path": str(DATA / folder)} | keys), None, None)


def refusal(reader, *arguments, **keys):
    with pytest.raises(XlmindicError) as error:
        reader(*arguments, **keys)
    assert "Add the header" not in str(error.value)
    return str(error.value)


def keys_in(message):
    """The settings that a message spells out, as a study file would take them."""
    return tomllib.loads("\n".join(re.findall(r"""\w+ = (?:'[^']*'|"[^"]*"|\w+)""", message)))


def table(rows, separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(rows)
    return text.getvalue()


def saved(suffix, header, rows):
    file, records = io.BytesIO(), [dict(zip(header, row, strict=True)) for row in rows]
    if suffix == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), file)
    elif suffix == "xlsx":
        book = openpyxl.Workbook()
        for row in [header, *rows]:
            book.active.append(row)
        book.save(file)
    elif suffix == "jsonl":
        return "\n".join(map(json.dumps, records))
    else:
        return gzip.compress(table([header, *rows]).encode())
    return file.getvalue()


@pytest.mark.parametrize(
    "folder", ["ner-sentence-id-first", "ner-sentence-id-last", "ner-tags-without-hyphen"]
)
def test_sentences_are_found_by_their_ids(folder):
    task = load(folder)
    assert task.kind.name == "tagging"
    assert [e.labels for e in task.splits["hi"]["test"]] == [("B-PER", "O", "B-LOC", "I-LOC", "O", "O")] * 4
    assert {e.parts[1:3] for e in task.splits["hi"]["test"]} == {("आज", "नई")}


@pytest.mark.parametrize(
    ("header", "row"),
    [
        (
            ["Sentence #", "Word", "POS", "Tag"],
            lambda n, at, w, t: ["" if at else f"Sentence: {n}", w, "NN", t],
        ),
        (["", "sentence", "token", "label"], lambda n, at, w, t: [n * 10 + at, n, w, t]),
        (["sentence", "word", "tag"], lambda n, at, w, t: [SENTENCES[n].text, w, t]),
        (["doc_id", "position", "text", "tag"], lambda n, at, w, t: [n // 2, at, w, t]),
        (["tag", "word", "sent_id", "note"], lambda n, at, w, t: [t, w, n, ""]),
        (["word", "tag", "ner", "sid"], lambda n, at, w, t: [w, "NN", t, n]),
        ([], lambda n, at, w, t: [f"s{n}", w, t]),
        ([], lambda n, at, w, t: [w, t, n]),
        ([], lambda n, at, w, t: [n, at + 1, "hi", w, t]),
        ([], lambda n, at, w, t: [at + 1, w, t.replace("-", "")]),
        ([], lambda n, at, w, t: [at + 1, w, t.replace("-", "_")]),
    ],
)
@pytest.mark.parametrize("separator", ",\t")
def test_a_row_for_each_word_in_any_layout(header, row, separator):
    assert read("a.txt", table([header, *(row(*word) for word in WORDS)], separator)).examples == SENTENCES


@pytest.mark.parametrize("header", [["sid", "text", "label"], ["वाक्य", "शब्द", "टैग"]])
def test_words_under_another_header_are_refused_with_keys_that_read_them(header):
    content = table([header, *((n, word, tag) for n, _, word, tag in WORDS)])
    assert read("a.csv", content, **keys_in(refusal(read, "a.csv", content))).examples == SENTENCES


@pytest.mark.parametrize("suffix", ["csv.gz", "xlsx", "jsonl", "parquet"])
def test_every_format_is_read_alike_and_obeys_the_keys(suffix):
    assert (
        read(f"a.{suffix}", saved(suffix, ["sentence_id", "n", "word", "tag"], WORDS)).examples == SENTENCES
    )
    rows = [(n, "कुछ और ही", "O", word, tag) for n, _, word, tag in WORDS]
    content = saved(suffix, ["sent", "word", "tag", "surface", "gold"], rows)
    assert read(f"a.{suffix}", content, text_column="surface", label_column=5).examples == SENTENCES
    content = saved(suffix, ["text", "label", "gist", "mood"], [("क ख", "x", *row) for row in ROWS])
    assert read(f"a.{suffix}", content, text_column=3, label_column="Mood").examples == EXAMPLES
    assert "no column 'body'" in refusal(read, f"a.{suffix}", content, text_column="body")


def test_the_keys_choose_among_conll_columns():
    content = "\n\n".join(
        "\n".join(f"x {w} {t} B-NP" for w, t in zip(*e[2:0:-1], strict=True)) for e in SENTENCES
    )
    assert read("a.conll", content, text_column=2, label_column=3).examples == SENTENCES
    assert "from column 1, has no Devanagari" in refusal(read, "a.conll", content, text_column=1)


def test_sentences_with_their_tags_need_no_header():
    assert read("a.tsv", table([(e.text, " ".join(e.labels)) for e in SENTENCES], "\t")).examples == SENTENCES


@pytest.mark.parametrize(
    ("tags", "standard"),
    [
        ("B I O B", "B I O B"),
        ("B-X L-X O U-X", "B-X L-X O U-X"),
        ("BLOC ELOC O SLOC", "B-LOC E-LOC O S-LOC"),
        ("b-x i-x o s-x", "B-X I-X O S-X"),
    ],
)
def test_tags_in_any_scheme(tags, standard):
    [example] = read("a.txt", "".join(f"शब्द\t{tag}\n" for tag in tags.split())).examples
    assert example.labels == tuple(standard.split())
    assert entity_f1([example.labels], [(*example.labels[:3], "O")]).value() == pytest.approx(2 / 3)


@pytest.mark.filterwarnings("ignore")
@given(st.lists(st.tuples(*[st.sampled_from("BIO")] * 2), min_size=1))
def test_bare_tags_are_scored_as_seqeval_scores_them(pairs):
    true, predicted = zip(*pairs, strict=True)
    assert entity_f1([true], [predicted]).value() == pytest.approx(
        metrics.f1_score([[*true]], [[*predicted]])
    )


PHRASES = st.lists(st.sampled_from(["O", "U-X", "U-Y", "B-X L-X", "B-Y I-Y L-Y"]), min_size=6, max_size=6)


@pytest.mark.filterwarnings("ignore")
@given(PHRASES, PHRASES)
def test_bilou_is_scored_as_seqeval_scores_it(first, second):
    true, predicted = (
        [*(tags := " ".join(own).split()), *["O"] * (18 - len(tags))] for own in (first, second)
    )
    expected = metrics.f1_score([true], [predicted], mode="strict", scheme=scheme.BILOU)
    assert entity_f1([true], [predicted]).value() == pytest.approx(expected)


def test_classes_that_begin_like_tags_are_classes():
    rows = [("बाज़ार", "BUSINESS"), ("भारत", "INDIA"), ("सौदा", "BUSINESS"), ("खेल", "SPORTS"), ("देश", "INDIA")]
    assert read("a.csv", table(rows)).kind.name == "classification"


def test_stray_tags_are_counted_and_one_key_leaves_their_sentences_out():
    message = refusal(load, "ner-stray-tags")
    assert "train.conll has 2 bad tags" in message and "line 17, '-LOC'" in message
    task = load("ner-stray-tags", **keys_in(message))
    assert [e.text for e in task.splits["hi"]["test"]] == ["सीमा आज पुणे गई"] * 3
    assert "hi test: left out 1 of 4 examples for 2 bad tags (test.conll, line 17, 18)." in task.notes


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", table([("text", "label"), ROWS[0], ("क", "ख", "sport"), *ROWS[1:]], "\t")),
        ("a.csv", table([("text", "label"), *ROWS]).replace("सीता", '"खुला,sport\nसीता')),
        ("a.csv", table([("text", "label"), ROWS[0], ("??? ????", "sport"), *ROWS[1:]])),
        (
            "a.csv",
            table([("text", "label", "by"), (*ROWS[0], "x"), ("क", "x"), *((*r, "x") for r in ROWS[1:])]),
        ),
        ("a.jsonl", saved("jsonl", ["text", "label"], ROWS).replace("\n", '\n\n{"text": "cut\n', 1)),
    ],
    ids=range(5),
)
def test_a_bad_row_is_named_and_one_key_leaves_it_out(name, content):
    message = refusal(read, name, content)
    assert "has 1 bad row, in 1 of 5 examples. At line 3" in message
    file = read(name, content, **keys_in(message))
    assert (file.examples, file.notes) == (
        EXAMPLES,
        [f"left out 1 of 5 examples for 1 bad row ({name}, line 3)"],
    )


def test_the_key_does_not_hide_a_wrong_reading():
    content = "text\tlabel\n" + table([(n, *row) for n, row in enumerate(ROWS)], "\t") + "क\tsport"
    assert "too many for skip_bad_rows" in refusal(read, "a.tsv", content, skip_bad_rows=True)
    plain = "राम\tPER\nआज\tO\nआया\tO\n\nवह\tO\nगया\tO\n\nहाँ\tO\nजी\tO\n\nपुणे\tLOC\nमें\tO\n"
    assert "'PER', 'LOC'" in refusal(read, "a.txt", plain, skip_bad_rows=True)


@pytest.mark.parametrize("keys", [{}, {"kind": "tagging"}, {"skip_bad_rows": True}])
def test_parts_of_speech_are_read_as_plain_tags(keys):
    task = load("pos-two-columns", **keys)
    assert (len(task.splits["hi"]["test"]), list(task.kind.metrics)) == (4, ["accuracy"])


@pytest.mark.parametrize(("header", "count"), [("text\tlabel\n", 8), ("text\tlabel\n", 900), ("", 900)])
def test_an_empty_row_does_not_make_sentences_of_a_list_of_names(header, count):
    rows = [f"नाम{'क' * (n % 30)}{'ल' * (n // 30)}\t{('city', 'unit')[n % 2]}\n" for n in range(count)]
    clean, gapped = (read("names.tsv", header + rows[0] + gap + "".join(rows[1:])) for gap in ("", "\n"))
    assert gapped.kind.name == "classification" and gapped.examples == clean.examples


def test_words_are_classified_only_when_the_kind_says_so():
    content = (DATA / "pos-two-columns/hi/test.conll").read_text("utf-8")
    file = read("a.tsv", content, kind="classification")
    assert (file.kind.name, len(file.examples)) == ("classification", 16)
    assert "classified alone" in file.notes[0]


@pytest.mark.parametrize(
    ("name", "unread"), [("pairs/hi/test.tsv", "text_pair"), ("copa/hi/test.jsonl", "premise")]
)
def test_a_second_text_is_never_dropped_unasked(name, unread):
    assert re.search(f"'{unread}'.* only one would be read", refusal(read, name, kind="classification"))
    assert read(name).examples[0].parts


@pytest.mark.parametrize(
    "content",
    [
        table(
            [
                ("headline", "text", "label"),
                *((f"शीर्षक {c}", *row) for c, row in zip("कखगघ", ROWS, strict=True)),
            ]
        ),
        table([(text, text[::-1], label) for text, label in ROWS], "\t"),
    ],
    ids=["header", "none"],
)
def test_one_of_two_texts_may_be_chosen(content):
    keys = keys_in(refusal(read, "a.txt", content, kind="classification"))
    assert read("a.txt", content, **keys).kind.name == "pairs"
    file = read("a.txt", content, text_column=keys["text_column"])
    assert file.examples == EXAMPLES and "is not read" in file.notes[0]


def test_what_is_no_text_is_ignored_and_named():
    header = ["id", "url", "date", "source", "text", "label", "label_name"]
    rows = [
        (n, f"https://a.in/a-b-c{n}", f"{n} May 2020", "BBC Hindi", t, c, f"all of {c}")
        for n, (t, c) in enumerate(ROWS)
    ]
    file = read("a.csv", table([header, *rows]))
    assert file.examples == EXAMPLES
    assert file.layout.endswith("ignored columns 'id', 'url', 'date', 'source', 'label_name'")


def test_two_columns_that_may_be_the_label_are_refused():
    content = table([("text", "category", "sentiment"), *((*row, n % 2) for n, row in enumerate(ROWS))])
    assert read("a.csv", content, **keys_in(refusal(read, "a.csv", content))).examples == EXAMPLES


@pytest.mark.parametrize(
    "content",
    [
        table([("id", "tweet", "label"), *((n, *row) for n, row in enumerate(ROWS))]),
        table([(f"t{n}", *row[::-1]) for n, row in enumerate(ROWS)], "\t"),
    ],
    ids=range(2),
)
def test_ids_are_passed_over(content):
    assert read("a.csv", content).examples == EXAMPLES


def test_a_header_of_other_names_is_refused_with_keys_that_read_it():
    name = "files/other-header.csv"
    assert read(name, **keys_in(refusal(read, name))).examples == EXAMPLES


def test_a_first_row_that_may_be_a_header_is_refused_and_either_remedy_works():
    name = "files/hindi-header.csv"
    as_header, as_example = map(keys_in, refusal(read, name).split("If it is an example"))
    assert [e.labels[0] for e in read(name, **as_header).examples] == ["खेल", "खेल", "सेहत", "सेहत"]
    assert read(name, **as_example).examples[0] == Example("पाठ", ("श्रेणी",))


def test_a_separator_in_a_text_is_kept_in_it():
    task = load("semicolon-in-text")
    assert len(test := task.splits["ml_Latn"]["test"]) == 7
    assert test[-1] == Example("kollam; pakshe neelam", ("positive",))
    assert any("line 7" in note for note in task.notes)


def test_stray_quotation_marks_join_no_rows():
    [sentence] = read("files/quotes.conll").examples
    assert sentence == tagged(
        ['"', "राम", "आया", '"', "सीता", "बोली"], ["O", "B-PER", "O", "O", "B-PER", "O"]
    )
    file = read("files/quotes-task.tsv")
    assert [e.text for e in file.examples] == ["एक", '"दो', "तीन", 'चार"']
    assert file.notes == ["left out 1 row(s) with no label (quotes-task.tsv, line 6)"]
    content = (DATA / "files/quotes.conll").read_text("utf-8")
    assert read("a.csv", content.replace("\t", ",")).examples == [sentence]


def test_a_spreadsheets_errors_are_counted():
    file = read("files/na.csv")
    assert file.examples == EXAMPLES[::3]
    assert file.notes == ["left out 2 row(s) with a spreadsheet's error, such as #N/A (na.csv, line 3, 4)"]
    file = read("a.csv", table([(n, word.replace("12", "#NAME?"), tag) for n, _, word, tag in WORDS]))
    assert file.examples == SENTENCES[:2] and "line 9" in file.notes[0]


@pytest.mark.parametrize("language", ["hi", "hi_Latn"])
@pytest.mark.parametrize(
    "spoil", [lambda t: t.encode("cp1252", "replace"), lambda t: t.encode().decode("latin-1")]
)
def test_text_that_an_encoding_has_spoilt_is_refused(language, spoil):
    message = refusal(read, "a.csv", spoil(table([("text", "label"), *ROWS])), language)
    assert "CSV UTF-8" in message and "romanised" not in message


def test_romanised_text_is_a_language_of_its_own(write_task, tmp_path, no_drawing):
    def questions(word):
        return [
            {"text": f"{word} {word} <MASK>", "options": [word, f"{word}{n}"], "label": 0} for n in range(4)
        ]

    files = {"hi/test.jsonl": questions("घर"), "ml/test.jsonl": questions("veedu")}
    assert "name the language ml_Latn" in refusal(load, write_task(files))
    task = load(write_task({"hi/test.jsonl": questions("घर"), "hi_Latn/test.jsonl": questions("ghar")}))
    for arm in "ab":
        update_scores(tmp_path / "scores.csv", evaluate(tiny_pretrained(layers=1), task, tmp_path / arm, arm))
    assert {"hi", "hi_Latn"} <= set(xlmindic.compare(tmp_path / "scores.csv", "a").language)


def test_it_says_how_a_task_was_read_in_a_few_lines(write_task, capsys):
    rows = table([("id", "text", "label"), *((n, *row) for n, row in enumerate(ROWS))])
    load(
        write_task(
            {f"{code}/{split}.csv": rows for code in ("hi", "mr") for split in ("train", "dev", "test")}
        )
    )
    assert capsys.readouterr().err.splitlines() == [
        "mine: read as classification.",
        "mine: hi/dev.csv and 5 more: text from column 'text'; label from column 'label'; "
        "ignored column 'id'.",
        "mine: examples in train/dev/test: hi 4/4/4, mr 4/4/4.",
        "mine: the first example of hi train: 'राम घर गया', labelled 'sport'.",
    ]


@pytest.mark.parametrize(
    ("name", "language", "own"),
    [
        ("xnli/dev-hi.tsv.xz", "hi", "pairs"),
        ("xcopa/ta/val.ta.jsonl.xz", "ta", "multiple_choice"),
        ("xquad/xquad.hi.json.xz", "hi", "question_answering"),
        ("UD_Marathi-UFAL/mr_ufal-ud-test.conllu.xz", "mr", "tagging"),
    ],
)
def test_published_files_are_read_as_their_own_kind_and_no_other(real_data, name, language, own):
    path = real_data / "downloads" / name
    assert read(path, language=language).kind.name == own
    for kind in (kind for kind in KINDS if kind.name != own):
        refusal(read, path, language=language, kind=kind.name, skip_bad_rows=True)
