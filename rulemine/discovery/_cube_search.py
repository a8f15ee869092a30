"""Decides whether data cubes find a target's rules with three conditions faster than the tree search, and runs them.

A numeric column has about 40 conditions. The tree search intersects bitsets for each triple of conditions, and prunes
almost none if few rules are strong. A cube reads the rows once for each triple of columns.
"""

import math
from collections.abc import Callable

import numpy as np

from rulemine._core.database import Database
from rulemine._core.itemset_array import IdDtype, ItemsetArray
from rulemine._core.rows import UNWEIGHTED
from rulemine._engine.scheduler import (
    WORK_PER_CALL,
    CallResult,
    KernelWorker,
    LimitMonitor,
    Scheduler,
    Task,
    split_by_count,
)
from rulemine._jit.intrinsics import BLOCK_BITS
from rulemine._utils.types import IntArray, RecordArray
from rulemine.discovery import _cube_kernels as kernels
from rulemine.discovery._cube_kernels import AXIS_COUNT
from rulemine.discovery._dimensions import CubeSize, DimensionPlan, count_max_cells
from rulemine.discovery._kernels import ABSENT, CANDIDATE, UNREACHABLE, Bounds
from rulemine.discovery._spec import Candidates, RuleSearchSpec

type RuleFilter = Callable[[RecordArray, ItemsetArray], Candidates]

_MIN_DENSE_SUPPORT = 0.05  # the tree search prunes most triples with a rarer item
_MIN_TREE_STEPS = 10**7
_CANDIDATES_PER_CALL = 2**15
_TASKS_PER_THREAD = 16


def _are_cubes_faster(data: Database, spec: RuleSearchSpec, ids: IntArray, size: CubeSize, max_steps: float) -> bool:
    """Return whether cubes of this `size` need fewer steps than both a tree search of `ids` and `max_steps`."""
    dense_count = int(np.count_nonzero(spec.marginals.item_supports[ids] >= _MIN_DENSE_SUPPORT))
    tree_steps = math.comb(dense_count, AXIS_COUNT) * (len(data) / BLOCK_BITS + 4)
    cube_steps = kernels.STEPS_PER_ROW * size.cube_count * len(data) + kernels.STEPS_PER_CELL * size.cell_count
    return tree_steps > max(cube_steps, _MIN_TREE_STEPS) and cube_steps * spec.n_consequents <= max_steps


def build_dimensions(data: Database, spec: RuleSearchSpec, max_steps: float) -> kernels.Dimensions | None:
    """Return the dimensions of `data`, or None if cubes do not apply to `spec`, are slower, or exceed `max_steps`."""
    if spec.max_len != AXIS_COUNT + 1 or not spec.adjustment.design.has_target:
        return None
    ids = np.flatnonzero(spec.is_antecedent & (data.item_counts >= spec.min_count))
    ids = ids[np.argsort(spec.item_columns[ids], kind="stable")]
    if not _are_cubes_faster(data, spec, ids, CubeSize.from_counts(len(ids)), max_steps):
        return None
    plan = DimensionPlan(data, ids)
    return plan.build_dimensions() if _are_cubes_faster(data, spec, ids, plan.size, max_steps) else None


class _CubeWorker(KernelWorker[Candidates]):
    """Searches the cubes in the task's range, and returns the rules that pass `filter_rules`."""

    buffers: kernels.CubeBuffers

    def __init__(
        self,
        dimensions: kernels.Dimensions,
        consequents: kernels.Consequents,
        bounds: Bounds,
        filter_rules: RuleFilter,
        id_dtype: IdDtype,
    ) -> None:
        self._id_dtype = id_dtype
        self._arguments = dimensions, consequents, bounds
        self._filter_rules = filter_rules
        cell_count = count_max_cells(dimensions)
        capacity = cell_count + _CANDIDATES_PER_CALL
        self.buffers = kernels.CubeBuffers(
            cursor=np.zeros(1, kernels.CURSOR),
            cube=np.empty(2 * cell_count, np.int64),
            scratch=np.empty(2 * cell_count, np.int64),
            candidates=np.empty(capacity, CANDIDATE),
            antecedents=np.empty((capacity, AXIS_COUNT), np.int64),
        )

    def start_task(self, task: Task) -> None:
        self.buffers.cursor["next_cube"], self.buffers.cursor["stop_cube"] = task

    def prepare_call(self) -> None:
        self.buffers.cursor["rule_count"] = self.buffers.cursor["work"] = 0

    def call_kernel(self) -> int:
        return kernels.search_cubes(*self._arguments, self.buffers, WORK_PER_CALL)

    def collect_output(self, *, is_done: bool) -> CallResult[Candidates]:
        if not (count := self.buffers.cursor["rule_count"][0]):
            return CallResult()
        antecedents = ItemsetArray.from_matrix(self.buffers.antecedents[:count], self._id_dtype)
        rules = self._filter_rules(self.buffers.candidates[:count], antecedents)
        return CallResult(rules, len(rules))


def find_cube_rules(
    data: Database,
    dimensions: kernels.Dimensions,
    bounds: Bounds,
    ids: IntArray,
    filter_rules: RuleFilter,
    monitor: LimitMonitor,
) -> list[list[Candidates]]:
    """Return each task's rules with three conditions that are within `bounds`, whose ranks have the item `ids`."""
    kinds, ranks = np.argwhere(bounds.min_true_positives[AXIS_COUNT - 1] < UNREACHABLE).T.copy()
    indicators = np.empty((len(ranks), len(data)), np.uint8)
    for index, (kind, rank) in enumerate(zip(kinds, ranks, strict=True)):
        indicators[index] = data.rows.match_itemset(ids[[rank]]) != (kind == ABSENT)
    weights = UNWEIGHTED if data.fixed_point_weights is None else data.fixed_point_weights
    consequents = kernels.Consequents(indicators, weights, kinds, ranks, ids[ranks].astype(np.int64))
    tasks = split_by_count(len(dimensions.triples) * len(ranks), _TASKS_PER_THREAD)
    scheduler = Scheduler(
        lambda: _CubeWorker(dimensions, consequents, bounds, filter_rules, data.labels.dtype), monitor
    )
    return scheduler.run_tasks(tasks, "Searching")
