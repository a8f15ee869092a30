"""Closed and maximal itemsets, on the workloads of the `itemsets` suite."""

from dataclasses import replace

from benchmarks.harness import Options
from benchmarks.miners import benchmark_miners
from benchmarks.suites.itemsets import WORKLOADS


def run_suite(options: Options) -> None:
    for kind in ("closed", "maximal"):
        benchmark_miners(f"{kind.title()} itemsets", [replace(workload, kind=kind) for workload in WORKLOADS], options)
