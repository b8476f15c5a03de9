"""The corpus and tokenizer stages, and what they tell before any training."""

from upath import UPath

from xlmindic.core.done import Record
from xlmindic.corpus.clean import CleanCorpus, Origin, clean_corpus, tokenizer_sample
from xlmindic.corpus.encode import encode_corpus, encode_partition, is_partition_encoded, open_shards
from xlmindic.corpus.shards import TokenCorpus
from xlmindic.pretrain.batches import PackedCorpus, TransliteratedView
from xlmindic.pretrain.program import layout_of
from xlmindic.store.locks import locked
from xlmindic.study.inputs import ArmInputs, sources_record
from xlmindic.tokenizer import fertility
from xlmindic.tokenizer.base import Tokenizer
from xlmindic.tokenizer.train import train_tokenizer

_FERTILITY_LINES = 2000


def build_corpus(arm: ArmInputs) -> None:
    if not arm.sources:
        return
    config, folder, languages = arm.config, arm.corpus_folder, list(arm.sources)
    if not CleanCorpus.record(folder).is_done():
        with locked(arm.run.lock(folder.name), "the corpus", wait=True):
            clean_corpus(arm.corpus, languages, config.data, folder, found=arm.sources)
    _sources_record(arm).write(sources=arm.sources)


def is_corpus_built(arm: ArmInputs) -> bool:
    return CleanCorpus.record(arm.corpus_folder).is_done() and _sources_record(arm).is_done(
        sources=arm.sources
    )


def _sources_record(arm: ArmInputs) -> Record:
    return sources_record(arm.run, arm.config.corpus, list(arm.sources), arm.config.data)


def cleaned_text(arm: ArmInputs) -> CleanCorpus:
    return CleanCorpus.open(arm.corpus_folder, Origin(arm.corpus, arm.config.data))


def build_tokenizer(arm: ArmInputs) -> None:
    folder, settings = arm.tokenizer_folder, arm.config.tokenizer
    if Tokenizer.record(folder).is_whole():
        return
    with locked(arm.run.lock(folder.name), "the tokenizer", wait=True):
        if Tokenizer.record(folder).is_whole():  # by the job that was waited for
            return
        if arm.start:
            arm.start.tokenizer.save(folder)
        else:
            sample = tokenizer_sample(cleaned_text(arm), settings)
            train_tokenizer(sample, arm.pipeline, settings, folder, arm.transliterated_view)


def build_shards(arm: ArmInputs, will_train: bool) -> None:
    if not has_shards(arm, will_train):
        build_tokenizer(arm)
        with locked(arm.run.lock(arm.tokenizer_folder.name), "the tokenizer", wait=True):
            for tokenizer, folder in _forms(arm):
                encode_corpus(cleaned_text(arm), tokenizer, folder)
    arm.run.arm(arm.name).write(**_shared_folders(arm))


def has_shards(arm: ArmInputs, will_train: bool) -> bool:
    """Token files that were freed are encoded again only for a model that `will_train`."""
    shards = [arm.run.path / name for kind, name in _shared_folders(arm).items() if kind.endswith("shards")]
    if will_train and any(map(TokenCorpus.is_freed, shards)):
        return False
    is_encoded = all(TokenCorpus.record(folder).is_done() for folder in shards)
    return is_encoded and Tokenizer.record(arm.tokenizer_folder).is_whole()


def is_listed(arm: ArmInputs) -> bool:
    return arm.run.arm(arm.name).is_done(**_shared_folders(arm))


def _shared_folders(arm: ArmInputs) -> dict[str, str]:
    folders = {"corpus": arm.corpus_folder, "tokenizer": arm.tokenizer_folder, "shards": arm.shards_folder}
    folders = folders if arm.sources else {"tokenizer": arm.tokenizer_folder}
    if arm.transliterated_view:
        folders["second_shards"] = arm.second_shards_folder
    return {kind: f"{path.parent.name}/{path.name}" for kind, path in folders.items()}


def build_share(arm: ArmInputs, share: int, shares: int) -> None:
    """Of the shards, ahead of `build_shards`."""
    for tokenizer, folder in _forms(arm):
        encode_partition(cleaned_text(arm), tokenizer, folder, share, shares)


def has_share(arm: ArmInputs, share: int, shares: int) -> bool:
    if not (is_corpus_built(arm) and Tokenizer.record(arm.tokenizer_folder).is_whole()):
        return False
    return all(is_partition_encoded(cleaned_text(arm), *form, share, shares) for form in _forms(arm))


def _forms(arm: ArmInputs) -> list[tuple[Tokenizer, UPath]]:
    """Each tokenizer that encodes the corpus, with its folder of shards."""
    forms = [(arm.tokenizer, arm.shards_folder)] if arm.sources else []
    if arm.sources and arm.transliterated_view:
        forms.append((arm.tokenizer.with_pipeline(arm.transliterated_view), arm.second_shards_folder))
    return forms


def token_corpora(arm: ArmInputs) -> list[TokenCorpus]:
    return [open_shards(cleaned_text(arm), tokenizer, folder) for tokenizer, folder in _forms(arm)]


def training_text(arm: ArmInputs) -> PackedCorpus:
    settings, signal, tokenizer = arm.config.pretrain, arm.config.signal, arm.tokenizer
    layout = layout_of(arm.encoder(tokenizer.vocab_size), settings, tokenizer.special)
    corpus, *others = token_corpora(arm)
    second = TransliteratedView(others[0], signal.probability) if signal else None
    later = [(steps * settings.batch_size, each) for steps, each in settings.by_phase("temperature")]
    return PackedCorpus(corpus, layout, tokenizer.word_starts(), settings.temperature, second, later)


def tokenizer_quality(arm: ArmInputs) -> fertility.TokenizerQuality:
    """On the study's parallel sentences, or else on held-out text."""
    if arm.parallel:
        return fertility.measure(arm.tokenizer, arm.parallel.sentences)
    clean = cleaned_text(arm)
    lines = {code: clean.held_out_lines(code, _FERTILITY_LINES) for code in clean.languages}
    return fertility.measure(arm.tokenizer, lines)
