"""Pretraining in a run folder. It never replaces a trained model unless told to."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np
import scipy  # it loads scipy.stats, which is slow, only on use

from xlmindic.config.schema import build, with_defaults
from xlmindic.config.training import PretrainConfig
from xlmindic.core import progress
from xlmindic.core.checksums import fingerprint
from xlmindic.core.done import FILES
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import as_json
from xlmindic.core.hosts import on_leader, together
from xlmindic.core.mesh import make_mesh
from xlmindic.core.words import joined, some_of
from xlmindic.corpus.copies import check_room, local_copies
from xlmindic.models.config import fastest_dtype
from xlmindic.models.families import count_parameters, family_of, training_defaults
from xlmindic.models.pretrained import Weights
from xlmindic.pretrain.batches import Exposure, PackedCorpus, Pairs, TransliteratedView
from xlmindic.pretrain.layout import CHECKPOINTS, saved_steps
from xlmindic.pretrain.memory import check_memory
from xlmindic.pretrain.program import check_batch, layout_of
from xlmindic.store.folder import SeedFolder, package_versions
from xlmindic.store.locks import confirm_locks
from xlmindic.store.models import load_model, save_model
from xlmindic.study.arm import ArmInputs
from xlmindic.study.phases import Phases
from xlmindic.study.teaching import teacher_warnings
from xlmindic.study.text import has_shards, shared_folders, token_corpora
from xlmindic.tokenizer.base import Tokenizer

_DIFFERENCES_NAMED = 4
_SCHEDULE = ("steps", "warmup_steps", "decay_steps", "phases")
_HOW_TO_EXTEND = " A run is extended only from before its decay, with its warm-up and past phases unchanged."


def refuse_changes(arm: ArmInputs) -> None:
    for folder in arm.folders:
        if (changes := _changes(arm, folder)) and folder.holds_training():
            more = len(changes) - _DIFFERENCES_NAMED
            is_extended = changes[0].startswith(tuple(f"pretrain.{key} " for key in _SCHEDULE))
            hint = _HOW_TO_EXTEND if is_extended and arm.config.pretrain.decay_steps is not None else ""
            if arm.start and arm.start.tokenizer.marks_restored and changes[0].startswith("model.start_from"):
                hint = (
                    f" {arm.config.model.start_from} keeps its vowel signs here, which its own files delete."
                )
            raise XlmindicError(
                f"{folder.path} was trained from other inputs: {'; '.join(changes[:_DIFFERENCES_NAMED])}"
                f"{f'; and {more} more' if more > 0 else ''}. Put them back, use another --out, "
                f"or pass --overwrite to delete that model and train it again.{hint}"
            )


def check_machine(arm: ArmInputs) -> None:
    """Its disk is checked once the shards are there."""
    if arm.text:
        make_mesh(fsdp=arm.config.pretrain.fsdp)
    if arm.text and arm.config.mlm_steps:
        check_batch(arm.config.pretrain, jax.device_count(), arm.config.signal)
    if distil := arm.config.distil:
        check_batch(distil.training(arm.config.pretrain), jax.device_count(), table="distil")
    if arm.config.mlm_steps and arm.will_train:
        check_memory(arm.encoder(arm.config.tokenizer.vocab_size), arm.config.pretrain, arm.name)
        if Tokenizer.record(arm.tokenizer_folder).is_whole() and has_shards(arm, shared_folders(arm), FILES):
            check_room(token_corpora(arm), arm.name)


def _changes(arm: ArmInputs, folder: SeedFolder) -> list[str]:
    """Those that its model cannot go on under."""
    if not folder.started.is_done():
        return ["its inputs.json is missing"] if folder.holds_training() else []
    started = folder.started.read()
    if _can_reschedule(arm, folder, started["settings"]["pretrain"]):
        started["settings"]["pretrain"] |= {
            key: as_json(getattr(arm.config.pretrain, key)) for key in _SCHEDULE
        }
    return arm.changes(started)


def _can_reschedule(arm: ArmInputs, folder: SeedFolder, before: dict[str, Any]) -> bool:
    """Whether the two schedules differ only in steps that have yet to be taken."""
    if folder.finished.exists() or arm.config.steps != arm.config.pretrain.steps:
        return False
    taken = max(saved_steps(folder.path / CHECKPOINTS), default=0)
    return arm.config.pretrain.trains_alike(build(PretrainConfig, before), taken)


def _without_pooler(arm: ArmInputs, folders: Iterable[SeedFolder]) -> list[SeedFolder]:
    """Those of models from the arm's starting model that were saved without some of its weights."""
    if not (arm.start and arm.config.pretrain.steps):
        return []
    start = arm.start
    return [
        folder
        for folder in folders
        if folder.finished.is_done(keeps_untrained=False)
        and FILES.read(folder.started).get("inputs", {}).get("start") == start.identity
        and start.read_weights().keys() - load_model(folder).weights.keys()
    ]


