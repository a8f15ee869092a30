"""Counts given itemsets, and all pairs of items.

Each itemset is sorted by rank, and itemsets with a common prefix are adjacent.
"""

import numpy as np

from rulemine._core.kernels.rows import NO_ROW
from rulemine._engine.kernels.horizontal import gather_entries, get_list_arrays
from rulemine._engine.kernels.layout import assign_rows_to_bits, plan_layout, reserve_bitsets
from rulemine._engine.kernels.state import (
    DONE,
    NEEDS_MEMORY,
    NO_ITEM,
    PAUSED,
    RootDatabase,
    SearchBuffers,
    ensure_capacity,
)
from rulemine._jit.compiler import inlined, kernel
from rulemine._jit.intrinsics import BLOCK_WORDS, count_intersection, store_and_count_intersection
from rulemine._utils.types import Int64Array, IntArray, Record, RecordArray, UInt64Array

_BLOCKS_PER_TILE = 32


@inlined
def _project_on_rarest_item(
    root: RootDatabase, buffers: SearchBuffers, offsets: IntArray, ranks: IntArray, first_itemset: int, child: Record
) -> bool:
    """Project `root` on the rarest item of `first_itemset` into `child`, for all itemsets that begin with that item.

    Itemset i is `ranks[offsets[i]:offsets[i + 1]]`. An item's bitset has the index `buffers.slots[rank] - 1`. Return
    False if a stack is too small.
    """
    row_offsets, _, occurrence_offsets, entries, occurrences = get_list_arrays(root.lists, buffers.frames[0])
    rarest_rank = ranks[offsets[first_itemset]]
    stop_itemset = first_itemset
    for rank in buffers.entries[: child.n_candidates]:
        buffers.slots[rank] = 0
    child.n_candidates = 0
    child.item = NO_ITEM
    while stop_itemset < len(offsets) - 1 and ranks[offsets[stop_itemset]] == rarest_rank:
        stop_itemset += 1
    for rank in ranks[offsets[first_itemset] : offsets[stop_itemset]]:
        if buffers.slots[rank] == 0:
            buffers.entries[child.n_candidates] = rank
            child.n_candidates += 1
            buffers.slots[rank] = child.n_candidates
    rows = occurrences[occurrence_offsets[rarest_rank] : occurrence_offsets[rarest_rank + 1]]
    reserve_bitsets(child, 0, plan_layout(rows, root.row_weights, buffers.group_offsets), root.row_weights)
    width = child.n_blocks * BLOCK_WORDS
    if not ensure_capacity(buffers, 0, width * 64, child.bitsets_end):
        return False
    order = buffers.lists[: width * 64]
    assign_rows_to_bits(rows, root.row_weights, buffers.group_offsets, order, buffers.bitsets)
    bitsets = buffers.bitsets[child.rows_start : child.bitsets_end]
    for word in range(len(bitsets)):
        bitsets[word] = 0
    for bit in range(len(order)):
        if order[bit] != NO_ROW:
            row = rows[order[bit]]
            for entry in entries[row_offsets[row] : row_offsets[row + 1]]:
                slot = int(buffers.slots[entry])
                bitsets[max(slot - 1, 0) * width + (bit >> 6)] |= np.uint64(slot > 0) << np.uint64(bit & 63)
    child.item = rarest_rank
    buffers.position[0].work += 20 * len(order)
    return True


@kernel
def count_sorted_itemsets(
    root: RootDatabase, buffers: SearchBuffers, offsets: IntArray, ranks: IntArray, counts: Int64Array, max_work: int
) -> int:
    """Write the count in `root` of each itemset `ranks[offsets[i]:offsets[i + 1]]` to `counts[i]`.

    Start at index `buffers.position[0].n_counts`, pause after `max_work`, and return the kernel status. The
    intersections of common prefixes are reused.
    """
    position = buffers.position[0]
    root_frame = buffers.frames[0]
    child = buffers.frames[1]
    frame, words = (root_frame, root.bitsets) if root_frame.n_blocks else (child, buffers.bitsets)
    position.work = 0
    previous = ranks[:0]
    while position.n_counts < len(counts):
        if position.work > max_work:
            return PAUSED
        itemset = ranks[offsets[position.n_counts] : offsets[position.n_counts + 1]]
        if (
            not root_frame.n_blocks
            and itemset[0] != child.item
            and not _project_on_rarest_item(root, buffers, offsets, ranks, position.n_counts, child)
        ):
            return NEEDS_MEMORY
        width = frame.n_blocks * BLOCK_WORDS
        stack_start = 0 if root_frame.n_blocks else child.bitsets_end
        if not ensure_capacity(buffers, 0, 0, stack_start + len(itemset) * width):
            return NEEDS_MEMORY
        prefix_length = 0
        while (
            prefix_length < min(len(itemset) - 1, len(previous)) and itemset[prefix_length] == previous[prefix_length]
        ):
            prefix_length += 1
        for depth in range(prefix_length, len(itemset)):
            item_start = (
                frame.rows_start
                + (int(itemset[depth]) if root_frame.n_blocks else int(buffers.slots[itemset[depth]]) - 1) * width
            )
            prefix, start = (buffers.bitsets, stack_start + (depth - 1) * width) if depth else (words, item_start)
            counts[position.n_counts] = store_and_count_intersection(
                prefix,
                start,
                words,
                item_start,
                frame.weights_start,
                frame.n_blocks,
                buffers.bitsets,
                stack_start + depth * width,
            )
        position.work += (len(itemset) - prefix_length) * (frame.n_blocks + 8)
        position.n_counts += 1
        previous = itemset
    return DONE


@kernel
def count_bitset_pairs(words: UInt64Array, frames: RecordArray, span: tuple[int, int], out: Int64Array) -> None:
    """Add to `out` the pair counts of each item in `span` with all later items, from the bitsets in `words`.

    `frames[0]` describes the bitsets. Tiling improves cache locality.
    """
    root_frame = frames[0]
    for block in range(0, root_frame.n_blocks, _BLOCKS_PER_TILE):
        n_blocks = min(_BLOCKS_PER_TILE, root_frame.n_blocks - block)
        start = root_frame.rows_start + block * BLOCK_WORDS
        weights_start = root_frame.weights_start + block * BLOCK_WORDS
        for first in range(span[0], span[1]):
            first_start = start + first * root_frame.n_blocks * BLOCK_WORDS
            for second in range(first + 1, root_frame.n_candidates):
                out[first, second] += count_intersection(
                    words,
                    first_start,
                    words,
                    start + second * root_frame.n_blocks * BLOCK_WORDS,
                    weights_start,
                    n_blocks,
                )


@kernel
def count_list_pairs(root: RootDatabase, buffers: SearchBuffers, span: tuple[int, int], out: Int64Array) -> None:
    """Add to `out` the pair counts of each item in `span` with all later items, from the lists of `root`."""
    root_frame = buffers.frames[0]
    for item in range(span[0], span[1]):
        root_frame.n_unvisited = item + 1
        counts = out[item]
        for index in range(gather_entries(root.lists, root_frame, item + 1, buffers.entries, buffers.entry_rows)):
            counts[buffers.entries[index]] += (
                root.row_weights[buffers.entry_rows[index]] if len(root.row_weights) else 1
            )
