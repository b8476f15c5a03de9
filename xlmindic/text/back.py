"""Reverse transliteration: ISO 15919 to a Brahmic script."""

import functools
import re
import string
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from importlib import resources

from xlmindic.core.errors import XlmindicError, suggest
from xlmindic.core.languages import lookup_language
from xlmindic.text.builtin import script_letters
from xlmindic.text.pipeline import Pipeline
from xlmindic.text.steps import Compose, Rewrite, Rule, packaged_table

BRAHMIC = {
    "Deva": "devanagari", "Beng": "bengali", "Guru": "gurmukhi", "Gujr": "gujarati", "Orya": "oriya",
    "Taml": "tamil", "Telu": "telugu", "Knda": "kannada", "Mlym": "malayalam", "Sinh": "sinhala",
}  # fmt: skip
_NUKTA_LETTERS = {
    "q": "k", "k͟h": "kh", "ġ": "g", "z": "j", "ž": "jh", "ṛ": "ḍ", "ṛh": "ḍh", "f": "ph", "ẏ": "y", "ś": "s",
    "ḷ": "l",
}  # fmt: skip
_SIGNS = ("ṁ", "m̐", "ḥ", "ḵ", "ẖ", "ḫ")
_VIRAMAS_PLACE = 0x4D  # in each block that has several
_UNUSUAL_NUKTA = "\u0324"
# With the rare nukta before an aspirate's h, the keys that hold it are never tried on other aspirates.
_NUKTA_FIRST = Rewrite({f"{stop}h{_UNUSUAL_NUKTA}": f"{stop}{_UNUSUAL_NUKTA}h" for stop in "kgcjṭḍtdpb"})
_IAST = Rewrite({"ṃ": "ṁ", "ṝ": "r̥̄", "ḹ": "l̥̄"})  # its letters that mean nothing else in ISO 15919
_LATIN_BLOCKS = ((0x41, 0x250), (0x1E00, 0x1F00))
_LATIN = "".join(filter(str.isalpha, (chr(code) for block in _LATIN_BLOCKS for code in range(*block))))
_LATIN += "".join(map(chr, range(0x300, 0x370)))
_GAP = "\0"  # stands for each foreign word while the rest is converted
# `iso15919` writes none of these letters, so a word that has one was in Latin letters to begin with.
_FOREIGN = re.compile(f"([A-Zwx{_GAP}ĀĒĪŌŪŚṢṬḌ](?:(?<!{_GAP})[{_LATIN}])*)")
_DOMAINS = "com|org|net|edu|gov|mil|int|info|biz|io|co|in|pk|bd|lk|np|uk|us|ac|tv|ly|app|dev"
_ADDRESS_SIGN = re.compile(rf"[:@.](?:(?<=:)//|(?<=@)\w|(?<=www\.)|(?<=\.)(?:{_DOMAINS})(?![{_LATIN}]))")
_SMALL_WORD = re.compile(
    rf"(?<![{_LATIN}@#/.])[^\W\d_A-Z](?<=[{_LATIN}])[{_LATIN}]*(?![{_LATIN}]|[:@]\S|\.\w)"
)
_TYPED_SIGN = re.compile("aa|ee|ii|oo|uu|ei|sh")
_CHARACTERS_CHECKED = 2000
_BEFORE_SIGN, _AFTER_SIGN = string.ascii_letters + string.digits + "._+-", re.compile(r"\S*")


def address_spans(text: str) -> Iterator[tuple[int, int]]:
    """Where its links, e-mail addresses and handles begin and end."""
    done = 0
    while sign := _ADDRESS_SIGN.search(text, done):
        start = done + len(text[done : sign.start()].rstrip(_BEFORE_SIGN))
        done = _AFTER_SIGN.match(text, sign.start()).end()  # type: ignore[union-attr]
        yield start, done


def outside_addresses(convert: Callable[[str], str], text: str) -> str:
    parts, done = [], 0
    for start, end in address_spans(text):
        parts += [convert(text[done:start]), text[start:end]]
        done = end
    return "".join([*parts, convert(text[done:])])


def to_script(target: str, pipeline: Pipeline | None = None) -> Callable[[str], str]:
    """Converts ISO 15919, or any script that it covers, to this script or to this language's spelling."""
    pipeline = pipeline or Pipeline(["iso15919"])
    if [scheme.name for scheme in pipeline.schemes] != ["iso15919"]:
        raise XlmindicError("--to starts from ISO 15919, and takes no other scheme. Leave it out.")
    return _converter(*_find_target(target), pipeline)


def warning_of_typed_text(convert: Callable[[str], str]) -> Callable[[str], str]:
    """It warns once, at the first text that is plainly as people type, and not in ISO 15919."""
    is_told = False

    def checked(text: str) -> str:
        nonlocal is_told
        if not is_told and (is_told := _looks_typed(text[:_CHARACTERS_CHECKED])):
            from xlmindic.core.progress import warn  # rich is slow to import

            warn(
                f"{text.strip()[:40]!r} is not ISO 15919, so it will come out wrong. For text as people type "
                "it, fit a model with `xlmindic fit-romanisation`, and give it as --romanisation."
            )
        return convert(text)

    return checked


def _looks_typed(text: str) -> bool:
    """ISO 15919 marks nearly every other word, doubles no vowel, and has no sh."""
    words = _SMALL_WORD.findall(text)
    marked = sum(not word.isascii() for word in words)
    signs = sum(bool(_TYPED_SIGN.search(word)) for word in words)
    return 20 * marked <= len(words) and (len(words) >= 8 or signs > 0)


