"""What goes wrong in the second run. Each fault strikes in mid-training, and must be seen to have bitten."""

import contextlib
import json
import re
import signal
import threading
import time
from collections.abc import Callable

import psutil

from .machines import Cloud, Command, Failure, Machine, expect
from .page import STEPS, Page
from .storage import Storage

OUTAGE_SECONDS = 120
_STALL_MINUTES = 0.75
_PATIENCE_SECONDS = 900


class Faults:
    def __init__(self, page: Page, user: Machine, cloud: Cloud, storage: Storage, say: Callable[[str], None]):
        self._page, self._user, self._cloud, self._storage, self._say = page, user, cloud, storage, say
        self._launcher: Command

    def run(self, calm_seconds: float) -> Command:
        """Returns the launcher, which has ended. `calm_seconds` is how long the undisturbed launch took."""
        first, second = self._page.study["arms"]
        prepared = json.loads(self._storage.objects[f"{self._page.name}/_shared/prepared.json"].content)
        self._cloud.limit_disks(min(arm["shard_bytes"] for arm in prepared["arms"].values()) // 2)

        # On a busy machine a compilation takes longer, and must not pass for a hang.
        stall = max(_STALL_MINUTES, calm_seconds / 60 / 4)
        self._launcher = self._user.start(self._page.launch(f"--stall {stall:.2f}"))
        self._hang(first)
        self._crash(first)
        self._stop(first)
        # With the page's own patience, so that the study itself must see the outage through.
        self._launcher = self._user.start(self._page.launch())
        self._preempt(second)
        self._outage(second)
        self._launcher.finish()
        since_outage = self._launcher.output.partition("waiting for the bucket")[2]
        self._launcher.expect(since_outage and "resuming" not in since_outage, "did not outlast the outage")
        for arm in (first, second):
            self._expect_line(f"{arm}: .* do not fit the disk")
            self._expect_line(f"{arm}: resuming from step")
        self._launcher.expect("out of retries" not in self._launcher.output, "shows gcsfs's own tracebacks")
        return self._launcher

    def _hang(self, arm: str) -> None:
        self._await_training(arm)
        study = self._cloud.study(1)
        study.send_signal(signal.SIGUSR1)
        self._say("a step hangs")
        status = json.loads(self._user.run(self._page.command("xlmindic status") + " --json").output)
        expect(status["running"] and not status["done"], f"status does not see the study's life: {status}")
        place = (self._cloud.homes[1] / "hung").read_text()
        expect("pretrain/loop.py" in place, f"the worker hung outside training:\n{place}")
        self._await_restart(study)
        self._expect_line("no work has advanced")

    def _crash(self, arm: str) -> None:
        self._await_training(arm)
        study = self._cloud.study(1)
        study.kill()
        self._say("a worker crashes")
        self._await_restart(study)
        self._expect_line("the study ended early")

    def _stop(self, arm: str) -> None:
        self._await_training(arm)
        self._say("the user stops the study")
        stop = self._user.run(self._page.command("xlmindic launch stop"))
        for command in (stop, self._launcher.finish(1)):
            command.expect("billed" in command.output.splitlines()[-1], "does not end with the TPU's cost")
        self._expect_line(f"{arm}: resuming from step")
        self._expect_line(f"{arm}: saving step {self._checkpoint(arm)}\\.")

    def _preempt(self, arm: str) -> None:
        def strike() -> None:
            self._cloud.cut_power()
            (self._cloud.folder / "tpu-vm").write_text("PREEMPTED")
            (self._cloud.folder / "queued-resources").write_text("SUSPENDED")

        self._await_training(arm)
        study, created = self._cloud.study(1), self._cloud.calls("create")
        self._amid_checkpoint(arm, strike)
        self._say("the TPU is preempted")
        self._await_restart(study)
        self._launcher.expect(self._cloud.calls("create") == created + 1, "did not replace the TPU once")
        expect(not (self._cloud.homes[1] / "hung").exists(), "the preemption left the disks as they were")

    def _outage(self, arm: str) -> None:
        self._await_training(arm)
        self._amid_checkpoint(arm, lambda: setattr(self._storage, "is_out", True))
        self._say("the bucket goes out")
        time.sleep(OUTAGE_SECONDS)
        self._storage.is_out = False
        self._say(f"the bucket is back, having refused {self._storage.refused.total()} requests")
        expect(self._storage.refused.keys() == {429, 503}, "no request met the outage")

    def _amid_checkpoint(self, arm: str, strike: Callable[[], None]) -> None:
        """The worst moment: the next checkpoint is half written."""
        struck = threading.Event()

        def on_write(name: str) -> None:
            if re.search(rf"/{arm}/0/checkpoints/\d+/.*process_0/d/", name) and not struck.is_set():
                strike()
                struck.set()

        self._storage.on_write = on_write
        self._await(struck.is_set, "wrote no further checkpoint")

    def _checkpoint(self, arm: str) -> int:
        """The last whole one."""
        folder = f"{self._page.name}/{arm}/0/checkpoints/"
        found = (
            re.fullmatch(rf"{folder}(\d+)/commit_success.txt", name) for name in self._storage.files(folder)
        )
        return max((int(match[1]) for match in found if match), default=0)

    def _await_training(self, arm: str) -> None:
        """Returns just after the arm's next checkpoint, which must not be its last."""
        before = self._checkpoint(arm)
        self._await(lambda: self._checkpoint(arm) > before, f"did not train {arm} past step {before}")
        expect(self._checkpoint(arm) < STEPS, f"{arm} had finished training before its faults were over")

    def _await_restart(self, old: psutil.Process) -> None:
        """Not from the launcher's output, which lags by as long as many steps take."""

        def is_restarted() -> bool:
            with contextlib.suppress(Failure):
                return self._cloud.study(1) != old
            return False

        self._await(is_restarted, "did not start the study again", pause=1)
        self._say("the study starts again")

    def _expect_line(self, pattern: str) -> None:
        self._launcher.expect(re.search(pattern, self._launcher.output), f"never said `{pattern}`")

    def _await(self, has_happened: Callable[[], bool], otherwise: str, pause: float = 0.05) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not has_happened():
            is_running = self._launcher.process.poll() is None
            self._launcher.expect(is_running and time.monotonic() < deadline, otherwise)
            time.sleep(pause)
