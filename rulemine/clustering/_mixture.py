"""Summaries of sampled partitions: their comparison and consensus, and finite Bernoulli mixtures fitted by EM."""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse

from rulemine._core.rows import PackedRows
from rulemine._utils.parallel import check_cancelled, map_tasks, split_range
from rulemine._utils.types import FloatArray, Int64Array, IntArray
from rulemine.clustering._kernels import assign_clusters, run_expectation_step

_ROWS_PER_TASK = 2**14
_PSEUDOCOUNT = 0.5  # added to each item's presence and absence, so that no new row has probability 0
_MIN_CLUSTER_PROPORTION = 0.01
_MIN_LOG_LIKELIHOOD_GAIN = 5  # the minimum gain in total log likelihood over a single cluster
_SEPARATION_THRESHOLD = 0.95  # the minimum certainty of clusters that do not overlap
_STABILITY_THRESHOLD = 0.9  # the minimum adjusted Rand index between stable fits to separate samples
_STABILITY_TOLERANCE = 0.02  # prefer more clusters if their stability is within this tolerance of the maximum
_FINAL_SAMPLE_SIZE = 200_000
_SEARCH_SAMPLE_SIZE = 6000
_BOOTSTRAP_SAMPLE_SIZE = 3000
_BOOTSTRAP_FIT_COUNT = 6
_MAX_CANDIDATE_CLUSTERS = 6
_RESTART_COUNT = 8


def adjusted_rand_index(first: IntArray, second: IntArray, weights: FloatArray | None = None) -> float:
    """Compute the adjusted Rand index of two partitions of the same rows.

    Parameters
    ----------
    first, second : array of int
        The cluster of each row in the two partitions, numbered from 0.
    weights : array, optional
        The weight of each row, treated as its fraction of a large population.

    Returns
    -------
    float
        The index: 1 for equal partitions, and about 0 for independent ones.

    Examples
    --------
    >>> adjusted_rand_index(np.array([0, 0, 1]), np.array([1, 1, 0]))
    1.0
    """
    table = sparse.coo_array(
        (np.ones(len(first)) if weights is None else weights / weights.sum(), (first, second))
    ).toarray()

    def count_pairs(sizes: FloatArray) -> float:
        return float((sizes * (sizes - 1 if weights is None else sizes)).sum())

    first_pair_count = count_pairs(table.sum(axis=1))
    second_pair_count = count_pairs(table.sum(axis=0))
    expected_index = first_pair_count * second_pair_count / (count_pairs(table.sum(keepdims=True)) or 1)
    denominator = (first_pair_count + second_pair_count) / 2 - expected_index
    return 1.0 if denominator <= 1e-12 * first_pair_count else (count_pairs(table) - expected_index) / denominator


def find_least_squares_partition(partitions: Int64Array) -> Int64Array:
    """Return Dahl's summary of `partitions` (draws × rows): the draw nearest to the mean co-clustering matrix."""
    cluster_counts = partitions.max(axis=1) + 1
    draw_indices = np.repeat(np.arange(len(partitions)), cluster_counts)
    cluster_ids = partitions + (np.cumsum(cluster_counts) - cluster_counts)[:, None]  # distinct across draws
    row_indices = np.indices(partitions.shape)[1]
    membership = sparse.csr_array((np.ones(partitions.size), (cluster_ids.ravel(), row_indices.ravel())))
    overlaps = (membership @ membership.T).power(2)
    losses = np.bincount(draw_indices, overlaps.diagonal() - 2 * overlaps.sum(axis=1) / len(partitions))
    return partitions[losses.argmin()]


class WeightedRows(NamedTuple):
    rows: PackedRows
    weights: FloatArray  # the weights sum to the number of observations


