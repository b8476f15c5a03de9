"""Keep one study running on one TPU until it ends."""

import re
import shlex
import time
import uuid
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from xlmindic.core.errors import XlmindicError
from xlmindic.launch.tpu.cloud import QUEUE, VM, GcloudError, Status, Tpu, say, show

CODE = "xlmindic-code"  # in each worker's home folder
JOB_SCRIPT = "scripts/tpu_job.sh"  # where job.sh lies in it
JOB = f"{CODE}/{JOB_SCRIPT}"
_GONE = ("PREEMPTED", "TERMINATED", "SUSPENDED", "FAILED")
_QUEUED = ("ACCEPTED", "WAITING_FOR_RESOURCES")  # not billed, so waited on without a limit
# UNHEALTHY_TENSORFLOW is about the machine's own software, not ours: there the pulse decides.
_SICK = ("TIMEOUT", "UNHEALTHY_MAINTENANCE")

# So many of one kind in a row end the run. Kinds are counted apart, so that unrelated faults do not add up.
_BUDGETS = {"crashes": 8, "hangs": 4, "failed set-ups": 5, "faulty TPUs": 3}
_MAX_FAULTS = 40  # between preemptions: ends a loop that is too slow to count as in a row
_MAX_BACK_OFF_SECONDS = _MAX_GRACE_SECONDS = 300
# How long each trouble may last, in stall limits.
_PATIENCE = {"pulse": 1, "ssh": 1, "health": 1 / 3, "state": 2, "gcloud": 8}
_RECOVERED = 2  # stall limits of work, after which earlier faults are no longer in a row


@dataclass(frozen=True)
class Launch:
    accelerator: str
    runtime: str
    queued: bool
    create_flags: list[str]
    archive: Path  # the code and the study file
    code: str  # a digest of the archive's files
    command: list[str]
    identity: str
    poll_seconds: float
    stall_seconds: float


class Report(NamedTuple):
    """One worker's answer."""

    state: str
    identity: str
    pulse: str
    code: str


