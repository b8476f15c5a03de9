"""Several processes working on one job."""

import re
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from xlmindic import progress
from xlmindic.errors import XlmindicError

T = TypeVar("T")


def join_hosts(host: str | None) -> None:
    """`host` is `I/N@ADDRESS:PORT`. Without it, JAX asks the cloud's metadata server."""
    # JAX's own service would swallow SIGTERM; the training loop handles it.
    jax.config.update("jax_enable_preemption_service", False)
    if host is None:
        jax.distributed.initialize()
    elif (match := re.fullmatch(r"(\d+)/(\d+)@(.+:\d+)", host)) and int(match[1]) < int(match[2]):
        index, count, address = int(match[1]), int(match[2]), match[3]
        jax.distributed.initialize(
            address, count, index, cluster_detection_method="deactivate", coordinator_bind_address=address
        )
    else:
        raise XlmindicError(
            f"--host {host}: write I/N@ADDRESS:PORT with I below N, such as 0/2@127.0.0.1:9000."
        )
    progress.console.quiet = not is_leader()


def is_leader() -> bool:
    return jax.process_index() == 0


def share(jobs: Sequence[T]) -> Sequence[T]:
    """This host's part of jobs that need only its own devices."""
    return jobs[jax.process_index() :: jax.process_count()]


def together(work: Callable[[], object]) -> None:
    """Each host does `work`, and waits for the others. If one is refused, they all stop."""
    refusal = None
    try:
        work()
    except (XlmindicError, OSError) as error:
        refusal = error
    failed = np.array([refusal is not None])
    if jax.process_count() > 1:
        failed = multihost_utils.process_allgather(failed, tiled=True)
    if failed.any():
        raise refusal or XlmindicError(f"Host {failed.argmax()} stopped with an error. See its output.")


def on_leader(work: Callable[[], object]) -> None:
    together(work if is_leader() else lambda: None)
