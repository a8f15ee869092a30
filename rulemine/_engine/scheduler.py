"""Runs resumable kernels: task splitting, per-thread buffers, the resume loop, limits, progress and cancellation.

A resumable kernel keeps all of its state in buffers, and returns one of three statuses:

    DONE          The task is finished.
    PAUSED        Its work budget or its output buffer is exhausted. The scheduler collects the output and resumes it.
    NEEDS_MEMORY  A stack is too small. The scheduler grows the buffers and repeats the call.

Each search subclasses `KernelWorker` with the steps that are specific to its kernel.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from itertools import chain, pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

from rulemine._engine.kernels.state import DONE, NEEDS_MEMORY
from rulemine._jit.intrinsics import allocate_aligned
from rulemine._utils.parallel import check_cancelled, get_thread_count, map_tasks, open_progress_bar, split_range
from rulemine._utils.progress import Progress
from rulemine._utils.types import (
    FloatArray,
    IntArray,
)

WORK_PER_CALL = 30_000_000  # kernels pause after about this many nanoseconds, to check for Ctrl-C and the limits
_SPLITTING_WORK = 24_000_000

type Task = tuple[int, int]  # the start and the stop of a range of indices, such as the root's children


def compute_splitting_work() -> float:
    """Return the least work after which a task may be split. It is shorter with more threads, to balance them."""
    return math.inf if (thread_count := get_thread_count()) == 1 else _SPLITTING_WORK // thread_count


def split_by_count(index_count: int, tasks_per_thread: int, min_task_size: int = 1) -> list[Task]:
    """Split `range(index_count)` into tasks of equal size, at most `tasks_per_thread` for each thread."""
    return split_range(index_count, max(min_task_size, index_count // (tasks_per_thread * get_thread_count()) + 1))


def split_by_cost(costs: IntArray | FloatArray, cost_per_task: float) -> list[Task]:
    """Split the indices of `costs` into tasks whose costs sum to about `cost_per_task`.

    >>> split_by_cost(np.array([1, 1, 2, 4]), 4)
    [(0, 3), (3, 4)]
    """
    cumulative_costs = np.cumsum(costs)
    total_cost = cumulative_costs[-1] if len(costs) else 0
    boundaries = np.searchsorted(cumulative_costs, np.arange(cost_per_task, total_cost, cost_per_task), "right")
    return list(pairwise(sorted({0, *boundaries.tolist(), len(costs)})))


class CallResult[ChunkT](NamedTuple):
    """The output `chunk` of one kernel call, with the `result_count`, `total_length` and `work` for the limits."""

    chunk: ChunkT | None = None  # None if there is no output to store
    result_count: int = 0
    total_length: int = 0  # the sum of the result lengths
    work: int = 0  # in approximate nanoseconds


class LimitMonitor(Protocol):
    def record_call(self, result_count: int, total_length: int, work: int) -> None:
        """Add the `result_count`, `total_length` and `work` of one kernel call to the totals.

        Raise an error if a total exceeds its limit. This method is thread-safe.
        """


class KernelWorker[ChunkT](ABC):
    """Owns one thread's buffers for one kernel, and reuses them across tasks."""

    buffers: Any  # a named tuple whose first fields are the stacks, with a size for each in its field `required_sizes`

    @abstractmethod
    def start_task(self, task: Any) -> None:
        """Initialise the kernel's state for the start of `task`."""

    def prepare_call(self) -> None:  # noqa: B027 (an optional step)
        """Reset the per-call state. This method is not called again for a retry after `NEEDS_MEMORY`."""

    @abstractmethod
    def call_kernel(self) -> int:
        """Call the kernel once, and return its status."""

    def grow_buffers(self) -> None:
        """Reallocate each stack that is smaller than its entry of `buffers.required_sizes`, at twice that size."""
        for name, required_size in zip(self.buffers._fields, self.buffers.required_sizes.tolist(), strict=False):
            stack = getattr(self.buffers, name)
            if required_size > len(stack):
                larger_stack = allocate_aligned(2 * required_size, stack.dtype)
                larger_stack[: len(stack)] = stack
                self.buffers = self.buffers._replace(**{name: larger_stack})

    def collect_output(self, *, is_done: bool) -> CallResult[ChunkT]:
        """Return the output of the last kernel call. `is_done` is true if that call finished the task.

        By default, return an empty `CallResult`, for kernels that write to a shared array.
        """
        return CallResult()

    def split_task(self, work: int) -> Sequence[Any]:
        """Return the rest of the paused task, which has cost `work`, as several tasks. With none, it goes on."""
        return ()

    def get_progress(self, *, is_done: bool) -> int:
        """Return the amount by which the last call advances the progress bar: by default, 1 if `is_done`, else 0."""
        return int(is_done)

    def resume_kernel(self) -> bool:
        """Run the kernel until it pauses or finishes, growing buffers on `NEEDS_MEMORY`. Return whether it finished."""
        check_cancelled()
        self.prepare_call()
        while (status := self.call_kernel()) == NEEDS_MEMORY:
            self.grow_buffers()
        return status == DONE


