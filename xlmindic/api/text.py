"""Transliteration, and romanised text."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from upath import UPath

from xlmindic.api.values import (
    as_list,
    as_names,
    shaped_like,
    show_blocks,
)
from xlmindic.core.checksums import file_checksum
from xlmindic.core.errors import XlmindicError
from xlmindic.data import in_memory
from xlmindic.text.back import to_script, warning_of_typed_text
from xlmindic.text.normaliser import NORMALISER_VERSION
from xlmindic.text.pipeline import Pipeline

if TYPE_CHECKING:
    from xlmindic.api.values import Location
    from xlmindic.romanised.draw import Speller
    from xlmindic.romanised.model import RomanisationModel
    from xlmindic.store.models import Loaded

_converters: dict[Any, Callable[[str], str]] = {}


def transliterate(
    text: Any,
    scheme: str | Sequence[str] = "iso15919",
    *,
    to: str | None = None,
    normaliser: int = NORMALISER_VERSION,
    romanisation: Romanisation | Location | None = None,
) -> Any:
    """`text` normalised and transliterated: भारत and ভারত both give bhārata.

    Many texts give a list, and a Series gives a Series.
    `scheme` is a name or the path of a table file, or several of them to apply in order. `to` names a
    Brahmic script or a language, to reverse ISO 15919 into. `normaliser` is the version to apply.
    With a `romanisation`, the text is as people type it, and is restored to that language's script.
    """
    if romanisation is not None:
        if as_names(scheme) != ["iso15919"]:
            raise XlmindicError("a romanisation gives the native script, and takes no scheme. Leave it out.")
        return _romanisation(romanisation, to).restore(text)
    names = scheme if isinstance(scheme, str) else tuple(scheme)
    key = names if to is None and normaliser == NORMALISER_VERSION else (names, to, normaliser)
    if not (convert := _converters.get(key)):
        pipeline = Pipeline(names, normaliser)
        convert = pipeline.convert if to is None else warning_of_typed_text(to_script(to, pipeline))
        if not any(part.source for part in pipeline.schemes):  # a table file may be edited between calls
            _converters[key] = convert
    if isinstance(text, str):  # a loop over single words must not pay for a list
        return convert(text)
    return _converted(text, lambda texts: list(map(convert, texts)))


def transliterate_stream(pieces: Iterable[str], scheme: str | Sequence[str] = "iso15919") -> Iterator[str]:
    """The same output as `transliterate`, for text that arrives in pieces cut anywhere."""
    pipeline = Pipeline(scheme)
    return map(pipeline, pipeline.recut(pieces))


class Romanisation:
    """How people type one language in Latin letters, from `fit_romanisation` or `load_romanisation`."""

    def __init__(self, model: RomanisationModel, keep_english: bool = False):
        from xlmindic.romanised.restore import Restorer

        self._model, self._restorer = model, Restorer([model], keep_english)
        self.language = model.language

    def __repr__(self) -> str:
        return f"<xlmindic.Romanisation of {self.language}>"

    def restore(self, text: Any) -> Any:
        """Typed text in the native script. Many texts give a list, and a Series gives a Series."""
        return _converted(text, self._restorer.restore)

    def spellings(self, word: str, top_k: int = 5) -> list[tuple[str, float]]:
        """The likeliest native spellings of one typed word, with their probabilities."""
        if not isinstance(word, str) or len(word.split()) != 1 or top_k < 1:
            raise XlmindicError(
                "spellings takes one word, and a top_k of 1 or more. For a line, use restore."
            )
        return self._restorer.spellings(word.strip())[:top_k]

    def romanise(self, text: Any, seed: int = 0, share: float = 1.0) -> Any:
        """Native text with this share of its words in spellings that people are likely to type."""
        if not 0 <= share <= 1:
            raise XlmindicError(f"share is {share}. Give a fraction of the words, from 0 to 1.")
        return _converted(
            text, lambda texts: [self._speller.romanise(each, seed=seed, share=share) for each in texts]
        )

    @functools.cached_property
    def _speller(self) -> Speller:
        from xlmindic.romanised.draw import Speller

        return Speller(self.language, self._model)


def fit_romanisation(
    language: str,
    corpus: Any,
    out: Location,
    *,
    lexicon: Any = None,
    english: Any = None,
    overwrite: bool = False,
    show: bool = False,
) -> Romanisation:
    """Fits a model of how people romanise a language, and saves it in `out`.

    `corpus` is native text, and `english` any English text: each a path, a list of `Path`s, or texts in
    memory. `lexicon` has words with people's spellings: one or more paths, a table, or a list of pairs.
    """
    from xlmindic.core.languages import find_language
    from xlmindic.report.page import Paragraph
    from xlmindic.romanised import fit
    from xlmindic.romanised.model import RomanisationModel

    found = find_language(language)
    RomanisationModel.check_destination(str(out), overwrite)
    lexicons = [] if lexicon is None else _lexicon_paths(lexicon)
    model = fit.fit_romanisation(found, _text_paths(corpus, found.code), lexicons, _text_paths(english, "en"))
    model.save(str(out))
    show_blocks([Paragraph(f"{model.description} It is in {out}")], show)
    return Romanisation(model)


def load_romanisation(folder: Location, keep_english: bool = False) -> Romanisation:
    """With `keep_english`, restoring leaves English words in Latin letters."""
    from xlmindic.romanised.model import RomanisationModel

    return Romanisation(RomanisationModel.load(str(folder)), keep_english)


def behind_romanisation(loaded: Loaded, romanisation: Any) -> Loaded:
    if not (found := [_romanisation(each) for each in as_list(romanisation or ())]):
        return loaded
    from xlmindic.romanised.restore import Restorer  # it loads numba

    keep_english = any(each._restorer.keep_english for each in found)
    return loaded.restoring(Restorer([each._model for each in found], keep_english))


def _converted(text: Any, convert: Callable[[list[str]], list[str]]) -> Any:
    return convert([text])[0] if isinstance(text, str) else shaped_like(text, convert(in_memory.texts(text)))


def _romanisation(given: Romanisation | Location, language: str | None = None) -> Romanisation:
    """`language` may also be its script."""
    from xlmindic.romanised.model import RomanisationModel

    if not isinstance(given, Romanisation):
        record = RomanisationModel.record(str(given))
        given = _stored_romanisation(str(given), file_checksum(record.path) if record.exists() else "")
    if language is not None:
        given._model.check_target(language)
    return given


@functools.lru_cache(maxsize=2)
def _stored_romanisation(folder: str, checksum: str) -> Romanisation:
    """A loop that names the folder in every call loads it once."""
    return load_romanisation(folder)


def _text_paths(given: Any, language: str) -> list[str]:
    if given is None or _are_paths(given):
        return [] if given is None else as_names(given)
    return [in_memory.save_corpus(given, [language])["path"]]


def _lexicon_paths(given: Any) -> list[str]:
    is_named = isinstance(given, list | tuple) and all(isinstance(each, str) for each in given)
    return (
        as_names(given)
        if is_named or _are_paths(given)
        else [str(in_memory.save_table(given, "the lexicon"))]
    )


def _are_paths(given: Any) -> bool:
    """A list of strings is a list of texts."""
    if isinstance(given, list | tuple):
        return bool(given) and all(isinstance(each, os.PathLike | UPath) for each in given)
    return isinstance(given, str | os.PathLike | UPath)
