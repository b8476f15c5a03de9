"""How a run's jobs fare, and stopping them all. It loads neither JAX nor the study's inputs."""

import os
import signal
import time
from collections.abc import Collection, Mapping
from typing import Any

from xlmindic.core.errors import XlmindicError
from xlmindic.launch import slurm
from xlmindic.launch.job_records import ACTIVE, JobStatus, statuses, stored_jobs
from xlmindic.store import activity
from xlmindic.store.contents import read_study
from xlmindic.store.folder import RunFolder

Records = Collection[Mapping[str, Any]]


def job_statuses(records: Records, processes: Records) -> list[JobStatus]:
    """`processes` has the activity of those that are alive."""
    owners = {process["pid"] for process in processes}
    # A preempted job records that it was stopped, and Slurm then requeues it.
    live = slurm.live_jobs([each for each in records if each["state"] in (*ACTIVE, "cancelled")])
    return statuses(
        records, live | {each["name"]: (None, None) for each in records if each.get("pid") in owners}
    )


def cancel_jobs(run: RunFolder) -> int:
    """Gives their count, once they have saved what they can and ended."""
    read_study(run)
    records = [each for each in stored_jobs(run) if each["state"] not in ("done", "failed")]
    owners = [
        each for each in activity.live_processes(run) if any(each["pid"] == job.get("pid") for job in records)
    ]
    if not all(map(activity.is_here, owners)):
        raise XlmindicError(
            f"The jobs of {run.path} run on another machine. Cancel them there, or with Ctrl-C."
        )
    names = [each["slurm_name"] for each in records if "slurm_name" in each]
    slurm.cancel((queue := slurm.read_queue(names)).values())
    for owner in owners:
        os.kill(owner["pid"], signal.SIGTERM)
    slurm.settled_queue(names)
    pids = {owner["pid"] for owner in owners}
    while pids and any(each["pid"] in pids for each in activity.live_processes(run)):
        time.sleep(0.2)
    return len(queue) + sum(each.get("pid") in pids and each["state"] in ACTIVE for each in records)
