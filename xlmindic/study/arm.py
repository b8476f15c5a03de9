"""An arm: by its settings alone, which is all that `status` and `clean` know, and with its inputs.

This module loads no JAX until a model or a tokenizer is asked for.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from upath import UPath

from xlmindic.config.study import Arm
from xlmindic.config.training import PretrainConfig
from xlmindic.core.checksums import fingerprint
from xlmindic.core.done import FILES, Reader
from xlmindic.core.files import as_json
from xlmindic.corpus.clean import Origin
from xlmindic.corpus.inputs import CorpusInputs, byte_limit
from xlmindic.corpus.slices import text_bytes
from xlmindic.data.parallel import Parallel
from xlmindic.romanised.model import RomanisationModel
from xlmindic.romanised.tokenizer import Restoring, RestoringPipeline
from xlmindic.store.folder import RunFolder, SeedFolder
from xlmindic.tasks.task import Task
from xlmindic.text.pipeline import Pipeline
from xlmindic.tokenizer.base import Tokenizer

if TYPE_CHECKING:
    from xlmindic.models.config import EncoderConfig
    from xlmindic.models.pretrained import Pretrained
    from xlmindic.romanised.restore import Restorer


@dataclass(frozen=True)
class ArmPlan:
    name: str
    config: Arm
    run: RunFolder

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
        differs = {name for name, value in inputs.items() if started["inputs"].get(name) != value}
        if "start" in differs:
            changes.insert(0, "model.start_from is another model, or is read in another way")
        if differs & {"teacher", "translations"}:
            changes.append("distil.teacher is another model, or distil.parallel has other sentences")
        if "romanisations" in differs:
            changes.append("romanised.romanisation is another model")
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


@dataclass(frozen=True)
class CorpusSources:
    """Arms that read the same text share one."""

    origin: Origin  # with the Hub's revisions pinned
    identity: dict[str, Any]

    @functools.cached_property
    def files(self) -> CorpusInputs:
        return self.origin.inputs(self.identity)

    def text_bytes(self) -> dict[str, float]:
        """Estimated from the files, so that the same command always gives the same jobs."""
        caps = self.origin.config.max_mb
        return {code: text_bytes(own, byte_limit(caps.get(code))) for code, own in self.files.feeds.items()}


@dataclass(frozen=True)
class ArmInputs(ArmPlan):
    """With those of its inputs that were asked for."""

    pipeline: Pipeline
    transliterated_view: Pipeline | None = None  # what a signal-only arm also sees in pretraining
    start: Pretrained | None = None  # the encoder that pretraining goes on from
    text: CorpusSources | None = None
    tasks: list[Task] = field(default_factory=list)
    parallel: Parallel | None = None
    unread: list[str] = field(default_factory=list)  # why inputs of later stages could not be read
    teacher: Pretrained | None = None
    translations: Parallel | None = None  # of distil.parallel
    romanisations: dict[str, RomanisationModel] = field(default_factory=dict)  # of its remedies, by language

    @property
    def has_text(self) -> bool:
        return self.text is not None

    @property
    def task_names(self) -> list[str]:
        return [task.name for task in self.tasks]

    @property
    def has_geometry(self) -> bool:
        return self.parallel is not None

    def task(self, name: str | None) -> Task:
        return next(task for task in self.tasks if task.name == name)

    @property
    def sources(self) -> dict[str, Any]:
        """Identifies each language's text. It is empty with no corpus."""
        return self.text.identity if self.text else {}

    @property
    def corpus_folder(self) -> UPath:
        return self.run.shared("corpus", self.sources)

    @property
    def tokenizer_folder(self) -> UPath:
        if self.start and (vocabulary := self.config.vocabulary):
            sample = [
                self.sources,
                self.config.tokenizer.temperature,
                self.config.tokenizer.sample_characters,
            ]
            return self.run.shared("tokenizer", [self.start.identity, sample, vocabulary.pieces_settings])
        if self.start:
            return self.run.shared("tokenizer", self.start.tokenizer.identity)
        forms = [form.record() for form in (self.pipeline, self.transliterated_view) if form]
        folder = self.run.shared("tokenizer", [self.sources, *forms, self.config.tokenizer])
        return folder.with_name(self.run.defaults.stored_name(folder.name))

    @property
    def shards_folder(self) -> UPath:
        return self.run.shared("shards", [self.corpus_folder.name, self.tokenizer_folder.name])

    @property
    def second_shards_folder(self) -> UPath:
        assert self.transliterated_view
        return self.run.shared("shards", [self.shards_folder.name, self.transliterated_view.record()])

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        from xlmindic.store.models import load_tokenizer

        return load_tokenizer(self.tokenizer_folder)

    @property
    def given_tokenizer(self) -> Tokenizer | None:
        """A starting model's, where the arm keeps it. No stage need have run."""
        return self.start.tokenizer if self.start and not self.config.vocabulary else None

    def model(self, seed: int | None) -> Pretrained:
        """It is not kept here, or every model's weights would stay in memory."""
        from xlmindic.store.models import load_model

        return load_model(self.folder(seed))

    @functools.cached_property
    def restorer(self) -> Restorer | None:
        if (romanised := self.config.romanised) and "restore" in romanised.remedy:
            from xlmindic.romanised.restore import Restorer

            return Restorer(list(self.romanisations.values()), romanised.keep_english)
        given = self.start and self.start.tokenizer
        return given.restorer if isinstance(given, Restoring) else None

    @property
    def model_tokenizer(self) -> Tokenizer:
        """As its finished models have it. Training reads native text, so it restores nothing."""
        tokenizer = self.given_tokenizer or self.tokenizer
        return Restoring(tokenizer, self.restorer) if self.restorer else tokenizer

    @property
    def reading(self) -> Pipeline | RestoringPipeline:
        """What happens to a task's text before the model's vocabulary is looked up."""
        pipeline = (self.start and self.start.tokenizer.pipeline) or self.pipeline
        return RestoringPipeline(pipeline, self.restorer) if self.restorer else pipeline

    def encoder(self, vocab_size: int) -> EncoderConfig:
        from xlmindic.study.shape import shape_of

        return shape_of(self.config, self.start, vocab_size)

    @property
    def width(self) -> int:
        return self.start.config.hidden_size if self.start else self.config.model.hidden_size

    @property
    def training_inputs(self) -> dict[str, Any]:
        signal = None
        if view := self.transliterated_view:
            signal = f"{' + '.join(scheme.name for scheme in view.schemes)} ({fingerprint(view.record())})"
        start = self.start.identity if self.start else None
        inputs = {"corpus": self.sources, "scheme": self.pipeline.record(), "start": start, "signal": signal}
        if self.teacher:
            inputs |= {"teacher": self.teacher.identity, "translations": fingerprint(self.translations)}
        if {"restore", "distil"} & {*self.config.remedies}:
            inputs["romanisations"] = {code: model.identity for code, model in self.romanisations.items()}
        return inputs

    @property
    def will_train(self) -> bool:
        return not all(self.is_trained(seed, FILES) for seed in self.seeds)


