"""The depth-first search for frequent, closed and maximal itemsets and for generators, and its decoding."""

from functools import partial

import numpy as np

from rulemine._core.constraints import KINDS, Constraints, Limits
from rulemine._core.database import Database
from rulemine._core.itemset_array import ItemsetArray
from rulemine._engine.counting import find_duplicate_items
from rulemine._engine.item_order import ItemOrder, order_items
from rulemine._engine.itemset_worker import ItemsetWorker, NodeChunk, SubtreeRange, WorkerSettings
from rulemine._engine.kernels.expansion import expand_paths, expand_tree
from rulemine._engine.kernels.state import SearchParameters
from rulemine._engine.root_database import Workspace, estimate_occurrence_count, should_use_bitsets
from rulemine._engine.scheduler import (
    WORK_PER_CALL,
    Scheduler,
    Task,
    compute_splitting_work,
    split_by_cost,
)
from rulemine._engine.size_estimation import ItemsetTreeEstimator, ResultLimitMonitor
from rulemine._jit.intrinsics import LANES
from rulemine._utils.memory import allocate_array
from rulemine._utils.parallel import check_cancelled, get_thread_count, map_tasks, override_options
from rulemine._utils.types import Int64Array

_MAX_TRIAL_OCCURRENCES = 10_000  # a search with fewer occurrences may be faster than starting a thread
_TRIAL_WORK = 300_000
_SERIAL_TRIAL_WORK = 3_000_000  # with one thread, a trial delays no other
_OCCURRENCES_PER_TASK = 20_000
_NODE_CAPACITY = 2**19
_TRIAL_NODE_CAPACITY = 2**13

type _TaskOutput = tuple[SubtreeRange, list[NodeChunk]]


def build_search_parameters(constraints: Constraints, order: ItemOrder) -> SearchParameters:
    return SearchParameters(
        kind=KINDS.index(constraints.kind),
        min_count=constraints.min_count,
        max_count=constraints.max_count,
        min_len=constraints.min_len,
        max_len=constraints.max_len,
        consequents_start=order.consequent_only_ranks.start,
        consequents_stop=order.consequent_only_ranks.stop,
        writes_paths=constraints.is_condensed or constraints.omits_subsets,
        is_duplicate=np.zeros(0, bool),
    )


