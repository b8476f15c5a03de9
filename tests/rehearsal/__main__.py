"""Follows docs/tpu.md. scripts/rehearse.sh starts this inside namespaces of its own."""

import argparse
import csv
import hashlib
import io
import json
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from . import hub_data
from .faults import Faults
from .hub import TOKEN, Hub
from .machines import (
    DEVICES,
    ROOT,
    WORKERS,
    Cloud,
    Command,
    Failure,
    Machine,
    common_environment,
    expect,
    has_libtpu,
    share_bytecode,
    tpu_compiler,
)
from .page import BUCKET, STEPS, Page
from .storage import Storage

_STARTED = time.monotonic()
_WITH_TPU = "--quiet --constraint configs/constraints.txt --editable .[tpu]"  # plan needs the TPU's compiler
_LOAD = """
import sys, torch, transformers
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
model, loading = transformers.AutoModelForMaskedLM.from_pretrained(sys.argv[1], output_loading_info=True)
assert model.config.model_type == sys.argv[2] and not loading["missing_keys"], loading
inputs = tokenizer(f"भारत एक {tokenizer.mask_token} है", return_tensors="pt")
assert tokenizer.unk_token_id not in inputs.input_ids and torch.isfinite(model(**inputs).logits).all()
"""


def say(message: str) -> None:
    minutes, seconds = divmod(int(time.monotonic() - _STARTED), 60)
    print(f"{minutes:2}:{seconds:02}  {message}", file=sys.stderr, flush=True)


class Rehearsal:
    def __init__(self, options: argparse.Namespace, work: Path, storage: Storage):
        self.page, self.storage, self.cloud = Page(options.config), storage, Cloud(work / "cloud")
        self.can_plan = has_libtpu(options.wheels)
        environment = common_environment(work, options.python, options.wheels, options.cache)
        environment |= storage.environment()
        self.user = Machine(work / "user", environment | {"CLOUD": str(self.cloud.folder)}, options.keep)
        self.cpu = Machine(work / "cpu", environment, options.keep)
        checkouts = [
            self.user.checkout,
            self.cpu.checkout,
            *(home / "xlmindic-code" for home in self.cloud.homes),
        ]
        installs = {checkout / ".venv": options.wheels.name for checkout in checkouts}
        share_bytecode(work, options.cache, installs | {options.python.resolve().parents[1]: "python"})

    def prepare(self, data: Path) -> None:
        say("plan")
        self.user.run(f"./tpu_setup.sh --cpu && ~/.cache/xlmindic-uv/bin/uv pip install {_WITH_TPU}")
        with Hub() as hub:
            hub_data.fill(hub, data)
            offline = self.user.environment
            self.user.environment = offline | hub.environment()
            self.cpu.environment |= hub.environment()
            self._plan()

            self.user.environment = offline | {"HF_ENDPOINT": hub.url}  # the workers inherit this
            refused = self.user.run(self.page.launch(), status=1)
            refused.expect("--until tokenizer" in refused.output, "does not say how to prepare the run")
            refused.expect(not self.cloud.calls("create"), "created a TPU for a run that is not prepared")

            say("prepare on the CPU machine")
            self.cpu.run(self.page.command("tpu_setup.sh --cpu"))
            self.cpu.run(f"{self.page.command('hf auth login')} --token {TOKEN}")
            self.cpu.run(self.page.command("--until tokenizer"))
        loose = {each for each in hub.downloads if each[1] == "main" and each[2] != "README.md"}
        expect(not loose, f"files were read from the Hub at no fixed revision: {sorted(loose)[:3]}")

    def _plan(self) -> None:
        with tpu_compiler():
            plan = self.user.run(self.page.command("xlmindic plan"), status=0 if self.can_plan else 1)
        said = [f"{arm} fits" for arm in self.page.study["arms"]] if self.can_plan else ["the TPU compiler"]
        plan.expect(all(each in plan.output for each in said), "gave no verdict")

    def finish(self, launcher: Command) -> dict[str, bytes]:
        """Checks the finished run, and returns its weights and results."""
        launcher.finish()
        launcher.expect(not self.cloud.exists(), "left the TPU to be billed")
        expect(not self.storage.unknown, f"the emulator lacks {sorted(set(self.storage.unknown))}")
        run = {
            name.partition("/")[2]: content
            for name, content in self.storage.files(f"{self.page.name}/").items()
        }
        arms, tasks = self.page.study["arms"], self.page.study["tasks"]
        results = ["scores.csv", "geometry.csv", *(f"{arm}/0/model/weights.safetensors" for arm in arms)]
        expect(
            run.keys() >= {"report.html", *results},
            f"the bucket lacks { ({'report.html', *results} - run.keys()) }",
        )
        for arm in arms:
            model = json.loads(run[f"{arm}/0/model/model.json"])
            trained_with = model["precision"], model["devices"]
            expect(trained_with == ("bfloat16", f"{WORKERS * DEVICES} × cpu"), f"{arm} used {trained_with}")
            steps = [json.loads(line)["step"] for line in run[f"{arm}/0/log.jsonl"].splitlines()]
            expect(steps == sorted({*steps, STEPS}), f"the log of {arm} has the steps {steps}")
            expect(arm.encode() in run["report.html"], f"the report says nothing of {arm}")
        scored = {
            (row["arm"], row["task"]) for row in csv.DictReader(io.StringIO(run["scores.csv"].decode()))
        }
        expect(scored == {(arm, task) for arm in arms for task in tasks}, f"scores.csv has {sorted(scored)}")
        status = json.loads(self.user.run(self.page.command("xlmindic status") + " --json").output)
        expect(status["done"], f"status does not call the run done: {status}")
        return {name: run[name] for name in results}

    def wind_up(self) -> None:
        say("clean, export and delete")
        before = self.storage.files("")
        self.user.run(self.page.command("xlmindic clean"))
        after = self.storage.files("")
        expect(sum(map(len, after.values())) < sum(map(len, before.values())), "clean freed nothing")
        expect(f"{self.page.name}/report.html" in after, "clean deleted the report")
        export = shlex.split(self.page.command("xlmindic export"))
        self.user.run(shlex.join(export))
        model, family = export[export.index("--to") + 1], self.page.study["model"]["family"]
        # The tests' environment has torch. Its bytecode is where Python looks by default.
        self.user.run("PYTHONPYCACHEPREFIX= " + shlex.join([sys.executable, "-c", _LOAD, model, family]))
        self.user.run(self.page.command("xlmindic launch delete"))


