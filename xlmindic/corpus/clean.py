"""Sources to normalised, filtered and split documents, which every arm shares, and samples of them."""

import itertools
import math
import random
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from upath import UPath

from xlmindic.config.corpus import CorpusConfig, TokenizerConfig
from xlmindic.core import progress
from xlmindic.core.done import Record
from xlmindic.core.errors import Damaged, TransientError, XlmindicError
from xlmindic.core.files import AnyPath, as_path
from xlmindic.corpus.filters import RUN_LENGTH, Filters, Overlap, read_passages
from xlmindic.corpus.inputs import CorpusInputs, changed, find_inputs, refuse_changes, unread_files
from xlmindic.corpus.language import (
    CleanLanguage,
    LanguageCleaner,
    LanguageFiles,
    LanguageMender,
)
from xlmindic.corpus.parts import kept_documents, part_path, read_part
from xlmindic.corpus.shards import SplitName
from xlmindic.corpus.slices import TYPICAL_COMPRESSION, Slice
from xlmindic.corpus.sources import SourceFile
from xlmindic.corpus.workers import Workers, worker_count
from xlmindic.text.normaliser import NORMALISER_VERSION, normalise

_MIN_PARTS = 32  # that a tokenizer's sample is drawn from
# A long line is cut, at a space where there is one, so that it is not sampled all or nothing.
_LINE = re.compile(r"\S.{0,499}(?!\S)|\S{500}")


@dataclass(frozen=True)
class Origin:
    """What a corpus was cleaned from."""

    config: CorpusConfig
    data: str | None

    def inputs(self, found: dict[str, Any]) -> CorpusInputs:
        """Of the languages in `found`, which is all or a part of what `check_sources` gave."""
        caps = {code: cap for code, cap in self.config.max_mb.items() if code in found}
        return _as_found(find_inputs(replace(self.config, max_mb=caps), list(found), self.data), found)


@dataclass(frozen=True)
class CleanCorpus:
    """With an `origin`, a damaged part is cleaned again when it is read. Without one, it is refused."""

    folder: UPath
    counts: dict[str, CleanLanguage]
    checksums: dict[str, list[str | None]]  # of each part, where it is known
    origin: Origin | None = field(default=None, compare=False)
    normaliser: int = NORMALISER_VERSION

    @staticmethod
    def record(folder: AnyPath) -> Record:
        remedy = "Run the study again: it is made again from the corpus's sources."
        return Record(as_path(folder) / "manifest.json", "clean_corpus", remedy=remedy)

    @classmethod
    def open(cls, folder: AnyPath, origin: Origin | None = None) -> "CleanCorpus":
        manifest = cls.record(folder).read()
        counts = {code: CleanLanguage(**record) for code, record in manifest["languages"].items()}
        normaliser = _normaliser_of(manifest["inputs"])
        return cls(as_path(folder), counts, manifest["part_checksums"], origin, normaliser)

    @property
    def languages(self) -> list[str]:
        return list(self.counts)

    def held_out_lines(self, language: str, limit: int) -> list[str]:
        documents = self.documents(language, "held_out")
        lines = (line for text in documents for line in text.splitlines() if line.strip())
        return list(itertools.islice(lines, limit))

    def sizes(self) -> dict[str, int]:
        """Characters of training text."""
        return {code: counts.characters["train"] for code, counts in self.counts.items()}

    def documents(self, language: str, split: SplitName, parts: Iterable[int] | None = None) -> Iterator[str]:
        """In the order of the sources; from every part, or from those numbered."""
        wanted = {"train": False, "held_out": True}[split]
        return (text for text, is_held_out in self.read(language, parts) if is_held_out == wanted)

    def read(self, language: str, parts: Iterable[int] | None = None) -> Iterator[tuple[str, bool]]:
        """The documents of both splits, each with whether it is held out."""
        counts = self.counts[language]
        for number in range(len(counts.part_characters)) if parts is None else parts:
            try:
                part = self._part(language, number)
            except Damaged as damage:
                part = self._mended_part(language, number, damage)
            yield from kept_documents(*part, counts.held_out_hash)

    def is_sound(self) -> bool:
        """Reads every part, and mends none."""
        return not any(map(self._damaged_parts, self.counts))

    def _part(self, language: str, number: int) -> tuple[np.ndarray, bytes]:
        return read_part(part_path(self.folder / language, number), self.checksums[language][number])

    def _damaged_parts(self, language: str) -> dict[int, tuple[int, str | None]]:
        damaged = {}
        for number, characters in enumerate(self.counts[language].part_characters):
            try:
                self._part(language, number)
            except Damaged:
                damaged[number] = characters, self.checksums[language][number]
            progress.pulse()
        return damaged

    def _mended_part(self, language: str, number: int, damage: Damaged) -> tuple[np.ndarray, bytes]:
        remedy = (
            f"Restore it from a copy. Or, with the corpus's sources in place, delete {self.folder} and run "
            "the study again: trained models and checkpoints stay."
        )
        if not self.origin:
            raise Damaged(damage.path, remedy)
        progress.warn_from_any_host(f"{damage.path} is damaged, and is cleaned again from its sources.")
        try:
            self._mend(language, self.origin)
            return self._part(language, number)
        except TransientError:
            raise
        except XlmindicError as error:
            cause = "its sources give other text." if isinstance(error, Damaged) else error
            raise Damaged(damage.path, f"{remedy} It could not be cleaned again: {cause}") from None

    def _mend(self, language: str, origin: Origin) -> None:
        forgiving = replace(origin, config=replace(origin.config, max_bad_records=1))
        inputs = forgiving.inputs({language: self.record(self.folder).read()["inputs"][language]})
        if damaged := self._damaged_parts(language):
            _run([LanguageMender(language, inputs, self.folder, damaged)], inputs, None)


