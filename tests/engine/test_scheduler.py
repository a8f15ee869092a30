"""The scheduler's contract, tested with a Python function in place of a kernel."""

from typing import NamedTuple

import numpy as np
import pytest

from rulemine._engine.kernels.state import DONE, NEEDS_MEMORY, PAUSED
from rulemine._engine.scheduler import CallResult, KernelWorker, Scheduler, split_by_cost, split_by_count
from rulemine._utils.parallel import execution_context

pytestmark = pytest.mark.quick


class Buffers(NamedTuple):
    stack: np.ndarray
    required_sizes: np.ndarray


class RangeWorker(KernelWorker):
    """Pushes one index of its task per call, and returns it as a chunk."""

    def __init__(self):
        self.buffers = Buffers(np.empty(0, np.int64), np.zeros(1, np.int64))

    def start_task(self, task):
        self.start, self.stop = task
        self.size = 0

    def call_kernel(self):
        if self.size == len(self.buffers.stack):
            self.buffers.required_sizes[0] = self.size + 1
            return NEEDS_MEMORY
        self.buffers.stack[self.size] = self.start + self.size
        self.size += 1
        return DONE if self.start + self.size == self.stop else PAUSED

    def collect_output(self, *, is_done):
        assert self.buffers.stack[: self.size].tolist() == list(range(self.start, self.start + self.size))
        return CallResult(int(self.buffers.stack[self.size - 1]), result_count=1)


@pytest.mark.parametrize("threads", [1, 3])
def test_chunks_are_in_task_order_with_one_worker_per_thread(threads):
    workers = []

    def create_worker():
        workers.append(worker := RangeWorker())
        return worker

    with execution_context(threads=threads):
        tasks = split_by_count(100, tasks_per_thread=4)
        chunks = Scheduler(create_worker).run_tasks(tasks)
    assert chunks == [list(range(*task)) for task in tasks]
    assert [index for task in tasks for index in range(*task)] == list(range(100))
    assert len(workers) <= threads


def test_monitor_stops_a_task_between_calls():
    class Monitor:
        total = 0

        def record_call(self, result_count, total_length, work):
            self.total += result_count
            if self.total > 5:
                raise OverflowError

    monitor = Monitor()
    with pytest.raises(OverflowError):
        Scheduler(RangeWorker, monitor).run_tasks([(0, 100)])
    assert monitor.total == 6


@pytest.mark.parametrize(
    ("costs", "expected"),
    [([], []), ([0, 0], [(0, 2)]), ([9, 1, 1], [(0, 1), (1, 3)]), ([3] * 3, [(0, 1), (1, 2), (2, 3)])],
)
def test_split_by_cost_makes_no_empty_task(costs, expected):
    assert split_by_cost(np.array(costs, np.int64), 3) == expected
