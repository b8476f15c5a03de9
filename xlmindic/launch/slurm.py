"""Slurm's commands: what is in its queue, and cancelling that."""

import operator
import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from xlmindic.core.checksums import fingerprint
from xlmindic.core.errors import TransientError, XlmindicError
from xlmindic.core.groups import group_by
from xlmindic.store.folder import RunFolder

SECONDS_TO_END = 180
_NAMES_AT_ONCE = 500
# An allocation's variables would contradict those of the jobs that it submits, and a filter in the user's
# profile would hide jobs from squeue and scancel.
_NOT_PASSED_ON = re.compile(r"SLURM_(?!CONF|CLUSTERS)|SQUEUE_|SCANCEL_")

Records = Iterable[Mapping[str, Any]]


class Queued(NamedTuple):
    id: str
    state: str  # Slurm's own word
    cluster: str = ""  # where one was asked for
    reason: str = ""  # why it is pending


def slurm_name(run: RunFolder, name: str) -> str:
    """The queue, and not a record of ours, says what is submitted. So a name tells the run folder too."""
    return f"{name}@{fingerprint(os.path.realpath(run.path.path))[:8]}"


def is_here() -> bool:
    return bool(shutil.which("squeue"))


def call(*command: str, script: str | None = None) -> str:
    if not shutil.which(command[0]):
        raise XlmindicError(f"{command[0]} was not found. Run this on the cluster's login node.")
    kept = {key: value for key, value in os.environ.items() if not _NOT_PASSED_ON.match(key)}
    done = subprocess.run(command, input=script, env=kept, capture_output=True, text=True, check=False)
    if done.returncode:
        kind = (
            TransientError if re.search("contact slurm controller|timed out", done.stderr) else XlmindicError
        )
        raise kind(f"{command[0]} failed: {' '.join(done.stderr.split())}")
    return done.stdout


def _on(clusters: str) -> list[str]:
    return [f"--clusters={clusters}"] if clusters else []


def read_queue(records: Records) -> dict[str, Queued]:
    """Those of these jobs that are in it, by our names."""
    found, submitted = {}, (each for each in records if "slurm_name" in each)
    for clusters, own in group_by(submitted, lambda each: each.get("clusters", "")).items():
        names, cluster = {each["slurm_name"]: each["name"] for each in own}, clusters
        for at in range(0, len(names), _NAMES_AT_ONCE):
            chosen = f"--name={','.join([*names][at : at + _NAMES_AT_ONCE])}"
            listing = call("squeue", *_on(clusters), "--all", "--noheader", "--format=%i %T %j %r", chosen)
            for line in listing.splitlines():
                match line.split(maxsplit=3):
                    case ["CLUSTER:", name] if clusters:
                        cluster = name
                    case [number, state, name, *reason] if name in names:
                        found[names[name]] = Queued(number, state, cluster, *reason)
    return found


def settled_queue(records: Records) -> dict[str, Queued]:
    """A job that is ending may be gone in a moment, or be requeued."""
    deadline, records = time.monotonic() + SECONDS_TO_END, list(records)
    while "COMPLETING" in map(operator.attrgetter("state"), (queue := read_queue(records)).values()):
        if time.monotonic() > deadline:
            raise TransientError("Some of this run's jobs are still ending. See squeue.")
        time.sleep(0.5)
    return queue


def cancel(jobs: Iterable[Queued]) -> None:
    for cluster, own in group_by(jobs, lambda job: job.cluster).items():
        call("scancel", *_on(cluster), *(job.id for job in own))
