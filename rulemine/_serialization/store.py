"""Reads and writes saved objects: Parquet files with a format version and a checksum (see docs/files.md)."""

import datetime
import json
import os
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from rulemine._serialization.files import write_atomically
from rulemine._utils.arrow import wrap_in_arrow
from rulemine._utils.parallel import stream_tasks
from rulemine._utils.types import Array, FilePath, IntArray
from rulemine.errors import InputError

VERSION = 3
_ROWS_PER_BATCH = 2**20  # Ctrl-C is handled between batches
_KEY, _CHECKSUM = b"rulemine", b"rulemine checksum"

type Column = Array | tuple[IntArray, Array]  # numbers, or the offsets and values of lists of numbers
type JsonValue = Any  # a result of `json.loads`; its structure depends on the key


class Saveable(ABC):
    """The base class of the objects that `rulemine.load` can restore."""

    @abstractmethod
    def save(self, path: FilePath) -> None: ...


@dataclass(frozen=True)
class SavedObject:
    kind: str
    metadata: dict[str, Any]
    columns: dict[str, Any]
    version: int = VERSION


class Batch(NamedTuple):
    """A batch of a file's rows. The `readable` Arrow columns are for other programs, and are not read back."""

    columns: dict[str, Column]
    readable: dict[str, Any]


def _compute_version_1_checksum(header: bytes, columns: dict[str, Column]) -> bytes:
    crc = zlib.crc32(header)
    for _, column in sorted(columns.items()):
        for part in (column[0].astype(np.int64), column[1]) if isinstance(column, tuple) else (column,):
            crc = zlib.crc32(np.ascontiguousarray(part).data, crc)
    return b"%08x" % crc


class _Checksum:
    """A CRC of the header and of each column's CRC, which is independent of how rows are split into batches."""

    def __init__(self) -> None:
        self._checksums: dict[tuple[str, int], int] = {}

    def add_columns(self, columns: dict[str, Column]) -> None:
        for name, column in columns.items():
            parts = (np.diff(column[0]).astype(np.int64), column[1]) if isinstance(column, tuple) else (column,)
            for index, part in enumerate(parts):
                self._checksums[name, index] = zlib.crc32(
                    np.ascontiguousarray(part).data, self._checksums.get((name, index), 0)
                )

    def compute_digest(self, header: bytes) -> bytes:
        return b"%08x" % zlib.crc32(header + b"".join(b"%08x" % crc for _, crc in sorted(self._checksums.items())))


def _compute_checksum(header: bytes, columns: dict[str, Column], version: int) -> bytes:
    if version == 1:
        return _compute_version_1_checksum(header, columns)
    checksum = _Checksum()
    checksum.add_columns(columns)
    return checksum.compute_digest(header)


def _encode_binary_lists(offsets: IntArray, values: Array) -> pa.Array:
    """Encode each list in `values`, delimited by `offsets`, as one binary value.

    Parquet writes and reads binary values several times faster than lists.
    """
    buffers = [offsets.astype(np.int64) * values.itemsize, np.ascontiguousarray(values)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, [None, *map(pa.py_buffer, buffers)])


def _build_arrow_table(batch: Batch) -> pa.Table:
    arrays = dict(batch.readable)
    for name, column in batch.columns.items():
        arrays[f"_{name}"] = _encode_binary_lists(*column) if isinstance(column, tuple) else wrap_in_arrow(column)
    return pa.Table.from_arrays(list(arrays.values()), list(arrays))


def _choose_writer_options(first_batch: Batch) -> dict[str, Any]:
    """Return the `ParquetWriter` options for the schema of `first_batch`.

    Float and binary columns have too much entropy to benefit from dictionary encoding or zstd, so they use Snappy.
    """
    schema = _build_arrow_table(first_batch).schema
    paths = {field.name: _get_leaf_path(field.name, field.type) for field in schema}
    high_entropy_columns = {
        field.name for field in schema if pa.types.is_floating(field.type) or field.type == pa.large_binary()
    }
    return {
        "schema": schema,
        "use_dictionary": [path for name, path in paths.items() if name not in high_entropy_columns],
        "compression": {path: "snappy" if name in high_entropy_columns else "zstd" for name, path in paths.items()},
        "write_statistics": [name for name in first_batch.readable if paths[name] == name],
    }


def _get_leaf_path(name: str, data_type: pa.DataType) -> str:
    """Return Parquet's column path for the values of the column `name`, whose `data_type` may be a nested list."""
    is_list = isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    return _get_leaf_path(f"{name}.list.element", data_type.value_type) if is_list else name


def write_batches(path: FilePath, kind: str, metadata: dict[str, Any], batches: Iterator[Batch]) -> None:
    """Write `batches`, which must not be empty, to a saved file at `path` with `kind` and `metadata` in its header."""
    first_batch = next(batches)
    value_types = {
        name: column[1].dtype.str for name, column in first_batch.columns.items() if isinstance(column, tuple)
    }
    contents = {"version": VERSION, "kind": kind, "columns": list(first_batch.columns), "cell_types": value_types}
    header = json.dumps(contents | {"facts": metadata}).encode()
    checksum = _Checksum()

    def prepare_batch(batch: Batch) -> list[pa.RecordBatch]:
        checksum.add_columns(batch.columns)
        return _build_arrow_table(batch).to_batches(_ROWS_PER_BATCH)

    with write_atomically(path) as stream, pq.ParquetWriter(stream, **_choose_writer_options(first_batch)) as writer:
        parts = chain.from_iterable(map(prepare_batch, chain([first_batch], batches)))
        list(stream_tasks(writer.write, parts, max_workers=1))  # writes while the next batch is built
        writer.add_key_value_metadata({_KEY: header, _CHECKSUM: checksum.compute_digest(header)})


