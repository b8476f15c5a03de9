"""The interval and the verdict: against SciPy, against resampling, and in simulated studies."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from xlmindic.geometry.equality import alignment_gaps, arm_means
from xlmindic.geometry.result import Geometry, Measure
from xlmindic.stats import examples, uncertainty
from xlmindic.stats.comparison import compare
from xlmindic.stats.examples import Counts, Influence
from xlmindic.stats.scores import Score
from xlmindic.stats.uncertainty import Variance
from xlmindic.tasks.kinds.tagging import entity_f1, token_macro_f1, word_accuracy

# Standard deviations: of a model's accuracy, of a fine-tuning's, and of how well an arm suits an example.
SPLITS = {
    "pretraining": (0.04, 0, 0),
    "fine-tuning": (0, 0.04, 0),
    "examples": (0, 0, 1),
    "chance alone": (0, 0, 0),
    "all": (0.01, 0.02, 0.5),
}


def influence(right, test_set="set", rows="rows"):
    return Influence.of(test_set, rows, Counts.of(right), np.ones(len(right), bool))


def simulated(random, models, size, split, seeds=2, languages=1, gain=0, arms=2, tasks=1):
    """The languages' test sets are translations. Accuracies are near a half, where a unit of skill is 0.4."""
    (of_model, of_seed, of_suit), scores = split, []
    for task in range(tasks):
        ease = random.normal(size=size)
        for arm in range(arms):
            luck = 0.7 * random.normal(size=(models, seeds, languages, size))
            skill = (ease + of_suit * random.normal(size=size) + luck) / (1.49 + of_suit**2) ** 0.5
            shift = of_model * random.normal(size=(models, 1)) + of_seed * random.normal(size=(models, seeds))
            right = skill + (shift[..., None, None] + gain * (arm > 0)) / 0.4 > 0
            for model, seed, code in np.ndindex(right.shape[:3]):
                own, place = right[model, seed, code], (str(arm), str(task), f"l{code}", "accuracy")
                packed = influence(own, f"l{code}").packed()
                scores.append(Score(*place, model, seed, own.mean(), influence=packed))
    return compare(scores, "0")


@pytest.mark.slow
@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("size", [200, 2000])
@pytest.mark.parametrize("models", [2, 3, 7])
def test_identical_arms_seldom_get_a_verdict_and_their_interval_covers_0(models, size, split):
    random = np.random.default_rng([models, size])
    rows = [simulated(random, models, size, SPLITS[split]).rows[0] for _ in range(300)]
    assert np.mean([row.is_significant for row in rows]) <= 0.07
    assert np.mean([row.interval[0] < 0 < row.interval[1] for row in rows]) >= 0.93


def test_a_whole_study_of_identical_arms_seldom_gets_any_verdict():
    random = np.random.default_rng(0)
    studies = [simulated(random, 3, 200, SPLITS["examples"], 1, 4, arms=3, tasks=2) for _ in range(150)]
    verdicts = [any(row.is_significant for row in (*s.rows, *(m.contrast for m in s.means))) for s in studies]
    assert np.mean(verdicts) <= 0.07
    assert (
        np.mean([m.contrast.interval[0] < 0 < m.contrast.interval[1] for s in studies for m in s.means])
        >= 0.93
    )


def test_three_seeds_find_ten_points_on_the_mean_of_six_languages():
    random = np.random.default_rng(0)
    means = [simulated(random, 3, 204, (0.012, 0, 0.5), 3, 6, 0.1).means[0].contrast for _ in range(100)]
    assert np.mean([mean.delta for mean in means]) == pytest.approx(0.1, abs=0.005)
    assert np.mean([mean.outcome == "helped" for mean in means]) >= 0.9


@pytest.mark.parametrize("models", [2, 3, 7])
def test_identical_arms_seldom_get_a_verdict_on_geometry(models):
    random, shape = np.random.default_rng(models), (1, 2, 2)

    def geometry(name, seed):
        value = np.full(shape, random.normal(0.5, 0.05), np.float32)
        measure = Measure(value, 0 * value, np.broadcast_to(random.normal(0, 0.005, 100), (*shape, 100)))
        return Geometry(name, seed, ["hi", "bn"], [0], "", "", 9, 0, "", {}, {}, [], {"retrieval": measure})

    gaps = []
    for _ in range(600):
        baseline, arm = arm_means([geometry(name, seed) for name in "ab" for seed in range(models)])
        gaps += alignment_gaps([arm], baseline)
    assert np.mean([outcome != "no detectable difference" for _, outcome in gaps]) <= 0.07
    assert np.mean([gap.interval()[0] < 0 < gap.interval()[1] for gap, _ in gaps]) >= 0.93


