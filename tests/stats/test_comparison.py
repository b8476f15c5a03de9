import dataclasses

import numpy as np
import pytest
import scipy.stats

from xlmindic.core.errors import XlmindicError
from xlmindic.report.comparison import Findings
from xlmindic.stats.comparison import COLUMNS, compare, compare_together, records
from xlmindic.stats.scores import Score, pack_outcomes


def runs(arm, gain, language="hi", task="news", metric="accuracy", seeds=9, model=0, **more):
    return [Score(arm, task, language, metric, model, s, 0.5 + gain + s / 1000, **more) for s in range(seeds)]


def pair(gain, *arguments, arm="uni", **more):
    return runs("multi", 0, *arguments, **more) + runs(arm, gain, *arguments, **more)


def words(comparison):
    return " ".join(getattr(block, "text", "") for block in Findings(comparison).for_terminal())


def models(arm, gain, *arguments, count=3, **more):
    return [s for at in range(count) for s in runs(arm, gain + at / 100, *arguments, model=at, **more)]


def test_the_verdict_says_where_a_model_is_ahead_behind_or_neither():
    comparison = compare(pair(0.1, "or") + pair(-0.05, "ta") + pair(0.0005, "hi"), "multi")
    assert [row.outcome for row in comparison.rows] == ["ahead", "behind", "no detectable difference"]
    text = words(comparison)
    assert "Of these pretrained models, uni is ahead of multi (+1.7, from +1.4" in text
    assert "uni is ahead on news in Odia (+10.0)" in text
    assert "uni is behind on news in Tamil (-5.0)" in text
    assert f"a loss of up to {-100 * comparison.rows[2].interval[0]:.2f} points" in text
    assert "said of these models" in text and "no test examples" in text
    assert "helped" not in text and "hurt" not in text


def test_languages_are_tested_only_under_a_mean_that_differs():
    comparison = compare(pair(0.1, "or") + pair(-0.1, "ta"), "multi")
    assert [mean.contrast.outcome for mean in comparison.means] == ["no detectable difference"]
    assert [(row.outcome, row.p_holm) for row in comparison.rows] == [("not tested", None)] * 2
    assert "a loss of up to 10.27 points" in words(comparison)


def test_holm_runs_over_every_arm_and_task():
    scores = pair(0.003) + pair(0.004, "hi", "ner", "entity_f1") + pair(-0.1, "hi", "ner", "token_macro_f1")
    comparison = compare(scores + runs("third", 0.005), "multi")
    assert [row.p_holm and round(row.p_holm / row.p_delta) for row in comparison.rows] == [1, 2, None, 3]
    assert "token_macro_f1: in the tables only" in words(comparison)
    [alone] = compare(pair(0.1, "hi", "ner", "token_macro_f1"), "multi").rows
    assert alone.outcome == "ahead"
    sizes = compare_together([(pair(0.003), "multi"), (pair(0.004), "multi")])
    assert [round(each.rows[0].p_holm / each.rows[0].p_delta) for each in sizes] == [1, 2]


def test_a_single_run_is_not_a_test_for_holm():
    comparison = compare(pair(0.1) + pair(0.1, "hi", "csqa", seeds=1) + pair(0.1, "bn", seeds=1), "multi")
    assert [row.outcome for row in comparison.rows] == ["ahead", "too few seeds", "not tested"]
    assert comparison.rows[0].p_holm == comparison.rows[0].p_delta
    assert "too few seeds to compare uni with multi" in words(compare(pair(0.1, seeds=1), "multi"))


def test_a_score_that_was_copied_across_seeds_is_not_tested():
    tied = [dataclasses.replace(score, value=round(score.value, 1)) for score in pair(0.1, seeds=3)]
    comparison = compare(tied, "multi")
    assert (comparison.rows[0].test.p < 0.05, comparison.rows[0].outcome) == (True, "not tested")
    assert "copied across seeds" in words(comparison)


def test_only_several_pretraining_seeds_on_both_sides_speak_of_the_arm():
    scores = models("multi", 0) + models("uni", 0.1)
    [row] = (comparison := compare(scores, "multi", "exact")).rows
    assert (row.unit, row.sizes, row.test.p) == ("pretraining seeds", (3, 3), pytest.approx(0.1))
    assert (row.of_baseline.sd, row.outcome) == (pytest.approx(0.01), "helped")
    assert "Against multi, uni helped (" in words(comparison) and "these models" not in words(comparison)
    [lopsided] = compare([s for s in scores if s.arm == "uni" or s.pretrain_seed == 0], "multi").rows
    assert (lopsided.sizes, lopsided.outcome) == ((3, 1), "ahead")


