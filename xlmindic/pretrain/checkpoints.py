"""Asynchronous Orbax checkpoints of the training state. Every process must make every call."""

import asyncio
import contextlib
import errno
import functools
import gc
import json
import logging
import os
import re
import sys
import time
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import jax
from jax.experimental import multihost_utils
from orbax.checkpoint import v1 as ocp
from upath import UPath

from xlmindic.config.training import PretrainConfig
from xlmindic.core import progress
from xlmindic.core.checksums import verified_json, with_checksum
from xlmindic.core.errors import (
    Damaged,
    TransientError,
    XlmindicError,
    causes,
    first_line,
    is_disk_full,
    is_out_of_memory,
    is_permanent,
)
from xlmindic.core.files import AnyPath, as_path, is_file, local_path
from xlmindic.core.hosts import together
from xlmindic.core.migrations import name_in_checkpoint
from xlmindic.models.pretrained import Weights
from xlmindic.models.step import TrainState
from xlmindic.pretrain.digests import array_digests
from xlmindic.pretrain.layout import saved_steps

VERSION = 2
_OUTAGE_SECONDS = 900
_NOTES = "_CHECKPOINT_METADATA"  # where Orbax keeps our version and digests
# What the readers of a checkpoint say of bytes that arrived and were wrong, or of a file that is not there.
_DAMAGE = re.compile(
    r"DATA_LOSS|NOT_FOUND|OUT_OF_RANGE|FAILED_PRECONDITION|JSONDecodeError|FileNotFoundError"
    r"|UnicodeDecodeError|KeyError|Invalid JSON|zarr\.json.*Error parsing"
    r"|unknown key|no attribute 'param_name'"
)
# TensorStore gives these as text alone.
_UNREADABLE = re.compile("PERMISSION_DENIED|RESOURCE_EXHAUSTED|UNAVAILABLE|DEADLINE_EXCEEDED")
_NO_ROOM = re.compile("|".join(map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))))


class Checkpoints:
    def __init__(self, folder: AnyPath, settings: PretrainConfig):
        policies = ocp.training.preservation_policies
        keep: list[Any] = [policies.LatestN(settings.keep_checkpoints)]
        if settings.keep_every:
            keep.append(policies.EveryNSteps(settings.keep_every))
        self._folder = _absolute(folder)
        self._failure: BaseException | None = None
        with contextlib.ExitStack() as stack:
            logging.getLogger("absl").addFilter(self._note_failure)
            stack.callback(logging.getLogger("absl").removeFilter, self._note_failure)
            stack.enter_context(_quiet_orbax())
            if self._folder.protocol in ("gs", "gcs"):
                stack.enter_context(_outlasting_outages(type(self._folder.fs)))
            self._checkpointer = ocp.training.Checkpointer(
                str(self._folder),
                preservation_policy=policies.AnyPreservationPolicy(keep),
                cleanup_tmp_directories=True,
                lightweight_initialize=True,  # or it would stop at a checkpoint whose notes are damaged
            )
            self._until_closed = stack.pop_all()  # saves go on in their own threads

    def restore(self, abstract: TrainState, after: int = 0) -> TrainState | None:
        """The latest sound state past that step, laid out as `abstract` says, whatever mesh saved it."""
        damaged: list[UPath] = []
        for step in (step for step in saved_steps(self._folder) if step > after):
            if (stored := _load_verified(self._folder / str(step), _by_name(abstract))) is None:
                damaged.append(self._folder / str(step))
                continue
            for path in damaged:
                progress.warn(f"{path} is damaged. Training goes on from step {step:,}, and replaces it.")
                self._checkpointer.delete(int(path.name))
            return jax.tree.unflatten(jax.tree.structure(abstract), [stored[n] for n in _by_name(abstract)])
        if damaged:
            raise Damaged(
                damaged[0],
                "No sound checkpoint is left before it. Restore one from a copy, "
                f"or delete {self._folder} to train from the first step.",
            )
        return None

    def save(self, step: int, state: TrainState) -> None:
        """Returns once the state has left the devices, so the next step may donate it."""
        with self._explaining_failure():
            self._wait()
            # Where the devices' copies differ, Orbax may take its parts from any of them.
            notes = with_checksum({"version": VERSION, "digests": array_digests(_by_name(state))})
            self._checkpointer.save_async(step, _by_name(state), force=True, custom_metadata=notes)

    def close(self) -> None:
        """Waits for the save under way."""
        with self._explaining_failure(), self._until_closed:
            self._wait()
            self._checkpointer.close()

    def _wait(self) -> None:
        """When a save fails on only some hosts, Orbax has them all wait 20 minutes at different barriers."""
        while self._checkpointer.is_saving_in_progress():
            if self._failure:
                raise self._failure
            time.sleep(0.02)

    def _note_failure(self, record: logging.LogRecord) -> bool:
        """Until that wait is over, its log is the only place where Orbax tells of the failure."""
        if record.exc_info and "background save thread" in record.getMessage():
            self._failure = record.exc_info[1]
        return True

    @contextlib.contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not (cause := _NO_ROOM.search(" ".join(map(str, causes(error))))):
                raise
            why = "the disk is full" if is_disk_full(error) else "the size of a file is limited"
            raise XlmindicError(
                f"{why}, so there is no room for a checkpoint in {self._folder} ({cause[0]}). "
                "Free some space, and the same command resumes from the last one."
            ) from None


