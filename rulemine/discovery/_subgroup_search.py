"""Finds the top `k` significant and distinct subgroups, in rounds of branch-and-bound search.

A round keeps a fixed number of the best candidates, whose lowest quality is the bound that prunes the search. If fewer
than `k` pass the tests and the overlap filter, the next round keeps more, from below that quality.
"""

import threading
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rulemine._core.database import Database
from rulemine._core.itemset_array import ItemsetArray
from rulemine._engine.overlap import select_distinct_patterns
from rulemine._engine.scheduler import WORK_PER_CALL, CallResult, KernelWorker, Scheduler, Task, split_by_count
from rulemine._jit.intrinsics import allocate_aligned
from rulemine._utils.types import FloatArray, Int32Array
from rulemine.discovery import _subgroup_kernels as kernels
from rulemine.discovery._cube_kernels import AXIS_COUNT, Dimensions
from rulemine.discovery._dimensions import CubeSize, DimensionPlan, count_max_cells
from rulemine.discovery._ranking import _split_indices_into_batches
from rulemine.discovery._subgroup_index import ItemIndex
from rulemine.discovery._subgroup_tests import SubgroupTester

_CANDIDATES_PER_RESULT, _CANDIDATES_PER_DISTINCT_RESULT = 8, 512  # in the first round
_ROUND_GROWTH = 16
_MAX_CANDIDATES = 2**21  # per round, which bounds the memory
_FIRST_BATCH_SIZE = 4096
_ROWS_PER_FIRST_PASS = 2**22  # summed over the itemsets that it tests ahead
_LOOKAHEAD_GROWTH = 4
_UNTESTED = -1.0  # instead of a p-value
_OUTPUT_CAPACITY = 4096
_TASKS_PER_THREAD, _CUBE_TASKS_PER_THREAD = 32, 8
_PROGRESS_TITLE = "Searching subgroups"
_STEPS_PER_ADDITION, _STEPS_PER_CELL = 3, 15
_MIN_TREE_STEPS = 2 * 10**6
_CHAINS_PER_DIMENSION = 2  # a numeric column has a chain of lower bounds, and one of upper bounds


class Subgroups(NamedTuple):
    itemsets: ItemsetArray
    p_values: FloatArray


def _compute_qualities(moments: FloatArray) -> FloatArray:
    return moments[:, kernels.DEVIATION] / np.sqrt(moments[:, kernels.WEIGHT])


class _CandidatePool:
    """Keeps the best `capacity` candidates and their ties, and raises the minimum of `quality_interval` to theirs."""

    def __init__(self, capacity: int, quality_interval: FloatArray) -> None:
        self._capacity = capacity
        self._quality_interval = quality_interval
        self._chunks: list[tuple[Int32Array, FloatArray]] = []
        self._added_count = 0
        self._lock = threading.Lock()

    def add_candidates(self, items: Int32Array, moments: FloatArray) -> None:
        with self._lock:
            self._chunks.append((items.copy(), moments.copy()))
            self._added_count += len(items)
            if self._added_count > self._capacity:
                self.select_best()

    def select_best(self) -> tuple[Int32Array, FloatArray]:
        """Discard the other candidates, and return the items and the moments of the best."""
        items, moments = map(np.concatenate, zip(*self._chunks, strict=True))
        qualities = _compute_qualities(moments)
        if len(qualities) > self._capacity:
            self._quality_interval[0] = np.partition(qualities, -self._capacity)[-self._capacity]
        is_selected = (qualities >= self._quality_interval[0]) & (qualities < self._quality_interval[1])
        self._chunks, self._added_count = [(items[is_selected], moments[is_selected])], 0
        return self._chunks[0]


class _PoolWorker[StateT: (kernels.SearchState, kernels.CubeState)](KernelWorker[None]):
    """Adds the output of each kernel call to a pool."""

    _state: StateT
    _pool: _CandidatePool

    def prepare_call(self) -> None:
        self._state.cursor["output_count"] = 0

    def collect_output(self, *, is_done: bool) -> CallResult[None]:
        if count := self._state.cursor["output_count"][0]:
            self._pool.add_candidates(self._state.output_items[:count], self._state.output_moments[:count])
        return CallResult()


