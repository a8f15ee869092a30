"""Computes item-to-item weights from pair counts G: a sparse approximation of EASE (Steck 2019), and cosines.

EASE's weight from item i to item j is −P[i, j] / P[j, j], with P = (G + λI)⁻¹. Here P ≈ LᵀL (Vecchia 1988): row i of L
is the ridge regression of item i on a few more frequent items, divided by the root of its residual sum of squares.
"""

from collections.abc import Iterator, Sequence

import numpy as np
lazy from scipy import sparse
lazy from scipy.sparse import linalg

from rulemine._utils.parallel import map_tasks, open_progress_bar, split_range
from rulemine._utils.types import FloatArray, IntArray
from rulemine.recommendation._counts import PairCounts
from rulemine.recommendation._kernels import factorize_rows
from rulemine.recommendation._products import TopEntries, build_basket_matrix, get_csr_arrays, multiply_top_k

WEIGHTS_PER_ITEM = 128
COSINE_NEIGHBOURS = 20
_EXACT_COLUMN_COUNT = 8
_EXACT_COLUMN_ITERATIONS = 8
_ITEMS_PER_TASK = 256


def _select_by_cosine(pairs: sparse.csr_array, item_counts: FloatArray, k: int) -> TopEntries:
    scaling = sparse.diags_array(np.where(item_counts > 0, item_counts, np.inf) ** -0.5, format="csr")
    scaled_values = scaling.diagonal()[pairs.indices]
    scaled_values *= pairs.data
    return multiply_top_k(
        scaling, sparse.csr_array((scaled_values, pairs.indices, pairs.indptr), pairs.shape), k, scaling
    )


def compute_cosines(counts: PairCounts) -> TopEntries:
    """Return the cosines of each item with its `COSINE_NEIGHBOURS` nearest items."""
    return _select_by_cosine(counts.pairs + counts.pairs.T, counts.items, COSINE_NEIGHBOURS)


def compute_factors(
    counts: PairCounts, regularizations: Sequence[float], row_length: int
) -> Iterator[sparse.csr_array]:
    """Yield L for each λ in `regularizations`, with up to `row_length` entries per row, a multiple of 8."""
    item_count = len(counts.items)
    shrunk_counts = counts.items + np.median(regularizations)
    neighbours = _select_by_cosine(counts.pairs, shrunk_counts, row_length - 1).to_matrix()
    pattern = neighbours.sorted_indices() + sparse.eye_array(item_count, format="csr")
    offsets, columns = pattern.indptr.astype(np.int64), pattern.indices.astype(np.int32)
    values = np.empty((len(regularizations), len(columns)))
    arguments = get_csr_arrays(counts.pairs), counts.items

    def factorize_span(span: tuple[int, int]) -> None:
        scratch = np.empty((2, row_length + 1, row_length))
        rows = offsets[span[0] : span[1] + 1], columns
        factorize_rows(*arguments, rows, np.array(regularizations, np.float64), scratch, values)
        progress_bar.advance(span[1] - span[0])

    with open_progress_bar("Fitting weights", item_count) as progress_bar:
        map_tasks(factorize_span, split_range(item_count, _ITEMS_PER_TASK))
    return (sparse.csr_array((row, columns, offsets), pattern.shape) for row in values)


def solve_first_columns(counts: PairCounts, regularization: float, factor: sparse.csr_array) -> FloatArray:
    """Return the columns of P for the most frequent items, by conjugate gradients that `factor` preconditions.

    Every item helps to predict those, so their columns suffer most from the sparsity of `factor`.
    """
    item_count = len(counts.items)
    shape = item_count, min(_EXACT_COLUMN_COUNT, item_count)
    diagonal = (counts.items + regularization)[:, None]

    def multiply_by_counts(vector: FloatArray) -> FloatArray:
        columns = vector.reshape(shape)
        return sum(map_tasks(lambda matrix: matrix @ columns, [counts.pairs, counts.pairs.T]), diagonal * columns)

    size = (shape[0] * shape[1],) * 2
    system = linalg.LinearOperator(size, multiply_by_counts, dtype=np.float64)
    inverse = linalg.LinearOperator(size, lambda vector: factor.T @ (factor @ vector.reshape(shape)), dtype=np.float64)
    solution, _ = linalg.cg(system, np.eye(*shape).ravel(), rtol=1e-9, maxiter=_EXACT_COLUMN_ITERATIONS, M=inverse)
    return solution.reshape(shape)


def compute_weights(factor: sparse.csr_array, items: IntArray, first_columns: FloatArray | None = None) -> TopEntries:
    """Return the largest weights of each of `items`, from L in `factor`. `first_columns` replaces those of LᵀL."""
    item_count = factor.shape[0]
    first_columns = np.empty((item_count, 0)) if first_columns is None else first_columns
    exact_count = first_columns.shape[1]
    scales = -1 / np.bincount(factor.indices, factor.data**2)
    scales[:exact_count] = 0
    exact_scales = sparse.diags_array(-1 / first_columns.diagonal(), shape=(exact_count, item_count), format="csr")
    left = sparse.hstack([factor.T.tocsr(), sparse.csr_array(first_columns)], format="csr")
    scaled_factor = sparse.csr_array((factor.data * scales.take(factor.indices), factor.indices, factor.indptr))
    right = sparse.vstack([scaled_factor, exact_scales], format="csr")
    own_columns = build_basket_matrix(np.arange(len(items) + 1), items, item_count)
    return multiply_top_k(left[items], right, WEIGHTS_PER_ITEM, own_columns, by_magnitude=True)
