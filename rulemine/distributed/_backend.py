"""The Dask backend, which counts and searches over partitions. Each partition runs the in-memory kernels."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from dask.delayed import Delayed
from scipy import sparse

from rulemine._core.constraints import Constraints, Limits
from rulemine._core.database import Database, add_absence_items, add_negated_labels
from rulemine._core.itemset_array import ItemsetArray
from rulemine._core.labels import Labels
from rulemine._core.rows import PackedRows, SparseRows, invert_ids
from rulemine._core.weights import FixedPointScale
from rulemine._engine.backend import ItemsetListResult, make_rows_not_in_memory_error
from rulemine._engine.counting import CountingPlan, ItemUtilities
from rulemine._engine.design import Design, RowVariable, VariableSelection, resolve_attribute
from rulemine._engine.grouped_rows import GroupedRows, GroupReducer, GroupSums
from rulemine._engine.item_order import ItemOrder, order_items
from rulemine._engine.itemset_search import ItemsetSearch
from rulemine._engine.marginals import ItemMarginals
from rulemine._engine.overlap import select_distinct_in_window, select_distinct_patterns
from rulemine._engine.pairs import count_occurring_pairs, count_upper_triangle
from rulemine._utils.messages import format_option, format_option_name
from rulemine._utils.parallel import get_thread_count, override_options
from rulemine._utils.types import (
    FloatArray,
    Int64Array,
    IntArray,
    Label,
)
from rulemine.distributed._apriori import (
    ClosedSearch,
    SecondPass,
    are_condensed,
    mine_frequent_itemsets,
    sample_candidates,
)
from rulemine.distributed._item_statistics import (
    ItemStatistics,
    apply_shared_scale,
    build_item_sample,
    compute_checksum,
)
from rulemine.distributed._tasks import broadcast_value, compute_graph, make_task, reduce_tree
from rulemine.errors import InputError
from rulemine.transactions import Transactions

MAX_GATHERED_OCCURRENCES = 20_000_000  # up to this many occurrences of frequent items are mined by one worker
_MAX_DENSE_ITEMS = 3000  # up to this many items, pair counts are a dense matrix
_MIN_WINDOW_SIZE, _MAX_WINDOW_SIZE = 128, 1024
_MAX_WINDOW_PAIRS = 2**23  # intersection counts per partition; windows shrink as more patterns are selected

type _PairCounts = Int64Array | sparse.csr_array
type _RowArrays = tuple[IntArray, IntArray, Int64Array]  # the lengths, the concatenated items and the weights
type _WeightedRows = tuple[PackedRows, Int64Array]


class _PatternWindow(NamedTuple):
    """Patterns for the overlap filter: `new_count` to test, and then those that are already selected."""

    itemsets: ItemsetArray
    absent_items: IntArray
    new_count: int


class _PartitionView(NamedTuple):
    """The item `labels`, weight `scale` and `negated` items that a pass applies to each partition."""

    labels: Labels
    scale: FixedPointScale
    negated: list[Label]  # the items whose absence item is in `labels`
    design: Design | None  # if it is set, the function receives `GroupedRows`


def _apply_partition_function[A, R](
    function: Callable[[Any, A], R],
    partition: Database,
    checksum: tuple[int, int],
    view: _PartitionView,
    argument: A,
) -> R:
    """Check that `partition` still has its `checksum`, and call `function` on its `view`."""
    database = apply_shared_scale(partition, view.scale)
    if compute_checksum(database) != checksum:
        raise InputError("The data has changed since its items were counted.", "Scan it and mine it again.")
    database = add_absence_items(database, view.negated) if view.negated else database
    aligned = database.align_items(view.labels)
    return function(aligned if view.design is None else GroupedRows(aligned, database, view.design), argument)


def _call_grouped_rows_method(
    rows: GroupedRows, call: tuple[Callable[..., GroupSums], ItemsetArray, object]
) -> GroupSums:
    method, *arguments = call
    return method(rows, *arguments)


def _count_partition_pairs(partition: Database, _: None) -> _PairCounts:
    """Return the pair counts of `partition` as an upper triangular matrix.

    For speed, the matrix is dense if there are at most `_MAX_DENSE_ITEMS` items.
    """
    n_items = len(partition.labels)
    if n_items <= _MAX_DENSE_ITEMS:
        return count_upper_triangle(partition, np.arange(n_items))
    pairs, counts = count_occurring_pairs(partition, np.arange(n_items))
    return sparse.csr_array((counts, tuple(pairs.T)), (n_items, n_items))


def _select_frequent_pairs(pair_counts: _PairCounts, min_count: int) -> tuple[IntArray, Int64Array]:
    """Return the pairs whose entry in `pair_counts` is at least `min_count`, as sorted rows, and their counts."""
    if isinstance(pair_counts, np.ndarray) or min_count == 0:
        pair_counts = pair_counts if isinstance(pair_counts, np.ndarray) else pair_counts.toarray()
        pairs = np.argwhere(np.triu(pair_counts >= min_count, 1))
        return pairs, pair_counts[tuple(pairs.T)]
    entries = sparse.coo_array(pair_counts)
    indices = np.flatnonzero(entries.data >= min_count)
    order = indices[np.lexsort((entries.col[indices], entries.row[indices]))]
    return np.column_stack([entries.row, entries.col])[order], entries.data[order]


def _sum_partial_results(values: list[Any]) -> Any:
    return sum(values[1:], values[0])


def _count_partition_itemsets(partition: Database, plan: CountingPlan) -> Int64Array:
    return plan.count_itemsets(partition)


def _count_pairs_and_itemsets(partition: Database, plan: CountingPlan) -> tuple[_PairCounts, Int64Array]:
    return _count_partition_pairs(partition, None), _count_partition_itemsets(partition, plan)


def _sum_tuples(tuples: list[tuple[Any, ...]]) -> tuple[Any, ...]:
    return tuple(_sum_partial_results(list(column)) for column in zip(*tuples, strict=True))


def _encode_patterns_as_items(partition: Database, itemsets: ItemsetArray, absent_items: IntArray) -> Database:
    """Return `partition` with item i in the rows that contain itemset i and not `absent_items[i]` (−1 for none)."""
    columns = partition.rows.to_packed().transpose().words
    pattern_bitsets = np.array(
        [np.bitwise_and.reduce(columns[items]) for items in np.split(itemsets.items, itemsets.offsets[1:-1])]
    )
    pattern_bitsets[absent_items >= 0] &= ~columns[absent_items[absent_items >= 0]]
    rows = PackedRows(pattern_bitsets, len(partition)).transpose()
    return replace(partition, rows=rows, labels=Labels(range(len(itemsets))))


def _count_partition_intersections(partition: Database, window: _PatternWindow) -> tuple[Int64Array, Int64Array]:
    """Return each pattern's count in `partition`, and the intersections of the new ones with all later patterns."""
    as_items = _encode_patterns_as_items(partition, window.itemsets, window.absent_items)
    return as_items.item_counts, count_upper_triangle(as_items, np.arange(len(window.itemsets)), window.new_count)


