"""Pattern-growth search for high-utility itemsets, with the two upper bounds of EFIM (Zida et al. 2017).

A token is an item's rank, and each row's entries are sorted by token. An occurrence is a row that contains the current
itemset: it stores the itemset's utility in that row, and the range of entries after the itemset's last item.

If the itemset may grow by m more items, a row can add at most its m largest utilities. That gives each item a *local*
bound, on all extensions that contain the item, and a *subtree* bound, on the extensions in which it is the next item.
Items whose local bound is below `min_utility` are pruned, which tightens both bounds for the remaining items.
"""

from typing import NamedTuple

import numpy as np

from rulemine._core.kernels.heap import replace_heap_minimum
from rulemine._core.kernels.itemsets import shell_sort
from rulemine._engine.kernels.pattern_growth import (
    GrowthBuffers,
    GrowthRoot,
    advance_to_next_child,
    descend_to_child,
    emit_pattern,
    get_entries,
    get_occurrences,
    has_capacity,
    open_frame,
    should_pause,
)
from rulemine._engine.kernels.state import DONE, NEEDS_MEMORY, PAUSED
from rulemine._jit.compiler import helper, inlined, kernel, make_record_dtype
from rulemine._jit.intrinsics import ONE
from rulemine._utils.types import Int64Array, IntArray, Record, RecordArray, UInt32Array

ENTRY = make_record_dtype([("token", np.uint64), ("utility", np.int64)])
OCCURRENCE = make_record_dtype([("start", np.uint32), ("stop", np.uint32), ("weight", np.int64), ("utility", np.int64)])
ACCUMULATOR = make_record_dtype(
    [(name, np.int64) for name in ("count", "n_rows", "utility", "local_bound", "subtree_bound", "write_index")]
)
ITEM_TOTALS = make_record_dtype(
    [
        ("n_rows", np.int64),
        ("utility", np.int64),
        ("positive_utility", np.int64),
        ("twu", np.int64),  # the transaction-weighted utility: all positive utilities of the rows with the item
    ]
)
_RECOMPUTE_RATIO = 8  # recompute the bounds if the ratio of remaining to pruned entries is below this value


class UtilitySearchParameters(NamedTuple):
    """The constraints of one search, with utilities and counts in fixed-point units."""

    min_utility: int
    max_tie_length: int  # an itemset whose utility equals `min_utility` passes only up to this length
    min_count: int
    max_count: int
    min_len: int
    max_len: int


class ValuedRows(NamedTuple):
    """Row r has the weight `weights[r]`, and the `items` and `utilities` from `offsets[r]` to `offsets[r + 1]`."""

    offsets: IntArray
    items: IntArray
    utilities: Int64Array
    weights: Int64Array


@kernel
def sum_utilities(rows: ValuedRows, span: tuple[int, int], totals: RecordArray, row_utilities: Int64Array) -> None:
    """Add the `rows` in `span` to the `totals` of their items, and write their positive sums to `row_utilities`."""
    for row in range(span[0], span[1]):
        row_utility = 0
        for utility in rows.utilities[rows.offsets[row] : rows.offsets[row + 1]]:
            row_utility += max(utility, 0)
        row_utilities[row] = row_utility
        for index in range(rows.offsets[row], rows.offsets[row + 1]):
            item_totals = totals[rows.items[index]]
            item_totals.n_rows += rows.weights[row] > 0
            item_totals.utility += rows.utilities[index]
            item_totals.positive_utility += max(rows.utilities[index], 0)
            item_totals.twu += row_utility


