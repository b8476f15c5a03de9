"""The training log, as JSON Lines and for TensorBoard."""

import json
import tempfile
import threading
import time
from pathlib import Path

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter

from xlmindic.core import progress
from xlmindic.core.checksums import with_checksum
from xlmindic.core.errors import first_line
from xlmindic.core.files import AnyPath, as_path, write_bytes, write_text
from xlmindic.pretrain.layout import LOG, LogEntry, read_log

_VERSION = 1
_SECONDS_BETWEEN_WRITES = 30
_SECONDS_FOR_LAST_WRITE = 60


class TrainingLog:
    """A thread of its own does all reading and writing, so that no fault there stalls or ends training.

    Object stores cannot append, so both files are replaced whole, now and then.
    """

    def __init__(self, folder: AnyPath, resumed_at: int):
        self._folder, self._resumed_at = as_path(folder), resumed_at
        self._added: list[LogEntry] = []
        self._earlier: list[LogEntry] | None = None
        self._events_name = f"events.out.tfevents.{time.time():.0f}.xlmindic"
        self._written, self._is_failing = 0, False
        self._due, self._closed = threading.Event(), threading.Event()
        self._writer = threading.Thread(target=self._write_until_closed, daemon=True)
        self._writer.start()

    def add(self, record: LogEntry) -> None:
        self._added.append({"version": _VERSION, "time": round(time.time(), 1), **record})

    def write_soon(self) -> None:
        self._due.set()

    def close(self) -> None:
        self._closed.set()
        self._due.set()
        self._writer.join(_SECONDS_FOR_LAST_WRITE)
        if lost := len(self._added) - self._written:
            progress.warn(f"the last {lost:,} line(s) of {self._folder / LOG} could not be written.")

    def _write_until_closed(self) -> None:
        is_last = False
        while not is_last:
            self._due.wait(_SECONDS_BETWEEN_WRITES)
            self._due.clear()
            is_last = self._closed.is_set()
            try:
                self._write()
                self._is_failing = False
            except Exception as error:  # each file system has errors of its own
                if not self._is_failing:
                    progress.warn(f"training goes on, but its log cannot be written: {first_line(error)}")
                self._is_failing = True

    def _write(self) -> None:
        if self._written == len(added := list(self._added)):
            return
        if self._earlier is None:
            # Steps after the checkpoint are running again, and must not be logged twice.
            earlier = read_log(self._folder) if self._resumed_at else []
            self._earlier = [each for each in earlier if each["step"] <= self._resumed_at]
            self._lines, self._events = list(map(_line, self._earlier)), [_event_bytes(self._earlier)]
        new = added[len(self._lines) - len(self._earlier) :]
        self._events.append(_event_bytes(new))
        self._lines += map(_line, new)
        write_text(self._folder / LOG, "".join(self._lines))
        self._written = len(added)
        write_bytes(self._folder / "tensorboard" / self._events_name, b"".join(self._events))
        for old in list((self._folder / "tensorboard").glob("events.*")):
            if old.name != self._events_name:
                old.unlink()


def _line(record: LogEntry) -> str:
    return json.dumps(with_checksum(record)) + "\n"


def _event_bytes(records: list[LogEntry]) -> bytes:
    """As TensorBoard frames them, so that the bytes of several calls can be joined."""
    with tempfile.TemporaryDirectory() as scratch:
        writer = RecordWriter(f"{scratch}/events")
        for record in records:
            scalars = {key: value for key, value in record.items() if key not in ("version", "time", "step")}
            for language, scores in scalars.pop("held_out", {}).items():
                scalars |= {f"held_out_{name}/{language}": value for name, value in scores.items()}
            numbers = {tag: x for tag, x in scalars.items() if isinstance(x, int | float)}
            values = [Summary.Value(tag=tag, simple_value=x) for tag, x in numbers.items()]
            event = Event(wall_time=record["time"], step=record["step"], summary=Summary(value=values))
            writer.write(event.SerializeToString())
        writer.close()
        return Path(scratch, "events").read_bytes()
