"""Builds the database at the root of a search, as bitsets or as lists, and allocates the buffers to search it."""

import math

import numpy as np

from rulemine._core.database import Database
from rulemine._core.rows import UNWEIGHTED, PackedRows, Rows, SparseRows, compute_offsets, invert_ids, split_rows
from rulemine._engine.kernels.horizontal import are_bitsets_faster, compute_lists_size, get_list_arrays, write_root_rows
from rulemine._engine.kernels.layout import MAX_GROUPS, assign_rows_to_bits, count_blocks, plan_layout, reserve_bitsets
from rulemine._engine.kernels.state import FRAME, POSITION, STACK_COUNT, RootDatabase, SearchBuffers
from rulemine._jit.compiler import get_python_function
from rulemine._jit.intrinsics import BLOCK_BITS, LANES, allocate_aligned
from rulemine._utils.memory import allocate_array
from rulemine._utils.parallel import map_tasks
from rulemine._utils.types import (
    Int64Array,
    IntArray,
    Record,
    RecordArray,
)


def estimate_occurrence_count(data: Database, ids: IntArray) -> float:
    """Estimate the total number of occurrences of the items `ids` in the rows of `data` with nonzero weight."""
    n_rows = len(data) if data.fixed_point_weights is None else np.count_nonzero(data.fixed_point_weights)
    return n_rows * float(data.item_counts[ids].sum(dtype=np.float64)) / max(data.scale.total, 1)


def should_use_bitsets(data: Database, ids: IntArray) -> bool:
    """Return whether bitsets are expected to be faster than lists for the items `ids` of `data`."""
    n_rows = len(data) if data.fixed_point_weights is None else int(np.count_nonzero(data.fixed_point_weights))
    n_blocks = get_python_function(count_blocks)(n_rows + 1)
    if data.fixed_point_weights is not None:
        n_blocks = plan_layout(
            np.arange(len(data), dtype=np.uint32), data.fixed_point_weights, np.empty(MAX_GROUPS, np.int64)
        )
    return get_python_function(are_bitsets_faster)(len(ids), n_blocks, n_rows, estimate_occurrence_count(data, ids))


