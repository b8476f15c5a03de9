"""Normalise documents and judge each one alone. This is the part of cleaning that workers do."""

import enum
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import regex
import xxhash
import zstandard

from xlmindic.config.corpus import CorpusConfig
from xlmindic.core.errors import XlmindicError
from xlmindic.core.jsonl import json_values
from xlmindic.corpus.documents import BadRecord, Chunk, Position, parse_documents, read_chunks
from xlmindic.corpus.formats import doubt_about_plain
from xlmindic.corpus.sources import SourceFile
from xlmindic.text.normaliser import NORMALISER_VERSION, normalise
from xlmindic.text.scripts import is_written_in
from xlmindic.text.streams import decode

BAD_RECORDS_LOCATED = 100
ROW = np.dtype([("verdict", "u1"), ("hash", "<i8"), ("bytes", "<u4"), ("characters", "<u4")])
RUN_LENGTH = 8
_WORD = regex.compile(r"[^\s\p{P}\p{S}]+")
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Verdict(enum.IntEnum):
    KEPT = 0
    BAD_RECORD = 1
    EMPTY = 2
    LENGTH = 3
    SCRIPT = 4
    OVERLAP = 5
    DUPLICATE = 6


@dataclass(frozen=True)
class Filtered:
    """Of one chunk."""

    rows: np.ndarray  # a ROW for each record
    text: bytes  # the documents that passed, end to end and compressed
    bad: list[BadRecord]  # the first ones
    looks_like: str | None  # if it is read as plain text, and seems to be something else
    file: str
    size: int
    first_line: int
    end: Position

    @property
    def doubt(self) -> str | None:
        return self.looks_like and (
            f"{self.file} is read as plain text, with any ids and markup, but from line "
            f"{self.first_line:,} on it looks like {self.looks_like}."
        )


class Overlap:
    """Finds documents that repeat eight words of the evaluation data. Case and punctuation are ignored."""

    def __init__(self, passages: Iterable[str], normaliser: int = NORMALISER_VERSION) -> None:
        self._ids: dict[str, int] = {}
        runs = [np.empty(0, np.uint64)]
        for passage in passages:
            if len(words := _words(normalise(passage, normaliser))) >= RUN_LENGTH:
                runs.append(_hash_runs([self._ids.setdefault(word, len(self._ids) + 1) for word in words]))
        self._runs = np.unique(np.concatenate(runs))  # a 64-bit hash of each

    def __len__(self) -> int:
        return len(self._runs)

    def found_in(self, normalised: str) -> bool:
        if not len(self) or len(words := _words(normalised)) < RUN_LENGTH:
            return False
        runs = _hash_runs(map(self._ids.get, words, itertools.repeat(0)))
        return bool((self._runs.take(self._runs.searchsorted(runs), mode="clip") == runs).any())


@dataclass(frozen=True)
class Filters:
    config: CorpusConfig
    overlap: Overlap | None
    normaliser: int

    def __call__(self, batch: tuple[str, list[Chunk]]) -> list[Filtered]:
        script, chunks = batch
        return [self._filter(chunk, script) for chunk in chunks]

    def _filter(self, chunk: Chunk, script: str) -> Filtered:
        rows, texts, bad = [], [], []
        for record in parse_documents(chunk):
            if isinstance(record, BadRecord):
                rows.append((Verdict.BAD_RECORD, 0, 0, 0))
                bad.append(record)
            elif verdict := self._verdict(text := normalise(record, self.normaliser).strip(), script):
                rows.append((verdict, 0, 0, 0))
            else:
                texts.append(content := text.encode())
                rows.append((Verdict.KEPT, xxhash.xxh3_64_intdigest(content) >> 1, len(content), len(text)))
        compressed = zstandard.ZstdCompressor(level=1, write_checksum=True).compress(b"".join(texts))
        looks_like = doubt_about_plain(chunk.content) if chunk.format in ("lines", "blocks") else None
        place = chunk.file, chunk.size, chunk.first_line, chunk.end
        return Filtered(np.array(rows, ROW), compressed, bad[:BAD_RECORDS_LOCATED], looks_like, *place)

    def _verdict(self, text: str, script: str) -> Verdict:
        if not text:
            return Verdict.EMPTY
        if not self.config.min_characters <= len(text) <= (self.config.max_characters or len(text)):
            return Verdict.LENGTH
        if self.config.filter_script and not is_written_in(text, script):
            return Verdict.SCRIPT
        if self.overlap and self.overlap.found_in(text):
            return Verdict.OVERLAP
        return Verdict.KEPT


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def _hash_runs(ids: Iterable[int]) -> np.ndarray:
    words = np.fromiter(ids, np.uint64)
    hashes = np.zeros(len(words) - RUN_LENGTH + 1, np.uint64)
    for offset in range(RUN_LENGTH):
        hashes = (hashes ^ (hashes >> np.uint64(29)) ^ words[offset : offset + len(hashes)]) * _MULTIPLIER
    return hashes


def read_passages(file: SourceFile) -> Iterator[str]:
    if file.format == "parquet":
        yield from _strings(_parquet_rows(file))
    elif file.format == "jsonl":
        yield from _strings([value for _, value in json_values(_text(file), file)])
    else:
        for block in re.split(r"\n\s*\n", _text(file)):
            yield from _table_or_sentence(block.splitlines())


def _text(file: SourceFile) -> str:
    """With its lines as they are numbered in the file."""
    content = b"".join(chunk.content for chunk in read_chunks([file], "lines", "", Position()))
    return "".join(decode(io.BytesIO(b"\n".join(content.splitlines())), str(file)))


def _table_or_sentence(lines: list[str]) -> Iterator[str]:
    """Tagged data has a word on each line, so a column of single words is read downwards too."""
    yield from lines
    rows = [line.split("\t") if "\t" in line else line.split() for line in lines if not line.startswith("# ")]
    for column in itertools.islice(zip(*rows, strict=False), 2):
        if not any(" " in cell.strip() for cell in column):
            yield " ".join(column)


def _parquet_rows(file: SourceFile) -> list[Any]:
    import pyarrow.parquet

    try:
        with file.fs.open(file.path, "rb") as stream:
            return pyarrow.parquet.ParquetFile(stream).read().to_pylist()
    except pyarrow.ArrowException as error:
        raise XlmindicError(f"{file} is not Parquet ({error}). Fetch it again, or leave it out.") from None


def _strings(values: list[Any]) -> Iterator[str]:
    """At any depth, which recursion could not reach."""
    while values:
        if isinstance(value := values.pop(), str):
            yield value
        elif isinstance(value, list) and all(isinstance(item, str) for item in value):
            yield " ".join(value)  # a sentence's tokens
        elif isinstance(value, list | dict):
            values.extend(value.values() if isinstance(value, dict) else value)