@given(st.integers(2, 9), st.integers(0, 99))
def test_with_seeds_alone_and_as_many_on_each_side_it_is_welchs(count, seed):
    a, b = np.random.default_rng(seed).normal(0, [[1], [3]], (2, count))
    sources, welch = (
        [uncertainty.between_runs([(x.var(ddof=1), count) for x in (a, b)])],
        stats.ttest_ind(a, b, equal_var=False),
    )
    assert uncertainty.p_value(a.mean() - b.mean(), sources) == pytest.approx(welch.pvalue)
    assert 2 * uncertainty.half_width(sources) == pytest.approx(np.ptp(welch.confidence_interval()))


def test_two_runs_against_nine_err_no_more_than_they_should():
    a, b = (np.random.default_rng(count).normal(size=(count, 20_000)) for count in (2, 9))
    margin = uncertainty.between_runs([(x.var(0, ddof=1), len(x)) for x in (a, b)]).margin()
    assert (
        np.mean(abs(a.mean(0) - b.mean(0)) > margin)
        < 0.05
        < np.mean(stats.ttest_ind(a, b, equal_var=False).pvalue < 0.05)
    )


@given(st.floats(0.01, 10), st.floats(0.01, 10), st.integers(1, 20), st.floats(0.001, 0.9))
def test_p_is_the_level_at_which_the_interval_reaches_0(of_runs, of_examples, degrees, alpha):
    sources = [Variance(of_runs, degrees), Variance(of_examples, 203)]
    assert uncertainty.p_value(uncertainty.half_width(sources, alpha), sources) == pytest.approx(
        alpha, rel=1e-5
    )


def test_the_variance_is_that_of_the_multi_bootstrap():
    random = np.random.default_rng(0)
    chances = random.uniform(0.2, 0.8, (2, 1, 300)) + random.normal(0, 0.05, (2, 40, 1))
    right = random.uniform(size=chances.shape) < chances
    scores = [
        Score(str(arm), "t", "hi", "accuracy", model, 0, own.mean(), influence=influence(own).packed())
        for arm in range(2)
        for model, own in enumerate(right[arm])
    ]
    [row], deltas = compare(scores, "0").rows, []
    for _ in range(3000):
        drawn = right[..., random.integers(300, size=300)].mean(-1)
        deltas.append(random.choice(drawn[1], 40).mean() - random.choice(drawn[0], 40).mean())
    assert row.of_runs.value + row.of_examples.value == pytest.approx(np.var(deltas), rel=0.15)


@pytest.mark.parametrize("metric", [entity_f1, token_macro_f1, word_accuracy])
def test_influence_gives_the_variance_that_resampling_sentences_does(metric):
    random, tags = np.random.default_rng(0), ["O", "O", "B-PER", "I-PER", "B-LOC"]
    true = [tuple(random.choice(tags, random.integers(1, 12)).tolist()) for _ in range(1500)]
    guessed = [tuple(tag if random.uniform() < 0.7 else "B-LOC" for tag in own) for own in true]
    counts, scored = metric(true, guessed), np.arange(1500) % 3 > 0
    kept = np.flatnonzero(scored)
    assert counts.value(scored) == pytest.approx(
        metric(*([x[at] for at in kept] for x in (true, guessed))).value()
    )
    resampled = [
        counts.value(np.bincount(random.choice(kept, len(kept)), minlength=1500)) for _ in range(1500)
    ]
    unpacked = Influence.unpacked(Influence.of("set", "rows", counts, scored).packed())
    assert unpacked.variance == pytest.approx(np.var(resampled), rel=0.2)


def test_translations_count_once_in_any_order_and_other_test_sets_each():
    random = np.random.default_rng(0)
    first, other, larger = (random.uniform(size=size) < 0.5 for size in (900, 900, 9000))
    alone = influence(first).variance

    def of_mean(second):
        return examples.of_mean([influence(first), second]).value

    assert of_mean(influence(first)) == pytest.approx(alone)
    assert of_mean(influence(random.permutation(first)[:850], rows="shuffled")) == pytest.approx(
        alone, rel=0.1
    )
    assert of_mean(influence(other)) == pytest.approx(alone / 2, rel=0.15)
    assert of_mean(influence(larger, rows="larger")) == pytest.approx(1.1 * alone / 4, rel=0.05)


@given(st.integers(0, 60))
def test_a_cell_that_was_cut_short_is_no_influence(length):
    cell = influence(np.arange(200) % 7 < 3).packed()
    assert Influence.unpacked(cell) and Influence.unpacked(cell[: min(length, len(cell) - 4)]) is None
