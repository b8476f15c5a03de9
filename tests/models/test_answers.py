import pytest

from xlmindic.models.answers import in_script_of
from xlmindic.text.pipeline import Pipeline
from xlmindic.tokenizer.base import SpecialIds

PIECES = ["<pad>", "<unk>", "[CLS]", "[SEP]", "[MASK]", "▁dēśa", "ōṁ", "ra", "▁देश"]


class Spelling:
    special, pieces, compiled = SpecialIds(0, 1, 2, 3, 4), PIECES, None

    def __init__(self, *schemes):
        self.pipeline = Pipeline(schemes)

    def word_starts(self):
        return [piece.startswith("▁") for piece in PIECES]


def answer(piece):
    return {
        "score": 1,
        "token": PIECES.index(piece),
        "token_str": piece.lstrip("▁"),
        "sequence": "as spelled",
    }


@pytest.mark.parametrize(
    ("scheme", "text", "piece", "token", "sequence"),
    [
        ("iso15919", "भारत १ [MASK] है। new Delhi", "▁dēśa", "देश", "भारत १ देश है। new Delhi"),
        ("iso15919", "[MASK]। ভারত", "▁dēśa", "দেশ", "দেশ। ভারত"),
        ("iso15919", "আৰু ভা [MASK]ত", "ra", "ৰ", "আৰু ভাৰত"),
        ("iso15919", "देश्[MASK] में", "ōṁ", "ओं", "देशों में"),
        ("iso15919", "भारत [MASK]", "<unk>", "<unk>", "भारत <unk>"),
        ("devanagari", "ভারত [MASK]", "▁देश", "দেশ", "ভারত দেশ"),
        ("iso15919", "India [MASK]", "▁dēśa", "dēśa", "as spelled"),
        ("natural", "भारत [MASK]", "ra", "ra", "as spelled"),
        ("normalise", "ভারত [MASK]", "▁देश", "देश", "as spelled"),
    ],
)
def test_an_answer_is_in_the_script_of_its_text(scheme, text, piece, token, sequence):
    [found] = in_script_of(text, [answer(piece)], Spelling(scheme))
    assert found == answer(piece) | {"token_str": token, "sequence": sequence}


def test_each_of_several_masks_is_filled_alone():
    found = in_script_of("[MASK] और [MASK]", [[answer("▁dēśa")]] * 2, Spelling("iso15919"))
    assert [own["sequence"] for [own] in found] == ["देश और [MASK]", "[MASK] और देश"]
