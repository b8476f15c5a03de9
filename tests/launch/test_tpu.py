"""The launcher, tpu_setup.sh and job.sh run for real, with stand-ins for all that they call.

Nothing here reaches a cloud or loads JAX: the workers' Python is a stand-in too.
"""

import hashlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from xlmindic.launch.tpu import actions

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the workers' scripts are for Linux")

PREPARED = "bucket/bucket/run/_shared/prepared.json"
STUDY = ("my study.toml", "--out", "gs://bucket/run")
STAND_INS = {
    "gcloud": f'exec {sys.executable} -IS {ROOT / "tests/rehearsal/gcloud.py"} "$@"',
    "sudo": "exit 1",
    "python3": 'echo "pip" >>$CLOUD/setup; mkdir -p "${@: -2:1}/bin"; cp $CLOUD/bin/uv "${@: -2:1}/bin"',
    "uv": 'echo "uv $*" >>$CLOUD/setup; mkdir -p .venv/bin; cp $CLOUD/bin/{python,xlmindic} .venv/bin',
    "python": "exit 1",
    # Runs until a file tells it how to end.
    "xlmindic": """
        [ "$1" = --help ] && exit
        [ "$1" = doctor ] && { echo "check $JAX_PLATFORMS" >>$CLOUD/setup; [ ! -e $CLOUD/no-devices ]; exit; }
        trap 'echo checkpoint saved; exit 143' TERM
        printf '%s\\n' "$@" "$GREETING" "$(cat "$2")" >$HOME/arguments
        echo "$JAX_PLATFORMS" >$HOME/platforms; echo $$ >$HOME/pid
        echo training; echo >>$CLOUD/starts
        for step in $(seq 1200); do
          [ -e $CLOUD/hang ] || [ -e $HOME/wait ] || echo $step >$XLMINDIC_PULSE
          for file in $HOME/exit $CLOUD/exit; do
            [ -s $file ] || continue
            status=$(cat $file); rm -f $HOME/exit; echo "ending with $status"
            [[ $status = *:* ]] && echo "error: ${status#*:}"; exit ${status%:*}
          done
          [ -d $HOME ] || exit; sleep 0.05
        done
    """,
}


class Cloud:
    def __init__(self, folder):
        self.folder, self.launchers = folder, []
        (folder / "bin").mkdir()
        for name, script in STAND_INS.items():
            (folder / "bin" / name).write_text(f"#!/bin/bash\n{script}\n")
            (folder / "bin" / name).chmod(0o755)
        (folder / "my study.toml").write_text("languages = []")
        self.env = {"PATH": f"{folder}/bin:/usr/bin:/bin", "CLOUD": str(folder), "HOME": str(folder)}
        self.prepare()

    def prepare(self, **changes):
        record = {"format": "xlmindic.prepared", "version": 1, "overrides": [], "unprepared_arms": []}
        record |= {"study_sha256": hashlib.sha256(b"languages = []").hexdigest()}
        record |= {"arms": {"a": {"shard_bytes": 86 * 10**9}}}
        (self.folder / PREPARED).parent.mkdir(parents=True, exist_ok=True)
        self.set(PREPARED, json.dumps(record | changes))

    def launch(self, action="run", *flags, study=STUDY, **pipes):
        command = [sys.executable, "-m", "xlmindic", "launch", action, "my-tpu", "--zone", "zone-a"]
        command += ["--tpu", "v3-32", "--poll", "0.01", *flags, "--", *study] if action == "run" else flags
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | pipes
        self.launchers.append(subprocess.Popen(command, cwd=self.folder, env=self.env, **pipes))
        return self.launchers[-1]

    def set(self, name, content=""):
        (self.folder / f"{name}.new").write_text(content)
        (self.folder / f"{name}.new").rename(self.folder / name)

    def lines(self, name):
        return (self.folder / name).read_text().splitlines() if (self.folder / name).exists() else []

    def calls(self, verb):
        return [call for call in map(json.loads, self.lines("calls")) if call[1] == verb]

    def wait(self, is_done):
        deadline = time.monotonic() + 60
        while not is_done():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    def wait_for_starts(self, count):
        """Until both workers have started that many times, and the launcher has looked at them."""
        self.wait(lambda: len(self.lines("starts")) == 2 * count)
        self.wait_for_a_look()

    def wait_for_a_look(self):
        looks = len(self.calls("ssh"))
        self.wait(lambda: len(self.calls("ssh")) >= looks + 2)


