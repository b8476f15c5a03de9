"""The parts of a signal-only arm: the mixture of two forms, the pairs, and their loss."""

import dataclasses
import tempfile
from pathlib import Path

import jax
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import xlmindic
from tests.tiny import HashTokenizer, once, random_weights, tiny_config, torch_twin, write_shards
from xlmindic.config.corpus import TokenizerConfig
from xlmindic.config.training import PretrainConfig, SignalConfig
from xlmindic.core.mesh import make_mesh
from xlmindic.models.config import Compute
from xlmindic.models.families import model_skeleton
from xlmindic.pretrain.batches import PackedCorpus, Pairs, RowLayout, Rows, TransliteratedView
from xlmindic.pretrain.objective import contrastive_loss
from xlmindic.pretrain.program import Constants, Program
from xlmindic.study.builtin import read_names
from xlmindic.text.pipeline import Pipeline
from xlmindic.tokenizer.train import train_tokenizer

SPECIAL = HashTokenizer.special
LAYOUT = RowLayout(16, SPECIAL, paired=False)


@given(st.sampled_from([0, 0.1, 0.5, 0.9, 1]), st.integers(1, 4))
@settings(max_examples=12)
def test_the_probability_holds_for_documents_however_long_their_second_form_is(probability, stretch):
    # Document n opens with the token 10 + n as written, and 110 + n transliterated.
    forms = [[[start + n] + [5] * size for n in range(40)] for start, size in ((10, 6), (110, 6 * stretch))]
    with tempfile.TemporaryDirectory() as folder:
        first, second = (write_shards(Path(folder, str(n)), {"hi": form}) for n, form in enumerate(forms))
        packed = PackedCorpus(first, LAYOUT, np.ones(206, bool), 1, TransliteratedView(second, probability))
        counts = np.bincount(packed.training_rows(0, range(2000)).ids.ravel(), minlength=206)
        frequencies = packed.token_frequencies()
    written, transliterated = counts[10:50], counts[110:150]
    assert transliterated / (written + transliterated) == pytest.approx([probability] * 40, abs=0.04)
    assert (transliterated.any(), written.any()) == (probability > 0, probability < 1)
    assert packed.exposure(2000)["hi"].passes == pytest.approx((written + transliterated).mean(), abs=1)
    assert frequencies.sum() == pytest.approx(1)
    assert (frequencies[110] > 0, frequencies[10] > 0) == (probability > 0, probability < 1)


@pytest.mark.parametrize("length", [8, 24])
def test_a_pair_is_whole_words_of_the_corpus_and_their_transliteration(tmp_path, length):
    names = [name.texts["hi"] for name in read_names(["hi"])[::4]]
    texts = [" ".join(names[at : at + 1 + at % 9]) for at in range(0, len(names), 5)]
    romanised = Pipeline(["iso15919"])
    config = TokenizerConfig(vocab_size=400, character_coverage=1)
    tokenizer = train_tokenizer(once(texts), Pipeline(), config, tmp_path / "tokenizer", romanised)
    corpus = write_shards(tmp_path / "shards", {"hi": tokenizer.encode(texts)}, 400)
    packed = PackedCorpus(corpus, LAYOUT, tokenizer.word_starts(), 1)
    pairs = Pairs(packed, tokenizer, tokenizer.with_pipeline(romanised), length)
    rows = pairs.rows(0, range(200))
    assert ((rows.ids != SPECIAL.pad) == rows.documents).all()
    np.testing.assert_array_equal(pairs.rows(0, range(7, 9)).ids, rows.ids[7:9])
    assert not np.array_equal(pairs.rows(1, range(200)).ids, rows.ids)
    decoded = [[tokenizer.decode(half.tolist()) for half in row.reshape(2, -1)] for row in rows.ids]
    whole = Pipeline()(" " + " \n ".join(texts) + " ")
    # Only a word that is longer than the whole text may be cut.
    sentences = [pair for pair in decoded if " " in pair[0] or length == 24]
    assert len(sentences) > 10
    for written, transliterated in sentences:
        assert f" {written} " in whole
        assert transliterated == xlmindic.transliterate(written)


def random_rows(count, length, seed):
    random = np.random.default_rng(seed)
    documents = (np.arange(length) < random.integers(3, length + 1, (count, 1))).astype(np.int32)
    return Rows(random.integers(6, 206, (count, length), np.int32) * documents, documents)


def as_pairs(texts):
    return Rows(*(array.reshape(len(array) // 2, -1) for array in texts))


def test_the_contrastive_loss_is_that_of_torch():
    config, texts = tiny_config(), random_rows(12, 10, 0)
    weights = random_weights(config, std=0.3)
    model = model_skeleton(config, Compute())
    loss, metrics = jax.jit(lambda w: contrastive_loss(model.bind(w), as_pairs(texts), 0.5))(weights)

    ids, mask = (torch.tensor(array).long() for array in texts)
    states = torch_twin(config, weights, "AutoModelForPreTraining").albert(ids, mask).last_hidden_state
    vectors = (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
    logits = (torch.cosine_similarity(vectors[:, None], vectors, dim=-1) / 0.1).fill_diagonal_(-torch.inf)
    partners = torch.arange(12).reshape(6, 2).flip(1).ravel()
    expected = torch.nn.functional.cross_entropy(logits, partners).item()
    assert (metrics["pair_loss"], loss) == pytest.approx((expected, expected / 2), rel=1e-4)
    assert metrics["pair_accuracy"] == pytest.approx((logits.argmax(1) == partners).float().mean().item())


@pytest.mark.slow
def test_devices_and_microbatches_do_not_change_the_step():
    config, signal = (
        tiny_config("rembert", layers=1),
        SignalConfig(contrastive_weight=1, pairs=8, pair_length=8),
    )
    plain = PretrainConfig(steps=10, batch_size=16, sequence_length=16)

    def step(devices, settings):
        program = Program(config, settings, SPECIAL, make_mesh(jax.devices()[:devices]), signal)
        arguments = Constants(np.int32(0), np.ones(206, bool)), np.zeros(devices, np.int32)
        state, pairs = program.start(random_weights(config)), as_pairs(random_rows(16, 8, 2))
        return jax.tree.map(float, program.step(state, random_rows(16, 16, 1), *arguments, pairs)[1])

    one = step(1, plain)
    assert one["loss"] == pytest.approx(one["mlm_loss"] + one["pair_loss"])
    assert step(8, dataclasses.replace(plain, microbatches=2)) == pytest.approx(one, rel=1e-4)