class ItemsetSearch:
    """A completed search, whose itemsets are stored as encoded nodes until `expand_itemsets` is called."""

    def __init__(self, data: Database, constraints: Constraints, limits: Limits) -> None:
        self._data = data
        self._constraints = constraints
        self._limits = limits
        self._order = order_items(data.item_counts, data.scale.total, constraints)
        self._parameters = build_search_parameters(constraints, self._order)
        if constraints.is_condensed:
            self._parameters = self._parameters._replace(is_duplicate=find_duplicate_items(data, self._order.ids))
        self._n_occurrences = estimate_occurrence_count(data, self._order.ids)
        create_estimator = partial(ItemsetTreeEstimator, data, constraints, self._order)
        self._monitor = ResultLimitMonitor(limits, self._n_occurrences, create_estimator)
        self._outputs: list[_TaskOutput] = []
        if self._order.n_anchors and constraints.min_count <= constraints.max_count:
            as_bitsets = constraints.min_count == 0 or should_use_bitsets(
                data, self._order.ids
            )  # lists omit counts of 0
            workspace = Workspace(data, self._order.ids, as_bitsets=as_bitsets)
            self._outputs = self._run_trial_search(workspace) or self._run_parallel_search(workspace)

    @property
    def itemset_count(self) -> int:
        return self._monitor.result_count

    @property
    def total_length(self) -> int:
        return self._monitor.total_length

    def _create_worker(self, workspace: Workspace, node_capacity: int, work_per_call: int) -> ItemsetWorker:
        settings = WorkerSettings(self._constraints, self._parameters, self._limits, node_capacity, work_per_call)
        return ItemsetWorker(workspace, settings)

    def _run_trial_search(self, workspace: Workspace) -> list[_TaskOutput]:
        """Search `workspace` in one kernel call with a small work budget, and return the output.

        Return an empty list if the kernel pauses, or if the data has at least `_MAX_TRIAL_OCCURRENCES` occurrences.
        """
        if self._n_occurrences >= _MAX_TRIAL_OCCURRENCES:
            return []
        work = _TRIAL_WORK if get_thread_count() > 1 else _SERIAL_TRIAL_WORK
        worker = self._create_worker(workspace, _TRIAL_NODE_CAPACITY, work)
        worker.start_task(task := SubtreeRange(0, self._order.n_anchors))
        if not worker.resume_kernel():
            return []
        chunk, itemset_count, total_length, work = worker.collect_output(is_done=True)
        assert chunk is not None
        self._monitor.record_call(itemset_count, total_length, work)
        return [(task, [chunk])]

    def _run_parallel_search(self, workspace: Workspace) -> list[_TaskOutput]:
        work_per_call = int(min(WORK_PER_CALL, compute_splitting_work()))
        scheduler = Scheduler(partial(self._create_worker, workspace, _NODE_CAPACITY, work_per_call), self._monitor)
        tasks = [SubtreeRange(*span) for span in self._split_ranks(workspace)]
        outputs = scheduler.run_splitting_tasks(tasks, "Mining")
        return [(task, outputs[task]) for task in sorted(outputs, key=SubtreeRange.get_visit_order)]

    def _split_ranks(self, workspace: Workspace) -> list[Task]:
        n_anchors = self._order.n_anchors
        thread_count = get_thread_count()
        costs = np.ones(n_anchors) if workspace.has_bitsets else workspace.counts[:n_anchors].astype(np.float64)
        # With short rows the load is balanced, so fewer tasks are needed. Task overhead is tens of microseconds.
        min_tasks_per_thread = 3 if self._n_occurrences < 8 * len(self._data) and n_anchors > 100 else 12
        is_small_and_serial = thread_count == 1 and self._n_occurrences < _OCCURRENCES_PER_TASK
        min_task_count = 1 if is_small_and_serial else min_tasks_per_thread * thread_count
        task_count = int(min(max(self._n_occurrences / _OCCURRENCES_PER_TASK, min_task_count), 32 * thread_count))
        return split_by_cost(costs, costs.sum() / task_count)

    def expand_itemsets(self) -> tuple[ItemsetArray, Int64Array]:
        """Return the itemsets and their counts."""
        return self._expand_tasks(self._outputs)

    def sample_itemsets(self, probability: float, rng: np.random.Generator) -> tuple[ItemsetArray, Int64Array]:
        """Return a Bernoulli sample of the itemsets, drawn with `rng` at the rate `probability`, and their counts.

        Only one task is expanded at a time.
        """
        samples = []
        for output in self._outputs:
            itemsets, counts = self._expand_tasks([output])
            indices = rng.choice(len(itemsets), rng.binomial(len(itemsets), probability), replace=False)
            samples.append((itemsets.take(indices), counts[indices]))
            del itemsets, counts
        return ItemsetArray.from_parts([itemsets for itemsets, _ in samples]), np.concatenate(
            [counts for _, counts in samples]
        )

    def _expand_tasks(self, outputs: list[_TaskOutput]) -> tuple[ItemsetArray, Int64Array]:
        jobs = []
        n_itemsets = total_length = 0
        for task, chunks in outputs:
            jobs.append((chunks, task.prefix, n_itemsets, total_length))
            n_itemsets += sum(chunk.n_itemsets for chunk in chunks)
            total_length += sum(chunk.total_length for chunk in chunks)
        itemsets = ItemsetArray.allocate(n_itemsets, total_length, self._data.labels.dtype)
        counts = allocate_array(n_itemsets, np.int64)
        ids = self._order.ids.astype(itemsets.items.dtype)
        out = (itemsets.offsets[1:], itemsets.items, counts)
        kernel = expand_paths if self._parameters.writes_paths else expand_tree
        depth = min(len(ids), self._constraints.max_len)

        def expand_job(job: tuple[list[NodeChunk], tuple[int, ...], int, int]) -> None:
            chunks, prefix, row, offset = job
            scratch = np.zeros((depth + 1, 2), np.int64), np.zeros((LANES + 1) * LANES, ids.dtype)
            if prefix:
                scratch[1][len(prefix) * LANES :][: len(prefix)] = np.sort(ids[list(prefix)])
            for chunk in chunks:
                check_cancelled()
                kernel(chunk.nodes, chunk.counts, ids, (row, offset, offset + chunk.total_length), scratch, out)
                row += chunk.n_itemsets
                offset += chunk.total_length

        with override_options(threads=None if n_itemsets > 2**17 else 1):
            map_tasks(expand_job, sorted(jobs, key=lambda job: -sum(chunk.total_length for chunk in job[0])))
        return itemsets, counts
