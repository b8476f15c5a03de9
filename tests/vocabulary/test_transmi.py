import json

import numpy as np
import pytest
import tokenizers
import transformers

from tests.tiny import HashTokenizer, tiny_pretrained
from xlmindic.core.errors import XlmindicError
from xlmindic.hub.load import load_encoder
from xlmindic.hub.tokenizers import HubTokenizer
from xlmindic.text.pipeline import Pipeline
from xlmindic.vocabulary.transmi import adapt

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
WORDS = "encoder.embeddings.words"


def encoder(model, pre_tokenizer=None):
    backend = tokenizers.Tokenizer(model)
    backend.pre_tokenizer = pre_tokenizer or tokenizers.pre_tokenizers.Metaspace()
    backend.add_special_tokens([*SPECIAL, "<भारत>"])  # the last lies past the model's own vocabulary
    return tiny_pretrained("rembert", HubTokenizer(backend, HashTokenizer.special, Pipeline(["iso15919"])))


@pytest.mark.parametrize(
    ("merge", "sources", "score"), [("max", [6], -2), ("min", [5], -4), ("average", [5, 6], -3)]
)
def test_a_piece_with_two_sources_takes_its_score_and_weights_as_told(merge, sources, score):
    pieces = [("▁ভারত", -4.0), ("▁भारत", -2.0), ("▁नाम", -5.0), ("▁nāma", -9.0), ("्", -1.0), ("▁", -1.0)]
    old = encoder(tokenizers.models.Unigram([(name, 0.0) for name in SPECIAL] + pieces, 1))
    new, size = adapt(old, merge), old.config.vocab_size
    assert new.tokenizer.pieces[:size] == old.tokenizer.pieces
    ((bharat,), (name,)) = new.tokenizer.encode(["ભારત", "नाम"])
    assert (new.tokenizer.pieces[bharat], name) == ("▁bhārata", 8)
    scores = dict(json.loads(new.tokenizer.backend.to_str())["model"]["vocab"])
    assert (scores["▁bhārata"], scores["▁nāma"]) == (score, -9)
    assert new.tokenizer.backend.token_to_id("<भारत>") == size - 1
    for key in (WORDS, "mlm.decoder", "mlm.bias"):
        assert len(new.weights[key]) == new.config.vocab_size == new.tokenizer.vocab_size
        np.testing.assert_array_equal(new.weights[key][:size], old.weights[key])
        np.testing.assert_allclose(new.weights[key][bharat], old.weights[key][sources].mean(0))


def test_wordpiece_keeps_its_marks_and_loses_no_word_for_want_of_a_letter():
    pieces = [*SPECIAL, "क", "##ृ", "##पा", "##পা", "kr"]
    model = tokenizers.models.WordPiece({piece: n for n, piece in enumerate(pieces)}, unk_token="[UNK]")
    old = encoder(model, tokenizers.pre_tokenizers.BertPreTokenizer())
    new = adapt(old, "max")
    (ids,) = new.tokenizer.encode(["कृपा"])
    assert [new.tokenizer.pieces[number] for number in ids] == ["kr", "##\u0325", "##pā"]
    np.testing.assert_array_equal(new.weights[WORDS][ids], old.weights[WORDS][[9, 6, 7]])


def test_other_tokenizers_are_refused():
    with pytest.raises(XlmindicError, match="is BPE"):
        adapt(encoder(tokenizers.models.BPE()), "max")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["google-bert/bert-base-multilingual-cased", "FacebookAI/xlm-roberta-base"])
def test_real_vocabularies_read_transliterated_text_better_once_adapted(name):
    try:
        transformers.AutoConfig.from_pretrained(name)
    except OSError:
        pytest.skip(f"{name} cannot be downloaded")
    old = load_encoder(name, ["iso15919"])
    new = adapt(old, "max")
    texts = ["भारत एक विशाल देश है, जहाँ बहुत सी भाषाएँ बोली जाती हैं।", "আমি বাংলায় গান গাই", "Доброе утро, world"]
    before, after = old.tokenizer.encode(texts), new.tokenizer.encode(texts)
    assert len(after[0] + after[1]) < 0.75 * len(before[0] + before[1])
    assert new.tokenizer.special.unk not in after[0] + after[1]
    assert after[2] == before[2]
    assert new.tokenizer.backend.token_to_id(old.tokenizer.pieces[old.tokenizer.special.mask]) == (
        old.tokenizer.special.mask
    )
    ((source,),) = old.tokenizer.with_pipeline(Pipeline()).encode(["भारत"])
    assert new.weights[WORDS].shape == (new.tokenizer.vocab_size, 768)
    assert any(np.array_equal(new.weights[WORDS][number], old.weights[WORDS][source]) for number in after[0])
