"""A scheme for some of its scripts, and the ways into Devanagari."""

import json
import random

import pytest
import tokenizers
from fontTools.unicodedata import script

from xlmindic import XlmindicError, transliterate
from xlmindic.core.defaults import Defaults
from xlmindic.hub.normaliser_steps import normaliser_steps
from xlmindic.text.builtin import DIVISIBLE, TABLES
from xlmindic.text.conversion import conversion
from xlmindic.text.pipeline import Pipeline
from xlmindic.text.schemes import at_recorded_versions
from xlmindic.text.some_scripts import scripts_of

LETTERS = {}
for code in (
    *range(0x780, 0x7B2),
    *range(0x900, 0xE00),
    *range(0x1C50, 0x1C80),
    *range(0xABC0, 0xABFA),
):
    LETTERS.setdefault(script(chr(code)), []).append(chr(code))


@pytest.mark.parametrize("name", DIVISIBLE)
@pytest.mark.parametrize("turn", range(3))
def test_chosen_scripts_come_out_as_in_the_whole_scheme_and_the_rest_as_written(name, turn):
    own = sorted(scripts_of(TABLES[name][max(TABLES[name])]()))
    chosen = own[turn::3]
    whole, part, plain = Pipeline([name]), Pipeline([f"{name}:{','.join(chosen)}"]), Pipeline()
    draw = random.Random(0)
    for each in own:
        text = " ".join("".join(draw.choices(LETTERS[each], k=5)) for _ in range(200))
        assert part(text) == (whole if each in chosen else plain)(text)
    assert part("। a1, ॥") == "। a1, ॥"
    saved = json.loads(tokenizers.Tokenizer(tokenizers.models.BPE()).to_str())
    saved["normalizer"] = {"type": "Sequence", "normalizers": normaliser_steps(part)}
    compiled, text = (
        tokenizers.Tokenizer.from_str(json.dumps(saved)).normalizer,
        "भारत। ভারত ਪੱਕਾ ଓଡ଼ିଆ کِتاب، ᱥᱟᱱᱛᱟᱲᱤ தமிழ்",
    )
    assert compiled.normalize_str(text) == part(text)


def test_scripts_are_named_in_any_way_and_stored_in_one():
    pipeline = Pipeline(["Devanagari: gurmukhi+Odia, BENG"])
    assert pipeline("ਪੱਕਾ ভারত ભારત") == "पक्का भारत ભારત"
    assert pipeline.record()["schemes"] == [{"name": "devanagari:Beng,Guru,Orya", "version": 1}]
    assert Pipeline.from_record(pipeline.record()) == pipeline
    older = Defaults(content={"defaults": {"schemes": {"nagari": 0}}})
    assert at_recorded_versions(["nagari:Guru"], older) == ["nagari@0:Guru"]
    assert not conversion(pipeline, "ભારત").is_left and conversion(Pipeline(["iso9"]), "ભારત").is_left


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("devanagari:Thaa", "no script 'thaa'. Choose among Beng"),
        ("iso15919:", "no script"),
        ("natural:Beng", "Write natural alone"),
    ],
)
def test_a_script_that_cannot_be_chosen_is_refused(name, message):
    with pytest.raises(XlmindicError, match=message):
        Pipeline([name])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ᱥᱟᱱᱛᱟᱲᱤ ᱵᱷᱟᱨᱚᱛ ᱤᱱᱰᱤᱭᱟ ᱟᱹᱰᱤ ᱥᱛᱷᱟᱱ ᱑᱙᱾", "सान्ताड़ि भारत इन्डिया आडि स्थान १९।"),
        ("ꯃꯅꯤꯄꯨꯔ ꯏꯝꯐꯥꯜ ꯑꯣꯏꯕ ꯄ꯭ꯔꯖꯥ꯫", "मनिपुर इम्फाल ओइब प्रजा।"),
        ("ދިވެހި ރާއްޖެ އިންޑިއާ ކަނޑު ބަސް", "दिवेहि राज्जे इन्डिआ कँडु बस"),
        ("ভারত भारत", "भारत भारत"),
    ],
)
def test_nagari(text, expected):
    assert transliterate(text, "nagari") == transliterate(expected, "normalise")
