"""Published layouts that were once misread: headers, marks for no label, and files of many languages."""

import json

import pandas as pd
import pytest

import xlmindic
from tests.tasks.test_layouts import DATA, EXAMPLES, ROWS, keys_in, load, read, refusal, table
from tests.tiny import tiny_pretrained
from xlmindic.core.languages import find_language
from xlmindic.store.models import Loaded


def sizes(task, split="test"):
    return {code: len(own[split]) for code, own in task.splits.items() if split in own}


def learnt(task, code="hi"):
    return task.splits[code]["train"] + task.splits[code]["dev"]


@pytest.mark.parametrize(("folder", "code"), [("xnli-columns/en-only", "en"), ("xnli-columns/hi-only", "hi")])
def test_the_header_of_xnli_makes_it_pairs(folder, code):
    task = load(folder)
    assert (task.kind.name, len(learnt(task, code)), sizes(task)) == ("pairs", 24, {code: 12})


def test_xnlis_translated_training_set_has_the_three_classes():
    task = load("xnli-contradictory")
    assert task.labels(["hi"], ["train", "test"]) == ["contradiction", "entailment", "neutral"]


def test_minus_one_is_no_class_of_nli():
    task = load("nli-minus-one")
    assert (len(learnt(task)), sizes(task), task.labels(["hi"])) == (20, {"hi": 10}, ["0", "1", "2"])
    assert "left out 2 row(s) with '-1' for no label" in " ".join(task.notes)


def labelled(train, test):
    return {
        f"hi/{split}.csv": table(
            [("text", "label"), *((f"पाठ {len(split)} {n}", c) for n, c in enumerate(own.split() * 6))]
        )
        for split, own in (("train", train), ("test", test))
    }


@pytest.mark.parametrize(
    ("train", "test", "classes"),
    [
        ("-1 1", "-1 1", "-1 1"),
        ("-1 0 1", "-1 0", "-1 0"),
        ("-2 -1 0 1 2", "-2 -1", "-1 -2"),
        ("0 1", "0 1 -1", "0 1"),
        ("0 1 -100", "0 1 -100", "0 1"),
        ("a none NA NaN n/a - ? null -1.0", "a none NA −1", "a none"),
    ],
)
def test_marks_for_no_label_are_left_out_and_a_scale_keeps_its_negatives(write_task, train, test, classes):
    assert load(write_task(labelled(train, test))).labels(["hi"], ["test"]) == classes.split()


@pytest.mark.parametrize(
    ("train", "test", "message"),
    [
        ("0 1 2", "1 2 3", "has the label '3', which is never trained, and lacks '0'"),
        ("positive negative neutral", "positive negative neu", "'neu', which is never trained"),
        ("sports health", "sport health", "lacks 'sports'"),
        (" ".join(str(n / 5) for n in range(26)), "0.2 1", "labels are continuous"),
    ],
)
def test_labels_that_would_give_a_wrong_score_are_refused(write_task, train, test, message):
    assert message in refusal(load, write_task(labelled(train, test)))


def test_scores_are_refused_with_the_advised_keys_too():
    assert "continuous" in refusal(load, "similarity-scores", **keys_in(refusal(load, "similarity-scores")))


@pytest.mark.parametrize("folder", ["to-csv/ner", "to-csv/qa"])
def test_printed_lists_are_named(folder):
    assert "printed lists" in (message := refusal(load, folder)) and "to_json" in message


def test_a_column_gives_each_rows_language():
    assert sizes(load("language-column")) == {"hi": 6, "ta": 3}
    assert sizes(load("language-column", languages=["ta"])) == {"ta": 3}
    assert sizes(load("language-column", language_column=False)) == {"hi": 9}


def test_a_file_of_many_languages_needs_no_folder(write_task):
    rows = [("text", "label", "lang"), *((*row, code) for code in ("hi", "mr-IN") for row in ROWS)]
    task = load(write_task({"train.csv": table(rows), "test.csv": table(rows)}))
    assert task.splits["mr"]["test"] == task.splits["hi"]["test"] == EXAMPLES
    folder = write_task({"train.csv": table(rows), "test.csv": table([*rows, (*ROWS[0], "mixed")])})
    assert "line 10, 'mixed' is no language" in refusal(load, folder)
    rows = [rows[0], *((*row, code) for code in ("hinglish", "hinglish", "mr") for row in ROWS)]
    assert "'hinglish' is no language" in refusal(load, write_task({"hi/test.csv": table(rows)}))


