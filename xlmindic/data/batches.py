"""Batches of packed text. Each is a pure function of the seed and the step, so there is no loader state."""

import collections
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from xlmindic.corpus.sampling import language_shares
from xlmindic.corpus.shards import TokenCorpus
from xlmindic.data.order import Mixture, permute
from xlmindic.data.packing import Layout, Windows
from xlmindic.parallel.mesh import batch_sharding

_PREFETCHED = 4


class Rows(NamedTuple):
    """[rows, length]. `documents` numbers each row's texts from 1, and is 0 on padding."""

    ids: Any
    documents: Any


@dataclass(frozen=True)
class Exposure:
    """What a run sees of one language."""

    share: float  # of the rows
    tokens: int  # in the corpus
    characters: int
    passes: float


class PackedCorpus:
    def __init__(self, corpus: TokenCorpus, layout: Layout, word_starts: np.ndarray, temperature: float):
        self.languages = sorted(corpus.languages)
        self._layout = layout
        self._shards = [corpus.shards(language, "train") for language in self.languages]
        self._train = [Windows(shards, layout, word_starts) for shards in self._shards]
        self._held_out = {
            language: Windows(corpus.shards(language, "held_out"), layout, word_starts)
            for language in self.languages
        }
        # Characters before any scheme, not tokens, so that every arm gives a language the same share.
        self._sizes = {
            language: sum(shard.n_characters for shard in shards)
            for language, shards in zip(self.languages, self._shards, strict=True)
        }
        self._shares = language_shares(self._sizes, temperature)
        self._mixture = Mixture(list(self._shares.values()))

    def training_rows(self, seed: int, numbers: Sequence[int]) -> Rows:
        """A language's windows are shuffled anew for each pass, and none repeats within one."""
        rows = self._padding(len(numbers))
        for number, ids, documents in zip(numbers, *rows, strict=True):
            language, earlier = self._mixture.deal(number)
            windows = self._train[language]
            epoch, index = divmod(earlier, len(windows))
            windows.fill(permute(index, len(windows), (seed, language, epoch)), ids, documents)
        return rows

    def held_out_count(self, language: str, limit: int) -> int:
        return min(len(self._held_out[language]), limit)

    def held_out_rows(self, language: str, limit: int, numbers: Sequence[int]) -> Rows:
        """Up to `limit` windows, evenly spaced. A number past the last gives a row of padding."""
        windows, count = self._held_out[language], self.held_out_count(language, limit)
        rows = self._padding(len(numbers))
        for number, ids, documents in zip(numbers, *rows, strict=True):
            if number < count:
                windows.fill(number * len(windows) // count, ids, documents)
        return rows

    def exposure(self, rows: int) -> dict[str, Exposure]:
        parts = zip(self.languages, self._shards, self._train, self._mixture.counts(rows), strict=True)
        return {
            language: Exposure(
                share=self._shares[language],
                tokens=sum(shard.n_tokens for shard in shards),
                characters=self._sizes[language],
                passes=int(count) / len(windows),
            )
            for language, shards, windows, count in parts
        }

    def _padding(self, count: int) -> Rows:
        shape = (count, self._layout.length)
        return Rows(np.full(shape, self._layout.special.pad, np.int32), np.zeros(shape, np.int32))


def global_batch(read: Callable[[range], Rows], numbers: range, mesh: Mesh) -> Rows:
    """The rows with these numbers, split over the mesh. Each process reads only its own devices' rows."""
    sharding = batch_sharding(mesh)
    slices = sharding.addressable_devices_indices_map((len(numbers),))
    parts = [jax.device_put(read(numbers[index[0]]), device) for device, index in slices.items() if index]
    shape = (len(numbers), parts[0].ids.shape[1])
    return Rows(
        *(
            jax.make_array_from_single_device_arrays(shape, sharding, list(arrays))
            for arrays in zip(*parts, strict=True)
        )
    )


def prefetch(make: Callable[[int], Rows], steps: Iterable[int]) -> Iterator[Rows]:
    with ThreadPoolExecutor(1) as worker:
        waiting: collections.deque[Any] = collections.deque()
        for step in steps:
            waiting.append(worker.submit(make, step))
            if len(waiting) > _PREFETCHED:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
