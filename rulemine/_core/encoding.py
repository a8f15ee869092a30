"""Dictionary encoding: converts columns and baskets to integer codes into their distinct values."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
lazy import pandas as pd
lazy import pyarrow as pa

from rulemine._core.frames import (
    extract_arrow_lists,
    extract_stored_numbers,
    flatten_lists,
    has_nanoseconds,
    is_arrow_array,
    is_missing,
    list_chunks,
    take_keys,
    to_list,
)
from rulemine._core.kernels import texts as text_kernels
from rulemine._core.kernels.objects import (
    CACHE_ENTRY,
    PENDING_ENTRY,
    EncoderState,
    encode_items,
    have_one_type,
    write_offsets,
)
from rulemine._core.kernels.rows import renumber_codes
from rulemine._core.labels import Labels, argsort_labels, to_python_scalar
from rulemine._core.rows import SparseRows, check_size, translate_codes
from rulemine._jit.cpython import view_as_addresses
from rulemine._utils.arrow import build_arrow_strings, wrap_in_arrow
from rulemine._utils.memory import allocate_array
from rulemine._utils.parallel import get_thread_count, map_tasks, split_range
from rulemine._utils.types import Array, ColumnLike, Int32Array, Int64Array, IntArray, RecordArray
from rulemine.errors import InputError

_MIN_LENGTH_FOR_TYPE_KERNEL = 10_000  # a shorter list is not worth compiling it
_CHUNK_SIZE = 2**16
_SAMPLE_SIZE = 2**13
_MAX_CACHE_SIZE = 2**16
_MAX_PENDING_ITEMS = 128


def _has_arrow_storage(column: ColumnLike) -> bool:
    return getattr(getattr(column, "dtype", None), "storage", None) == "pyarrow"


def factorize(column: ColumnLike) -> tuple[Int32Array, ColumnLike]:
    """Return a code per element of `column` (−1 if missing), and the distinct values in order of first occurrence."""
    if len(column) > _CHUNK_SIZE and (result := _factorize_consecutive_integers(column)):
        return result
    if len(column) > _CHUNK_SIZE and _has_arrow_storage(column):
        column = pa.array(column.array)  # given the Series itself, Arrow would treat its elements as chunks
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        try:
            return column.factorize()
        except TypeError as error:
            raise InputError(f"Each cell must contain one label ({error}).") from error
    if isinstance(column.type, pa.BaseExtensionType):
        return _factorize_extension_column(pa.chunked_array([column]) if isinstance(column, pa.Array) else column)
    if pa.types.is_null(column.type):
        return np.full(len(column), -1, np.int32), pa.array([], pa.string())
    if pa.types.is_nested(column.type):
        raise InputError(f"Each cell must contain one label, not {column.type}.")
    if pa.types.is_dictionary(column.type):
        return _factorize_dictionary_column(pa.chunked_array([column]) if isinstance(column, pa.Array) else column)
    if pa.types.is_floating(column.type):
        column = pa.array(np.asarray(column) + 0.0, from_pandas=True)  # the addition turns −0 into 0
    has_few_values = (
        len(column) > 4 * _CHUNK_SIZE and len(_factorize_plain_column(column[:_SAMPLE_SIZE])[1]) < _SAMPLE_SIZE * 3 // 4
    )
    return _factorize_column_in_parallel(column) if has_few_values else _factorize_plain_column(column)


def _factorize_consecutive_integers(column: ColumnLike) -> tuple[Int32Array, ColumnLike] | None:
    """Factorize `column` by a table lookup instead of hashing. Return None unless it has integers in a narrow range."""
    is_arrow = is_arrow_array(column)
    if not (column.type == pa.int64() and not column.null_count if is_arrow else column.dtype == np.int64):
        return None
    numbers = extract_stored_numbers(column)
    assert numbers is not None
    low, high = int(numbers.min()), int(numbers.max())
    if high - low >= len(numbers):
        return None
    codes = np.subtract(numbers, low, out=np.empty(len(numbers), np.int32), casting="unsafe")
    codes, values = renumber_by_first_occurrence(codes, low + np.arange(high - low + 1))
    return codes, wrap_in_arrow(values) if is_arrow else pd.Index(values)


def _factorize_column_in_parallel(column: pa.Array | pa.ChunkedArray) -> tuple[Int32Array, pa.Array]:
    spans = split_range(len(column), len(column) // get_thread_count() + 1)
    results = map_tasks(lambda span: _factorize_plain_column(column[slice(*span)]), spans)
    merged, values = _factorize_plain_column(pa.chunked_array([dictionary for _, dictionary in results]))
    tables = np.split(merged, np.cumsum([len(dictionary) for _, dictionary in results]))
    codes = np.empty(len(column), np.int32)
    map_tasks(
        lambda index: translate_codes(results[index][0], np.append(tables[index], -1), out=codes[slice(*spans[index])]),
        range(len(spans)),
    )
    return codes, values


def _factorize_plain_column(column: pa.Array | pa.ChunkedArray) -> tuple[Int32Array, pa.Array]:
    if pa.types.is_string_view(column.type):
        column = column.cast(pa.large_string())
    if len(column) > _CHUNK_SIZE and (result := _factorize_short_strings(column)):
        return result
    if not len(column):
        return np.empty(0, np.int32), pa.array([], column.type)
    encoded = column.dictionary_encode()
    if isinstance(encoded, pa.ChunkedArray):
        encoded = encoded.combine_chunks()
    return _extract_codes(encoded), encoded.dictionary


def _factorize_extension_column(column: pa.ChunkedArray) -> tuple[Int32Array, pa.Array]:
    """Factorize the extension-typed `column` by its storage values. UUIDs become their canonical strings."""
    codes, values = factorize(pa.chunked_array([chunk.storage for chunk in column.chunks], column.type.storage_type))
    if column.type.extension_name == "arrow.uuid":
        values = build_arrow_strings(str(UUID(bytes=value)) for value in values.to_pylist())
    return codes, values


def _factorize_short_strings(column: pa.Array | pa.ChunkedArray) -> tuple[Int32Array, pa.Array] | None:
    """Factorize `column` with `encode_strings`. Return None for nulls, non-strings or a string above `MAX_BYTES`."""
    if column.null_count or not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return None
    chunks = [
        chunk.slice(start, _CHUNK_SIZE) for chunk in list_chunks(column) for start in range(0, len(chunk), _CHUNK_SIZE)
    ]
    codes = np.empty(len(column), np.int32)
    first_indices = np.empty(_CHUNK_SIZE, np.int64)
    slots: RecordArray = np.zeros(2 * _CHUNK_SIZE, text_kernels.SLOT)
    values = []
    row = 0
    code_count = 0
    keys = np.empty(text_kernels.BATCH_SIZE, text_kernels.SLOT)
    for chunk in chunks:
        _, offset_buffer, data_buffer = chunk.buffers()
        offset_dtype = np.int32 if pa.types.is_string(column.type) else np.int64
        offsets = np.frombuffer(offset_buffer, offset_dtype)[chunk.offset : chunk.offset + len(chunk) + 1].astype(
            np.int64
        )
        data = np.frombuffer(data_buffer or b"", np.uint8)
        data.flags.writeable = False
        with np.errstate(over="ignore"):  # the hash wraps around, which NumPy reports if the JIT is disabled
            if 4 * (code_count + len(chunk)) > 3 * len(slots):
                text_kernels.rehash_slots(slots, slots := np.zeros(4 * len(slots), text_kernels.SLOT))
            new_code_count = text_kernels.encode_strings(
                offsets, data, slots, code_count, keys, codes[row : row + len(chunk)], first_indices
            )
        if new_code_count == text_kernels.TOO_LONG:
            return None
        values.append(chunk.take(wrap_in_arrow(first_indices[: new_code_count - code_count])))
        row = row + len(chunk)
        code_count = new_code_count
    return codes, pa.concat_arrays(values)


def _extract_codes(encoded: pa.DictionaryArray) -> Array:
    indices = encoded.indices.cast("int32")
    return np.from_dlpack(indices.fill_null(-1) if indices.null_count else indices)


def _factorize_dictionary_column(column: pa.ChunkedArray) -> tuple[Int32Array, pa.Array]:
    """Factorize a dictionary `column`. Each chunk has its own dictionary, which may have unused or null values."""
    entries, values = factorize(pa.chunked_array([chunk.dictionary for chunk in column.chunks], column.type.value_type))
    codes = np.empty(len(column), np.int32)
    row = 0
    dictionary_offset = 0
    for chunk in column.chunks:
        chunk_codes = np.append(entries[dictionary_offset : dictionary_offset + len(chunk.dictionary)], np.int32(-1))
        chunk_codes.take(_extract_codes(chunk), out=codes[row : row + len(chunk)], mode="wrap")
        row = row + len(chunk)
        dictionary_offset = dictionary_offset + len(chunk.dictionary)
    return renumber_by_first_occurrence(codes, values)


def renumber_by_first_occurrence(codes: Int32Array, values: ColumnLike) -> tuple[Int32Array, ColumnLike]:
    """Renumber `codes` in place in order of first occurrence, and drop the `values` that no code refers to."""
    old_codes = np.empty(len(values), np.int32)
    code_count = renumber_codes(codes, np.full(len(values), -1, np.int32), old_codes)
    return codes, take_keys(values, old_codes[:code_count])


class EncodedBaskets(NamedTuple):
    """Baskets as a ragged array of codes."""

    offsets: Int64Array  # the start index of each basket in `codes`
    codes: IntArray  # per item occurrence; −1 if the label is missing
    values: list[Any]  # the label of each code


def sort_labels(codes: IntArray, labels: Sequence[Any]) -> tuple[IntArray, Labels]:
    """Renumber `codes` in the sort order of `labels`. A missing label, like the code −1, becomes −1."""
    if set(map(type, labels)) <= {str, int}:
        order = argsort_labels(labels)
    else:
        labels = [to_python_scalar(label) for label in labels]
        valid_indices = [index for index, label in enumerate(labels) if not is_missing(label)]
        order = [valid_indices[index] for index in argsort_labels([labels[index] for index in valid_indices])]
    ids = np.full(len(labels) + 1, -1, np.int32)
    ids[order] = np.arange(len(order))
    return translate_codes(codes, ids), Labels([labels[index] for index in order])


def collect_types(objects: list[Any]) -> set[type]:
    is_long = len(objects) > _MIN_LENGTH_FOR_TYPE_KERNEL
    return {type(objects[0])} if is_long and have_one_type(id(objects)) else set(map(type, objects))


def _validate_baskets(baskets: ColumnLike) -> tuple[list[Any], set[type]]:
    """Return `baskets` as a list of collections, and the set of their types."""
    if isinstance(baskets, str | bytes) or not isinstance(baskets, Iterable):
        raise InputError(f"Expected baskets, such as [['milk', 'bread'], ['tea']], not {type(baskets).__name__}.")
    if hasattr(baskets, "to_pylist") or hasattr(baskets, "tolist"):  # these also match Arrow's tables and scalars
        baskets = to_list(baskets)
    collections = (
        baskets if type(baskets) is list else list(baskets.values() if isinstance(baskets, Mapping) else baskets)
    )
    basket_types = collect_types(collections)
    if basket_types <= {list, tuple, set, frozenset} or basket_types == {np.ndarray}:
        return collections, basket_types
    collections = collections.copy()
    for row, basket in enumerate(collections):
        if isinstance(basket, str | bytes) or not isinstance(basket, Iterable):
            raise InputError(f"Basket {row} is {basket!r}, not a collection of items.", "Write it as a list.")
        if isinstance(basket, Mapping):
            raise InputError(f"Basket {row} is a mapping.", "Pass a list of its items.")
        collections[row] = to_list(basket) if hasattr(basket, "tolist") else list(basket)
    return collections, {list}


def convert_baskets_to_list(baskets: object) -> list[Any]:
    return _validate_baskets(baskets)[0]


def _iterate_baskets_as_lists(collections: list[Any], basket_types: set[type]) -> Iterator[list[Any]]:
    if basket_types != {np.ndarray}:
        return iter(collections) if basket_types == {list} else map(list, collections)
    first_nonempty = next((collection for collection in collections if collection.size), None)
    return map(to_list, collections) if has_nanoseconds(first_nonempty) else map(np.ndarray.tolist, collections)


def encode_collections(collections: list[Any], basket_types: set[type] | None = None) -> EncodedBaskets:
    """Encode the items of `collections`. Pass their `basket_types` if those are already computed."""
    basket_types = basket_types or collect_types(collections)
    offsets = np.empty(len(collections) + 1, np.int64)
    write_offsets(id(collections), offsets)
    check_size(int(offsets[-1]), "item occurrences")
    lists = _iterate_baskets_as_lists(collections, basket_types)
    codes = allocate_array(offsets[-1], np.int32)
    values: dict[Any, int] = defaultdict(count().__next__)
    by_address, by_hash = np.zeros((2, min(1 << (len(codes) // 8).bit_length(), _MAX_CACHE_SIZE)), CACHE_ENTRY)
    pending_items = view_as_addresses(np.empty(_MAX_PENDING_ITEMS, object))
    pending_entries = np.empty(_MAX_PENDING_ITEMS, PENDING_ENTRY)
    state = EncoderState(
        id(values), id(str), by_address, by_hash, pending_items, pending_entries, view_as_addresses(np.empty(1, object))
    )
    encode_items(id(lists), offsets, state, codes)
    return EncodedBaskets(offsets, codes, list(values))


def _encode_python_baskets(baskets: object) -> EncodedBaskets:
    collections, basket_types = _validate_baskets(baskets)
    try:
        return encode_collections(collections, basket_types)
    except TypeError as error:
        invalid_rows = (row for row, basket in enumerate(collections) if not _contains_only_labels(basket))
        raise InputError(
            f"Basket {next(invalid_rows, '')} contains a value that is not a valid label ({error})."
        ) from error


def _contains_only_labels(basket: Iterable[object]) -> bool:
    return getattr(basket, "ndim", 1) == 1 and all(isinstance(item, Hashable) for item in basket)


def _encode_arrow_baskets(lists: pa.Array | pa.ChunkedArray) -> EncodedBaskets:
    offsets, items = flatten_lists(lists)
    codes, values = factorize(items)
    return EncodedBaskets(offsets, codes, to_list(values))


def encode_baskets(baskets: object) -> EncodedBaskets:
    lists = extract_arrow_lists(baskets)
    return _encode_python_baskets(baskets) if lists is None else _encode_arrow_baskets(lists)


def build_basket_rows(baskets: EncodedBaskets) -> tuple[SparseRows, Labels]:
    ids, labels = sort_labels(baskets.codes, baskets.values)
    return SparseRows.from_offsets(baskets.offsets, ids, len(labels)), labels
