"""How far a run has come, told from its folder alone. It writes nothing and takes no lock."""

import collections
import itertools
import statistics
import time
from dataclasses import dataclass
from typing import Any

from xlmindic.launch.job_records import ACTIVE, JobStatus
from xlmindic.launch.job_records import FOLDER as JOBS
from xlmindic.launch.watch import job_statuses
from xlmindic.pretrain.layout import LOG, parse_log
from xlmindic.store import activity
from xlmindic.store.contents import Contents
from xlmindic.store.folder import OUTPUTS, RunFolder
from xlmindic.study.arm import ArmPlan
from xlmindic.study.graph import Node, build_graph
from xlmindic.study.stage import all_stages

_LOG_BYTES = 1 << 15  # of each log's end: about a hundred records
_PAUSE = 10  # a stretch of the log this many times slower than the median holds a restart
_SHAPE = ("start_from", "family", "embedding_size", "hidden_size", "layers", "ffn_size")

Entry = dict[str, Any]  # of a record or a log


@dataclass(frozen=True)
class ArmStatus:
    stage: str  # the one under way or next to do, or "done"
    state: str  # running, queued, stopped, unknown or done
    doing: list[str]
    seed: int  # of the model that the figures below are for: the first that is unfinished, or the last
    step: int
    steps: int
    checkpoint: int | None
    loss: float | None
    tokens_per_second: float | None
    models: int
    models_trained: int
    last_sign_of_life: float | None  # Unix time
    last_progress: float | None  # of a running arm. A hung job's falls behind its sign of life
    disk_bytes: int


@dataclass(frozen=True)
class Status:
    run: str
    study: str
    done: bool
    running: bool
    last_sign_of_life: float | None
    estimated_seconds_left: float | None  # None when nothing that is left has been timed
    left_out_of_estimate: list[str]
    disk_bytes: int
    arms: dict[str, ArmStatus]
    time: float
    jobs: list[JobStatus]  # of --jobs and --slurm


@dataclass(frozen=True)
class _Piece:
    """Work that is still to do."""

    arm: str
    stage: str
    what: str = ""
    amount: float = 1  # steps of pretraining; otherwise the fraction of the job


def read_status(run: RunFolder) -> Status:
    return _Reader(Contents(run, follow_links=True)).status()


