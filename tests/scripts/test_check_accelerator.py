import json
import subprocess

import pytest

from scripts import check_accelerator
from tests.conftest import QUICK_COMPILER
from tests.manual import ROOT


def test_a_part_that_fails_or_hangs_does_not_stop_the_others(tmp_path, monkeypatch):
    parts = {
        "fails": (["-c", "print('{\"ok\": false}'); raise SystemExit('no device')"], 10),
        "hangs": (["-c", "import time; time.sleep(600)"], 1),
        "works": (["-c", "print('a table'); print('{\"ratio\": 2}')"], 19),
    }
    monkeypatch.setattr(check_accelerator, "parts", lambda: parts)
    monkeypatch.setattr("sys.argv", ["", "--minutes=0.3", f"--out={tmp_path / 'found.json'}"])
    with pytest.raises(SystemExit, match="True"):
        check_accelerator.main()
    found = json.loads((tmp_path / "found.json").read_text())
    assert {name: (part["status"], part["result"]) for name, part in found["parts"].items()} == {
        "fails": ("failed", {"ok": False}),
        "hangs": ("timed out", None),
        "works": ("ok", {"ratio": 2}),
    }
    assert not found["ok"] and "no device" in found["parts"]["fails"]["output"]


@pytest.mark.slow
def test_the_script_checks_both_kernels_on_a_cpu(tmp_path, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", QUICK_COMPILER)
    subprocess.run([ROOT / "scripts/check_accelerator.sh", "--only=kernels"], cwd=tmp_path, check=True)
    [path] = tmp_path.iterdir()
    cases = json.loads(path.read_text())["parts"]["kernels"]["result"]["cases"]
    assert {(case["kernel"], case["ok"]) for case in cases} == {("flash", True), ("splash", True)}
