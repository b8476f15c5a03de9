"""Tell damage to one of our exports from a change that its user made."""

import io
import json
from pathlib import Path
from typing import IO, Any

import safetensors.numpy
import xxhash

from xlmindic.core import progress
from xlmindic.core.checksums import file_checksum
from xlmindic.core.done import Record
from xlmindic.core.errors import Damaged
from xlmindic.core.files import as_path
from xlmindic.hub.files import Tensors, find_file

_WEIGHTS, PROVENANCE = "model.safetensors", "xlmindic.json"
_KEY, _METADATA = "xlmindic_checksum", "__metadata__"
_LONGEST_HEADER = 100_000_000  # that safetensors allows
_REMEDY = "Export it, or copy it, again."


def save_weights(tensors: Tensors, folder: Path) -> None:
    """The checksum goes inside the file, so that whoever saves other weights there drops it too."""
    plain = io.BytesIO(content := safetensors.numpy.save(tensors, metadata={"format": "pt"}))
    header, start = _read_header(plain), plain.tell()
    header[_METADATA][_KEY] = _checksum(header, plain)  # the library would write two keys in either order
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)  # tensors stay aligned
    with (folder / _WEIGHTS).open("wb") as file:
        file.writelines([len(text).to_bytes(8, "little"), text, memoryview(content)[start:]])


def check_export(source: str) -> None:
    """Does nothing unless `source` is one of our exports."""
    if not (provenance := find_file(source, PROVENANCE)):
        return
    if weights := find_file(source, _WEIGHTS):
        _check_weights(weights)
    if not (config := find_file(source, "config.json")) or b'"transformers_version"' in config.read_bytes():
        return  # transformers has saved it again
    record = Record(as_path(provenance), "export", remedy=_REMEDY)
    for name, expected in record.read().get("checksums", {}).items():
        if (path := find_file(source, name)) and file_checksum(as_path(path)) != expected:
            progress.warn(f"{path} has changed since it was exported. Unless you edited it, it is damaged.")


def _check_weights(path: Path) -> None:
    with path.open("rb") as file:
        try:
            header = _read_header(file)
            stated = header.get(_METADATA, {}).get(_KEY)
        except (ValueError, AttributeError, RecursionError):
            raise Damaged(path, _REMEDY) from None
        if stated is not None and stated != _checksum(header, file):
            raise Damaged(path, _REMEDY)


def _read_header(file: IO[bytes]) -> dict[str, Any]:
    return json.loads(file.read(min(int.from_bytes(file.read(8), "little"), _LONGEST_HEADER)))


def _checksum(header: dict[str, Any], rest: IO[bytes]) -> str:
    """Of the tensors' names, shapes and bytes."""
    digest = xxhash.xxh3_128(
        json.dumps({name: header[name] for name in header if name != _METADATA}).encode()
    )
    while block := rest.read(1 << 24):
        digest.update(block)
    return digest.hexdigest()
