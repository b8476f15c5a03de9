"""ModernBERT against transformers: packed rows, published configs, BPE tokenizers, and heads."""

import dataclasses
import json

import jax
import numpy as np
import pytest
import tokenizers
import torch
import transformers

from tests.tiny import random_weights, tiny_config, torch_twin
from xlmindic.config.training import ModelConfig
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import as_json
from xlmindic.hub.export import verify, write_model
from xlmindic.hub.load import load_config, load_encoder, load_head
from xlmindic.hub.weights import to_transformers
from xlmindic.models.config import Compute
from xlmindic.models.encode import encode
from xlmindic.models.families import encoder_config, model_skeleton, stored_config
from xlmindic.models.packing import Inputs, Text, pack
from xlmindic.tasks.batches import scoring_shape
from xlmindic.tasks.finetune import Network
from xlmindic.tasks.kinds import kind_of_class
from xlmindic.tasks.task import Example

TEXTS = ["भारत एक विशाल देश है, जहाँ बहुत सी भाषाएँ बोली जाती हैं।", "A short one.", "আমি বাংলায় গান গাই"]
SHAPE = {"vocab_size": 320, "hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2}
SHAPE |= {"intermediate_size": 24, "local_attention": 8, "max_position_embeddings": 128}
SHAPE |= {"pad_token_id": 0, "eos_token_id": 1, "sep_token_id": 1, "bos_token_id": 2, "cls_token_id": 2}
# As mmBERT's config.json has them.
EARLIER_KEYS = {"global_attn_every_n_layers": 3, "global_rope_theta": 160_000, "local_rope_theta": 160_000}


def test_packed_rows_give_the_states_logits_and_gradients_of_each_text_alone():
    config, sizes = tiny_config("modernbert"), [[5, 40, 19], [30, 22]]
    weights, random = random_weights(config, std=0.2), np.random.default_rng(0)
    inputs = Inputs(*np.zeros((3, 2, 64), np.int32))
    for row, own in enumerate(sizes):
        inputs.documents[row, : sum(own)] = np.repeat(np.arange(len(own)) + 1, own)
        inputs.ids[row, : sum(own)] = random.integers(5, 206, sum(own))
    real = inputs.documents > 0

    def ours(weights):
        model = model_skeleton(config, Compute()).bind(weights)
        states = list(model.encoder.hidden_states(inputs))
        logits = model.mlm_logits(states[-1])
        return jax.nn.logsumexp(logits, -1)[real].mean(), [each[real] for each in (*states, logits)]

    gradients, outputs = jax.device_get(jax.jit(jax.grad(ours, has_aux=True))(weights))
    twin = torch_twin(config, weights, "AutoModelForMaskedLM")
    texts = np.split(inputs.ids[real], np.cumsum([*sizes[0], *sizes[1]])[:-1])
    alone = [twin(torch.tensor(ids[None]).long(), output_hidden_states=True) for ids in texts]
    expected = [
        torch.cat(parts, 1)[0] for parts in zip(*([*a.hidden_states, a.logits] for a in alone), strict=True)
    ]
    expected[-1].logsumexp(-1).mean().backward()
    for got, wanted in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(got, wanted.detach(), atol=1e-4)
    parameters = dict(twin.named_parameters(remove_duplicate=False))
    for name, gradient in to_transformers(gradients, config).items():
        np.testing.assert_allclose(gradient, parameters[name].grad, atol=1e-4, rtol=1e-3, err_msg=name)


def save_like_mmbert(folder, auto="AutoModelForMaskedLM", **changes):
    """With Gemma's kind of tokenizer, and the config keys of transformers 4."""
    special = {"pad": "<pad>", "sep": "<eos>", "cls": "<bos>", "unk": "<unk>", "mask": "<mask>"}
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>", byte_fallback=True))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="always")
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=320, special_tokens=list(special.values()), show_progress=False
    )
    backend.train_from_iterator([*TEXTS, "bhārata ēka viśāla dēśa hai"] * 3, trainer)
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        "<bos> $A <eos>", "<bos> $A <eos> $B <eos>", [("<bos>", 2), ("<eos>", 1)]
    )
    names = {f"{role}_token": token for role, token in special.items()}
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **names).save_pretrained(folder)
    torch.manual_seed(0)
    keys = SHAPE | EARLIER_KEYS | {"vocab_size": backend.get_vocab_size()} | changes
    model = getattr(transformers, auto).from_config(transformers.ModernBertConfig(**keys)).eval()
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    saved = json.loads((folder / "config.json").read_text()) | EARLIER_KEYS
    del saved["layer_types"], saved["rope_parameters"]
    (folder / "config.json").write_text(json.dumps(saved | {"position_embedding_type": "sans_pos"}))
    return model


