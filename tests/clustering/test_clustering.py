import io
from collections import Counter
from math import exp, lgamma

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, sparse
from sklearn.metrics import adjusted_rand_score

import rulemine as rm
from benchmarks.datasets import make_planted_clusters
from rulemine.clustering import _dirichlet_process, adjusted_rand_index, sample_partitions
from tests.helpers import run_command

SIX_ROWS = np.array([[1, 1, 0, 0], [1, 1, 0, 1], [1, 1, 0, 0], [0, 0, 1, 1], [0, 1, 1, 1], [0, 0, 1, 0]])


def enumerate_partitions(row_count):
    partitions = [(0,)]
    for _ in range(row_count - 1):
        partitions = [(*labels, label) for labels in partitions for label in range(max(labels) + 2)]
    return partitions


def compute_exact_posterior(concentration):
    def compute_prior(cluster_count):
        def compute_conditional_prior(alpha):
            return alpha**cluster_count * exp(lgamma(alpha) - lgamma(alpha + len(SIX_ROWS)))

        if concentration:
            return compute_conditional_prior(concentration)
        return integrate.quad(lambda alpha: compute_conditional_prior(alpha) * exp(-alpha), 0, 80)[0]

    weights = {}
    for labels in enumerate_partitions(len(SIX_ROWS)):
        weights[labels] = compute_prior(max(labels) + 1)
        for rows in (SIX_ROWS[np.array(labels) == cluster] for cluster in set(labels)):
            n = len(rows)
            weights[labels] *= exp(
                lgamma(n) + sum(lgamma(k + 1) + lgamma(n - k + 1) - lgamma(n + 2) for k in rows.sum(0))
            )
    return {labels: weight / sum(weights.values()) for labels, weight in weights.items()}


@pytest.mark.parametrize(("concentration", "use_gibbs"), [(None, True), (0.7, False)])
def test_sampled_partitions_match_exact_posterior(concentration, use_gibbs, monkeypatch):
    if not use_gibbs:  # Gibbs sweeps would hide a wrong split-merge move
        monkeypatch.setattr(_dirichlet_process, "run_gibbs_sweep", lambda *arguments: None)
    sweeps = 150_000 if use_gibbs else 300_000
    frequencies = Counter(
        map(tuple, sample_partitions(SIX_ROWS, sweeps, concentration=concentration).partitions.tolist())
    )
    expected = compute_exact_posterior(concentration)
    assert (
        len(expected) == 203 and sum(abs(frequencies[labels] / sweeps - p) for labels, p in expected.items()) / 2 < 0.02
    )


def test_adjusted_rand_index_matches_scikit_learn():
    first, second = np.random.default_rng(0).integers(0, 3, (2, 50))
    second[:25] = first[:25]
    assert adjusted_rand_index(first, second) == pytest.approx(adjusted_rand_score(first, second))
    expected_population_index = adjusted_rand_score(first.repeat(2000), second.repeat(2000))
    assert adjusted_rand_index(first, second, np.ones(50)) == pytest.approx(expected_population_index, abs=1e-4)


@pytest.mark.parametrize("n_clusters", range(2, 9))
def test_planted_clusters_are_recovered(n_clusters):
    matrix, true_labels = make_planted_clusters(50_000, n_clusters, 100 + n_clusters)
    clustering = rm.cluster(matrix)
    assert (len(clustering), clustering.capped, clustering.chains_agree, clustering.sample_size) == (
        n_clusters,
        False,
        True,
        1000,
    )
    assert adjusted_rand_score(true_labels, clustering.labels) > 0.97
    assert clustering.number_posterior.idxmax() in (n_clusters, n_clusters + 1)


@pytest.mark.parametrize("shape", [(20_000, 41), (5000, 4), (40, 10), (1, 3), (300, 1), (300, 2)])
def test_independent_columns_are_one_cluster(shape):
    rng = np.random.default_rng(0)
    assert len(rm.cluster(rng.random(shape) < rng.random(shape[1]))) == 1


