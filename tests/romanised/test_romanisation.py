import json
import lzma
import shutil

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import xlmindic
from tests.romanised import typed
from tests.tiny import HashTokenizer
from xlmindic import XlmindicError
from xlmindic.cli.main import app
from xlmindic.core.languages import find_language
from xlmindic.romanised import restore
from xlmindic.romanised.draw import Speller
from xlmindic.romanised.lexicon import read_lexicon
from xlmindic.romanised.model import RomanisationModel
from xlmindic.romanised.tokenizer import Restoring
from xlmindic.text.back import to_script, warning_of_typed_text
from xlmindic.text.streams import bounded_lines

TEXTS = st.text(
    st.sampled_from([*"bharat kiXY.,!?'#@/:_09-é\n\r\t\0😀", *"भारत।९\u200d\u2028ক"]), max_size=40
)


@pytest.fixture(scope="module")
def model(romanisation):
    return xlmindic.load_romanisation(romanisation)


def command(*arguments, stdin=""):
    return CliRunner().invoke(app, list(map(str, arguments)), input=stdin, catch_exceptions=False).stdout


def test_the_lexicons_habit_is_learnt_both_ways(model):
    assert model.restore("Xapan") == "जापान"
    assert sum("x" in model.romanise("जापान", seed) for seed in range(20)) >= 18


def test_the_words_around_choose_a_word_and_its_full_stop(model):
    assert model.restore([typed.typed(line) for line in typed.IN_CONTEXT]) == typed.IN_CONTEXT


@pytest.mark.parametrize(
    "kept",
    ["3.5", "1,200", "5G", "covid19", "https://a.in/ki?x=ki", "ki@ki.com", "@bharat", "#bharat", "www.ki.org",
     "is_ki", "नेपाल.", "ভারত", "café", "😀", "ki" * 30],
)  # fmt: skip
def test_what_is_not_a_typed_word_passes_through(model, kept):
    assert model.restore(f"bharat {kept} bharat") == f"भारत {kept} भारत"


@settings(max_examples=150)
@given(TEXTS)
def test_both_ways_every_space_stays_and_no_word_is_lost(model, text):
    for output in (model.restore(text), model.romanise(text)):
        assert [c for c in output if c.isspace()] == [c for c in text if c.isspace()]
        assert len(output.split()) == len(text.split())


def test_a_line_is_restored_alike_whatever_came_before(model, romanisation, monkeypatch):
    texts = [typed.typed(line) for line in typed.lines("hi")[::20]]
    whole = model.restore("\n".join(texts)).split("\n")
    monkeypatch.setattr(restore, "_MOST_REMEMBERED", 5)
    forgetful = xlmindic.load_romanisation(romanisation)
    assert [forgetful.restore(text) for text in texts] == whole
    assert len(forgetful._restorer._languages[0]._remembered) < 15


def test_the_best_spellings_begin_with_the_restored_one(model):
    for word in ("ki", "bharat", "nepaal", "qqq"):
        spellings, chances = zip(*model.spellings(word, 3), strict=True)
        assert spellings[0] == model.restore(word) and len(set(spellings)) == len(spellings)
        assert sorted(chances, reverse=True) == list(chances) and 0 < sum(chances) <= 1.000001
    with pytest.raises(XlmindicError, match="one word"):
        model.spellings("two words")


def test_a_draw_depends_on_its_text_and_seed_alone(model):
    texts = pd.Series(typed.lines("hi")[:200:4], name="text")
    drawn = model.romanise(texts, seed=1)
    assert drawn.name == "text" and all(map(str.isascii, drawn))
    assert (
        drawn[::-1].tolist()
        == model.romanise(texts[::-1].tolist(), seed=1)
        != model.romanise(texts[::-1].tolist())
    )
    words = " ".join(model.romanise(texts, share=0.5)).split()
    assert 0.3 < sum(map(str.isascii, words)) / len(words) < 0.7


@pytest.mark.parametrize(
    ("code", "text"), [("ur", "یہ کتاب، ہے۔"), ("ta", "தமிழ் ௧"), ("bn", "বাংলা।"), ("ru", "Да")]
)
def test_rules_romanise_with_no_model(code, text):
    assert Speller(code).romanise(text).isascii()


def test_english_is_kept_only_when_asked(model, romanisation):
    text = "bharat ki weekly report"
    assert (
        xlmindic.load_romanisation(romanisation, keep_english=True).restore(text) == "भारत की weekly report"
    )
    assert "report" not in model.restore(text)


