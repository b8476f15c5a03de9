"""Language codes, scripts and families."""

import functools
import itertools
import re
from dataclasses import dataclass, replace

from xlmindic.core.errors import XlmindicError


@dataclass(frozen=True)
class Language:
    code: str  # the shortest code, with the script only where it is not the usual one: hi, sr_Latn
    iso3: str
    name: str
    script: str  # ISO 15924
    family: str | None = None

    @property
    def flores_code(self) -> str:
        return f"{self.iso3}_{self.script}"


_TABLE = """
as asm Assamese Beng Indo-Aryan
bh bho Bhojpuri Deva Indo-Aryan
bn ben Bengali Beng Indo-Aryan
bpy bpy Bishnupriya Beng Indo-Aryan
dv div Dhivehi Thaa Indo-Aryan
gom gom Konkani Deva Indo-Aryan
gu guj Gujarati Gujr Indo-Aryan
hi hin Hindi Deva Indo-Aryan
mai mai Maithili Deva Indo-Aryan
mr mar Marathi Deva Indo-Aryan
ne npi Nepali Deva Indo-Aryan
or ory Odia Orya Indo-Aryan
pa pan Punjabi Guru Indo-Aryan
sa san Sanskrit Deva Indo-Aryan
si sin Sinhala Sinh Indo-Aryan
ur urd Urdu Arab Indo-Aryan
kn kan Kannada Knda Dravidian
ml mal Malayalam Mlym Dravidian
ta tam Tamil Taml Dravidian
te tel Telugu Telu Dravidian
de deu German Latn Germanic
en eng English Latn Germanic
nl nld Dutch Latn Germanic
sv swe Swedish Latn Germanic
es spa Spanish Latn Romance
fr fra French Latn Romance
it ita Italian Latn Romance
pt por Portuguese Latn Romance
ro ron Romanian Latn Romance
be bel Belarusian Cyrl Slavic
bg bul Bulgarian Cyrl Slavic
bs bos Bosnian Latn Slavic
cs ces Czech Latn Slavic
hr hrv Croatian Latn Slavic
mk mkd Macedonian Cyrl Slavic
pl pol Polish Latn Slavic
ru rus Russian Cyrl Slavic
sk slk Slovak Latn Slavic
sl slv Slovenian Latn Slavic
sr srp Serbian Cyrl Slavic
uk ukr Ukrainian Cyrl Slavic
az azj Azerbaijani Latn Turkic
ba bak Bashkir Cyrl Turkic
kk kaz Kazakh Cyrl Turkic
ky kir Kyrgyz Cyrl Turkic
tk tuk Turkmen Latn Turkic
tr tur Turkish Latn Turkic
tt tat Tatar Cyrl Turkic
ug uig Uyghur Arab Turkic
uz uzn Uzbek Latn Turkic
ar arb Arabic Arab Semitic
he heb Hebrew Hebr Semitic
el ell Greek Grek Hellenic
sw swh Swahili Latn Niger-Congo
th tha Thai Thai Tai
vi vie Vietnamese Latn Vietic
zh zho Chinese Hans Sinitic
"""
UNKNOWN_SCRIPT = "Zzzz"
MULTIPLE = "mul"  # ISO 639's code for text in several languages
_KNOWN = {code: Language(code, *rest) for code, *rest in (row.split() for row in _TABLE.strip().splitlines())}
_ALIASES = {"or": "oriya", "pa": "panjabi", "bn": "bangla", "bh": "bihari bih", "gom": "kok", "dv": "divehi"}
_SPELLINGS = {
    spelling: language
    for code, language in _KNOWN.items()
    for spelling in (code, language.iso3, language.name.lower(), *_ALIASES.get(code, "").split())
}
_DETECTED_AS = {"Hans": "Hani", "Kore": "Hang"}  # by those who name a script after its characters
_CODE = re.compile(r"([a-z]+)(?:[_-]([a-z]{4}))?(?:[_-][a-z]{2})?")


@functools.cache
def lookup_language(name: str, any_code: bool = False) -> Language | None:
    """The language that `hi`, `hin`, `hin_Deva`, `hi-IN` or `Hindi` names, or None.

    Half of all words of three letters are codes, such as `avg` and `dev`. So the rarer ones count only with
    `any_code`, where the name must be a language's.
    """
    match = _CODE.fullmatch(name.strip().lower())
    if not match:
        return None
    base, script = match[1], match[2] and match[2].title()
    if script and script not in _script_codes():
        return None
    language = _SPELLINGS.get(base) or _from_cldr(base)
    if language is None and any_code and not script:
        language = _from_iso639(base)
    if language is None:
        own_code = script and len(base) <= 3
        return Language(f"{base}_{script}", base, base, script) if own_code else None
    if script in (None, language.script):
        return language
    return Language(f"{language.code}_{script}", language.iso3, language.name, script, language.family)


def find_language(name: str) -> Language:
    if language := lookup_language(name, any_code=True):
        return language
    raise XlmindicError(
        f"'{name}' is not a known language. Give its ISO 639 code and ISO 15924 script, such as 'hin_Deva'."
    )


def other_spellings(language: Language) -> list[Language]:
    """The same language under the codes that a data set may use for it: zho_Hans is also cmn_Hani."""
    from babel.core import get_global

    aliases, code = get_global("language_aliases"), language.code.partition("_")[0]
    codes = {language.iso3, code} | {alias for alias, target in aliases.items() if target == code}
    scripts = {language.script, _DETECTED_AS.get(language.script, language.script)}
    return [
        replace(language, iso3=iso3, script=script)
        for iso3, script in itertools.product(sorted(codes), sorted(scripts))
        if len(iso3) == 3 and (iso3, script) != (language.iso3, language.script)
    ]


@functools.cache
def _script_codes() -> frozenset[str]:
    from babel import Locale

    return frozenset(Locale("en").scripts)


@functools.cache
def _codes_by_name() -> dict[str, str]:
    from babel import Locale

    return {name.lower(): code for code, name in Locale("en").languages.items() if len(name) > 3}


def _from_cldr(base: str) -> Language | None:
    from babel import Locale
    from babel.core import get_global

    aliases, likely = get_global("language_aliases"), get_global("likely_subtags")
    base = _codes_by_name().get(base, base)
    code = aliases.get(base, base)
    if code in _KNOWN:
        return _KNOWN[code]
    name = Locale("en").languages.get(code)
    if not name or code not in likely or "_" in code or code == "und":
        return None
    longer = sorted(alias for alias, target in aliases.items() if target == code and len(alias) == 3)
    iso3 = base if len(base) == 3 else longer[0] if longer else base
    return Language(code, iso3, name, likely[code].split("_")[1])


def _from_iso639(code: str) -> Language | None:
    import pycountry
    from babel.core import get_global

    found = pycountry.languages.get(**{"alpha_2" if len(code) == 2 else "alpha_3": code})
    if not found or found.scope == "S":  # such as `und`, which is no language
        return None
    likely = get_global("likely_subtags").get(code, f"{code}_{UNKNOWN_SCRIPT}")
    return Language(code, found.alpha_3, found.name, likely.split("_")[1])


def country_names(language: Language) -> dict[str, str]:
    """CLDR's, by their codes: text that is in the language, or else English, and comes from no corpus."""
    import babel

    try:
        names = dict(babel.Locale.parse(f"{language.code.split('_')[0]}_{language.script}").territories)
    except (babel.UnknownLocaleError, ValueError):
        names = {}
    return {code: names.get(code, english) for code, english in babel.Locale("en").territories.items()}
