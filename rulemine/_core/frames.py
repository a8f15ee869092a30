"""Data frame adapters: type predicates, conversions and a common table view for pandas and all Arrow sources.

Row keys stay in their original arrays until a caller needs them as Python objects.
"""

import sys
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
lazy import pandas as pd
lazy import pyarrow as pa
lazy import pyarrow.compute as pc
lazy from pandas.api.internals import create_dataframe_from_blocks
lazy from pyarrow import types

from rulemine._core.rows import compute_offsets
from rulemine._utils.arrow import wrap_in_arrow
from rulemine._utils.messages import make_missing_column_error
from rulemine._utils.types import Array, ColumnLike, FrameLike, Int64Array, IntArray, Label, ObjectArray
from rulemine.errors import InputError


def is_pandas(data: object) -> bool:
    return "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame)


def is_pandas_series(data: object) -> bool:
    return "pandas" in sys.modules and isinstance(data, pd.Series)


def is_pandas_index(data: object) -> bool:
    return "pandas" in sys.modules and isinstance(data, pd.Index)


def is_polars_series(data: object) -> bool:
    return "polars" in sys.modules and isinstance(data, sys.modules["polars"].Series)


def is_arrow_array(data: object) -> bool:
    """Return whether `data` is an Arrow array, chunked or not."""
    return "pyarrow" in sys.modules and isinstance(data, pa.Array | pa.ChunkedArray)


def is_arrow_list_type(data_type: object) -> bool:
    """Return whether `data_type` is one of Arrow's list types."""
    return "pyarrow" in sys.modules and isinstance(
        data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
    )


def is_array_like(data: object) -> bool:
    """Return whether `to_list` can convert `data`: an array or a column of NumPy, pandas, Polars or Arrow."""
    return hasattr(data, "tolist") or is_arrow_array(data) or is_polars_series(data)


def _is_lazy_polars(data: object) -> bool:
    return "polars" in sys.modules and isinstance(data, sys.modules["polars"].LazyFrame)


def _is_spark(data: object) -> bool:
    return "pyspark.sql" in sys.modules and isinstance(data, sys.modules["pyspark.sql"].DataFrame)


def is_frame(data: object) -> bool:
    """Return whether `data` is a table. A single column is not a table, even if it has Arrow's stream interface."""
    data_type = type(data)
    is_column = hasattr(data_type, "dtype") or hasattr(data_type, "num_chunks")
    has_stream = hasattr(data_type, "__arrow_c_stream__") and not is_column
    return has_stream or is_pandas(data) or _is_lazy_polars(data) or _is_spark(data)


def is_missing(value: object) -> bool:
    """Return whether `value` is None, NaN, NaT or pandas' NA."""
    if value is None:
        return True
    try:
        return not isinstance(value, np.ndarray) and bool(value != value)
    except TypeError:  # NA has no truth value
        return True


def _convert_wide_integers(data: FrameLike) -> FrameLike:
    """Cast the 128-bit integers of the Polars frame `data`, which Arrow lacks, to 64 bits if they fit, else to text."""
    polars = sys.modules["polars"]
    for column in data.select(polars.col(polars.Int128, polars.UInt128)):
        narrowed = column.cast(polars.Int64, strict=False)
        data = data.with_columns(narrowed if narrowed.null_count() == column.null_count() else column.cast(str))
    return data


def _fetch_rows(cursor: Any) -> pd.DataFrame:
    """Return the remaining rows of a DB-API `cursor` or a SQLAlchemy result. Integers beside NULL stay exact."""
    names = list(cursor.keys()) if hasattr(cursor, "keys") else [column[0] for column in cursor.description or ()]
    if not names:
        raise InputError("The database cursor has no result.", "Execute a query first.")
    return pd.DataFrame(cursor.fetchall(), columns=names, dtype=object).convert_dtypes()


