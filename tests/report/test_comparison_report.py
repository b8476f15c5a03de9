import csv

import pytest
import scipy.stats

from tests.stats.test_comparison import cloze, pair
from xlmindic.core.files import as_path
from xlmindic.report.comparison import (
    Findings,
    SizeResult,
    comparison_sections,
    sweep_section,
    write_comparison,
    write_comparison_tables,
)
from xlmindic.stats.comparison import compare


def test_the_files_hold_the_papers_tables_and_names_stay_text():
    arm, sizes = "=a_b|<i>&\\x", {"hi": 43, "bn": 28, "or": 0.5, "as": 0.1}
    scores = [s for code, size in sizes.items() for s in pair(0.02 / size, code, arm=arm)]
    scores += [*pair(0.1, "hi", "bbca", arm=arm), cloze("multi", [True, False]), cloze(arm, [True, True])]
    comparison, folder = compare(scores, "multi"), as_path("memory://compared")
    write_comparison(folder, Findings(comparison), sizes)

    rows = list(csv.DictReader((folder / "comparison.csv").read_text().splitlines()))
    assert ",".join(list(rows[0])[:10]) == "task,language,metric,arm,baseline,delta,p,p_holm,rho,r"
    assert (rows[3]["arm"], rows[3]["delta"], rows[3]["effect_size"]) == (f"'{arm}", "0.2", "large")
    assert len(list((folder / "tables").iterdir())) == 18
    table = list(csv.reader((folder / "tables/table2.csv").read_text().splitlines()))
    assert (table[0][2:], table[2][5], table[3][4]) == ([*sizes, "average"], "70.40 ± 0.27", "+4.00")
    assert r"=a\_b\textbar{}$<$i$>$\&\textbackslash{}x" in (folder / "tables/table3.tex").read_text()
    assert r"=a\_b\|\<i\>\&\\x" in (folder / "tables/table4.md").read_text()
    page = (folder / "report.html").read_text()
    assert "<i>" not in page
    assert "-1.00" in page
    assert (
        (folder / "scores.pdf").exists()
        and (folder / "forest.pdf").exists()
        and (folder / "gain_by_corpus_size.png").exists()
    )

    findings = Findings(compare(pair(0.1), "multi"))
    write_comparison_tables(folder, findings, findings.summary({}))
    assert not (folder / "gain_by_corpus_size.png").exists()
    assert {path.stem for path in (folder / "tables").iterdir()} == {"summary", "table3", "table8"}


def test_the_terminal_gets_the_tests_the_means_and_the_answer():
    scores = pair(0.1) + pair(0.2, "bn")
    comparison = compare(scores, "multi")
    tests, means, *_, answer = Findings(comparison).for_terminal()
    assert [row[6] for row in tests.rows] == ["+10.00", "+20.00"]
    [[*cells, _, outcome]] = means.rows
    assert cells[:4] == ["news", "all (hi bn)", "accuracy", "uni"] and outcome == "ahead"
    assert cells[4:] == ["50.40 ± 0.27", "65.40 ± 0.27", "+15.0", "+14.7 to +15.3"]
    assert "uni is ahead of multi" in answer.text


def test_a_sweep_draws_one_curve_for_an_arm_from_the_smallest_size_up():
    def result(name, parameters, gain):
        scores = pair(gain, arm=f"uni-{name}")
        means = compare(scores, "multi").group_means({"north": ["hi"]})
        return SizeResult(name, parameters, {f"uni-{name}": "uni"}, means)

    figure = sweep_section([result("big", 2_000_000, 0.25), result("small", 5000, 0.125)]).blocks[0].draw()
    assert list(figure.axes[0].lines[0].get_ydata()) == [12.5, 25]
    assert [label.get_text() for label in figure.axes[0].get_xticklabels()] == ["small\n5.0k", "big\n2.0M"]
    assert [text.get_text() for text in figure.legends[0].texts] == ["uni"]


def test_a_metric_that_is_no_share_is_not_shown_in_percent():
    tests, means, *_ = Findings(compare(pair(12, metric="perplexity"), "multi")).for_terminal()
    assert tests.rows[0][4:7] == ["0.5040 ± 0.0027", "12.5040 ± 0.0027", "+12.0000"]
    assert "percent" not in tests.caption + means.caption


GAINS = {"hi": -0.02, "bn": 0.05, "or": 0.03, "as": 0.1, "gu": 0.2}


def size_blocks(sizes, metric="accuracy"):
    scores = [score for code, gain in GAINS.items() for score in pair(gain, code, metric=metric)]
    return comparison_sections(compare(scores, "multi"), dict(zip(GAINS, sizes, strict=True)))[-1].blocks


@pytest.mark.parametrize("sizes", [[7] * 5, [1000, 1010, 990, 1100, 950]])
def test_corpora_of_one_size_have_no_best_resourced_languages_and_no_trend(sizes):
    [only] = size_blocks(sizes)
    assert "say nothing about corpus size" in only.text


@pytest.mark.parametrize(("metric", "sign"), [("accuracy", 1), ("wer", -1)])
def test_gain_is_set_against_corpus_size(metric, sign):
    sizes = [40, 30, 3, 2, 1]
    figure, question, trends = size_blocks(sizes, metric)
    half = scipy.stats.t.isf(0.025, 16) * scipy.stats.tstd(range(9)) / 10 * (2 / 9) ** 0.5
    assert (
        "in Hindi and Bengali)? The 95% intervals, each taken alone, allow a loss of up to " in question.text
    )
    assert f"{(2 if sign > 0 else 5) + half:.2f} points" in question.text
    expected = scipy.stats.permutation_test(
        (sizes,),
        lambda order: sign * scipy.stats.spearmanr(order, list(GAINS.values())).statistic,
        permutation_type="pairings",
    )
    assert trends.rows[0][2:] == ["5", f"{expected.statistic:+.2f}", f"{expected.pvalue:.4f}"]
    found = figure.draw().axes[0].lines[0]
    assert list(found.get_xdata()) == sizes
    assert found.get_ydata() == pytest.approx([100 * gain for gain in GAINS.values()])
