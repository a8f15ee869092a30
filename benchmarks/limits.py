"""Measures how the time of a call grows with its input, and how soon a hopeless search is refused."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import rulemine as rm
from benchmarks.harness import Options, measure_best_time, print_heading, print_row

type Prepare = Callable[[int], Callable[..., object]]  # builds an input of a size, and returns the call to time


def print_growth(workloads: dict[str, tuple[int, Prepare]], options: Options) -> None:
    """Print the time of each of `workloads` at its size and at ten times that size."""
    print_heading("Ten times the size", "Call", "Size", "Time", "At ten times the size", "Ratio (target: at most 13)")
    for name, (size, prepare) in workloads.items():
        if options.only in name:
            prepare(size)(progress=False)  # loads the kernels
            seconds, large_seconds = (
                measure_best_time(partial(prepare(factor * size), threads=options.threads, progress=False))
                for factor in (1, 10)
            )
            print_row(name, f"{size:,}", f"{seconds:.3g} s", f"{large_seconds:.3g} s", f"{large_seconds / seconds:.1f}")


def expect_refusal(run: Callable[[], object]) -> None:
    with suppress(rm.TooManyResultsError):
        run()
        raise SystemExit("The call was not refused.")
