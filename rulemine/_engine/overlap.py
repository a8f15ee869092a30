"""Selects patterns that cover different rows, by the greedy Jaccard filter of `kernels/overlap.py`."""

import numpy as np
lazy from scipy import sparse

from rulemine._core.database import Database
from rulemine._core.itemset_array import ItemsetArray
from rulemine._core.rows import invert_ids
from rulemine._engine.counting import CountingPlan
from rulemine._engine.kernels.overlap import CURSOR, BitsetSource, MatrixSource, Selection, select_greedily
from rulemine._engine.matching import match_itemsets
from rulemine._engine.root_database import Workspace
from rulemine._engine.scheduler import WORK_PER_CALL, KernelWorker, Scheduler, Task
from rulemine._jit.intrinsics import BLOCK_WORDS, allocate_aligned
from rulemine._utils.memory import fits_in_memory
from rulemine._utils.parallel import map_tasks, split_range
from rulemine._utils.types import (
    FloatArray,
    Int64Array,
    IntArray,
)
from rulemine.errors import TooManyResultsError

_INITIAL_CAPACITY = 64
_MIN_SPARSE_PATTERNS = 1024  # fewer patterns are compared faster as bitsets
_MAX_SPARSE_DENSITY = 0.01  # the mean fraction of the rows that a pattern covers
_BYTES_PER_MATCH = 48  # for all copies of a sparse matrix entry
_WINDOW_SIZE = 256