def rehearse(options: argparse.Namespace, work: Path, storage: Storage) -> str:
    rehearsal = Rehearsal(options, work, storage)
    page = rehearsal.page
    rehearsal.prepare(options.data)
    prepared = dict(storage.objects)

    say("launch")
    launched, launcher = time.monotonic(), rehearsal.user.start(page.launch())
    results = rehearsal.finish(launcher)
    launcher.expect("resuming" not in launcher.output, "had to resume a run that nothing disturbed")
    survived = ""
    if options.faults:
        say("launch again from the prepared run, with faults")
        storage.objects = prepared
        faults = Faults(page, rehearsal.user, rehearsal.cloud, storage, say)
        disturbed = rehearsal.finish(faults.run(time.monotonic() - launched))
        changed = [name for name in results if disturbed[name] != results[name]]
        expect(not changed, f"the faults changed {', '.join(changed)}")
        survived = ", the same after a small disk, a hang, a crash, a stop, a preemption and an outage"
    else:
        page.command("xlmindic launch stop")  # it disturbs a run, so it is among the faults
    rehearsal.wind_up()
    expect(not page.unused, f"the rehearsal leaves out these commands of docs/tpu.md: {sorted(page.unused)}")

    weights = b"".join(content for name, content in results.items() if name.endswith(".safetensors"))
    return (
        f"{page.name}: {len(page.study['arms'])} arms and {len(page.study['tasks'])} tasks reached "
        f"gs://{BUCKET}/{page.name}/report.html, and transformers loads the export; "
        f"weights {hashlib.sha256(weights).hexdigest()[:16]}{survived}; "
        f"{'' if rehearsal.can_plan else 'no plan, for want of libtpu; '}"
        f"{(time.monotonic() - _STARTED) / 60:.1f} min"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/rehearse.sh")
    parser.add_argument("config", type=Path, help="configs/albert.toml, rembert.toml or modernbert.toml")
    parser.add_argument("--faults", action="store_true", help="then run it again through every fault")
    parser.add_argument("--keep", type=Path, help="a new folder for each command's output, and the bucket")
    for name in ("--data", "--python", "--wheels", "--cache"):
        parser.add_argument(name, type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.config.resolve().parent != ROOT / "configs":
        parser.error(f"{options.config} is not in configs/.")
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists. Give --keep a new folder.")
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        parser.error("this network has more than loopback. Start the rehearsal with scripts/rehearse.sh.")

    with tempfile.TemporaryDirectory() as scratch, Storage(BUCKET) as storage:
        # In memory, since each machine's set-up makes tens of thousands of files.
        work = Path(scratch).resolve()
        subprocess.run(["mount", "-t", "tmpfs", "machines", work], check=True)
        options.keep = options.keep or work / "kept"
        options.keep.mkdir(parents=True)
        try:
            print(rehearse(options, work, storage))
        except Failure as failure:
            sys.exit(f"error: {failure}")
        finally:
            for name, content in storage.files("").items():
                (options.keep / "bucket" / name).parent.mkdir(parents=True, exist_ok=True)
                (options.keep / "bucket" / name).write_bytes(content)
            subprocess.run(["umount", "--lazy", work], check=True)


main()
