"""The one rule for what is done.

A piece of work ends by writing a record, which holds a fingerprint of its inputs or lies in a folder that is
named by one. So a killed job leaves nothing that looks finished, and other inputs never find it done.

A record holds a checksum of itself, and of the files that it vouches for. Damaged work is not done, with a
warning, and so is done again. Work that is costly to do again is refused instead.
"""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, cast

from upath import UPath

from xlmindic.core import migrations, progress
from xlmindic.core.checksums import checksum, file_checksum, verified_json, with_checksum
from xlmindic.core.errors import Damaged, XlmindicError
from xlmindic.core.files import PARTIAL, as_json, is_file, read_whole, write_bytes, write_text

_STATED_VERSION = re.compile(rb'^ "version": (\d{1,9}),?$', re.MULTILINE)
_warned_of: set[str] = set()


@dataclass(frozen=True)
class Record:
    """A small JSON file that names its kind and its format's version.

    It vouches for the files in its `checksums`, which go by their paths from `home`, or its own folder.
    """

    path: UPath
    kind: str
    remedy: str = "Restore it from a copy, or run the command that made it again."
    raise_if_corrupt: bool = False  # whether damage is refused, and not taken for work that is still to do
    home: UPath | None = None

    @property
    def version(self) -> int:
        return migrations.version_of(self.kind)

    def file(self, name: str) -> UPath:
        return (self.home or self.path.parent) / name

    def exists(self) -> bool:
        """Even if it is damaged."""
        return is_file(self.path)

    def is_done(self, **inputs: Any) -> bool:
        """Whether it has been written, is sound, and holds these values. No other file is read."""
        if not self.exists():
            return False
        try:
            stored = self.read() if inputs else self._load()
        except Damaged as damage:
            return self._pass_over(damage)
        return all(stored.get(key) == value for key, value in as_json(inputs).items())

    def is_whole(self, *names: str, **inputs: Any) -> bool:
        """Whether it is done, and these of its files, or else all, are sound."""
        if not self.is_done(**inputs):
            return False
        for name, expected in self._load().get("checksums", {}).items():
            path = self.file(name)
            if (name in names or not names) and not (is_file(path) and file_checksum(path) == expected):
                return self._pass_over(Damaged(path, self.remedy))
        return True

    def _pass_over(self, damage: Damaged) -> bool:
        if self.raise_if_corrupt:
            raise damage
        if str(self.path) not in _warned_of:
            _warned_of.add(str(self.path))
            state = "damaged" if is_file(cast(UPath, damage.path)) else "missing"
            progress.warn(f"{damage.path} is {state}, so it counts as not made yet.")
        return False

    def once(self, work: Callable[[], Mapping[str, Any]], **inputs: Any) -> dict[str, Any]:
        """The record's content, after `work` has given it anew unless it was whole and from these inputs."""
        if not self.is_whole(**inputs):
            self.undo()
            self.write(**inputs, **work())
        return self.read()

    def undo(self) -> None:
        """Call this before any file that it vouches for is changed."""
        self.path.unlink(missing_ok=True)

    def write(self, **content: Any) -> None:
        record = {"format": f"xlmindic.{self.kind}", "version": self.version, **as_json(content)}
        write_text(self.path, json.dumps(with_checksum(record), indent=1, ensure_ascii=False) + "\n")
        _warned_of.discard(str(self.path))

    def update(self, **changes: Any) -> None:
        self.write(**{key: value for key, value in self.read().items() if key != "version"} | changes)

    def write_with(self, files: Mapping[str, bytes], /, **content: Any) -> None:
        """Writes the files, and then itself, to vouch for them."""
        self.undo()
        for name, each in files.items():
            write_bytes(self.file(name), each)
        self.write(**content, checksums={name: checksum(each) for name, each in files.items()})

    def checksums_under(self, *folders: str) -> dict[str, str]:
        """For `write`, of the files that something else has put in these folders."""
        found = {}
        for name in folders:
            root = self.file(name)
            for path in sorted(root.rglob("*")):
                if is_file(path) and not PARTIAL.fullmatch(path.name):
                    found["/".join([name, *path.parts[len(root.parts) :]])] = file_checksum(path)
        return found

    def read_file(self, name: str) -> bytes:
        """A file of its own, verified if it has its checksum."""
        path, expected = self.file(name), self._load().get("checksums", {}).get(name)
        try:
            content = path.read_bytes()
        except FileNotFoundError:
            raise Damaged(path.parent, f"It lacks {path.name}. {self.remedy}") from None
        if expected not in (None, checksum(content)):
            raise Damaged(path, self.remedy)
        return content

    def read(self) -> dict[str, Any]:
        """Its content, in today's form, and its `version`. One from a later release is refused."""
        path, kind, record = self.path, self.kind, self._load()
        if record.pop("format", None) != f"xlmindic.{kind}":
            raise XlmindicError(f"{path} does not describe an xlmindic {kind}. Check the path.")
        if not isinstance(record.get("version"), int):
            raise Damaged(path, self.remedy)
        if record["version"] > self.version:
            raise XlmindicError(
                f"{path} has format version {record['version']}, and this release reads up to "
                f"{self.version}. Upgrade xlmindic."
            )
        return migrations.upgrade(kind, record)

    def _load(self) -> dict[str, Any]:
        try:
            record = verified_json(content := read_whole(self.path))
        except FileNotFoundError:
            raise XlmindicError(
                f"{self.path} is missing. Run the stage that makes this {self.kind} first."
            ) from None
        except ValueError:
            # A later release may check its records in another way, and its work must not be done over.
            stated = _STATED_VERSION.search(content)
            if stated and int(stated[1]) > self.version:
                raise XlmindicError(
                    f"{self.path} is from a newer release, or else is damaged. Upgrade xlmindic. If this "
                    f"release wrote it: {self.remedy}"
                ) from None
            raise Damaged(self.path, self.remedy) from None
        return record if isinstance(record, dict) else {}


class Reader:
    """Tells what is done from the files themselves. `status` has one that goes by a listing."""

    def read(self, record: Record) -> dict[str, Any]:
        """Empty if it is absent or damaged."""
        return record.read() if record.is_done() else {}

    def is_done(self, record: Record, **inputs: Any) -> bool:
        return record.is_done(**inputs)

    def is_whole(self, record: Record, *names: str, **inputs: Any) -> bool:
        return record.is_whole(*names, **inputs)

    def has(self, path: UPath) -> bool:
        return is_file(path)

    def folders_with(self, home: UPath, name: str) -> list[UPath]:
        """Those directly in `home` that hold a file of this name."""
        return sorted((path.parent for path in home.glob(f"*/{name}")), key=str)


FILES = Reader()
