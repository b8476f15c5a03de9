"""What a training step costs, and how fast a device could do it."""

import functools
from typing import Any

from xlmindic.models.families import family_of
from xlmindic.pretrain.program import Program

# The makers' dense bfloat16 peaks in TFLOP/s, for one JAX device: a core on v3, and otherwise a chip.
_PEAKS = {
    "TPU v3": 61.5,
    "TPU v4": 275,
    "TPU v5 lite": 197,
    "TPU v5e": 197,
    "TPU v5": 459,  # a v5p, which also goes by "TPU v5p"
    "TPU v6 lite": 918,
    "TPU v6e": 918,
    "NVIDIA A100": 312,
    "NVIDIA H100 80GB": 989,
    "NVIDIA H200": 989,
    "NVIDIA L4": 121,
    "NVIDIA L40": 181,
    "NVIDIA L40S": 362,
    "Tesla T4": 8.1,  # it has no bfloat16, and multiplies it as float32
}


def peak_flops(device: Any) -> float | None:
    kinds = [kind for kind in _PEAKS if device.device_kind.startswith(kind)]
    return _PEAKS[max(kinds, key=len)] * 1e12 if kinds else None


def step_flops(program: Program) -> int:
    """Of the model's matrix products, forward and backward. What remat repeats is not counted."""
    settings, (pairs, pair_length) = program.settings, program.pair_shape
    row = functools.partial(family_of(program.model).multiply_adds, program.model)
    slots = program.objective.slots(settings.sequence_length)
    return 6 * (settings.batch_size * row(settings.sequence_length, slots) + 2 * pairs * row(pair_length, 0))
