import contextlib
import os
import socket
import subprocess
import sys

import pytest

from xlmindic.core.hosts import _bind_address

JOIN = """
import os, sys, jax, numpy
from xlmindic.core.hosts import join_hosts
from xlmindic.core.mesh import batch_sharding, make_mesh, place, replicated
join_hosts(sys.argv[1])
mesh = make_mesh(fsdp=2)
numbers = place(numpy.arange(8), batch_sharding(mesh))
"""
SUM = "print(jax.jit(jax.numpy.sum, out_shardings=replicated(mesh))(numbers))"
FAILED_SAVE = """
from orbax.checkpoint._src.metadata.array_metadata_store import Store
from xlmindic.config.training import PretrainConfig
from xlmindic.pretrain.checkpoints import Checkpoints

async def write(*_, **__):
    raise ConnectionError("503")

if jax.process_index() == 1:
    Store.write = write
checkpoints = Checkpoints("checkpoints", PretrainConfig())
checkpoints.save(1, {"numbers": numbers})
try:
    checkpoints.save(2, {"numbers": numbers})
except ConnectionError as error:
    print(error, flush=True)
    os._exit(75)
"""


@contextlib.contextmanager
def two_hosts(folder, code):
    """Each runs a file of its own name."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with contextlib.ExitStack() as stack:
        hosts = []
        for index in range(2):
            (script := folder / f"host{index}.py").write_text(JOIN + code)
            host = subprocess.Popen(
                [sys.executable, script, f"{index}/2@127.0.0.1:{port}"],
                env=os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=4"},
                cwd=folder,
                stdout=subprocess.PIPE,
            )
            hosts.append(stack.enter_context(host))
            stack.callback(host.kill)
        yield hosts


def test_the_coordinator_listens_on_an_address_as_given_and_for_a_name_on_all():
    exact = ["127.0.0.1:9000", "localhost:9000", "[::1]:9000"]
    assert list(map(_bind_address, [*exact, "node-7:9000"])) == [*exact, "[::]:9000"]


def last_word(host):
    return host.communicate(timeout=180)[0].split()[-1]


@pytest.mark.slow
def test_hosts_whose_code_lies_in_different_places_compute_together(tmp_path):
    with two_hosts(tmp_path, SUM) as hosts:
        assert list(map(last_word, hosts)) == [b"28", b"28"]


@pytest.mark.slow
def test_a_host_whose_part_of_a_checkpoint_fails_does_not_wait_for_the_others(tmp_path):
    with two_hosts(tmp_path, FAILED_SAVE) as hosts:
        assert (last_word(hosts[1]), hosts[1].returncode) == (b"503", 75)
