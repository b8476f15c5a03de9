"""Slurm as the engine. It holds the queue and the dependencies, so nothing stays on the login node."""

import operator
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from xlmindic.core import progress
from xlmindic.core.accelerators import refuse_without_gpu_plugin, visible_gpus
from xlmindic.core.checksums import fingerprint
from xlmindic.core.errors import Stopped, TransientError, XlmindicError, suggest
from xlmindic.core.files import local_path
from xlmindic.launch.job_records import JobRecord
from xlmindic.store.folder import RunFolder
from xlmindic.study.request import Request
from xlmindic.study.stage import Job, job_kinds

_OURS = "array|chdir|dependency|error|job-name|no-requeue|output|parsable|test-only|wait|wrap"
_OF_SEVERAL_NODES = ("nodes", "ntasks", "ntasks-per-node", "ntasks-per-gpu")
_GPU_COUNTS = ("gres", "gpus", "gpus-per-node", "gpus-per-task")
_ASKS_FOR_GPU = re.compile(r"--(gpus(-per-\w+)?=|(gres|tres-per-task)=(.*[,/])?gpu\b)(?!([^,]*[:=])?0(,|$))")
_BINDING_GPUS = ("SLURM_GPUS_PER_TASK", "SLURM_NTASKS_PER_GPU", "SLURM_GPU_BIND")
_SECONDS_TO_SAVE, _SECONDS_TO_END = 120, 180
_MOST_STALLS = 2
_FIRST_PORT, _PORTS = 20_000, 10_000
_NAMES_AT_ONCE = 500


class Queued(NamedTuple):
    id: str
    state: str  # Slurm's own word


def slurm_name(run: RunFolder, name: str) -> str:
    """The queue, and not a record of ours, says what is submitted. So a name tells the run folder too."""
    return f"{name}@{fingerprint(os.path.realpath(run.path.path))[:8]}"


def is_here() -> bool:
    return bool(shutil.which("squeue"))


def _call(*command: str, script: str | None = None) -> str:
    if not shutil.which(command[0]):
        raise XlmindicError(f"{command[0]} was not found. Run this on the cluster's login node.")
    # Inside an allocation, its variables would pass on to the jobs and contradict theirs.
    kept = {key: value for key, value in os.environ.items() if not re.match(r"SLURM_(?!CONF|CLUSTERS)", key)}
    done = subprocess.run(command, input=script, env=kept, capture_output=True, text=True, check=False)
    if done.returncode:
        kind = (
            TransientError if re.search("contact slurm controller|timed out", done.stderr) else XlmindicError
        )
        raise kind(f"{command[0]} failed: {' '.join(done.stderr.split())}")
    return done.stdout


def read_queue(names: Sequence[str]) -> dict[str, Queued]:
    """By Slurm's names."""
    found = {}
    for at in range(0, len(names), _NAMES_AT_ONCE):
        chosen = ",".join(names[at : at + _NAMES_AT_ONCE])
        for line in _call(
            "squeue", "--all", "--noheader", "--format=%i %T %j", f"--name={chosen}"
        ).splitlines():
            if len(fields := line.split()) == 3:
                found[fields[2]] = Queued(*fields[:2])
    return found


def settled_queue(names: Sequence[str]) -> dict[str, Queued]:
    """A job that is ending may be gone in a moment, or be requeued."""
    deadline = time.monotonic() + _SECONDS_TO_END
    while "COMPLETING" in map(operator.attrgetter("state"), (queue := read_queue(names)).values()):
        if time.monotonic() > deadline:
            raise TransientError("Some of this run's jobs are still ending. See squeue.")
        time.sleep(0.5)
    return queue


def cancel(jobs: Iterable[Queued]) -> None:
    if ids := [job.id for job in jobs]:
        _call("scancel", *ids)


class Options:
    """sbatch's long options. A key may begin with `cpu.`, or with a kind of job."""

    def __init__(self, given: Mapping[str, Any], run: RunFolder) -> None:
        if not local_path(run.path):
            raise XlmindicError("--slurm needs a run folder on a disk that all nodes share. Change --out.")
        self._by_scope: dict[str, dict[str, str]] = {scope: {} for scope in ("", "cpu", *job_kinds())}
        for written, value in given.items():
            scope, _, key = written.lower().removeprefix("--").replace("_", "-").rpartition(".")
            if scope not in self._by_scope:
                hint = suggest(scope, filter(None, self._by_scope))
                raise XlmindicError(f"--slurm {written}: there is no kind of job '{scope}'. {hint}")
            if re.fullmatch(_OURS, key):
                raise XlmindicError(f"--slurm {written}: xlmindic sets or needs this itself. Leave it out.")
            if not re.fullmatch(r"[a-z][a-z-]+", key):
                raise XlmindicError(
                    f"--slurm {written}: name one of sbatch's long options, as in time=4:00:00."
                )
            self._by_scope[scope][key] = "" if value is True else str(value)

    def of(self, job: Job) -> list[str]:
        options = dict(self._by_scope[""])
        if not job.on_accelerator:
            options = {key: value for key, value in options.items() if not re.search("gpu|gres", key)}
        if not (job.kind == "pretrain" and job.on_accelerator):
            options = {
                key: _one_gpu(value) if key in _GPU_COUNTS else value
                for key, value in options.items()
                if key not in _OF_SEVERAL_NODES
            } | {"ntasks": "1"}
        options |= ({} if job.on_accelerator else self._by_scope["cpu"]) | self._by_scope[job.kind]
        options.setdefault("signal", f"USR1@{_warning_seconds(options.get('time', ''))}")
        return [f"--{key}={value}" if value else f"--{key}" for key, value in options.items()]

    def ask_for_gpu(self, job: Job) -> bool:
        return job.on_accelerator and any(map(_ASKS_FOR_GPU.match, self.of(job)))


