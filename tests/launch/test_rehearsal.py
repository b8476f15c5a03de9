"""docs/tpu.md, followed from the plan to the report. The rehearsal makes its own checks.

Its faults take too long for this suite. Other tests have them one by one, though not end to end.
"""

import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LACKING = 77

pytestmark = pytest.mark.slow


def test_a_shipped_config_reaches_its_report(real_data):
    result = subprocess.run(
        [ROOT / "scripts/rehearse.sh", ROOT / "configs/albert.toml"],
        env=os.environ | {"XLMINDIC_DATA": str(real_data)},
        capture_output=True,
        text=True,
    )
    if result.returncode == LACKING:
        pytest.skip(result.stderr.strip().removeprefix("error: "))
    assert result.returncode == 0, result.stderr
    assert re.fullmatch(r"albert: .*report\.html.* weights [0-9a-f]{16}; .*\n", result.stdout)
