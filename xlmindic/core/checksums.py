"""Fingerprints, which name things by their content, and checksums, which show damage."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

import xxhash
from upath import UPath

from xlmindic.core.files import as_json

_OWN_CHECKSUM = "xxh3:"


def fingerprint(value: Any) -> str:
    """A short, stable name for JSON-like data and dataclasses. Every field of a dataclass counts."""
    return hashlib.sha256(json.dumps(as_json(value), sort_keys=True).encode()).hexdigest()[:16]


def checksum(content: Any) -> str:
    """Of bytes, or of a contiguous array."""
    return xxhash.xxh3_128_hexdigest(content)


def file_checksum(path: UPath) -> str:
    """The `checksum` of its bytes, read a block at a time."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()  # type: ignore[call-overload]


def with_checksum(values: Mapping[str, Any]) -> dict[str, Any]:
    """JSON that shows damage. The checksum is of the values, so other spacing or line ends do not count."""
    return {"checksum": _OWN_CHECKSUM + checksum(json.dumps(values).encode()), **values}


def verified_json(content: bytes) -> Any:
    """Undoes `with_checksum`, or raises ValueError. A user who mends a record deletes its checksum."""
    try:
        values = json.loads(content)
        if not isinstance(values, dict):
            return values
        # Either the key or the value marks a checksum, so that one flipped bit cannot hide it.
        if "checksum" in values or any(map(_is_own_checksum, values.values())):
            stated = values.pop("checksum", None)
            if stated != with_checksum(values)["checksum"]:
                raise ValueError("its checksum differs")
        return values
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _is_own_checksum(value: Any) -> bool:
    return isinstance(value, str) and re.fullmatch(_OWN_CHECKSUM + "[0-9a-f]{32}", value) is not None
