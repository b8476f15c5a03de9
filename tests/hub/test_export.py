import dataclasses
import functools
import json
import re
import subprocess
import sys

import babel
import huggingface_hub
import jax
import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers

from tests.tiny import once, pad_inputs, tiny_pretrained
from xlmindic.config.corpus import TokenizerConfig
from xlmindic.core.errors import XlmindicError
from xlmindic.hub.card import Facts, write_card
from xlmindic.hub.export import verify, write_model
from xlmindic.hub.load import Head, load_encoder, load_head
from xlmindic.hub.tokenizers import HubTokenizer, pipeline_in_front
from xlmindic.models.config import Compute
from xlmindic.models.encode import encode, fill_mask
from xlmindic.models.families import model_skeleton
from xlmindic.text.pipeline import Pipeline
from xlmindic.tokenizer.sentencepiece import SentencePieceTokenizer
from xlmindic.tokenizer.train import train_tokenizer

LINES = {code: list(babel.Locale(code).territories.values()) for code in ("hi", "bn", "ml", "ta", "en")}
HELD_OUT = {code: lines[:20] for code, lines in LINES.items()}
TEXTS = ["भारत एक देश है।", "ভারত একটি দেশ", "ഇന്ത്യ ഒരു രാജ്യമാണ്"]


@functools.cache
def tokenizer(*schemes):
    lines = [*sum(LINES.values(), TEXTS), "कुल कल मेल मल kāla kala Kala [SEP] <unk>."]
    config = TokenizerConfig(vocab_size=500, character_coverage=1)
    return train_tokenizer(once(lines), Pipeline(schemes), config, "memory://export-tokenizer")


def export(model, folder, head=None, facts=None):
    write_model(model, folder, head)
    (folder / "README.md").write_text(
        write_card(model, head, facts or Facts("tiny", ["hi", "bn"]), str(folder))
    )
    return folder


