import dataclasses
import re

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import xlmindic
from tests.report.made_up import made_up_scores
from tests.report.reading import read_page
from tests.stats.test_comparison import cloze, pair, runs
from xlmindic.report.comparison import Findings
from xlmindic.report.errors import error_sections
from xlmindic.report.page import Fold, Paragraph, Section, Table, write_page
from xlmindic.stats.comparison import compare
from xlmindic.stats.contrast import within_range
from xlmindic.stats.floors import Standing
from xlmindic.stats.scores import read_sheets

GAINS = {"base": 0, "near": 0.1, "best": 0.101, "worse": -0.1}
SCORES = [s for arm, gain in GAINS.items() for code in ("hi", "bn") for s in runs(arm, gain, code)]


def first_screen(scores, baseline, standings=()):
    findings = Findings(compare(scores, baseline), standings=standings)
    return findings.first_screen(findings.summary({}))


def test_the_answer_ranks_the_arms_and_says_whether_the_best_two_differ():
    answer, table = first_screen(SCORES, "base")
    assert answer.text == (
        "On news over 2 languages, best (60.5) scores best, and then near (60.4), base (50.4) and worse "
        "(40.4). Against the baseline (base), near and best are ahead; worse is behind. There is no "
        "detectable difference between best and near "
        "(+0.1, from -0.2 to +0.4)."
    )
    assert [row[0] for row in table.rows] == ["best", "near", "base", "worse"]
    assert [row[1].is_best for row in table.rows] == [True, False, False, False]


def test_every_two_arms_are_compared_as_scipy_compares_them(tmp_path, no_drawing):
    scores = made_up_scores({"hi": 0.01, "bn": 0.02}, arms=("a", "b", "c"))
    xlmindic.compare(scores, "multi", out=tmp_path)
    pairs, by_run = pd.read_csv(tmp_path / "pairs.csv"), scores.groupby(["arm", "seed"]).value.mean()
    assert len({frozenset(each) for each in zip(pairs.arm, pairs.baseline, strict=True)}) == len(pairs) == 6
    for row in pairs.itertuples():
        test = scipy.stats.ttest_ind(by_run[row.arm], by_run[row.baseline], equal_var=False)
        assert (row.delta_low, row.delta_high) == pytest.approx(tuple(test.confidence_interval()))
    pd.testing.assert_frame_equal(pairs[:3], pd.read_csv(tmp_path / "means.csv"))
    summary = pd.read_csv(tmp_path / "tables/summary.csv").set_index("arm")
    for arm, own in scores[scores.language == "hi"].groupby("arm").value:
        interval = scipy.stats.ttest_1samp(own, 0).confidence_interval()
        assert list(summary.loc[arm, ["hi", "hi_low", "hi_high"]]) == pytest.approx([own.mean(), *interval])


def floors(height):
    return [Standing(s.arm, s.task, s.language, s.metric, s.value, {"ngrams": height}) for s in SCORES[::9]]


def test_a_caution_stands_once_and_marks_its_numbers_and_comes_first_only_if_it_is_of_every_arm():
    _, table, caution = first_screen(SCORES, "base", floors(0.55))
    assert caution.title == "(a) Not above the n-gram floor, where marked: base and worse."
    assert len(caution.paragraphs) == 2
    assert [row[1].marks + row[2].marks for row in table.rows] == ["", "", "aa", "aa"]
    assert list(map(type, first_screen(SCORES, "base", floors(0.9)))) == [Fold, Paragraph, Table]


def test_no_interval_passes_the_ends_of_its_scale():
    scores = [cloze("multi", [False] * 9), cloze("uni", [True] * 9)]
    findings = Findings(compare(scores, "multi"))
    best, worst = (arm.mean.interval for arm in findings.tasks[0].arms)
    assert 0 < best[0] < best[1] == 1 and 0 == worst[0] < worst[1] < 1
    assert findings.comparison.rows[0].interval[1] == 1


