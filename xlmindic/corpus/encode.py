"""Cleaned documents to token shards."""

import base64
import contextlib
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import zstandard
from upath import UPath

from xlmindic.core import progress
from xlmindic.core.checksums import checksum, fingerprint
from xlmindic.core.done import Record
from xlmindic.core.errors import Damaged, XlmindicError
from xlmindic.core.files import AnyPath, as_path, atomic_write, write_bytes
from xlmindic.corpus.blocks import BlockWriter
from xlmindic.corpus.clean import CleanCorpus
from xlmindic.corpus.shards import (
    INT64,
    SHARD_SUFFIXES,
    SPLITS,
    UNIGRAMS,
    TokenCorpus,
    encoding_remedy,
    freed_record,
    token_type,
)
from xlmindic.corpus.workers import Workers, batched, worker_count
from xlmindic.tokenizer.base import Tokenizer

# Shards grow with the corpus instead of multiplying, because training maps them all.
_MAX_SHARDS = 1024
_BATCH_CHARACTERS = 1 << 21


@dataclass(frozen=True)
class _Group:
    """The parts that make one shard of each split."""

    language: str
    number: int
    parts: range
    characters: int


def encode_corpus(
    clean: CleanCorpus, tokenizer: Tokenizer, folder: AnyPath, workers: int | None = None
) -> TokenCorpus:
    """Resumes. The shards are the same for any number of workers."""
    folder, groups = as_path(folder), _groups(clean)
    encoder, record = _Encoder(clean, tokenizer, folder), TokenCorpus.record(folder)
    if encoder.is_finished():
        return open_shards(clean, tokenizer, folder)
    record.undo()
    freed_record(folder).undo()
    _encode(encoder, groups, workers)
    by_language = itertools.groupby(groups, lambda group: group.language)
    checksums: dict[str, str] = {}
    records = {language: _gather(encoder, language, own, checksums) for language, own in by_language}
    facts = {"tokenizer": tokenizer.identity, "vocab_size": tokenizer.vocab_size}
    record.write(inputs=encoder.inputs, **facts, languages=records, checksums=checksums)
    _remove_leftovers(folder, records)
    return open_shards(clean, tokenizer, folder)


def encode_partition(
    clean: CleanCorpus, tokenizer: Tokenizer, folder: UPath, partition: int, partitions: int
) -> None:
    """Ahead of `encode_corpus`, which then has only to list the shards."""
    if not (encoder := _Encoder(clean, tokenizer, folder)).is_finished():
        _encode(encoder, _groups(clean)[partition::partitions], None)


def is_partition_encoded(
    clean: CleanCorpus, tokenizer: Tokenizer, folder: UPath, partition: int, partitions: int
) -> bool:
    return all(map(_Encoder(clean, tokenizer, folder).is_encoded, _groups(clean)[partition::partitions]))


def _encode(encoder: "_Encoder", groups: list[_Group], workers: int | None) -> None:
    total = sum(group.characters for group in groups)
    left = [group for group in groups if not encoder.is_encoded(group)]
    characters_left = sum(group.characters for group in left)
    count = min(worker_count(workers, 3 * characters_left), len(left))
    with (
        Workers(encoder, count) as pool,
        progress.track("Encoding", total, "characters", total - characters_left) as advance,
    ):
        for group in pool.map(left):
            advance(group.characters, group.language)


def open_shards(clean: CleanCorpus, tokenizer: Tokenizer, folder: AnyPath) -> TokenCorpus:
    """Those that `encode_corpus` made of these. A damaged one is encoded again when it is read."""
    corpus = TokenCorpus.open(folder)
    corpus.remake = functools.partial(_remake, corpus, clean, tokenizer)
    return corpus


def _remake(corpus: TokenCorpus, clean: CleanCorpus, tokenizer: Tokenizer, name: str) -> None:
    """It is written only if it comes out as the manifest says that it was."""
    language, _, file = name.partition("/")
    refusal = Damaged(corpus.folder / name, encoding_remedy(corpus.folder))
    if file == UNIGRAMS:
        counts = np.zeros(corpus.vocab_size, INT64)
        for shard in corpus.shards(language, "train"):
            counts += np.bincount(shard.load()[0], minlength=corpus.vocab_size)
            progress.pulse()
        if corpus.checksums.get(name) not in (None, checksum(counts)):
            raise refusal
        write_bytes(corpus.folder / name, counts.tobytes())
        return
    encoder = _Encoder(clean, tokenizer, corpus.folder, corpus.manifest["inputs"])
    stem = name.rpartition(".")[0]
    shards = {shard.name: shard for split in SPLITS for shard in corpus.shards(language, split)}
    for group, split in itertools.product(_groups(clean), SPLITS):
        if f"{group.language}/{encoder.name(group, split)}" == stem:
            with encoder.writing(group, [split]) as (writer,):
                is_same = writer.totals[:2].tolist() == [shards[stem].n_tokens, shards[stem].n_documents]
                if not is_same or corpus.checksums.get(f"{stem}.sums") not in (None, checksum(writer.sums())):
                    raise refusal


def _remove_leftovers(folder: UPath, records: dict[str, Any]) -> None:
    """Receipts, empty shards, and what a killed run or other inputs left."""
    listed = {(code, shard["name"]) for code in records for split in SPLITS for shard in records[code][split]}
    paths = [
        path.path
        for path in folder.glob("*/*")
        if path.suffix in (*SHARD_SUFFIXES, ".receipt", ".partial")
        and (path.parent.name, path.stem) not in listed
    ]
    if paths:
        folder.fs.rm(paths)


