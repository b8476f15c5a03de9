"""The training log, as JSON Lines and for TensorBoard."""

import json
import tempfile
import time
from pathlib import Path
from typing import Any

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary

from xlmindic.files import AnyPath, as_path, write_bytes, write_text

Record = dict[str, Any]
_VERSION = 1
_SECONDS_BETWEEN_WRITES = 30


def read_log(folder: AnyPath) -> list[Record]:
    path = as_path(folder) / "log.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


class TrainingLog:
    """Object stores cannot append, so both files are replaced whole, now and then."""

    def __init__(self, folder: AnyPath, resumed_at: int):
        self._folder = as_path(folder)
        self._lines: list[str] = []
        self._scratch = tempfile.TemporaryDirectory()
        self._events = EventsWriter(f"{self._scratch.name}/events")
        self._written = time.monotonic()
        # Steps after the checkpoint are about to run again, and must not be logged twice.
        for record in read_log(folder):
            if 0 < resumed_at >= record["step"]:
                self._keep(record)
        for old in list((self._folder / "tensorboard").glob("events.*")):
            old.unlink()

    def add(self, record: Record) -> None:
        self._keep({"version": _VERSION, "time": round(time.time(), 1), **record})
        if time.monotonic() - self._written > _SECONDS_BETWEEN_WRITES:
            self.write()

    def write(self) -> None:
        write_text(self._folder / "log.jsonl", "".join(self._lines))
        self._events.flush()
        for events in Path(self._scratch.name).iterdir():
            write_bytes(self._folder / "tensorboard" / events.name, events.read_bytes())
        self._written = time.monotonic()

    def close(self) -> None:
        self.write()
        self._events.close()
        self._scratch.cleanup()

    def _keep(self, record: Record) -> None:
        self._lines.append(json.dumps(record) + "\n")
        scalars = {key: value for key, value in record.items() if key not in ("version", "time", "step")}
        for language, scores in scalars.pop("held_out", {}).items():
            scalars |= {f"held_out_{name}/{language}": value for name, value in scores.items()}
        values = [
            Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items() if value is not None
        ]
        self._events.write_event(
            Event(wall_time=record["time"], step=record["step"], summary=Summary(value=values))
        )
