"""The [vocabulary], [distil] and [romanised] tables of a study."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

from xlmindic.config.schema import (
    ANY_CASE,
    Flag,
    Invalid,
    LanguageCode,
    Many,
    NonNegative,
    Positive,
    between,
)
from xlmindic.config.training import Length, PretrainConfig

Pieces = Annotated[int, between(0, 500_000)]
Steps = Annotated[int, between(0, 100_000_000)]
Texts = Annotated[int, between(0, 1_000_000)]  # of one language. A student holds them all in memory


@dataclass(frozen=True)
class VocabularyConfig:
    """Changes to a starting model's vocabulary."""

    trim: Flag = False
    keep_per_script: Pieces = 22_000  # the likeliest that trimming keeps, though the corpus lacks them
    extend: Pieces = 0  # how many to add
    replace: Pieces = 0  # the size of the new one
    init: Annotated[Literal["mean", "focus"], ANY_CASE] = "mean"
    steps: Steps = 0  # of masked language modelling, in which only the new embeddings learn
    learning_rate: Positive = 3e-3

    def __post_init__(self) -> None:
        if not (self.trim or self.extend or self.replace):
            raise Invalid("it changes nothing. Set trim = true, or a number of pieces to extend or replace.")
        if self.replace and (self.trim or self.extend):
            raise Invalid("'replace' keeps nothing to trim or extend. Remove it, or those.")
        if self.steps and not self.learns_pieces:
            raise Invalid("'steps' trains new embeddings, and trimming makes none. Remove it.")

    @property
    def learns_pieces(self) -> bool:
        return bool(self.extend or self.replace)

    @property
    def pieces_settings(self) -> list[int]:
        """Those that decide the tokenizer."""
        return [self.trim and self.keep_per_script + 1, self.extend, self.replace]

    def training(self, pretrain: PretrainConfig) -> PretrainConfig:
        """With the batches and the masks of [pretrain]."""
        return _phase(pretrain, steps=self.steps, learning_rate=self.learning_rate, weight_decay=0)


@dataclass(frozen=True)
class DistilConfig:
    """The arm's model learns to give a teacher's vector for a text."""

    teacher: str
    languages: Many[LanguageCode] | None = None  # whose text the teacher reads; by default, all that it can
    sentences: Texts = 3000
    words: Texts = 20_000  # the commonest
    parallel: str | None = None  # translations, each of which gets the teacher's vector for its source
    parallel_source: LanguageCode = "en"
    parallel_languages: Many[LanguageCode] | None = None  # the study's by default
    keep_layers: Annotated[int, between(0, 128)] | None = None  # of a starting model, from its first
    frozen: Flag = False  # all but the new embeddings, or with none the word embeddings
    steps: Annotated[int, between(1, 100_000_000)] = 1000
    batch_size: Annotated[int, between(1, 1_048_576)] = 64  # rows, each of many texts
    sequence_length: Length = 128
    learning_rate: Positive | None = None  # by what learns
    weight_decay: NonNegative = 0.01

    def __post_init__(self) -> None:
        if not (self.sentences or self.words or self.parallel):
            raise Invalid("the teacher would read nothing. Raise 'sentences' or 'words', or name 'parallel'.")

    def training(self, pretrain: PretrainConfig) -> PretrainConfig:
        own = ("steps", "batch_size", "sequence_length", "learning_rate", "weight_decay")
        return _phase(pretrain, **{key: getattr(self, key) for key in own})


@dataclass(frozen=True)
class RomanisedConfig:
    """How an arm's model comes to read romanised text."""

    romanisation: Many[str]  # folders from fit-romanisation, one for each language
    remedy: Many[Annotated[Literal["restore", "fine_tune", "distil"], ANY_CASE]] = ("restore",)
    keep_english: Flag = False  # in restoring
    draws: Annotated[int, between(1, 20)] = 1  # romanised copies of each text that it learns from

    def __post_init__(self) -> None:
        if not (self.romanisation and self.remedy):
            raise Invalid("it needs a romanisation and a remedy. Name them, or remove the table.")
        if self.keep_english and "restore" not in self.remedy:
            raise Invalid("'keep_english' is for the remedy restore. Remove it.")
        if self.draws > 1 and {*self.remedy} == {"restore"}:
            raise Invalid("'draws' is for the remedies fine_tune and distil. Remove it.")


def _phase(pretrain: PretrainConfig, **keys: object) -> PretrainConfig:
    """It is carried out as [pretrain] says, with a schedule and an optimiser of its own."""
    schedule = {"phases": (), "warmup_steps": None, "decay_steps": None, "optimizer": "adamw"}
    return replace(pretrain, **schedule, **keys)  # type: ignore[arg-type]
