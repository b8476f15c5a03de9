"""TPUs and GPUs that are not there, for their compilers to compile for."""

import importlib.util
import os
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
from jax.experimental import topologies

from xlmindic.core.accelerators import cuda_plugin
from xlmindic.core.errors import XlmindicError, first_line

_FLAT = {4: "2x2", 8: "2x4", 16: "4x4", 32: "4x8", 64: "8x8", 128: "8x16", 256: "16x16"}
_CUBIC = {4: "2x2x1", 8: "2x2x2", 16: "2x2x4", 32: "2x4x4", 64: "4x4x4", 128: "4x4x8", 256: "4x8x8"}
_CUBIC_BY_CORES = {2 * chips: shape for chips, shape in _CUBIC.items()}
_SHAPES = {  # by the number in the type's name: cores on v3, v4 and v5p, else chips
    "v3": {2 * chips: shape for chips, shape in _FLAT.items() if chips != 8},
    "v4": _CUBIC_BY_CORES,
    "v5e": {1: "1x1"} | _FLAT,
    "v5p": _CUBIC_BY_CORES,
    "v6e": {1: "1x1"} | _FLAT,
}
_DEVICE_GIB = {"v3": 15.48, "v4": 30.75, "v5e": 15.75, "v5p": 95.74, "v6e": 31.24}  # that a program may use
# A host's memory, by type or else by generation. The launcher, which cannot import this, has the same table.
_HOST_GB = {"v3": 340, "v4": 407, "v5p": 448, "v5e": 192, "v5e-8": 384, "v6e": 720, "v6e-8": 1440}
_HOST_GB |= {"v5e-1": 48, "v6e-1": 176}
# Without these, libtpu logs errors about the VM that it is not on.
_SILENCING = {"TPU_WORKER_HOSTNAMES": "localhost", "TPU_WORKER_ID": "0", "TPU_ACCELERATOR_TYPE": "v3-8"}


class _Card(NamedTuple):
    """From NVIDIA's data sheets, and its table of compute capabilities."""

    kind: str
    capability: tuple[int, int]
    gib: float
    cores: int
    lanes: int  # this and the next two are of one core
    threads: int
    shared_kib: int
    l2_mib: int
    gb_per_second: int
    ghz: float


_CARDS = {
    "h100": _Card("NVIDIA H100 80GB HBM3", (9, 0), 79.1, 132, 128, 2048, 228, 50, 3352, 1.98),
    "a100-40gb": _Card("NVIDIA A100-SXM4-40GB", (8, 0), 39.4, 108, 64, 2048, 164, 40, 1555, 1.41),
    "a100-80gb": _Card("NVIDIA A100-SXM4-80GB", (8, 0), 79.1, 108, 64, 2048, 164, 40, 2039, 1.41),
    "l4": _Card("NVIDIA L4", (8, 9), 22.0, 58, 128, 1536, 100, 48, 300, 2.04),
    "t4": _Card("Tesla T4", (7, 5), 14.6, 40, 64, 1024, 64, 4, 320, 1.59),
}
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
    match = re.fullmatch(rf"({'|'.join(_SHAPES)})-(\d+)", name.strip().lower().replace("v5litepod", "v5e"))
    if not match or not (shape := _SHAPES[match[1]].get(int(match[2]))):
        known = "; ".join(f"{kind}-{', '.join(map(str, shapes))}" for kind, shapes in _SHAPES.items())
        raise XlmindicError(f"--tpu {name} is not a known type. Choose from: {known}.")
    if not importlib.util.find_spec("libtpu"):
        raise XlmindicError("Planning needs the TPU compiler, on Linux: in the clone, pip install '.[tpu]'.")
    _use_no_accelerator()
    for variable, value in _SILENCING.items():
        os.environ.setdefault(variable, value)
    options: dict[str, Any] = {"chip_config_name": "megacore"} if match[1] in ("v4", "v5p") else {}
    if shape == "1x1":
        options["chips_per_host_bounds"] = (1, 1, 1)
    try:
        topology = topologies.get_topology_desc(f"{match[1]}:{shape}", "tpu", **options)
    except RuntimeError as error:
        raise XlmindicError(
            f"The TPU compiler did not start: {first_line(error)} One process can use it at a time."
        ) from None
    host_gib = _HOST_GB.get(match[0], _HOST_GB[match[1]]) * 10**9 / 2**30
    return Target(match[0], list(topology.devices), _DEVICE_GIB[match[1]], host_gib)


def absent_gpu(name: str) -> Target:
    """`name` is a card's, and after a colon how many one machine has, as in Slurm: h100, or a100-80gb:8."""
    kind, _, count = name.strip().lower().partition(":")
    kind = {"a100": "a100-40gb", "a100-40": "a100-40gb", "a100-80": "a100-80gb"}.get(kind, kind)
    if kind not in _CARDS or (count := count or "1") not in map(str, range(1, _MOST_GPUS + 1)):
        raise XlmindicError(
            f"--gpu {name} is not a known type. Choose from: {', '.join(_CARDS)}; "
            f"and for up to {_MOST_GPUS} of them, add their number, as in h100:8."
        )
    if not (cuda := cuda_plugin()):
        raise XlmindicError("Planning needs the GPU compiler, on Linux: in the clone, pip install '.[cuda]'.")
    _use_no_accelerator()
    card = _CARDS[kind]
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


def _target_config(card: _Card, cuda: int) -> str:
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
