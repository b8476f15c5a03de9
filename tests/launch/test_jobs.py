import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest

import xlmindic
from tests.command import xlmindic as in_process
from tests.conftest import QUICK_COMPILER
from tests.small_study import arms_of, missing, no_training, request_for, save_encoder
from tests.split_study import (
    LONG,
    assert_same_results,
    checkpoints,
    jobs_of,
    states,
    wait_for,
    write_split_study,
)
from xlmindic.config.schema import read_toml
from xlmindic.core import accelerators, machine
from xlmindic.core.errors import XlmindicError
from xlmindic.launch import local, slurm, slurm_job, slurm_options, submission
from xlmindic.launch.job_records import JobRecord, statuses, stored_jobs
from xlmindic.launch.work import do_job
from xlmindic.store.folder import RunFolder
from xlmindic.store.locks import locked_arms, locked_jobs
from xlmindic.study.graph import build_graph
from xlmindic.study.request import Request
from xlmindic.study.stage import Job, Work, all_stages
from xlmindic.tasks.finetune import FineTuning

ROOT = Path(__file__).parents[2]
XLMINDIC = Path(sys.executable).with_name("xlmindic")


@pytest.fixture
def folder(finished_study, tmp_path, monkeypatch):
    shutil.copytree(finished_study, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XLA_FLAGS", QUICK_COMPILER)
    return tmp_path


def for_both(*names):
    return {name.format(arm) for name in names for arm in ("multiscript", "uniscript")}


def test_each_job_follows_those_that_it_needs_and_only_models_need_an_accelerator(tmp_path, monkeypatch):
    write_split_study(tmp_path, monkeypatch)
    jobs = [node.job for node in build_graph(arms_of("run", "pretrain_seeds=2"), all_stages().values(), None)]
    needs = {}
    for job in jobs:
        assert job.name not in needs
        needs[job.name] = set(job.needs).union(*(needs[name] for name in job.needs))
    text = {
        "filter/multiscript/hi/0",
        "filter/multiscript/hi/1",
        "clean/multiscript/hi",
        "corpus/multiscript",
    }
    text |= {"tokenizer/uniscript", "encode/uniscript/0", "encode/uniscript/1", "shards/uniscript"}
    text.add("tokenizer/multiscript")  # by which a task's text is cut too
    assert needs["evaluate/uniscript/1/kinds"] == text | {"pretrain/uniscript/1"}
    assert needs["untrained/uniscript/kinds"] == text and not needs["ngrams/uniscript/kinds"]
    assert {job.kind for job in jobs if job.on_accelerator} == {
        "pretrain",
        "evaluate",
        "untrained",
        "geometry",
    }


def test_only_what_a_change_touches_is_missing(folder):
    assert missing() == []
    of_the_task = for_both("evaluate/{}/0/kinds", "untrained/{}/kinds", "ngrams/{}/kinds")
    assert set(missing("tasks.kinds.seeds=3")) == of_the_task
    assert set(missing("geometry.rows=9")) == for_both("geometry/{}/0")
    assert set(missing("pretrain_seeds=2")) == for_both(
        "pretrain/{}/1", "evaluate/{}/1/kinds", "geometry/{}/1"
    )
    next(folder.glob("run/uniscript/0/tasks/kinds/*/all/seed-1/result.json")).write_text("{")
    assert missing() == ["evaluate/uniscript/0/kinds"]
    with (folder / "data/tasks/kinds/hi/test.tsv").open("a", encoding="utf-8") as file:
        file.write("नया\tcity\n")
    assert set(missing()) == of_the_task | {"overlap/multiscript"}


def test_no_report_is_made_of_a_task_that_was_edited_while_the_jobs_ran(folder):
    record = JobRecord(RunFolder("run"), "report")
    request = Request(read_toml("study.toml"), "study.toml", "report", None, False, False, {})
    record.begin(Job("report", ["multiscript", "uniscript"]), request, "queued")
    with (folder / "data/tasks/kinds/hi/test.tsv").open("a", encoding="utf-8") as file:
        file.write("नया\tcity\n")
    with pytest.raises(XlmindicError, match="changed while the jobs ran"):
        do_job(record)
    assert record.stored.read()["state"] == "failed"


def test_a_job_that_left_the_queue_unheard_of_shows_why(tmp_path):
    run, request = RunFolder(tmp_path), Request({}, "", "report", None, False, False, {})
    jobs = [
        Job("corpus", ["a"]),
        Job("tokenizer", ["a"], ["corpus/a"]),
        Job("corpus", ["b"]),
        Job("corpus", ["c"]),
    ]
    for job in jobs:
        JobRecord(run, job.name).begin(job, request, "running" if job.arms == ["c"] else "queued")
    JobRecord(run, "corpus/a").log.write_text("python: not found")
    assert {job.name: (job.state, job.message[:13]) for job in statuses(stored_jobs(run), {})} == {
        "corpus/a": ("failed", "It could not "),
        "corpus/b": ("cancelled", ""),
        "corpus/c": ("failed", "It was killed"),
        "tokenizer/a": ("blocked", "It needs corp"),
    }


def test_shards_that_were_freed_are_encoded_only_for_a_new_model(folder):
    in_process("clean", "run")
    assert missing() == []
    assert for_both("shards/{}") < set(missing("pretrain_seeds=2"))


@pytest.mark.parametrize("setting", ["tasks.kinds.seeds=3", "tasks.kinds.steps=[5, 6]"])
def test_shards_of_a_task_leave_the_last_job_the_least(folder, setting):
    assert {"evaluate/uniscript/0/kinds/0", "evaluate/uniscript/0/kinds/1"} < set(missing(setting, slots=8))
    assert not any(name.endswith("kinds/0") for name in missing(setting, slots=2))
    shutil.rmtree("run/uniscript/0/tasks")
    arm, name = arms_of("run", setting)[1], "evaluate/uniscript/0/kinds"
    with mock.patch.object(FineTuning, "run", autospec=True, side_effect=FineTuning.run) as run:
        for shard in ([1, 2], [0, 2], None):
            assert name in missing(setting)
            job = Job("evaluate", [arm.name], seed=0, task="kinds", shard=shard)
            all_stages()["evaluate"].run(Work(job, request_for(setting), None, arm.run, lambda: [arm]))
    assert name not in missing(setting)
    # A search's choice is trained once more, to be scored on test.
    assert [call.args[1] for call in run.call_args_list] == (
        [[1], [0, 2]] if "seeds" in setting else [[0, 1]] * 3
    )


@pytest.mark.slow
def test_a_seed_runs_alone_and_the_study_then_has_only_the_rest_to_do(folder):
    line = ["study", "study.toml", "--out", "run", "--set", "pretrain_seeds=3"]
    with locked_jobs(RunFolder("run"), ["uniscript"], ["pretrain/uniscript/1"]):
        in_process(*line, "--arm", "uniscript", "--seed", 2)
        with pytest.raises(XlmindicError, match="Another job is working on pretrain/uniscript/1"):
            in_process(*line, "--seed", 1)
    assert [name for name in missing("pretrain_seeds=3") if "uniscript" in name] == [
        "pretrain/uniscript/1",
        "evaluate/uniscript/1/kinds",
        "geometry/uniscript/1",
    ]
    with pytest.raises(XlmindicError, match=r"no seed 3: they run from 0 to 2.*pretrain_seeds"):
        in_process(*line, "--seed", 3)
    with pytest.raises(XlmindicError, match="Choose one"):
        in_process(*line, "--seed", 1, "--jobs", 2)


@pytest.mark.parametrize("place", ["run", "memory://locked"])
def test_a_whole_arm_and_a_piece_of_it_never_run_at_once(folder, place, monkeypatch):
    monkeypatch.setattr("xlmindic.store.locks.HEARTBEAT_SECONDS", 0.1)
    run = RunFolder(place)
    with locked_jobs(run, ["a.b"], ["evaluate/a.b/0/task"]), locked_jobs(run, ["a.b"], ["tokenizer/a.b"]):
        with pytest.raises(XlmindicError, match=r"working on the arm a\.b"), locked_arms(run, ["a.b"]):
            pass
        with locked_arms(run, ["a"]), pytest.raises(XlmindicError, match="working on the arm a "):
            locked_jobs(run, ["a"], ["pretrain/a/0"]).__enter__()


def test_clean_waits_for_a_job(folder):
    with (
        locked_jobs(RunFolder("run"), ["old"], ["shards/old"]),
        pytest.raises(XlmindicError, match="arm old"),
    ):
        in_process("clean", "run")


FIRST, SECOND = [0, 1, 2, 3], [8, 9, 10, 11]


def slots_on(folder, monkeypatch, devices, usable, asked, **environment):
    """On a machine with these files in /dev, of whose GPUs JAX can use so many."""
    for name in devices:
        (folder / name).touch()
    monkeypatch.setattr(accelerators, "_DEVICES", folder)
    monkeypatch.setattr(accelerators, "_WSL_DRIVER", folder / "libcuda")
    monkeypatch.setattr(accelerators, "cuda_plugin", lambda: 12)
    monkeypatch.setattr(accelerators, "_COUNT_GPUS", f"print({usable})" if usable else "raise RuntimeError")
    monkeypatch.setattr(machine, "own_cores", lambda: FIRST + SECOND)
    with mock.patch.dict(os.environ, environment, clear=True):
        return local.divide_machine(asked)


@pytest.mark.parametrize(
    ("devices", "visible", "usable", "asked", "expected"),
    [
        ([], None, 0, 3, [([0, 1], None), ([2, 3, 8], None), ([9, 10, 11], None)]),
        (["nvidia0", "nvidia1", "nvidiactl"], None, 2, 3, [(FIRST, "0"), (SECOND, "1")]),
        (["nvidia0", "nvidia7"], "4,5,6,7", 4, 2, [(FIRST, "4,5"), (SECOND, "6,7")]),
        (["nvidia0"], "", 0, 2, [(FIRST, None), (SECOND, None)]),
        (["accel0", "accel1"], None, 0, 2, [(FIRST, "0"), (SECOND, "1")]),
        (["dxg", "libcuda"], None, 1, 2, [(FIRST + SECOND, "0")]),
        (["dxg"], None, 0, 2, [(FIRST, None), (SECOND, None)]),
    ],
)
def test_no_two_jobs_share_a_core_or_a_device(
    tmp_path, monkeypatch, devices, visible, usable, asked, expected
):
    environment = {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}
    slots = slots_on(tmp_path, monkeypatch, devices, usable, asked, **environment)
    key = "TPU_VISIBLE_CHIPS" if "accel0" in devices else "CUDA_VISIBLE_DEVICES"
    assert [(slot.cores, slot.environment.get(key)) for slot in slots] == expected


def test_a_card_that_jax_cannot_use_leaves_a_job_to_each_core_unless_it_was_booked(
    tmp_path, monkeypatch, capsys
):
    slots = slots_on(tmp_path, monkeypatch, ["nvidia0"], 0, 2)
    assert [slot.environment["JAX_PLATFORMS"] for slot in slots] == ["cpu", "cpu"]
    assert "JAX cannot use this machine's GPU" in capsys.readouterr().err
    with pytest.raises(XlmindicError, match="was given a GPU"):
        slots_on(tmp_path, monkeypatch, ["nvidia0"], 0, 2, SLURM_GPUS_ON_NODE="1")


@pytest.mark.parametrize(
    ("given", "asks"),
    [
        ({"gres": "gpu"}, True),
        ({"gres": "tmp:9,gpu:a100:10"}, True),
        ({"gres": "gpu:1,tmp:0"}, True),
        ({"gpus": 2}, True),
        ({"pretrain.gpus-per-node": "v100:1"}, True),
        ({"gres": "gpu:0"}, False),
        ({"gpus": 0}, False),
        ({"gres": "tmp:9", "partition": "gpu", "mem-per-gpu": "9G"}, False),
    ],
)
def test_only_a_request_for_a_gpu_holds_a_job_to_it(given, asks):
    options = slurm_options.Options(given, RunFolder("run"))
    assert options.ask_for_gpu(Job("pretrain", ["arm"], on_accelerator=True)) == asks
    assert not options.ask_for_gpu(Job("corpus", ["arm"]))


@pytest.mark.parametrize(
    ("platforms", "plugin", "remedy"), [("", None, r"\[cuda\]"), ("cpu", 12, "Unset JAX_PLAT")]
)
def test_no_gpu_is_booked_for_a_python_that_would_not_use_it(
    tmp_path, monkeypatch, platforms, plugin, remedy
):
    monkeypatch.setenv("JAX_PLATFORMS", platforms)
    monkeypatch.setattr(accelerators, "cuda_plugin", lambda: plugin)
    monkeypatch.setattr(slurm, "call", call := mock.Mock())
    run, jobs = RunFolder(tmp_path), [Job("corpus", ["a"]), Job("pretrain", ["a"], on_accelerator=True)]
    with pytest.raises(XlmindicError, match=remedy):
        submission.submit(run, jobs, None, slurm_options.Options({"gres": "gpu:1"}, run))
    assert not call.called


def test_a_command_in_an_allocation_with_a_gpu_does_not_compute_on_the_cpu(folder, monkeypatch):
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "1")
    monkeypatch.setattr(accelerators, "is_cpu_chosen", lambda: False)
    for line in (
        "study study.toml --out run",
        "evaluate run/uniscript --task data/tasks/kinds --out scores",
        "geometry run/uniscript --data data/parallel --out audit",
    ):
        with pytest.raises(XlmindicError, match="was given a GPU, and JAX sees only the CPU"):
            in_process(*line.split())


