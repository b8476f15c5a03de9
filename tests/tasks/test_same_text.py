"""Every arm reads the same part of each text."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tiny import HashTokenizer, tiny_config
from xlmindic.config.evaluation import TaskConfig
from xlmindic.models.sentence import SentenceConfig
from xlmindic.tasks.kinds import kind_named
from xlmindic.tasks.room import Reader
from xlmindic.tasks.same_text import SameText
from xlmindic.tasks.task import Example, Task

TEXTS = st.lists(st.text("abक", min_size=1, max_size=4), min_size=1, max_size=30).map(" ".join)


class LongerSpelling(HashTokenizer):
    def encode(self, texts):
        return super().encode([text.replace("क", "kaa") for text in texts])


READERS = [Reader(HashTokenizer(), 64), Reader(LongerSpelling(208), 64)]


def cut(kind, example, max_length=20, readers=READERS):
    task = Task("t", kind_named(kind), TaskConfig(), {"hi": {"test": [example]}})
    read = SameText(lambda: readers)(task, max_length)
    [shortened] = read.splits["hi"]["test"]
    assert read.truncated("test", "hi", [False]) == (shortened != example)
    return shortened


def is_truncated(kind, example):
    return any(kind_named(kind)(each.tokenizer, 20, []).encode([example])[0].truncated for each in READERS)


@settings(max_examples=60)
@given(st.sampled_from(["classification", "pairs", "multiple_choice"]), TEXTS, TEXTS)
def test_no_arm_has_more_to_cut_and_a_text_that_all_can_read_is_whole(kind, first, second):
    parts = {"classification": (), "pairs": (second,), "multiple_choice": ("a", "कक")}[kind]
    example = Example(first, ("a",), parts)
    shortened = cut(kind, example)
    assert not is_truncated(kind, shortened)
    assert (shortened != example) == is_truncated(kind, example)
    assert first.startswith(shortened.text) and all(map(str.startswith, parts, shortened.parts))
    if kind == "classification" and shortened != example:
        one_more = " ".join(first.split()[: len(shortened.text.split()) + 1])
        assert is_truncated(kind, example._replace(text=one_more))


def test_a_cloze_keeps_the_words_round_its_blank_and_retrieval_cuts_both_sides():
    words = " ".join(f"{number}कक" for number in range(1, 10))
    cloze = cut("cloze", Example(f"{words} <MASK> {words}", ("a",), ("a", "b")))
    assert cloze.text == "8कक 9कक <MASK> 1कक 2कक"
    assert cut("retrieval", Example(words, (words,)), 8) == Example("1कक 2कक", ("1कक 2कक",))


def test_text_with_no_spaces_is_cut_too_and_a_smaller_model_sets_the_limit():
    assert cut("classification", Example("क" * 100, ("a",)), 64).text == "क" * 48
    readers = [READERS[0], READERS[0]._replace(max_length=5)]
    assert cut("classification", Example("a b c d", ("a",)), 64, readers).text == "a b c"


@pytest.mark.parametrize(("kind", "readers"), [("tagging", READERS), ("classification", READERS[1:] * 2)])
def test_windows_and_arms_that_read_alike_need_no_cut(kind, readers):
    example = Example("कक " * 99, ("a",))
    assert cut(kind, example, readers=readers) == example


def test_a_prompt_takes_its_room_from_the_text_of_every_arm():
    readers = [READERS[0], READERS[0]._replace(prompt="to ask ")]
    assert cut("classification", Example("a b c d e f", ("a",)), 8, readers).text == "a b c d"
    assert cut("retrieval", Example("a b c d e", ("a b",)), 8, readers) == Example("a b c d", ("a b",))


@pytest.mark.parametrize(
    ("kind", "settings", "expected"),
    [
        ("retrieval", {}, (16, "query: ")),
        ("retrieval", {"max_length": 32}, (64, "query: ")),
        ("retrieval", {"layer": 0}, (64, "")),
        ("classification", {}, (64, "query: ")),
        ("classification", {"pooling": "mean"}, (64, "")),
        ("pairs", {}, (64, "")),
    ],
)
def test_a_sentence_encoder_has_its_prompt_and_its_limit_only_where_they_are_used(kind, settings, expected):
    sentence = SentenceConfig("mean", 16, prompts=(("query", "query: "),), default_prompt="query")
    reader = kind_named(kind).reader(HashTokenizer(), tiny_config(sentence=sentence), TaskConfig(**settings))
    assert (reader.max_length, reader.prompt) == expected
