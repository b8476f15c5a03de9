"""`adapt`, on an encoder that reads Devanagari, and on "Punjabi" that is its Hindi in Gurmukhi letters."""

import json
import tomllib

import numpy as np
import pytest
from sentence_transformers.sentence_transformer import modules

import xlmindic
from tests.command import xlmindic as command
from tests.hub.checkpoints import HINDI, bert
from tests.hub.test_sentence_encoders import reloaded, sentence_encoder
from tests.report.reading import read_page
from xlmindic import XlmindicError
from xlmindic.ops.adapt.evidence import Gain
from xlmindic.ops.adapt.judges import Retrieval
from xlmindic.ops.adapt.remedies import joined_schemes
from xlmindic.stats.examples import Counts
from xlmindic.tasks.unseen import comparable

NAMES = sorted({name for name in HINDI if 4 < len(name) < 13})[::2]
TEXT = {"hi": NAMES, "pa": xlmindic.transliterate(NAMES, to="pa")}
CORPUS = {code: [f"{name} {own[at - 1]}" for at, name in enumerate(own)] for code, own in TEXT.items()}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return sentence_encoder(tmp_path_factory.mktemp("model"), [modules.Pooling(16, "mean")])[0]


def adapt(model, folder, **options):
    rows = xlmindic.adapt(model, "hi,pa", folder / "to", corpus=CORPUS, out=folder / "run", **options)
    chosen = [
        each
        for each in json.loads((folder / "run/adaptation.json").read_text())["trials"]
        if each["is_chosen"]
    ]
    return rows.set_index(["language", "measure"]), chosen


def test_it_chooses_on_parallel_text_and_exports_what_it_measured(model, tmp_path):
    rows, [chosen] = adapt(model, tmp_path, parallel=TEXT, pivot="hi")
    assert (chosen["scheme"], chosen["chosen_on"]) == ("nagari:Guru", f"{len(NAMES) // 2} parallel sentences")
    found = rows.loc["pa", "retrieval into hi"]
    assert found.outcome == "better" and rows.loc["hi", "cosine with the original"].after > 0.9999
    theirs = reloaded(tmp_path / "to")
    hindi, punjabi = (theirs.encode(own[len(own) // 2 :], normalize_embeddings=True) for own in TEXT.values())
    assert found.after == pytest.approx(np.mean((punjabi @ hindi.T).argmax(1) == np.arange(len(hindi))))
    assert tomllib.loads((tmp_path / "run/study.toml").read_text())["arms"]["adapted"]["scheme"] == [
        "nagari:Guru"
    ]
    assert (
        "already trained"
        in command(
            "study", tmp_path / "run/study.toml", "--out", tmp_path / "run", "--until", "pretrain"
        ).output
    )
    with pytest.raises(XlmindicError, match="overwrite"):
        adapt(model, tmp_path)


def test_with_nothing_else_the_tokenizer_chooses_and_the_command_says_so(model, tmp_path):
    for code, lines in CORPUS.items():
        (tmp_path / f"{code}.txt").write_text("\n".join(lines))
    places = ["--corpus", tmp_path / "{language}.txt", "--to", tmp_path / "to", "--out", tmp_path / "run"]
    said = " ".join(command("adapt", model, "--languages", "hi,pa", *places).output.split())
    assert "on the tokenizer alone" in said and "has gone from" in said
    assert "[UNK]" not in reloaded(tmp_path / "to").tokenizer.tokenize("ਭਾਰਤ")


def test_a_task_chooses_on_dev_and_a_language_that_gets_worse_is_named_first(model, tmp_path, capsys):
    """Its test split asks for the opposite of its dev split."""

    def rows_of(code, mark, labels):
        words = {"hi": ("कमल ", "भारत "), "pa": ("ਕਮਲ ", "ਭਾਰਤ ")}[code]
        return {"text": [f"{words[n % 2] * 6}{mark}{n}" for n in range(60)], "label": labels * 30}

    task = {
        code: {
            "train": rows_of(code, 1, ["a", "b"]),
            "dev": rows_of(code, 2, ["a", "b"]),
            "test": rows_of(code, 3, ["a", "b"] if code == "hi" else ["b", "a"]),
        }
        for code in TEXT
    }
    rows, [chosen] = adapt(model, tmp_path, task=task, pivot="hi", show=True)
    assert (chosen["scheme"], chosen["chosen_on"]) == ("nagari:Guru", "the dev split of task")
    assert rows.loc["pa", "accuracy from hi"].outcome == "worse"
    printed = capsys.readouterr().out
    assert printed.index("Punjabi (pa) got worse") < printed.index("The frozen model")
    assert "Punjabi (pa) got worse" in (tmp_path / "to/README.md").read_text()
    assert read_page(tmp_path / "run/adaptation.html")[1][0].startswith("Punjabi (pa) got worse")


@pytest.mark.slow
@pytest.mark.parametrize("is_sentence_encoder", [True, False])
def test_a_budget_of_time_trains_it_and_is_kept(model, tmp_path, monkeypatch, is_sentence_encoder):
    monkeypatch.setattr("xlmindic.ops.adapt.budget.flops_per_second", lambda: 5e8)
    start = model if is_sentence_encoder else bert(tmp_path / "plain")
    options = {"parallel": TEXT, "pivot": "hi", "minutes": 1}
    if is_sentence_encoder:  # which is random, and so cannot match the names of countries
        monkeypatch.setattr("xlmindic.pretrain.teacher._FEWEST_NAMES_FOUND", 0)
    rows, _ = adapt(start, tmp_path, **options)
    arm = tomllib.loads(written := (tmp_path / "run/study.toml").read_text())["arms"]["adapted"]
    assert arm["distil" if is_sentence_encoder else "pretrain"]["steps"] >= 5
    assert rows.loc["hi", "cosine with the original"].after < 1
    monkeypatch.setattr("xlmindic.ops.adapt.budget.flops_per_second", lambda: 5e9)
    adapt(start, tmp_path, **options, overwrite=True)
    assert (tmp_path / "run/study.toml").read_text() == written


def test_no_row_is_both_chosen_and_reported_on_and_no_test_sentence_is_chosen_on():
    parts = Retrieval.of(
        {code: own + own[:5] for code, own in TEXT.items()}, "hi", {comparable(TEXT["pa"][3])}
    ).parts
    assert sorted([*parts["dev"]["hi"], *parts["test"]["hi"], NAMES[3]]) == NAMES


def test_the_interval_is_that_of_the_paired_differences():
    import scipy.stats

    before, after = np.random.default_rng(0).random((2, 400)) < [[0.5], [0.6]]
    gain, wanted = (
        Gain.of([(Counts.of(before), Counts.of(after))]),
        scipy.stats.ttest_rel(1.0 * after, 1.0 * before),
    )
    assert gain.change - gain.margin == pytest.approx(wanted.confidence_interval().low, abs=5e-4)


def test_devanagari_is_written_last():
    chosen = ["nagari:Guru", "", "iso15919:Deva", "arabic", "nagari:Beng"]
    assert joined_schemes(chosen) == ["arabic", "iso15919:Deva", "nagari:Beng,Guru"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"minutes": 0}, "above 0"),
        ({"teacher": "t"}, "--minutes"),
        ({"parallel": {c: own[:20] for c, own in TEXT.items()}}, "60 rows"),
    ],
)
def test_mistakes(model, tmp_path, options, message):
    with pytest.raises(XlmindicError, match=message):
        adapt(model, tmp_path, **options)
