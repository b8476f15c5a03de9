"""How a run's jobs fare, and stopping them all. It loads neither JAX nor the study's inputs."""

import os
import signal
import time
from collections.abc import Collection, Mapping
from typing import Any

from xlmindic.core import progress
from xlmindic.core.errors import XlmindicError
from xlmindic.launch import slurm, submission
from xlmindic.launch.job_records import ACTIVE, HELD, JobStatus, Live, statuses, stored_jobs
from xlmindic.store import activity
from xlmindic.store.contents import read_study
from xlmindic.store.folder import RunFolder

Records = Collection[Mapping[str, Any]]


def job_statuses(run: RunFolder, records: Records, processes: Records) -> list[JobStatus]:
    """`processes` has the activity of those that are alive."""
    owners = {process["pid"] for process in processes}
    # A preempted job records that it was stopped, and Slurm then requeues it.
    live = _in_slurm([each for each in records if each["state"] in (*ACTIVE, "cancelled")])
    held = [each["name"] for each in records if each["state"] == HELD]
    if held and (live or submission.is_fed(run)):
        live |= dict.fromkeys(held, Live("queued", None, "for room in the queue"))
    return statuses(records, live | {each["name"]: Live() for each in records if each.get("pid") in owners})


def _in_slurm(records: Records) -> dict[str, Live]:
    """Away from the cluster, the records are taken at their word."""
    try:
        queue = slurm.read_queue(records)
    except XlmindicError as error:
        progress.warn(f"the jobs are shown as they last recorded themselves: {error}")
        return {each["name"]: Live(None, each.get("slurm_id")) for each in records if "slurm_name" in each}
    states = {"PENDING": "queued", "COMPLETING": None}
    return {name: Live(states.get(job.state, "running"), job.id, job.reason) for name, job in queue.items()}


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
    held, queue = 0, dict[str, slurm.Queued]()
    if any("slurm_name" in each for each in records):
        with submission.graph_lock(run):
            held, queue = submission.release_held(run), slurm.read_queue(records)
            slurm.cancel(queue.values())
    for owner in owners:
        os.kill(owner["pid"], signal.SIGTERM)
    slurm.settled_queue(records)
    pids = {owner["pid"] for owner in owners}
    while pids and any(each["pid"] in pids for each in activity.live_processes(run)):
        time.sleep(0.2)
    return held + len(queue) + sum(each.get("pid") in pids and each["state"] in ACTIVE for each in records)
