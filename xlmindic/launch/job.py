"""What a job is, and its record in the run folder. A record tells how the job fares, never what is done."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from xlmindic.core.done import Record, fingerprint
from xlmindic.core.files import cache_folder, local_path
from xlmindic.store.folder import RunFolder

FOLDER = "_shared/jobs"
KINDS = (
    "ngrams", "filter", "clean", "corpus", "overlap", "tokenizer", "encode", "shards",
    "pretrain", "evaluate", "untrained", "geometry", "results", "report",
)  # fmt: skip
LAST_KINDS = KINDS[-2:]
ACTIVE = ("queued", "running")


@dataclass(frozen=True)
class Request:
    """The study as it was asked for. A job reads this, so a later edit of the file does not reach it."""

    table: dict[str, Any]
    source: str
    until: str
    arm: str | None
    overwrite: bool
    profile: bool
    identity: dict[str, Any]  # of the study file and its overrides, for the TPU launcher


@dataclass(frozen=True)
class Job:
    kind: str
    arms: list[str]  # that share this work
    needs: list[str] = field(default_factory=list)
    seed: int | None = None
    task: str | None = None
    language: str | None = None
    share: list[int] | None = None  # its number, and the count of jobs that split the work
    text: dict[str, Any] = field(default_factory=dict)  # what to clean, and where
    on_accelerator: bool = False
    wants_every_core: bool = False

    @property
    def name(self) -> str:
        if self.kind in LAST_KINDS:
            return self.kind
        return job_name(self.kind, self.arms[0], self.seed, self.task, self.language, *(self.share or [])[:1])


def job_name(kind: str, arm: str, *rest: object) -> str:
    return "/".join(str(part) for part in (kind, arm, *rest) if part is not None)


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
        content = self.stored.read() | {"state": state, "message": message, "time": time.time()} | more
        del content["version"]
        self.stored.write(**content)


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
    job = record["job"]
    return (
        KINDS.index(job["kind"]),
        job["arms"][0],
        job["seed"] or 0,
        job["share"] is None,
        job["share"] or [],
    )
