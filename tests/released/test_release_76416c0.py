"""What the second release stored still opens, with nothing redone. make_76416c0.py made it."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file

import xlmindic
from tests.command import xlmindic as command
from tests.released.make import outputs
from tests.released.make_76416c0 import STOPPED
from tests.released.reading import TABLES, assert_holds, costly_files, read_table


@pytest.fixture
def folder(second_release):
    return second_release


def test_it_is_reported_on_with_nothing_redone(folder, no_drawing):
    released = {name: read_table(folder / "run" / name) for name in (*TABLES, "floors.csv", "search.csv")}
    before = costly_files(folder)
    for name in (*released, "report.html", "_shared/report.json"):
        (folder / "run" / name).unlink()
    command("study", "study.toml", "--out", "run")
    assert costly_files(folder) == before
    for name, rows in released.items():
        assert_holds(folder / "run" / name, rows, 1e-6)
    assert {row["counts_examples"] for row in read_table(folder / "run/comparison.csv")} == {"True"}


def test_muon_resumes_from_its_steady_phase_to_the_weights_of_the_release(folder):
    assert "resuming from step 8" in command(*STOPPED).output
    found, released = (
        load_file(f"{run}/uniscript/0/model/weights.safetensors") for run in ("stopped", "run")
    )
    assert found.keys() == released.keys()
    for name, expected in released.items():
        np.testing.assert_allclose(found[name], expected, rtol=0, atol=2e-5, err_msg=name)


def test_it_exports_as_the_release_did_and_that_export_loads(folder):
    command("export", "run/uniscript", "--to", "again")
    released = json.loads((folder / "expected/export.json").read_text())
    for found, expected in zip(outputs("again", released["texts"]), released["outputs"], strict=True):
        assert found["ids"] == expected["ids"]
        np.testing.assert_allclose(found["logits"], expected["logits"], rtol=0, atol=1e-4)
    vectors = xlmindic.load("export").encode(released["texts"])
    for vector, expected in zip(vectors, released["outputs"], strict=True):
        if len(expected["ids"]) < 16:  # at which `outputs` cuts a text
            np.testing.assert_allclose(vector, expected["state"], rtol=0, atol=1e-4)


def test_its_kept_model_gives_the_answers_that_it_gave(folder):
    task = folder / "run/uniscript/0/tasks/answers"
    rows = map(json.loads, (folder / "data/tasks/answers/hi/test.jsonl").read_text().splitlines())
    answers = xlmindic.load(task).predict(
        [{key: row[key] for key in ("question", "context")} for row in rows]
    )
    [saved] = task.rglob("predictions.jsonl")
    released = map(json.loads, saved.read_text("utf-8").splitlines())
    assert answers == [each["prediction"] for each in released if each["language"] == "hi"]