def lost_weights(arm: ArmInputs) -> Iterator[str]:
    for folder in _without_pooler(arm, arm.folders):
        yield (
            f"{folder.model} was saved without the trained pooler of {arm.config.model.start_from}, so its "
            "classifiers start from a random one. That confounds a comparison with pretrain.steps = 0. "
            "Delete that folder and run the study again: it is rebuilt from the last checkpoint, with "
            "the pooler, and fine-tuned anew."
        )


def refuse_unequal_start(arm: ArmInputs) -> None:
    """A new model would keep the pooler that those lost, and gain by it."""
    others = (SeedFolder(path.parent) for path in arm.run.path.glob("*/*/inputs.json") if arm.start)
    if arm.will_train and (lost := _without_pooler(arm, others)):
        raise XlmindicError(
            f"{arm.name} can no longer be made as the run's other models were, which lack their starting "
            f"model's pooler. Delete {joined([str(folder.model) for folder in lost])}, and run the study "
            "again: each is rebuilt from its last checkpoint. Or use another --out."
        )


def training_text(arm: ArmInputs) -> PackedCorpus:
    settings, signal, tokenizer = arm.config.pretrain, arm.config.signal, arm.tokenizer
    layout = layout_of(arm.encoder(tokenizer.vocab_size), settings, tokenizer.special)
    corpus, *others = token_corpora(arm)
    second = TransliteratedView(others[0], signal.probability) if signal else None
    later = [(steps * settings.batch_size, each) for steps, each in settings.by_phase("temperature")]
    return PackedCorpus(corpus, layout, tokenizer.word_starts(), settings.temperature, second, later)


def exposure(arm: ArmInputs, corpus: PackedCorpus | None = None) -> dict[str, Exposure]:
    """What masked language modelling reads of each language."""
    return (corpus or training_text(arm)).exposure(arm.config.mlm_steps * arm.config.pretrain.batch_size)


def tell_passes(arm: ArmInputs) -> None:
    languages = exposure(arm)
    passes = some_of(
        [
            f"{code} {own.passes:,.1f}"
            for code, own in sorted(languages.items(), key=lambda each: -each[1].passes)
        ]
    )
    progress.say(f"{arm.name}: times that each of its {len(arm.seeds)} model(s) will read the text: {passes}")


def pretrain_seed(arm: ArmInputs, seed: int, overwrite: bool, profile: bool) -> None:
    """Every host calls this."""
    folder = arm.folder(seed)
    on_leader(functools.partial(_begin, arm, folder, overwrite))
    if folder.finished.is_done():
        progress.say(f"{_title(arm, seed)}: already trained")
        return
    text = training_text(arm) if arm.text else None
    with contextlib.ExitStack() as stack:
        copies = local_copies(text.corpora if text and arm.config.mlm_steps else [], arm.name)
        together(functools.partial(stack.enter_context, copies))
        _pretrain(arm, seed, folder, text, profile)


def _title(arm: ArmInputs, seed: int) -> str:
    return f"Pretraining {arm.name}" + (f", seed {seed}" if len(arm.seeds) > 1 else "")


