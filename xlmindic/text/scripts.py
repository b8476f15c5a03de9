"""Which script a text is written in. Scripts are named by their ISO 15924 codes."""

import functools

import numpy as np

_NO_SCRIPT = ("Zyyy", "Zinh", "Zzzz")  # common, inherited and unassigned characters
# Codes for a way of writing, with the Unicode scripts that it is made of.
_WRITING_SYSTEMS = {
    "Hans": ("Hani",),
    "Hant": ("Hani",),
    "Hanb": ("Hani", "Bopo"),
    "Jpan": ("Hani", "Hira", "Kana"),
    "Hrkt": ("Hira", "Kana"),
    "Kore": ("Hang", "Hani"),
    "Jamo": ("Hang",),
    "Aran": ("Arab",),
    "Cyrs": ("Cyrl",),
    "Geok": ("Geor",),
    "Latf": ("Latn",),
    "Latg": ("Latn",),
    "Syre": ("Syrc",),
    "Syrj": ("Syrc",),
    "Syrn": ("Syrc",),
}


def script_counts(text: str) -> dict[str, int]:
    """Characters by script. Spaces, punctuation, ASCII digits and emoji belong to none."""
    names, by_code_point = _scripts()
    codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
    counts = np.bincount(by_code_point.take(codes))
    return {names[index]: int(counts[index]) for index in counts.nonzero()[0].tolist() if index}


def dominant_script(text: str) -> str | None:
    """The script with the most characters, or None when no character has one."""
    counts = script_counts(text)
    return max(counts, key=counts.__getitem__, default=None)


def is_written_in(text: str, script: str) -> bool:
    """Whether the text has characters of `script`, and no other script has more."""
    counts = script_counts(text)
    own = sum(counts.pop(part, 0) for part in _WRITING_SYSTEMS.get(script, (script,)))
    return own >= max(counts.values(), default=1)


@functools.cache
def _scripts() -> tuple[list[str], np.ndarray]:
    from fontTools.unicodedata.Scripts import RANGES, VALUES

    names = ["", *sorted(set(VALUES).difference(_NO_SCRIPT))]
    indices = {name: index for index, name in enumerate(names)}
    values = np.array([indices.get(name, 0) for name in VALUES], np.uint8)
    return names, np.repeat(values, np.diff([*RANGES, 0x110000]))
