"""TPUs and GPUs that are not there, for their compilers to compile for."""

import importlib.util
import os
from dataclasses import dataclass
from typing import Any

import jax
from jax.experimental import topologies

from xlmindic.core.accelerators import cuda_plugin
from xlmindic.core.errors import XlmindicError, first_line
from xlmindic.core.hardware import CARDS, TPUS, Card, tpu_type

# Without these, libtpu logs errors about the VM that it is not on.
_SILENCING = {"TPU_WORKER_HOSTNAMES": "localhost", "TPU_WORKER_ID": "0", "TPU_ACCELERATOR_TYPE": "v3-8"}
_TAKEN_BY_JAX = 0.75  # of a GPU's memory, by default
_MOST_GPUS = 8


@dataclass(frozen=True)
class Target:
    name: str
    devices: list[Any]
    gib: float  # that a program may use on each
    host_gib: float | None = None  # known only for a TPU


def absent_tpu(name: str) -> Target:
    """`name` is as gcloud spells it, such as v3-8 or v5litepod-16; v5e-16 also works."""
    generation, size = tpu_type(name)
    if not (tpu := TPUS.get(generation)) or not (shape := tpu.shapes.get(size)):
        known = "; ".join(f"{kind}-{', '.join(map(str, each.shapes))}" for kind, each in TPUS.items())
        raise XlmindicError(f"--tpu {name} is not a known type. Choose from: {known}.")
    if not importlib.util.find_spec("libtpu"):
        raise XlmindicError("Planning needs the TPU compiler, on Linux: in the clone, pip install '.[tpu]'.")
    _use_no_accelerator()
    for variable, value in _SILENCING.items():
        os.environ.setdefault(variable, value)
    options: dict[str, Any] = {"chip_config_name": "megacore"} if generation in ("v4", "v5p") else {}
    if shape == "1x1":
        options["chips_per_host_bounds"] = (1, 1, 1)
    try:
        topology = topologies.get_topology_desc(f"{generation}:{shape}", "tpu", **options)
    except RuntimeError as error:
        raise XlmindicError(
            f"The TPU compiler did not start: {first_line(error)} One process can use it at a time."
        ) from None
    return Target(f"{generation}-{size}", list(topology.devices), tpu.gib, tpu.host_gib(size))


def absent_gpu(name: str) -> Target:
    """`name` is a card's, and after a colon how many one machine has, as in Slurm: h100, or a100-80gb:8."""
    kind, _, count = name.strip().lower().partition(":")
    kind = {"a100": "a100-40gb", "a100-40": "a100-40gb", "a100-80": "a100-80gb"}.get(kind, kind)
    if kind not in CARDS or (count := count or "1") not in map(str, range(1, _MOST_GPUS + 1)):
        raise XlmindicError(
            f"--gpu {name} is not a known type. Choose from: {', '.join(CARDS)}; "
            f"and for up to {_MOST_GPUS} of them, add their number, as in h100:8."
        )
    if not (cuda := cuda_plugin()):
        raise XlmindicError("Planning needs the GPU compiler, on Linux: in the clone, pip install '.[cuda]'.")
    _use_no_accelerator()
    card = CARDS[kind]
    try:
        options = {"target_config": _target_config(card, cuda), "topology": f"1x1x{count}"}
        topology = topologies.get_topology_desc(platform="cuda", **options)
    except RuntimeError as error:
        raise XlmindicError(
            f"The GPU compiler did not start: {first_line(error)} Install its plugin at JAX's own version."
        ) from None
    return Target(
        f"{kind}:{count}".removesuffix(":1"), list(topology.devices), round(_TAKEN_BY_JAX * card.gib, 2)
    )


def _use_no_accelerator() -> None:
    """Before any plugin loads, so that none looks for a real device or asks a metadata server."""
    os.environ["TPU_SKIP_MDS_QUERY"] = "1"
    jax.config.update("jax_platforms", "cpu")
    jax.devices()  # which registers the plugins


def _target_config(card: Card, cuda: int) -> str:
    """XLA's GpuTargetConfigProto, as text."""
    major, minor = card.capability
    reserved_kib = 1 if major >= 8 else 0
    return f"""
    gpu_device_info {{
      cuda_compute_capability {{ major: {major} minor: {minor} }}
      device_memory_size: {int(card.gib * 2**30)} memory_bandwidth: {card.gb_per_second * 10**9}
      l2_cache_size: {card.l2_mib * 2**20} clock_rate_ghz: {card.ghz}
      core_count: {card.cores} fpus_per_core: {card.lanes} threads_per_core_limit: {card.threads}
      shared_memory_per_core: {card.shared_kib * 1024} shared_memory_per_block: 49152
      shared_memory_per_block_optin: {(card.shared_kib - reserved_kib) * 1024}
      threads_per_block_limit: 1024 threads_per_warp: 32
      registers_per_core_limit: 65536 registers_per_block_limit: 65536
      block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
    }}
    platform_name: "CUDA" device_description_str: "{card.kind}"
    runtime_version {{ major: {cuda} minor: {9 if cuda == 12 else 0} }}
    dnn_version_info {{ major: 9 minor: 12 }}
    """
