"""Which GPUs and TPU chips this machine has, found without taking hold of them as JAX would."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

from xlmindic.core import progress
from xlmindic.core.errors import XlmindicError, first_line

_DEVICES, _WSL_DRIVER = Path("/dev"), Path("/usr/lib/wsl/lib/libcuda.so.1")
_COUNT_GPUS = "import jax; print(len(jax.devices('gpu')))"


def cuda_plugin() -> int | None:
    """The CUDA version of the plugin that JAX can import."""
    return next((cuda for cuda in (13, 12) if importlib.util.find_spec(f"jax_cuda{cuda}_plugin")), None)


def _has_gpu() -> bool:
    """WSL has one device for all of its cards, whoever made them."""
    return any(_DEVICES.glob("nvidia[0-9]*")) or ((_DEVICES / "dxg").exists() and _WSL_DRIVER.exists())


def _tpu_chips() -> int:
    return sum(len(list(_DEVICES.glob(pattern))) for pattern in ("accel[0-9]*", "vfio/[0-9]*"))


def has_accelerator() -> bool:
    return _has_gpu() or _tpu_chips() > 0


def is_cpu_chosen() -> bool:
    return os.environ.get("JAX_PLATFORMS", "").lower() == "cpu"


def may_use_accelerator() -> bool:
    """If not, JAX is sure to compute on the CPU."""
    return not is_cpu_chosen() and (_tpu_chips() > 0 or (_has_gpu() and cuda_plugin() is not None))


def usable_accelerators() -> tuple[str, list[str]]:
    """Their kind, and the ids of those that JAX can use."""
    if is_cpu_chosen():
        return "cpu", []
    if _has_gpu():
        return "gpu", _usable_gpus()
    visible = os.environ.get("TPU_VISIBLE_CHIPS", ",".join(map(str, range(_tpu_chips()))))
    return "tpu", list(filter(None, visible.split(",")))


def visible_gpus() -> list[str] | None:
    """None where nothing restricts them."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return None if visible is None else [each for each in visible.split(",") if each not in ("", "-1")]


def _usable_gpus() -> list[str]:
    if (visible := visible_gpus()) == []:
        return []
    if not (count := _count_gpus()):
        if _was_given_gpus():
            raise XlmindicError(f"This job was given a GPU, and JAX cannot use it. {_gpu_remedy()}")
        progress.warn(f"JAX cannot use this machine's GPU, so the jobs run on its CPU. {_gpu_remedy()}")
    return (visible or list(map(str, range(count))))[:count]


def _count_gpus() -> int:
    """JAX is asked in a process of its own, which lets go of them."""
    if not cuda_plugin():
        return 0
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    asked = subprocess.run([sys.executable, "-P", "-c", _COUNT_GPUS], env=environment, capture_output=True)
    return 0 if asked.returncode else int(asked.stdout.split()[-1])


def _gpu_remedy() -> str:
    if is_cpu_chosen():
        return "Unset JAX_PLATFORMS, which says cpu."
    if not (cuda := cuda_plugin()):
        return "This Python has no CUDA plugin: in the clone, pip install '.[cuda]'."
    return f"Check that the card and its driver suit CUDA {cuda}: `xlmindic doctor` says more."


def refuse_without_gpu_plugin() -> None:
    """Before GPUs are booked for this Python, on a machine that need have none."""
    if is_cpu_chosen() or not cuda_plugin():
        raise XlmindicError(f"--slurm asks for GPUs, and JAX would not use them. {_gpu_remedy()}")


def require_gpu() -> None:
    """JAX falls back on the CPU in silence."""
    import jax

    try:
        is_idle = jax.default_backend() == "cpu"
    except RuntimeError as error:
        raise XlmindicError(f"JAX cannot start this job's GPU: {first_line(error)} {_gpu_remedy()}") from None
    if is_idle:
        raise XlmindicError(f"This job was given a GPU, and JAX sees only the CPU. {_gpu_remedy()}")


def refuse_idle_gpus() -> None:
    """For a command that users run in a Slurm allocation of their own."""
    if _was_given_gpus() and not is_cpu_chosen():
        require_gpu()


def _was_given_gpus() -> bool:
    return os.environ.get("SLURM_GPUS_ON_NODE", "0") != "0"
