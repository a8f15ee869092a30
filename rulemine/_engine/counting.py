"""Counts given itemsets, and computes their utilities.

Utilities are summed in fixed-point units, so that they are exact in any order of addition.
"""

from bisect import bisect_left
from dataclasses import dataclass
from functools import partial

import numpy as np

from rulemine._core.database import Database
from rulemine._core.itemset_array import ItemsetArray
from rulemine._core.rows import SparseRows, count_words, group_by_row, invert_ids, translate_codes
from rulemine._core.weights import FixedPointScale, choose_fixed_point_unit, count_decimals
from rulemine._engine.kernels.counting import count_sorted_itemsets
from rulemine._engine.kernels.state import NO_ITEM, SearchBuffers
from rulemine._engine.kernels.utilities import INDEX_WORD, PARTIAL_SUM, ValueColumns, add_utilities, index_columns
from rulemine._engine.root_database import Workspace, should_use_bitsets
from rulemine._engine.scheduler import (
    WORK_PER_CALL,
    KernelWorker,
    Scheduler,
    Task,
    split_by_cost,
    split_by_count,
)
from rulemine._utils.parallel import map_tasks, split_range
from rulemine._utils.types import (
    BoolArray,
    FloatArray,
    Int64Array,
    IntArray,
)
from rulemine.errors import InputError
from rulemine.measures._registry import make_no_utility_error

_MIN_DUPLICATES = 32  # with fewer duplicate items, detection is slower than searching them
_RELATIVE_TOLERANCE = 1e-12  # for counting the decimals of a value, so that 6 × 2.55 is treated as 15.3
_VALUES_PER_TASK = 2**16
_WORDS_PER_BATCH = 2**22
_ROWS_PER_TASK = 2**23  # the approximate maximum number of rows visited for the itemsets of one task


class _CountingWorker(KernelWorker[None]):
    """Writes the count of each itemset in the task's range to `counts`."""

    buffers: SearchBuffers

    def __init__(self, workspace: Workspace, itemsets: ItemsetArray, counts: Int64Array) -> None:
        self.buffers = workspace.allocate_buffers(1)
        self._root = workspace.root
        self._itemsets = itemsets
        self._counts = counts

    def start_task(self, task: Task) -> None:
        start, stop = task
        self._arguments = self._itemsets.offsets[start : stop + 1], self._itemsets.items, self._counts[start:stop]
        self.buffers.position[0] = 0
        self.buffers.frames["item"][1] = NO_ITEM

    def call_kernel(self) -> int:
        return count_sorted_itemsets(self._root, self.buffers, *self._arguments, WORK_PER_CALL)


@dataclass(frozen=True)
class CountingPlan:
    """Itemsets that are ranked and sorted for counting, in any data with the same item ids."""

    ids: IntArray  # the item of each rank
    ranked: ItemsetArray
    order: IntArray  # the original index of each of `ranked`

    @classmethod
    def from_itemsets(cls, itemsets: ItemsetArray, item_counts: Int64Array) -> CountingPlan:
        ids = itemsets.find_used_items()
        ids = ids[np.argsort(item_counts[ids], kind="stable")]
        ranked = itemsets.renumber_items(invert_ids(ids, len(item_counts)), itemsets.items.dtype)
        order = ranked.argsort_depth_first(len(ids))
        return cls(ids, ranked.take(order), order)

    def count_itemsets(self, data: Database) -> Int64Array:
        """Return the count of each itemset in `data`, in the original order of the itemsets."""
        counts = np.empty(len(self.order), np.int64)
        if not len(counts):
            return counts
        sorted_counts = np.empty_like(counts)
        workspace = Workspace(data, self.ids, as_bitsets=should_use_bitsets(data, self.ids))
        create_worker = partial(_CountingWorker, workspace, self.ranked, sorted_counts)
        Scheduler(create_worker).run_tasks(split_by_count(len(counts), tasks_per_thread=8, min_task_size=256))
        counts[self.order] = sorted_counts
        return counts


