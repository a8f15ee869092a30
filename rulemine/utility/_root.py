"""Builds the root of the EFIM search in parallel, and the initial threshold of a top-k search."""

import numpy as np

from rulemine._core.database import Database
from rulemine._core.rows import compute_offsets, gather_ragged_indices, invert_ids, split_rows
from rulemine._engine.counting import ItemUtilities
from rulemine._engine.kernels.pattern_growth import GrowthRoot
from rulemine._engine.pattern_growth import PatternGrowthSearch, allocate_occurrences, build_root_children
from rulemine._utils.parallel import map_tasks
from rulemine._utils.types import Int64Array, IntArray, RecordArray
from rulemine.utility._kernels import (
    ACCUMULATOR,
    ENTRY,
    ITEM_TOTALS,
    OCCURRENCE,
    UtilitySearchParameters,
    ValuedRows,
    search_utility,
    sum_utilities,
    write_root,
)


class RootBuilder:
    """Sums `utilities` by item and by row of `database`, and builds the search from those sums."""

    def __init__(self, database: Database, utilities: ItemUtilities) -> None:
        rows = utilities.rows
        weights = np.ones(len(rows), np.int64) if database.fixed_point_weights is None else database.fixed_point_weights
        self._rows = ValuedRows(rows.offsets, rows.items, utilities.fixed_point_values, weights)
        self._row_lengths = rows.compute_lengths()
        self._row_utilities = np.empty(len(rows), np.int64)
        self._item_counts = database.item_counts
        self._spans = split_rows(len(rows), len(rows.items), rows.n_items)
        self._span_totals: RecordArray = np.zeros((len(self._spans), rows.n_items), ITEM_TOTALS)
        map_tasks(
            lambda index: sum_utilities(self._rows, self._spans[index], self._span_totals[index], self._row_utilities),
            range(len(self._spans)),
        )
        self._item_utilities = self._span_totals["utility"].sum(axis=0)

    def _rank_items(self, parameters: UtilitySearchParameters) -> IntArray:
        """Return the ids of the items that can be in an itemset that satisfies `parameters`.

        They are sorted by ascending transaction-weighted utility (TWU), then by descending sum of positive utilities.
        """
        twu = self._span_totals["twu"].sum(axis=0)
        ids = np.flatnonzero((twu >= parameters.min_utility) & (self._item_counts >= parameters.min_count))
        return ids[np.lexsort((-self._span_totals["positive_utility"].sum(axis=0)[ids], twu[ids]))]

    def build_search(self, parameters: UtilitySearchParameters) -> tuple[PatternGrowthSearch, IntArray]:
        """Return the pattern-growth search for `parameters`, and each rank's item id."""
        ids = self._rank_items(parameters)
        item_ranks = invert_ids(ids, len(self._item_counts))
        span_counts = self._span_totals["n_rows"][:, ids]
        offsets = compute_offsets(span_counts.sum(axis=0))
        write_indices = offsets[:-1] + span_counts.cumsum(axis=0) - span_counts
        root = GrowthRoot(np.empty(len(self._rows.items), ENTRY), allocate_occurrences(offsets[-1], OCCURRENCE))
        max_row_length = int(self._row_lengths.max(initial=0))

        def write_span(index: int) -> Int64Array:
            sort_keys, bounds = np.empty(max_row_length, np.int64), np.zeros(len(ids), np.int64)
            write_root(self._rows, self._spans[index], item_ranks, sort_keys, write_indices[index].copy(), bounds, root)
            return bounds

        children = build_root_children(np.arange(len(ids)), self._item_counts[ids], offsets)
        children["score"] = self._item_utilities[ids]
        children["bound"] = sum(map_tasks(write_span, range(len(self._spans))))
        children = children[children["bound"] >= parameters.min_utility]
        max_depth = min(max_row_length, len(ids), parameters.max_len)
        return PatternGrowthSearch(search_utility, root, children, np.zeros(len(ids), ACCUMULATOR), max_depth), ids

    def _select_best_items(self, max_len: int) -> IntArray:
        """Return the highest-utility itemset of at most `max_len` items in the highest-utility row."""
        best_row = int(np.argmax(self._row_utilities))
        row_slice = slice(*self._rows.offsets[best_row : best_row + 2])
        utilities = self._rows.utilities[row_slice]
        return self._rows.items[row_slice][np.argsort(-utilities)][: min(np.count_nonzero(utilities > 0), max_len)]

    def _evaluate_subsets(self, items: IntArray) -> tuple[Int64Array, Int64Array]:
        """Return the count and the utility of each subset of `items` that omits one item, and lastly of `items`."""
        row_indices = np.flatnonzero(self._row_lengths >= len(items) - 1)
        offsets, entry_indices = gather_ragged_indices(self._rows.offsets, row_indices)
        columns = invert_ids(items, len(self._item_counts))[self._rows.items[entry_indices]]
        matches = np.flatnonzero(columns >= 0)
        match_rows = np.searchsorted(offsets, matches, "right") - 1
        is_present = np.zeros((len(row_indices), len(items) + 1), bool)  # the last column stays empty
        utilities = np.zeros(is_present.shape, np.int64)
        is_present[match_rows, columns[matches]] = True
        utilities[match_rows, columns[matches]] = self._rows.utilities[entry_indices[matches]]
        contains_subset = is_present.sum(axis=1, keepdims=True) - is_present == _compute_subset_lengths(len(items))
        subset_utilities = (utilities.sum(axis=1, keepdims=True) - utilities) * contains_subset
        return self._rows.weights[row_indices] @ contains_subset, subset_utilities.sum(axis=0)

    def compute_initial_threshold(self, parameters: UtilitySearchParameters, k: int) -> int:
        """Return the `k`-th highest utility of the seeds that satisfy `parameters`, or their higher `min_utility`.

        The seeds are the single items, the result of `_select_best_items`, and its subsets that omit one item.
        """
        seeds = [(self._item_counts, self._item_utilities, np.ones(len(self._item_counts), np.int64))]
        if len(self._rows.items) and len(items := self._select_best_items(parameters.max_len)) >= 3:
            seeds.append((*self._evaluate_subsets(items), _compute_subset_lengths(len(items))))
        counts, utilities, lengths = map(np.concatenate, zip(*seeds, strict=True))
        is_valid = (counts >= parameters.min_count) & (counts <= parameters.max_count) & (lengths >= parameters.min_len)
        utilities = np.sort(utilities[is_valid])
        return max(parameters.min_utility, int(utilities[-k])) if len(utilities) >= k else parameters.min_utility


def _compute_subset_lengths(item_count: int) -> Int64Array:
    return np.append(np.full(item_count, item_count - 1), item_count)
