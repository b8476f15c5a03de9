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

    preset: str | None = None
    """The published task whose data and settings it takes. Default: NAME, if that is a preset."""
    path: str | None = None
    """A folder of the task's files."""
    dataset: str | None = None
    """A Hub data set whose subsets are named `LANG` or `NAME.LANG`. Default: the preset's."""
    kind: Annotated[Kind, ANY_CASE] | None = None
    """The kind of task. Default: told from the files."""
    text_column: str | StrictInt | None = None
    """The column of the text, by its name or by its number from 1. Default: told from the header."""
    pair_column: str | StrictInt | None = None
    """The column of the second text, or of the translation. Default: told from the header."""
    label_column: str | StrictInt | None = None
    """The column of the labels. Default: told from the header."""
    language_column: Literal[False] | str | StrictInt | None = None
    """The column that names each row's language, or `false` to ignore one. Default: told from the header."""
    skip_bad_rows: Flag = False
    """Whether to go on without rows that cannot be read."""
    class_numbers: Annotated[Literal["shared", "per_language"], ANY_CASE] | None = None
    """Whether a numbered class is the same in every language. Default: told from the data."""

    languages: Many[LanguageCode] = ()
    """The languages to score. Default: those of the study that the task has, or else all. Of a preset on the
    Hub, that is its Indic ones."""
    protocol: Annotated[Protocol, ANY_CASE] | None = None
    """`multilingual` fine-tunes one model on all languages, `per_language` one on each, and `zero_shot` one
    on `train_languages`. Default: `multilingual`."""
    train_languages: Many[LanguageCode] = ()
    """Fine-tunes and chooses the model on these alone. It implies `zero_shot`."""
    target_language: LanguageCode = "en"
    """The language in which retrieval looks for translations."""
    layer: Natural | None = None
    """The layer whose vectors retrieval compares. Default: the last."""
    seeds: Annotated[int, between(1, 1000)] = 9
    """How many times each pretrained model is fine-tuned. Default: 9, shared among the arm's models."""
    keep_model: Annotated[Literal["best"], ANY_CASE] | Flag = False
    """`true` saves each seed's weights, and `best` only those of the seed that is best on dev."""
    floors: Many[Annotated[Floor, ANY_CASE]] | None = None
    """The floors of this task. Default: the study's, or `ngrams` for `evaluate`."""
    tune_floors: Flag = True
    """Whether the untrained floor searches learning rates of its own."""
    test_examples: Annotated[Literal["unseen", "all"], ANY_CASE] = "unseen"
    """Whether the headline score is of the `unseen` examples or of `all`."""
    same_text: Flag = True
    """Whether a long text is cut where every arm can still read it."""
    views: Many[str] = ()
    """Other forms of the test set to score: `romanised`, `mixed`, or the path of your own."""
    views_from: Many[str] = ()
    """The romanisations that draw the first two views. Default: rules draw them."""

    recipe: Annotated[Literal["auto", "preset"], ANY_CASE] = "auto"
    """The keys below are chosen by the model's width (`auto`), or are those of the `preset`. Any of them up
    to `pooling` may be a list, which is searched on dev."""
    batch_size: Searchable[Annotated[int, between(1, 65_536)]] = None
    """The examples in a step. Default: the recipe's, or 16."""
    learning_rate: Searchable[Positive] = None
    """The peak learning rate of AdamW, which has ε = 1e-6 and clips gradients at 1. Default: the recipe's, or
    2e-5."""
    embedding_learning_rate: Searchable[Positive] = None
    """The learning rate of the word embeddings alone. Default: the recipe's, or `learning_rate`."""
    weight_decay: Searchable[NonNegative] = None
    """Weight decay. Default: the recipe's, or 0.01."""
    classifier_dropout: Searchable[Rate] = None
    """Dropout before the head. The encoder keeps its own. Default: the recipe's, or 0.1."""
    label_smoothing: Searchable[Rate] = None
    """Label smoothing. Default: the recipe's, or 0."""
    warmup_ratio: Searchable[Rate] = None
    """The share of the steps that warm up. The learning rate then falls linearly to 0. Default: 0.1."""
    epochs: Searchable[Annotated[int, between(1, 100_000)]] = None
    """The length of training. Default: the recipe's, or 20."""
    steps: Searchable[Annotated[int, between(1, 100_000_000)]] = None
    """The length of training, in place of `epochs`."""
    max_length: Searchable[Annotated[int, between(8, 10**18)]] = None
    """The most tokens in an input, with the special ones. Default: 512, or the model's limit."""
    pooling: Searchable[Annotated[Pooling, ANY_CASE]] = None
    """What stands for a whole text. Only ModernBERT can be exported with `mean`, as transformers' other
    classes lack it. Default: a sentence encoder's own vector, `mean` for ModernBERT, and otherwise
    `first`."""
    precision: Annotated[Precision, ANY_CASE] = "auto"
    """`auto` is `bfloat16` on an accelerator and `float32` on a CPU."""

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
    models: Many[str] = ()
    """The models to audit, in a file that has only this table. A study measures its arms instead."""
    data: str = "flores"
    """The parallel sentences: a table, a folder of line-aligned files, `flores` or `xnli`."""
    rows: Count | None = None
    """Only this many of the first complete rows are read. Default: all."""
    languages: Many[LanguageCode] | None = None
    """The languages to measure. Default: all, or in a study its own."""
    layers: Many[Natural] | None = None
    """The layers to measure, where 0 is the embedding output. Default: all."""
    pooling: Annotated[Pooling, ANY_CASE] = "mean"
    """A sentence's vector is the `mean` of its tokens, with the special ones, or its `first` token."""
    level: Annotated[Level, ANY_CASE] = "sentence"
    """What the points of Φ and PCA are."""
    groups: Many[Many[LanguageCode]] = ()
    """Lists of languages, each of which gets its own PCA. Default: one of all languages."""
    resamples: Annotated[int, between(100, 10_000)] = 1000
    """The draws of the bootstrap, from 100 to 10,000."""
    batch_tokens: Annotated[int, between(1, 1_048_576)] = 1024
    """The tokens in a batch on each device. Raise it on an accelerator. It changes no result."""
    training_sizes: dict[str, dict[LanguageCode, Positive]] = field(default_factory=dict)
    """Each model's training text by language, as in `training_sizes."my/model" = { hi = 20, bn = 8 }`."""

    @property
    def result_settings(self) -> list[object]:
        """What a measurement depends on, besides the model and the sentences."""
        return [self.layers, self.pooling, self.level, self.groups, self.resamples]
