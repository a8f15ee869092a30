"""Builds rows from binary matrices: NumPy, SciPy, pandas, Polars, Arrow and bitarrays."""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np
from bitarray import bitarray
lazy import pandas as pd
lazy from scipy.sparse import sparray, spmatrix

from rulemine._core.frames import Frame, is_missing, to_numpy
from rulemine._core.labels import Labels, to_python_scalar
from rulemine._core.rows import PackedRows, Rows, SparseRows, count_words
from rulemine._utils import checks
from rulemine._utils.messages import format_option
from rulemine._utils.types import Array, BoolArray, DataLike, FloatArray, Label
from rulemine.errors import CellError, InputError


def is_scipy_sparse(data: object) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(data)


@dataclass(frozen=True)
class Binarizer:
    """Converts matrix cells to booleans. `quantities` and `missing` control how values other than 0 and 1 are read."""

    quantities: str | None = None
    missing: str | None = None

    def __post_init__(self) -> None:
        if self.quantities is not None:
            checks.check_choice("quantities", self.quantities, ["presence"])
        if self.missing is not None:
            checks.check_choice("missing", self.missing, ["absent"])

    def binarize_cells(self, cells: Array, format_cell_location: Callable[..., str]) -> BoolArray:
        """Return `cells` as booleans. `format_cell_location(*index)` locates an invalid cell for the error message."""
        if cells.dtype == bool:
            return cells
        numbers = cells if cells.dtype.kind in "iuf" else _convert_cells_to_floats(cells)
        is_present = numbers > 0 if self.quantities else numbers == 1
        if np.count_nonzero(is_present) == np.count_nonzero(numbers != 0):
            return is_present
        is_invalid = ~is_present & (numbers != 0)
        if self.missing:
            is_invalid &= ~np.isnan(numbers)
        if is_invalid.any():
            index = np.unravel_index(is_invalid.argmax(), is_invalid.shape)
            raise _make_cell_error(format_cell_location(*index), to_python_scalar(cells[index]))
        return is_present


def _convert_cells_to_floats(cells: Array) -> FloatArray:
    """Convert `cells` of any dtype to floats: NaN for a missing value, and −1 for a non-numeric one."""

    def convert_cell(cell: object) -> float:
        return float(cell) if isinstance(cell, Real | np.bool_) else np.nan if is_missing(cell) else -1.0

    return np.fromiter(map(convert_cell, cells.flat), np.float64, cells.size).reshape(cells.shape)


def _make_cell_error(location: str, value: object) -> CellError:
    if is_missing(value):
        remedy = f"Fill it, or pass {format_option('missing', 'absent')} to count such cells as 0."
        return CellError(f"{location} is missing (NaN).", remedy, option="missing")
    if isinstance(value, int | float) and value > 0:
        remedy = f"Pass {format_option('quantities', 'presence')} to count any amount above 0 as 1."
        return CellError(f"{location} contains {value:g}, not 0 or 1.", remedy, option="quantities")
    remedy = "Drop the column if it is not an item; for labels use Transactions.from_baskets, from_long or from_table."
    return CellError(f"{location} contains {value!r}, not 0 or 1.", remedy)


def _format_cell_location(labels: Labels, row: int | np.integer, column: int) -> str:
    return f"Column {labels.values[column]!r}, row {row},"


