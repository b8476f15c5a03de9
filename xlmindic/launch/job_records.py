"""A job's record in the run folder. It tells how the job fares, never what is done."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xlmindic.core.checksums import fingerprint
from xlmindic.core.done import Record
from xlmindic.core.files import cache_folder, local_path
from xlmindic.store.folder import RunFolder
from xlmindic.study.request import Request
from xlmindic.study.stage import Job, job_kinds

FOLDER = "_shared/jobs"
ACTIVE = ("queued", "running")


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


def _size(log: Path) -> int:
    return log.stat().st_size if log.exists() else 0


def stored_jobs(run: RunFolder) -> list[dict[str, Any]]:
    records = (JobRecord(run, name).stored for name in stored_names(run))
    return [record.read() for record in records if record.is_done()]


def stored_names(run: RunFolder) -> list[str]:
    home = run.path / FOLDER
    return ["/".join(path.with_suffix("").parts[len(home.parts) :]) for path in home.rglob("*.json")]


def statuses(
    records: Iterable[Mapping[str, Any]], live: Mapping[str, tuple[str | None, str | None]]
) -> list[JobStatus]:
    """`live` has the jobs that can still run, each with its state if the engine tells that, and its id."""
    found: dict[str, JobStatus] = {}
    for record in sorted(records, key=_order):
        name, state, message = record["name"], record["state"], record["message"]
        now, slurm_id = live.get(name, (None, record.get("slurm_id")))
        if name in live:
            state = now if now and state != "done" and state != "failed" else state
        elif state == "running":
            state, message = "failed", "It was killed, perhaps for lack of memory or with its machine."
        elif state == "queued" and not message and _size(Path(record["log"])) > record["logged"]:
            state, message = "failed", "It could not start."
        elif state == "queued":
            needs = (found[need] for need in record["job"]["needs"] if need in found)
            cause = next((need for need in needs if need.state not in (*ACTIVE, "done")), None)
            state, message = ("blocked", f"It needs {cause.name}.") if cause else ("cancelled", "")
        found[name] = JobStatus(name, state, message, record["log"], slurm_id)
    return list(found.values())


def _order(record: Mapping[str, Any]) -> tuple[Any, ...]:
    """Each comes after those that it needs."""
    job, kinds = record["job"], job_kinds()
    place = kinds.index(job["kind"]) if job["kind"] in kinds else 0
    return place, job["arms"][0], job["seed"] or 0, job["shard"] is None, job["shard"] or []
