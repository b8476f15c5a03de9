"""These need a Slurm of their own, in which test_jobs.py runs them."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import xlmindic
from tests.command import xlmindic as in_process
from tests.conftest import QUICK_COMPILER
from tests.split_study import (
    LONG,
    assert_same_results,
    assert_same_weights,
    checkpoints,
    jobs_of,
    states,
    wait_for,
    write_split_study,
)
from xlmindic.core.errors import XlmindicError

SETS = [f"--set={each}" for each in LONG]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, command):
    assert os.environ.get("XLMINDIC_ISOLATED"), (
        "run these by scripts/with_slurm.sh, never on a shared cluster"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XLA_FLAGS", QUICK_COMPILER)
        folder = write_split_study(tmp_path_factory.mktemp("on slurm 100%"), patch)
        done = command("study", "study.toml", "--out", "in-order", *SETS)
        assert done.returncode == 0, done.stderr
        yield folder


def slurm(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def queue():
    """Each job's id and the GPUs that it asks for."""
    rows = (line.split() for line in slurm("squeue", "--noheader", "--format=%j %i %b").splitlines())
    return {name.partition("@")[0]: (number, gpus) for name, number, gpus in rows}


def processes():
    """One that has just ended has no command line."""
    return psutil.process_iter(["cmdline", "name"], ad_value=())


def paused(run, name):
    """Its processes, stopped just after a checkpoint. Slurm wakes them when it signals them."""
    model = run / name.removeprefix("pretrain/")
    wait_for(lambda: checkpoints(model))
    found = [p for p in processes() if name in p.info["cmdline"]]
    tasks = [process for process in found if process.info["name"] != "srun"]
    for task in tasks:
        task.suspend()
    assert tasks and not (model / "model").exists()
    return tasks


def wait_until_idle():
    wait_for(lambda: not queue(), pause=0.5)


def test_a_study_reaches_its_report_through_a_cancelled_job_and_a_time_limit(folder):
    run, line = (
        folder / "run",
        ["study", "study.toml", "--out", "run", *SETS, "--slurm", "time=10"],
    )
    in_process(*line)
    first = queue()
    assert {"filter/multiscript/hi/1", "clean/multiscript/hi", "encode/uniscript/1", "report"} <= set(first)
    limited, cancelled = "pretrain/multiscript/0", "pretrain/uniscript/0"
    slurm("scontrol", "hold", first[cancelled][0])
    in_process(*line)
    assert queue().items() <= first.items()
    with pytest.raises(XlmindicError, match="in Slurm's queue under other settings"):
        in_process(*line, "--set", "pretrain.steps=9")

    paused(run, limited)
    slurm("scontrol", "update", f"JobId={first[limited][0]}", "TimeLimit=2")
    wait_for(lambda: "requeued" in Path(jobs_of(run)[limited].log).read_text(), pause=0.5)
    slurm("scontrol", "update", f"JobId={first[limited][0]}", "TimeLimit=10")

    slurm("scontrol", "release", first[cancelled][0])
    paused(run, cancelled)
    slurm("scancel", first[cancelled][0])
    wait_until_idle()
    assert {name: state for name, state in states(run).items() if state != "done"} == {
        cancelled: "cancelled",
        "evaluate/uniscript/0/kinds": "blocked",
        "geometry/uniscript/0": "blocked",
        "report": "blocked",
    }
    assert jobs_of(run)[limited].slurm_id == first[limited][0]

    in_process(*line)
    assert set(queue()) == {cancelled, "evaluate/uniscript/0/kinds", "geometry/uniscript/0", "report"}
    wait_until_idle()
    assert set(states(run).values()) == {"done"}
    for name in (limited, cancelled):
        log = Path(jobs_of(run)[name].log).read_text()
        step = log.split("saving step ")[1].split(".")[0]
        assert f"resuming from step {step}" in log
    assert_same_results(run, folder / "in-order")
    assert "The report is" in in_process(*line).output and not queue()


def test_a_job_of_two_tasks_is_preempted_and_ends_as_one_task_does(folder):
    run, name = folder / "two", "pretrain/uniscript/0"
    xlmindic.run_study("study.toml", run, overrides=LONG, arm="uniscript", until="tokenizer")
    xlmindic.run_study(
        "study.toml", run, overrides=LONG, arm="uniscript", until="pretrain", slurm={"ntasks": 2}
    )
    assert list(queue()) == [name] and len(paused(run, name)) == 2
    slurm("srun", "--partition=urgent", "--ntasks=2", "true")
    assert states(run)[name] in ("queued", "running")
    wait_until_idle()
    log = Path(jobs_of(run)[name].log).read_text()
    assert states(run)[name] == "done" and "saving step" in log and "resuming from step" in log, log
    assert '"2 × cpu"' in (run / "uniscript/0/model/model.json").read_text("utf-8")
    assert_same_weights(run / "uniscript/0", folder / "in-order/uniscript/0", 2e-3)


