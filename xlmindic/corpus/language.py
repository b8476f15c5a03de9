"""One language's cleaned text: the steps that depend on the order of documents, saved in parts as it goes."""

import contextlib
import functools
import json
import sqlite3
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from upath import UPath

from xlmindic.core import progress
from xlmindic.core.checksums import fingerprint
from xlmindic.core.done import Record
from xlmindic.core.errors import Damaged, XlmindicError
from xlmindic.core.languages import find_language
from xlmindic.core.progress import Advance
from xlmindic.corpus.documents import Chunk, Position, read_chunks
from xlmindic.corpus.filters import BAD_RECORDS_LOCATED, Filtered, Verdict
from xlmindic.corpus.inputs import CorpusInputs, Feed, byte_limit, changed, refuse_changes
from xlmindic.corpus.parts import part_checksum, part_path, read_rows, write_part
from xlmindic.corpus.slices import Place, Slice, Slices
from xlmindic.corpus.sources import identify, is_identified_whole
from xlmindic.corpus.workers import Workers, batched

PART_BYTES = 1 << 23
SECONDS_BETWEEN_SAVES = 3  # Cloud Storage takes one write a second to one name
_BAD_RECORDS_FORGIVEN = 10
MAX_HELD_OUT = 10_000


@dataclass(frozen=True)
class CleanLanguage:
    inputs: str
    documents: dict[str, int]  # by split
    characters: dict[str, int]  # by split
    dropped: dict[str, int]  # by reason
    bad_records: list[str]  # the first ones, located
    part_characters: list[int]
    held_out_hash: int

    @property
    def kept(self) -> int:
        return sum(self.documents.values())


@dataclass
class _FeedState:
    position: list[int] = field(default_factory=list)
    verdicts: list[int] = field(default_factory=lambda: [0] * len(Verdict))
    kept_bytes: int = 0
    bad_records: list[str] = field(default_factory=list)
    is_read: bool = False