def example(folder):
    return re.search(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[1]


def run_example(folder):
    names = {}
    exec(example(folder), names)
    return names["result"]


def our_inputs(model, texts):
    framed = list(map(model.tokenizer.frame, model.tokenizer.encode(texts)))
    return pad_inputs(framed, max(len(ids) for ids, _ in framed), model.config)


def their_logits(auto_class, folder, texts):
    theirs, info = auto_class.from_pretrained(folder, output_loading_info=True)
    assert not info["missing_keys"]
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(texts, padding=True, return_tensors="pt")
    with torch.no_grad():
        return theirs(**inputs).logits.numpy()


@pytest.fixture(scope="module")
def uniscript(tmp_path_factory):
    model = tiny_pretrained("albert", tokenizer("iso15919"))
    return model, export(model, tmp_path_factory.mktemp("uniscript"))


@pytest.fixture(scope="module")
def stock(uniscript):
    return transformers.AutoTokenizer.from_pretrained(uniscript[1])


@pytest.mark.parametrize("family", ["albert", "rembert", "modernbert"])
def test_transformers_gives_our_logits_and_import_gives_our_weights(family, tmp_path):
    model = tiny_pretrained(family, tokenizer("iso15919"))
    export(model, tmp_path)
    module, inputs = model_skeleton(model.config, Compute()).bind(model.weights), our_inputs(model, TEXTS)
    ours, real = np.asarray(module.mlm_logits(module.encoder(inputs))), inputs.documents > 0
    theirs = their_logits(transformers.AutoModelForMaskedLM, tmp_path, TEXTS)
    np.testing.assert_allclose(theirs[real], ours[real], atol=1e-4)
    loaded = load_encoder(str(tmp_path))
    assert loaded.config == model.config
    assert {n: a.tobytes() for n, a in loaded.weights.items()} == {
        n: a.tobytes() for n, a in model.weights.items()
    }
    assert loaded.tokenizer.encode(TEXTS) == model.tokenizer.encode(TEXTS)
    assert transformers.AutoTokenizer.from_pretrained(tmp_path).pad_token_id == 0
    assert np.shape(transformers.pipeline("feature-extraction", model=str(tmp_path))("भारत"))[-1] == 32


@pytest.mark.slow
def test_it_fills_masks_and_fine_tunes_where_xlmindic_cannot_be_imported(uniscript):
    code = f"""
import json, sys
sys.modules["xlmindic"] = sys.modules["jax"] = sys.modules["sentencepiece"] = None
{example(uniscript[1])}
import torch, transformers
texts = ["भारत [MASK] है", "ভারত [MASK] হৈ", "ഭാരത [MASK] ഹൈ"]
filled = pipeline("fill-mask", model=name)(texts, top_k=1)
model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
inputs = transformers.AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt")
model(**inputs, labels=torch.tensor([0, 1, 0])).loss.backward()
assert model.albert.embeddings.word_embeddings.weight.grad.any()
print(json.dumps([best["sequence"] for [best] in filled]))
"""
    filled = json.loads(subprocess.check_output([sys.executable, "-c", code]).splitlines()[-1])
    assert len(filled) == 3 and len(set(filled)) == 1
    assert re.fullmatch("bhārata.+ hai", filled[0])


@pytest.mark.parametrize("schemes", [(), ("iso15919",), ("cipher",)], ids=str)
def test_the_ids_are_ours(schemes, tmp_path):
    ours = tokenizer(*schemes)
    write_model(tiny_pretrained("albert", ours), tmp_path)
    texts = [
        "",
        " ",
        "\u200dक",
        "  भारत\t\xa0\u3000देश\r\n",
        "a\x1fb\0c \u200b",
        "中文 👩\u200d💻",
        "[SEP] <unk> [CLS]x",
        "അവന്\u200d",
    ]
    assert load_encoder(str(tmp_path)).tokenizer.encode(texts) == ours.encode(texts)
    stock = transformers.AutoTokenizer.from_pretrained(tmp_path)
    words = stock("कुल कल मेल मल kāla kalā Kala".split(), add_special_tokens=False).input_ids  # noqa: SIM905
    assert len(set(map(tuple, words))) == 7
    pair = stock(*TEXTS[:2])
    assert (pair.input_ids, pair.token_type_ids) == ours.frame(*ours.encode(TEXTS[:2]))


def test_a_mask_stands_for_one_piece_and_changes_no_other(uniscript, stock):
    [ids] = uniscript[0].tokenizer.encode(["भारत भारत। देश"])
    first, *_ = uniscript[0].tokenizer.encode(["भारत"])
    expected = [*first, stock.mask_token_id, *ids[2 * len(first) :]]
    assert stock("भारत [MASK]। देश", add_special_tokens=False).input_ids == expected


def test_offsets_span_each_word_of_the_original(stock):
    words = ["क्षमा", "தமிழ்", "അവന്", "കടല്\u200d", "ਪੱਕਾ", "ज़रा", "Delhi", "स्"]
    text = "  " + " \t".join(words[:-1])
    encoded = stock(text)
    assert [text[slice(*encoded.word_to_chars(index))] for index in range(len(words) - 1)] == words[:-1]
    assert stock(words, is_split_into_words=True).input_ids == stock(" ".join(words)).input_ids


@pytest.mark.parametrize("family", ["albert", "rembert"])
@pytest.mark.parametrize(
    "head",
    [
        Head("SequenceClassification", "text-classification", ("a", "b", "c"), 0.1, 48),
        Head("TokenClassification", "token-classification", ("B-LOC", "I-LOC", "B-PER"), 0.1, 48),
        Head("MultipleChoice", None, (), 0.1, 48),
    ],
    ids=lambda head: head.transformers_class,
)
def test_a_fine_tuned_model(family, head, tmp_path):
    base, pooled = tiny_pretrained(family, tokenizer()), head.transformers_class != "TokenClassification"
    size, draw = (32, len(head.labels) or 1), np.random.default_rng(0)
    shapes = {"classifier.kernel": size, "classifier.bias": size[1:]}
    shapes |= {"pooler.kernel": (32, 32), "pooler.bias": (32,)} if pooled else {}
    added = {name: draw.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    weights = {name: array for name, array in base.weights.items() if name.startswith("encoder.")} | added
    model = dataclasses.replace(base, read_weights=lambda: weights)
    export(model, tmp_path, head)
    assert verify(model, tmp_path, HELD_OUT)["hi"].lines == 20
    np.testing.assert_equal(load_head(str(tmp_path)), (dataclasses.replace(head, pipeline=None), added))
    result = run_example(tmp_path)
    if not head.pipeline:
        assert result.shape == (1, 2)
        return
    assert result[0]["label"] in head.labels if pooled else result[0]["entity_group"] in ("LOC", "PER")
    x = jax.jit(model_skeleton(base.config, Compute()).bind(weights).encoder.__call__)(
        our_inputs(model, TEXTS[:1])
    )
    x = np.tanh(x[:, 0] @ added["pooler.kernel"] + added["pooler.bias"]) if pooled else x
    theirs = their_logits(
        getattr(transformers, f"AutoModelFor{head.transformers_class}"), tmp_path, TEXTS[:1]
    )
    np.testing.assert_allclose(theirs, x @ added["classifier.kernel"] + added["classifier.bias"], atol=1e-4)


@pytest.mark.parametrize(("layer", "pooling"), [(-1, "mean"), (0, "mean"), (1, "first"), (-2, "first")])
def test_encode_gives_transformers_pooled_states(uniscript, stock, capsys, layer, pooling):
    texts = [*TEXTS, "", "भारत देश " * 50]
    inputs = stock(texts, padding=True, truncation=True, return_tensors="pt")
    with torch.no_grad():
        output = transformers.AutoModel.from_pretrained(uniscript[1])(**inputs, output_hidden_states=True)
    states, mask = output.hidden_states[layer], inputs.attention_mask[..., None]
    expected = states[:, 0] if pooling == "first" else (states * mask).sum(1) / mask.sum(1)
    np.testing.assert_allclose(encode(uniscript[0], texts, layer, pooling), expected, atol=1e-4)
    assert "1 of 5 texts were cut to the 64 tokens" in capsys.readouterr().err


def assert_fills_as_transformers(models, folder):
    pipeline = transformers.pipeline("fill-mask", model=str(folder))
    texts = ["भारत [MASK] है", "भारत [MASK]। देश", "ভারত [MASK].", "x[MASK]", "[MASK]ारत", " [MASK]\u200d\tदेश "]
    for text in [*texts, "भारत [MASK] [SEP] [MASK]त 中"]:
        several, expected = text.count("[MASK]") > 1, pipeline(text, top_k=3)
        for model in models:
            found = fill_mask(model, text, top_k=3)
            for ours, theirs in zip(
                *(np.ravel(each) if several else each for each in (found, expected)), strict=True
            ):
                assert ours == theirs | {"score": pytest.approx(theirs["score"], rel=1e-4)}, text


def test_fill_mask_agrees_with_transformers_pipeline(uniscript):
    assert_fills_as_transformers([uniscript[0], load_encoder(str(uniscript[1]))], uniscript[1])


def test_a_modernbert_fills_masks_in_native_script(tmp_path):
    model = tiny_pretrained("modernbert", tokenizer("iso15919"))
    assert_fills_as_transformers([model], export(model, tmp_path))
    assert len(run_example(tmp_path)) == 5


def test_mean_pooling_is_not_exported_to_a_class_that_lacks_it(uniscript, tmp_path):
    head = Head("SequenceClassification", "text-classification", ("a", "b"), 0.1, 48, "mean")
    with pytest.raises(XlmindicError, match='pooling = "first"'):
        write_model(uniscript[0], tmp_path, head)


def test_a_scheme_that_changes_latin_letters_leaves_the_mask_alone(tmp_path):
    (table := tmp_path / "mine.toml").write_text('[letters]\n"A" = "a"\n"भा" = "B"')
    model = tiny_pretrained("albert", tokenizer(str(table)))
    (folder := tmp_path / "out").mkdir()
    assert_fills_as_transformers([model], export(model, folder))


@pytest.mark.parametrize(
    ("text", "top_k", "message"),
    [
        ("भारत", 1, r"holds \[MASK\]"),
        (["[MASK]"], 1, "one string"),
        ("[MASK]", 0, "top_k"),
        ("[MASK] " * 63, 1, "Shorten"),
    ],
)
def test_fill_mask_refuses_what_it_cannot_fill(uniscript, text, top_k, message):
    with pytest.raises(XlmindicError, match=message):
        fill_mask(uniscript[0], text, top_k)


def test_a_hub_tokenizer_gets_our_steps_before_its_own(tmp_path):
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nbharata\nde\n##sa\n,\n")
    backend = transformers.BertTokenizer.from_pretrained(tmp_path).backend_tokenizer  # strips accents
    model = tiny_pretrained(
        "bert", HubTokenizer(backend, SentencePieceTokenizer.special, Pipeline(["iso15919"]))
    )
    (folder := tmp_path / "out").mkdir()
    verify(model, export(model, folder), HELD_OUT)
    assert transformers.AutoTokenizer.from_pretrained(folder)("ভারত देश").input_ids == [2, 5, 6, 7, 3]
    assert len(run_example(folder)) == 5
    assert_fills_as_transformers([model], folder)


def test_a_scheme_that_cannot_be_compiled_is_called_by_the_card(tmp_path):
    table = tmp_path / "mine.toml"
    table.write_text('[letters]\n"भा" = "B"\n[[rules]]\nmatch = "त"\nto = "T"')
    model = tiny_pretrained("albert", tokenizer(str(table), "aksharamukha"))
    (folder := tmp_path / "out").mkdir()
    export(model, folder)
    table.unlink()
    assert "Transliterate every input first" in (folder / "README.md").read_text()
    assert run_example(folder)[0]["sequence"].startswith("BraT,")
    assert pipeline_in_front(str(folder)) == model.tokenizer.pipeline
    verify(model, folder, HELD_OUT)


def test_a_scheme_is_never_applied_twice(uniscript):
    folder = str(uniscript[1])
    assert pipeline_in_front(folder) is pipeline_in_front(folder, ["iso15919"]) is None
    with pytest.raises(XlmindicError, match="Leave out --scheme"):
        pipeline_in_front(folder, ["cipher"])


def drop_a_step(folder):
    saved = json.loads((folder / "tokenizer.json").read_text())
    saved["normalizer"]["normalizers"] = [
        s for s in saved["normalizer"]["normalizers"] if s.get("content") != "ā"
    ]
    (folder / "tokenizer.json").write_text(json.dumps(saved))


def change_a_weight(folder):
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    tensors["albert.pooler.bias"][0] += 1e-6
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")


def change_the_activation(folder):
    (folder / "config.json").write_text((folder / "config.json").read_text().replace("gelu_new", "gelu"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [(drop_a_step, "other ids for hi"), (change_a_weight, "pooler.bias"), (change_the_activation, "logits")],
)
def test_the_check_notices_damage(uniscript, tmp_path, damage, message):
    damage(export(uniscript[0], tmp_path))
    with pytest.raises(XlmindicError, match=message):
        verify(uniscript[0], tmp_path, HELD_OUT)


def test_users_words_stay_text_in_the_card(uniscript):
    from markdown_it import MarkdownIt

    words = "<img src=x> [a](http://b) | `c` *d* _e_\n---\n# f"
    facts = Facts(words, ["hi", "sr_Latn", "no"], words, [words], ["a: b\nlicense: mit"], {words: words})
    card = huggingface_hub.ModelCard(write_card(uniscript[0], None, facts, "it's\n```"))
    assert (card.data.language, card.data.license) == (["hi", "sr", "no"], None)
    page = MarkdownIt().enable("table").render(card.text)
    assert page.count("&lt;img src=x&gt; [a](http://b) | `c` *d* _e_ --- # f") == 5
    assert page.count("<pre>") == 1


def test_the_ids_are_ours_on_flores(real_data, tmp_path):
    files = sorted(real_data.glob("parallel/flores*/*"))
    lines = {path.stem: path.read_text("utf-8").splitlines()[::10] for path in files}
    sample = [line for each in lines.values() for line in each[::2]]
    ours = train_tokenizer(
        once(sample), Pipeline(["iso15919"]), TokenizerConfig(vocab_size=3000), "memory://flores"
    )
    model = tiny_pretrained("albert", ours)
    assert all(each.tokens for each in verify(model, export(model, tmp_path), lines).values())
