"""The one table of TPUs and GPUs, from their makers' documents."""

from collections.abc import Mapping
from typing import Any, NamedTuple

FREE_DISK_GIB = 75  # of a TPU VM's 100, once the system and the packages are on it

_FLAT = {4: "2x2", 8: "2x4", 16: "4x4", 32: "4x8", 64: "8x8", 128: "8x16", 256: "16x16"}
_CUBIC = {4: "2x2x1", 8: "2x2x2", 16: "2x2x4", 32: "2x4x4", 64: "4x4x4", 128: "4x4x8", 256: "4x8x8"}
_FLAT_BY_CORES = {2 * chips: shape for chips, shape in _FLAT.items() if chips != 8}
_CUBIC_BY_CORES = {2 * chips: shape for chips, shape in _CUBIC.items()}
_FLAT_FROM_ONE = {1: "1x1"} | _FLAT


class TpuGeneration(NamedTuple):
    kinds: tuple[str, ...]  # JAX's names for its device: a core on v3, and otherwise a chip
    teraflops: float  # a device's dense bfloat16 peak
    gib: float  # that a program may use on a device
    runtime: str
    shapes: Mapping[int, str]  # by the number in a type's name: cores on v3, v4 and v5p, else chips
    host_gb: int
    other_hosts_gb: Mapping[int, int] = {}  # by that number

    def host_gib(self, size: int) -> float:
        return self.other_hosts_gb.get(size, self.host_gb) * 10**9 / 2**30


TPUS = {
    "v3": TpuGeneration(("TPU v3",), 61.5, 15.48, "tpu-ubuntu2204-base", _FLAT_BY_CORES, 340),
    "v4": TpuGeneration(("TPU v4",), 275, 30.75, "tpu-ubuntu2204-base", _CUBIC_BY_CORES, 407),
    "v5e": TpuGeneration(
        ("TPU v5 lite", "TPU v5e"), 197, 15.75, "v2-alpha-tpuv5-lite", _FLAT_FROM_ONE, 192, {1: 48, 8: 384}
    ),
    "v5p": TpuGeneration(("TPU v5",), 459, 95.74, "v2-alpha-tpuv5", _CUBIC_BY_CORES, 448),
    "v6e": TpuGeneration(
        ("TPU v6 lite", "TPU v6e"), 918, 31.24, "v2-alpha-tpuv6e", _FLAT_FROM_ONE, 720, {1: 176, 8: 1440}
    ),
}


def tpu_type(name: str) -> tuple[str, int]:
    """Its generation, and its number or else 0. gcloud spells v5e-16 as v5litepod-16."""
    generation, _, size = name.strip().lower().replace("v5litepod", "v5e").partition("-")
    return generation, int(size) if size.isdecimal() and len(size) < 9 else 0


class Card(NamedTuple):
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


CARDS = {
    "h100": Card("NVIDIA H100 80GB HBM3", (9, 0), 79.1, 132, 128, 2048, 228, 50, 3352, 1.98),
    "a100-40gb": Card("NVIDIA A100-SXM4-40GB", (8, 0), 39.4, 108, 64, 2048, 164, 40, 1555, 1.41),
    "a100-80gb": Card("NVIDIA A100-SXM4-80GB", (8, 0), 79.1, 108, 64, 2048, 164, 40, 2039, 1.41),
    "l4": Card("NVIDIA L4", (8, 9), 22.0, 58, 128, 1536, 100, 48, 300, 2.04),
    "t4": Card("Tesla T4", (7, 5), 14.6, 40, 64, 1024, 64, 4, 320, 1.59),
}
_TERAFLOPS = {kind: each.teraflops for each in TPUS.values() for kind in each.kinds} | {
    "NVIDIA A100": 312,
    "NVIDIA H100 80GB": 989,
    "NVIDIA H200": 989,
    "NVIDIA L4": 121,
    "NVIDIA L40": 181,
    "NVIDIA L40S": 362,
    "Tesla T4": 8.1,  # it has no bfloat16, and multiplies it as float32
}


def peak_flops(device: Any) -> float | None:
    """In dense bfloat16, for one of JAX's devices."""
    kinds = [kind for kind in _TERAFLOPS if device.device_kind.startswith(kind)]
    return _TERAFLOPS[max(kinds, key=len)] * 1e12 if kinds else None
