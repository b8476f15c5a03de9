"""The [tasks.NAME] and [geometry] tables of a study: how its trained models are measured."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeAlias, TypeVar, get_args

from pydantic import GetPydanticSchema, StrictInt

from xlmindic.config.schema import (
    ANY_CASE,
    Count,
    Flag,
    Invalid,
    LanguageCode,
    Many,
    Natural,
    NonNegative,
    Positive,
    between,
)
from xlmindic.config.training import Precision


def _as_list(hint: Any, schema_of: Any) -> Any:
    return schema_of(Many[get_args(hint)[0]] | None)  # type: ignore[misc]


Kind = Literal[
    "classification", "multiple_choice", "tagging", "cloze", "pairs", "question_answering", "retrieval"
]
Protocol = Literal["multilingual", "per_language", "zero_shot"]
Rate = Annotated[float, between(0, 0.99)]
Pooling = Literal["mean", "first"]
Floor = Literal["ngrams", "untrained"]
Level = Literal["sentence", "word", "token"]
T = TypeVar("T")
# Of a list, the best on dev is taken. One value is checked as a list, and `__post_init__` unwraps it.
Searchable: TypeAlias = Annotated[T | tuple[T, ...] | None, GetPydanticSchema(_as_list)]
SEARCHABLE = (
    "batch_size", "learning_rate", "weight_decay", "classifier_dropout", "label_smoothing", "warmup_ratio",
    "epochs", "steps", "max_length", "pooling", "embedding_learning_rate",
)  # fmt: skip
_LARGEST_GRID = 1000
DRAWN_VIEWS = {"romanised": 1.0, "mixed": 0.5}  # with the share of words that each romanises
_DRAWN_NAMES = {name: name for name in DRAWN_VIEWS} | {"romanized": "romanised"}


@dataclass(frozen=True)
class TaskConfig:
    """A key that is left out is chosen by the model, or takes its preset's value."""

    preset: str | None = None  # by default NAME, where that is a preset
    path: str | None = None  # a local folder
    dataset: str | None = None  # a Hub id
    kind: Annotated[Kind, ANY_CASE] | None = None  # by default told from the files
    text_column: str | StrictInt | None = None  # a name, or a number from 1
    pair_column: str | StrictInt | None = None  # the second text, or the translation
    label_column: str | StrictInt | None = None
    language_column: Literal[False] | str | StrictInt | None = None  # false ignores one that is so named
    skip_bad_rows: Flag = False
    class_numbers: Annotated[Literal["shared", "per_language"], ANY_CASE] | None = (
        None  # by default told from the data
    )

    languages: Many[LanguageCode] = ()
    protocol: Annotated[Protocol, ANY_CASE] | None = (
        None  # zero_shot with `train_languages`, and otherwise multilingual
    )
    train_languages: Many[LanguageCode] = ()
    target_language: LanguageCode = "en"  # into which parallel text is retrieved
    layer: Natural | None = None  # whose vectors retrieval compares; the last by default
    seeds: Annotated[int, between(1, 1000)] = 9
    keep_model: Annotated[Literal["best"], ANY_CASE] | Flag = False
    floors: Many[Annotated[Floor, ANY_CASE]] | None = None  # the study's by default
    tune_floors: Flag = True  # the untrained floor searches rates of its own
    test_examples: Annotated[Literal["unseen", "all"], ANY_CASE] = "unseen"  # that make the headline score
    same_text: Flag = True  # a long text is cut where every arm can still read it
    views: Many[str] = ()  # romanised, mixed, or a folder of people's romanised test sets
    views_from: Many[str] = ()  # the romanisations that draw the first two; by default, rules do

    recipe: Annotated[Literal["auto", "preset"], ANY_CASE] = "auto"  # for the keys below that are left out
    batch_size: Searchable[Annotated[int, between(1, 65_536)]] = None
    learning_rate: Searchable[Positive] = None
    embedding_learning_rate: Searchable[Positive] = None  # the learning rate by default
    weight_decay: Searchable[NonNegative] = None
    classifier_dropout: Searchable[Rate] = None
    label_smoothing: Searchable[Rate] = None
    warmup_ratio: Searchable[Rate] = None
    epochs: Searchable[Annotated[int, between(1, 100_000)]] = None
    steps: Searchable[Annotated[int, between(1, 100_000_000)]] = None
    max_length: Searchable[Annotated[int, between(8, 10**18)]] = None
    pooling: Searchable[Annotated[Pooling, ANY_CASE]] = None  # the family's by default
    precision: Annotated[Precision, ANY_CASE] = "auto"

    @property
    def grid(self) -> dict[str, tuple[Any, ...]]:
        """The keys that are searched, with their values."""
        return {key: values for key in SEARCHABLE if isinstance(values := getattr(self, key), tuple)}

    @property
    def leaves_rates_open(self) -> bool:
        """To be chosen by the model, with a search on dev."""
        return self.recipe == "auto" and not (self.learning_rate or self.embedding_learning_rate)

    def __post_init__(self) -> None:
        for key, values in self.grid.items():
            if not values:
                raise Invalid(f"'{key}' is an empty list. Give a value, or several to choose from on dev.")
            distinct = tuple(sorted(set(values)))
            object.__setattr__(self, key, distinct if len(distinct) > 1 else distinct[0])
        if (size := math.prod(map(len, self.grid.values()))) > _LARGEST_GRID:
            raise Invalid(
                f"its lists make {size:,} settings, and the limit is {_LARGEST_GRID:,}. Shorten them."
            )
        views = (_DRAWN_NAMES.get(view.lower(), view) for view in self.views)
        object.__setattr__(self, "views", tuple(dict.fromkeys(views)))
        if self.views_from and DRAWN_VIEWS.keys().isdisjoint(self.views):
            raise Invalid("'views_from' draws the views romanised and mixed. Add one to 'views'.")
        if self.path and self.dataset:
            raise Invalid("'path' and 'dataset' both name the data. Keep one.")
        if self.epochs and self.steps:
            raise Invalid("'epochs' and 'steps' both set the length of training. Keep one.")
        if self.protocol == "zero_shot" and not self.train_languages:
            raise Invalid("the zero_shot protocol needs 'train_languages', such as [\"hi\"]. Add it.")
        if self.train_languages and self.protocol not in (None, "zero_shot"):
            raise Invalid(f"'train_languages' is for zero_shot, not {self.protocol}. Remove one of the two.")


@dataclass(frozen=True)
class GeometryConfig:
    models: Many[str] = ()  # to audit with no training; a study measures its arms instead
    data: str = "flores"  # a table, a folder of line-aligned files, "flores" or "xnli"
    rows: Count | None = None  # the first so many; all by default
    languages: Many[LanguageCode] | None = None
    layers: Many[Natural] | None = None  # all by default; 0 is the embedding output
    pooling: Annotated[Pooling, ANY_CASE] = "mean"
    level: Annotated[Level, ANY_CASE] = "sentence"  # of the points that Φ and PCA work on
    groups: Many[Many[LanguageCode]] = ()  # a PCA for each; one of all languages by default
    resamples: Annotated[int, between(100, 10_000)] = 1000
    batch_tokens: Annotated[int, between(1, 1_048_576)] = 1024  # on each device; changes no result
    training_sizes: dict[str, dict[LanguageCode, Positive]] = field(default_factory=dict)  # by model

    @property
    def result_settings(self) -> list[object]:
        """What a measurement depends on, besides the model and the sentences."""
        return [self.layers, self.pooling, self.level, self.groups, self.resamples]
