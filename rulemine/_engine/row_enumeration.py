"""Finds the closed or maximal itemsets of data with few rows and many items, by row enumeration (Carpenter)."""

from functools import partial
from itertools import chain, pairwise

import numpy as np

from rulemine._core.constraints import UNLIMITED, Constraints, Limits
from rulemine._core.database import Database
from rulemine._core.itemset_array import ItemsetArray
from rulemine._core.labels import Labels
from rulemine._engine.item_order import ItemOrder, order_items
from rulemine._engine.itemset_search import ItemsetTreeEstimator, build_search_parameters
from rulemine._engine.kernels.row_enumeration import CURSOR, LEVEL, MAX_ROWS, ItemBitsets, RowBuffers, enumerate_rows
from rulemine._engine.kernels.state import SearchParameters
from rulemine._engine.scheduler import (
    WORK_PER_CALL,
    CallResult,
    KernelWorker,
    Scheduler,
    Task,
)
from rulemine._engine.size_estimation import ResultLimitMonitor
from rulemine._utils.types import (
    FloatArray,
    Int32Array,
    Int64Array,
    IntArray,
)

_MIN_ITEMS_PER_ROW = 4
_ITEMSETS_PER_CALL = 2**16
_ITEMS_PER_CALL = 2**20
_TASK_START_ROWS = (0, 1, 2, 4, 8, 16, 32, 64)
# The cost of item enumeration, in visited sets of rows, per result and per pair of items.
_ROW_SETS_PER_RESULT = 30
_ROW_SETS_PER_PAIR = 0.1
_POISSON_CUTOFF = 40

type _RowChunk = tuple[IntArray, Int32Array, Int32Array]  # the concatenated ranks, the lengths and the counts


def should_enumerate_rows(data: Database, constraints: Constraints) -> bool:
    """Return whether row enumeration supports `data` and `constraints`, and is expected to be the faster search.

    Row enumeration also visits closed itemsets whose count is below `min_count`. Their expected number is compared with
    the estimated cost of item enumeration.
    """
    n_rows = len(data)
    if not constraints.is_condensed or constraints.max_len < UNLIMITED or constraints.min_count == 0:
        return False
    if data.fixed_point_weights is not None or n_rows > MAX_ROWS:
        return False
    counts, n_items = np.unique(data.item_counts[data.item_counts >= constraints.min_count], return_counts=True)
    if n_items.sum() < _MIN_ITEMS_PER_ROW * n_rows or not len(counts):
        return False
    closed_counts = _estimate_closed_counts(counts, n_items, n_rows)
    infrequent_sizes = np.arange(constraints.min_count - 1)
    # An infrequent set of rows is visited only if the later rows can extend it to `min_count` rows.
    n_infrequent = closed_counts[infrequent_sizes] @ np.cumprod(
        (n_rows - constraints.min_count + infrequent_sizes + 1) / (n_rows - infrequent_sizes)
    )
    n_results = closed_counts[len(infrequent_sizes) :].sum()
    return bool(n_infrequent <= _ROW_SETS_PER_RESULT * n_results + _ROW_SETS_PER_PAIR * float(n_items.sum()) ** 2)


def _estimate_closed_counts(counts: Int64Array, n_items: IntArray, n_rows: int) -> FloatArray:
    """Return the expected number of closed itemsets for each count from 1 to `n_rows`.

    The model has `n_items[i]` independent items with the count `counts[i]`.
    """
    n_preceding = np.arange(n_rows)
    n_row_sets = np.cumprod((n_rows - n_preceding) / (n_preceding + 1))
    mean_common_items = n_items @ np.cumprod(
        np.maximum(counts[:, None] - n_preceding, 0) / (n_rows - n_preceding), axis=1
    )
    density = np.append(mean_common_items[1:], 0) / np.maximum(mean_common_items, 1e-300)
    # A set of rows is closed if no other row contains all of its common items.
    n_common_items = np.arange(1, _POISSON_CUTOFF)[:, None]
    poisson = np.exp(-mean_common_items) * np.cumprod(mean_common_items / n_common_items, axis=0)
    closed_probability = (poisson * (1 - density**n_common_items) ** (n_rows - 1 - n_preceding)).sum(axis=0)
    return n_row_sets * np.where(mean_common_items > _POISSON_CUTOFF / 2, 1, closed_probability)


