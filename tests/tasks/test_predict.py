"""`predict` against transformers on the export."""

import dataclasses

import babel
import numpy as np
import pytest
import torch
import transformers

from tests.tiny import once, random_weights, tiny_pretrained
from xlmindic.config.corpus import TokenizerConfig
from xlmindic.core.errors import XlmindicError
from xlmindic.hub.export import write_model
from xlmindic.hub.load import Head
from xlmindic.tasks.finetune import predict
from xlmindic.tasks.kinds import kind_named
from xlmindic.text.pipeline import Pipeline
from xlmindic.tokenizer.train import train_tokenizer

NAMES = [name for code in ("hi", "bn") for name in babel.Locale(code).territories.values()]
TEXTS = [" ".join(NAMES[first : first + 1 + first % 3]) for first in range(0, len(NAMES), 25)]
LABELS = ("B-LOC", "I-LOC", "O")


@pytest.fixture(scope="module")
def tokenizer():
    config = TokenizerConfig(vocab_size=600, character_coverage=1)
    return train_tokenizer(once(NAMES), Pipeline(["iso15919"]), config, "memory://predict-tokenizer")


@pytest.fixture
def tuned(tokenizer, tmp_path):
    """`predict` for a model that is exported to `tmp_path`. `std` is one at which its answers vary."""

    def make(name, labels=LABELS, max_length=64, std=0.4):
        kind, base, draw = kind_named(name), tiny_pretrained("albert", tokenizer), np.random.default_rng(0)
        weights = {k: v for k, v in random_weights(base.config, std=std).items() if k.startswith("encoder.")}
        layers = {"pooler": (32, 32)} if kind.pools else {}
        for layer, shape in (layers | {"classifier": (32, kind.output_count(len(labels)))}).items():
            weights[f"{layer}.kernel"] = draw.standard_normal(shape, np.float32)
            weights[f"{layer}.bias"] = draw.standard_normal(shape[1], np.float32)
        model = dataclasses.replace(base, read_weights=lambda: weights)
        write_model(model, tmp_path, Head(kind.transformers_class, kind.pipeline, labels, 0.1, max_length))
        return lambda inputs: predict(model, kind, labels, max_length, inputs)

    return make


def test_classification_is_the_pipelines_and_counts_what_it_cuts(tuned, tmp_path, capsys):
    texts = [*TEXTS, "", " ".join(NAMES[:60])]
    ours = tuned("classification", max_length=60)(iter(texts))
    assert f"1 of {len(texts)} input(s) are cut to 60 tokens" in capsys.readouterr().err
    theirs = transformers.pipeline("text-classification", str(tmp_path))(texts, truncation=True)
    assert ours == [each["label"] for each in theirs]
    assert len(set(ours)) > 1


def test_tagging_is_the_pipelines_at_each_words_first_piece(tuned, tmp_path):
    tag = tuned("tagging", std=0.1)
    pipeline = transformers.pipeline("token-classification", str(tmp_path), ignore_labels=[])
    theirs = [[piece["entity"] for piece in each if piece["word"][0] == "▁"] for each in pipeline(TEXTS)]
    assert tag([*TEXTS, "", *map(str.split, TEXTS)]) == [*theirs, [], *theirs]
    assert {label for tags in theirs for label in tags} == set(LABELS)
    assert [len(tags) for tags in tag([NAMES[:200], ()])] == [200, 0]


def test_multiple_choice_is_that_of_transformers_class(tuned, tmp_path):
    questions = [(text, NAMES[n * 5 : n * 5 + 2 + n % 3]) for n, text in enumerate(TEXTS)]
    ours = tuned("multiple_choice", labels=())(questions)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    peer, places = transformers.AutoModelForMultipleChoice.from_pretrained(tmp_path), []
    for text, options in questions:
        pairs = tokenizer([text] * len(options), options, padding=True, return_tensors="pt")
        with torch.no_grad():
            places.append(peer(**{name: array[None] for name, array in pairs.items()}).logits.argmax().item())
    assert ours == [options[place] for (_, options), place in zip(questions, places, strict=True)]
    assert len(set(places)) > 1


def test_no_inputs_have_no_answers():
    assert predict(tiny_pretrained(), kind_named("tagging"), LABELS, 64, []) == []


@pytest.mark.parametrize(
    ("kind", "inputs", "message"),
    [
        ("classification", "one text", "a list of inputs"),
        ("classification", None, "a list of inputs"),
        ("classification", ["a", float("nan")], "input 1, nan: it is not a text"),
        ("tagging", [["a", 1]], "input 0.*not a sentence"),
        ("multiple_choice", ["ab"], "two or more options"),
        ("multiple_choice", [("a", "bc")], "two or more options"),
        ("multiple_choice", [("a", ["b"])], "two or more options"),
        ("cloze", ["a <MASK>"], "fill_mask"),
        ("classification", ["a"], "tiny has no classification head"),
    ],
)
def test_what_cannot_be_answered_says_why(kind, inputs, message):
    with pytest.raises(XlmindicError, match=message):
        predict(tiny_pretrained(), kind_named(kind), LABELS, 64, inputs)
