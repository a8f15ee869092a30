"""The depth-first search over sets of rows (Carpenter), for the closed or maximal itemsets of data with few rows.

A level has a list of items, and its *cover*: the rows that contain all of them. Each of its children adds a later row,
and retains the items of that row that can still become frequent. A child whose cover contains an additional earlier row
is generated in another branch. Each item's rows, and each cover, are a bitset of two words.
"""

from typing import NamedTuple

import numpy as np

from rulemine._engine.kernels.state import DONE, MAXIMAL, PAUSED, SearchParameters
from rulemine._jit.compiler import helper, inlined, kernel, make_record_dtype
from rulemine._jit.intrinsics import ONE, copy_values, popcount
from rulemine._utils.types import (
    Int32Array,
    RecordArray,
    UInt32Array,
    UInt64Array,
)

MAX_ROWS = 128
LEVEL = make_record_dtype(
    [
        ("items_start", np.int64),  # in `RowBuffers.items`
        ("items_end", np.int64),
        ("next_row", np.int64),
        ("stop_row", np.int64),
        ("cover_low", np.uint64),
        ("cover_high", np.uint64),
        ("union_low", np.uint64),  # the rows that contain any of its items
        ("union_high", np.uint64),
    ]
)
CURSOR = make_record_dtype(
    [("depth", np.int64), ("n_itemsets", np.int64), ("total_length", np.int64), ("work", np.int64)]
)
_ALL_BITS = ~np.uint64(0)
_NO_BITS = np.uint64(0)


class ItemBitsets(NamedTuple):
    """The bitset of each rank: `low` for the first 64 rows, and `high` for the others."""

    low: UInt64Array
    high: UInt64Array


class RowBuffers(NamedTuple):
    """The stack and the output of one thread."""

    levels: RecordArray
    items: UInt32Array  # a stack of lists of ascending ranks
    cursor: RecordArray  # one CURSOR
    # The output:
    ranks: UInt32Array
    lengths: Int32Array
    counts: Int32Array


@inlined
def _make_suffix_mask(row: int) -> tuple[np.uint64, np.uint64]:
    """Return the bitset of `row` and all later rows."""
    return (_ALL_BITS << np.uint64(row), _ALL_BITS) if row < 64 else (_NO_BITS, _ALL_BITS << np.uint64(row - 64))


@inlined
def _has_row(low: np.uint64, high: np.uint64, row: int) -> bool:
    return (low if row < 64 else high) >> np.uint64(row & 63) & ONE != 0


@inlined
def _add_row(columns: ItemBitsets, buffers: RowBuffers, min_count: int, depth: int, row: int) -> bool:
    """Build `buffers.levels[depth + 1]` by adding `row`, with the items of `columns` that can reach `min_count`.

    Return False if the level has no items, or is generated in another branch.
    """
    parent = buffers.levels[depth]
    child = buffers.levels[depth + 1]
    later_low, later_high = _make_suffix_mask(row)
    n_required = min_count - popcount(parent.cover_low & ~later_low) - popcount(parent.cover_high & ~later_high)
    words = columns.low if row < 64 else columns.high
    start = parent.items_end
    end = np.uint64(start)
    for item in buffers.items[parent.items_start : start]:  # the unconditional write avoids a branch
        buffers.items[end] = item
        end += words[item] >> np.uint64(row & 63) & ONE
    cover_low = cover_high = _ALL_BITS
    union_low = union_high = _NO_BITS
    n_items = 0
    for item in buffers.items[start : np.int64(end)]:
        low = columns.low[item]
        high = columns.high[item]
        if n_required <= 1 or popcount(low & later_low) + popcount(high & later_high) >= n_required:
            buffers.items[np.uint64(start + n_items)] = item
            n_items += 1
            cover_low &= low
            cover_high &= high
            union_low |= low
            union_high |= high
    buffers.cursor[0].work += start - parent.items_start + 2 * n_items + 20
    child.items_start = start
    child.items_end = start + n_items
    child.cover_low = cover_low
    child.cover_high = cover_high
    child.union_low = union_low
    child.union_high = union_high
    new_earlier_rows = (cover_low & ~parent.cover_low & ~later_low) | (cover_high & ~parent.cover_high & ~later_high)
    return n_items > 0 and new_earlier_rows == 0


@helper
def _is_maximal_itemset(columns: ItemBitsets, low: np.uint64, high: np.uint64, min_count: int) -> bool:
    count = popcount(low) + popcount(high)
    if count > min_count:
        for item in range(len(columns.low)):
            if min_count <= popcount(columns.low[item] & low) + popcount(columns.high[item] & high) < count:
                return False
    return True


@kernel
def enumerate_rows(
    columns: ItemBitsets, buffers: RowBuffers, parameters: SearchParameters, n_rows: int, max_work: int
) -> int:
    """Write the itemsets of `columns` that satisfy `parameters` to `buffers.ranks`, each in ascending rank order.

    The data has `n_rows` rows. Level 0 has all items and an empty cover, and is not an itemset itself. Pause after
    `max_work`, and return the kernel status.
    """
    cursor = buffers.cursor[0]
    cursor.work = 0
    while cursor.depth >= 0:
        parent = buffers.levels[cursor.depth]
        row = parent.next_row
        if row == parent.stop_row:
            cursor.depth -= 1
            continue
        if not _has_row(parent.union_low & ~parent.cover_low, parent.union_high & ~parent.cover_high, row):
            parent.next_row += 1
            continue
        is_full = cursor.n_itemsets == len(buffers.counts) or cursor.total_length + len(columns.low) > len(
            buffers.ranks
        )
        if is_full or cursor.work > max_work:
            return PAUSED
        parent.next_row += 1
        if not _add_row(columns, buffers, parameters.min_count, cursor.depth, row):
            continue

        child = buffers.levels[cursor.depth + 1]
        length = child.items_end - child.items_start
        count = popcount(child.cover_low) + popcount(child.cover_high)
        if length < parameters.min_len or count > parameters.max_count:
            continue
        is_frequent = count >= parameters.min_count
        is_admissible = is_frequent and length <= parameters.max_len
        if is_admissible and (
            parameters.kind != MAXIMAL
            or _is_maximal_itemset(columns, child.cover_low, child.cover_high, parameters.min_count)
        ):
            copy_values(buffers.items[child.items_start :], buffers.ranks[cursor.total_length :], length)
            buffers.lengths[cursor.n_itemsets] = length
            buffers.counts[cursor.n_itemsets] = count
            cursor.n_itemsets += 1
            cursor.total_length += length
        if length > 1 and not (is_frequent and parameters.kind == MAXIMAL):
            child.next_row = row + 1
            child.stop_row = n_rows
            cursor.depth += 1
    return DONE