def test_clustering_statistics_match_direct_computation():
    matrix, _ = make_planted_clusters(5000, 3, 0)
    frame, weights = pd.DataFrame(matrix).add_prefix("x"), np.arange(5000) % 3 / 7
    clustering = rm.cluster(rm.Transactions.from_matrix(frame, weights=weights), threads=1)
    within = 0
    for cluster, cluster_rows in enumerate(clustering):
        cluster_weights = weights * (clustering.labels == cluster)
        assert clustering.shares[cluster] == pytest.approx(cluster_weights.sum() / weights.sum())
        np.testing.assert_allclose(clustering.profiles.loc[cluster], cluster_weights @ matrix / cluster_weights.sum())
        np.testing.assert_allclose(cluster_rows.item_support(), cluster_weights @ matrix / cluster_weights.sum())
        typical_items = tuple(frame.columns[cluster_weights @ matrix / cluster_weights.sum() > 0.5])
        assert clustering.summary()["typical"][cluster] == typical_items
        within += clustering.shares[cluster] * np.cov(matrix.T, aweights=cluster_weights, bias=True)
    sd, pair = np.sqrt(np.diag(np.cov(matrix.T, aweights=weights, bias=True))), clustering.explained().iloc[0]
    a, b = int(pair["a"][1:]), int(pair["b"][1:])
    assert pair["within"] == pytest.approx(within[a, b] / sd[a] / sd[b]) and pair["explained"] > 0.9
    for new_rows in (frame.iloc[:, ::-1], matrix, sparse.csr_array(matrix), list(clustering.data)):
        assert np.array_equal(clustering.assign(new_rows), clustering.labels)
    assert np.array_equal(rm.cluster(clustering.data, threads=3).labels, clustering.labels)
    assert rm.cluster(clustering.data, max_clusters=2).capped


def test_growth_clusters_are_stable():
    long_posterior, short_posterior = (
        rm.bma.fit(rm.datasets.fls()),
        rm.bma.fit(rm.datasets.fls(), draws=300_000, seed=1),
    )
    clustering, reseeded, short_clustering = (
        rm.cluster(long_posterior, seed=0),
        rm.cluster(long_posterior, seed=1),
        rm.cluster(short_posterior),
    )
    assert clustering.capped and "capped" in repr(clustering)
    assert len(clustering) == len(reseeded) == len(short_clustering)
    assert adjusted_rand_score(clustering.labels, reseeded.labels) > 0.95
    assert adjusted_rand_score(clustering.assign(short_posterior), short_clustering.labels) > 0.85
    assert np.abs(clustering.shares - short_clustering.shares).max() < 0.05


def test_prior_sensitivity_matches_separate_fits(tmp_path):
    data = rm.datasets.fls().iloc[:, :11]
    table = rm.prior_sensitivity(data, g=["uip", 3], model_prior="uniform")
    first, second = (rm.bma.fit(data, g=g, model_prior="uniform").summary()["pip"] for g in ("uip", 3))
    assert table.loc[("inclusion", "largest change")].tolist() == [0, (first - second).abs().max()]
    assert table.loc[("clusters", "adjusted Rand index"), "uip, uniform"] == pytest.approx(1)
    data.to_csv(tmp_path / "g.csv")
    output = run_command("sensitivity", tmp_path / "g.csv", "--g", "uip,3", "--model-prior", "uniform").stdout
    np.testing.assert_allclose(pd.read_csv(io.StringIO(output), index_col=[0, 1]), table)


def test_cluster_command_writes_summary_and_labels(tmp_path):
    matrix, true_labels = make_planted_clusters(2000, 3, 0)
    pd.DataFrame(matrix).add_prefix("x").to_csv(tmp_path / "m.csv", index_label="id")
    result = run_command("cluster", tmp_path / "m.csv", "--labels", tmp_path / "labels.csv")
    assert "3 clusters" in result.stderr and len(pd.read_csv(io.StringIO(result.stdout))) == 3
    assert adjusted_rand_score(true_labels, pd.read_csv(tmp_path / "labels.csv")["cluster"]) > 0.97
