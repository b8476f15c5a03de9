"""A scheme that does not reach a language is told of before training, in the report and on the card."""

import html

import babel
import pytest

import xlmindic

LEFT = "the arm uniscript leaves Urdu (ur) in the Arabic script: iso15919 converts 0.0% of its letters"
SAME = "the arms greek and multiscript differ only in scheme"


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data/corpus").mkdir(parents=True)
    for code in ("hi", "ur", "pa", "en"):
        names = babel.Locale(code).territories.values()
        (tmp_path / f"data/corpus/{code}.txt").write_text("\n".join(names), "utf-8")
    return {
        "languages": ["hi", "ur", "pa", "en"],
        "data": "data",
        "pretrain_seeds": 1,
        "corpus": {"held_out": 0.1},
        "tokenizer": {"vocab_size": 300},
        "model": {"embedding_size": 8, "hidden_size": 16, "layers": 1, "heads": 2},
        "pretrain": {"steps": 1, "batch_size": 8, "sequence_length": 16, "held_out_sequences": 8},
        "arms": {"multiscript": {}, "uniscript": {"scheme": "iso15919"}, "greek": {"scheme": "iso843"}},
    }


def said(capsys):
    return " ".join(capsys.readouterr().err.split())


def test_before_any_training(study, capsys):
    study["arms"] |= {
        "whole": {"scheme": ["iso15919", "arabic"]},
        "signal": {"signal": {"scheme": "iso15919"}},
        "longer": {"scheme": "iso9", "pretrain": {"steps": 2}},
    }
    xlmindic.run_study(study, "run", until="corpus")
    text = said(capsys)
    assert "uniscript: letters converted by iso15919: en 0.0%, hi 100.0%, pa 100.0%, ur 0.0%" in text
    assert LEFT in text and "the arm signal leaves Urdu" in text and "the arm greek leaves Hindi" in text
    assert text.count(SAME) == text.count("differ only in scheme") == 1
    assert "leaves English" not in text and "the arm whole" not in text and "the arm multiscript" not in text
    xlmindic.run_study(study, "run", until="corpus", arm="multiscript")
    assert SAME in said(capsys)


@pytest.mark.slow
def test_in_the_report_and_on_the_card(study, no_drawing, tmp_path):
    page = html.unescape(xlmindic.run_study(study, "run").report.read_text("utf-8"))
    assert LEFT in page and SAME in page and "own script that the arm's scheme converts" in page
    for arm, present, absent in (("uniscript", LEFT, SAME), ("multiscript", SAME, LEFT)):
        card = (xlmindic.export(f"run/{arm}", arm) / "README.md").read_text("utf-8")
        assert f"Warning: {present}" in card and absent not in card
