"""One Cloud TPU, through gcloud. The launcher's only way to the cloud."""

from __future__ import annotations

import json
import shlex
import subprocess
import sys
from dataclasses import dataclass, field

RUNTIMES = {
    "v3": "tpu-ubuntu2204-base",
    "v4": "tpu-ubuntu2204-base",
    "v5litepod": "v2-alpha-tpuv5-lite",
    "v6e": "v2-alpha-tpuv6e",
}
VM, QUEUE = "tpu-vm", "queued-resources"
_ANSWER_SECONDS, _WORK_SECONDS = 300, 3600


class LaunchError(Exception):
    """Ends the launcher, with a message."""


class GcloudError(LaunchError):
    """May pass by itself: a dropped connection, no capacity, or a preemption under way."""


@dataclass(frozen=True)
class Status:
    state: str  # a node's or a queued resource's, or ABSENT
    workers: int = 0
    kind: str = VM  # which of the two there is to delete


@dataclass
class Tpu:
    name: str
    zone: str
    project: str | None = None
    dry_run: bool = False
    _last_state: str = field(default="", init=False)

    def status(self) -> Status:
        """From lists, because `describe` fails in the same way for a missing TPU and a missing network."""
        request, node = self._find(QUEUE), self._find(VM)
        status = Status(node["state"], len(node.get("networkEndpoints", ()))) if node else Status("ABSENT")
        if request:
            state = request["state"]["state"]
            status = Status(status.state if state == "ACTIVE" and node else state, status.workers, QUEUE)
        if status.state != self._last_state and not self.dry_run:
            say(f"{self.name} is {status.state}")
        self._last_state = status.state
        return status

    def create(self, accelerator: str, runtime: str, queued: bool, flags: list[str]) -> None:
        own = (
            [f"--node-id={self.name}", f"--runtime-version={runtime}"] if queued else [f"--version={runtime}"]
        )
        self._gcloud(
            QUEUE if queued else VM, "create", self.name, f"--accelerator-type={accelerator}", *own, *flags
        )

    def delete(self, kind: str) -> None:
        self._gcloud(kind, "delete", self.name, *(["--force"] if kind == QUEUE else []))

    def copy(self, path: str) -> None:
        """To every worker's home folder."""
        self._gcloud(VM, "scp", path, f"{self.name}:", "--worker=all")

    def run(self, command: str, capture: bool = False) -> str:
        """On every worker at once."""
        return self._gcloud(VM, "ssh", self.name, "--worker=all", f"--command={command}", capture=capture)

    def _find(self, kind: str) -> dict | None:
        listed = json.loads(self._gcloud(kind, "list", "--format=json", capture=True) or "[]")
        return next((item for item in listed if item["name"].rpartition("/")[2] == self.name), None)

    def _gcloud(self, *arguments: str, capture: bool = False) -> str:
        place = [f"--zone={self.zone}", *([f"--project={self.project}"] if self.project else [])]
        command = ["gcloud", "compute", "tpus", *arguments, *place, "--quiet"]
        if self.dry_run:
            print(shlex.join(command))
            return ""
        title, seconds = f"gcloud {' '.join(arguments[:2])}", _ANSWER_SECONDS if capture else _WORK_SECONDS
        try:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=capture, errors="replace", timeout=seconds
            )
        except FileNotFoundError:
            raise LaunchError("gcloud is not installed. Install the Google Cloud CLI and log in.") from None
        except subprocess.TimeoutExpired:
            raise GcloudError(f"{title} did not end in {seconds} s.") from None
        if done.returncode:
            raise GcloudError(f"{title} failed. {(done.stderr or 'Its message is above.').strip()[-500:]}")
        return done.stdout or ""


def say(message: str) -> None:
    print(f"launcher: {message}", file=sys.stderr, flush=True)
