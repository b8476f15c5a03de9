import json
import os
import shutil
import subprocess
import sys
import threading
import time

import pytest
from upath import UPath

from tests.command import xlmindic
from xlmindic.core import progress
from xlmindic.core.done import Record
from xlmindic.core.errors import XlmindicError
from xlmindic.store import activity
from xlmindic.store.folder import RunFolder


@pytest.fixture
def run(released_run):
    return released_run


def status(run):
    return json.loads(xlmindic("status", run, "--json").stdout)


def edit(path, change):
    record = json.loads(path.read_text())
    change(record)
    path.write_text(json.dumps(record))


@pytest.fixture
def halfway(run):
    """Two seeds of 1,000 steps. multiscript's first has logged step 400 at 2 s a step, across a restart."""

    def lengthen(arm):
        arm["pretrain"]["steps"], arm["pretrain_seeds"] = 1000, 2

    edit(run / "run.json", lambda record: [lengthen(arm) for arm in record["study"]["arms"].values()])
    edit(run / "multiscript/0/inputs.json", lambda record: lengthen(record["settings"]))
    for name in ("uniscript/0", "continued/0", "multiscript/0/model", "multiscript/0/tasks"):
        shutil.rmtree(run / name)
    (run / "multiscript/0/checkpoints/12").rename(run / "multiscript/0/checkpoints/300")
    log = [
        {"time": 2 * step + 9000 * (step > 390), "step": step, "loss": 1000 / step, "tokens_per_second": 99}
        for step in range(1, 401)
    ]
    lines = [json.dumps(record | {"padding": "x" * 200}) + "\n" for record in log]
    (run / "multiscript/0/log.jsonl").write_text("".join(lines))
    return run


def report_from_elsewhere(run, name="job", age=0, **fields):
    content = {
        "ended": False,
        "arms": ["multiscript", "uniscript", "continued"],
        "doing": None,
        "timings": [],
    }
    content |= {"time": time.time() - age, "machine": "another", "pid": 1, "born": "1"}
    Record(UPath(run / activity.FOLDER / f"{name}.json"), activity.KIND).write(**content | fields)


def pretraining(step, age=0):
    shown = {"title": "Pretraining multiscript, seed 0", "count": step, "total": 1000}
    doing = {"arm": "multiscript", "stage": "pretrain", "what": "", "since": 0}
    return doing | {"progress": shown | {"time": time.time() - age}}


def test_a_finished_run_is_read_without_jax_and_left_as_it_was(run):
    before = {path: path.stat().st_mtime_ns for path in run.rglob("*")}
    script = (
        "import sys, xlmindic.cli.main as cli; cli.app(['status', 'run', '--json'], standalone_mode=False);"
        "assert 'jax' not in sys.modules"
    )
    found = json.loads(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout)
    assert {path: path.stat().st_mtime_ns for path in run.rglob("*")} == before
    assert (found["done"], found["running"], found["estimated_seconds_left"]) == (True, False, 0)
    assert found["disk_bytes"] == sum(path.stat().st_size for path in before if path.is_file())
    last = json.loads((run / "uniscript/0/log.jsonl").read_text().splitlines()[-1])
    wanted = {"stage": "done", "step": 12} | {key: last[key] for key in ("loss", "tokens_per_second")}
    assert wanted.items() <= found["arms"]["uniscript"].items()


def test_a_remote_folder_gives_the_same(halfway, tmp_path):
    remote = UPath(f"memory://{tmp_path.name}/run")
    remote.fs.put(str(halfway), remote.path, recursive=True)

    def timeless(found):
        arms = [arm | {"last_sign_of_life": 0} for arm in found["arms"].values()]
        return found | {"run": "", "time": 0, "last_sign_of_life": 0, "arms": arms}

    assert timeless(status(f"{remote}/")) == timeless(status(halfway))


def test_time_left_counts_arms_and_seeds_not_begun_and_names_what_it_leaves_out(halfway):
    found = status(halfway)
    wanted = {"stage": "pretrain", "state": "unknown", "step": 400, "checkpoint": 300, "loss": 2.5}
    assert wanted.items() <= found["arms"]["multiscript"].items()
    assert not found["done"]
    assert found["estimated_seconds_left"] == pytest.approx(2 * (700 + 3 * 1000))
    assert "pretrain (continued)" in found["left_out_of_estimate"]  # its model has another shape
    assert "evaluate tags (multiscript, uniscript, continued)" in found["left_out_of_estimate"]
    assert "Estimated time left: 2.1 h." in xlmindic("status", halfway).stdout

    piece = {"arm": "uniscript", "stage": "evaluate", "what": "tags"}
    report_from_elsewhere(halfway, "cut", ended=True, timings=[piece | {"seconds": 30, "finished": False}])
    report_from_elsewhere(
        halfway, doing=pretraining(450), timings=[piece | {"seconds": 70, "finished": True}]
    )
    found = status(halfway)
    assert found["arms"]["multiscript"]["step"] == 450
    assert found["estimated_seconds_left"] == pytest.approx(2 * (550 + 3 * 1000) + 4 * 100)
    assert "evaluate tags (continued)" in found["left_out_of_estimate"]


