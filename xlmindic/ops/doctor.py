"""Whether this machine trains, saves and measures correctly, and how fast. It needs no data or network."""

import contextlib
import dataclasses
import functools
import platform
import secrets
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import jax
import numpy as np
import optax
from jax.experimental import multihost_utils
from jax.sharding import Mesh
from upath import UPath

from xlmindic import metrics
from xlmindic.config.training import ModelConfig, Precision, PretrainConfig
from xlmindic.core import progress
from xlmindic.core.accelerators import has_accelerator
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import as_path, write_text
from xlmindic.core.hosts import is_leader, together
from xlmindic.core.mesh import batch_sharding, make_mesh, place, replicated
from xlmindic.metrics.reference import numpy_metrics
from xlmindic.models.attention.choice import Case, kernel_for, verified
from xlmindic.models.families import count_parameters, encoder_config, fast_weights
from xlmindic.models.step import Metrics, TrainState
from xlmindic.pretrain.batches import Rows
from xlmindic.pretrain.checkpoints import Checkpoints
from xlmindic.pretrain.loop import Monitor
from xlmindic.pretrain.memory import fitted_here
from xlmindic.pretrain.program import Constants, Program
from xlmindic.store.folder import package_versions
from xlmindic.tokenizer.base import SpecialIds

T = TypeVar("T")
_SPECIAL = SpecialIds(pad=0, unk=1, cls=2, sep=3, mask=4)
_PACKAGES = """xlmindic jax jaxlib libtpu jax-cuda12-plugin jax-cuda13-plugin flax optax orbax-checkpoint
tensorstore gcsfs numpy"""
# The relative errors allowed in the loss and in any one weight's gradient. A product in TF32 or bfloat16
# is past float32's.
_TOLERANCES = {"float32": (1e-5, 1e-4), "bfloat16": (5e-3, 5e-2)}
_GEOMETRY_TOLERANCE = 2e-5
_ADAM_FRACTION = 0.1  # of the first gradient, that Adam's first moment then holds


@dataclass(frozen=True)
class _Trial:
    model: ModelConfig
    vocabulary: int
    length: int
    rows: int  # on each device
    steps: int
    learning_rate: float


_SMALL = _Trial(ModelConfig(embedding_size=32, hidden_size=64, layers=1, heads=2), 512, 32, 4, 12, 1e-3)
_BASE = _Trial(ModelConfig(), 50_000, 512, 16, 50, 1e-4)  # the paper's ALBERT


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "failed", "skipped"]
    detail: str


@dataclass
class Diagnosis:
    ok: bool = False
    checks: list[Check] = field(default_factory=list)
    precision: str | None = None
    attention: str | None = None  # the kernel that ran
    tokens_per_second: float | None = None
    utilisation: float | None = None
    versions: dict[str, str] = field(default_factory=dict)


def diagnose(precision: Precision = "auto", out: str | None = None) -> Diagnosis:
    """Every host calls this, and all get the same verdicts. The leader's holds the measurements."""
    doctor = _Doctor(precision, out)
    found = doctor.found
    for name in ("devices", "attention", "step", "speed", "checkpoint", "geometry"):
        progress.say(f"Checking: {name}")
        if name == "checkpoint" and out is None and jax.process_count() > 1:
            found.checks.append(Check(name, "skipped", "hosts share no disk: give --out gs://BUCKET/FOLDER"))
            continue
        try:
            found.checks.append(Check(name, "ok", _everywhere(getattr(doctor, name))))
        except XlmindicError as error:
            found.checks.append(Check(name, "failed", str(error)))
            if name == "devices":  # the others would fail for the same reason, or hang
                break
    found.ok = all(check.status != "failed" for check in found.checks)
    return found


def _everywhere(work: Callable[[], T]) -> T:
    """This host's result. A fault of any kind, on any host, is an XlmindicError on all of them.

    Where calls nest, the outer work must not be able to fail on only one host before an inner call.
    """
    results = []

    def attempt() -> None:
        try:
            results.append(work())
        except Exception as error:
            kind = "" if isinstance(error, XlmindicError) else f"{type(error).__name__}: "
            raise XlmindicError(kind + " ".join(str(error).split())[:400]) from error

    together(attempt)
    return results[0]


def _judged(passed: object, detail: str) -> str:
    if not passed:
        raise XlmindicError(detail)
    return detail


