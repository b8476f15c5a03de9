import dataclasses

import jax
import pytest

from tests.tiny import HashTokenizer, tiny_config
from xlmindic.cli import main
from xlmindic.config.training import PretrainConfig
from xlmindic.core import machine
from xlmindic.core.errors import XlmindicError
from xlmindic.core.mesh import make_mesh
from xlmindic.models.families import count_parameters
from xlmindic.pretrain import memory
from xlmindic.pretrain.program import Program


def test_weights_moments_and_gradient_must_fit_and_fsdp_splits_all_but_the_weights(monkeypatch):
    model, settings = tiny_config(), PretrainConfig(batch_size=8, sequence_length=16)
    monkeypatch.setattr(
        memory, "memory_bytes", lambda: 15 * count_parameters(model) * jax.local_device_count()
    )
    with pytest.raises(XlmindicError, match=f"too large for memory: {count_parameters(model):,} parameters"):
        memory.check_memory(model, settings, "big")
    memory.check_memory(model, dataclasses.replace(settings, fsdp=2), "big")


def long_rows(**keys):
    settings = PretrainConfig(batch_size=48, sequence_length=512, **keys)
    model = tiny_config("rembert", layers=1, max_length=512)
    return Program(model, settings, HashTokenizer.special, make_mesh(jax.devices()[:2]))


@pytest.mark.slow
def test_a_run_chooses_microbatches_with_which_it_fits_and_keeps_those_that_it_is_given(monkeypatch):
    whole = memory.fit_step(long_rows(), 1000)
    assert whole.fits and whole.program.microbatches == 1
    monkeypatch.setattr(memory, "_capacity_gib", lambda: whole.gib / 2)
    chosen = memory.fitted_here.__wrapped__(long_rows())
    assert 3 < chosen.microbatches <= 6
    assert memory.fit_step(chosen, whole.gib / 2).gib <= 0.6 * whole.gib / 2
    with pytest.raises(XlmindicError, match=r"in 1 microbatch.*Leave out pretrain.microbatches"):
        memory.fitted_here.__wrapped__(long_rows(microbatches=1))
    monkeypatch.setattr(memory, "_capacity_gib", lambda: whole.gib / 1000)
    with pytest.raises(XlmindicError, match=r"in 24 microbatch.*Shrink the model"):
        memory.fitted_here.__wrapped__(long_rows())


@pytest.mark.parametrize(
    ("line", "limit"),
    [("0::/job/step/task", "job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_a_cluster_jobs_limit_counts_as_the_memory(tmp_path, monkeypatch, line, limit):
    for name, text in {"own": f"1:cpu:/\n{line}\n", limit: "4096\n", "job/step/memory.max": "max\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
    assert machine.memory_bytes() == 4096


def allocate_too_much():
    jax.numpy.zeros(2**58, "int8").block_until_ready()


def test_a_real_failure_to_allocate_is_one_line(monkeypatch, capsys):
    with (
        pytest.raises(XlmindicError, match="Training ran out of memory"),
        memory.explaining_memory("Training"),
    ):
        allocate_too_much()
    monkeypatch.setattr(main, "app", allocate_too_much)
    with pytest.raises(SystemExit, match="1"):
        main.main()
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: out of memory")
