"""A study file: shared settings, and arms that each override some of them."""

import copy
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

from xlmindic.config.corpus import CorpusConfig, TokenizerConfig
from xlmindic.config.geometry import GeometryConfig
from xlmindic.config.schema import Bounds, LanguageCode, build
from xlmindic.config.tasks import TaskConfig
from xlmindic.config.training import ModelConfig, PretrainConfig
from xlmindic.errors import XlmindicError, suggest
from xlmindic.files import AnyPath, as_path

_DEFAULT_ARMS = {"multiscript": {}, "uniscript": {"scheme": "iso15919"}}
_STUDY_KEYS = ("name", "note", "baseline", "arms")


def _folder_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", name, re.ASCII):
        raise XlmindicError(f"'{name}' will name a folder. Use up to 64 letters, digits, '-', '_' and '.'.")
    return name


FolderName = Annotated[str, _folder_name]


@dataclass(frozen=True)
class Arm:
    """Everything that one arm does: the study's settings, with its own over them."""

    languages: tuple[LanguageCode, ...]
    scheme: tuple[str, ...] = ()
    data: str | None = None  # a folder that stands in for the Hub's data sets
    pretrain_seeds: Annotated[int, Bounds(1, 100)] = 1
    corpus: CorpusConfig = field(default_factory=CorpusConfig)
    tokenizer: TokenizerConfig = field(default_factory=TokenizerConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    pretrain: PretrainConfig = field(default_factory=PretrainConfig)
    tasks: dict[FolderName, TaskConfig] = field(default_factory=dict)
    geometry: GeometryConfig | None = None

    def __post_init__(self) -> None:
        if not self.languages:
            raise XlmindicError('\'languages\' is empty. List at least one, such as ["hi", "bn"].')
        if twice := [code for code in self.languages if self.languages.count(code) > 1]:
            raise XlmindicError(f"'languages' names {twice[0]} twice. Remove one.")
        if (self.model.max_length or self.pretrain.sequence_length) < self.pretrain.sequence_length:
            raise XlmindicError("pretrain.sequence_length is more than model.max_length. Lower it.")
        if not self.pretrain.steps and not self.model.start_from:
            raise XlmindicError("pretrain.steps is 0, and there is no model.start_from. Set one of them.")
        if self.geometry and self.geometry.models:
            raise XlmindicError("a study measures its arms. Remove geometry.models, or keep only [geometry].")


@dataclass(frozen=True)
class _Heading:
    name: FolderName
    note: str = ""
    baseline: str | None = None


@dataclass(frozen=True)
class Study:
    name: str
    note: str  # shown at the top of the report
    baseline: str
    arms: dict[str, Arm]

    def choose_arms(self, name: str | None) -> list[str]:
        if name is not None and name not in self.arms:
            raise XlmindicError(f"The study has no arm '{name}'. {suggest(name, self.arms)}")
        return [name] if name else list(self.arms)


def read_toml(path: AnyPath) -> dict[str, Any]:
    try:
        return tomllib.loads(as_path(path).read_bytes().decode("utf-8-sig"))
    except (FileNotFoundError, IsADirectoryError):
        raise XlmindicError(
            f"There is no file {path}. Name a study file, such as configs/laptop.toml."
        ) from None
    except UnicodeDecodeError:
        raise XlmindicError(f"{path} is not UTF-8. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise XlmindicError(f"{path} is not valid TOML: {error}. Mend that line.") from None


def apply_overrides(table: Mapping[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """A copy with each `dotted.key=value` set. A value is TOML, or else text. A number indexes a list."""
    result = copy.deepcopy(dict(table))
    for override in overrides:
        key, equals, text = (part.strip() for part in override.partition("="))
        if not equals or not key:
            raise XlmindicError(f"--set {override}: write key=value, such as pretrain.steps=1000.")
        place: Any = result
        *parents, last = key.split(".")
        try:
            for parent in parents:
                place = place[int(parent)] if isinstance(place, list) else place.setdefault(parent, {})
            place[int(last) if isinstance(place, list) else last] = _value(text)
        except (AttributeError, IndexError, TypeError, ValueError):
            raise XlmindicError(
                f"--set {override}: '{'.'.join(parents)}' has no such part. Check it."
            ) from None
    return result


def _value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        # A shell takes the quotes out of ["hi","bn"].
        is_list = text.startswith("[") and text.endswith("]")
        return [_value(item.strip()) for item in text[1:-1].split(",")] if is_list else text


def build_study(table: Mapping[str, Any], source: str) -> Study:
    """`source` names the file in messages, and the study unless it names itself."""
    try:
        return _build(dict(table), source)
    except XlmindicError as error:
        raise XlmindicError(f"{source}: {error}") from None


def _build(table: dict[str, Any], source: str) -> Study:
    known = [*_STUDY_KEYS, *Arm.__dataclass_fields__]
    if unknown := [key for key in table if key not in known]:
        raise XlmindicError(f"unknown key '{unknown[0]}'. {suggest(unknown[0], known)}")
    own = {key: table.pop(key) for key in _STUDY_KEYS if key in table}
    overrides = own.pop("arms", _DEFAULT_ARMS)
    stem = re.sub(r"[^A-Za-z0-9]+", "-", as_path(source).stem).strip("-")[:64]
    heading = build(_Heading, {"name": stem or "study"} | own)
    if not isinstance(overrides, dict) or not overrides:
        raise XlmindicError("'arms' must hold a table for each arm, such as [arms.uniscript].")
    if taken := [name for name in overrides if "." in name or name.lower() == "tables"]:
        raise XlmindicError(f"an arm named '{taken[0]}' could collide with the run's own files. Rename it.")
    if len({name.lower() for name in overrides}) < len(overrides):
        raise XlmindicError("two arms' names differ only in letter case. Rename one.")
    arms = {_folder_name(name): _build_arm(name, table, changes) for name, changes in overrides.items()}
    baseline = heading.baseline or next(iter(arms))
    if baseline not in arms:
        raise XlmindicError(f"baseline: there is no arm '{baseline}'. {suggest(baseline, arms)}")
    return Study(heading.name, heading.note, baseline, arms)


def _build_arm(name: str, shared: dict[str, Any], changes: Any) -> Arm:
    if not isinstance(changes, dict):
        raise XlmindicError(f"arms.{name} must be a table of keys, not {changes!r}.")
    try:
        return build(Arm, _merged(shared, changes))
    except XlmindicError:
        build(Arm, shared)  # a mistake in the shared keys is not the arm's
        return build(Arm, _merged(shared, changes), f"arms.{name}")


def _merged(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: _merged(base.get(key), value) for key, value in changes.items()}
