"""Find and check all that an arm reads, before any work starts."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from upath import UPath

from xlmindic.config.corpus import CorpusConfig
from xlmindic.config.study import Arm
from xlmindic.core import migrations, progress
from xlmindic.core.checksums import fingerprint
from xlmindic.core.done import FILES
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import as_json, local_path
from xlmindic.corpus.clean import CleanCorpus, Origin, check_sources
from xlmindic.corpus.inputs import CorpusInputs, byte_limit
from xlmindic.corpus.slices import text_bytes
from xlmindic.data.parallel import Parallel
from xlmindic.geometry.measure import check_geometry
from xlmindic.hub.tokenizers import pipeline_of
from xlmindic.hub.transmi import adapt
from xlmindic.models.config import EncoderConfig
from xlmindic.models.families import encoder_config, family_of, training_defaults
from xlmindic.models.pretrained import Pretrained
from xlmindic.store.folder import RunFolder
from xlmindic.store.input_copies import InputCopies
from xlmindic.store.models import load_model, load_tokenizer, resolve_model
from xlmindic.study.arm import ArmPlan
from xlmindic.study.milestone import Milestone, Reads
from xlmindic.tasks.presets import recorded_preset
from xlmindic.tasks.task import Task
from xlmindic.text.pipeline import Pipeline
from xlmindic.text.schemes import at_recorded_versions
from xlmindic.tokenizer.base import Tokenizer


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

    is_read = True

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
        return load_tokenizer(self.tokenizer_folder)

    def model(self, seed: int | None) -> Pretrained:
        """It is not kept here, or every model's weights would stay in memory."""
        return load_model(self.folder(seed))

    @property
    def reading(self) -> Pipeline:
        """What happens to a task's text before the model's vocabulary is looked up."""
        return (self.start and self.start.tokenizer.pipeline) or self.pipeline

    def encoder(self, vocab_size: int) -> EncoderConfig:
        return shape_of(self.config, self.start, vocab_size)

    @property
    def training_inputs(self) -> dict[str, Any]:
        signal = None
        if view := self.transliterated_view:
            signal = f"{' + '.join(scheme.name for scheme in view.schemes)} ({fingerprint(view.record())})"
        start = self.start.identity if self.start else None
        return {"corpus": self.sources, "scheme": self.pipeline.record(), "start": start, "signal": signal}

    @property
    def will_train(self) -> bool:
        return not all(self.is_trained(seed, FILES) for seed in self.seeds)


def shape_of(arm: Arm, start: Pretrained | None, vocab_size: int) -> EncoderConfig:
    return start.config if start else encoder_config(arm.model, vocab_size, arm.pretrain.sequence_length)


def find_start(arm: Arm, copies: InputCopies) -> Pretrained | None:
    if not (source := arm.model.start_from):
        return None
    start = copies.model(
        source, [arm.scheme, arm.model.transmi], lambda: _read_start(arm, source, copies.run)
    )
    if arm.signal and (pipeline := pipeline_of(start.tokenizer)) and pipeline.schemes:
        raise XlmindicError(f"model.start_from: {start.name} transliterates its input. Remove 'signal'.")
    if arm.has_corpus and arm.pretrain.sequence_length > start.config.max_length:
        raise XlmindicError(
            f"pretrain.sequence_length is more than the {start.config.max_length} that {start.name} takes. "
            "Lower it."
        )
    return start


def _read_start(arm: Arm, source: str, run: RunFolder) -> Pretrained:
    start = resolve_model(source, at_recorded_versions(arm.scheme, run.defaults), run.normaliser())
    subject = f"model.start_from: the tokenizer of {start.name}"
    if min(dataclasses.astuple(start.tokenizer.special)) < 0:
        raise XlmindicError(f"{subject} lacks a pad, unk or mask token.")
    if start.tokenizer.vocab_size > start.config.vocab_size:
        raise XlmindicError(f"{subject} has more pieces than its model.")
    return adapt(start, arm.model.transmi) if arm.model.transmi else start


def find_inputs(
    arms: dict[str, Arm], copies: InputCopies, until: Milestone, reads: Reads | None = None
) -> list[ArmInputs]:
    """All that a run until this milestone reads, or only `reads`. What arms have in common is read once."""
    run, reads = copies.run, reads or until.reads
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
        view = copies.pipeline(arm.signal.scheme) if arm.signal else None
        text, tasks, parallel = None, [], None
        if Reads.corpus in reads and arm.has_corpus:
            text = once(_sources, copies, arm.corpus, languages, arm.data)
        start = find_start(arm, copies)
        shape = shape_of(arm, start, arm.tokenizer.vocab_size)
        training_defaults(family_of(shape), run.defaults)  # asking records them
        # A local run may be looking at its tokenizers before it has the rest. One in a bucket is for a TPU.
        excused = unread if until.prepares and local_path(run.path) else None
        for task, config in arm.tasks.items() if Reads.tasks in reads else ():
            with _reading("", excused):
                tasks.append(once(copies.task, task, config, languages, arm.data))
                recorded_preset(tasks[-1].config.preset, run.defaults)
        if arm.geometry and Reads.parallel in reads:
            with _reading("geometry: ", excused):
                parallel = copies.parallel(arm.geometry, languages, arm.data)
                check_geometry(shape, parallel, arm.geometry)
        inputs.append(ArmInputs(name, arm, run, pipeline, view, start, text, tasks, parallel, unread))
    return inputs


@contextlib.contextmanager
def _reading(prefix: str, excused: list[str] | None) -> Iterator[None]:
    try:
        yield
    except XlmindicError as error:
        if excused is None:
            raise type(error)(f"{prefix}{error}") from None
        excused.append(f"{prefix}{error}")


def pinned_corpus(corpus: CorpusConfig, data: str | None, copies: InputCopies) -> CorpusConfig:
    pinned = [
        dataclasses.replace(each, revision=copies.revision(each.hub, each.revision)) if each.hub else each
        for each in (() if data else corpus.sources)
    ]
    return dataclasses.replace(corpus, sources=tuple(pinned) or corpus.sources)


def _sources(
    copies: InputCopies, corpus: CorpusConfig, languages: list[str], data: str | None
) -> CorpusSources:
    run = copies.run
    earlier = FILES.read(run.sources(corpus, languages, data)).get("sources")
    is_built = earlier and CleanCorpus.record(run.shared("corpus", earlier)).is_done()
    if earlier and is_built and not (data or corpus.exclude or any(each.path for each in corpus.sources)):
        return CorpusSources(Origin(corpus, data), earlier)  # the Hub has been read, and is not asked again
    origin = Origin(pinned_corpus(corpus, data, copies), data)
    try:
        found = as_json(check_sources(origin.config, languages, data, run.normaliser()))
    except XlmindicError as error:
        if not earlier:
            raise
        progress.warn(f"using the corpus already built in {run.path}, as its sources cannot be read: {error}")
        return CorpusSources(origin, earlier)
    if earlier and is_built and migrations.is_misread_corpus(earlier, found):
        progress.warn(
            "this run folder keeps the corpus that an earlier release made, which misread Leipzig's ids and "
            "WikiExtractor's markup as text. To read them rightly, use another --out."
        )
        return CorpusSources(origin, earlier)
    return CorpusSources(origin, found)