def test_where_lower_is_better_the_lowest_ranks_first():
    assert first_screen(pair(0.1, metric="wer"), "multi")[1].rows[0][0] == "multi"


def test_many_languages_tasks_and_arms_still_give_a_short_answer():
    gains = {f"l{n}": gain for n, gain in enumerate(np.linspace(0, 0.2, 30))}
    scores = made_up_scores(gains, [f"t{n}" for n in range(4)], [f"a{n}" for n in range(13)], seeds=2)
    answer, table = first_screen(read_sheets([scores])[0], "multi")
    assert len(answer.text) < 400 and len(table.rows) == 10 and table.rows[-1][1] == "multi"
    assert "8 of 30 languages" in table.caption and "10 of 56 rows" in table.caption


def test_quoted_examples_stay_text_and_one_key_leaves_them_out(tmp_path, no_drawing):
    text = "<script>alert(1)</script>" + "क" * 999
    rows = [(arm, guess, guess == "a") for arm, guess in (("multi", "b"), ("uni", "a"))]
    predictions = pd.DataFrame(rows, columns=["arm", "prediction", "is_right"])
    predictions = predictions.assign(
        task="news", language="hi", index=0, text=text, label="a", is_scored=True
    )
    tasks = Findings(compare(pair(0.1), "multi")).tasks
    for pieces in (lambda arm, text: list(text), None):
        sections = error_sections(predictions, tasks, "multi", {"news": False}, pieces)
        write_page(path := tmp_path / "report.html", "title", [Section("first", []), *sections])
        cells = str(read_page(path)[0])
        assert ("alert(1)" in cells) == bool(pieces) and "<script>" not in path.read_text()
        assert "macro F1" in cells and not re.search("क{300}", cells)


@pytest.mark.parametrize(
    ("metric", "value", "is_difference", "ends"),
    [
        ("accuracy", 0.95, False, (0.85, 1)),
        ("entity_f1", 0.05, False, (0, 0.15)),
        ("accuracy", -0.95, True, (-1, -0.85)),
        ("pearson", 0.05, False, (-0.05, 0.15)),
        ("mcc", 0.95, True, (0.85, 1.05)),
        ("wer", 0.95, False, (0.85, 1.05)),
        ("wer", 0.05, False, (0, 0.15)),
        ("score", 0.05, False, (-0.05, 0.15)),
    ],
)
def test_an_interval_stops_only_where_its_metric_does(metric, value, is_difference, ends):
    assert within_range(value, 0.1, metric, is_difference) == pytest.approx(ends)


def test_of_several_tasks_the_answer_names_each_ones_best_arm_or_its_tie():
    tied = [dataclasses.replace(s, task="topics", arm=arm) for arm in GAINS for s in runs("base", 0, "hi")]
    assert first_screen([*SCORES, *tied], "base")[0].text.startswith(
        "On news, best scores best; on topics, base, near, best and worse tie. Against"
    )


@pytest.mark.parametrize(
    "others, ending", [((), "."), (("worse",), ", and then worse (40.4).")], ids=["all", "some"]
)
def test_only_the_arms_that_tie_are_said_to(others, ending):
    scores = [s for s in SCORES if s.arm in ("base", *others)]
    scores += [dataclasses.replace(s, arm="twin") for s in scores if s.arm == "base"]
    assert first_screen(scores, "base")[0].text.startswith(
        f"On news over 2 languages, base (50.4) and twin (50.4) tie for best{ending} "
    )


def test_the_answer_names_its_one_task_once():
    assert first_screen([s for s in SCORES if s.arm != "near"], "base")[0].text == (
        "On news over 2 languages, best (60.5) scores best, and then base (50.4) and worse (40.4). Of these "
        "pretrained models, best is ahead of base (+10.1, from +9.8 to +10.4), and worse is behind base "
        "(-10.0, from -10.3 to -9.7)."
    )