class _TreeWorker(_PoolWorker[kernels.SearchState]):
    """Searches the subgroups whose first item lies in the task's range."""

    def __init__(self, data: kernels.SearchData, index: ItemIndex, pool: _CandidatePool) -> None:
        self._data = data
        self._pool = pool
        max_len, item_count = len(data.critical_values), len(index.ids)
        moment_shape = (2, max_len, item_count, kernels.MOMENT_COUNT)
        histograms, moments = allocate_aligned(int(np.prod(moment_shape)), np.float64, np.zeros).reshape(moment_shape)
        self._state = state = kernels.SearchState(
            cursor=np.zeros(1, kernels.CURSOR),
            frames=np.zeros(max_len, kernels.FRAME),
            path=np.zeros(max_len, np.int32),
            candidates=np.empty((max_len, item_count), np.int32),
            histograms=histograms,
            moments=moments,
            bucket_bounds=np.empty((max_len, item_count, 2), np.int64),
            buckets=np.empty((max_len - 2, len(data.item_rows)), np.int32),
            write_positions=np.full(item_count, -1),
            output_items=np.empty((item_count + _OUTPUT_CAPACITY, max_len), np.int32),
            output_moments=np.empty((item_count + _OUTPUT_CAPACITY, kernels.MOMENT_COUNT)),
        )
        state.candidates[0] = np.arange(item_count)
        state.moments[0] = index.moments
        state.bucket_bounds[0] = np.column_stack([index.item_rows.indptr[:-1], index.item_rows.indptr[1:]])

    def start_task(self, task: Task) -> None:
        self._state.cursor["level"] = 0
        self._state.frames[0] = (*task, -1, 0)

    def call_kernel(self) -> int:
        return kernels.search_subgroups(self._data, self._state, WORK_PER_CALL)


class _CubeWorker(_PoolWorker[kernels.CubeState]):
    """Searches the subgroups of the cubes in the task's range."""

    def __init__(self, data: kernels.CubeData, pool: _CandidatePool) -> None:
        self._data = data
        self._pool = pool
        cell_count = count_max_cells(data.dimensions)
        self._max_cubes = int(WORK_PER_CALL / _estimate_cube_steps(CubeSize(1, cell_count), len(data.row_moments))) + 1
        level_count, item_count = int(data.dimensions.level_counts.max()), int(data.dimensions.item_counts.max())
        size = level_count**2 * max(level_count, item_count) * kernels.MOMENT_COUNT
        self._state = kernels.CubeState(
            cursor=np.zeros(1, kernels.CUBE_CURSOR),
            cube=allocate_aligned(size, np.float64),
            scratch=allocate_aligned(size, np.float64).reshape(-1, kernels.MOMENT_COUNT),
            slices=np.empty((2, item_count**2, kernels.MOMENT_COUNT)),
            output_items=np.empty((cell_count + _OUTPUT_CAPACITY, AXIS_COUNT), np.int32),
            output_moments=np.empty((cell_count + _OUTPUT_CAPACITY, kernels.MOMENT_COUNT)),
        )

    def start_task(self, task: Task) -> None:
        self._state.cursor["next_cube"], self._state.cursor["stop_cube"] = task

    def call_kernel(self) -> int:
        return kernels.search_subgroup_cubes(self._data, self._state, self._max_cubes, _OUTPUT_CAPACITY)


class _TreeSearch:
    """The depth-first search. Its candidates consist of indices into `ids`."""

    def __init__(self, tester: SubgroupTester, min_weight: float) -> None:
        self._index = index = ItemIndex.from_database(tester.database, tester.row_moments, min_weight)
        self.ids = index.ids
        row_items = index.item_rows.T.tocsr()
        self.data = kernels.SearchData(
            row_moments=tester.row_moments,
            row_offsets=row_items.indptr.astype(np.int64),
            row_items=row_items.indices.astype(np.int32, copy=False),
            item_rows=index.item_rows.indices.astype(np.int32, copy=False),
            chain_starts=index.chain_starts,
            total_moments=tester.total_moments,
            critical_values=tester.critical_values[: max(np.diff(row_items.indptr).max(), 1)],
            min_weight=min_weight,
            quality_interval=np.array([0, np.inf]),
        )

    def fill_pool(self, pool: _CandidatePool) -> None:
        data, index = self.data, self._index
        max_len = len(data.critical_values)
        qualities = _compute_qualities(index.moments)
        is_large = index.moments[:, kernels.WEIGHT] >= data.min_weight
        items = np.flatnonzero(is_large & (qualities > 0) & (qualities < data.quality_interval[1]))
        pool.add_candidates(
            np.pad(items[:, None], ((0, 0), (0, max_len - 1)), constant_values=-1), index.moments[items]
        )
        if max_len > 1:
            tasks = split_by_count(len(index.ids), _TASKS_PER_THREAD)[::-1]  # the most promising items first
            Scheduler(lambda: _TreeWorker(data, index, pool)).run_tasks(tasks, _PROGRESS_TITLE)


class _CubeSearch:
    """The search in data cubes, with the interface of `_TreeSearch`."""

    def __init__(self, tester: SubgroupTester, min_weight: float, dimensions: Dimensions) -> None:
        self.ids = np.arange(len(tester.database.labels), dtype=tester.database.labels.dtype)
        self.data = kernels.CubeData(
            dimensions, tester.row_moments, tester.critical_values, min_weight, np.array([0, np.inf])
        )

    def fill_pool(self, pool: _CandidatePool) -> None:
        pool.add_candidates(np.empty((0, AXIS_COUNT), np.int32), np.empty((0, kernels.MOMENT_COUNT)))
        tasks = split_by_count(len(self.data.dimensions.triples), _CUBE_TASKS_PER_THREAD)
        Scheduler(lambda: _CubeWorker(self.data, pool)).run_tasks(tasks, _PROGRESS_TITLE)