def find_duplicate_items(data: Database, ids: IntArray) -> BoolArray:
    """Return a mask of the items in `ids` that occur in the same rows of `data` as an earlier item.

    Detection is skipped if there are fewer than `_MIN_DUPLICATES` possible duplicates.
    """
    is_duplicate = np.zeros(len(ids), bool)
    counts = data.item_counts[ids]
    if len(ids) - len(np.unique(counts)) < _MIN_DUPLICATES:
        return is_duplicate
    keys = np.random.default_rng(0).integers(0, 2**62 // len(data), len(data))
    _, first_indices, groups = np.unique(data.rows.count_items(keys)[ids], return_index=True, return_inverse=True)
    later_indices = np.flatnonzero(first_indices[groups] < np.arange(len(ids)))
    if len(later_indices) >= _MIN_DUPLICATES:
        earlier_indices = first_indices[groups[later_indices]]
        pairs = ItemsetArray.from_matrix(np.column_stack([ids[earlier_indices], ids[later_indices]]), data.labels.dtype)
        pair_counts = CountingPlan.from_itemsets(pairs, data.item_counts).count_itemsets(data)
        is_duplicate[later_indices] = (pair_counts == counts[later_indices]) & (pair_counts == counts[earlier_indices])
    return is_duplicate


@dataclass(frozen=True)
class ItemUtilities:
    """The value of each item occurrence, in fixed-point units."""

    rows: SparseRows
    fixed_point_values: Int64Array  # per item occurrence, its value times its row's weight
    scale: FixedPointScale  # whose total is that of the positive values
    decimals: int | None  # if the units are decimal

    @classmethod
    def from_database(cls, data: Database) -> ItemUtilities:
        if data.values is None:
            raise make_no_utility_error()
        rows = data.rows.to_sparse()
        with np.errstate(over="ignore"):
            amounts = (
                data.values
                if data.fixed_point_weights is None
                else data.values * data.weights.repeat(rows.compute_lengths())
            )
            chunks = [slice(*span) for span in split_range(len(amounts), _VALUES_PER_TASK)]
            total = sum(map_tasks(lambda chunk: float(np.abs(amounts[chunk]).sum()), chunks))
        if not np.isfinite(total):
            raise InputError(
                "The sum of the item values overflows a 64-bit float.", "Divide the prices by the maximum price."
            )
        chunk_decimals = map_tasks(lambda chunk: count_decimals(amounts[chunk], _RELATIVE_TOLERANCE), chunks)
        decimals = None if None in chunk_decimals else max(filter(None, chunk_decimals), default=0)
        divisor, exponent = choose_fixed_point_unit(total, decimals)
        units = np.empty(len(amounts), np.int64)

        def convert_chunk(chunk: slice) -> int:
            """Write the units of `chunk`, and return the sum of the positive ones."""
            scaled_amounts = amounts[chunk] * divisor
            units[chunk] = np.rint(np.ldexp(scaled_amounts, -exponent) if exponent else scaled_amounts)
            return int(np.maximum(units[chunk], 0).sum())

        scale = FixedPointScale(sum(map_tasks(convert_chunk, chunks)), None, divisor, exponent)
        return cls(rows, units, scale, None if exponent else decimals)

    def to_amounts(self, units: Int64Array | int) -> FloatArray:
        """Convert fixed-point `units` to floating-point amounts."""
        return np.asarray(self.scale.to_weights(units), np.float64)

    def to_min_units(self, amount: float) -> int:
        """Return the minimum number of units that converts to a float of at least `amount`."""
        possible_units = range(int(self.fixed_point_values[self.fixed_point_values < 0].sum()), self.scale.total + 1)
        return possible_units.start + bisect_left(
            possible_units, True, key=lambda units: float(self.to_amounts(units)) >= amount
        )

    def _build_columns(self, ids: IntArray, start: int, stop: int) -> ValueColumns:
        """Return the values of the items `ids` in the rows from `start` to `stop`, grouped by item."""
        offsets = self.rows.offsets[start : stop + 1]
        entries = slice(offsets[0], offsets[-1])
        ranks = translate_codes(self.rows.items[entries].view(np.int32), invert_ids(ids, self.rows.n_items))
        selected_entries = np.flatnonzero(ranks >= 0)
        column_offsets, order = group_by_row(ranks[selected_entries], selected_entries, len(ids))
        entry_rows = np.arange(stop - start, dtype=np.int32).repeat(np.diff(offsets))
        words = np.zeros((len(ids), count_words(stop - start)), INDEX_WORD)
        columns = ValueColumns(column_offsets, entry_rows[order], self.fixed_point_values[entries][order], words)
        index_columns(columns)
        return columns

    def compute_utilities(self, plan: CountingPlan) -> Int64Array:
        """Return the utility of each itemset of `plan`, in fixed-point units."""
        sorted_utilities = np.zeros(len(plan.order), np.int64)
        if not len(sorted_utilities):
            return sorted_utilities
        itemsets = ItemsetArray(plan.ranked.offsets.astype(np.int64), plan.ranked.items.astype(np.int32))
        for start, stop in split_range(len(self.rows), 64 * max(_WORDS_PER_BATCH // len(plan.ids), 1)):
            columns = self._build_columns(plan.ids, start, stop)
            costs = np.diff(columns.offsets)[itemsets.items[itemsets.offsets[:-1]]] + 100
            map_tasks(
                partial(_add_span_utilities, columns, itemsets, sorted_utilities), split_by_cost(costs, _ROWS_PER_TASK)
            )
        utilities = np.empty_like(sorted_utilities)
        utilities[plan.order] = sorted_utilities
        return utilities


def _add_span_utilities(columns: ValueColumns, itemsets: ItemsetArray, out: Int64Array, span: tuple[int, int]) -> None:
    """Add to `out` the utilities of the `itemsets` in the index range `span`, from the values in `columns`."""
    offsets = itemsets.offsets[span[0] : span[1] + 1]
    lengths = np.diff(offsets)
    n_rows = np.diff(columns.offsets)[itemsets.items[offsets[:-1]]]
    stack = (np.empty(lengths.max() + 1, np.int64), np.empty((lengths * n_rows).max(), PARTIAL_SUM))
    add_utilities(columns, (offsets, itemsets.items), stack, out[slice(*span)])