def test_a_checkpoint_like_mmberts_imports_and_exports_behind_a_scheme(tmp_path):
    theirs = save_like_mmbert(tmp_path).model
    batch = transformers.AutoTokenizer.from_pretrained(tmp_path)(TEXTS, padding=True, return_tensors="pt")
    mask = batch.attention_mask[..., None]
    expected = (theirs(batch.input_ids, batch.attention_mask).last_hidden_state * mask).sum(1) / mask.sum(1)
    np.testing.assert_allclose(encode(load_encoder(str(tmp_path)), TEXTS), expected.detach(), atol=1e-4)
    romanising = load_encoder(str(tmp_path), ["iso15919"])
    (folder := tmp_path / "export").mkdir()
    write_model(romanising, folder)
    verify(romanising, folder, {"hi": TEXTS})
    stock = transformers.AutoTokenizer.from_pretrained(folder)
    assert stock("भारत एक देश").input_ids == stock("bhārata ēka dēśa").input_ids


@pytest.mark.parametrize(
    ("name", "pooling"),
    [("SequenceClassification", "mean"), ("SequenceClassification", "cls"), ("TokenClassification", "cls")],
)
def test_a_head_gives_transformers_logits_and_keeps_its_pooling_in_an_export(tmp_path, name, pooling):
    peer = save_like_mmbert(tmp_path, f"AutoModelFor{name}", classifier_pooling=pooling, num_labels=3)
    model, (head, added) = load_encoder(str(tmp_path)), load_head(str(tmp_path))
    kind = kind_of_class(name)
    examples = [Example(text, ("",) * len(text.split()), tuple(text.split())) for text in TEXTS]
    encoded = kind(model.tokenizer, 128, head.labels).encode(examples)
    packed = pack(encoded, scoring_shape(encoded, 1))
    network = Network(model.config, Compute(), kind, 3, pooling=head.pooling)
    ours = packed.by_example(
        [jax.jit(network.logits)(model.weights | added, each) for each in packed.batches]
    )

    tuned = dataclasses.replace(model, read_weights=lambda: model.weights | added)
    (folder := tmp_path / "export").mkdir()
    write_model(tuned, folder, head)
    exported = getattr(transformers, f"AutoModelFor{name}").from_pretrained(folder)
    for logits, example in zip(ours, encoded, strict=True):
        text: Text = example.texts[0]
        for each in (peer, exported):
            expected = each(torch.tensor([text.ids])).logits.detach()
            np.testing.assert_allclose(
                logits, expected if kind.pools else expected[0, text.output_positions], atol=1e-4
            )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"attention_bias": True}, "attention_bias"),
        ({"layer_types": ["full_attention"]}, "layer_types"),
        ({"rope_parameters": {"full_attention": {"rope_type": "yarn"}}}, "rope_type"),
        ({"global_attn_every_n_layers": 0}, "global_attn_every_n_layers"),
        ({"local_rope_theta": None}, "rope theta"),
    ],
)
def test_a_config_that_computes_something_else_is_refused(tmp_path, change, message):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "modernbert", **SHAPE, **change}))
    with pytest.raises(XlmindicError, match=message):
        load_config(str(tmp_path))


def test_the_defaults_are_those_of_transformers_and_survive_storing(tmp_path):
    config = encoder_config(ModelConfig("modernbert", layers=22), 50368, 8192)
    transformers.ModernBertConfig().save_pretrained(tmp_path)
    assert config == load_config(str(tmp_path)) == stored_config(as_json(config))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (ModelConfig("albert", window=4), "ALBERT has no 'window'"),
        (ModelConfig("modernbert", embedding_size=64), "Remove 'embedding_size'"),
        (ModelConfig("modernbert", hidden_size=30, heads=2), "even size"),
    ],
)
def test_keys_that_cannot_be_obeyed_are_refused(model, message):
    with pytest.raises(XlmindicError, match=message):
        encoder_config(model, 100, 32)