def _one_gpu(request: str) -> str:
    """Seeds fill several devices only in whole groups, so the cluster does better with one to a job."""
    return re.sub(r"^\d+$|^([\w-]+:)\d+$|(gpu:(?:[\w.-]+:)?)\d+(?=,|$)", r"\g<1>\g<2>1", request)


def _warning_seconds(limit: str) -> int:
    """Less for a limit of a few minutes, which the warning would otherwise use up."""
    minutes = re.fullmatch(r"(?:0+:(\d+):\d+)|(\d+)(?::\d+)?", limit)
    seconds = 10 * int(minutes[1] or minutes[2]) if minutes else 0
    return min(seconds or _SECONDS_TO_SAVE, _SECONDS_TO_SAVE)


def submit(
    run: RunFolder, jobs: Sequence[Job], request: Request, options: Options, waiting: Mapping[str, Queued]
) -> None:
    """`waiting` has the jobs that are in the queue already, by our names."""
    if any(map(options.ask_for_gpu, jobs)):
        refuse_without_gpu_plugin()
    for flags, job in {tuple(options.of(job)): job for job in jobs}.items():
        try:
            _call("sbatch", "--test-only", *flags, script=_script(run, job))
        except XlmindicError as error:
            raise type(error)(
                f"{error} Nothing was submitted. {job.name} asks for {shlex.join(flags)}"
            ) from None
    ids = {name: job.id for name, job in waiting.items()}
    for done, job in enumerate(jobs):
        record, name = JobRecord(run, job.name), slurm_name(run, job.name)
        record.begin(job, request, "queued", slurm_name=name, needs_gpu=options.ask_for_gpu(job))
        needs = [ids[need] for need in job.needs if need in ids]
        flags = (
            *("--parsable", "--requeue", "--open-mode=append", "--kill-on-invalid-dep=yes"),
            *(f"--job-name={name}", f"--output={str(record.log).replace('%', '%%')}"),
            *([f"--dependency=afterok:{':'.join(needs)}"] if needs else []),
            *options.of(job),
        )
        try:
            ids[job.name] = _call("sbatch", *flags, script=_script(run, job)).split()[-1].partition(";")[0]
        except XlmindicError as error:
            rest = f"{done} of {len(jobs)} jobs are submitted, and the same command submits the rest."
            raise type(error)(f"{error} {rest}") from None


def _script(run: RunFolder, job: Job) -> str:
    command = [sys.executable, "-P", "-m", "xlmindic", "job", str(run.path), job.name]
    lines = [
        "#!/bin/sh",
        *([] if job.on_accelerator else ["export JAX_PLATFORMS=cpu"]),
        # The shell outlasts a SIGTERM, or Slurm would kill the job before its checkpoint is written.
        "trap : TERM",
        # Some versions of srun do not inherit it.
        f'srun ${{SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"}} {shlex.join(command)}',
    ]
    return "\n".join(lines) + "\n"


def host_of_task() -> str | None:
    """As `--host` takes it, from Slurm's variables. None for a job of one task."""
    if (count := int(os.environ.get("SLURM_NTASKS", 1))) == 1:
        return None
    nodes = _call("scontrol", "show", "hostnames", os.environ["SLURM_STEP_NODELIST"]).split()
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
        with work.stopping_on_sigterm():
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
    _call("scontrol", "requeue", os.environ["SLURM_JOB_ID"])
    time.sleep(_SECONDS_TO_END)  # Slurm ends it. To exit first might count as finishing
    raise Stopped(signal.SIGTERM)


def live_jobs(records: Collection[Mapping[str, Any]]) -> dict[str, tuple[str | None, str | None]]:
    """For `statuses`. Away from the cluster, the records are taken at their word."""
    names = {record["slurm_name"]: record for record in records if "slurm_name" in record}
    try:
        queue = read_queue(list(names))
    except XlmindicError as error:
        progress.warn(f"the jobs are shown as they last recorded themselves: {error}")
        return {record["name"]: (None, record.get("slurm_id")) for record in names.values()}
    states = {"PENDING": "queued", "COMPLETING": None}
    return {names[name]["name"]: (states.get(job.state, "running"), job.id) for name, job in queue.items()}
