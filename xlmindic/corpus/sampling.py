"""How much of a sample each language gets."""

from collections.abc import Mapping


def language_shares(sizes: Mapping[str, float], temperature: float) -> dict[str, float]:
    """size ** (1 / temperature), normalised. 1 keeps the corpus's proportions; higher evens them out."""
    largest = max(sizes.values())  # dividing first keeps a low temperature from overflowing
    weights = {language: (size / largest) ** (1 / temperature) for language, size in sizes.items()}
    total = sum(weights.values())
    return {language: weight / total for language, weight in weights.items()}
