import hashlib
import importlib.metadata
import itertools
import json
import pickle
import subprocess
import sys
import unicodedata

import pytest
from fontTools.unicodedata import script

from tests.text.hard_text import hard_words
from xlmindic import XlmindicError, transliterate, transliterate_stream
from xlmindic.text import steps
from xlmindic.text.builtin import _file
from xlmindic.text.normaliser import NORMALISER_VERSIONS, normalise
from xlmindic.text.pipeline import Pipeline
from xlmindic.text.schemes import TABLES
from xlmindic.text.scripts import dominant_script, is_written_in

# A released version's output never changes. If one of these fails, add a version; do not edit the digest.
RELEASED = {
    ("normaliser", 1): "9c23d52a4cf95310",
    ("iso15919", 1): "284d2825ebae6a87",
    ("iso9", 1): "60b6abedd048b3df",
    ("iso843", 1): "14082dde34c2e4bb",
    ("iso11940", 1): "c003b76800fffa35",
    ("devanagari", 1): "67c0b24654030ab8",
    ("cipher", 1): "cc41833d01226242",
    ("normaliser", 2): "69ef3e055f6b7ec2",
    ("arabic", 1): "436667ad64f46657",
    ("abjad", 1): "e6d05ac5930b0c99",
    ("natural", 1): "930587a293d7d56d",
    ("ascii", 1): "7d82a182a4a70a81",
    ("turkic", 1): "24adfdbe77b56e1b",
    ("arabic", 2): "9c25c14d72f9c8e2",
    ("abjad", 2): "967a953b682c97ac",
    ("ascii", 2): "33e39175edc4d79f",
    ("turkic", 2): "ca1e4c448989df20",
    ("olchiki", 1): "6c08f4a695bef5a2",
    ("meetei", 1): "269c067ea02975ab",
    ("nagari", 1): "5acf92414f39e03a",
}
FIRST_RELEASE = ("iso15919", "iso9", "iso843", "iso11940", "devanagari", "cipher")
BLOCKS = [(0x370, 0x530), (0x780, 0x7C0), *((at, at + 128) for at in range(0x900, 0xE80, 128))]
RARE_BLOCKS = [
    (0x1CD0, 0x1D00),
    (0x1F00, 0x2000),
    (0xA8E0, 0xA900),
    (0x111E0, 0x11200),
    (0x11B00, 0x11B10),
    (0x11FC0, 0x12000),
]
FRAMES = [
    "{}{}",
    "{}\u200d{}",
    "{}़{}",
    "{}्{}",
    "{}്{}",
    "ੱ{}{}",
    "އް{}{}",
    "ஃ{}{}",
    "୍{}{}",
    "{}{}\u200d",
    "{}{}़",
]


def pinned_text():
    """Every pair of characters of each block, in every frame that a rule looks at."""
    for first, end in BLOCKS:
        pairs = list(itertools.product(map(chr, range(first, end)), repeat=2))
        for frame in FRAMES if first >= 0x780 else FRAMES[:1]:
            yield " ".join(itertools.starmap(frame.format, pairs))
    yield " ".join(chr(code) for first, end in RARE_BLOCKS for code in range(first, end))


def digests():
    texts, found = list(pinned_text()), {}
    versions = [(name, version) for name in TABLES for version in TABLES[name]]
    for name, version in [*(("normaliser", each) for each in NORMALISER_VERSIONS), *versions]:
        schemes = [{"name": name, "version": version}] if name in TABLES else []
        pipeline = Pipeline.from_record(
            {"version": 1, "normaliser": 1 if schemes else version, "schemes": schemes}
        )
        if schemes and name not in FIRST_RELEASE:  # every key, and every rule in its own context
            keys = sorted({key for table in pipeline.schemes[0].tables for key, _ in table.entries()})
            output = pipeline(" ".join([*keys, *hard_words(f"{name}@{version}", 20_000)]))
        else:
            output = "".join(map(pipeline, texts))
        found[name, version] = hashlib.sha256(output.encode()).hexdigest()[:16]
    return found


def test_released_versions_never_change():
    assert digests() == RELEASED


