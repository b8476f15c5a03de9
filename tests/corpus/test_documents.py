import bz2
import gzip
import http.server
import itertools
import json
import lzma
import os
import shutil
import threading

import fsspec
import pyarrow
import pyarrow.parquet
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from xlmindic.config.corpus import Source
from xlmindic.core.errors import XlmindicError
from xlmindic.core.languages import find_language
from xlmindic.corpus import documents
from xlmindic.corpus.documents import BadRecord, Position, parse_documents, read_chunks
from xlmindic.corpus.sources import find_files, identify, source_files

DOCUMENTS = [f"भारत एक देश है {number}" for number in range(200)]
LINES = "".join(f"{text}\n" for text in DOCUMENTS).encode()
JSONL = "".join(json.dumps({"id": 1, "text": text}) + "\n" for text in DOCUMENTS).encode()
COMPRESS = {
    "": bytes,
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": zstandard.compress,
}
HINDI = find_language("hi")


def parquet(texts, column="text"):
    sink = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(
        pyarrow.table({"id": range(len(texts)), column: texts}), sink, row_group_size=70
    )
    return sink.getvalue().to_pybytes()


def parse(found):
    return [record for chunk in found for record in parse_documents(chunk)]


def read(path, format=None, field="text"):
    return parse(read_chunks(find_files(str(path)), format, field, Position()))


@pytest.fixture(autouse=True, scope="module")
def small_chunks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(documents, "CHUNK_BYTES", 500)
        patch.setattr(documents, "RETRY_SECONDS", (0, 0))
        yield


@pytest.mark.parametrize(
    ("suffix", "compression"), [*itertools.product([".txt", ".JSONL"], COMPRESS), (".parquet", "")]
)
def test_every_format_reads_alike_and_resumes_after_any_chunk(tmp_path, suffix, compression):
    content = {".txt": LINES, ".JSONL": JSONL, ".parquet": parquet(DOCUMENTS)}[suffix]
    for name in "ab":
        (tmp_path / f"{name}{suffix}{compression}").write_bytes(COMPRESS[compression](content))
    files = find_files(str(tmp_path))
    found = list(read_chunks(files, None, "text", Position()))
    assert parse(found) == DOCUMENTS * 2 and len(found) > 6
    for index in range(0, len(found), 3):
        assert parse(read_chunks(files, None, "text", found[index].end)) == parse(found[index + 1 :])


@pytest.mark.parametrize("compression", [".gz", ".bz2", ".xz", ".zst"])
def test_joined_archives_are_read_whole_and_cut_ones_are_refused(tmp_path, compression):
    path, content = tmp_path / f"hi.txt{compression}", COMPRESS[compression](LINES)
    path.write_bytes(content * 2)
    assert read(path) == DOCUMENTS * 2
    path.write_bytes(content[:-20])
    with pytest.raises(XlmindicError, match="cut short"):
        read(path)


@pytest.mark.parametrize(
    "save",
    [
        lambda content: b"\xef\xbb\xbf" + content,
        lambda content: content.replace(b"\n", b"\r\n"),
        lambda content: content.replace(b"\n", b"\r"),
        lambda content: b"\n" + content.replace(b"\n", b"\n \t\n\n"),
        bytes.rstrip,
    ],
)
def test_files_as_people_save_them(tmp_path, save):
    for name, content in {"hi.txt": LINES, "hi.jsonl": JSONL}.items():
        (tmp_path / name).write_bytes(save(content))
        assert read(tmp_path / name) == DOCUMENTS


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32"])
def test_other_encodings_are_refused(tmp_path, encoding):
    (tmp_path / "hi.txt").write_text("\n".join(DOCUMENTS), encoding)
    with pytest.raises(XlmindicError, match="Save it as UTF-8"):
        read(tmp_path / "hi.txt")


@given(st.lists(st.lists(st.text("कख a\u2028\x85", max_size=90).map("x{}".format), min_size=1), min_size=1))
def test_blocks_are_never_cut(blocks):
    texts = ["\n".join(lines) for lines in blocks]
    fsspec.filesystem("memory").pipe("/blocks/hi.txt", "\n\n".join(texts).encode())
    assert read("memory://blocks/hi.txt", "blocks") == texts


def test_bad_records_are_located(tmp_path):
    bad = [b"{", b"[1]", b'{"Text": "x"}', b'{"text": null}', b'{"text": "\xff"}', b'{"text": "\\ud800"}']
    (tmp_path / "hi.jsonl").write_bytes(JSONL + b"\n" + b"\n".join(bad))
    records = read(tmp_path / "hi.jsonl")
    assert records[:200] == DOCUMENTS
    assert [str(record).partition(": ")[0] for record in records[200:]] == [
        f"{tmp_path}/hi.jsonl, line {n}" for n in range(202, 208)
    ]
    assert "Did you mean 'Text'" in records[202].fault


def test_parquet_nulls_and_missing_columns(tmp_path):
    path = tmp_path / "hi.parquet"
    path.write_bytes(parquet([*DOCUMENTS, None], "content"))
    assert read(path, field="content")[-1] == BadRecord(
        str(path), "row", 201, "'content' holds null, not text."
    )
    with pytest.raises(XlmindicError, match=r"no column 'text'.*content"):
        read(path)


