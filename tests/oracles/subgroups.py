"""Subgroup discovery by brute force: every conjunction is tested on its own rows, with no sums shared."""

import math
from itertools import combinations

import numpy as np
from scipy import special, stats


def compute_scores(values):
    """Return the winsorized `values` and their midranks."""
    ordered = np.sort(values)
    median = ordered[math.ceil(len(values) / 2) - 1]
    lower_rank = max(math.ceil(0.01 * np.sum(values < median)), 1)
    upper_rank = math.ceil(len(values) - 0.01 * np.sum(values > median))
    return values.clip(ordered[lower_rank - 1], ordered[upper_rank - 1]), stats.rankdata(values)


def _compute_poisson_root(observed, expected):
    return math.sqrt(2 * (observed * math.log(observed / expected) - observed + expected)) if expected > 0 else math.inf


def _compute_statistic(inside, outside, *, adjusts_skewness):
    parent = np.concatenate([inside, outside])
    difference = inside.mean() - outside.mean()
    if difference <= 0 or np.ptp(parent) == 0:
        return 0.0
    welch_error = math.sqrt(inside.var(ddof=1) / len(inside) + outside.var(ddof=1) / len(outside)) or 1e-12
    pooled_error = parent.std(ddof=1) * math.sqrt(1 / len(inside) + 1 / len(outside))
    welch, pooled = difference / welch_error, difference / pooled_error
    if adjusts_skewness:  # a Poisson count with the mean 1 / skewness² has this skewness
        inside_cumulant, outside_cumulant, parent_cumulant = (
            np.mean((sample - sample.mean()) ** 3) for sample in (inside, outside, parent)
        )
        skewness = (inside_cumulant / len(inside) ** 2 - outside_cumulant / len(outside) ** 2) / welch_error**3
        if skewness * welch > 1e-4:
            welch = _compute_poisson_root(skewness**-2, skewness**-2 - welch / skewness)
        skewness = parent_cumulant * (len(inside) ** -2 - len(outside) ** -2) / pooled_error**3
        if skewness * pooled > 1e-4:
            pooled = _compute_poisson_root(skewness**-2 + pooled / skewness, skewness**-2)
    return min(welch, pooled)


def _compute_p_value(values, scores, rows, parent_rows, clusters):
    rest = parent_rows & ~rows
    degrees = min(np.count_nonzero(np.bincount(clusters[side])) for side in (rows, rest)) - 1
    if degrees < 1 or values[rows].mean() <= values[rest].mean():
        return 1.0
    statistics = []
    for score, adjusts_skewness in zip(scores, (True, False), strict=True):
        products = (rows[parent_rows] - rows[parent_rows].mean()) * (score[parent_rows] - score[parent_rows].mean())
        design_effect = np.sum(np.bincount(clusters[parent_rows], products) ** 2) / (np.sum(products**2) or 1)
        statistic = _compute_statistic(score[rows], score[rest], adjusts_skewness=adjusts_skewness)
        statistics.append(statistic / math.sqrt(max(design_effect, 1)))
    return special.stdtr(degrees, -(max(statistics) if statistics[0] >= 2 else statistics[0]))


def find_subgroups(matrix, values, k, max_len, alpha=0.05, max_overlap=0.5, min_count=1, clusters=None):
    """Return the item ids, the quality and the corrected p-value of the top `k` subgroups with a high mean."""
    clusters = np.arange(len(values)) if clusters is None else clusters
    scores = compute_scores(values)
    items = np.flatnonzero(matrix.any(axis=0)).tolist()
    candidates = []
    for length in range(1, max_len + 1):
        for itemset in combinations(items, length):
            rows = matrix[:, itemset].all(axis=1)
            if rows.sum() >= min_count and (excess := values[rows].mean() - values.mean()) > 0:
                candidates.append((-round(math.sqrt(rows.sum()) * excess, 9), length, itemset, rows))
    results, selected_rows = [], []
    for negative_quality, length, itemset, rows in sorted(candidates, key=lambda candidate: candidate[:3]):
        if any((rows & other).sum() / (rows | other).sum() > max_overlap for other in selected_rows):
            continue
        factor = 2 * 2**length * math.comb(len(items), length)
        p_value = 0.0
        for parent in dict.fromkeys([*combinations(itemset, length - 1), ()]):
            parent_rows = matrix[:, parent].all(axis=1)
            p_value = max(p_value, factor * _compute_p_value(values, scores, rows, parent_rows, clusters))
            if p_value > alpha:
                break
        else:
            results.append((itemset, -negative_quality, p_value))
            selected_rows.append(rows)
        if len(results) == k:
            break
    return results