def _check_memory(n_bitsets: int, n_bits: int) -> None:
    if not fits_in_memory(n_bitsets * n_bits // 8):
        raise TooManyResultsError(
            f"The overlap filter needs {n_bitsets:,} bitsets of {n_bits:,} bits, which do not fit in memory.",
            "Select fewer rules first.",
        )


def _allocate_selection(limit: int) -> Selection:
    return Selection(np.zeros(1, CURSOR), np.empty(limit, np.int64), np.empty(limit, np.int64), np.arange(limit))


class _OverlapWorker(KernelWorker[None]):
    """Adds the patterns of the task's range that pass the filter to `selection`."""

    def __init__(self, source: BitsetSource | MatrixSource, selection: Selection, max_overlap: float) -> None:
        self._source = source
        self._selection = selection
        self._max_overlap = float(max_overlap)
        self._capacity = 0 if isinstance(source, BitsetSource) else len(selection.patterns)
        self._max_comparisons = WORK_PER_CALL // (source.n_blocks + 2 if isinstance(source, BitsetSource) else 2)

    def start_task(self, task: Task) -> None:
        self._selection.cursor["next_pattern"], self._selection.cursor["stop_pattern"] = task

    def call_kernel(self) -> int:
        return select_greedily(self._source, self._selection, self._capacity, self._max_overlap, self._max_comparisons)

    def grow_buffers(self) -> None:
        source = self._source
        assert isinstance(source, BitsetSource)
        self._capacity = min(max(2 * self._capacity, _INITIAL_CAPACITY), len(self._selection.patterns))
        width = source.n_blocks * BLOCK_WORDS
        _check_memory(self._capacity, 64 * width)
        slot_bitsets = allocate_aligned(source.bitsets_start + self._capacity * width, np.uint64)
        slot_bitsets[: len(source.slot_bitsets)] = source.slot_bitsets
        self._source = source._replace(slot_bitsets=slot_bitsets)


def _run_overlap_filter(
    source: BitsetSource | MatrixSource, selection: Selection, n_patterns: int, max_overlap: float
) -> Int64Array:
    """Filter the first `n_patterns` patterns of `source` by `max_overlap` into `selection`, and return its indices.

    The filter runs as one task, since each decision depends on the previous decisions.
    """
    Scheduler(lambda: _OverlapWorker(source, selection, max_overlap)).run_tasks([(0, n_patterns)])
    return selection.patterns[: selection.cursor["n_selected"][0]]


def _are_covers_sparse(data: Database, itemsets: ItemsetArray) -> bool:
    """Return whether `_select_by_sparse_products` is faster than bitsets for `itemsets`, and fits in memory."""
    if len(itemsets) < _MIN_SPARSE_PATTERNS or not len(data):
        return False
    unweighted = Database.from_rows(data.rows, data.labels)
    match_count = int(CountingPlan.from_itemsets(itemsets, data.item_counts).count_itemsets(unweighted).sum())
    is_sparse = match_count < _MAX_SPARSE_DENSITY * len(data) * len(itemsets)
    return is_sparse and fits_in_memory(_BYTES_PER_MATCH * match_count)


def _select_by_sparse_products(data: Database, itemsets: ItemsetArray, max_overlap: float) -> Int64Array:
    """Return the indices of the `itemsets` that pass the filter, comparing only those that share a row of `data`."""
    covers = match_itemsets(data, itemsets, np.arange(len(data.labels))).T.tocsr()  # itemsets × rows
    row_weights = np.ones(len(data), np.int32) if data.fixed_point_weights is None else data.fixed_point_weights
    counts = (covers @ row_weights).astype(np.int64)

    def transpose_covers(indices: IntArray) -> sparse.csr_array:
        transposed = covers[indices].T.tocsr()
        transposed.data = row_weights.repeat(np.diff(transposed.indptr))
        return transposed

    def drop_overlapping(candidates: IntArray, selected: IntArray) -> IntArray:
        transposed = transpose_covers(selected)

        def filter_span(span: tuple[int, int]) -> IntArray:
            indices = candidates[slice(*span)]
            common = (covers[indices] @ transposed).tocoo()
            union_counts = counts[indices][common.row] - common.data + counts[selected][common.col]
            return np.delete(indices, common.row[common.data / union_counts > max_overlap])

        return np.concatenate(map_tasks(filter_span, split_range(len(candidates), _WINDOW_SIZE)))

    def select_among(candidates: IntArray) -> IntArray:
        if len(candidates) <= _WINDOW_SIZE:
            common_counts = (covers[candidates] @ transpose_covers(candidates)).toarray().astype(np.int64)
            return candidates[select_distinct_in_window(counts[candidates], common_counts, max_overlap, _WINDOW_SIZE)]
        first_half, second_half = np.array_split(candidates, 2)
        selected = select_among(first_half)
        return np.concatenate([selected, select_among(drop_overlapping(second_half, selected))])

    return select_among(np.arange(len(itemsets))).astype(np.int64)


def select_distinct_patterns(
    data: Database,
    itemsets: ItemsetArray,
    max_overlap: float,
    absent_items: IntArray,
    limit: int,
    confidences: FloatArray | None = None,
) -> Int64Array:
    """Return the indices of the first `limit` patterns that pass the overlap filter.

    A pattern passes if its Jaccard index with each earlier selected pattern is at most `max_overlap`. Its rows contain
    its itemset, and do not contain its entry of `absent_items` (−1 for none). With `confidences`, it must also add a
    row to those of the selected patterns, or have a higher confidence than all that share a row with it.
    """
    limit = min(limit, len(itemsets))
    if max_overlap == 1 or limit < 2:
        return np.arange(limit)
    is_plain = limit == len(itemsets) and confidences is None and absent_items.max() < 0
    if is_plain and _are_covers_sparse(data, itemsets):
        return _select_by_sparse_products(data, itemsets, max_overlap)
    ids = np.union1d(itemsets.find_used_items(), absent_items[absent_items >= 0])
    _check_memory(2 * len(ids), len(data))
    workspace = Workspace(data, ids, as_bitsets=True)
    frame = workspace.root_frame[0]
    ranks = np.append(invert_ids(ids, len(data.labels)), -1).astype(np.int64)
    source = BitsetSource(
        item_bitsets=workspace.root.bitsets,
        slot_bitsets=workspace.root.bitsets[: frame["rows_start"]],
        bitsets_start=int(frame["rows_start"]),
        weights_start=int(frame["weights_start"]),
        n_blocks=int(frame["n_blocks"]),
        offsets=itemsets.offsets.astype(np.int64),
        ranks=ranks[itemsets.items],
        absent_ranks=ranks[absent_items],
        confidences=np.empty(0) if confidences is None else confidences,
    )
    return _run_overlap_filter(source, _allocate_selection(limit), len(itemsets), max_overlap)


def select_distinct_in_window(
    pattern_counts: Int64Array, intersection_counts: Int64Array, max_overlap: float, limit: int
) -> Int64Array:
    """Continue the overlap filter on a window of patterns, from precomputed counts.

    The window's patterns are the first in `pattern_counts`, and each has a row of `intersection_counts`, filled above
    the diagonal. The other patterns, fewer than `limit`, are already selected. Return their indices, and then those of
    the window's patterns that pass, up to `limit` in total.

    >>> select_distinct_in_window(np.array([4, 4, 5]), np.array([[0, 1, 4], [0, 0, 1]]), 0.5, limit=3).tolist()
    [2, 1]
    """
    window_size, n_patterns = intersection_counts.shape
    n_selected = n_patterns - window_size
    selection = _allocate_selection(min(limit, n_patterns))
    selection.cursor["n_selected"] = n_selected
    selection.patterns[:n_selected] = np.arange(window_size, n_patterns)
    selection.counts[:n_selected] = pattern_counts[window_size:]
    return _run_overlap_filter(MatrixSource(pattern_counts, intersection_counts), selection, window_size, max_overlap)
