#!/usr/bin/env python3
"""Stands in for gcloud: keeps one TPU's state, and runs its two workers' commands in local folders.

It refuses a flag that Google's reference does not list for the command. All is in the folder $CLOUD:

calls                     each call's arguments, as a line of JSON
name                      the TPU's name, written by `create`
tpu-vm, queued-resources  the node's and the request's state. Write PREEMPTED or SUSPENDED to preempt it
health                    the node's health; HEALTHY without the file, which `delete` removes
worker0, worker1          the workers' homes, made by `create` and removed by `delete`
worker0.env, worker1.env  if present, sourced before each `ssh` command, with every variable exported
on-create, on-delete      if executable, run after the homes are made, and before they are removed
fail-VERB                 fails the next call of VERB (create, list, ssh, cat, ...), and is removed
down-VERB                 fails every call of VERB
no-capacity               keeps a queued request waiting
bucket/BUCKET/PATH        what `storage cat gs://BUCKET/PATH` reads, unless STORAGE_EMULATOR_HOST is set
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

COMMON = {"--project", "--quiet", "--format"}
CREATE = {
    "--zone",
    "--accelerator-type",
    "--spot",
    "--service-account",
    "--scopes",
    "--network",
    "--reserved",
}
FLAGS = {
    "tpu-vm create": CREATE | {"--version"},
    "tpu-vm list": {"--zone"},
    "tpu-vm delete": {"--zone"},
    "tpu-vm ssh": {"--zone", "--worker", "--command"},
    "tpu-vm scp": {"--zone", "--worker"},
    "queued-resources create": CREATE | {"--node-id", "--runtime-version"},
    "queued-resources list": {"--zone"},
    "queued-resources delete": {"--zone", "--force"},
    "storage cat": set(),
}
CLOUD = Path(os.environ["CLOUD"])
HOMES = [CLOUD / "worker0", CLOUD / "worker1"]


def read(name: str) -> str | None:
    try:
        return (CLOUD / name).read_text().strip()
    except FileNotFoundError:
        return None


def run_hook(name: str) -> None:
    if os.access(CLOUD / name, os.X_OK):
        subprocess.run([CLOUD / name], check=True)


def read_object(url: str) -> bytes | None:
    bucket, _, name = url.removeprefix("gs://").partition("/")
    if not (host := os.environ.get("STORAGE_EMULATOR_HOST")):
        file = CLOUD / "bucket" / bucket / name
        return file.read_bytes() if file.is_file() else None
    from urllib import parse, request  # here, as it doubles the time of every other call

    address = f"{host if '://' in host else f'http://{host}'}/download/storage/v1/b/{bucket}/o"
    try:
        return request.urlopen(f"{address}/{parse.quote(name, safe='')}?alt=media", timeout=60).read()
    except OSError as error:
        if getattr(error, "code", None) == 404:
            return None
        sys.exit(f"ERROR: (gcloud.storage.cat) {error}")


def cat(url: str) -> None:
    if (content := read_object(url)) is None:
        sys.exit(f"ERROR: (gcloud.storage.cat) The following URLs matched no objects or files:\n-{url}")
    sys.stdout.buffer.write(content)


def print_list(kind: str) -> None:
    name, state = read("name"), read(kind)
    listed = [{"name": f"projects/p/locations/z/x/other-{name}", "state": "PREEMPTED"}]
    if state:
        node = {"state": state, "health": read("health") or "HEALTHY", "networkEndpoints": [{}, {}]}
        own = node if kind == "tpu-vm" else {"state": {"state": state}}
        listed.append({"name": f"projects/p/locations/z/x/{name}", **own})
    print(json.dumps(listed))
    if state == "WAITING_FOR_RESOURCES" and read("no-capacity") is None:
        (CLOUD / "tpu-vm").write_text("READY")
        (CLOUD / kind).write_text("ACTIVE")


def create(kind: str, name: str) -> None:
    if read("tpu-vm") or read("queued-resources"):
        sys.exit("ALREADY_EXISTS")
    for home in HOMES:
        home.mkdir()
    run_hook("on-create")
    (CLOUD / "name").write_text(name)
    (CLOUD / kind).write_text("READY" if kind == "tpu-vm" else "WAITING_FOR_RESOURCES")


def delete(kind: str) -> None:
    if not read(kind):
        sys.exit("NOT_FOUND")
    run_hook("on-delete")
    for home in HOMES:
        shutil.rmtree(home)
    for name in (kind, "tpu-vm", "health"):
        (CLOUD / name).unlink(missing_ok=True)


def ssh(command: str) -> int:
    script = f'if [ -f "$HOME.env" ]; then set -a; . "$HOME.env"; set +a; fi\n{command}'
    shells = [
        subprocess.Popen(["bash", "-c", script], cwd=home, env=os.environ | {"HOME": str(home)})
        for home in HOMES
    ]
    return max(abs(shell.wait()) for shell in shells)


def main() -> None:
    arguments = sys.argv[3:] if sys.argv[1:3] == ["compute", "tpus"] else sys.argv[1:]
    kind, verb, *rest = arguments
    flags = dict(argument.partition("=")[::2] for argument in rest if argument.startswith("--"))
    with (CLOUD / "calls").open("a") as calls:
        print(json.dumps(arguments), file=calls)
    if set(flags) - FLAGS[f"{kind} {verb}"] - COMMON:
        sys.exit("unrecognized arguments")
    if read(f"fail-{verb}") is not None or read(f"down-{verb}") is not None:
        (CLOUD / f"fail-{verb}").unlink(missing_ok=True)
        sys.exit("no capacity, or no network")
    if verb == "cat":
        cat(rest[0])
    elif verb == "list":
        print_list(kind)
    elif verb == "create":
        create(kind, rest[0])
    elif verb == "delete":
        delete(kind)
    elif read("tpu-vm") != "READY":
        sys.exit("the TPU is not ready")
    elif verb == "scp":
        for home in HOMES:
            shutil.copy(rest[0], home)
    else:
        sys.exit(ssh(flags["--command"]))


if __name__ == "__main__":
    main()
