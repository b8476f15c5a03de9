"""A trained encoder with its tokenizer, whether it is one of ours or from the Hub."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from xlmindic.models.config import EncoderConfig
from xlmindic.models.weights import Weights
from xlmindic.tokenizer.base import Tokenizer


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

        `encoder.*` is always whole. `pooler.*`, `mlm.*` and `order.*` are there when they were trained.
        """
        return self.read_weights()

    @property
    def has_mlm_head(self) -> bool:
        return "mlm.bias" in self.weights