def _merge_equal_rows(parts: list[_WeightedRows]) -> _WeightedRows:
    rows = PackedRows(np.vstack([rows.words for rows, _ in parts]), parts[0][0].n_items)
    return rows.merge_duplicates(np.concatenate([weights for _, weights in parts]))


def _list_partition_covers(partition: Database, window: _PatternWindow) -> _WeightedRows:
    """Return the distinct combinations of the patterns of `window` that cover a row of `partition`, with weights."""
    as_items = _encode_patterns_as_items(partition, window.itemsets, window.absent_items)
    return as_items.rows.to_packed().merge_duplicates(partition.fixed_point_weights)


@dataclass(frozen=True)
class _DecimalAmounts:
    """Utilities whose sum is rounded to the decimals of its terms, so that it does not depend on the partitioning."""

    amounts: FloatArray
    decimals: int | None

    def __add__(self, other: _DecimalAmounts) -> _DecimalAmounts:
        if self.decimals is None or other.decimals is None:
            return _DecimalAmounts(self.amounts + other.amounts, None)
        decimals = max(self.decimals, other.decimals)
        return _DecimalAmounts(np.round(self.amounts + other.amounts, decimals), decimals)


def _compute_partition_utilities(partition: Database, plan: CountingPlan) -> _DecimalAmounts:
    if not len(partition):
        return _DecimalAmounts(np.zeros(len(plan.order)), 0)
    item_utilities = ItemUtilities.from_database(partition)
    return _DecimalAmounts(item_utilities.to_amounts(item_utilities.compute_utilities(plan)), item_utilities.decimals)


def _extract_nonempty_rows(partition: Database, _: None) -> _RowArrays:
    """Return the lengths, the concatenated items and the weights of the nonempty rows of `partition`."""
    rows = partition.rows.to_sparse()
    lengths = rows.compute_lengths()
    return lengths[lengths > 0], rows.items, partition.weights.astype(np.int64)[lengths > 0]


