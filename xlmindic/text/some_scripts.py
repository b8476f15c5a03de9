"""A scheme for some of its scripts only, as in `devanagari:Beng,Guru`."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from xlmindic.core.errors import XlmindicError
from xlmindic.core.words import joined
from xlmindic.text.scripts import dominant_script, script_counts
from xlmindic.text.steps import Rewrite, Step

_OTHER_NAMES = {"odia": "Orya", "assamese": "Beng", "bangla": "Beng", "meiteimayek": "Mtei"}


def scripts_of(steps: Iterable[Step]) -> set[str]:
    """Those that the steps convert."""
    keys = (key for step in steps if isinstance(step, Rewrite) for key, _ in step.entries())
    return set(script_counts("".join(keys)))


def read_scripts(written: str, scheme: str, steps: Sequence[Step]) -> list[str]:
    """Their ISO 15924 codes in order, from codes or names in lower case."""
    from fontTools.unicodedata import script_name

    own = sorted(scripts_of(steps))
    codes = {name.lower().replace(" ", ""): code for code in own for name in (code, script_name(code))}
    codes |= {name: code for name, code in _OTHER_NAMES.items() if code in own}
    names = re.split("[,+]", written)
    if unknown := [name for name in names if name not in codes]:
        raise XlmindicError(f"{scheme} converts no script '{unknown[0]}'. Choose among {joined(own)}.")
    return sorted({codes[name] for name in names})


def for_scripts(steps: Iterable[Step], scripts: Collection[str]) -> Iterator[Step]:
    """A sign that several scripts share, such as the danda, stays as it is."""

    def own(letters: Mapping[str, str]) -> dict[str, str]:
        return {key: output for key, output in letters.items() if dominant_script(key) in scripts}

    for step in steps:
        if isinstance(step, Rewrite):
            rules = (replace(rule, letters=letters) for rule in step.rules if (letters := own(rule.letters)))
            table = replace(step, letters=own(step.letters), rules=tuple(rules))
            yield from [table] * any(table.entries())
        else:
            yield step
