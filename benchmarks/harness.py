"""Times each job in a separate process, with a timeout and a memory limit, and prints Markdown tables."""

import multiprocessing
import os
import time
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import psutil

MEMORY_LIMIT = 8 * 2**30


@dataclass(frozen=True)
class Options:
    data_directory: Path | None
    only: str
    timeout: float
    threads: int | None
    skip: tuple[str, ...]
    fastapriori_python: str | None


@dataclass(frozen=True)
class Job:
    """The function that is timed, and a function that reduces its result to a digest for comparison."""

    run: Callable[[], Any]
    digest: Callable[[Any], Any] = lambda result: None


@dataclass(frozen=True)
class Measurement:
    seconds: float = float("inf")
    peak_mb: float = float("nan")  # of the whole process, through the first run
    digest: Any = None
    failure: str = ""

    def __str__(self) -> str:
        return self.failure or f"{self.seconds:.3g} s"


def measure_best_time(run: Callable[[], Any], budget_seconds: float = 1.0, first_seconds: float | None = None) -> float:
    """Return the minimum time of 3 runs, or of up to 30 while they fit in `budget_seconds`.

    A job that takes 3 seconds or more runs once. `first_seconds` is the time of a run that has already been made.
    """
    times = [] if first_seconds is None else [first_seconds]
    while not times or (min(times) < 3 and (len(times) < 3 or (sum(times) < budget_seconds and len(times) < 30))):
        start_time = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - start_time)
        del result
    return min(times)


def get_peak_megabytes() -> float:
    status = Path("/proc/self/status")
    if status.exists():  # getrusage would report the parent's peak if that was higher
        return next(int(line.split()[1]) for line in status.read_text().splitlines() if "VmHWM" in line) / 1024
    return getattr(psutil.Process().memory_info(), "peak_wset", float("nan")) / 2**20


def _run_job(prepare: Callable[[], Job], pipe: Connection) -> None:
    warnings.showwarning = lambda *args, **kwargs: None
    try:
        job = prepare()
    except ImportError:
        pipe.send(Measurement(failure="not installed"))
        return
    pipe.send("ready")
    start_time = time.perf_counter()
    result = job.run()
    first_seconds, peak_mb = time.perf_counter() - start_time, get_peak_megabytes()
    pipe.send("ran")
    digest = job.digest(result)
    del result
    pipe.send(Measurement(measure_best_time(job.run, first_seconds=first_seconds), peak_mb, digest))
    os._exit(0)


def measure_in_subprocess(prepare: Callable[[], Job], timeout: float = float("inf")) -> Measurement:
    """Time the job that `prepare` returns, in a new process. `prepare` loads the input in the library's native form."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe()
    process = context.Process(target=_run_job, args=(prepare, sender))
    process.start()
    sender.close()
    deadline = float("inf")
    try:
        while True:
            if receiver.poll(0.25):
                message = receiver.recv()
                if isinstance(message, Measurement):
                    return message
                deadline = time.monotonic() + timeout if message == "ready" else float("inf")
            elif time.monotonic() > deadline:
                return Measurement(failure=f"over {timeout:g} s")
            elif psutil.Process(process.pid).memory_info().rss > MEMORY_LIMIT:
                return Measurement(failure=f"over {MEMORY_LIMIT >> 30} GB")
    except EOFError:
        return Measurement(failure="failed")
    finally:
        process.kill()
        process.join()


def _warm_up(prepare: Callable[[], Job]) -> Job:
    prepare().run()
    return Job(lambda: None)


def measure_rulemine(prepare: Callable[[], Job]) -> Measurement:
    """Call `measure_in_subprocess`, after a separate process has compiled the kernels that the job needs."""
    measure_in_subprocess(partial(_warm_up, prepare))
    measurement = measure_in_subprocess(prepare)
    if measurement.failure:
        raise SystemExit(f"rulemine {measurement.failure}")
    return measurement


def print_heading(title: str, *columns: str) -> None:
    print(f"\n## {title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_ratio_summary(ratios: Iterable[float]) -> None:
    if finite_ratios := [ratio for ratio in ratios if ratio < float("inf")]:
        print(f"\nGeometric mean {geometric_mean(finite_ratios):.1f}x, minimum {min(finite_ratios):.1f}x.")


def print_comparison(job: str, run_rulemine: Callable[[], Any], peer_name: str, run_peer: Callable[[], Any]) -> None:
    """Time both functions in this process, and print a row with `job`, the two times and their ratio."""
    rulemine_seconds, peer_seconds = measure_best_time(run_rulemine), measure_best_time(run_peer)
    print_row(
        job,
        f"{rulemine_seconds:.3g} s",
        f"{peer_name}: {peer_seconds:.3g} s",
        f"{peer_seconds / rulemine_seconds:.2f}x",
    )
