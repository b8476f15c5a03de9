import bz2
import functools
import gzip
import html
import json
from pathlib import Path

import fsspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xlmindic.config.corpus import CorpusConfig
from xlmindic.config.schema import build
from xlmindic.core.checksums import fingerprint
from xlmindic.core.errors import XlmindicError
from xlmindic.core.migrations import is_misread_corpus
from xlmindic.corpus import documents
from xlmindic.corpus.clean import check_sources, clean_corpus
from xlmindic.corpus.documents import Position, parse_documents, read_chunks
from xlmindic.corpus.sources import find_files

INPUTS = Path(__file__).with_name("inputs")
LEIPZIG, WIKI = ((INPUTS / name).read_bytes() for name in ("hi-sentences.txt", "wiki_00"))
SENTENCES = sorted(["आज मौसम साफ़ है।", "नदी में पानी कम है।", "बाज़ार कल खुलेगा।"])
TITLES = ("Alpha", "Beta", "Gamma")
ARTICLES = [f"{title} is a small town by a river." for title in TITLES]
TABLES = {
    "words.txt": "1\tमौसम\t2\n2\tपानी\t1\n",
    "sources.txt": "1\thttps://example.org/मौसम\t2020-01-01\n",
    "inv_so.txt": "1\t1\n1\t2\n",
    "co_s.txt": "1\t2\t3\t4.5\n",
    "import.sql": "CREATE TABLE words;",
}


def as_json(text, title="Alpha"):
    return json.dumps({"id": "1", "revid": "7", "url": "?curid=1", "title": title, "text": text}) + "\n"


@pytest.fixture
def cleaned(tmp_path):
    """Saves the files under corpus/, and cleans that as a data folder or, given its keys, as a source."""

    def run(files, code, source=None, **settings):
        for name, content in files.items():
            (path := tmp_path / "corpus" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        if source is not None:
            settings["sources"] = {"path": str(tmp_path / "corpus"), **source}
        data = str(tmp_path) if source is None else None
        corpus = clean_corpus(build(CorpusConfig, settings), [code], data, tmp_path / "clean")
        dropped = {reason: count for reason, count in corpus.counts[code].dropped.items() if count}
        return sorted(text for text, _ in corpus.read(code)), dropped

    return run


@pytest.mark.parametrize("source", [None, {}])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("hi.txt", LEIPZIG),
        ("hi-sentences.txt", LEIPZIG),
        ("Hindi.tsv", b"\xef\xbb\xbf" + LEIPZIG.replace(b"\n", b"\r\n\r\n")),
        ("hin_news_2020_10K-sentences.txt", LEIPZIG),
        ("hin-in_web_2015_1M/hin-in_web_2015_1M-sentences.txt.gz", gzip.compress(LEIPZIG)),
        ("hi/sentences.txt", LEIPZIG),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_leipzig_sentences_lose_their_ids(cleaned, capsys, name, content, source):
    prefix, is_download, _ = name.partition("sentences")
    tables = {prefix + kind: table for kind, table in TABLES.items() if is_download}
    assert cleaned({name: content, **tables}, "hi", source) == (SENTENCES, {"duplicate": 1})
    said = capsys.readouterr().err
    assert f"{name} as Leipzig sentences" in said and "warning" not in said


@pytest.mark.parametrize("source", [None, {}])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("en/wiki_00", WIKI),
        ("en.txt", b"\xef\xbb\xbf" + WIKI.replace(b"\n", b"\r\n")),
        ("enwiki-20240101/AS/wiki_07.bz2", bz2.compress(WIKI)),
        ("English.xml", "".join(f'<doc id="1" title="x">\n{text}\n\n</doc>\n' for text in ARTICLES)),
        ("en/AA/wiki_00", "".join(map(as_json, ARTICLES))),
        ("en.txt", "".join(as_json(f"{a}\n\n{b}\n", a) for a, b in zip(TITLES, ARTICLES, strict=True))),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_wikiextractor_articles_lose_their_markup(cleaned, capsys, name, content, source):
    assert cleaned({name: content}, "en", source) == (ARTICLES, {})
    said = capsys.readouterr().err
    assert f"{name} as WikiExtractor articles" in said and "warning" not in said


@pytest.mark.parametrize("name", ["en/wiki_00", "en.jsonl"])
def test_entities_leftover_tags_and_redirects(cleaned, name):
    pages = {
        "AT&amp;T": 'AT&amp;T&lt;templatestyles src="a.css" /&gt; has 1 &lt; 2, &amp;lt; and a&copy=3.',
        '"Weird" Al': 'He &lt;a href="x%20y"&gt;sings&lt;/a&gt;.&lt;br&gt;<b>Well</b>.__NOTOC__',
        "A redirect": "",
    }
    content = "".join(
        as_json(text, title)
        if "json" in name
        else f'<doc id="1" title="{title}">\n{title}\n\n{text}\n</doc>\n'
        for title, text in pages.items()
    )
    texts = ["AT&T has 1 < 2, &lt; and a&copy=3.", "He sings.\nWell."]
    assert cleaned({name: content}, "en") == (texts, {"empty": 1})


@given(st.lists(st.lists(st.text('कख a<>&"', max_size=60).map("ख{}ख".format), min_size=1), min_size=1))
def test_articles_come_back_whole_from_any_chunks(articles):
    texts = ["\n\n".join(lines) for lines in articles]
    content = "".join(f'<doc id="1" title="T">\nT\n\n{html.escape(text)}\n</doc>\n' for text in texts)
    fsspec.filesystem("memory").pipe("/articles/wiki_00", content.encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(documents, "CHUNK_BYTES", 70)
        chunks = list(read_chunks(find_files("memory://articles"), "wikiextractor", "text", Position()))
    assert [text for chunk in chunks for text in parse_documents(chunk)] == texts


@pytest.mark.parametrize(
    ("content", "code", "texts", "fault"),
    [
        (b"id\tsentence\n" + LEIPZIG, "hi", SENTENCES, "line 1: this is not id<TAB>sentence"),
        (WIKI + b'\n<doc id="4">\nCut sh', "en", ARTICLES, "line 17: this <doc> has no </doc>"),
        (WIKI.replace(b"</doc>", b"</doc>\n\nstray", 1), "en", ARTICLES, "line 7: this is outside any <doc>"),
    ],
    ids=["header", "cut", "stray"],
)
def test_what_does_not_fit_the_format_is_counted_and_located(cleaned, capsys, content, code, texts, fault):
    kept, dropped = cleaned({f"{code}.txt": content}, code)
    assert (kept, dropped["bad_record"]) == (texts, 1) and fault in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "source", "doubt"),
    [
        (LEIPZIG, {"format": "lines"}, "Leipzig"),
        (WIKI, {"format": "blocks"}, "WikiExtractor"),
        (b"a\nb\nc\nd\ne\n" + LEIPZIG, {}, "Leipzig"),
        (b"a\nb\nc\nd\ne\n" + WIKI, {}, "WikiExtractor"),
        (LEIPZIG.replace(b"\t", b","), {}, "numbered lines"),
        (b'{"text": "a"}\n{"text": "b"}\n', {}, "JSON Lines"),
        (b"1947 was a year.\nSo was 1948.\n2\tof them", {}, None),
    ],
    ids=range(7),
)
def test_plain_text_that_looks_like_more_is_warned_of(cleaned, capsys, content, source, doubt):
    kept, _ = cleaned({"hi.txt": content}, "hi", source, filter_script=False)
    said = capsys.readouterr().err
    assert content.decode().splitlines()[0] in "\n".join(kept).splitlines()
    assert f"it looks like {doubt}" in said if doubt else "warning" not in said


