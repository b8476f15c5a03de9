"""An arm as its settings alone describe it, which is all that `status` and `clean` know of one."""

from dataclasses import dataclass
from typing import Any, ClassVar

from upath import UPath

from xlmindic.config.study import Arm
from xlmindic.config.training import PretrainConfig
from xlmindic.core.done import Reader
from xlmindic.core.files import as_json
from xlmindic.store.folder import RunFolder, SeedFolder


@dataclass(frozen=True)
class ArmPlan:
    name: str
    config: Arm
    run: RunFolder

    is_read: ClassVar[bool] = False  # whether it has its inputs too

    @property
    def seeds(self) -> range:
        return range(self.config.pretrain_seeds)

    @property
    def folders(self) -> list[SeedFolder]:
        """By seed."""
        return list(map(self.folder, self.seeds))

    def folder(self, seed: int | None) -> SeedFolder:
        return self.run.seed(self.name, seed or 0)

    def task_folder(self, seed: int | None, task: str) -> UPath:
        return self.folder(seed).task(task)

    @property
    def has_text(self) -> bool:
        return self.config.has_corpus

    @property
    def task_names(self) -> list[str]:
        return list(self.config.tasks)

    @property
    def has_geometry(self) -> bool:
        return self.config.geometry is not None

    @property
    def training_inputs(self) -> dict[str, Any]:
        """With the arm's settings, all that decides which model comes out. None is known here."""
        return {}

    def changes(self, started: dict[str, Any]) -> list[str]:
        """How the arm differs from a model's inputs.json."""
        inputs = self.training_inputs
        before, now = _training(started["settings"]), _training(as_json(self.config))
        if (languages := before.pop("languages")) != now["languages"]:
            return [f"languages was {languages}, and is now {now['languages']}"]
        changes = [change for table in before for change in _changed_keys(table, before[table], now[table])]
        differs = {name for name, value in inputs.items() if started["inputs"][name] != value}
        if "start" in differs:
            changes.insert(0, "model.start_from is another model, or is read in another way")
        if differs & {"scheme", "signal"}:
            changes.append("the scheme, or its table, is another")
        for code, source in inputs["corpus"].items() if "corpus" in differs else ():
            earlier = started["inputs"]["corpus"].get(code, source)  # one that was not pretrained had none
            changes += _changed_keys("corpus", earlier | {"sources": 0}, source | {"sources": 0})
            if earlier["sources"] != source["sources"]:
                changes.append(f"the corpus's files or sources for {code} are not the same")
        return list(dict.fromkeys(changes))

    def has_begun(self, seed: int | None, reader: Reader) -> bool:
        """Whether what its folder holds is of this arm."""
        started = reader.read(self.folder(seed).started)
        return bool(started) and not self.changes(started)

    def is_trained(self, seed: int | None, reader: Reader) -> bool:
        return bool(reader.read(self.folder(seed).finished)) and self.has_begun(seed, reader)


def _training(arm: dict[str, Any]) -> dict[str, Any]:
    """The settings that decide which model comes out. Its schemes and its starting model are inputs."""

    def without(table: dict[str, Any] | None, *keys: str) -> dict[str, Any]:
        return {key: value for key, value in (table or {}).items() if key not in keys}

    is_new = not arm["model"]["start_from"]
    return {
        "languages": sorted(arm["languages"]),
        "tokenizer": arm["tokenizer"] if is_new else {},
        "model": arm["model"] if is_new else {},
        "pretrain": without(arm["pretrain"], *PretrainConfig.CHANGE_NO_RESULT),
        "signal": without(arm["signal"], "scheme"),
    }


def _changed_keys(table: str, before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    def shown(value: Any) -> Any:
        return "not set" if value is None else value

    return [
        f"{table}.{key} was {shown(before.get(key))}, and is now {shown(now.get(key))}"
        for key in sorted(before | now)
        if before.get(key) != now.get(key)
    ]
