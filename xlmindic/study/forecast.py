"""How long the rest of a study will take on this machine, from its arithmetic and the machine's speed."""

import time
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from xlmindic.core import progress
from xlmindic.core.done import FILES
from xlmindic.core.hardware import peak_flops
from xlmindic.models.config import EncoderConfig
from xlmindic.models.families import family_of
from xlmindic.study.arm import ArmInputs
from xlmindic.study.graph import Node
from xlmindic.tasks.evaluate import recipe_of
from xlmindic.tasks.recipes import for_untrained
from xlmindic.tasks.search import settings_of
from xlmindic.tasks.task import Task

_LEAST_FLOPS = 1e12  # under which a study is over before a forecast would help
_CHARACTERS_A_TOKEN = 2.5
TOKENS_A_SENTENCE, _TOKENS_A_WORD = 30, 4
_OF_PEAK = 0.3  # that an accelerator is taken to reach
_HALF_SPEED_WIDTH = 256  # at which a CPU's step runs at half the speed of its matrix products


def flops_per_second() -> float:
    """Of this process's devices, on large products."""
    if peak := peak_flops(jax.devices()[0]):
        return _OF_PEAK * peak * jax.device_count()
    matrix, seconds = jnp.ones((1024, 1024)), []
    for _ in range(4):
        started = time.perf_counter()
        jax.block_until_ready(matrix @ matrix)
        seconds.append(time.perf_counter() - started)
    return 2 * len(matrix) ** 3 / min(seconds)


def tell_duration(nodes: Sequence[Node], arms: Sequence[ArmInputs], speed: Callable[[], float]) -> None:
    """Of the training that is not begun or not finished. `speed` is the whole machine's."""
    by_name, teaching, pretraining, tuning = {arm.name: arm for arm in arms}, 0.0, 0.0, 0.0
    for node in (node for node in nodes if node.job.on_accelerator and not node.job.shard):
        job, arm = node.job, by_name[node.job.arms[0]]
        if not arm.will_train:
            continue
        if job.kind == "pretrain" and not arm.is_trained(job.seed, FILES):
            settings = arm.config.pretrain
            rows, length = arm.config.mlm_steps * settings.batch_size, settings.sequence_length
            pretraining += rows * _flops(arm, length, round(settings.mask_rate * length))
            if distil := arm.config.distil:
                pretraining += distil.steps * distil.batch_size * _flops(arm, distil.sequence_length)
        elif job.language in arm.config.languages and not node.is_done():
            teaching += _teacher_flops(arm)
        elif job.task and (task := arm.task(job.task)).kind.is_fine_tuned:
            tuning += _tuning_flops(arm, for_untrained(task, arm.width) if job.kind == "untrained" else task)
    if teaching + pretraining + tuning < _LEAST_FLOPS:
        return
    rate = speed()
    parts = {
        "the teacher's reading": teaching / rate,
        "pretraining": pretraining / rate,
        "fine-tuning": tuning / rate,
    }
    progress.say(
        f"On this machine, expect roughly {_spoken(sum(parts.values()))} of training: "
        f"{', '.join(f'{_spoken(seconds)} of {name}' for name, seconds in parts.items() if seconds)}."
    )


def training_flops(config: EncoderConfig, tokens: int, targets: int = 0) -> float:
    """Of one text, forward and backward. A narrow model counts for more, as it keeps no machine busy."""
    slowness = 1 + _HALF_SPEED_WIDTH / config.hidden_size
    return 6 * family_of(config).multiply_adds(config, tokens, targets) * slowness


def _flops(arm: ArmInputs, tokens: int, targets: int = 0) -> float:
    return training_flops(arm.encoder(arm.config.tokenizer.vocab_size), tokens, targets)


def _teacher_flops(arm: ArmInputs) -> float:
    """For one language, if the corpus has all the texts that are asked for."""
    assert arm.teacher and arm.config.distil
    counts = {TOKENS_A_SENTENCE: arm.config.distil.sentences, _TOKENS_A_WORD: arm.config.distil.words}
    return sum(count * training_flops(arm.teacher.config, tokens) / 3 for tokens, count in counts.items())


def _tuning_flops(arm: ArmInputs, task: Task) -> float:
    total, grid, seeds = 0.0, settings_of(task.config.grid), task.config.seeds
    trials = len(grid) * (1 if task.has_default_grid else seeds) if task.config.grid else 0
    recipe = recipe_of(arm.encoder(arm.config.tokenizer.vocab_size), task.with_settings(**grid[-1]))
    for fit in task.fits:
        train = task.examples("train", fit.train)
        characters = sum(len(text) for example in train for text in task.kind.texts(example)) / len(train)
        examples = recipe.steps * recipe.batch_size if recipe.steps else (recipe.epochs or 1) * len(train)
        tokens = min(round(characters / _CHARACTERS_A_TOKEN) + 2, recipe.max_length)
        total += (trials + seeds) * examples * _flops(arm, tokens)
    return total


def _spoken(seconds: float) -> str:
    units = (("day", 86_400), ("hour", 3600))
    unit, length = next((each for each in units if seconds >= 2 * each[1]), ("minute", 60))
    count = max(float(f"{seconds / length:.2g}"), 1)
    return f"{count:,.0f} {unit}{'s' * (round(count) > 1)}"