class _Reader:
    def __init__(self, contents: Contents):
        self.contents, self.files = contents, contents.files
        self.arms = {name: ArmPlan(name, config, contents.run) for name, config in contents.arms.items()}
        jobs = contents.matching(rf"{activity.FOLDER}/\w+\.json")
        settings = contents.matching(
            r"[^/]+/(arm|\d+/(inputs|model/model|tasks/[^/]+/(latest|[^/]+/settings)))\.json"
        )
        graph = contents.matching(rf"{JOBS}/.+\.json")
        contents.fetch(jobs + graph + settings + contents.under("_shared/floors"))
        self.jobs = list(filter(None, map(contents.record, jobs)))
        self.live = list(filter(activity.is_alive, self.jobs))
        records = {record["name"]: record for record in filter(None, map(contents.record, graph))}
        self.graph = job_statuses(contents.run, records.values(), self.live)
        self.queued = {
            arm for job in self.graph if job.state in ACTIVE for arm in records[job.name]["job"]["arms"]
        }
        models = [(arm, seed) for arm in self.arms.values() for seed in arm.seeds]
        self.begun = {f"{arm.name}/{seed}" for arm, seed in models if arm.has_begun(seed, contents)}
        self.trained = {f"{arm.name}/{seed}" for arm, seed in models if arm.is_trained(seed, contents)}
        logged = [model for model in self.begun if f"{model}/{LOG}" in self.files]
        ends = contents.contents_of([f"{model}/{LOG}" for model in logged], _LOG_BYTES)
        logs = (parse_log(end or b"")[0] for end in ends)  # the first line may have lost its start
        logs = ([each for each in log if each["step"]] for log in logs)  # step 0 has only held-out scores
        self.logs = {model: log for model, log in zip(logged, logs, strict=True) if log}

    def status(self) -> Status:
        left: dict[str, list[_Piece]] = {arm: [] for arm in self.arms}
        for node in _to_do(
            build_graph(list(self.arms.values()), all_stages().values(), reader=self.contents)
        ):
            left[node.job.arms[0]].append(self._piece(node))
        pieces = list(itertools.chain(*left.values()))
        report = self.contents.record("_shared/report.json")
        is_current = bool(report) and not report.get("superseded")
        done = is_current and not pieces and all(name in self.files for name in OUTPUTS)
        seconds, left_out = self._estimate(pieces)
        return Status(
            run=str(self.contents.run.path),
            study=self.contents.study["name"],
            done=done,
            running=bool(self.live or self.queued),
            last_sign_of_life=self._last_sign(self.jobs, list(self.files)),
            estimated_seconds_left=0 if done else seconds,
            left_out_of_estimate=[] if done else [*left_out, "the report"],
            disk_bytes=self.contents.size(self.files),
            arms={arm: self._arm(arm, left[arm]) for arm in self.arms},
            time=time.time(),
            # A run in order may have finished what a job did not.
            jobs=[job for job in self.graph if not done or job.state in ("done", *ACTIVE)],
        )

    def _arm(self, arm: str, left: list[_Piece]) -> ArmStatus:
        contents, models = self.contents, self._models(arm)
        untrained = [model for model in models if model not in self.trained]
        model = untrained[0] if untrained else models[-1]
        last = self.logs.get(model, [{}])[-1]
        jobs, doing = [job for job in self.jobs if arm in job["arms"]], self._doing(arm)
        if doing or not left:
            state = "running" if doing else "done"
        elif hosts := self._hosts(arm):
            # A job with no piece of work in its record is between two, or has only just begun.
            state = "queued" if any(job["doing"] for job in hosts) else "running"
        elif arm in self.queued:
            state = "queued"
        else:
            state = "stopped" if self.jobs else "unknown"
        advanced = [each["progress"]["time"] if each["progress"] else each["since"] for each in doing]
        return ArmStatus(
            stage=doing[0]["stage"] if doing else left[0].stage if left else "done",
            state=state,
            doing=list(map(_describe, doing)),
            seed=models.index(model),
            step=self._step(model),
            steps=self.arms[arm].config.steps,
            checkpoint=self._checkpoint(model),
            loss=last.get("loss"),
            tokens_per_second=last.get("tokens_per_second"),
            models=len(models),
            models_trained=len(models) - len(untrained),
            last_sign_of_life=self._last_sign(jobs, contents.under(arm)),
            last_progress=max(advanced, default=None),
            disk_bytes=contents.size(contents.under(arm)),
        )

    def _hosts(self, arm: str) -> list[Entry]:
        return [job for job in self.live if arm in job["arms"]]

    def _doing(self, arm: str) -> list[Entry]:
        return [job["doing"] for job in self.live if job["doing"] and job["doing"]["arm"] == arm]

    def _last_sign(self, jobs: list[Entry], names: list[str]) -> float | None:
        """A job that kept no record of its activity still left files."""
        if jobs:
            return max(job["time"] for job in jobs)
        return max((self.files[name].changed for name in names), default=None)

    def _checkpoint(self, model: str) -> int | None:
        steps = self.contents.checkpoints(model) if model in self.begun else []
        return max(steps, default=None)

    def _step(self, model: str) -> int:
        """The last that is known to have run. A running job's record is ahead of its log."""
        arm = model.partition("/")[0]
        steps = self.arms[arm].config.steps
        if model in self.trained:
            return steps
        if model == next(each for each in self._models(arm) if each not in self.trained):
            title = f"Pretraining {arm}", f"Pretraining {model.replace('/', ', seed ')}"
            for shown in filter(None, (each["progress"] for each in self._doing(arm))):
                if shown["title"] in title:
                    return max(int(shown["count"]), self._checkpoint(model) or 0)
        return max(self.logs.get(model, [{"step": 0}])[-1]["step"], self._checkpoint(model) or 0)

    def _models(self, arm: str) -> list[str]:
        """The folder of each model that the study asks of the arm, begun or not."""
        return [f"{arm}/{seed}" for seed in self.arms[arm].seeds]

    def _piece(self, node: Node) -> _Piece:
        arm, amount = node.job.arms[0], node.left()
        if node.job.kind == "pretrain":
            model = f"{arm}/{node.job.seed}"
            # A job that stopped goes on from its checkpoint, not from its last step.
            reached = self._step(model) if self._hosts(arm) else self._checkpoint(model) or 0
            amount = self.arms[arm].config.steps - reached
        stage, what = node.stage.title(node.job)
        return _Piece(arm, str(stage), what, amount)

    def _estimate(self, pieces: list[_Piece]) -> tuple[float | None, list[str]]:
        """Jobs on different arms run side by side. What no job has taken on comes after them."""
        by_job: dict[tuple[str, ...], float] = collections.defaultdict(float)
        untimed = collections.defaultdict(list)
        for piece in pieces:
            hosts = self._hosts(piece.arm)
            if piece.stage == "pretrain":
                seconds = self._step_seconds(piece.arm) if piece.amount else 0
            elif seconds := self._piece_seconds(piece):
                seconds /= max(len(hosts), 1)  # a pod's hosts share these out
            if seconds is None:
                untimed[f"{piece.stage} {piece.what}".strip()].append(piece.arm)
            else:
                by_job[tuple(hosts[0]["arms"]) if hosts else ()] += seconds * piece.amount
        left_out = [f"{work} ({', '.join(dict.fromkeys(arms))})" for work, arms in untimed.items()]
        if not by_job:
            return None, left_out
        return by_job.pop((), 0) + max(by_job.values(), default=0), left_out

    def _alike(self, arm: str) -> list[str]:
        """The arms whose model has this one's shape, itself first."""
        shapes = {
            name: [getattr(each.config.model, key) for key in _SHAPE] for name, each in self.arms.items()
        }
        return [arm, *(name for name in shapes if name != arm and shapes[name] == shapes[arm])]

    def _step_seconds(self, arm: str) -> float | None:
        def tokens(name: str) -> int:
            return (
                self.arms[name].config.pretrain.batch_size * self.arms[name].config.pretrain.sequence_length
            )

        for other in self._alike(arm):
            if logs := [self.logs[model] for model in self._models(other) if model in self.logs]:
                log = max(logs, key=lambda log: (len(log) > 1, log[-1]["time"]))
                return _pace(log, tokens(other)) * tokens(arm) / tokens(other)
        return None

    def _piece_seconds(self, piece: _Piece) -> float | None:
        """Work that was cut off adds its seconds to those of the job that finished it."""
        if piece.stage not in ("floors", "evaluate", "geometry"):
            return None
        timings = [each for job in self.jobs for each in job["timings"]]
        timings = [each for each in timings if (each["stage"], each["what"]) == (piece.stage, piece.what)]
        for arm in self._alike(piece.arm):
            own = [each for each in timings if each["arm"] == arm]
            if finished := sum(each["finished"] for each in own):
                return sum(each["seconds"] for each in own) / finished
        return None


