"""The public functions, on the pinned run, against transformers and the commands' own files."""

import contextlib
import tarfile
import tomllib

import numpy as np
import pandas as pd
import pytest
import torch
import transformers

import xlmindic
from tests.released.make import ARCHIVE, STUDY
from xlmindic import XlmindicError

TEXTS = ["भारत", "ভারত এবং নেপাল", "संयुक्त राज्य अमेरिका", "जापानी येन", "বাংলাদেশ"]


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory, no_drawing):
    folder = tmp_path_factory.mktemp("api")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    with contextlib.chdir(folder):
        yield folder


@pytest.fixture(scope="module")
def exported():
    return xlmindic.export("run/uniscript", to="exported")


@pytest.mark.parametrize("source", ["run/uniscript", "exported"])
def test_encode_gives_transformers_mean_pooled_states(exported, source):
    inputs = transformers.AutoTokenizer.from_pretrained(exported)(TEXTS, padding=True, return_tensors="pt")
    with torch.no_grad():
        states = transformers.AutoModel.from_pretrained(exported)(**inputs).last_hidden_state
    mask = inputs["attention_mask"][..., None]
    model = xlmindic.load(source)
    np.testing.assert_allclose(
        model.encode(pd.Series(TEXTS)), (states * mask).sum(1) / mask.sum(1), atol=1e-4
    )
    np.testing.assert_allclose(model.encode(TEXTS[1], pooling="first"), states[1, 0], atol=1e-4)


def test_fill_mask_agrees_with_the_pipeline(exported):
    expected = transformers.pipeline("fill-mask", model=str(exported))("भारत [MASK]")
    for source in ("run/uniscript", exported):
        found = xlmindic.load(source).fill_mask("भारत [MASK]")
        assert [each["token"] for each in found] == [each["token"] for each in expected]
        for ours, theirs in zip(found, expected, strict=True):
            assert ours["score"] == pytest.approx(theirs["score"], abs=1e-5)
            assert ours["sequence"].startswith("भारत")
            assert ours["token_str"] == xlmindic.transliterate(theirs["token_str"].strip(), to="Deva")


def test_predict_agrees_with_the_pipeline_wherever_the_model_is_kept():
    settings = {"seeds": 1, "steps": 60, "learning_rate": 1e-2, "max_length": 16, "keep_model": True}
    scores = xlmindic.evaluate(xlmindic.load("run/uniscript"), "data/tasks/kinds", out="tuned", **settings)
    pd.testing.assert_frame_equal(
        scores, pd.read_csv("tuned/scores.csv").assign(outcomes=""), check_dtype=False
    )
    texts = [*TEXTS, *pd.read_csv("data/parallel/names.tsv", sep="\t").hi]
    for arm, task, kept in (
        ("uniscript", "tuned/uniscript/0/kinds", "tuned/uniscript/0/kinds"),
        ("multiscript", "kinds", "run/multiscript/0/tasks/kinds"),
    ):
        folder = xlmindic.export(f"run/{arm}", to=f"{arm}-kinds", task=task)
        found = transformers.pipeline("text-classification", model=str(folder))(texts, truncation=True)
        expected = [each["label"] for each in found]
        assert xlmindic.load(kept).predict(texts) == xlmindic.load(folder).predict(texts) == expected
        assert arm == "multiscript" or len(set(expected)) > 1


def test_a_study_from_a_dict_gives_its_files_as_frames(folder, capsys):
    run = xlmindic.run_study(tomllib.loads(STUDY) | {"languages": ("hi", "bn")}, out=folder / "run")
    assert not capsys.readouterr().out
    assert run.report == folder / "run/report.html" and run.report.exists()
    for name in ("scores", "comparison", "means", "geometry"):
        stored = pd.read_csv(folder / f"run/{name}.csv")
        assert list(getattr(run, name)) == list(stored) and len(getattr(run, name)) == len(stored) > 0
    np.testing.assert_allclose(run.scores.value, pd.read_csv(folder / "run/scores.csv").value)
    columns = ["task", "language", "metric", "arm", "delta", "p", "p_holm"]
    for scores in (run.scores, "run/scores.csv"):
        pd.testing.assert_frame_equal(
            xlmindic.compare(scores, "multiscript")[columns], run.comparison[columns]
        )
    with pytest.raises(XlmindicError, match=r"did not write comparison\.csv"):
        _ = xlmindic.run_study("study.toml", out="run", until="evaluate").comparison