@dataclass(frozen=True)
class Mixture:
    """A finite mixture of Bernoulli profiles, stored as its sufficient statistics."""

    sums: FloatArray  # (items + 1) × clusters: the weight of each item, then the total weight
    log_likelihood: float = -np.inf  # per observation
    certainty: float = 1.0  # the mean probability of a row's most probable cluster

    @classmethod
    def from_labels(cls, data: WeightedRows, labels: Int64Array) -> Mixture:
        """Create the mixture in which each row of `data` belongs entirely to its cluster in `labels`."""
        cluster_sums = []
        for cluster in np.unique(labels):
            row_indices = np.flatnonzero(labels == cluster)
            weights = data.weights[row_indices]
            cluster_sums.append([*weights @ data.rows.take(row_indices).to_booleans(), weights.sum()])
        return cls(np.array(cluster_sums).T)

    def __len__(self) -> int:
        return self.sums.shape[1]

    @property
    def proportions(self) -> FloatArray:
        return self.sums[-1] / self.sums[-1].sum()

    def select_clusters(self, cluster_indices: IntArray) -> Mixture:
        return Mixture(self.sums[:, cluster_indices], self.log_likelihood, self.certainty)

    def _compute_log_odds(self) -> FloatArray:
        """Return the items × clusters log odds, padded to a multiple of 8 columns. The last row scores an empty row."""
        profiles = (self.sums[:-1] + _PSEUDOCOUNT) / (self.sums[-1] + 2 * _PSEUDOCOUNT)
        empty_row_scores = np.log(self.proportions + 1e-300) + np.log1p(-profiles).sum(axis=0)
        log_odds = np.zeros((len(self.sums), -(-len(self) // 8) * 8))
        log_odds[:, : len(self)] = np.vstack([np.log(profiles) - np.log1p(-profiles), empty_row_scores])
        return log_odds

    def assign_rows(self, rows: PackedRows) -> Int64Array:
        """Return the index of the most probable cluster for each of `rows`."""
        log_odds = self._compute_log_odds()
        labels = np.empty(len(rows), np.int64)

        def assign_batch(span: tuple[int, int]) -> None:
            batch = slice(*span)
            assign_clusters(rows.words[batch], log_odds, len(self), np.empty(log_odds.shape[1]), labels[batch])

        map_tasks(assign_batch, split_range(len(rows), _ROWS_PER_TASK))
        return labels

    def run_em_step(self, data: WeightedRows) -> Mixture:
        """Return the mixture after one EM step on `data`. Its log likelihood and certainty are those of `self`."""
        log_odds = self._compute_log_odds()
        total_weight = data.weights.sum()

        def compute_batch_statistics(span: tuple[int, int]) -> tuple[FloatArray, FloatArray]:
            batch = slice(*span)
            sums = np.zeros(log_odds.shape)
            scores = np.empty(log_odds.shape[1])
            totals = run_expectation_step(
                data.rows.words[batch], data.weights[batch], log_odds, len(self), scores, sums
            )
            return sums, np.array(totals)

        check_cancelled()
        batch_statistics = map_tasks(compute_batch_statistics, split_range(len(data.rows), _ROWS_PER_TASK))
        sums, totals = (np.sum(statistic, axis=0) for statistic in zip(*batch_statistics, strict=True))
        return Mixture(sums[:, : len(self)], *totals / total_weight)

    def run_em(self, data: WeightedRows, tolerance: float = 1e-5, max_steps: int = 200) -> Mixture:
        """Run EM on `data` until the log likelihood per observation improves by less than `tolerance`."""
        previous = self.run_em_step(data)
        for _ in range(max_steps):
            current = previous.run_em_step(data)
            if current.log_likelihood - previous.log_likelihood < tolerance:
                break
            previous = current
        return current


class MixtureFit(NamedTuple):
    mixture: Mixture
    inferred_count: int  # the number of clusters before any cap


def sample_row_indices(data: WeightedRows, size: int, rng: np.random.Generator) -> Int64Array:
    """Return the indices of a stratified sample of `data`, drawn with `rng`.

    One row is drawn from each of `size` equal intervals of cumulative weight.
    """
    cumulative_weights = np.cumsum(data.weights)
    points = (np.arange(size) + rng.random(size)) * (cumulative_weights[-1] / size)
    return np.searchsorted(cumulative_weights, points).clip(max=len(cumulative_weights) - 1)


def _subsample_rows(data: WeightedRows, size: int, rng: np.random.Generator) -> WeightedRows:
    """Return a sample of `size` draws from `data` with duplicates merged, or `data` if it has at most `size` rows."""
    if len(data.rows) <= size:
        return data
    row_indices, multiplicities = np.unique(sample_row_indices(data, size, rng), return_counts=True)
    return WeightedRows(data.rows.take(row_indices), multiplicities.astype(np.float64))


def _drop_small_clusters(mixture: Mixture) -> Mixture:
    threshold = min(_MIN_CLUSTER_PROPORTION, mixture.proportions.max())
    return mixture.select_clusters(np.flatnonzero(mixture.proportions >= threshold))


def fit_stable_mixture(
    initial: Mixture, data: WeightedRows, max_clusters: int | None, rng: np.random.Generator
) -> MixtureFit:
    """Refine the `initial` mixture by EM on `data`, and reduce it to at most `max_clusters` clusters.

    If `max_clusters` is None, clusters that overlap and vary between samples are reduced to the most stable number.
    """
    search_sample = _subsample_rows(data, _SEARCH_SAMPLE_SIZE, rng)
    final_sample = _subsample_rows(data, _FINAL_SAMPLE_SIZE, rng)
    full_mixture = _drop_small_clusters(_drop_small_clusters(initial).run_em(search_sample, 1e-4))
    single_cluster = Mixture(full_mixture.sums.sum(axis=1, keepdims=True)).run_em_step(search_sample)
    gain = (full_mixture.log_likelihood - single_cluster.log_likelihood) * search_sample.weights.sum()
    if gain < _MIN_LOG_LIKELIHOOD_GAIN:
        full_mixture = single_cluster  # with very few items, the sampled clusters reflect only the prior
    mixture = full_mixture
    rngs = rng.spawn(_MAX_CANDIDATE_CLUSTERS)
    if max_clusters is not None and max_clusters < len(full_mixture):
        restart_sample = _subsample_rows(data, 5 * _SEARCH_SAMPLE_SIZE, rng)
        mixture = _fit_mixture_with_restarts(full_mixture, max_clusters, restart_sample, rng)
    elif (
        max_clusters is None
        and len(full_mixture) > 2
        and full_mixture.certainty < _SEPARATION_THRESHOLD
        and _estimate_stability(full_mixture, final_sample, rng) < _STABILITY_THRESHOLD
    ):
        cluster_counts = range(2, min(len(full_mixture), _MAX_CANDIDATE_CLUSTERS + 1))
        fits = map_tasks(
            lambda k: _fit_mixture_with_restarts(full_mixture, k, search_sample, rngs[k - 2]), cluster_counts
        )
        stabilities = map_tasks(lambda k: _estimate_stability(fits[k - 2], final_sample, rngs[k - 2]), cluster_counts)
        mixture = fits[np.flatnonzero(np.array(stabilities) >= max(stabilities) - _STABILITY_TOLERANCE)[-1]]
    return MixtureFit(mixture.run_em(final_sample, 2e-6), len(full_mixture))


def _fit_mixture_with_restarts(
    mixture: Mixture, cluster_count: int, data: WeightedRows, rng: np.random.Generator
) -> Mixture:
    """Return the EM fit to `data` with the highest log likelihood among `_RESTART_COUNT` restarts.

    Each restart is initialized with `cluster_count` random clusters of `mixture`.
    """
    probabilities = (mixture.proportions + 1e-9) / (mixture.proportions + 1e-9).sum()
    starts = [
        mixture.select_clusters(rng.choice(len(mixture), cluster_count, replace=False, p=probabilities))
        for _ in range(_RESTART_COUNT)
    ]
    return max(map_tasks(lambda start: start.run_em(data, 1e-4), starts), key=lambda fit: fit.log_likelihood)


def _estimate_stability(mixture: Mixture, data: WeightedRows, rng: np.random.Generator) -> float:
    """Return the mean adjusted Rand index between EM fits to bootstrap samples of `data`, started from `mixture`."""
    size = int(min(_BOOTSTRAP_SAMPLE_SIZE, data.weights.sum()))
    probabilities = data.weights / data.weights.sum()

    def resample_rows() -> PackedRows:
        return data.rows.take(np.sort(rng.choice(len(probabilities), size, p=probabilities)))

    test_rows = resample_rows()
    fits = [mixture.run_em(WeightedRows(resample_rows(), np.ones(size)), 3e-5) for _ in range(_BOOTSTRAP_FIT_COUNT)]
    partitions = [fit.assign_rows(test_rows) for fit in fits]
    return float(np.mean([adjusted_rand_index(a, b) for a, b in combinations(partitions, 2)]))