def write_object(path: FilePath, saved: SavedObject) -> None:
    write_batches(path, saved.kind, saved.metadata, iter([Batch(saved.columns, {})]))


def _open_parquet_file(source: FilePath | pa.Buffer | pa.NativeFile) -> pq.ParquetFile:
    return pq.ParquetFile(source, thrift_string_size_limit=2**31 - 1)


def is_saved(source: FilePath | pa.Buffer | pa.NativeFile) -> bool:
    """Return whether `source`, a local path or an Arrow buffer, contains a saved object."""
    try:
        return _KEY in (_open_parquet_file(source).metadata.metadata or {})
    except Exception:  # the next reader reports the error
        return False


def read_object(source: FilePath | pa.Buffer | pa.NativeFile) -> SavedObject:
    try:
        with _open_parquet_file(
            os.path.expanduser(source) if isinstance(source, str | os.PathLike) else source
        ) as file:
            metadata = file.metadata.metadata or {}
            if _KEY not in metadata:
                raise InputError("This Parquet file was not saved by rulemine.", "Read data with read_transactions.")
            header = json.loads(metadata[_KEY])
            if header["version"] > VERSION:
                raise InputError(
                    f"The file has format version {header['version']}, newer than {VERSION}.", "Upgrade rulemine."
                )
            table = file.read([f"_{name}" for name in header["columns"]])
        table.validate(full=True)
        value_types = header.get("cell_types", {})
        columns = {
            name: _decode_column(table[f"_{name}"].combine_chunks(), value_types.get(name))
            for name in header["columns"]
        }
        if _compute_checksum(metadata[_KEY], columns, header["version"]) != metadata[_CHECKSUM]:
            raise ValueError("its checksum is wrong")
        return SavedObject(header["kind"], header["facts"], columns, header["version"])
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError("Cannot read the file: No such file.") from error
    except Exception as error:  # corruption can raise any exception of Arrow, JSON or Python
        raise InputError(f"The file is truncated, damaged, or not a Parquet file ({error}).") from error


def _decode_binary_lists(array: pa.Array, value_type: np.dtype[Any]) -> Column:
    _, offset_buffer, data = array.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)[array.offset :][: len(array) + 1]
    if value_type.kind not in "iuf" or (offsets % value_type.itemsize).any():
        raise ValueError("its list offsets do not match the value type")
    values = np.frombuffer(data, np.uint8)[offsets[0] : offsets[-1]].view(value_type)
    return (offsets - offsets[0]) // value_type.itemsize, values.copy()


def _decode_column(array: pa.Array, value_type: str | None) -> Column:
    if value_type is not None:
        return _decode_binary_lists(array, np.dtype(value_type))
    if isinstance(array, pa.ListArray | pa.LargeListArray):  # version 1 uses native Parquet lists
        offsets = np.array(array.offsets)
        return offsets - offsets[0], np.array(array.flatten())
    return np.array(array)


def check_integrity(condition: object, subject: str) -> None:
    """Raise `InputError` about `subject` if `condition` is false. Kernels do not bounds-check loaded indices."""
    if not condition:
        raise InputError(f"The file is damaged: {subject} are inconsistent.")


def serialize_label(label: object) -> JsonValue:
    """Return `label` as JSON: strings and numbers unchanged, and other types as {type: value}."""
    if label is None or type(label) in (str, int, float, bool):
        return label
    if isinstance(label, tuple | frozenset):
        return {"tuple" if isinstance(label, tuple) else "frozenset": list(map(serialize_label, label))}
    if isinstance(label, np.datetime64):
        return {"datetime64": str(label)}
    if isinstance(label, np.generic):
        return serialize_label(label.item())
    if isinstance(label, datetime.date | datetime.time):
        return {type(label).__name__: label.isoformat()}
    if isinstance(label, bytes | Decimal):
        return {"bytes": label.hex()} if isinstance(label, bytes) else {"Decimal": str(label)}
    raise InputError(
        f"A label of type {type(label).__name__}, such as {label!r}, cannot be saved.", "Use text or numbers."
    )


def deserialize_label(value: JsonValue) -> Any:
    if not isinstance(value, dict):
        return value
    [(kind, content)] = value.items()
    if kind in ("tuple", "frozenset"):
        return (tuple if kind == "tuple" else frozenset)(map(deserialize_label, content))
    if kind == "Timestamp":
        return pd.Timestamp(content)
    parsers: dict[str, Any] = {"bytes": bytes.fromhex, "Decimal": Decimal, "datetime64": np.datetime64}
    parsers |= {name: getattr(datetime, name).fromisoformat for name in ("date", "time", "datetime")}
    return parsers[kind](content)
