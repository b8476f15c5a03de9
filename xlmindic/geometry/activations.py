"""Sentences as tokens and words, and a vector for each of them at each layer."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from xlmindic.config.evaluation import GeometryConfig, Level
from xlmindic.core.errors import XlmindicError
from xlmindic.core.progress import track
from xlmindic.models.encode import (
    Placed,
    frame,
    pooled_states,
    pooling_shares,
    poolings_of,
    with_sentence_vector,
)
from xlmindic.models.foreign import ForeignModel
from xlmindic.models.pretrained import Pretrained
from xlmindic.tokenizer.base import Tokenizer

_TEXTS_AT_ONCE = 10_000  # a tokenizer's own results take 100 bytes a token


@dataclass(frozen=True)
class Tokens:
    framed: list[np.ndarray]  # each text's ids, with the special tokens
    lengths: np.ndarray  # of each text
    truncated: np.ndarray  # whether each text was cut to the model's length
    point: np.ndarray  # texts end to end: the number of each token's word, or its own; −1 if it is special
    point_text: np.ndarray  # the number of each point's text


def tokenize(
    model: Pretrained | ForeignModel, texts: Sequence[str], level: Level, longest: int = 0
) -> Tokens:
    tokenizer, around = model.tokenizer, model.tokenizer.frame([-1])[0]
    before, after = around.index(-1), around[::-1].index(-1)  # special tokens; a decoder may have none
    room = (longest or model.config.max_length) - before - after
    framed, truncated, word_starts = [], [], []
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        pieces = tokenizer.encode(some := texts[start : start + _TEXTS_AT_ONCE])
        if isinstance(model, Pretrained):
            framed += frame(model, [ids[:room] for ids in pieces])
        else:
            framed += [np.array(tokenizer.frame(ids[:room])[0], np.int32) for ids in pieces]
        truncated += [len(ids) > room for ids in pieces]
        word_starts += _word_starts(tokenizer, some, pieces) if level == "word" else []
    lengths = np.array(list(map(len, framed)))
    if not lengths.all():
        raise XlmindicError(
            f"{model.name} makes no token of {texts[int(lengths.argmin())]!r}. Remove that row."
        )
    ends = lengths.cumsum()
    inner = np.ones(ends[-1], bool)
    inner[(ends - lengths)[:, None] + np.arange(before)] = inner[ends[:, None] - 1 - np.arange(after)] = False
    begins = inner.copy()
    if level == "word":
        begins[inner] = np.concatenate([marks[:room] for marks in word_starts])
    return Tokens(
        framed,
        lengths,
        truncated=np.array(truncated),
        point=np.where(inner, begins.cumsum() - 1, -1),
        point_text=np.repeat(np.arange(len(texts)), lengths)[begins],
    )


def _word_starts(tokenizer: Tokenizer, texts: Sequence[str], pieces: Sequence[list[int]]) -> list[np.ndarray]:
    """Words are split on white space, so that they are the same for every model."""
    words = sorted({word for text in texts for word in text.split()})
    sizes = dict(zip(words, map(len, tokenizer.encode_words(words)), strict=True))
    own_marks, starts = tokenizer.word_starts(), []
    for text, ids in zip(texts, pieces, strict=True):
        bounds = [0, *itertools.accumulate(sizes[word] for word in text.split())]
        # A tokenizer may cut a word differently in a sentence. Then only its own marks can tell.
        marks = np.isin(np.arange(len(ids)), bounds) if bounds[-1] == len(ids) else own_marks[ids]
        marks[:1] = True
        starts.append(marks)
    return starts


class PointFiles:
    """Word or token vectors, in a file for each layer: all layers of them would not fit in memory."""

    def __init__(self, folder: Path, width: int):
        self._folder, self._width = folder, width
        self._order: list[np.ndarray] = []

    def add(self, points: np.ndarray, states: Mapping[int, jax.Array]) -> None:
        """Average the tokens of each point of one batch. `points` numbers them, with −1 for no point."""
        numbers, place, sizes = np.unique(points, return_inverse=True, return_counts=True)
        real = numbers >= 0
        self._order.append(numbers[real])
        for layer, state in states.items():
            sums = np.asarray(_sum_by(state, place.ravel()))[: len(numbers)]
            with (self._folder / str(layer)).open("ab") as file:
                (sums / sizes[:, None].astype(np.float32))[real].tofile(file)

    def read(self, layer: int) -> np.ndarray:
        stored = np.memmap(self._folder / str(layer), np.float32, "r").reshape(-1, self._width)
        return np.asarray(stored[np.concatenate(self._order).argsort()])


def sentence_vectors(
    model: Pretrained | ForeignModel,
    tokens: Tokens,
    layers: Sequence[int],
    config: GeometryConfig,
    points: PointFiles | None = None,
) -> dict[int, jax.Array]:
    """`[texts, hidden]` for each layer, left on the devices. Word or token vectors go to `points`."""
    starts = tokens.lengths.cumsum() - tokens.lengths

    def keep_points(placed: Placed, states: Mapping[int, jax.Array]) -> None:
        if points:
            token = np.where(placed.text >= 0, starts[placed.text] + placed.position, 0)
            points.add(tokens.point[token], states)  # padding counts as token 0, which is special

    pool = pooled_states if isinstance(model, Pretrained) else _foreign_states
    return pool(model, tokens.framed, layers, config.pooling, config.batch_tokens, keep_points)  # type: ignore[arg-type]


def _foreign_states(
    model: ForeignModel,
    framed: Sequence[np.ndarray],
    layers: Sequence[int],
    pooling: str,
    batch_tokens: int,
    each_batch: Callable[[Placed, dict[int, Any]], None],
) -> dict[int, jax.Array]:
    """As `pooled_states`, with a text to a row, and texts of like length together."""
    lengths, batches = np.array(list(map(len, framed))), list[np.ndarray]()
    left = np.argsort(-lengths, kind="stable")
    while len(left):
        batch, left = np.split(left, [max(batch_tokens // lengths[left[0]], 1)])
        batches.append(batch)
    pooled = {layer: np.zeros((len(framed), model.config.hidden_size), np.float32) for layer in layers}
    with track(f"Encoding with {model.name}", len(framed), "sentences") as advance:
        every = model.run([framed[at] for at in batch] for batch in batches)
        for batch, states in zip(batches, every, strict=True):
            position = np.tile(np.arange(lengths[batch[0]]), (len(batch), 1))
            placed = Placed(np.where(position < lengths[batch, None], batch[:, None], -1), position)
            own = {layer: states[min(layer, model.config.layers)] for layer in layers}
            for layer, way in poolings_of(model, layers, pooling).items():
                pooled[layer][batch] = np.einsum(
                    "bt,bth->bh", pooling_shares(placed, lengths, way), own[layer]
                )
            each_batch(placed, own)
            advance(len(batch))
    return with_sentence_vector(model, {layer: jnp.asarray(vectors) for layer, vectors in pooled.items()})


@jax.jit
def _sum_by(state: jax.Array, place: jax.Array) -> jax.Array:
    tokens = state.reshape(place.size, -1)
    return jnp.zeros_like(tokens).at[place].add(tokens)
