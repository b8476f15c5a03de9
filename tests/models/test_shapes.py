import math
from pathlib import Path

import jax
import numpy as np
import pytest

from tests.tiny import pad_inputs, random_weights, tiny_config, tiny_pretrained
from xlmindic.config.schema import read_toml
from xlmindic.config.study import build_study
from xlmindic.core.errors import XlmindicError
from xlmindic.models.config import Compute
from xlmindic.models.encode import frame
from xlmindic.models.families import count_parameters, encoder_config, model_skeleton
from xlmindic.models.packing import Inputs


def paper_model(name):
    path = Path(__file__).parents[2] / "configs" / f"{name}.toml"
    arm = build_study(read_toml(path), name).arms["uniscript"]
    return encoder_config(arm.model, arm.tokenizer.vocab_size, arm.pretrain.sequence_length)


def test_the_papers_models_have_their_parameter_counts():
    albert = paper_model("albert")
    shapes = model_skeleton(albert, Compute()).shapes
    body = sum(math.prod(shape) for name, shape in shapes.items() if name.startswith(("encoder", "pooler")))
    assert (body, count_parameters(albert)) == (14_243_584, 14_393_810)
    assert count_parameters(paper_model("rembert")) == 144_597_504


def test_the_base_modernbert_has_the_parameters_of_transformers_default():
    import torch
    import transformers

    ours = paper_model("modernbert")
    config = transformers.ModernBertConfig(vocab_size=ours.vocab_size, pad_token_id=0)
    with torch.device("meta"):
        assert count_parameters(ours) == transformers.ModernBertForMaskedLM(config).num_parameters()


def encode(inputs, compute=Compute(), key=None, **changes):  # noqa: B008
    config = tiny_config("rembert", **changes)
    run = jax.jit(lambda weights: model_skeleton(config, compute).bind(weights).encoder(inputs, key))
    return np.asarray(run(random_weights(config)), np.float32)


def alone(*texts):
    return pad_inputs([(text, [0] * len(text)) for text in texts], 10, tiny_config())


def test_a_packed_text_is_read_as_if_it_were_alone():
    first, second = [2, 7, 8, 9, 3], [2, 11, 3]
    ids = np.array([[*first, *second, 0, 0]])
    packed = encode(Inputs(ids, 0 * ids, np.array([[1] * 5 + [2] * 3 + [0] * 2])))
    apart = encode(alone(first, second))
    np.testing.assert_allclose(packed[0, :8], np.concatenate([apart[0, :5], apart[1, :3]]), atol=1e-5)


def test_bfloat16_is_close_and_dropout_needs_a_key():
    inputs = alone([2, 7, 8, 9, 3])
    exact = encode(inputs)
    assert 0 < np.abs(encode(inputs, Compute("bfloat16")) - exact).max() < 0.1
    np.testing.assert_array_equal(encode(inputs, dropout=0.5), exact)
    assert np.abs(encode(inputs, key=jax.random.key(0), attention_dropout=0.5) - exact).max() > 0.01


def test_an_id_out_of_range_is_never_clamped():
    with pytest.raises(XlmindicError, match="the id 206"):
        frame(tiny_pretrained(), [[206]])
    assert np.isnan(encode(alone([2, 7, 3])._replace(ids=np.full((1, 10), 206)))).all()


@pytest.mark.parametrize("family", ["albert", "bert"])
def test_the_last_layer_on_the_reads_alone_gives_the_same_states(family):
    config, inputs, output_positions = (
        tiny_config(family),
        alone([2, 7, 8, 9, 3], [2, 11, 3]),
        np.array([0, 3, 11]),
    )
    inputs.documents[1] *= 2

    def both(weights):
        encoder = model_skeleton(config, Compute()).bind(weights).encoder
        return encoder.states_at(inputs, output_positions), encoder(inputs).reshape(20, -1)[output_positions]

    np.testing.assert_allclose(*jax.jit(both)(random_weights(config)), atol=1e-5)