def _estimate_cube_steps(size: CubeSize, row_count: int) -> float:
    return _STEPS_PER_ADDITION * size.cube_count * row_count + _STEPS_PER_CELL * size.cell_count


def _are_cubes_faster(database: Database, size: CubeSize, max_chain_count: float) -> bool:
    """Return whether cubes of this `size` need fewer steps than a tree search with `max_chain_count` chains per row.

    That search adds a row once for each of its items, and each pair of its later chains.
    """
    row_length = database.item_counts.sum(dtype=np.float64) / database.scale.total
    addition_count = len(database) * row_length * min(row_length, max_chain_count) ** 2 / 6
    return bool(_STEPS_PER_ADDITION * addition_count > max(_estimate_cube_steps(size, len(database)), _MIN_TREE_STEPS))


def _create_search(tester: SubgroupTester, min_weight: float) -> _TreeSearch | _CubeSearch:
    """Return the faster search for the subgroups of `tester` with at least `min_weight` observations."""
    database = tester.database
    ids = np.flatnonzero(database.item_counts)
    if tester.max_len == AXIS_COUNT and _are_cubes_faster(database, CubeSize.from_counts(len(ids)), np.inf):
        plan = DimensionPlan(database, ids)
        if _are_cubes_faster(database, plan.size, _CHAINS_PER_DIMENSION * plan.dimension_count):
            return _CubeSearch(tester, min_weight, plan.build_dimensions())
    return _TreeSearch(tester, min_weight)


def _iterate_candidates(
    tester: SubgroupTester, min_weight: float, capacity: int
) -> Iterator[tuple[ItemsetArray, FloatArray]]:
    """Yield batches of itemsets and their moments, by descending quality. They include all significant subgroups.

    `capacity` is the number of candidates in the first round.
    """
    search = _create_search(tester, max(min_weight, tester.compute_min_weight()))
    quality_interval = search.data.quality_interval
    while quality_interval[1] > 0:
        pool = _CandidatePool(min(capacity, _MAX_CANDIDATES), quality_interval)
        search.fill_pool(pool)
        items, moments = pool.select_best()
        for batch in _split_indices_into_batches(_compute_qualities(moments), _FIRST_BATCH_SIZE):
            is_item = items[batch] >= 0
            yield ItemsetArray.from_lengths(is_item.sum(axis=1), search.ids[items[batch][is_item]]), moments[batch]
        quality_interval[:] = 0, quality_interval[0]
        capacity *= _ROUND_GROWTH


def _append_distinct_subgroups(
    selected: Subgroups, itemsets: ItemsetArray, moments: FloatArray, tester: SubgroupTester, k: int, max_overlap: float
) -> Subgroups:
    """Return `selected` extended to at most `k` by the sorted `itemsets` that pass `tester` and the overlap filter.

    A test costs far more than the filter. So the filter runs first, and again without the itemsets that then fail. Each
    pass also tests a growing number of the following itemsets, which bounds the number of passes.
    """
    p_values = np.append(selected.p_values, np.full(len(itemsets), _UNTESTED))
    itemsets = ItemsetArray.from_parts([selected.itemsets, itemsets])
    lookahead = _ROWS_PER_FIRST_PASS // len(tester.database) + 1
    while True:
        remaining = np.flatnonzero(p_values <= tester.alpha)
        no_items = np.full(len(remaining), -1)
        distinct = remaining[
            select_distinct_patterns(tester.database, itemsets.take(remaining), max_overlap, no_items, k)
        ]
        untested = distinct[p_values[distinct] == _UNTESTED]
        if not len(untested):
            return Subgroups(itemsets.take(distinct), p_values[distinct])
        following = untested[0] + np.flatnonzero(p_values[untested[0] :] == _UNTESTED)
        batch = np.union1d(untested, following[:lookahead])
        p_values[batch] = tester.compute_p_values(itemsets.take(batch), moments[batch - len(selected.p_values)])
        lookahead *= _LOOKAHEAD_GROWTH


def find_top_subgroups(tester: SubgroupTester, k: int, max_overlap: float, min_weight: float) -> Subgroups:
    """Return the best `k` subgroups that pass `tester` and the overlap filter, and have `min_weight` observations.

    The order is by descending quality, then by ascending length, and then by item ids.
    """
    labels = tester.database.labels
    selected = Subgroups(ItemsetArray.allocate(0, 0, labels.dtype), np.empty(0))
    capacity = k * (_CANDIDATES_PER_RESULT if max_overlap == 1 else _CANDIDATES_PER_DISTINCT_RESULT)
    for itemsets, moments in _iterate_candidates(tester, min_weight, capacity):
        order = itemsets.argsort_lexicographically(len(labels))
        order = order[np.lexsort((itemsets.lengths[order], -_compute_qualities(moments[order])))]
        selected = _append_distinct_subgroups(selected, itemsets.take(order), moments[order], tester, k, max_overlap)
        if len(selected.p_values) == k:
            break
    return selected
