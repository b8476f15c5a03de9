"""Sheets of scores as researchers keep them."""

import io
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xlmindic
from xlmindic.core.errors import XlmindicError
from xlmindic.core.files import write_bytes, write_text
from xlmindic.stats.scores import read_sheets

DATA = Path(__file__).parent / "data"
PATH = "memory://sheets/sheet.csv"


def read(text):
    """Lines are parted by " / "."""
    write_text(PATH, text.replace(" / ", "\n"))
    scores, [account] = read_sheets([PATH])
    return scores, account


def test_percentages_and_a_column_for_each_language_give_what_fractions_do(tmp_path, no_drawing, capsys):
    long = pd.read_csv(DATA / "scores-percent.csv")
    fractions = long.assign(Accuracy=(long.Accuracy / 100).round(3), metric="accuracy")
    fractions.columns = ["arm", "task", "language", "seed", "value", "metric"]
    expected = xlmindic.compare(fractions, "mBERT")
    assert list(expected.delta) == pytest.approx([0.0168, 0.0264])
    pivot = long.pivot(index=["Model", "Dataset", "Seed"], columns="Lang", values="Accuracy")[["hi", "bn"]]
    columns = ["task", "language", "arm", "delta", "p", "p_holm", "mean", "sd", "outcome"]
    for sheet in (long, pivot, DATA / "scores-percent.csv", DATA / "scores-wide.csv"):
        pd.testing.assert_frame_equal(
            xlmindic.compare(sheet, "mBERT")[columns], expected[columns], rtol=0, atol=0
        )

    capsys.readouterr()
    xlmindic.compare(DATA / "scores-wide.csv", "mBERT", out=tmp_path, show=True)
    [mean] = pd.read_csv(tmp_path / "means.csv").to_dict("records")
    assert (mean["delta"], mean["languages"], mean["n"]) == (pytest.approx(0.0216), "hi bn", 5)
    for text in ("".join(capsys.readouterr()), (tmp_path / "report.html").read_text()):
        assert "all (hi bn)" in text and "Read in percent" in text and "hi = Hindi and bn = Bengali" in text


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("System;Data set;Language;Run;F1 / a;t;Hindi;run 1;71,8 / a;t;bn;Run 1;66", "with decimal commas"),
        ("Results /  / Model,Task,Seed,hi,bn,Avg. / a,t,1,71.8,66.0,68.9", "ignored: Avg."),
        ("#,Model,Seed,hin_Deva,Bengali (%),Mean,SD / 1,a,1,71.8,66,68.9,4.1", "ignored: #, Mean and SD"),
        ("id,model,seed,bs,hi,bn,or / 7,a,1,32,71.8,66,- / 8,,,,,,", "Cells with no score: 4"),
        ("model,seed,hi_f1,bn_f1,avg_f1 / a,1,.718,.66,.689", "a column for each language and metric"),
        ("model,lang,seed,f1 / a,hi,1,71.8 / a,bn,1,66 / a,Average,1,68.9 / a,hi,mean,71.8", "other rows: 2"),
        ("Model,Lang,Seed 1,Seed 2,Mean / a,hi,71.8,,71.8 / a,bn,66,n/a,66", "a column for each seed"),
        ("model,lang,seed,f1,f1 std,notes / a,hi,1,71.8%,1,x / a,bn,1,0.66,2,", "ignored: f1 std and notes"),
        ("model,task,seed,hi,bn,Score / a,t,1,７１．８,66,68.9 / Total,,,71.8,66,68.9", "other rows: 2"),
        ("model,lang,seed,XYZ / a,hi,1,71.8 / a,bn,1,66", "Read in percent: xyz"),
        ("arm,model,run,lang,seed,value / a,big,x7,hi,1,.718 / a,big,x7,bn,1,.66", "ignored: model and run"),
    ],
)
def test_each_layout_gives_the_same_scores_and_says_how_it_was_read(text, said):
    scores, account = read(text)
    assert [(s.arm, s.language, s.seed, s.value) for s in scores] == [
        ("a", "hi", 1, 0.718),
        ("a", "bn", 1, 0.66),
    ]
    assert said in account


def test_each_metric_of_a_sheet_has_its_own_unit():
    scores, _ = read("Model,Lang,Precision,Recall,WER,Loss,PPL,BLEU (%) / a,hi,71.8,0.5,120,2.5,310,0.4")
    expected = {"precision": 0.718, "recall": 0.5, "wer": 1.2, "loss": 2.5, "ppl": 310, "bleu": 0.004}
    assert {score.metric: score.value for score in scores} == expected


def test_each_sheet_has_its_own_unit():
    frames = [pd.DataFrame({"Model": [arm], "hi": [value]}) for arm, value in (("a", 71.8), ("b", 0.718))]
    assert [score.value for score in read_sheets(frames)[0]] == [0.718, 0.718]


def test_codes_that_are_also_common_headers_are_languages_where_they_hold_scores():
    scores, _ = read("model,sd,id,no,bs,Avg / a,71.8,66.5,50.1,60.2,62.2")
    assert [score.language for score in scores] == ["sd", "id", "no", "bs"]