def _begin(arm: ArmInputs, folder: SeedFolder, overwrite: bool) -> None:
    confirm_locks()
    if _changes(arm, folder):
        if not overwrite:
            refuse_changes(arm)
        # In this order, a kill halfway leaves nothing that looks finished or up to date.
        folder.finished.undo()
        for path in sorted(folder.path.iterdir(), key=lambda path: path == folder.started.path):
            path.fs.rm(path.path, recursive=True)
    if folder.finished.is_done():
        return
    vocabulary = fingerprint(arm.tokenizer.identity)
    if not folder.holds_training():
        folder.started.write(
            inputs=arm.training_inputs,
            vocabulary=vocabulary,
            settings=arm.config,
            packages=package_versions(),
            auto_precision=_auto_precision(arm),
        )
    elif folder.started.read()["vocabulary"] != vocabulary:
        raise XlmindicError(
            f"{folder.path} was trained with another tokenizer than the one now in {arm.tokenizer_folder}. "
            f"Restore that folder, or delete {folder.path} to train again."
        )
    elif arm.changes(folder.started.read()):
        progress.say(f"{folder.path} goes on under its new schedule, to step {arm.config.pretrain.steps:,}.")
        folder.started.update(settings=arm.config)


def _auto_precision(arm: ArmInputs) -> str:
    """The first model that trains decides for all. One that is only copied says nothing of the machine."""
    if arm.config.pretrain.precision == "auto" and arm.config.steps:
        return arm.run.defaults.settle("precision of pretraining", fastest_dtype())
    return fastest_dtype()


def _pretrain(
    arm: ArmInputs, seed: int, folder: SeedFolder, corpus: PackedCorpus | None, profile: bool
) -> None:
    from xlmindic.pretrain.loop import Job, pretrain  # Orbax is slow to import, and a rerun has no use for it

    settings, tokenizer = arm.config.pretrain, arm.tokenizer
    if settings.precision == "auto":  # a run that resumes on another kind of device goes on as it began
        began: Any = folder.started.read()["auto_precision"] or fastest_dtype()
        settings = dataclasses.replace(settings, precision=began)
        if began != fastest_dtype():
            progress.say(f"{_title(arm, seed)}: going on in {began}, in which the run began")
    phases, mesh = Phases(arm, seed, corpus), make_mesh(fsdp=settings.fsdp)
    encoder = phases.encoder
    settings = with_defaults(
        settings, {"masking": training_defaults(family_of(encoder), arm.run.defaults)["masking"]}
    )
    reached, before, trained = max(saved_steps(folder.checkpoints), default=0), 0, Weights()
    for phase in phases.each(settings, mesh):
        program, end = phase.program, before + phase.program.settings.steps
        if reached <= end or end == arm.config.steps:  # or a later phase has begun

            def first(shapes: Iterable[str] = program.shapes, trained: Weights = trained) -> Weights:
                weights = phases.given | trained if trained else phases.first_weights()
                return {name: weights[name] for name in shapes}

            pairs, (count, length) = None, program.pair_shape
            if count and corpus and arm.transliterated_view:
                pairs = Pairs(corpus, tokenizer, tokenizer.with_pipeline(arm.transliterated_view), length)
            confirm = functools.partial(on_leader, confirm_locks)
            job = Job(
                _title(arm, seed),
                program,
                phase.read_text(),
                tokenizer.word_starts(),
                seed,
                first,
                folder.path,
                profile,
                pairs,
                confirm,
                phase.learning_pieces,
                before,
                arm.config.steps - end,
            )
            trained = pretrain(job)
        before = end
    weights = phases.finished(trained)
    languages = (
        {
            code: dataclasses.asdict(each)
            | {"unigram_entropy": scipy.stats.entropy(corpus.unigram_counts(code))}
            for code, each in exposure(arm, corpus).items()
        }
        if corpus
        else {}
    )
    facts = {
        "arm": arm.name,
        "seed": seed,
        "continued": bool(arm.start),
        "keeps_untrained": True,
        "parameters": sum(map(np.size, weights.values())) if arm.config.distil else count_parameters(encoder),
        "precision": settings.precision,
        "devices": f"{mesh.size} × {mesh.devices.flat[0].device_kind}",
        "languages": languages,
        "teacher_warnings": teacher_warnings(arm),
    }
    on_leader(confirm_locks)
    on_leader(lambda: save_model(folder, encoder, weights, arm.model_tokenizer, **facts))