class _Doctor:
    """Each check returns what it saw, or raises it."""

    def __init__(self, precision: Precision, out: str | None):
        self._precision, self._out = precision, out
        self.found = Diagnosis(versions={"system": platform.platform()} | package_versions(_PACKAGES))

    @functools.cached_property
    def _small(self) -> Program:
        count = jax.device_count()
        # The least that shards the state, which leaves both axes of the mesh in use where it can.
        fsdp = next((size for size in range(2, count + 1) if count % size == 0), 1)
        return _program(_SMALL, make_mesh(fsdp=fsdp), self._precision).checked()

    def devices(self) -> str:
        mesh = self._small.mesh
        self.found.precision = self._small.compute.dtype
        if _fell_back_to_cpu():
            raise XlmindicError(
                "/dev lists an accelerator, but JAX sees only the CPU. Install JAX's TPU or CUDA extra, "
                "or set JAX_PLATFORMS=cpu."
            )
        numbers = np.arange(1, mesh.size + 1, dtype=np.int32)
        total = jax.jit(jax.numpy.sum, out_shardings=replicated(mesh))(place(numbers, batch_sharding(mesh)))
        _judged(int(total) == numbers.sum(), f"a sum over the devices is {int(total)}, not {numbers.sum()}")
        kind, hosts = mesh.devices.flat[0].device_kind, jax.process_count()
        return f"{mesh.size} × {kind} on {hosts} host{'s' * (hosts > 1)}, fsdp = {mesh.shape['fsdp']}"

    def attention(self) -> str:
        """At base size. A run would fall back on XLA where this fails."""
        model, mesh = encoder_config(_BASE.model, _BASE.vocabulary, _BASE.length), self._small.mesh
        cases = (
            Case(_BASE.length, model.head_size, window, self._small.compute.dtype) for window in (None, 64)
        )
        kernel = verified(chosen := kernel_for(model, mesh, training=True), mesh, tuple(cases))
        self.found.attention = kernel.name
        agrees = "" if kernel.name == "xla" else ", which agrees with XLA with and without a window"
        return _judged(kernel == chosen, f"{kernel}{agrees}")

    def step(self) -> str:
        program = self._small
        loss, gradients = _loss_and_gradients(program)
        if not is_leader():  # every host holds the same results
            return "compared on host 0"
        settings = dataclasses.replace(program.settings, precision="float32")
        cpu = make_mesh(jax.local_devices(backend="cpu")[:1])
        with _unoptimised():
            true_loss, truth = _loss_and_gradients(Program(program.model, settings, _SPECIAL, cpu))
        # Some gradients, such as the keys' bias's, are zero but for rounding.
        floor = 0.01 * np.linalg.norm([np.linalg.norm(each) for each in truth.values()])
        errors = [
            np.linalg.norm(gradients[name] - true) / (np.linalg.norm(true) + floor)
            for name, true in truth.items()
        ]
        loss_error, gradient_error = abs(loss / true_loss - 1), np.max(errors)
        loss_limit, gradient_limit = _TOLERANCES[program.compute.dtype]
        return _judged(
            loss_error <= loss_limit and gradient_error <= gradient_limit,
            f"{program.compute.dtype} against float32 on one CPU device: loss off by {loss_error:.1e} "
            f"(limit {loss_limit:.0e}), worst gradient by {gradient_error:.1e} (limit {gradient_limit:.0e})",
        )

    def speed(self) -> str:
        on_cpu = jax.default_backend() == "cpu"
        program = self._small if on_cpu else fitted_here(_program(_BASE, self._small.mesh, self._precision))
        settings, monitor, losses = program.settings, Monitor(program), []
        for step, (_, measured) in enumerate(_steps(program), 1):
            monitor.launched(step, measured)
            losses.append(measured["loss"])
            if step == 2:  # compiled and warm
                monitor.record()
        record = monitor.record()
        self.found.tokens_per_second = record["tokens_per_second"]
        self.found.utilisation = record["utilisation"]
        first, last = float(losses[0]), float(losses[-1])
        return _judged(
            last < first,
            f"ALBERT of {count_parameters(program.model):,} parameters, {settings.steps} steps of "
            f"{settings.batch_size} × {settings.sequence_length}: the loss must fall, and went from "
            f"{first:.3f} to {last:.3f}",
        )

    def checkpoint(self) -> str:
        program = self._small

        def save() -> TrainState:
            state, _ = next(_steps(program))
            with contextlib.closing(Checkpoints(folder / "checkpoints", program.settings)) as checkpoints:
                checkpoints.save(1, state)
            return state

        def restore() -> TrainState | None:
            with contextlib.closing(Checkpoints(folder / "checkpoints", program.settings)) as checkpoints:
                return checkpoints.restore(program.abstract_state)

        with _shared_folder(self._out) as folder:
            state, restored = _everywhere(save), _everywhere(restore)
        where = self._out or "a temporary folder"
        _judged(restored is not None, f"a checkpoint was saved to {where}, and then not found there")
        _judged(_own_bytes(restored) == _own_bytes(state), f"the state came back changed from {where}")
        return f"saved to {where}, and restored bit for bit"

    def geometry(self) -> str:
        random = np.random.default_rng(0)
        # Languages, sentences and noise overlap, so that no metric is at 0 or 1.
        parts = [random.normal(size=shape) for shape in ((32,), (4, 1, 32), (300, 32), (4, 300, 32))]
        vectors = (2 * parts[0] + 0.7 * parts[1] + parts[2] + parts[3]).astype(np.float32)
        found = {name: estimate.value for name, estimate in metrics.all_metrics(vectors).items()}
        pairs = ~np.eye(len(vectors), dtype=bool)
        errors = {
            name: np.abs(np.asarray(found[name]) - true)[pairs].max()
            for name, true in numpy_metrics(vectors).items()
        }
        worst = list(errors)[np.argmax(list(errors.values()))]
        return _judged(
            errors[worst] <= _GEOMETRY_TOLERANCE,
            f"{len(errors)} metrics against NumPy: the worst, {worst}, is off by {errors[worst]:.1e} "
            f"(limit {_GEOMETRY_TOLERANCE:.0e})",
        )


