"""The horizontal layout, in which each row is a list of candidates. It is the faster layout for many short rows.

As in LCM, a candidate's extensions are counted by occurrence deliver: only the rows that contain it are visited.
"""

import numpy as np

from rulemine._core.kernels.rows import NO_ROW
from rulemine._engine.kernels.layout import (
    assign_rows_to_bits,
    classify_entry,
    count_blocks,
    plan_layout,
    reserve_bitsets,
)
from rulemine._engine.kernels.state import (
    CLOSED,
    EXTENDED,
    NEEDS_MEMORY,
    PRUNED,
    RootDatabase,
    SearchBuffers,
    SearchParameters,
    absorb_perfect_extension,
    ensure_capacity,
    get_perfect_count,
    should_store_rows,
)
from rulemine._engine.kernels.vertical import fill_bitsets, fill_unweighted_bitsets
from rulemine._jit.compaction import filter_at_least, gather_nonzero_slots
from rulemine._jit.compiler import helper, inlined, kernel
from rulemine._jit.intrinsics import (
    BLOCK_BITS,
    BLOCK_WORDS,
    LANES,
    ONE,
    clear_values,
    copy_values,
    count_trailing_zeros,
    pack_at_least,
    prefetch,
)
from rulemine._utils.types import Int64Array, IntArray, Record, RecordArray, UInt32Array, UInt64Array

_PREFETCH_DISTANCE = 16  # in rows
_MIN_LENGTH_TO_PROBE = 64


@inlined
def are_bitsets_faster(n_candidates: float, n_blocks: float, n_rows: float, n_entries: float) -> bool:
    """Return whether the estimated time to count all pairs of `n_candidates` is lower with bitsets than with lists.

    Each bitset has `n_blocks` blocks. The lists have `n_entries` entries in `n_rows` rows.
    """
    return (
        n_candidates * n_candidates * (0.8 * n_blocks + 3)
        < n_entries * (n_entries / (n_rows + 1) + 12) + 40 * n_candidates
    )


@inlined
def compute_lists_size(n_rows: int, n_candidates: int, n_entries: int) -> int:
    """Return the total size of the five arrays of `get_list_arrays` for `n_rows`, `n_candidates` and `n_entries`."""
    return (n_rows + 1) + n_rows + (n_candidates + 2) + n_entries + n_entries


@inlined
def get_list_arrays(
    lists: UInt32Array, frame: Record
) -> tuple[UInt32Array, UInt32Array, UInt32Array, UInt32Array, UInt32Array]:
    """Return the row offsets, origins, occurrence offsets, entries and occurrences of `frame`, as views of `lists`.

    The entries and the occurrences extend to the end of `lists`. `state.py` describes the layout.
    """
    origins_start = frame.rows_start + frame.n_rows + 1
    occurrence_offsets_start = origins_start + frame.n_rows
    entries_start = occurrence_offsets_start + frame.n_candidates + 2
    occurrences_start = entries_start + int(lists[frame.rows_start + frame.n_rows])
    row_offsets = lists[frame.rows_start : origins_start]
    return (
        row_offsets,
        lists[origins_start:occurrence_offsets_start],
        lists[occurrence_offsets_start:entries_start],
        lists[entries_start:],
        lists[occurrences_start:],
    )


@helper
def _index_occurrences(lists: UInt32Array, frame: Record, entry_rows: UInt32Array) -> None:
    """Fill the occurrence lists of `frame` in `lists` by a counting sort. `entry_rows` has the row of each entry."""
    _, _, occurrence_offsets, entries, occurrences = get_list_arrays(lists, frame)
    for candidate in range(len(occurrence_offsets)):
        occurrence_offsets[candidate] = 0
    shifted_counts = occurrence_offsets[2:]
    next_free = occurrence_offsets[1:]
    for entry in entries[: len(entry_rows)]:
        shifted_counts[entry] += 1
    for candidate in range(1, len(occurrence_offsets)):
        occurrence_offsets[candidate] += occurrence_offsets[candidate - 1]
    for index in range(len(entry_rows)):
        target = next_free[entries[index]]
        next_free[entries[index]] = target + 1
        occurrences[target] = entry_rows[index]


