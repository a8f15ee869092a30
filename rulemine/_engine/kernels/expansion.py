"""Decodes the nodes that `search.py` wrote into flat itemsets, each sorted by item id.

Both kernels write to `out`, starting at row `span[0]` and item offset `span[1]`. They write no item at or after the
offset `span[2]`. They write the end offset of each row, so threads can fill adjacent spans.
"""

import numpy as np

from rulemine._core.kernels.itemsets import shell_sort
from rulemine._engine.kernels.state import (
    DEPTH_SHIFT,
    FLAG,
)
from rulemine._jit.compiler import inlined, kernel
from rulemine._jit.intrinsics import (
    LANES,
    copy_lanes,
    copy_values,
    insert_sorted,
)
from rulemine._utils.types import Int64Array, IntArray, UInt64Array

type Span = tuple[int, int, int]
# Per depth: two integers, such as its itemset's row and item offset; and that itemset, if it fits in LANES.
type Scratch = tuple[Int64Array, IntArray]
type Output = tuple[IntArray, IntArray, Int64Array]  # row ends, item ids, counts


@inlined
def _decode_node(node: np.uint64) -> tuple[np.uint64, int, bool]:
    """Return the rank, the depth and the flag of `node`."""
    return node & np.uint64(0xFFFFFFFF), np.int64((node & ~FLAG) >> np.uint64(DEPTH_SHIFT)), bool(node >= FLAG)


@inlined
def _insert_item(items: IntArray, start: int, length: int, item: int, target: int, end: int) -> None:
    """Copy the sorted itemset at `start` to `target`, with `item` inserted. `items[end:]` is not modified."""
    if length < LANES and target + LANES <= end:
        insert_sorted(items, start, length, item, target)
        return
    old_items = items[start : start + length]
    new_items = items[target : target + length + 1]
    previous_item = 0
    for index in range(length):
        new_items[index] = min(max(previous_item, item), old_items[index])
        previous_item = old_items[index]
    new_items[length] = max(previous_item, item)


@kernel
def expand_tree(
    nodes: UInt64Array, node_counts: Int64Array, ids: IntArray, span: Span, scratch: Scratch, out: Output
) -> None:
    """Decode `nodes` and `node_counts` from the tree form into `out` at `span`. `ids` maps ranks to item ids."""
    parents, short_itemsets = scratch
    ends, items, counts = out
    row, target, end = span
    count_index = 0
    for node in nodes:
        rank, depth, is_perfect = _decode_node(node)
        item = ids[rank]
        start = parents[depth, 1]
        if is_perfect:
            first_row = parents[depth, 0]
            copy_values(counts[first_row:], counts[row:], row - first_row)
            for source_row in range(first_row, row):
                stop = ends[np.uint64(source_row)]
                _insert_item(items, start, stop - start, item, target, end)
                target += stop - start + 1
                ends[np.uint64(row)] = target
                row += 1
                start = stop
            continue
        if depth < LANES:  # reading the parent from `items` would stall on several overlapping writes
            insert_sorted(short_itemsets, depth * LANES, depth, item, (depth + 1) * LANES)
        if depth < LANES and target + LANES <= end:
            copy_lanes(short_itemsets, (depth + 1) * LANES, items, target)
        elif depth < LANES:
            copy_values(short_itemsets[(depth + 1) * LANES :], items[target:], depth + 1)
        else:
            _insert_item(items, start, depth, item, target, end)
        parents[depth + 1, 0] = row
        parents[depth + 1, 1] = target
        target += depth + 1
        ends[np.uint64(row)] = target
        counts[np.uint64(row)] = node_counts[np.uint64(count_index)]
        row += 1
        count_index += 1


@kernel
def expand_paths(
    nodes: UInt64Array, node_counts: Int64Array, ids: IntArray, span: Span, scratch: Scratch, out: Output
) -> None:
    """Decode `nodes` and `node_counts` from the path form into `out` at `span`. `ids` maps ranks to item ids."""
    path, _ = scratch
    ends, items, counts = out
    row, target, _ = span
    for node in nodes:
        rank, depth, is_complete = _decode_node(node)
        path[depth, 0] = ids[rank]
        if is_complete:
            for index in range(depth + 1):
                items[target + index] = path[index, 0]
            shell_sort(items[target : target + depth + 1])
            target += depth + 1
            ends[row] = target
            counts[row] = node_counts[row - span[0]]
            row += 1
