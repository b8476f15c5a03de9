"""What each host of a job is doing, kept in the run folder for `xlmindic status`."""

import contextlib
import os
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from xlmindic.core import progress
from xlmindic.core.checksums import fingerprint
from xlmindic.core.done import Record
from xlmindic.store.folder import RunFolder

FOLDER, KIND = "_shared/activity", "activity"
BEAT_SECONDS = 15.0
SILENT_SECONDS = 60.0  # after which a job counts as dead
_LAST_WRITE_SECONDS = 5.0
_SOONEST_SECONDS = 2.0  # Cloud Storage takes one write a second to an object


class Activity:
    """One process's record. Each has a file of its own, so timings outlive a restart."""

    def __init__(self, run: RunFolder, arms: list[str]):
        self._record = Record(run.path / FOLDER / f"{uuid.uuid4().hex[:12]}.json", KIND)
        self._arms = list(arms)
        self._process = {"machine": _machine(), "pid": os.getpid(), "born": _birth(os.getpid())}
        # The current piece of work and those before it. Replaced whole, so the writer needs no lock.
        self._work: tuple[tuple[dict[str, Any], object] | None, list[dict[str, Any]]] = (None, [])
        self._ended, self._due = threading.Event(), threading.Event()

    @contextlib.contextmanager
    def doing(self, arm: str, stage: str, what: str = "") -> Iterator[None]:
        """Marks one piece of work. One that counts off no progress was done already, and is not timed."""
        piece: dict[str, Any] = {"arm": arm, "stage": str(stage), "what": what, "since": time.time()}
        before, started, finished = progress.latest(), time.monotonic(), False
        self._work = ((piece, before), self._work[1])
        self._due.set()
        try:
            yield
            finished = True
        finally:
            timing = piece | {"seconds": time.monotonic() - started, "finished": finished}
            worked = (latest := progress.latest()) and latest != before and latest.total
            self._work = (None, self._work[1] + ([timing] if worked else []))

    def _beat(self) -> None:
        while True:
            self._due.clear()
            ended = self._ended.is_set()
            with contextlib.suppress(Exception):  # a store's errors are of any class; the next beat retries
                self._write(ended)
            if ended:
                return
            if not self._ended.wait(min(_SOONEST_SECONDS, BEAT_SECONDS)):
                self._due.wait(BEAT_SECONDS - _SOONEST_SECONDS)

    def _write(self, ended: bool) -> None:
        (current, timings), latest, doing = self._work, progress.latest(), None
        if current:
            doing = current[0] | {"progress": None}
            if latest and latest != current[1]:
                doing["progress"] = latest._asdict()
        self._record.write(
            time=time.time(), ended=ended, arms=self._arms, doing=doing, timings=timings, **self._process
        )


@contextlib.contextmanager
def reporting_activity(run: RunFolder, arms: list[str]) -> Iterator[Activity]:
    """A thread does the writing, so a slow or failing store neither stalls nor ends the job."""
    activity = Activity(run, arms)
    writer = threading.Thread(target=activity._beat, name="activity", daemon=True)
    writer.start()
    try:
        yield activity
    finally:
        activity._ended.set()
        activity._due.set()
        writer.join(_LAST_WRITE_SECONDS)


def is_alive(record: dict[str, Any]) -> bool:
    """Its record must be fresh. On the job's own machine its process is looked up too."""
    if record["ended"] or abs(time.time() - record["time"]) > SILENT_SECONDS:
        return False
    return not is_here(record) or _birth(record["pid"]) == record["born"]


def is_here(record: dict[str, Any]) -> bool:
    return bool(record["machine"]) and record["machine"] == _machine()


def live_processes(run: RunFolder) -> list[dict[str, Any]]:
    records = (Record(path, KIND) for path in (run.path / FOLDER).glob("*.json"))
    return list(filter(is_alive, (record.read() for record in records if record.is_done())))


def _machine() -> str | None:
    """The same wherever a process number means the same process. None without Linux's /proc."""
    try:
        boot, numbering = Path("/proc/sys/kernel/random/boot_id"), Path("/proc/self/ns/pid")
        return fingerprint([boot.read_text(), str(numbering.readlink()), os.getuid()])
    except OSError:
        return None


def _birth(pid: int) -> int | None:
    """Ticks from boot to the process's start, which tell it from a later one. None if it is dead."""
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return round(100 * (process.create_time() - psutil.boot_time()))
    return None