def test_tasks_on_one_node_share_out_its_gpus(monkeypatch):
    def of_task(node, task, visible="0,1,2,3", **more):
        own = {
            "SLURM_STEP_TASKS_PER_NODE": "2(x2),4,3",
            "SLURM_NODEID": str(node),
            "SLURM_LOCALID": str(task),
        }
        with mock.patch.dict(os.environ, own | more | {"CUDA_VISIBLE_DEVICES": visible}):
            return slurm_job.gpus_of_task()

    assert [of_task(0, 0), of_task(1, 1), of_task(2, 3)] == [[0, 1], [2, 3], [3]]
    assert of_task(0, 1, "0,1", SLURM_GPUS_PER_TASK="2") is None and of_task(0, 1, "") is None
    with pytest.raises(XlmindicError, match="3 tasks cannot share a node's 4 GPU"):
        of_task(3, 0)


def test_each_kind_of_job_asks_slurm_for_what_it_uses():
    given = {"Partition": "gpu", "gres": "gpu:a100:4", "nodes": 2, "time": "4:00:00", "mem_per_gpu": "9G"}
    given |= {"cpu.partition": "short", "report.time": "3", "geometry.gres": "gpu:2", "exclusive": ""}
    options = slurm_options.Options(given, RunFolder("run"))

    def asked(kind, on_accelerator):
        flags = options.of(Job(kind, ["arm"], on_accelerator=on_accelerator))
        assert "--exclusive" in flags
        return dict(flag.removeprefix("--").split("=") for flag in flags if "=" in flag)

    usual = {"partition": "gpu", "time": "4:00:00", "mem-per-gpu": "9G", "signal": "USR1@120"}
    assert asked("pretrain", True) == usual | {"gres": "gpu:a100:4", "nodes": "2"}
    assert asked("evaluate", True) == usual | {"gres": "gpu:a100:1", "ntasks": "1"}
    assert asked("geometry", True)["gres"] == "gpu:2"
    short = {"partition": "short", "time": "3", "mem": "9G", "ntasks": "1", "signal": "USR1@30"}
    assert asked("report", False) == short