def _groups(clean: CleanCorpus) -> list[_Group]:
    step = math.ceil(sum(len(counts.part_characters) for counts in clean.counts.values()) / _MAX_SHARDS)
    return [
        _Group(code, number, range(len(sizes))[start : start + step], sum(sizes[start : start + step]))
        for code, sizes in ((code, counts.part_characters) for code, counts in clean.counts.items())
        for number, start in enumerate(range(0, len(sizes), step))
    ]


class _ShardWriter:
    def __init__(self, folder: UPath, stem: str, vocab_size: int, files: contextlib.ExitStack) -> None:
        self._tokens, self._ends = (
            BlockWriter(files.enter_context(atomic_write(folder / name)), name)
            for name in (f"{stem}.tokens", f"{stem}.ends")
        )
        self.unigrams = np.zeros(vocab_size, INT64)
        self.totals = np.zeros(4, INT64)  # tokens, documents, characters, and documents with no tokens

    def add(self, texts: list[str], ids: np.ndarray, ends: np.ndarray) -> None:
        has_tokens = np.diff(ends, prepend=0) > 0
        ends = ends[has_tokens] + self.totals[0]
        self._tokens.write(ids.astype(token_type(len(self.unigrams))).tobytes())
        self._ends.write(ends.astype(INT64).tobytes())
        self.unigrams += np.bincount(ids, minlength=len(self.unigrams))
        characters = sum(map(len, itertools.compress(texts, has_tokens)))
        self.totals += (len(ids), len(ends), characters, len(texts) - len(ends))

    def sums(self) -> bytes:
        return self._tokens.sums() + self._ends.sums()


class _Encoder:
    def __init__(self, clean: CleanCorpus, tokenizer: Tokenizer, folder: UPath, inputs: str = "") -> None:
        self.clean, self.tokenizer, self.folder = clean, tokenizer, folder
        self.inputs = inputs or fingerprint([list(clean.counts.items()), tokenizer.identity])

    def is_finished(self) -> bool:
        is_freed = TokenCorpus.is_freed(self.folder)
        return not is_freed and TokenCorpus.record(self.folder).is_done(inputs=self.inputs)

    def name(self, group: _Group, split: str) -> str:
        # With the inputs in the name, a receipt never vouches for files that other inputs have overwritten.
        return f"{split}-{group.number:04}-{self.inputs[:8]}"

    def receipt(self, group: _Group) -> Record:
        """Written after the group's shards, with their totals."""
        return Record(self.folder / group.language / f"{self.name(group, 'both')}.receipt", "shard_receipt")

    def is_encoded(self, group: _Group) -> bool:
        return self.receipt(group).is_done()

    def __call__(self, group: _Group) -> _Group:
        with self.writing(group, SPLITS) as (train, held_out):
            unigrams = base64.b64encode(zstandard.compress(train.unigrams.tobytes())).decode()
        self.receipt(group).write(
            train=train.totals.tolist(),
            held_out=held_out.totals.tolist(),
            unigrams=unigrams,
            sums={"train": checksum(train.sums()), "held_out": checksum(held_out.sums())},
        )
        return group

    @contextlib.contextmanager
    def writing(self, group: _Group, splits: Sequence[str]) -> Iterator[list[_ShardWriter]]:
        """Encodes the group. Its files appear on leaving, unless that is by an error."""
        documents = self.clean.read(group.language, group.parts)
        stems = [f"{group.language}/{self.name(group, split)}" for split in splits]
        with contextlib.ExitStack() as files:
            writers = [_ShardWriter(self.folder, stem, self.tokenizer.vocab_size, files) for stem in stems]
            for batch in batched(documents, lambda document: len(document[0]), _BATCH_CHARACTERS):
                for writer, split in zip(writers, splits, strict=True):
                    if texts := [text for text, is_held_out in batch if is_held_out == (split == "held_out")]:
                        writer.add(texts, *self.tokenizer.encode_flat(texts))
                progress.pulse()
            yield writers
        for writer, stem in zip(writers, stems, strict=True):
            write_bytes(self.folder / f"{stem}.sums", writer.sums())


def _gather(
    encoder: _Encoder, language: str, groups: Iterable[_Group], checksums: dict[str, str]
) -> dict[str, Any]:
    """The language's entry in the manifest. Its files are added to `checksums`."""
    record: dict[str, Any] = {"train": [], "held_out": [], "documents_without_tokens": 0}
    unigrams = np.zeros(encoder.tokenizer.vocab_size, INT64)
    for group in groups:
        receipt = encoder.receipt(group).read()
        unigrams += np.frombuffer(zstandard.decompress(base64.b64decode(receipt["unigrams"])), INT64)
        for split in SPLITS:
            tokens, documents, characters, empty = receipt[split]
            record["documents_without_tokens"] += empty
            if documents:
                totals = {"n_tokens": tokens, "n_documents": documents, "n_characters": characters}
                record[split].append({"name": encoder.name(group, split), **totals})
                checksums[f"{language}/{encoder.name(group, split)}.sums"] = receipt["sums"][split]
    if not all(record[split] for split in SPLITS):
        raise XlmindicError(
            f"the tokenizer gives no tokens for the text of '{language}'. Check the arm's schemes."
        )
    write_bytes(encoder.folder / language / UNIGRAMS, unigrams.tobytes())
    checksums[f"{language}/{UNIGRAMS}"] = checksum(unigrams)
    return record
