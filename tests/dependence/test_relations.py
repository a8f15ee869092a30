"""Tests the difference between unrelated and undecided pairs, and the estimates for a posterior's pairs."""

import numpy as np
import pandas as pd
import pytest

import rulemine as rm


def make_rows(cell_counts):
    return np.repeat([[1, 1], [1, 0], [0, 1], [0, 0]], cell_counts, axis=0)


@pytest.mark.parametrize(
    ("cell_counts", "expected"),
    [
        ([500, 500, 500, 500], "unrelated"),
        ([5, 5, 5, 5], "undecided"),
        ([620, 380, 380, 620], "undecided"),  # the log odds ratio is 0.98
        ([700, 300, 300, 700], "complements"),
        ([0, 2, 2, 5000], "undecided"),
    ],
)
def test_a_pair_is_unrelated_only_if_its_interval_excludes_a_relation(cell_counts, expected):
    assert rm.jointness_pairs(make_rows(cell_counts))["relation"].tolist() == [expected]


def test_strata_can_exclude_a_relation_and_clusters_can_allow_one():
    rows = np.vstack([make_rows([810, 90, 90, 10]), make_rows([10, 90, 90, 810])] * 2)
    strata = np.tile([0, 1], 2).repeat(1000)
    assert rm.jointness_pairs(rows)["relation"][0] == "strong complements"
    assert rm.jointness_pairs(rows, stratify_by=strata)["relation"][0] == "unrelated"
    clusters = np.arange(2000) // 250
    assert rm.jointness_pairs(make_rows([500] * 4), cluster_by=clusters)["relation"][0] == "undecided"


@pytest.mark.filterwarnings("ignore::rulemine.errors.ConvergenceWarning")
def test_no_pair_of_the_growth_data_is_related_under_one_seed_and_unrelated_under_another():
    relations = {}
    for seed in range(3):
        posterior = rm.bma.fit(rm.datasets.fls(), burn=40_000, draws=400_000, seed=seed)
        pairs = rm.jointness_pairs(posterior).set_index(["a", "b"])
        relations[seed] = pairs["relation"].astype(str)
        assert relations[seed]["LifeExp", "GDP60"] == "undecided"
        estimates = pairs.drop(columns=["relation", "reason", "size_adjusted_low", "size_adjusted_high"])
        assert not np.isinf(estimates).any(axis=None)
        assert pairs.loc[pairs["smallest_cell"] == 0, ["yule_q", "log_odds_ratio"]].isna().all(axis=None)
        assert not (pairs["adjusted_yule_q"].abs() == 1).any()
    table = pd.DataFrame(relations)
    is_related = table.map(lambda relation: relation.endswith(("complements", "substitutes"))).any(axis=1)
    is_unrelated = (table == "unrelated").any(axis=1)
    assert is_related.sum() > 10 and is_unrelated.sum() > 400 and not (is_related & is_unrelated).any()


def test_adjusted_measure_is_within_its_error_of_the_enumeration():
    data = rm.datasets.fls().iloc[:, :11]
    exact_posterior = rm.bma.fit(data)
    models = exact_posterior.adjusted().models()
    covariances = np.cov(models.to_matrix().T, aweights=models.weights)
    expected = pd.DataFrame(covariances / np.sqrt(np.outer(*[np.diag(covariances)] * 2)), models.items, models.items)
    exact, sampled = (
        rm.jointness_pairs(posterior, "phi").set_index(["a", "b"])
        for posterior in (exact_posterior, rm.bma.fit(data, method="mcmc", burn=10_000, draws=200_000, seed=0))
    )
    expected = expected.stack().reindex(exact.index)
    np.testing.assert_allclose(exact["adjusted_phi"], expected, atol=1e-9)
    assert not exact["adjusted_mcse"].any() and "undecided" not in set(exact["relation"])
    z_scores = ((sampled["adjusted_phi"] - expected) / sampled["adjusted_mcse"]).dropna()
    assert len(z_scores) > 25 and 0.6 < z_scores.std() < 1.5
