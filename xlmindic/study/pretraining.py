"""The pretrain stage. It never replaces a trained model unless told to."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import scipy  # it loads scipy.stats, which is slow, only on use

from xlmindic.config.schema import build
from xlmindic.config.study import Arm
from xlmindic.config.training import PretrainConfig
from xlmindic.core import progress
from xlmindic.core.done import fingerprint, identity
from xlmindic.core.errors import XlmindicError
from xlmindic.core.hosts import on_leader, together
from xlmindic.core.mesh import make_mesh
from xlmindic.corpus.copies import check_room, local_copies
from xlmindic.models.config import EncoderConfig, fastest_dtype
from xlmindic.models.families import bert_weights, count_parameters
from xlmindic.models.pretrained import Weights
from xlmindic.pretrain.batches import PackedCorpus, Pairs
from xlmindic.pretrain.first_weights import first_weights
from xlmindic.pretrain.layout import CHECKPOINTS, saved_steps
from xlmindic.pretrain.memory import check_memory
from xlmindic.pretrain.program import Program, check_batch
from xlmindic.store.folder import SeedFolder, package_versions
from xlmindic.store.locks import confirm_locks
from xlmindic.store.models import load_model, save_model
from xlmindic.study.inputs import ArmInputs
from xlmindic.study.text import token_corpora, training_text

_DIFFERENCES_NAMED = 4
_SCHEDULE = ("steps", "warmup_steps", "decay_steps", "phases")
_HOW_TO_EXTEND = " A run is extended only from before its decay, with its warm-up and past phases unchanged."


def refuse_changes(arm: ArmInputs) -> None:
    for folder in arm.folders:
        if (changes := _changes(arm, folder)) and folder.holds_training():
            more = len(changes) - _DIFFERENCES_NAMED
            is_extended = changes[0].startswith(tuple(f"pretrain.{key} " for key in _SCHEDULE))
            hint = _HOW_TO_EXTEND if is_extended and arm.config.pretrain.decay_steps is not None else ""
            raise XlmindicError(
                f"{folder.path} was trained from other inputs: {'; '.join(changes[:_DIFFERENCES_NAMED])}"
                f"{f'; and {more} more' if more > 0 else ''}. Put them back, use another --out, "
                f"or pass --overwrite to delete that model and train it again.{hint}"
            )


def refuse_too_large(arm: ArmInputs) -> None:
    if arm.config.pretrain.steps and will_train(arm):
        check_memory(arm.encoder(arm.config.tokenizer.vocab_size), arm.config.pretrain, arm.name)


def check_devices(arm: Arm) -> None:
    if arm.has_corpus:
        make_mesh(fsdp=arm.pretrain.fsdp)
        check_batch(arm.pretrain, jax.device_count(), arm.signal)


def check_disk(arm: ArmInputs) -> None:
    if arm.config.pretrain.steps and will_train(arm):
        check_room(token_corpora(arm), arm.name)


def _changes(arm: ArmInputs, folder: SeedFolder) -> list[str]:
    if not folder.started.is_done():
        return ["its inputs.json is missing"] if folder.holds_training() else []
    started = folder.started.read()
    before, now = started["recipe"], arm.recipe()
    if before["pretrain"] != now["pretrain"] and _can_reschedule(arm, folder, before["pretrain"]):
        before["pretrain"] = now["pretrain"]
    if before["languages"] != now["languages"]:
        return [f"languages was {before['languages']}, and is now {now['languages']}"]
    changes = [
        change
        for table in ("tokenizer", "model", "pretrain", "signal")
        for change in _changed_keys(table, before.get(table, {}), now[table])
    ]
    is_restored = arm.start and arm.start.tokenizer.marks_restored and before["model"] != now["model"]
    if is_restored and started["settings"]["model"]["start_from"] == (source := arm.config.model.start_from):
        changes.insert(0, f"{source} keeps its vowel signs, which earlier releases deleted")
    if before["scheme"] != now["scheme"]:
        changes.append("the scheme, or its table, is another")
    for code, source in now["corpus"].items():
        earlier = before["corpus"].get(code, source)  # a model that was not pretrained may have had none
        changes += _changed_keys("corpus", earlier | {"sources": 0}, source | {"sources": 0})
        if earlier["sources"] != source["sources"]:
            changes.append(f"the corpus's files or sources for {code} are not the same")
    return list(dict.fromkeys(changes))


def _can_reschedule(arm: ArmInputs, folder: SeedFolder, before: dict[str, Any]) -> bool:
    """Whether the two settings differ only in steps that have yet to be taken."""
    old, new = build(PretrainConfig, before), arm.config.pretrain
    rescheduled = dataclasses.replace(old, **{key: getattr(new, key) for key in _SCHEDULE})
    if folder.finished.exists() or identity(rescheduled) != identity(new):
        return False
    return new.trains_alike(old, max(saved_steps(folder.path / CHECKPOINTS), default=0))


def _changed_keys(table: str, before: dict[str, Any], now: dict[str, Any]) -> Iterator[str]:
    for key in sorted(before | now):
        if (old := before.get(key, "the default")) != (new := now.get(key, "the default")):
            yield f"{table}.{key} was {old}, and is now {new}"


def lost_weights(arm: ArmInputs) -> Iterator[str]:
    """A warning for each model that an earlier release saved without its starting model's pooler."""
    if not (arm.start and arm.config.pretrain.steps):
        return
    for folder in arm.folders:
        is_released = folder.finished.is_done(keeps_untrained=None) and not _changes(arm, folder)
        if is_released and arm.start.read_weights().keys() - load_model(folder).weights.keys():
            yield (
                f"{folder.model} was saved without the trained pooler of {arm.start.name}, so its "
                "classifiers start from a random one. That confounds a comparison with pretrain.steps = 0. "
                "Delete that folder and run the study again: it is rebuilt from the last checkpoint, with "
                "the pooler, and fine-tuned anew."
            )


