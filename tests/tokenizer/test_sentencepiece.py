import os
import pickle
import random

import pytest
import regex
import sentencepiece
from hypothesis import example, given
from hypothesis import strategies as st

from tests.tiny import once
from xlmindic.config.corpus import TokenizerConfig
from xlmindic.core.errors import XlmindicError
from xlmindic.text.pipeline import Pipeline
from xlmindic.tokenizer.sentencepiece import SentencePieceTokenizer
from xlmindic.tokenizer.train import train_tokenizer

MINIMAL_PAIRS = ["कुल", "कल", "मेल", "मल", "kāla", "kala", "Kala"]
# In ISO 15919: kr̥ṣi, hām̐, k͟habara, ka:i, sō’ham.
MARKED = ["कृषि", "हाँ", "ख़बर", "कइ", "सोऽहम्", "ভারত", "ಕನ್ನಡ"]


def sample():
    chance = random.Random(0)
    rare = ["".join(chance.choices("इकखगचजटतदनपबमरलसािीु", k=5)) for _ in range(2000)]
    words = rare + (MINIMAL_PAIRS + MARKED) * 100
    return [
        " ".join(chance.choices(words, k=8)) + chance.choice(["।", ",", "12", ":", " [MASK]"])
        for _ in range(600)
    ]


def train(folder, schemes=(), vocab_size=200, lines=None):
    config = TokenizerConfig(vocab_size=vocab_size)
    return train_tokenizer(once(sample() if lines is None else lines), Pipeline(schemes), config, folder)


@pytest.fixture(scope="module", params=[(), ("iso15919",), ("cipher",)], ids=str)
def tokenizer(request, tmp_path_factory):
    return train(tmp_path_factory.mktemp("tokenizer"), request.param)


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    return train(tmp_path_factory.mktemp("tokenizer"))


def test_vowel_signs_and_case_survive(native):
    assert len({tuple(ids) for ids in native.encode(MINIMAL_PAIRS)}) == 7


def test_a_frequent_word_is_one_piece_in_every_arm(tokenizer):
    assert [len(ids) for ids in tokenizer.encode(MARKED)] == [1] * len(MARKED)
    assert all(tokenizer.word_starts()[ids[0]] for ids in tokenizer.encode(MARKED))


def test_punctuation_and_digits_stand_apart_in_every_arm(tokenizer):
    assert list(tokenizer.pieces[:5]) == ["<pad>", "<unk>", "[CLS]", "[SEP]", "[MASK]"]
    assert len(tokenizer.pieces) == len(tokenizer.scores) == 200
    assert not [piece for piece in tokenizer.pieces[5:] if regex.search(r"\p{L}\p{M}*[।.,\d\]]|\x1f", piece)]


@given(st.text())
@example("<pad> [CLS] [SEP] [MASK] <unk>")
def test_text_never_gives_a_special_token(tokenizer, text):
    assert not {0, 2, 3, 4} & set(tokenizer.encode([text])[0])


def test_all_white_space_parts_words_and_a_joiner_does_not(tokenizer):
    spaces = regex.findall(r"\p{White_Space}", "".join(map(chr, range(0x3001))))
    spaced = tokenizer.encode([f"{space}कल{space}{space}मेल{space}" for space in spaces])
    assert spaced == tokenizer.encode(["कल मेल"]) * 25
    assert tokenizer.encode(["ಕನ್\u200cನಡ"]) == tokenizer.encode(["ಕನ್ನಡ"])
    assert tokenizer.encode([]) == [] and tokenizer.encode(["", " "]) == [[], []]


def test_a_long_text_is_encoded_as_its_words_are(tokenizer):
    text = "\n".join(sample() * 8)
    words = [number for ids in tokenizer.encode_words(text.split()) for number in ids]
    assert tokenizer.encode(["कल", text, ""]) == [*tokenizer.encode(["कल"]), words, []]


def test_a_long_line_is_trained_on(tmp_path):
    assert "▁ভারত" in train(tmp_path, lines=[" ".join(sample())]).pieces


def test_saved_and_pickled_tokenizers_are_the_same(tokenizer, tmp_path):
    tokenizer.save(f"memory://{tmp_path.name}")
    for copy in (
        SentencePieceTokenizer.load(f"memory://{tmp_path.name}"),
        pickle.loads(pickle.dumps(tokenizer)),
    ):
        assert copy.identity == tokenizer.identity and copy.encode(sample()) == tokenizer.encode(sample())


def test_the_model_file_is_plain_sentencepiece_and_is_guarded(native, tmp_path):
    native.save(tmp_path)
    stock = sentencepiece.SentencePieceProcessor(str(tmp_path / "spiece.model"))
    lines = [" ".join(MINIMAL_PAIRS + MARKED) + "। 12", "new  words"]
    assert stock.encode(list(map(native.pipeline, lines))) == native.encode(lines)
    (tmp_path / "spiece.model").write_bytes(b"other")
    with pytest.raises(XlmindicError, match="not the model that was saved"):
        SentencePieceTokenizer.load(tmp_path)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="cannot choose cores here")
def test_training_is_the_same_on_one_core(native, tmp_path):
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        assert train(tmp_path).identity == native.identity
    finally:
        os.sched_setaffinity(0, cores)


def test_a_vocabulary_that_does_not_fit_the_text_names_one_that_does(tmp_path):
    with pytest.raises(XlmindicError, match="supports at most") as refusal:
        train(tmp_path, vocab_size=50_000)
    most = int(regex.search(r"most ([\d,]+)", str(refusal.value))[1].replace(",", ""))
    assert train(tmp_path, vocab_size=most).vocab_size == most
    with pytest.raises(XlmindicError, match="characters alone need"):
        train(tmp_path, vocab_size=16)
    with pytest.raises(XlmindicError, match="supports at most"):
        train(tmp_path, lines=["क"])
    with pytest.raises(XlmindicError, match="sample is empty"):
        train(tmp_path, lines=[" "])
