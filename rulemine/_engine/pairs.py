"""Counts the pairs of given items."""

from functools import partial

import numpy as np

from rulemine._core.constraints import NO_LIMITS, Constraints, Limits
from rulemine._core.database import Database
from rulemine._core.kernels.itemsets import ANTECEDENT, CONSEQUENT
from rulemine._engine.itemset_search import ItemsetSearch
from rulemine._engine.kernels.counting import count_bitset_pairs, count_list_pairs
from rulemine._engine.kernels.state import DONE
from rulemine._engine.root_database import Workspace, should_use_bitsets
from rulemine._engine.scheduler import (
    KernelWorker,
    Scheduler,
    Task,
)
from rulemine._utils.parallel import get_thread_count, split_range
from rulemine._utils.types import (
    Int64Array,
    IntArray,
)

_WORDS_PER_TASK = 2**27


def count_occurring_pairs(
    data: Database, ids: IntArray, min_count: int = 1, limits: Limits = NO_LIMITS
) -> tuple[IntArray, Int64Array]:
    """Return the pairs of the items `ids` with at least `min_count`, as rows of two ascending ids, and their counts."""
    sides = np.zeros(len(data.labels), np.uint8)
    sides[ids] = ANTECEDENT | CONSEQUENT
    itemsets, counts = ItemsetSearch(data, Constraints(min_count, max_len=2, sides=sides), limits).expand_itemsets()
    pairs, indices = itemsets.select_by_length(2)
    return pairs, counts[indices]


class _PairWorker(KernelWorker[None]):
    """Counts the pairs of each item in the task's range with all later items. Its kernels never pause."""

    def __init__(self, workspace: Workspace, counts: Int64Array) -> None:
        self.buffers = None if workspace.has_bitsets else workspace.allocate_buffers(1)
        self._workspace = workspace
        self._counts = counts

    def start_task(self, task: Task) -> None:
        self._task = task

    def call_kernel(self) -> int:
        workspace = self._workspace
        if workspace.has_bitsets:
            count_bitset_pairs(workspace.root.bitsets, workspace.root_frame, self._task, self._counts)
        else:
            count_list_pairs(workspace.root, self.buffers, self._task, self._counts)
        return DONE


def count_upper_triangle(data: Database, ids: IntArray, leading_count: int | None = None) -> Int64Array:
    """Return the counts of all pairs of the items `ids`, above the diagonal of a matrix.

    If `leading_count` is set, only the first `leading_count` rows of the matrix are computed and returned.
    """
    counts = np.zeros((len(ids) if leading_count is None else leading_count, len(ids)), np.int64)
    workspace = Workspace(data, ids, as_bitsets=should_use_bitsets(data, ids))
    max_task_size = _WORDS_PER_TASK // (len(workspace.root.bitsets) + 1)
    task_size = max(1, min(len(counts) // (6 * get_thread_count()), max_task_size))
    Scheduler(partial(_PairWorker, workspace, counts)).run_tasks(split_range(len(counts), task_size))
    return counts


def count_pairs(data: Database, ids: IntArray) -> Int64Array:
    """Return the symmetric matrix of the pair counts of `ids` in `data`, with the item counts on its diagonal."""
    counts = count_upper_triangle(data, ids)
    return counts + counts.T + np.diag(data.item_counts[ids])
