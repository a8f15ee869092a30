"""Tests whether each condition of a subgroup raises the mean of a numeric target, with a correction for the search.

A subgroup is compared with the rest of each *parent*: the rows that meet all of its conditions but one, and all rows.
The target's outliers would leave a test of its raw values no power, so two bounded scores replace it: the winsorized
target, and its rank. Either may show the difference, at half the significance level.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
lazy from scipy import special

from rulemine._core.database import Database
from rulemine._core.itemset_array import ItemsetArray, deduplicate_itemsets
from rulemine._core.rows import PackedRows, compute_offsets, invert_ids
from rulemine._jit.intrinsics import allocate_aligned
from rulemine._utils.parallel import map_tasks, split_range
from rulemine._utils.types import FloatArray, Int64Array
from rulemine.discovery import _subgroup_kernels as kernels
from rulemine.results._significance import compute_log_critical_level

_WINSORIZED_FRACTION = 0.01  # of the values on each side of the median
_SCORE_COUNT = 2
_TABULATED_DEGREES = 64
_ROWS_PER_TASK = 2**21  # summed over the task's itemsets


def _compute_scores(values: FloatArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the winsorized `values` and their midranks, both standardized.

    The limits of winsorization ignore the values that equal the median, which may be nearly all, such as zeros.
    """
    distinct_values, codes = np.unique(values, return_inverse=True)
    value_weights = np.bincount(codes, weights)
    cumulative_weights = np.cumsum(value_weights)
    total = cumulative_weights[-1]
    midranks = cumulative_weights - value_weights / 2
    median = np.searchsorted(cumulative_weights, total / 2)
    lower_tail = _WINSORIZED_FRACTION * (cumulative_weights[median] - value_weights[median])
    upper_tail = _WINSORIZED_FRACTION * (total - cumulative_weights[median])
    limits = distinct_values[np.searchsorted(cumulative_weights, [lower_tail, total - upper_tail])]

    def standardize_scores(scores: FloatArray) -> FloatArray:
        deviations = scores - np.average(scores, weights=value_weights)
        return (deviations / (math.sqrt(np.average(deviations**2, weights=value_weights)) or 1))[codes]

    return standardize_scores(distinct_values.clip(*limits)), standardize_scores(midranks)