def test_five_pretraining_seeds_find_twenty_points_among_many_tests():
    places = [(code, task) for code in ("hi", "bn", "gu", "mr", "or", "pa") for task in "abc"]
    scores = [
        s
        for at in places
        for arm, gain in (("multi", 0), ("uni", 0.2))
        for s in models(arm, gain, *at, count=5)
    ]
    assert {row.outcome for row in compare(scores, "multi").rows} == {"helped"}


def cloze(arm, right, examples="set"):
    outcomes = pack_outcomes(examples, right)
    return Score(
        arm, "csqa", "hi", "accuracy", 0, None, np.mean(right), examples=len(right), outcomes=outcomes
    )


def test_cloze_is_tested_over_paired_examples():
    baseline, arm = cloze("multi", np.arange(400) < 200), np.arange(400) < 220
    [paired] = compare([baseline, cloze("uni", arm)], "multi").rows
    [unpaired] = compare([baseline, cloze("uni", arm, "another")], "multi").rows
    assert (paired.delta, paired.test, paired.outcome) == (0.05, None, "ahead")
    assert unpaired.interval[0] < 0 < paired.interval[0] < 0.05 < paired.interval[1]


def test_one_failed_run_is_not_called_a_win_or_a_loss():
    scores = pair(0.02)
    scores[-1] = dataclasses.replace(scores[-1], value=0.0)
    assert compare(scores, "multi").rows[0].outcome == "no detectable difference"


def test_splits_and_protocols_are_never_pooled():
    scores = pair(0.1, protocol="multilingual") + pair(-0.1, protocol="per_language") + pair(0.3, split="dev")
    comparison = compare(scores, "multi")
    assert {row.task: row.delta for row in comparison.rows} == {
        "news (multilingual)": 0.1,
        "news (per_language)": -0.1,
    }
    assert "18 scores are not of the test split" in words(comparison)


def test_gaps_and_unlearned_tasks_are_reported():
    text = words(compare(pair(0.01, chance=0.6) + runs("multi", 0, "bn"), "multi"))
    assert "uni has no scores: news bn" in text
    assert "Neither uni nor multi beats the majority class" in text
    assert "No other arm" in words(compare(runs("multi", 0), "multi"))
    with pytest.raises(XlmindicError, match="Did you mean 'multi'"):
        compare(pair(0.1), "mutli")


def test_every_record_has_the_files_columns_and_no_others():
    tested, untested = records(compare(pair(0.1) + pair(0.1, "bn", seeds=1), "multi"), {"hi": 43})
    assert list(tested) == list(untested) == COLUMNS
    assert (tested["corpus_size"], tested["rho"], untested["corpus_size"], untested["p"]) == (
        43,
        1,
        None,
        None,
    )


def test_a_groups_mean_averages_each_runs_languages():
    scores = pair(0.1, "hi") + pair(0.3, "bn") + pair(0.2, "or")
    means = compare(scores, "multi").group_means({"east": ["or", "bn"], "south": ["ta"]})
    found = [[mean.record()[name] for name in ("group", "languages", "delta", "n")] for mean in means]
    assert found == [["all", "hi bn or", 0.2, 9], ["east", "bn or", 0.25, 9]]


def test_a_mean_keeps_splits_and_protocols_apart():
    scores = pair(0.1, protocol="multilingual") + pair(-0.1, protocol="per_language") + pair(0.3, split="dev")
    means = [mean.record() for mean in compare(scores, "multi").group_means({})]
    assert [(mean["task"], mean["delta"]) for mean in means] == [
        ("news (multilingual)", 0.1),
        ("news (per_language)", -0.1),
    ]


def test_a_run_that_lacks_a_hard_language_does_not_raise_the_mean():
    scores = pair(0.1, "hi") + runs("multi", -0.4, "or") + runs("uni", -0.4, "or", seeds=5)
    [mean] = (each.record() for each in compare(scores, "multi").group_means({}))
    assert mean["delta"] == pytest.approx((0.1 - 0.002) / 2)
    widths = [np.ptp(row.interval) for row in compare(scores, "multi").rows]
    assert mean["n"] is None and mean["delta_high"] - mean["delta_low"] >= np.mean(widths)
    assert "some runs lack a language" in words(compare(scores, "multi"))


LOWER = [
    "wer",
    "CER",
    "TER",
    "PER ↓",
    "word error rate",
    "error_rate",
    "eval_loss",
    "Perplexity",
    "ppl",
    "MAE",
]
LOWER += ["rmse", "mean squared error", "bpc", "negative log-likelihood", "cross-entropy", "mystery ↓"]
HIGHER = ["accuracy", "macro-F1", "BLEU-4", "chrF++", "accuracy per class", "P@1", "error detection ↑"]


