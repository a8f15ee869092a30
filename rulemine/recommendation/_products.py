"""The largest entries in each row of a sparse product. They select neighbours, weights and recommendations alike."""

from typing import NamedTuple

import numpy as np
lazy from scipy import sparse

from rulemine._utils.parallel import map_tasks, open_progress_bar, split_range
from rulemine._utils.types import FloatArray, Int32Array, IntArray
from rulemine.recommendation._kernels import CsrArrays, multiply_rows

_ROWS_PER_TASK = 512
NO_COLUMN = -1


class TopEntries(NamedTuple):
    """The largest entries of each row, in descending order. Rows are padded with `NO_COLUMN` and the value 0."""

    columns: Int32Array
    values: FloatArray

    def list_entries(self) -> tuple[IntArray, IntArray, Int32Array, FloatArray]:
        """Return the row, the rank, the column and the value of each entry."""
        is_entry = self.columns != NO_COLUMN
        return *np.nonzero(is_entry), self.columns[is_entry], self.values[is_entry]

    def to_matrix(self, column_count: int | None = None) -> sparse.csr_array:
        """Return the entries as a matrix, which is square unless `column_count` is set."""
        rows, _, columns, values = self.list_entries()
        size = len(self.columns)
        return sparse.csr_array(
            (values, columns, np.searchsorted(rows, np.arange(size + 1))), (size, column_count or size)
        )


def get_csr_arrays(matrix: sparse.csr_array) -> CsrArrays:
    columns = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
    return CsrArrays(matrix.indptr.astype(np.int64, copy=False), columns, matrix.data)


def multiply_top_k(
    left: sparse.csr_array,
    right: sparse.csr_array,
    k: int,
    excluded: sparse.csr_array,
    *,
    by_magnitude: bool = False,
    zero_order: IntArray | None = None,
) -> TopEntries:
    """Return the `k` largest entries in each row of `left @ right`, except those that are stored in `excluded`.

    Values are rounded to `RESOLUTION`, and ties go to the lower column. With `by_magnitude`, absolute values are
    compared. Zeros are omitted, unless `zero_order` lists the columns in the order in which their zeros rank.
    """
    row_count, column_count = left.shape[0], right.shape[1]
    shape = row_count, max(1, min(k, column_count))
    entries = TopEntries(np.full(shape, NO_COLUMN, np.int32), np.zeros(shape))
    matrices = get_csr_arrays(left), get_csr_arrays(right), get_csr_arrays(excluded)
    zero_columns = np.asarray(() if zero_order is None else zero_order, np.int32)

    def multiply_span(span: tuple[int, int]) -> None:
        scratch = np.zeros(column_count), np.empty(shape[1], np.int64)
        multiply_rows(matrices, span, by_magnitude, zero_columns, scratch, (entries.columns, entries.values))
        progress_bar.advance(span[1] - span[0])

    with open_progress_bar("Ranking items", row_count) as progress_bar:
        map_tasks(multiply_span, split_range(row_count, _ROWS_PER_TASK))
    return entries


def build_basket_matrix(offsets: IntArray, items: IntArray, item_count: int) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(items)), items.astype(np.int32), offsets), (len(offsets) - 1, item_count))
