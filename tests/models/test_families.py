"""A family is one file, and nothing else knows its name."""

import ast
import dataclasses
import re
from pathlib import Path

import jax
import numpy as np
import pytest
import transformers

import xlmindic
from tests.tiny import once, tiny_config, write_shards
from xlmindic.config.corpus import TokenizerConfig
from xlmindic.config.training import ModelConfig, PretrainConfig
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import as_json, as_path
from xlmindic.core.mesh import make_mesh
from xlmindic.hub.export import verify, write_model
from xlmindic.hub.load import load_encoder
from xlmindic.models import families
from xlmindic.models.config import Compute
from xlmindic.models.encode import encode, fill_mask, frame, packed_batches
from xlmindic.models.pretrained import Pretrained
from xlmindic.pretrain.batches import PackedCorpus
from xlmindic.pretrain.layout import read_log
from xlmindic.pretrain.loop import Job, pretrain
from xlmindic.pretrain.program import Program
from xlmindic.text.pipeline import Pipeline
from xlmindic.tokenizer.train import train_tokenizer

TEXTS = ["भारत एक देश है", "नेपाल एक देश है", "दिल्ली एक शहर है", "पटना भारत का शहर है"]


@pytest.fixture
def toy(monkeypatch):
    """As if tests/models/families/toy.py lay among the others, and transformers knew its model type."""

    def with_defaults(self, **keys):
        transformers.PretrainedConfig.__init__(self, **{"toy": vars(tiny_config("toy"))} | keys)

    known = type(
        "ToyConfig", (transformers.PretrainedConfig,), {"model_type": "toy", "__init__": with_defaults}
    )
    monkeypatch.setitem(transformers.CONFIG_MAPPING._extra_content, "toy", known)
    monkeypatch.setattr(families, "__path__", [*families.__path__, str(Path(__file__).parent / "families")])
    families.all_families.cache_clear()
    yield
    families.all_families.cache_clear()


def test_a_family_in_one_new_file_pretrains_encodes_and_round_trips(toy, tmp_path):
    tokenizer = train_tokenizer(
        once(TEXTS), Pipeline(["iso15919"]), TokenizerConfig(vocab_size=27), tmp_path / "tokenizer"
    )
    config = families.encoder_config(ModelConfig("toy", hidden_size=16, layers=2), tokenizer.vocab_size, 32)
    config = dataclasses.replace(config, theta=30.0)
    assert families.stored_config(as_json(config)) == config
    settings = PretrainConfig(steps=60, batch_size=8, sequence_length=32, learning_rate=0.03, log_every=20)
    program = Program(config, settings, tokenizer.special, make_mesh(jax.devices()[:1]))
    assert program.objective.masking == "word"
    shards = write_shards(tmp_path / "shards", {"hi": tokenizer.encode(TEXTS * 20)}, tokenizer.vocab_size)
    corpus = PackedCorpus(shards, program.layout, tokenizer.word_starts(), 1)
    first = families.fast_weights(config, 0, corpus.token_frequencies())
    weights = pretrain(
        Job("toy", program, corpus, tokenizer.word_starts(), 0, lambda: first, as_path(tmp_path))
    )
    log = read_log(tmp_path)
    assert log[-1]["loss"] < log[0]["loss"] - 0.1

    model = Pretrained("toy", config, tokenizer, "toy", lambda: weights)
    [(inputs, _)] = packed_batches(frame(model, tokenizer.encode(TEXTS[:1])), 1, 1)
    encoder = families.model_skeleton(config, Compute()).bind(jax.device_put(weights)).encoder
    alone = jax.jit(encoder.states_at)(inputs, np.array([0]))
    np.testing.assert_allclose(encode(model, TEXTS, pooling="first")[:1], alone, atol=1e-5)

    (folder := tmp_path / "export").mkdir()
    write_model(model, folder)
    verify(model, folder, {"hi": TEXTS})
    loaded = load_encoder(str(folder))
    assert loaded.config == config
    np.testing.assert_equal(loaded.weights, weights)
    assert fill_mask(loaded, "भारत [MASK] देश") == fill_mask(model, "भारत [MASK] देश")


def test_no_family_is_named_outside_its_file():
    root, names = Path(xlmindic.__file__).parent, set(families.all_families())
    found = {
        f"{path.relative_to(root).as_posix()}: {text.splitlines()[node.lineno - 1].strip()}"
        for path in root.rglob("*.py")
        if path.parent != root / "models" / "families" and path.name != "migrations.py"
        for text in [path.read_text("utf-8")]
        for node in ast.walk(ast.parse(text))
        if (isinstance(node, ast.Constant) and node.value in names)
        or (isinstance(node, ast.ImportFrom) and "models.families." in (node.module or ""))
    }
    default, bag, choice = sorted(
        line for line in found if not re.search(r"\binit\b", line)
    )  # it may be "bert"
    assert default.startswith("config/training.py: DEFAULT_FAMILY = ")
    assert bag.startswith("config/training.py: FAMILY_WITH_NO_LAYERS = ")
    assert choice.startswith("config/training.py: family: Annotated[Literal[")


def test_albert_has_no_output_embedding_of_its_own():
    with pytest.raises(XlmindicError, match="Remove 'output_embedding_size'"):
        families.encoder_config(ModelConfig(output_embedding_size=64), 100, 32)


def test_a_family_of_a_later_release_is_refused():
    with pytest.raises(XlmindicError, match="no model family 'later'"):
        families.stored_config({"family": "later"})
