"""A run folder's own copies of what its study reads, so that a later job needs that folder alone.

What came from the Hub is read from the copy ever after. The user's own files are read again wherever they
can be found, so that an edit counts.
"""

import dataclasses
import functools
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import safetensors.numpy
import xxhash
from upath import UPath

from xlmindic.config.evaluation import GeometryConfig, TaskConfig
from xlmindic.core import progress
from xlmindic.core.checksums import fingerprint
from xlmindic.core.done import Record
from xlmindic.core.errors import Damaged, XlmindicError, first_line, raise_if_busy
from xlmindic.core.files import as_path, atomic_write, write_bytes
from xlmindic.data import hub
from xlmindic.data.parallel import Parallel, read_parallel
from xlmindic.models.families import stored_config
from xlmindic.models.pretrained import Pretrained
from xlmindic.romanised.model import RomanisationModel
from xlmindic.store.folder import RunFolder
from xlmindic.store.models import load_tokenizer
from xlmindic.tasks.files import Files
from xlmindic.tasks.load import find_task_files, load_task, with_preset
from xlmindic.tasks.task import METHOD_VERSION, Task
from xlmindic.tasks.views import find_view_files, with_views
from xlmindic.text.pipeline import Pipeline

T = TypeVar("T")
_WEIGHTS = "weights.safetensors"
_TASK_FILE_KEYS = ("preset", "path", "dataset", "languages", "train_languages")


@dataclass(frozen=True)
class _Format(Generic[T]):
    """How one kind of input is stored: as JSON, and perhaps files in a folder."""

    kind: str
    describe: Callable[[T], dict[str, Any]]  # changes whenever the input does
    load: Callable[[dict[str, Any], Record, str], T]  # from the JSON, its record, and its folder's name
    save_files: Callable[[T, UPath], None] = lambda value, folder: None


class InputCopies:
    """Nothing is written before `save`, so a study that is refused leaves no trace."""

    def __init__(self, run: RunFolder, with_models: bool = False):
        self._folder, self._with_models = run.path / "_shared" / "inputs", with_models
        self.run = run
        self._unsaved: dict[UPath, Callable[[], None]] = {}
        self._found: dict[UPath, Any] = {}
        self._say_once = functools.cache(progress.say)  # arms that tune a task otherwise read it alike

    def save(self) -> None:
        for write in self._unsaved.values():
            write()
        self._unsaved.clear()

    def revision(self, dataset: str, asked: str | None = None) -> str | None:
        """The commit of a Hub data set that this run reads: the newest, when the run first asked."""
        if as_path(dataset).exists():
            return asked

        def newest() -> dict[str, Any] | None:
            try:
                commit = hub.commit_of(dataset, asked)
            except Exception as error:  # a cached copy may still serve, and otherwise reading says why not
                raise_if_busy(error, f"the data set {dataset}")
                progress.warn(f"the revision of {dataset} is not pinned: {first_line(error)}")
                return None
            return {"dataset": dataset, "asked": asked, "commit": commit}

        pin = self._get(_REVISION, [dataset, asked], False, newest)
        return pin["commit"] if pin else asked

    def pipeline(self, schemes: Sequence[str]) -> Pipeline:
        if not (tables := [name for name in schemes if name.lower().endswith(".toml") or "/" in name]):
            return self.run.pipeline(schemes)
        return self._get(_SCHEME, schemes, _any_here(*tables), lambda: self.run.pipeline(schemes))

    def task(self, name: str, config: TaskConfig, languages: list[str], data: str | None) -> Task:
        key = [
            name,
            [getattr(config, key) for key in _TASK_FILE_KEYS],
            languages,
            data,
            config.target_language,
        ]
        config = with_preset(name, config, data, self.run.defaults)
        find = functools.partial(find_task_files, name, config, languages, data, self.revision)
        files = self._get(_TASK, key, _any_here(config.path or data or config.dataset), find)
        method = self.run.defaults.get("version of evaluate", METHOD_VERSION)
        task = load_task(name, config, languages, data, files, tell=self._say_once)
        task = with_views(task, self._view_files, self.romanisation)
        return dataclasses.replace(task, defaults=self.run.defaults, method=method)

    def _view_files(self, source: str) -> Files:
        return self._get(_TASK, ["view", source], _any_here(source), lambda: find_view_files(source))

    def romanisation(self, folder: str) -> RomanisationModel:
        read = functools.partial(RomanisationModel.load, folder)
        return self._get(_ROMANISATION, folder, _any_here(folder), read, self._with_models)

    def parallel(self, config: GeometryConfig, languages: list[str], data: str | None) -> Parallel:
        key = (config.data, config.languages or languages, config.rows, data)
        read = functools.partial(read_parallel, *key, self.revision)
        return self._get(_PARALLEL, key, _any_here(config.data, data), read)

    def model(self, source: str, settings: Any, read: Callable[[], Pretrained]) -> Pretrained:
        """Weights are large, so they are copied only for a run that goes to another machine."""
        return self._get(_MODEL, [source, settings], _any_here(source), read, self._with_models)

    def _get(
        self, stored: _Format[T], key: Any, is_here: bool, read: Callable[[], T], copy: bool = True
    ) -> T:
        folder = self._folder / self.run.defaults.stored_name(f"{stored.kind}-{fingerprint(key)}")
        if folder in self._found:
            return self._found[folder]
        remedy = f"Restore it from a copy, or delete {folder} and run the study where its source can be read."
        # The Hub's newest revision may no longer be the one that was pinned.
        record = Record(
            folder / "input.json", f"{stored.kind}_input", remedy=remedy, raise_if_corrupt=stored is _REVISION
        )
        kept = record.read() if record.is_done() else None
        try:
            if kept and not is_here:
                self._found[folder] = stored.load(kept["content"], record, kept["digest"])
                return self._found[folder]
            damage = Damaged(record.path, remedy) if record.exists() and not kept else None
        except Damaged as error:
            damage, kept = Damaged(error.path, remedy), None
            progress.warn(f"{damage.path} is damaged, so it is copied again.")
        try:
            self._found[folder] = value = read()
        except XlmindicError:
            if damage and not is_here:
                raise damage from None
            raise
        if value is not None and (copy or kept or damage):
            self._unsaved[folder] = functools.partial(_write, stored, value, record, kept)
        return value