def _find_target(target: str) -> tuple[str, str | None]:
    """The script's name, and the language's code if one is named."""
    name = target.strip().lower()
    for code, script in BRAHMIC.items():
        if name in (code.lower(), script):
            return script, None
    if not (language := lookup_language(name)):
        hint = suggest(name, BRAHMIC.values())
        raise XlmindicError(f"'{target}' is neither a Brahmic script nor a language. {hint}")
    if language.script not in BRAHMIC:
        raise XlmindicError(
            f"{language.name} is written in {language.script}, and ISO 15919 can be reversed only to "
            f"{', '.join(BRAHMIC)}. Name one of those."
        )
    return BRAHMIC[language.script], language.code.partition("_")[0]


@functools.lru_cache(maxsize=32)
def _converter(script: str, language: str | None, pipeline: Pipeline) -> Callable[[str], str]:
    from xlmindic.text.engine import compile_steps

    convert = compile_steps(
        [*(pipeline.steps() or ()), _IAST, _NUKTA_FIRST, _syllables(script, language), Compose()]
    )

    def convert_all_but_foreign(text: str) -> str:
        parts = _FOREIGN.split(text)
        if len(parts) == 1:
            return convert(text)
        for at in range(0, len(parts) - 1, 2):  # the match may have begun within its word
            if parts[at + 1][0] != _GAP:
                before = parts[at].rstrip(_LATIN)
                parts[at], parts[at + 1] = before, parts[at][len(before) :] + parts[at + 1]
        parts[::2] = convert(_GAP.join(parts[::2])).split(_GAP)
        return "".join(parts)

    return functools.partial(outside_addresses, convert_all_but_foreign)


def _own_spellings(script: str, language: str | None) -> Rewrite:
    """From tables/back/. A key is an ISO 15919 letter, after a hyphen if it is for a vowel's sign."""
    folder = resources.files("xlmindic.text") / "tables" / "back"
    names = [name for name in (script, f"{script}-{language}") if (folder / f"{name}.toml").is_file()]
    tables = [packaged_table(f"back/{name}") for name in ("all", *names)]
    letters = {key: output for table in tables for key, output in table.letters.items()}
    return Rewrite(letters, tuple(rule for table in tables for rule in table.rules))


def _by_value(own: Rewrite, kind: str) -> dict[str, str]:
    """Of letters with one value, the usual one is the first in the script's block, after its first place."""
    usual = (letter for letter in own.classes.get(kind, ()) if letter <= "\u0dff")  # no Vedic extension
    ranked = sorted(usual, key=lambda letter: (ord(letter) - 1) % 0x80)
    return {own.letters[letter]: letter for letter in reversed(ranked)}


def _syllables(script: str, language: str | None) -> Rewrite:
    """One table for the whole job, since a second pass would halve its speed."""
    own, special = script_letters(script), _own_spellings(script, language)
    virama = min(own.classes["viramas"], key=lambda sign: ord(sign) % 0x80 != _VIRAMAS_PLACE)
    consonants, signs = _consonants(script, special.letters, virama), _by_value(own, "signs")
    alone = {value: signs[value] for value in _SIGNS if value in signs} | _by_value(own, "vowels")
    after = _by_value(own, "vowel_signs") | {"a": ""}  # a vowel, as it is written after a consonant
    for key, output in special.letters.items():
        (after if key.startswith("-") else alone)[key.removeprefix("-")] = output
    alone |= {value: letter + virama for value, letter in consonants.items()}
    for value, nearest in packaged_table("back/nearest_vowels_and_signs").letters.items():
        consonant, _, vowel = nearest.rpartition("+")
        if value not in alone:
            alone[value] = consonants[consonant] + after[vowel] if consonant else alone[vowel]
        if value not in after and vowel in after:
            after[value] = virama + alone[value] if consonant else after[vowel]
    # ka is far commoner than kai and kau, so it is written at once and their second letters look back.
    diphthongs = {"i": after.pop("ai"), "u": after.pop("au")}
    # The engine tries the last of equally long keys first.
    usual_last = sorted(after, key="uēīiāa".find)
    joined = {
        value + vowel: letter + after[vowel] for value, letter in consonants.items() for vowel in usual_last
    }
    letters = {unicodedata.normalize("NFC", key): output for key, output in (alone | joined).items()}
    return Rewrite(letters, (Rule(diphthongs, (frozenset("a"),)), *special.rules))


def _consonants(script: str, special: Mapping[str, str], virama: str) -> dict[str, str]:
    """With their inherent vowel, by value."""
    own = script_letters(script)
    letters = _by_value(own, "consonants")
    if nukta := min(own.classes.get("nuktas", ()), default=""):
        # Gurmukhi has a letter for ṛ, and writes its h apart.
        lacking = [value for value in _NUKTA_LETTERS if not letters.keys() & {value, value.removesuffix("h")}]
        letters |= {value: letters[_NUKTA_LETTERS[value]] + nukta for value in lacking}
    for value, nearest in packaged_table("back/nearest_consonants").letters.items():
        if value not in letters:
            letters[value] = letters[nearest]
    letters = {value: special.get(value, letter) for value, letter in letters.items()}
    letters |= {value[0] + _UNUSUAL_NUKTA + value[1:]: one + nukta for value, one in letters.items()}
    if script == "oriya":  # a subjoined y is the letter ẏ, but for the one under a reph
        letters |= {
            f"{value}y": one + virama + letters["ẏ"] for value, one in letters.items() if value != "r"
        }
    return letters
