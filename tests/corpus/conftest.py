import json
import random

import pytest

from tests.tiny import once
from xlmindic.config.corpus import CorpusConfig, TokenizerConfig
from xlmindic.config.schema import build
from xlmindic.corpus import language
from xlmindic.corpus.clean import clean_corpus
from xlmindic.text.pipeline import Pipeline
from xlmindic.tokenizer.train import train_tokenizer

FIRST_LETTER = {"hi": 0x915, "bn": 0x995}


def _documents(code, count, seed=0):
    chance, first = random.Random(seed), FIRST_LETTER[code]
    syllables = [chr(first + letter) + chr(first + sign) for letter in range(15) for sign in (41, 42, 44)]
    words = ["".join(chance.choices(syllables, k=chance.randint(1, 3))) for _ in range(300)]
    return ["\n".join(" ".join(chance.choices(words, k=6)) for _ in range(3)) for _ in range(count)]


@pytest.fixture(scope="session")
def documents():
    """Distinct three-line documents of made-up words, in `hi` or `bn`."""
    return _documents


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr("xlmindic.corpus.documents.CHUNK_BYTES", 2_000)
    monkeypatch.setattr(language, "PART_BYTES", 6_000)
    monkeypatch.setattr(language, "SECONDS_BETWEEN_SAVES", 0)


@pytest.fixture
def clean(tmp_path, small_parts):
    """Save each language's documents (bytes stand for a raw line) in a data folder, and clean it."""

    def run(texts, out="clean", workers=None, **settings):
        (tmp_path / "corpus").mkdir(exist_ok=True)
        for code, own in texts.items():
            lines = [text if isinstance(text, bytes) else json.dumps({"text": text}).encode() for text in own]
            (tmp_path / "corpus" / f"{code}.jsonl").write_bytes(b"\n".join(lines))
        folder = out if "://" in out else tmp_path / out
        return clean_corpus(build(CorpusConfig, settings), list(texts), str(tmp_path), folder, workers)

    return run


@pytest.fixture(scope="session")
def tokenizer(tmp_path_factory):
    lines = _documents("hi", 100) + _documents("bn", 100)
    config = TokenizerConfig(vocab_size=100)
    return train_tokenizer(once(lines), Pipeline(["iso15919"]), config, tmp_path_factory.mktemp("tokenizer"))


@pytest.fixture(scope="session")
def contents():
    """Every finished file under a folder. A state file's note of progress depends on buffering."""
    return lambda folder: {
        str(path.relative_to(folder)): path.read_bytes()
        for path in folder.rglob("[!.]*")
        if path.is_file() and path.name != "state.json"
    }
