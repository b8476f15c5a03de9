"""Batches of packed text. Each is a pure function of the seed and the step, so there is no loader state."""

import bisect
import collections
import hashlib
import itertools
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh

from xlmindic.core.mesh import batch_sharding
from xlmindic.corpus.clean import sampling_probabilities
from xlmindic.corpus.shards import MappedShard, Shard, TokenCorpus
from xlmindic.tokenizer.base import SpecialIds, Tokenizer

_CYCLE = 1 << 16
_64_BITS = (1 << 64) - 1
T = TypeVar("T")
# A shard's tokens and ends, a window's first token and the one after its last, and its first document.
_Window = tuple[np.ndarray, memoryview, int, int, int]
_PREFETCHED = 4
_PASSAGES = 2  # a stream of shuffles, after those of the two forms


def permute(index: int, size: int, key: tuple[int, int, int]) -> int:
    """Where a keyed shuffle of range(size) sends `index`, in constant memory: a Feistel network."""
    half = max((size - 1).bit_length() + 1, 8) // 2
    low = (1 << half) - 1
    round_keys = struct.unpack("<4Q", hashlib.sha256(struct.pack("<3Q", *key)).digest())
    while True:
        left, right = index >> half, index & low
        for round_key in round_keys:
            mixed = (right + round_key) * 0x9E3779B97F4A7C15 & _64_BITS
            mixed = (mixed ^ mixed >> 31) * 0xBF58476D1CE4E5B9 & _64_BITS
            left, right = right, left ^ (mixed >> 32 & low)
        index = left << half | right
        if index < size:  # the network shuffles a larger range, so walk on until we are back inside
            return index


class Mixture:
    """Deals rows to languages in a fixed cycle, evenly, so that even one batch has the right shares."""

    def __init__(self, shares: Sequence[float]):
        self._quotas = np.maximum(np.round(np.array(shares) * _CYCLE), 1).astype(np.int64)
        turns = np.concatenate([np.arange(quota) for quota in self._quotas])
        languages = np.repeat(np.arange(len(shares)), self._quotas)
        order = np.argsort((turns + 0.5) / self._quotas[languages], kind="stable")
        self._languages, self._turns = languages[order], turns[order]

    def deal(self, row: int) -> tuple[int, int]:
        """The row's language, and how many rows that language has had before it."""
        cycle, place = divmod(row, len(self._languages))
        language = int(self._languages[place])
        return language, cycle * int(self._quotas[language]) + int(self._turns[place])

    def counts(self, rows: int) -> np.ndarray:
        """How many of the first `rows` rows each language gets."""
        cycles, rest = divmod(rows, len(self._languages))
        return cycles * self._quotas + np.bincount(self._languages[:rest], minlength=len(self._quotas))


class PhasedMixture:
    """One mixture after another. A language's count of rows runs on, so no pass over it starts again."""

    def __init__(self, shares_by_first_row: Mapping[int, Sequence[float]]):
        self._firsts = list(shares_by_first_row)
        self.phases = list(map(Mixture, shares_by_first_row.values()))
        sizes = np.diff(self._firsts).tolist()
        whole = [each.counts(size) for each, size in zip(self.phases, sizes, strict=False)]
        self._before = np.cumsum([self.phases[0].counts(0), *whole], axis=0)

    def deal(self, row: int) -> tuple[int, int]:
        phase = bisect.bisect(self._firsts, row) - 1
        language, earlier = self.phases[phase].deal(row - self._firsts[phase])
        return language, earlier + int(self._before[phase, language])

    def counts(self, rows: int) -> np.ndarray:
        phase = bisect.bisect(self._firsts, rows) - 1
        return self._before[phase] + self.phases[phase].counts(rows - self._firsts[phase])


