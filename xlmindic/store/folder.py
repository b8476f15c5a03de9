"""Where things lie in a run folder, and the records that say what is done."""

import contextlib
import functools
import importlib.metadata
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from upath import UPath

from xlmindic.config.corpus import CorpusConfig
from xlmindic.config.study import Study
from xlmindic.core import migrations
from xlmindic.core.checksums import fingerprint, verified_json
from xlmindic.core.defaults import Defaults
from xlmindic.core.done import Record
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import AnyPath, as_path
from xlmindic.pretrain.layout import CHECKPOINTS
from xlmindic.text.normaliser import NORMALISER_VERSION
from xlmindic.text.pipeline import Pipeline
from xlmindic.text.schemes import at_recorded_versions

OUTPUTS = ("scores.csv", "comparison.csv", "geometry.csv", "report.html")
FLOORS, SEARCH, VIEWS = "floors.csv", "search.csv", "views.csv"
PAIRS, PREDICTIONS = "pairs.csv", "predictions.parquet"
_PACKAGES = "xlmindic jax jaxlib flax optax orbax-checkpoint numpy scipy scikit-learn sentencepiece"
_REWRITTEN = "Run the study again, which rewrites it."


def package_versions(names: str = _PACKAGES) -> dict[str, str]:
    """Of Python, and of those that are installed."""
    versions = {"python": platform.python_version()}
    for name in names.split():
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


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

    def sources(self, corpus: CorpusConfig, languages: Sequence[str], data: str | None) -> Record:
        """The sources that these settings found when their corpus was built."""
        return Record(
            self.shared("sources", [corpus, sorted(languages), data]).with_suffix(".json"), "sources"
        )

    def lock(self, name: str) -> UPath:
        return self.path / "_shared" / "locks" / name

    def arm(self, name: str) -> Record:
        """Names the shared folders that the arm last used."""
        return Record(self.path / name / "arm.json", "arm", remedy=_REWRITTEN)

    def floor(self, arm: str, task: str, floor: str) -> Record:
        """Holds its scores."""
        return Record(
            self.path / "_shared" / "floors" / arm / f"{task}.{floor}.json", "floor", remedy=_REWRITTEN
        )

    def teaching(self, arm: str, name: str) -> Record:
        """How an arm's teacher reads its languages, or which of its vectors are for one of them."""
        return Record(
            self.path / "_shared" / "teaching" / arm / f"{name}.json", "teaching", remedy=_REWRITTEN
        )

    def seed(self, arm: str, seed: int) -> SeedFolder:
        return SeedFolder(self.path / arm / str(seed))

    def arms(self) -> list[str]:
        return sorted(path.parent.name for path in self.path.glob("*/arm.json"))

    def refuse_if_study(self) -> None:
        """For the commands that write results of their own."""
        if self.record.exists():
            raise XlmindicError(
                f"{self.path} holds a study, whose results this would replace. Choose another --out."
            )

    def check(self) -> None:
        """Refuses a folder whose files a study would overwrite, and one from a later release."""
        if self.record.exists():
            if self.record.is_done():  # a damaged one is written again
                self.record.read()
        elif self.path.is_file():
            raise XlmindicError(f"{self.path} is a file. Give --out a folder.")
        elif taken := [name for name in (*OUTPUTS, FLOORS, SEARCH, VIEWS) if (self.path / name).exists()]:
            raise XlmindicError(f"{self.path} holds a {taken[0]} that no study wrote. Choose another --out.")

    @functools.cached_property
    def defaults(self) -> Defaults:
        """Nothing is written before `describe`."""
        remedy = (
            "It holds the defaults that the run began with. Restore it from a copy, or delete it to take "
            "today's. A model that was trained under others is then refused."
        )
        record = Record(self.path / "_shared" / "defaults.json", "defaults", remedy, raise_if_corrupt=True)
        content = record.read() if record.exists() else migrations.recorded_defaults(self._records)
        return Defaults(record, {key: content[key] for key in content.keys() - {"version"}})

    def _records(self, pattern: str) -> dict[str, dict[str, Any]]:
        found = {}
        for path in sorted(self.path.glob(pattern), key=str):
            with contextlib.suppress(ValueError):  # whoever needs a damaged one says so
                content = verified_json(path.read_bytes())
                if isinstance(content, dict) and str(content.get("format")).startswith("xlmindic."):
                    found["/".join(path.parts[-pattern.count("/") - 1 :])] = content
        return found

    def describe(self, study: Study) -> None:
        """In this order, as a folder with today's run.json is taken to need no migration."""
        self.defaults.save()
        self.record.write(study=study, packages=package_versions())

    def normaliser(self) -> int:
        """The version that the folder began with. Every arm keeps it, so that all read the same text."""
        return self.defaults.get("normaliser", NORMALISER_VERSION)

    def pipeline(self, schemes: Sequence[str]) -> Pipeline:
        return Pipeline(at_recorded_versions(schemes, self.defaults), self.normaliser())