def _check_two_dimensions(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise InputError(f"A matrix must have 2 dimensions, but this one has the shape {shape}.")


def build_rows_from_array(data: DataLike, items: Iterable[Label] | None, binarizer: Binarizer) -> tuple[Rows, Labels]:
    try:
        cells = np.where(data.mask, np.nan, data) if np.ma.is_masked(data) else np.asarray(data)
    except ValueError as error:
        raise InputError("The rows of a matrix must be equally long.", "Use from_baskets for baskets.") from error
    _check_two_dimensions(cells.shape)
    labels = Labels.from_values(items, cells.shape[1])
    is_present = binarizer.binarize_cells(cells, lambda row, column: _format_cell_location(labels, row, column))
    return PackedRows.from_booleans(is_present), labels


def _copy_validated_matrix(matrix: sparray | spmatrix) -> sparray | spmatrix:
    """Return a validated copy of `matrix`. SciPy's conversions write out of bounds if an index is invalid."""
    try:
        copy = matrix.copy()  # a COO matrix is validated here
        if hasattr(copy, "check_format"):
            copy.check_format(full_check=True)
    except ValueError as error:
        raise InputError(f"The sparse matrix is invalid: {error}.") from error
    return copy


def build_rows_from_sparse(
    data: sparray | spmatrix, items: Iterable[Label] | None, binarizer: Binarizer
) -> tuple[Rows, Labels]:
    _check_two_dimensions(data.shape)
    is_consistent_csr = (
        data.format == "csr" and len(data.indptr) == data.shape[0] + 1 and len(data.data) == len(data.indices)
    )
    matrix = data if is_consistent_csr else _copy_validated_matrix(data).tocsr()
    labels = Labels.from_values(items, matrix.shape[1])
    rows = SparseRows.from_offsets(matrix.indptr, matrix.indices, len(labels))
    if len(rows.items) < matrix.nnz:  # SciPy interprets duplicate entries as their sum
        matrix = _copy_validated_matrix(matrix)
        matrix.sum_duplicates()

    def format_entry_location(entry_index: int) -> str:
        row = np.searchsorted(matrix.indptr, entry_index, "right") - 1
        return _format_cell_location(labels, row, matrix.indices[entry_index])

    is_present = binarizer.binarize_cells(matrix.data, format_entry_location)
    if not is_present.all():
        rows = SparseRows.from_offsets(matrix.indptr, np.where(is_present, matrix.indices, -1), len(labels))
    return rows, labels


def build_rows_from_frame(frame: Frame, items: Iterable[Label] | None, binarizer: Binarizer) -> tuple[Rows, Labels]:
    labels = Labels.from_values(frame.names if items is None else items, len(frame.names))
    if frame.is_pandas:
        dtypes = set(frame.data.dtypes.tolist())
        if len(dtypes) == 1 and isinstance(next(iter(dtypes)), np.dtype):
            return build_rows_from_array(frame.data.to_numpy(), labels.values, binarizer)
        if dtypes and all(map(_is_zero_filled_sparse_dtype, dtypes)):
            return _build_rows_from_sparse_columns(frame, labels, binarizer), labels
    columns = (
        binarizer.binarize_cells(to_numpy(column), lambda row, item=item: _format_cell_location(labels, row, item))
        for item, column in enumerate(frame.list_columns())
    )
    return build_rows_from_columns(columns, len(labels), len(frame)), labels


def build_rows_from_columns(columns: Iterable[BoolArray], n_items: int, n_rows: int) -> PackedRows:
    """Pack `columns`, which are `n_items` boolean arrays of length `n_rows`, into one bitset per row."""
    words = np.zeros((n_items, count_words(n_rows)), np.uint64)
    for item, is_present in enumerate(columns):
        words.view(np.uint8)[item, : (n_rows + 7) // 8] = np.packbits(is_present, bitorder="little")
    return PackedRows(words, n_rows).transpose()


def _is_zero_filled_sparse_dtype(dtype: object) -> bool:
    return isinstance(dtype, pd.SparseDtype) and not is_missing(dtype.fill_value) and dtype.fill_value == 0


def _build_rows_from_sparse_columns(frame: Frame, labels: Labels, binarizer: Binarizer) -> Rows:
    rows_by_item = []
    for item, column in enumerate(frame.list_columns()):
        row_indices = column.array.sp_index.indices
        is_present = binarizer.binarize_cells(
            column.array.sp_values,
            lambda entry_index, item=item, rows=row_indices: _format_cell_location(labels, rows[entry_index], item),
        )
        rows_by_item.append(row_indices[is_present])
    items = np.repeat(np.arange(len(labels)), [len(rows) for rows in rows_by_item])
    return SparseRows.from_pairs(np.concatenate(rows_by_item), items, len(frame), len(labels))


def build_rows_from_bitarrays(bitsets: Sequence[bitarray]) -> PackedRows:
    bit_count = len(bitsets[0]) if bitsets and isinstance(bitsets[0], bitarray) else 0
    for index, bits in enumerate(bitsets):
        if not isinstance(bits, bitarray):
            raise InputError(f"Bitset {index} is a {type(bits).__name__}, not a bitarray.")
        if len(bits) != bit_count:
            raise InputError(f"Bitset {index} has {len(bits)} bits, but the first has {bit_count}.")
    word_count = count_words(bit_count)
    data = bytearray().join(bitarray(bits, endian="little").tobytes().ljust(word_count * 8, b"\0") for bits in bitsets)
    return PackedRows(np.frombuffer(data, np.uint64).reshape(len(bitsets), word_count), bit_count)
