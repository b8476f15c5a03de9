import jax
import numpy as np
import pytest
from scipy import stats

from xlmindic.models.dropout import dropout


def kept(seed, rate, shape=(600, 512)):
    return np.asarray(dropout(np.ones(shape, np.float32), rate, jax.random.key(seed)))


@pytest.mark.parametrize("rate", [0.01, 0.1, 0.5, 0.9])
def test_rows_and_columns_lose_as_many_as_independent_draws_would(rate):
    values = np.stack([kept(seed, rate) for seed in range(40)])
    np.testing.assert_allclose(np.unique(values[0]), [0, 1 / (1 - rate)], rtol=1e-6)
    assert stats.binomtest(int((values == 0).sum()), values.size, rate).pvalue > 0.001
    for axis in (1, 2):
        size = values.shape[axis]
        spreads = ((values == 0).sum(axis) - size * rate) ** 2 / (size * rate * (1 - rate))
        assert stats.kstest(spreads.sum(1), stats.chi2(spreads.shape[1]).cdf).pvalue > 0.001


def test_a_mask_tells_nothing_of_its_neighbours_or_of_the_next_keys():
    mask = kept(0, 0.5)
    others = [np.roll(mask, shift, axis) for shift in (1, 2, 16, 256) for axis in (0, 1)]
    for other in [*others, kept(1, 0.5), kept(2**16, 0.5)]:
        assert abs(np.corrcoef(mask.ravel(), other.ravel())[0, 1]) < 4 / np.sqrt(mask.size)
