"""Fine-tuning, prediction and `encode` reach the devices' kernel, and get XLA's results from it."""

import jax
import numpy as np
import pytest

from tests.tiny import tiny_pretrained
from xlmindic.models.attention import choice, flash
from xlmindic.models.config import Kernel
from xlmindic.models.encode import encode
from xlmindic.models.layers import Encoder
from xlmindic.tasks import batches
from xlmindic.tasks.finetune import FineTuning
from xlmindic.tasks.presets import resolve_recipe


@pytest.fixture
def with_flash(monkeypatch):
    """Runs work as on GPUs, and gives its result with the dropout rates that reached the kernel."""

    def run(work):
        rates, attend = set(), flash.attend

        def kernel_for(_config, mesh, _training, row_axes):
            return Kernel("flash", mesh, tuple(row_axes), interpret=True)

        def noting(*arrays, **options):
            rates.add(0 if arrays[-1] is None else options["rate"])
            return attend(*arrays, **options)

        monkeypatch.setattr(choice, "kernel_for", kernel_for)
        monkeypatch.setattr(choice, "disagreement", lambda *_: 0)
        monkeypatch.setattr(flash, "attend", noting)
        return work(), rates

    return run


@pytest.mark.slow
def test_seeds_that_share_the_devices_each_get_their_own_gradients(toy_task, monkeypatch, with_flash):
    monkeypatch.setattr(batches, "devices_per_seed", lambda *_: 2)
    monkeypatch.setattr(
        Encoder, "_are_few", lambda *_: False
    )  # or the last layer's draws depend on the kernel
    model, task = tiny_pretrained("bert", attention_dropout=0.2), toy_task(epochs=1, batch_size=64)
    tuning = FineTuning(model, task, task.fits[0], resolve_recipe(task.config, "epochs"), "float32")

    def tuned():
        return {each.seed: (each.weights, each.dev) for each in tuning.run([0, 1], lambda _count: None)}

    plain, (fused, rates) = tuned(), with_flash(tuned)
    assert rates == {0, 0.2}
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, atol=1e-4), fused, plain)


def test_encode_gives_the_same_vectors(with_flash):
    model, texts = tiny_pretrained("modernbert"), [f"word {number} " * number for number in range(1, 20)]
    plain, (fused, rates) = encode(model, texts), with_flash(lambda: encode(model, texts))
    assert rates == {0}
    np.testing.assert_allclose(fused, plain, atol=1e-5)