def _fell_back_to_cpu() -> bool:
    return jax.default_backend() == "cpu" and not jax.config.values["jax_platforms"] and has_accelerator()


def _program(trial: _Trial, mesh: Mesh, precision: Precision) -> Program:
    settings = PretrainConfig(
        steps=trial.steps,
        batch_size=trial.rows * mesh.size,
        sequence_length=trial.length,
        learning_rate=trial.learning_rate,
        warmup_steps=0,
        precision=precision,
    )
    return Program(encoder_config(trial.model, trial.vocabulary, trial.length), settings, _SPECIAL, mesh)


def _steps(program: Program) -> Iterator[tuple[TrainState, Metrics]]:
    """Pretraining on one made-up batch, whose tokens follow Zipf's law. Each row holds two texts."""
    mesh, settings, size = program.mesh, program.settings, program.model.vocab_size
    shape = (settings.batch_size, 2, settings.sequence_length // 2)
    ids = 5 + np.random.default_rng(0).zipf(1.3, shape) % (size - 5)
    ids[..., 0], ids[..., -2:] = _SPECIAL.cls, _SPECIAL.sep
    documents = np.broadcast_to([[1], [2]], shape)
    rows = Rows(*(array.reshape(len(ids), -1).astype(np.int32) for array in (ids, documents)))
    rows, stop = place((rows, np.zeros(mesh.size, np.int32)), batch_sharding(mesh))
    constants = place(Constants(np.int32(0), np.arange(size) % 2 == 1), replicated(mesh))
    state = program.start(place(fast_weights(program.model, 0, np.full(size, 1 / size)), replicated(mesh)))
    for _ in range(settings.steps):
        state, measured = program.step(state, rows, constants, stop, None)
        yield state, measured


def _loss_and_gradients(program: Program) -> tuple[float, dict[str, np.ndarray]]:
    """Read from the optimiser's state, so that what is checked is the very step that trains."""
    state, measured = next(_steps(program))
    moments = jax.jit(dict, out_shardings=replicated(program.mesh))(optax.tree.get(state.optimizer, "mu"))
    scale = max(float(measured["gradient_norm"]) / program.settings.clip_norm, 1) / _ADAM_FRACTION
    return float(measured["loss"]), {name: scale * np.asarray(each) for name, each in moments.items()}


@contextlib.contextmanager
def _unoptimised() -> Iterator[None]:
    """For a program that runs once, compiling is nearly all of the time."""
    flag = "jax_disable_most_optimizations"
    before = jax.config.values[flag]
    jax.config.update(flag, True)
    try:
        yield
    finally:
        jax.config.update(flag, before)


def _own_bytes(state: Any) -> list[bytes]:
    shards = (shard for leaf in jax.tree.leaves(state) for shard in leaf.addressable_shards)
    return [np.asarray(shard.data).tobytes() for shard in shards]


@contextlib.contextmanager
def _shared_folder(out: str | None) -> Iterator[UPath]:
    """A new folder, deleted afterwards. Orbax would wait for minutes on hosts that do not all see it."""
    number = multihost_utils.broadcast_one_to_all(np.int32(secrets.randbits(31)))
    folder = as_path(out or tempfile.gettempdir()) / f"xlmindic-doctor-{int(number):08x}"

    def see_all() -> None:
        folder.fs.invalidate_cache()
        seen = all((folder / f"host-{host}").exists() for host in range(jax.process_count()))
        _judged(seen, f"the hosts do not share {out}. Give --out a folder in a bucket.")

    def remove() -> None:
        folder.fs.invalidate_cache()
        if folder.exists():
            folder.fs.rm(folder.path, recursive=True)

    try:
        _everywhere(lambda: write_text(folder / f"host-{jax.process_index()}", ""))
        _everywhere(see_all)
        yield folder
        _everywhere(lambda: remove() if is_leader() else None)
    except BaseException:
        with contextlib.suppress(Exception):  # the first fault is the one to report
            remove()
        raise
