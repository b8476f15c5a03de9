"""A job as Slurm runs it: its tasks' addresses and GPUs, and its time limit."""

import os
import re
import signal
import time
from typing import Any

from xlmindic.core import progress
from xlmindic.core.accelerators import visible_gpus
from xlmindic.core.errors import Stopped, XlmindicError
from xlmindic.core.signals import stopping_on
from xlmindic.launch import slurm
from xlmindic.launch.job_records import JobRecord

_BINDING_GPUS = ("SLURM_GPUS_PER_TASK", "SLURM_NTASKS_PER_GPU", "SLURM_GPU_BIND")
_MOST_STALLS = 2
_FIRST_PORT, _PORTS = 20_000, 10_000


def host_of_task() -> str | None:
    """As `--host` takes it, from Slurm's variables. None for a job of one task."""
    if (count := int(os.environ.get("SLURM_NTASKS", 1))) == 1:
        return None
    nodes = slurm.call("scontrol", "show", "hostnames", os.environ["SLURM_STEP_NODELIST"]).split()
    first = nodes[0] if len(nodes) > 1 else "127.0.0.1"
    port = _FIRST_PORT + int(os.environ["SLURM_JOB_ID"]) % _PORTS
    return f"{os.environ['SLURM_PROCID']}/{count}@{first}:{port}"


def gpus_of_task() -> list[int] | None:
    """Its share of its node's. Slurm shows each task all of them, unless an option binds them to tasks."""
    if not (visible := visible_gpus()) or any(name in os.environ for name in _BINDING_GPUS):
        return None
    if len(visible) < int(os.environ.get("SLURM_GPUS_ON_NODE", 0)):  # bound in some other way
        return None
    counts = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ["SLURM_STEP_TASKS_PER_NODE"])  # such as 2(x3),1
    by_node = [int(tasks) for tasks, nodes in counts for _ in range(int(nodes or 1))]
    each, left_over = divmod(len(visible), tasks := by_node[int(os.environ["SLURM_NODEID"])])
    if left_over:
        raise XlmindicError(
            f"{tasks} tasks cannot share a node's {len(visible)} GPU(s) evenly. Leave out --slurm ntasks: "
            "one task uses all of a node's GPUs."
        )
    first = each * int(os.environ["SLURM_LOCALID"])
    return list(range(first, first + each))


def do_submitted_job(record: JobRecord) -> None:
    """Slurm sends USR1 ahead of the time limit. It requeues a preempted job itself."""
    warnings: list[int] = []
    signal.signal(signal.SIGUSR1, lambda number, _: warnings.append(number))

    from xlmindic.core.hosts import is_leader, join_hosts
    from xlmindic.launch import work

    def stop(number: int, _frame: Any) -> None:
        warnings.append(number)
        signal.raise_signal(signal.SIGTERM)

    if host := host_of_task():
        join_hosts(host, gpus_of_task())
    if is_leader():
        record.update("running", slurm_id=os.environ.get("SLURM_JOB_ID"))
    try:
        with stopping_on(signal.SIGTERM):
            signal.signal(signal.SIGUSR1, stop)
            if warnings:
                raise Stopped(signal.SIGTERM)
            try:
                work.do_job(record)
            finally:
                signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    except Stopped:
        if not (warnings and is_leader()):
            raise
        _requeue(record)


def _requeue(record: JobRecord) -> None:
    """Unless it gets no further each time, which would go on for ever."""
    stored, latest = record.stored.read(), progress.latest()
    reached: dict[str, float] = stored.get("reached", {})
    is_further = latest and latest.count > reached.get(latest.title, -1)
    if (stalls := 0 if is_further else stored.get("stalls", 0) + 1) >= _MOST_STALLS:
        message = "It meets its time limit before it can save anything. Raise --slurm time."
        record.update("failed", message)
        raise XlmindicError(message)
    reached |= {latest.title: latest.count} if latest and is_further else {}
    record.update("queued", "It met its time limit, and was requeued.", reached=reached, stalls=stalls)
    progress.say("The time limit is near, so the job is requeued.")
    slurm.call("scontrol", "requeue", os.environ["SLURM_JOB_ID"])
    time.sleep(slurm.SECONDS_TO_END)  # Slurm ends it. To exit first might count as finishing
    raise Stopped(signal.SIGTERM)
