"""Real processes: several hosts on loopback, and jobs that are killed."""

import contextlib
import csv
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from xlmindic.pretrain.layout import read_log
from xlmindic.store.models import resolve_model

pytestmark = pytest.mark.slow
LONG = ["--arm", "uniscript", "--set", "pretrain.steps=400", "--set", "pretrain.checkpoint_every=40"]


@pytest.fixture
def folder(finished_study, tmp_path):
    shutil.copytree(finished_study, tmp_path, dirs_exist_ok=True)
    return tmp_path


@contextlib.contextmanager
def hosts(folder, count, *arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    # Small programs are cached too, so that each restart is quick.
    env = os.environ | {"XLA_FLAGS": "", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    with (folder / "output.txt").open("a") as output:
        jobs = [
            subprocess.Popen(
                [Path(sys.executable).with_name("xlmindic"), *arguments]
                + (["--host", f"{index}/{count}@127.0.0.1:{port}"] if count > 1 else []),
                cwd=folder,
                env=env,
                stdout=output,
                stderr=output,
            )
            for index in range(count)
        ]
    try:
        yield jobs
    finally:
        for job in jobs:
            job.kill()
            job.wait()


def finish(folder, count, *arguments):
    with hosts(folder, count, *arguments) as jobs:
        assert [job.wait(600) for job in jobs] == [0] * count, (folder / "output.txt").read_text()


def wait_for(condition, jobs, pause=0.02):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline and all(job.poll() is None for job in jobs)
        time.sleep(pause)


def saved(out, partial=False):
    names = [path.name for path in (out / "uniscript/0/checkpoints").glob("[0-9]*")]
    return {name for name in names if name.isdecimal() != partial}


def values(path):
    with path.open(encoding="utf-8") as file:
        return [float(row["value"]) for row in csv.DictReader(file)]


def test_two_hosts_run_a_whole_study_and_match_one(folder):
    finish(folder, 2, "study", "study.toml", "--out", "two")
    for arm in ("multiscript", "uniscript"):
        one, two = (read_log(folder / out / arm / "0") for out in ("run", "two"))
        np.testing.assert_allclose([r["loss"] for r in two], [r["loss"] for r in one], atol=1e-4)
    for name in ("scores.csv", "floors.csv"):
        assert values(folder / "two" / name) == values(folder / "run" / name)
    np.testing.assert_allclose(
        values(folder / "two/geometry.csv"), values(folder / "run/geometry.csv"), atol=1e-3
    )


def test_two_hosts_stop_together_when_one_is_told_to_and_one_host_resumes(folder):
    arguments = ["pretrain", "study.toml", "--out", "cut", *LONG]
    with hosts(folder, 2, *arguments) as jobs:
        wait_for(lambda: saved(folder / "cut"), jobs)
        jobs[1].send_signal(signal.SIGTERM)
        assert [job.wait(120) for job in jobs] == [143, 143]
    stopped_at = read_log(folder / "cut/uniscript/0")[-1]["step"]
    assert stopped_at == max(map(int, saved(folder / "cut"))) < 400
    finish(folder, 1, *arguments)
    assert f"resuming from step {stopped_at}" in (folder / "output.txt").read_text()


def test_five_kills_change_no_bit_of_the_weights(folder):
    finish(folder, 2, "pretrain", "study.toml", "--out", "whole", *LONG)
    arguments, out, chance = (
        ["pretrain", "study.toml", "--out", "cut", *LONG],
        folder / "cut",
        random.Random(0),
    )
    half_written, output = [], folder / "output.txt"
    for kill in range(5):
        before, resumptions = saved(out) | saved(out, partial=True), output.read_text().count("resuming")
        with hosts(folder, 2, *arguments) as jobs:
            during_save = kill % 2 == 1
            if during_save:  # polling fast enough to catch a save would slow the start-up
                wait_for(lambda: output.read_text().count("resuming") > resumptions, jobs)  # noqa: B023
            wait_for(lambda: saved(out, during_save) - before, jobs, 0.001 if during_save else 0.02)  # noqa: B023
            time.sleep(0 if during_save else chance.uniform(0, 0.1))
        half_written += saved(out, partial=True)
    assert half_written
    assert not (out / "uniscript/0/model").exists()
    finish(folder, 2, *arguments)
    whole, resumed = (resolve_model(str(folder / name / "uniscript")) for name in ("whole", "cut"))
    np.testing.assert_equal(resumed.weights, whole.weights)
    steps = [record["step"] for record in read_log(out / "uniscript/0")]
    assert steps == list(range(5, 401, 5))
