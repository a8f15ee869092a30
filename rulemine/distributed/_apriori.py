"""Itemset searches on global counts: level-wise Apriori, and LCM for closed and maximal itemsets.

No partition applies a support threshold, so no partition can yield an exponential number of locally frequent itemsets.
Items are ranks throughout. A level is a matrix with one itemset per row, in ascending ranks.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from rulemine._core.constraints import Constraints, Limits
from rulemine._core.database import Database
from rulemine._core.itemset_array import ItemsetArray, locate_itemsets
from rulemine._core.rows import compute_offsets, gather_ragged_indices
from rulemine._engine.item_order import ItemOrder
from rulemine._engine.itemset_search import ItemsetSearch
from rulemine._utils.parallel import override_options
from rulemine._utils.types import BoolArray, Int64Array, IntArray
from rulemine.errors import TooManyResultsError

_MAX_SPECULATIVE_CANDIDATES = 100_000  # candidates per pass whose subsets are not yet known to be frequent
_MAX_SAMPLE_CANDIDATES = 2_000_000
_THRESHOLD_MARGIN = 4  # standard errors by which the support threshold is lowered in the sample
_CANDIDATES_PER_PASS = 4_000_000  # in the search for closed itemsets

type _CountItemsets = Callable[[ItemsetArray], Int64Array]  # each call is one pass over the data


class SecondPass(NamedTuple):
    """The counts from the second pass: of the frequent pairs, and of the candidates from `sample_candidates`."""

    pairs: IntArray  # sorted
    pair_counts: Int64Array
    candidates: ItemsetArray
    candidate_counts: Int64Array


def _convert_level_to_itemsets(level: IntArray) -> ItemsetArray:
    return ItemsetArray.from_matrix(level, np.int32)


def _concatenate_levels(levels: list[IntArray]) -> ItemsetArray:
    return ItemsetArray.from_parts(list(map(_convert_level_to_itemsets, levels)))


def _compute_allowed_mask(level: IntArray, order: ItemOrder, constraints: Constraints) -> BoolArray:
    """Return a mask of the itemsets in `level` that satisfy `order.n_anchors` and `constraints.max_consequent`."""
    is_consequent_only = (level >= order.consequent_only_ranks.start) & (level < order.consequent_only_ranks.stop)
    return (level[:, 0] < order.n_anchors) & (is_consequent_only.sum(axis=1) <= constraints.max_consequent)


def count_later_siblings(level: IntArray) -> IntArray:
    """Return, for each row of a sorted `level`, the number of later rows that differ from it only in the last item."""
    starts_new_prefix = (level[1:, :-1] != level[:-1, :-1]).any(axis=1)
    offsets = np.flatnonzero(np.concatenate([[True], starts_new_prefix, [True]]))
    return np.repeat(offsets[1:], np.diff(offsets))[: len(level)] - np.arange(len(level)) - 1


def generate_candidates(level: IntArray, order: ItemOrder, constraints: Constraints, limits: Limits) -> IntArray:
    """Return the itemsets one item longer whose subsets are all in `level`, by Apriori's join and prune steps.

    The rows of `level` must be sorted. The rows of the result are sorted too, and satisfy `order.n_anchors` and
    `constraints.max_consequent`. The size of the join is checked against `limits.relax_for_intermediates()`.
    """
    sibling_counts = count_later_siblings(level)
    itemsets = _convert_level_to_itemsets(level)
    limits.relax_for_intermediates().check_pattern_count(int(sibling_counts.sum()))
    first = np.repeat(np.arange(len(level)), sibling_counts)
    second = first + 1 + np.arange(len(first)) - np.repeat(np.cumsum(sibling_counts) - sibling_counts, sibling_counts)
    candidates = np.column_stack([level[first], level[second, -1]])
    candidates = candidates[_compute_allowed_mask(candidates, order, constraints)]
    for column_index in range(level.shape[1] - 1):
        subsets = np.delete(candidates, column_index, axis=1)
        is_in_level = locate_itemsets(_convert_level_to_itemsets(subsets), itemsets, len(order.ids)) >= 0
        candidates = candidates[is_in_level | (subsets[:, 0] >= order.n_anchors)]
    return candidates


def sample_candidates(
    draw_sample: Callable[[], Database], min_support: float, order: ItemOrder, constraints: Constraints
) -> ItemsetArray | None:
    """Return the frequent itemsets of three or more items in `draw_sample()`, with their negative border (Toivonen).

    Only itemsets that `order` and `constraints` allow are included. Return None if the sample is too small for
    `min_support`, or if the search exceeds the limit `_MAX_SAMPLE_CANDIDATES`.
    """
    levels: list[IntArray] = [np.empty((0, 3), np.int32)]
    if constraints.max_len < 3:
        return _convert_level_to_itemsets(levels[0])
    sample = draw_sample()
    expected_count = min_support * len(sample)
    sample_min_count = int(expected_count - _THRESHOLD_MARGIN * math.sqrt(expected_count * max(1 - min_support, 0)))
    if sample_min_count < 2:
        return None
    limits = Limits(_MAX_SAMPLE_CANDIDATES, _MAX_SAMPLE_CANDIDATES)
    try:
        sample_constraints = Constraints(sample_min_count, max_len=constraints.max_len - 1)
        with override_options(progress=False):
            sample_itemsets, _ = ItemsetSearch(sample, sample_constraints, limits).expand_itemsets()
        for length in range(2, int(sample_itemsets.lengths.max(initial=0)) + 1):
            level = sample_itemsets.select_by_length(length)[0].astype(np.int32)
            level = level[np.lexsort(level.T[::-1])]
            level = level[_compute_allowed_mask(level, order, constraints)]
            limits.check_pattern_count(count_later_siblings(level).sum() / 10)
            levels.append(generate_candidates(level, order, constraints, limits))
            limits.check_pattern_count(sum(map(len, levels)))
    except TooManyResultsError:
        return None
    return _concatenate_levels(levels)


def _generate_speculative_levels(
    first_level: IntArray, order: ItemOrder, constraints: Constraints, limits: Limits
) -> list[IntArray]:
    """Return the candidate levels after `first_level`, up to `constraints.max_len`, to be counted in the same pass.

    Their total size is at most `_MAX_SPECULATIVE_CANDIDATES` or twice that of `first_level`, whichever is larger.
    """
    max_candidates = max(_MAX_SPECULATIVE_CANDIDATES, 2 * len(first_level))
    level = first_level
    levels: list[IntArray] = []
    while len(level) > 1 and level.shape[1] < constraints.max_len:
        if sum(map(len, levels)) + count_later_siblings(level).sum() > max_candidates:
            break
        level = generate_candidates(level, order, constraints, limits)
        levels.append(level)
    return levels


def mine_frequent_itemsets(
    item_counts: Int64Array,
    second_pass: SecondPass,
    count_itemsets: _CountItemsets,
    order: ItemOrder,
    constraints: Constraints,
    limits: Limits,
) -> tuple[ItemsetArray, Int64Array]:
    """Return the itemsets of the items in `order` that reach `constraints.min_count`, and their counts, by Apriori.

    `item_counts` has the count of each rank. `count_itemsets` is called only for a level with a candidate that
    `second_pass` has not counted. The number of itemsets is checked against `limits`.
    """
    is_allowed_pair = _compute_allowed_mask(second_pass.pairs, order, constraints)
    levels = [np.arange(order.n_anchors)[:, None], second_pass.pairs[is_allowed_pair]]
    counts = [item_counts[: order.n_anchors], second_pass.pair_counts[is_allowed_pair]]
    while True:
        limits.check_pattern_count(sum(map(len, levels)))
        if len(levels[-1]) < 2 or levels[-1].shape[1] >= constraints.max_len:
            return _concatenate_levels(levels), np.concatenate(counts)
        batch = [generate_candidates(levels[-1], order, constraints, limits)]
        same_length = np.flatnonzero(second_pass.candidates.lengths == batch[0].shape[1])
        indices = locate_itemsets(
            _convert_level_to_itemsets(batch[0]), second_pass.candidates.take(same_length), len(order.ids)
        )
        if indices.min(initial=0) >= 0:
            batch_counts = second_pass.candidate_counts[same_length[indices]]
        else:
            batch += _generate_speculative_levels(batch[0], order, constraints, limits)
            batch_counts = count_itemsets(_concatenate_levels(batch))
        level_ends = np.cumsum(list(map(len, batch)))
        for level, level_counts in zip(batch, np.split(batch_counts, level_ends[:-1]), strict=True):
            is_frequent = level_counts >= constraints.min_count
            levels.append(level[is_frequent])
            counts.append(level_counts[is_frequent])


def are_condensed(itemsets: ItemsetArray, counts: Int64Array, n_items: int, kind: str) -> BoolArray:
    """Return a mask of the `itemsets` that are closed or maximal, as `kind` specifies.

    `itemsets` must contain all frequent itemsets over `n_items` items, and `counts` their counts.
    """
    subset_indices = locate_itemsets(itemsets.list_immediate_subsets(), itemsets, n_items)
    if kind == "closed":
        lengths = itemsets.lengths
        subset_indices = subset_indices[counts[subset_indices] == counts[lengths > 1].repeat(lengths[lengths > 1])]
    is_condensed = np.ones(len(itemsets), bool)
    is_condensed[subset_indices] = False
    return is_condensed


class _NodeBatch(NamedTuple):
    """Nodes of the search tree: their itemsets, and the candidate items that may extend them."""

    itemsets: ItemsetArray
    core_items: IntArray  # per node, the item that was added last
    counts: Int64Array
    # Per candidate, sorted by node:
    node_indices: IntArray
    items: IntArray
    joint_counts: Int64Array  # of the node's itemset together with the candidate item

    def count_candidates(self, selection: BoolArray | slice = slice(None)) -> IntArray:
        """Return, for each node, the number of its candidates that are in `selection`."""
        return np.bincount(self.node_indices[selection], minlength=len(self.itemsets))


def _compute_closures(nodes: _NodeBatch, min_count: int) -> tuple[_NodeBatch, BoolArray]:
    """Return `nodes` with their perfect extensions added, and whether each closure is prefix-preserving.

    Candidates whose count is below `min_count` are dropped. A closure that adds an item before the node's core item is
    a duplicate: the search finds that closure under the added item.
    """
    is_perfect = nodes.joint_counts == nodes.counts[nodes.node_indices]
    preserves_prefix = nodes.count_candidates(is_perfect & (nodes.items < nodes.core_items[nodes.node_indices])) == 0
    perfect_extensions = ItemsetArray.from_lengths(nodes.count_candidates(is_perfect), nodes.items[is_perfect])
    is_candidate = ~is_perfect & (nodes.joint_counts >= min_count) & preserves_prefix[nodes.node_indices]
    closures = nodes._replace(
        itemsets=nodes.itemsets.unite_pairwise(perfect_extensions),
        node_indices=nodes.node_indices[is_candidate],
        items=nodes.items[is_candidate],
        joint_counts=nodes.joint_counts[is_candidate],
    )
    return closures, preserves_prefix


class ClosedSearch:
    """LCM on global counts, which finds closed or maximal itemsets without listing all frequent itemsets.

    It traverses the same tree as the in-memory search, but expands many nodes in each pass.
    """

    def __init__(
        self,
        item_counts: Int64Array,
        frequent_pairs: IntArray,
        pair_counts: Int64Array,
        count_itemsets: _CountItemsets,
        constraints: Constraints,
    ) -> None:
        self._count_itemsets = count_itemsets
        self._constraints = constraints
        self._n_items = len(item_counts)
        ranks = np.arange(len(item_counts), dtype=np.int32)
        node_indices, items = np.vstack([frequent_pairs, frequent_pairs[:, ::-1]]).T.astype(np.int32)
        self._frequent_pair_codes = self._encode_pairs(node_indices, items)
        order = np.argsort(self._frequent_pair_codes)
        candidates = (column[order] for column in (node_indices, items, np.tile(pair_counts, 2)))
        self._roots = _NodeBatch(_convert_level_to_itemsets(ranks[:, None]), ranks, item_counts, *candidates)

    def find_itemsets(self, limits: Limits) -> tuple[ItemsetArray, Int64Array]:
        """Return the itemsets, in no particular order, and their counts. Raise an error if they exceed `limits`."""
        itemsets = []
        counts = []
        n_visited = 0
        stack = [iter([self._roots])]
        while stack:
            if (batch := next(stack[-1], None)) is None:
                stack.pop()
                continue
            nodes, preserves_prefix = _compute_closures(batch, self._constraints.min_count)
            is_result = preserves_prefix & self._constraints.are_within_bounds(nodes.counts, nodes.itemsets.lengths)
            if self._constraints.kind == "maximal":
                is_result &= nodes.count_candidates() == 0
            itemsets.append(nodes.itemsets.take(np.flatnonzero(is_result)))
            counts.append(nodes.counts[is_result])
            n_visited += int(preserves_prefix.sum())
            limits.check_pattern_count(sum(map(len, counts)))
            limits.relax_for_intermediates().check_pattern_count(n_visited)
            stack.append(self._iterate_children(nodes))
        return ItemsetArray.from_parts(itemsets), np.concatenate(counts)

    def _encode_pairs(self, first_items: IntArray, second_items: IntArray) -> Int64Array:
        return first_items.astype(np.int64) * self._n_items + second_items

    def _iterate_children(self, nodes: _NodeBatch) -> Iterator[_NodeBatch]:
        """Yield the children of `nodes` in batches. Counting the candidates of a batch requires one pass."""
        is_extensible = nodes.itemsets.lengths < self._constraints.max_len
        follows_core_item = nodes.items > nodes.core_items[nodes.node_indices]
        extensions = np.flatnonzero(follows_core_item & is_extensible[nodes.node_indices])
        if not len(extensions):
            return
        candidates_per_node = nodes.count_candidates()
        pass_numbers = np.cumsum(candidates_per_node[nodes.node_indices[extensions]]) // _CANDIDATES_PER_PASS
        for batch in np.split(extensions, np.flatnonzero(np.diff(pass_numbers)) + 1):
            parent_indices = nodes.node_indices[batch]
            core_items = nodes.items[batch]
            itemsets = nodes.itemsets.toggle_items(parent_indices, core_items)
            offsets, sibling_indices = gather_ragged_indices(compute_offsets(candidates_per_node), parent_indices)
            node_indices = np.arange(len(batch)).repeat(np.diff(offsets))
            items = nodes.items[sibling_indices]
            is_frequent_pair = np.isin(self._encode_pairs(core_items[node_indices], items), self._frequent_pair_codes)
            node_indices = node_indices[is_frequent_pair]
            items = items[is_frequent_pair]
            joint_counts = self._count_itemsets(itemsets.toggle_items(node_indices, items))
            yield _NodeBatch(itemsets, core_items, nodes.joint_counts[batch], node_indices, items, joint_counts)