@pytest.mark.parametrize(
    ("record", "states"),
    [
        ({}, ["running", "queued", "queued"]),
        ({"arms": ["multiscript"]}, ["running", "stopped", "stopped"]),
        ({"age": 100}, ["stopped"] * 3),
        ({"age": -1000}, ["stopped"] * 3),
        ({"ended": True}, ["stopped"] * 3),
    ],
)
def test_only_a_fresh_record_is_a_running_job(halfway, record, states):
    report_from_elsewhere(halfway, doing=pretraining(450), **record)
    found = status(halfway)
    assert [arm["state"] for arm in found["arms"].values()] == states
    assert found["running"] == ("running" in states)


def test_a_job_that_lives_and_does_not_advance_is_pointed_out(halfway):
    report_from_elsewhere(halfway, doing=pretraining(450))
    assert "hung" not in xlmindic("status", halfway).stdout
    report_from_elsewhere(halfway, doing=pretraining(450, age=1200))
    assert "has not advanced for 20.0 min" in xlmindic("status", halfway).stdout


def test_a_job_killed_on_this_machine_is_dead_at_once(halfway):
    script = """
import time
from xlmindic.store import activity
from xlmindic.store import folder
activity.BEAT_SECONDS = 0.1
with activity.reporting_activity(folder.RunFolder("run"), ["uniscript"]) as job:
    with job.doing("uniscript", "evaluate", "tags"):
        time.sleep(200)
"""
    with subprocess.Popen([sys.executable, "-c", script]) as job:
        try:
            while status(halfway)["arms"]["uniscript"]["doing"] != ["evaluate tags"]:
                assert job.poll() is None
                time.sleep(0.2)
        finally:
            job.kill()
        os.waitid(os.P_PID, job.pid, os.WEXITED | os.WNOWAIT)  # dead, and not yet reaped
        assert status(halfway)["arms"]["uniscript"]["state"] == "stopped"


def test_work_that_was_done_already_is_not_timed(run):
    with activity.reporting_activity(RunFolder(run), ["uniscript"]) as job:
        with job.doing("uniscript", "evaluate", "tags"), progress.track("tags", 1, "steps") as advance:
            advance()
        with job.doing("uniscript", "evaluate", "kinds"):
            pass
    (record,) = (json.loads(path.read_text()) for path in (run / activity.FOLDER).iterdir())
    assert [(each["what"], each["finished"]) for each in record["timings"]] == [("tags", True)]
    assert record["ended"]


def test_a_store_that_fails_and_then_hangs_neither_ends_nor_holds_the_job(run, monkeypatch):
    calls, hanging, let_go = [], threading.Event(), threading.Event()

    def write(*_, **__):
        calls.append(None)
        if len(calls) == 1:
            raise RuntimeError("503")
        hanging.set()
        let_go.wait()

    monkeypatch.setattr(Record, "write", write)
    monkeypatch.setattr(activity, "BEAT_SECONDS", 0.01)
    monkeypatch.setattr(activity, "_LAST_WRITE_SECONDS", 0.01)
    with activity.reporting_activity(RunFolder(run), ["a"]) as job, job.doing("a", "pretrain"):
        assert hanging.wait(60)
    assert len(calls) == 2
    let_go.set()


@pytest.mark.parametrize(
    ("change", "stage"),
    [
        (lambda arm: arm["tasks"]["tags"].update(seeds=3), "evaluate"),
        (lambda arm: arm["tasks"]["tags"].update(learning_rate=0.5), "evaluate"),
        (lambda arm: arm["tasks"]["tags"].update(precision="bfloat16"), "evaluate"),
        (lambda arm: arm["pretrain"].update(steps=13), "pretrain"),
        (lambda arm: arm["pretrain"].update(log_every=1, a_later_key=1), "done"),
    ],
)
def test_results_of_other_settings_do_not_count(run, change, stage):
    edit(run / "run.json", lambda record: change(record["study"]["arms"]["uniscript"]))
    found = status(run)
    assert [arm["stage"] for arm in found["arms"].values()] == ["done", stage, "done"]
    assert found["done"] == (stage == "done")


@pytest.mark.slow
def test_the_report_of_an_earlier_study_or_of_other_data_is_not_done(finished_study, tmp_path, monkeypatch):
    shutil.copytree(finished_study, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    study = ["study", "study.toml", "--out", "run"]
    xlmindic(*study, "--until=corpus")
    assert status("run")["done"]
    xlmindic(*study, "--until=corpus", "--set=baseline=uniscript")
    assert not status("run")["done"]
    xlmindic(*study)
    assert status("run")["done"]
    with (tmp_path / "data/tasks/kinds/hi/test.tsv").open("a", encoding="utf-8") as file:
        file.write("नया\tcity\n")
    xlmindic(*study, "--until=tokenizer")
    assert not status("run")["done"]


def test_a_real_job_records_its_timings(finished_study):
    records = [json.loads(path.read_text()) for path in (finished_study / "run" / activity.FOLDER).iterdir()]
    timed = {(each["arm"], each["stage"]) for record in records for each in record["timings"]}
    assert {("uniscript", stage) for stage in ("pretrain", "evaluate", "geometry")} <= timed


@pytest.mark.parametrize("name", ["data", "study.toml", "absent", "run/uniscript"])
@pytest.mark.parametrize("command", ["status", "clean"])
def test_what_is_not_a_run_is_refused(run, command, name):
    before = set(run.parent.rglob("*"))
    with pytest.raises(XlmindicError, match="not a run folder"):
        xlmindic(command, name)
    assert set(run.parent.rglob("*")) == before
