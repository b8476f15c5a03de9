"""IndicXTREME's presets, on stand-ins in the layouts of its data sets."""

import json

import datasets
import pytest

from tests import manual
from xlmindic.config.evaluation import TaskConfig
from xlmindic.config.schema import read_toml
from xlmindic.config.study import build_study
from xlmindic.core.errors import XlmindicError
from xlmindic.tasks.indicxtreme import SOURCES
from xlmindic.tasks.load import load_task
from xlmindic.tasks.task import Example

EN, HI = "a b c", "कमल ख गगन"
NLI = datasets.ClassLabel(names=["entailment", "neutral", "contradiction"])
TAGS = {"ner_tags": datasets.List(datasets.ClassLabel(names=["O", "B-PER", "I-PER"]))}
INTENTS = {"intent": datasets.ClassLabel(names=["alarm_set", "play_music"])}


def massive(text):
    first, rest = text.split(" ", 1)
    return [{"utt": text, "annot_utt": f"{first} [time : {rest}]", "intent": n} for n in (1, 0)], INTENTS


def entities(text):
    return [{"tokens": text.split(), "ner_tags": [1, 2, 0]}], TAGS


PARQUET = {
    "facebook/xnli/en/{}-00000-of-00001": (
        [{"premise": EN, "hypothesis": EN, "label": n} for n in (0, 2)],
        {"label": NLI},
    ),
    "allenai/social_i_qa/default/{}/0000": (
        [{"context": EN, "question": "why", "answerA": "x", "answerB": "y", "answerC": "z", "label": "3"}],
        {},
    ),
    "google-research-datasets/paws-x/en/{}-00000-of-00001": (
        [{"id": n, "sentence1": EN, "sentence2": EN, "label": n} for n in (0, 1)],
        {"label": datasets.ClassLabel(names=["0", "1"])},
    ),
    "rajpurkar/squad/plain_text/{}-00000-of-00001": (
        [{"title": "t", "context": EN, "question": "why", "answers": {"text": ["b"], "answer_start": [2]}}],
        {},
    ),
    "unimelb-nlp/wikiann/en/{}-00000-of-00001": entities(EN),
    "ai4bharat/naamapadam/hi/test/0000": entities(HI),
    "AmazonScience/massive/en-US/{}/0000": massive(EN),
    "AmazonScience/massive/hi-IN/test/0000": massive(HI),
}
QUESTIONS = [
    {"question": "क", "answers": [{"text": text, "answer_start": at}]} for text, at in (("ख", 4), ("", None))
]
JSON = {
    "SetFit/amazon_reviews_multi_en/{}.jsonl": [{"text": EN, "label": n} for n in range(5)],
    "ai4bharat/IndicSentiment/data/test/hi.json": [
        {"ENGLISH REVIEW": EN, "INDIC REVIEW": HI, "LABEL": label} for label in ("Negative", None)
    ],
    "Divyanshu/indicxnli/forward/test/xnli_hi.json": [
        {"test": [{"premise": HI, "hypothesis": "क", "label": 2}]}
    ],
    "ai4bharat/IndicCOPA/data/test.hi.jsonl": [
        {"premise": HI, "choice1": "क", "choice2": "ख", "question": "cause", "label": n, "idx": n}
        for n in (1, 0)
    ],
    "ai4bharat/IndicQA/data/indicqa.hi.json": [
        {"data": [{"paragraphs": [{"context": HI, "qas": QUESTIONS}]}]}
    ],
}
WORDS = tuple(HI.split())
EXPECTED = {  # the labels of English training examples, and the first test example
    "indicsentiment": ("negative negative positive positive", Example(HI, ("negative",))),
    "indicxnli": ("entailment contradiction", Example(HI, ("contradiction",), ("क",))),
    "indiccopa": ("z", Example(f"{HI} cause", ("ख",), ("क", "ख"))),
    "indicxparaphrase": ("0 1", Example(HI, ("1",), ("ग ख",))),
    "indicqa": ("b", Example(HI, ("ख",), ("क", "4", "hi"))),
    "naamapadam": ("B-PER I-PER O", Example(HI, ("B-PER", "I-PER", "O"), WORDS)),
    "massive-intent": ("play_music alarm_set", Example(HI, ("play_music",))),
    "massive-slots": ("O B-TIME I-TIME O B-TIME I-TIME", Example(HI, ("O", "B-TIME", "I-TIME"), WORDS)),
}


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub")

    def places(pattern):
        for path in {folder / pattern.format(split) for split in ("train", "validation")}:
            path.parent.mkdir(parents=True, exist_ok=True)
            yield path

    for pattern, (rows, features) in PARQUET.items():
        table = datasets.Dataset.from_list(rows)
        table = table.cast(datasets.Features(table.features | features))
        for path in places(f"{pattern}.parquet"):
            table.to_parquet(path)
    texts = {pattern: "\n".join(map(json.dumps, rows)) for pattern, rows in JSON.items()}
    texts["ai4bharat/IndicXParaphrase/data/hi.tsv"] = f"en\tsentence1\tsentence2\tlabel\n{EN}\t{HI}\tग ख\t1\n"
    for pattern, text in texts.items():
        for path in places(pattern):
            path.write_text(text, "utf-8")
    return folder


@pytest.mark.parametrize("name", SOURCES)
def test_a_preset_trains_on_english_and_tests_zero_shot(stand_ins, monkeypatch, name):
    monkeypatch.chdir(stand_ins)
    task = load_task(name, TaskConfig(), ["hi"], None)
    trained = " ".join(label for example in task.splits["en"]["train"] for label in example.labels)
    assert (trained, task.splits["hi"]["test"][0]) == EXPECTED[name]
    assert [(fit.train, fit.test) for fit in task.fits] == [(("en",), ("hi",))]


def test_a_data_set_that_has_changed_is_named(stand_ins, monkeypatch):
    monkeypatch.chdir(stand_ins)
    (stand_ins / "ai4bharat/IndicSentiment/data/test/bn.json").write_text(
        '{"REVIEW": "ক", "LABEL": "Positive"}'
    )
    for code, message in (("bn", "INDIC REVIEW"), ("ta", r"has no data/test/ta\.json")):
        with pytest.raises(XlmindicError, match=message):
            load_task("indicsentiment", TaskConfig(), [code], None)


def test_the_study_file_has_every_task_and_needs_no_corpus():
    for arm in build_study(read_toml(manual.ROOT / "configs/indicxtreme.toml"), "x").arms.values():
        assert (set(arm.tasks), arm.has_corpus) == ({*SOURCES, "flores"}, False)


def test_flores_is_read_from_a_data_folder(real_data):
    task = load_task("flores", TaskConfig(), ["hi", "ta", "sat"], str(real_data))
    assert {code: len(own["test"]) for code, own in task.splits.items()} == {"hi": 1012, "ta": 1012}


def test_a_users_own_task_of_such_a_name_keeps_its_settings(write_task):
    path = write_task(dict.fromkeys(["hi/train.conll", "hi/test.conll"], "राम\tB-PER\nआया\tO\n"))
    own, other = (load_task(name, TaskConfig(path=path), None, None) for name in ("naamapadam", "mine"))
    assert (own.config, own.kind, own.data) == (other.config, other.kind, other.data)
