"""Files to documents: cut into chunks from any position and through dropped connections, then parsed."""

import codecs
import itertools
import json
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

from xlmindic.config.corpus import Format
from xlmindic.core import progress
from xlmindic.core.errors import TransientError, XlmindicError, suggest
from xlmindic.core.files import decompressed
from xlmindic.core.jsonl import json_field
from xlmindic.corpus import formats
from xlmindic.corpus.sources import SourceFile

CHUNK_BYTES = 1 << 20
MAX_DOCUMENT_BYTES = 1 << 27
RETRY_SECONDS = (1, 4, 15, 60, 120)
_LASTING_FAULTS = (PermissionError, FileNotFoundError, ValueError)

_Contents = Iterator[tuple[Any, int, int]]  # records, and the offset and line at which they end


class Position(NamedTuple):
    file: int = 0
    offset: int = 0  # decompressed bytes, or a Parquet file's rows
    line: int = 0  # lines or rows before the offset
    stored: int = 0  # bytes of the file as stored, for showing progress


@dataclass(frozen=True)
class Chunk:
    """Records not yet parsed: parsing is left to the worker processes."""

    file: str
    format: Format
    field: str
    content: Any  # bytes, or an Arrow array
    first_line: int
    end: Position

    @property
    def size(self) -> int:
        return self.content.nbytes if self.format == "parquet" else len(self.content)


def read_chunks(
    files: list[SourceFile],
    format: Format | None,
    field: str,
    start: Position,
    stop: tuple[int, int] | None = None,
) -> Generator[Chunk, None, None]:
    """The chunks between two places. Each is the beginning of a file, or the `end` of a chunk."""
    for index in range(start.file, len(files)):
        position = start if index == start.file else Position(index)
        if stop and position[:2] >= stop:
            return
        for chunk in _with_retries(files[index], format_of(files[index], format), field, position):
            yield chunk
            if stop and chunk.end[:2] >= stop:
                return


def chunk_offsets(file: SourceFile, format: Format) -> Iterator[int]:
    """Where its chunks meet, if that can be told without reading it all."""
    if file.is_local and not file.compression and format in ("lines", "jsonl", "leipzig"):
        with file.fs.open(file.path, "rb") as stream:
            offset = 0
            while True:
                stream.seek(offset + CHUNK_BYTES)
                offset += CHUNK_BYTES + len(_rest_of_record(stream, None))
                if offset >= (file.size or 0):
                    return
                yield offset


def format_of(file: SourceFile, stated: Format | None) -> Format:
    if format := stated or file.format:
        return format
    raise XlmindicError(
        f"{file} is not named .parquet, .txt or .jsonl (the last two may add .gz, .bz2, .xz or .zst), and is "
        "not Leipzig's or WikiExtractor's. Unpack it if it is an archive, narrow the path, or set the "
        f"source's format to one of: {', '.join(formats.DESCRIPTIONS)}."
    )


def _with_retries(file: SourceFile, format: Format, field: str, position: Position) -> Iterator[Chunk]:
    read = _parquet_chunks if format == "parquet" else _text_chunks
    failures = 0
    while True:
        try:
            with file.fs.open(file.path, "rb") as raw:
                for content, offset, line in read(file, raw, format, field, position):
                    end = Position(position.file, offset, line, raw.tell())
                    yield Chunk(str(file), format, field, content, position.line + 1, end)
                    position, failures = end, 0
            return
        except (XlmindicError, MemoryError):
            raise
        except Exception as error:  # each file system and decompressor has errors of its own
            fault = f"{file} cannot be read past line {position.line:,} ({error or type(error).__name__})"
            if file.is_local:
                raise XlmindicError(f"{fault}. If it is damaged or cut short, fetch it again.") from None
            if failures == len(RETRY_SECONDS) or isinstance(error, _LASTING_FAULTS):
                kind = XlmindicError if isinstance(error, _LASTING_FAULTS) else TransientError
                raise kind(f"{fault}. Check the network and your access; a rerun resumes.") from None
            progress.warn(f"{fault}. Trying again in {RETRY_SECONDS[failures]} s.")
            time.sleep(RETRY_SECONDS[failures])
            failures += 1


def _text_chunks(file: SourceFile, raw: IO[bytes], format: Format, _: str, start: Position) -> _Contents:
    stream, offset, line = decompressed(raw, file.compression), start.offset, start.line
    _skip(stream, offset, can_seek=bool(file.size) and not file.compression)
    while content := stream.read(CHUNK_BYTES):
        content += _rest_of_record(stream, _last_line(format, content))
        if len(content) > MAX_DOCUMENT_BYTES:
            raise XlmindicError(
                f"{file} has a document of over {MAX_DOCUMENT_BYTES >> 20} MB after line {line:,}. "
                "Split it, or check the source's format."
            )
        records = content if offset else _without_mark(file, content)
        offset, line = offset + len(content), line + (content.count(b"\n") or content.count(b"\r"))
        yield records, offset, line


