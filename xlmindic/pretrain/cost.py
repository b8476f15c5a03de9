"""What a training step costs."""

import functools

from xlmindic.models.families import family_of
from xlmindic.pretrain.program import Program


def step_flops(program: Program) -> int:
    """Of the model's matrix products, forward and backward. What remat repeats is not counted."""
    settings, (pairs, pair_length) = program.settings, program.pair_shape
    row = functools.partial(family_of(program.model).multiply_adds, program.model)
    slots = program.masked_in_row
    return 6 * (settings.batch_size * row(settings.sequence_length, slots) + 2 * pairs * row(pair_length, 0))