def _has_many_duplicates(rows: PackedRows) -> bool:
    """Return whether over a third of a sample of `rows`, and over 300, are duplicates. Only then is merging faster."""
    if len(rows) < 4096:
        return False
    sample_size = 16 * math.isqrt(len(rows))
    sample = rows.take(np.arange(sample_size) * (len(rows) // sample_size))
    return sample_size - len(sample.group_equal_rows()[0]) > max(300, sample_size // 3)


def _build_list_root(rows: SparseRows, row_weights: Int64Array, ids: IntArray, frames: RecordArray) -> RootDatabase:
    """Build the root database of the items `ids` from `rows` and `row_weights`, in the horizontal layout.

    The row count is written to `frames`. Each thread first counts the items in its span of `rows` to compute its write
    offsets.
    """
    spans = split_rows(len(rows), len(rows.items), rows.n_items)
    span_counts = [counts[ids] for counts in rows.count_items_by_span(spans, None)]
    preceding_counts = np.cumsum([np.zeros(len(ids), np.int64), *span_counts], axis=0)  # by span and rank
    occurrence_offsets = compute_offsets(preceding_counts[-1])
    frames["n_rows"] = len(rows)
    lists = allocate_array(
        get_python_function(compute_lists_size)(len(rows), len(ids), int(occurrence_offsets[-1])) + LANES, np.uint32
    )
    lists[len(rows)] = occurrence_offsets[-1]  # the end offset of the last row
    _, _, stored_offsets, _, _ = get_python_function(get_list_arrays)(lists, frames[0])
    stored_offsets[: len(occurrence_offsets)] = occurrence_offsets
    ranks = invert_ids(ids, rows.n_items)

    def write_span(span_index: int) -> None:
        next_free = (occurrence_offsets[:-1] + preceding_counts[span_index]).astype(np.uint32)
        bounds = (*spans[span_index], int(preceding_counts[span_index].sum()))
        write_root_rows((rows.offsets, rows.items), ranks, bounds, next_free, lists, frames)

    map_tasks(write_span, range(len(spans)))
    return RootDatabase(lists, np.empty(0, np.uint64), row_weights)


def _build_bitset_root(rows: Rows, row_weights: Int64Array, ids: IntArray, frame: Record) -> RootDatabase:
    """Build the root database of the items `ids` from `rows` and `row_weights`, in the vertical layout.

    The dimensions of the bitsets are written to `frame`.
    """
    if isinstance(rows, SparseRows):
        rows = rows.to_packed(ids)
        ids = np.arange(len(ids))
    else:
        rows = rows.restrict_items(ids)
    if _has_many_duplicates(rows):
        rows, row_weights = rows.merge_duplicates(row_weights if len(row_weights) else None)
    origins = np.arange(len(rows), dtype=np.uint32)
    group_offsets = np.empty(MAX_GROUPS, np.int64)
    n_blocks = int(plan_layout(origins, row_weights, group_offsets))
    get_python_function(reserve_bitsets)(frame, 0, n_blocks, row_weights)
    words = allocate_aligned(frame.bitsets_end, np.uint64, allocate_array)
    order = allocate_array(n_blocks * BLOCK_BITS, np.uint32)
    assign_rows_to_bits(origins, row_weights, group_offsets, order, words)
    rows.write_columns(order, ids, words[frame.rows_start :].reshape(len(ids), len(order) // 64))
    frame.bitsets_end = 0  # the root uses no space on a thread's stack
    return RootDatabase(np.empty(0, np.uint32), words, UNWEIGHTED)


def build_root(data: Database, ids: IntArray, *, as_bitsets: bool) -> tuple[RootDatabase, RecordArray]:
    """Return the root database of the items `ids` in `data`, and a one-element array with its `FRAME` record.

    The layout is vertical if `as_bitsets` is true, and horizontal otherwise.
    """
    frames = np.zeros(1, FRAME)
    frames["n_candidates"] = len(ids)
    frames["count"] = data.scale.total
    frames["is_root"] = 1
    rows = data.rows
    row_weights = UNWEIGHTED if data.fixed_point_weights is None else data.fixed_point_weights
    if not row_weights.all():
        rows = rows.take(np.flatnonzero(row_weights))
        row_weights = row_weights[row_weights > 0]
    if as_bitsets:
        return _build_bitset_root(rows, row_weights, ids, frames[0]), frames
    return _build_list_root(rows.to_sparse(), row_weights, ids, frames), frames


class Workspace:
    """The root database of the items `ids`, as bitsets or as lists, which all threads of a search share."""

    def __init__(self, data: Database, ids: IntArray, *, as_bitsets: bool) -> None:
        self.counts = data.item_counts[ids]
        self.has_bitsets = as_bitsets
        self.root, self.root_frame = build_root(data, ids, as_bitsets=as_bitsets)

    def allocate_buffers(self, max_length: int) -> SearchBuffers:
        """Allocate one thread's buffers, for itemsets of up to `max_length` items."""
        n_items = len(self.counts)
        n_entries = max(len(self.root.lists) // 2, n_items) + LANES
        buffers = SearchBuffers(
            candidates=np.empty(16 * n_items, np.uint32),
            counts=np.empty(16 * n_items, np.int64),
            lists=np.empty(len(self.root.lists) // 2, np.uint32),
            bitsets=allocate_aligned(min(4 * len(self.root.bitsets) + len(self.root.lists) // 4, 2**22), np.uint64),
            required_sizes=np.zeros(STACK_COUNT, np.int64),
            frames=np.zeros(min(n_items, max_length) + 2, FRAME),
            position=np.zeros(1, POSITION),
            path=np.empty(n_items + 1, np.uint32),
            nodes=np.empty(0, np.uint64),
            node_counts=np.empty(0, np.int64),
            group_offsets=np.empty(MAX_GROUPS if len(self.root.row_weights) else 0, np.int64),
            bit_planes=np.empty(32, np.uint64),
            support_counts=np.zeros(n_items + 64, np.int64),
            parent_indices=np.empty(n_items + 1, np.uint32),
            slots=np.zeros(n_items, np.uint32),
            frequent_bits=np.zeros(n_items // 64 + 1, np.uint64),
            entries=np.empty(n_entries, np.uint32),
            entry_rows=np.empty(n_entries, np.uint32),
        )
        buffers.candidates[:n_items] = np.arange(n_items)
        buffers.counts[:n_items] = self.counts
        buffers.frames[0] = self.root_frame[0]
        return buffers
