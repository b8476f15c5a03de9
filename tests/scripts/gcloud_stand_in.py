"""Stands in for gcloud: records each call, keeps one TPU's state, and runs commands in local home folders.

It refuses a flag that Google's reference does not list for the command.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

CREATE = {"--accelerator-type", "--spot", "--service-account", "--scopes", "--network", "--reserved"}
FLAGS = {
    "tpu-vm create": CREATE | {"--version"},
    "tpu-vm list": set(),
    "tpu-vm delete": set(),
    "tpu-vm ssh": {"--worker", "--command"},
    "tpu-vm scp": {"--worker"},
    "queued-resources create": CREATE | {"--node-id", "--runtime-version"},
    "queued-resources list": set(),
    "queued-resources delete": {"--force"},
}
cloud = Path(os.environ["CLOUD"])
homes = [cloud / "worker0", cloud / "worker1"]
kind, verb, *rest = sys.argv[3:]
flags = dict(argument.partition("=")[::2] for argument in rest if argument.startswith("--"))
with (cloud / "calls").open("a") as calls:
    print(json.dumps(sys.argv[3:]), file=calls)
if set(flags) - FLAGS[f"{kind} {verb}"] - {"--zone", "--project", "--quiet", "--format"}:
    sys.exit("unrecognized arguments")
if (fault := cloud / f"fail-{verb}").exists():
    fault.unlink()
    sys.exit("no capacity, or no network")


def state(name):
    return (cloud / name).read_text() if (cloud / name).exists() else None


if verb == "list":
    own = state(kind) if kind == "tpu-vm" else {"state": state(kind)}
    listed = [{"name": "projects/p/locations/z/x/other-my-tpu", "state": "PREEMPTED"}]
    if state(kind):
        listed.append({"name": "projects/p/locations/z/x/my-tpu", "state": own, "networkEndpoints": [{}, {}]})
    print(json.dumps(listed))
    if state(kind) == "WAITING_FOR_RESOURCES":
        (cloud / kind).write_text("ACTIVE")
        (cloud / "tpu-vm").write_text("READY")
elif verb == "create":
    for home in homes:
        home.mkdir()
    (cloud / kind).write_text("READY" if kind == "tpu-vm" else "WAITING_FOR_RESOURCES")
elif verb == "delete":
    (cloud / kind).unlink()
    (cloud / "tpu-vm").unlink(missing_ok=True)
    for home in homes:
        shutil.rmtree(home)
elif state("tpu-vm") != "READY":
    sys.exit("the TPU is not ready")
elif verb == "scp":
    for home in homes:
        shutil.copy(rest[0], home)
else:
    shells = [
        subprocess.Popen(["bash", "-c", flags["--command"]], cwd=home, env=os.environ | {"HOME": str(home)})
        for home in homes
    ]
    sys.exit(max(shell.wait() for shell in shells))