@pytest.mark.parametrize(
    ("metric", "cells", "values"),
    [
        ("bleu", "0.4 1.3 12 25", [0.004, 0.013, 0.12, 0.25]),
        ("f1", "0 70 71 72", [0, 0.7, 0.71, 0.72]),
        ("wer", "40 90 120 50", [0.4, 0.9, 1.2, 0.5]),
        ("cer (%)", "0.4 0.9 1.2 0.5", [0.004, 0.009, 0.012, 0.005]),
        ("f1", "0.8% 70 71 72", [0.008, 0.7, 0.71, 0.72]),
    ],
)
def test_low_percentages_and_high_error_rates_are_no_mix(metric, cells, values):
    scores, _ = read(f"model,metric,hi,bn,or,as / a,{metric},{cells.replace(' ', ',')}")
    assert [score.value for score in scores] == values


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model,hi,bn / a,71.8,66 / b,0.73,0.68", "line 2: score is '66', but '0.73' at line 3, .* a mix"),
        ("model,hi,bn,or / a,71.8,66,3 / b,73,0.68,4", "a mix"),
        ("model,task,hi,bn,or / a,t,71.8,6,3 / a,u,0.7,0.6,-", "a mix"),
        ("model,hi,bn,or / a,0.7,0.8,1.2167", "a mix"),
        ("model,hi / a,85.3 ± 0.4", "line 2: .* a mean with its spread"),
        ("model,hi / a,85.3 (0.4)", "a mean with its spread"),
        ("model,hi / a,85.3*", "not a number"),
        ("model,task,lang,mean,std / a,t,hi,85.3,0.4", "a mean and its spread are not enough"),
        ("model,hi,Hindi / a,1,1", "two columns for one score, hi and Hindi"),
        ("model,system,hi / a,b,1", "two columns for 'arm'"),
        ("model,hi / a,71 / a,72", "line 3 repeats .* by a seed column"),
        ("model,seed,hi / a,1,71 / ,2,72", "line 3: 'arm' is empty"),
        ("model;lang;ppl / a;hi;1,234 / a;bn;98.5", "no comma"),
    ],
)
def test_a_sheet_that_cannot_be_trusted_is_refused_with_its_cause(text, message):
    with pytest.raises(XlmindicError, match=message):
        read(text)


def test_settings_are_read_from_their_columns():
    scores, account = read("Model,LR,Epochs,Batch size,hi / a,2e-5,3,32,71 / b,0.00002,3.0,,72")
    assert [s.recipe for s in scores] == [
        "learning_rate=2e-05 epochs=3 batch_size=32",
        "learning_rate=2e-05 epochs=3",
    ]
    assert "settings from LR, Epochs and Batch size" in account


@settings(max_examples=40)
@given(
    st.lists(st.integers(101, 10_000), min_size=1, max_size=5), st.sampled_from(".,"), st.sampled_from(";\t")
)
def test_a_percentage_is_the_very_float_of_its_fraction(hundredths, mark, separator):
    rows = [["model", "seed", "hi"], *(["a", str(n), f"{h / 100:.2f}"] for n, h in enumerate(hundredths))]
    scores, _ = read("\n".join(separator.join(row).replace(".", mark) for row in rows))
    assert [score.value for score in scores] == list(np.divide(hundredths, 10_000))


@pytest.mark.parametrize("name", ["percent-cells.xlsx", "merged-cells.xlsx"])
def test_a_workbook_is_read_as_it_is_shown(name):
    means = pd.DataFrame(read_sheets([DATA / name])[0]).groupby("arm").value.mean()
    assert list(means) == pytest.approx([0.71, 0.73], abs=0.005)


def test_a_merged_title_hidden_rows_and_a_literal_percent_sign(capsys):
    book, file = openpyxl.Workbook(), io.BytesIO()
    sheet = book.active
    for row in [
        ["Results"],
        ["Model", "Seed", "F1", "Recall"],
        ["a", 0, 0.5, 1],
        [None, 1, 0.6, 1],
        ["old", 0, 9, 1],
    ]:
        sheet.append(row)
    sheet.merge_cells("A1:D1"), sheet.merge_cells("A3:A4")
    sheet["C3"].number_format, sheet["C4"].number_format = '0.0"%"', "0%"
    sheet.row_dimensions[5].hidden = sheet.column_dimensions["D"].hidden = True
    book.save(file)
    write_bytes("memory://sheets/a.xlsx", file.getvalue())
    assert [(s.arm, s.value) for s in read_sheets(["memory://sheets/a.xlsx"])[0]] == [
        ("a", 0.005),
        ("a", 0.6),
    ]
    assert "1 row(s) and 1 column(s) are hidden" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("thousands.csv", "the comma may divide"),
        ("low-cer.csv", "unit is not clear"),
        ("entity-columns.csv", "PER"),
    ],
)
def test_where_two_readings_fit_neither_is_guessed(name, message):
    with pytest.raises(XlmindicError, match=f"(?i){message}"):
        xlmindic.compare(DATA / name, "base")


@pytest.mark.parametrize("names", ["PER F1,LOC F1,ORG F1", "PER ↑,LOC,ORG"])
def test_entity_columns_are_three_gains_once_they_are_named(names):
    write_text(PATH, (DATA / "entity-columns.csv").read_text().replace("PER,LOC,ORG", names))
    assert list(xlmindic.compare(PATH, "base").delta) == pytest.approx([0.05] * 3)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("1,200.5;950", [1200.5, 950]),
        ("1.200,5;1,20,000", [1200.5, 120_000]),
        ("1,200;9,5", [1.2, 9.5]),
        ("1.200;2.345", [1.2, 2.345]),
        ("1 200;950", [1200, 950]),
        ("1.200;950", None),
        ("1.200;9,5", None),
        ("1,200;1,350", None),
    ],
)
def test_thousands_are_read_only_where_they_are_no_decimals(cells, values):
    if values:
        assert [score.value for score in read(f"model;metric;hi;bn / a;ppl;{cells}")[0]] == values
    else:
        with pytest.raises(XlmindicError, match="may divide thousands"):
            read(f"model;metric;hi;bn / a;ppl;{cells}")
