"""Find and check all that an arm reads, before any work starts."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from upath import UPath

from xlmindic.config.corpus import CorpusConfig
from xlmindic.config.study import Arm
from xlmindic.core import progress
from xlmindic.core.done import Record, fingerprint, identity
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import as_json, local_path
from xlmindic.corpus.clean import CleanCorpus, check_sources
from xlmindic.data.parallel import Parallel
from xlmindic.geometry.measure import check_geometry
from xlmindic.hub.tokenizers import pipeline_of
from xlmindic.hub.transmi import adapt
from xlmindic.models.config import EncoderConfig
from xlmindic.models.families import encoder_config
from xlmindic.models.pretrained import Pretrained
from xlmindic.store.folder import RunFolder, SeedFolder, Stage
from xlmindic.store.input_copies import InputCopies
from xlmindic.store.models import load_model, load_tokenizer, resolve_model
from xlmindic.tasks.task import Task
from xlmindic.text.pipeline import Pipeline
from xlmindic.tokenizer.base import Tokenizer


@dataclass(frozen=True)
class ArmInputs:
    name: str
    config: Arm
    run: RunFolder
    corpus: CorpusConfig  # with the Hub's revisions pinned
    pipeline: Pipeline
    transliterated_view: Pipeline | None  # what a signal-only arm also sees in pretraining
    sources: dict[str, Any]  # identifies each language's text; empty with no corpus
    start: Pretrained | None  # the encoder that pretraining goes on from
    tasks: list[Task]
    parallel: Parallel | None
    unread: list[str]  # why inputs of later stages could not be read

    @property
    def seeds(self) -> range:
        return range(self.config.pretrain_seeds)

    @property
    def folders(self) -> list[SeedFolder]:
        """By seed."""
        return [self.run.seed(self.name, seed) for seed in self.seeds]

    @property
    def corpus_folder(self) -> UPath:
        return self.run.shared("corpus", self.sources)

    @property
    def tokenizer_folder(self) -> UPath:
        if self.start:
            return self.run.shared("tokenizer", self.start.tokenizer.identity)
        forms = [form.record() for form in (self.pipeline, self.transliterated_view) if form]
        return self.run.shared("tokenizer", [self.sources, *forms, identity(self.config.tokenizer)])

    @property
    def shards_folder(self) -> UPath:
        return self.run.shared("shards", [self.corpus_folder.name, self.tokenizer_folder.name])

    @property
    def second_shards_folder(self) -> UPath:
        assert self.transliterated_view
        return self.run.shared("shards", [self.shards_folder.name, self.transliterated_view.record()])

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        return load_tokenizer(self.tokenizer_folder)

    @functools.cached_property
    def models(self) -> list[Pretrained]:
        """By seed, once all are trained. Not for their weights, which would all stay in memory."""
        return list(map(load_model, self.folders))

    @property
    def reading(self) -> Pipeline:
        """What happens to a task's text before the model's vocabulary is looked up."""
        return (self.start and self.start.tokenizer.pipeline) or self.pipeline

    def encoder(self, vocab_size: int) -> EncoderConfig:
        return shape_of(self.config, self.start, vocab_size)

    def recipe(self) -> dict[str, Any]:
        """All that decides which model comes out, under the study file's keys."""
        signal = {}
        if self.transliterated_view:
            names = " + ".join(scheme.name for scheme in self.transliterated_view.schemes)
            scheme = f"{names} ({fingerprint(self.transliterated_view.record())})"
            signal = identity(self.config.signal) | {"scheme": scheme}
        recipe = {
            "languages": sorted(self.config.languages),
            "corpus": self.sources,
            "scheme": self.pipeline.record(),
            "tokenizer": {} if self.start else identity(self.config.tokenizer),
            "model": {"start_from": self.start.identity} if self.start else identity(self.config.model),
            "pretrain": identity(self.config.pretrain),
            "signal": signal,
        }
        return as_json(recipe)


def shape_of(arm: Arm, start: Pretrained | None, vocab_size: int) -> EncoderConfig:
    return start.config if start else encoder_config(arm.model, vocab_size, arm.pretrain.sequence_length)


def find_start(arm: Arm, copies: InputCopies) -> Pretrained | None:
    if not (source := arm.model.start_from):
        return None
    start = copies.model(
        source, [arm.scheme, arm.model.transmi], lambda: _read_start(arm, source, copies.normaliser)
    )
    if arm.signal and (pipeline := pipeline_of(start.tokenizer)) and pipeline.schemes:
        raise XlmindicError(f"model.start_from: {start.name} transliterates its input. Remove 'signal'.")
    if arm.has_corpus and arm.pretrain.sequence_length > start.config.max_length:
        raise XlmindicError(
            f"pretrain.sequence_length is more than the {start.config.max_length} that {start.name} takes. "
            "Lower it."
        )
    return start


