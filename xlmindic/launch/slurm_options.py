"""The options of sbatch that each kind of job gets."""

import os
import re
from collections.abc import Mapping
from typing import Any

from xlmindic.core.errors import XlmindicError, suggest
from xlmindic.core.files import local_path
from xlmindic.store.folder import RunFolder
from xlmindic.study.stage import Job, job_kinds

_OURS = "array|chdir|dependency|error|job-name|no-requeue|output|parsable|test-only|wait|wrap"
_OF_SEVERAL_NODES = ("nodes", "ntasks", "ntasks-per-node", "ntasks-per-gpu")
_GPU_COUNTS = ("gres", "gpus", "gpus-per-node", "gpus-per-task")
_ASKS_FOR_GPU = re.compile(r"--(gpus(-per-\w+)?=|(gres|tres-per-task)=(.*[,/])?gpu\b)(?!([^,]*[:=])?0(,|$))")
_MEMORY = ("mem", "mem-per-cpu")
_SECONDS_TO_SAVE = 120


class Options:
    """sbatch's long options. A key may begin with `cpu.`, or with a kind of job."""

    def __init__(self, given: Mapping[str, Any], run: RunFolder) -> None:
        if not local_path(run.path):
            raise XlmindicError("--slurm needs a run folder on a disk that all nodes share. Change --out.")
        self._by_scope: dict[str, dict[str, str | None]] = {scope: {} for scope in ("", "cpu", *job_kinds())}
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
            is_cleared = value is False or value is None or str(value).lower() == "false"
            key = "clusters" if key == "cluster" else key
            self._by_scope[scope][key] = None if is_cleared else "" if value is True else str(value)

    def of(self, job: Job) -> list[str]:
        return _flags(self._options(job))

    def clusters(self, job: Job) -> str:
        return self._options(job).get("clusters") or os.environ.get("SBATCH_CLUSTERS", "")

    def _options(self, job: Job) -> dict[str, str]:
        shared = {key: value for key, value in self._by_scope[""].items() if value is not None}
        own = ({} if job.on_accelerator else self._by_scope["cpu"]) | self._by_scope[job.kind]
        options = dict(shared) if job.on_accelerator else _without_gpus(shared, own)
        if not (job.kind == "pretrain" and job.on_accelerator):
            options = {
                key: _one_gpu(value) if key in _GPU_COUNTS else value
                for key, value in options.items()
                if key not in _OF_SEVERAL_NODES
            } | {"ntasks": "1"}
        for key, value in own.items():
            if value is None or (shared.get(key) and not value):  # as in cpu.constraint=
                options.pop(key, None)
            else:
                options[key] = value
        options.setdefault("signal", f"USR1@{_warning_seconds(options.get('time', ''))}")
        return options

    def ask_for_gpu(self, job: Job) -> bool:
        return job.on_accelerator and any(map(_ASKS_FOR_GPU.match, self.of(job)))


def _flags(options: Mapping[str, str]) -> list[str]:
    return [f"--{key}={value}" if value else f"--{key}" for key, value in options.items()]


def _without_gpus(shared: Mapping[str, str], own: Mapping[str, Any]) -> dict[str, str]:
    """With the cores and the memory that one GPU would bring. A constraint beside GPUs chooses among them."""
    has_gpus = any(map(_ASKS_FOR_GPU.match, _flags(shared)))
    options = {
        key: value
        for key, value in shared.items()
        if not (re.search("gpu|gres", key) or _ASKS_FOR_GPU.match(f"--{key}={value}"))
        and not (has_gpus and key in ("constraint", "prefer"))
    }
    if "cpus-per-gpu" in shared:
        options.setdefault("cpus-per-task", shared["cpus-per-gpu"])
    if "mem-per-gpu" in shared and not any(key in options or key in own for key in _MEMORY):
        options["mem"] = shared["mem-per-gpu"]
    return options


def _one_gpu(request: str) -> str:
    """Seeds fill several devices only in whole groups, so the cluster does better with one to a job."""
    return re.sub(r"^\d+$|^([\w-]+:)\d+$|(gpu:(?:[\w.-]+:)?)\d+(?=,|$)", r"\g<1>\g<2>1", request)


def _warning_seconds(limit: str) -> int:
    """Less for a limit of a few minutes, which the warning would otherwise use up."""
    minutes = re.fullmatch(r"(?:0+:(\d+):\d+)|(\d+)(?::\d+)?", limit)
    seconds = 10 * int(minutes[1] or minutes[2]) if minutes else 0
    return min(seconds or _SECONDS_TO_SAVE, _SECONDS_TO_SAVE)
