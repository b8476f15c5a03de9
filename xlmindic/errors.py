"""The one error that users are meant to see."""

import difflib
from collections.abc import Iterable


class XlmindicError(Exception):
    """Something the user can mend. The message names the file, line or key, and the remedy."""


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest choice, or all of them when none is near."""
    names = sorted(choices)
    if nearest := difflib.get_close_matches(wrong.lower(), names, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(names)}."
