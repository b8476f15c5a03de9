"""Fit a romanisation on native text and, where there is one, a lexicon."""

import array
import collections
import functools
import random
from collections.abc import Sequence

import numpy as np

from xlmindic.core import progress
from xlmindic.core.errors import XlmindicError
from xlmindic.core.languages import Language, find_language
from xlmindic.corpus.lines import read_lines
from xlmindic.romanised.alignment import align
from xlmindic.romanised.automata import END, code_points, kneser_ney, word_list
from xlmindic.romanised.channel import fit_channel
from xlmindic.romanised.lexicon import read_lexicon
from xlmindic.romanised.model import Automata, RomanisationModel
from xlmindic.romanised.rules import Rules
from xlmindic.romanised.words import counted_form, is_native, is_typed, tokens, typed_form
from xlmindic.text.scripts import is_written_in

MOST_TOKENS, MOST_PAIRS = 20_000_000, 250_000  # past these, memory grows and accuracy hardly does
_FEWEST_WORDS = 100  # distinct, in a corpus and in a lexicon
_ORDER = 6
_WORDS_BY_RULE, _SPELLINGS_BY_RULE = 30_000, 4


def fit_romanisation(
    language: Language, corpus: Sequence[str], lexicons: Sequence[str] = (), english: Sequence[str] = ()
) -> RomanisationModel:
    """Each path of `corpus` and `english` is read as a study's corpus is."""
    if language.script == "Latn":
        raise XlmindicError(f"{language.code} is in Latin letters. Name it in its own script, such as hi.")
    pairs = sorted({pair for path in lexicons for pair in read_lexicon(path, language)})
    rules = None if lexicons else Rules(language)
    stream, counts = _read_words(corpus, language)
    native = [word for word in counts if is_native(word) and is_written_in(word, language.script)]
    _check_size(len(native), corpus, language)
    aligned = align(
        *zip(*(pairs := _by_rule(rules, native, counts) if rules else _sample(pairs)), strict=True)
    )
    known = [word for (word, _), is_aligned in zip(pairs, aligned.are_aligned, strict=True) if is_aligned]
    _check_size(len(set(known)), lexicons or corpus, language)
    if not rules and len(known) < len(pairs):
        progress.say(
            f"Left out {len(pairs) - len(known):,} of {len(pairs):,} pairs whose letters do not align."
        )
    if not rules and len(set(known).intersection(native)) < len(set(known)) / 100:
        raise XlmindicError(
            f"{lexicons[0]} has hardly a word of the corpus. Check that both are {language.name}."
        )
    native += sorted(set(known) - counts.keys())
    counts |= {word: counts.get(word, 0) for word in native}
    english_counts = _english_words(english) if english else {}
    automata = Automata(
        pairs=kneser_ney(aligned.sequences, _ORDER),
        lexicon_letters=kneser_ney(code_points(known), _ORDER),
        letters=kneser_ney(code_points(native), _ORDER),
        word_list=word_list(native, np.array([counts[word] + 0.5 for word in native])),
        bigrams=kneser_ney(stream, 2),
        english_letters=kneser_ney(code_points(list(english_counts) or ["a"]), _ORDER - 1),
    )
    facts = {
        "tokens": sum(counts.values()),
        "words": len(native),
        "spellings": len(known),
        "by_rule": bool(rules),
    }
    channel = fit_channel(aligned.units, aligned.sequences)
    return RomanisationModel(language.code, aligned.units, automata, channel, counts, english_counts, facts)


def _check_size(words: int, paths: Sequence[str], language: Language) -> None:
    if words < _FEWEST_WORDS:
        raise XlmindicError(
            f"{', '.join(paths)}: only {words:,} different {language.name} words, and at least "
            f"{_FEWEST_WORDS} are needed. Check the language and the file."
        )


def _read_words(paths: Sequence[str], language: Language) -> tuple[np.ndarray, dict[str, int]]:
    """The tokens' numbers, with END after each line, and their counts in the order of those numbers."""
    numbers, stream = dict[str, int](), array.array("i")

    @functools.cache
    def number(token: str) -> int:
        return numbers.setdefault(counted_form(token), len(numbers) + 1)

    with progress.track(f"Counting {language.name} words", None, "tokens") as advance:
        for line in read_lines(paths, language):
            if len(stream) >= MOST_TOKENS:
                progress.say(f"Only the first {len(stream):,} tokens of the {language.name} text are read.")
                break
            if own := [number(token[0]) for token in tokens(line)]:
                stream.extend([*own, END])
                advance(len(own))
    sequences = np.array(stream, np.int32)
    return sequences, dict(zip(numbers, np.bincount(sequences)[1:].tolist(), strict=True))


def _english_words(paths: Sequence[str]) -> dict[str, int]:
    counts, english = collections.Counter[str](), find_language("en")
    for token, count in _read_words(paths, english)[1].items():
        if is_typed(token):
            counts[typed_form(token)] += count
    _check_size(len(counts), paths, english)
    return dict(counts)


def _sample(pairs: list[tuple[str, str]]) -> list[tuple[str, str]]:
    if len(pairs) <= MOST_PAIRS:
        return pairs
    progress.say(f"A random {MOST_PAIRS:,} of the lexicon's {len(pairs):,} pairs are used.")
    return random.Random(0).sample(pairs, MOST_PAIRS)


def _by_rule(rules: Rules, words: Sequence[str], counts: dict[str, int]) -> list[tuple[str, str]]:
    chance, commonest = random.Random(0), sorted(words, key=lambda word: -counts[word])[:_WORDS_BY_RULE]
    drawn = [(word, rules.spell(word, chance)) for word in commonest for _ in range(_SPELLINGS_BY_RULE)]
    return [(word, typed_form(spelling)) for word, spelling in drawn if spelling]
