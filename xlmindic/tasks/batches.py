"""How a task's encoded examples reach the devices: which embeddings, in what batches, on which devices."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from xlmindic.core.errors import XlmindicError
from xlmindic.core.machine import jobs_at_once, memory_bytes, usable_cores
from xlmindic.models.attention.choice import checked_kernel
from xlmindic.models.config import Compute, EncoderConfig
from xlmindic.models.families import count_parameters
from xlmindic.models.packing import Encoded, PackedBatch, Shape, Text, fill, prediction_shape, round_up
from xlmindic.models.pretrained import Weights

_WORDS = "encoder.embeddings.words"
_BASE_MODEL = 12 * 768  # layers × hidden size
_BYTES_A_PARAMETER = 32  # with its gradient, Adam's moments, and the first and the best weights
_BYTES_A_STATE = 200  # with all that a layer keeps for the backward pass


def used_ids(texts: Sequence[Any], config: EncoderConfig) -> np.ndarray:
    parts = [np.unique(np.concatenate(texts[first : first + 1024])) for first in range(0, len(texts), 1024)]
    used = np.unique(np.concatenate(parts))
    if used[0] < 0 or used[-1] >= config.vocab_size:
        raise XlmindicError(
            f"The tokenizer gave token id {used[0] if used[0] < 0 else used[-1]}, and the model has 0 to "
            f"{config.vocab_size - 1}. Use the tokenizer that the model was trained with."
        )
    return used


class Vocabulary:
    """The embeddings that a task uses.

    A row that no text uses has no gradient, so AdamW only decays it. Leaving it out changes no result, and
    for XLM-R it leaves out most of the parameters.
    """

    def __init__(self, examples: Sequence[Encoded], config: EncoderConfig):
        used = used_ids([text.ids for example in examples for text in example.texts], config)
        # A power of two, so that models with a similar need share a compiled step.
        size = min(max(1 << (len(used) - 1).bit_length(), 2048), config.vocab_size)
        spare = np.setdiff1d(np.arange(config.vocab_size), used)[: size - len(used)]
        self.rows = np.union1d(used, spare).astype(int)
        self.config = replace(config, vocab_size=size)

    def renumber(self, example: Encoded, label_set: int = 0) -> Encoded:
        return example._replace(texts=[self._renumber(text, label_set) for text in example.texts])

    def _renumber(self, text: Text, label_set: int) -> Text:
        ids = np.searchsorted(self.rows, text.ids).astype(np.int32)
        segments = np.array(text.segments, np.int8) * (self.config.segment_types > 1)
        return text._replace(ids=ids, segments=segments, label_set=label_set)

    def shrink(self, weights: Weights) -> Weights:
        return weights | {_WORDS: weights[_WORDS][self.rows]}

    def restore(self, tuned: Weights, pretrained: Weights, decay: float) -> Weights:
        """`decay` is the factor by which weight decay has scaled a row with no gradient."""
        table = pretrained[_WORDS] * np.float32(decay)
        table[self.rows] = tuned[_WORDS]
        return tuned | {_WORDS: table}


class TrainingBatches:
    """Batches of one shape, whatever the seed. A unit is the texts that one term of the loss sees.

    The units are sorted by length into as many bands as a batch has places, and each batch draws one from
    every band. So each place has a known size, and the rows are packed once for the whole run.
    """

    def __init__(self, units: Sequence[Sequence[Text]], batch_size: int, config: EncoderConfig):
        lengths = np.array([max(len(text.ids) for text in unit) for unit in units])
        bands = np.array_split(np.argsort(lengths, kind="stable"), min(batch_size, len(units)))
        longest = [int(lengths[band[-1]]) for band in bands]
        self.units, self.steps_per_epoch = units, len(bands[0])
        self.bands = np.array([np.pad(b, (0, len(bands[0]) - len(b)), constant_values=-1) for b in bands])
        self.tokens = sum(longest) * len(units[0])
        self.devices = devices_per_seed(config, self.tokens)

        count = min(math.ceil(self.tokens / (tokens_per_device(config) * self.devices)), len(bands))
        self.microbatches = parts = [range(first, len(bands), count) for first in range(count)]
        sizes = [[longest[band] for band in part for _ in units[0]] for part in parts]
        length = _cheapest_length(sizes[-1], max(longest), config.hidden_size)
        starts, rows = zip(*(_first_fit(each, length) for each in sizes), strict=True)
        self.starts = [np.reshape(each, (-1, len(units[0]))) for each in starts]
        most_outputs = [
            max(sum(len(text.output_positions) for text in units[unit]) for unit in band) for band in bands
        ]
        output_positions = max(sum(most_outputs[band] for band in part) for part in parts)
        self.shape = Shape(round_up(max(rows), self.devices), length, output_positions)

    def stream(self, random: np.random.Generator) -> Iterator[PackedBatch]:
        """Epoch after epoch, each with every unit once. The first axis counts microbatches."""
        while True:
            for chosen in random.permuted(self.bands, axis=1).T:
                parts = zip(self.microbatches, self.starts, strict=True)
                filled = [fill(self.shape, self._placed(chosen[part], starts)) for part, starts in parts]
                yield stacked(filled)

    def _placed(self, chosen: np.ndarray, starts: np.ndarray) -> Iterator[tuple[int, Text]]:
        for unit, places in zip(chosen, starts, strict=True):
            if unit >= 0:
                yield from zip(places, self.units[unit], strict=True)


def _first_fit(sizes: Sequence[int], length: int) -> tuple[list[int], int]:
    """Each size's start, the largest placed first, and the number of rows that this takes."""
    free = np.full(len(sizes), length)
    starts = [0] * len(sizes)
    for index in sorted(range(len(sizes)), key=lambda index: -sizes[index]):
        row = int(np.argmax(free >= sizes[index]))
        starts[index] = (row + 1) * length - int(free[row])
        free[row] -= sizes[index]
    return starts, int((free < length).sum())


