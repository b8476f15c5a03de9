"""Find and check all that an arm reads, before any work starts."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from xlmindic.config.corpus import CorpusConfig
from xlmindic.config.evaluation import GeometryConfig
from xlmindic.config.study import Arm
from xlmindic.core import migrations, progress
from xlmindic.core.done import FILES
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import as_json, local_path
from xlmindic.corpus.clean import CleanCorpus, Origin, check_sources
from xlmindic.data.parallel import Parallel
from xlmindic.geometry.measure import check_geometry
from xlmindic.hub.tokenizers import pipeline_of
from xlmindic.models.config import EncoderConfig
from xlmindic.models.families import family_of, training_defaults
from xlmindic.models.pretrained import Pretrained
from xlmindic.romanised.model import RomanisationModel
from xlmindic.store.folder import RunFolder
from xlmindic.store.input_copies import InputCopies
from xlmindic.store.models import normalised, resolve_model
from xlmindic.study.arm import ArmInputs, CorpusSources
from xlmindic.study.milestone import Milestone, Reads
from xlmindic.study.shape import shape_of, with_first_layers
from xlmindic.study.text import make_tokenizer
from xlmindic.tasks.kinds import kind_named
from xlmindic.tasks.load import refuse_idle_settings
from xlmindic.tasks.presets import recorded_preset
from xlmindic.tasks.recipes import with_recipe
from xlmindic.tasks.room import Reader
from xlmindic.tasks.same_text import SameText
from xlmindic.tasks.task import Task
from xlmindic.tasks.views import by_language, with_drawn_copies
from xlmindic.text.schemes import at_recorded_versions
from xlmindic.tokenizer.base import Tokenizer
from xlmindic.vocabulary.pieces import PieceTable
from xlmindic.vocabulary.transmi import adapt


def find_start(arm: Arm, copies: InputCopies) -> Pretrained | None:
    if not (source := arm.model.start_from):
        return None
    settings = [arm.scheme, arm.model.transmi, *["normalised"] * (arm.normalise and not arm.scheme)]
    start = copies.model(source, settings, lambda: _read_start(arm, source, copies.run))
    if arm.signal and (pipeline := pipeline_of(start.tokenizer)) and pipeline.schemes:
        raise XlmindicError(f"model.start_from: {start.name} transliterates its input. Remove 'signal'.")
    lengths = {"pretrain": arm.pretrain.sequence_length * bool(arm.mlm_steps)}
    lengths |= {"distil": arm.distil.sequence_length} if arm.distil else {}
    if lengths[table := max(lengths, key=lengths.__getitem__)] > start.config.max_length:
        raise XlmindicError(
            f"{table}.sequence_length is more than the {start.config.max_length} that {start.name} takes. "
            "Lower it."
        )
    if arm.vocabulary:
        PieceTable.of(start.tokenizer)  # it refuses one that cannot be changed
    layers = arm.distil.keep_layers if arm.distil else None
    return start if layers is None else with_first_layers(start, layers)


def _find_teacher(arm: Arm, copies: InputCopies) -> tuple[Pretrained | None, Parallel | None]:
    """And the translations that it teaches by."""
    if not (distil := arm.distil):
        return None, None
    with _reading("distil.teacher: ", None):
        teacher = copies.model(distil.teacher, ["teacher"], lambda: resolve_model(distil.teacher))
    if not distil.parallel:
        return teacher, None
    languages = sorted({distil.parallel_source, *(distil.parallel_languages or arm.languages)})
    with _reading("distil.parallel: ", None):
        return teacher, copies.parallel(GeometryConfig(data=distil.parallel), languages, arm.data)


def _read_start(arm: Arm, source: str, run: RunFolder) -> Pretrained:
    schemes = at_recorded_versions(arm.scheme, run.defaults)
    start = resolve_model(source, schemes, run.normaliser(), run.defaults.get("modules.json is read", True))
    start = normalised(start, run.normaliser()) if arm.normalise else start
    subject = f"model.start_from: the tokenizer of {start.name}"
    if min(dataclasses.astuple(start.tokenizer.special)) < 0:
        raise XlmindicError(f"{subject} lacks a pad, unk or mask token.")
    if start.tokenizer.vocab_size > start.config.vocab_size:
        raise XlmindicError(f"{subject} has more pieces than its model.")
    return adapt(start, arm.model.transmi) if arm.model.transmi else start


def find_inputs(
    arms: Mapping[str, Arm],
    copies: InputCopies,
    until: Milestone,
    all_arms: Mapping[str, Arm] | None = None,
    reads: Reads | None = None,
) -> list[ArmInputs]:
    """All that a run until this milestone reads, or only `reads`. `arms` may be only some of `all_arms`."""
    finder = _Finder(copies, until, all_arms or arms)
    return [finder.arm(name, arm, reads or until.reads) for name, arm in arms.items()]


@dataclasses.dataclass
class _Finder:
    """What arms have in common is read once."""

    copies: InputCopies
    until: Milestone
    all_arms: Mapping[str, Arm]
    _found: dict[str, Any] = dataclasses.field(default_factory=dict)

    def arm(self, name: str, arm: Arm, reads: Reads) -> ArmInputs:
        copies, run, languages, unread = self.copies, self.copies.run, sorted(arm.languages), list[str]()
        shape_of(arm, None, arm.tokenizer.vocab_size)  # the family's checks
        pipeline = copies.pipeline(arm.scheme)
        view = copies.pipeline(arm.signal.scheme) if arm.signal else None
        text, tasks, parallel = None, [], None
        if Reads.corpus in reads and arm.has_corpus:
            text = self._once(_sources, copies, arm.corpus, languages, arm.data)
        start = find_start(arm, copies)
        shape = shape_of(arm, start, arm.tokenizer.vocab_size)
        training_defaults(family_of(shape), run.defaults)  # asking records them
        # A local run may be looking at its tokenizers before it has the rest. One in a bucket is for a TPU.
        excused = unread if self.until.prepares and local_path(run.path) else None
        for task in arm.tasks if Reads.tasks in reads else ():
            with _reading("", excused):
                tasks.append(self._task(task, arm, shape))
        if len(tasks) == len(self.all_arms[name].tasks):  # a job reads only its own
            refuse_idle_settings(tasks)
        if arm.geometry and Reads.parallel in reads:
            with _reading("geometry: ", excused):
                parallel = copies.parallel(arm.geometry, languages, arm.data)
                check_geometry(shape, parallel, arm.geometry, shape.sentence)
        taught = _find_teacher(arm, copies) if text else (None, None)
        found = (start, text, tasks, parallel, unread, *taught, self._romanisations(arm))
        inputs = ArmInputs(name, arm, run, pipeline, view, *found)
        _ = inputs.restorer  # it refuses to keep English that it does not know
        return inputs

    def _romanisations(self, arm: Arm) -> dict[str, RomanisationModel]:
        with _reading("romanised.romanisation: ", None):
            models = by_language(
                arm.romanised.romanisation if arm.romanised else (), self.copies.romanisation
            )
            if "distil" in arm.remedies and models.keys().isdisjoint(arm.languages):
                raise XlmindicError(f"{', '.join(models)} is not in 'languages', so nothing would be drawn.")
        return models

    def _once(self, function: Any, *arguments: Any) -> Any:
        key = repr((function.__name__, arguments))
        if key not in self._found:
            self._found[key] = function(*arguments)
        return self._found[key]

    def _task(self, name: str, arm: Arm, shape: EncoderConfig) -> Task:
        config = arm.tasks[name]
        task = self._once(self.copies.task, name, config, sorted(arm.languages), arm.data)
        recorded_preset(task.config.preset, task.defaults)
        if arm.romanised and "fine_tune" in arm.remedies:
            task = with_drawn_copies(task, self._romanisations(arm), arm.romanised.draws)
        if config.same_text:  # an arm with another max_length is meant to read more, or less
            tasks = ((other, each.tasks.get(name)) for other, each in self.all_arms.items())
            alike = [
                other for other, own in tasks if own and own.same_text and own.max_length == config.max_length
            ]
            same_text = self._once(self._same_text, alike, name, task.kind.name) if alike[1:] else None
            task = task.with_fields(same_text=same_text)
        return with_recipe(task, shape)

    def _same_text(self, arms: list[str], task: str, kind: str) -> SameText:
        def reader(name: str) -> Reader:
            tokenizer, encoder = self._once(self._tokenizer_and_encoder, name)
            return kind_named(kind).reader(tokenizer, encoder, self.all_arms[name].tasks[task])

        return SameText(lambda: list(map(reader, arms)))

    def _tokenizer_and_encoder(self, name: str) -> tuple[Tokenizer, EncoderConfig]:
        """Under --arm, another arm's tokenizer may have yet to be trained."""
        config = self.all_arms[name]
        with progress.silence():
            is_given = config.model.start_from and not config.vocabulary
            arm = self.arm(name, config, Reads(0) if is_given else Reads.corpus)
        if not is_given:
            make_tokenizer(arm)
        tokenizer = arm.model_tokenizer
        return tokenizer, arm.encoder(tokenizer.vocab_size)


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
