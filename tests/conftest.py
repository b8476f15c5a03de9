import ctypes
import gc
import importlib.metadata
import os
import platform
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import filelock
import hypothesis
import psutil
import pytest

# Set before JAX loads: eight simulated devices, and no search for a TPU or its metadata server.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["TPU_SKIP_MDS_QUERY"] = "1"
# Tiny models spend their time in the compiler, not in its code. Its older emitters take half as long, and
# later versions have no flag for them.
QUICK_COMPILER = "--xla_cpu_parallel_codegen_split_count=1"
if importlib.metadata.version("jaxlib").startswith("0.10."):
    QUICK_COMPILER += " --xla_cpu_use_fusion_emitters=false"
os.environ["XLA_FLAGS"] = f"{QUICK_COMPILER} --xla_force_host_platform_device_count=8"
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"

# A shell ignores Ctrl-C in a background job, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# With torch and JAX loaded, each full collection takes half a second.
gc.set_threshold(100_000, 20, 20)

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
            env=os.environ | {"XLA_FLAGS": QUICK_COMPILER} | (env or {}),
            capture_output=True,
            text=True,
            timeout=900,
        )

    return run


@pytest.fixture(scope="session")
def common_folder(tmp_path_factory):
    """One for all of this run's worker processes."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


@pytest.fixture(scope="session", autouse=True)
def own_cache(common_folder):
    """Tests and their commands share compiled programs, and leave the user's cache alone."""
    from xlmindic.core.machine import use_compilation_cache

    os.environ["XLMINDIC_CACHE"] = str(common_folder / "cache")
    use_compilation_cache()


@pytest.fixture(scope="module", autouse=True)
def memory_given_back():
    """Commands that run in this process tell glibc to keep freed memory, and Hub models leave GB of it."""
    yield
    if platform.libc_ver()[0] == "glibc" and psutil.Process().memory_info().rss > 4 * 2**30:
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)


@pytest.fixture(scope="module")
def no_drawing():
    """For studies whose figures no test looks at. Drawing them is a third of a small study's time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("xlmindic.report.page._save", lambda figure, folder: "")
        yield


@pytest.fixture(scope="session")
def finished_study(common_folder, command):
    """A folder with study.toml, its data, and its finished run in run/. Copy it before changing it."""
    from tests.small_study import write_study

    folder = common_folder / "study"
    with filelock.FileLock(common_folder / "study.lock"):
        if not (folder / "run/report.html").exists():
            result = command("study", "study.toml", "--out", "run", cwd=write_study(folder))
            assert result.returncode == 0, result.stderr
    return folder


@pytest.fixture
def second_release(tmp_path, monkeypatch):
    """What 76416c0 made, in the working folder: run/, stopped/ and export/."""
    from tests.released.make_76416c0 import ARCHIVE

    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def released_run(tmp_path, monkeypatch):
    """The pinned run, in ./run: three finished arms, with checkpoints at steps 8 and 12."""
    from tests.released.make import ARCHIVE

    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "run"


@pytest.fixture(scope="session")
def romanisation(common_folder):
    """The folder of a small one, for Hindi."""
    from tests.romanised.typed import fitted

    return fitted(common_folder, "hi")
