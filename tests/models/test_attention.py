"""Every kernel gives what whole attention gives, at a cost that follows the window."""

import functools
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from tests.tiny import tiny_config
from xlmindic.core.mesh import BATCH_AXES, make_mesh
from xlmindic.models import attention
from xlmindic.models.attention import choice, flash, xla
from xlmindic.models.config import XLA, Kernel

FLASH, SPLASH = Kernel("flash", interpret=True), Kernel("splash", interpret=True)


def packed(length, size=4, rows=2, texts=4):
    """Queries, keys and values; and rows of several texts, with padding inside one and after another."""
    random = np.random.default_rng(length)
    documents = 1 + (random.random((rows, length)) < texts / length).cumsum(1, dtype=np.int32)
    documents[0, length // 2 : length // 2 + 3] = documents[-1, -5:] = 0
    return tuple(random.standard_normal((3, rows, length, 2, size), np.float32)), documents


def outputs_and_gradients(arrays, documents, *options, **more):
    def squared(arrays):
        mixed = attention.attend(*arrays, documents, *options, **more)
        return (mixed**2).sum(), mixed

    gradients, mixed = jax.jit(jax.grad(squared, has_aux=True))(arrays)
    return mixed, *gradients


def in_torch(queries, keys, values, documents, window):
    seen, places = documents[:, :, None] == documents[:, None], np.arange(documents.shape[1])
    seen &= abs(places - places[:, None]) <= (window or len(places))
    tensors = [torch.tensor(each, requires_grad=True) for each in (queries, keys, values)]
    by_head = (each.transpose(1, 2) for each in tensors)
    mixed = torch.nn.functional.scaled_dot_product_attention(*by_head, torch.tensor(seen)[:, None])
    mixed.square().sum().backward()
    return mixed.transpose(1, 2).detach().numpy(), [each.grad.numpy() for each in tensors]


@pytest.mark.parametrize(("length", "window"), [(19, 2), (21, 2), (48, 1), (75, 9), (75, None), (30, None)])
def test_outputs_and_gradients_are_torchs(monkeypatch, length, window):
    monkeypatch.setattr(xla, "LONGEST_WHOLE", 32)
    monkeypatch.setattr(xla, "_QUERIES_AT_ONCE", 16)
    arrays, documents = packed(length)
    mixed, *gradients = outputs_and_gradients(arrays, documents, window)
    expected, expected_gradients = in_torch(*arrays, documents, window)
    np.testing.assert_allclose(mixed, expected, atol=1e-5)
    np.testing.assert_allclose(gradients, expected_gradients, atol=1e-4)


@pytest.mark.parametrize(
    ("kernel", "length", "size", "window"),
    [
        (FLASH, 128, 16, None),
        (FLASH, 150, 24, 2),
        (FLASH, 201, 8, 33),
        (FLASH, 19, 16, 64),
        (SPLASH, 256, 64, None),
        (SPLASH, 300, 24, None),
        (SPLASH, 500, 64, 64),
    ],
    ids=str,
)
def test_a_fused_kernel_gives_xlas_outputs_and_gradients(kernel, length, size, window):
    given = *packed(length, size), window
    fused, plain = outputs_and_gradients(*given, kernel=kernel), outputs_and_gradients(*given)
    np.testing.assert_allclose(fused, plain, atol=1e-4)


@pytest.mark.parametrize(("kernel", "window"), [(XLA, None), (XLA, 9), (FLASH, None), (FLASH, 9)], ids=str)
def test_dropout_has_its_rate_and_one_mask_forward_and_backward(monkeypatch, kernel, window):
    monkeypatch.setattr(xla, "LONGEST_WHOLE", 32)
    monkeypatch.setattr(xla, "_QUERIES_AT_ONCE", 16)
    (queries, keys, _), documents = packed(length := 61, size=61, rows=4, texts=1)
    # With these values the outputs are the attention weights, and with these cotangents so is a gradient.
    one_hot = np.broadcast_to(np.eye(length, dtype=np.float32)[:, None], queries.shape)

    def weights(rate):
        options = documents, window, rate, jax.random.key(1), kernel
        forward, pullback = jax.vjp(lambda values: attention.attend(queries, keys, values, *options), one_hot)
        return forward, pullback(one_hot)[0].swapaxes(1, 3)

    (whole, _), (forward, backward) = jax.device_get(jax.jit(lambda: (weights(0), weights(0.3)))())
    assert (forward[whole > 0] == 0).mean() == pytest.approx(0.3, abs=0.015)
    np.testing.assert_allclose(forward, (forward > 0) * whole / 0.7, atol=1e-5)
    np.testing.assert_allclose(backward, forward, atol=1e-5)


@pytest.mark.parametrize("window", [None, 9])
def test_flash_drops_the_weights_that_xla_does(window):
    given = *packed(90), window, 0.2, jax.random.key(2)
    np.testing.assert_allclose(outputs_and_gradients(*given, FLASH), outputs_and_gradients(*given), atol=1e-4)


def test_flash_visits_only_the_blocks_that_its_window_and_texts_reach():
    def reach(documents, window):
        settings = flash._Settings(2, window, 0.0, True)
        return flash._reach(jnp.array([documents]), settings).reshape(-1, 2).tolist()

    assert reach([1] * 10, 2) == [[0, 2], [0, 3], [1, 4], [2, 5], [3, 5]]
    assert reach([1, 1, 1, 2, 2, 2, 3, 3, 3, 3], None) == [[0, 2], [0, 3], [1, 3], [3, 5], [3, 5]]


def test_splash_multiplies_float32_in_float32_forward_and_backward():
    arrays, documents = packed(128)
    gradient = jax.grad(lambda *arrays: attention.attend(*arrays, documents, kernel=Kernel("splash")).sum())
    text = str(jax.make_jaxpr(gradient)(*arrays))
    assert text.count("dot_general") == text.count("precision=(Precision.HIGHEST, Precision.HIGHEST)") > 5


def mesh_of(platform, kind="", **more):
    """As much of a mesh as the choice reads."""
    device = types.SimpleNamespace(platform=platform, device_kind=kind, **more)
    return types.SimpleNamespace(devices=np.array([device]), size=1)


@pytest.mark.parametrize(
    ("mesh", "dropout", "said"),
    [
        (mesh_of("cpu"), 0.1, "xla"),
        (mesh_of("tpu", "TPU v3"), 0, "xla, as splash attention needs a TPU v4 or later"),
        (mesh_of("tpu", "TPU v4"), 0, "splash"),
        (mesh_of("tpu", "TPU v6 lite"), 0.1, "xla, as splash attention has no dropout"),
        (mesh_of("gpu", compute_capability="8.0"), 0.1, "flash"),
        (mesh_of("gpu", compute_capability="12.0"), 0, "flash"),
        (mesh_of("gpu", compute_capability="7.5"), 0, "xla, as flash attention needs an NVIDIA GPU"),
        (mesh_of("gpu", compute_capability="gfx90a"), 0, "xla, as flash attention needs an NVIDIA GPU"),
    ],
)
def test_each_device_gets_its_kernel_or_a_reason(mesh, dropout, said):
    config = tiny_config(attention_dropout=dropout)
    assert str(choice.kernel_for(config, mesh, training=True)).partition(" of compute")[0] == said
    assert "dropout" not in str(choice.kernel_for(config, mesh, training=False))


@pytest.mark.parametrize(
    ("fault", "length", "said"),
    [
        (None, 40, None),
        ("window", 41, "is off by"),
        ("nan", 42, "is off by nan"),
        ("compiler", 43, "does not run"),
    ],
)
def test_a_kernel_is_used_only_if_it_runs_and_agrees(monkeypatch, capsys, fault, length, said):
    mesh, sound = make_mesh(jax.devices()[:2]), flash.attend
    kernel = Kernel("flash", mesh, BATCH_AXES, interpret=fault != "compiler")
    monkeypatch.setattr(choice, "kernel_for", lambda *_: kernel)
    if fault == "window":  # so only the local layers are wrong
        monkeypatch.setattr(flash, "attend", lambda *given, **more: sound(*given, **more | {"window": None}))
    elif fault == "nan":
        monkeypatch.setattr(flash, "attend", lambda queries, *_, **__: queries * np.nan)
    config = tiny_config("modernbert", attention_dropout=0.1)
    chosen = choice.checked_kernel(config, mesh, "bfloat16", length, training=True)
    if fault:
        assert chosen.name == "xla" and said in chosen.reason
        assert f"warning: attention falls back to xla, as flash attention {said}" in capsys.readouterr().err
    else:
        assert chosen == kernel


def compiled(length, window):
    x = jax.ShapeDtypeStruct((1, length, 2, 8), np.float32)
    attend = functools.partial(attention.attend, window=window)
    gradient = jax.grad(lambda *arrays: attend(*arrays).sum(), (0, 1, 2))
    return jax.jit(gradient).lower(x, x, x, jax.ShapeDtypeStruct((1, length), np.int32)).compile()


@pytest.mark.parametrize("window", [64, None])
def test_memory_grows_with_the_length_and_a_local_layers_work_does_too(window):
    short, long = compiled(2048, window), compiled(8192, window)
    assert long.memory_analysis().temp_size_in_bytes < 4.5 * short.memory_analysis().temp_size_in_bytes
    assert not window or long.cost_analysis()["flops"] < 4.5 * short.cost_analysis()["flops"]