def _search_gathered_rows(
    partitions: list[_RowArrays],
    total: int,
    n_items: int,
    constraints: Constraints,
    limits: Limits,
    threads: int,
) -> tuple[ItemsetArray, Int64Array]:
    """Search the rows of all `partitions` in memory, on `threads` threads, for itemsets that satisfy `constraints`.

    One extra, empty row has the weight of all omitted rows, so that the weights sum to `total`.
    """
    lengths, items, row_weights = (np.concatenate(column) for column in zip(*partitions, strict=True))
    rows = SparseRows(np.concatenate([[0], np.cumsum(lengths), [len(items)]]), items, n_items)
    database = Database.from_rows(rows, Labels(range(n_items)), np.append(row_weights, total - row_weights.sum()))
    with override_options(threads, progress=False):
        return ItemsetSearch(database, constraints, limits).expand_itemsets()


class DaskBackend:
    """The `MiningBackend` that runs level-wise Apriori on Dask. Each counting call is one pass over the data."""

    posterior_kind: str | None = None

    def __init__(
        self, get_partitions: Callable[[], list[Delayed]], marginals: ItemMarginals, statistics: ItemStatistics
    ) -> None:
        self.marginals = marginals
        self.occurring_item_count = int(np.count_nonzero(marginals.item_counts))
        self._get_partitions = get_partitions
        self.occurrences = np.array([statistics.occurrences[label] for label in marginals.labels.values], np.int64)
        self._checksums = statistics.checksums
        self._samples = statistics.samples
        self.row_count = statistics.sizes.total()
        self.attribute_names = statistics.attribute_names
        self.are_baskets = len(+statistics.sizes) > 1 and not marginals.has_columns
        self._negated: dict[Label, Label] = {}  # from the label of an absence to that of its item

    def with_marginals(self, marginals: ItemMarginals) -> DaskBackend:
        backend = copy.copy(self)
        backend.marginals = marginals
        backend.occurrences = np.append(self.occurrences, 0)[marginals.labels.map_ids_to(self.marginals.labels)]
        return backend

    def with_absences(self, items: list[Label]) -> DaskBackend:
        labels = self.marginals.labels.add_missing(items)
        ids = labels.get_ids(items, "items")
        counts = np.pad(self.marginals.item_counts, (0, len(labels) - len(self.marginals.labels)))
        counts = np.append(counts, self.marginals.scale.total - counts[ids])
        backend = self.with_marginals(
            replace(self.marginals, labels=add_negated_labels(labels, ids), item_counts=counts)
        )
        backend.occurrences[len(labels) :] = self.row_count - backend.occurrences[ids]
        backend.occurring_item_count = int(np.count_nonzero(counts))
        backend._negated = dict(zip(backend.marginals.labels.values[len(labels) :], items, strict=True))
        return backend

    def get_transactions(self) -> Transactions:
        raise make_rows_not_in_memory_error()

    def select_distinct(
        self,
        itemsets: ItemsetArray,
        max_overlap: float,
        absent_items: IntArray,
        limit: int,
        known_distinct_count: int = 0,
        confidences: FloatArray | None = None,
    ) -> Int64Array:
        selected = np.arange(known_distinct_count if max_overlap < 1 else min(len(itemsets), limit))
        start = len(selected)
        window_size = min(max(_MIN_WINDOW_SIZE, 2 * limit), _MAX_WINDOW_SIZE)
        while start < len(itemsets) and len(selected) < limit:
            max_size = max(_MAX_WINDOW_PAIRS // (len(selected) + window_size), _MIN_WINDOW_SIZE)
            window = np.arange(start, min(start + min(window_size, max_size), len(itemsets)))
            indices = np.concatenate([window, selected])
            patterns = _PatternWindow(itemsets.take(indices), absent_items[indices], len(window))
            window_confidences = None if confidences is None else confidences[indices]
            selected = indices[self._filter_window(patterns, max_overlap, limit, window_confidences)]
            start += len(window)
            window_size = min(2 * window_size, _MAX_WINDOW_SIZE)
        return selected

    def resolve_variable(self, selection: VariableSelection, option: str) -> RowVariable:
        if isinstance(selection, RowVariable) and selection.values is None:
            selection = selection.name
        if not isinstance(selection, str | int):
            cause = f"For a scan, {format_option_name(option)} must be the name of an attribute."
            raise InputError(cause, f"Read its column with {format_option('attributes')}.", option=option)
        return resolve_attribute(selection, self.attribute_names, option)

    def group_rows(self, design: Design) -> GroupReducer:
        def sum_by_group(method: Callable[..., GroupSums], itemsets: ItemsetArray, argument: object) -> GroupSums:
            ids = itemsets.find_used_items()
            renumbered = itemsets.renumber_items(invert_ids(ids, len(self.marginals.labels)), np.int32)
            tasks = self._map_partitions(_call_grouped_rows_method, ids, (method, renumbered, argument), design)
            return compute_graph(reduce_tree(tasks, _sum_partial_results), "Testing rules")

        return sum_by_group

    def reduce_partitions[A, R](
        self,
        function: Callable[[Database, A], R],
        ids: IntArray,
        argument: A,
        combine: Callable[[list[R]], R],
        title: str,
    ) -> R:
        return compute_graph(reduce_tree(self._map_partitions(function, ids, argument), combine), title)

    def _map_partitions(
        self, function: Callable[..., Any], ids: IntArray, argument: object = None, design: Design | None = None
    ) -> list[Delayed]:
        """Return tasks that call `function` on each partition, with only the items `ids`, numbered in that order."""
        negated = [self._negated[label] for label in self.marginals.labels.objects[ids] if label in self._negated]
        shared_arguments = [
            broadcast_value(_PartitionView(self.marginals.labels.take(ids), self.marginals.scale, negated, design)),
            broadcast_value(argument),
        ]
        return [
            make_task(_apply_partition_function, function, *partition, *shared_arguments)
            for partition in zip(self._get_partitions(), self._checksums, strict=True)
        ]

    def count_itemsets(self, itemsets: ItemsetArray) -> Int64Array:
        return (
            self._sum_partition_results(_count_partition_itemsets, itemsets) if len(itemsets) else np.empty(0, np.int64)
        )

    def compute_utilities(self, itemsets: ItemsetArray) -> FloatArray:
        return (
            self.marginals.scale.to_weights(self._sum_partition_results(_compute_partition_utilities, itemsets).amounts)
            if len(itemsets)
            else np.empty(0)
        )

    def _sum_partition_results(self, measure: Callable[[Database, CountingPlan], Any], itemsets: ItemsetArray) -> Any:
        plan = CountingPlan.from_itemsets(itemsets, self.marginals.item_counts)
        tasks = self._map_partitions(measure, plan.ids, replace(plan, ids=np.arange(len(plan.ids))))
        return compute_graph(reduce_tree(tasks, _sum_partial_results), f"Counting {len(itemsets):,} itemsets")

    def find_frequent_pairs(self, ids: IntArray, min_count: int) -> tuple[IntArray, Int64Array]:
        """Return the item pairs whose count is at least `min_count`, and their counts.

        The pairs are sorted rows of indices into `ids`.
        """
        return compute_graph(
            make_task(
                _select_frequent_pairs,
                reduce_tree(self._map_partitions(_count_partition_pairs, ids), _sum_partial_results),
                min_count,
            ),
            "Counting pairs",
        )

    def count_pairs(self, ids: IntArray) -> Int64Array:
        pairs, pair_counts = self.find_frequent_pairs(ids, 1)
        counts = np.diag(self.marginals.item_counts[ids])
        counts[pairs[:, 0], pairs[:, 1]] = counts[pairs[:, 1], pairs[:, 0]] = pair_counts
        return counts

    def _filter_window(
        self, window: _PatternWindow, max_overlap: float, limit: int, confidences: FloatArray | None
    ) -> Int64Array:
        """Return the indices in `window` of its selected patterns, and then of the new ones that pass the filter."""
        itemsets, absent_items, new_count = window
        ids = np.union1d(itemsets.find_used_items(), absent_items[absent_items >= 0])
        ranks = np.append(invert_ids(ids, len(self.marginals.labels)), -1)
        window = _PatternWindow(itemsets.renumber_items(ranks, np.int32), ranks[absent_items], new_count)
        if confidences is None:
            tasks = self._map_partitions(_count_partition_intersections, ids, window)
            counts, intersections = compute_graph(reduce_tree(tasks, _sum_tuples), "Comparing rules")
            return select_distinct_in_window(counts, intersections, max_overlap, limit)
        # Pairwise intersections do not determine whether several patterns together cover another.
        tasks = self._map_partitions(_list_partition_covers, ids, window)
        rows, weights = compute_graph(reduce_tree(tasks, _merge_equal_rows), "Comparing rules")
        covers = Database.from_rows(rows, Labels(range(len(itemsets))), weights)
        order = np.roll(np.arange(len(itemsets)), -new_count)
        patterns = ItemsetArray.from_matrix(order[:, None], covers.labels.dtype)
        no_items = np.full(len(order), -1)
        return order[select_distinct_patterns(covers, patterns, max_overlap, no_items, limit, confidences[order])]

    def search_itemsets(self, constraints: Constraints, limits: Limits) -> ItemsetListResult:
        item_order = order_items(self.marginals.item_counts, self.marginals.scale.total, constraints)
        dtype = self.marginals.labels.dtype
        if not item_order.n_anchors:
            return ItemsetListResult(ItemsetArray.allocate(0, 0, dtype), np.empty(0, np.int64))
        if self.occurrences[item_order.ids].sum() <= MAX_GATHERED_OCCURRENCES:
            return self._run_single_worker_search(np.sort(item_order.ids), constraints, limits)
        ranked, counts = self._run_multi_pass_search(item_order, constraints, limits)
        limits.check_pattern_count(len(ranked))
        order = ranked.argsort_depth_first(len(item_order.ids))
        return ItemsetListResult(ranked.take(order).renumber_items(item_order.ids, dtype), counts[order])

    def _run_single_worker_search(self, ids: IntArray, constraints: Constraints, limits: Limits) -> ItemsetListResult:
        ranked_constraints = broadcast_value(
            replace(constraints, sides=None if constraints.sides is None else constraints.sides[ids])
        )
        rows = self._map_partitions(_extract_nonempty_rows, ids)
        search_task = make_task(
            _search_gathered_rows,
            rows,
            self.marginals.scale.total,
            len(ids),
            ranked_constraints,
            broadcast_value(limits),
            get_thread_count(),
        )
        itemsets, counts = compute_graph(search_task, "Mining")
        return ItemsetListResult(itemsets.renumber_items(ids, self.marginals.labels.dtype), counts)

    def _run_second_pass(self, ids: IntArray, candidates: ItemsetArray | None, constraints: Constraints) -> SecondPass:
        """Count all pairs of the items `ids`, and the `candidates` from a sample, in one pass."""
        candidates = ItemsetArray.allocate(0, 0, np.int32) if candidates is None else candidates
        if constraints.max_len == 1:
            return SecondPass(np.empty((0, 2), np.int64), np.empty(0, np.int64), candidates, np.empty(0, np.int64))
        plan = CountingPlan.from_itemsets(candidates, self.marginals.item_counts[ids])
        totals = reduce_tree(self._map_partitions(_count_pairs_and_itemsets, ids, plan), _sum_tuples)
        frequent_pairs = make_task(_select_frequent_pairs, totals[0], constraints.min_count)
        (pairs, pair_counts), counts = compute_graph(
            make_task(tuple, [frequent_pairs, totals[1]]), "Counting pairs and likely itemsets"
        )
        return SecondPass(pairs, pair_counts, candidates, counts)

    def _run_multi_pass_search(
        self, order: ItemOrder, constraints: Constraints, limits: Limits
    ) -> tuple[ItemsetArray, Int64Array]:
        """Return the itemsets that satisfy `constraints`, unsorted and as ranks in `order`, and their counts."""

        def count_ranked(ranked: ItemsetArray) -> Int64Array:
            return self.count_itemsets(ranked.renumber_items(order.ids, self.marginals.labels.dtype))

        # The test for closed or maximal itemsets needs the supersets with one more item.
        search_constraints = (
            replace(constraints, max_len=constraints.max_len + 1) if constraints.is_condensed else constraints
        )
        item_counts = self.marginals.item_counts[order.ids]
        draw_sample = partial(build_item_sample, self._samples, self.marginals.labels.take(order.ids))
        candidates = sample_candidates(
            draw_sample, search_constraints.min_count / self.marginals.scale.total, order, search_constraints
        )
        if search_constraints.min_count == 0 and search_constraints.max_len > 1:
            limits.relax_for_intermediates().check_pattern_count(order.n_anchors * (len(order.ids) - 1) // 2)
        second_pass = self._run_second_pass(order.ids, candidates, search_constraints)
        if (
            constraints.is_condensed and candidates is None and search_constraints.min_count > 0
        ):  # the number of frequent itemsets may exceed the limit
            return ClosedSearch(
                item_counts, second_pass.pairs, second_pass.pair_counts, count_ranked, constraints
            ).find_itemsets(limits)
        working_limits = (
            limits.relax_for_intermediates() if constraints.is_condensed or constraints.omits_subsets else limits
        )
        ranked, counts = mine_frequent_itemsets(
            item_counts, second_pass, count_ranked, order, search_constraints, working_limits
        )
        is_result = constraints.are_within_bounds(counts, ranked.lengths)
        if constraints.is_condensed:
            is_result &= are_condensed(ranked, counts, len(order.ids), constraints.kind)
        return ranked.take(np.flatnonzero(is_result)), counts[is_result]