@kernel
def write_root_rows(
    rows: tuple[IntArray, IntArray],
    ranks: IntArray,
    span: tuple[int, int, int],
    next_free: UInt32Array,
    lists: UInt32Array,
    frames: RecordArray,
) -> None:
    """Write `rows` from `span[0]` to `span[1]` to `lists` as ranks, starting at the entry offset `span[2]`.

    An item whose value in `ranks` is negative is dropped. For each rank, `next_free` is the next write offset in its
    occurrence list. A root row is its own origin.
    """
    row_offsets, items = rows
    new_offsets, _, _, entries, occurrences = get_list_arrays(lists, frames[0])
    size = np.uint64(span[2])
    for row in range(span[0], span[1]):
        new_offsets[row] = size
        for item in items[row_offsets[row] : row_offsets[row + 1]]:
            if ranks[item] >= 0:
                rank = np.uint32(ranks[item])
                target = next_free[rank]
                next_free[rank] = target + 1
                occurrences[target] = row
                prefetch(occurrences, target + LANES)
                entries[size] = rank
                size += ONE


@helper
def gather_entries(
    lists: UInt32Array, parent: Record, first_candidate: int, out_entries: UInt32Array, out_rows: UInt32Array
) -> int:
    """Copy the entries of at least `first_candidate` from the rows of `parent`'s next candidate to `out_entries`.

    Write the root row of each entry to `out_rows`. Return the number of entries.
    """
    row_offsets, origins, occurrence_offsets, entries, occurrences = get_list_arrays(lists, parent)
    rows = occurrences[occurrence_offsets[parent.n_unvisited - 1] : occurrence_offsets[parent.n_unvisited]]
    size = 0
    is_root = parent.is_root
    for index in range(len(rows)):
        prefetch(row_offsets, rows[min(index + 2 * _PREFETCH_DISTANCE, len(rows) - 1)])
        prefetch_offset = row_offsets[rows[min(index + _PREFETCH_DISTANCE, len(rows) - 1)]]
        row = rows[index]
        prefetch(entries, prefetch_offset)
        prefetch(entries, prefetch_offset + LANES - 1)
        origin = row if is_root else origins[row]
        size = filter_at_least(
            entries, row_offsets[row], row_offsets[row + ONE], first_candidate, origin, out_entries, out_rows, size
        )
    return size


@helper
def _count_entries(
    entries: UInt32Array,
    entry_rows: UInt32Array,
    row_weights: Int64Array,
    min_count: int,
    support_counts: Int64Array,
    frequent_bits: UInt64Array,
) -> None:
    """Add the row weight of each of `entries` to `support_counts`.

    An entry's weight is `row_weights` at its row in `entry_rows`, or 1 if `row_weights` is empty. A candidate's bit in
    `frequent_bits` is set when its count reaches `min_count`.
    """
    for index in range(len(entries)):
        entry = entries[index]
        weight = row_weights[entry_rows[index]] if len(row_weights) else 1
        support_counts[entry] += weight
        if (support_counts[entry] >= min_count) & (support_counts[entry] - weight < min_count):
            frequent_bits[entry >> 6] |= ONE << np.uint64(entry & 63)


@helper
def _count_entries_in_two_passes(
    entries: UInt32Array, first_candidate: int, min_count: int, support_counts: Int64Array, frequent_bits: UInt64Array
) -> None:
    """Count unweighted `entries` into `support_counts`, then set `frequent_bits` for counts of at least `min_count`.

    The second pass starts at the word of `first_candidate`. This is faster than `_count_entries` if there are more
    entries than candidates.
    """
    for entry in entries:
        support_counts[entry] += 1
    for word in range(first_candidate >> 6, len(support_counts) >> 6):
        frequent_bits[word] = pack_at_least(support_counts, word * 64, min_count)