class Scheduler[ChunkT]:
    """Runs tasks on the threads of the execution context, with one worker from `create_worker` per thread."""

    def __init__(self, create_worker: Callable[[], KernelWorker[ChunkT]], monitor: LimitMonitor | None = None) -> None:
        self._create_worker = create_worker
        self._monitor = monitor
        self._idle_workers: list[KernelWorker[ChunkT]] = []
        self._total_work = 0

    def _acquire_worker(self) -> KernelWorker[ChunkT]:
        try:
            return self._idle_workers.pop()
        except IndexError:
            return self._create_worker()

    def run_tasks(
        self, tasks: Sequence[Task], progress_title: str | None = None, progress_total: int | None = None
    ) -> list[list[ChunkT]]:
        """Run each task to completion, and return the chunks in the order of `tasks`, for any thread count.

        A progress bar is opened only if `progress_title` is set. `progress_total` defaults to the number of tasks.
        """

        def run_task(task: Task) -> list[ChunkT]:
            return self._run_task(task, math.inf, progress_bar)[0]

        total = len(tasks) if progress_total is None else progress_total
        with open_progress_bar(progress_title, total) if progress_title else nullcontext() as progress_bar:
            return map_tasks(run_task, tasks)

    def run_splitting_tasks[T](self, tasks: Sequence[T], progress_title: str) -> dict[T, list[ChunkT]]:
        """Run `tasks`, and return the chunks of each. A task that would keep other threads waiting is split.

        Its remaining parts run in a further round, and are keys of the result too.
        """
        thread_count = get_thread_count()
        min_work = compute_splitting_work()
        chunks_by_task: dict[T, list[ChunkT]] = {}
        pending = [(task, 1 / len(tasks)) for task in tasks]  # with their fractions of the progress bar

        def run_task(entry: tuple[T, float]) -> list[tuple[T, float]]:
            task, fraction = entry
            max_work = max(min_work, self._total_work / (8 * thread_count))
            chunks_by_task[task], remaining_tasks = self._run_task(task, max_work, None)
            progress_bar.advance(fraction := fraction / (len(remaining_tasks) + 1))
            return [(remaining_task, fraction) for remaining_task in remaining_tasks]

        with open_progress_bar(progress_title, 1) as progress_bar:
            while pending:
                pending = list(chain.from_iterable(map_tasks(run_task, pending)))
        return chunks_by_task

    def _run_task(
        self, task: Any, max_work: float, progress_bar: Progress | None
    ) -> tuple[list[ChunkT], Sequence[Any]]:
        """Return the chunks of `task`, and the tasks that remain if it was split after `max_work`."""
        worker = self._acquire_worker()
        worker.start_task(task)
        chunks = []
        work = 0
        while True:
            is_done = worker.resume_kernel()
            result = worker.collect_output(is_done=is_done)
            work += result.work
            self._total_work += result.work
            if result.chunk is not None:
                chunks.append(result.chunk)
            if self._monitor:
                self._monitor.record_call(result.result_count, result.total_length, result.work)
            if progress_bar:
                progress_bar.advance(worker.get_progress(is_done=is_done))
            remaining_tasks = () if is_done or work < max_work else worker.split_task(work)
            if is_done or remaining_tasks:
                self._idle_workers.append(worker)
                return chunks, remaining_tasks
