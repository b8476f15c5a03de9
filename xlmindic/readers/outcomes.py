"""Which examples a model got right, as one cell of scores.csv."""

import base64
import re
from collections.abc import Sequence

import numpy as np

_CELL = re.compile(r"v1:(\w+):(\d{1,9}):((?:[\w-]{4})*(?:[\w-]{2}==|[\w-]{3}=)?)", re.ASCII)


def pack_outcomes(examples: str, right: Sequence[bool]) -> str:
    """`examples` is a fingerprint of the test set, so that only like is paired with like."""
    return f"v1:{examples}:{len(right)}:{base64.urlsafe_b64encode(np.packbits(right).tobytes()).decode()}"


def unpack_outcomes(cell: str) -> tuple[str, np.ndarray] | None:
    """The fingerprint and a flag for each example, or None for a cell that is empty or cut short."""
    if not (match := _CELL.fullmatch(cell)):
        return None
    bits = np.unpackbits(np.frombuffer(base64.urlsafe_b64decode(match[3]), np.uint8))
    return (match[1], bits[: int(match[2])].astype(bool)) if len(bits) >= int(match[2]) else None
