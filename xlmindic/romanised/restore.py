"""Native script from typed text: each word's candidates, and the likeliest line of them."""

import collections
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import regex

from xlmindic.core.errors import XlmindicError
from xlmindic.core.languages import find_language
from xlmindic.romanised.automata import END, code_points
from xlmindic.romanised.channel import spelling_scores
from xlmindic.romanised.model import EnglishWeights, RomanisationModel, Weights
from xlmindic.romanised.rules import in_ascii
from xlmindic.romanised.search import Beam, Found, Transducer, best_path, sequence_scores, transduce
from xlmindic.romanised.words import counted_form, is_typed, tokens, typed_form

_KNOWN, _ANY = Beam(12, 11.0, 0.4), Beam(8, 7.0, 0.0)  # for the words of the list, and for all others
_MARGIN = 6.0  # under the best candidate's score. No context lifts one from further down
_MOST_REMEMBERED, _CHARACTERS_AT_ONCE = 50_000, 100_000
_ENGLISH = -1  # in place of a word's number
_UNSEEN_ENGLISH = 0.05
_SCRIPTS_MARK = regex.compile(r"(?=\p{P})\P{Script_Extensions=Common}")
_LETTER = regex.compile("[A-Za-z]")


class _Candidates(NamedTuple):
    words: list[str | None]  # None leaves the token as it is
    numbers: list[int]
    in_context: list[float]
    alone: list[float]


class _Language:
    """One model, with the candidates of the words that it has lately met."""

    def __init__(self, model: RomanisationModel, keep_english: bool):
        self._model, self._keep_english = model, keep_english
        self._transducer = Transducer.of(model.automata.pairs, [unit[::-1] for unit in model.units])
        self._numbers = dict(zip(model.words, itertools.count(1)))
        self._unknown = len(model.words) + 1
        self._log_counts = np.log1p([0, *model.words.values(), 0])
        self._in_context, self._alone = (Weights(*model.weights[name]) for name in ("in_context", "alone"))
        self._english = EnglishWeights(*model.weights["english"])
        self._english_total = sum(model.english.values())
        self._marks = collections.defaultdict(list)  # the script's own, such as the danda for a full stop
        for mark in filter(_SCRIPTS_MARK.fullmatch, model.words):
            self._marks[in_ascii(mark)].append(mark)
        self._remembered: dict[str, _Candidates] = {}

    def candidates(self, typed: set[str]) -> dict[str, _Candidates]:
        known = self._remembered if len(self._remembered) < _MOST_REMEMBERED else {}
        if new := list(typed - known.keys()):
            known.update(zip(new, self._search(list(map(typed_form, new))), strict=True))
        self._remembered = known
        return known

    def _search(self, forms: Sequence[str]) -> list[_Candidates]:
        found = self._proposals(forms)
        numbers = np.array([self._numbers.get(word, self._unknown) for word in found.outputs], int)
        features, are_near = self._features(found, numbers), np.zeros(len(numbers), bool)
        in_context, alone = (features @ each[:-1] for each in (self._in_context, self._alone))
        for scores in (in_context, alone):
            np.maximum.at(best := np.full(len(forms), -np.inf), found.owners, scores)
            are_near |= scores >= best[found.owners] - _MARGIN
        rows = zip(found.outputs, numbers.tolist(), in_context.tolist(), alone.tolist(), strict=True)
        by_form: list[list[tuple]] = [[] for _ in forms]
        for owner, row in zip(
            found.owners[are_near].tolist(), itertools.compress(rows, are_near), strict=True
        ):
            by_form[owner].append(row)
        for own, score in zip(by_form, self._as_english(forms), strict=True):
            if self._keep_english or not own:
                own.append((None, _ENGLISH, score, score))
        return [_Candidates(*map(list, zip(*own, strict=True))) for own in by_form]

    def _proposals(self, forms: Sequence[str]) -> Found:
        """Those of both searches, each once."""
        words = self._model.automata.word_list
        known, any_word = (transduce(self._transducer, words, forms, beam) for beam in (_KNOWN, _ANY))
        seen = set(zip(known.owners.tolist(), known.outputs, strict=True))
        pairs = zip(any_word.owners.tolist(), any_word.outputs, strict=True)
        are_new = np.array([pair not in seen for pair in pairs], bool)
        lengths = np.diff(np.flatnonzero(any_word.units == END), prepend=-1)
        return Found(
            np.r_[known.owners, any_word.owners[are_new]],
            [*known.outputs, *itertools.compress(any_word.outputs, are_new)],
            np.r_[known.scores, any_word.scores[are_new]],
            np.r_[known.units, any_word.units[np.repeat(are_new, lengths)]],
        )

    def _features(self, found: Found, numbers: np.ndarray) -> np.ndarray:
        """[candidates, features], in the order of `Weights`."""
        automata, spelt, is_unknown = (
            self._model.automata,
            code_points(found.outputs),
            numbers == self._unknown,
        )
        bias, letters = (
            sequence_scores(each, spelt) for each in (automata.lexicon_letters, automata.letters)
        )
        channel = spelling_scores(self._model.channel, found.units)
        counts = self._log_counts[numbers]
        return np.stack([found.scores, bias, letters, is_unknown, letters * is_unknown, counts, channel], 1)

    def _as_english(self, forms: Sequence[str]) -> list[float]:
        shares = np.array([self._model.english.get(form, 0) for form in forms]) / max(self._english_total, 1)
        spelt = sequence_scores(self._model.automata.english_letters, code_points(forms))
        log_p, weights = np.log(shares + _UNSEEN_ENGLISH * np.exp(spelt) + 1e-300), self._english
        lengths = np.array(list(map(len, forms)))
        return (weights.log_probability * log_p + weights.length * lengths + weights.bias).tolist()

    def _fixed(self, token: str, follows_typed: bool) -> _Candidates:
        others = self._marks.get(token, []) if follows_typed else []
        numbers = [self._numbers.get(each, self._unknown) for each in (counted_form(token), *others)]
        return _Candidates([None, *others], numbers, [0.0] * len(numbers), [0.0] * len(numbers))

    def best(self, line: Sequence[str], typed: dict[str, _Candidates]) -> tuple[list[str | None], float]:
        """For each of a line's tokens. `typed` has the candidates of those that are typed."""
        places = [
            typed.get(token) or self._fixed(token, before in typed)
            for before, token in itertools.pairwise(["", *line])
        ]
        is_alone = len(line) == 1
        firsts = np.cumsum([0, *(len(each.words) for each in places), 1])
        path, score = best_path(
            self._model.automata.bigrams,
            (self._alone if is_alone else self._in_context).bigrams,
            firsts,
            np.array([*itertools.chain.from_iterable(each.numbers for each in places), END]),
            np.array([*(s for each in places for s in (each.alone if is_alone else each.in_context)), 0]),
            _ENGLISH,
            self._english.switch,
        )
        words = [each.words[at] for each, at in zip(places, (path - firsts[:-1]).tolist(), strict=False)]
        for at in range(1, len(line)):  # a mark after an English word stays
            if line[at] not in typed and words[at - 1] is None:
                words[at] = None
        return words, score

    def spellings(self, token: str) -> list[tuple[str, float]]:
        own = self.candidates({token})[token]
        lines = np.array([[number, END] for number in own.numbers], np.int32).ravel()
        in_line = self._alone.bigrams * sequence_scores(self._model.automata.bigrams, lines)
        scores = own.alone + np.where(np.equal(own.numbers, _ENGLISH), self._english.switch, in_line)
        chances = np.exp(scores - np.logaddexp.reduce(scores))
        return [(own.words[at] or token, float(chances[at])) for at in np.argsort(-chances, kind="stable")]


