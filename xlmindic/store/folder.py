"""Where things lie in a run folder, and the records that say what is done."""

import contextlib
import enum
import importlib.metadata
import platform
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, get_args

from upath import UPath

from xlmindic.config.evaluation import Floor
from xlmindic.config.study import Study
from xlmindic.core.done import Record, fingerprint
from xlmindic.core.errors import XlmindicError, suggest
from xlmindic.core.files import AnyPath, as_path
from xlmindic.pretrain.layout import CHECKPOINTS
from xlmindic.text.normaliser import NORMALISER_VERSION

OUTPUTS = ("scores.csv", "comparison.csv", "geometry.csv", "report.html")
FLOORS, SEARCH = "floors.csv", "search.csv"  # which a released run lacks
_PACKAGES = "xlmindic jax jaxlib flax optax orbax-checkpoint numpy scipy scikit-learn sentencepiece"
_REWRITTEN = "Run the study again, which rewrites it."


class Stage(enum.StrEnum):
    floors = "floors"
    corpus = "corpus"
    tokenizer = "tokenizer"
    pretrain = "pretrain"
    evaluate = "evaluate"
    geometry = "geometry"
    report = "report"

    @classmethod
    def named(cls, name: str) -> "Stage":
        if name.lower() not in list(cls):
            raise XlmindicError(f"There is no stage '{name}'. {suggest(name, cls)}")
        return cls(name.lower())

    @property
    def outputs(self) -> tuple[str, ...]:
        """Those that a whole study brings up to date when it runs until this stage."""
        scores = (FLOORS, SEARCH, "scores.csv")
        partial = {Stage.floors: (FLOORS,), Stage.evaluate: scores, Stage.geometry: (*scores, "geometry.csv")}
        return (*OUTPUTS, "means.csv", FLOORS, SEARCH) if self == Stage.report else partial.get(self, ())

    def includes(self, other: "Stage") -> bool:
        """Whether a run until this stage does `other`."""
        order = list(Stage)
        return order.index(other) <= order.index(self)


def package_versions(names: str = _PACKAGES) -> dict[str, str]:
    """Of Python, and of those that are installed."""
    versions = {"python": platform.python_version()}
    for name in names.split():
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


def wanted_floors(arm: Mapping[str, Any], task: str, began: Mapping[str, Any] | None) -> list[str]:
    """From an arm's settings as JSON, and those that its first model began with.

    Opening a run that is older than floors fine-tunes nothing unasked: it may be a TPU's, on a laptop.
    """
    chosen = (arm["tasks"][task].get("floors"), arm.get("floors", []))
    default = ["ngrams"] if began and "floors" not in began else get_args(Floor)
    wanted = next((each for each in chosen if each is not None), default)
    return [floor for floor in get_args(Floor) if floor in wanted]


def floor_name(arm: str, task: str, floor: str) -> str:
    return f"_shared/floors/{arm}/{task}.{floor}.json"


def floor_settings(arm: Mapping[str, Any], task: str, floor: str) -> dict[str, Any]:
    """Those of an arm's settings by which `status` tells that a floor is up to date."""
    tables = (
        ("languages", "scheme", "model", "tokenizer") if floor == "untrained" else ("languages", "scheme")
    )
    return {table: arm[table] for table in tables} | {"task": arm["tasks"][task]}


@dataclass(frozen=True)
class SeedFolder:
    """RUN/ARM/SEED: one pretrained model, and all that was measured on it."""

    path: UPath

    @property
    def started(self) -> Record:
        """What the model is made from, written before its first step."""
        remedy = (
            "It says what the model was trained from. Restore it from a copy; or mend it and delete its "
            f'"checksum" line; or delete {self.path} to train the model again.'
        )
        return Record(self.path / "inputs.json", "pretraining", remedy=remedy, raise_if_corrupt=True)

    @property
    def finished(self) -> Record:
        remedy = (
            f"Restore it from a copy. Or delete {self.model} and run the study again, which rebuilds the "
            "model from its last checkpoint, or trains it again if none is left."
        )
        return Record(self.model / "model.json", "model", remedy=remedy, raise_if_corrupt=True)

    @property
    def model(self) -> UPath:
        return self.path / "model"

    @property
    def weights(self) -> UPath:
        return self.model / "weights.safetensors"

    @property
    def checkpoints(self) -> UPath:
        return self.path / CHECKPOINTS

    @property
    def geometry(self) -> UPath:
        return self.path / "geometry"

    def task(self, name: str) -> UPath:
        return self.path / "tasks" / name

    def holds_training(self) -> bool:
        return self.finished.exists() or any(path.name.isdecimal() for path in self.checkpoints.glob("*"))


class RunFolder:
    def __init__(self, path: AnyPath):
        self.path = as_path(path)
        self.record = Record(self.path / "run.json", "run", remedy=_REWRITTEN)
        self.prepared = Record(self.path / "_shared" / "prepared.json", "prepared")
        self.reported = Record(self.path / "_shared" / "report.json", "report", home=self.path)
        self.compiled = self.path / "_shared" / "compiled"

    def shared(self, kind: str, inputs: Any) -> UPath:
        """Named by its inputs, so arms with the same ones share it and none overwrites another's."""
        return self.path / "_shared" / f"{kind}-{fingerprint(inputs)}"

    def lock(self, name: str) -> UPath:
        return self.path / "_shared" / "locks" / name

    def arm(self, name: str) -> Record:
        """Names the shared folders that the arm last used."""
        return Record(self.path / name / "arm.json", "arm", remedy=_REWRITTEN)

    def floor(self, arm: str, task: str, floor: str) -> Record:
        """Holds its scores."""
        return Record(self.path / floor_name(arm, task, floor), "floor", remedy=_REWRITTEN)

    def seed(self, arm: str, seed: int) -> SeedFolder:
        return SeedFolder(self.path / arm / str(seed))

    def arms(self) -> list[str]:
        return sorted(path.parent.name for path in self.path.glob("*/arm.json"))

    def check(self) -> None:
        """Refuses a folder whose files a study would overwrite, and one from a later release."""
        if self.record.exists():
            if self.record.is_done():  # a damaged one is written again
                self.record.read()
        elif self.path.is_file():
            raise XlmindicError(f"{self.path} is a file. Give --out a folder.")
        elif taken := [name for name in (*OUTPUTS, FLOORS, SEARCH) if (self.path / name).exists()]:
            raise XlmindicError(f"{self.path} holds a {taken[0]} that no study wrote. Choose another --out.")

    def describe(self, study: Study) -> None:
        self.record.write(study=study, packages=package_versions(), normaliser=self.normaliser())

    def normaliser(self) -> int:
        """The version that the folder began with. Every arm keeps it, so that all read the same text."""
        if self.record.is_done():
            return self.record.read().get("normaliser", 1)  # the first release had no other
        for pattern, kind in (("*/*/inputs.json", "pretraining"), ("_shared/sources-*.json", "sources")):
            for record in (Record(path, kind) for path in sorted(self.path.glob(pattern))):
                with contextlib.suppress(XlmindicError):
                    found = record.read()
                    return next(iter((found.get("sources") or found["recipe"]["corpus"]).values()))[
                        "normaliser"
                    ]
        return NORMALISER_VERSION
