"""Several processes working on one job."""

import contextlib
import itertools
import json
import re
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
from jax._src import distributed

from xlmindic.core import progress
from xlmindic.core.errors import TransientError, XlmindicError, first_line, is_permanent

T = TypeVar("T")
_JOIN_SECONDS = 1200  # the workers of a pod finish their set-up at different times
_meetings = itertools.count()


def join_hosts(host: str | None, gpus: Sequence[int] | None = None) -> None:
    """`host` is `I/N@ADDRESS:PORT`. Without it, JAX asks the cloud's metadata server.

    `gpus` are this process's, of those that it sees. By default it takes them all.
    """
    # JAX's own service would swallow SIGTERM; the training loop handles it.
    jax.config.update("jax_enable_preemption_service", False)
    if host is None:
        jax.distributed.initialize(initialization_timeout=_JOIN_SECONDS)
    elif (match := re.fullmatch(r"(\d{1,6})/(\d{1,6})@(.+:\d{1,5})", host)) and int(match[1]) < int(match[2]):
        index, count, address = int(match[1]), int(match[2]), match[3]
        jax.distributed.initialize(
            address,
            count,
            index,
            gpus,
            cluster_detection_method="deactivate",
            coordinator_bind_address=_bind_address(address),
        )
    else:
        raise XlmindicError(
            f"--host {host}: write I/N@ADDRESS:PORT with I below N, such as 0/2@127.0.0.1:9000."
        )
    if jax.default_backend() == "cpu":
        # Its collectives hang when the hosts' programs differ in as little as their source files' paths.
        jax.config.update("jax_traceback_in_locations_limit", 0)
    progress.console.quiet = not is_leader()


def _bind_address(address: str) -> str:
    """A machine's own name may mean an address that no other reaches, such as Debian's 127.0.1.1."""
    name, _, port = address.rpartition(":")
    is_exact = name == "localhost" or re.fullmatch(r"[\d.]+|\[.*\]", name)
    return address if is_exact else f"[::]:{port}"


def is_leader() -> bool:
    """On a lone host JAX is not asked, as it would take hold of the accelerators."""
    return not _service() or jax.process_index() == 0


def host_shard(jobs: Sequence[T]) -> Sequence[T]:
    """This host's part of jobs that need only its own devices."""
    return jobs[jax.process_index() :: jax.process_count()]


def together(work: Callable[[], object]) -> None:
    """Each host does `work`, and waits for the others however long they take. If one fails, they all stop.

    They meet in JAX's coordination service. A collective would hold the devices while others still use them.
    """
    if not (service := _service()):
        work()
        return
    meeting, failure = f"xlmindic/{next(_meetings)}", None
    try:
        work()
    except Exception as error:
        failure = error
    outcome = failure and {"refused": is_permanent(failure), "message": first_line(failure)}
    service.key_value_set(f"{meeting}/{jax.process_index()}", json.dumps(outcome))
    if failure and not is_permanent(failure):
        raise failure  # the sooner the job ends, the sooner it is started again
    for host in range(jax.process_count()):
        if (other := json.loads(_wait_for(service, f"{meeting}/{host}"))) and not failure:
            kind = XlmindicError if other["refused"] else TransientError
            failure = kind(f"Host {host} stopped: {other['message']}")
    if failure:
        raise failure


def _service() -> Any:
    return distributed.global_state.client


def _wait_for(service: Any, key: str) -> str:
    """In short waits, so that signals are handled. The service itself ends a job whose host has died."""
    while True:
        try:
            return service.blocking_key_value_get(key, 5000)
        except jax.errors.JaxRuntimeError as error:
            if "DEADLINE_EXCEEDED" not in str(error):
                raise


def leave_hosts() -> bool:
    """Before a failed host exits, gives others that failed with it time to say so. False on a lone host."""
    if service := _service():
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            service.wait_at_barrier("xlmindic/failed", 10_000)
            time.sleep(2 * (distributed.global_state.process_id == 0))  # the service ends with host 0
    return bool(service)


def on_leader(work: Callable[[], object]) -> None:
    together(work if is_leader() else lambda: None)
