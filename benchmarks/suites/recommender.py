"""The recommender's hit rate beside a tuned dense EASE, and the time to fit it and to serve from it."""

import gzip
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import linalg, sparse

import rulemine as rm
from benchmarks.datasets import load_dataset, make_sparse_baskets
from benchmarks.harness import Job, Options, measure_best_time, measure_rulemine, print_heading, print_row

DATASETS = ("Online Retail", "groceries", "retail", "bms2", "kosarak", "fifa")
EASE_REGULARIZATIONS = (10, 30, 100, 300, 1000)
MAX_ITEMS = 6000  # dense EASE needs cubic time
K = 10


def load_baskets(name: str, directory: Path) -> sparse.csr_array:
    """Return the baskets in the order of their file, over the `MAX_ITEMS` most frequent items."""
    if name == "Online Retail":
        file = directory / "online_retail.csv.gz"
        matrix = rm.read_transactions(file, basket="InvoiceNo", item="StockCode", filter="Quantity>0").to_matrix(
            sparse=True
        )
    elif name in ("groceries", "retail"):
        matrix = load_dataset(name, directory)
    else:
        with gzip.open(directory / f"{name}.spmf.gz", "rt") as lines:
            baskets = [[token for token in line.split() if token[0] != "-"] for line in lines]
        matrix = rm.Transactions.from_baskets(baskets).to_matrix(sparse=True)
    matrix = sparse.csr_array(matrix, dtype=np.float32)
    return matrix[:, np.argsort(-matrix.sum(axis=0), kind="stable")[:MAX_ITEMS]]


def hide_items(baskets: sparse.csr_array) -> tuple[sparse.csr_array, np.ndarray]:
    """Remove a random item from each basket with two or more. Small data is repeated, to give 15,000 queries."""
    indices = np.flatnonzero(np.diff(baskets.indptr) > 1)
    inputs = baskets[np.resize(indices, max(len(indices), 15_000))]
    entries = inputs.indptr[:-1] + np.random.default_rng(0).integers(np.diff(inputs.indptr))
    hidden_items = inputs.indices[entries]
    inputs.data[entries] = 0
    inputs.eliminate_zeros()
    return inputs, hidden_items


def compute_hit_rate(weights: np.ndarray, inputs: sparse.csr_array, hidden_items: np.ndarray) -> float:
    scores = inputs @ weights
    scores[inputs.nonzero()] = -np.inf
    return ((scores >= scores[np.arange(len(scores)), hidden_items, None]).sum(axis=1) <= K).mean()


def fit_ease(counts: np.ndarray, regularization: float) -> np.ndarray:
    inverse = linalg.inv(counts + regularization * np.eye(len(counts), dtype=np.float32), assume_a="pos")
    return np.ascontiguousarray(-inverse / inverse.diagonal())


def fit_cosine(counts: np.ndarray, neighbour_count: int) -> np.ndarray:
    norms = np.sqrt(np.maximum(counts.diagonal(), 1))
    cosines = counts / norms / norms[:, None]
    np.fill_diagonal(cosines, 0)
    return cosines * (cosines >= np.partition(cosines, -neighbour_count, axis=1)[:, [-neighbour_count]])


def print_hit_rates(name: str, baskets: sparse.csr_array) -> None:
    split = baskets.shape[0] * 4 // 5
    training = baskets[:split]
    inputs, hidden_items = hide_items(baskets[split:])
    counts = (training.T @ training).toarray()
    score = partial(compute_hit_rate, inputs=inputs, hidden_items=hidden_items)
    ease = max(score(fit_ease(counts, regularization)) for regularization in EASE_REGULARIZATIONS)
    cosine = max(score(fit_cosine(counts, neighbour_count)) for neighbour_count in (20, 100))
    popularity = score(np.broadcast_to(counts.diagonal(), counts.shape))
    model = rm.fit_recommender(training.astype(bool))
    table = model.recommend_batch(inputs.astype(bool), K)
    hit_rate = (table["item"] == hidden_items[table["basket"]]).sum() / len(hidden_items)
    rates = (f"{rate:.3f}" for rate in (popularity, cosine, ease, hit_rate))
    print_row(name, f"{baskets.shape[1]:,}", *rates, f"{hit_rate / ease:.1%}")


def prepare_fit(basket_count: int, item_count: int) -> Job:
    baskets = rm.as_transactions(make_sparse_baskets(basket_count, item_count))
    return Job(partial(rm.fit_recommender, baskets))


def measure_median_time(function: Callable[[list], object], baskets: list) -> float:
    times = [time.perf_counter()]
    for basket in baskets:
        function(basket)
        times.append(time.perf_counter())
    return float(np.median(np.diff(times)))


def print_serving_times(name: str, orders: rm.Transactions) -> None:
    model = rm.fit_recommender(orders)
    matrix, labels = orders.to_matrix(sparse=True), pd.Series(orders.items, dtype=object).to_numpy()
    baskets = [labels[matrix.indices[start:stop]][:20].tolist() for start, stop in pairwise(matrix.indptr[:100_001])]
    longest_baskets = sorted(baskets, key=len)[-1000:]
    batch = (baskets * (100_000 // len(baskets) + 1))[:100_000]
    rules = rm.mine_rules(orders, top_k=1_000_000, max_len=2)
    print_row(
        name,
        f"{measure_best_time(partial(rm.fit_recommender, orders)):.2f} s",
        f"{measure_median_time(model.recommend, longest_baskets) * 1000:.3f} ms",
        f"{measure_best_time(partial(model.recommend_batch, batch)):.2f} s",
        f"{measure_median_time(rules.recommend, longest_baskets) * 1000:.2f} ms",
    )


def run_suite(options: Options) -> None:
    directory = options.data_directory
    if directory:
        columns = "Popularity", "Cosine, tuned", "EASE, tuned", "rulemine", "Of EASE"
        print_heading("Hit rate at 10 on the last fifth of the baskets", "Data", "Items", *columns)
        for name in DATASETS:
            if options.only in name:
                print_hit_rates(name, load_baskets(name, directory))
    if options.only not in "serving":
        return
    columns = "Fit", "One long basket", "100,000 baskets", "One basket, a million rules"
    print_heading("Serving", "Data", *columns)
    if directory:
        columns = {"basket": "InvoiceNo", "item": "StockCode", "filter": "Quantity>0"}
        print_serving_times("Online Retail", rm.read_transactions(directory / "online_retail.csv.gz", **columns))
    print_serving_times("200,000 × 100,000, generated", rm.as_transactions(make_sparse_baskets(200_000, 100_000)))
    print_heading("Fitting generated baskets", "Baskets", "Items", "Time", "Peak memory")
    for basket_count, item_count in ((100_000, 10_000), (1_000_000, 100_000)):
        measurement = measure_rulemine(partial(prepare_fit, basket_count, item_count))
        print_row(f"{basket_count:,}", f"{item_count:,}", measurement, f"{measurement.peak_mb:,.0f} MB")
