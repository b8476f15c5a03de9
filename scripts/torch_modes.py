"""The ways of running a model in torch that the benchmarks try, so that we are timed against its best."""

import os
from typing import NamedTuple

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # torch shares the GPU

import jax


class Mode(NamedTuple):
    device: str
    compiled: bool
    bfloat16: bool

    def __str__(self):
        return "torch" + ".compile" * self.compiled + ", autocast" * self.bfloat16

    def prepare(self, model, **options):
        """Moves the model to the device, and gives its forward pass."""
        import torch

        model.to(self.device)
        forward = torch.compile(model, **options) if self.compiled else model
        return torch.autocast(self.device, torch.bfloat16, enabled=self.bfloat16)(forward)

    def wait(self):
        import torch

        if self.device == "cuda":
            torch.cuda.synchronize()


def torch_modes():
    """None where torch is not installed, or does not have the device that JAX has."""
    try:
        import torch
    except ImportError:
        return []
    platform = jax.default_backend()
    if platform == "gpu" and torch.cuda.is_available():
        device, precisions = "cuda", [torch.cuda.is_bf16_supported(including_emulation=False)]
    elif platform == "cpu":
        # Without AVX-512 or the like, torch's bfloat16 is many times slower than its float32.
        device, precisions = "cpu", sorted({False, torch.ops.mkldnn._is_mkldnn_bf16_supported()})
    else:
        return []
    return [Mode(device, compiled, bfloat16) for bfloat16 in precisions for compiled in (False, True)]


def ratio(speeds):
    """Ours over the fastest other's, or None where there is no other."""
    others = [speed for name, speed in speeds.items() if name != "xlmindic"]
    return speeds["xlmindic"] / max(others) if others else None
