import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.tiny import HashTokenizer, product_precisions, tiny_config
from xlmindic.config.training import PretrainConfig, SignalConfig
from xlmindic.core.hardware import peak_flops
from xlmindic.core.mesh import make_mesh
from xlmindic.models.attention.xla import softmax_numerator
from xlmindic.pretrain.program import Program


def products(family, **keys):
    settings = PretrainConfig(batch_size=2, sequence_length=32, **keys)
    mesh, signal = make_mesh(jax.devices()[:1]), SignalConfig(contrastive_weight=1)
    program = Program(tiny_config(family, layers=1), settings, HashTokenizer.special, mesh, signal)
    return product_precisions(program.lower_step())


@pytest.mark.parametrize(
    ("family", "keys"), [("albert", {}), ("rembert", {"remat": True, "microbatches": 2})]
)
def test_float32_asks_for_float32_in_every_product_forward_and_backward(family, keys):
    assert products(family, precision="float32", **keys) == {("f32", "HIGHEST")}


def test_bfloat16_keeps_the_fast_products():
    found = products("albert", precision="bfloat16")
    assert ("bf16", "DEFAULT") in found
    assert ("bf16", "HIGHEST") not in found


def test_a_rows_best_weight_is_1_even_where_the_compiler_skips_rounding_the_scores():
    random = np.random.default_rng(0)
    large, small = (random.standard_normal((64, 32), np.float32) * scale for scale in (3e4, 100))
    best = jax.jit(lambda a, b: softmax_numerator(a.astype(jnp.bfloat16) + b).astype(jnp.float32).max(-1))
    np.testing.assert_array_equal(best(large, small.astype(jnp.bfloat16)), 1)


def test_a_v5p_and_a_v5e_have_their_own_peaks():
    kinds = ("TPU v5", "TPU v5p", "TPU v5 lite", "TPU v5e", "cpu")
    peaks = [peak_flops(types.SimpleNamespace(device_kind=kind)) for kind in kinds]
    assert peaks == [459e12, 459e12, 197e12, 197e12, None]
