"""Stock transformers gives the training ids under each table."""

import json

import babel
import pytest
import transformers

from scripts.measure_schemes import flores_files
from tests.text.hard_text import NEWER_MARKS, hard_words
from tests.tiny import once
from xlmindic.config.corpus import TokenizerConfig
from xlmindic.hub.tokenizers import tokenizer_config, tokenizer_json
from xlmindic.text.pipeline import Pipeline
from xlmindic.tokenizer.train import train_tokenizer

LINE_STEP = 50
LINKS = "shahar http://shop.kz/SH/search shahar chash@mail shop.uz\tchiroq 6½ 10² گۓ\u200e"
# Each with locales whose names of countries are its text, and the scripts of its real text.
SCHEMES = {
    "arabic": ("ur sd ks ug pa_Arab", "Arab"),
    "abjad": ("hi ur pa sd", "Arab Deva Guru"),
    "natural": ("hi mr bn pa gu ta te ml", "Deva Beng Guru Gujr Orya Taml Telu Knda Mlym Sinh"),
    "iso15919 arabic ascii": ("hi ur tr", "Arab Deva Latn"),
    "turkic": ("kk ky tt uz uz_Cyrl ug", "Cyrl Arab Latn"),
    "olchiki": ("sat", "Olck"),
    "meetei": ("mni", ""),
    "nagari": ("sat mni bn hi", "Olck"),
}


def assert_same_ids(schemes, lines, folder):
    config = TokenizerConfig(
        vocab_size=len(set(Pipeline(schemes)("".join(lines)))) + 40, character_coverage=1
    )
    ours = train_tokenizer(once(lines), Pipeline(schemes), config, folder / "trained")
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer_json(ours)))
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer_config(ours, 10_000, True)))
    stock = transformers.AutoTokenizer.from_pretrained(folder)
    assert stock(lines, add_special_tokens=False).input_ids == ours.encode(lines)


@pytest.mark.parametrize("names", SCHEMES)
def test_on_names_and_hard_words(names, tmp_path):
    locales = map(babel.Locale.parse, SCHEMES[names][0].split())
    lines = [", ".join(list(locale.territories.values())[::4]) for locale in locales]
    words = [w for w in hard_words(names.split()[0], 300) if not set(w) & NEWER_MARKS]
    assert_same_ids(names.split(), [*lines, *words[:50], " ".join(words), "दर्\u200dया ﻻ ﷺ", LINKS], tmp_path)


@pytest.mark.parametrize("names", [names for names, (_, scripts) in SCHEMES.items() if scripts])
def test_on_flores(names, real_data, tmp_path):
    files = [file for code, file in flores_files(real_data).items() if code[-4:] in SCHEMES[names][1]]
    lines = [line for file in files for line in file.read_text("utf-8").splitlines()[::LINE_STEP]]
    assert_same_ids(names.split(), lines, tmp_path)
