"""The shape of an encoder, and how it is computed."""

from dataclasses import dataclass
from typing import Any, Literal

import jax
from jax.sharding import Mesh

from xlmindic.models.sentence import SentenceConfig


@dataclass(frozen=True)
class EncoderConfig:
    """A family with more to say subclasses this. Its own fields need defaults, and must survive JSON."""

    family: str  # transformers' `model_type`
    vocab_size: int
    embedding_size: int
    output_embedding_size: int
    hidden_size: int
    layers: int
    heads: int
    ffn_size: int
    max_length: int = 512  # tokens, the special ones included
    position_offset: int = 0  # RoBERTa numbers its first token 2
    segment_types: int = 2
    activation: str = "gelu"
    norm_epsilon: float = 1e-12
    dropout: float = 0.0
    attention_dropout: float = 0.0
    tied_decoder: bool = True
    sentence: SentenceConfig | None = None  # of a sentence encoder

    @property
    def identity(self) -> dict[str, Any]:
        """All that decides what it computes."""
        return {key: value for key, value in vars(self).items() if key != "sentence" or value}

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.heads

    @property
    def windows(self) -> tuple[int | None, ...]:
        """The distinct windows of its layers. None is global attention."""
        return (None,)


@dataclass(frozen=True)
class Kernel:
    """What computes attention."""

    name: Literal["xla", "splash", "flash"] = "xla"
    mesh: Mesh | None = None  # of several devices
    row_axes: tuple[str, ...] = ()  # of the mesh, over which a batch's rows are split
    interpret: bool = False  # to run a fused kernel on a CPU, slowly
    reason: str | None = None  # why an accelerator gets none

    def __str__(self) -> str:
        return f"{self.name}, as {self.reason}" if self.reason else self.name


XLA = Kernel()


@dataclass(frozen=True)
class Compute:
    """Choices that change speed and memory. Parameters, softmax and loss are float32 whatever they are."""

    dtype: str = "float32"
    remat: bool = False
    kernel: Kernel = XLA


def fastest_dtype(platform: str | None = None) -> str:
    return "float32" if (platform or jax.default_backend()) == "cpu" else "bfloat16"
