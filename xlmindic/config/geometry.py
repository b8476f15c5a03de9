"""The [geometry] table: which sentences a model reads, and how its vectors are taken."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from xlmindic.config.schema import Bounds, Count, LanguageCode, Natural, Positive

Pooling = Literal["mean", "first"]
Level = Literal["sentence", "word", "token"]


@dataclass(frozen=True)
class GeometryConfig:
    models: tuple[str, ...] = ()  # to audit with no training; a study measures its arms instead
    data: str = "flores"  # a table, a folder of line-aligned files, "flores" or "xnli"
    rows: Count | None = None  # the first so many; all by default
    languages: tuple[LanguageCode, ...] | None = None
    layers: tuple[Natural, ...] | None = None  # all by default; 0 is the embedding output
    pooling: Pooling = "mean"
    level: Level = "sentence"  # of the points that Φ and PCA work on
    groups: tuple[tuple[LanguageCode, ...], ...] = ()  # a PCA for each; one of all languages by default
    resamples: Annotated[int, Bounds(100, 10_000)] = 1000
    batch_tokens: Annotated[int, Bounds(1, 1_048_576)] = 1024  # on each device; changes no result
    training_sizes: dict[str, dict[LanguageCode, Positive]] = field(default_factory=dict)  # by model

    @property
    def result_settings(self) -> list[object]:
        """What a measurement depends on, besides the model and the sentences."""
        return [self.layers, self.pooling, self.level, self.groups, self.resamples]
