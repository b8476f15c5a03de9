import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from xlmindic.stats import significance as statistics

tied = st.lists(st.sampled_from([0.1, 0.2, 0.3]), min_size=1, max_size=9)
untied = st.lists(st.floats(0, 1), min_size=1, max_size=12, unique=True)


@given(tied | untied, tied | untied, st.sampled_from(["asymptotic", "exact"]), st.booleans())
def test_p_rho_and_r_match_scipy(a, b, method, identical):
    b = a if identical else b
    test = statistics.mann_whitney(a, b, method)
    assert test.rho == pytest.approx(np.mean([(x > y) + (x == y) / 2 for x in a for y in b]))
    if len({*a, *b}) == 1:
        assert (test.p, test.r) == (1, 0)
        return
    assert test.p == pytest.approx(stats.mannwhitneyu(a, b, method=method).pvalue)
    z = stats.norm.isf(stats.mannwhitneyu(a, b, method="asymptotic").pvalue / 2)
    assert test.r == pytest.approx(z / np.sqrt(len(a) + len(b)), abs=1e-9)


def test_the_papers_figures_for_nine_against_nine():
    test = statistics.mann_whitney(range(9, 18), range(9), "asymptotic")
    assert (round(test.p, 7), test.rho, round(test.r, 2)) == (0.0004123, 1, 0.83)
    exact = statistics.mann_whitney(range(9, 18), range(9), "exact")
    assert (round(exact.p, 5), round(exact.r, 2)) == (0.00004, 0.83)
    assert [statistics.effect_size(r) for r in (0.3, 0.31, 0.5, 0.51)] == [
        "small",
        "medium",
        "medium",
        "large",
    ]


@given(st.lists(st.floats(0, 1), max_size=8))
def test_holm_rejects_what_the_step_down_procedure_does(p_values):
    rejected = []
    for rank, p in enumerate(sorted(p_values)):
        if p * (len(p_values) - rank) >= 0.3:
            break
        rejected.append(p)
    assert sorted(p for p, q in zip(p_values, statistics.holm(p_values), strict=True) if q < 0.3) == rejected


def test_a_family_spends_its_part_of_the_level_on_its_languages_before_it_hands_it_on():
    [first, second] = statistics.holm_with_gates([[0.001, 0.2, 0.004], [0.03, 0.0001, 0.0001]])
    assert first == pytest.approx([0.002, 0.2, 0.016])
    assert second == pytest.approx([0.06] * 3)  # and not 0.03, as a language of the first is undecided


def test_with_gates_the_chance_of_any_false_finding_is_the_level_though_some_effects_are_real():
    random, errors = np.random.default_rng(0), 0
    for _ in range(4000):
        real = [[0, 0, *random.uniform(size=5)] for _ in range(3)]
        adjusted = statistics.holm_with_gates([*real, list(random.uniform(size=7))])
        errors += min(*(min(own[2:]) for own in adjusted[:3]), *adjusted[3]) < 0.05
    assert 0.035 < errors / 4000 < 0.06


def test_rank_correlation_is_spearmans_with_an_exact_p():
    x, y = [1, 2, 3, 4, 5], [9, 7, 7, 3, 4]
    assert statistics.rank_correlation(x, y)[0] == pytest.approx(stats.spearmanr(x, y).statistic)
    assert statistics.rank_correlation(x, x) == pytest.approx((1, 2 / 120))
