import csv
import dataclasses

import pytest
import transformers
from typer.testing import CliRunner

from xlmindic.cli.main import app
from xlmindic.config.corpus import CorpusConfig, TokenizerConfig
from xlmindic.core.errors import XlmindicError
from xlmindic.corpus.clean import clean_corpus, tokenizer_sample
from xlmindic.data.parallel import read_parallel
from xlmindic.hub.tokenizers import load_tokenizer
from xlmindic.text.pipeline import Pipeline
from xlmindic.tokenizer import fertility
from xlmindic.tokenizer.fertility import measure
from xlmindic.tokenizer.train import train_tokenizer

PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "cat", "##s", "ka", "##la", "कल"]
SENTENCES = {"en": ["the cats", "the cat"], "hi": ["कल घर cats", "कल \u200b"]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wordpiece")
    vocabulary = {piece: number for number, piece in enumerate(PIECES)}
    transformers.BertTokenizer(vocab=vocabulary, do_lower_case=False).save_pretrained(folder)
    return str(folder)


def test_measures_worked_out_on_paper(folder):
    quality = measure(load_tokenizer(folder), SENTENCES)
    assert dataclasses.astuple(quality.languages["en"]) == (5 / 4, 1 / 4, 3 / 4, 0, 2.5, 1)
    # The unknown word is one piece, but it is not unbroken; the zero-width space is no word.
    assert dataclasses.astuple(quality.languages["hi"]) == (5 / 4, 1 / 4, 2 / 4, 1 / 5, 2.5, 1)
    assert quality.shared["en", "hi"] == quality.shared["hi", "en"] == 2 / 4


def test_without_english_or_without_tokens(folder):
    assert measure(load_tokenizer(folder), {"hi": ["कल"]}).languages["hi"].length_vs_english is None
    with pytest.raises(XlmindicError, match="'hi' give no tokens"):
        measure(load_tokenizer(folder), {"hi": ["\u200b"]})


def test_the_command_applies_a_scheme_and_writes_a_table(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pairs.tsv").write_text("English\tHindi\nthe\tकल\n")
    arguments = ["fertility", folder, "--data", "pairs.tsv", "--scheme", "iso15919", "--out", "."]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    assert ["hi", "2.00", "100.0%", "0.0%", "0.00%", "2.0", "2.00"] in map(
        str.split, result.stdout.splitlines()
    )
    with (tmp_path / "fertility.csv").open() as file:
        rows = list(csv.reader(file))
    assert [folder, "fertility", "hi", "", "2.0"] in rows and [folder, "shared", "en", "hi", "0.0"] in rows


@pytest.mark.slow
def test_sampling_a_small_language_more_often_gives_it_longer_pieces(real_data, tmp_path):
    caps = CorpusConfig(max_mb={"hi": 8, "bn": 8, "gu": 0.2})
    corpus = clean_corpus(caps, ["hi", "bn", "gu"], str(real_data), tmp_path / "corpus")
    gujarati, found = read_parallel("flores", ["gu", "hi"], None, str(real_data)).sentences["gu"], []
    for config in (TokenizerConfig(4000, temperature) for temperature in (1, 2)):
        tokenizer = train_tokenizer(
            tokenizer_sample(corpus, config), Pipeline(), config, tmp_path / "tokenizer"
        )
        found.append(fertility.measure(tokenizer, {"gu": gujarati}).languages["gu"].fertility)
    assert found[1] < found[0]
