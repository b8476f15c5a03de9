"""The defaults that a run has taken. Each is recorded when it is first asked for, and kept ever after."""

import json
from collections.abc import Mapping
from typing import Any

from xlmindic.core import progress
from xlmindic.core.done import Record
from xlmindic.core.files import as_json


class Defaults:
    """Without a record, they are today's and nothing is stored."""

    def __init__(self, record: Record | None = None, content: Mapping[str, Any] | None = None) -> None:
        self._record, self._content = record, as_json({"defaults": {}, **(content or {})})
        self._renewed: set[str] = set()
        self.kept: dict[str, Any] = {}  # those that were asked for, and are not today's

    def get(self, name: str, today: Any) -> Any:
        value = self._content["defaults"].setdefault(name, as_json(today))
        if value != as_json(today):
            self.kept[name] = value
        return value

    def table(self, name: str, today: Mapping[str, Any]) -> dict[str, Any]:
        """A key that the recorded table lacks takes today's value."""
        today = as_json(today)
        table = self._content["defaults"][name] = today | self._content["defaults"].get(name, {})
        self.kept |= {f"{name}: {key}": table[key] for key in today if table[key] != today[key]}
        return {key: as_json(table[key]) for key in today}

    def recorded(self, name: str) -> Any:
        """None if it never was."""
        return self._content["defaults"].get(name)

    def renew(self, name: str, value: Any) -> None:
        """For a fact about the inputs, which may change until a model depends on it."""
        self._content["defaults"][name] = as_json(value)
        self._renewed.add(name)

    def settle(self, name: str, today: Any) -> Any:
        """For what only the machine that does the work can tell. The first job to ask decides."""
        self._content["defaults"].setdefault(name, today)
        self.save()
        return self._content["defaults"][name]

    def save(self) -> None:
        """What another job has recorded in the meantime stands."""
        if not self._record:
            return
        stored = self._record.read()["defaults"] if self._record.exists() else None
        for name, value in (stored or {}).items():
            own = self._content["defaults"].get(name, {})
            if name not in self._renewed:
                self._content["defaults"][name] = own | value if isinstance(value, dict) else value
        if self._content["defaults"] != stored:
            self._record.write(**self._content)

    def tell_kept(self) -> None:
        kept = (
            name if isinstance(value, dict) else f"{name} = {json.dumps(value)}"
            for name, value in self.kept.items()
        )
        if listed := "; ".join(kept):
            progress.say(f"The run keeps defaults that have changed since it began: {listed}.")

    def stored_name(self, name: str) -> str:
        """A migration moves no folder. It notes where the one of this name lies."""
        return self._content.get("renamed", {}).get(name, name)
