"""Mining from lists of strings, on unusual data shapes, and on growing numbers of rows."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

import rulemine as rm
from benchmarks import datasets
from benchmarks.harness import (
    Job,
    Options,
    measure_best_time,
    measure_in_subprocess,
    measure_rulemine,
    print_heading,
    print_ratio_summary,
    print_row,
)
from benchmarks.miners import Workload, WorkloadInput, select_workloads
from benchmarks.suites import itemsets, rules


def _to_string_lists(matrix: sparse.csr_matrix, *, are_shared: bool = True) -> list[list[str]]:
    """Return the rows as lists of strings: one object per label if `are_shared`, else one per occurrence."""
    names = [f"item {number}" for number in range(matrix.shape[1])]
    get_label = names.__getitem__ if are_shared else "item {}".format
    return [list(map(get_label, basket)) for basket in datasets.to_lists(matrix)]


def prepare_string_job(tool: str, workload: Workload, data_directory: Path | None, *, are_shared: bool) -> Job:
    inputs = WorkloadInput(workload, data_directory)
    baskets = _to_string_lists(inputs.matrix, are_shared=are_shared)
    is_rules = workload.confidence is not None
    if tool == "rulemine":
        mine = partial(rm.mine_rules, min_confidence=workload.confidence) if is_rules else rm.mine_itemsets
        return Job(
            lambda: mine(baskets, min_count=inputs.min_count, max_len=workload.max_len, progress=False).to_pandas()
        )
    import fim

    options: dict[str, Any] = {"supp": -inputs.min_count, "report": "as"} | (
        {"zmax": workload.max_len} if workload.max_len else {}
    )
    if is_rules:
        options |= {"target": "r", "conf": 100 * inputs.confidence, "mode": "o", "zmin": 2, "report": "ascl"}
    return Job(partial(getattr(fim, tool), baskets, **options))


def _benchmark_string_lists(options: Options, *, are_shared: bool) -> None:
    title = f"From lists of strings, with one object per {'label' if are_shared else 'cell'}, to `to_pandas()`"
    print_heading(title, "Workload", "rulemine", "PyFIM", "Ratio (target: 2x each, 4x in the mean)")
    ratios = []
    for workload in select_workloads([*itemsets.WORKLOADS[:6], *rules.WORKLOADS[:4], rules.WORKLOADS[5]], options):
        job = partial(
            prepare_string_job, workload=workload, data_directory=options.data_directory, are_shared=are_shared
        )
        measurement = measure_rulemine(partial(job, "rulemine"))
        peer = min(
            (measure_in_subprocess(partial(job, tool)) for tool in ("fpgrowth", "eclat")),
            key=lambda candidate: candidate.seconds,
        )
        ratios.append(peer.seconds / measurement.seconds)
        print_row(workload, measurement, peer, f"{ratios[-1]:.1f}x")
    print_ratio_summary(ratios)


def _make_shape_jobs() -> dict[str, Callable[[], object]]:
    rng = np.random.default_rng(0)
    sparse_matrix = datasets.make_sparse_baskets(100_000)
    dense_matrix = datasets.make_dense_baskets(100_000)
    few_rows = _to_string_lists(sparse_matrix[:100])
    wide_matrix = rng.random((100, 20_000)) < 0.05
    many_items = datasets.make_sparse_baskets(500_000, 500_000)
    repeated_rows = sparse_matrix[rng.integers(0, 500, 1_000_000)]
    weighted = [
        rm.Transactions.from_matrix(matrix, weights=rng.random(100_000)) for matrix in (sparse_matrix, dense_matrix)
    ]
    return {
        "100 rows of strings, to `to_pandas()`": lambda: rm.mine_rules(few_rows, 0.02, 0.3).to_pandas(),
        "100 rows × 20,000 columns, count 5": partial(rm.mine_itemsets, wide_matrix, min_count=5),
        "500,000 rows × 500,000 items, count 5": partial(rm.mine_itemsets, many_items, min_count=5),
        "A million copies of 500 rows, 0.003": partial(rm.mine_itemsets, repeated_rows, 0.003),
        "100,000 sparse rows with real weights, 0.0005": partial(rm.mine_itemsets, weighted[0], 0.0005),
        "100,000 dense rows with real weights, 0.08": partial(rm.mine_itemsets, weighted[1], 0.08),
        "100,000 sparse rows, `top_k=1000` rules": partial(
            rm.mine_rules, sparse_matrix, top_k=1000, min_confidence=0.5
        ),
        "100,000 sparse rows, 0.0002, two consequents": partial(
            rm.mine_rules, sparse_matrix, 0.0002, consequents=[0, 500]
        ),
    }


def run_suite(options: Options) -> None:
    _benchmark_string_lists(options, are_shared=True)
    _benchmark_string_lists(options, are_shared=False)
    print_heading("Other shapes of generated data", "Input", "Time")
    for name, job in _make_shape_jobs().items():
        job()
        print_row(name, f"{measure_best_time(job) * 1000:.3g} ms")
    print_heading("Ten times the rows", "Data", "100,000 rows", "A million", "Ten million", "Steps")
    for name, make_matrix, support in (
        ("sparse", datasets.make_sparse_baskets, 0.0005),
        ("dense", datasets.make_dense_baskets, 0.08),
    ):
        times = []
        for n_rows in (10**5, 10**6, 10**7):
            matrix = make_matrix(n_rows)
            mine = partial(rm.mine_itemsets, matrix, support, progress=False)
            times.append(measure_best_time(lambda mine=mine: mine().to_arrow()))
        print_row(
            f"{name}, {support}",
            *(f"{seconds:.3g} s" for seconds in times),
            f"{times[1] / times[0]:.1f}x, {times[2] / times[1]:.1f}x",
        )