@kernel
def write_root(
    rows: ValuedRows,
    span: tuple[int, int],
    item_ranks: IntArray,
    sort_keys: Int64Array,
    write_indices: Int64Array,
    bounds: Int64Array,
    root: GrowthRoot,
) -> None:
    """Write the `rows` in `span` to `root`, without the items whose `item_ranks` are −1.

    A row's entries start at its offset in `rows`, and each rank's occurrences at `write_indices[rank]`. Each rank's
    subtree bound is added to `bounds`. `sort_keys` is scratch space for one row.
    """
    for row in range(span[0], span[1]):
        if not rows.weights[row]:
            continue
        start = np.int64(rows.offsets[row])
        length = 0
        for index in range(start, rows.offsets[row + 1]):
            rank = np.int64(item_ranks[rows.items[index]])
            sort_keys[length] = rank << 32 | index
            length += rank >= 0
        shell_sort(sort_keys[:length])
        suffix_utility = 0
        for index in range(length - 1, -1, -1):
            rank = sort_keys[index] >> 32
            utility = rows.utilities[sort_keys[index] & 0xFFFFFFFF]
            root.entries[start + index].token = rank
            root.entries[start + index].utility = utility
            occurrence = root.occurrences[write_indices[rank]]
            occurrence.start = start + index + 1
            occurrence.stop = start + length
            occurrence.weight = rows.weights[row]
            occurrence.utility = utility
            write_indices[rank] += 1
            bounds[rank] += max(utility + suffix_utility, 0)
            suffix_utility += max(utility, 0)


@helper
def _accumulate_bounds(
    entries: RecordArray, occurrences: RecordArray, max_new_items: int, buffers: GrowthBuffers
) -> int:
    """Accumulate the count, utility and bounds of each extension of `occurrences` in `buffers.token_statistics`.

    The bounds assume that at most `max_new_items` items of `entries` are added. Write the extensions' tokens to
    `buffers.touched_tokens`, and return the token count.
    """
    accumulators = buffers.token_statistics
    n_touched = 0
    for occurrence in occurrences:
        suffix = entries[occurrence.start : occurrence.stop]
        weight = occurrence.weight
        # A min-heap of the largest utilities so far. It is empty if the whole suffix may be added.
        heap = buffers.scratch[: max_new_items if max_new_items < len(suffix) else 0]
        for index in range(len(heap)):
            heap[index] = 0
        prefix_utility = max_utility = occurrence.utility  # `max_utility` includes those largest utilities
        heap_minimum = 0
        for index in range(len(suffix) - 1, -1, -1):
            utility = suffix[np.uint64(index)].utility
            accumulator = accumulators[suffix[np.uint64(index)].token]
            if not accumulator.n_rows:
                buffers.touched_tokens[n_touched] = suffix[index].token
                n_touched += 1
            accumulator.n_rows += 1
            accumulator.count += weight
            accumulator.utility += prefix_utility + utility
            accumulator.subtree_bound += max(max_utility - heap_minimum + utility, 0)
            max_utility += max(utility - heap_minimum, 0)
            if len(heap) and utility > heap_minimum:
                replace_heap_minimum(heap, utility)
                heap_minimum = heap[0]
        for entry in suffix:
            accumulators[entry.token].local_bound += max(max_utility - max(heap_minimum - entry.utility, 0), 0)
    return n_touched


@inlined
def _reset_accumulator(accumulator: Record) -> None:
    accumulator.count = accumulator.n_rows = accumulator.utility = 0
    accumulator.local_bound = accumulator.subtree_bound = accumulator.write_index = 0


@helper
def _prune_tokens(
    parameters: UtilitySearchParameters, accumulators: RecordArray, tokens: UInt32Array
) -> tuple[int, int, int]:
    """Move the `tokens` that pass the local bound and `min_count` to the front, and reset the other `accumulators`.

    A bound passes if it reaches `parameters.min_utility`. Return the number of remaining tokens, the number of their
    entries (0 if no remaining token passes the subtree bound), and the number of pruned entries.
    """
    n_tokens = n_remaining = n_pruned = n_children = 0
    for token in tokens:
        accumulator = accumulators[token]
        if accumulator.local_bound >= parameters.min_utility and accumulator.count >= parameters.min_count:
            tokens[n_tokens] = token
            n_tokens += 1
            n_remaining += accumulator.n_rows
            n_children += accumulator.subtree_bound >= parameters.min_utility
        else:
            n_pruned += accumulator.n_rows
            _reset_accumulator(accumulator)
    return n_tokens, n_remaining if n_children else 0, n_pruned


