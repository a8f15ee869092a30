"""Selects rows by an indexing expression or by rank, and aligns pandas Series to row keys."""

import numpy as np
from bitarray import bitarray
lazy import pandas as pd

from rulemine._core.frames import is_pandas_series
from rulemine._utils.types import Array, ColumnLike, IntArray
from rulemine.errors import InputError


def resolve_selection(selection: ColumnLike, size: int, keys: ColumnLike = None) -> IntArray:
    """Return the row indices that `selection` selects: a slice, a mask, a bitarray, an index or a list of indices.

    A mask in a pandas Series is aligned to the rows' `keys`.

    >>> resolve_selection([True, False, True], 3).tolist(), resolve_selection(-1, 3).tolist()
    ([0, 2], [2])
    """
    if isinstance(selection, slice):
        return np.arange(*selection.indices(size))
    if isinstance(selection, bitarray):
        selection = np.frombuffer(selection.unpack(), bool)
    elif is_pandas_series(selection) and selection.dtype.kind == "b":
        selection = _sort_by_positional_index(selection) if keys is None else align_to_keys(keys, selection, "the mask")
    indices = np.atleast_1d(selection)
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "biu"):
        raise InputError(
            f"A selection of dtype {indices.dtype} and shape {indices.shape} is invalid.",
            "Use a mask of booleans, a slice or a list of positions.",
        )
    if indices.dtype == bool:
        if len(indices) != size:
            raise InputError(
                f"The mask has {len(indices):,} entries, but there are {size:,} rows.", "Give one per row."
            )
        return np.flatnonzero(indices)
    indices = indices.astype(np.int64)
    out_of_range = indices[(indices < -size) | (indices >= size)]
    if len(out_of_range):
        raise IndexError(f"There is no row {out_of_range[0]} among {size:,} rows.")
    return np.where(indices < 0, indices + size, indices)


def select_smallest(key: Array, k: int, ties: Array | None = None) -> IntArray:
    """Return the indices of the first `k` elements in a stable sort by `key`, and then by `ties`."""
    threshold = np.partition(key, k - 1)[k - 1] if k < len(key) else np.nan
    candidates = np.arange(len(key)) if np.isnan(threshold) else np.flatnonzero(key <= threshold)
    return candidates[np.lexsort([key[candidates]] if ties is None else [ties[candidates], key[candidates]])[:k]]


def _sort_by_positional_index(values: pd.Series) -> pd.Series:
    """Sort `values` by index if the index is a permutation of `range(len(values))`, the ids of rows without keys."""
    if values.index.dtype.kind in "iu" and np.array_equal(np.sort(values.index), np.arange(len(values))):
        return values.sort_index()
    return values


def align_to_keys(keys: ColumnLike, values: ColumnLike, subject: str) -> ColumnLike:
    """Return a pandas Series `values` in the order of the rows' `keys`, and any other `values` unchanged.

    A file's keys are strings, so 17 in the index matches "17". A default index that does not match is positional.
    """
    if keys is None or not is_pandas_series(values):
        return values
    index = values.index
    keys = keys if isinstance(keys, pd.Index) else pd.Index(np.array(keys), tupleize_cols=False)
    if index.equals(keys):
        return values
    if not index.is_unique:
        duplicate = index[index.duplicated()].tolist()[0]
        cause = f"The index of {subject} contains {duplicate!r} twice, so it cannot be matched to the ids."
        raise InputError(cause, "Give one entry per id, or use .to_numpy() to match by position.")
    indices = index.get_indexer(keys)
    is_default_index = index.name is None and index.equals(pd.RangeIndex(len(index)))
    if indices.min(initial=0) < 0 and is_default_index:
        return values
    if indices.min(initial=0) < 0 and (texts := _convert_index_to_strings(index)).is_unique:
        indices = texts.get_indexer(_convert_index_to_strings(keys))
    if indices.min(initial=0) < 0:
        cause = f"The index of {subject} lacks the id {keys[indices < 0].tolist()[0]!r}."
        raise InputError(cause, "Index it by the rows' ids, or use .to_numpy() to match by position.")
    return values.iloc[indices]


def _convert_index_to_strings(index: pd.Index) -> pd.Index:
    flat = index.to_flat_index()
    if len(flat) and isinstance(flat[0], tuple):
        return flat.map(lambda key: repr([str(part).removesuffix(".0") for part in key]))
    return flat.astype(str).str.removesuffix(".0")
