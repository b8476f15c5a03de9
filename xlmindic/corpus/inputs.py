"""What each language is read from, found and checked before any work starts."""

import contextlib
import functools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from xlmindic.config.corpus import CorpusConfig, Format, Source
from xlmindic.core.checksums import fingerprint
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import as_json
from xlmindic.core.languages import Language, find_language
from xlmindic.corpus import formats
from xlmindic.corpus.documents import BadRecord, Chunk, Position, format_of, parse_documents, read_chunks
from xlmindic.corpus.sources import SourceFile, data_folder, find_files, identify, no_text, source_files
from xlmindic.text.normaliser import NORMALISER_VERSION


@dataclass(frozen=True)
class Feed:
    """One source's files for one language."""

    source: Source
    files: list[SourceFile]
    passed_over: list[SourceFile]

    @property
    def stored_bytes(self) -> int:
        return sum(file.size or 0 for file in self.files)

    @functools.cached_property
    def digest(self) -> str:
        return identify(self.files)

    def identity(self) -> dict[str, Any]:
        settings = {key: getattr(self.source, key) for key in ("format", "field", "max_mb")}
        recognised = [file.recognised for file in self.files]
        return {"files": self.digest, **settings} | (
            {"recognised": fingerprint(recognised)} if any(recognised) else {}
        )

    def readings(self) -> Iterator[str]:
        """How its files are read."""
        by_format: dict[Format, list[SourceFile]] = {}
        for file in self.files:
            by_format.setdefault(format_of(file, self.source.format), []).append(file)
        for format, files in by_format.items():
            field = f", from '{self.source.field}'" if format in ("jsonl", "parquet") else ""
            yield f"reading {_named(files)} as {formats.DESCRIPTIONS[format]}{field}"
        if self.passed_over:
            yield f"passing over {_named(self.passed_over)}: not a corpus's text"


@dataclass(frozen=True)
class CorpusInputs:
    config: CorpusConfig
    feeds: dict[str, list[Feed]]
    excluded: list[SourceFile]
    normaliser: int = NORMALISER_VERSION

    @functools.cached_property
    def identity(self) -> dict[str, Any]:
        """For each language, all that its cleaned text depends on."""
        own = {"exclude": identify(self.excluded), "normaliser": self.normaliser}
        settings = as_json(self.config) | own
        del settings["max_bad_records"]  # it changes no output, so raising it lets a stopped run go on
        return {
            code: settings
            | {"max_mb": self.config.max_mb.get(code), "sources": [feed.identity() for feed in feeds]}
            for code, feeds in self.feeds.items()
        }


def _named(files: list[SourceFile]) -> str:
    return str(files[0]) + (f" and {len(files) - 1:,} more" if files[1:] else "")


def changed(what: object) -> XlmindicError:
    return XlmindicError(
        f"{what} changed while the corpus was being made. Run the same command again, once nothing is "
        "writing there."
    )


def refuse_changes(files: Iterable[SourceFile]) -> None:
    if file := next(filter(SourceFile.has_changed, files), None):
        raise changed(file)


def byte_limit(max_mb: float | None) -> float:
    return math.inf if max_mb is None else max_mb * 1e6


def find_inputs(config: CorpusConfig, languages: Sequence[str], data: str | None) -> CorpusInputs:
    found = [find_language(name) for name in languages]
    if unused := sorted(set(config.max_mb) - {language.code for language in found}):
        raise XlmindicError(
            f"corpus.max_mb names '{unused[0]}', which is not among the languages. Remove it."
        )
    feeds = {language.code: _feeds(config, language, data) for language in found}
    _refuse_shared_files(config, feeds)
    return CorpusInputs(config, feeds, [file for pattern in config.exclude for file in find_files(pattern)])


def unread_files(inputs: CorpusInputs, data: str | None) -> str | None:
    """Those of the data folder that look like text, but have no language, or lie in another one's folder."""
    is_read = data and any(source.hub for source in inputs.config.sources)
    files = [
        file
        for file, codes in (data_folder(data) if data and is_read else ())
        if (file.format or file.is_named_by_wikiextractor) and file.leipzig_prefix is None
        if not codes or (codes[0] not in inputs.feeds and inputs.feeds.keys() & codes)
    ]
    return _named(files) if files else None


