"""The real and the generated data sets, as SciPy CSR matrices."""

import csv
import gzip
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

REAL_DATASETS = ("chess", "mushroom", "retail", "T10I4D100K", "groceries", "top models")


def load_dataset(name: str, data_directory: Path | None) -> sparse.csr_matrix:
    if name not in REAL_DATASETS:
        return GENERATED_DATASETS[name]()
    assert data_directory is not None
    if name == "top models":
        frame = pd.read_csv(data_directory / "fls_top_models.csv")
        return sparse.csr_matrix(frame.drop(columns="count").to_numpy(bool).repeat(frame["count"], axis=0))
    if name == "groceries":
        with (data_directory / "groceries.csv").open() as lines:
            baskets = list(csv.reader(lines))
    else:
        with gzip.open(data_directory / f"{name}.dat.gz", "rt") as lines:
            baskets = [line.split() for line in lines if line.strip()]
    rows = np.repeat(np.arange(len(baskets)), [len(basket) for basket in baskets])
    return _build_matrix(rows, pd.Series([item for basket in baskets for item in basket]).factorize()[0], len(baskets))


def _build_matrix(rows: np.ndarray, items: np.ndarray, n_rows: int) -> sparse.csr_matrix:
    return sparse.csr_matrix((np.ones(len(rows), bool), (rows, items)), shape=(n_rows, items.max() + 1))


def make_sparse_baskets(n_rows: int, n_items: int = 5000, seed: int = 0) -> sparse.csr_matrix:
    """Return baskets of about ten items: products with power-law popularity, plus subsets of recurring bundles."""
    bundles = np.random.default_rng(0).integers(0, n_items, (max(n_items // 5, 1), 6))
    rng = np.random.default_rng(seed + 1)
    popularity = 1 / (np.arange(n_items) + 10)
    rows = np.repeat(np.arange(n_rows), rng.poisson(5, n_rows) + 1)
    items = rng.choice(n_items, len(rows), p=popularity / popularity.sum())
    bundle_rows, bundle_positions = np.nonzero(rng.random((n_rows, 6)) < 0.7)
    bundle_ids = (len(bundles) * rng.random(n_rows) ** 2).astype(int)
    return _build_matrix(
        np.concatenate([rows, bundle_rows]),
        np.concatenate([items, bundles[bundle_ids[bundle_rows], bundle_positions]]),
        n_rows,
    )


def make_dense_baskets(n_rows: int, n_items: int = 50, seed: int = 0) -> sparse.csr_matrix:
    """Return dense boolean rows from a mixture of four Bernoulli profiles, like the answers to a survey."""
    rng = np.random.default_rng(seed)
    profiles = rng.beta(0.8, 1.2, (4, n_items)).astype(np.float32)
    return sparse.csr_matrix(rng.random((n_rows, n_items), np.float32) < profiles[rng.integers(0, 4, n_rows)])


GENERATED_DATASETS = {
    "generated sparse": lambda: make_sparse_baskets(200_000),
    "generated dense": lambda: make_dense_baskets(50_000),
    "generated tall": lambda: make_dense_baskets(300_000, 22, seed=4),
}


def to_lists(matrix: sparse.csr_matrix) -> list[list[int]]:
    items = matrix.indices.tolist()
    return [items[start:stop] for start, stop in pairwise(matrix.indptr.tolist())]


def make_planted_clusters(n_rows: int, n_clusters: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return rows of 41 items with Beta(0.5, 0.5) profiles, and their true labels. The smallest cluster has 5%."""
    rng = np.random.default_rng(seed)
    other_probabilities = 0.05 + (1 - 0.05 * n_clusters) * rng.dirichlet(np.ones(n_clusters - 1))
    labels = rng.choice(n_clusters, n_rows, p=[0.05, *other_probabilities])
    return rng.random((n_rows, 41)) < rng.beta(0.5, 0.5, (n_clusters, 41))[labels], labels
