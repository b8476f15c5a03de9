"""The keys of an arm that train a model for about so long on this machine."""

from dataclasses import replace
from typing import Any

import jax

from xlmindic.core.errors import XlmindicError
from xlmindic.models.pretrained import Pretrained
from xlmindic.study.forecast import TOKENS_A_SENTENCE, flops_per_second, training_flops

Table = dict[str, Any]
_ROWS, _LENGTH, _MASKED = 8, 128, 19  # on each device
_TRIMMED_SIZE, _NEW_PIECES = 50_000, 2000
_PASSES, _FEWEST_STEPS = 2, 10


def training_keys(
    model: Pretrained,
    minutes: float,
    teaching: Table | None,
    teacher: Pretrained,
    languages: int,
    extends: bool,
) -> Table:
    """With `teaching`, which has keys of [distil], it is distilled. Otherwise it learns to fill masks."""
    flops, rows = 60 * minutes * flops_per_second(), _ROWS * jax.device_count()
    length = min(_LENGTH, model.config.max_length)
    config = replace(model.config, vocab_size=min(model.config.vocab_size, _TRIMMED_SIZE))
    step = rows * training_flops(config, length, 0 if teaching else _MASKED)
    sentences = rows * length / TOKENS_A_SENTENCE / _PASSES if teaching else 0  # new ones, for each step
    step += sentences * training_flops(teacher.config, TOKENS_A_SENTENCE) / 3
    if (steps := int(flops / step)) < _FEWEST_STEPS:
        raise XlmindicError(
            f"--minutes {minutes:g} is under {_FEWEST_STEPS} steps here. Give at least "
            f"{minutes * _FEWEST_STEPS * step / flops + 1:.0f}."
        )
    shape = {"batch_size": rows, "sequence_length": length}
    vocabulary = {"extend": _NEW_PIECES} if extends else {}
    if teaching:
        count = min(round(steps * sentences / languages) + 1, 1_000_000)
        return {
            "vocabulary": vocabulary,
            "distil": teaching | shape | {"steps": steps, "sentences": count, "words": 0},
        }
    first = steps // 2 * extends
    pretrain = shape | {"steps": steps - first, "learning_rate": 5e-5}
    return {"vocabulary": vocabulary | ({"steps": first} if first else {}), "pretrain": pretrain}
