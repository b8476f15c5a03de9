"""Paths, atomic writes and CSV, on local disks and object stores alike."""

import bz2
import contextlib
import csv
import dataclasses
import gzip
import io
import json
import lzma
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from upath import UPath

from xlmindic.core.errors import XlmindicError

AnyPath = str | Path | UPath
COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst", ".zstd")
PARTIAL = re.compile(r"\.[\w.-]+\.[0-9a-f]{8}\.partial")  # the name of what a killed `atomic_write` leaves

# What a spreadsheet would run as a formula. A signed number is harmless.
_FORMULA = re.compile(r"'*(?![+-]?[\d.]+$)[=+\-@\t\r]")


def as_path(path: AnyPath) -> UPath:
    """A local path or any fsspec URL, such as gs://bucket/run."""
    try:
        found = UPath(path)
        # Other hosts and workers write to a bucket too, so a remembered listing would be stale.
        is_bucket = found.protocol in ("gs", "gcs", "s3") and not isinstance(path, UPath)
        return UPath(path, use_listings_cache=False) if is_bucket else found
    except (ImportError, ValueError) as error:
        raise XlmindicError(f"{path}: {error}. Use a local path or an fsspec URL.") from error


def local_path(path: AnyPath) -> Path | None:
    """The same place as an operating-system path, or None when it is on an object store."""
    path = as_path(path)
    return Path(path.path) if path.protocol in ("", "file", "local") else None


def cache_folder() -> Path:
    """Where this machine keeps what it can make again: compiled programs and copies of remote shards."""
    default = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "xlmindic"
    return Path(os.environ.get("XLMINDIC_CACHE", default))


def is_file(path: UPath) -> bool:
    """The path's own `is_file` and `is_dir` answer False when a bucket does not answer at all."""
    return _file_type(path) == "file"


def is_folder(path: UPath) -> bool:
    return _file_type(path) == "directory"


def _file_type(path: UPath) -> str | None:
    if local := local_path(path):
        return "file" if local.is_file() else "directory" if local.is_dir() else None
    try:
        return path.fs.info(path.path)["type"]
    except FileNotFoundError:
        return None


def make_folder(path: AnyPath) -> None:
    """An object store has no folders, and its client would try to make the bucket."""
    if local := local_path(path):
        local.mkdir(parents=True, exist_ok=True)


@contextlib.contextmanager
def atomic_write(path: AnyPath) -> Iterator[IO[bytes]]:
    """A binary file that appears at `path` whole, or not at all."""
    path = as_path(path)
    make_folder(path.parent)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            if local_path(path):
                file.flush()
                os.fsync(file.fileno())
        path.fs.mv(partial.path, path.path)
    except BaseException:
        with contextlib.suppress(Exception):  # the first error is the one to report
            partial.unlink()
        raise


def read_whole(path: UPath) -> bytes:
    """In one request. Opening an object asks its size first, and another host may then replace it."""
    return path.fs.cat_file(path.path)


def write_bytes(path: AnyPath, content: bytes) -> None:
    if local_path(path):
        with atomic_write(path) as file:
            file.write(content)
    else:  # an object appears only once all of it has arrived
        as_path(path).fs.pipe_file(as_path(path).path, content)


def write_text(path: AnyPath, text: str) -> None:
    write_bytes(path, text.encode())


def write_csv(path: AnyPath, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    write_text(path, csv_text(columns, rows))


def csv_text(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> str:
    """Text that a spreadsheet would run gets a leading apostrophe, which `unquote_cell` takes off again."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_quote_cell, columns))
    writer.writerows([_quote_cell(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def _quote_cell(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unquote_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def decompressed(stored: Any, suffix: str | None) -> Any:
    """A buffered reader of what an open file holds. It raises at the end of an archive that is cut short."""
    if suffix in (".zst", ".zstd"):
        import pyarrow  # zstandard's reader takes such an archive for whole

        return io.BufferedReader(pyarrow.CompressedInputStream(stored, "zstd"), 1 << 20)
    openers: dict[str | None, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
    return openers.get(suffix, io.BufferedReader)(stored)


def as_json(value: Any) -> Any:
    """`value` as JSON would give it back: dataclasses become dicts, and tuples lists."""
    return json.loads(json.dumps(value, default=_fields))


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
