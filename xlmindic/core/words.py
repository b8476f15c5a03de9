"""Lists in sentences."""

from collections.abc import Sequence


def joined(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def some_of(words: Sequence[str], most: int = 12) -> str:
    """All of a short list, or the start of a long one and a count of the two or more that remain."""
    return joined(words if len(words) <= most + 1 else [*words[:most], f"{len(words) - most:,} more"])
