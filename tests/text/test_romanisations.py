"""Perso-Arabic, the abjad, natural and ASCII spelling, Turkic, Ol Chiki, Meetei Mayek and uroman."""

import unicodedata

import pytest
from aksharamukha.transliterate import process
from fontTools.unicodedata import script
from hypothesis import given
from hypothesis import strategies as st

from tests.text.hard_text import hard_words
from xlmindic import transliterate, transliterate_stream
from xlmindic.text.conversion import Conversion, conversion
from xlmindic.text.pipeline import Pipeline
from xlmindic.text.schemes import TABLES

ARABIC = [*range(0x600, 0x700), *range(0x750, 0x780), *range(0x870, 0x900), *range(0xFB50, 0xFE00)]
ARABIC += range(0xFE70, 0xFEFD)


@pytest.mark.parametrize(
    ("scheme", "text", "expected"),
    [
        ("arabic", "کتاب اردو ٹھیک میں بڑے ۱۲٣۔", "ktāb ardv ṭhyk myṁ bṛē 123."),
        ("arabic", "کھا کہا اِس مُحَمَّد", "khā k:hā is muḥammad"),
        ("arabic", "ڀارت ٻار ڏينهن ۾", "bhārt ɓār ɗynhn mēṁ"),
        ("abjad", "किताब کتاب কিতাব ਕਿਤਾਬ", "ktab ktab ktab ktab"),
        (
            "natural",
            "भारत कमरा समझना नमकीन संबंध ज्ञान मित्र न",
            "bharat kamra samajhna namkin sambandh gyan mitra na",
        ),
        ("natural", "बीएसएनएल एनजीओ डीएनए आईटी बीबीसी सीटी आरती", "bsnl ngo dna it bbc siti aarti"),
        ("natural", "ज़रा लड़की ਪੱਕਾ ਸ਼ਹਿਰ કામ কলম", "zara ladki pakka shahir kam kolom"),
        ("natural", "தமிழ் భారతం ಕನ್ನಡ മലയാളം Delhi।", "thamizh bhaaratam kannada malayaalam Delhi."),
        (["iso15919", "ascii"], "कृष्ण भारत Straße Æ ’ 中 й", "krsna bharata Strasse AE ' 中 й"),
        ("turkic", "Қазақстан Ісі ЮНЕСКО Юля ҚЫРҒЫЗ җир", "Qazaqstan İsi YUNESKO Yulya QIRĞIZ cir"),
        ("turkic", "Ўзбекистон Oʻzbekiston shahar Исҳоқ", "Özbekiston Özbekiston şahar İsʼhoq"),
        ("turkic", "ئۇيغۇر تىلى سائەت", "uyğur tili saʼət"),
        ("turkic", "Tokyo'da Tokyo’da ığdır", "Tokyo'da Tokyo’da ığdır"),
        ("olchiki", "ᱥᱟᱱᱛᱟᱲᱤ ᱞᱟᱹᱭ ᱪᱟᱸᱫᱚ ᱰᱨᱹ ᱑᱾", "sāntāṛi ləy cām̐da ḍr. 1."),
        ("meetei", "ꯃꯅꯤꯄꯨꯔ ꯃꯤꯇꯩ ꯑꯣꯏꯕ ꯂꯣꯟ ꯱꯫", "manipura mitai ōiba lōn 1."),
    ],
)
def test_examples(scheme, text, expected):
    assert transliterate(text, scheme) == "".join(transliterate_stream(text, scheme)) == expected


@pytest.mark.parametrize(
    "pair",
    [
        "बाद=بعد",
        "ज़्यादा=زیادہ",
        "ज्यादा=زیادہ",
        "गए=گئے",
        "गये=گئے",
        "लिए=لیے",
        "आदमी=آدمی",
        "एक=ایک",
        "और=اور",
        "अच्छा=اچھا",
        "लंबा=لمبا",
        "कि=کہ",
        "तरह=طرح",
        "साफ़=صاف",
        "में=۾",
        "ਸ਼ਹਿਰ=شہر",
    ],
)
def test_the_abjad_makes_one_word_of_two_spellings(pair):
    first, second = transliterate(pair, "abjad").split("=")
    assert first == second


def test_the_abjad_keeps_what_both_scripts_write():
    words = "का की के को कम काम खा कहा आम"
    assert len(set(transliterate(words, "abjad").split())) == len(words.split())


@pytest.mark.parametrize("scheme", ["arabic", "abjad"])
@pytest.mark.parametrize(
    "alike",
    [
        "کی كي كى ﮐﯽ کـی ک\u200cی",
        "بہت بهت ﺑﮩﺖ",
        "۱۲۴ ١٢٤ 124",
        "لا ﻻ",
        "آپ ﺁﭖ ا\u0653پ",
        "خانۂ خانۀ",
        "کئی کی\u0654ی",
    ],
)
def test_look_alikes_come_out_alike(scheme, alike):
    assert len(set(transliterate(alike, scheme).split())) == 1