@helper
def _drop_single_entry_rows(
    slots: UInt32Array,
    slot_rows: UInt32Array,
    entries: UInt32Array,
    entry_rows: UInt32Array,
    row_offsets: UInt32Array,
    origins: UInt32Array,
) -> None:
    """Write the rows that have two or more entries to `entries`, `entry_rows`, `row_offsets` and `origins`.

    Each run of equal `slot_rows` is a row, and each value of `slots` is an entry plus 1. The loop is branchless, since
    row boundaries are unpredictable.
    """
    size = np.uint64(0)
    n_rows = np.uint64(0)
    origin = slot_rows[0]
    has_previous = False
    for index in range(np.uint64(len(slots))):
        next_origin = slot_rows[index + ONE]
        has_next = next_origin == origin
        is_stored, is_first, _ = classify_entry(has_previous, has_next)
        entries[size] = slots[index] - 1
        row_offsets[n_rows] = size
        origins[n_rows] = origin
        n_rows += np.uint64(is_first)
        entry_rows[size] = np.uint32(np.int64(n_rows) - 1)
        size += np.uint64(is_stored)
        has_previous = has_next
        origin = next_origin
    row_offsets[n_rows] = size


@helper
def _count_multi_entry_rows(entry_rows: UInt32Array, size: int) -> tuple[int, int]:
    """Return the number of rows with two or more entries, and their entry count. `entry_rows[size]` is `NO_ROW`."""
    next_rows = entry_rows[1:]
    second_next_rows = entry_rows[2:]
    n_links = np.int32(0)
    n_rows = np.int32(0)
    for index in range(size - 1):
        is_linked = entry_rows[index] == next_rows[index]
        n_links = np.int32(n_links + is_linked)
        _, _, is_last = classify_entry(is_linked, next_rows[index] == second_next_rows[index])
        n_rows = np.int32(n_rows + is_last)
    return np.int64(n_rows), np.int64(n_links + n_rows)


@inlined
def _store_child_entry_lists(buffers: SearchBuffers, child: Record, origins: UInt32Array, n_entries: int) -> None:
    """Write the lists of `child` from `origins` and the first `n_entries` gathered entries.

    The entries are in `buffers.entries` and `buffers.entry_rows`. The row offsets are already stored.
    """
    child.rows_start = child.lists_end
    child.n_rows = len(origins)
    child.lists_end += compute_lists_size(len(origins), child.n_candidates, n_entries)
    _, new_origins, _, new_entries, _ = get_list_arrays(buffers.lists, child)
    copy_values(origins, new_origins, len(origins))
    copy_values(buffers.entries, new_entries, n_entries)
    _index_occurrences(buffers.lists, child, buffers.entry_rows[:n_entries])


@inlined
def _store_rows(root: RootDatabase, buffers: SearchBuffers, child: Record, n_gathered: int) -> bool:
    """Store the projected database of `child`, from `n_gathered` entries in `buffers`, in the faster layout.

    The entries of its candidates are first written to a scratch area, beyond the maximum size of the finished lists.
    Return False if a stack is too small.
    """
    max_rows = n_gathered // 2  # each has two entries or more
    scratch_start = child.lists_end + compute_lists_size(max_rows, child.n_candidates, n_gathered)
    scratch_end = scratch_start + 3 * (n_gathered + LANES)
    if not ensure_capacity(buffers, 0, scratch_end, 0):
        return False
    slots = buffers.lists[scratch_start:]
    slot_rows = slots[n_gathered + LANES :]
    n_slots = gather_nonzero_slots(buffers.entries, buffers.entry_rows, n_gathered, buffers.slots, slots, slot_rows)
    slot_rows[n_slots] = NO_ROW
    n_rows, n_entries = _count_multi_entry_rows(slot_rows, n_slots)
    row_offsets = buffers.lists[child.lists_end :]
    origins = slot_rows[n_gathered + LANES :]
    is_weighted = len(root.row_weights) > 0
    n_blocks = count_blocks(n_rows + 1)  # `fill_unweighted_bitsets` needs one extra bit
    as_bitsets = are_bitsets_faster(child.n_candidates, n_blocks, n_rows, n_entries)
    if is_weighted or not as_bitsets:
        _drop_single_entry_rows(slots[:n_slots], slot_rows, buffers.entries, buffers.entry_rows, row_offsets, origins)
    if is_weighted and as_bitsets:
        n_blocks = plan_layout(origins[:n_rows], root.row_weights, buffers.group_offsets)
        as_bitsets = are_bitsets_faster(child.n_candidates, n_blocks, n_rows, n_entries)
    if not as_bitsets:
        _store_child_entry_lists(buffers, child, origins[:n_rows], n_entries)
        return True
    reserve_bitsets(child, child.bitsets_end, n_blocks, root.row_weights)
    order_end = scratch_end + n_blocks * BLOCK_BITS
    if not ensure_capacity(buffers, 0, order_end, child.bitsets_end + n_blocks * BLOCK_WORDS):
        return False
    bitsets = buffers.bitsets[child.rows_start : child.bitsets_end]
    if is_weighted:
        order = buffers.lists[scratch_end:order_end]
        assign_rows_to_bits(
            origins[:n_rows], root.row_weights, buffers.group_offsets, order, buffers.bitsets[child.weights_start :]
        )
        fill_bitsets(row_offsets, buffers.entries, order, bitsets)
    else:
        fill_unweighted_bitsets(slots[:n_slots], slot_rows, n_blocks * BLOCK_WORDS, bitsets)
    return True


