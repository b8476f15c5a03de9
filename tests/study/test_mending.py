"""Quick cases of damage. test_damage.py tries every file."""

import shutil

import numpy as np
import pytest
import safetensors.numpy

from xlmindic.core.errors import Damaged
from xlmindic.geometry.result import Geometry
from xlmindic.ops.clean import clean_run
from xlmindic.ops.status import read_status
from xlmindic.pretrain.layout import read_log
from xlmindic.pretrain.log import TrainingLog
from xlmindic.store.folder import RunFolder
from xlmindic.store.models import resolve_model
from xlmindic.tasks.kept import load_finetuned
from xlmindic.tasks.store import MODEL, Evaluation


def flip(path, at=-9):
    content = bytearray(path.read_bytes())
    content[at] ^= 1
    path.write_bytes(content)


def test_a_models_weights_and_tokenizer_are_rebuilt_while_there_is_a_sound_copy(released_run, capsys):
    folder = released_run / "uniscript/0"
    files = {path: path.read_bytes() for path in folder.glob("model/**/*.*") if path.suffix != ".json"}
    for path in files:
        flip(path)
    assert resolve_model("run/uniscript").weights
    assert (
        files == {path: path.read_bytes() for path in files} and capsys.readouterr().err.count("damaged") == 2
    )
    flip(folder / "model/weights.safetensors")
    shutil.rmtree(folder / "checkpoints/12")
    with pytest.raises(Damaged, match=r"weights\.safetensors is damaged"):
        _ = resolve_model("run/uniscript").weights


def test_a_damaged_result_or_kept_model_is_never_used(released_run):
    folder = released_run / "multiscript/0/tasks/kinds"
    saved, weights = Evaluation.latest(folder), load_finetuned(folder, seed=0).weights
    result = {"test": {"hi": {"accuracy": {"value": 0.2167}}}, "dev": 1.0, "labels": ["a", "b"]}
    saved.save("all", 0, result, {"hi": [{"label": "a"}]}, {MODEL: safetensors.numpy.save(weights)})
    assert saved.is_saved("all", 0)
    np.testing.assert_equal(load_finetuned(folder).weights, weights)
    record = saved.result("all", 0)
    flip(record.file("model.safetensors"))
    with pytest.raises(Damaged, match=r"model\.safetensors is damaged"):
        load_finetuned(folder)
    flip(record.file("predictions.jsonl"))
    assert not saved.is_saved("all", 0)
    record.path.write_text(record.path.read_text().replace("0.2167", "1.2167"))
    with pytest.raises(Damaged, match=r"result\.json is damaged"):
        saved.scores("multiscript", "kinds")


def test_a_released_measurement_shows_damage_too(released_run):
    flipped, cut, sound = released_run.glob("*/0/geometry/*/measures.npz")
    flip(flipped, 200)
    cut.write_bytes(cut.read_bytes()[:999])
    for path in (flipped, cut):
        with pytest.raises(Damaged, match="the model is measured again"):
            Geometry.load(path.parent)
    assert Geometry.load(sound.parent).languages == ["bn", "hi"]


def test_damaged_lines_of_a_log_are_counted_and_left_out(tmp_path, capsys):
    log = TrainingLog(tmp_path, 0)
    for step in (1, 2, 3):
        log.add({"step": step, "loss": 2.5})
    log.close()
    first, second, third = (path := tmp_path / "log.jsonl").read_text().splitlines(keepends=True)
    path.write_text(first + second.replace("2.5", "3.5") + third[:-9])
    assert [(each["step"], each["loss"]) for each in read_log(tmp_path)] == [(1, 2.5)]
    assert "damaged, and 2 line(s)" in capsys.readouterr().err
    path.write_text(first)
    assert len(read_log(tmp_path, 3)) == 1 and "ends before step 3" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("damaged", "spared"),
    [
        ("uniscript/0/model/model.json", "uniscript/0/checkpoints/8/*"),
        ("uniscript/0/inputs.json", "uniscript/0/checkpoints/8/*"),
        ("uniscript/arm.json", "_shared/shards-*/*/*.tokens"),
        ("_shared/corpus-*/hi/*.part", "_shared/shards-*/*/*.tokens"),
    ],
)
def test_status_and_clean_outlast_damage_and_spare_what_could_mend_it(released_run, damaged, spared):
    (path,) = released_run.glob(damaged)
    path.write_bytes(path.read_bytes()[:50])
    before, run = set(released_run.glob(spared)), RunFolder(released_run)
    assert read_status(run).done == ("uniscript/0" not in damaged)
    clean_run(run)
    assert before and before == set(released_run.glob(spared))
    assert not (released_run / "multiscript/0/checkpoints/8").exists()
