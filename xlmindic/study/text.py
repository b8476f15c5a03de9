"""An arm's cleaned text, tokenizer and token shards, for the stages that make and read them."""

from collections.abc import Mapping
from typing import Any

from upath import UPath

from xlmindic.config.choices import chosen_vocabularies
from xlmindic.core.done import Reader
from xlmindic.corpus.clean import CleanCorpus, clean_corpus, tokenizer_sample
from xlmindic.corpus.encode import open_shards
from xlmindic.corpus.shards import TokenCorpus, freed_record
from xlmindic.store.locks import locked
from xlmindic.study.arm import ArmInputs, ArmPlan
from xlmindic.tokenizer.base import Tokenizer


def cleaned_text(arm: ArmInputs) -> CleanCorpus:
    return CleanCorpus.open(arm.corpus_folder, arm.text.origin if arm.text else None)


def make_corpus(arm: ArmInputs) -> None:
    folder, origin = arm.corpus_folder, arm.text and arm.text.origin
    if origin and not CleanCorpus.record(folder).is_done():
        with locked(arm.run.lock(folder.name), "the corpus", wait=True):
            clean_corpus(origin.config, list(arm.sources), origin.data, folder, found=arm.sources)


def make_tokenizer(arm: ArmInputs) -> None:
    """Trains it, or changes or copies a starting model's, unless it is there."""
    from xlmindic.tokenizer.train import train_tokenizer

    folder, settings = arm.tokenizer_folder, arm.config.tokenizer
    if Tokenizer.record(folder).is_whole():
        return
    make_corpus(arm)
    with locked(arm.run.lock(folder.name), "the tokenizer", wait=True):
        if Tokenizer.record(folder).is_whole():  # by the job that was waited for
            return
        if arm.given_tokenizer:
            arm.given_tokenizer.save(folder)
            return
        sample = tokenizer_sample(cleaned_text(arm), settings)
        if arm.start and arm.config.vocabulary:
            from xlmindic.vocabulary.change import changed_tokenizer

            changed_tokenizer(arm.start, sample, arm.config.vocabulary).save(folder)
            return
        is_chosen = settings.vocab_size in chosen_vocabularies(arm.run.defaults)
        train_tokenizer(sample, arm.pipeline, settings, folder, arm.transliterated_view, is_chosen)


def shared_folders(arm: ArmInputs) -> dict[str, str]:
    """As its arm.json lists them."""
    folders = {"tokenizer": arm.tokenizer_folder}
    if arm.text:
        folders |= {"corpus": arm.corpus_folder, "shards": arm.shards_folder}
    if arm.transliterated_view:
        folders["second_shards"] = arm.second_shards_folder
    return {kind: f"{path.parent.name}/{path.name}" for kind, path in folders.items()}


def has_shards(arm: ArmPlan, folders: Mapping[str, Any], reader: Reader) -> bool:
    """Token files that were freed are encoded again only for a model that is still to be trained."""
    shards = [arm.run.path / name for kind, name in folders.items() if kind.endswith("shards")]
    if not all(reader.is_done(TokenCorpus.record(folder)) for folder in shards):
        return False
    is_freed = any(reader.has(freed_record(folder).path) for folder in shards)
    return not is_freed or all(arm.is_trained(seed, reader) for seed in arm.seeds)


def forms(arm: ArmInputs) -> list[tuple[Tokenizer, UPath]]:
    """Each tokenizer that encodes the corpus, with its folder of shards."""
    found = [(arm.tokenizer, arm.shards_folder)] if arm.text else []
    if arm.text and arm.transliterated_view:
        found.append((arm.tokenizer.with_pipeline(arm.transliterated_view), arm.second_shards_folder))
    return found


def token_corpora(arm: ArmInputs) -> list[TokenCorpus]:
    return [open_shards(cleaned_text(arm), tokenizer, folder) for tokenizer, folder in forms(arm)]