def check_sources(
    config: CorpusConfig, languages: Sequence[str], data: str | None, normaliser: int = NORMALISER_VERSION
) -> dict[str, Any]:
    """Raises on a missing input. The result changes whenever the cleaned corpus could."""
    inputs = replace(find_inputs(config, languages, data), normaliser=normaliser)
    if unread := unread_files(inputs, data):
        progress.warn(
            f"no language of the study reads {unread}. To use such a file, begin its name with its language, "
            "as in hi.news.txt."
        )
    return inputs.identity


def clean_corpus(
    config: CorpusConfig,
    languages: Sequence[str],
    data: str | None,
    folder: AnyPath,
    workers: int | None = None,
    found: dict[str, Any] | None = None,
) -> CleanCorpus:
    """Resumes, and redoes only the languages whose inputs or settings changed.

    `found` is what `check_sources` gave. Sources that have changed since are refused.
    """
    folder, origin, record = as_path(folder), Origin(config, data), CleanCorpus.record(folder)
    try:
        inputs = find_inputs(config, languages, data)
    except XlmindicError as error:
        if record.exists() and not record.is_done() and not isinstance(error, TransientError):
            raise Damaged(record.path, f"Restore it from a copy, or put its sources back: {error}") from None
        raise
    inputs = _as_found(inputs, found or inputs.identity)
    if record.is_done(inputs=inputs.identity) and CleanCorpus.open(folder).languages == list(inputs.feeds):
        return CleanCorpus.open(folder, origin)
    record.undo()
    for code, feeds in inputs.feeds.items():
        for reading in (reading for feed in feeds for reading in feed.readings()):
            progress.say(f"{code}: {reading}")
    cleaners = {code: LanguageCleaner(code, inputs, folder) for code in inputs.feeds}
    _run(list(cleaners.values()), inputs, workers)
    files = (file for feeds in inputs.feeds.values() for feed in feeds for file in feed.files)
    refuse_changes(file for file in files if file.is_local)
    counts = {code: cleaner.result for code, cleaner in cleaners.items()}
    checksums = {code: cleaner.checksums for code, cleaner in cleaners.items()}
    for code, language in counts.items():
        _warn_of_losses(code, language, record.path)
    record.write(languages=counts, inputs=inputs.identity, part_checksums=checksums)
    return CleanCorpus(folder, counts, checksums, origin, inputs.normaliser)


def clean_language(code: str, inputs: CorpusInputs, folder: UPath) -> None:
    """Ahead of `clean_corpus`, which then finds it done."""
    _run([LanguageCleaner(code, inputs, folder)], inputs, None)


def filter_slice(code: str, own: Slice, inputs: CorpusInputs, folder: UPath) -> None:
    """Ahead of `clean_language`, which then has only the duplicates to find in it."""
    with (
        Workers(_filters(inputs), worker_count(None, math.inf)) as workers,
        progress.track("Filtering", None, "MB") as advance,
    ):
        LanguageFiles(code, inputs, folder).filter_slice(own, workers, advance)


