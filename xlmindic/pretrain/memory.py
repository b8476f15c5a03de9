"""Whether a training step fits in memory, and in how many microbatches. The compiler says."""

import contextlib
import dataclasses
import functools
import math
import re
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils

from xlmindic.config.training import PretrainConfig
from xlmindic.core import progress
from xlmindic.core.errors import XlmindicError, is_out_of_memory
from xlmindic.core.machine import jobs_at_once, memory_bytes
from xlmindic.core.mesh import make_mesh
from xlmindic.models.config import EncoderConfig
from xlmindic.models.families import count_parameters
from xlmindic.pretrain.program import Program

_GIB = 2**30
_NEEDED = re.compile(r"(?:Used |temporaries \()([\d.]+)([MGT])|Allocation \(size=(\d+)\)")
# What a step may take of the memory. On a CPU, checkpoints and other programs need the same memory.
_FILLED, _FILLED_ON_A_CPU = 0.9, 0.6
_REMEDY = (
    "Shrink the model or pretrain.sequence_length, set pretrain.remat = true or, on several devices, "
    "raise pretrain.fsdp."
)


@dataclasses.dataclass(frozen=True)
class StepMemory:
    program: Program
    fits: bool
    gib: float  # on each device. Where it does not fit, the least that the compiler said it needs
    cycles: int | None = None  # a TPU compiler's estimate. Uncalibrated: good only for comparing variants


def _capacity_gib() -> float:
    """Of one of this process's devices. The CPU's devices share the machine's memory."""
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        return memory_bytes() / jax.local_device_count() / _GIB
    return (device.memory_stats() or {}).get("bytes_limit", math.inf) / _GIB


def _state_gib(model: EncoderConfig, settings: PretrainConfig) -> float:
    """Whatever the fsdp, a step gathers the weights. Adam's two moments and the gradient may be split."""
    return 4 * count_parameters(model) * (1 + 3 / settings.fsdp) / _GIB


def _row_gib(model: EncoderConfig, settings: PretrainConfig, dtype: str) -> float:
    """The least that a row keeps for the backward pass."""
    width = model.hidden_size if settings.remat else 4 * model.hidden_size + model.ffn_size
    return settings.sequence_length * model.layers * width * jnp.dtype(dtype).itemsize / _GIB


def check_memory(model: EncoderConfig, settings: PretrainConfig, arm: str) -> None:
    """With no compilation, it refuses only what cannot fit."""
    rows = settings.batch_size / settings.microbatches / jax.device_count() if settings.microbatches else 1
    needed = _state_gib(model, settings) + rows * _row_gib(model, settings, "bfloat16")
    if needed > (capacity := _capacity_gib()):
        raise XlmindicError(
            f"The model of {arm} is too large for memory: {count_parameters(model):,} parameters, their "
            f"optimiser state and a microbatch need at least {needed:,.1f} GiB, and a device here has "
            f"{capacity:,.1f}. {_remedy(settings)} To prepare it for a larger machine, add --until tokenizer."
        )


def _remedy(settings: PretrainConfig) -> str:
    return "Leave out pretrain.microbatches, and the run chooses it." if settings.microbatches else _REMEDY


@functools.lru_cache(maxsize=2)  # so that arms and seeds of one shape compile once
def fitted_here(program: Program) -> Program:
    """With its kernel checked and its microbatches chosen, on the real devices. Every host calls this."""
    capacity = _capacity_gib()
    if jax.process_count() > 1:  # all must choose alike
        capacity = float(np.min(multihost_utils.process_allgather(np.float32(capacity))))
    if not (fit := fit_step(program.checked(), capacity)).fits:
        raise XlmindicError(
            f"A training step needs {fit.gib:,.1f} GiB or more in {fit.program.microbatches} microbatch(es), "
            f"and a device here has {capacity:,.1f}. {_remedy(program.settings)}"
        )
    return fit.program