def test_an_unknown_format_and_an_endless_document_are_refused(tmp_path, monkeypatch):
    (tmp_path / "hi.csv").write_bytes(LINES)
    with pytest.raises(XlmindicError, match="set the source's format"):
        read(tmp_path / "hi.csv")
    monkeypatch.setattr(documents, "MAX_DOCUMENT_BYTES", 1000)
    with pytest.raises(XlmindicError, match="has a document of over"):
        read(tmp_path / "hi.csv", "blocks")


@pytest.fixture
def server():
    """Serves JSONL, and hangs up after `server.cuts.pop()` bytes while there are cuts left."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            self.send_header("Content-Length", str(len(JSONL)))
            self.end_headers()

        def do_GET(self):
            start = int(self.headers.get("Range", "bytes=0-")[6:].partition("-")[0])
            self.send_response(206)
            self.send_header("Content-Length", str(len(JSONL) - start))
            self.send_header("Content-Range", f"bytes {start}-{len(JSONL) - 1}/{len(JSONL)}")
            self.end_headers()
            self.wfile.write(JSONL[start : self.server.cuts.pop() if self.server.cuts else None])

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.cuts, running.url = [], f"http://127.0.0.1:{running.server_port}/hi.jsonl"
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        yield running
        running.shutdown()


def test_a_dropped_connection_loses_and_repeats_nothing(server):
    files = find_files(server.url)
    server.cuts = [9000, 3000]
    assert parse(read_chunks(files, None, "text", Position())) == DOCUMENTS
    assert not server.cuts
    server.cuts = [100] * 20
    with pytest.raises(XlmindicError, match="a rerun resumes"):
        list(read_chunks(files, None, "text", Position()))


def test_placeholders_folders_and_globs(tmp_path):
    folder = tmp_path / "hin_Deva"
    (folder / "more").mkdir(parents=True)
    for name in ("b.txt", "a.txt", "more/c.txt", ".DS_Store", "_SUCCESS"):
        (folder / name).write_text(name)
    (folder / "d.txt").symlink_to(folder / "more/c.txt")
    files = source_files(Source(path=f"{tmp_path}/{{iso3}}_{{script}}"), HINDI, None)
    assert [(file.name, file.size) for file in files] == [
        ("a.txt", 5),
        ("b.txt", 5),
        ("d.txt", 10),
        ("c.txt", 10),
    ]
    assert read(folder / "[ab].txt") == ["a.txt", "b.txt"]
    with pytest.raises(XlmindicError, match="Did you mean 'language'"):
        source_files(Source(path="{lang}.txt"), HINDI, None)
    with pytest.raises(XlmindicError, match=r"no file matches .*/hi\.txt"):
        source_files(Source(path=f"{tmp_path}/{{language}}.txt"), HINDI, None)


def test_the_data_folder_takes_any_name_of_a_language(tmp_path):
    folder = tmp_path / "my data [1]" / "corpus"
    folder.mkdir(parents=True)
    for name in ("hi.txt", "hin_Deva.jsonl.gz", "Hindi.part2.txt", "hi_Latn.txt", "mr.txt", "README.md"):
        (folder / name).write_text("x")
    files = source_files(Source(hub="some/set"), HINDI, str(folder.parent))
    assert [file.name for file in files] == ["Hindi.part2.txt", "hi.txt", "hin_Deva.jsonl.gz"]
    with pytest.raises(XlmindicError, match="no text in Tamil"):
        source_files(Source(hub="some/set"), find_language("ta"), str(folder.parent))


def test_a_data_set_laid_out_like_fineweb(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    folder = tmp_path / "set"
    for split, texts in {"train": DOCUMENTS, "test": ["not this"]}.items():
        (folder / "data/hin_Deva" / split).mkdir(parents=True)
        (folder / "data/hin_Deva" / split / "000_00000.parquet").write_bytes(parquet(texts))
    splits = [{"split": split, "path": f"data/hin_Deva/{split}/*"} for split in ("train", "test")]
    card = json.dumps([{"config_name": "hin_Deva", "data_files": splits}])
    (folder / "README.md").write_text(f"---\nconfigs: {card}\n---\n")
    source = Source(hub=str(folder), subset="{iso3}_{script}")
    assert parse(read_chunks(source_files(source, HINDI, None), None, "text", Position())) == DOCUMENTS
    with pytest.raises(XlmindicError, match="has no subset ben_Beng"):
        source_files(source, find_language("bn"), None)
    with pytest.raises(XlmindicError, match="no split 'dev'"):
        source_files(Source(hub=str(folder), subset="hin_Deva", split="dev"), HINDI, None)


def test_identity_survives_a_copy_but_not_an_edit(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/hi.txt").write_bytes(LINES * 50)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    os.utime(tmp_path / "b/hi.txt", (0, 0))
    before = identify(find_files(f"{tmp_path}/a"))
    assert identify(find_files(f"{tmp_path}/b")) == before
    (tmp_path / "b/hi.txt").write_bytes(LINES * 25 + LINES.replace(b"7", b"8") + LINES * 24)
    assert identify(find_files(f"{tmp_path}/b")) != before