def _create_estimator(data: Database, constraints: Constraints, order: ItemOrder) -> ItemsetTreeEstimator:
    """Return an estimator of the number of itemsets in `data` that satisfy `constraints`.

    For closed itemsets it ignores `order` and probes row sets, which is more accurate. Closed row sets are the closed
    itemsets of the transposed data, with length and count exchanged.
    """
    if constraints.kind != "closed":
        return ItemsetTreeEstimator(data, constraints, order)
    transposed = Database.from_rows(data.rows.to_packed().transpose().take(order.ids), Labels(range(len(data))))
    max_len = min(constraints.max_count, UNLIMITED)
    transposed_constraints = Constraints(
        constraints.min_len, constraints.max_len, constraints.min_count, max_len, "closed"
    )
    return ItemsetTreeEstimator(
        transposed, transposed_constraints, order_items(transposed.item_counts, len(transposed), transposed_constraints)
    )


class _RowWorker(KernelWorker[_RowChunk]):
    """Searches the row sets whose first row lies in the task's range."""

    buffers: RowBuffers

    def __init__(self, columns: ItemBitsets, parameters: SearchParameters, data: Database) -> None:
        self._item_bitsets = columns
        self._parameters = parameters
        self._n_rows = len(data)
        self._item_dtype = data.labels.dtype
        n_items = len(columns.low)
        levels = np.zeros(len(data) + 2, LEVEL)
        levels["items_end"][0] = n_items
        levels["union_low"][0] = levels["union_high"][0] = np.iinfo(np.uint64).max
        items = np.empty(len(levels) * n_items, np.uint32)
        items[:n_items] = np.arange(n_items)
        output_ranks = np.empty(n_items + _ITEMS_PER_CALL, np.uint32)
        lengths, counts = np.empty((2, _ITEMSETS_PER_CALL), np.int32)
        self.buffers = RowBuffers(levels, items, np.zeros(1, CURSOR), output_ranks, lengths, counts)

    def start_task(self, task: Task) -> None:
        self.buffers.levels["next_row"][0], self.buffers.levels["stop_row"][0] = task
        self.buffers.cursor["depth"] = 0

    def prepare_call(self) -> None:
        self.buffers.cursor["n_itemsets"] = self.buffers.cursor["total_length"] = 0

    def call_kernel(self) -> int:
        return enumerate_rows(self._item_bitsets, self.buffers, self._parameters, self._n_rows, WORK_PER_CALL)

    def collect_output(self, *, is_done: bool) -> CallResult[_RowChunk]:
        buffers = self.buffers
        cursor = buffers.cursor[0]
        itemset_count, total_length = int(cursor["n_itemsets"]), int(cursor["total_length"])
        ranks = buffers.ranks[:total_length].astype(self._item_dtype)
        chunk = ranks, buffers.lengths[:itemset_count].copy(), buffers.counts[:itemset_count].copy()
        return CallResult(chunk, itemset_count, total_length, int(cursor["work"]))


def search_by_row_enumeration(
    data: Database, constraints: Constraints, limits: Limits
) -> tuple[ItemsetArray, Int64Array]:
    """Return the same itemsets and counts as `ItemsetSearch(data, constraints, limits)`, in the same order."""
    order = order_items(data.item_counts, data.scale.total, constraints)
    words = data.rows.to_packed().transpose().words[order.ids]
    high = words[:, 1].copy() if words.shape[1] > 1 else np.zeros(len(words), np.uint64)
    columns = ItemBitsets(words[:, 0].copy(), high)
    parameters = build_search_parameters(constraints, order)
    monitor = ResultLimitMonitor(limits, 0, partial(_create_estimator, data, constraints, order))
    # The first rows have by far the largest subtrees.
    tasks = list(pairwise([*(row for row in _TASK_START_ROWS if row < len(data)), len(data)]))
    create_worker = partial(_RowWorker, columns, parameters, data)
    chunks = list(chain.from_iterable(Scheduler(create_worker, monitor).run_tasks(tasks, "Mining")))
    ranks, lengths, counts = map(np.concatenate, zip(*chunks, strict=True))
    del chunks
    ranked = ItemsetArray(ItemsetArray.compute_offsets(lengths, len(ranks)), ranks)
    indices = ranked.argsort_depth_first(len(words))
    return ranked.take(indices).renumber_items(order.ids, data.labels.dtype), counts[indices].astype(np.int64)
