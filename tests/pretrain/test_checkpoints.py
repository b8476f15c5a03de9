import contextlib
import gc
import json
import logging
import os
import re
import subprocess
import sys

import jax
import numpy as np
import pytest

from tests.core.test_hosts import last_word, two_hosts
from xlmindic.config.training import PretrainConfig
from xlmindic.core.checksums import with_checksum
from xlmindic.core.errors import Damaged, TransientError, XlmindicError
from xlmindic.core.mesh import make_mesh, state_sharding
from xlmindic.models.step import TrainState
from xlmindic.pretrain import checkpoints
from xlmindic.pretrain.checkpoints import Checkpoints
from xlmindic.pretrain.digests import array_digests


def state_at(step, fsdp=2):
    """Random bits do not compress, so they lie in the file as they are."""
    bits = np.random.default_rng(step).integers(0, 2**32, (64, 32), np.uint32)
    state = TrainState(np.int32(step), {"kernel": bits.view(np.float32)}, {})
    return jax.device_put(state, state_sharding(make_mesh(jax.devices()[:fsdp], fsdp), state))


def opened(folder):
    return contextlib.closing(Checkpoints(folder, PretrainConfig()))


def restored_step(folder):
    with opened(folder) as stored:
        like = jax.tree.map(
            lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=a.sharding), state_at(0)
        )
        state = stored.restore(like)
    expected = state_at(int(state.step))
    assert np.asarray(state.weights["kernel"]).tobytes() == np.asarray(expected.weights["kernel"]).tobytes()
    return int(state.step)


def flip_a_weight(folder, step):
    some = np.asarray(state_at(step).weights["kernel"])[40].tobytes()
    (path,) = [path for path in (folder / str(step)).rglob("d/*") if some in path.read_bytes()]
    path.write_bytes(path.read_bytes().replace(some, bytes([some[0] ^ 1]) + some[1:]))


@pytest.fixture
def folder(tmp_path):
    with opened(tmp_path) as stored:
        for step in (1, 2):
            stored.save(step, state_at(step))
    return tmp_path


def test_a_digest_is_its_definition_on_any_mesh():
    terms = np.asarray(state_at(3).weights["kernel"]).view(np.uint32)
    for index in np.indices(terms.shape, np.uint32):
        terms = (terms ^ index) * np.uint32(0x9E3779B1)
        terms ^= terms >> 15
    for fsdp in (1, 8):
        assert array_digests(state_at(3, fsdp).weights) == {"kernel": int(terms.sum(dtype=np.uint32))}


def test_copies_that_differ_between_devices_have_no_digest():
    like = state_at(0).step
    copies = [jax.device_put(np.int32(n), shard.device) for n, shard in enumerate(like.addressable_shards)]
    assert (
        array_digests({"step": jax.make_array_from_single_device_arrays((), like.sharding, copies)}) is None
    )


def test_a_flipped_bit_falls_back_and_the_step_is_saved_again(folder, capsys):
    flip_a_weight(folder, 2)
    assert restored_step(folder) == 1 and "2 is damaged" in capsys.readouterr().err
    with opened(folder) as stored:
        stored.save(2, state_at(2))
    assert restored_step(folder) == 2
    with opened(folder) as stored:
        stored.save(10, state_at(10))
    assert sorted(path.name for path in folder.iterdir()) == ["10", "2"]


def test_with_no_sound_checkpoint_it_refuses_quietly_and_deletes_nothing(folder, caplog):
    flip_a_weight(folder, 1)
    for path in (folder / "2").rglob("d/*"):
        path.write_bytes(path.read_bytes()[:9])
    loggers = [logging.getLogger(name) for name in ("absl", "asyncio")]
    before = [list(logger.filters) for logger in loggers]
    with pytest.raises(Damaged, match="No sound checkpoint"):
        restored_step(folder)
    gc.collect()
    assert [logger.filters for logger in loggers] == before
    assert sorted(path.name for path in folder.iterdir()) == ["1", "2"] and not caplog.text


def test_a_later_release_is_told_from_a_flipped_version(folder):
    path = folder / "2/_CHECKPOINT_METADATA"
    notes = json.loads(path.read_text())
    path.write_text(json.dumps(notes | {"custom_metadata": with_checksum({"version": 3})}))
    with pytest.raises(XlmindicError, match="Upgrade"):
        restored_step(folder)
    path.write_text(json.dumps(notes).replace('"version": 2', '"version": 3'))
    assert restored_step(folder) == 1


def test_a_network_fault_is_not_called_damage(folder, monkeypatch):
    def load(*_, **__):
        raise ValueError("could not read") from ConnectionResetError()

    monkeypatch.setattr(checkpoints.ocp, "load", load)
    with pytest.raises(TransientError, match="2 could not be read"):
        restored_step(folder)
    assert (folder / "2").exists()


FULL_DISK = """
import resource, sys
from tests.pretrain.test_checkpoints import opened, state_at
from xlmindic.cli import main

def save():
    with opened(sys.argv[1]) as stored:
        for step in (3, 4):
            stored.save(step, state_at(step))

resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
main.app = save
main.main()
"""


@pytest.mark.slow
def test_a_full_disk_is_one_line_and_costs_no_checkpoint(folder):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    job = subprocess.run(
        [sys.executable, "-c", FULL_DISK, folder], env=environment, capture_output=True, text=True
    )
    assert job.returncode == 1 and re.fullmatch("error: .* there is no room .*\n", job.stderr), job.stderr
    assert restored_step(folder) == 2 and (folder / "1").exists()


ONE_HOST_READS_DAMAGE = """
import contextlib, pathlib
from xlmindic.config.training import PretrainConfig
from xlmindic.core.hosts import on_leader
from xlmindic.pretrain.checkpoints import Checkpoints

def state(step):
    bits = numpy.random.default_rng(step).integers(0, 2**31, 8 * 1024, numpy.int32)
    return {"bits": place(bits, batch_sharding(mesh)), "step": place(numpy.int32(step), replicated(mesh))}

def damage():
    for step in (2, 3):
        path = max(pathlib.Path(f"saved/{step}/state/ocdbt.process_1/d").iterdir(), key=os.path.getsize)
        old = path.read_bytes()
        path.write_bytes(old[:9] if step == 3 else old[:999] + bytes([old[999] ^ 1]) + old[1000:])

def opened():
    return contextlib.closing(Checkpoints("saved", PretrainConfig(keep_checkpoints=3)))

with opened() as stored:
    for step in (1, 2, 3):
        stored.save(step, state(step))
on_leader(damage)
steps = []
like = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=a.sharding), state(0))
for step in (2, 3):
    with opened() as stored:
        steps.append(int(stored.restore(like)["step"]))
        stored.save(step, state(step))
print(*steps, sep=",")
"""


@pytest.mark.slow
def test_hosts_fall_back_together_when_one_of_them_reads_damage(tmp_path):
    with two_hosts(tmp_path, ONE_HOST_READS_DAMAGE) as hosts:
        assert list(map(last_word, hosts)) == [b"1,2", b"1,2"]