def _to_do(nodes: list[Node]) -> list[Node]:
    """Text and tokenizers are no results, so they count only while a job that needs them is left."""
    feeding = {need for node in nodes for need in node.job.needs}
    left: list[Node] = []
    needed: set[str] = set()
    for node in reversed(nodes):
        is_result = node.job.seed is not None or node.job.name not in feeding
        if (is_result or node.job.name in needed) and not node.is_done():
            left.append(node)
            needed.update(node.job.needs)
    return left[::-1]


def _pace(log: list[Entry], step_tokens: int) -> float:
    """Seconds a step, by the clock, so that saving and held-out scoring count too."""
    spans = [(b["time"] - a["time"], b["step"] - a["step"]) for a, b in itertools.pairwise(log)]
    spans = [(seconds, steps) for seconds, steps in spans if seconds >= 0 and steps > 0]
    usual = statistics.median_low(seconds / steps for seconds, steps in spans) if spans else 0
    # One stretch alone may be a restart, and a tiny model's are shorter than the log's clock can tell.
    if len(spans) < 2 or not usual:
        return step_tokens / log[-1]["tokens_per_second"]
    spans = [(seconds, steps) for seconds, steps in spans if seconds / steps <= _PAUSE * usual]
    return sum(seconds for seconds, _ in spans) / sum(steps for _, steps in spans)


def _describe(doing: Entry) -> str:
    shown = doing["progress"]
    if not shown:
        return f"{doing['stage']} {doing['what']}".strip()
    return shown["title"] + (f": {shown['count']:,.0f}/{shown['total']:,.0f}" if shown["total"] else "")
