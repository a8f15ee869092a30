"""The time of `rule_grid`, relative to one run of `mine_rules` at its lowest thresholds."""

from functools import partial

import numpy as np

import rulemine as rm
from benchmarks import datasets
from benchmarks.harness import Options, measure_best_time, print_heading, print_row
from benchmarks.miners import select_workloads
from benchmarks.suites.rules import WORKLOADS


def run_suite(options: Options) -> None:
    print_heading("A 10 × 10 grid against one run", "Lowest thresholds", "Grid", "One run", "Cost")
    for workload in select_workloads(WORKLOADS, options):
        matrix = datasets.load_dataset(workload.data, options.data_directory)
        limits = {"max_len": workload.max_len, "max_consequent": workload.max_consequent, "progress": False}
        supports, confidences = (np.geomspace(workload.support, 1, 10), np.linspace(workload.confidence, 0.99, 10))
        compute_grid = partial(rm.rule_grid, matrix, supports, confidences, **limits)
        mine = partial(rm.mine_rules, matrix, workload.support, workload.confidence, **limits)
        if compute_grid().iloc[0, 0] != len(mine()):
            raise SystemExit(f"{workload}: the grid and the miner disagree")
        grid_seconds = measure_best_time(compute_grid)
        mining_seconds = measure_best_time(lambda mine=mine: mine().to_arrow())
        print_row(workload, f"{grid_seconds:.3g} s", f"{mining_seconds:.3g} s", f"{grid_seconds / mining_seconds:.2f}x")
