import json
import socket
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from typer.testing import CliRunner

from xlmindic import metrics
from xlmindic.cli.main import app
from xlmindic.core.errors import XlmindicError
from xlmindic.models.config import Kernel
from xlmindic.ops import doctor
from xlmindic.pretrain.checkpoints import Checkpoints

CHECKS = ["devices", "attention", "step", "speed", "checkpoint", "geometry"]


@pytest.fixture(scope="module")
def patient():
    """One for all tests, so that they share its compiled bfloat16 step."""
    return doctor._Doctor("bfloat16", None)


def with_faulty_step(patient, monkeypatch, fault):
    step = patient._small.step
    monkeypatch.setitem(vars(patient._small), "step", lambda *arguments: fault(*step(*arguments)))


@pytest.mark.slow
def test_a_sound_machine_passes_in_bfloat16_and_out_is_left_as_it_was(patient, monkeypatch, tmp_path):
    (tmp_path / "checkpoints/1").mkdir(parents=True)
    (tmp_path / "checkpoints/1/mine").write_text("kept")
    before = sorted(tmp_path.rglob("*"))
    monkeypatch.setattr(doctor._Doctor, "_small", patient._small)
    result = CliRunner().invoke(app, ["doctor", "--json", "--precision=bfloat16", f"--out={tmp_path}"])
    found = json.loads(result.stdout)
    assert [(check["name"], check["status"]) for check in found["checks"]] == [(n, "ok") for n in CHECKS]
    assert (result.exit_code, found["ok"], found["precision"]) == (0, True, "bfloat16")
    assert "8 × cpu on 1 host, fsdp = 2" in found["checks"][0]["detail"]
    assert found["tokens_per_second"] > 0 and found["attention"] == "xla"
    assert found["versions"]["jax"] == jax.__version__
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.slow
def test_one_wrong_gradient_fails_the_step(patient, monkeypatch):
    def fault(state, measured):
        moments = state.optimizer["adam"].mu
        moments["encoder.layers.0.expand.kernel"] *= 1.2
        return state, measured

    with_faulty_step(patient, monkeypatch, fault)
    with pytest.raises(XlmindicError, match=r"worst gradient by 1.\de-01"):
        patient.step()


@pytest.mark.slow
def test_bfloat16_products_do_not_pass_for_float32(patient, monkeypatch):
    monkeypatch.setitem(doctor._TOLERANCES, "bfloat16", doctor._TOLERANCES["float32"])
    with pytest.raises(XlmindicError, match="against float32"):
        patient.step()


@pytest.mark.parametrize(("loss", "message"), [(7.0, "must fall"), (np.nan, "not finite")])
@pytest.mark.slow
def test_a_loss_that_does_not_fall_fails(patient, monkeypatch, loss, message):
    with_faulty_step(
        patient, monkeypatch, lambda state, measured: (state, measured | {"loss": jnp.array(loss)})
    )
    with pytest.raises(XlmindicError, match=message):
        patient.speed()


def test_a_checkpoint_that_comes_back_changed_or_not_at_all_fails(patient, monkeypatch):
    restore = Checkpoints.restore
    monkeypatch.setattr(Checkpoints, "restore", lambda *given: jax.tree.map(jnp.negative, restore(*given)))
    with pytest.raises(XlmindicError, match="came back changed"):
        patient.checkpoint()
    monkeypatch.setattr(Checkpoints, "save", lambda *given: None)
    with pytest.raises(XlmindicError, match="not found"):
        patient.checkpoint()


def test_kernels_that_round_to_bfloat16_fail(patient, monkeypatch):
    exact = metrics.all_metrics
    monkeypatch.setattr(metrics, "all_metrics", lambda vectors: exact(vectors.astype(jnp.bfloat16)))
    with pytest.raises(XlmindicError, match="against NumPy"):
        patient.geometry()


def test_an_accelerator_that_jax_does_not_see_fails(patient, monkeypatch):
    monkeypatch.setattr(doctor, "_fell_back_to_cpu", lambda: True)
    with pytest.raises(XlmindicError, match="sees only the CPU"):
        patient.devices()


def test_a_kernel_that_does_not_run_fails_and_is_not_said_to_have_run(patient, monkeypatch):
    monkeypatch.setattr(doctor, "kernel_for", lambda *_, **__: Kernel("splash"))
    with pytest.raises(XlmindicError, match="xla, as splash attention does not run"):
        patient.attention()
    assert patient.found.attention == "xla"


def test_a_check_that_raises_is_a_failed_row_and_the_rest_still_run(monkeypatch):
    def step(self):
        raise RuntimeError("chip\nfell off")

    monkeypatch.setattr(doctor._Doctor, "step", step)
    for name in CHECKS[3:]:
        monkeypatch.setattr(doctor._Doctor, name, lambda self: "fine")
    result = CliRunner().invoke(app, ["doctor"])
    assert "| failed: RuntimeError: chip fell off |" in result.stdout
    assert result.stdout.count("ok: fine") == 3
    assert isinstance(result.exception, XlmindicError)


@pytest.mark.slow
def test_a_backend_that_does_not_start_gives_json_and_an_error_line(command):
    result = command("doctor", "--json", env={"JAX_PLATFORMS": "nosuch"})
    assert (result.returncode, json.loads(result.stdout)["ok"]) == (1, False)
    assert result.stderr.splitlines()[-1].startswith("error: ")
    assert "Traceback" not in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(("shared", "status"), [(True, "ok"), (False, "failed")])
def test_two_hosts_need_a_folder_that_both_see(command, tmp_path, shared, status):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def host(index):
        (home := tmp_path / str(0 if shared else index)).mkdir(exist_ok=True)
        return command("doctor", "--json", "--out=out", f"--host={index}/2@127.0.0.1:{port}", cwd=home)

    with ThreadPoolExecutor() as pool:
        results = list(pool.map(host, range(2)))
    assert [result.returncode for result in results] == [0 if shared else 1] * 2, results[0].stderr
    found = json.loads(results[0].stdout.splitlines()[-1])
    assert [check["status"] for check in found["checks"]] == ["ok", "ok", "ok", "ok", status, "ok"]
    assert not list(tmp_path.glob("*/out/*"))