def ended(launcher, status):
    output = launcher.communicate(timeout=60)[0]
    assert launcher.returncode == status and "Traceback" not in output, output
    return output


def warns_last(output):
    last = output.splitlines()[-1]
    return (
        last.startswith("WARNING")
        and "billed" in last
        and last.endswith("xlmindic launch delete my-tpu --zone zone-a")
    )


@pytest.fixture
def cloud(tmp_path):
    cloud = Cloud(tmp_path)
    yield cloud
    cloud.set("exit", "0")
    for launcher in cloud.launchers:
        launcher.kill()
        launcher.communicate()


def test_shell_scripts_pass_shellcheck():
    scripts = [
        ROOT / "tpu_setup.sh",
        ROOT / "xlmindic/launch/tpu/job.sh",
        *(ROOT / f"scripts/{name}.sh" for name in ("setup", "test")),
    ]
    subprocess.run([Path(sys.executable).with_name("shellcheck"), *scripts], check=True)


def test_from_no_tpu_to_a_finished_run_and_no_tpu(cloud):
    cloud.set("exit", "0")
    setting = "name='a b; $(touch x)'"
    study = ("my study.toml", "--out=gs://bucket/run", "--set", setting)
    cloud.prepare(overrides=[setting])
    output = ended(cloud.launch("run", "--delete", "--project", "p", "--env", "GREETING=a b", study=study), 0)
    assert output.count("] training") == output.count("] ending with 0") == 2
    assert {"--version=tpu-ubuntu2204-base", "--accelerator-type=v3-32"} < set(*cloud.calls("create"))
    assert all(
        {"--zone=zone-a", "--project=p"} < set(json.loads(call))
        for call in cloud.lines("calls")
        if "storage" not in call
    )
    assert "billed" not in output.splitlines()[-1]
    assert cloud.lines("setup").count("check tpu,cpu") == 2 and not cloud.lines("tpu-vm")
    ended(cloud.launch("run", "--env", "GREETING=a b", study=study), 0)
    expected = ["study", "study/my study.toml", *study[1:], "--distributed", "a b", "languages = []"]
    assert cloud.lines("worker1/arguments") == expected and cloud.lines("tpu-vm") == ["READY"]
    assert (cloud.folder / "worker1/xlmindic-code/xlmindic/cli/main.py").exists()
    assert cloud.lines("worker1/platforms") == ["tpu,cpu"]

    # On the same TPU, only new code is set up again.
    cloud.set("worker1.env", "JAX_PLATFORMS=cpu")
    ended(cloud.launch(study=study), 0)
    assert len(cloud.calls("scp")) == 2 and cloud.lines("worker1/platforms") == ["cpu"]
    cloud.set("my study.toml", "languages = [] ")
    ended(cloud.launch(study=study), 0)
    assert len(cloud.calls("scp")) == 3 and "check cpu" in cloud.lines("setup")
    assert cloud.lines("setup").count("pip") == 4  # once for each worker of two TPUs


@pytest.mark.parametrize(("kind", "state"), [("tpu-vm", "PREEMPTED"), ("queued-resources", "SUSPENDED")])
@pytest.mark.slow
def test_a_preempted_tpu_is_replaced_even_when_capacity_is_short(cloud, kind, state):
    launcher = cloud.launch("run", "--spot", *(["--queued"] if kind != "tpu-vm" else []))
    cloud.wait_for_starts(1)
    cloud.set("fail-create")
    cloud.set(kind, state)
    cloud.set("worker0/exit", "1")  # as when a worker loses its peer
    cloud.set("worker1/exit", "143")
    cloud.wait_for_starts(2)
    cloud.set("exit", "0")
    assert warns_last(ended(launcher, 0))
    assert [(call[0], "--spot" in call) for call in cloud.calls("create")] == [(kind, True)] * 3
    ended(cloud.launch("delete"), 0)
    ended(cloud.launch("delete"), 0)
    assert [call[0] for call in cloud.calls("delete")] == [kind] * 2