def _training(arm: dict[str, Any]) -> dict[str, Any]:
    """The settings that decide which model comes out. Its schemes and its starting model are inputs."""

    def without(table: dict[str, Any] | None, *keys: str) -> dict[str, Any]:
        return {key: value for key, value in (table or {}).items() if key not in keys}

    is_new, romanised = not arm["model"]["start_from"], arm.get("romanised") or {"remedy": ()}
    # The remedy fine_tune changes the tasks, and not the model.
    of_remedies = {"restore": "keep_english", "distil": "draws"}
    remedies = {name: key for name, key in of_remedies.items() if name in romanised["remedy"]}
    return {
        "languages": sorted(arm["languages"]),
        "tokenizer": arm["tokenizer"] if is_new or arm.get("vocabulary") else {},
        "model": arm["model"] if is_new else {},
        "pretrain": without(arm["pretrain"], *PretrainConfig.CHANGE_NO_RESULT),
        "signal": without(arm["signal"], "scheme"),
        "vocabulary": without(arm.get("vocabulary")),
        "distil": without(arm.get("distil"), "teacher", "parallel"),
        "romanised": {"remedy": [*remedies] or None, **{key: romanised[key] for key in remedies.values()}},
    }


def _changed_keys(table: str, before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    def shown(value: Any) -> Any:
        return "not set" if value is None else value

    return [
        f"{table}.{key} was {shown(before.get(key))}, and is now {shown(now.get(key))}"
        for key in sorted(before | now)
        if before.get(key) != now.get(key)
    ]