def test_of_two_languages_the_likelier_restores_a_line(romanisation, common_folder):
    models = [RomanisationModel.load(each) for each in (romanisation, typed.fitted(common_folder, "bn"))]
    lines = [
        "भारत की राजधानी है।",
        max(typed.lines("bn"), key=lambda line: line.count(" ") * ("(" not in line)),
    ]
    restored = restore.Restorer(models).restore(list(map(typed.typed, lines)))
    assert restored[0] == lines[0] and "\u0980" < restored[1][0] < "\u0a00"


def test_the_commands_fit_with_no_lexicon_and_restore(tmp_path):
    (tmp_path / "hi.txt").write_text("\n".join(typed.lines("hi")), "utf-8")
    fit = [
        "fit-romanisation",
        "--language",
        "Hindi",
        "--corpus",
        tmp_path / "hi.txt",
        "--out",
        tmp_path / "hi",
    ]
    assert "made by rule" in command(*fit)
    restoring = ["transliterate", "--romanisation", tmp_path / "hi"]
    assert command(*restoring, "--to", "hi", stdin="bhaarat kee\nnepal") == "भारत की\nनेपाल"
    assert command(*restoring, "--field", "t", stdin='{"t": "nepal"}') == '{"t": "नेपाल"}'
    assert xlmindic.transliterate(["nepal"], to="Deva", romanisation=tmp_path / "hi") == ["नेपाल"]
    for arguments, message in [
        (fit, "--overwrite"),
        ([*restoring, "--to", "bn"], "is of Hindi"),
        ([*restoring, "--keep-english"], "--english FILE"),
        ([*restoring, "--scheme", "abjad"], "takes no scheme"),
        (["transliterate", "--romanisation", tmp_path], "holds no romanisation"),
        ([*fit[:2], "bn", *fit[3:], "--overwrite"], "only 0 different Bengali words"),
    ]:
        with pytest.raises(XlmindicError, match=message):
            command(*arguments)


@pytest.mark.parametrize("name", ["romanisation.json", "arrays.safetensors", "words.json"])
def test_a_damaged_file_is_refused(romanisation, tmp_path, name):
    path = shutil.copytree(romanisation, tmp_path / "copy") / name
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(XlmindicError, match=f"{name} is damaged"):
        xlmindic.load_romanisation(path.parent)


AKSHARANTAR = {"unique_identifier": "hin1", "native word": "घर", "english word": "ghar", "source": "Dakshina"}
LEXICONS = {
    "dakshina.tsv": "घर\tghar\t3\nकल\tkal\t1\n",
    "reversed.csv": "\ufeffGhar,घर\r\n\r\nkal,कल\r\n",
    "titled.csv": "My words\n\nsource;Latin;Native\nweb;ghar;घर\nweb;kal;कल\n",
    "hin_train.json": json.dumps(AKSHARANTAR) + '\n{"english word": "kal", "native word": "कल"}\n',
    "with_a_phrase.tsv.xz": "घर\tghar\nकल रात\tkal raat\nकल\tkal\n",
}


@pytest.mark.parametrize("name", LEXICONS)
def test_every_layout_of_a_lexicon_gives_the_same_pairs(tmp_path, name, capsys):
    (tmp_path / name).write_bytes((lzma.compress if name.endswith(".xz") else bytes)(LEXICONS[name].encode()))
    assert read_lexicon(str(tmp_path / name), find_language("hi")) == [("कल", "kal"), ("घर", "ghar")]
    assert ("left out 1 of 3 rows" in capsys.readouterr().err) == ("phrase" in name)
    with pytest.raises(XlmindicError, match="not one Bengali word"):
        read_lexicon(str(tmp_path / name), find_language("bn"))


def test_the_way_back_warns_once_of_typed_text_and_never_of_iso_15919(capsys):
    convert = warning_of_typed_text(to_script("hi"))
    for line in [*typed.lines("hi"), "कमल", "देखें https://feedback.example.com/book", "मैं Facebook पर हूँ"]:
        convert(xlmindic.transliterate(line))
    assert not capsys.readouterr().err
    convert("iske aane se"), convert("iske aane se")
    assert capsys.readouterr().err.count("not ISO 15919") == 1


def test_a_line_with_no_end_is_not_held_whole():
    parts = list(bounded_lines(["ghar " * 10_000] * 9 + ["a\nb", "c\n"]))
    assert "".join(parts) == "ghar " * 90_000 + "a\nbc\n" and max(map(len, parts)) <= 150_000
    assert parts[-1].endswith("bc\n")


def test_a_model_reads_a_native_line_with_a_latin_name_as_it_is_written(model):
    plain, texts = HashTokenizer(), ["NASA ने भारत की राजधानी देखी", "bharat की rajdhani देखी"]
    assert Restoring(plain, model._restorer).encode(texts) == plain.encode(
        [texts[0], model.restore(texts[1])]
    )
    assert "NASA" not in model.restore(texts[0])