@helper
def _copy_unpruned_entries(
    entries: RecordArray, occurrences: RecordArray, buffers: GrowthBuffers, start: int, relocated: RecordArray
) -> int:
    """Copy the `entries` of unpruned tokens to `buffers.entries` from offset `start`, and return the end offset.

    Write the `occurrences` with their new ranges to `relocated`. The source and the destination may be the same array.
    """
    output = buffers.entries
    size = np.uint64(start)
    for index in range(len(occurrences)):
        suffix = entries[occurrences[index].start : occurrences[index].stop]
        relocated[index] = occurrences[index]
        relocated[index].start = size
        for entry in suffix:
            token = entry.token
            output[size].utility = entry.utility
            output[size].token = token
            size += np.uint64(buffers.token_statistics[token].n_rows != 0)
        relocated[index].stop = size
    return np.int64(size)


@helper
def _push_children(
    parameters: UtilitySearchParameters, buffers: GrowthBuffers, depth: int, tokens: UInt32Array
) -> None:
    """Add a child to `buffers.frames[depth]` for each of `tokens` with a subtree bound ≥ `parameters.min_utility`."""
    frame = buffers.frames[depth]
    shell_sort(tokens)
    for token in tokens:
        accumulator = buffers.token_statistics[token]
        accumulator.write_index = -1
        if accumulator.subtree_bound >= parameters.min_utility:
            child = buffers.children[frame.stop]
            child.token = token
            child.count = accumulator.count
            child.score = accumulator.utility
            child.bound = accumulator.subtree_bound
            child.child_bound_sum = 0
            child.start = accumulator.write_index = frame.occurrences_end
            child.stop = frame.occurrences_end = child.start + accumulator.n_rows
            frame.stop += 1
    frame.children_end = frame.stop


@helper
def _deliver_occurrences(entries: RecordArray, occurrences: RecordArray, buffers: GrowthBuffers) -> None:
    """Write the occurrences of all children to `buffers.occurrences`, in one pass over the parent's `occurrences`."""
    for occurrence in occurrences:
        entry_index = np.uint64(occurrence.start)
        for entry in entries[occurrence.start : occurrence.stop]:
            entry_index += ONE
            accumulator = buffers.token_statistics[entry.token]
            if accumulator.n_rows and accumulator.write_index >= 0:
                child_occurrence = buffers.occurrences[accumulator.write_index]
                child_occurrence.start = entry_index
                child_occurrence.stop = occurrence.stop
                child_occurrence.weight = occurrence.weight
                child_occurrence.utility = occurrence.utility + entry.utility
                accumulator.write_index += 1


@helper
def _expand_single_row(
    entries: RecordArray, occurrence: Record, buffers: GrowthBuffers, depth: int, bound: int, min_utility: int
) -> bool:
    """Create the children of the frame at `depth` from its only `occurrence`. Return False if a stack is too small.

    `bound` must include every positive utility of the occurrence's `entries`. Each skipped entry lowers it, so the scan
    stops once it is below `min_utility`, and the cost does not grow with the length of the row.
    """
    frame = buffers.frames[depth]
    start = stop = np.int64(occurrence.start)
    remaining_bound = bound
    while stop < occurrence.stop and remaining_bound >= min_utility:
        remaining_bound -= max(entries[stop].utility, 0)
        stop += 1
    if not has_capacity(buffers, depth, 0, stop - start, stop - start):
        return False
    buffers.cursor[0].work += 8 * (stop - start)
    for index in range(start, stop):
        utility = entries[index].utility
        if bound + min(utility, 0) >= min_utility:
            child_occurrence = buffers.occurrences[frame.occurrences_end]
            child_occurrence.start = index + 1
            child_occurrence.stop = occurrence.stop
            child_occurrence.weight = occurrence.weight
            child_occurrence.utility = occurrence.utility + utility
            child = buffers.children[frame.stop]
            child.token = entries[index].token
            child.count = occurrence.weight
            child.score = child_occurrence.utility
            child.bound = bound + min(utility, 0)
            child.child_bound_sum = 0
            child.start = frame.occurrences_end
            child.stop = frame.occurrences_end = child.start + 1
            frame.stop += 1
        bound -= max(utility, 0)
    frame.children_end = frame.stop
    return True


