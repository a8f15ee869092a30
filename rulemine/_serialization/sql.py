"""Writes named tables to a database in one transaction."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

lazy import pandas as pd
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from rulemine._serialization.databases import Database, open_transaction
from rulemine._utils import checks
from rulemine._utils.parallel import split_range
from rulemine.errors import InputError

_ROWS_PER_INSERT = 2**18
_INTEGER_TYPE_NAME = re.compile(r"u?(tiny|small|medium|big|huge)?int(eger)?\d*", re.IGNORECASE)

type TableSource = pd.DataFrame | Iterable[pa.Table]  # at least one Arrow table, and all with the same schema


def _check_identifier(option: str, identifier: object) -> None:
    if not isinstance(identifier, str) or not identifier or "\0" in identifier:
        raise InputError(f"{option} cannot be {identifier!r}.", "Give a non-empty string without NUL.", option=option)


def _convert_series(column: pd.Series) -> pa.Array:
    """Convert `column` to Arrow, as text unless all its values are numbers of one type that fit in 64 bits."""
    column = column.astype(object) if column.dtype == "category" else column
    column = column.infer_objects()
    is_numeric = column.dtype.kind in "bif" or (column.dtype.kind == "u" and not (column >= 2**63).any())
    return pa.array(column if is_numeric else column.astype("str"), from_pandas=True)


def _cast_to_sql_type(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cast `column` to bool, int64, float64 or string. NaN becomes null, since SQLite has no NaN."""
    if pa.types.is_floating(column.type):
        return pc.if_else(pc.is_nan(column), None, column.cast(pa.float64()))
    if pa.types.is_integer(column.type):
        return column.cast(pa.int64())
    return column if pa.types.is_boolean(column.type) else column.cast(pa.string())


def _iterate_batches(source: TableSource) -> Iterator[pa.Table]:
    if isinstance(source, pd.DataFrame):
        source = [pa.table({str(name): _convert_series(column) for name, column in source.items()})]
    for table in source:
        for start, stop in split_range(len(table), _ROWS_PER_INSERT) or [(0, 0)]:
            yield pa.table(list(map(_cast_to_sql_type, table[start:stop].columns)), table.column_names)


def _check_insertable(name: str, existing_types: dict[str, str], columns: pa.Schema) -> None:
    """Raise an error if the table `name` lacks one of `columns`, or would convert its values to integers."""
    type_names = {column_name.lower(): type_name for column_name, type_name in existing_types.items()}
    remedy = "Use another name, or if_exists='replace'."
    for column in columns:
        type_name = type_names.get(column.name.lower())
        if type_name is None:
            raise InputError(f"The table {name!r} has no column {column.name!r}.", remedy, option="if_exists")
        if _INTEGER_TYPE_NAME.fullmatch(type_name) and column.type in (pa.float64(), pa.string()):
            cause = f"The column {column.name!r} of the table {name!r} has integers, but the new values are not."
            raise InputError(cause, remedy, option="if_exists")


def _find_next_id(database: Database, names: Iterable[str], id_column: str) -> int:
    queries = (
        f"SELECT MAX({database.quote_identifier(id_column)}) FROM {database.quote_table(name)}" for name in names
    )
    max_ids = [database.execute(query)[0][0] for query in queries]
    return max((int(max_id) + 1 for max_id in max_ids if max_id is not None), default=0)


def _insert_batches(
    database: Database, name: str, batches: Iterable[pa.Table], id_column: str | None, first_id: int
) -> int:
    row_count = 0
    for batch in filter(len, batches):
        if first_id:
            batch = batch.set_column(batch.column_names.index(id_column), id_column, pc.add(batch[id_column], first_id))
        database.insert_rows(name, batch)
        row_count += len(batch)
    return row_count


def write_tables(
    tables: Mapping[str, TableSource],
    connection: Any,
    *,
    schema: str | None = None,
    if_exists: str = "fail",
    id_column: str | None = None,
) -> int:
    """Write all of `tables` to `connection`, or none if one fails, and return the row count of the first.

    `schema` and `if_exists` are as in `DataFrame.to_sql`. `id_column` is the integer primary key of the first table,
    to which the other tables refer. Appended ids are shifted past the existing ones.
    """
    for name in tables:
        _check_identifier("name", name)
    if schema is not None:
        _check_identifier("schema", schema)
    checks.check_choice("if_exists", if_exists, ("fail", "replace", "append", "delete_rows"))
    parent_name = next(iter(tables))
    with open_transaction(connection, schema) as database:
        existing = {name: types for name in tables if (types := database.get_column_types(name))}
        for name, types in existing.items():
            if if_exists == "fail":
                remedy = "Use another name, or if_exists='replace' or 'append'."
                raise InputError(f"The table {name!r} already exists.", remedy, option="if_exists")
            # The caller did not name a child table, so an unrelated one, such as "order_items", must not be emptied.
            if id_column and id_column not in types and (name != parent_name or if_exists == "append"):
                cause = f"The table {name!r} exists without a column {id_column!r}, so it contains other data."
                raise InputError(cause, "Use another name.", option="name")
        if if_exists != "append":
            for name in reversed(existing):
                command = "DROP TABLE" if if_exists == "replace" else "DELETE FROM"
                database.execute(f"{command} {database.quote_table(name)}")
        first_id = _find_next_id(database, existing, id_column) if id_column and if_exists == "append" else 0
        row_counts = []
        for name, source in tables.items():
            batches = _iterate_batches(source)
            first_batch = next(batches)
            if name in existing and if_exists != "replace":
                _check_insertable(name, existing[name], first_batch.schema)
            else:
                database.create_table(name, first_batch.schema, id_column if name == parent_name else None)
            row_counts.append(_insert_batches(database, name, chain([first_batch], batches), id_column, first_id))
    return row_counts[0]