def test_names_that_look_like_numbers_or_formulas_stay_text():
    rows = [(arm, "t", "nan", "f1", seed, 0.1 * seed) for arm in ("1", "=2") for seed in range(3)]
    scores = pd.DataFrame(rows, columns=["arm", "task", "language", "metric", "seed", "value"])
    [row] = xlmindic.compare(scores, baseline="1").to_dict("records")
    assert (row["arm"], row["baseline"], row["language"], row["delta"]) == ("=2", "1", "nan", 0)


def test_an_audit_takes_loaded_models_and_gives_the_studys_geometry():
    found = xlmindic.audit(
        [xlmindic.load("run/uniscript")], data="data/parallel/names.tsv", out="audit", resamples=100
    )
    stored = pd.read_csv("run/geometry.csv").query("model == 'uniscript'")
    np.testing.assert_allclose(found.value, stored.value, atol=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: xlmindic.load("run/uniscript").predict(["भारत"]), "not fine-tuned"),
        (lambda: xlmindic.load("run/uniscript/0/tasks/tags"), "keep_model"),
        (lambda: xlmindic.run_study("study.toml", out="run", until="tokeniser"), "Did you mean 'tokenizer'"),
        (lambda: xlmindic.evaluate("run/uniscript", "data/tasks/kinds", seed=1), "Did you mean 'seeds'"),
        (lambda: xlmindic.export("run", to="none"), "Add an arm"),
        (lambda: xlmindic.export("nowhere/arm", to="none"), "not a run folder"),
    ],
)
def test_a_mistake_is_an_error_that_names_the_remedy(call, message):
    with pytest.raises(XlmindicError, match=message):
        call()


def test_fertility_takes_one_language_from_a_list_or_a_file(exported, tmp_path):
    hindi = [TEXTS[0], *TEXTS[2:4]]
    (tmp_path / "hi.txt").write_text("\n\n".join(hindi), "utf-8")
    (tmp_path / "news.txt").write_text("\n".join(hindi), "utf-8")
    found = xlmindic.fertility(exported, hindi, languages="hi")
    pd.testing.assert_frame_equal(found, xlmindic.fertility(exported, tmp_path / "hi.txt"))
    theirs = transformers.AutoTokenizer.from_pretrained(exported)
    counts = [len(theirs.tokenize(word)) for word in " ".join(hindi).split()]
    assert found.query("metric == 'fertility'").value.item() == pytest.approx(np.mean(counts))
    with pytest.raises(XlmindicError, match="--languages hi"):
        xlmindic.fertility(exported, tmp_path / "news.txt")


def test_predictions_give_the_scores_and_one_key_keeps_their_text_off_the_page(folder):
    for quotes in (True, False):
        run = xlmindic.run_study(tomllib.loads(STUDY) | {"quote_examples": quotes}, out=folder / "run")
        page = run.report.read_text("utf-8")
        is_quoted = any(f"<td>{text}</td>" in page for text in run.predictions.text)
        assert is_quoted == ("quotes test examples" in page) == quotes
    keys = ["arm", "task", "language", "pretrain_seed", "seed"]
    right = run.predictions.query("is_scored").groupby(keys, dropna=False).is_right.mean().reset_index()
    both = run.scores.query("metric == 'accuracy'").astype({"seed": "Int64"}).merge(right, "left", keys)
    assert set(both.task) == {"kinds", "choice", "cloze"}
    assert list(both.value) == pytest.approx(list(both.is_right))
