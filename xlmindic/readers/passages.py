"""Every run of text in an evaluation file, whatever its layout."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

from xlmindic.errors import XlmindicError
from xlmindic.readers.chunks import Position, read_chunks
from xlmindic.readers.documents import BadRecord, parse_documents
from xlmindic.readers.sources import File


def read_passages(file: File) -> Iterator[str]:
    if file.format == "parquet":
        yield from _strings(_parquet_rows(file))
    elif file.format == "jsonl":
        yield from _strings(_json_values(file))
    else:
        for block in _blocks(file):
            yield from _table_or_sentence(block.splitlines())


def _blocks(file: File) -> Iterator[str]:
    for chunk in read_chunks([file], "blocks", "", Position()):
        for block in parse_documents(chunk):
            if isinstance(block, BadRecord):
                raise XlmindicError(str(block))
            yield block


def _table_or_sentence(lines: list[str]) -> Iterator[str]:
    """Tagged data has a word on each line, so a column of single words is read downwards too."""
    yield from lines
    rows = [line.split("\t") if "\t" in line else line.split() for line in lines if not line.startswith("# ")]
    for column in itertools.islice(zip(*rows, strict=False), 2):
        if not any(" " in cell.strip() for cell in column):
            yield " ".join(column)


def _json_values(file: File) -> list[Any]:
    text, decoder, values, end = "\n".join(_blocks(file)).strip(), json.JSONDecoder(strict=False), [], 0
    try:
        while end < len(text):
            value, end = decoder.raw_decode(text, end)
            values.append(value)
            while text[end : end + 1].isspace():
                end += 1
    except json.JSONDecodeError as error:
        raise XlmindicError(f"{file} is not JSON ({error}). Mend it, or leave it out.") from None
    return values


def _parquet_rows(file: File) -> list[Any]:
    import pyarrow.parquet

    try:
        with file.fs.open(file.path, "rb") as stream:
            return pyarrow.parquet.ParquetFile(stream).read().to_pylist()
    except pyarrow.ArrowException as error:
        raise XlmindicError(f"{file} is not Parquet ({error}). Fetch it again, or leave it out.") from None


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list) and all(isinstance(item, str) for item in value):
        yield " ".join(value)  # a sentence's tokens
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
