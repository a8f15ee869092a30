"""Sums over the rows of itemsets, per group of rows. The groups are strata or clusters.

The rows of an itemset are those of its first item, filtered by the bitsets of the others. So the time is proportional
to the count of the first item, whatever the number of groups and the weights.
"""

from typing import NamedTuple

import numpy as np

from rulemine._core.kernels.itemsets import count_common_prefix
from rulemine._jit.compiler import helper, inlined, kernel
from rulemine._utils.types import FloatArray, Int32Array, Int64Array, UInt8Array, UInt32Array, UInt64Array


class ItemColumns(NamedTuple):
    """Item i occurs in the ascending rows `rows[offsets[i]:offsets[i + 1]]`."""

    offsets: Int64Array
    rows: UInt32Array
    weights: Int64Array  # per row; empty if all are 1


class RowBuffers(NamedTuple):
    bitsets: UInt64Array  # a direct-mapped cache, with the bitset of item i in row i % len(bitsets)
    cached_items: Int64Array  # per row of `bitsets`, its item or −1
    prefix_rows: UInt32Array  # row d lists the rows of the current itemset's first d + 1 items
    prefix_counts: Int64Array


class ClusterSums(NamedTuple):
    """The input and the output of `sum_cluster_scores`."""

    strata: UInt32Array  # per row
    clusters: UInt32Array  # per row
    scores: FloatArray  # per test, stratum and cell
    cells: UInt8Array  # per row, a buffer of zeros
    sums: FloatArray  # per test, the sums of w·s, w·s² and (w·s)² in each cluster, for weights w and scores s


@helper
def _load_bitset(columns: ItemColumns, buffers: RowBuffers, item: int) -> int:
    """Return the row of `buffers.bitsets` that contains the bitset of `item`, building it from `columns` if needed."""
    slot = item % len(buffers.cached_items)
    evicted_item = buffers.cached_items[slot]
    if evicted_item != item:
        bitset = buffers.bitsets[slot]
        if evicted_item >= 0:
            for row in columns.rows[columns.offsets[evicted_item] : columns.offsets[evicted_item + 1]]:
                bitset[row >> 6] = 0
        for row in columns.rows[columns.offsets[item] : columns.offsets[item + 1]]:
            bitset[row >> 6] |= np.uint64(1) << np.uint64(row & 63)
        buffers.cached_items[slot] = item
    return slot


@kernel
def load_bitsets(columns: ItemColumns, buffers: RowBuffers, items: Int32Array) -> None:
    """Build the bitsets of `items` in the cache of `buffers`."""
    for item in items:
        _load_bitset(columns, buffers, item)


@helper
def _select_rows(columns: ItemColumns, buffers: RowBuffers, itemset: Int32Array, prefix_length: int) -> int:
    """List the rows of each prefix of `itemset` that is longer than `prefix_length`. Return its row count."""
    for depth in range(prefix_length, len(itemset)):
        item = itemset[depth]
        out = buffers.prefix_rows[depth]
        count = np.uint64(0)
        if depth:
            bitset = buffers.bitsets[_load_bitset(columns, buffers, item)]
            for row in buffers.prefix_rows[depth - 1][: buffers.prefix_counts[depth - 1]]:
                out[count] = row
                count += bitset[np.uint64(row >> 6)] >> np.uint64(row & 63) & np.uint64(1)
        else:
            for row in columns.rows[columns.offsets[item] : columns.offsets[item + 1]]:
                out[count] = row
                count += np.uint64(1)
        buffers.prefix_counts[depth] = count
    return buffers.prefix_counts[len(itemset) - 1]


@inlined
def _get_weight(columns: ItemColumns, row: int) -> int:
    return columns.weights[row] if len(columns.weights) else 1


@kernel
def count_in_groups(
    columns: ItemColumns,
    buffers: RowBuffers,
    itemsets: tuple[Int64Array, Int32Array],
    groups: UInt32Array,
    out: Int64Array,
) -> None:
    """Add the count of itemset i in group g to `out[i, g]`. `groups` contains the group of each row.

    `itemsets` contains offsets and items. The rows of a prefix that adjacent itemsets share are reused.
    """
    offsets, items = itemsets
    previous = items[:0]
    for index in range(len(out)):
        itemset = items[offsets[index] : offsets[index + 1]]
        prefix_length = count_common_prefix(itemset, previous)
        counts = out[index]
        for row in buffers.prefix_rows[len(itemset) - 1][: _select_rows(columns, buffers, itemset, prefix_length)]:
            counts[groups[row]] += _get_weight(columns, row)
        previous = itemset


@kernel
def sum_cluster_scores(
    columns: ItemColumns,
    buffers: RowBuffers,
    itemsets: tuple[Int64Array, Int32Array],
    indices: Int64Array,
    state: ClusterSums,
) -> None:
    """Add the scores of each test's rows to `state.sums`.

    Row t of `indices` locates three of `itemsets`: the rows of test t, and among them those with A and those with B.
    """
    offsets, items = itemsets
    cells = state.cells
    for test in range(len(indices)):
        scores, sums = state.scores[test], state.sums[test]
        for side in range(2, -1, -1):
            itemset = items[offsets[indices[test, side]] : offsets[indices[test, side] + 1]]
            for row in buffers.prefix_rows[len(itemset) - 1][: _select_rows(columns, buffers, itemset, 0)]:
                if side:
                    cells[row] |= 3 - side
                else:
                    score = scores[state.strata[row], cells[row]]
                    weighted_score = _get_weight(columns, row) * score
                    cluster = state.clusters[row]
                    sums[0, cluster] += weighted_score
                    sums[1, cluster] += weighted_score * score
                    sums[2, cluster] += weighted_score * weighted_score
                    cells[row] = 0
