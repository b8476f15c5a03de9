"""What `xlmindic launch` does. However it ends, it says if a TPU is still being billed."""

import hashlib
import re
import shlex
import signal
import sysconfig
import tarfile
import tempfile
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from xlmindic.core.errors import XlmindicError
from xlmindic.core.hardware import TPUS, tpu_type
from xlmindic.launch.tpu.cloud import Tpu, say
from xlmindic.launch.tpu.preflight import Study, check_prepared
from xlmindic.launch.tpu.supervisor import JOB, JOB_SCRIPT, Launch, Supervisor

_PACKAGE = Path(__file__).resolve().parents[2]
_BESIDE_PACKAGE = ("configs", "pyproject.toml", "README.md", "LICENSE", "tpu_setup.sh")
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Signalled(BaseException):
    """Its argument is the signal's number."""


@dataclass(frozen=True)
class Options:
    """The flags of `xlmindic launch run`."""

    study: list[str]  # the arguments of `xlmindic study`
    tpu: str
    runtime: str | None
    queued: bool
    create_flags: Sequence[str]
    environment: Sequence[str]
    poll_seconds: float
    stall_minutes: float
    delete: bool
    unprepared: bool


def _plan_launch(options: Options, file: Path, scratch: Path) -> Launch:
    generation = TPUS.get(tpu_type(options.tpu)[0])
    if not (runtime := options.runtime or (generation.runtime if generation else None)):
        raise XlmindicError(f"--tpu {options.tpu} is none of {', '.join(TPUS)}. Mend it, or give --runtime.")
    if wrong := [setting for setting in options.environment if not re.match(r"[A-Za-z_]\w*=", setting)]:
        raise XlmindicError(f"--env {wrong[0]}: write NAME=VALUE.")
    study = [".venv/bin/xlmindic", "study", f"study/{file.name}", *options.study[1:], "--distributed"]
    archive = scratch / "xlmindic-code.tar.gz"
    return Launch(
        accelerator=options.tpu.lower().replace("v5e-", "v5litepod-"),
        runtime=runtime,
        queued=options.queued,
        create_flags=list(options.create_flags),
        archive=archive,
        code=pack(file, archive),
        command=["env", *options.environment, *study],
        identity=hashlib.sha256(shlex.join(study).encode() + file.read_bytes()).hexdigest()[:16],
        poll_seconds=options.poll_seconds,
        stall_seconds=options.stall_minutes * 60,
    )


def pack(file: Path, archive: Path) -> str:
    """Returns a digest. Packed once, so that later edits to the package do not reach the run."""
    root = _PACKAGE.parent
    if not (root / "tpu_setup.sh").exists():  # a wheel installs these files apart
        root = Path(sysconfig.get_path("data"), "share", "xlmindic")
    sent = {name: root / name for name in _BESIDE_PACKAGE}
    sent |= {"xlmindic": _PACKAGE, JOB_SCRIPT: Path(__file__).with_name("job.sh"), f"study/{file.name}": file}
    with tarfile.open(archive, "w:gz", dereference=True) as packed:
        for name, path in sent.items():
            packed.add(path, name, filter=lambda member: None if "__pycache__" in member.name else member)
    digest = hashlib.sha256()
    with tarfile.open(archive) as packed:
        for member in packed:
            if content := packed.extractfile(member):
                digest.update(f"{member.name}:{member.size}:".encode() + content.read())
    return digest.hexdigest()[:16]


def run_study(tpu: Tpu, options: Options) -> int:
    study = Study.parse(options.study)
    with tempfile.TemporaryDirectory() as scratch:
        launch = _plan_launch(options, study.file, Path(scratch))

        def preflight() -> None:
            if not options.unprepared:
                check_prepared(tpu, study, launch.accelerator)

        supervisor = Supervisor(tpu, launch, preflight)
        if tpu.dry_run:
            kind = supervisor.rehearse().kind
            if options.delete:
                tpu.delete(kind)
            return 0
        status = attempt(supervisor.run)
        if status == 0:
            say("the study has finished.")
        elif status > 128 and not supervisor.is_idle:
            say("a study that has started goes on. The same command follows it again.")
        if options.delete and supervisor.is_idle and not tpu.is_absent:
            say(f"deleting the TPU. If this is cut off, it is billed until you run {delete_command(tpu)}")
            status = attempt(lambda: tpu.remove(options.poll_seconds)) or status
        return status


def stop(tpu: Tpu) -> int:
    return attempt(lambda: tpu.run(f"if [ -f {JOB} ]; then bash {JOB} stop stopped; fi", seconds=600))


def delete(tpu: Tpu) -> int:
    return attempt(lambda: tpu.delete(tpu.status().kind) if tpu.dry_run else tpu.remove(pause_seconds=5))


def attempt(work: Callable[[], object]) -> int:
    """Says how `work` failed, if it did, and returns an exit status. Nothing escapes, to be printed later."""
    try:
        work()
    except XlmindicError as error:
        say(str(error), "error")
        return 1
    except Signalled as signalled:
        return 128 + signalled.args[0]
    except Exception:
        say(f"the launcher failed. Please report this.\n{traceback.format_exc().rstrip()}", "error")
        return 1
    return 0


def delete_command(tpu: Tpu) -> str:
    place = ["--zone", tpu.zone, *(["--project", tpu.project] if tpu.project else [])]
    return shlex.join(["xlmindic", "launch", "delete", tpu.name, *place])


def perform(action: Callable[[Tpu], int], tpu: Tpu) -> int:
    """Gives the exit status. Unless the TPU is known to be gone, the last line is a warning of its cost."""
    for number in _SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _interrupt)
    statuses: list[int] = []
    failed = attempt(lambda: statuses.append(action(tpu)))
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    if tpu.was_called and not tpu.is_absent:
        say(
            f"THE TPU {tpu.name} IS NOT DELETED. A TPU is billed until it is deleted: {delete_command(tpu)}",
            "WARNING",
        )
    return failed or statuses[0]


def _interrupt(number: int, _: object) -> None:
    raise Signalled(number)
