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
    """Whether to drop the pieces that the study's languages do not need."""
    keep_per_script: Pieces = 22_000
    """How many pieces trimming keeps for each of the corpus's scripts, and for English, beside those that the
    corpus uses."""
    extend: Pieces = 0
    """How many pieces to add."""
    replace: Pieces = 0
    """The size of a new vocabulary to learn. The model then forgets much that it knew."""
    init: Annotated[Literal["mean", "focus"], ANY_CASE] = "mean"
    """A new embedding starts as the `mean` of the old pieces that spell it, or by `focus`."""
    steps: Steps = 0
    """Steps of masked language modelling, with the batches of `[pretrain]`, in which only the new embeddings
    and a missing head learn."""
    learning_rate: Positive = 0.003
    """The learning rate of those steps."""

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
    """Any model. The student learns the vector that its `encode` gives."""
    languages: Many[LanguageCode] | None = None
    """Those whose text the teacher reads. Default: all that it can read."""
    sentences: Texts = 3000
    """How many sentences of each language the teacher reads. A student holds them in memory, so the limit is
    a million."""
    words: Texts = 20_000
    """How many of each language's commonest words it reads."""
    parallel: str | None = None
    """Parallel sentences. Each translation gets the teacher's vector for its source, which teaches a language
    that the teacher lacks."""
    parallel_source: LanguageCode = "en"
    """The language that the teacher reads there."""
    parallel_languages: Many[LanguageCode] | None = None
    """Those that the student reads there. Default: the study's."""
    keep_layers: Annotated[int, between(0, 128)] | None = None
    """Keeps this many of the first layers of `model.start_from`. A ModernBERT needs one, or transformers
    cannot load it. Default: all."""
    frozen: Flag = False
    """Trains only the new embeddings, or if there are none, the word embeddings."""
    steps: Annotated[int, between(1, 100_000_000)] = 1000
    """How many steps to train for."""
    batch_size: Annotated[int, between(1, 1_048_576)] = 64
    """The rows in a step. A row holds many texts."""
    sequence_length: Length = 128
    """The tokens in a row."""
    learning_rate: Positive | None = None
    """The peak learning rate. Only the first of its defaults was tuned. Default: 3e-3 for embeddings alone,
    1e-3 for new layers and 5e-5 for trained ones."""
    weight_decay: NonNegative = 0.01
    """Weight decay."""

    def __post_init__(self) -> None:
        if not (self.sentences or self.words or self.parallel):
            raise Invalid("the teacher would read nothing. Raise 'sentences' or 'words', or name 'parallel'.")

    def training(self, pretrain: PretrainConfig) -> PretrainConfig:
        own = ("steps", "batch_size", "sequence_length", "learning_rate", "weight_decay")
        return _phase(pretrain, **{key: getattr(self, key) for key in own})


@dataclass(frozen=True)
class RomanisedConfig:
    """How an arm's model comes to read romanised text."""

    romanisation: Many[str]
    """Folders from `fit-romanisation`, one for each language."""
    remedy: Many[Annotated[Literal["restore", "fine_tune", "distil"], ANY_CASE]] = ("restore",)
    """`restore` the native script first, `fine_tune` on drawn spellings too, or `distil` on them."""
    keep_english: Flag = False
    """Whether restoring leaves English words as they are."""
    draws: Annotated[int, between(1, 20)] = 1
    """How many romanised copies of each text the other two remedies learn from."""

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
