"""A run keeps the defaults that it began with, whatever a later release does to them."""

import json
import math
import shutil

import pandas as pd
import pytest

from tests.small_study import arms_of, missing, no_training, request_for, run_here
from xlmindic.config import choices
from xlmindic.config.corpus import TokenizerConfig
from xlmindic.config.evaluation import TaskConfig
from xlmindic.config.training import PretrainConfig
from xlmindic.core.errors import XlmindicError
from xlmindic.models.families import family_of
from xlmindic.store.folder import RunFolder
from xlmindic.study.stage import all_stages
from xlmindic.tasks import presets
from xlmindic.tasks.evaluate import recipe_of
from xlmindic.text.builtin import TABLES

THREE_ARMS = ("arms.multiscript={}", "arms.uniscript.scheme=iso15919", "arms.third.scheme=iso15919")


@pytest.fixture
def folder(finished_study, tmp_path, monkeypatch):
    shutil.copytree(finished_study, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def change_defaults(patch):
    """As a later release might: plain keys, a family's, a formula, a preset and a scheme."""
    patch.setattr(PretrainConfig.__dataclass_fields__["clip_norm"], "default", 0.3)
    patch.setattr(TokenizerConfig.__dataclass_fields__["temperature"], "default", 1.0)
    patch.setattr(TaskConfig.__dataclass_fields__["keep_model"], "default", "best")
    patch.setattr(family_of("albert"), "masking", "word")
    patch.setattr("xlmindic.study.request.default_warmup", lambda steps: 7)
    preset = presets.Preset(by_epochs=presets.Recipe(weight_decay=0.5))
    patch.setattr(presets, "Preset", lambda: preset)
    patch.setitem(TABLES, "iso15919", TABLES["iso15919"] | {2: TABLES["iso15919"][1]})


def chosen(arm):
    pretrain, task = arm.config.pretrain, arm.tasks[0]
    decay = recipe_of(arm.encoder(100), task).weight_decay
    versions = [scheme.version for scheme in arm.pipeline.schemes]
    return (
        pretrain.clip_norm,
        arm.config.tokenizer.temperature,
        pretrain.masking,
        pretrain.warmup,
        decay,
        versions,
    )


def test_an_old_run_and_its_new_arm_keep_their_values_and_a_new_run_takes_the_new(
    folder, monkeypatch, capsys
):
    change_defaults(monkeypatch)
    with no_training():
        run_here()
    assert missing() == [] and "pretrain: clip_norm = 1.0" in capsys.readouterr().err
    _, uniscript, third = arms_of("run", *THREE_ARMS)
    assert chosen(uniscript) == chosen(third) == (1.0, 2.0, "ngram", 4, 0.01, [1])
    assert chosen(arms_of("new")[1]) == (0.3, 1.0, "word", 7, 0.5, [2])


def test_an_explicit_key_comes_first_and_one_that_says_the_same_changes_nothing(folder):
    assert missing("pretrain.mask_rate=0.15", "pretrain.masking=ngram", "model.ffn_size=128") == []
    assert "evaluate/uniscript/0/kinds" not in missing("tasks.kinds.weight_decay=0.01")
    with pytest.raises(XlmindicError, match=r"pretrain\.mask_rate was 0\.15, and is now 0\.3"):
        run_here("pretrain.mask_rate=0.3")


def test_a_model_does_not_pass_for_the_new_recipe_when_the_defaults_are_lost(folder, monkeypatch):
    change_defaults(monkeypatch)
    (folder / "run/_shared/defaults.json").write_text("{")
    with pytest.raises(XlmindicError, match=r"defaults\.json is damaged"):
        run_here()
    (folder / "run/_shared/defaults.json").unlink()
    with pytest.raises(XlmindicError, match=r"pretrain\.clip_norm was 1\.0, and is now 0\.3"):
        run_here()


@pytest.mark.parametrize("released", ["released_run", "second_release"])
def test_a_released_run_keeps_that_release_s_defaults(released, request, monkeypatch, no_drawing):
    request.getfixturevalue(released)
    before = pd.read_csv("run/scores.csv")
    change_defaults(monkeypatch)
    monkeypatch.setattr(family_of("modernbert"), "mean_pooling", {})
    with no_training(but="tasks.floors._trained"):  # the first release had no floors
        run_here()
    pd.testing.assert_frame_equal(pd.read_csv("run/scores.csv")[list(before)], before, check_dtype=False)


@pytest.mark.parametrize(
    ("stage", "more"),
    [
        ("tokenizer", "arms.third.scheme=cipher"),
        ("pretrain", "pretrain_seeds=2"),
        ("evaluate", "tasks.kinds.seeds=3"),
    ],
)
def test_finished_work_stands_when_a_method_changes_and_is_not_added_to(folder, monkeypatch, stage, more):
    monkeypatch.setattr(type(all_stages()[stage]), "version", all_stages()[stage].version + 1)
    monkeypatch.setattr("xlmindic.store.input_copies.METHOD_VERSION", 2 if stage == "evaluate" else 1)
    with no_training():
        run_here()
        with pytest.raises(XlmindicError, match=f"{stage}/.* can no longer be made.*another --out"):
            run_here(more)


@pytest.mark.slow
def test_a_new_arm_takes_the_precision_that_auto_first_came_to(folder, monkeypatch):
    for module in ("study.pretraining", "tasks.evaluate"):
        monkeypatch.setattr(f"xlmindic.{module}.fastest_dtype", lambda: "bfloat16")
    run_here(*THREE_ARMS, "floors=[]", until="evaluate")
    assert json.loads((folder / "run/third/0/model/model.json").read_text())["precision"] == "float32"
    assert set(pd.read_csv("run/scores.csv").precision) == {"float32"}


def test_a_run_keeps_what_was_chosen_for_it(folder, monkeypatch):
    def settings(out):
        request, run = request_for("model={}", "pretrain={}"), RunFolder(out)
        arm = request.sized_study(run).arms["uniscript"]
        run.defaults.save()
        return arm.model.layers, arm.pretrain.learning_rate, arm.pretrain.batch_size

    before = settings("old")
    monkeypatch.setattr(choices, "_WIDTHS", {math.inf: (5, 0.5, 0.5)})
    monkeypatch.setattr(choices, "_SCALES", {math.inf: (64, 16, 32)})
    assert settings("old") == before != settings("new") == (5, 0.5, 16)