def test_files_that_no_language_reads_are_named(cleaned, capsys, tmp_path):
    files = {
        "hi/a.txt": "घर\nजल",
        "hi/README.md": "नहीं",
        "hi/new.txt": "नया",
        "AA/wiki_00": WIKI,
        "ta.txt": "",
    }
    assert cleaned(files, "hi") == (["घर", "जल"], {})
    check_sources(CorpusConfig(), ["hi"], str(tmp_path))
    said = capsys.readouterr().err
    assert "passing over" in said and "README.md" in said and "AA/wiki_00 and 1 more" in said


def test_leipzigs_tables_alone_are_refused(cleaned):
    with pytest.raises(XlmindicError, match=r"Name the -sentences\.txt"):
        cleaned({"hin_news_2020_10K-words.txt": TABLES["words.txt"]}, "hi", {})


@pytest.mark.parametrize("value", ["[" * 900 + "]" * 900, "[" * 100_000, "9" * 400, "9" * 5000], ids=range(4))
def test_deep_json_and_long_numbers_are_bad_records(cleaned, capsys, value):
    content = f'{{"text": "घर", "id": {"9" * 400}}}\n{{"text": "जल"}}\n{{"text": {value}}}'
    assert cleaned({"hi.jsonl": content}, "hi") == (["घर", "जल"], {"bad_record": 1})
    assert max(map(len, capsys.readouterr().err.splitlines())) < 700


def test_a_corpus_that_the_first_release_misread_is_known(tmp_path):
    """The fingerprint is the one that the first release gave this file."""
    (tmp_path / "corpus").mkdir()
    check = functools.partial(check_sources, CorpusConfig(), ["hi"], str(tmp_path))
    (tmp_path / "corpus/hi.txt").write_text("घर\nजल\n")
    plain, todays = check(normaliser=1), check()
    assert fingerprint(plain) == "94a3b788c51e4451" and not is_misread_corpus(plain, plain)
    (tmp_path / "corpus/hi.txt").write_bytes(LEIPZIG)
    assert is_misread_corpus(plain, check(normaliser=1)) and not is_misread_corpus(todays, check())
