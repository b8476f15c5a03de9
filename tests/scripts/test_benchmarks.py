"""Every benchmark runs to its line of JSON, at the smallest size that it can be given. None is timed here."""

import json
import os
import subprocess
import sys

import pytest

from tests.conftest import QUICK_COMPILER
from tests.manual import ROOT
from tests.small_study import save_encoder

EAGER = "b.torch_modes = lambda every=b.torch_modes: every()[:1]"  # torch.compile takes minutes
# The peers that only `[bench]` installs. No smoke test asks for them.
NO_OTHER_PEERS = """
import sys, unittest.mock
sys.modules |= dict.fromkeys(["icu", "anyascii", "vidyut"], unittest.mock.MagicMock())
"""
# Each one's arguments; what shrinks it further, with the script as `b`; and a key of its result.
SMOKE = {
    "attention": ("", "b.cases = lambda kernel, all=b.cases: list(all(kernel))[1:2]", "cases"),
    "corpus": (
        "--mb 0.2 --data {data}",
        "b.ROUNDS = 1; "
        "b.TokenizerConfig = lambda kind=b.TokenizerConfig, **_: kind(500, sample_characters=50_000)",
        "ratio",
    ),
    "encode": ("--rows 2 --rounds 1 --model encoder --data {data}", EAGER, "ratio"),
    "features": ("--only lines --data {data}", "", "transliterate: 1,012 lines"),
    "finetune": ("--builtin --seeds 2 --epochs 1 --hub encoder", EAGER, "ratio"),
    "geometry": (
        "--parts metrics --peer-layers 1",
        "b.LANGUAGES, b.SENTENCES, b.LAYERS, b.WIDTH = 3, 40, 1, 16; from concurrent import futures; "
        "b.ProcessPoolExecutor = lambda *_: futures.ThreadPoolExecutor()",
        "ratio",
    ),
    "input": ("", "b.BATCH = 8; b.measure = lambda *_, measure=b.measure: measure(1, 3500)", "of_target"),
    "jobs": (
        "--only corpus --mb 1 --data {data}",
        "b.ONE_LANGUAGE = b.ONE_LANGUAGE.replace('16000', '500')",
        "ratio",
    ),
    "precision": (
        "",
        "b.FAMILIES = ('albert',); "
        "b.STUDY = b.STUDY.replace('= 500', '= 30').replace('hi = 3, bn = 3', 'hi = 0.1, bn = 0.1')",
        "ok",
    ),
    "recipe": (
        "--seeds 1 --data {data}",
        "b.TEXT |= dict(languages=['hi'], corpus=dict(max_mb=dict(hi=0.2)), tokenizer=dict(vocab_size=300)); "
        "b.WELL_RESOURCED, b.HELD_OUT_ROWS, b.SCORE_EVERY = ['hi'], 4, 2; "
        "[each['pretrain'].update(steps=4, warmup_steps=1) for each in (b.RELEASED, b.NEW)]",
        "races",
    ),
    "scale": ("--languages 3 --rows 20", "", "geometry"),
    "train": ("--model albert --rounds 1", EAGER, "ratio"),
    "transliterate": ("--lines 2 --repeats 1 --tools Aksharamukha", "", "ratio"),
    "verdicts": (
        "--models 4 --group 2 --trials 3 --set pretrain.steps=2 --set tasks.names.epochs=1",
        "",
        "scores",
    ),
}
NEED_NO_DATA = ("attention", "finetune", "geometry", "input", "scale", "train", "verdicts")


def test_no_benchmark_is_left_out():
    assert {path.stem for path in ROOT.glob("scripts/bench_*.py")} == {f"bench_{name}" for name in SMOKE}


@pytest.mark.slow
@pytest.mark.parametrize("name", SMOKE)
def test_it_runs(name, tmp_path, request):
    arguments, shrink, key = SMOKE[name]
    environment = {"XLA_FLAGS": QUICK_COMPILER, "PYTHONPATH": str(ROOT / "scripts")}
    if name not in NEED_NO_DATA:
        environment["XLMINDIC_DATA"] = str(request.getfixturevalue("real_data"))
    if "encoder" in arguments:
        save_encoder(tmp_path / "encoder", max_length=512)
    words = [word.format(data=environment.get("XLMINDIC_DATA")) for word in arguments.split()]
    line = [sys.executable, "-c", f"{NO_OTHER_PEERS}\nimport bench_{name} as b\n{shrink}\nb.main()", *words]
    done = subprocess.run(line, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True)
    assert done.stdout.endswith("}\n"), done.stdout + done.stderr
    assert json.loads(done.stdout.splitlines()[-1])[key] is not None
