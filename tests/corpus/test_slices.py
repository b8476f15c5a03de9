"""Whichever slices other jobs have filtered, and however many encode, the corpus is that of one reader."""

import gzip
import json
import shutil
from unittest import mock

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from xlmindic.config.corpus import CorpusConfig
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import as_path
from xlmindic.corpus import slices
from xlmindic.corpus.clean import clean_corpus, clean_language, filter_slice
from xlmindic.corpus.encode import encode_corpus, encode_partition, is_partition_encoded
from xlmindic.corpus.filters import Filters
from xlmindic.corpus.inputs import byte_limit, find_inputs
from xlmindic.corpus.language import LanguageCleaner, LanguageFiles


@pytest.fixture
def data(tmp_path, small_parts, documents, monkeypatch):
    """A long plain file, a compressed one, an empty one and short ones, which repeat one another."""
    monkeypatch.setattr(slices, "SMALLEST_BYTES", 9_000)
    monkeypatch.setattr("xlmindic.corpus.workers.usable_cores", lambda: 1)  # or each slice starts a pool
    lines = [json.dumps({"text": text}, ensure_ascii=False).encode() for text in documents("hi", 330)]
    lines[150] = lines[260] = b"{"
    parts = {"a.jsonl": lines[:200], "b.jsonl.gz": lines[180:280], "c.jsonl": [], "d.jsonl": lines[270:300]}
    (tmp_path / "corpus/hi").mkdir(parents=True)
    for name, own in (parts | {"e.jsonl": lines[300:] + lines[:20]}).items():
        content = b"\r\n".join(own)
        (tmp_path / "corpus/hi" / name).write_bytes(gzip.compress(content) if ".gz" in name else content)
    return tmp_path


class Split:
    def __init__(self, data, config=None):
        self.arguments = config or CorpusConfig(), ["hi"], str(data)
        self.inputs, self.folder = find_inputs(*self.arguments), as_path(data / "split")
        self.slices = slices.cut_slices(
            self.inputs.feeds["hi"], byte_limit(self.inputs.config.max_mb.get("hi"))
        )
        shutil.rmtree(self.folder, ignore_errors=True)

    def filter(self, chosen):
        for own in chosen:
            filter_slice("hi", own, self.inputs, self.folder)

    def finish(self):
        clean_language("hi", self.inputs, self.folder)
        return clean_corpus(*self.arguments, self.folder)


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(draw=st.data(), cap=st.sampled_from([None, 0.02, 0.055]))
def test_any_slices_filtered_ahead_give_the_same_files(data, contents, draw, cap):
    split = Split(data, CorpusConfig(max_mb={"hi": cap} if cap else {}))
    alone = clean_corpus(*split.arguments, data / f"alone-{cap}")
    split.filter(draw.draw(st.lists(st.sampled_from(split.slices), unique=True)))
    assert split.finish().counts == alone.counts
    assert contents(split.folder) == contents(data / f"alone-{cap}")


def test_repeats_are_found_across_slices_with_nothing_filtered_twice(data):
    split = Split(data)
    assert sum(own.file == 0 for own in split.slices) > 3
    split.filter(split.slices)
    with mock.patch.object(Filters, "_filter", side_effect=AssertionError):
        counts = split.finish().counts["hi"]
    assert (counts.kept, counts.dropped["duplicate"]) == (328, 20 + 10 + 20)
    assert [record.split(": ")[0].rpartition("/")[2] for record in counts.bad_records] == [
        "a.jsonl, line 151",
        "b.jsonl.gz, line 81",
    ]
    assert not (split.folder / "hi/slices").exists()


def test_a_cap_leaves_the_rest_uncut(data):
    assert Split(data, CorpusConfig(max_mb={"hi": 0.02})).slices[-1].stop < (0, 25_000)


@pytest.mark.parametrize("stop_at", [2, 5, 10])
def test_a_merge_that_is_cut_off_goes_on_inside_a_slice(data, contents, stop_at):
    split, store = Split(data), LanguageCleaner._store

    def store_some(cleaner, *part):
        if len(cleaner.checksums) == stop_at:
            raise KeyboardInterrupt
        store(cleaner, *part)

    split.filter(split.slices)
    with mock.patch.object(LanguageCleaner, "_store", store_some), pytest.raises(KeyboardInterrupt):
        split.finish()
    assert not LanguageFiles("hi", split.inputs, split.folder).is_clean()
    split.finish()
    clean_corpus(*split.arguments, data / "alone")
    assert contents(split.folder) == contents(data / "alone")


def test_damaged_slices_are_filtered_again(data, contents, capsys):
    split = Split(data)
    split.filter(split.slices)
    cut, flipped, gone, *_ = sorted((data / "split/hi/slices").glob("*.chunks"))
    cut.write_bytes(cut.read_bytes()[:-9])
    flipped.write_bytes(bytes([flipped.read_bytes()[0] ^ 1]) + flipped.read_bytes()[1:])
    gone.unlink()
    split.finish()
    assert capsys.readouterr().err.count("is damaged") == 3
    clean_corpus(*split.arguments, data / "alone")
    assert contents(split.folder) == contents(data / "alone")


def test_a_file_that_changes_under_a_job_leaves_no_slice(data):
    split = Split(data)
    with (data / "corpus/hi/a.jsonl").open("ab") as file:
        file.write(b"\n")
    with pytest.raises(XlmindicError, match="changed while the corpus was being made"):
        split.filter(split.slices[:1])
    assert not list(split.folder.rglob("*.json"))


def test_partitions_of_the_encoding_give_the_same_shards(data, tokenizer, contents):
    clean, shared = Split(data).finish(), as_path(data / "shared")
    encode_corpus(clean, tokenizer, data / "alone")
    for partition in (2, 0, 1):
        assert not is_partition_encoded(clean, tokenizer, shared, partition, 3)
        encode_partition(clean, tokenizer, shared, partition, 3)
        assert is_partition_encoded(clean, tokenizer, shared, partition, 3)
    with mock.patch.object(type(tokenizer), "encode_flat", side_effect=AssertionError):
        encode_corpus(clean, tokenizer, shared)
    assert contents(shared) == contents(data / "alone")