@dataclass(frozen=True)
class RowLayout:
    length: int
    special: SpecialIds
    # Leave a second [SEP] in each text, which `shuffle_row` moves between its two segments.
    paired: bool

    @property
    def gap(self) -> int:
        return 3 if self.paired else 2

    @property
    def slack(self) -> int:
        """How far a window's edge may move back to a word's start. Half a word would give the order away."""
        return max(self.length // 128, 2) if self.paired else 0

    @property
    def stride(self) -> int:
        return self.length - self.gap - self.slack


class Windows:
    """One language's documents, cut into full rows, each of which can be read without the others.

    Picture the documents end to end, with a gap after each for its special tokens. Row n holds the n-th
    window of that line. The gaps inside a window pay for the special tokens of all its texts but one, so
    every window fits, and every token is in exactly one row.
    """

    def __init__(self, shards: Sequence[Shard], layout: RowLayout, word_starts: np.ndarray):
        self._shards, self._layout, self._word_starts = shards, layout, word_starts
        spans = (shard.n_tokens + layout.gap * (shard.n_documents - 1) for shard in shards)
        self._firsts = [0, *itertools.accumulate(-(-span // layout.stride) for span in spans)]

    def __len__(self) -> int:
        return self._firsts[-1]

    def fill(self, window: int, ids: np.ndarray, documents: np.ndarray) -> None:
        """Write the window into one row, which must hold padding."""
        tokens, ends, start, stop, document = self._find(window, self._layout.slack)
        at, gap, special = 0, self._layout.gap, self._layout.special
        for number in itertools.count(1):
            if start >= stop:
                return
            end = min(ends[document], stop)
            after = at + end - start + gap
            ids[at] = special.cls
            ids[at + 1 : after - gap + 1] = tokens[start:end]
            ids[after - gap + 1 : after] = special.sep
            documents[at:after] = number
            at, start, document = after, end, document + 1

    def passage(self, window: int, longest: int) -> list[int]:
        """Up to `longest` tokens of the document in which the window begins: whole words, if any fit."""
        tokens, ends, start, _, document = self._find(window, self._layout.slack + longest)
        document = min(document, len(ends) - 1)
        end = min(start + longest, ends[document])
        start = max(end - longest, ends[document - 1] if document else 0)
        places = range(start, end + 1)
        bounds = [at for at in places if at == ends[document] or self._word_starts[tokens[at]]]
        return (tokens[bounds[0] : bounds[-1]] if len(bounds) > 1 else tokens[start:end]).tolist()

    def _find(self, window: int, reach: int) -> _Window:
        index = bisect.bisect(self._firsts, window) - 1
        place = (window - self._firsts[index]) * self._layout.stride
        return self._shards[index].read(self._cut, place, reach)

    def _cut(self, shard: MappedShard, place: int, reach: int) -> _Window:
        """The window that begins at `place` on the shard's line, verified with `reach` tokens round it."""
        gap, stride, (tokens, ends, _) = self._layout.gap, self._layout.stride, shard

        def end_on_line(document: int) -> int:
            return ends[document] + gap * document

        documents, after = range(len(ends)), place + stride
        first = bisect.bisect(documents, place, key=end_on_line)
        last = bisect.bisect(documents, after, first, min(first + stride, len(ends)), key=end_on_line)
        # A search is right if the ends on both sides of its answer are, whatever it met on the way.
        start, stop = place - gap * first, after - gap * last
        shard.verify(start - reach, stop + gap + reach + 1, first - 2, last + 1)
        return tokens, ends, self._edge(start, first, shard), self._edge(stop, last, shard), first

    def _edge(self, token: int, document: int, shard: MappedShard) -> int:
        """Where a window begins that would begin at this token."""
        tokens, ends, _ = shard
        first = ends[document - 1] if document else 0
        if document == len(ends) or token <= first:
            return first
        for earlier in range(token, max(token - self._layout.slack, first) - 1, -1):
            if self._word_starts[tokens[earlier]]:
                return earlier
        return token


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


class TransliteratedView(NamedTuple):
    """The same documents in the same vocabulary, transliterated."""

    corpus: TokenCorpus
    probability: float  # that a sighting of a document is in this form


class PackedCorpus:
    def __init__(
        self,
        corpus: TokenCorpus,
        layout: RowLayout,
        word_starts: np.ndarray,
        temperature: float,
        second: TransliteratedView | None = None,
        later_temperatures: Sequence[tuple[int, float]] = (),  # each with the rows that come before it
    ):
        self.languages = sorted(corpus.languages)
        self.layout = layout
        self.corpora = [corpus, second.corpus] if second else [corpus]
        self._shards = [corpus.shards(language, "train") for language in self.languages]
        self._train = [  # by language, and then by form
            [Windows(form.shards(language, "train"), layout, word_starts) for form in self.corpora]
            for language in self.languages
        ]
        # A form that needs more rows for the same documents gets more: the chance is a document's.
        chance = second.probability if second else 0.0
        self._second_shares = [
            chance * len(forms[-1]) / (chance * len(forms[-1]) + (1 - chance) * len(forms[0]))
            for forms in self._train
        ]
        self._held_out = {
            language: Windows(corpus.shards(language, "held_out"), layout, word_starts)
            for language in self.languages
        }
        # Characters before any scheme, not tokens, so that every arm gives a language the same share.
        self._sizes = {
            language: sum(shard.n_characters for shard in shards)
            for language, shards in zip(self.languages, self._shards, strict=True)
        }
        self._shares = sampling_probabilities(self._sizes, temperature)
        phases = {0: temperature, **dict(later_temperatures)}
        self._mixture = PhasedMixture(
            {
                first: list(sampling_probabilities(self._sizes, each).values())
                for first, each in phases.items()
            }
        )

    def training_rows(self, seed: int, numbers: Sequence[int]) -> Rows:
        """A language's windows are shuffled anew for each pass, and none repeats within one."""
        rows = self._padding(len(numbers))
        for number, ids, documents in zip(numbers, *rows, strict=True):
            language, earlier = self._mixture.deal(number)
            before, after = self._by_form(language, earlier), self._by_form(language, earlier + 1)
            form = int(after[1] > before[1])
            windows = self._train[language][form]
            windows.fill(self._shuffled(windows, before[form], seed, language, form), ids, documents)
        return rows

    def passage(self, seed: int, number: int, longest: int) -> list[int]:
        """Training text as written, dealt like the first phase's rows but in an order of its own."""
        language, earlier = self._mixture.phases[0].deal(number)
        windows = self._train[language][0]
        return windows.passage(self._shuffled(windows, earlier, seed, language, _PASSAGES), longest)

    def _by_form(self, language: int, rows: int) -> tuple[int, int]:
        """How many of a language's first `rows` rows are in each form."""
        second = int(rows * self._second_shares[language])
        return rows - second, second

    def _shuffled(self, windows: Windows, turn: int, seed: int, language: int, stream: int) -> int:
        epoch, index = divmod(turn, len(windows))
        return permute(index, len(windows), (seed, language + stream * len(self.languages), epoch))

    def token_frequencies(self) -> np.ndarray:
        """Each id's share of the tokens that training sees."""
        parts = []
        for language, second in zip(self.languages, self._second_shares, strict=True):
            for corpus, share in zip(self.corpora, (1 - second, second), strict=False):
                counts = corpus.unigram_counts(language)
                parts.append(self._shares[language] * share * counts / counts.sum())
        return np.sum(parts, axis=0)

    def unigram_counts(self, language: str) -> np.ndarray:
        """In the form that is held out and evaluated."""
        return self.corpora[0].unigram_counts(language)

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
        counts, exposures = self._mixture.counts(rows).tolist(), {}
        for index, language in enumerate(self.languages):
            forms = zip(self._by_form(index, counts[index]), self._train[index], strict=False)
            passes = sum(count / len(windows) for count, windows in forms)
            tokens = sum(shard.n_tokens for shard in self._shards[index])
            is_phased = len(self._mixture.phases) > 1 and rows
            share = counts[index] / rows if is_phased else self._shares[language]
            exposures[language] = Exposure(share, tokens, self._sizes[language], passes)
        return exposures

    def _padding(self, count: int) -> Rows:
        shape = (count, self.layout.length)
        return Rows(np.full(shape, self.layout.special.pad, np.int32), np.zeros(shape, np.int32))


def global_batch(read: Callable[[range], Any], numbers: range, mesh: Mesh) -> Any:
    """The rows with these numbers, split over the mesh. Each process reads only its own devices' rows."""
    sharding = batch_sharding(mesh)
    slices = sharding.addressable_devices_indices_map((len(numbers),))
    parts = [jax.device_put(read(numbers[index[0]]), device) for device, index in slices.items() if index]

    def joined(*arrays: jax.Array) -> jax.Array:
        return jax.make_array_from_single_device_arrays(
            (len(numbers), *arrays[0].shape[1:]), sharding, list(arrays)
        )

    return jax.tree.map(joined, *parts)


def prefetch(make: Callable[[int], T], steps: Iterable[int]) -> Iterator[T]:
    with ThreadPoolExecutor(1) as worker:
        waiting: collections.deque[Any] = collections.deque()
        for step in steps:
            waiting.append(worker.submit(make, step))
            if len(waiting) > _PREFETCHED:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


class Pairs:
    """Short passages, decoded and encoded again in two forms, which therefore hold the same words."""

    def __init__(self, corpus: PackedCorpus, written: Tokenizer, transliterating: Tokenizer, length: int):
        self._corpus, self._tokenizers, self._length = corpus, (written, transliterating), length

    def rows(self, seed: int, numbers: Sequence[int]) -> Rows:
        """[pairs, 2 × length]: each row's first half is as written, and its second half transliterated."""
        written, room = self._tokenizers[0], self._length - 2
        passages = [written.decode(self._corpus.passage(seed, number, room)).split() for number in numbers]
        words = [word for passage in passages for word in passage]
        forms = [iter(tokenizer.encode_words(words)) for tokenizer in self._tokenizers]
        ids = np.full((len(numbers), 2, self._length), written.special.pad, np.int32)
        documents = np.zeros_like(ids)
        for row, passage in enumerate(passages):
            both = [[next(form) for _ in passage] for form in forms]
            fitting = min(int(np.sum(np.cumsum(list(map(len, own))) <= room)) for own in both)
            for half, own in enumerate(both):
                framed, _ = written.frame([piece for word in own[: max(fitting, 1)] for piece in word][:room])
                ids[row, half, : len(framed)] = framed
                documents[row, half, : len(framed)] = 1
        return Rows(ids.reshape(len(numbers), -1), documents.reshape(len(numbers), -1))
