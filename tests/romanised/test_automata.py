import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xlmindic.romanised.alignment import align
from xlmindic.romanised.automata import END, code_points, kneser_ney, word_list
from xlmindic.romanised.channel import fit_channel, spelling_scores
from xlmindic.romanised.search import Beam, Transducer, sequence_scores, transduce

WORDS = st.lists(st.text("abc", min_size=1, max_size=6), min_size=1, max_size=20)
PAIRS = [("कम", "kam"), ("काम", "kaam"), ("काम", "kam"), ("मा", "ma"), ("का", "ka"), ("मक", "mak")] * 3


def next_chances(automaton, state, symbols):
    """By the definition of backing off."""
    arcs = slice(*automaton.firsts[state : state + 2])
    own = dict(zip(automaton.symbols[arcs], np.exp(automaton.scores[arcs]), strict=True))
    lower = next_chances(automaton, automaton.backoff_states[state], symbols) if state else {}
    return {s: own.get(s, np.exp(automaton.backoff_scores[state]) * lower.get(s, 1)) for s in symbols}


@settings(max_examples=25)
@given(WORDS, st.integers(2, 6))
def test_what_follows_any_history_sums_to_one(words, order):
    automaton = kneser_ney(code_points(words), order)
    symbols = [*np.unique(code_points(words)), ord("z")]  # and one that was never seen
    for state in range(len(automaton.backoff_states)):
        assert sum(next_chances(automaton, state, symbols).values()) == pytest.approx(1, abs=1e-4)


@settings(max_examples=25)
@given(WORDS)
def test_a_word_list_gives_its_words_their_shares_and_refuses_others(words):
    words = sorted(set(words))
    counts = np.arange(1.0, len(words) + 1)
    scores = sequence_scores(word_list(words, counts), code_points([*words, "abcabca"]))
    np.testing.assert_allclose(np.exp(scores), [*counts / counts.sum(), 0], atol=1e-5)


def test_an_alignment_spells_its_pair_and_one_that_cannot_be_made_is_counted():
    aligned = align(*zip(*PAIRS, ("क", "kakaka"), strict=True))
    sequences = np.split(aligned.sequences, np.flatnonzero(aligned.sequences == END) + 1)[:-1]
    spelt = [tuple(map("".join, zip(*(aligned.units[n] for n in own), strict=True))) for own in sequences]
    assert spelt == PAIRS and aligned.are_aligned.tolist() == [True] * len(PAIRS) + [False]


def test_a_wide_search_finds_what_trying_every_sequence_finds():
    aligned = align(*zip(*PAIRS, strict=True))
    pairs, best = kneser_ney(aligned.sequences, 3), {}
    for units in itertools.product(range(1, len(aligned.units)), repeat=3):
        word, spelling = map("".join, zip(*(aligned.units[n] for n in units), strict=True))
        if word == "काम":
            score = sequence_scores(pairs, np.array([*units, END], np.int32))[0]
            best[spelling] = max(score, best.get(spelling, -np.inf))
    found = transduce(Transducer.of(pairs, aligned.units), pairs, ["काम"], Beam(200, 99.0, 0.0))
    assert dict(zip(found.outputs, found.scores, strict=True)) == pytest.approx(best, abs=1e-4)
    np.testing.assert_allclose(sequence_scores(pairs, found.units), found.scores, atol=1e-4)


def test_the_channel_learns_from_the_character_after():
    units = [("", ""), ("a", "x"), ("a", "y"), ("b", "b"), ("c", "c")]
    channel = fit_channel(units, np.array([1, 3, END, 2, 4, END] * 200, np.int32))
    chances = np.exp(spelling_scores(channel, np.array([1, 3, END, 2, 3, END, 2, 4, END], np.int32)))
    assert chances[0] + chances[1] == pytest.approx(1, abs=1e-4) and min(chances[[0, 2]]) > 0.95
