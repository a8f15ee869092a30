"""One thread of the depth-first search for itemsets. It splits a heavy subtree into tasks, at any depth."""

from typing import NamedTuple

import numpy as np

from rulemine._core.constraints import UNLIMITED, Constraints, Limits
from rulemine._engine.kernels.search import search_closed_itemsets, search_frequent_itemsets
from rulemine._engine.kernels.state import SearchBuffers, SearchParameters
from rulemine._engine.root_database import Workspace
from rulemine._engine.scheduler import CallResult, KernelWorker
from rulemine._jit.intrinsics import LANES
from rulemine._utils.memory import allocate_array
from rulemine._utils.parallel import split_range
from rulemine._utils.types import Int64Array, UInt64Array

_MIN_FREE_NODES = 2**12
_MAX_SPLIT_DEPTH = LANES - 2  # `expand_tree` keeps only a shorter prefix apart from its output
_MAX_TASKS_PER_FRAME = 16
_MIN_WORK_PER_DESCENT = 2  # each new task repeats the descent to its frame


class SubtreeRange(NamedTuple):
    """The subtrees of the candidates from `start` to `stop` of one frame, which is a task."""

    start: int
    stop: int
    path: tuple[int, ...] = ()  # the index of the candidate in each earlier frame that leads to this one
    prefix: tuple[int, ...] = ()  # the ranks of those candidates

    def get_visit_order(self) -> tuple[int, ...]:
        """Return a key that sorts tasks as one depth-first search would visit them."""
        return tuple(-index for index in (*self.path, self.stop - 1))


class NodeChunk(NamedTuple):
    """The `nodes` and `counts` from one search kernel call, with their itemset count and total length."""

    nodes: UInt64Array
    counts: Int64Array
    n_itemsets: int
    total_length: int


class WorkerSettings(NamedTuple):
    constraints: Constraints
    parameters: SearchParameters
    limits: Limits
    node_capacity: int
    work_per_call: int


class ItemsetWorker(KernelWorker[NodeChunk]):
    """Searches a `SubtreeRange`. Its chunks are views of its output buffer."""

    buffers: SearchBuffers

    def __init__(self, workspace: Workspace, settings: WorkerSettings) -> None:
        constraints, parameters = settings.constraints, settings.parameters
        self.buffers = workspace.allocate_buffers(constraints.max_len)
        self._root = workspace.root
        self._settings = settings
        self._kernel = search_closed_itemsets if constraints.is_condensed else search_frequent_itemsets
        has_consequent_ranks = parameters.consequents_stop > parameters.consequents_start
        self.buffers.frames[0]["remaining_consequents"] = (
            constraints.max_consequent if has_consequent_ranks else UNLIMITED
        )

    def start_task(self, task: SubtreeRange) -> None:
        """Descend along `task.path` one candidate at a time, discarding the output, and set the range of `task`."""
        self.buffers.position[0] = 0
        self.buffers.position["task_depth"] = len(task.path)
        self._max_work = 0  # which pauses the kernel after one candidate
        for depth, index in enumerate(task.path):
            self._set_range(depth, index, index + 1)
            self.resume_kernel()
        self._set_range(len(task.path), task.start, task.stop)
        self.buffers.position["written_length"] = 0
        self._max_work = self._settings.work_per_call

    def _set_range(self, depth: int, start: int, stop: int) -> None:
        frame = self.buffers.frames[depth]
        frame["n_earlier"], frame["n_unvisited"] = start, stop

    def prepare_call(self) -> None:
        buffers = self.buffers
        if len(buffers.nodes) < len(buffers.path) + _MIN_FREE_NODES:
            output = allocate_array(2 * (size := 2 * len(buffers.path) + self._settings.node_capacity), np.uint64)
            self.buffers = buffers._replace(nodes=output[:size], node_counts=output[size:].view(np.int64))
        position = buffers.position[0]
        position["n_nodes"] = position["n_counts"] = 0
        self._previous_totals = position["n_itemsets"], position["total_length"]

    def call_kernel(self) -> int:
        return self._kernel(self._root, self.buffers, self._settings.parameters, self._max_work)

    def split_task(self, work: int) -> list[SubtreeRange]:
        """Return the unvisited candidates of all frames as tasks, unless `work` is too little to repay the descents."""
        max_depth = int(self.buffers.position[0]["depth"])
        frames = self.buffers.frames[: max_depth + 1]
        task_count = min(_MAX_TASKS_PER_FRAME, work // (_MIN_WORK_PER_DESCENT * frames["projection_work"].sum() + 1))
        if max_depth > _MAX_SPLIT_DEPTH or task_count < 2:
            return []
        tasks = []
        path: tuple[int, ...] = ()
        prefix: tuple[int, ...] = ()
        for frame in frames:
            start, stop = int(frame["n_earlier"]), int(frame["n_unvisited"])
            if start < stop:
                spans = split_range(stop - start, -((start - stop) // int(task_count)))
                tasks += [SubtreeRange(start + first, start + last, path, prefix) for first, last in spans]
                task_count = max(task_count // 2, 2)  # deeper subtrees are smaller
            if len(path) < max_depth:
                path += (stop,)
                prefix += (int(self.buffers.candidates[frame["candidates_start"] + stop]),)
        return tasks

    def collect_output(self, *, is_done: bool) -> CallResult[NodeChunk]:
        buffers = self.buffers
        position = buffers.position[0]
        # The totals may be infinite, so they are checked before the conversion to int.
        self._settings.limits.check_pattern_count(position["n_itemsets"], position["total_length"])
        itemset_count = int(position["n_itemsets"] - self._previous_totals[0])
        total_length = int(position["total_length"] - self._previous_totals[1])
        n_nodes, n_counts = position["n_nodes"], position["n_counts"]
        chunk = NodeChunk(buffers.nodes[:n_nodes], buffers.node_counts[:n_counts], itemset_count, total_length)
        self.buffers = buffers._replace(nodes=buffers.nodes[n_nodes:], node_counts=buffers.node_counts[n_counts:])
        return CallResult(chunk, itemset_count, total_length, int(position["work"]))