def _read_start(arm: Arm, source: str, normaliser: int) -> Pretrained:
    start = resolve_model(source, arm.scheme, normaliser)
    subject = f"model.start_from: the tokenizer of {start.name}"
    if min(dataclasses.astuple(start.tokenizer.special)) < 0:
        raise XlmindicError(f"{subject} lacks a pad, unk or mask token.")
    if start.tokenizer.vocab_size > start.config.vocab_size:
        raise XlmindicError(f"{subject} has more pieces than its model.")
    return adapt(start, arm.model.transmi) if arm.model.transmi else start


def find_inputs(arms: dict[str, Arm], run: RunFolder, until: Stage, copies: InputCopies) -> list[ArmInputs]:
    """What several arms have in common is read once. Preparing reads the later stages' inputs too."""
    found: dict[str, Any] = {}

    def once(function: Any, *arguments: Any) -> Any:
        key = repr((function, arguments))
        if key not in found:
            found[key] = function(*arguments)
        return found[key]

    inputs = []
    for name, arm in arms.items():
        languages, unread = sorted(arm.languages), list[str]()
        shape_of(arm, None, arm.tokenizer.vocab_size)  # the family's checks
        pipeline = copies.pipeline(arm.scheme)
        transliterated_view = copies.pipeline(arm.signal.scheme) if arm.signal else None
        corpus, sources = arm.corpus, dict[str, Any]()
        if until.includes(Stage.corpus) and arm.has_corpus:
            corpus, sources = once(_sources, run, copies, arm.corpus, languages, arm.data)
        start, tasks, parallel = find_start(arm, copies), [], None
        # A local run may be looking at its tokenizers before it has the rest. One in a bucket is for a TPU.
        excused = unread if until == Stage.tokenizer and local_path(run.path) else None
        if until in (Stage.floors, Stage.tokenizer) or until.includes(Stage.evaluate):
            for task, config in arm.tasks.items():
                with _reading("", excused):
                    tasks.append(once(copies.task, task, config, languages, arm.data))
        if arm.geometry and (until == Stage.tokenizer or until.includes(Stage.geometry)):
            with _reading("geometry: ", excused):
                parallel = copies.parallel(arm.geometry, languages, arm.data)
                check_geometry(shape_of(arm, start, arm.tokenizer.vocab_size), parallel, arm.geometry)
        inputs.append(
            ArmInputs(
                name, arm, run, corpus, pipeline, transliterated_view, sources, start, tasks, parallel, unread
            )
        )
    return inputs


@contextlib.contextmanager
def _reading(prefix: str, excused: list[str] | None) -> Iterator[None]:
    try:
        yield
    except XlmindicError as error:
        if excused is None:
            raise type(error)(f"{prefix}{error}") from None
        excused.append(f"{prefix}{error}")


def sources_record(run: RunFolder, corpus: CorpusConfig, languages: list[str], data: str | None) -> Record:
    """The sources that these settings found when their corpus was built."""
    return Record(run.shared("sources", [corpus, languages, data]).with_suffix(".json"), "sources")


def pinned_corpus(corpus: CorpusConfig, data: str | None, copies: InputCopies) -> CorpusConfig:
    pinned = [
        dataclasses.replace(each, revision=copies.revision(each.hub, each.revision)) if each.hub else each
        for each in (() if data else corpus.sources)
    ]
    return dataclasses.replace(corpus, sources=tuple(pinned) or corpus.sources)


def _sources(
    run: RunFolder, copies: InputCopies, corpus: CorpusConfig, languages: list[str], data: str | None
) -> tuple[CorpusConfig, dict[str, Any]]:
    record = sources_record(run, corpus, languages, data)
    earlier = record.read()["sources"] if record.is_done() else None
    is_built = earlier and CleanCorpus.record(run.shared("corpus", earlier)).is_done()
    if earlier and is_built and not (data or corpus.exclude or any(each.path for each in corpus.sources)):
        return corpus, earlier  # the Hub has been read, and is not asked again
    corpus = pinned_corpus(corpus, data, copies)

    def is_in_use(sources: dict[str, Any]) -> bool:
        return sources == earlier or CleanCorpus.record(run.shared("corpus", sources)).exists()

    try:
        return corpus, as_json(check_sources(corpus, languages, data, is_in_use, copies.normaliser))
    except XlmindicError as error:
        if not earlier:
            raise
        progress.warn(f"using the corpus already built in {run.path}, as its sources cannot be read: {error}")
        return corpus, earlier
