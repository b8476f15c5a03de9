import os
import subprocess
import sys
from pathlib import Path

import hypothesis
import pytest

# Set before JAX loads: eight simulated devices, and no search for a TPU or its metadata server.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["TPU_SKIP_MDS_QUERY"] = "1"
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=8"

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real public data that XLMINDIC_DATA names."""
    folder = Path(os.environ.get("XLMINDIC_DATA", ""))
    if not (folder / "parallel").is_dir():
        pytest.skip("XLMINDIC_DATA does not name a data folder")
    return folder.resolve()


@pytest.fixture(scope="session")
def command():
    """Run `xlmindic` as a user would, on one device."""

    def run(*arguments, stdin=None, cwd=None, env=None):
        return subprocess.run(
            [Path(sys.executable).with_name("xlmindic"), *map(str, arguments)],
            input=stdin,
            cwd=cwd,
            env=os.environ | {"XLA_FLAGS": ""} | (env or {}),
            capture_output=True,
            text=True,
            timeout=900,
        )

    return run
