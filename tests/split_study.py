"""The small study, with a corpus that counts as large, and how to tell that two runs of it agree."""

import time

import numpy as np
import pandas as pd
from safetensors.numpy import load_file

from tests.small_study import write_study
from xlmindic.ops.status import read_status
from xlmindic.store.folder import RunFolder

LONG = ["pretrain.steps=400", "pretrain.checkpoint_every=40", "floors=ngrams"]


def write_split_study(folder, patch):
    """Hindi is in two files, and is the one language that is large."""
    hindi = write_study(folder) / "data/corpus/hi.txt"
    text = hindi.read_text("utf-8")
    hindi.with_name("hi.more.txt").write_text(text * 2, "utf-8")
    hindi.write_text(text * 2, "utf-8")
    patch.setattr("xlmindic.corpus.slices.SMALLEST_BYTES", int(1.5 * len(text.encode())))
    patch.setattr("xlmindic.study.stages.encode._ENCODED_BY_ONE_JOB", 4 * len(text.encode()))
    patch.chdir(folder)
    return folder


def jobs_of(run):
    return {job.name: job for job in read_status(RunFolder(run)).jobs}


def states(run):
    return {name: job.state for name, job in jobs_of(run).items()}


def wait_for(condition, seconds=400, pause=0.02):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(pause)
    return found


def checkpoints(model):
    return sorted(int(path.name) for path in model.glob("checkpoints/*") if path.name.isdecimal())


def assert_same_weights(model, reference, tolerance=1e-5):
    ours, theirs = (load_file(folder / "model/weights.safetensors") for folder in (model, reference))
    assert ours.keys() == theirs.keys()
    for name, array in theirs.items():
        np.testing.assert_allclose(ours[name], array, atol=tolerance, err_msg=name)


def assert_same_results(run, reference):
    for model in reference.glob("*script/0"):
        assert_same_weights(run / model.relative_to(reference), model)
    for name in ("scores.csv", "floors.csv", "comparison.csv", "geometry.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(run / name), pd.read_csv(reference / name), atol=1e-4)
    assert (run / "report.html").exists()
