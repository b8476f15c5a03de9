"""A model of no family of ours, which can be measured but not trained."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from xlmindic.models.sentence import SentenceConfig
from xlmindic.tokenizer.base import Tokenizer


class Sizes(NamedTuple):
    layers: int
    hidden_size: int
    max_length: int


@dataclass(frozen=True, eq=False)
class ForeignModel:
    name: str
    config: Sizes
    tokenizer: Tokenizer
    identity: str
    # From batches of framed texts, each batch's states: a list by layer of [texts, longest, hidden].
    run: Callable[[Iterator[Sequence[np.ndarray]]], Iterator[list[np.ndarray]]]
    is_causal: bool  # so that its first token has seen nothing of the text
    sentence: SentenceConfig | None = None
    weights: Mapping[str, np.ndarray] = field(default_factory=dict)  # of its sentence's modules
    pretrain_seed: None = None
    training_sizes: Mapping[str, int] = field(default_factory=dict)
