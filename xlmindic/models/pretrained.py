"""Weights, and the trained encoder that holds them, whether it is one of ours or from the Hub."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from flax import nnx

from xlmindic.models.config import EncoderConfig
from xlmindic.models.sentence import SentenceConfig
from xlmindic.tokenizer.base import Tokenizer

# Arrays by dotted name. This is what is jitted, sharded and stored, so no file depends on Flax's internals.
Weights = dict[str, Any]
WORDS = "encoder.embeddings.words"
BY_PIECE = (WORDS, "mlm.decoder", "mlm.bias")  # those with a row for each piece
M = TypeVar("M", bound=nnx.Module)


def _name(path: tuple[Any, ...]) -> str:
    return ".".join(map(str, path))


class Skeleton(Generic[M]):
    """A module without its weights."""

    def __init__(self, build: Callable[[nnx.Rngs], M]):
        self._graph, state = nnx.split(nnx.eval_shape(lambda: build(nnx.Rngs(0))))
        self._variables = list(nnx.to_flat_state(state))
        self.shapes: dict[str, tuple[int, ...]] = {
            _name(path): variable.shape for path, variable in self._variables
        }

    def bind(self, weights: Mapping[str, Any]) -> M:
        """The module, holding `weights`. Extra ones are ignored, and those of an unused head may lack."""
        state = [(path, nnx.Param(weights.get(_name(path)))) for path, _ in self._variables]
        return nnx.merge(self._graph, nnx.from_flat_state(state))


@dataclass(frozen=True, eq=False)
class Pretrained:
    name: str  # the arm, the Hub id or the folder
    config: EncoderConfig
    tokenizer: Tokenizer
    identity: str  # changes whenever the weights or the tokenizer do
    read_weights: Callable[[], Weights]
    pretrain_seed: int | None = None
    training_sizes: Mapping[str, int] = field(default_factory=dict)  # characters by language, where known

    @functools.cached_property
    def weights(self) -> Weights:
        """Float32 NumPy arrays, read on first use.

        `encoder.*` is always whole. Heads, such as `pooler.*` and `mlm.*`, are there when they were trained.
        """
        return self.read_weights()

    @property
    def sentence(self) -> SentenceConfig | None:
        return self.config.sentence

    @property
    def has_mlm_head(self) -> bool:
        return "mlm.bias" in self.weights
