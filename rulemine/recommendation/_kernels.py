"""Kernels of the recommender: a sparse inverse Cholesky factor, and the largest entries of a sparse product."""

import math
from typing import NamedTuple

import numpy as np

from rulemine._core.kernels.heap import replace_heap_minimum
from rulemine._jit.compiler import helper, inlined, kernel
from rulemine._jit.linalg import dot
from rulemine._utils.types import FloatArray, Int32Array, Int64Array, UInt32Array

# Products are rounded to multiples of this. Sums of such values are exact, so they do not depend on their order.
RESOLUTION = 2.0**-24
_EMPTY_KEY = -(2**62)


class CsrArrays(NamedTuple):
    offsets: Int64Array
    columns: UInt32Array
    values: FloatArray


@helper
def _gather_counts(pairs: CsrArrays, item_counts: FloatArray, items: Int32Array, out: FloatArray) -> None:
    """Write the counts among the ascending `items` to the lower triangle of `out`. `pairs` is lower triangular."""
    for row, item in enumerate(items):
        start, stop = pairs.offsets[item], pairs.offsets[item + 1]
        out[row, row] = item_counts[item]
        for column in range(row):
            # A row lacks only `item − length` columns, which narrows the binary search to that many entries.
            partner = items[column]
            index = max(start, stop - (item - partner))
            size = min(stop, start + partner + 1) - index
            while size > 1:
                half = size >> 1
                index += half * (pairs.columns[np.uint64(index + half)] <= partner)
                size -= half
            out[row, column] = pairs.values[index] if size and pairs.columns[index] == partner else 0.0


@helper
def _solve_last_row(counts: FloatArray, regularization: float, factor: FloatArray, out: FloatArray) -> None:
    """Write to `out` the last row of the inverse Cholesky factor of `counts + regularization × I`."""
    size = len(out)
    for row in range(size):
        for column in range(factor.shape[1]):
            factor[row, column] = 0.0
    inverse_pivots = factor[-1]
    for column in range(size):
        pivot = counts[column, column] + regularization - dot(factor[column], factor[column], column)
        # A pivot is at least `regularization`, unless rare pairs were dropped. Such a neighbour is then ignored.
        is_valid = 2 * pivot > regularization or column == size - 1
        inverse_pivots[column] = 1 / math.sqrt(max(pivot, regularization)) if is_valid else 0.0
        for row in range(column + 1, size):
            remainder = counts[row, column] - dot(factor[row], factor[column], column)
            factor[row, column] = remainder * inverse_pivots[column]
    for column in range(size - 1, -1, -1):
        total = 1.0 if column == size - 1 else 0.0
        for row in range(column + 1, size):
            total -= factor[row, column] * out[row]
        out[column] = total * inverse_pivots[column]


@kernel
def factorize_rows(
    pairs: CsrArrays,
    item_counts: FloatArray,
    pattern: tuple[Int64Array, Int32Array],
    regularizations: FloatArray,
    scratch: FloatArray,
    out: FloatArray,
) -> None:
    """Write to `out[i]` the nonzero values of the inverse Cholesky factor for `regularizations[i]`.

    `pattern` has the offsets and the ascending columns of the factor's rows. Each row ends with its own item.
    """
    offsets, columns = pattern
    for row in range(len(offsets) - 1):
        start, stop = offsets[row], offsets[row + 1]
        _gather_counts(pairs, item_counts, columns[start:stop], scratch[0])
        for index, regularization in enumerate(regularizations):
            _solve_last_row(scratch[0], regularization, scratch[1], out[index, start:stop])


@inlined
def _accumulate_row(left: CsrArrays, right: CsrArrays, excluded: CsrArrays, row: int, sums: FloatArray) -> None:
    for column in excluded.columns[excluded.offsets[row] : excluded.offsets[row + 1]]:
        sums[column] = np.nan  # which fails every comparison
    for entry in range(left.offsets[row], left.offsets[row + 1]):
        inner, factor = left.columns[entry], left.values[entry]
        for index in range(np.uint64(right.offsets[inner]), np.uint64(right.offsets[inner + 1])):
            sums[right.columns[index]] += factor * right.values[index]


@inlined
def _clear_row(matrix: CsrArrays, row: int, sums: FloatArray) -> None:
    for column in matrix.columns[matrix.offsets[row] : matrix.offsets[row + 1]]:
        sums[column] = 0.0


@inlined
def _select_largest(
    left: CsrArrays, right: CsrArrays, row: int, by_magnitude: bool, sums: FloatArray, heap: Int64Array
) -> None:
    """Move the largest nonzero `sums` to `heap`, as keys of their value, their column and their sign."""
    threshold = -np.inf
    for inner in left.columns[left.offsets[row] : left.offsets[row + 1]]:
        for index in range(np.uint64(right.offsets[inner]), np.uint64(right.offsets[inner + 1])):
            column = right.columns[index]
            value = sums[column]
            sums[column] = 0.0
            priority = abs(value) if by_magnitude else value
            if priority >= threshold and abs(value) > RESOLUTION / 2:
                key = 2 * (int(np.rint(priority / RESOLUTION)) * len(sums) + len(sums) - 1 - np.int64(column))
                if key > heap[0]:
                    replace_heap_minimum(heap, key + (priority != value))
                    threshold = ((heap[0] >> 1) // len(sums) - 0.5) * RESOLUTION


@helper
def _insert_zeros(sums: FloatArray, zero_order: Int32Array, columns: Int32Array, values: FloatArray) -> None:
    """Insert the columns of `zero_order` whose entry in `sums` is 0 after the positive `values`."""
    rank = 0
    while values[rank] > 0:
        rank += 1
    for column in zero_order:
        if rank == len(values):
            break
        if sums[column] == 0:
            for index in range(len(values) - 1, rank, -1):
                columns[index], values[index] = columns[index - 1], values[index - 1]
            columns[rank], values[rank] = column, 0.0
            rank += 1


@kernel
def multiply_rows(
    matrices: tuple[CsrArrays, CsrArrays, CsrArrays],
    span: tuple[int, int],
    by_magnitude: bool,
    zero_order: Int32Array,
    scratch: tuple[FloatArray, Int64Array],
    out: tuple[Int32Array, FloatArray],
) -> None:
    """Write the largest entries of the rows `span` of a product to `out`, as `multiply_top_k` describes."""
    left, right, excluded = matrices
    sums, heap = scratch
    for row in range(span[0], span[1]):
        columns, values = out[0][row], out[1][row]
        for index in range(len(heap)):
            heap[index] = _EMPTY_KEY
        _accumulate_row(left, right, excluded, row, sums)
        _select_largest(left, right, row, by_magnitude, sums, heap)
        for rank in range(len(heap) - 1, -1, -1):
            key = heap[0]
            replace_heap_minimum(heap[: max(rank, 1)], heap[rank])
            if key != _EMPTY_KEY:
                units, reversed_column = divmod(key >> 1, len(sums))
                columns[rank], values[rank] = len(sums) - 1 - reversed_column, (1 - 2 * (key & 1)) * units * RESOLUTION
        if len(zero_order) and values[-1] <= 0:
            _accumulate_row(left, right, excluded, row, sums)
            _insert_zeros(sums, zero_order, columns, values)
            for inner in left.columns[left.offsets[row] : left.offsets[row + 1]]:
                _clear_row(right, inner, sums)
        _clear_row(excluded, row, sums)
