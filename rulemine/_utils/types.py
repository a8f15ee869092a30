"""Type aliases that all layers share."""

from collections.abc import Hashable
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

type FilePath = str | PathLike[str]
type Label = Hashable  # the name of an item or a column, or the key of a row

type BoolArray = NDArray[np.bool_]
type IntArray = NDArray[np.integer]  # where the width varies, as for item ids and indices
type Int32Array = NDArray[np.int32]
type Int64Array = NDArray[np.int64]
type UInt8Array = NDArray[np.uint8]
type UInt32Array = NDArray[np.uint32]
type UInt64Array = NDArray[np.uint64]
type FloatArray = NDArray[np.float64]
type ObjectArray = NDArray[np.object_]
type RecordArray = NDArray[np.record]
type Array = NDArray[Any]  # only where the dtype depends on the data
type Record = Any  # an element of a `RecordArray`, whose fields are its attributes

# Unions of the types of optional libraries, which cannot be imported here.
type FrameLike = Any  # a table of pandas, Polars, Arrow or DuckDB, or a dict of columns
type ColumnLike = Any  # a NumPy array, a pandas Series or Index, or an Arrow array
type DataLike = Any  # any valid input of `as_transactions`, or a scan