@pytest.mark.slow
def test_the_study_outlives_the_launcher_which_rejoins_it(cloud):
    first = cloud.launch("run", "--delete")
    cloud.wait_for_starts(1)
    first.send_signal(signal.SIGINT)
    assert "goes on" in ended(first, 130)
    (cloud.folder / PREPARED).unlink()
    other = cloud.launch("run", "--delete", study=("my study.toml", "--out", "gs://bucket/other"))
    assert "running another study" in ended(other, 1)
    second = cloud.launch("run", "--delete")
    cloud.wait_for_a_look()
    cloud.set("fail-list")
    cloud.wait_for_a_look()
    ended(cloud.launch("stop"), 0)
    output = ended(second, 1)
    assert "was stopped" in output and "checkpoint saved" in output and warns_last(output)
    assert not cloud.calls("delete")
    assert (len(cloud.calls("create")), len(cloud.calls("scp")), len(cloud.lines("starts"))) == (1, 1, 2)


@pytest.mark.parametrize(("refusal", "flags"), [("1:mend the file", ["--delete"]), ("2", [])])
@pytest.mark.slow
def test_a_crash_restarts_every_worker_but_a_refusal_ends_the_run(cloud, refusal, flags):
    launcher = cloud.launch("run", *flags)
    # The bare 1 is JAX's, and follows a job that did print an error.
    for starts, ending in enumerate(["75:the bucket is away", "1", "137", refusal], 1):
        cloud.wait_for_starts(starts)
        cloud.set("worker1/exit", ending)
    output = ended(launcher, 1)
    assert "checkpoint saved" in output and "stopped with an error" in output
    assert len(cloud.lines("starts")) == 8 and cloud.lines("setup").count("check tpu,cpu") == 2
    assert warns_last(output) == bool(cloud.lines("tpu-vm")) == (not flags)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "content", "message", "starts", "tpus"),
    [
        ("exit", "134", "8 crashes", 16, 1),
        ("no-devices", "", "5 failed set-ups", 0, 1),
        ("hang", "", "4 hangs", 8, 2),
        ("down-ssh", "", "3 faulty TPUs", 0, 3),
    ],
)
def test_a_loop_of_faults_ends_the_run_and_the_tpu(cloud, file, content, message, starts, tpus):
    cloud.set(file, content)
    stall = ["--stall", "0.01"] if file in ("hang", "down-ssh") else []
    output = ended(cloud.launch("run", "--delete", *stall), 1)
    assert f"{message} in a row" in output and not cloud.lines("tpu-vm")
    assert (len(cloud.lines("starts")), len(cloud.calls("create"))) == (starts, tpus)
    if file == "exit":
        assert re.findall(r"again in ([\d.]+) s", output) == [f"{0.01 * 2**n:g}" for n in range(7)]


@pytest.mark.slow
def test_one_working_host_is_no_hang_but_a_frozen_one_is_killed(cloud):
    launcher = cloud.launch("run", "--stall", "0.03")
    cloud.wait_for_starts(1)
    cloud.set("worker0/wait")
    cloud.set("health", "UNHEALTHY_TENSORFLOW")
    cloud.wait(lambda: int("0" + "".join(cloud.lines("worker1/xlmindic-job/pulse"))) > 70)
    assert len(cloud.lines("starts")) == 2
    os.kill(int(*cloud.lines("worker1/pid")), signal.SIGSTOP)
    cloud.wait_for_starts(2)
    cloud.set("exit", "0")
    assert "no work has advanced" in ended(launcher, 0) and len(cloud.calls("create")) == 1


@pytest.mark.parametrize(("file", "content"), [("health", "UNHEALTHY_MAINTENANCE"), ("tpu-vm", "REPAIRING")])
@pytest.mark.slow
def test_a_sick_tpu_is_replaced(cloud, file, content):
    launcher = cloud.launch("run", "--stall", "0.02")
    cloud.wait_for_starts(1)
    cloud.set("fail-delete")
    cloud.set(file, content)
    cloud.wait_for_starts(2)
    cloud.set("exit", "0")
    output = ended(launcher, 0)
    assert content in output and "Replacing" in output and len(cloud.calls("create")) == 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.slow