@pytest.mark.parametrize(
    ("given", "flags"),
    [
        ({"gpus": 1, "constraint": "a100", "cpus-per-gpu": 8}, ["--cpus-per-task=8"]),
        ({"gpus": 1, "constraint": "gpu", "cpu.constraint": "cpu"}, ["--constraint=cpu"]),
        ({"tres-per-task": "gres/gpu:1", "mem-per-gpu": "9G", "cpu.mem-per-cpu": "1G"}, ["--mem-per-cpu=1G"]),
        ({"constraint": "avx512"}, ["--constraint=avx512"]),
        ({"constraint": "a100", "cpu.constraint": "", "exclusive": "", "cpu.exclusive": "false"}, []),
    ],
)
def test_a_job_with_no_gpu_keeps_its_cores_and_memory_and_an_option_can_be_cleared(given, flags):
    asked = slurm_options.Options(given, RunFolder("run")).of(Job("corpus", ["arm"]))
    assert sorted(asked) == sorted([*flags, "--ntasks=1", "--signal=USR1@120"])


@pytest.mark.parametrize(
    ("given", "one"),
    [("4", "1"), ("v100:2", "v100:1"), ("gpu", "gpu"), ("gpu:2080:2,tmp:9", "gpu:2080:1,tmp:9")],
)
def test_fine_tuning_asks_for_one_gpu_of_the_kind_named(given, one):
    assert slurm_options._one_gpu(given) == one


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--slurm", "time=1", "dependency=afterok:1"], "--slurm dependency: xlmindic sets"),
        (["--slurm=time=1", "--slurm", "pretrian.time=1"], "Did you mean 'pretrain'"),
        (["--slurm", "p=gpu"], "long options"),
        (["--slurm", "--out", "memory://run"], "all nodes share"),
        (["--jobs", "0"], "1 or more"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_written(folder, arguments, message):
    with pytest.raises(XlmindicError, match=message):
        in_process("study", "study.toml", *arguments)
    assert not (folder / "runs").exists()


def test_a_job_that_never_gets_further_is_not_requeued_for_ever(tmp_path, monkeypatch):
    record, request = (
        JobRecord(RunFolder(tmp_path), "tokenizer/a"),
        Request({}, "", "report", None, False, False, {}),
    )
    record.begin(Job("tokenizer", ["a"]), request, "running")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setattr(slurm, "call", call := mock.Mock(side_effect=SystemExit))
    for count, outcome in (
        (5, SystemExit),
        (5, SystemExit),
        (9, SystemExit),
        (8, SystemExit),
        (9, XlmindicError),
    ):
        with slurm_job.progress.track("Work", 10, "steps", count), pytest.raises(outcome):
            slurm_job._requeue(record)
    assert call.call_args_list == [mock.call("scontrol", "requeue", "7")] * 4
    assert "Raise --slurm time" in record.stored.read()["message"]


@pytest.mark.slow
def test_one_failure_stops_only_what_needs_it(folder, command):
    shutil.rmtree("run/multiscript/0/geometry")
    broken = [
        "--set=arms.multiscript={}",
        '--set=arms.uniscript={scheme="iso15919", tasks.kinds.learning_rate=1e30}',
    ]
    broken += ["--set=floors=ngrams"]
    script = "import atexit, jax._src.xla_bridge as b, xlmindic.cli.main as cli\n"
    script += "atexit.register(lambda: print(b.backends_are_initialized())); cli.main()"
    line = [sys.executable, "-c", script, "study", "study.toml", "--out", "run", "--jobs", "2", *broken]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    assert done.stdout.split() == ["False"]  # or it would hold the accelerators
    failed, *_ = (job for job in jobs_of("run").values() if job.state == "failed")
    assert failed.name.startswith("evaluate/uniscript/0/kinds") and "the loss is not finite" in failed.message
    assert failed.message in done.stderr and failed.message in Path(failed.log).read_text()
    assert {name: state for name, state in states("run").items() if not name.startswith("evaluate/uni")} == {
        name: "done" for name in jobs_of("run") if not name.startswith("evaluate/uni")
    }
    assert "geometry/multiscript/0" in states("run") and list(folder.glob("run/multiscript/0/geometry/*"))
    assert f"Its log is {failed.log}" in in_process("status", "run").output
    assert vars(failed) in json.loads(in_process("status", "run", "--json").output)["jobs"]


@pytest.mark.slow
def test_jobs_side_by_side_give_the_results_of_a_run_in_order(folder, finished_study):
    results = xlmindic.run_study("study.toml", "side-by-side", jobs=2)
    assert_same_results(folder / "side-by-side", finished_study / "run")
    assert len(results.scores) == len(pd.read_csv("run/scores.csv"))
    assert set(states("side-by-side").values()) == {"done"}


@pytest.mark.slow
def test_every_sort_of_arm_is_left_with_nothing_to_do_in_order(folder):
    save_encoder(folder / "encoder")
    arms = ['arms.signal={signal={scheme="iso15919"}}', "floors=ngrams", "pretrain.steps=4"]
    arms += ['arms.as_is={model={start_from="encoder"}, pretrain={steps=0}}', "tasks.kinds.seeds=1"]

    def do_here(self, run, jobs):
        for job in jobs:
            do_job(JobRecord(run, job.name))

    with mock.patch.object(local.Machine, "run", do_here), mock.patch.object(local, "_Worker"):
        by_jobs = xlmindic.run_study("study.toml", "sorts", overrides=arms, until="evaluate", jobs=2).scores
    with no_training():
        in_order = xlmindic.run_study("study.toml", "sorts", overrides=arms, until="evaluate").scores
    assert set(by_jobs.arm) == {"signal", "as_is"} and by_jobs.equals(in_order)


@pytest.mark.slow
def test_a_split_corpus_is_the_same_and_cancel_saves_a_checkpoint(tmp_path, monkeypatch):
    write_split_study(tmp_path, monkeypatch)
    monkeypatch.setenv("XLA_FLAGS", QUICK_COMPILER)
    for out, jobs in (("split", 2), ("alone", None)):
        xlmindic.run_study("study.toml", out, overrides=LONG, until="tokenizer", jobs=jobs)
    assert states("split")["filter/multiscript/hi/1"] == "done"
    files = [path for pattern in ("*.part", "*.tokens") for path in Path("alone").rglob(pattern)]
    assert files and all(path.read_bytes() == Path("split", *path.parts[1:]).read_bytes() for path in files)

    model, endless = (
        tmp_path / "split/uniscript/0",
        ["--set=pretrain.steps=999999", "--set=pretrain.log_every=1"],
    )
    line = [XLMINDIC, "study", "study.toml", "--out=split", "--arm=uniscript", "--until=pretrain", "--jobs=2"]
    with subprocess.Popen([*line, *endless]) as study:
        try:
            wait_for((model / "log.jsonl").exists)
            assert states("split")["pretrain/uniscript/0"] == "running"
            assert "Cancelled 1 job" in in_process("cancel", "split").output
            assert study.wait(60) == 128 + signal.SIGTERM
        finally:
            study.kill()
    assert checkpoints(model) and states("split")["pretrain/uniscript/0"] == "cancelled"


@pytest.mark.slow
def test_on_a_real_slurm():
    line = [ROOT / "scripts/with_slurm.sh", sys.executable, "-m", "pytest", "-q", "tests/launch/on_slurm.py"]
    own = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST_")}
    done = subprocess.run(line, cwd=ROOT, env=own, capture_output=True, text=True, timeout=1500)
    if done.returncode == 77:
        pytest.skip(done.stderr.strip().removeprefix("error: "))
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_a_full_disk_is_named_once_and_status_says_so(folder):
    script = f"""mount -t tmpfs -o size=900k none small || exit 77
{XLMINDIC} study study.toml --out small/run --jobs 2 2>&1; echo "status $?"
{XLMINDIC} status small/run"""
    (folder / "small").mkdir()
    line = ["unshare", "--mount", *["--map-root-user"] * bool(os.getuid()), "sh", "-c", script]
    done = subprocess.run(line, capture_output=True, text=True, timeout=300)
    if "status " not in done.stdout:
        pytest.skip("it needs a mount of its own")
    study, status = done.stdout.split("status 1\n")
    assert "Traceback" not in study and study.count("the disk is full") == 1, study
    assert "failed: the disk is full" in status and "memory" not in status, status
