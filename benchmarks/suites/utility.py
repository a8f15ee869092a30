"""High-utility itemsets against rusket, from priced baskets in memory to a DataFrame."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

import rulemine as rm
from benchmarks import datasets
from benchmarks.harness import (
    Job,
    Options,
    measure_in_subprocess,
    measure_rulemine,
    print_heading,
    print_ratio_summary,
    print_row,
)
from benchmarks.limits import print_growth

# The threshold as a fraction of the total revenue, and the maximum itemset length.
_REAL_WORKLOADS = {
    "Online Retail, pairs": (0.01, 2),
    "Online Retail": (0.01, None),
    "Its invoices of up to 60 items": (0.002, None),
}
_GENERATED_WORKLOADS = {"generated sparse": (0.0002, None)}


def _add_prices(matrix: sparse.csr_matrix) -> pd.DataFrame:
    """Return one line per basket and item of `matrix`, valued at a log-normal price times a geometric quantity."""
    baskets, items = matrix.nonzero()
    rng = np.random.default_rng(0)
    prices = rng.lognormal(1, 1, items.max() + 1).round(2)
    return pd.DataFrame({"basket": baskets, "item": items, "value": prices[items] * rng.geometric(0.5, len(items))})


def make_invoices(n_rows: int) -> rm.Transactions:
    """Return priced invoices of about 25 lines. Each is the union of a geometric number of sparse baskets."""
    basket_counts = np.random.default_rng(0).geometric(0.4, n_rows)
    lines = _add_prices(datasets.make_sparse_baskets(int(basket_counts.sum())))
    lines["basket"] = np.arange(n_rows).repeat(basket_counts)[lines["basket"]]
    return rm.Transactions.from_long(lines, "basket", "item", price="value")


def _load_line_items(name: str, options: Options) -> pd.DataFrame:
    """Return the data set `name` with one line per basket and item."""
    if name in _GENERATED_WORKLOADS:
        return _add_prices(datasets.load_dataset(name, None))
    assert options.data_directory is not None
    sales = pd.read_csv(options.data_directory / "online_retail.csv.gz").query("Quantity > 0 and UnitPrice > 0")
    columns = {
        "basket": sales["InvoiceNo"],
        "item": sales["StockCode"].factorize()[0],
        "value": sales["Quantity"] * sales["UnitPrice"],
    }
    lines = pd.DataFrame(columns).groupby(["basket", "item"], as_index=False).sum()
    return lines[lines.groupby("basket")["item"].transform("size") <= 60] if "60" in name else lines


def _prepare_rulemine(name: str, revenue_fraction: float, max_len: int | None, options: Options) -> Job:
    lines = _load_line_items(name, options)
    baskets = rm.Transactions.from_long(lines, "basket", "item", price="value")
    mine = partial(
        rm.mine_high_utility, baskets, revenue_fraction * lines["value"].sum(), max_len=max_len, threads=options.threads
    )
    return Job(lambda: mine().to_pandas(), len)


def _prepare_rusket(name: str, revenue_fraction: float, max_len: int | None, options: Options) -> Job:
    from rusket import hupm

    lines = _load_line_items(name, options)
    lists = lines.groupby("basket").agg(list)
    return Job(
        partial(
            hupm, lists["item"].tolist(), lists["value"].tolist(), revenue_fraction * lines["value"].sum(), max_len
        ),
        len,
    )


def _prepare_invoices(n_rows: int) -> Callable[..., object]:
    return partial(rm.mine_high_utility, make_invoices(n_rows), top_k=100)


def _prepare_long_invoice(line_count: int) -> Callable[..., object]:
    lines = _add_prices(sparse.csr_matrix(np.ones((1, line_count), bool)))
    return partial(rm.mine_high_utility, rm.Transactions.from_long(lines, "basket", "item", price="value"), top_k=10)


def _benchmark_against_rusket(options: Options) -> None:
    print_heading(
        "High-utility itemsets", "Data", "Share of revenue", "Itemsets", "rulemine", "rusket", "Its itemsets", "Ratio"
    )
    ratios = []
    for name, workload in ((_REAL_WORKLOADS if options.data_directory else {}) | _GENERATED_WORKLOADS).items():
        if options.only not in name:
            continue
        measurement = measure_rulemine(partial(_prepare_rulemine, name, *workload, options))
        peer = measure_in_subprocess(partial(_prepare_rusket, name, *workload, options), options.timeout)
        is_timed_out = peer.failure == f"over {options.timeout:g} s"
        ratios.append((options.timeout if is_timed_out else peer.seconds) / measurement.seconds)
        print_row(
            name,
            workload[0],
            f"{measurement.digest:,}",
            measurement,
            peer,
            peer.digest or "",
            f"{'over ' if is_timed_out else ''}{ratios[-1]:.1f}x",
        )
    print_ratio_summary(ratios)


def run_suite(options: Options) -> None:
    _benchmark_against_rusket(options)
    workloads = {
        "Growth in invoices, `top_k`": (100_000, _prepare_invoices),
        "Growth in the lines of one invoice, `top_k`": (8000, _prepare_long_invoice),
    }
    print_growth(workloads, options)
