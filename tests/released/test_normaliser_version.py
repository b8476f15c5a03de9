"""What was made behind the first normaliser keeps it."""

import json

import pytest
import transformers

import xlmindic
from xlmindic.corpus.clean import CleanCorpus
from xlmindic.store.folder import RunFolder
from xlmindic.store.models import resolve_tokenizer

JOINED, EYELASH, REPH = "दर्\u200dया", "दऱ्या", "दर्या"


@pytest.mark.parametrize("record", ["kept", "damaged"])
def test_new_text_and_new_arms_in_a_released_folder(released_run, record):
    if record == "damaged":
        (released_run / "run.json").write_text("{")
    with (released_run.parent / "data/corpus/hi.txt").open("a", encoding="utf-8") as file:
        file.write(f"{JOINED} नदी\n")
    added = ["arms.typed.scheme=natural", 'arms.front={scheme="iso15919", model.start_from="encoder"}']
    added.append(
        "arms.typed.tokenizer.temperature=1"
    )  # no line is repeated, so it is trained as it would have been
    for out, word, version in (("run", REPH, 1), ("new", EYELASH, 2)):
        for arm in ("typed", "front") if record == "kept" else ("typed",):
            xlmindic.run_study("study.toml", out, overrides=added, until="tokenizer", arm=arm)
            assert resolve_tokenizer(f"{out}/{arm}").pipeline.normaliser == version
        run = RunFolder(out)
        corpus = CleanCorpus.open(run.path / run.arm("typed").read()["corpus"])
        assert f"{word} नदी" in [text for text, _ in corpus.read("hi")]
        assert run.normaliser() == corpus.normaliser == version


def test_its_tokenizers_and_exports(released_run):
    again = xlmindic.export("run/uniscript", "again")
    assert json.loads((again / "xlmindic.json").read_text())["pipeline"]["normaliser"] == 1
    stock = transformers.AutoTokenizer.from_pretrained(again)
    assert stock(JOINED).input_ids == stock(REPH).input_ids
    assert stock.backend_tokenizer.normalizer.normalize_str(JOINED).endswith("daryā")
    assert resolve_tokenizer("run/uniscript").pipeline(JOINED) == "daryā"
