"""Arms that start from someone else's model: what comes through pretraining, and what is said of scores."""

import csv
import html
import json
import shutil

import babel
import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file, save_file

from tests.command import xlmindic
from tests.hub.checkpoints import HINDI, bert
from xlmindic.core.checksums import checksum
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import as_path
from xlmindic.store.folder import SeedFolder

pytestmark = pytest.mark.slow

ODIA = list(babel.Locale("or").territories.values())
CORPUS = [" ".join(HINDI[first : first + 3]) for first in range(0, 600, 3)]
# Three are in the corpus, and the other five are not.
TEST = {
    "hi": [*CORPUS[:3], *(" ".join(HINDI[first : first + 3][::-1]) for first in range(5))],
    "or": ODIA[:8],
}
STUDY = """
languages = ["hi"]
data = "data"
floors = []
pretrain_seeds = 1
corpus.held_out = 0.05
model.start_from = "encoder"
pretrain = {steps = 4, batch_size = 8, sequence_length = 16, learning_rate = 1e-2, weight_decay = 0.5}
tasks.blanks = {}
arms.frozen = {pretrain.steps = 0}
arms.continued = {}

[tasks.topics]
recipe = "preset"
languages = ["hi", "or"]
train_languages = ["hi"]
seeds = 1
steps = 1
batch_size = 8
max_length = 8
"""