@pytest.mark.parametrize(
    ("scheme", "text", "expected"),
    [
        ("iso9", "Щука Україна объём Қазақстан", "Ŝuka Ukraïna obʺëm Ķazaķstan"),
        (
            "iso843",
            "θεός Θεός ΘΕΟΣ ΨΥΧΗ αυτού άυλος προϋπόθεση",
            "theós Theós THEOS PSYCHĪ autoú áylos proÿpóthesī",
        ),
        ("iso11940", "มา เมา", "mā emā"),
        ("devanagari", "ভারত கொடு ਪੱਕਾ അവൻ চাঁদ ਸ਼ਹਿਰ ১ සිංහල", "भारत कॊटु पक्का अवन् चाँद शहिर १ सिंहल"),
        (["iso15919", "iso9"], "भारत Щука θ", "bhārata Ŝuka θ"),
        ("ISO 15919", "भारत", "bhārata"),
        ("icu", "भारत ভারত\nසිංහල", "bhārata bhārata\nසිංහල"),
        (["aksharamukha", "iso9"], "भारत। ভারত, ﬁ\nසිංහල Щ ދިވެހި", "bhārata. bhārata, fi\nsiṁhala Ŝ divehi"),
    ],
)
def test_examples(scheme, text, expected):
    if scheme == "icu":
        pytest.importorskip("icu")
    assert transliterate(text, scheme) == "".join(transliterate_stream(text, scheme)) == expected


@pytest.mark.parametrize(
    ("scheme", "scripts", "codes"),
    [
        ("iso9", {"Cyrl"}, range(0x400, 0x530)),
        ("iso843", {"Grek", "Copt"}, [*range(0x370, 0x400), *range(0x1F00, 0x2000)]),
        ("iso11940", {"Thai"}, range(0xE00, 0xE80)),
        (
            "devanagari",
            {"Beng", "Guru", "Gujr", "Orya", "Taml", "Telu", "Knda", "Mlym", "Sinh"},
            range(0x980, 0xE00),
        ),
    ],
)
def test_whole_blocks_are_covered(scheme, scripts, codes):
    text = " ".join(chr(code) for code in codes if unicodedata.category(chr(code)) != "Cn")
    assert not scripts & set(map(script, transliterate(text, scheme)))


def test_iso9_keeps_letters_apart():
    letters = [chr(code) for code in range(0x400, 0x530) if chr(code).islower()]
    assert len(set(transliterate(" ".join(letters), "iso9").split())) == len(letters)


def test_devanagari_keeps_the_sound():
    text = "বাংলা সময় ਮੱਖੀ ਇੱਜ਼ਤ ਕੁੜੀ ગુજરાત ରାଜ୍ୟ தமிழ் ஃபேன் తెలుగు ಬೆಂಗಳೂರು കോട്ട കടൽ ලංකාව"
    assert transliterate(transliterate(text, "devanagari")) == transliterate(text)


def test_cipher_moves_each_scripts_letters_to_an_alphabet_of_its_own():
    alphabets = []
    for text in ["भारत कृष्ण सइ। १", "ভারত কৃষ্ণ বই। ১", "ਪੱਕਾ", "അവന് ഭാരതം", "ދިވެހި"]:
        pairs = set(zip(transliterate(text), transliterate(text, "cipher"), strict=True))
        assert len(pairs) == len(dict(pairs)) == len({moved for _, moved in pairs})
        assert all(script(moved) == "Yiii" or moved == plain in " :.1" for plain, moved in pairs)
        alphabets += [moved for plain, moved in pairs if moved != plain]
    assert len(alphabets) == len(set(alphabets))


def test_the_normaliser_keeps_the_script_and_the_spaces():
    assert normalise("ಆನ್\u200cಲೈನ್\t\xa0കടല്\u200d\r\nمی\u200cروم e\u0301") == "ಆನ್ಲೈನ್\t\xa0കടൽ\r\nمی\u200cروم é"


TABLE = """
[letters]
"дж" = "j"
"д" = "d"
"\u095b" = "z"
[letters.vowels]
"а" = "a"
"е" = "ye"
[[rules]]
match = "е"
preceded_by = ["д ж"]
to = "e"
[[rules]]
match = "<vowels>"
followed_by = ["<vowels>"]
to = "{}-"
"""


