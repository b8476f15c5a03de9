"""Hand jobs to Slurm, as far as the site lets its queue grow.

The rest are held in their records. Each job submits some as it ends. So does a process that stays on the
login node, for a cap of one job, for nodes that may not submit, and for a queue that other work has filled.
"""

import contextlib
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

from xlmindic.core import progress
from xlmindic.core.accelerators import refuse_without_gpu_plugin
from xlmindic.core.errors import TransientError, XlmindicError
from xlmindic.core.files import write_text
from xlmindic.launch import slurm
from xlmindic.launch.job_records import FOLDER, HELD, JobRecord, stored_jobs
from xlmindic.launch.slurm_options import Options
from xlmindic.store.folder import RunFolder
from xlmindic.store.locks import Busy, is_locked, locked
from xlmindic.study.request import Request
from xlmindic.study.stage import Job

_FULL = re.compile(r"(Max|Grp)Submit|MaxJobCount|temporarily (unavailable|unable)")
# Slurm says this of every limit of an account. Once the options have passed their test, it is the queue's.
_ANY_LIMIT = "job submit limit"
_FORGOTTEN = "Job dependency problem"
_FEEDER_LOG = f"{FOLDER}/feeder.log"
_SHORTEST_WAIT, _LONGEST_WAIT = 2, 60
_COMMAND = (sys.executable, "-P", "-m", "xlmindic")


def graph_lock(run: RunFolder) -> contextlib.AbstractContextManager[None]:
    return locked(run.lock("graph"), f"the jobs of {run.path}", wait=True)


def is_fed(run: RunFolder) -> bool:
    return is_locked(run.lock("feeder"))


def submit(run: RunFolder, jobs: Sequence[Job], request: Request, options: Options) -> int:
    """Gives the count of the run's jobs that are held. Its caller has the graph's lock."""
    if any(map(options.ask_for_gpu, jobs)):
        refuse_without_gpu_plugin()
    for flags, job in {tuple(options.of(job)): job for job in jobs}.items():
        try:
            slurm.call("sbatch", "--test-only", *flags, script=_script(run, job))
        except XlmindicError as error:
            if not _FULL.search(str(error)):
                wanted = f"{job.name} asks for {shlex.join(flags)}"
                raise type(error)(f"{error} Nothing was submitted. {wanted}") from None
    for job in jobs:
        asked = {"flags": options.of(job), "clusters": options.clusters(job)}
        name, needs_gpu = slurm.slurm_name(run, job.name), options.ask_for_gpu(job)
        JobRecord(run, job.name).begin(job, request, HELD, slurm_name=name, needs_gpu=needs_gpu, **asked)
    if held := _submit_held(run)[0]:
        write_text(run.path / _FEEDER_LOG, "")
        with (run.path / _FEEDER_LOG).open("ab") as log:
            quiet: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            # The shell leaves it behind, so that it is no child of a notebook's kernel.
            line = f"{shlex.join([*_COMMAND, 'feed', str(run.path)])} &"
            subprocess.run(["sh", "-c", line], start_new_session=True, check=True, **quiet)
    return held


def submit_held(run: RunFolder) -> tuple[int, bool]:
    with graph_lock(run):
        return _submit_held(run)


def _submit_held(run: RunFolder) -> tuple[int, bool]:
    """How many are still held, and whether any of those can yet be submitted."""
    # In this order, a job that is not in the queue has its last state in its record.
    queue = slurm.read_queue(stored_jobs(run))
    records = {each["name"]: each for each in stored_jobs(run)}
    held, is_full = {name for name, each in records.items() if each["state"] == HELD} - queue.keys(), False
    for name in [name for name in records if name in held]:
        record = records[name]
        needs = [
            need for need in record["job"]["needs"] if records.get(need, {}).get("state", "done") != "done"
        ]
        # A job can wait in the queue only for others on its own cluster.
        if not all(need in queue and queue[need].cluster == record["clusters"] for need in needs):
            continue
        try:
            queue[name] = _sbatch(run, record, [queue[need].id for need in needs])
        except XlmindicError as error:
            if _FORGOTTEN in str(error):  # one that it needs has just ended
                continue
            if is_full := bool(_FULL.search(str(error))) or _ANY_LIMIT in str(error):
                break
            raise type(error)(f"{error} {len(held)} job(s) are not submitted yet.") from None
        held.remove(name)
    return len(held), bool(held) and (is_full or bool(queue))


def _sbatch(run: RunFolder, stored: Mapping[str, Any], needs: Sequence[str]) -> slurm.Queued:
    record = JobRecord(run, stored["name"])
    flags = (
        *("--parsable", "--requeue", "--open-mode=append", "--kill-on-invalid-dep=yes"),
        *(f"--job-name={stored['slurm_name']}", f"--output={str(record.log).replace('%', '%%')}"),
        *([f"--dependency=afterok:{':'.join(needs)}"] if needs else []),
        *stored["flags"],
    )
    record.update("queued")  # once it is submitted, only the job writes there
    try:
        printed = slurm.call("sbatch", *flags, script=_script(run, Job(**stored["job"])))
    except XlmindicError:
        record.update(HELD)
        raise
    number, _, cluster = printed.split()[-1].partition(";")
    return slurm.Queued(number, "PENDING", stored["clusters"] and cluster)


def _script(run: RunFolder, job: Job) -> str:
    command, feed = (shlex.join([*_COMMAND, name, str(run.path)]) for name in ("job", "feed"))
    lines = [
        "#!/bin/sh",
        # The shell outlasts a SIGTERM, or Slurm would kill the job before its checkpoint is written.
        "trap 'stopped=1' TERM",
        # Some versions of srun do not inherit it.
        f"{'' if job.on_accelerator else 'JAX_PLATFORMS=cpu '}srun "
        f'${{SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"}} {command} {shlex.quote(job.name)}',
        "status=$?",
        f'if [ -z "$stopped" ] && [ -e {shlex.quote(str(run.path / _FEEDER_LOG))} ]; then',
        f"  env -u CUDA_VISIBLE_DEVICES {feed} --once",
        "fi",
        "exit $status",
    ]
    return "\n".join(lines) + "\n"


def keep_feeding(run: RunFolder) -> None:
    """Until no job is held, or all that are need one that has failed."""
    wait, before, idle = _SHORTEST_WAIT, None, 0
    with contextlib.suppress(Busy), contextlib.ExitStack() as feeder:
        feeder.enter_context(locked(run.lock("feeder"), "the queue"))
        while True:
            try:
                with graph_lock(run):
                    held, can_go_on = _submit_held(run)
                    # Another node may show a job's last record late.
                    if not held or (idle := 0 if can_go_on else idle + 1) > 5:
                        return feeder.close()  # under the graph's lock, so that no new job counts on it
                wait, before = _SHORTEST_WAIT if held != before else min(2 * wait, _LONGEST_WAIT), held
            except TransientError as error:
                progress.warn(str(error))
            time.sleep(wait)


def release_held(run: RunFolder) -> int:
    """They will not be submitted. Gives their count. Its caller has the graph's lock."""
    held = [each["name"] for each in stored_jobs(run) if each["state"] == HELD]
    for name in held:
        JobRecord(run, name).update("cancelled")
    return len(held)
