"""Trimmed, extended and replaced vocabularies of each type, against transformers."""

import dataclasses
import random
import types

import babel
import numpy as np
import pytest
import scipy.sparse
import tokenizers
import torch
import transformers
from tokenizers import decoders, models, pre_tokenizers, processors, trainers

from tests.hub.checkpoints import ENGLISH, HINDI, checkpoint
from xlmindic import XlmindicError
from xlmindic.config.adaptation import VocabularyConfig
from xlmindic.hub.export import write_model
from xlmindic.hub.load import load_encoder
from xlmindic.models.encode import encode
from xlmindic.models.pretrained import WORDS
from xlmindic.vocabulary.change import changed_tokenizer
from xlmindic.vocabulary.embeddings import _focus, changed_weights, new_pieces, sparsemax
from xlmindic.vocabulary.trim import _likeliest

RUSSIAN, ODIA = (list(babel.Locale(code).territories.values()) for code in ("ru", "or"))
NAMES = ["<s>", "<pad>", "</s>", "<unk>"]
CHANGES = {
    "trim": VocabularyConfig(trim=True, keep_per_script=20),
    "extend": VocabularyConfig(extend=300),
    "both": VocabularyConfig(trim=True, keep_per_script=0, extend=300),
    "replace": VocabularyConfig(replace=600),
}


