import jax
import numpy as np
import pytest
import torch

from tests.tiny import HashTokenizer, tiny_config
from xlmindic.config.training import PretrainConfig
from xlmindic.core.mesh import make_mesh
from xlmindic.pretrain import cross_entropy
from xlmindic.pretrain.program import Program


@pytest.mark.parametrize(("devices", "chunk"), [(1, 1000), (1, 7), (8, 2)])
def test_losses_and_gradients_are_torchs_in_any_chunks(monkeypatch, devices, chunk):
    monkeypatch.setattr(cross_entropy, "_LOGITS_ON_A_CPU", 0)
    monkeypatch.setattr(cross_entropy, "_FEWEST_TARGETS", chunk)
    random, mesh = np.random.default_rng(0), make_mesh(jax.devices()[:devices], min(devices, 2))
    arrays = [random.standard_normal(shape, np.float32) for shape in ((40, 8), (5, 8), (5,))]
    labels, weights = random.integers(5, size=40), np.float32(random.integers(3, size=40))

    def tripled(arrays):
        scored = cross_entropy.cross_entropy(*arrays, labels, weights, mesh)
        return 3 * scored.total, scored

    gradients, scored = jax.jit(jax.grad(tripled, has_aux=True))(arrays)
    x, table, bias = tensors = [torch.tensor(each, requires_grad=True) for each in arrays]
    logits = x @ table.T + bias
    losses = torch.nn.functional.cross_entropy(logits, torch.tensor(labels), reduction="none")
    (losses := losses * torch.tensor(weights)).sum().mul(3).backward()
    np.testing.assert_allclose(scored.losses, losses.detach(), atol=1e-5)
    np.testing.assert_array_equal(scored.right, (logits.argmax(1).numpy() == labels) * weights)
    for ours, theirs in zip(gradients, tensors, strict=True):
        np.testing.assert_allclose(ours, theirs.grad, atol=1e-4)


def test_a_step_with_mmberts_vocabulary_never_holds_all_the_logits():
    model, settings = tiny_config("modernbert", vocab_size=256_000, layers=1), PretrainConfig(batch_size=32)
    program = Program(model, settings, HashTokenizer.special, make_mesh(jax.devices()[:1]))
    logits = 4 * model.vocab_size * settings.batch_size * program.objective.slots(settings.sequence_length)
    assert program.lower_step().compile().memory_analysis().temp_size_in_bytes < logits / 4
