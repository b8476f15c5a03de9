"""The [model], [pretrain] and [signal] tables of a study. The defaults here are the paper's ALBERT base.

A study chooses many of them by its corpus instead: see choices.py.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Literal

from xlmindic.config.schema import (
    ANY_CASE,
    Count,
    Flag,
    Fraction,
    Invalid,
    Many,
    Natural,
    NonNegative,
    Positive,
    between,
)

Precision = Literal["auto", "bfloat16", "float32"]
DTYPES = ("bfloat16", "float32")
DEFAULT_FAMILY = "modernbert"
FAMILY_WITH_NO_LAYERS = "bert"  # transformers cannot load the default one without any
Masking = Literal["token", "word", "ngram"]
Length = Annotated[int, between(16, 8192)]
Init = Literal["bert", "fast", "cooccurrence"]  # of model.init
Merge = Literal["max", "min", "average"]
Width = Annotated[int, between(2, 65_536)]
Theta = Annotated[float, between(1, 10**11)]
OpenFraction = Annotated[float, between(0, 1, exclusive=True)]


def default_heads(hidden_size: int) -> int:
    return max(hidden_size // 64, 1)


def default_warmup(steps: int) -> int:
    return min(steps // 10, 5000)


@dataclass(frozen=True)
class ModelConfig:
    family: Annotated[Literal["albert", "rembert", "modernbert", "bert"], ANY_CASE] = "albert"
    embedding_size: Width = 128
    output_embedding_size: Width | None = None  # RemBERT's; the hidden size by default
    hidden_size: Width = 768
    layers: Annotated[int, between(0, 128)] = 12  # only a student can have none
    heads: Count | None = None  # one for each 64 of the hidden size by default
    ffn_size: Width | None = None  # four times the hidden size by default, or for ModernBERT 1.5
    max_length: Length | None = None  # the pretraining length by default: later positions would be untrained
    dropout: Annotated[float, between(0, 0.9)] = 0.0
    init: Annotated[Init, ANY_CASE] = "bert"
    start_from: str | None = None  # an encoder to go on pretraining; its shape and tokenizer are used
    transmi: Annotated[Merge, ANY_CASE] | None = (
        None  # add the transliterations of that encoder's pieces to its vocabulary
    )

    # ModernBERT's, with its defaults.
    attention: Many[Annotated[Literal["global", "local"], ANY_CASE]] | None = (
        None  # repeated through the layers
    )
    window: Annotated[int, between(1, 4096)] | None = None
    global_theta: Theta | None = None
    local_theta: Theta | None = None

    def __post_init__(self) -> None:
        if self.attention == ():
            raise Invalid('\'attention\' is empty. Give a pattern, such as ["global", "local"].')
        if self.transmi and not self.start_from:
            raise Invalid("'transmi' adapts a trained encoder. Name one in 'start_from'.")
        heads = self.heads or default_heads(self.hidden_size)
        if self.hidden_size % heads:
            raise Invalid(f"{heads} heads do not divide hidden_size = {self.hidden_size}. Set 'heads'.")


@dataclass(frozen=True)
class Phase:
    """What changes once `after_step` steps are done. A key that is left out keeps its value."""

    after_step: Count
    mask_rate: OpenFraction | None = None
    temperature: Positive | None = None


@dataclass(frozen=True)
class PretrainConfig:
    steps: Annotated[int, between(0, 100_000_000)] = 1_000_000
    batch_size: Annotated[int, between(1, 1_048_576)] = 256
    sequence_length: Length = 512
    temperature: Positive = 2.0
    masking: Annotated[Masking, ANY_CASE] | None = (
        None  # n-grams for ALBERT, and tokens for the others, by default
    )
    mask_rate: OpenFraction = 0.15
    phases: Many[Phase] = ()
    optimizer: Annotated[Literal["adamw", "lamb", "muon"], ANY_CASE] = "adamw"
    learning_rate: Positive = 1.25e-4
    warmup_steps: Natural | None = None  # a tenth of the steps by default, and at most 5,000
    decay_steps: Natural | None = None  # over which the rate falls at the end; all after warm-up by default
    weight_decay: NonNegative = 0.01
    clip_norm: Positive = 1.0
    epsilon: Positive = 1e-6
    beta2: OpenFraction = 0.999
    precision: Annotated[Precision, ANY_CASE] = "auto"

    # These say how the run is carried out, and may change when it resumes.
    fsdp: Count = 1
    microbatches: Count | None = None  # by default, about the fewest with which a step fits
    remat: Flag = False
    checkpoint_every: Count = 1000
    keep_checkpoints: Count = 2
    keep_every: Count | None = None
    log_every: Count = 100
    evaluate_every: Count = 5000
    held_out_sequences: Count = 256  # at most, for each language

    CHANGE_NO_RESULT = (
        "fsdp", "microbatches", "remat", "checkpoint_every", "keep_checkpoints", "keep_every", "log_every",
        "evaluate_every", "held_out_sequences",
    )  # fmt: skip

    def __post_init__(self) -> None:
        if self.microbatches and self.batch_size % self.microbatches:
            raise Invalid(
                f"microbatches = {self.microbatches} does not divide batch_size = {self.batch_size}. "
                "Change one."
            )
        if self.steps and self.warmup > self.steps:
            raise Invalid(f"warmup_steps = {self.warmup} is more than steps = {self.steps}. Lower it.")
        starts = [0, *(phase.after_step for phase in self.phases), self.steps]
        if self.steps and starts != sorted(set(starts)):
            raise Invalid(
                f"phases: each after_step must be above the one before, and below steps = {self.steps}."
            )

    @property
    def warmup(self) -> int:
        return default_warmup(self.steps) if self.warmup_steps is None else self.warmup_steps

    @property
    def steady_until(self) -> int:
        """The step after which the learning rate falls."""
        return self.warmup if self.decay_steps is None else max(self.steps - self.decay_steps, self.warmup)

    def by_phase(self, key: Literal["mask_rate", "temperature"]) -> tuple[tuple[int, float], ...]:
        """Each later value of the key, with the steps that come before it."""
        return tuple((each.after_step, value) for each in self.phases if (value := getattr(each, key)))

    def trains_alike(self, other: "PretrainConfig", steps: int) -> bool:
        """Whether the two schedules are the same for so many steps."""

        def start(settings: PretrainConfig) -> object:
            return settings.warmup, [phase for phase in settings.phases if phase.after_step < steps]

        return steps <= min(self.steady_until, other.steady_until) and start(self) == start(other)


def transliterating(schemes: Iterable[object]) -> list[str]:
    """All but `normalise`, which asks only for the normaliser that goes before every scheme."""
    return [name for name in map(str, schemes) if name.lower() not in ("normalise", "normalize")]


@dataclass(frozen=True)
class SignalConfig:
    """Transliteration in pretraining only: the finished model reads text as it is written."""

    scheme: Many[str] = ("iso15919",)
    probability: Fraction = 0.5  # that a document is seen transliterated
    contrastive_weight: NonNegative = 0.0
    pairs: Annotated[int, between(2, 16_384)] | None = None  # in a step; pretrain.batch_size by default
    pair_length: Annotated[int, between(8, 8192)] = 32

    def __post_init__(self) -> None:
        if not transliterating(self.scheme):
            raise Invalid("'scheme' is empty, or only normalises. Name one, such as \"iso15919\".")
        if not self.probability and not self.contrastive_weight:
            raise Invalid("the model would never see a transliteration. Raise 'probability'.")