def _cheapest_length(sizes: Sequence[int], longest: int, hidden_size: int) -> int:
    """Longer rows pack more tightly, and make attention dearer."""

    def cost(length: int) -> int:
        return _first_fit(sizes, length)[1] * length * (3 * hidden_size + length)

    shortest = round_up(longest, 16)  # attention is slower on rows that fill no whole number of vectors
    return min(range(shortest, 2 * shortest + 1, 16), key=cost)


def tokens_per_device(config: EncoderConfig) -> int:
    """The most in one backward pass: 8,192 for a base model, whose activations then take a few GiB."""
    return min(8192 * _BASE_MODEL // (max(config.layers, 1) * config.hidden_size), 32768)


def scoring_shape(examples: Sequence[Encoded], devices: int, most_outputs: int = 2**16) -> Shape:
    """A CPU is fastest while a batch stays in its cache."""
    return prediction_shape(examples, 1024 if jax.default_backend() == "cpu" else 8192, devices, most_outputs)


def devices_per_seed(config: EncoderConfig, tokens: int) -> int:
    """As many as each get a quarter of the work that they can hold. For a small model that is one."""
    count = jax.local_device_count()
    useful = 4 * tokens * config.layers * config.hidden_size // (8192 * _BASE_MODEL)
    return max(size for size in range(1, count + 1) if count % size == 0 and size <= max(useful, 1))


def threads(config: EncoderConfig, tokens: int) -> int:
    """Seeds at once on a lone CPU device, where one leaves cores idle between its operations.

    They take at most half of the memory.
    """
    if jax.default_backend() != "cpu" or jax.local_device_count() > 1:
        return 1
    parameters = count_parameters(config)
    states = min(tokens, tokens_per_device(config)) * config.layers * config.hidden_size
    needed = _BYTES_A_PARAMETER * parameters + _BYTES_A_STATE * states
    return max(min(usable_cores(), memory_bytes() // jobs_at_once() // (2 * needed), 9), 1)


@dataclass(frozen=True)
class DeviceGrid:
    """This host's devices: some share each batch, and such groups take a seed each."""

    seeds: int
    devices_per_seed: int

    @functools.cached_property
    def mesh(self) -> Mesh:
        devices = np.array(jax.local_devices()[: self.seeds * self.devices_per_seed])
        return Mesh(devices.reshape(self.seeds, -1), ("seeds", "rows"))

    def compute(self, config: EncoderConfig, dtype: str, length: int, training: bool) -> Compute:
        return Compute(dtype, kernel=checked_kernel(config, self.mesh, dtype, length, training, ["rows"]))

    def put(self, tree: Any, *axes: str | None) -> Any:
        return jax.device_put(tree, NamedSharding(self.mesh, PartitionSpec(*axes)))

    def put_batch(self, batch: PackedBatch, *leading: str | None) -> PackedBatch:
        """`leading` names the axes in front of the rows."""
        return PackedBatch(self.put(batch.inputs, *leading, "rows"), *self.put(batch[1:], *leading))


def stacked(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *arrays: np.stack(arrays), *trees)