def fit_step(program: Program, capacity: float) -> StepMemory:
    """Unless its settings say how many, with about the fewest microbatches that leave some memory spare."""
    settings, rows = program.settings, program.settings.batch_size // program.mesh.size
    if settings.microbatches:
        return _compiled(program, capacity)
    room = capacity * (_FILLED_ON_A_CPU / jobs_at_once() if program.platform == "cpu" else _FILLED)
    state, row = _state_gib(program.model, settings), _row_gib(program.model, settings, program.compute.dtype)
    count, tried = 0, []
    while True:
        # Each compilation may take minutes, so what the last one needed says which to try next.
        divisors = (each for each in range(count + 1, rows) if rows % each == 0)
        count = next((each for each in divisors if state + rows // each * row <= room), rows)
        fit = _compiled(program if count == 1 else _with(program, microbatches=count), capacity)
        tried.append(fit)
        if (fit.fits and fit.gib <= room) or count == rows:
            # Not always the last: microbatches need room for the sum of their gradients.
            return min(reversed(tried), key=lambda each: each.gib if each.fits else math.inf)
        row = (fit.gib - state) / (rows // count)


def find_remedy(program: Program, capacity: float) -> tuple[dict[str, Any], StepMemory] | None:
    """Keys of [pretrain] that leave the model as it is, and with which the step fits. Cheapest first."""
    split = {"fsdp": program.mesh.size}
    tried = [program.settings]
    for changes in ({}, split, split | {"remat": True}):
        changed = _with(program, **changes, microbatches=None)
        if changed.settings not in tried and (fit := fit_step(changed, capacity)).fits:
            keys = {key: value for key, value in changes.items() if value != getattr(program.settings, key)}
            return keys | ({"microbatches": fit.program.microbatches} if tried[0].microbatches else {}), fit
        tried.append(changed.settings)
    return None


def _with(program: Program, **changes: Any) -> Program:
    settings = dataclasses.replace(program.settings, **changes)
    mesh = program.mesh
    if settings.fsdp != program.settings.fsdp:
        mesh = make_mesh(list(mesh.devices.flat), settings.fsdp)
    return dataclasses.replace(program, settings=settings, mesh=mesh)


def _compiled(program: Program, capacity: float) -> StepMemory:
    if program.platform != "cpu":
        progress.say(
            f"Compiling the step with microbatches = {program.microbatches}, fsdp = {program.settings.fsdp}, "
            f"remat = {str(program.settings.remat).lower()}. At full size this takes minutes."
        )
    progress.pulse()
    try:
        compiled = program.lower_step().compile()
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        return StepMemory(program, False, _needed(str(error), capacity))
    memory: Any = compiled.memory_analysis()
    state = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    gib = (state + memory.temp_size_in_bytes + memory.generated_code_size_in_bytes) / _GIB
    # The compiler lists a loop's body once, so with microbatches its sum would mislead.
    cycles = _cycles(compiled) if program.platform == "tpu" and program.microbatches == 1 else None
    return StepMemory(program, gib <= capacity, gib, cycles)


def _cycles(compiled: jax.stages.Compiled) -> int | None:
    try:
        text = compiled.as_text() or ""
    except jax.errors.JaxRuntimeError:  # jaxlib cannot print every program that a newer libtpu makes
        return None
    return sum(map(int, re.findall(r'"estimated_cycles":"(\d+)"', text))) or None


def _needed(message: str, capacity: float) -> float:
    """The wording differs between compilers. Whatever it is, the step needs more than there is."""
    if not (match := _NEEDED.search(message)):
        return capacity
    gib = int(match[3]) / _GIB if match[3] else float(match[1]) * 1024.0 ** "MGT".index(match[2]) / 1024
    return max(gib, capacity)


@contextlib.contextmanager
def explaining_memory(title: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise XlmindicError(
            f"{title} ran out of memory. Its checkpoints are kept. Stop any other program that uses that "
            "memory, or set pretrain.microbatches above the number in the log."
        ) from None
