"""How much of a language's text a pipeline converts."""

import unicodedata
from collections import Counter
from dataclasses import dataclass

from xlmindic.text.pipeline import Pipeline
from xlmindic.text.scripts import dominant_script

_MOST_LEFT = 0.02  # a table that covers a script leaves far less, and one that lacks a common letter more


@dataclass(frozen=True)
class Conversion:
    script: str  # the one that most of the text is in
    fraction: float  # of that script's letters and marks
    is_left: bool  # in a script that the pipeline does not write, and was not told to leave


def conversion(pipeline: Pipeline, normalised: str) -> Conversion | None:
    """None for text with no letters."""
    before, after = Counter(normalised), Counter(pipeline(normalised))
    letters = {one: count for one, count in before.items() if unicodedata.category(one)[0] in "LM"}
    if not (script := dominant_script("".join(filter(letters.__contains__, normalised)))):
        return None
    own = {one: count for one, count in letters.items() if dominant_script(one) == script}
    # A letter that is in the output may have been written for another, so each is also tried alone.
    kept = sum(min(count, after[one]) for one, count in own.items() if after[one] and pipeline(one) == one)
    left, written = kept / sum(own.values()), pipeline.written_scripts(least_fraction=0.1)
    if any(scheme.whole_name == "cipher" for scheme in pipeline.schemes):
        written.add("Latn")  # it is the control for iso15919, which has no need to convert Latin
    is_meant = any(each.scripts for each in pipeline.schemes) and not any(
        script in each.scripts for each in pipeline.schemes
    )
    return Conversion(script, 1 - left, left > _MOST_LEFT and script not in written and not is_meant)