class Restorer:
    """Of several models, the one that finds a line likeliest restores it."""

    def __init__(self, models: Sequence[RomanisationModel], keep_english: bool = False):
        for model in models:
            if keep_english and not model.english:
                raise XlmindicError(
                    f"The romanisation of {find_language(model.language).name} knows no English words to "
                    "keep. Fit it again with --english FILE, which is any English text."
                )
        self.models, self.keep_english = list(models), keep_english
        self._languages = [_Language(model, keep_english) for model in models]

    @property
    def identity(self) -> list[object]:
        return [self.keep_english, *(model.identity for model in self.models)]

    def restore(self, texts: Sequence[str], fewest_typed: float = 0) -> list[str]:
        """Every space and line end stays, so a text has the same words in the same places.

        A line is left as it is if a smaller share of its words than `fewest_typed` is typed.
        """
        lines = [text.splitlines(keepends=True) for text in texts]
        restored, batch, size = list[str](), list[str](), 0
        for line in itertools.chain.from_iterable(lines):
            batch.append(line)
            if (size := size + len(line)) >= _CHARACTERS_AT_ONCE:
                restored += self._restore_lines(batch, fewest_typed)
                batch, size = [], 0
        each = iter(restored + self._restore_lines(batch, fewest_typed))
        return ["".join(itertools.islice(each, len(own))) for own in lines]

    def _restore_lines(self, lines: Sequence[str], fewest_typed: float) -> list[str]:
        found = [list(tokens(line)) if _LETTER.search(line) else [] for line in lines]
        typed = set(filter(is_typed, {token[0] for own in found for token in own}))
        candidates = [language.candidates(typed) for language in self._languages]
        restored = list(lines)
        for at, own in enumerate(found):
            texts = [token[0] for token in own]
            count = sum(text in typed for text in texts)
            if not count or (
                fewest_typed and count < fewest_typed * sum(text[0].isalpha() for text in texts)
            ):
                continue
            tried = (each.best(texts, known) for each, known in zip(self._languages, candidates, strict=True))
            parts, done = [], 0
            for token, word in zip(own, max(tried, key=lambda each: each[1])[0], strict=True):
                if word:
                    parts += [lines[at][done : token.start()], word]
                    done = token.end()
            restored[at] = "".join([*parts, lines[at][done:]])
        return restored

    def spellings(self, word: str) -> list[tuple[str, float]]:
        """By the first model, with their probabilities. The likeliest is what `restore` gives."""
        return self._languages[0].spellings(word) if word and is_typed(word) else [(word, 1.0)]
