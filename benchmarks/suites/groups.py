"""The cost of `group_by` with 1,000 groups, relative to one run on all rows."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

import rulemine as rm
from benchmarks import datasets
from benchmarks.harness import Options, measure_best_time, print_heading, print_row

ROW_COUNT, GROUP_COUNT = 1_000_000, 1000
SEARCHES: dict[str, Callable[..., Any]] = {
    "mine_itemsets, 0.01": partial(rm.mine_itemsets, min_support=0.01),
    "mine_rules, 0.01, confidence 0.3": partial(rm.mine_rules, min_support=0.01, min_confidence=0.3),
    "discover": rm.discover,
}


def _generate_matrices(options: Options) -> Iterator[tuple[str, sparse.csr_matrix]]:
    yield "generated sparse", datasets.make_sparse_baskets(ROW_COUNT)
    if options.data_directory is not None:
        matrix = datasets.load_dataset("groceries", options.data_directory)
        yield "groceries, resampled", matrix[np.random.default_rng(0).integers(0, matrix.shape[0], ROW_COUNT)]


def run_suite(options: Options) -> None:
    title = f"{GROUP_COUNT:,} groups in {ROW_COUNT:,} baskets"
    print_heading(title, "Data", "Input", "Search", "All rows", "`group_by`", "Ratio")
    groups = np.random.default_rng(2).integers(0, GROUP_COUNT, ROW_COUNT)  # the data uses the seeds 0 and 1
    for data_name, matrix in _generate_matrices(options):
        inputs = {"Transactions": rm.Transactions.from_matrix(matrix), "lists": datasets.to_lists(matrix)}
        for input_name, data in inputs.items():
            for search_name, search in SEARCHES.items():
                run = partial(search, threads=options.threads, progress=False)
                run(data[:10_000], group_by=np.arange(10_000) % 2)
                seconds = measure_best_time(partial(run, data))
                grouped_seconds = measure_best_time(partial(run, data, group_by=groups))
                times = (f"{seconds:.3g} s", f"{grouped_seconds:.3g} s", f"{grouped_seconds / seconds:.1f}")
                print_row(data_name, input_name, search_name, *times)
