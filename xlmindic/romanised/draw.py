"""People's likely spellings of native text, drawn at random."""

import functools
import itertools
import random
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np

from xlmindic.core.languages import find_language
from xlmindic.romanised.model import RomanisationModel
from xlmindic.romanised.rules import Rules, in_ascii
from xlmindic.romanised.search import Beam, Transducer, transduce
from xlmindic.romanised.words import TOKEN, is_native
from xlmindic.text.scripts import is_written_in

_BEAM = Beam(24, 7.0, 0.0)
_MOST_REMEMBERED = 200_000

Spell = Callable[[str], str]


class Speller:
    """Draws from a fitted model, or with none by rule."""

    def __init__(self, language: str, model: RomanisationModel | None = None):
        self._language = find_language(language)
        self._transducer = model and Transducer.of(model.automata.pairs, model.units)
        self._characters = {character for character, _ in model.units} if model else set()
        self._spellings = functools.lru_cache(_MOST_REMEMBERED)(self._search)

    @functools.cached_property
    def _rules(self) -> Rules:
        return Rules(self._language)

    def _search(self, word: str) -> tuple[Sequence[str], list[float]]:
        """Its likeliest spellings, with their running total of weight."""
        word = "".join(
            each for each in word if each in self._characters or unicodedata.category(each) != "Cf"
        )
        if not (self._transducer and self._characters.issuperset(word)):
            return [], []
        found = transduce(self._transducer, self._transducer.pairs, [word], _BEAM)
        are_spelt = np.array(list(map(bool, found.outputs)), bool)
        weights = np.exp(found.scores - found.scores[:1])[are_spelt]
        return list(itertools.compress(found.outputs, are_spelt)), weights.cumsum().tolist()

    def _word(self, word: str, chance: random.Random) -> str:
        spellings, totals = self._spellings(unicodedata.normalize("NFC", word))
        return (
            chance.choices(spellings, cum_weights=totals)[0] if spellings else self._rules.spell(word, chance)
        )

    def typist(self, seed: str, share: float = 1.0) -> Spell:
        """One who romanises this share of the words, and spells a word alike wherever it stands.

        Each word gives one word, and every space stays.
        """

        @functools.cache
        def spell(token: str) -> str:
            chance = random.Random(f"{seed} {token}")
            if token.isascii() or chance.random() >= share:
                return token
            if is_native(token):
                return (is_written_in(token, self._language.script) and self._word(token, chance)) or token
            return "".join(in_ascii(token).split()) or token

        return lambda text: TOKEN.sub(lambda token: spell(token[0]), text)

    def romanise(self, text: str, seed: object = 0, share: float = 1.0) -> str:
        """The same text and seed give the same spellings."""
        return self.typist(f"{seed} {text}", share)(text)