@pytest.mark.parametrize("metric", LOWER + HIGHER)
def test_a_rise_hurts_where_lower_is_better(metric):
    comparison = compare(pair(0.1, metric=metric) + pair(-0.1, "bn", "other", metric=metric), "multi")
    outcomes = [(row["delta"], row["outcome"], row["better"]) for row in records(comparison)]
    if metric in LOWER:
        assert outcomes == [(0.1, "behind", "lower"), (-0.1, "ahead", "lower")]
    else:
        assert outcomes == [(0.1, "ahead", "higher"), (-0.1, "behind", "higher")]
    assert ("Lower is better" in words(comparison)) == (metric in LOWER)
    assert "assumed" not in words(comparison)


@pytest.mark.parametrize("metric", ["mystery", "score", "error detection f1", "neg_mean_squared_error"])
def test_a_direction_that_the_name_does_not_give_is_called_an_assumption(metric):
    assert f"Higher is assumed to be better for '{metric}'" in words(
        compare(pair(0.1, metric=metric), "multi")
    )


def test_the_worst_loss_is_the_intervals_high_end_where_lower_is_better():
    comparison = compare(pair(0.0005, metric="wer") + pair(0.0005, metric="loss"), "multi")
    high = scipy.stats.ttest_ind(np.arange(9) + 0.5, np.arange(9)).confidence_interval().high / 1000
    assert f"a loss of up to {100 * high:.2f} points and {high:.4f} in loss," in words(comparison)


def test_metrics_are_never_averaged_together():
    scores = [s for code in ("hi", "bn") for s in pair(0.1, code) + pair(0.2, code, metric="wer")]
    means = [mean.record() for mean in compare(scores, "multi").group_means({})]
    assert [(mean["metric"], mean["delta"]) for mean in means] == [("accuracy", 0.1), ("wer", 0.2)]


def test_an_arm_that_always_gives_the_commonest_label_does_not_beat_it():
    scores = [dataclasses.replace(score, value=11 / 34, chance=11 / 34) for score in pair(0)]
    assert "Neither uni nor multi beats the majority class" in words(compare(scores, "multi"))


def test_settings_that_differ_between_the_arms_are_noted():
    ours = runs("uni", 0.1, recipe="learning_rate=5e-05 epochs=3 warmup=0.1")
    text = words(compare(runs("multi", 0, recipe="epochs=3 learning_rate=2e-05") + ours, "multi"))
    assert "uni and multi were tuned with different settings (learning_rate 5e-05 against 2e-05)" in text
    assert "settings" not in words(compare(runs("multi", 0) + ours, "multi"))
    by_language = pair(0.1, "hi", recipe="epochs=3") + pair(0.1, "bn", recipe="epochs=9")
    assert "settings" not in words(compare(by_language, "multi"))


def test_unknown_tokens_and_test_text_in_the_corpus_are_recorded_and_warned_of():
    ours = runs("uni", 0.1, "or", examples=204, unknown=0.01, corpus_overlap=90)
    comparison = compare(runs("multi", 0, "or", examples=204, unknown=0.86) + ours, "multi")
    assert [records(comparison)[0][name] for name in COLUMNS[-9:-5]] == [0.01, 0.86, 90, None]
    assert "unknown to multi's tokenizer in news or (86%)" in words(comparison)
    assert "in the pretraining corpus of uni: news or (90 of 204)" in words(comparison)
    assert "Many" not in words(compare(pair(0.1, examples=204, unknown=0.01, corpus_overlap=2), "multi"))


def test_too_few_unseen_examples_get_no_verdict_and_stay_out_of_the_mean():
    scores = pair(0.1, examples=100, unseen_examples=80, published_value=0.9) + pair(0.1, "or")
    comparison = compare(
        scores + pair(-0.4, "bn", examples=100, unseen_examples=9, published_value=0.9), "multi"
    )
    assert [row.outcome for row in comparison.rows] == ["ahead", "ahead", "too few examples"]
    assert comparison.means[0].languages == ("hi", "or") and records(comparison)[0]["published_mean"] == 0.9
    assert "Too few test examples remain" in words(comparison) and "news bn (9 of 100)" in words(comparison)


def test_a_run_that_gives_one_class_is_named():
    scores = pair(0.1, classes_predicted=7)
    assert "one class" not in words(compare(scores, "multi"))
    scores[-1] = dataclasses.replace(scores[-1], classes_predicted=1)
    assert "1 run(s) of uni predict one class for every example in hi" in words(compare(scores, "multi"))
