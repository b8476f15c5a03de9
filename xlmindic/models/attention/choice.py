"""Which kernel computes attention on some devices, and whether it can be trusted there."""

import functools
import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from xlmindic.core import progress
from xlmindic.core.errors import first_line
from xlmindic.core.mesh import BATCH_AXES, place, replicated
from xlmindic.models.attention import attend
from xlmindic.models.config import XLA, EncoderConfig, Kernel

# Relative to XLA's float32. A product in TF32 or bfloat16 is past the first.
TOLERANCES = {"float32": 1e-4, "bfloat16": 2e-2}
_WIDEST_HEAD = 128  # a wider one's blocks do not fit a GPU's shared memory
_LONGEST_TRIED = 2048


class Case(NamedTuple):
    """What a kernel is asked to compute."""

    length: int
    head_size: int
    window: int | None
    dtype: str
    rate: float = 0.0
    with_gradients: bool = True


def kernel_for(
    config: EncoderConfig, mesh: Mesh, training: bool, row_axes: Sequence[str] = BATCH_AXES
) -> Kernel:
    """By the kind of device alone, so that it serves for devices that are not there."""
    device = mesh.devices.flat[0]
    if device.platform == "cpu":
        return XLA
    if reason := _why_unfused(device, config, training):
        return Kernel(reason=reason)
    name: Literal["splash", "flash"] = "splash" if device.platform == "tpu" else "flash"
    return Kernel(name, mesh if mesh.size > 1 else None, tuple(row_axes))


def _why_unfused(device: Any, config: EncoderConfig, training: bool) -> str | None:
    if device.platform == "tpu":
        if re.match(r"TPU v[23]\b", device.device_kind):
            return "splash attention needs a TPU v4 or later"
        return "splash attention has no dropout" if training and config.attention_dropout else None
    capability = re.fullmatch(r"(\d+)\.\d+", str(getattr(device, "compute_capability", "")))
    if not capability or int(capability[1]) < 8:
        return "flash attention needs an NVIDIA GPU of compute capability 8.0 or later"
    if config.head_size > _WIDEST_HEAD:
        return f"flash attention takes heads of at most {_WIDEST_HEAD}"
    return None


def checked_kernel(
    config: EncoderConfig,
    mesh: Mesh,
    dtype: str,
    length: int,
    training: bool,
    row_axes: Sequence[str] = BATCH_AXES,
) -> Kernel:
    """The devices' kernel if it agrees with XLA on them, and otherwise XLA. All of their hosts call this."""
    kernel, rate = kernel_for(config, mesh, training, row_axes), config.attention_dropout * training
    length = min(length, _LONGEST_TRIED)
    cases = (Case(length, config.head_size, window, dtype, rate, training) for window in config.windows)
    return verified(kernel, mesh, tuple(cases))


_say_once, _warn_once = functools.cache(progress.say), functools.cache(progress.warn)


@functools.cache
def verified(kernel: Kernel, mesh: Mesh, cases: tuple[Case, ...]) -> Kernel:
    """It says which kernel it gives, on any device but a CPU."""
    if kernel == XLA:
        return kernel
    for case in cases if kernel.name != "xla" else ():
        try:
            error = disagreement(kernel, mesh, case)
            fault = None if error <= TOLERANCES[case.dtype] else f"is off by {error:.1e}"
        except Exception as failure:  # each compiler has errors of its own
            fault = f"does not run ({first_line(failure)})"
        if fault:
            fallback = Kernel(reason=f"{kernel.name} attention {fault} on {mesh.devices.flat[0].device_kind}")
            _warn_once(f"attention falls back to {fallback}. It is slower, and needs more memory.")
            return fallback
    _say_once(f"Attention is by {kernel}.")
    return kernel


def disagreement(kernel: Kernel, mesh: Mesh, case: Case) -> float:
    """The largest relative error of the outputs and gradients, on a packed row for each device."""
    random, shape = np.random.default_rng(0), (mesh.size, case.length)
    vectors = random.standard_normal((4, *shape, 2, case.head_size), np.float32).astype(jnp.dtype(case.dtype))
    documents = 1 + (random.random(shape) < 3 / case.length).cumsum(1, dtype=np.int32)
    documents[:, case.length - case.length // 8 :] = 0

    def results(kernel: Kernel, vectors: Sequence[jax.Array], documents: jax.Array) -> list[jax.Array]:
        options = {"window": case.window, "rate": case.rate, "key": jax.random.key(0), "kernel": kernel}
        run = functools.partial(attend, documents=documents, **options)  # type: ignore[arg-type]
        if not case.with_gradients:
            return [run(*vectors[:3])]
        mixed, pullback = jax.vjp(run, *vectors[:3])
        return [mixed, *pullback(vectors[3])]

    def errors(vectors: Sequence[jax.Array], documents: jax.Array) -> jax.Array:
        truth = results(XLA, [x.astype(jnp.float32) for x in vectors], documents)
        pairs = zip(results(kernel, vectors, documents), truth, strict=True)
        return jnp.stack(
            [jnp.linalg.vector_norm(x - true) / jnp.linalg.vector_norm(true) for x, true in pairs]
        )

    arguments = place((list(vectors), documents), NamedSharding(mesh, PartitionSpec(mesh.axis_names)))
    return float(np.max(jax.device_get(jax.jit(errors, out_shardings=replicated(mesh))(*arguments))))
