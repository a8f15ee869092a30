"""A simulation of 16 cores, beside the measured speedup on two.

A job runs with `threads=16`, but its parallel tasks run one at a time and are timed in processor time. They are then
scheduled on 16 ideal cores in queue order. All other time is serial, including that of BLAS and Arrow.

The result is an upper bound. It ignores memory bandwidth, the GIL and the allocation of per-thread buffers, and each
task of a top-k search starts with the threshold that all earlier tasks have reached.
"""

import heapq
import sys
import tempfile
import time
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import rulemine as rm
from benchmarks import datasets
from benchmarks.harness import Options, print_heading, print_row
from benchmarks.suites.sequences import make_clickstreams, make_sentences
from benchmarks.suites.utility import make_invoices
from rulemine._utils import parallel

CORE_COUNT = 16
_TARGET_BOUND = 12
_TARGET_SPEEDUP = 1.7

type Run = Callable[[], object]


class Simulation:
    """Replaces `map_tasks` and `stream_tasks`, and computes the elapsed time on `CORE_COUNT` ideal cores."""

    def __init__(self) -> None:
        self.elapsed_seconds = self.serial_seconds = self.task_seconds = self.longest_task_seconds = 0.0
        self.section_seconds: Counter[str] = Counter()  # `elapsed_seconds` by task function
        self._last_time = time.process_time()

    def _read_timer(self) -> float:
        """Return the processor time since the previous call."""
        previous_time, self._last_time = self._last_time, time.process_time()
        return self._last_time - previous_time

    def _advance_clock(self, section: str, end_time: float) -> None:
        seconds = max(end_time - self.elapsed_seconds, 0)
        self.section_seconds[section] += seconds  # type: ignore[assignment]
        self.elapsed_seconds += seconds

    def record_serial_time(self, next_section: str) -> None:
        seconds = self._read_timer()
        self.serial_seconds += seconds
        self._advance_clock(f"serial, before {next_section}", self.elapsed_seconds + seconds)

    def _run_task[T, R](self, function: Callable[[T], R], task: T, idle_times: list[float]) -> tuple[float, R]:
        """Run `task` on the core that is first in the heap `idle_times`, and return its end time and its result."""
        with parallel.override_options(threads=1, progress=False):
            self._read_timer()
            result = function(task)
            seconds = self._read_timer()
        self.task_seconds += seconds
        self.longest_task_seconds = max(self.longest_task_seconds, seconds)
        end_time = max(idle_times[0], self.elapsed_seconds) + seconds
        heapq.heapreplace(idle_times, end_time)
        return end_time, result

    def map_tasks[T, R](self, function: Callable[[T], R], tasks: Sequence[T]) -> list[R]:
        idle_times = [0.0] * parallel.get_thread_count()
        if len(idle_times) == 1 or len(tasks) < 2:
            return [function(task) for task in tasks]
        section = _get_caller_name()
        self.record_serial_time(section)
        results = [self._run_task(function, task, idle_times)[1] for task in tasks]
        self._advance_clock(section, max(idle_times))
        return results

    def stream_tasks[T, R](self, function: Callable[[T], R], tasks: Iterable[T], max_workers: int) -> Iterator[R]:
        thread_count = parallel.get_thread_count()
        if thread_count == 1:
            yield from map(function, tasks)
            return
        section = _get_caller_name()
        idle_times = [0.0] * min(max_workers, thread_count)
        pending: deque[tuple[float, R]] = deque()

        def wait_for_result() -> R:
            self.record_serial_time(section)
            end_time, result = pending.popleft()
            self._advance_clock(section, end_time)
            return result

        for task in tasks:
            self.record_serial_time(section)
            pending.append(self._run_task(function, task, idle_times))
            if len(pending) == min(max_workers + 1, thread_count):
                yield wait_for_result()
        while pending:
            yield wait_for_result()


def _get_caller_name() -> str:
    return sys._getframe(2).f_code.co_qualname


@contextmanager
def _replace_task_functions(simulation: Simulation) -> Iterator[None]:
    """Replace the task functions with those of `simulation`, in each loaded module that has imported them."""
    modules = [module for name, module in sys.modules.items() if name.startswith("rulemine.")]
    with ExitStack() as stack:
        for name in ("map_tasks", "stream_tasks"):
            for module in modules:
                if name in vars(module):
                    stack.enter_context(patch.object(module, name, getattr(simulation, name)))
        yield


def simulate_cores(run: Run) -> Simulation:
    """Return the `Simulation` of `run`, which must have run before, so that its modules and kernels are loaded."""
    simulation = Simulation()
    with _replace_task_functions(simulation), parallel.limit_native_pools(1), parallel.execution_context(CORE_COUNT):
        simulation._read_timer()
        _result = run()  # freed after the timer stops
        simulation.record_serial_time("the end")
    return simulation


