"""Closed itemsets of data with few rows and many items, against each of PyFIM's algorithms for them."""

from functools import partial
from typing import Any

import numpy as np

import rulemine as rm
from benchmarks.harness import (
    Job,
    Options,
    measure_in_subprocess,
    measure_rulemine,
    print_heading,
    print_ratio_summary,
    print_row,
)

_ITEM_COUNT = 10_000
# Rows, density and minimum count.
_WORKLOADS = [(6, 0.5, 2), (12, 0.5, 2), (18, 0.3, 2), (30, 0.1, 3), (50, 0.05, 2), (50, 0.5, 24), (100, 0.02, 2)]
_WORKLOADS += [(100, 0.1, 8), (100, 0.5, 45)]
_ALGORITHMS = ("eclat", "fpgrowth", "ista", "carpenter")


def _make_matrix(n_rows: int, density: float) -> np.ndarray:
    return np.random.default_rng(n_rows).random((n_rows, _ITEM_COUNT)) < density


def _prepare_rulemine(n_rows: int, density: float, min_count: int, threads: int | None) -> Job:
    mine = partial(rm.mine_itemsets, _make_matrix(n_rows, density), min_count=min_count, kind="closed", threads=threads)
    return Job(lambda: mine().to_arrow(), lambda table: int(np.sum(np.asarray(table["count"]) < n_rows)))


def _prepare_pyfim(algorithm: str, n_rows: int, density: float, min_count: int) -> Job:
    import fim

    def count_nontrivial_itemsets(results: list[Any]) -> int:
        return sum(itemset_count < n_rows for _, itemset_count in results)

    baskets = [np.flatnonzero(row).tolist() for row in _make_matrix(n_rows, density)]
    return Job(
        partial(getattr(fim, algorithm), baskets, target="c", supp=-min_count, report="a"), count_nontrivial_itemsets
    )


def run_suite(options: Options) -> None:
    print_heading(
        f"Closed sets of {_ITEM_COUNT:,} items", "Rows, density, count", "Results", "rulemine", "PyFIM's best", "Ratio"
    )
    ratios = []
    for workload in _WORKLOADS:
        measurement = measure_rulemine(partial(_prepare_rulemine, *workload, options.threads))
        peer_measurements = {
            name: measure_in_subprocess(partial(_prepare_pyfim, name, *workload), options.timeout)
            for name in _ALGORITHMS
        }
        name, fastest_peer = min(peer_measurements.items(), key=lambda entry: entry[1].seconds)
        assert fastest_peer.failure or fastest_peer.digest == measurement.digest, (
            workload,
            name,
            fastest_peer.digest,
            measurement.digest,
        )
        ratios.append(fastest_peer.seconds / measurement.seconds)
        peer_cells = [fastest_peer, ""] if fastest_peer.failure else [f"{name}, {fastest_peer}", f"{ratios[-1]:.1f}x"]
        print_row(", ".join(map(str, workload)), f"{measurement.digest:,}", measurement, *peer_cells)
    print_ratio_summary(ratios)
