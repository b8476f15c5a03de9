"""What is known of one model's geometry, and the folder that stores it."""

import math
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from xlmindic.core.checksums import file_checksum
from xlmindic.core.done import Record
from xlmindic.core.errors import Damaged
from xlmindic.core.files import AnyPath, as_path, atomic_write
from xlmindic.geometry.shifts import read_shifts, write_array
from xlmindic.metrics import interval
from xlmindic.stats.uncertainty import Variance, between_runs, p_value

# Below this, a change of 0.01 in anisotropy moves Γ by a fifth.
LOW_ANISOTROPY = 0.05
_MEASURES = "measures.npz"


class Measure(NamedTuple):
    """A metric as `[layer, language, language]`, or any selection, mean or difference of one."""

    value: np.ndarray
    chance: np.ndarray
    # From the value, in each bootstrap resample, along one more axis. Those of all layers may be `OnDisk`.
    shifts: Any
    # For each arm in it that has several pretraining seeds: their values, along one more axis.
    seeds: tuple[np.ndarray, ...] = ()

    def at(self, index: int | np.ndarray | tuple[np.ndarray, ...]) -> "Measure":
        return self._mapped(lambda array: np.asarray(array[index]))

    def mean(self) -> "Measure":
        """Over the first axis."""
        return self._mapped(lambda array: array.mean(0, dtype=np.float32))

    def _mapped(self, function: Callable[[Any], np.ndarray]) -> "Measure":
        value, chance, shifts = map(function, self[:3])
        return Measure(value, chance, shifts, tuple(map(function, self.seeds)))

    def minus(self, other: "Measure", same_models: bool = False) -> "Measure":
        """Paired: both were resampled with the same draws of the same sentences."""
        value, chance, shifts = (
            np.subtract(a, b, dtype=np.float32) for a, b in zip(self[:3], other[:3], strict=True)
        )
        seeds = tuple(map(np.subtract, self.seeds, other.seeds)) if same_models else self.seeds + other.seeds
        return Measure(value, chance, shifts, seeds)

    def _of_seeds(self) -> Variance:
        return between_runs([(each.var(-1, np.float64, ddof=1), each.shape[-1]) for each in self.seeds])

    def interval(self) -> tuple[np.ndarray, np.ndarray]:
        """Over sentences, and widened for the seeds as a score's is."""
        low, high = interval(self.value, self.shifts)
        if not self.seeds:
            return low, high
        margin = self._of_seeds().margin()
        return self.value - np.hypot(self.value - low, margin), self.value + np.hypot(
            high - self.value, margin
        )

    def p_value(self) -> float:
        """Of one difference, by the same two variances."""
        sources = [Variance(float(np.var(self.shifts, dtype=np.float64)), math.inf)]
        sources += [self._of_seeds()] if self.seeds else []
        sources = [each for each in sources if each.value > 0]
        return p_value(float(self.value), sources) if sources else float(self.value == 0)


@dataclass(frozen=True)
class Reading:
    """How the model's tokenizer read one language's sentences."""

    fertility: float
    unknown: float
    length: float
    truncated: int


@dataclass(frozen=True)
class Projection:
    """A sample of a group of languages' points, on the group's first three principal components."""

    points: dict[str, list[list[float]]]
    shares: list[float]


@dataclass(frozen=True, eq=False)
class Geometry:
    name: str
    pretrain_seed: int | None
    languages: list[str]
    layers: list[int]
    pooling: str
    level: str
    sentences: int
    dropped: int
    text_digest: str  # two models can be paired only on the same sentences
    readings: dict[str, Reading]
    training_sizes: dict[str, float]
    projections: list[Projection]  # at the last of `layers`
    measures: dict[str, Measure]
    has_sentence_vector: bool = False  # whether the last of `layers` is a sentence encoder's own vector

    def is_sentence_vector(self, at: int) -> bool:
        return self.has_sentence_vector and self.layers[at] == self.layers[-1]

    def gamma_is_unstable(self) -> np.ndarray:
        """For each layer, whether anisotropy may be too near 0 to divide by."""
        lows = [self.measures["anisotropy"].at(at).interval()[0] for at in range(len(self.layers))]
        return np.array(lows) < LOW_ANISOTROPY

    def save(self, folder: AnyPath) -> None:
        folder = as_path(folder)
        saved_in(folder).undo()
        with atomic_write(folder / _MEASURES) as file, zipfile.ZipFile(file, "w") as archive:
            for metric, measure in self.measures.items():
                for part in ("value", "chance", "shifts"):
                    write_array(archive, f"{metric}.{part}", getattr(measure, part))
        checksums = {_MEASURES: file_checksum(folder / _MEASURES)}
        saved_in(folder).write(**vars(self) | {"measures": [*self.measures]}, checksums=checksums)

    @classmethod
    def load(cls, folder: AnyPath) -> "Geometry":
        """Ask `is_saved` first, which verifies the files."""
        folder = as_path(folder)
        record = saved_in(folder).read()
        del record["version"], record["checksums"]
        try:
            with (folder / _MEASURES).open("rb") as file, np.load(file) as arrays:
                record["measures"] = {
                    name: Measure(
                        arrays[f"{name}.value"],
                        arrays[f"{name}.chance"],
                        read_shifts(arrays.zip, f"{name}.shifts"),
                    )
                    for name in record["measures"]
                }
        except (FileNotFoundError, zipfile.BadZipFile, EOFError, ValueError, RuntimeError):
            raise Damaged(folder / _MEASURES, f"Delete {folder}, and the model is measured again.") from None
        record["readings"] = {code: Reading(**values) for code, values in record["readings"].items()}
        record["projections"] = [Projection(**values) for values in record["projections"]]
        return cls(**record)


def saved_in(folder: AnyPath) -> Record:
    return Record(as_path(folder) / "geometry.json", "geometry")


def is_saved(folder: AnyPath) -> bool:
    """Whether the folder holds a sound measurement."""
    return saved_in(folder).is_whole()