def _without_mark(file: SourceFile, beginning: bytes) -> bytes:
    if not json.detect_encoding(beginning).startswith("utf-8"):
        raise XlmindicError(f"{file} is not UTF-8 text. Save it as UTF-8.")
    return beginning.removeprefix(codecs.BOM_UTF8)


def _skip(stream: IO[bytes], count: int, can_seek: bool) -> None:
    if count and can_seek:
        stream.seek(count)
        return
    while count and (block := stream.read(min(count, CHUNK_BYTES))):
        count -= len(block)


def _last_line(format: Format, records: bytes) -> Callable[[bytes], bool] | None:
    """What tells the last line of a record, where a record has several."""
    if format == "wikiextractor" and not formats.holds_json(records):
        return lambda line: line.rstrip().endswith(b"</doc>")
    return bytes.isspace if format == "blocks" else None


def _rest_of_record(stream: IO[bytes], is_last: Callable[[bytes], bool] | None) -> bytes:
    rest = bytearray(stream.readline(MAX_DOCUMENT_BYTES))
    while is_last and len(rest) <= MAX_DOCUMENT_BYTES:
        rest += (line := stream.readline(MAX_DOCUMENT_BYTES))
        if not line or is_last(line):
            break
    return bytes(rest)


def _parquet_chunks(file: SourceFile, stream: IO[bytes], _: Format, field: str, start: Position) -> _Contents:
    import pyarrow.parquet

    table, row = pyarrow.parquet.ParquetFile(stream), 0
    if field not in (names := table.schema_arrow.names):
        raise XlmindicError(
            f"{file} has no column '{field}'. Set the source's field. {suggest(field, names)}"
        )
    for number in range(table.num_row_groups):
        group = table.metadata.row_group(number)
        if not group.num_rows or row + group.num_rows <= start.offset:
            row += group.num_rows
            continue
        rows = min(max(CHUNK_BYTES * group.num_rows // max(group.total_byte_size, 1), 1), 4096)
        for batch in table.iter_batches(rows, [number], [field], use_threads=False):
            if (row := row + len(batch)) > start.offset:
                yield batch[field], row, row


@dataclass(frozen=True)
class BadRecord:
    file: str
    unit: str
    number: int
    fault: str

    def __str__(self) -> str:
        return f"{self.file}, {self.unit} {self.number}: {self.fault}"


def parse_documents(chunk: Chunk) -> Iterator[str | BadRecord]:
    """One item for each record. Blank lines are not records."""
    unit = "row" if chunk.format == "parquet" else "line"
    is_markup = chunk.format == "wikiextractor" and not formats.holds_json(chunk.content)
    records = formats.doc_elements(chunk.content, chunk.first_line) if is_markup else _records(chunk)
    for number, record in records:
        try:
            yield formats.doc_text(record.decode()) if is_markup else _text(record, chunk)
        except UnicodeError:
            yield BadRecord(chunk.file, unit, number, "this is not UTF-8. Save the file as UTF-8.")
        except ValueError as error:
            yield BadRecord(chunk.file, unit, number, str(error))


def _records(chunk: Chunk) -> Iterator[tuple[int, Any]]:
    if chunk.format == "parquet":
        yield from enumerate(chunk.content, chunk.first_line)
        return
    content = chunk.content  # split is much faster than splitlines
    lines = enumerate(content.splitlines() if b"\r" in content else content.split(b"\n"), chunk.first_line)
    if chunk.format != "blocks":
        yield from ((number, line) for number, line in lines if line and not line.isspace())
        return
    for filled, group in itertools.groupby(lines, key=lambda item: bool(item[1].strip())):
        if filled:
            numbers, block = zip(*group, strict=True)
            yield numbers[0], b"\n".join(block)


def _text(record: Any, chunk: Chunk) -> str:
    if chunk.format in ("lines", "blocks"):
        return record.decode()
    if chunk.format == "leipzig":
        return formats.leipzig_sentence(record.decode())
    if chunk.format == "parquet":
        return _only_text(record.as_py(), chunk.field)
    line = record.decode()
    text = _only_text(json_field(line, chunk.field, "Set the source's field."), chunk.field)
    if b"\\" in record:
        text.encode("utf-16-le")  # JSON can spell half a surrogate pair, which is not text
    return formats.json_article(text, line) if chunk.format == "wikiextractor" else text


def _only_text(value: Any, field: str) -> str:
    if isinstance(value, str):
        return value
    kinds: dict[type, str] = {list: "a list", dict: "an object"}
    held = kinds.get(type(value)) or json.dumps(value, default=repr)[:40]
    raise ValueError(f"'{field}' holds {held}, not text.")