@helper
def _has_earlier_perfect_extension(lists: UInt32Array, row_weights: Int64Array, parent: Record, count: int) -> bool:
    """Return whether a few probes find an earlier candidate in all rows of `parent`'s next one, which has `count`.

    The probes are made only if those rows are few and long. Each of their candidates would else cost their length.
    """
    row_offsets, origins, occurrence_offsets, entries, occurrences = get_list_arrays(lists, parent)
    extension = parent.n_unvisited - 1
    rows = occurrences[occurrence_offsets[extension] : occurrence_offsets[extension + 1]]
    if not 0 < len(rows) <= LANES or row_offsets[rows[0] + 1] - row_offsets[rows[0]] < _MIN_LENGTH_TO_PROBE:
        return False
    for row in rows:
        count -= row_weights[row if parent.is_root else origins[row]] if len(row_weights) else 1
    probe_count = 0 if count == 0 else LANES  # otherwise, a row with no other candidate was dropped
    for candidate in entries[row_offsets[rows[0]] : row_offsets[rows[0] + 1]]:
        if probe_count == LANES:
            break
        if candidate < extension:
            probe_count += 1
            match_count = 0
            for row in occurrences[occurrence_offsets[candidate] : occurrence_offsets[candidate + 1]][: 4 * LANES]:
                match_count += int(row == rows[match_count])
                if match_count == len(rows):
                    return True
    return False


@inlined
def _may_have_dominated_candidates(
    root: RootDatabase, parameters: SearchParameters, lists: UInt32Array, parent: Record, n_entries: int
) -> bool:
    """Return whether one row may be frequent, and the `n_entries` gathered for `parent` come from long rows."""
    _, _, occurrence_offsets, _, _ = get_list_arrays(lists, parent)
    row_count = np.int64(occurrence_offsets[parent.n_unvisited] - occurrence_offsets[parent.n_unvisited - 1])
    return (parameters.min_count == 1 or len(root.row_weights) > 0) and n_entries > _MIN_LENGTH_TO_PROBE * row_count


@helper
def _drop_dominated_candidates(buffers: SearchBuffers, row_weights: Int64Array, n_entries: int, extension: int) -> None:
    """Clear `buffers.frequent_bits` of the candidates that occur in only one gathered row, except the row's first one.

    This applies if that first one precedes `extension`. It then prunes every itemset that occurs in only this row.
    """
    start = 0
    while start < n_entries:
        row = buffers.entry_rows[start]
        weight = row_weights[row] if len(row_weights) else 1
        first_candidate = extension
        stop = start
        while stop < n_entries and buffers.entry_rows[np.uint64(stop)] == row:
            entry = buffers.entries[np.uint64(stop)]
            if buffers.support_counts[entry] == weight:
                first_candidate = min(first_candidate, np.int64(entry))
            stop += 1
        if first_candidate < extension:
            for entry in buffers.entries[start:stop]:
                if buffers.support_counts[entry] == weight and entry != first_candidate and entry != extension:
                    buffers.frequent_bits[entry >> 6] &= ~(ONE << np.uint64(entry & 63))
        start = stop


