"""Stretches of a language's files that separate jobs filter, ahead of the one that finds the duplicates.

They are only a cache. A slice ends where a chunk of an in-order reading would, so the corpus is the same
whichever of them were filtered ahead.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from upath import UPath

from xlmindic.config.corpus import CorpusConfig
from xlmindic.core import progress
from xlmindic.core.checksums import checksum
from xlmindic.core.done import Record
from xlmindic.core.errors import Damaged
from xlmindic.core.files import atomic_write
from xlmindic.core.languages import find_language
from xlmindic.corpus.documents import BadRecord, Position, chunk_offsets, format_of
from xlmindic.corpus.filters import ROW, Filtered
from xlmindic.corpus.inputs import Feed, byte_limit
from xlmindic.corpus.sources import SourceFile, source_files

TYPICAL_COMPRESSION = 4
SMALLEST_BYTES = 1 << 26
_MOST = 100  # to a language, so that a cluster's queue is not flooded
Place = tuple[int, int]  # a file's number, and an offset in it
Live = Callable[[Position, Place], Generator[Filtered, None, None]]


class Slice(NamedTuple):
    feed: int
    file: int
    offset: int
    stop_file: int
    stop_offset: int

    @property
    def start(self) -> Place:
        return self.file, self.offset

    @property
    def stop(self) -> Place:
        return self.stop_file, self.stop_offset


def text_bytes(feeds: list[Feed], limit: float) -> float:
    """An estimate of how much of them is read."""
    sizes = (min(sum(map(file_text_bytes, feed.files)), byte_limit(feed.source.max_mb)) for feed in feeds)
    return min(sum(sizes), limit)


def language_bytes(config: CorpusConfig, code: str, data: str | None) -> float:
    """The same from a listing alone, with no file opened."""
    sizes = {}
    for source in (each for each in config.sources if code in (each.languages or [code])):
        files = source_files(source, find_language(code), data)
        size = min(sum(map(file_text_bytes, files)), byte_limit(source.max_mb))
        sizes[tuple(map(str, files)), source.field] = size
    return max(min(sum(sizes.values()), byte_limit(config.max_mb.get(code))), 1)


def file_text_bytes(file: SourceFile) -> int:
    return (file.size or 0) * (TYPICAL_COMPRESSION if file.compression or file.format == "parquet" else 1)


def cut_slices(feeds: list[Feed], limit: float) -> list[Slice]:
    """As far as the caps are likely to reach. Only a local, plain file of lines is itself cut."""
    size, found = max(text_bytes(feeds, limit) / _MOST, SMALLEST_BYTES), []
    for number, feed in enumerate(feeds):
        cap, start, last_cut, read = min(limit, byte_limit(feed.source.max_mb)), (0, 0), 0, 0
        for place, read in _places(feed, size):
            if read - last_cut >= size or read >= cap or place[0] == len(feed.files):
                found.append(Slice(number, *start, *place))
                start, last_cut = place, read
            if read >= cap:
                break
        if (limit := limit - read) <= 0:
            break
    return found


def _places(feed: Feed, size: float) -> Iterator[tuple[Place, int]]:
    """Where a slice may end, each with the text before it."""
    before = 0
    for number, file in enumerate(feed.files):
        if file_text_bytes(file) > size:
            for offset in chunk_offsets(file, format_of(file, feed.source.format)):
                yield (number, offset), before + offset
        before += file_text_bytes(file)
        yield (number + 1, 0), before


class Slices:
    """Those of one language that are stored. `inputs` identifies its files and filters."""

    def __init__(self, folder: UPath, inputs: str) -> None:
        self._folder, self._inputs = folder / "slices", inputs

    def _record(self, own: Slice) -> Record:
        return Record(self._folder / f"{'-'.join(map(str, own))}.json", "corpus_slice")

    def has(self, own: Slice) -> bool:
        return self._record(own).is_done(inputs=self._inputs)

    def store(self, own: Slice, chunks: Iterable[Filtered]) -> None:
        record, entries = self._record(own), []
        record.undo()
        with atomic_write(record.path.with_suffix(".chunks")) as file:
            for chunk in chunks:
                file.write(content := chunk.rows.tobytes() + chunk.text)
                sizes = {"rows": len(chunk.rows), "text": len(chunk.text), "checksum": checksum(content)}
                entries.append(vars(chunk) | sizes)
        record.write(inputs=self._inputs, chunks=entries)

    def chunks(self, feed: int, at: Position, end: Place, live: Live) -> Generator[Filtered, None, None]:
        """All that follow `at`: from the slices where they are sound, and otherwise from `live`."""
        stored = (Slice(*map(int, path.stem.split("-"))) for path in self._folder.glob(f"{feed}-*.json"))
        for own in filter(self.has, sorted(stored)):
            if at[:2] < own.start:
                with contextlib.closing(live(at, own.start)) as before:
                    for chunk in before:
                        yield chunk
                        at = chunk.end
            try:
                for chunk in self._read(own) if at[:2] < own.stop else ():
                    if chunk.end[:2] > at[:2]:
                        yield (chunk := _renumbered(chunk, at))
                        at = chunk.end
            except Damaged as damage:
                progress.warn(f"{damage.path} is damaged, so its text is filtered again.")
                continue
            # Going on from the end of a compressed file would unpack all of it again.
            at = at if own.stop_offset or at.file >= own.stop_file else Position(own.stop_file)
        yield from live(at, end)

    def _read(self, own: Slice) -> Iterator[Filtered]:
        record = self._record(own)
        path = record.path.with_suffix(".chunks")
        if not path.exists():
            raise Damaged(path)
        with path.open("rb") as file:
            for entry in record.read()["chunks"]:
                content = file.read((row_bytes := entry["rows"] * ROW.itemsize) + entry["text"])
                if checksum(content) != entry.pop("checksum"):
                    raise Damaged(path)
                rows, text = np.frombuffer(content[:row_bytes], ROW), content[row_bytes:]
                bad, end = [BadRecord(**each) for each in entry["bad"]], Position(*entry["end"])
                yield Filtered(**entry | {"rows": rows, "text": text, "bad": bad, "end": end})

    def remove(self) -> None:
        if self._folder.exists():
            self._folder.fs.rm(self._folder.path, recursive=True)


def _renumbered(chunk: Filtered, after: Position) -> Filtered:
    """A slice that begins inside a file cannot know how many lines come before it."""
    shift = (after.line if after.file == chunk.end.file else 0) + 1 - chunk.first_line
    return dataclasses.replace(
        chunk,
        first_line=chunk.first_line + shift,
        bad=[dataclasses.replace(each, number=each.number + shift) for each in chunk.bad],
        end=chunk.end._replace(line=chunk.end.line + shift),
    )