def test_a_job_that_was_booked_a_gpu_and_finds_none_stops(folder, tmp_path, monkeypatch):
    (tmp_path / "jax_cuda12_plugin.py").touch()  # enough for the login node
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("JAX_PLATFORMS")  # there is only loopback here
    line = ["study", "study.toml", "--out", "idle", "--arm", "uniscript"]
    in_process(*line, "--until", "tokenizer")
    in_process(*line, "--slurm", "gres=gpu:1")
    on_gpus = {name.partition("/")[0] for name, (_, gpus) in queue().items() if "gpu" in gpus}
    assert on_gpus == {"pretrain", "evaluate", "untrained", "geometry"}
    wait_until_idle()
    job = jobs_of("idle")["pretrain/uniscript/0"]
    assert job.state == "failed" and "JAX sees only the CPU" in job.message
    assert not list(Path("idle").rglob("log.jsonl"))


@pytest.mark.parametrize("request_", ["--gres=gpu:2", "--gpus-per-task=1"])
def test_two_tasks_on_a_node_take_a_gpu_each(request_):
    code = """from xlmindic.launch.slurm_job import gpus_of_task, host_of_task, visible_gpus
print([visible_gpus()[at] for at in gpus_of_task()] if gpus_of_task() else visible_gpus(), host_of_task())"""
    printed = slurm("srun", "--ntasks=2", request_, sys.executable, "-c", code)
    assert sorted(line.partition(":")[0] for line in printed.splitlines()) == [
        "['0'] 0/2@127.0.0.1",
        "['1'] 1/2@127.0.0.1",
    ]


def test_a_bad_option_submits_nothing_and_cancel_empties_the_queue(folder, monkeypatch):
    line = ["study", "study.toml", "--out", "stopped", "--slurm"]
    with pytest.raises(XlmindicError, match=r"(?i)invalid partition.*Nothing was submitted"):
        in_process(*line, "report.partition=none")
    assert not queue()
    in_process(*line, "begin=now+1hour")
    count = len(queue())
    monkeypatch.setenv("SQUEUE_PARTITION", "urgent")  # as a profile may
    monkeypatch.setenv("SCANCEL_STATE", "RUNNING")
    wait_for(lambda: "BeginTime" in in_process("status", "stopped").output, pause=0.5)
    with pytest.raises(XlmindicError, match="xlmindic cancel stopped"):
        in_process(*line[:-1], "--jobs", 1)
    assert f"Cancelled {count} job(s)" in in_process("cancel", "stopped").output
    monkeypatch.undo()
    assert count and not queue() and set(states("stopped").values()) == {"cancelled", "blocked"}


@pytest.fixture
def cap():
    """Sets how many jobs the user may have in the queue."""
    if not os.environ.get("XLMINDIC_ACCOUNTING"):
        pytest.skip("limits and clusters need slurmdbd and MariaDB")

    def set_cap(count):
        slurm("sacctmgr", "--immediate", "modify", "qos", "normal", "set", f"MaxSubmitJobsPerUser={count}")

    yield set_cap
    set_cap(-1)


def feeders():
    return [each for each in processes() if each.info["cmdline"][-2:-1] == ["feed"]]


def test_thirty_jobs_finish_from_one_command_where_five_may_queue_and_the_login_node_kills(folder, cap):
    cap(5)
    line = [
        "study",
        "study.toml",
        "--out",
        "capped",
        "--set",
        "pretrain_seeds=3",
        "--slurm",
        "clusters=loopback",
    ]
    in_process(*line)
    assert len(states("capped")) >= 30 and set(states("capped").values()) <= {"queued", "running", "done"}
    wait_for(feeders)[0].kill()
    wait_until_idle()
    assert set(states("capped").values()) == {"done"} and Path("capped/report.html").exists()


def test_a_cap_of_one_and_cancel_with_jobs_that_are_held(folder, cap):
    cap(1)
    line = ["study", "study.toml", "--out", "one", "--until", "floors", "--slurm", "clusters=loopback"]
    in_process(*line, "begin=now+1hour")
    wait_for(feeders)
    in_process(*line, "begin=now+1hour")
    assert len(queue()) == 1 and "Cancelled 3 job(s)" in in_process("cancel", "one").output and not queue()
    in_process(*line)
    wait_for(lambda: set(states("one").values()) == {"done"}, pause=1)
    wait_for(lambda: not feeders())
