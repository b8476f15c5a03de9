"""A stage is one file, which every executor and `status` then know."""

import json
import shutil
from pathlib import Path

import pytest

from tests.command import xlmindic
from tests.conftest import QUICK_COMPILER
from tests.small_study import no_training
from tests.split_study import states
from xlmindic.study import stages
from xlmindic.study.stage import all_stages

TOY = Path(__file__).with_name("stages")
STUDY = ("study", "study.toml", "--out", "run")


@pytest.fixture
def folder(finished_study, tmp_path, monkeypatch):
    """With the toy's file as if it lay among the package's stages, here and in any worker process."""
    shutil.copytree(finished_study, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(stages, "__path__", [*stages.__path__, str(TOY)])
    (tmp_path / "sitecustomize.py").write_text(
        f"import xlmindic.study.stages as stages\nstages.__path__.append({str(TOY)!r})"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("XLA_FLAGS", QUICK_COMPILER)
    all_stages.cache_clear()
    yield tmp_path
    all_stages.cache_clear()


def stages_next():
    return [arm["stage"] for arm in json.loads(xlmindic("status", "run", "--json").stdout)["arms"].values()]


def assert_counted(folder):
    for arm in ("multiscript", "uniscript"):
        model = json.loads((folder / "run" / arm / "0/model/model.json").read_text())
        assert json.loads((folder / "run" / arm / "0/toy.json").read_text())["count"] == model["parameters"]
    assert stages_next() == ["done", "done"]


def test_a_new_stage_runs_in_order_and_shows_in_status(folder):
    assert stages_next() == ["toy", "toy"]
    with no_training():
        xlmindic(*STUDY, "--until", "evaluate")
        assert stages_next() == ["toy", "toy"]
        xlmindic(*STUDY, "--until", "geometry", "--arm", "uniscript")
        assert stages_next() == ["toy", "done"]
        xlmindic(*STUDY, "--until", "geometry")
    assert_counted(folder)


@pytest.mark.slow
def test_a_new_stage_runs_as_jobs(folder):
    xlmindic(*STUDY, "--until", "geometry", "--jobs", 2)
    assert_counted(folder)
    assert states("run")["toy/uniscript/0"] == "done"
