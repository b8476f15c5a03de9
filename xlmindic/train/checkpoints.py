"""Asynchronous Orbax checkpoints of the training state. Every process must make every call."""

import logging
from typing import Any

import jax
from orbax.checkpoint import v1 as ocp

from xlmindic.config.training import PretrainConfig
from xlmindic.errors import XlmindicError
from xlmindic.files import AnyPath, local_path
from xlmindic.train.step import TrainState

VERSION = 1


class Checkpoints:
    def __init__(self, folder: AnyPath, settings: PretrainConfig):
        logging.getLogger("absl").setLevel(logging.ERROR)
        policies = ocp.training.preservation_policies
        keep: list[Any] = [policies.LatestN(settings.keep_checkpoints)]
        if settings.keep_every:
            keep.append(policies.EveryNSteps(settings.keep_every))
        self._folder = str(((path := local_path(folder)) and path.resolve()) or folder)
        # Orbax lists a step only once its save has been committed, so a half-written one is passed over.
        self._checkpointer = ocp.training.Checkpointer(
            self._folder,
            preservation_policy=policies.AnyPreservationPolicy(keep),
            cleanup_tmp_directories=True,
        )

    def restore(self, abstract: TrainState) -> TrainState | None:
        """The latest state, laid out as `abstract` says, whatever mesh saved it."""
        if self._checkpointer.latest is None:
            return None
        step = self._checkpointer.latest.step
        try:
            version = self._checkpointer.metadata(step).custom_metadata["version"]  # type: ignore[index]
            if version > VERSION:
                raise XlmindicError(f"{self._folder} was written by a newer release. Upgrade xlmindic.")
            stored = self._checkpointer.load(step, _by_name(abstract))
        except (ValueError, KeyError, TypeError, OSError) as error:
            raise XlmindicError(
                f"{self._folder}/{step} is damaged ({str(error).splitlines()[0][:200]}). "
                "Move that folder away to resume from the checkpoint before it."
            ) from None
        return jax.tree.unflatten(jax.tree.structure(abstract), [stored[name] for name in _by_name(abstract)])

    def save(self, step: int, state: TrainState) -> None:
        """Returns once the state has left the devices, so the next step may donate it."""
        self._checkpointer.save_async(step, _by_name(state), force=True, custom_metadata={"version": VERSION})

    def close(self) -> None:
        """Waits for the save under way."""
        self._checkpointer.close()


def _by_name(state: TrainState) -> dict[str, Any]:
    """Stored names, such as `optimizer-1-mu-mlm.bias`, do not depend on Optax's classes."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="-"): leaf
        for path, leaf in jax.tree.leaves_with_path(state)
    }
