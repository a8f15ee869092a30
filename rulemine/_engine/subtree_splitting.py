"""Distributes the subtrees of a pattern-growth search over threads.

Subtrees differ in size by orders of magnitude, so the search runs in rounds. In each, the tasks with the highest
estimated cost stop after a work budget, and their unvisited nodes become the tasks of the next round.
"""

import math
from collections.abc import Callable
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from rulemine._engine.growth_tree import GrowthTree, GrowthWorker, Node, OutputChunk, Subtrees
from rulemine._engine.kernels.pattern_growth import GrowthRoot
from rulemine._engine.scheduler import WORK_PER_CALL, CallResult, Task
from rulemine._utils.parallel import get_thread_count
from rulemine._utils.progress import Progress

_MIN_WORK_BEFORE_SPLIT = 2_000_000
_MAX_SPLIT_DEPTH = 12  # of the frames that become tasks
_TASKS_PER_SPLIT = 8

type TaskKey = tuple[int, ...]  # sorts tasks in the order in which a single thread would visit their nodes


class KeyedTask(NamedTuple):
    subtrees: Subtrees
    key: TaskKey
    progress_fraction: float


class TaskQueue:
    """The `tasks` of the current round, the keys of those that may be split, and the tasks of the next round."""

    def __init__(self, progress_bar: Progress, *, can_split: bool) -> None:
        self.progress_bar = progress_bar
        self.thread_count = get_thread_count()
        self.tasks: list[KeyedTask] = []
        self.splittable_keys: set[TaskKey] = set()
        self._max_splits = 2 * (self.thread_count - 1) if can_split else 0  # each split retains one thread's stacks
        self._pending: list[tuple[float, KeyedTask]] = []

    def add_task(self, task: KeyedTask) -> None:
        self._pending.append((task.subtrees.estimate_costs().sum() if self._max_splits else 0, task))

    def start_round(self) -> bool:
        """Move the added tasks to `tasks`, sorted by cost after the first round. Return whether there are any."""
        by_cost = [task for _, task in sorted(self._pending, key=itemgetter(0), reverse=True)]
        self.tasks = by_cost if self.tasks else [task for _, task in self._pending]
        self.splittable_keys = {task.key for task in by_cost[: self._max_splits]}
        self._pending = []
        return bool(self.tasks)


class TaskWorker(GrowthWorker):
    """Runs the tasks of `queue`, and splits the splittable ones that exceed `_MIN_WORK_BEFORE_SPLIT`."""

    def __init__(
        self,
        tree: GrowthTree,
        chunk_size: int,
        queue: TaskQueue,
        get_parameters: Callable[[TaskKey], object],
        consume_chunk: Callable[[TaskKey, OutputChunk], None],
    ) -> None:
        super().__init__(tree, chunk_size)
        self._queue = queue
        self._get_parameters = get_parameters
        self._consume_chunk = consume_chunk
        self._shares_stacks = False

    def start_task(self, task: Task) -> None:
        if self._shares_stacks:
            entries, occurrences = np.empty_like(self.buffers.entries), np.empty_like(self.buffers.occurrences)
            self.buffers = self.buffers._replace(entries=entries, occurrences=occurrences)
            self._shares_stacks = False
        subtrees, self._key, self._progress_fraction = self._queue.tasks[task[0]]
        self._work_until_split = _MIN_WORK_BEFORE_SPLIT if self._key in self._queue.splittable_keys else math.inf
        self.load_subtrees(subtrees)

    def prepare_call(self) -> None:
        super().prepare_call()
        self.parameters = self._get_parameters(self._key)
        self.max_work = int(min(WORK_PER_CALL, self._work_until_split))

    def _detach_children(self, depth: int) -> Subtrees | None:
        """Remove the unvisited children from the frame at `depth`, and return their subtrees, if there are any.

        The node shares the stacks. The remaining search writes only above the frame, and so leaves its data intact.
        """
        buffers = self.buffers
        frame = buffers.frames[depth]
        first_child = int(buffers.frames["children_end"][depth - 1]) if depth else 0
        start, stop = int(frame["next"]) - first_child, int(frame["stop"]) - first_child
        if start == stop:
            return None
        frame["next"] = frame["stop"]
        root = self._root
        if depth > buffers.cursor["root_depth"][0]:
            entries = buffers.entries[: frame["entries_end"]] if frame["entries_end"] else root.entries
            root = GrowthRoot(entries, buffers.occurrences)
            self._shares_stacks = True
        node = Node(buffers.path[:depth].copy(), root, buffers.children[first_child : frame["children_end"]].copy())
        return Subtrees(node, (start, stop))

    def _split_task(self) -> None:
        """Move the unvisited children of the frames up to `_MAX_SPLIT_DEPTH` to the next round."""
        cursor = self.buffers.cursor[0]
        depths = range(min(int(cursor["depth"]), _MAX_SPLIT_DEPTH), int(cursor["root_depth"]) - 1, -1)
        detached = list(filter(None, map(self._detach_children, depths)))
        cost_per_task = sum(subtrees.estimate_costs().sum() for subtrees in detached) / _TASKS_PER_SPLIT
        parts = [part for subtrees in detached for part in subtrees.split_children(cost_per_task)]
        self._progress_fraction /= len(parts) + 1
        for index, part in enumerate(parts):
            self._queue.add_task(KeyedTask(part, (*self._key, index), self._progress_fraction))
        self._work_until_split = math.inf

    def collect_output(self, *, is_done: bool) -> CallResult[None]:
        buffers = self.buffers
        cursor = buffers.cursor[0]
        work = int(cursor["work"])
        # The monitor runs probes on one thread, so it budgets them by elapsed time.
        result = CallResult[None](work=work // self._queue.thread_count)
        if record_count := int(cursor["n_records"]):
            records, tokens = buffers.records[:record_count].copy(), buffers.tokens[: cursor["n_tokens"]].copy()
            chunk = OutputChunk(records, tokens, int(records["length"].sum()))
            self._consume_chunk(self._key, chunk)
            result = result._replace(result_count=record_count, total_length=chunk.total_length)
        self._work_until_split -= work
        if is_done:
            self._queue.progress_bar.advance(self._progress_fraction)
        elif self._work_until_split < 0:
            self._split_task()
        return result
