"""Calls whose cost could grow faster than their input, and searches that must be refused early."""

import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

import rulemine as rm
from benchmarks import datasets
from benchmarks.harness import Options, measure_best_time, print_heading, print_row
from benchmarks.limits import expect_refusal

type Run = Callable[[], object]


def _prepare_top_rules(row_count: int) -> Run:
    """Return the search of the report, on baskets of 8 uniform items from four times as many labels as rows."""
    coordinates = np.arange(row_count).repeat(8), np.random.default_rng(0).integers(0, 4 * row_count, 8 * row_count)
    matrix = sparse.csr_matrix((np.ones(8 * row_count, bool), coordinates))
    return partial(rm.mine_rules, rm.Transactions.from_matrix(matrix), top_k=10_001)


def _prepare_distinct(row_count: int) -> Run:
    return rm.mine_rules(datasets.make_sparse_baskets(row_count), 0.0005).sort("lift").distinct


def _prepare_distinct_by_rule_count(rule_count: int) -> Run:
    return rm.mine_rules(datasets.make_sparse_baskets(100_000), top_k=rule_count).sort("lift").distinct


def _prepare_evaluation(row_count: int) -> Run:
    rules = rm.mine_rules(datasets.make_sparse_baskets(100_000), 0.0005)
    return partial(rules.evaluate, rm.Transactions.from_matrix(datasets.make_sparse_baskets(row_count, seed=1)))


def _prepare_long_table(key_type: str, row_count: int) -> Run:
    lines = np.random.default_rng(0).permutation(np.column_stack(datasets.make_sparse_baskets(row_count).nonzero()))
    frame = pa.table([pa.array(column).cast(key_type) for column in lines.T], ["basket", "item"]).to_pandas()
    return partial(rm.Transactions.from_long, frame, "basket", "item")


def _prepare_sparse_itemsets(row_count: int) -> Run:
    return partial(rm.mine_itemsets, datasets.make_sparse_baskets(row_count), 0.0001)


def _prepare_long_basket(item_count: int) -> Run:
    short_baskets = np.random.default_rng(0).integers(0, item_count, (item_count // 2, 5)).tolist()
    return partial(rm.mine_itemsets, [*short_baskets, range(item_count)], min_count=1, kind="closed")


def _prepare_comparison(label_count: int) -> Run:
    matrix = datasets.make_sparse_baskets(label_count // 4, label_count)
    labels = [f"item {number}" for number in range(matrix.shape[1])]
    return partial(rm.compare, *(rm.Transactions.from_matrix(matrix[start::2], labels) for start in (0, 1)))


def _prepare_report(path: Path, regressor_count: int) -> Run:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, regressor_count))
    posterior = rm.bma.fit(pd.DataFrame(x).add_prefix("x"), x[:, :3].sum(axis=1) + rng.normal(size=300), draws=100_000)
    return partial(rm.report.write, posterior, path)


def _benchmark_growth(options: Options, output_directory: Path) -> None:
    print_heading("Ten times the size", "Call", "Size", "Time", "At ten times the size", "Ratio (target: at most 13)")
    for name, size, unit, prepare in (
        ("`mine_rules(top_k=10001)`, 4 labels per row", 25_000, "rows", _prepare_top_rules),
        ("Sparse itemsets", 1_000_000, "rows", _prepare_sparse_itemsets),
        ("Closed sets at count 1, with one basket of all items", 400, "items", _prepare_long_basket),
        ("`distinct`", 100_000, "rows", _prepare_distinct),
        ("`distinct`", 30_000, "rules", _prepare_distinct_by_rule_count),
        ("`evaluate`", 100_000, "rows", _prepare_evaluation),
        ("`compare`", 100_000, "labels", _prepare_comparison),
        ("Shuffled `from_long`, integer keys", 100_000, "baskets", partial(_prepare_long_table, "int64")),
        ("Shuffled `from_long`, text keys", 100_000, "baskets", partial(_prepare_long_table, "string")),
        ("Report of a posterior", 500, "regressors", partial(_prepare_report, output_directory / "report.html")),
    ):
        if options.only in name:
            prepare(size)()  # loads the kernels
            seconds, large_seconds = (measure_best_time(prepare(factor * size)) for factor in (1, 10))
            times = f"{seconds:.3g} s", f"{large_seconds:.3g} s", f"{large_seconds / seconds:.1f}"
            print_row(name, f"{size:,} {unit}", *times)


def _benchmark_refusals(options: Options) -> None:
    print_heading("Too many results", "Call", "Time to refuse (target: at most 10 s)")
    matrix = np.random.default_rng(0).random((400, 26)) < 0.9
    jobs: dict[str, Callable[[], Run]] = {
        "`rules()` of 39 million itemsets": lambda: rm.mine_itemsets(matrix, 0.01, max_len=13).rules,
        "`mine_rules` on the same data": lambda: partial(rm.mine_rules, matrix, 0.01, max_len=13),
        "`rules(max_consequent=None)` of one closed set of 40 items": lambda: partial(
            rm.mine_itemsets([range(40)] * 2, 1, kind="closed").rules, max_consequent=None
        ),
    }
    if directory := options.data_directory:
        jobs["Closed sequential patterns of fifa at 0.01"] = lambda: partial(
            rm.mine_sequences, rm.read_sequences(directory / "fifa.spmf.gz"), 0.01, kind="closed"
        )
    for name, prepare in jobs.items():
        if options.only in name:
            print_row(name, f"{measure_best_time(partial(expect_refusal, prepare())):.3g} s")


def run_suite(options: Options) -> None:
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        _benchmark_growth(options, Path(directory))
    _benchmark_refusals(options)