@helper
def _expand_frame(
    root: GrowthRoot,
    buffers: GrowthBuffers,
    parameters: UtilitySearchParameters,
    depth: int,
    occurrences: RecordArray,
    max_new_items: int,
) -> bool:
    """Create the children of the frame at `depth` from its `occurrences`.

    An extension is pruned if it cannot reach `parameters.min_utility` with at most `max_new_items` added items. Return
    False if a stack in `buffers` is too small.
    """
    frame = buffers.frames[depth]
    entries = get_entries(root, buffers, depth)
    n_entries = 0
    for occurrence in occurrences:
        n_entries += occurrence.stop - occurrence.start
    if len(occurrences) == 1 and n_entries <= max_new_items:
        bound = buffers.children[buffers.frames[depth - 1].next].bound
        return _expand_single_row(entries, occurrences[0], buffers, depth, bound, parameters.min_utility)
    max_children = min(n_entries, len(buffers.token_statistics))
    if not has_capacity(buffers, depth, n_entries + 1, n_entries + len(occurrences), max_children):
        return False
    entries_start = frame.entries_end
    relocated = buffers.occurrences[frame.occurrences_end :][: len(occurrences)]
    frame.occurrences_end += len(relocated)
    while True:
        n_touched = _accumulate_bounds(entries, occurrences, max_new_items, buffers)
        n_tokens, n_remaining, n_pruned = _prune_tokens(
            parameters, buffers.token_statistics, buffers.touched_tokens[:n_touched]
        )
        buffers.cursor[0].work += 8 * (n_remaining + n_pruned + n_tokens + len(occurrences))
        tokens = buffers.touched_tokens[:n_tokens]
        is_last_pass = not n_remaining or max_new_items == 1 or _RECOMPUTE_RATIO * n_pruned <= n_remaining
        if not is_last_pass:
            frame.entries_end = _copy_unpruned_entries(entries, occurrences, buffers, entries_start, relocated)
            entries = buffers.entries
            occurrences = relocated
        elif n_remaining:
            _push_children(parameters, buffers, depth, tokens)
            if max_new_items > 1:
                _deliver_occurrences(entries, occurrences, buffers)
        for token in tokens:
            _reset_accumulator(buffers.token_statistics[token])
        if is_last_pass:
            return True


@kernel
def search_utility(root: GrowthRoot, buffers: GrowthBuffers, parameters: UtilitySearchParameters, max_work: int) -> int:
    """Resume the search of `root`, and emit the itemsets that satisfy `parameters` to `buffers`, scored by utility.

    Return `DONE`, `NEEDS_MEMORY`, or `PAUSED` if the output is full or the work exceeds `max_work`.
    """
    while advance_to_next_child(buffers):
        if should_pause(buffers, max_work):
            return PAUSED
        depth = buffers.cursor[0].depth + 1
        parent = buffers.frames[depth - 1]
        child = buffers.children[parent.next]
        count = child.count
        utility = child.score
        min_utility = parameters.min_utility
        max_len = parameters.max_len if child.bound > min_utility else parameters.max_tie_length
        open_frame(buffers, depth)
        if child.bound >= min_utility and depth < max_len:
            occurrences = get_occurrences(root, buffers, depth - 1, parent.next)
            if not _expand_frame(root, buffers, parameters, depth, occurrences, max_len - depth):
                return NEEDS_MEMORY
        descend_to_child(buffers)
        passes = utility > min_utility or (utility == min_utility and depth <= parameters.max_tie_length)
        if passes and depth >= parameters.min_len and count <= parameters.max_count:
            emit_pattern(buffers, count, utility)
    return DONE