def test_a_signal_withdraws_a_request_but_leaves_a_study_running(cloud, number, request):
    before = signal.signal(number, signal.SIG_DFL)  # a launcher under nohup rightly ignores SIGHUP
    request.addfinalizer(lambda: signal.signal(number, before))
    cloud.set("no-capacity")
    launcher = cloud.launch("run", "--delete", "--queued")
    cloud.wait(lambda: len(cloud.calls("list")) > 4)
    launcher.send_signal(number)
    assert not warns_last(ended(launcher, 128 + number)) and not cloud.lines("queued-resources")
    launcher = cloud.launch("run", "--delete")
    cloud.wait_for_starts(1)
    launcher.send_signal(number)
    assert warns_last(ended(launcher, 128 + number)) and cloud.lines("tpu-vm") == ["READY"]


@pytest.mark.parametrize(
    "faults", [{"exit": "0", "down-delete": ""}, {"tpu-vm": "STOPPED"}, {"down-list": ""}], ids=" ".join
)
@pytest.mark.slow
def test_a_tpu_that_is_left_is_named_in_the_last_line(cloud, faults):
    launcher = cloud.launch("run", "--delete", "--stall", "0.01")
    cloud.wait_for_starts(1)
    for name in sorted(faults):
        cloud.set(name, faults[name])
    assert warns_last(ended(launcher, 1)) and cloud.lines("tpu-vm")


def test_the_launchers_own_bug_ends_with_the_warning_too(cloud):
    launcher = cloud.launch("run", "--delete")
    cloud.wait_for_starts(1)
    (cloud.folder / "odd").write_text("#!/bin/bash\necho '[1]'")
    (cloud.folder / "odd").chmod(0o755)
    (cloud.folder / "odd").rename(cloud.folder / "bin/gcloud")
    output = launcher.communicate(timeout=60)[0]
    assert launcher.returncode == 1 and "TypeError" in output and warns_last(output)


def test_with_nobody_reading_the_run_finishes_and_its_tpu_is_deleted(cloud):
    reader, writer = os.pipe()
    os.close(reader)
    cloud.set("exit", "0")
    launcher = cloud.launch("run", "--delete", stdout=writer)
    os.close(writer)
    assert launcher.wait(60) == 0 and len(cloud.lines("starts")) == 2 and not cloud.lines("tpu-vm")


def test_a_lack_of_capacity_is_waited_out_for_longer_than_any_fault(cloud):
    launcher = cloud.launch("run", "--stall", "0.002")
    cloud.wait(lambda: cloud.lines("tpu-vm"))
    cloud.set("down-create")
    cloud.set("tpu-vm", "PREEMPTED")
    cloud.wait(lambda: len(cloud.calls("create")) > 6)
    launcher.terminate()
    ended(launcher, 143)


def test_a_failed_request_is_deleted(cloud):
    cloud.set("no-capacity")
    launcher = cloud.launch("run", "--delete", "--queued")
    cloud.wait(lambda: cloud.lines("queued-resources"))
    cloud.set("queued-resources", "FAILED")
    assert "is FAILED" in ended(launcher, 1) and not cloud.lines("queued-resources")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (None, "is not prepared"),
        ({"study_sha256": "0"}, "another study file"),
        ({"overrides": ["b=2", "a=1 2"]}, "other --set values"),
        ({"unprepared_arms": ["b"]}, "not prepared for b"),
        ({"unprepared_arms": None}, "damaged"),
    ],
)
def test_no_tpu_is_created_for_a_run_that_is_not_prepared(cloud, changes, message):
    cloud.prepare(**{"overrides": ["a=1 2", "b=2"]} | (changes or {}))
    if changes is None:
        (cloud.folder / PREPARED).unlink()
    output = ended(cloud.launch("run", "--delete", study=(*STUDY, "--set", "a=1 2", "--set=b=2")), 1)
    remedy = [".venv/bin/xlmindic", "study", *STUDY, "--set", "a=1 2", "--set", "b=2", "--until", "tokenizer"]
    assert message in output and shlex.split(output.splitlines()[-1]) == remedy and not cloud.calls("create")


