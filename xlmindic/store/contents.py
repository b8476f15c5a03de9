"""What a run folder holds, from one listing of it. It loads neither JAX nor the study's inputs."""

import bisect
import datetime
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from upath import UPath

from xlmindic.config.schema import build
from xlmindic.config.study import Arm
from xlmindic.core import migrations, progress
from xlmindic.core.checksums import verified_json
from xlmindic.core.done import Reader, Record
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import as_json, local_path
from xlmindic.pretrain.layout import COMMITTED
from xlmindic.store.folder import RunFolder


class File(NamedTuple):
    size: int
    changed: float


def read_study(run: RunFolder) -> dict[str, Any]:
    """The settings that the folder was last run with."""
    if run.path.is_file() or not run.record.exists():
        raise XlmindicError(f"{run.path} is not a run folder: it has no run.json. Name the --out of a study.")
    return run.record.read()["study"]


class Contents(Reader):
    """Files go by their paths within the run folder. As a reader, it verifies no file but a record."""

    def __init__(self, run: RunFolder, follow_links: bool = False):
        self.run, self.study = run, read_study(run)
        self.arms = {name: build(Arm, arm) for name, arm in self.study["arms"].items()}
        local = local_path(run.path)
        self._root = str(local.resolve()) if local else run.path.path.rstrip("/")
        run.path.fs.invalidate_cache()
        listing = run.path.fs.find(self._root, detail=True)
        for link in [path for path, info in listing.items() if follow_links and info.get("islink")]:
            listing |= run.path.fs.find(f"{link}/", detail=True)  # a part that was moved to another disk
        self.files = {
            path[len(self._root) + 1 :]: File(info["size"], _changed(info))
            for path, info in sorted(listing.items())
            if info["type"] == "file" and not path.endswith("/")
        }
        self._names = list(self.files)
        self._records: dict[str, dict[str, Any]] = {}

    def under(self, folder: str) -> list[str]:
        # "0" is the character after "/".
        first, end = (bisect.bisect_left(self._names, folder + mark) for mark in "/0")
        return self._names[first:end]

    def matching(self, pattern: str) -> list[str]:
        return list(filter(re.compile(pattern).fullmatch, self._names))

    def size(self, names: Iterable[str]) -> int:
        return sum(self.files[name].size for name in names)

    def address(self, name: str) -> str:
        return f"{self._root}/{name}"

    def fetch(self, names: Iterable[str]) -> None:
        """Reads JSON records side by side. One that is damaged, or was just deleted, counts as absent."""
        names = [name for name in names if name in self.files and name not in self._records]
        for name, content in zip(names, self.contents_of(names), strict=True):
            try:
                record = {} if content is None else verified_json(content)
                kind = record["format"].removeprefix("xlmindic.") if record else ""
                is_later = bool(record) and record["version"] > migrations.version_of(kind)
            except (ValueError, AttributeError, KeyError, TypeError):
                progress.warn(
                    f"{self.run.path / name} is damaged. Run the study again, which says what to do."
                )
                record, is_later = {}, False
            if is_later:
                raise XlmindicError(f"{self.run.path / name} is from a newer release. Upgrade xlmindic.")
            self._records[name] = record and migrations.upgrade(kind, record)

    def record(self, name: str) -> dict[str, Any]:
        """Empty if there is none."""
        self.fetch([name])
        return self._records.get(name, {})

    def contents_of(self, names: list[str], last_bytes: int | None = None) -> list[bytes | None]:
        """None for a file that is gone."""
        if not names:
            return []
        starts = [max(self.files[name].size - last_bytes, 0) if last_bytes else None for name in names]
        found = self.run.path.fs.cat_ranges(list(map(self.address, names)), starts, [None] * len(names))
        for error in found:
            if isinstance(error, Exception) and not isinstance(error, FileNotFoundError):
                raise error
        return [None if isinstance(content, Exception) else content for content in found]

    def _name(self, path: UPath) -> str:
        return "/".join(path.parts[len(self.run.path.parts) :])

    def read(self, record: Record) -> dict[str, Any]:
        return self.record(self._name(record.path))

    def is_done(self, record: Record, **inputs: Any) -> bool:
        if not inputs and self._name(record.path) not in self._records:  # there may be thousands
            return self.has(record.path)
        stored = self.read(record)
        return bool(stored) and all(stored.get(key) == value for key, value in as_json(inputs).items())

    def is_whole(self, record: Record, *names: str, **inputs: Any) -> bool:
        return self.is_done(record, **inputs)

    def has(self, path: UPath) -> bool:
        return self._name(path) in self.files

    def folders_with(self, home: UPath, name: str) -> list[UPath]:
        found = (
            each.removeprefix(f"{self._name(home)}/").split("/") for each in self.under(self._name(home))
        )
        return [home / parts[0] for parts in found if parts[1:] == [name]]

    def checkpoints(self, model: str) -> list[int]:
        """The steps that were saved whole, in order."""
        names = self.matching(rf"{re.escape(model)}/checkpoints/\d+/{COMMITTED}")
        return sorted(int(name.split("/")[-2]) for name in names)


def _changed(info: dict[str, Any]) -> float:
    """Each file system has its own key and type for it."""
    value = next((info[key] for key in ("mtime", "updated", "LastModified", "created") if info.get(key)), 0)
    value = datetime.datetime.fromisoformat(value) if isinstance(value, str) else value
    return value.timestamp() if isinstance(value, datetime.datetime) else value