class Seen:
    """The hashes met so far, in a temporary file, so that memory does not grow with the corpus."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")
        self._database.execute("PRAGMA journal_mode = OFF")
        self._database.execute("CREATE TABLE seen (hash INTEGER PRIMARY KEY)")

    def are_new(self, hashes: np.ndarray) -> np.ndarray:
        """For each hash, whether it was neither added before nor comes earlier in `hashes`."""
        distinct, first = np.unique(hashes, return_index=True)
        known = self._run("SELECT hash FROM json_each(?) CROSS JOIN seen ON hash = value", distinct)
        is_new = np.zeros(len(hashes), bool)
        is_new[first[~np.isin(distinct, np.array(known, np.int64))]] = True
        return is_new

    def add(self, hashes: np.ndarray) -> None:
        self._run("INSERT INTO seen SELECT value FROM json_each(?)", np.sort(hashes))

    def _run(self, statement: str, hashes: np.ndarray) -> list[tuple[int]]:
        try:
            with self._database as database:
                return database.execute(statement, (json.dumps(hashes.tolist()),)).fetchall()
        except sqlite3.OperationalError as error:
            raise XlmindicError(
                f"the duplicate filter's temporary file failed ({error}). Set TMPDIR to a disk with room."
            ) from None

    def close(self) -> None:
        self._database.close()


class Smallest:
    """The documents with the smallest hashes are held out: a random sample that keeps repeats together."""

    def __init__(self) -> None:
        self.hashes = np.empty(0, np.int64)
        self._sizes = np.empty((0, 2), np.int64)  # documents and characters with each hash

    def add(self, rows: np.ndarray) -> None:
        sizes = np.column_stack([np.ones(len(rows), np.int64), rows["characters"]])
        hashes, groups = np.unique(np.concatenate([self.hashes, rows["hash"]]), return_inverse=True)
        totals = np.zeros((len(hashes), 2), np.int64)
        np.add.at(totals, groups, np.concatenate([self._sizes, sizes]))
        self.hashes, self._sizes = hashes[: MAX_HELD_OUT + 1], totals[: MAX_HELD_OUT + 1]

    def hold_out(self, fraction: float, n_documents: int) -> tuple[int, int, int]:
        """The largest hash held out, and the documents and characters. Both sides get at least one."""
        reached = int(self._sizes[:, 0].cumsum().searchsorted(round(fraction * n_documents))) + 1
        count = min(reached, len(self.hashes) - 1)
        documents, characters = self._sizes[:count].sum(axis=0).tolist()
        return int(self.hashes[count - 1]), documents, characters


class LanguageFiles:
    """Reads and filters. Any number of jobs may do so at once, each on a slice."""

    def __init__(self, code: str, inputs: CorpusInputs, folder: UPath) -> None:
        self._language, self._config, self._folder = find_language(code), inputs.config, folder / code
        self._feeds, self._inputs = inputs.feeds[code], fingerprint(inputs.identity[code])
        self._limit = byte_limit(inputs.config.max_mb.get(code))
        self._record = Record(self._folder / "state.json", "cleaning_state")
        # The fingerprint of large files leaves out their middles, so only their stamps show an edit there.
        groups = [inputs.excluded, *(feed.files for feed in self._feeds)]
        large = [file for files in groups if not is_identified_whole(files) for file in files]
        self._stamps = fingerprint([file.stamp for file in large])
        self.slices = Slices(self._folder, fingerprint([self._inputs, self._stamps]))

    def is_clean(self) -> bool:
        is_current = self._record.is_done(inputs=self._inputs, stamps=self._stamps)
        return is_current and bool(self._record.read()["result"])

    def filter_slice(self, own: Slice, workers: Workers, advance: Advance) -> None:
        feed = self._feeds[own.feed]

        def chunks() -> Iterator[Filtered]:
            for chunk in self._filtered(feed, workers, Position(*own.start), own.stop):
                yield chunk
                advance(chunk.size / 1e6, self._language.code)
            refuse_changes(file for file in feed.files[own.file : own.stop_file + 1] if file.is_local)

        self.slices.store(own, chunks())

    def _filtered(
        self, feed: Feed, workers: Workers, start: Position, stop: Place
    ) -> Generator[Filtered, None, None]:
        chunks = read_chunks(feed.files, feed.source.format, feed.source.field, start, stop)
        batches = ((self._language.script, each) for each in batched(chunks, _size, PART_BYTES))
        with contextlib.closing(chunks), contextlib.closing(workers.map(batches)) as results:
            for batch in results:
                yield from batch


def _size(chunk: Chunk | Filtered) -> int:
    return chunk.size


class LanguageCleaner(LanguageFiles):
    def __init__(self, code: str, inputs: CorpusInputs, folder: UPath) -> None:
        super().__init__(code, inputs, folder)
        self._is_doubted = False
        self._begin(self._saved_state())

    def _begin(self, saved: dict[str, Any]) -> None:
        self._states = [_FeedState(**state) for state in saved.get("feeds", [{}] * len(self._feeds))]
        self._parts: list[int] = saved.get("parts", [])
        self.checksums: list[str | None] = saved.get("part_checksums", [])
        self._result = CleanLanguage(**saved["result"]) if saved.get("result") else None
        self._smallest, self._saved_at = Smallest(), -np.inf

    def run(self, workers: Workers, advance: Advance) -> None:
        if self._result:
            return
        try:
            self._clean(workers, advance)
        except Damaged as damage:
            progress.warn(f"{damage.path} is damaged, so {self._language.name} is cleaned from its start.")
            self._begin(self._forget())
            self._clean(workers, advance)
        self._result = self._finish()
        self._save()
        self.slices.remove()

    @property
    def result(self) -> CleanLanguage:
        assert self._result
        return self._result

    def _clean(self, workers: Workers, advance: Advance) -> None:
        with contextlib.closing(Seen()) as seen:
            for number, expected in enumerate(self.checksums):
                self._note(read_rows(part_path(self._folder, number), expected), seen)
            for number in range(len(self._feeds)):
                self._read(number, seen, workers, advance)

    def megabytes(self) -> tuple[float, float]:
        """Done and in all, for showing progress. A cap is taken to be that much of the stored files."""
        done = total = 0.0
        for feed, state in zip(self._feeds, self._states, strict=True):
            limit = min(byte_limit(feed.source.max_mb), self._limit)
            position, size = Position(*state.position), min(feed.stored_bytes, limit)
            stored = sum(file.size or 0 for file in feed.files[: position.file]) + position.stored
            fraction = max(stored / max(feed.stored_bytes, 1), state.kept_bytes / limit, state.is_read)
            done, total = done + size * min(fraction, 1), total + size
        return done / 1e6, total / 1e6

    def _read(self, number: int, seen: Seen, workers: Workers, advance: Advance) -> None:
        feed, state = self._feeds[number], self._states[number]
        if not state.is_read and self._room(feed, state) > 0:
            live, end = functools.partial(self._filtered, feed, workers), (len(feed.files), 0)
            with contextlib.closing(
                self.slices.chunks(number, Position(*state.position), end, live)
            ) as chunks:
                for part in batched(chunks, _size, PART_BYTES):
                    before = self.megabytes()[0]
                    self._add(part, feed, state, seen)
                    advance(self.megabytes()[0] - before, self._language.code)
                    if self._room(feed, state) <= 0:
                        break
            self._confirm(feed, state)
        self._check_bad_records(state, is_whole=True)
        before, state.is_read = self.megabytes()[0], True
        advance(self.megabytes()[0] - before)

    def _confirm(self, feed: Feed, state: _FeedState) -> None:
        """That what was read is what was fingerprinted. The Hub's files are read at a fixed revision."""
        is_local = feed.files[0].is_local
        try:
            if "hf" not in feed.files[0].fs.protocol:
                refuse_changes(feed.files if is_local else feed.files[: Position(*state.position).file + 1])
            if is_local and identify(feed.files) != feed.digest:  # some disks keep times only to the second
                raise changed(f"The text of {self._language.name}")
        except XlmindicError:
            self._forget()
            raise

    def _room(self, feed: Feed, state: _FeedState) -> float:
        kept_bytes = sum(other.kept_bytes for other in self._states)
        return min(byte_limit(feed.source.max_mb) - state.kept_bytes, self._limit - kept_bytes)

    def _add(self, part: list[Filtered], feed: Feed, state: _FeedState, seen: Seen) -> None:
        read = feed.files[Position(*state.position).file : part[-1].end.file + 1]
        refuse_changes(file for file in read if file.is_local)
        if not self._is_doubted and (doubt := next(filter(None, (chunk.doubt for chunk in part)), None)):
            self._is_doubted = True
            progress.warn(doubt)
        rows = self._note(np.concatenate([chunk.rows for chunk in part]), seen, self._room(feed, state))
        counts = np.bincount(rows["verdict"], minlength=len(Verdict))
        kept = rows[rows["verdict"] == Verdict.KEPT]
        state.verdicts = (counts + state.verdicts).tolist()
        state.bad_records += [str(bad) for chunk in part for bad in chunk.bad][: counts[Verdict.BAD_RECORD]]
        del state.bad_records[BAD_RECORDS_LOCATED:]
        self._check_bad_records(state, is_whole=False)
        if len(kept):
            self._store(rows[rows["bytes"] > 0], b"".join(chunk.text for chunk in part))
            self._parts.append(int(kept["characters"].sum()))
        state.kept_bytes += int(kept["bytes"].sum())
        state.position = list(part[-1].end)
        if time.monotonic() - self._saved_at >= SECONDS_BETWEEN_SAVES:
            self._save()

    def _store(self, rows: np.ndarray, text: bytes) -> None:
        write_part(part_path(self._folder, len(self._parts)), rows, text)
        self.checksums.append(part_checksum(rows, text))

    def _note(self, rows: np.ndarray, seen: Seen, room: float = np.inf) -> np.ndarray:
        """Mark the repeats, and end with the document that fills the room."""
        if self._config.filter_duplicates:
            passed = np.flatnonzero(rows["verdict"] == Verdict.KEPT)
            rows["verdict"][passed[~seen.are_new(rows["hash"][passed])]] = Verdict.DUPLICATE
        sizes = np.where(rows["verdict"] == Verdict.KEPT, rows["bytes"], 0).cumsum()
        rows = rows[: sizes.searchsorted(room) + 1]
        kept = rows[rows["verdict"] == Verdict.KEPT]
        if self._config.filter_duplicates:
            seen.add(kept["hash"])
        self._smallest.add(kept)
        return rows

    def _check_bad_records(self, state: _FeedState, is_whole: bool) -> None:
        bad, read = state.verdicts[Verdict.BAD_RECORD], sum(state.verdicts)
        too_many = bad > max(self._config.max_bad_records * read, _BAD_RECORDS_FORGIVEN)
        if too_many or (is_whole and bad == read > 0):
            advice = " To skip such records, raise corpus.max_bad_records." if bad < read else ""
            raise XlmindicError(
                f"{bad:,} of {read:,} {self._language.name} records are bad. The first is "
                f"{state.bad_records[0]}{advice}"
            )

    def _finish(self) -> CleanLanguage:
        kept, *others = np.sum([state.verdicts for state in self._states], axis=0).tolist()
        dropped = {Verdict(index).name.lower(): count for index, count in enumerate(others, 1)}
        if len(self._smallest.hashes) < 2:
            raise XlmindicError(self._why_too_few(dropped))
        largest, documents, characters = self._smallest.hold_out(self._config.held_out, kept)
        return CleanLanguage(
            inputs=self._inputs,
            documents={"train": kept - documents, "held_out": documents},
            characters={"train": sum(self._parts) - characters, "held_out": characters},
            dropped=dropped,
            bad_records=[record for state in self._states for record in state.bad_records],
            part_characters=self._parts,
            held_out_hash=largest,
        )

    def _why_too_few(self, dropped: dict[str, int]) -> str:
        language = self._language
        drops = ", ".join(f"{reason} {count:,}" for reason, count in dropped.items() if count) or "none"
        remedy = "Give it more text, or loosen the filters and caps."
        if dropped["script"]:
            remedy = f"If its script is not {language.script}, name the script, as in {language.iso3}_Latn."
        return (
            f"{language.name} has {len(self._smallest.hashes)} distinct documents (dropped: {drops}), and "
            f"needs one to train on and one to hold out. It starts at {self._feeds[0].files[0]}. {remedy}"
        )

    def _saved_state(self) -> dict[str, Any]:
        if not self._record.is_done(inputs=self._inputs):
            return self._forget()
        if (saved := self._record.read())["stamps"] == self._stamps:
            return saved
        progress.warn(
            f"the files of {self._language.name} may have changed, so it is cleaned from its start."
        )
        return self._forget()

    def _forget(self) -> dict[str, Any]:
        self._record.undo()
        for path in list(self._folder.glob("*.part")):
            path.unlink()
        return {}

    def _save(self) -> None:
        self._record.write(
            inputs=self._inputs,
            stamps=self._stamps,
            feeds=self._states,
            parts=self._parts,
            part_checksums=self.checksums,
            result=self._result,
        )
        self._saved_at = time.monotonic()


class LanguageMender(LanguageCleaner):
    """Cleans a finished language again as far as its last damaged part, and changes no other file."""

    def __init__(
        self, code: str, inputs: CorpusInputs, folder: UPath, damaged: dict[int, tuple[int, str | None]]
    ) -> None:
        """`damaged` has each part's characters and checksum. What does not match them is not written."""
        super().__init__(code, inputs, folder)
        self._damaged = damaged

    def run(self, workers: Workers, advance: Advance) -> None:
        self._clean(workers, advance)

    def _store(self, rows: np.ndarray, text: bytes) -> None:
        number, characters = len(self._parts), rows["characters"][rows["verdict"] == Verdict.KEPT].sum()
        if self._damaged.get(number) in ((characters, None), (characters, part_checksum(rows, text))):
            write_part(part_path(self._folder, number), rows, text)

    def _room(self, feed: Feed, state: _FeedState) -> float:
        return super()._room(feed, state) if len(self._parts) <= max(self._damaged) else 0

    def _saved_state(self) -> dict[str, Any]:
        return {}

    def _forget(self) -> dict[str, Any]:
        return {}

    def _save(self) -> None:
        pass