@pytest.mark.slow
def test_what_else_the_check_of_a_run_refuses_and_lets_through(cloud):
    def check(*flags, arm="a"):
        cloud.set("fail-create")
        return ended(cloud.launch("run", *flags, study=(*STUDY, "--arm", arm)), 1)

    room = 75 * 2**30 + 170 * 10**9
    cloud.prepare(arms={"a": {"shard_bytes": room}, "big": {"shard_bytes": room + 1}}, unprepared_arms=["b"])
    cloud.set("fail-cat")
    assert "could not read" in (output := check()) and "not prepared" not in output
    assert "--arm b --until tokenizer" in check(arm="b") and "the prepared arms are a, big" in check(arm="c")
    assert "Cap the corpus" in check(arm="big") and "holds 164 GiB" in check("--tpu", "v5e-16")
    assert not cloud.calls("create")
    assert "create failed" in check() and "create failed" in check("--tpu", "v5p-8", arm="big")
    assert "--version=v2-alpha-tpuv5" in cloud.calls("create")[-1]
    assert "create failed" in check("--unprepared", arm="b")
    cloud.prepare(version=2)
    assert "another version" in check()


def test_a_tpu_that_someone_deleted_is_not_made_again(cloud):
    launcher = cloud.launch()
    cloud.wait_for_starts(1)
    (cloud.folder / "tpu-vm").unlink()
    assert "was deleted" in ended(launcher, 1) and len(cloud.calls("create")) == 1


@pytest.mark.slow
def test_mistakes_are_refused_before_a_tpu_exists(cloud):
    assert "gs://BUCKET/RUN" in ended(cloud.launch(study=("my study.toml", "--out", "runs/a")), 1)
    assert "name a study file" in ended(cloud.launch(study=("missing.toml", "--out", "gs://a/b")), 1)
    assert "give --runtime" in ended(cloud.launch("run", "--tpu", "v9-8"), 1)
    assert "NAME=VALUE" in ended(cloud.launch("run", "--env", "-i"), 1)
    assert "above 0" in ended(cloud.launch("run", "--stall", "0"), 2)
    assert not cloud.lines("calls")
    cloud.set("fail-create")
    assert "create failed" in ended(cloud.launch(), 1).splitlines()[-1]


def test_a_dry_run_prints_each_command_and_runs_none(cloud):
    flags = ("--dry-run", "--queued", "--delete", "--tpu", "v5e-8", "--create-flag=--reserved")
    commands = [shlex.split(line) for line in ended(cloud.launch("run", *flags), 0).splitlines()]
    assert [command[4] for command in commands] == [
        "list",
        "list",
        "create",
        "scp",
        "ssh",
        "ssh",
        "ssh",
        "delete",
    ]
    assert {"--accelerator-type=v5litepod-8", "--runtime-version=v2-alpha-tpuv5-lite", "--reserved"} < set(
        commands[2]
    )
    assert "--force" in commands[-1] and not cloud.lines("calls")


def test_setup_for_a_cpu_machine_checks_no_device(cloud):
    subprocess.run([shutil.copy(ROOT / "tpu_setup.sh", cloud.folder), "--cpu"], env=cloud.env, check=True)
    assert cloud.lines("setup")[-1].endswith("--constraint configs/constraints.txt --editable .[gcs]")


def test_the_constraints_pin_all_that_a_tpu_needs_and_name_nothing_else():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = (ROOT / "configs/constraints.txt").read_text().splitlines()
    pins = dict(re.fullmatch(r"([\w.-]+)==([\w.]+)", line).groups() for line in lines if line[0] != "#")
    for needed in map(
        Requirement, [*project["dependencies"], *project["optional-dependencies"]["gcs"], "libtpu"]
    ):
        assert pins[needed.name.lower()] in needed.specifier


@pytest.mark.slow
def test_an_installed_wheel_sends_what_a_checkout_does(tmp_path):
    prefix, study = tmp_path / "prefix", ROOT / "configs/albert.toml"
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--ignore-installed"]
    subprocess.run([*install, "--prefix", prefix, ROOT], check=True)
    [installed] = prefix.glob("lib/*/site-packages")
    script = f"""
import pathlib, sys, sysconfig
sysconfig.get_path = lambda name: {str(prefix)!r}
from xlmindic.launch.tpu import actions
assert actions.__file__.startswith({str(installed)!r})
print(actions.pack(pathlib.Path({str(study)!r}), pathlib.Path("a.tar.gz")))
"""
    environment = os.environ | {"PYTHONPATH": str(installed)}
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True)
    assert done.stdout.decode().strip() == actions.pack(study, tmp_path / "b.tar.gz"), done.stderr