def _as_found(inputs: CorpusInputs, found: dict[str, Any]) -> CorpusInputs:
    inputs = replace(inputs, normaliser=_normaliser_of(found))
    if inputs.identity == found:
        return inputs
    code = next(code for code in found if found[code] != inputs.identity.get(code))
    raise changed(f"The text of {code} ({inputs.feeds[code][0].files[0]}), or corpus.exclude,")


def _normaliser_of(identity: dict[str, Any]) -> int:
    return next(iter(identity.values()))["normaliser"]


def _overlap(files: list[SourceFile], normaliser: int) -> Overlap | None:
    if not files:
        return None
    overlap = Overlap((passage for file in files for passage in read_passages(file)), normaliser)
    refuse_changes(files)
    if not overlap:
        progress.warn(f"corpus.exclude holds no passage of {RUN_LENGTH} words, so it excludes nothing.")
    return overlap


def _filters(inputs: CorpusInputs) -> Filters:
    return Filters(inputs.config, _overlap(inputs.excluded, inputs.normaliser), inputs.normaliser)


def _run(cleaners: list[LanguageCleaner], inputs: CorpusInputs, asked: int | None) -> None:
    filters = _filters(inputs)
    done, total = map(sum, zip(*(cleaner.megabytes() for cleaner in cleaners), strict=True))
    count = worker_count(asked, (total - done) * 1e6 * TYPICAL_COMPRESSION)
    with progress.track("Cleaning", total or None, "MB", done) as advance:
        if count == 1:
            for cleaner in cleaners:
                cleaner.run(Workers(filters, 1), advance)
            return
        normalise("")  # on a new machine this compiles, which every worker would otherwise do at once
        # One reader cannot feed many workers, so languages are read side by side.
        readers = ThreadPoolExecutor(count)
        try:
            with Workers(filters, count) as workers:
                futures = [readers.submit(cleaner.run, workers, advance) for cleaner in cleaners]
                for future in as_completed(futures):
                    future.result()  # the first error stops the others
        finally:
            readers.shutdown(cancel_futures=True)


def _warn_of_losses(code: str, counts: CleanLanguage, record: UPath) -> None:
    if bad := counts.dropped["bad_record"]:
        progress.warn(f"{code}: bad records skipped: {bad:,} (see {record}). First: {counts.bad_records[0]}")
    if (other := counts.dropped["script"]) > counts.kept:
        progress.warn(f"{code}: dropped {other:,} documents in other scripts and kept only {counts.kept:,}.")


def sampling_probabilities(sizes: Mapping[str, float], temperature: float) -> dict[str, float]:
    """size ** (1 / temperature), normalised. 1 keeps the corpus's proportions; higher evens them out."""
    largest = max(sizes.values())  # dividing first keeps a low temperature from overflowing
    weights = {language: (size / largest) ** (1 / temperature) for language, size in sizes.items()}
    total = sum(weights.values())
    return {language: weight / total for language, weight in weights.items()}


def tokenizer_sample(clean: CleanCorpus, config: TokenizerConfig) -> Iterator[tuple[str, int]]:
    """The lines that every arm's tokenizer learns from, each with how often it counts."""
    for language, rate in sampling_rates(clean, config).items():
        yield from _sample(clean, language, rate)


def sampling_rates(clean: CleanCorpus, config: TokenizerConfig) -> dict[str, float]:
    """Over 1 for a language with less than its share, whose lines count more than once."""
    sizes = clean.sizes()
    total, shares = (
        min(config.sample_characters, sum(sizes.values())),
        sampling_probabilities(sizes, config.temperature),
    )
    return {language: share * total / sizes[language] for language, share in shares.items()}


def sample_lines(clean: CleanCorpus, language: str, characters: int) -> Iterator[str]:
    """About so many characters of training text, or all of it."""
    return (line for line, _ in _sample(clean, language, min(characters / clean.sizes()[language], 1)))


def _sample(clean: CleanCorpus, language: str, rate: float) -> Iterator[tuple[str, int]]:
    """Reads only some parts, spread evenly over the language's text."""
    characters = np.array(clean.counts[language].part_characters)
    wanted = min(len(characters), max(_MIN_PARTS, math.ceil(2 * rate * len(characters))))
    parts = np.arange(wanted) * len(characters) // wanted
    rate *= int(characters.sum()) / int(characters[parts].sum())
    chance = random.Random(language)
    for document in clean.documents(language, "train", parts.tolist()):
        for line in _LINE.findall(document):
            if times := int(rate + chance.random()):
                yield line, times