class Frame:
    """A table of named columns, each a pandas Series or an Arrow array."""

    def __init__(self, data: FrameLike) -> None:
        if isinstance(data, dict):
            data = pd.DataFrame(data)
        elif hasattr(type(data), "fetchall") and not is_frame(data):
            data = _fetch_rows(data)
        if not is_frame(data):
            raise InputError(f"Expected a table, as from pandas, Polars, Arrow or DuckDB, not {type(data).__name__}.")
        self.is_pandas = is_pandas(data)
        if _is_lazy_polars(data):
            data = data.collect()
        elif _is_spark(data):
            data = data.toArrow()  # its stream interface would need Python and PyArrow on every executor
        if "polars" in sys.modules and isinstance(data, sys.modules["polars"].DataFrame):
            data = _convert_wide_integers(data)
        if not (self.is_pandas or isinstance(data, pa.Table)):
            data = pa.RecordBatchReader.from_stream(data).read_all()
        self.data = data

    def __len__(self) -> int:
        return len(self.data)

    @property
    def names(self) -> list[Any]:
        return self.data.columns.tolist() if self.is_pandas else self.data.column_names

    @property
    def row_ids(self) -> pd.Index | None:
        return self.data.index if self.is_pandas else None

    @cached_property
    def numeric_mask(self) -> list[bool]:
        """For each column, whether its type is numeric or boolean."""
        if self.is_pandas:
            return [data_type.kind in "biuf" for data_type in self.data.dtypes.tolist()]
        return list(map(_is_arrow_numeric_type, self.data.schema.types))

    def list_columns(self) -> list[ColumnLike]:
        return [column for _, column in self.data.items()] if self.is_pandas else self.data.columns

    def get_column_by_index(self, index: int) -> ColumnLike:
        return self.data.iloc[:, index] if self.is_pandas else self.data.column(index)

    def get_column(self, name: Label, option: str) -> ColumnLike:
        names = self.names
        if name not in names:
            raise make_missing_column_error(option, name, names)
        if names.count(name) > 1:
            raise InputError(f"{option}: two columns are named {name!r}.", "Rename one.")
        return self.data[name]

    def get_index_levels(self) -> dict[Any, pd.Series]:
        """Return the named levels of a pandas index as additional columns."""
        names = [name for name in self.data.index.names if name is not None] if self.is_pandas else []
        return {name: self.data.index.get_level_values(name).to_series() for name in names if name not in self.names}

    def select_columns(self, indices: list[int]) -> Frame:
        if indices == list(range(self.data.shape[1])):
            return self
        return Frame(self.data.iloc[:, indices] if self.is_pandas else self.data.select(indices))

    def take_rows(self, indices: IntArray) -> Frame:
        if self.is_pandas:
            return Frame(self.data.take(indices))
        return Frame(pa.table([take_keys(column, indices) for column in self.data.columns], self.names))

    def split_columns(self, names: list[Label], option: str) -> tuple[Frame, FrameLike]:
        """Return a frame of the other columns, and the data of the columns `names`, which `option` selects."""
        for name in names:
            self.get_column(name, option)
        other_indices = [index for index, name in enumerate(self.names) if name not in names]
        return self.select_columns(other_indices), self.select_columns(list(map(self.names.index, names))).data

    def split_weights(self, weights: ColumnLike) -> tuple[Frame, ColumnLike]:
        """Return the other columns and the column named `weights`, or `(self, weights)` if `weights` is not a `str`."""
        if not isinstance(weights, str):
            return self, weights
        values = to_numpy(self.get_column(weights, "weights"))
        return self.select_columns([index for index, name in enumerate(self.names) if name != weights]), values


def _get_arrow_type(column: ColumnLike) -> pa.DataType | None:
    """Return the Arrow type of `column` if it is an Arrow array or an Arrow-backed pandas Series, or else None."""
    return column.type if is_arrow_array(column) else getattr(getattr(column, "dtype", None), "pyarrow_dtype", None)


def _is_arrow_numeric_type(data_type: pa.DataType) -> bool:
    return (
        types.is_integer(data_type)
        or types.is_floating(data_type)
        or types.is_decimal(data_type)
        or types.is_boolean(data_type)
    )


def is_arrow_list(column: ColumnLike) -> bool:
    return is_arrow_list_type(_get_arrow_type(column))


def extract_arrow_lists(column: ColumnLike) -> pa.Array | pa.ChunkedArray | None:
    """Return `column` as an Arrow list array if it is stored as lists without nulls or nesting, or else None."""
    if not (is_arrow_list(column) or _is_polars_list(column)):
        return None
    lists = pa.chunked_array(column) if _is_polars_list(column) else to_arrow_column(column)
    return None if lists.null_count or pa.types.is_nested(lists.type.value_type) else lists


def to_arrow_column(column: ColumnLike) -> pa.Array | pa.ChunkedArray:
    """Return the Arrow array that backs a pandas Series, or `column` itself if it is an Arrow array."""
    return column.array.__arrow_array__() if is_pandas_series(column) else column


def _is_polars_list(column: ColumnLike) -> bool:
    return is_polars_series(column) and column.dtype in (sys.modules["polars"].List, sys.modules["polars"].Array)


def list_chunks(array: pa.Array | pa.ChunkedArray) -> list[pa.Array]:
    return array.chunks if isinstance(array, pa.ChunkedArray) else [array]


