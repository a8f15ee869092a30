"""Runs a pattern-growth kernel, which searches a tree of sequential patterns or high-utility itemsets."""

import mmap
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from operator import itemgetter
from typing import Any

import numpy as np

from rulemine._core.constraints import Limits
from rulemine._engine.growth_estimation import GrowthTreeEstimator
from rulemine._engine.growth_tree import CHUNK_SIZE, GrowthTree, OutputChunk
from rulemine._engine.kernels.pattern_growth import CHILD, PATTERN_RECORD, decode_chunk
from rulemine._engine.scheduler import Scheduler, Task, split_by_cost
from rulemine._engine.size_estimation import ResultLimitMonitor
from rulemine._engine.subtree_splitting import KeyedTask, TaskKey, TaskQueue, TaskWorker
from rulemine._utils.parallel import map_tasks, open_progress_bar, split_range
from rulemine._utils.types import Int64Array, IntArray, RecordArray

_TOKENS_PER_TASK = 2**17
_MAX_TASKS = 256
_OCCURRENCES_PER_TASK = 200


def allocate_occurrences(size: int, dtype: np.dtype[Any]) -> RecordArray:
    """Return an uninitialized array, with its pages mapped in parallel. Every span of rows writes to all of them."""
    occurrences = np.empty(size, dtype)
    page_starts = occurrences.view(np.uint8)[:: mmap.PAGESIZE]
    map_tasks(lambda span: page_starts[slice(*span)].fill(0), split_range(len(page_starts), 1024))
    return occurrences


def build_root_children(tokens: IntArray, counts: Int64Array, offsets: IntArray) -> RecordArray:
    """Return the root's `CHILD` records for `tokens` and their `counts`.

    Child i has the occurrences from `offsets[i]` to `offsets[i + 1]`.
    """
    children = np.zeros(len(tokens), CHILD)
    children["token"] = tokens
    children["count"] = children["bound"] = counts
    children["start"] = offsets[:-1]
    children["stop"] = offsets[1:]
    return children


class PatternGrowthSearch(GrowthTree):
    """A search of the tree on all threads."""

    def split_root(self) -> list[Task]:
        """Split the root's children into ranges, which do not depend on the number of threads."""
        occurrence_counts = self.children["stop"] - self.children["start"]
        return split_by_cost(occurrence_counts, max(int(occurrence_counts.sum()) // _MAX_TASKS, _OCCURRENCES_PER_TASK))

    def run_tasks(
        self,
        child_ranges: list[Task],
        get_parameters: Callable[[TaskKey], object],
        consume_chunk: Callable[[TaskKey, OutputChunk], None],
        chunk_size: int = CHUNK_SIZE,
        monitor: ResultLimitMonitor | None = None,
    ) -> None:
        """Search the root's `child_ranges`, and pass each nonempty output to `consume_chunk`, with its task's key.

        `get_parameters` is called before each kernel call, so the threshold in its result may increase during the
        search.
        """
        with open_progress_bar("Mining", 1) as progress_bar:
            queue = TaskQueue(progress_bar, can_split=not self.prunes_siblings)
            for index, child_range in enumerate(child_ranges):
                queue.add_task(KeyedTask(self.select_subtrees(child_range), (index,), 1 / len(child_ranges)))
            scheduler = Scheduler(partial(TaskWorker, self, chunk_size, queue, get_parameters, consume_chunk), monitor)
            while queue.start_round():
                scheduler.run_tasks(split_range(len(queue.tasks), 1))

    def find_all_patterns(self, parameters: object, threshold: int, limits: Limits) -> list[OutputChunk]:
        """Return all results in depth-first order. `threshold` is the pruning threshold in `parameters`."""
        create_estimator = partial(GrowthTreeEstimator, self, parameters, threshold)
        monitor = ResultLimitMonitor(limits, len(self.root.occurrences), create_estimator)
        outputs: list[tuple[TaskKey, OutputChunk]] = []
        self.run_tasks(self.split_root(), lambda _: parameters, lambda *output: outputs.append(output), monitor=monitor)
        return [chunk for _, chunk in sorted(outputs, key=itemgetter(0))]


def decode_patterns(chunks: list[OutputChunk], token_values: IntArray) -> tuple[RecordArray, IntArray]:
    """Return the records of all `chunks`, and their concatenated tokens, each replaced by `token_values[token]`."""
    offsets = list(accumulate((chunk.total_length for chunk in chunks), initial=0))
    values = np.empty(offsets[-1], token_values.dtype)
    record_offsets = list(accumulate((len(chunk.records) for chunk in chunks), initial=0))
    records = np.empty(record_offsets[-1], PATTERN_RECORD)

    def decode_span(span: Task) -> None:
        for index in range(*span):
            records[record_offsets[index] : record_offsets[index + 1]] = chunks[index].records
            decode_chunk(chunks[index].records, chunks[index].tokens, token_values, values[offsets[index] :])

    map_tasks(decode_span, split_by_cost(np.diff(offsets), _TOKENS_PER_TASK))
    return records, values
