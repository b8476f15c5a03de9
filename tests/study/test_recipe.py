"""A ModernBERT with Muon and phases, through a whole study."""

import os
import signal

import numpy as np
import pytest
import transformers
from upath import UPath

import xlmindic
from tests.small_study import write_study
from xlmindic.config.evaluation import TaskConfig
from xlmindic.config.schema import apply_overrides
from xlmindic.config.study import build_study
from xlmindic.config.training import ModelConfig
from xlmindic.core.done import Record
from xlmindic.core.errors import Stopped, XlmindicError
from xlmindic.pretrain.batches import PackedCorpus
from xlmindic.pretrain.layout import read_log
from xlmindic.study.builtin import builtin_table

MODEL = {"family": "modernbert", "hidden_size": 32, "layers": 2, "heads": 2, "init": "fast"}
PRETRAIN = {
    **{"steps": 40, "batch_size": 8, "sequence_length": 32, "log_every": 5, "mask_rate": 0.3},
    **{"optimizer": "muon", "learning_rate": 0.01, "warmup_steps": 4, "decay_steps": 10},
    "phases": [{"after_step": 25, "mask_rate": 0.1, "temperature": 5}],
}


def study(folder, **pretrain):
    return {
        "languages": ["hi", "bn", "gu"],
        "data": str(folder / "data"),
        "arms": {"uniscript": {"scheme": "iso15919"}},
        "corpus": {"held_out": 0.1, "max_mb": {"gu": 0.002}},
        "tokenizer": {"vocab_size": 300},
        "model": MODEL | {"attention": ["local", "global"], "window": 2},
        "pretrain": PRETRAIN | pretrain,
        "tasks": {"kinds": {"seeds": 1, "learning_rate": 3e-3, "steps": 30, "keep_model": True}},
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = write_study(tmp_path_factory.mktemp("recipe"))
    xlmindic.run_study(study(folder), out=folder / "run", until="evaluate")
    return folder


def test_its_classifier_takes_the_mean_and_so_does_the_export(folder, tmp_path):
    texts = [
        line.split("\t")[0] for line in (folder / "data/tasks/kinds/hi/test.tsv").read_text().splitlines()
    ]
    xlmindic.export(folder / "run/uniscript", tmp_path, task="kinds")
    classify = transformers.pipeline("text-classification", str(tmp_path))
    assert classify.model.config.classifier_pooling == "mean"
    labels = xlmindic.load(folder / "run/uniscript/0/tasks/kinds").predict(texts)
    assert labels == [each["label"] for each in classify(texts)] and len(set(labels)) > 1
    assert "rate after step 25 | 0.1 |" in (tmp_path / "README.md").read_text()


@pytest.mark.slow
def test_a_run_stopped_while_steady_is_extended_as_if_it_had_been_planned_so(folder, tmp_path, monkeypatch):
    def run(**pretrain):
        xlmindic.run_study(study(folder, **pretrain), out=tmp_path, until="pretrain")

    def stop_early(corpus, seed, numbers, read=PackedCorpus.training_rows):
        if numbers[0] == 12 * 8:  # read up to four steps ahead, so the run stops at 8 or later
            os.kill(os.getpid(), signal.SIGTERM)
        return read(corpus, seed, numbers)

    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(PackedCorpus, "training_rows", stop_early)
        run(steps=30, phases=[{"after_step": 28, "mask_rate": 0.2}])
    for change in (
        {"warmup_steps": 3},
        {"decay_steps": 34},
        {"phases": [{"after_step": 2, "mask_rate": 0.1}]},
    ):
        with pytest.raises(XlmindicError, match="extended only from before its decay"):
            run(**change)
    run()
    planned, extended = (
        xlmindic.load(each / "uniscript").encode("भारत") for each in (folder / "run", tmp_path)
    )
    np.testing.assert_array_equal(extended, planned)
    assert [line["step"] for line in read_log(tmp_path / "uniscript/0")][-3:] == [30, 35, 40]
    with pytest.raises(XlmindicError, match="steps was 40, and is now 50"):
        run(steps=50)


def test_an_arm_may_start_from_a_runs_arm_and_name_its_scheme(folder, tmp_path):
    def run(scheme):
        start = {"model": {"start_from": str(folder / "run/uniscript")}, "arms": {"more": {"scheme": scheme}}}
        start |= {"tokenizer": {}, "pretrain": {"steps": 0, "sequence_length": 32}}
        xlmindic.run_study(study(folder) | start, out=tmp_path, until="pretrain")

    with pytest.raises(XlmindicError, match="which is not cipher"):
        run("cipher")
    run("iso15919")
    first, more = (xlmindic.load(arm).encode("भारत") for arm in (folder / "run/uniscript", tmp_path / "more"))
    np.testing.assert_array_equal(more, first)


def test_the_built_in_study_keeps_its_albert_where_it_had_one(released_run, tmp_path):
    def arm(out, *overrides):
        table, run = builtin_table(str(out), overrides)
        return build_study(apply_overrides(table, overrides), "built-in", run.defaults).arms["uniscript"]

    new = tmp_path / "new"
    assert arm(new).model.family == arm(new, "pretrain.steps=9").model.family == "modernbert"
    assert arm(new, "model.family=rembert").model.family == "rembert"
    assert arm(new, "model.embedding_size=64").model.family == "albert"
    assert arm(new, "model.embedding_size=64").model.window is None
    Record(UPath(released_run / "_shared/names/names.json"), "builtin_data").write()
    earlier = arm(released_run)  # the pinned run, as if it had been the built-in study
    assert earlier.model == ModelConfig(
        embedding_size=8, hidden_size=16, ffn_size=16, layers=1, heads=2, init="fast"
    )
    assert (earlier.pretrain.steps, earlier.scheme, earlier.data) == (12, ("iso15919",), None)
    then = {"recipe": "preset", "test_examples": "all", "same_text": False, "tune_floors": False}
    assert earlier.tasks["tags"] == TaskConfig(
        seeds=2, batch_size=8, learning_rate=1e-2, steps=4, max_length=16, **then
    )
