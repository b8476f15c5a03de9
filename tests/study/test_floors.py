import json
import shutil

import pandas as pd
import pytest

import xlmindic
from tests.command import xlmindic as command
from tests.small_study import write_study

pytestmark = pytest.mark.usefixtures("no_drawing")


@pytest.fixture
def folder(finished_study, tmp_path, monkeypatch):
    shutil.copytree(finished_study, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def study(*overrides, **options):
    return xlmindic.run_study("study.toml", "run", overrides=overrides, **options)


def stages():
    return [arm["stage"] for arm in json.loads(command("status", "run", "--json").stdout)["arms"].values()]


def stamps(folder, *patterns):
    return {path: path.stat().st_mtime_ns for each in patterns for path in folder.glob(f"run/_shared/{each}")}


def test_the_n_gram_floor_needs_no_corpus_and_is_shared(finished_study, tmp_path, monkeypatch):
    monkeypatch.chdir(write_study(tmp_path))
    shutil.rmtree("data/corpus")
    arms = ["arms.multiscript={}", "arms.uniscript.scheme=iso15919", "arms.wide.model.hidden_size=64"]
    printed = command(
        "study", "study.toml", "--out=run", "--until=floors", *(f"--set={a}" for a in arms)
    ).stdout
    assert "The n-gram floor of each arm's text" in printed
    assert len(stamps(tmp_path, "ngrams-*")) == 2 and not stamps(tmp_path, "corpus-*", "untrained-*")
    found, later = pd.read_csv("run/floors.csv"), pd.read_csv(finished_study / "run/floors.csv")
    assert list(found) == [*pd.read_csv(finished_study / "run/scores.csv"), "floor"]
    assert list(found.value[:6]) == list(later.query("floor == 'ngrams'").value)
    assert list(found.value[:3]) == list(found.query("arm == 'wide'").value)
    assert stages() == ["corpus"] * 3


@pytest.mark.parametrize(
    ("overrides", "floors"),
    [(["floors=[]"], set()), (["floors=[]", "tasks.kinds.floors=untrained"], {"untrained"})],
)
def test_a_key_turns_either_off(folder, overrides, floors):
    assert set(study(*overrides).floors.floor) == floors
    assert "n-gram floor on" not in (folder / "run/report.html").read_text("utf-8")
    assert stages() == ["done"] * 2


def test_floors_are_made_once_and_again_after_damage(folder):
    sound, made = (folder / "run/floors.csv").read_bytes(), ("ngrams-*", "untrained-*/**/result.json")
    before = stamps(folder, *made, "floors/*/*")
    study()
    assert stamps(folder, *made, "floors/*/*") == before and len(before) == 2 + 4 + 4
    for path in stamps(folder, "ngrams-*", "floors/uniscript/*"):
        path.write_bytes(path.read_bytes().replace(b'"value": 0.', b'"value": 1.', 1))
    assert stages() == ["done", "floors"]
    assert "damaged" in command("study", "study.toml", "--out=run").stderr
    assert (folder / "run/floors.csv").read_bytes() == sound and stages() == ["done"] * 2


@pytest.mark.slow
def test_arms_that_differ_only_in_pretraining_share_the_untrained_floor(folder):
    before = stamps(folder, "untrained-*/**/result.json")
    arms = ["arms.multiscript={}", "arms.uniscript.scheme=iso15919", "arms.short.pretrain.steps=2"]
    arms.append("tasks.kinds.keep_model=false")
    found = study(*arms, until="evaluate").floors
    assert stamps(folder, "untrained-*/**/result.json") == before
    ours, theirs = (found[found.arm == arm] for arm in ("multiscript", "short"))
    assert list(ours.value) == list(theirs.value) and len(ours) == 3 + 3 * 2


def test_a_released_run_gets_the_untrained_floor_only_when_asked(released_run):
    assert 'floors = ["ngrams"]' in command("study", "study.toml", "--out=run", "--until=evaluate").stderr
    assert set(pd.read_csv("run/floors.csv").floor) == {"ngrams"} and stages() == ["done"] * 3
    study("floors=[ngrams,untrained]", until="floors")
    assert stages() == ["floors"] * 3


def test_evaluate_gives_the_arms_n_gram_floor(folder, capsys):
    keys = {"seeds": 2, "batch_size": 16, "learning_rate": 1e-3, "steps": 6, "max_length": 16}
    xlmindic.evaluate("run/uniscript", "data/tasks/kinds", out="alone", show=True, **keys)
    expected = pd.read_csv("run/floors.csv").query("floor == 'ngrams' and arm == 'uniscript'")
    assert list(pd.read_csv("alone/floors.csv").value) == list(expected.value)
    printed = capsys.readouterr().out
    assert all(f"{value:.4f}" in printed for value in expected.value) and "is not above its n-gram" in printed
