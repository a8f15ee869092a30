"""`discover` against kingfisher-bnb, with its defaults, on noise, and with a target; and the growth of `compare`."""

import time
from functools import partial

import numpy as np
import pandas as pd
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

_COMPARED_DATASETS = ("groceries", "mushroom", "chess", "T10I4D100K", "retail")
_SPARSE_DATASETS = ("groceries", "T10I4D100K", "retail", "generated sparse")
_TOP_K_OPTIONS = {"k": 100, "by": "fisher"}
# Rows, items, items per row, and the exponent of the items' popularity.
_NOISE_WORKLOADS = [
    (100_000, 50_000, 10, 0),
    (100_000, 50_000, 10, 1),
    (1_000_000, 50_000, 10, 1),
    (1000, 50_000, 500, 0),
    (5000, 100, 70, 0),
]


def _prepare_discover(name: str, options: Options, **settings: object) -> Job:
    matrix = datasets.load_dataset(name, options.data_directory)
    return Job(lambda: rm.discover(matrix, threads=options.threads, progress=False, **settings).to_pandas(), len)


def _prepare_mining(name: str, options: Options) -> Job:
    return Job(
        partial(
            rm.mine_itemsets, datasets.load_dataset(name, options.data_directory), min_count=20, threads=options.threads
        )
    )


def _prepare_kingfisher(name: str, options: Options) -> Job:
    from kingfisher_bnb import find_rules_from_data

    matrix = datasets.load_dataset(name, options.data_directory)
    return Job(
        partial(find_rules_from_data, datasets.to_lists(matrix), matrix.shape[1] - 1, q=100, l_max=4, t_type=1), len
    )


def _prepare_noise(n_rows: int, n_items: int, items_per_row: int, exponent: float, options: Options) -> Job:
    popularity = (np.arange(n_items) + 1.0) ** -exponent
    rng = np.random.default_rng(0)
    items = rng.choice(n_items, n_rows * items_per_row, p=popularity / popularity.sum())
    entries = (np.ones(len(items), bool), (rng.integers(0, n_rows, len(items)), items))
    return Job(partial(rm.discover, sparse.csr_array(entries, (n_rows, n_items)), threads=options.threads), len)


def _benchmark_against_kingfisher(names: list[str], options: Options) -> None:
    print_heading(
        "The best 100 by Fisher's test", "Data", "kingfisher-bnb", "Overlaps kept", "Ratio", "Overlaps dropped", "Ratio"
    )
    ratios = []
    for name in names:
        peer = measure_in_subprocess(partial(_prepare_kingfisher, name, options), options.timeout)
        measurements = [
            measure_rulemine(partial(_prepare_discover, name, options, max_overlap=overlap, **_TOP_K_OPTIONS))
            for overlap in (1, 0.5)
        ]
        is_timed_out = peer.failure.startswith("over")
        ratios.append(
            [(options.timeout if is_timed_out else peer.seconds) / measurement.seconds for measurement in measurements]
        )
        ratio_cells = [f"{'over ' if is_timed_out else ''}{ratio:.0f}x" for ratio in ratios[-1]]
        print_row(name, peer, measurements[0], ratio_cells[0], measurements[1], ratio_cells[1])
    for column in zip(*ratios, strict=True):
        print_ratio_summary(column)


def _make_numeric_table(row_count: int, column_count: int) -> pd.DataFrame:
    """Return normal columns, and the targets "rule" and "value", which depend on two of them, and "noise"."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(row_count, column_count))).add_prefix("x")
    is_planted = (table["x0"] > 0.5) & (table["x1"] < 0)
    return table.assign(
        rule=np.where(rng.random(row_count) < np.where(is_planted, 0.6, 0.1), "yes", "no"),
        noise=rng.choice(["yes", "no"], row_count),
        value=rng.normal(2 * is_planted),
    )


def _measure_target_search(row_count: int, column_count: int, target: str, options: Options) -> float:
    table = _make_numeric_table(row_count, column_count).filter(regex=f"^x|{target.partition('>')[0]}")
    return measure_best_time(partial(rm.discover, table, target=target, threads=options.threads, progress=False))


def _benchmark_targets(options: Options) -> None:
    columns = ("Columns", "Target", "10,000 rows (target 2 s)", "100,000 rows", "Ratio (target 13)")
    print_heading("A target and normal columns", *columns)
    _measure_target_search(10**4, 5, "rule", options)  # loads the kernels
    for column_count in (10, 20):
        for target in ("rule", "noise", "value>1"):
            small, large = (_measure_target_search(rows, column_count, target, options) for rows in (10**4, 10**5))
            print_row(column_count, target, f"{small:.2f} s", f"{large:.2f} s", f"{large / small:.1f}")


def _benchmark_refusals(options: Options) -> None:
    print_heading("Hopeless searches", "Data", "max_len", "Refused after (target 10 s)")
    rng = np.random.default_rng(0)
    for name, data, target, max_len in (
        ("10,000 × 20 numbers", _make_numeric_table(10_000, 20), "rule", 6),
        ("10,000 × 400 numbers", _make_numeric_table(10_000, 400), "rule", 4),
        ("10,000 × 2,000 dense noise", rng.random((10_000, 2000)) < 0.5, None, 4),
        ("5,000 × 200 dense noise", rng.random((5000, 200)) < 0.7, None, None),
    ):
        start_time = time.perf_counter()
        try:
            rm.discover(data, target=target, max_len=max_len, threads=options.threads, progress=False)
        except rm.TooManyResultsError:
            print_row(name, str(max_len), f"{time.perf_counter() - start_time:.1f} s")
        else:
            print_row(name, str(max_len), "not refused")


def _benchmark_compare(options: Options) -> None:
    print_heading("`compare` of two halves", "Data", "100,000 rows", "1,000,000 rows", "Ratio (target 13)")
    for name, make_matrix in (("sparse", datasets.make_sparse_baskets), ("dense", datasets.make_dense_baskets)):
        matrix = make_matrix(10**6)
        small, large = (
            measure_best_time(partial(rm.compare, matrix[:size], matrix[size : 2 * size], threads=options.threads))
            for size in (50_000, 500_000)
        )
        print_row(name, f"{small:.3g} s", f"{large:.3g} s", f"{large / small:.1f}")


def run_suite(options: Options) -> None:
    for name, benchmark in {
        "targets": _benchmark_targets,
        "refusals": _benchmark_refusals,
        "compare": _benchmark_compare,
    }.items():
        if options.only in name:
            benchmark(options)
    real_datasets = datasets.REAL_DATASETS if options.data_directory else ()
    _benchmark_against_kingfisher(
        [name for name in _COMPARED_DATASETS if name in real_datasets and options.only in name], options
    )
    print_heading("Default settings", "Data", "Rules", "discover", "All itemsets at count 20")
    for name in (name for name in (*real_datasets, *datasets.GENERATED_DATASETS) if options.only in name):
        measurement = measure_rulemine(partial(_prepare_discover, name, options))
        print_row(
            name,
            measurement.digest,
            measurement,
            measure_rulemine(partial(_prepare_mining, name, options)) if name in _SPARSE_DATASETS else "",
        )
    print_heading("Noise", "Rows, items, draws per row, exponent", "Rules", "discover")
    for workload in _NOISE_WORKLOADS if options.only in "noise" else ():
        measurement = measure_rulemine(partial(_prepare_noise, *workload, options))
        print_row(", ".join(f"{number:,}" for number in workload), measurement.digest, measurement)
