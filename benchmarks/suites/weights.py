"""The cost of real-valued row weights, relative to unweighted rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import rulemine as rm
from benchmarks import datasets
from benchmarks.harness import Options, measure_best_time, print_heading, print_row

WEIGHTS: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    "uniform": lambda rng, n_rows: rng.random(n_rows),
    "log-normal": lambda rng, n_rows: rng.lognormal(0, 2, n_rows),
}
JOBS: dict[str, Callable[[Any], Any]] = {
    "rules, 0.08, confidence 0.8": lambda data: rm.mine_rules(data, 0.08, 0.8, progress=False).to_arrow(),
    "the grid of triplets": lambda data: rm.rule_grid(data, max_len=3, progress=False),
}


def _run_on_matrix(job: Callable[[Any], Any], matrix: np.ndarray, weights: np.ndarray | None) -> Any:
    return job(rm.Transactions.from_matrix(matrix, weights=weights))


def run_suite(options: Options) -> None:
    print_heading("Real weights on dense rows of 50 items", "Rows", "Job", "No weights", *WEIGHTS)
    for n_rows in (10_000, 100_000, 1_000_000):
        matrix = datasets.make_dense_baskets(n_rows).toarray()
        weights = [draw_weights(np.random.default_rng(0), n_rows) for draw_weights in WEIGHTS.values()]
        for name, job in JOBS.items():
            _run_on_matrix(job, matrix[:1000], None)
            unweighted_seconds, *weighted_seconds = (
                measure_best_time(partial(_run_on_matrix, job, matrix, row_weights)) for row_weights in [None, *weights]
            )
            print_row(
                f"{n_rows:,}",
                name,
                f"{unweighted_seconds:.3g} s",
                *(f"{seconds:.3g} s, {seconds / unweighted_seconds:.1f} times" for seconds in weighted_seconds),
            )