def compute_row_moments(values: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the moments of each row, for the target `values` and `weights` in numbers of observations."""
    values = np.ldexp(values, -np.frexp(np.abs(values).max())[1])  # no square overflows
    weighted_deviations = weights * (values - np.average(values, weights=weights))
    # On this grid, sums are exact in any order. So subgroups with the same rows have the same quality.
    exponent = 52 - np.frexp(np.abs(weighted_deviations).sum())[1]
    weighted_deviations = np.rint(np.ldexp(weighted_deviations, exponent))
    winsorized, ranks = _compute_scores(values, weights)
    moments = allocate_aligned(len(values) * kernels.MOMENT_COUNT, np.float64).reshape(len(values), -1)
    moments[:, kernels.WEIGHT] = weights
    moments[:, kernels.DEVIATION] = weighted_deviations
    moments[:, kernels.EXCESS_SQUARED] = np.maximum(weighted_deviations, 0) ** 2 / weights
    for first_moment, scores, max_power in ((kernels.WINSORIZED, winsorized, 3), (kernels.RANK, ranks, 2)):
        products = weights
        for moment in range(first_moment, first_moment + max_power):
            moments[:, moment] = products = products * scores
    return moments


@dataclass(frozen=True, eq=False)
class SubgroupTester:
    """The tests of the subgroups of `database`, with up to `max_len` conditions and a family-wise error of `alpha`."""

    database: Database
    row_moments: FloatArray
    clusters: Int64Array  # per row, in ascending order; empty if the observations are independent
    max_len: int
    alpha: float

    @cached_property
    def total_moments(self) -> FloatArray:
        return self.row_moments.sum(axis=0)

    @cached_property
    def _levels(self) -> FloatArray:
        """The significance level of one score's test, for subgroups of 1, 2, … conditions."""
        item_count = int(np.count_nonzero(self.database.item_counts)) + 1  # the target takes the consequent's role
        lengths = range(1, self.max_len + 1)
        return np.exp([compute_log_critical_level(self.alpha, n, item_count, math.log(_SCORE_COUNT)) for n in lengths])

    @cached_property
    def critical_values(self) -> FloatArray:
        """The minimum significant t statistic, by length − 1 and degrees of freedom. The last column is for ∞."""
        degrees = [*range(1, _TABULATED_DEGREES), np.inf]
        quantiles = np.abs(special.stdtrit(degrees, self._levels[:, None]))
        return np.column_stack([np.full(self.max_len, np.inf), quantiles])

    def compute_min_weight(self) -> float:
        """Return a lower bound on the observations of a significant subgroup, in which every score is the maximum."""
        scores = self.row_moments[:, [kernels.WINSORIZED, kernels.RANK]] / self.row_moments[:, [kernels.WEIGHT]]
        degrees = np.arange(_TABULATED_DEGREES + 1)
        max_weights = degrees + 2.0
        rest_fractions = np.maximum(1 - max_weights / self.total_moments[kernels.WEIGHT], 1e-300)
        is_reachable = scores.max() * np.sqrt(max_weights / rest_fractions) >= self.critical_values.min(axis=0)
        return float(degrees[is_reachable].min(initial=_TABULATED_DEGREES) + 1) - 1e-6

    def _build_bitsets(self, itemsets: ItemsetArray) -> kernels.ItemsetBitsets:
        ids = itemsets.find_used_items()
        all_rows = PackedRows.from_booleans(np.ones((1, len(self.database)), bool))
        bitsets = np.vstack([self.database.rows.to_packed(ids).transpose().words, all_rows.words])
        items = invert_ids(ids, len(self.database.labels))[itemsets.items]
        return kernels.ItemsetBitsets(bitsets, itemsets.offsets.astype(np.int64), items)

    def compute_p_values(self, subgroups: ItemsetArray, moments: FloatArray) -> FloatArray:
        """Return the largest p-value of each of `subgroups` with `moments`, multiplied by its Bonferroni factor.

        A p-value above `alpha` is not exact.
        """
        count, lengths = len(subgroups), subgroups.lengths
        parents, parent_indices = deduplicate_itemsets(subgroups.list_immediate_subsets(), len(self.database.labels))
        empty_itemset = ItemsetArray.from_lengths(np.zeros(1, np.int64), subgroups.items[:0])
        itemsets = self._build_bitsets(ItemsetArray.from_parts([subgroups, parents, empty_itemset]))
        moments = np.vstack([moments, np.zeros((len(parents), kernels.MOMENT_COUNT)), self.total_moments])
        subset_counts = np.where(lengths > 1, lengths, 0)
        test_parents = count + np.insert(parent_indices.astype(np.int64), np.cumsum(subset_counts), len(parents))
        test_offsets = compute_offsets(subset_counts + 1)
        statistics, degrees = np.zeros(len(test_parents)), np.zeros(len(test_parents), np.int64)
        tests = kernels.Comparisons(itemsets, moments, test_offsets, test_parents, statistics, degrees)
        task_size = _ROWS_PER_TASK // len(self.database) + 1
        map_tasks(
            lambda span: kernels.sum_moments(itemsets, count + np.arange(*span), self.row_moments, moments),
            split_range(len(parents), task_size),
        )
        map_tasks(
            lambda span: kernels.run_comparisons(
                tests, np.arange(*span), self.critical_values, self.row_moments, self.clusters
            ),
            split_range(count, task_size if len(self.clusters) else count),
        )
        p_values = np.ones(len(test_parents))
        p_values[degrees > 0] = special.stdtr(degrees[degrees > 0], -statistics[degrees > 0])
        with np.errstate(divide="ignore", invalid="ignore"):  # the level of a very long subgroup underflows
            return np.maximum.reduceat(p_values, tests.offsets[:-1]) * self.alpha / self._levels[lengths - 1]
