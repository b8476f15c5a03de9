import re
import unicodedata
from pathlib import Path

import pytest
from fontTools.unicodedata import script

from xlmindic import transliterate

CASES = [row.split("\t") for row in Path(__file__).with_name("cases.tsv").read_text("utf-8").splitlines()[1:]]
SCRIPTS = {"Deva", "Beng", "Guru", "Gujr", "Orya", "Taml", "Telu", "Knda", "Mlym", "Sinh", "Thaa"}
BLOCKS = [*range(0x780, 0x7C0), *range(0x900, 0xE00), *range(0x1CD0, 0x1D00), *range(0xA8E0, 0xA900)]


def is_indic(character):
    return script(character) in SCRIPTS or (ord(character) in BLOCKS and script(character) != "Zzzz")


@pytest.mark.parametrize(("language", "text", "expected", "why"), CASES, ids=range(len(CASES)))
def test_conventions(language, text, expected, why):
    for spelling in (text, unicodedata.normalize("NFD", text), unicodedata.normalize("NFC", text)):
        assert transliterate(spelling) == expected, why


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ਦੱਸੀ ਇੱਜ਼ਤ ਕੱਸ਼", "dassī izzata kaśśa"),  # addak looks past the letter, to its nukta
        ("ਕ\u0a75ਾ ਕ\u0a75", "kyā kya"),
        ("ड़इ ड़्ह ख्ह", "ṛa:i ṛha khha"),
        ("स़ा स़", "s̤ā s̤a"),
        ("फ\u0948\u093cसले", "faisalē"),  # the nukta typed after the vowel sign
        ("ज\u093c\u093cरा ज\u093c\u093c", "zarā za"),
        ("क\u094d\u093c", "q"),  # NFC puts the nukta first
        ("\u093f \u094d \u093c ੱ", "i   "),
        ("\u0905\u093e\u092e \u0a72\u0a3f\u0a39", "āma iha"),
        ("क\u09bf", "ki"),  # a vowel sign of another script
        ("ক\u09c7\u200c\u09be", "kō"),
        ("क्\u200d\u200c\u200dष \u200d\u200dक a\u200db", "kṣa ka a\u200db"),
        ("উৎহ", "ut:ha"),
        ("ൿഹ ക്ഹ", "kha k:ha"),
        ("അതു് അവന്, അവന്\u200c", "atŭ avanŭ, avanŭ"),
        ("ஃப் ஃபா ஃப", "f fā fa"),
        ("ସତ୍ୟେ ସତ୍ୟ", "satyē satya"),
        ("ބައި ބަތްހަ", "ba:i bat:ha"),
        ("কথা৷", "kathā."),
    ],
)
def test_rare_and_malformed_spellings(text, expected):
    assert transliterate(text) == unicodedata.normalize("NFC", expected)


def test_every_assigned_character_is_converted_and_every_other_kept():
    # Characters that a later Unicode adds need a new version of the scheme, so this looks at Python's.
    assigned = [c for c in map(chr, range(0x12000)) if is_indic(c) and unicodedata.category(c) != "Cn"]
    assert len(assigned) > 1000
    for context in ("{}", "क{}", "{}ि", "ക്{}്", "އ{}ް"):
        output = transliterate(" ".join(map(context.format, assigned)))
        assert not list(filter(is_indic, output))
    unassigned = "".join(
        chr(code) for code in BLOCKS if script(chr(code)) == "Zzzz" and code not in (0xB53, 0xB54)
    )
    assert transliterate(unassigned) == unassigned


def test_thaana_letters_stay_distinct():
    assert len({transliterate(chr(code) + "ަ") for code in [*range(0x780, 0x7A6), 0x7B1]}) == 39


def real_files(real_data):
    flores = [path for path in (real_data / "parallel" / "flores").iterdir() if path.stem[-4:] in SCRIPTS]
    return [*sorted(flores), real_data / "dhivehi.txt"]


def test_nothing_is_left_of_real_text(real_data):
    for path in real_files(real_data):
        assert not list(filter(is_indic, set(transliterate(path.read_text("utf-8"))))), path


# Each kind of difference is in docs/transliteration.md.
DIFFERENCES = [
    ("_", ":"),  # one separator, the standard's colon
    ("æ", "ê"),  # æ is Sinhala's, and candra vowels are ê
    ("ŭ", ""),  # അവന് is another word than അവൻ
    ("m̐", "ṁ"),  # Aksharamukha takes ওঁ for the sign om
    ("ẏ", "y"),  # ମଧ୍ୟ equals its Hindi cognate
    ("ḥ", "h"),  # Thaana's letters for Arabic loans stay distinct
    ("،", ","),  # punctuation passes through
]


def test_real_words_agree_with_aksharamukha(real_data):
    from aksharamukha.transliterate import process
    from fontTools.unicodedata import script_name

    def levelled(text):
        for one, other in DIFFERENCES:
            text = text.replace(one, other)
        return re.sub("ṁ(?=[nm])|n(?=n)|m(?=m)", "N", unicodedata.normalize("NFC", text)).split("\n")

    for path in real_files(real_data):
        name = "Assamese" if "asm" in path.name else script_name(path.stem[-4:], default="Thaana")
        text = "\n".join(sorted(set(path.read_text("utf-8").split()))[::4])
        pairs = list(zip(levelled(transliterate(text)), levelled(process(name, "ISO", text)), strict=True))
        assert sum(ours == theirs for ours, theirs in pairs) > 0.98 * len(pairs), path