def flatten_lists(lists: pa.Array | pa.ChunkedArray) -> tuple[Int64Array, pa.Array | pa.ChunkedArray]:
    """Return the offsets and the concatenated values of the Arrow array `lists`. A null counts as an empty list."""
    lengths = pc.list_value_length(lists)
    lengths = lengths.fill_null(0) if lengths.null_count else lengths
    parts = [np.from_dlpack(chunk) for chunk in list_chunks(lengths) if len(chunk)]
    return compute_offsets(np.concatenate([np.empty(0, np.int64), *parts])), pc.list_flatten(lists)


def is_categorical(column: ColumnLike) -> bool:
    """Return whether the type of `column` marks it as categorical, regardless of its values."""
    if is_arrow_array(column):
        return types.is_dictionary(column.type) or column.type == "bool"
    return is_pandas_series(column) and (column.dtype.name == "category" or column.dtype.kind in "bmM")


def extract_stored_numbers(column: ColumnLike) -> Array | None:
    """Return a numeric or boolean `column` as an array with NaN for missing values, or None for any other type."""
    if is_arrow_array(column):
        if not _is_arrow_numeric_type(column.type):
            return None
        if column.null_count or types.is_decimal(column.type):
            column = column.cast("float64", safe=False).fill_null(np.nan)
        is_boolean = column.type == "bool"
        column = column.cast("uint8") if is_boolean else column
        combined = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        numbers = np.from_dlpack(combined) if len(combined) else np.empty(0, np.uint8)  # np.asarray would import pandas
        return numbers.view(bool) if is_boolean else numbers
    if not hasattr(column, "dtype") or column.dtype.kind not in "biuf":
        return None
    if isinstance(column.dtype, np.dtype):
        return np.asarray(column)
    return column.to_numpy(np.float64, na_value=np.nan) if column.hasnans else column.to_numpy(_get_numpy_dtype(column))


def _get_numpy_dtype(column: ColumnLike) -> type:
    return {"b": bool, "i": np.int64, "u": np.uint64, "f": np.float64}[column.dtype.kind]


def to_numpy(column: ColumnLike) -> Array:
    """Convert `column` to NumPy. A dictionary column is decoded first, or Arrow would convert nulls to values."""
    if is_arrow_array(column) and types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    return np.asarray(column)


def has_nanoseconds(values: object) -> bool:
    """Return whether `values` is an array of nanosecond times, which NumPy's `tolist` would turn into integers."""
    return isinstance(values, np.ndarray) and values.dtype.kind in "mM" and "[ns]" in values.dtype.str


def to_list(values: ColumnLike) -> list[Any]:
    if has_nanoseconds(values):
        return list(values)
    if is_polars_series(values):
        return values.to_list()
    return values.to_pylist() if is_arrow_array(values) else values.tolist()


@dataclass(frozen=True, eq=False)
class CompositeKeys:
    """Row keys that consist of several columns. They convert to an array of tuples."""

    columns: list[ColumnLike]

    def __len__(self) -> int:
        return len(self.columns[0])

    def tolist(self) -> list[tuple[Any, ...]]:
        return list(zip(*map(to_list, self.columns), strict=True))

    def __array__(self, dtype: object = None, copy: object = None) -> ObjectArray:
        return np.fromiter(self.tolist(), object, len(self))


def _replace_view_types(data_type: pa.DataType) -> pa.DataType:
    """Return `data_type` without the view types of Polars' text and bytes, for which Arrow cannot select rows."""
    if types.is_large_list(data_type) or types.is_fixed_size_list(data_type):
        value_type = _replace_view_types(data_type.value_type)
        return data_type if value_type == data_type.value_type else pa.large_list(value_type)
    if types.is_struct(data_type):
        return pa.struct([field.with_type(_replace_view_types(field.type)) for field in data_type])
    if types.is_string_view(data_type):
        return pa.large_string()
    return pa.large_binary() if types.is_binary_view(data_type) else data_type


def take_keys(keys: ColumnLike, indices: IntArray) -> ColumnLike:
    if isinstance(keys, CompositeKeys):
        return CompositeKeys([take_keys(column, indices) for column in keys.columns])
    if not is_arrow_array(keys):
        return keys.take(indices)
    data_type = _replace_view_types(keys.type)
    return (keys if data_type == keys.type else keys.cast(data_type)).take(wrap_in_arrow(indices))


@lru_cache(maxsize=32)
def _build_column_index(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(names)


def build_frame(columns: dict[str, Any]) -> pd.DataFrame:
    """Return a frame that owns the NumPy or pandas arrays in `columns`, without the cost of inferring their types."""
    blocks = []
    for index, values in enumerate(columns.values()):
        is_numpy = type(values) in (np.ndarray, pd.arrays.NumpyExtensionArray)
        blocks.append((np.asarray(values)[None] if is_numpy else values, np.array([index])))
    row_index = pd.RangeIndex(len(values))
    return create_dataframe_from_blocks(blocks, row_index, _build_column_index(tuple(columns)).view())