def last_weights(folder: AnyPath, shapes: Mapping[str, tuple[int, ...]]) -> Weights | None:
    """Of the latest checkpoint, unverified, on this host alone. None if there is none that can be read."""
    here = jax.sharding.SingleDeviceSharding(jax.local_devices()[0])
    abstract = {name: jax.ShapeDtypeStruct(shape, "float32", sharding=here) for name, shape in shapes.items()}
    names = _by_name(TrainState(None, abstract, None))  # type: ignore[arg-type]
    for step in saved_steps(_absolute(folder))[:1]:
        with contextlib.suppress(Damaged), _quiet_orbax():
            stored = _load(_absolute(folder) / str(step), names)
            return dict(zip(sorted(shapes), jax.device_get([stored[name] for name in names]), strict=True))
    return None


def _absolute(folder: AnyPath) -> UPath:
    return as_path(((path := local_path(folder)) and path.resolve()) or folder)


def _load_verified(path: UPath, abstract: dict[str, Any]) -> dict[str, Any] | None:
    """None on every host if any of them finds damage."""
    digests, stored = None, None
    names: dict[str, str] = {}  # today's, by the stored one

    def load() -> None:
        nonlocal digests, stored
        with contextlib.suppress(Damaged):
            notes = _read_notes(path)
            names.update({name_in_checkpoint(name, notes["version"]): name for name in abstract})
            digests = notes.get("digests")
            stored = _load(path, {name: abstract[today] for name, today in names.items()})

    together(load)
    if not multihost_utils.process_allgather(stored is not None).all() or stored is None:
        return None
    if digests and array_digests(stored) != {name: digests.get(name) for name in stored}:
        return None
    return {names[name]: array for name, array in stored.items()}


def _read_notes(path: UPath) -> dict[str, Any]:
    content = (path / _NOTES).read_bytes() if is_file(path / _NOTES) else b""
    try:
        notes = verified_json(json.dumps(json.loads(content)["custom_metadata"]).encode())
        is_later = notes["version"] > VERSION
    except (ValueError, KeyError, TypeError, RecursionError):
        raise Damaged(path) from None
    if is_later:
        raise XlmindicError(f"{path} was written by a newer release. Upgrade xlmindic.")
    return notes


def _load(path: UPath, abstract: dict[str, Any]) -> dict[str, Any]:
    """With none of Orbax's barriers, at which the other hosts would wait for one that has found damage."""
    context = ocp.Context()
    context.multiprocessing.active_processes = {jax.process_index()}
    context.multiprocessing.primary_host = jax.process_index()
    context.pytree.loading.partial_load = True
    _ignore_abandoned_reads()
    failure: XlmindicError = Damaged(path)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "coroutine .* was never awaited")
        try:
            with context:
                stored = ocp.load(str(path), abstract, checkpointable_name="state")
            if all(isinstance(stored.get(name), jax.Array) for name in abstract):
                return stored
        except Exception as error:  # Orbax, TensorStore and each file system have errors of their own
            if is_out_of_memory(error) or isinstance(error, PermissionError):
                raise
            if not _shows_damage(path, error):
                failure = TransientError(f"{path} could not be read ({first_line(error)}).")
        gc.collect()  # abandoned reads are freed while their complaints are muted
    raise failure


def _shows_damage(path: UPath, error: BaseException) -> bool:
    """Calling a good checkpoint damaged would discard it, so that needs evidence."""
    if local_path(path):
        if any(_UNREADABLE.search(str(cause)) for cause in causes(error)):
            return False
        return not any(isinstance(cause, OSError) and not is_permanent(cause) for cause in causes(error))
    saved_steps(path.parent)  # raises during an outage
    return any(_DAMAGE.search(repr(cause)) for cause in causes(error))


@contextlib.contextmanager
def _outlasting_outages(file_system: Any) -> Iterator[None]:
    """gcsfs gives up after half a minute, which would end the job. It has no setting for that."""
    from gcsfs.retry import is_retriable

    request = file_system._request

    async def patient_request(*arguments: Any, **options: Any) -> Any:
        deadline = time.monotonic() + _OUTAGE_SECONDS
        while True:
            try:
                return await request(*arguments, **options)
            except Exception as error:
                if not is_retriable(error) or time.monotonic() > deadline:
                    raise
                progress.warn(f"waiting for the bucket: {first_line(error)}")
                await asyncio.sleep(1)

    file_system._request = patient_request
    try:
        yield
    finally:
        file_system._request = request


@contextlib.contextmanager
def _quiet_orbax() -> Iterator[None]:
    """It logs tracebacks of the errors that it also raises, and so does asyncio for it."""

    def is_shown(record: logging.LogRecord) -> bool:
        return False

    with contextlib.ExitStack() as stack:
        for logger in map(logging.getLogger, ("absl", "asyncio")):
            logger.addFilter(is_shown)
            stack.callback(logger.removeFilter, is_shown)
        yield


@functools.cache
def _ignore_abandoned_reads() -> None:
    """When one array cannot be read, Orbax abandons the other reads. Each prints a traceback when it ends."""
    report = sys.unraisablehook

    def report_others(ignored: Any) -> None:
        code = getattr(ignored.object, "cr_code", None)
        if str(ignored.exc_value) != "Event loop is closed" and not (code and "orbax" in code.co_filename):
            report(ignored)

    sys.unraisablehook = report_others


def _by_name(state: TrainState) -> dict[str, Any]:
    """Stored names, such as `optimizer-adam-mu-mlm.bias`, depend on no Optax class or order of stages."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="-"): leaf
        for path, leaf in jax.tree.leaves_with_path(state)
    }