def test_a_users_table_travels_in_the_record(table_file, tmp_path):
    pipeline = Pipeline([table_file("\ufeff" + TABLE.replace("\n", "\r\n")), "iso15919"])
    record = json.loads(json.dumps(pipeline.record()))
    (tmp_path / "mine.toml").unlink()
    for copy in (pipeline, Pipeline.from_record(record), pickle.loads(pickle.dumps(pipeline))):
        assert copy("джае де ж ज़ क") == "ja-ye de ж z ka"


def test_an_edited_table_is_a_new_version(table_file):
    seen = set()
    for output in "xy":
        path = table_file(f'[letters]\n"д" = "{output}"')
        assert transliterate("д", path) == output
        seen.add(Pipeline([path]).schemes[0].version)
    assert len(seen) == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("д\td", "not TOML.*line 1"),
        ("", "no entries"),
        ('[leters]\n"д" = "d"', "Did you mean 'letters'"),
        ('[letters]\n"д" = 1', "must be text"),
        ('[letters]\n"д" = "d\\n"', "white space"),
        ('[letters]\n"é" = "a"\n"e\u0301" = "b"', "two entries"),
        ('[letters.a]\n"д" = "a"\n[letters.b]\n"д" = "b"', "two entries"),
        (f'[letters]\n"д" = "{"d" * 65}"', "over 64"),
        ('format = 2\n[letters]\n"д" = "d"', "Upgrade"),
        ('[[rules]]\nmatch = "<vowels>"\nto = ""', "no class <vowels>"),
        ('[[rules]]\nmatch = "д"', "both `match` and `to`"),
        ('[[rules]]\nmatch = "\u095b"\nto = ""', "several characters"),
        ('[[rules]]\nmatch = "д"\nto = ""\nfollowed_by = [" "]', "White space"),
        ('[letters]\n"д" = "d"'.encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_bad_table_is_named_with_its_fault(table_file, content, message):
    with pytest.raises(XlmindicError, match=f"mine.toml.*{message}"):
        Pipeline([table_file(content)])


def test_unknown_schemes_and_versions_are_refused(monkeypatch):
    with pytest.raises(XlmindicError, match="Did you mean 'iso15919'"):
        Pipeline(["iso15991"])
    for scheme, message in [("iso9", "Upgrade"), ("aksharamukha", "may transliterate differently")]:
        with pytest.raises(XlmindicError, match=message):
            Pipeline.from_record(Pipeline().record() | {"schemes": [{"name": scheme, "version": 99}]})
    monkeypatch.setattr(importlib.metadata, "version", lambda name: importlib.import_module("not_installed"))
    with pytest.raises(XlmindicError, match=r"pip install '\.\[aksharamukha\]'"):
        Pipeline(["aksharamukha"])


def test_scripts():
    texts = ["भारत में COVID", "ভারত।", "ދިވެހި", "123 । 👩", "", "\ud800"]
    assert list(map(dominant_script, texts)) == ["Deva", "Beng", "Thaa", None, None, None]
    assert is_written_in("日本のテキスト abcde", "Jpan") and not is_written_in("日本のテキスト", "Hans")
    assert is_written_in("中文", "Hant") and is_written_in("한국어", "Kore")
    assert not is_written_in("123", "Latn")


def test_importing_is_light():
    code = "import sys, xlmindic; print({'numba', 'jax', 'transformers'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_users_table_is_built_in_by_one_line(tmp_path, monkeypatch):
    normalise("")  # reads the real tables/ first
    (tmp_path / "tables").mkdir()
    (tmp_path / "tables/iso9985.toml").write_text('[letters]\n"հ" = "h"\n"ա" = "a"\n"\u0958" = "q"\n')
    monkeypatch.setattr(steps.resources, "files", lambda _: tmp_path)
    monkeypatch.setitem(TABLES, "iso9985", {1: _file("iso9985")})
    pipeline = Pipeline.from_record(Pipeline(["ISO 9985"]).record())
    assert pipeline.record()["schemes"] == [{"name": "iso9985", "version": 1}]
    assert (
        pipeline("հա \u0958") == transliterate("հա \u0958", str(tmp_path / "tables/iso9985.toml")) == "ha q"
    )
