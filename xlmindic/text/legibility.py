"""Whether text is still in its language's script, and not what a wrong encoding or column left of it."""

import re
from collections.abc import Sequence

from xlmindic.core.languages import UNKNOWN_SCRIPT, find_language
from xlmindic.text.scripts import dominant_script, is_written_in

_SAMPLE, _LEAST_FRACTION = 1000, 0.05
# Data sets give these languages under one code, in either script. Romanised text is named as such.
_OTHER_SCRIPTS = {
    "az": "Arab Cyrl", "bs": "Cyrl", "gom": "Latn Knda", "kk": "Latn Arab", "ks": "Deva", "ku": "Arab",
    "mni": "Mtei", "pa": "Arab", "sat": "Deva Beng", "sd": "Deva", "sh": "Cyrl", "sr": "Latn", "tt": "Latn",
    "ug": "Cyrl Latn", "uz": "Cyrl",
}  # fmt: skip
_QUESTION_MARKS = re.compile(r"\?\?[^?]+\?\?|\ufffd\ufffd")
# The UTF-8 of an Indian script, Arabic or Cyrillic, read as Windows-1252.
_MOJIBAKE = re.compile(r"(?:à[¤-·].?){3}|(?:[ÐÑØÙ][^\0-\x7fÀ-ÿ]){3}", re.DOTALL)
LOST = "its letters were lost when it was saved or opened in another encoding"
SAVE_AGAIN = "Save the original again as 'CSV UTF-8' or as .xlsx."


def is_garbled(text: str) -> bool:
    """Question marks in place of its letters, as Excel's plain CSV leaves, or mojibake."""
    if _QUESTION_MARKS.search(text):
        return 2 * (text.count("?") + text.count("\ufffd")) > len("".join(text.split()))
    return bool(_MOJIBAKE.search(text)) and dominant_script(text) == "Latn"


def is_in_script_of(text: str, code: str) -> bool:
    scripts = [find_language(code).script, *_OTHER_SCRIPTS.get(code, "").split()]
    return any(script == UNKNOWN_SCRIPT or is_written_in(text, script) for script in scripts)


def script_fault(texts: Sequence[str], code: str) -> str | None:
    """Why these are not texts of this language, to follow their name in a message, with the remedy."""
    from babel import Locale

    sample = [text for text in texts[:: len(texts) // _SAMPLE + 1] if text]
    garbled = sum(map(is_garbled, sample)) > len(sample) / 2
    if not garbled and sum(is_in_script_of(text, code) for text in sample) >= _LEAST_FRACTION * len(sample):
        return None
    language, names, found = find_language(code), Locale("en").scripts, dominant_script(" ".join(sample))
    fault = f"has no {names[language.script]} text, or hardly any, and begins {sample[0][:40]!r}"
    if garbled or ("??" in sample[0] and not found):
        return f"{fault}: {LOST}. {SAVE_AGAIN}"
    fault += f". Check that it is the right file and column for {language.name}."
    if not found:
        return fault
    renamed = f"{code.partition('_')[0]}_{found}"
    written = "romanised" if found == "Latn" else f"in the {names.get(found, found)} script"
    return f"{fault} If it is {written}, name the language {renamed} there."