def _write(stored: _Format[T], value: T, record: Record, kept: dict[str, Any] | None) -> None:
    """The files of an earlier copy go only once the record names the new ones."""
    content = stored.describe(value)
    digest = fingerprint(content)
    if kept and kept["digest"] == digest and record.is_whole():
        return
    stored.save_files(value, record.file(digest))
    record.write(digest=digest, content=content, checksums=record.checksums_under(digest))
    if kept and kept["digest"] != digest and (old := record.file(kept["digest"])).exists():
        old.fs.rm(old.path, recursive=True)


def _any_here(*paths: str | None) -> bool:
    return any(path and as_path(path).exists() for path in paths)


def _describe_task(files: Files) -> dict[str, Any]:
    return {
        code: {
            split: {"name": f"{code}/{path.name}", "digest": xxhash.xxh3_64_hexdigest(path.read_bytes())}
            for split, path in splits.items()
        }
        for code, splits in files.items()
    }


def _save_task(files: Files, folder: UPath) -> None:
    for code, splits in files.items():
        for path in splits.values():
            with path.open("rb") as original, atomic_write(folder / code / path.name) as copy:
                shutil.copyfileobj(original, copy)


def _load_task(content: dict[str, Any], record: Record, folder: str) -> Files:
    def verified(file: dict[str, str]) -> UPath:
        name = f"{folder}/{file['name']}"
        if xxhash.xxh3_64_hexdigest(record.read_file(name)) != file["digest"]:
            raise Damaged(record.file(name))
        return record.file(name)

    return {
        code: {split: verified(file) for split, file in splits.items()} for code, splits in content.items()
    }


def _describe_model(model: Pretrained) -> dict[str, Any]:
    keys = ("name", "config", "identity", "pretrain_seed", "training_sizes")
    return {key: getattr(model, key) for key in keys}


def _save_model(model: Pretrained, folder: UPath) -> None:
    model.tokenizer.save(folder / "tokenizer")
    write_bytes(folder / _WEIGHTS, safetensors.numpy.save(model.weights))


def _load_model(content: dict[str, Any], record: Record, folder: str) -> Pretrained:
    fields: dict[str, Any] = content | {"config": stored_config(content["config"])}
    return Pretrained(
        **fields,
        tokenizer=load_tokenizer(record.file(folder) / "tokenizer"),
        read_weights=lambda: safetensors.numpy.load(record.read_file(f"{folder}/{_WEIGHTS}")),
    )


_REVISION: _Format[Any] = _Format("revision", dict, lambda content, *_: content)
_SCHEME = _Format("scheme", Pipeline.record, lambda content, *_: Pipeline.from_record(content))
_PARALLEL: _Format[Parallel] = _Format(
    "parallel", dataclasses.asdict, lambda content, *_: Parallel(**content)
)
_TASK = _Format("task", _describe_task, _load_task, _save_task)
_MODEL = _Format("model", _describe_model, _load_model, _save_model)
_ROMANISATION: _Format[RomanisationModel] = _Format(
    "romanisation",
    lambda model: {"identity": model.identity},
    lambda _, record, folder: RomanisationModel.load(record.file(folder)),
    RomanisationModel.save,
)