def rows_of(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def labelled(texts):
    return "text\tlabel\n" + "".join(f"{text}\t{'ab'[number % 2]}\n" for number, text in enumerate(texts))


@pytest.fixture(scope="module")
def first_run(tmp_path_factory, no_drawing):
    folder = tmp_path_factory.mktemp("study")
    source = bert(folder / "encoder", lower=True)
    model = transformers.BertForPreTraining(transformers.AutoConfig.from_pretrained(source))
    torch.save(model.state_dict(), folder / "encoder/pytorch_model.bin")
    blanks = [
        {"question": f"{HINDI[first]} <MASK> {HINDI[first + 2]}", "options": options, "answer": options[0]}
        for first, options in [(0, HINDI[1:3]), (3, HINDI[8:10])]
    ]
    files = {
        "study.toml": STUDY,
        "data/corpus/hi.txt": "\n".join(CORPUS),
        "data/tasks/topics/hi/train.tsv": labelled(HINDI[600:640]),
        "data/tasks/blanks/hi/test.jsonl": "\n".join(map(json.dumps, blanks)),
        **{f"data/tasks/topics/{code}/test.tsv": labelled(texts) for code, texts in TEST.items()},
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return folder, xlmindic("study", "study.toml", "--out", "run").stderr


@pytest.fixture
def study(first_run, tmp_path, monkeypatch):
    shutil.copytree(first_run[0], tmp_path / "study")
    monkeypatch.chdir(tmp_path / "study")
    return tmp_path / "study"


def test_what_pretraining_does_not_train_is_exported_unchanged_under_a_card_that_warns(study):
    assert "vowel signs" in xlmindic("export", "run/continued", "--to", "export").stderr
    assert "vowel signs" in (study / "export/README.md").read_text("utf-8")
    start, exported = torch.load("encoder/pytorch_model.bin"), load_file("export/model.safetensors")
    untrained = {
        "bert.pooler.dense.weight": 0,
        "bert.pooler.dense.bias": 0,
        "bert.embeddings.position_embeddings.weight": 16,
        "bert.embeddings.token_type_embeddings.weight": 1,
    }
    for name, first in untrained.items():
        np.testing.assert_array_equal(exported[name][first:], start[name][first:].numpy())
        assert (exported[name][:first] != start[name][:first].numpy()).all()


def test_each_score_has_its_unknown_rate_recipe_and_corpus_overlap(study):
    rows = rows_of(study / "run/scores.csv")
    found = {(r["arm"], r["task"], r["language"]): (float(r["unknown"]), r["corpus_overlap"]) for r in rows}
    theirs = transformers.AutoTokenizer.from_pretrained("encoder", strip_accents=False)
    odia = theirs.tokenize(" ".join(TEST["or"]))
    rate = pytest.approx(odia.count("[UNK]") / len(odia))
    assert found == {
        ("continued", "topics", "hi"): (0, "3"),
        ("continued", "topics", "or"): (rate, "0"),
        ("continued", "blanks", "hi"): (0, "1"),
        ("frozen", "topics", "hi"): (0, ""),
        ("frozen", "topics", "or"): (rate, ""),
        ("frozen", "blanks", "hi"): (0, ""),
    }
    assert {row["task"]: row["recipe"] for row in rows} == {
        "topics": "batch_size=8 learning_rate=2e-05 weight_decay=0.01 classifier_dropout=0.1 "
        "label_smoothing=0 warmup_ratio=0.1 steps=1 max_length=8",
        "blanks": "",
    }


def test_every_run_and_the_report_warn_and_the_corpus_is_read_once(first_run, study, monkeypatch):
    monkeypatch.setattr("xlmindic.corpus.overlap.found_in_corpus", None)
    again = xlmindic("study", "study.toml", "--out", "run").stderr
    report = html.unescape((study / "run/report.html").read_text("utf-8"))
    for text in (first_run[1], again, report):
        assert "deletes vowel signs" in text and "% in Odia (or)" in text and "pooler" not in text
    assert first_run[1].index("vowel signs") < first_run[1].index("Pretraining")


def test_evaluate_warns_and_records_the_unknown_rate_also_of_saved_results(study, monkeypatch):
    (test := study / "data/tasks/blanks/or/test.jsonl").parent.mkdir()
    test.write_text(json.dumps({"question": "ଭାରତ <MASK>", "options": ["ଦେଶ", "घर"], "answer": "घर"}))
    for _ in range(2):
        said = xlmindic("evaluate", "run/frozen", "--task", "data/tasks/blanks", "--out", "out").stderr
        assert "vowel signs" in said and "33.3% in Odia (or)" in said
        rates = {row["language"]: float(row["unknown"]) for row in rows_of(study / "out/scores.csv")}
        assert rates == {"hi": 0, "or": pytest.approx(2 / 6)}
        monkeypatch.setattr("xlmindic.tasks.kinds.cloze.answer_cloze", None)


def test_an_arm_whose_tokenizer_deleted_the_marks_is_not_replaced_unasked(study, monkeypatch):
    arguments = ["study", "study.toml", "--out", "old", "--arm", "frozen", "--until", "pretrain"]
    with monkeypatch.context() as patch:
        patch.setattr("xlmindic.hub.tokenizers.with_marks_restored", lambda backend: None)
        assert "is read as" in xlmindic(*arguments).stderr
    with pytest.raises(XlmindicError, match="encoder keeps its vowel signs"):
        xlmindic(*arguments)
    assert "keeps them" in xlmindic(*arguments, "--overwrite").stderr


def test_a_model_that_was_saved_without_its_pooler_opens_with_a_remedy_that_works(study):
    folder = SeedFolder(as_path(study / "run/continued/0"))
    path, record = folder.model / "weights.safetensors", folder.finished.read()
    whole = load_file(str(path))
    save_file({name: array for name, array in whole.items() if "pooler" not in name}, str(path))
    del record["keeps_untrained"]
    folder.finished.write(**record | {"weights_digest": checksum(path.read_bytes())})
    assert (
        "without the trained pooler"
        in xlmindic("study", "study.toml", "--out", "run", "--until", "pretrain").stderr
    )
    with pytest.raises(XlmindicError, match=r"can no longer be made.*continued/0/model"):
        xlmindic(
            "study",
            "study.toml",
            "--out",
            "run",
            "--until",
            "pretrain",
            "--set=arms.continued.pretrain_seeds=2",
        )
    shutil.rmtree(folder.model)
    assert "pooler" not in xlmindic("study", "study.toml", "--out", "run", "--until", "pretrain").stderr
    np.testing.assert_equal(load_file(str(path)), whole)