@helper
def project_lists(
    root: RootDatabase,
    buffers: SearchBuffers,
    parameters: SearchParameters,
    parent: Record,
    child: Record,
    first_candidate: int,
) -> int:
    """Count `parent`'s candidates from index `first_candidate` in `child`, visiting only the rows of `child`."""
    lists = root.lists if parent.is_root else buffers.lists
    if parameters.kind >= CLOSED and _has_earlier_perfect_extension(lists, root.row_weights, parent, child.count):
        return PRUNED
    n_entries = gather_entries(lists, parent, first_candidate, buffers.entries, buffers.entry_rows)
    if n_entries > parent.n_candidates - first_candidate and len(root.row_weights) == 0:
        _count_entries_in_two_passes(
            buffers.entries[:n_entries],
            first_candidate,
            parameters.min_count,
            buffers.support_counts[: parent.n_candidates + 63 & ~63],
            buffers.frequent_bits,
        )
    else:
        _count_entries(
            buffers.entries[:n_entries],
            buffers.entry_rows,
            root.row_weights,
            parameters.min_count,
            buffers.support_counts,
            buffers.frequent_bits,
        )
    outcome = EXTENDED
    ceiling = get_perfect_count(parameters, child)
    extension = parent.n_unvisited - 1
    if parameters.kind >= CLOSED and _may_have_dominated_candidates(root, parameters, lists, parent, n_entries):
        _drop_dominated_candidates(buffers, root.row_weights, n_entries, extension)
    n_frequent = 0
    ranks = buffers.candidates[parent.candidates_start :]
    new_ranks = buffers.candidates[child.candidates_start :]
    new_counts = buffers.counts[child.candidates_start :]
    first_word, stop_word = first_candidate >> 6, (parent.n_candidates + 63) >> 6
    if 4 * n_entries < stop_word - first_word:  # scanning all words would be quadratic in the candidates
        first_word, stop_word = stop_word, first_word
        for entry in buffers.entries[:n_entries]:
            if buffers.support_counts[entry] >= parameters.min_count:
                first_word = min(first_word, np.int64(entry) >> 6)
                stop_word = max(stop_word, (np.int64(entry) >> 6) + 1)
    for word in range(first_word, stop_word):
        bits = buffers.frequent_bits[word]
        buffers.frequent_bits[word] = 0
        while bits:
            candidate = word * 64 + count_trailing_zeros(bits)
            bits = bits & (bits - ONE)
            if candidate == extension:
                child.n_earlier = n_frequent
            elif buffers.support_counts[candidate] < ceiling:
                buffers.parent_indices[n_frequent] = candidate
                new_ranks[n_frequent] = ranks[candidate]
                new_counts[n_frequent] = buffers.support_counts[candidate]
                n_frequent += 1
                buffers.slots[candidate] = n_frequent
            elif not absorb_perfect_extension(buffers, parameters, parent, child, candidate):
                outcome = PRUNED
    child.n_candidates = n_frequent
    if n_entries * 8 > parent.n_candidates - first_candidate:
        clear_values(buffers.support_counts[first_candidate:], parent.n_candidates - first_candidate)
    else:
        for entry in buffers.entries[:n_entries]:
            buffers.support_counts[entry] = 0
    if (
        outcome == EXTENDED
        and should_store_rows(parameters, child)
        and not _store_rows(root, buffers, child, n_entries)
    ):
        outcome = NEEDS_MEMORY
    for parent_index in buffers.parent_indices[:n_frequent]:
        buffers.slots[parent_index] = 0
    buffers.position[0].work += 8 * n_entries + max(stop_word - first_word, 0) + 100
    return outcome
