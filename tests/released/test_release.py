"""A run folder that the first release made still opens, with nothing redone. make.py made it."""

import dataclasses
import json
import shutil

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.command import xlmindic
from tests.released.make import outputs
from tests.released.reading import TABLES, assert_holds, costly_files, read_table

ARMS = ("multiscript", "uniscript", "continued")


@pytest.fixture
def folder(released_run):
    return released_run.parent


@pytest.mark.parametrize("report", ["kept", "deleted"])
def test_it_is_reported_on_with_nothing_redone(folder, report):
    before, released = costly_files(folder), {name: read_table(folder / "run" / name) for name in TABLES}
    for name in (*TABLES, "report.html", "_shared/report.json") if report == "deleted" else ():
        (folder / "run" / name).unlink()
    assert json.loads(xlmindic("status", "run", "--json").output)["done"] == (report == "kept")
    xlmindic("study", "study.toml", "--out", "run")
    assert costly_files(folder) == before
    for name, rows in released.items():
        assert_holds(folder / "run" / name, rows, 1e-6)
    assert "continued" in (folder / "run/report.html").read_text("utf-8")
    assert json.loads(xlmindic("status", "run", "--json").output)["done"]


@pytest.mark.slow
def test_it_resumes_to_the_weights_of_the_release_given_its_dropout_draws(folder, monkeypatch):
    def as_released(x, rate, key):
        return x if key is None else x * jax.random.bernoulli(key, 1 - rate, x.shape) / (1 - rate)

    monkeypatch.setattr("xlmindic.models.families.albert.dropout", as_released)
    monkeypatch.setattr("xlmindic.pretrain.loop.fitted_here", dataclasses.replace)  # so it is compiled anew
    released = {arm: load_file(folder / f"run/{arm}/0/model/weights.safetensors") for arm in ARMS}
    for arm in ARMS:
        shutil.rmtree(folder / f"run/{arm}/0/model")
        shutil.rmtree(folder / f"run/{arm}/0/checkpoints/12")
    output = xlmindic("study", "study.toml", "--out", "run", "--until", "pretrain").output
    for arm in ARMS:
        assert f"{arm}: resuming from step 8" in output
        weights = load_file(folder / f"run/{arm}/0/model/weights.safetensors")
        assert weights.keys() == released[arm].keys()
        # The last four steps move a weight by up to 3e-3. BERT's layers draw other dropout masks.
        gaps = np.concatenate([np.abs(weights[name] - released[arm][name]).ravel() for name in weights])
        assert gaps.mean() < 2e-4 if arm == "continued" else gaps.max() < 2e-5


@pytest.mark.parametrize(
    ("name", "choice"),
    [("uniscript", ["uniscript"]), ("continued", ["continued"]), ("kinds", ["multiscript", "--task=kinds"])],
)
def test_its_exports_give_transformers_what_the_release_s_gave(folder, name, choice):
    xlmindic("export", "run", "--to", "again", "--arm", *choice)
    released = json.loads((folder / "expected/exports.json").read_text())
    for found, expected in zip(outputs("again", released["texts"]), released["outputs"][name], strict=True):
        assert found["ids"] == expected["ids"]
        for key in ("state", "logits"):
            np.testing.assert_allclose(found[key], expected[key], rtol=0, atol=1e-4)


def test_its_export_imports(folder):
    xlmindic("geometry", "export", "--data", "data/parallel/names.tsv", "--out", "audit")
    assert_holds(folder / "audit/geometry.csv", read_table(folder / "expected/export_geometry.csv"), 1e-4)
