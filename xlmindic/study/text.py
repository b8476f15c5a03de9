"""The corpus and tokenizer stages, and what they tell before any training."""

import itertools

from xlmindic.corpus.clean import CleanCorpus, clean_corpus
from xlmindic.corpus.encode import encode_corpus
from xlmindic.corpus.sample import tokenizer_sample
from xlmindic.corpus.shards import MANIFEST
from xlmindic.study.inputs import ArmInputs, sources_record
from xlmindic.study.locks import locked
from xlmindic.study.stored import load_tokenizer
from xlmindic.tokenizer import fertility
from xlmindic.tokenizer.train import train_tokenizer

_FERTILITY_LINES = 2000


def build_corpus(arm: ArmInputs) -> None:
    config, folder, languages = arm.config, arm.corpus_folder, list(arm.sources)
    if not (folder / MANIFEST).exists():
        with locked(arm.run.lock(folder.name), "the corpus", wait=True):
            clean_corpus(config.corpus, languages, config.data, folder)
    sources_record(arm.run, config.corpus, languages, config.data).write(sources=arm.sources)


def build_shards(arm: ArmInputs) -> None:
    clean, folder, settings = CleanCorpus.open(arm.corpus_folder), arm.tokenizer_folder, arm.config.tokenizer
    with locked(arm.run.lock(folder.name), "the tokenizer", wait=True):
        if not (folder / MANIFEST).exists():
            if arm.start:
                arm.start.tokenizer.save(folder)
            else:
                train_tokenizer(tokenizer_sample(clean, settings), arm.pipeline, settings, folder)
        if not (arm.shards_folder / MANIFEST).exists():
            encode_corpus(clean, load_tokenizer(folder), arm.shards_folder)
    folders = {"corpus": arm.corpus_folder, "tokenizer": folder, "shards": arm.shards_folder}
    arm.run.arm(arm.name).write(**{kind: f"{path.parent.name}/{path.name}" for kind, path in folders.items()})


def tokenizer_quality(arm: ArmInputs) -> fertility.TokenizerQuality:
    """On the study's parallel sentences, or else on held-out text."""
    tokenizer = load_tokenizer(arm.tokenizer_folder)
    if arm.parallel:
        return fertility.measure(tokenizer, arm.parallel.sentences)
    clean = CleanCorpus.open(arm.corpus_folder)
    lines = {
        code: (
            line for text in clean.documents(code, "held_out") for line in text.splitlines() if line.strip()
        )
        for code in clean.languages
    }
    return fertility.measure(
        tokenizer, {code: list(itertools.islice(each, _FERTILITY_LINES)) for code, each in lines.items()}
    )