def trained(kind):
    """With its mask last, as XLM-R has it."""
    options = {"vocab_size": 1500, "special_tokens": NAMES, "show_progress": False}
    if kind == "WordPiece":
        own, trainer = (
            tokenizers.Tokenizer(models.WordPiece(unk_token="<unk>")),
            trainers.WordPieceTrainer(**options),
        )
        own.pre_tokenizer, own.decoder = pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
    elif kind == "bytes":
        own = tokenizers.Tokenizer(models.BPE())
        trainer = trainers.BpeTrainer(**options, initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
        steps = [
            pre_tokenizers.Split(" ", "merged_with_next"),
            pre_tokenizers.ByteLevel(False, use_regex=False),
        ]
        own.pre_tokenizer, own.decoder = pre_tokenizers.Sequence(steps), decoders.ByteLevel()
    else:
        own = tokenizers.Tokenizer(models.Unigram() if kind == "Unigram" else models.BPE(unk_token="<unk>"))
        trainer = (
            trainers.UnigramTrainer(**options, unk_token="<unk>")
            if kind == "Unigram"
            else trainers.BpeTrainer(**options)
        )
        own.pre_tokenizer, own.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    own.train_from_iterator([*HINDI, *ENGLISH, *RUSSIAN], trainer)
    own.add_special_tokens(["<mask>"])
    own.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    if kind != "bytes":
        own.post_processor = processors.TemplateProcessing(
            "<s> $A </s>", "<s> $A </s> </s> $B </s>", [("<s>", 0), ("</s>", 2)]
        )
    return own


@pytest.fixture(scope="module", params=["Unigram", "WordPiece", "BPE", "bytes"])
def start(request, tmp_path_factory):
    own = trained(request.param)
    roles = dict(zip(("cls", "pad", "sep", "unk", "mask"), [*NAMES, "<mask>"], strict=True))
    config = {"tokenizer_class": "PreTrainedTokenizerFast"} | {
        f"{role}_token": name for role, name in roles.items()
    }
    files = {"tokenizer.json": own.to_str().encode(), "tokenizer_config.json": config}
    folder = checkpoint(
        tmp_path_factory.mktemp("start"),
        "roberta",
        files,
        vocab_size=own.get_vocab_size(),
        max_position_embeddings=130,
    )
    return load_encoder(folder, ["normalise"])


def changed(start, config, texts):
    tokenizer = changed_tokenizer(start, [(text, 1) for text in texts], config)
    weights, shape = (
        changed_weights(start, tokenizer, "mean", 0, None),
        dataclasses.replace(start.config, vocab_size=tokenizer.vocab_size),
    )
    return dataclasses.replace(start, tokenizer=tokenizer, config=shape, read_weights=lambda: weights)


def pieces(model, texts):
    return [[model.tokenizer.pieces[number] for number in ids] for ids in model.tokenizer.encode(texts)]


@pytest.mark.parametrize("change", CHANGES)
def test_transformers_gives_the_training_ids_and_the_same_states(start, change, tmp_path):
    model = changed(start, CHANGES[change], [*HINDI[:200], *ODIA[:200]])
    write_model(model, tmp_path)
    theirs, texts = (
        transformers.AutoTokenizer.from_pretrained(tmp_path),
        [*HINDI[::9], *ODIA[::5], *RUSSIAN[::20], "a 😀 b"],
    )
    assert theirs(texts).input_ids == [model.tokenizer.frame(ids)[0] for ids in model.tokenizer.encode(texts)]
    assert (
        theirs("<mask>").input_ids[1:-1] == [model.tokenizer.special.mask]
        and len(theirs) == model.config.vocab_size
    )
    with torch.no_grad():
        states = transformers.AutoModel.from_pretrained(tmp_path)(**theirs(ODIA[0], return_tensors="pt"))[0]
    np.testing.assert_allclose(encode(model, ODIA[:1]), states.mean(1), atol=1e-5)


def test_trimming_keeps_covered_text_and_makes_none_unknown(start):
    model, draw = changed(start, CHANGES["trim"], HINDI[:200]), random.Random(0)
    assert model.config.vocab_size < 0.8 * start.config.vocab_size
    assert pieces(model, HINDI[:200]) == pieces(start, HINDI[:200])
    np.testing.assert_array_equal(encode(model, HINDI[:8]), encode(start, HINDI[:8]))
    names = [*HINDI, *ENGLISH, *RUSSIAN]
    texts = [
        *names,
        *(
            draw.choice(names)[: draw.randrange(9)] + draw.choice(names)[draw.randrange(5) :]
            for _ in range(3000)
        ),
    ]
    kept = set(model.tokenizer.pieces)
    for old, new in zip(pieces(start, texts), pieces(model, texts), strict=True):
        assert "<unk>" in old or (new == old if kept.issuperset(old) else "<unk>" not in new)


def test_extending_adds_that_many_pieces_and_reads_a_new_script(start):
    model = changed(start, CHANGES["extend"], ODIA[::2] * 2)
    assert model.config.vocab_size == start.config.vocab_size + 300
    assert pieces(model, [*ENGLISH[:40], *RUSSIAN[:40]]) == pieces(start, [*ENGLISH[:40], *RUSSIAN[:40]])
    read = [piece for text in pieces(model, ODIA[1::2]) for piece in text]
    assert read.count("<unk>") < 0.02 * len(read) and len(read) < 0.8 * len("".join(ODIA[1::2]))
    assert changed(start, CHANGES["extend"], ODIA[::2] * 2).tokenizer.identity == model.tokenizer.identity


def test_a_new_piece_starts_as_the_mean_of_the_old_ones_that_spell_it(start):
    model = changed(start, VocabularyConfig(extend=50), ["इबेरिकास्तान"] * 5)
    [[new]], [old] = (each.tokenizer.encode(["इबेरिकास्तान"]) for each in (model, start))
    assert len(old) > 1 and new_pieces(start.tokenizer, model.tokenizer)[new]
    np.testing.assert_allclose(model.weights[WORDS][new], start.weights[WORDS][old].mean(0), atol=1e-6)


def test_a_replaced_vocabulary_has_its_size_or_is_refused(start):
    assert changed(start, CHANGES["replace"], ODIA * 2).config.vocab_size in (600, 601)  # the mask is apart
    with pytest.raises(XlmindicError, match=r"letters alone need vocabulary\.replace = \d+"):
        changed(start, VocabularyConfig(replace=20), ODIA)


def test_trimming_keeps_the_pieces_whose_embeddings_are_like_those_in_use():
    names, embeddings = list(map(str, range(1000))), np.random.default_rng(0).normal(size=(1000, 8))
    embeddings[::2, 0] += 6  # one language's
    model = types.SimpleNamespace(tokenizer=types.SimpleNamespace(pieces=names), weights={WORDS: embeddings})
    assert sum(int(piece) % 2 for piece in _likeliest(model, names, set(names[::8]), 450)) < 10


def test_focus_takes_the_old_piece_that_has_the_same_neighbours():
    counts = np.random.default_rng(0).poisson(30 * (np.random.default_rng(1).random((40, 40)) < 0.15))
    counts[39], counts[:, 39], counts[38], counts[:, 38] = counts[5], counts[:, 5], 0, 0
    mixing = _focus(np.arange(40) >= 38, scipy.sparse.csr_array(counts.astype(np.float32)), 0).toarray()
    assert mixing[39].argmax() == 5 and np.array_equal(mixing[:39], np.eye(40)[:39])
    np.testing.assert_allclose(mixing.sum(1), 1, atol=1e-5)
    np.testing.assert_allclose(sparsemax(np.array([1.0, 0.8, 0.1])), [0.6, 0.4, 0])
