import dataclasses
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xlmindic.config.corpus import CorpusConfig, Source
from xlmindic.core.checksums import fingerprint
from xlmindic.core.done import Record
from xlmindic.core.errors import Damaged, XlmindicError
from xlmindic.core.files import as_json, as_path, write_bytes
from xlmindic.data.parallel import Parallel
from xlmindic.models.config import EncoderConfig

SIZES = {"vocab_size": 100, "embedding_size": 16, "hidden_size": 32, "layers": 2, "heads": 4, "ffn_size": 64}
# What commit 877c7c9 gives. Run folders are named by these, so never edit one.
RELEASED = {
    "09d255deab04a484": EncoderConfig("albert", output_embedding_size=16, **SIZES),
    "c3fc6e609f8d5338": EncoderConfig(
        "rembert", output_embedding_size=24, max_length=128, dropout=0.1, tied_decoder=False, **SIZES
    ),
    "66a8586cc28c586b": CorpusConfig(),
    "097b224382bf3930": CorpusConfig(sources=(Source(path="a/{language}.txt"),), max_mb={"hi": 1.5}),
    "f42ded7171daa690": Parallel({"hi": ["घर"], "en": ["house"]}),
    "f774821e711310d8": Parallel({"hi": ["घर"]}, 2),
}
VALUES = st.none() | st.integers() | st.text() | st.tuples(st.integers(), st.text())


@pytest.mark.parametrize("released", RELEASED)
def test_released_fingerprints_stay_and_every_field_counts(released):
    old = RELEASED[released]
    later = dataclasses.make_dataclass("Later", [("new_size", int, 3)], bases=(type(old),), frozen=True)
    named = [getattr(each, "identity", each) for each in (old, later(**vars(old)))]
    assert fingerprint(named[0]) == released != fingerprint(named[1])


@given(*[st.dictionaries(st.text(), VALUES, max_size=3)] * 2)
def test_a_fingerprint_follows_content_and_not_the_order_of_keys(one, other):
    assert fingerprint(dict(reversed(one.items()))) == fingerprint(as_json(one)) == fingerprint(one)
    assert (fingerprint(one) == fingerprint(other)) == (one == other)


@pytest.fixture(params=["local", "memory"])
def record(request, tmp_path, monkeypatch):
    monkeypatch.setattr("xlmindic.core.migrations.version_of", lambda kind: 2)
    folder = as_path(tmp_path if request.param == "local" else f"memory:/{tmp_path}")
    return Record(folder / "new/m.json", "corpus")


@given(VALUES, VALUES)
def test_it_is_done_for_its_own_inputs_alone(written, asked):
    record = Record(as_path("memory://done/m.json"), "corpus")
    record.undo()
    assert not record.is_done() and not record.is_done(inputs=None)
    record.write(inputs=written, size=3)
    assert record.is_done() and record.is_done(inputs=written)
    assert record.is_done(inputs=asked) == (asked == written)


def test_work_is_done_once_and_again_for_other_inputs(record):
    sizes = iter([3, 4])
    results = [record.once(lambda: {"size": next(sizes)}, inputs=inputs) for inputs in "aab"]
    assert [result["size"] for result in results] == [3, 3, 4]


def test_work_that_is_stopped_leaves_no_record(record):
    def work():
        raise KeyboardInterrupt

    record.write(inputs="a")
    with pytest.raises(KeyboardInterrupt):
        record.once(work, inputs="b")
    assert not record.is_done()


def test_a_later_release_or_another_kind_is_refused(record, monkeypatch):
    record.write(size=3)
    with pytest.raises(XlmindicError, match="does not describe"):
        Record(record.path, "model").read()
    monkeypatch.setattr("xlmindic.core.migrations.version_of", lambda kind: 3)
    assert record.read() == {"version": 2, "size": 3}
    monkeypatch.setattr("xlmindic.core.migrations.version_of", lambda kind: 1)
    with pytest.raises(XlmindicError, match="Upgrade"):
        record.read()


def test_a_later_release_with_another_checksum_is_never_done_over(record):
    record.write(size=3)
    record.path.write_text(later := record.path.read_text().replace('"version": 2', '"version": 3'))
    with pytest.raises(XlmindicError, match="newer release, or else is damaged"):
        record.once(dict, size=3)
    assert record.path.read_text() == later


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "is missing"),
        (b'{"a', "is damaged"),
        (b'"\xff"', "is damaged"),
        (b"[" * 100_000, "is damaged"),
        (b'{"format": "xlmindic.corpus", "version": ' + b"9" * 5000 + b"}", "is damaged"),
        (b'{"format": "xlmindic.corpus"}', "is damaged"),
        (b"[]", "does not describe"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_missing_or_damaged_record_is_named(record, content, message):
    if content:
        write_bytes(record.path, content)
    with pytest.raises(XlmindicError, match=f"m.json {message}"):
        record.read()


def damaged_versions(content):
    yield from (content[:length] for length in range(len(content)))
    for at, byte in enumerate(content):
        yield from (content[:at] + bytes([byte ^ 1 << bit]) + content[at + 1 :] for bit in range(8))


@settings(max_examples=6)
@given(st.dictionaries(st.text(max_size=4), VALUES | st.floats(allow_nan=False), max_size=2))
def test_no_flipped_bit_or_cut_changes_what_a_record_says(values):
    record = Record(as_path("memory://done/any.json"), "corpus")
    record.write(values=values)
    sound = record.read()
    for content in damaged_versions(record.path.read_bytes()):
        record.path.fs.pipe_file(record.path.path, content)
        try:
            assert record.read() == sound
        except XlmindicError as refusal:
            assert "damaged" in str(refusal)


def test_a_record_is_plain_json_and_may_be_spaced_anew_or_lack_a_checksum(record):
    record.write(size=3, name="घर")
    stored = json.loads(record.path.read_bytes())
    for keys in (list(stored), ["name", "size", "version", "format"]):
        write_bytes(record.path, json.dumps({key: stored[key] for key in keys}).encode() + b"\r\n")
        assert record.read() == {"version": 2, "size": 3, "name": "घर"}


def test_damaged_work_is_done_again_with_one_warning_unless_it_is_dear(record, capsys):
    record.write(size=3)
    write_bytes(record.path, record.path.read_bytes().replace(b'"size": 3', b'"size": 7'))
    with pytest.raises(Damaged, match=r"m\.json is damaged\. Mend it\."):
        dataclasses.replace(record, remedy="Mend it.", raise_if_corrupt=True).is_done()
    assert record.exists() and not record.is_done()
    assert record.once(lambda: {"size": 4})["size"] == 4
    assert capsys.readouterr().err.count("m.json is damaged") == 1


def test_a_record_vouches_for_its_files(record):
    record.write_with({"a": b"one", "in/b": b"two"}, size=3)
    assert record.is_whole(size=3) and not record.is_whole(size=4) and record.read_file("in/b") == b"two"
    write_bytes(record.path.parent / "in/b", b"tw")
    assert record.is_done() and record.is_whole("a") and not record.is_whole()
    with pytest.raises(Damaged, match="in/b is damaged"):
        record.read_file("in/b")
    (record.path.parent / "a").unlink()
    assert not record.is_whole("a")
    with pytest.raises(Damaged, match="lacks a"):
        record.read_file("a")
