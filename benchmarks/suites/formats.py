"""The cost of input containers, of exports, and of reading categorical tables."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from pyarrow import csv
from scipy import sparse

import rulemine as rm
from benchmarks import datasets
from benchmarks.harness import Options, measure_best_time, print_heading, print_row


def _benchmark_containers() -> None:
    baskets = datasets.to_lists(datasets.make_sparse_baskets(200_000, seed=3))
    names = [f"item {number}" for number in range(5000)]
    label_factories = {
        "Text, each cell its own object": "item {}".format,
        "Text, one object per label": names.__getitem__,
        "Numbers": int,
    }

    def measure_mining(data: object) -> float:
        return measure_best_time(lambda: rm.mine_itemsets(data, 0.001, progress=False).to_arrow())

    print_heading("200,000 baskets, mined at 0.001", "Labels", "Lists", "Arrow", "Polars", "A Series of arrays")
    for name, make_label in label_factories.items():
        lists = [list(map(make_label, basket)) for basket in baskets]
        column = pa.array(lists)
        list_seconds, *container_seconds = map(measure_mining, (lists, column, pl.Series(column), column.to_pandas()))
        print_row(
            name, f"{list_seconds:.3g} s", *(f"{seconds / list_seconds:.2f} times" for seconds in container_seconds)
        )


def _to_named_transactions(matrix: sparse.csr_matrix) -> rm.Transactions:
    return rm.Transactions.from_matrix(matrix, [f"item {number}" for number in range(matrix.shape[1])])


def _print_relative_cost(
    job: str, run_rulemine: Callable[[], object], library: str, run_baseline: Callable[[], object]
) -> None:
    rulemine_seconds, baseline_seconds = measure_best_time(run_rulemine, 3), measure_best_time(run_baseline, 3)
    print_row(
        job,
        f"{rulemine_seconds:.3g} s",
        f"{library}: {baseline_seconds:.3g} s",
        f"{rulemine_seconds / baseline_seconds:.1f} times",
    )


def _benchmark_exports(directory: Path) -> None:
    for name, matrix, min_count in (
        ("sparse", datasets.make_sparse_baskets(200_000), 6),
        ("dense", datasets.make_dense_baskets(100_000), 5000),
    ):
        rules = rm.mine_rules(_to_named_transactions(matrix), min_count=min_count, progress=False)[:1_400_000]
        rm.export(rules, directory / "rulemine.csv")
        tables = {"csv": pl.read_csv(directory / "rulemine.csv"), "parquet": pl.DataFrame(rules)}
        for extension, table in tables.items():
            run_baseline = partial(getattr(table, f"write_{extension}"), directory / f"baseline.{extension}")
            run_rulemine = partial(rm.export, rules, directory / f"rulemine.{extension}")
            _print_relative_cost(
                f"{len(rules):,} rules of {name} data to .{extension}", run_rulemine, "Polars' write", run_baseline
            )


def _benchmark_categorical_tables(directory: Path) -> None:
    rng = np.random.default_rng(0)
    for name, template in (("single letters", "{}"), ("words", "answer {}")):
        values = np.array(list(map(template.format, "abcdefghijkl")))
        table = pd.DataFrame({f"column {index}": values[rng.integers(0, 2 + index % 10, 10**6)] for index in range(20)})
        table.to_csv(directory / "table.csv", index=False)
        run_rulemine = partial(rm.read_transactions, directory / "table.csv", layout="table")
        _print_relative_cost(
            f"A million rows of 20 {name}, from CSV",
            run_rulemine,
            "PyArrow's read",
            partial(csv.read_csv, directory / "table.csv"),
        )


def run_suite(options: Options) -> None:
    _benchmark_containers()
    print_heading("Exports and tables", "Job", "rulemine", "Yardstick", "Cost (target for CSV export: 1.5 times)")
    with tempfile.TemporaryDirectory() as directory:
        _benchmark_exports(Path(directory))
        _benchmark_categorical_tables(Path(directory))
