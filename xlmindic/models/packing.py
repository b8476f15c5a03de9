"""Several texts to a row, so that little of a batch is padding. Attention never crosses texts."""

import bisect
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

NO_TARGET = -1


class Inputs(NamedTuple):
    """Three int32 arrays of shape [batch, length]."""

    ids: Any
    segments: Any
    # 0 on padding, and one number for each text in the row. Attention and positions stay inside a text.
    documents: Any


def positions_in(documents: jax.Array) -> jax.Array:
    """Each token's distance from the start of its text; 0 on padding."""
    index = jnp.arange(documents.shape[-1])
    starts = jnp.where(documents != jnp.roll(documents, 1, axis=-1), index, 0)
    return jnp.where(documents > 0, index - jax.lax.cummax(starts, axis=documents.ndim - 1), 0)


class Text(NamedTuple):
    """One input of the encoder, special tokens included."""

    ids: Sequence[int] | np.ndarray
    segments: Sequence[int] | np.ndarray
    output_positions: Sequence[int]  # the positions at which the head answers
    targets: Sequence[int]  # the right answer at each
    label_set: int = 0  # which labels a prediction may choose from


class Encoded(NamedTuple):
    """One example."""

    texts: Sequence[Text]
    truncated: bool

    def compact(self) -> "Encoded":
        """With arrays in place of lists, which take a third of the memory."""
        texts = [
            t._replace(ids=np.array(t.ids, np.int32), segments=np.array(t.segments, np.int8))
            for t in self.texts
        ]
        return self._replace(texts=texts)


class PackedBatch(NamedTuple):
    inputs: Inputs  # [rows, length]
    output_positions: Any  # [outputs], counted along the rows laid end to end
    targets: Any
    label_sets: Any
    weights: Any  # 0 for a read that is padding or has no target


class Shape(NamedTuple):
    rows: int
    length: int
    output_positions: int


def fill(shape: Shape, placed: Iterable[tuple[int, Text]]) -> PackedBatch:
    """A batch from texts, each with its start along the rows laid end to end."""
    tokens = np.zeros((3, shape.rows * shape.length), np.int32)
    output_positions, targets, label_sets = np.zeros((3, shape.output_positions), np.int32)
    targets[:] = NO_TARGET
    used = 0
    for number, (start, text) in enumerate(placed, 1):
        cells, answers = slice(start, start + len(text.ids)), slice(used, used + len(text.output_positions))
        tokens[0, cells], tokens[1, cells], tokens[2, cells] = text.ids, text.segments, number
        output_positions[answers], targets[answers], label_sets[answers] = (
            text.output_positions,
            text.targets,
            text.label_set,
        )
        output_positions[answers] += start
        used = answers.stop
    inputs = Inputs(*tokens.reshape(3, shape.rows, shape.length))
    return PackedBatch(
        inputs, output_positions, targets, label_sets, (targets != NO_TARGET).astype(np.float32)
    )


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


@dataclass(frozen=True)
class Packed:
    """Examples packed for prediction. Each read is in exactly one batch."""

    batches: list[PackedBatch]
    order: np.ndarray  # for each read in the examples' order, its place in the batches' outputs
    ends: np.ndarray  # where each example's reads end

    @property
    def length(self) -> int:
        return self.batches[0].inputs.ids.shape[-1]

    def by_example(self, outputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return np.split(np.concatenate(outputs)[self.order], self.ends[:-1])


def tokens_at_once(most: int, total: int, devices: int) -> int:
    """On each device. A small job gets a small batch, in steps that keep the shapes few."""
    return min(most, 1 << (total // devices).bit_length())


def prediction_shape(examples: Sequence[Encoded], tokens: int, devices: int, most_outputs: int) -> Shape:
    """About `tokens` tokens to a batch on each device. Sizes are coarse, so that models can share a shape."""
    texts = [text for example in examples for text in example.texts]
    length = round_up(max(len(text.ids) for text in texts), 32)
    total = sum(len(text.ids) for text in texts)
    rows = max(tokens_at_once(tokens, total, devices) // length, 1) * devices
    density = sum(len(text.output_positions) for text in texts) / total
    output_positions = min(1 << int(1.5 * density * rows * length).bit_length(), rows * length, most_outputs)
    return Shape(rows, length, max(output_positions, *(len(text.output_positions) for text in texts)))


def pack(examples: Sequence[Encoded], shape: Shape) -> Packed:
    texts = [text for example in examples for text in example.texts]
    batches, places = [], [np.zeros(0, int)] * len(texts)
    for number, (_, placed) in enumerate(share_out(texts, lambda _longest: shape)):
        batches.append(fill(shape, ((start, texts[index]) for start, index in placed)))
        first = number * shape.output_positions
        for _, index in placed:
            places[index] = first + np.arange(len(texts[index].output_positions))
            first += len(texts[index].output_positions)
    ends = np.cumsum([sum(len(text.output_positions) for text in example.texts) for example in examples])
    return Packed(batches, np.concatenate(places), ends)


def share_out(
    texts: Sequence[Text], shape_for: Callable[[int], Shape], best_fit: bool = False
) -> Iterator[tuple[Shape, list[tuple[int, int]]]]:
    """Each batch's shape, which may depend on the longest text left, and its texts' starts and indices.

    A row takes the longest texts left, and then the shortest, or with `best_fit` the longest that fit.
    """
    size = [len(text.ids) for text in texts].__getitem__
    left = sorted(range(len(texts)), key=size)
    while left:
        shape, placed, output_positions = shape_for(size(left[-1])), [], 0
        for row in range(shape.rows):
            used = 0
            while fitting := bisect.bisect_right(left, shape.length - used, key=size):
                at = fitting - 1 if best_fit or fitting == len(left) else 0
                text = texts[left[at]]
                if output_positions + len(text.output_positions) > shape.output_positions:
                    break
                placed.append((row * shape.length + used, left.pop(at)))
                used, output_positions = used + len(text.ids), output_positions + len(text.output_positions)
        yield shape, placed
