"""A job's record in the run folder. It tells how the job fares, never what is done."""

import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from xlmindic.core.checksums import fingerprint
from xlmindic.core.done import Record
from xlmindic.core.files import cache_folder, local_path, write_bytes
from xlmindic.store.folder import RunFolder
from xlmindic.study.request import Request
from xlmindic.study.stage import Job, job_kinds

FOLDER = "_shared/jobs"
ACTIVE = ("queued", "running")
HELD = "held"  # in a record, until Slurm's queue has room for it
_RESERVE, _RESERVED_BYTES = f"{FOLDER}/reserve", 1 << 18
_NO_WORD = "It was killed, perhaps for lack of memory or with its machine, or else the disk was full."


class Live(NamedTuple):
    """A job that can still run."""

    state: str | None = None  # if its engine tells that
    slurm_id: str | None = None
    reason: str = ""  # why it waits


@dataclass(frozen=True)
class JobStatus:
    name: str
    state: str  # queued, running, done, failed, cancelled, or blocked by one that it needs
    message: str
    log: str
    slurm_id: str | None


@dataclass(frozen=True)
class JobRecord:
    run: RunFolder
    name: str

    @property
    def stored(self) -> Record:
        remedy = "Run the study's command again, which submits the job anew."
        return Record(self.run.path / FOLDER / f"{self.name}.json", "job", remedy=remedy)

    @property
    def log(self) -> Path:
        """A bucket's objects cannot be appended to."""
        home = local_path(self.run.path / FOLDER) or cache_folder() / "jobs" / fingerprint(str(self.run.path))
        return (home / f"{self.name}.log").absolute()

    def begin(self, job: Job, request: Request, state: str, **owner: Any) -> None:
        """`owner` is `pid`, of the process that runs the graph, or `slurm_name` with `needs_gpu`."""
        self.log.parent.mkdir(parents=True, exist_ok=True)
        content = {"name": self.name, "job": job, "request": request, "log": str(self.log), **owner}
        self.stored.write(**content, state=state, message="", time=time.time(), logged=_size(self.log))

    def update(self, state: str, message: str = "", **more: Any) -> None:
        self.stored.update(state=state, message=message, time=time.time(), **more)


def reserve_room(run: RunFolder) -> None:
    """So that the jobs' records can still say that the disk is full. Zeros might be stored in no room."""
    if local_path(run.path) and not (run.path / _RESERVE).exists():
        write_bytes(run.path / _RESERVE, os.urandom(_RESERVED_BYTES))


def free_reserve(run: RunFolder) -> None:
    (run.path / _RESERVE).unlink(missing_ok=True)


def _size(log: Path) -> int:
    return log.stat().st_size if log.exists() else 0


def stored_jobs(run: RunFolder) -> list[dict[str, Any]]:
    records = (JobRecord(run, name).stored for name in stored_names(run))
    return sorted((record.read() for record in records if record.is_done()), key=_order)


def stored_names(run: RunFolder) -> list[str]:
    home = run.path / FOLDER
    return ["/".join(path.with_suffix("").parts[len(home.parts) :]) for path in home.rglob("*.json")]


def statuses(records: Iterable[Mapping[str, Any]], live: Mapping[str, Live]) -> list[JobStatus]:
    found: dict[str, JobStatus] = {}
    for record in sorted(records, key=_order):
        name, state, message = record["name"], record["state"], record["message"]
        now, slurm_id, reason = live.get(name, Live(None, record.get("slurm_id")))
        needs = (found[need] for need in record["job"]["needs"] if need in found)
        cause = next((need for need in needs if need.state not in (*ACTIVE, "done")), None)
        if name in live and not (state == HELD and cause):
            state = now if now and state != "done" and state != "failed" else state
            message = reason if reason and state == "queued" else message
        elif state == "running":
            state, message = "failed", _NO_WORD
        elif state == "queued" and not message and _size(Path(record["log"])) > record["logged"]:
            state, message = "failed", "It could not start."
        elif state in ("queued", HELD):
            state, message = ("blocked", f"It needs {cause.name}.") if cause else ("cancelled", "")
        found[name] = JobStatus(name, state, message, record["log"], slurm_id)
    return list(found.values())


def _order(record: Mapping[str, Any]) -> tuple[Any, ...]:
    """Each comes after those that it needs."""
    job, kinds = record["job"], job_kinds()
    place = kinds.index(job["kind"]) if job["kind"] in kinds else 0
    return place, job["arms"][0], job["seed"] or 0, job["shard"] is None, job["shard"] or []
