"""What a stage of a study declares. Each is a subclass of `Stage`, in a file of its own in stages/.

`status` loads them all, so a stage imports JAX, and whatever else is slow to load, only when it works.
"""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

from xlmindic.config.study import Study
from xlmindic.core.done import FILES, Reader
from xlmindic.core.groups import group_by
from xlmindic.store.folder import RunFolder
from xlmindic.study import stages
from xlmindic.study.arm import ArmInputs, ArmPlan
from xlmindic.study.milestone import Milestone, Reads
from xlmindic.study.request import Request

Key = dict[str, Any]
Slots = int | None  # how many jobs run at once: 0 for one after another, and None on a cluster


@dataclass(frozen=True)
class Job:
    """One piece of a stage's work."""

    kind: str  # its stage's name
    arms: list[str]  # that share it
    needs: list[str] = field(default_factory=list)
    seed: int | None = None
    task: str | None = None
    language: str | None = None
    shard: list[int] | None = None  # its number, and the count of jobs that split the work
    text: dict[str, Any] = field(default_factory=dict)  # what to clean, and where
    on_accelerator: bool = False
    wants_every_core: bool = False

    @property
    def name(self) -> str:
        arms = () if self.kind in LAST_KINDS else self.arms[:1]
        parts = (self.kind, *arms, self.seed, self.task, self.language, *(self.shard or [])[:1])
        return "/".join(str(part) for part in parts if part is not None)


LAST_KINDS = ("results", "report")  # of the job that writes a whole study's outputs


@dataclass
class Work:
    """What a job is given."""

    job: Job
    request: Request
    study: Study
    run: RunFolder
    read_arms: Callable[[], list[ArmInputs]]

    @functools.cached_property
    def arms(self) -> list[ArmInputs]:
        return self.read_arms()


class Stage:
    milestone: ClassVar[Milestone]
    needs: ClassVar[Sequence[str]] = ()  # stages, whose jobs on the same arm and seed come first
    made_from: ClassVar[str | None] = None  # the one of them without whose outputs its own do not count
    needs_of_all_arms: ClassVar[Sequence[str]] = ()  # stages, where a task's text is cut alike for every arm
    reads: ClassVar[Reads | None] = None  # by default, all that the run reads
    hosts: ClassVar[Literal["leader", "all", "any"]] = "leader"  # that do one of its jobs, on a pod
    # Raise it when the same settings would give other results. A run that has used another is not added to.
    version: ClassVar[int | None] = None
    # For `clean`: patterns of its files in the run folder, each with what they are and why they stay.
    files: ClassVar[Mapping[str, tuple[str, str]]] = {}

    @property
    def name(self) -> str:
        return type(self).__module__.rpartition(".")[2]

    def title(self, job: Job) -> tuple[str, str]:
        """The stage and the subject under which `status` shows and times the job."""
        return self.milestone, job.task or ""

    def jobs_of(self, arm: ArmPlan) -> Iterable[Job]:
        """From its settings alone."""
        return [Job(self.name, [arm.name])]

    def key(self, job: Job, arm: ArmInputs) -> Key:
        """What the job's outputs depend on among the arm's inputs."""
        return {}

    def left(self, job: Job, arm: ArmPlan, key: Key, reader: Reader) -> float:
        """The fraction of its outputs that the run lacks. `status` reads no inputs, so its key is empty."""
        raise NotImplementedError

    def run(self, work: Work) -> object:
        """Does only what is missing."""
        raise NotImplementedError

    def shared_by(self, job: Job, arm: ArmInputs) -> object:
        """Jobs that give the same are one job, for all of their arms."""
        return job.name

    def most_shards(self, job: Job, arm: ArmInputs) -> int:
        """Into how many jobs it can be split, where devices would otherwise be idle."""
        return 1

    def is_as_before(self, arm: ArmInputs) -> bool:
        """Whether an earlier `version` would have given this arm the very same."""
        return False

    def check_settings(self, arms: Sequence[ArmInputs], request: Request) -> None:
        """Refusals, before anything is written. No device may be used."""

    def check_machine(self, arms: Sequence[ArmInputs]) -> None:
        """Refusals on the machine that does the work."""

    def jobs(self, arms: Sequence[Any], slots: Slots) -> list[Job]:
        def work_of(user: tuple[Job, ArmPlan]) -> object:
            job, arm = user
            return self.shared_by(job, arm) if isinstance(arm, ArmInputs) else job.name

        groups = group_by(((job, arm) for arm in arms for job in self.jobs_of(arm)), work_of)
        return [replace(users[0][0], arms=[arm.name for _, arm in users]) for users in groups.values()]

    def left_of_all(self, job: Job, arms: Sequence[Any], reader: Reader = FILES) -> float:
        keys = [self.key(job, arm) if isinstance(arm, ArmInputs) else {} for arm in arms]
        return max(self.left(job, arm, key, reader) for arm, key in zip(arms, keys, strict=True))


@functools.cache
def all_stages() -> dict[str, Stage]:
    """Each comes after those that it needs."""
    names = [f"{stages.__name__}.{each.name}" for each in pkgutil.iter_modules(stages.__path__)]
    classes = (each for name in names for each in vars(importlib.import_module(name)).values())
    own = (each() for each in classes if isinstance(each, type) and issubclass(each, Stage))
    found = {stage.name: stage for stage in own if type(stage).__module__ in names}

    def depth(stage: Stage) -> int:
        needs = (found[name] for name in stage.needs)
        return max((depth(need) + 1 for need in needs if need.milestone == stage.milestone), default=0)

    ordered = sorted(found.values(), key=lambda stage: (stage.milestone.place, depth(stage), stage.name))
    return {stage.name: stage for stage in ordered}


def job_kinds() -> list[str]:
    return [*all_stages(), *LAST_KINDS]
