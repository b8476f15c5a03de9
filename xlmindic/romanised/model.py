"""A fitted model of how people romanise one language, and its folder.

romanisation.json     its language, its units and its weights, written last
arrays.safetensors    the n-gram models, the list of words and the network
words.json            the count of each native word and of each English one
"""

import functools
import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from xlmindic.core.checksums import checksum, fingerprint
from xlmindic.core.done import Record
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import AnyPath, as_path, is_file
from xlmindic.core.languages import find_language, lookup_language
from xlmindic.romanised.automata import Automaton
from xlmindic.text.back import BRAHMIC

_ARRAYS, _WORDS = "arrays.safetensors", "words.json"


class Automata(NamedTuple):
    pairs: Automaton  # of units, in the lexicon
    lexicon_letters: Automaton  # of characters, in the lexicon's words. It is the bias of `pairs`
    letters: Automaton  # of characters, in all the distinct words
    word_list: Automaton
    bigrams: Automaton  # of words, which are numbered from 1
    english_letters: Automaton


class Channel(NamedTuple):
    """The network of channel.py."""

    characters: np.ndarray  # by unit, its character's number. They rise
    firsts: np.ndarray  # by character, its first unit
    around: np.ndarray  # [offsets, characters, width]
    before: np.ndarray  # [2, units, width], for the two units before
    outputs: np.ndarray  # [units, width]


class Weights(NamedTuple):
    """Of a log-linear model that chooses among a typed word's candidates."""

    pairs: float
    lexicon_letters: float
    letters: float
    is_unknown: float
    letters_if_unknown: float
    log_count: float
    channel: float
    bigrams: float


class EnglishWeights(NamedTuple):
    """Of the candidate that is the typed word itself."""

    log_probability: float
    length: float
    bias: float
    switch: float  # for each run of such words


# Chosen on parts of Dakshina's training lexicons and of Wikipedia that were held out, in six languages
# together. A word that stands alone is likelier to be a rare one.
WEIGHTS = {
    "in_context": Weights(0.24, -0.06, 0.1, 6.0, 0.54, 0.35, 0.54, 0.47),
    "alone": Weights(0.34, -0.44, 0.56, 3.9, 0.33, 0.24, 0.4, 0.32),
    "english": EnglishWeights(1.1, -0.7, 5.0, -2.8),
}


@dataclass(frozen=True, eq=False)
class RomanisationModel:
    language: str
    units: list[tuple[str, str]]  # a native character, and the Latin letters that are typed for it
    automata: Automata
    channel: Channel
    words: dict[str, int]  # with their counts in the corpus, in the order of their numbers
    english: dict[str, int]
    facts: dict[str, Any]  # of what it was fitted on
    weights: dict[str, Any] = field(default_factory=WEIGHTS.copy)  # stored, so that its output never changes

    @staticmethod
    def record(folder: AnyPath) -> Record:
        remedy = "Restore it from a copy, or fit it again with `xlmindic fit-romanisation --overwrite`."
        return Record(as_path(folder) / "romanisation.json", "romanisation", remedy)

    @classmethod
    def check_destination(cls, folder: AnyPath, overwrite: bool) -> None:
        path = as_path(folder)
        if is_file(path):
            raise XlmindicError(f"{folder} is a file. Give a folder for the romanisation.")
        if not overwrite and any(is_file(path / name) for name in (cls.record(path).path.name, _WORDS)):
            raise XlmindicError(f"{folder} holds a romanisation. Choose another --out, or pass --overwrite.")

    def check_target(self, target: str) -> None:
        """It must name the model's language or script."""
        own, named = find_language(self.language), lookup_language(target)
        if named != own and target.strip().lower() not in (own.script.lower(), BRAHMIC.get(own.script)):
            raise XlmindicError(
                f"The romanisation is of {own.name}, and not '{target}'. Give --to {own.code}."
            )

    @property
    def description(self) -> str:
        facts = self.facts
        source = "made by rule, as there was no lexicon" if facts["by_rule"] else "from the lexicon"
        english = f" It knows {len(self.english):,} English words." if self.english else ""
        return (
            f"The romanisation of {find_language(self.language).name} was fitted on {facts['tokens']:,} "
            f"tokens, {facts['words']:,} different words, and {facts['spellings']:,} spellings {source}."
            f"{english}"
        )

    def _files(self) -> dict[str, bytes]:
        arrays = {
            f"{name}.{part}": np.atleast_1d(array)
            for name, own in (self.automata._asdict() | {"channel": self.channel}).items()
            for part, array in own._asdict().items()
        }
        words = json.dumps({"words": self.words, "english": self.english}, ensure_ascii=False)
        return {_ARRAYS: safetensors.numpy.save(arrays), _WORDS: words.encode()}

    @functools.cached_property
    def identity(self) -> str:
        return fingerprint([self.language, self.units, self.weights, *map(checksum, self._files().values())])

    def save(self, folder: AnyPath) -> None:
        self.record(folder).write_with(
            self._files(), language=self.language, facts=self.facts, weights=self.weights, units=self.units
        )

    @classmethod
    def load(cls, folder: AnyPath) -> "RomanisationModel":
        if not (record := cls.record(folder)).exists():
            raise XlmindicError(
                f"{folder} holds no romanisation. Give the --out of `xlmindic fit-romanisation`."
            )
        stored, arrays = record.read(), safetensors.numpy.load(record.read_file(_ARRAYS))

        def automaton(name: str) -> Automaton:
            start, *rest = (arrays[f"{name}.{part}"] for part in Automaton._fields)
            return Automaton(int(start[0]), *rest)

        return cls(
            language=stored["language"],
            units=list(map(tuple, stored["units"])),
            automata=Automata(*map(automaton, Automata._fields)),
            channel=Channel(*(arrays[f"channel.{part}"] for part in Channel._fields)),
            facts=stored["facts"],
            weights=stored["weights"],
            **json.loads(record.read_file(_WORDS)),
        )
