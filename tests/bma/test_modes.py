"""Tests that the chains find separated modes and estimate their probabilities."""

import numpy as np
import pytest

from benchmarks import regressions
from rulemine.bma import fit


def get_pips(posterior):
    return posterior.summary()["pip"].sort_index().to_numpy()


@pytest.mark.parametrize(("size", "seed"), [(21, 0), (41, 1), (41, 2), (60, 3)])
def test_chains_find_regressors_that_matter_only_jointly(size, seed):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(1000, size))
    z, error = generator.normal(size=(2, 1000))
    x[:, 3] = x[:, :3].sum(axis=1) + 0.1 * z
    posterior = fit(x, 0.3 * z + x[:, 5] + error)
    assert posterior.converged and get_pips(posterior)[:4].min() > 0.999


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 5, 6, 7, 8])
def test_multimodal_posterior_matches_enumeration(seed):
    _, (x, y) = regressions.make_multimodal_data(seed, 21)
    sampled = fit(x, y)
    assert sampled.converged and not sampled.is_exact
    np.testing.assert_allclose(get_pips(sampled), get_pips(fit(x, y, method="enumerate")), atol=0.03)


@pytest.mark.parametrize(
    ("row_count", "size", "block_size", "t"), [(1000, 40, 3, 20), (200, 60, 6, 30), (40, 60, 5, 60)]
)
def test_symmetric_competing_blocks_have_equal_probability(row_count, size, block_size, t):
    posterior = fit(*regressions.make_symmetric_groups(row_count, size, block_size, t, np.random.default_rng(0)))
    first, second = get_pips(posterior).reshape(2, -1)
    assert posterior.converged and 0.45 < first[0] < 0.6
    np.testing.assert_allclose(first, second, atol=0.03)


def test_chains_find_a_group_with_more_regressors_than_rows():
    posterior = fit(*regressions.make_joint_group(40, 60, 6, 60, np.random.default_rng(0)))
    assert get_pips(posterior)[:6].min() > 0.99


def test_jumps_respect_per_regressor_priors():
    x, y = regressions.make_competing_joint_groups(200, 12, 4, 20, np.random.default_rng(0))
    probabilities = [0.9, 0.2, 0.5, 0.5, 0.3, 0.6, 0.5, 0.5, 1, 0, 0.1, 0.7]
    exact = get_pips(fit(x, y, prior_inclusion=probabilities))
    assert 0.05 < exact[0] < 0.95
    np.testing.assert_allclose(get_pips(fit(x, y, prior_inclusion=probabilities, method="mcmc")), exact, atol=0.02)