def will_train(arm: ArmInputs) -> bool:
    return not all(is_trained(arm, seed) for seed in arm.seeds)


def is_trained(arm: ArmInputs, seed: int) -> bool:
    folder = arm.run.seed(arm.name, seed)
    return folder.finished.is_done() and not _changes(arm, folder)


def pretrain_arm(arm: ArmInputs, overwrite: bool, profile: bool, only: int | None = None) -> None:
    """Every host calls this."""
    with contextlib.ExitStack() as stack:
        text = None
        for seed, folder in enumerate(arm.folders):
            if only not in (None, seed):
                continue
            on_leader(functools.partial(_begin, arm, folder, overwrite))
            if folder.finished.is_done():
                progress.say(f"{_title(arm, seed)}: already trained")
                continue
            if text is None and arm.sources:
                text = training_text(arm)
                copies = local_copies(text.corpora if arm.config.pretrain.steps else [], arm.name)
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
            recipe=arm.recipe(),
            vocabulary=vocabulary,
            settings=arm.config,
            packages=package_versions(),
            auto_precision=fastest_dtype(),
        )
    elif folder.started.read()["vocabulary"] != vocabulary:
        raise XlmindicError(
            f"{folder.path} was trained with another tokenizer than the one now in {arm.tokenizer_folder}. "
            f"Restore that folder, or delete {folder.path} to train again."
        )
    elif (started := folder.started.read())["recipe"]["pretrain"] != arm.recipe()["pretrain"]:
        progress.say(f"{folder.path} goes on under its new schedule, to step {arm.config.pretrain.steps:,}.")
        del started["version"]
        folder.started.write(**started | {"recipe": arm.recipe(), "settings": arm.config})


def _pretrain(
    arm: ArmInputs, seed: int, folder: SeedFolder, corpus: PackedCorpus | None, profile: bool
) -> None:
    from xlmindic.pretrain.loop import Job, pretrain  # Orbax is slow to import, and a rerun has no use for it

    settings, tokenizer = arm.config.pretrain, arm.tokenizer
    if settings.precision == "auto":  # a run that resumes on another kind of device goes on as it began
        began = folder.started.read().get("auto_precision", fastest_dtype())
        settings = dataclasses.replace(settings, precision=began)
        if began != fastest_dtype():
            progress.say(f"{_title(arm, seed)}: going on in {began}, in which it began")
    encoder, mesh = arm.encoder(tokenizer.vocab_size), make_mesh(fsdp=settings.fsdp)
    program = Program(encoder, settings, tokenizer.special, mesh, arm.config.signal, bool(arm.start))
    if arm.start and not settings.steps:
        weights = arm.start.weights
    else:
        assert corpus
        first = functools.partial(_first_weights, arm, encoder, seed, corpus)
        pairs, (count, length) = None, program.pair_shape
        if count and arm.transliterated_view:
            pairs = Pairs(corpus, tokenizer, tokenizer.with_pipeline(arm.transliterated_view), length)
        title, word_starts = _title(arm, seed), tokenizer.word_starts()
        confirm = functools.partial(on_leader, confirm_locks)
        job = Job(title, program, corpus, word_starts, seed, first, folder.path, profile, pairs, confirm)
        weights = pretrain(job)
        if arm.start:  # what pretraining has no use for, such as BERT's pooler, goes on as it came
            weights = arm.start.weights | weights
    languages = (
        {
            code: dataclasses.asdict(each)
            | {"unigram_entropy": scipy.stats.entropy(corpus.unigram_counts(code))}
            for code, each in corpus.exposure(settings.steps * settings.batch_size).items()
        }
        if corpus
        else {}
    )
    facts = {
        "arm": arm.name,
        "seed": seed,
        "continued": bool(arm.start),
        "keeps_untrained": True,
        "parameters": count_parameters(encoder),
        "precision": program.compute.dtype,
        "devices": f"{mesh.size} × {mesh.devices.flat[0].device_kind}",
        "languages": languages,
    }
    on_leader(confirm_locks)
    on_leader(lambda: save_model(folder, encoder, weights, tokenizer, **facts))


def _first_weights(arm: ArmInputs, config: EncoderConfig, seed: int, corpus: PackedCorpus) -> Weights:
    if arm.start:
        fresh = bert_weights(config, seed)
        return {name: arm.start.weights.get(name, array) for name, array in fresh.items()}
    return first_weights(config, arm.config.model.init, seed, corpus)
