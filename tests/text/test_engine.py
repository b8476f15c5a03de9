"""The compiled engine against the plainest reading of what its steps mean."""

import random
import re
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.text.hard_text import hard_words
from xlmindic import transliterate, transliterate_stream
from xlmindic.text.assembly import composition
from xlmindic.text.engine import compile_steps
from xlmindic.text.normaliser import normalise
from xlmindic.text.pipeline import Pipeline
from xlmindic.text.schemes import TABLES
from xlmindic.text.steps import Compose, DropBeside, InAddresses, Rewrite, Rule

INDIC = st.characters(min_codepoint=0x900, max_codepoint=0xDFF) | st.sampled_from("\u200c\u200d ्ंി്ੱ़ަ")
ANY_TEXT = st.text(INDIC | st.characters(exclude_categories=()), max_size=40)


def plainly(step, text):
    if isinstance(step, Compose):
        return unicodedata.normalize("NFC", text)
    if isinstance(step, DropBeside):

        def kept(run):
            return (
                ""
                if {text[run.start() - 1 : run.start()], text[run.end() : run.end() + 1]} & step.neighbours
                else run[0]
            )

        return re.sub(f"[{''.join(step.dropped)}]+", kept, text)
    if isinstance(step, InAddresses):
        address = r"[^\0- ]*(://|@|\.[a-z][a-z])[^\0- ]*"
        return re.sub(address, lambda word: word[0].translate(str.maketrans(step.letters)), text)
    output, at = "", 0
    while at < len(text):
        key = next(
            (
                text[at : at + n]
                for n in (4, 3, 2)
                if text[at : at + n] in step.letters and at + n <= len(text)
            ),
            text[at],
        )
        fitting = (rule.letters for rule in step.rules if key in rule.letters and fits(rule, text, at))
        output, at = output + next(fitting, step.letters).get(key, key), at + len(key)
    return output


def fits(rule, text, at):
    around = [*enumerate(rule.preceded_by, at - len(rule.preceded_by)), *enumerate(rule.followed_by, at + 1)]
    before, after = at - len(rule.preceded_by) - 1, at + len(rule.followed_by) + 1
    if (before >= 0 and text[before] in rule.not_preceded_by) or text[
        after : after + 1
    ] in rule.not_followed_by:
        return False
    return all(0 <= index < len(text) and text[index] in members for index, members in around)


@pytest.mark.parametrize("scheme", TABLES)
def test_schemes_do_what_their_steps_say(scheme):
    pipeline, words = Pipeline([scheme]), hard_words(scheme, 3000)
    expected = words
    for step in pipeline.steps():
        expected = [plainly(step, word) for word in expected]
    assert list(map(pipeline, words)) == expected
    assert pipeline(" ".join(words)) == " ".join(expected)  # across stretches and blocks
    assert [pipeline(normalise(word)) for word in words] == expected


def test_random_tables_do_what_they_say():
    draw = random.Random(0)

    def word(least, most):
        return "".join(draw.choices("abcd", k=draw.randint(least, most)))

    def sets():
        return tuple(frozenset(word(1, 3)) for _ in range(draw.randint(0, 2)))

    def outer():
        return frozenset(word(0, 1)), frozenset(word(0, 1))

    for _ in range(15):
        rules = tuple(
            Rule({word(1, 1): word(0, 6)}, sets(), sets(), *outer()) for _ in range(draw.randint(0, 4))
        )
        table = Rewrite({word(1, 3): word(0, 6) for _ in range(5)}, rules)
        text = " ".join(word(1, 9) for _ in range(300))
        assert compile_steps([table])(text) == plainly(table, text)


def test_composition_is_nfc():
    compose, data, draw = compile_steps([Compose()]), composition(), random.Random(0)
    everything = "".join(map(chr, range(0x110000)))
    wholes, marks = sorted(data.decompositions), sorted(data.combining_classes)
    groups = [
        [w for w in wholes if not "가" <= w <= "힣"],
        wholes,
        marks,
        sorted({c for p in data.pairs for c in p if c < "가"}),
    ]
    mixed = ["".join(draw.choice(draw.choice(groups)) for _ in range(4)) for _ in range(30_000)]
    for text in [everything, *data.decompositions.values(), *mixed]:
        assert compose(text) == unicodedata.normalize("NFC", text)


def test_a_word_of_a_million_characters():
    assert transliterate("ੴ" * 1_000_000) == "ikōaṁkāra" * 1_000_000
    assert transliterate("x" + "\u0301\u0316" * 500_000) == "x" + "\u0316" * 500_000 + "\u0301" * 500_000
    assert transliterate("\u200d" * 1_000_000 + "क") == "ka"


@settings(max_examples=300)
@given(
    ANY_TEXT,
    st.sampled_from(["iso15919", "iso9", "iso843", "iso11940", "cipher", "abjad", "natural"]),
)
def test_any_string_gives_nfc_that_a_second_pass_keeps(text, scheme):
    output = transliterate(text, scheme)
    assert unicodedata.is_normalized("NFC", output)
    assert transliterate(output, scheme) == output
    assert transliterate(unicodedata.normalize("NFD", text), scheme) == output
    assert re.findall(r"\s", output) == re.findall(r"\s", unicodedata.normalize("NFC", text))


@pytest.mark.parametrize("scheme", TABLES)
def test_a_second_pass_keeps_hard_words(scheme):
    output = transliterate(" ".join(hard_words(scheme, 5000, seed=1)), scheme)
    # A sign that these drop may have stood between two characters that the normaliser would join.
    expected = normalise(output) if scheme in ("ascii", "turkic", "arabic", "meetei") else output
    assert transliterate(output, scheme).split(" ") == expected.split(" ")


@given(st.lists(ANY_TEXT, max_size=6))
def test_a_stream_may_be_cut_anywhere(pieces):
    whole = "".join(pieces)
    assert (
        "".join(transliterate_stream(pieces)) == "".join(transliterate_stream(whole)) == transliterate(whole)
    )


def test_a_stream_gives_each_word_before_it_reads_on():
    pieces = iter(["भा", "रत क", "्षमा ", "never read"])
    stream = transliterate_stream(pieces)
    assert [next(stream), next(stream), next(pieces)] == ["bhārata ", "kṣamā ", "never read"]
