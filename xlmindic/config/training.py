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
    """The architecture."""
    embedding_size: Width = 128
    """The width of ALBERT's and RemBERT's embeddings. The others' have the hidden size."""
    output_embedding_size: Width | None = None
    """The width of RemBERT's output embeddings. Default: the hidden size."""
    hidden_size: Width = 768
    """The width of the layers."""
    layers: Annotated[int, between(0, 128)] = 12
    """How many layers it has. Only a distilled model can have none."""
    heads: Count | None = None
    """The number of attention heads. Default: the hidden size / 64."""
    ffn_size: Width | None = None
    """The width of the feed-forward layers. Default: the hidden size × 4, or × 1.5 for ModernBERT."""
    max_length: Length | None = None
    """The longest input. Positions past the pretraining length stay untrained. Default:
    `pretrain.sequence_length`."""
    dropout: Annotated[float, between(0, 0.9)] = 0.0
    """The rate of dropout, in the layers and on attention."""
    init: Annotated[Init, ANY_CASE] = "bert"
    """The initialisation of the weights. Default: chosen, or `bert`."""
    start_from: str | None = None
    """A Hub id, a transformers folder or `RUN/ARM`. Its shape, weights and tokenizer replace the other keys
    and `[tokenizer]`. With `pretrain.steps = 0` it is used as it is, and needs no corpus. A run's model keeps
    its scheme."""
    transmi: Annotated[Merge, ANY_CASE] | None = None
    """Adds the transliteration of each of that encoder's pieces to its vocabulary, and says how to merge
    those that coincide."""

    attention: Many[Annotated[Literal["global", "local"], ANY_CASE]] | None = None
    """ModernBERT's pattern of layers, which repeats. Default: chosen, or one global and two local."""
    window: Annotated[int, between(1, 4096)] | None = None
    """How far a local layer of ModernBERT sees on each side. Default: chosen, or 64."""
    global_theta: Theta | None = None
    """The base of the rotary positions in ModernBERT's global layers. Default: 160,000."""
    local_theta: Theta | None = None
    """The same in its local layers. Default: 10,000."""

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
    """The phase begins once this many steps are done."""
    mask_rate: OpenFraction | None = None
    """Its mask rate. Default: the one before."""
    temperature: Positive | None = None
    """Its temperature. Default: the one before."""


@dataclass(frozen=True)
class PretrainConfig:
    steps: Annotated[int, between(0, 100_000_000)] = 1_000_000
    """How many steps to train for."""
    batch_size: Annotated[int, between(1, 1_048_576)] = 256
    """The rows in a step, over all devices."""
    sequence_length: Length = 512
    """The tokens in a row."""
    temperature: Positive = 2.0
    """A language's share of the rows goes as its characters to the power 1 / temperature."""
    masking: Annotated[Masking, ANY_CASE] | None = None
    """What is masked together. Default: `ngram` for ALBERT, and otherwise `token`."""
    mask_rate: OpenFraction = 0.15
    """The share of tokens that are predicted. Default: chosen, or 0.15."""
    phases: Many[Phase] = ()
    """Later values of `mask_rate` and `temperature`."""
    optimizer: Annotated[Literal["adamw", "lamb", "muon"], ANY_CASE] = "adamw"
    """The optimiser. Default: chosen, or `adamw`."""
    learning_rate: Positive = 0.000125
    """The peak learning rate. Default: chosen, or 1.25e-4."""
    warmup_steps: Natural | None = None
    """The steps of linear warm-up. Default: a tenth of the steps, and at most 5,000."""
    decay_steps: Natural | None = None
    """The last steps, over which the learning rate falls to 0. Default: chosen, or all after the warm-up."""
    weight_decay: NonNegative = 0.01
    """Weight decay, which leaves out biases and norms."""
    clip_norm: Positive = 1.0
    """The norm at which gradients are clipped."""
    epsilon: Positive = 1e-06
    """Adam's ε."""
    beta2: OpenFraction = 0.999
    """Adam's β₂. Default: chosen, or 0.999."""
    precision: Annotated[Precision, ANY_CASE] = "auto"
    """`auto` is `bfloat16` on an accelerator and `float32` on a CPU. The first model decides for the whole
    run."""

    fsdp: Count = 1
    """Weights and optimiser state are split over groups of this many devices. This key and those below may
    change when a run resumes."""
    microbatches: Count | None = None
    """The gradient is summed over this many parts of a batch. Default: as few as fit."""
    remat: Flag = False
    """Whether to save memory by computing each layer again in the backward pass."""
    checkpoint_every: Count = 1000
    """The steps between checkpoints."""
    keep_checkpoints: Count = 2
    """How many of the latest checkpoints are kept."""
    keep_every: Count | None = None
    """The checkpoint of every such step is kept too."""
    log_every: Count = 100
    """The steps between lines of the log."""
    evaluate_every: Count = 5000
    """The steps between scorings of held-out text."""
    held_out_sequences: Count = 256
    """The most held-out rows to score in each language."""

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
    """The scheme of the second form of the text. Default: `iso15919`, and a scheme for each of the languages'
    other scripts."""
    probability: Fraction = 0.5
    """How often a document is read in that form."""
    contrastive_weight: NonNegative = 0.0
    """The weight of the contrastive loss, beside the masked-token loss's 1."""
    pairs: Annotated[int, between(2, 16_384)] | None = None
    """That loss's pairs in a step, which must be a multiple of the devices. Default:
    `pretrain.batch_size`."""
    pair_length: Annotated[int, between(8, 8192)] = 32
    """The most tokens in each text of a pair."""

    def __post_init__(self) -> None:
        if not transliterating(self.scheme):
            raise Invalid("'scheme' is empty, or only normalises. Name one, such as \"iso15919\".")
        if not self.probability and not self.contrastive_weight:
            raise Invalid("the model would never see a transliteration. Raise 'probability'.")
