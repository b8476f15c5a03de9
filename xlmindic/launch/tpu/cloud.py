"""One Cloud TPU, through gcloud. The launcher's only way to the cloud."""

import json
import os
import re
import shlex
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TextIO

from xlmindic.core.errors import XlmindicError

VM, QUEUE = "tpu-vm", "queued-resources"
_ANSWER_SECONDS, _WORK_SECONDS = 300, 3600
_DELETE_ATTEMPTS = 10
_NO_OBJECT = re.compile("matched no objects|No URLs matched")


class GcloudError(XlmindicError):
    """May pass by itself: a dropped connection, no capacity, or a preemption under way."""


@dataclass(frozen=True)
class Status:
    state: str  # a node's or a queued resource's, or ABSENT
    workers: int = 0
    kind: str = VM  # which of the two there is to delete
    health: str = ""
    detail: str = ""  # why it is unhealthy, or why the request failed


@dataclass
class Tpu:
    name: str
    zone: str
    project: str | None = None
    dry_run: bool = False
    was_called: bool = field(default=False, init=False)  # whether gcloud has been run
    _last_seen: str = field(default="", init=False)
    _is_being_created: bool = field(default=False, init=False)

    @property
    def is_absent(self) -> bool:
        """As last seen. A `create` that was cut off goes on in the cloud, and may not be listed yet."""
        return self._last_seen == "ABSENT" and not self._is_being_created

    def status(self) -> Status:
        """From lists, because `describe` fails in the same way for a missing TPU and a missing network."""
        request, node = self._find(QUEUE), self._find(VM)
        state = node.get("state", "STATE_UNSPECIFIED") if node else "ABSENT"
        health, detail = node.get("health", ""), node.get("healthDescription", "")
        if request and not (node and request["state"].get("state") == "ACTIVE"):
            state = request["state"].get("state", "STATE_UNSPECIFIED")
            detail = request["state"].get("failedData", {}).get("error", {}).get("message", "")
        is_well = health in ("", "HEALTHY", "HEALTH_UNSPECIFIED")
        seen = state if is_well else f"{state} and {health}. {detail}".strip()
        if seen != self._last_seen and not self.dry_run:
            say(f"{self.name} is {seen}")
        self._last_seen = seen
        self._is_being_created &= state == "ABSENT"
        return Status(state, len(node.get("networkEndpoints", ())), QUEUE if request else VM, health, detail)

    def create(self, accelerator: str, runtime: str, queued: bool, flags: list[str]) -> None:
        own = (
            [f"--node-id={self.name}", f"--runtime-version={runtime}"] if queued else [f"--version={runtime}"]
        )
        arguments = [self.name, f"--accelerator-type={accelerator}", *own, *flags]
        self._last_seen, self._is_being_created = "", True
        try:
            self._tpus(QUEUE if queued else VM, "create", *arguments, seconds=_WORK_SECONDS)
        except GcloudError:
            self._is_being_created = False
            with suppress(GcloudError):
                self.status()  # it may have left one all the same
            raise
        self._is_being_created = False

    def remove(self, pause_seconds: float) -> None:
        """Delete it, and see that it is gone. A TPU that is being provisioned refuses for some minutes."""
        for attempt in range(_DELETE_ATTEMPTS):
            time.sleep(pause_seconds if attempt else 0)
            try:
                if (status := self.status()).state != "ABSENT":
                    self.delete(status.kind)
                    status = self.status()
                if status.state == "ABSENT":
                    return
            except GcloudError as error:
                say(str(error))
        raise GcloudError(f"{self.name} could not be deleted in {_DELETE_ATTEMPTS} attempts.")

    def delete(self, kind: str) -> None:
        self._tpus(kind, "delete", self.name, *(["--force"] if kind == QUEUE else []), seconds=_WORK_SECONDS)

    def copy(self, path: str) -> None:
        """To every worker's home folder."""
        self._tpus(VM, "scp", path, f"{self.name}:", "--worker=all")

    def run(self, command: str, capture: bool = False, seconds: float = _ANSWER_SECONDS) -> str:
        """On every worker at once."""
        flags = ("--worker=all", f"--command={command}")
        return self._tpus(VM, "ssh", self.name, *flags, capture=capture, seconds=seconds)

    def read_object(self, url: str) -> str | None:
        """None only if the bucket says that there is no such object."""
        try:
            return self._gcloud(["storage", "cat", url], "storage cat", True, _ANSWER_SECONDS)
        except GcloudError as error:
            if _NO_OBJECT.search(str(error)):
                return None
            raise

    def _find(self, kind: str) -> dict:
        try:
            listed = json.loads(self._tpus(kind, "list", "--format=json", capture=True) or "[]")
        except ValueError:
            raise GcloudError(f"gcloud {kind} list did not print JSON.") from None
        return next((item for item in listed if item["name"].rpartition("/")[2] == self.name), {})

    def _tpus(self, *arguments: str, capture: bool = False, seconds: float = _ANSWER_SECONDS) -> str:
        command = ["compute", "tpus", *arguments, f"--zone={self.zone}"]
        return self._gcloud(command, " ".join(arguments[:2]), capture, seconds)

    def _gcloud(self, arguments: list[str], title: str, capture: bool, seconds: float) -> str:
        command = ["gcloud", *arguments, *([f"--project={self.project}"] if self.project else []), "--quiet"]
        if self.dry_run:
            show(shlex.join(command) + "\n")
            return ""
        self.was_called = True
        # Its output joins our own messages, so that a closed stdout cannot fail it.
        output: dict[str, Any] = {"capture_output": True} if capture else {"stdout": sys.stderr}
        try:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, errors="replace", timeout=seconds, **output
            )
        except FileNotFoundError:
            raise XlmindicError("gcloud is not installed. Install the Google Cloud CLI and log in.") from None
        except subprocess.TimeoutExpired:
            raise GcloudError(f"gcloud {title} did not end in {seconds:.0f} s.") from None
        if done.returncode:
            raise GcloudError(
                f"gcloud {title} failed. {(done.stderr or 'Its message is above.').strip()[-1000:]}"
            )
        return done.stdout or ""


def say(message: str, label: str = "launcher") -> None:
    _write(sys.stderr, f"{label}: {message}\n")


def show(text: str) -> None:
    _write(sys.stdout, text)


def _write(stream: TextIO | None, text: str) -> None:
    """A closed pipe or a full disk must not end the watch over a TPU that is being billed."""
    if stream is None:
        return
    try:
        stream.buffer.write(text.encode(stream.encoding, "backslashreplace"))
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
