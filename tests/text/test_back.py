import pytest
from aksharamukha.transliterate import process
from fontTools.unicodedata import script
from hypothesis import given
from hypothesis import strategies as st

from tests.text.hard_text import hard_words
from xlmindic import XlmindicError, transliterate
from xlmindic.text.back import BRAHMIC


@pytest.mark.parametrize(
    ("target", "text"),
    [
        ("hi", "भारत कृष्ण ज़रा लड़कियाँ कैसे गई सइ दुःख उद्हार छ़ल समय डॉक्टर"),
        ("mr", "दऱ्या दर्या ॲप शाळा"),
        ("sa", "सोऽहम्"),
        ("Bengali", "বাংলা উৎসব হঠাৎ মাত্র অ্যাসিড সময় বই"),
        ("as", "অসমীয়া আৰু হোৱা দ্বাৰা"),
        ("pan_Guru", "ਪੰਜਾਬ ਪੱਕਾ ਮੱਖੀ ਇੱਜ਼ਤ ਨੂੰ ਮੈਂ ਕਿਉਂ ਪੜ੍ਹ ਸ਼ਹਿਰ"),
        ("Gujr", "ગુજરાત"),
        ("odia", "ରାଜ୍ୟ କାର୍ଯ୍ୟ ସମୟ ଦ୍ୱାରା"),
        ("ta", "தமிழ் ஃபேன் அஃது"),
        ("te", "తెలుగు భారతం"),
        ("kn", "ಬೆಂಗಳೂರು"),
        ("ml", "അവൻ അവന് എന്റെ അവർക്ക് കാര്യം സൗദി ഉള്ള"),
        ("si", "සිංහල හඳ විද්යාඥ"),
    ],
)
def test_there_and_back(target, text):
    assert transliterate(transliterate(text), to=target) == transliterate(text, "normalise")


@pytest.mark.parametrize("name", ["Devanagari", "Gujarati", "Telugu", "Kannada", "Sinhala"])
def test_against_aksharamukha(name):
    text = "bhārata saṁskr̥ta kṣētra aiśvarya auṣadha duḥkha vāk strī upaniṣad"
    assert transliterate(text, to=name) == process("ISO", name, text).replace("\u200d", "")


def test_a_script_that_lacks_a_letter_takes_the_nearest():
    assert transliterate("bhārata kr̥ṣṇa hiṁdī", to="ta") == "பாரத க்ரிஷ்ண ஹிம்தீ"
    assert transliterate("tamiḻ vēḷai", to="bn") == "তমিল়্ বেল়ৈ"
    assert transliterate("भारत", to="Bengali") == "ভারত"


@pytest.mark.parametrize("code", BRAHMIC)
def test_no_latin_letter_is_left(code):
    letters = set("ʔȧ")  # a glottal stop, and an accent
    words = [word for word in transliterate(" ".join(hard_words("iso15919", 1500))).split() if word.islower()]
    output = transliterate(" ".join(word for word in words if "w" not in word), to=code)
    assert {one for one in output if script(one) == "Latn"} <= letters


def test_foreign_words_digits_and_punctuation_stay():
    text = "COVID-19 kā iPhone, www-a-in\0ka 10:30 ‘ka’. Śiva"
    assert transliterate(text, to="hi") == "COVID-19 का iPhone, www-अ-इन्\0क 10:30 ‘क’. Śiva"


@given(st.text(st.sampled_from("kaāhiu:Aw \0\nṁ") | st.characters(exclude_categories=())))
def test_words_are_converted_one_by_one(text):
    assert transliterate(text, to="hi") == " ".join(transliterate(word, to="hi") for word in text.split(" "))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"to": "devanagri"}, "Did you mean 'devanagari'"),
        ({"to": ""}, "neither"),
        ({"to": "ur"}, "Urdu is written in Arab"),
        ({"to": "hi", "scheme": "natural"}, "no other scheme"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(XlmindicError, match=message):
        transliterate("ka", **arguments)
