"""The user's computer, the CPU machine and the TPU's two workers, each a folder and an environment."""

import contextlib
import os
import shlex
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import filelock
import psutil

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
WORKERS, DEVICES = 2, 4
_CHECKOUT = ("xlmindic", "configs", "tpu_setup.sh", "pyproject.toml", "README.md", "LICENSE")
_SECONDS_FOR_A_COMMAND = 1200


class Failure(Exception):
    """The run did not go as docs/tpu.md says."""


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise Failure(otherwise)


@dataclass(frozen=True)
class Command:
    text: str
    process: subprocess.Popen[bytes]
    log: Path

    @property
    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def expect(self, condition: object, otherwise: str) -> None:
        if not condition:
            tail = "\n".join(self.output.splitlines()[-40:])
            raise Failure(f"`{self.text.partition(' --set')[0]}` {otherwise}. Its output ends:\n{tail}")

    def finish(self, status: int = 0) -> "Command":
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(_SECONDS_FOR_A_COMMAND)
        ended = self.process.returncode
        self.expect(ended == status, "did not end" if ended is None else f"exited with {ended}, not {status}")
        return self


class Machine:
    """A fresh checkout, in which commands run as a user would type them."""

    def __init__(self, home: Path, environment: Mapping[str, str], logs: Path):
        self.checkout, self._name, self._logs = home / "checkout", home.name, logs
        self.checkout.mkdir(parents=True)
        for name in _CHECKOUT:
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, self.checkout / name)
        path = f"{environment['PATH']}:{self.checkout}/.venv/bin"
        self.environment = {**environment, "HOME": str(home), "PATH": path}

    def start(self, text: str) -> Command:
        log = self._logs / f"{len(list(self._logs.glob('*.log'))):02}-{self._name}.log"
        with log.open("wb") as file:
            process = subprocess.Popen(
                ["bash", "-c", text],
                cwd=self.checkout,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
            )
        return Command(text, process, log)

    def run(self, text: str, status: int = 0) -> Command:
        return self.start(text).finish(status)


class Cloud:
    """The folder through which gcloud.py, which describes it, is watched and steered."""

    def __init__(self, folder: Path):
        self.folder = folder
        self.homes = [folder / f"worker{number}" for number in range(WORKERS)]
        folder.mkdir()
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        for number, home in enumerate(self.homes):
            environment = {
                "HOSTNAME": home.name,
                "XLMINDIC_HOST": f"{number}/{WORKERS}@127.0.0.1:{port}",
                "XLA_FLAGS": f"--xla_force_host_platform_device_count={DEVICES}",
                "PYTHONPATH": str(HERE / "chips"),
            }
            lines = [f"{name}={shlex.quote(value)}\n" for name, value in environment.items()]
            home.with_suffix(".env").write_text("".join(lines))

    def exists(self) -> bool:
        return any((self.folder / kind).exists() for kind in ("tpu-vm", "queued-resources"))

    def calls(self, verb: str) -> int:
        calls = self.folder / "calls"
        return calls.read_text().count(f', "{verb}", ') if calls.exists() else 0

    def processes(self, worker: int) -> list[psutil.Process]:
        found = psutil.process_iter(["environ"])
        return [each for each in found if (each.info["environ"] or {}).get("HOME") == str(self.homes[worker])]

    def study(self, worker: int) -> psutil.Process:
        for process in self.processes(worker):
            with contextlib.suppress(psutil.NoSuchProcess):
                if process.cmdline()[2:3] == ["study"]:
                    return process
        raise Failure(f"no study is running on worker {worker}")

    def cut_power(self) -> None:
        for process in [process for worker in range(WORKERS) for process in self.processes(worker)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    def limit_disks(self, size: int) -> None:
        """From the next TPU on, each worker has a disk of `size` bytes for its copies of shards."""
        disks = [shlex.quote(str(home / ".cache/xlmindic")) for home in self.homes]
        mounts = [f"mkdir -p {disk} && mount -t tmpfs -o size={size} small {disk}" for disk in disks]
        write_script(self.folder / "on-create", "\n".join(mounts))
        write_script(self.folder / "on-delete", f"umount --lazy {' '.join(disks)}")


def tpu_compiler() -> filelock.FileLock:
    """Only one process of a machine can load it, so rehearsals and the tests of `plan` take turns."""
    return filelock.FileLock(Path(tempfile.gettempdir(), "xlmindic-tpu-compiler.lock"))


def has_libtpu(wheels: Path) -> bool:
    return any(wheels.glob("libtpu-*"))


def write_script(path: Path, commands: str) -> None:
    path.write_text(f"#!/usr/bin/env bash\nset -e\n{commands}\n")
    path.chmod(0o755)


def common_environment(work: Path, python: Path, wheels: Path, cache: Path) -> dict[str, str]:
    """Built from nothing, so that none of the caller's credentials or settings reach a machine."""
    tools = work / "bin"
    tools.mkdir()
    write_script(tools / "python3", f'exec {shlex.quote(str(python))} "$@"')
    write_script(tools / "sudo", "")
    (tools / "gcloud").symlink_to(HERE / "gcloud.py")
    excluded = [] if has_libtpu(wheels) else ["libtpu"]  # the workers' devices are CPUs
    (work / "uv.toml").write_text(
        f"no-index = true\nfind-links = [{str(wheels)!r}]\nexclude-dependencies = {excluded}\n"
    )
    return {
        "PATH": f"{tools}:{os.defpath}:/usr/sbin:/sbin",
        "LANG": "C.UTF-8",
        "COLUMNS": "200",
        "PYTHON": str(python),
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(wheels),
        "UV_CONFIG_FILE": str(work / "uv.toml"),
        "UV_OFFLINE": "1",
        "UV_CACHE_DIR": str(cache / "uv"),
        "UV_LINK_MODE": "symlink",
        "PYTHONPYCACHEPREFIX": str(work / "bytecode"),
        "JAX_PLATFORMS": "cpu",
        "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
        "TPU_SKIP_MDS_QUERY": "1",
    }


def share_bytecode(work: Path, cache: Path, installs: Mapping[Path, str]) -> None:
    """Folders of the same name in `installs` hold the same modules, which Python then compiles only once."""
    for folder, name in installs.items():
        (cache / "bytecode" / name).mkdir(parents=True, exist_ok=True)
        link = work / "bytecode" / folder.relative_to("/")
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(cache / "bytecode" / name)