def test_tydis_ids_name_their_languages():
    def article(language, context):
        asked = {
            "id": f"{language}--12-0",
            "question": "?",
            "answers": [{"text": context, "answer_start": 0}],
        }
        return {"paragraphs": [{"context": context, "qas": [asked]}]}

    content = json.dumps({"data": [article("bengali", "ভারত"), article("telugu", "భారత్")]})
    assert list(read("a.json", content, "bn").by_language) == ["bn", "te"]


def test_the_languages_of_words_do_not_split_a_file():
    rows = [
        ("word", "lang", "tag"),
        ("राम", "hi", "B-PER"),
        ("ok", "en", "O"),
        (),
        ("ok", "en", "O"),
        ("हाँ", "hi", "O"),
    ]
    assert {code: len(own) for code, own in read("a.csv", table(rows)).by_language.items()} == {"hi": 2}


def test_a_name_that_ends_in_a_language_is_a_test_set():
    assert sizes(load("qa-file-name"))["hi"] == 4


def test_a_data_file_that_is_not_read_is_named(write_task, capsys):
    others = dict.fromkeys(["hi/more.csv", "hi/old/test.csv", "README.txt", "run.py"], "")
    load(write_task(labelled("a b", "a b") | others))
    [warning] = [line for line in capsys.readouterr().err.splitlines() if "not read" in line]
    assert warning.endswith(": hi/more.csv and hi/old.")


def test_offsets_in_bytes_find_the_first_place():
    task = load("qa-byte-offsets")
    examples = learnt(task) + task.splits["hi"]["test"]
    assert all(int(e.parts[1]) == e.text.index(e.labels[0]) != e.text.rindex(e.labels[0]) for e in examples)


def test_a_treebanks_name_and_any_code_give_a_language(write_task):
    task = load("ud-sindhi-name")
    assert (len(learnt(task, "sd")), sizes(task)) == (12, {"sd": 4})
    rare = {name.replace("hi/", "bfz/"): rows for name, rows in labelled("a b", "a b").items()}
    assert sizes(load(write_task(rare))) == {"bfz": 12}
    assert [find_language(code).name for code in ("bfz", "xhu")] == ["Mahasu Pahari", "Hurrian"]


def test_a_question_without_its_premise_is_left_out():
    task = load("copa-empty-premise")
    assert sizes(task) == {"hi": 2} and "left out 1 row(s) with no text" in " ".join(task.notes)


WORDS = {"tokens": ["राम", "आया"], "ner_tags": ["B-PER", "O"]}
QUESTION = {"context": "राम घर गया?", "question": "कौन", "answers": {"text": ["राम"], "answer_start": [0]}}
WITHHELD = {
    "no column": labelled("a b", "a") | {"hi/test.csv": "id,text\n1,पाठ एक\n2,पाठ दो"},
    "minus one": labelled("0 1", "-1"),
    "all outside": {"hi/train.jsonl": [WORDS], "hi/test.jsonl": [WORDS | {"ner_tags": ["O", "O"]}]},
    "no tags": {"hi/train.jsonl": [WORDS], "hi/test.jsonl": [{"tokens": WORDS["tokens"]}]},
    "no answers": {"hi/train.jsonl": [QUESTION], "hi/test.jsonl": [QUESTION | {"answers": []}]},
    "placeholder": {"hi/train.jsonl": [QUESTION], "hi/test.jsonl": [QUESTION | {"answers": "?"}]},
    "cloze": {"hi/test.jsonl": [{"text": "राम घर गया <MASK>", "options": ["क", "ख"], "label": -1}]},
}


@pytest.mark.parametrize("files", WITHHELD.values(), ids=WITHHELD)
def test_withheld_answers_of_any_kind_are_told(write_task, files):
    assert load(write_task(files)).withheld == ["hi"]


def test_withheld_answers_get_predictions_and_no_score(tmp_path):
    model = xlmindic.Model(Loaded("tiny", tiny_pretrained(layers=1), lambda: None))
    assert xlmindic.evaluate(
        model, DATA / "copa-withheld", out=tmp_path, seeds=1, steps=1, learning_rate=1e-3
    ).empty
    [path] = tmp_path.rglob("predictions.jsonl")
    rows = pd.read_json(path, lines=True)
    assert len(rows) == 3 and rows.label.isna().all() and rows.prediction.notna().all()