@pytest.mark.parametrize(
    ("scheme", "codes"),
    [
        ("arabic", ARABIC),
        ("abjad", [*ARABIC, *range(0x900, 0xE00)]),
        ("natural", [*range(0x780, 0x7C0), *range(0x900, 0xE00)]),
        ("turkic", [*ARABIC, *range(0x400, 0x530)]),
        ("olchiki", range(0x1C50, 0x1C80)),
        ("meetei", [*range(0xAAE0, 0xAB00), *range(0xABC0, 0xAC00)]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_whole_blocks_are_covered(scheme, codes):
    known = " ".join(one for one in map(chr, codes) if unicodedata.category(one) != "Cn")
    output = transliterate(known, scheme)
    assert set(map(script, output)) <= {"Latn", "Zyyy", "Zinh"}
    assert output.isascii() or scheme != "natural"


@pytest.mark.parametrize("scheme", sorted(set(TABLES) - {"devanagari", "nagari", "cipher"}))
def test_ascii_folds_all_that_a_scheme_writes(scheme):
    written = " ".join(output for _, output in Pipeline([scheme]).schemes[0].tables[-1].entries())
    assert transliterate(written, "ascii").isascii()


@given(st.text(st.characters(min_codepoint=0x20, max_codepoint=0x24F, categories=["L"])))
def test_ascii_loses_no_latin_letter(text):
    folded = transliterate(text, "ascii")
    assert folded.isascii() and len(folded) >= len(text)


def test_natural_is_ascii_on_malformed_text():
    output = transliterate(" ".join(hard_words("natural", 3000)), "natural")
    assert {one for one in output if not one.isascii()} <= set("👩\u0984\u200c\u200d")


@pytest.mark.parametrize(
    ("scheme", "name", "codes", "differing"),
    [
        ("olchiki", "Santali", range(0x1C5A, 0x1C79), "ᱝᱶᱷ"),
        ("meetei", "MeeteiMayek", range(0xABC0, 0xABEC), "ꯢ"),
    ],
)
def test_letters_against_aksharamukha(scheme, name, codes, differing):
    letters = list(map(chr, codes))
    assert (
        "".join(one for one in letters if transliterate(one, scheme) != process(name, "ISO", one))
        == differing
    )


def test_uroman_is_the_library_line_for_line():
    from xlmindic.text.libraries import _romanizer

    lines = ["किताब کتاب", "", "中文 Щука  x"]
    assert transliterate("\r\n".join(lines), "uroman") == "\r\n".join(map(_romanizer(), lines))
    assert transliterate("किताब", "uroman") == "kitaab"
    assert Pipeline(["uroman"]).record()["schemes"][0]["version"].startswith("uroman==")


def test_what_a_scheme_converts(table_file):
    def found(schemes, text):
        return conversion(Pipeline(schemes), text)

    assert found(["iso15919"], "भारत में COVID का टीका") == Conversion("Deva", 1, False)
    assert found(["iso15919"], "کتاب") == Conversion("Arab", 0, True)
    assert found(["iso15919", "arabic"], "کتاب") == Conversion("Arab", 1, False)
    assert found(["iso15919"], "book") == found(["cipher"], "book") == Conversion("Latn", 0, False)
    assert found(["devanagari"], "भारत") == Conversion("Deva", 0, False)
    assert found(["devanagari"], "book").is_left and found(["ascii"], "भारत").is_left
    assert found([table_file('[letters]\n"д" = "d"')], "дада") == Conversion("Cyrl", 0.5, True)
    assert found([table_file('[letters]\na = "b"\nb = "a"')], "abba") == Conversion("Latn", 1, False)
    assert found(["iso9"], "12 !") is None


VARIANTS = [
    ("گئے", "گ\u06d3"),
    ("پانی", "پانی\u200e"),
    ("پانی", "\u200fپانی"),
    ("پانی", "پانی\u200b"),
    ("پانی", "\u202bپـانی\u202c"),
    ("پَت\u0652ھَر", "پَت\u065bھَر"),
    ("ش\u06ceر", "شی\u065aر"),
    ("\u0673ن", "ا\u065fن"),
    ("خان\u06c0", "خان\u0647\u0654"),
]


@pytest.mark.parametrize("scheme", ["arabic", "abjad"])
@pytest.mark.parametrize(("usual", "other"), VARIANTS, ids=range(len(VARIANTS)))
def test_encodings_of_one_word_come_out_alike(scheme, usual, other):
    assert transliterate(usual, scheme) == transliterate(other, scheme)


def test_no_number_changes_its_value_in_ascii():
    assert (
        transliterate("6½ kg, 10² m, ½, m², 10⁻²⁴, 5‰", "ascii") == "6.5 kg, 10^2 m, 1/2, m2, 10^-24, 5/1000"
    )


ADDRESSES = "http://shop.kz/search (shah@chat.uz) www.xyz.bbc.com/hindi bbc.in @chand"


@pytest.mark.parametrize("scheme", TABLES)
def test_a_scheme_leaves_addresses_as_they_are(scheme):
    assert transliterate(ADDRESSES, scheme) == ADDRESSES


def test_the_way_back_leaves_addresses_and_takes_either_anusvara():
    assert transliterate(f"भारत {ADDRESSES} bhārata.", to="ta") == f"பாரத {ADDRESSES} பாரத."
    assert transliterate("vanaṃ vanaṁ saṃgīta", to="hi") == "वनं वनं संगीत"
    assert transliterate("shahar shop.kz", "turkic") == "şahar shop.kz"