def _feeds(config: CorpusConfig, language: Language, data: str | None) -> list[Feed]:
    sources = [source for source in config.sources if language.code in (source.languages or [language.code])]
    if not sources:
        raise XlmindicError(f"no corpus source gives '{language.code}'. Add it to a source's languages.")
    if data:
        sources = _merge_hub_sources(sources)
    feeds = [find_feed(source, language, data) for source in sources]
    for feed in feeds:
        _try_reading(feed)
    return feeds


def find_feed(source: Source, language: Language, data: str | None) -> Feed:
    listed, folder = source_files(source, language, data), None if source.path else data
    files = listed if source.format else list(_recognised(listed, source.field))
    if source.format in (None, "leipzig"):
        files = _without_leipzig_tables(files, source.format)
    if folder:  # a language's folder may hold a README
        files = [file for file in files if file.format or file.language]
    if not files:
        raise (
            no_text(folder, language)
            if folder
            else XlmindicError(f"{listed[0]} is one of Leipzig's tables. Name the -sentences.txt instead.")
        )
    taken = {file.path for file in files}
    return Feed(source, files, [file for file in listed if file.path not in taken])


def _recognised(files: list[SourceFile], field: str) -> Iterator[SourceFile]:
    """Of remote files whose names differ only in numbers, the first speaks for all."""
    found: dict[str, Format | None] = {}
    for file in files:
        kin = file.path if file.is_local else re.sub(r"\d+", "", file.name)
        if kin not in found:
            found[kin] = _recognise(file, field)
        yield replace(file, recognised=found[kin])


def _recognise(file: SourceFile, field: str) -> Format | None:
    if file.is_named_by_wikiextractor:
        return "wikiextractor"
    if file.format == "parquet" or (file.format == "jsonl" and field != "text"):
        return None
    try:
        chunk = _first_chunk([file], "lines", field)
    except XlmindicError:
        if not file.is_local:
            raise
        return None  # reading it will say what is wrong, if a cap does not come first
    return formats.recognise(chunk.content, file.format) if chunk else None


def _without_leipzig_tables(files: list[SourceFile], stated: Format | None) -> list[SourceFile]:
    """A download has lists of words, sources and co-occurrences beside its sentences."""
    sentences = {
        file.path.removesuffix(file.name) + file.name.partition(".")[0].lower()
        for file in files
        if (stated or file.format) == "leipzig"
    }

    def is_table(file: SourceFile) -> bool:
        if (prefix := file.leipzig_prefix) is None:
            return False
        beside = f"{file.path.removesuffix(file.name)}{prefix.lower()}sentences"
        return beside in sentences or bool(re.search(r"_\d{4}.*_\d+[KM]-$", prefix))

    return [file for file in files if not is_table(file)]


def _first_chunk(files: list[SourceFile], format: Format | None, field: str) -> Chunk | None:
    with contextlib.closing(read_chunks(files, format, field, Position())) as chunks:
        return next(chunks, None)


def _merge_hub_sources(sources: list[Source]) -> list[Source]:
    """The data folder stands in for all of them together, so that it is read once."""
    if not (from_hub := [source for source in sources if source.hub]):
        return sources
    total = sum(source.max_mb or math.inf for source in from_hub)
    merged = Source(hub=from_hub[0].hub, max_mb=total if total < math.inf else None)
    return [merged if source.hub else source for source in sources if source.path or source is from_hub[0]]


def _try_reading(feed: Feed) -> None:
    """A wrong field, format or encoding shows at the start of the first file."""
    for file in feed.files:
        format_of(file, feed.source.format)
    if feed.files[0].is_local:
        chunk = _first_chunk(feed.files, feed.source.format, feed.source.field)
        records = list(parse_documents(chunk)) if chunk else []
        if records and all(isinstance(record, BadRecord) for record in records):
            raise XlmindicError(str(records[0]))


def _refuse_shared_files(config: CorpusConfig, feeds: dict[str, list[Feed]]) -> None:
    """Only the script filter can tell apart languages that come from one file."""
    owners: dict[tuple[str, ...], str] = {}
    for code in feeds:
        script = find_language(code).script if config.filter_script else ""
        for feed in feeds[code]:
            for file in feed.files:
                if (owner := owners.setdefault((file.path, feed.source.field, script), code)) != code:
                    raise XlmindicError(
                        f"{file} would be read as both '{owner}' and '{code}'. "
                        "Put {language} in the source's path or subset, or set its languages."
                    )
