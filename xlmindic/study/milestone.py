"""How far a study is taken, and what it must read to get there."""

import enum

from xlmindic.core.errors import XlmindicError, suggest
from xlmindic.store.folder import FLOORS, OUTPUTS, PAIRS, PREDICTIONS, SEARCH, VIEWS


class Reads(enum.Flag):
    corpus = enum.auto()
    tasks = enum.auto()
    parallel = enum.auto()
    everything = corpus | tasks | parallel


class Milestone(enum.StrEnum):
    """What `--until` names. Each stage belongs to one."""

    floors = "floors"
    corpus = "corpus"
    tokenizer = "tokenizer"
    pretrain = "pretrain"
    evaluate = "evaluate"
    geometry = "geometry"
    report = "report"

    @classmethod
    def named(cls, name: str) -> "Milestone":
        if name.lower() not in list(cls):
            raise XlmindicError(f"There is no stage '{name}'. {suggest(name, cls)}")
        return cls(name.lower())

    @property
    def place(self) -> int:
        return list(Milestone).index(self)

    @property
    def prepares(self) -> bool:
        """Whether a run until here checks and copies the later stages' inputs, for another machine."""
        return self == Milestone.tokenizer

    @property
    def reads(self) -> Reads:
        return _READS.get(self, Reads.everything)

    @property
    def outputs(self) -> tuple[str, ...]:
        """Those that a whole study brings up to date when it runs until here."""
        return _OUTPUTS.get(self, ())


_READS = {
    Milestone.floors: Reads.tasks,
    Milestone.corpus: Reads.corpus,
    Milestone.pretrain: Reads.corpus,
    Milestone.evaluate: Reads.corpus | Reads.tasks,
}
_OUTPUTS = {
    Milestone.floors: (FLOORS,),
    Milestone.evaluate: (FLOORS, SEARCH, VIEWS, "scores.csv"),
    Milestone.geometry: (FLOORS, SEARCH, VIEWS, "scores.csv", "geometry.csv"),
    Milestone.report: (*OUTPUTS, "means.csv", PAIRS, PREDICTIONS, FLOORS, SEARCH, VIEWS),
}
