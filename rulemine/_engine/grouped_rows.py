"""The rows of one partition with their strata and clusters, and the sums over them that tests of association need.

A group is identified by a key that does not depend on the partition, so the sums of several partitions can be added.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
lazy import pandas as pd

from rulemine._core.database import Database
from rulemine._core.itemset_array import ItemsetArray
from rulemine._core.kernels.rows import scatter_items
from rulemine._core.rows import UNWEIGHTED, SparseRows, compute_offsets, count_words, split_rows
from rulemine._core.table_items import find_absence_items
from rulemine._engine.counting import CountingPlan
from rulemine._engine.design import Design, RowVariable
from rulemine._engine.kernels.groups import (
    ClusterSums,
    ItemColumns,
    RowBuffers,
    count_in_groups,
    load_bitsets,
    sum_cluster_scores,
)
from rulemine._engine.scheduler import split_by_cost
from rulemine._utils.memory import fits_in_memory
from rulemine._utils.parallel import map_tasks, split_range
from rulemine._utils.types import Array, FloatArray, Int32Array, Int64Array, IntArray, UInt32Array, UInt64Array

_MAX_CACHED_WORDS = 2**23
_MIN_ROWS_PER_TASK = 2**20
_MIN_OCCURRENCES_PER_TASK = 2**17

STRATA, STRATA_AND_SIZE, CLUSTERS = "strata", "strata and size", "clusters"
type GroupKind = str  # one of those three
type ValueIndex = pd.Index  # a dataclass evaluates its annotations, which would import pandas


@dataclass(frozen=True)
class GroupSums:
    """Sums per group: the last axis of `values` corresponds to the ascending `keys`."""

    keys: UInt64Array
    values: Array

    def reindex(self, keys: UInt64Array) -> Array:
        """Return `values` for the ascending `keys`, a superset of `self.keys`, with 0 for the additional groups."""
        values = np.zeros((*self.values.shape[:-1], len(keys)), self.values.dtype)
        values[..., np.searchsorted(keys, self.keys)] = self.values
        return values

    def __add__(self, other: GroupSums) -> GroupSums:
        keys = np.union1d(self.keys, other.keys)
        return GroupSums(keys, self.reindex(keys) + other.reindex(keys))


@dataclass(frozen=True)
class ValueSums(GroupSums):
    """Sums per value of a variable. The `keys` are the sorted values themselves, rather than their hashes."""

    keys: ValueIndex

    def __add__(self, other: GroupSums) -> ValueSums:
        parts = [pd.DataFrame(sums.values.T, sums.keys) for sums in (self, other) if len(sums.keys)]
        if not parts:
            return self
        totals = pd.concat(parts).groupby(level=0).sum()
        return ValueSums(totals.index, totals.to_numpy().T)


class _Groups(NamedTuple):
    keys: UInt64Array
    codes: UInt32Array  # per row, an index into `keys`


class ScoreTable(NamedTuple):
    """The score of a row in each test, stratum and cell."""

    indices: Int64Array  # per test, a column with its three itemsets, as in `StratifiedTables`
    kind: GroupKind
    keys: UInt64Array  # of the strata
    scores: FloatArray


def compute_basket_sizes(database: Database) -> IntArray:
    """Return the number of items in each row of `database`, not counting negated items such as "!milk"."""
    sizes = database.rows.compute_lengths()
    negated_ids = np.array(list(find_absence_items(database.labels)), np.int64)
    return sizes - database.rows.to_packed(negated_ids).compute_lengths() if len(negated_ids) else sizes


def _encode_keys(row_keys: UInt64Array) -> _Groups:
    if row_keys.max(initial=0) < len(row_keys):  # such as the bins of basket sizes; a lookup table is much faster
        is_used = np.bincount(row_keys.view(np.int64)) > 0
        codes = (np.cumsum(is_used) - 1).astype(np.uint32)
        return _Groups(np.flatnonzero(is_used).astype(np.uint64), codes[row_keys.view(np.int64)])
    keys = np.sort(np.unique_values(row_keys))
    return _Groups(keys, np.searchsorted(keys, row_keys).astype(np.uint32))


def _transpose_rows(rows: SparseRows) -> tuple[Int64Array, Int32Array]:
    """Return the offsets and the row indices of each item of `rows`, and then of an item that all rows contain.

    It is a counting sort, in which each thread has a span of rows.
    """
    spans = split_rows(len(rows), len(rows.items), rows.n_items)
    preceding_counts = np.cumsum([np.zeros(rows.n_items, np.int64), *rows.count_items_by_span(spans, None)], axis=0)
    offsets = compute_offsets(np.append(preceding_counts[-1], len(rows)))
    entries = np.empty(offsets[-1], np.int32)

    def write_span(index: int) -> None:
        start, stop = spans[index]
        row_indices = np.arange(start, stop, dtype=np.int32)
        entries[offsets[-2] + start : offsets[-2] + stop] = row_indices
        items = np.require(rows.items[rows.offsets[start] : rows.offsets[stop]].view(np.int32), requirements="W")
        write_offsets = offsets[:-2] + preceding_counts[index]
        scatter_items(items, row_indices.repeat(np.diff(rows.offsets[start : stop + 1])), write_offsets, entries)

    map_tasks(write_span, range(len(spans)))
    return offsets, entries


class GroupedRows:
    """Sums over the rows of `database` by the groups of `design`. `source` has the same rows, with all their items.

    Each method appends the empty itemset, which all rows contain, to its `itemsets`. So its index is −1.
    """

    def __init__(self, database: Database, source: Database, design: Design) -> None:
        self._database = database
        self._source = source
        self._design = design
        self._groups: dict[GroupKind, _Groups] = {}

    @cached_property
    def _columns(self) -> ItemColumns:
        """The rows of each item, and then those of an additional item that all rows contain."""
        offsets, entries = _transpose_rows(self._database.rows.to_sparse())
        weights = self._database.fixed_point_weights
        return ItemColumns(offsets, entries.view(np.uint32), UNWEIGHTED if weights is None else weights)

    def _get_groups(self, kind: GroupKind) -> _Groups:
        if kind not in self._groups:
            design = self._design
            if kind != CLUSTERS:
                sizes = None if kind == STRATA else compute_basket_sizes(self._source)
                row_keys = design.compute_stratum_keys(self._source, sizes)
            elif design.clusters is None:
                row_keys = np.zeros(len(self._source), np.uint64)
            else:
                row_keys = design.clusters.compute_keys(self._source)
            self._groups[kind] = _encode_keys(row_keys)
        return self._groups[kind]

    def _sort_itemsets(self, itemsets: ItemsetArray) -> tuple[tuple[Int64Array, Int32Array], IntArray]:
        """Return the offsets and items of `itemsets` with the rarest item first and equal prefixes adjacent.

        Also return the new index of each itemset.
        """
        row_counts = np.diff(self._columns.offsets)
        all_rows_item = ItemsetArray(np.arange(2), np.array([len(row_counts) - 1], np.int32))
        plan = CountingPlan.from_itemsets(ItemsetArray.from_parts([all_rows_item, itemsets]), row_counts)
        arrays = plan.ranked.offsets.astype(np.int64), plan.ids.astype(np.int32)[plan.ranked.items]
        return arrays, np.roll(np.argsort(plan.order), -1)

    def _allocate_buffers(self, offsets: Int64Array) -> RowBuffers:
        """Allocate the buffers for itemsets with these `offsets`. Only the pages that are written use memory."""
        row_count = len(self._database)
        word_count = count_words(row_count)
        slot_count = min(len(self._columns.offsets), _MAX_CACHED_WORDS // (word_count + 1) + 1)
        max_length = int(np.diff(offsets).max())
        return RowBuffers(
            np.zeros((slot_count, word_count), np.uint64),
            np.full(slot_count, -1),
            np.empty((max_length, row_count), np.uint32),
            np.empty(max_length, np.int64),
        )

    def _build_shared_bitsets(self, offsets: Int64Array, items: Int32Array) -> dict[str, Any]:
        """Return the cache of `RowBuffers` with all bitsets that these itemsets need, or {} if some would collide."""
        buffers = self._allocate_buffers(offsets)
        ids = np.unique(np.delete(items, offsets[:-1]))  # a first item needs no bitset
        if len(np.unique(ids % len(buffers.cached_items))) < len(ids):
            return {}
        tasks = split_by_cost(np.diff(self._columns.offsets)[ids], _MIN_OCCURRENCES_PER_TASK)
        map_tasks(lambda span: load_bitsets(self._columns, buffers, ids[slice(*span)]), tasks)
        return {"bitsets": buffers.bitsets, "cached_items": buffers.cached_items}

    def count_itemsets(self, itemsets: ItemsetArray, kind: GroupKind) -> GroupSums:
        """Return the count of each of `itemsets` in each group of this `kind`, in fixed-point units."""
        return self._count_by_kind(itemsets, kind, self._columns)

    def count_cluster_rows(self, itemsets: ItemsetArray, _: None) -> GroupSums:
        """Return the number of rows with a positive weight that contain each of `itemsets`, in each cluster."""
        columns = self._columns
        return self._count_by_kind(itemsets, CLUSTERS, columns._replace(weights=np.sign(columns.weights)))

    def count_by_value(self, itemsets: ItemsetArray, variable: RowVariable) -> ValueSums:
        """Return the count of each of `itemsets` for each value of `variable`. Rows without a value are omitted."""
        codes, values = variable.factorize_values(self._source)
        if not fits_in_memory(16 * len(itemsets) * len(values)):
            raise MemoryError
        counts = self._count_in_groups(itemsets, (codes + 1).astype(np.uint32), len(values) + 1, self._columns)
        return ValueSums(values, counts[:, 1:])

    def _count_by_kind(self, itemsets: ItemsetArray, kind: GroupKind, columns: ItemColumns) -> GroupSums:
        keys, codes = self._get_groups(kind)
        return GroupSums(keys, self._count_in_groups(itemsets, codes, len(keys), columns))

    def _count_in_groups(
        self, itemsets: ItemsetArray, codes: UInt32Array, group_count: int, columns: ItemColumns
    ) -> Int64Array:
        (offsets, items), new_indices = self._sort_itemsets(itemsets)
        counts = np.zeros((len(new_indices), group_count), np.int64)

        costs = np.diff(columns.offsets)[items[offsets[:-1]]]
        shared_bitsets = self._build_shared_bitsets(offsets, items) if costs.sum() > _MIN_ROWS_PER_TASK else {}

        def count_span(span: tuple[int, int]) -> None:
            span_offsets = offsets[span[0] : span[1] + 1]
            buffers = self._allocate_buffers(span_offsets)._replace(**shared_bitsets)
            count_in_groups(columns, buffers, (span_offsets, items), codes, counts[slice(*span)])

        rebuild_cost = 0 if shared_bitsets else 4 * len(columns.rows)
        map_tasks(count_span, split_by_cost(costs, max(_MIN_ROWS_PER_TASK, rebuild_cost)))
        return counts[new_indices]

    def sum_scores(self, itemsets: ItemsetArray, table: ScoreTable) -> GroupSums:
        """Return the `ClusterSums.sums` of the scores in `table`, whose indices refer to `itemsets`."""
        strata, clusters = self._get_groups(table.kind), self._get_groups(CLUSTERS)
        scores = np.ascontiguousarray(table.scores[:, np.searchsorted(table.keys, strata.keys)])
        columns = self._columns
        arrays, new_indices = self._sort_itemsets(itemsets)
        indices = np.ascontiguousarray(new_indices[table.indices.T], np.int64)
        out = np.zeros((len(indices), 3, len(clusters.keys)))

        def sum_span(span: tuple[int, int]) -> None:
            tests = slice(*span)
            cells = np.zeros(len(self._database), np.uint8)
            state = ClusterSums(strata.codes, clusters.codes, scores[tests], cells, out[tests])
            sum_cluster_scores(columns, self._allocate_buffers(arrays[0]), arrays, indices[tests], state)

        map_tasks(sum_span, split_range(len(indices), 4 * _MIN_ROWS_PER_TASK // (len(self._database) + 1) + 1))
        return GroupSums(clusters.keys, out)


class GroupReducer(Protocol):
    """Calls a method of `GroupedRows` on each partition of a backend, and adds the results."""

    def __call__[A](
        self, method: Callable[[GroupedRows, ItemsetArray, A], GroupSums], itemsets: ItemsetArray, argument: A, /
    ) -> GroupSums: ...
