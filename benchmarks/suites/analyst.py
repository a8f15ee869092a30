"""Reading long CSV files, removing redundant rules, and recommending."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

import rulemine as rm
from benchmarks import datasets
from benchmarks.harness import Options, measure_best_time, print_comparison, print_heading, print_row


def write_long_files(directory: Path) -> dict[str, Path]:
    """Write CSV files of ten million lines each, and return their paths by workload name."""
    baskets, items = (column[:10_000_000] for column in datasets.make_sparse_baskets(1_000_000).nonzero())
    products = pa.array([f"product {item}" for item in range(items.max() + 1)]).take(items)
    invoices = pa.array([f"INV-{basket:08}" for basket in range(baskets.max() + 1)]).take(baskets)
    permutation = np.random.default_rng(0).permutation(len(items))
    tables = {
        "numbers as keys": pa.table({"order": baskets, "product": products}),
        "text as keys": pa.table({"order": invoices, "product": products}),
        "numbers as keys, shuffled": pa.table({"order": baskets, "product": products}).take(permutation),
        "text as keys, shuffled": pa.table({"order": invoices, "product": products}).take(permutation),
    }
    for file_index, table in enumerate(tables.values()):
        csv.write_csv(table, directory / f"{file_index}.csv", csv.WriteOptions(quoting_style="none"))
    return {name: directory / f"{file_index}.csv" for file_index, name in enumerate(tables)}


def run_suite(options: Options) -> None:
    print_heading("The analyst's job", "Job", "rulemine", "Rival", "Ratio")
    with tempfile.TemporaryDirectory() as directory:
        for name, path in write_long_files(Path(directory)).items():
            read_file = partial(rm.read_transactions, path, basket="order", item="product")
            print_comparison(
                f"A long CSV of 10 million lines, {name}", read_file, "PyArrow's read", partial(csv.read_csv, path)
            )
    for name, matrix, min_count in (
        ("sparse", datasets.make_sparse_baskets(200_000), 7),
        ("dense", datasets.make_dense_baskets(100_000), 5500),
    ):
        rules = rm.mine_rules(matrix, min_count=min_count, progress=False)
        all_rules, top_rules = rules[:1_000_000], rules.top(100_000)
        print_row(
            f"`non_redundant` on {len(all_rules):,} rules, {name}",
            f"{measure_best_time(lambda subset=all_rules: subset[:].non_redundant()):.3g} s",
            "",
            "",
        )
        seconds = measure_best_time(partial(top_rules.recommend, matrix[:100_000]))
        print_row(f"`recommend` for 100,000 baskets from {len(top_rules):,} rules, {name}", f"{seconds:.3g} s", "", "")