def _measure_seconds(run: Run, threads: int, clock: Callable[[], float]) -> float:
    with parallel.execution_context(threads):
        start_time = clock()
        _result = run()  # freed after the timer stops
        return clock() - start_time


def _bind_data(function: Callable[..., object], make_data: Callable[[], object], **settings: Any) -> Callable[[], Run]:
    return lambda: partial(function, make_data(), **settings)


def _prepare_export(path: Path) -> Run:
    matrix = datasets.make_sparse_baskets(200_000)
    baskets = rm.Transactions.from_matrix(matrix, [f"item {number}" for number in range(matrix.shape[1])])
    return partial(rm.export, rm.mine_rules(baskets, min_count=6)[:1_400_000], path)


def _define_jobs(output_directory: Path) -> dict[str, Callable[[], Run]]:
    """Return, for each job's name, the function that builds its input and returns the call to time."""
    make_sparse = partial(datasets.make_sparse_baskets, 2_000_000)
    make_dense = partial(datasets.make_dense_baskets, 100_000)
    return {
        "sparse itemsets": _bind_data(rm.mine_itemsets, make_sparse, min_count=20),
        "sparse closed sets": _bind_data(rm.mine_itemsets, make_sparse, min_count=100, kind="closed"),
        "sparse rules": _bind_data(rm.mine_rules, make_sparse, min_count=20, min_confidence=0.3),
        "dense itemsets": _bind_data(rm.mine_itemsets, make_dense, min_support=0.025),
        "dense closed sets": _bind_data(rm.mine_itemsets, make_dense, min_support=0.04, kind="closed"),
        "dense rules": _bind_data(rm.mine_rules, make_dense, min_support=0.04, min_confidence=0.8),
        "500,000 × 45 from CSR": _bind_data(
            rm.mine_itemsets, partial(datasets.make_dense_baskets, 500_000, 45), min_support=0.04
        ),
        "discover on invoices": _bind_data(rm.discover, partial(make_invoices, 300_000)),
        "discover on dense rows": _bind_data(rm.discover, partial(datasets.make_dense_baskets, 300_000)),
        "export to CSV": partial(_prepare_export, output_directory / "rules.csv"),
        "export to Parquet": partial(_prepare_export, output_directory / "rules.parquet"),
        "bma.fit": _bind_data(rm.bma.fit, rm.datasets.fls),
        "cluster": _bind_data(rm.cluster, lambda: datasets.make_planted_clusters(130_000, 6, 0)[0]),
        "high utility, top_k": _bind_data(rm.mine_high_utility, partial(make_invoices, 200_000), top_k=1000),
        "sequences of clicks": _bind_data(
            rm.mine_sequences, lambda: rm.Sequences.from_lists(make_clickstreams(300_000)), min_support=0.001
        ),
        "sequences of words": _bind_data(
            rm.mine_sequences, lambda: rm.Sequences.from_lists(make_sentences(200_000)), min_support=0.0005
        ),
    }


def _benchmark_job(name: str, run: Run) -> None:
    _measure_seconds(run, 2, time.perf_counter)  # loads the kernels
    two_core_seconds = _measure_seconds(run, 2, time.perf_counter)
    start_time = time.perf_counter()
    processor_seconds = _measure_seconds(run, 1, time.process_time)
    one_core_seconds = time.perf_counter() - start_time
    simulation = simulate_cores(run)
    print_row(
        name,
        f"{processor_seconds:.2f} s",
        f"{processor_seconds / simulation.elapsed_seconds:.1f}x",
        f"{simulation.serial_seconds / (simulation.serial_seconds + simulation.task_seconds):.1%}",
        f"{simulation.longest_task_seconds * 1000:.0f} ms",
        "; ".join(
            f"{section}: {seconds * 1000:.0f} ms" for section, seconds in simulation.section_seconds.most_common(3)
        ),
        f"{one_core_seconds / two_core_seconds:.2f}x",
    )


def run_suite(options: Options) -> None:
    print_heading(
        f"Scaling: a simulation of {CORE_COUNT} ideal cores, and a measurement on two",
        "Job",
        "One thread",
        f"Simulated bound (target {_TARGET_BOUND}x)",
        "Serial fraction",
        "Longest task",
        "Longest simulated sections",
        f"Measured on two cores (target {_TARGET_SPEEDUP}x)",
    )
    with (
        tempfile.TemporaryDirectory() as directory,
        warnings.catch_warnings(action="ignore"),
        parallel.override_options(progress=False),
    ):
        for name, prepare in _define_jobs(Path(directory)).items():
            if options.only in name:
                _benchmark_job(name, prepare())
