"""A small corpus from the names that `babel` ships, and a lexicon with a habit that no rule of ours has."""

import functools

import babel
import filelock

import xlmindic
from xlmindic.study.builtin import read_names

# Only the word before tells these two apart.
IN_CONTEXT = ["भारत की राजधानी है।", "उसने कहा कि चलो।"]


@functools.cache
def lines(code):
    return [name.texts[code] for name in read_names(["hi", "bn"])] + IN_CONTEXT * 20 * (code == "hi")


def typed(text):
    return xlmindic.transliterate(text, "natural").replace("j", "x")


def lexicon(code):
    words = {word for line in lines(code) for word in line.strip("।").split()}
    return [(word, typed(word)) for word in sorted(words)]


def english():
    return [*babel.Locale("en").unit_display_names, "please send the weekly report " * 30]


def fitted(common_folder, code):
    """Its folder. One is made for the whole run."""
    with filelock.FileLock(common_folder / "romanisation.lock"):
        if not (folder := common_folder / f"romanisation-{code}").exists():
            xlmindic.fit_romanisation(code, lines(code), folder, lexicon=lexicon(code), english=english())
    return str(folder)
