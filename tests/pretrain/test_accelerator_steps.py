"""The shipped configs' whole steps, for chips that are not there. A TPU's are only lowered."""

import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from tests.command import xlmindic
from tests.conftest import QUICK_COMPILER
from tests.manual import ROOT
from tests.tiny import HashTokenizer, random_weights, tiny_config
from xlmindic.config.schema import apply_overrides, read_toml
from xlmindic.config.study import build_study
from xlmindic.config.training import PretrainConfig
from xlmindic.core.accelerators import cuda_plugin
from xlmindic.core.errors import XlmindicError
from xlmindic.core.mesh import BATCH_AXES, make_mesh
from xlmindic.models.attention import xla
from xlmindic.models.config import Kernel
from xlmindic.models.families import encoder_config
from xlmindic.pretrain.batches import Rows
from xlmindic.pretrain.program import Constants, Program

GPU_COMPILER = Path(sys.prefix, "gpu-compiler")  # from scripts/setup.sh gpu-compiler
CONFIGS = [("albert", 512), ("rembert", 512), ("modernbert", 1024), ("modernbert", 8192)]
COUNT_KERNELS = """
import sys
from tests.pretrain.test_accelerator_steps import program_of
from xlmindic.pretrain.absent_devices import absent_gpu
from xlmindic.pretrain.memory import fit_step
target = absent_gpu(sys.argv[1])
fit = fit_step(program_of(sys.argv[2], int(sys.argv[3]), target.devices), target.gib)
print(fit.fits, fit.program.lower_step().compile().as_text().count('target="__gpu$xla.gpu.triton"'))
"""


def program_of(name, length, devices, layers=3):
    keys = [f"pretrain.sequence_length={length}", "pretrain.precision=bfloat16"]
    keys += [f"model.layers={layers}"] if layers else []
    arm = build_study(apply_overrides(read_toml(ROOT / f"configs/{name}.toml"), keys), name).arms["uniscript"]
    model = encoder_config(arm.model, arm.tokenizer.vocab_size, length)
    return Program(model, arm.pretrain, HashTokenizer.special, make_mesh(devices, min(len(devices), 2)))


@pytest.mark.slow
@pytest.mark.parametrize("layers", [3, None], ids=["three layers", "all layers"])
@pytest.mark.parametrize(("name", "length"), CONFIGS)
def test_a_sharded_step_lowers_for_a_tpu_with_splash_in_every_layer(monkeypatch, name, length, layers):
    monkeypatch.delattr(xla, "attend")
    program = program_of(name, length, jax.devices(), layers)
    lowered = dataclasses.replace(program, kernel=Kernel("splash", program.mesh, BATCH_AXES)).lower_step(
        "tpu"
    )
    assert lowered.as_text().count("@tpu_custom_call") >= 3 * len(program.model.windows)


@pytest.mark.parametrize("name", ["flash", "splash"])
@pytest.mark.slow
def test_a_sharded_step_with_a_fused_kernel_is_xlas_on_one_device(name):
    model = tiny_config("modernbert", layers=2)
    settings = PretrainConfig(batch_size=8, sequence_length=32, microbatches=2, remat=True, warmup_steps=0)
    ids = np.random.default_rng(0).integers(6, 206, (8, 32), np.int32)
    rows = Rows(ids, np.int32(1 + (np.arange(32) > np.arange(9, 17)[:, None])))

    def step(mesh, kernel=None):
        program = Program(model, settings, HashTokenizer.special, mesh, kernel=kernel)
        constants, stop = Constants(0, HashTokenizer().word_starts()), np.zeros(mesh.size)
        state, metrics = program.step(program.start(random_weights(model)), rows, constants, stop)
        return jax.device_get((metrics["loss"], state.optimizer["adam"].mu))

    mesh = make_mesh(jax.devices()[:4], fsdp=2)
    fused, plain = (
        step(mesh, Kernel(name, mesh, BATCH_AXES, interpret=True)),
        step(make_mesh(jax.devices()[:1])),
    )
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, atol=1e-6, rtol=1e-5), fused, plain)


@pytest.fixture(scope="module")
def with_gpu_compiler():
    if not (GPU_COMPILER.exists() or cuda_plugin()):
        pytest.skip("the GPU compiler is not installed: scripts/setup.sh gpu-compiler")
    path = os.pathsep.join(filter(None, [str(GPU_COMPILER), os.environ.get("PYTHONPATH")]))
    own = {"XLA_FLAGS": QUICK_COMPILER, "JAX_DISABLE_MOST_OPTIMIZATIONS": "0", "HF_HUB_OFFLINE": "1"}
    return {"PYTHONPATH": path} | own


@pytest.mark.slow
@pytest.mark.parametrize(
    ("gpu", "name", "length"),
    [*(("h100", *each) for each in CONFIGS), *(("h100:8", *each) for each in CONFIGS[:3])],
)
def test_a_step_compiles_for_h100s_with_flash_in_every_layer(with_gpu_compiler, gpu, name, length):
    line = [sys.executable, "-c", COUNT_KERNELS, gpu, name, str(length)]
    done = subprocess.run(line, cwd=ROOT, env=os.environ | with_gpu_compiler, capture_output=True, text=True)
    # One kernel forward and two backward. ModernBERT's remat runs the first again.
    assert done.stdout.split() == ["True", str(3 * (3 + (name == "modernbert")))], done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(("gpu", "kernel"), [("A100-40GB", "flash"), ("l4:2", "flash"), ("t4", "xla")])
def test_plan_says_which_kernel_and_how_many_microbatches(command, with_gpu_compiler, gpu, kernel):
    keys = ["model.layers=2", "model.hidden_size=256", "pretrain.batch_size=2048", "pretrain.remat=false"]
    line = [
        "plan",
        ROOT / "configs/modernbert.toml",
        "--gpu",
        gpu,
        "--json",
        *(f"--set={key}" for key in keys),
    ]
    done = command(*line, env=with_gpu_compiler)
    assert done.returncode == 0, done.stderr
    plan = json.loads(done.stdout)
    assert (plan["fits"], plan["gpu"], plan["tpu"]) == (True, gpu.lower(), None)
    assert plan["attention"] == {"global": kernel, "local": kernel}
    assert bool(plan["why_unfused"]) == (kernel == "xla")
    assert plan["microbatches"] > 1 and plan["capacity_gib"] / 4 < plan["gib_per_core"] < plan["capacity_gib"]
    assert plan["hours"] > 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--gpu=h200x"], "Choose from: h100"),
        (["--gpu=h100:9"], "up to 8"),
        (["--gpu=t4", "--tpu=v3-8"], "Keep one"),
    ],
)
def test_plan_refuses_a_machine_that_it_does_not_know(flags, message):
    with pytest.raises(XlmindicError, match=message):
        xlmindic("plan", ROOT / "configs/albert.toml", *flags)