class Supervisor:
    def __init__(self, tpu: Tpu, launch: Launch, preflight: Callable[[], None]) -> None:
        self._tpu, self._launch, self._preflight = tpu, launch, preflight
        self._reader = f"launcher{uuid.uuid4().hex[:8]}"
        self.is_idle = False  # known to be doing no work, and not because someone stopped it
        self._is_under_way = False  # there has been a TPU, or a request for one
        self._was_ready = self._should_exist = self._is_condemned = False
        self._in_a_row: Counter[str] = Counter()
        self._faults = 0
        self._forget_tpu()

    def _forget_tpu(self) -> None:
        self._is_started = self._was_started = self._saw_failure = self._has_hung = False
        self._started_at = self._start_after = 0.0
        self._pulses: list[str] = []
        self._trouble_since: dict[str, float] = {}

    def run(self) -> None:
        """Returns when the study has finished."""
        while True:
            try:
                if self._step():
                    return
                self._outlasts("gcloud", False)
            except GcloudError as error:
                # Without a TPU nothing is billed, so a lack of capacity may last.
                if not self._is_under_way or self._outlasts("gcloud", not self._tpu.is_absent):
                    raise
                say(f"{error} Trying again.")
            time.sleep(self._launch.poll_seconds)

    def rehearse(self) -> Status:
        """Each command of a run that meets no trouble, for --dry-run."""
        self._tpu.status()
        self._create()
        self._start(set_up=True)
        self._tpu.run(self._report_command())
        return Status("READY", kind=QUEUE if self._launch.queued else VM)

    def _outlasts(self, trouble: str, is_present: bool = True) -> bool:
        """Note whether a trouble is present, and say whether it has now lasted too long."""
        if not is_present:
            self._trouble_since.pop(trouble, None)
            return False
        since = self._trouble_since.setdefault(trouble, time.monotonic())
        return time.monotonic() - since > self._limit(trouble)

    def _limit(self, trouble: str) -> float:
        return _PATIENCE[trouble] * self._launch.stall_seconds

    def _minutes(self, trouble: str) -> str:
        return f"{self._limit(trouble) / 60:.3g} minutes"

    def _step(self) -> bool:
        try:
            status = self._tpu.status()
        except GcloudError:
            self._outlasts("ssh", False)  # our own network may be what is down
            raise
        name, state = self._tpu.name, status.state
        if state == "ABSENT" and self._should_exist:
            raise XlmindicError(f"{name} was deleted. Run this command again to resume the study.")
        if state in (*_GONE, *_QUEUED, "ABSENT", "CREATING", "PROVISIONING"):
            self.is_idle = True
        if state == "STOPPED" or (state == "FAILED" and not self._was_ready):
            self.is_idle = state == "FAILED"
            raise XlmindicError(f"{name} is {state}. {status.detail or 'Look at it with gcloud.'}")
        if self._is_condemned or state in (*_GONE, "ABSENT"):
            self._renew(status)
            return False
        self._is_under_way = True
        self._was_ready |= state == "READY"
        self._should_exist |= state in ("READY", *_QUEUED)  # not CREATING: a failed `create` clears up
        if self._outlasts("state", state not in ("READY", *_QUEUED)):
            if state in ("DELETING", "STOPPING"):  # at someone's wish, so it is not ours to replace
                raise XlmindicError(f"{name} has been {state} for {self._minutes('state')}.")
            self._condemn("faulty TPUs", f"{name} has not been ready for {self._minutes('state')}")
        elif self._outlasts("health", state == "READY" and status.health in _SICK):
            with suppress(GcloudError):
                self._stop()  # it may still manage a checkpoint
            self._condemn("faulty TPUs", f"{name} has been {status.health} for {self._minutes('health')}")
        elif state == "READY":
            return self._visit(status)
        return False

    def _condemn(self, kind: str, what: str) -> None:
        self.is_idle = self._is_condemned = True
        self._should_exist = False
        self._count(kind, what, "Replacing the TPU.")

    def _renew(self, status: Status) -> None:
        if not self._is_under_way:
            self._preflight()
        self._should_exist = False
        if status.state in _GONE and not self._is_condemned:
            self._in_a_row, self._faults = Counter(), 0  # a preemption explains the faults before it
        if status.state != "ABSENT":
            self._tpu.remove(self._launch.poll_seconds)
        self._is_condemned = False
        self._forget_tpu()
        self._create()

    def _create(self) -> None:
        launch = self._launch
        try:
            self._tpu.create(launch.accelerator, launch.runtime, launch.queued, launch.create_flags)
        except GcloudError:
            self.is_idle = False  # if there is one now, it may be another launcher's
            raise
        self._should_exist = self._is_under_way = True

    def _visit(self, status: Status) -> bool:
        try:
            reports = self._reports(status.workers)
        except GcloudError as error:
            if self._outlasts("ssh"):
                self._condemn("faulty TPUs", f"{self._tpu.name} has not answered for {self._minutes('ssh')}")
            else:
                say(f"{error} Trying again.")
            return False
        self._outlasts("ssh", False)
        states = {report.state for report in reports}
        self.is_idle = "running" not in states
        if any(each.state == "running" and each.identity != self._launch.identity for each in reports):
            raise XlmindicError(
                f"{self._tpu.name} is running another study. Stop it, or choose another name."
            )
        if "stopped" in states and self._was_started:
            self.is_idle = False
            raise XlmindicError("the study was stopped. Run this command again to resume it.")
        if not self._is_started:
            self._begin(reports)
        elif endings := states - {"running", "0"}:
            # A preemption shows in the job before it shows in the TPU's state, so look once more.
            if self._saw_failure:
                self._recover(endings)
            self._saw_failure = not self._saw_failure
        elif states == {"0"}:
            return True
        else:
            self._take_pulse([report.pulse for report in reports])
        return False

    def _begin(self, reports: list[Report]) -> None:
        """Start the study, or rejoin it."""
        if self.is_idle:
            if time.monotonic() < self._start_after:
                return
            try:
                # The device check needs all workers, so one that lacks the code sends them all through it.
                self._start(set_up=any(report.code != self._launch.code for report in reports))
            except GcloudError as error:
                self._count("failed set-ups", f"setting up the workers failed: {str(error).rstrip('.')}")
                return
        self._is_started = self._was_started = True
        self._started_at, self._pulses, self._saw_failure = time.monotonic(), [], False

    def _take_pulse(self, pulses: list[str]) -> None:
        before, self._pulses = self._pulses, pulses
        has_run_long = time.monotonic() - self._started_at > _RECOVERED * self._launch.stall_seconds
        if before and before != pulses and has_run_long:
            self._in_a_row.clear()
        if self._outlasts("pulse", before == pulses):
            what = f"no work has advanced for {self._minutes('pulse')}"
            if self._has_hung:
                self._condemn("hangs", f"{what}, for the second time on this TPU")
            else:
                self._stop()
                self._has_hung = True
                self._count("hangs", what)

    def _recover(self, endings: set[str]) -> None:
        self._stop()  # the other workers would wait for ever
        if "refused" in endings:
            raise XlmindicError(
                "the study stopped with an error; see its log above. Mend it and run this again."
            )
        self._count("crashes", f"the study ended early ({', '.join(sorted(endings))})")

    def _count(self, kind: str, what: str, remedy: str = "") -> None:
        self._in_a_row[kind] += 1
        self._faults += 1
        count = self._in_a_row[kind]
        if count >= _BUDGETS[kind] or self._faults >= _MAX_FAULTS:
            tally = f"{count} {kind} in a row" if count >= _BUDGETS[kind] else f"{self._faults} faults"
            self.is_idle = True
            raise XlmindicError(f"{what}, and that is {tally}. See the log above.")
        wait = min(self._launch.poll_seconds * 2 ** (count - 1), _MAX_BACK_OFF_SECONDS)
        self._is_started, self._start_after = False, time.monotonic() + wait
        say(f"{what}. {remedy or f'Starting again in {wait:g} s.'}")

    def _stop(self) -> None:
        grace = min(self._launch.stall_seconds / 6, _MAX_GRACE_SECONDS)
        self._tpu.run(f"if [ -f {JOB} ]; then GRACE={grace:.2f} bash {JOB} stop; fi", seconds=grace + 300)
        self.is_idle = True

    def _start(self, set_up: bool) -> None:
        launch = self._launch
        if set_up:
            self._tpu.copy(str(launch.archive))
            steps = [
                f"rm -rf {CODE}/xlmindic {CODE}/installed",
                f"mkdir -p {CODE}",
                f"tar -xzf {launch.archive.name} -C {CODE}",
                f"bash {CODE}/tpu_setup.sh",
                f"echo {launch.code} >{CODE}/installed",
            ]
            self._tpu.run(" && ".join(steps), seconds=2400)
        self.is_idle = False
        self._tpu.run(shlex.join(["bash", JOB, "start", launch.identity, *launch.command]))

    def _report_command(self) -> str:
        return f"if [ -f {JOB} ]; then bash {JOB} report {self._reader}; else echo {self._reader}:none:::; fi"

    def _reports(self, workers: int) -> list[Report]:
        """Also prints what is new in the workers' logs."""
        output = self._tpu.run(self._report_command(), capture=True)
        marker = rf"{self._reader}:(\w+):(\w*):(\w*):(\w*)\s*"
        show(re.sub(marker, "", output))
        # Sorted, as workers answer in any order.
        reports = sorted(Report(*found) for found in re.findall(marker, output))
        if len(reports) < max(workers, 1):
            raise GcloudError(f"only {len(reports)} of {workers} workers answered.")
        return reports
