"""A file of cleaned text: a count, a row for each document, and their text in zstd frames."""

from collections.abc import Iterator

import numpy as np
import zstandard
from upath import UPath

from xlmindic.core.checksums import checksum
from xlmindic.core.errors import Damaged
from xlmindic.core.files import write_bytes
from xlmindic.corpus.filters import ROW, Verdict

_COUNT_BYTES = 8
_DIGITS = 16
_FAULTS = (FileNotFoundError, ValueError, zstandard.ZstdError)


def part_path(folder: UPath, number: int) -> UPath:
    return folder / f"{number:06}.part"


def write_part(path: UPath, rows: np.ndarray, text: bytes) -> None:
    write_bytes(path, len(rows).to_bytes(_COUNT_BYTES, "little") + rows.tobytes() + text)


def part_checksum(rows: np.ndarray, text: bytes) -> str:
    """In two halves, because a run that resumes reads only the rows."""
    return checksum(rows.tobytes())[:_DIGITS] + checksum(text)[:_DIGITS]


def read_rows(path: UPath, expected: str | None) -> np.ndarray:
    """`expected` is the part's checksum, if it has one."""
    try:
        with path.open("rb") as file:
            count = int.from_bytes(file.read(_COUNT_BYTES), "little")
            content = file.read(min(count * ROW.itemsize, path.stat().st_size))
        rows = _rows(content, count)
    except _FAULTS:
        raise Damaged(path) from None
    if expected and expected[:_DIGITS] != part_checksum(rows, b"")[:_DIGITS]:
        raise Damaged(path)
    return rows.copy()


def read_part(path: UPath, expected: str | None) -> tuple[np.ndarray, bytes]:
    """Its rows and its text."""
    try:
        content = path.read_bytes()
        rows = _rows(content[_COUNT_BYTES:], int.from_bytes(content[:_COUNT_BYTES], "little"))
        compressed = content[_COUNT_BYTES + rows.nbytes :]
        if expected in (None, part_checksum(rows, compressed)):
            text = zstandard.ZstdDecompressor().stream_reader(compressed, read_across_frames=True).read()
            if len(text) >= rows["bytes"].sum():  # the reader takes a frame that is cut short for whole
                return rows, text
    except _FAULTS:
        pass
    raise Damaged(path)


def _rows(content: bytes, count: int) -> np.ndarray:
    if not 0 < count <= len(content) // ROW.itemsize:
        raise ValueError("too few rows")
    return np.frombuffer(content, ROW, count)


def kept_documents(rows: np.ndarray, text: bytes, held_out_hash: int) -> Iterator[tuple[str, bool]]:
    """Each with whether it is held out."""
    end = 0
    for verdict, hash, size, _ in rows.tolist():
        end += size
        if verdict == Verdict.KEPT:
            yield text[end - size : end].decode(), hash <= held_out_hash
