"""Transactions, table definitions and bulk inserts, for each kind of database connection."""

import secrets
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from typing import Any
lazy import sqlite3

lazy import pyarrow as pa
lazy import sqlalchemy
lazy from pyarrow import csv

from rulemine._utils.messages import require_extra
from rulemine.errors import InputError

_TYPE_NAMES = {"bool": "BOOLEAN", "int64": "BIGINT", "double": "DOUBLE PRECISION", "string": "TEXT"}


class Database(ABC):
    """One `schema` of a connection. The default methods use standard SQL."""

    def __init__(self, connection: Any, schema: str | None) -> None:
        self._connection = connection
        self._schema = schema

    @abstractmethod
    def get_column_types(self, name: str) -> dict[str, str]:
        """Return the type name of each column of the table `name`, or an empty dict if there is no such table."""

    @abstractmethod
    def insert_rows(self, name: str, rows: pa.Table) -> None: ...

    def execute(self, statement: str) -> list[Any]:
        return self._connection.execute(statement).fetchall()

    def quote_identifier(self, identifier: str) -> str:
        return '"' + identifier.replace('"', '""') + '"'

    def quote_table(self, name: str) -> str:
        return ".".join(map(self.quote_identifier, filter(None, [self._schema, name])))

    def _format_insert_target(self, name: str, rows: pa.Table) -> str:
        return f"{self.quote_table(name)} ({', '.join(map(self.quote_identifier, rows.column_names))})"

    def create_table(self, name: str, columns: pa.Schema, primary_key: str | None) -> None:
        definitions = (
            f"{self.quote_identifier(column.name)} {_TYPE_NAMES[str(column.type)]}"
            + (" PRIMARY KEY" if column.name == primary_key else "")
            for column in columns
        )
        self.execute(f"CREATE TABLE {self.quote_table(name)} ({', '.join(definitions)})")

    @contextmanager
    def begin_transaction(self) -> Iterator[None]:
        self.execute("BEGIN")
        try:
            yield
        except BaseException:
            self.execute("ROLLBACK")
            raise
        self.execute("COMMIT")


def _iterate_rows(rows: pa.Table) -> Iterator[tuple[Any, ...]]:
    columns = (column.to_pylist() if column.null_count else column.to_numpy().tolist() for column in rows.columns)
    return zip(*columns, strict=True)


class _SQLite(Database):
    def __init__(self, connection: Any, schema: str | None) -> None:
        super().__init__(connection, schema or "main")  # an unqualified name could refer to an attached database

    def execute(self, statement: str, *parameters: object) -> list[Any]:
        with closing(self._connection.cursor()) as cursor:
            cursor.row_factory = None  # the connection's own may return dicts
            return cursor.execute(statement, parameters).fetchall()

    def get_column_types(self, name: str) -> dict[str, str]:
        return dict(self.execute("SELECT name, type FROM pragma_table_info(?, ?)", name, self._schema))

    def insert_rows(self, name: str, rows: pa.Table) -> None:
        placeholders = ", ".join("?" * rows.num_columns)
        statement = f"INSERT INTO {self._format_insert_target(name, rows)} VALUES ({placeholders})"
        self._connection.executemany(statement, _iterate_rows(rows))

    @contextmanager
    def begin_transaction(self) -> Iterator[None]:
        """Open a savepoint, which also begins a transaction if none is open."""
        self.execute("SAVEPOINT rulemine")
        try:
            yield
        except BaseException:
            if self._connection.in_transaction:  # SQLite rolls back by itself after some errors
                self.execute("ROLLBACK TO rulemine")
            raise
        finally:
            if self._connection.in_transaction:
                self.execute("RELEASE rulemine")


class _DuckDB(Database):
    def get_column_types(self, name: str) -> dict[str, str]:
        query = """
            SELECT column_name, data_type FROM duckdb_columns() WHERE lower(table_name) = lower($1) AND (
                database_name IN ('temp', current_database())
                    AND lower(schema_name) = lower(coalesce($2, current_schema()))
                OR lower(database_name) = lower($2) AND schema_name = 'main'
            )"""
        return dict(self._connection.execute(query, [name, self._schema]).fetchall())

    def insert_rows(self, name: str, rows: pa.Table) -> None:
        view = f"rulemine_{secrets.token_hex(8)}"
        self._connection.register(view, rows)  # after a failure, the rollback removes it
        self.execute(f"INSERT INTO {self._format_insert_target(name, rows)} SELECT * FROM {view}")
        self._connection.unregister(view)

    @contextmanager
    def begin_transaction(self) -> Iterator[None]:
        """Begin a transaction unless one is open. DuckDB has no savepoints, and a second BEGIN aborts the first."""
        first_id, second_id = (self.execute("SELECT txid_current()") for _ in range(2))
        with nullcontext() if first_id == second_id else super().begin_transaction():
            yield


class _ADBC(Database):
    def execute(self, statement: str) -> list[Any]:
        with self._connection.cursor() as cursor:
            cursor.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def get_column_types(self, name: str) -> dict[str, str]:
        is_sqlite = self._connection.adbc_get_info()["vendor_name"] == "SQLite"  # its schemas are ADBC's catalogs
        catalog_name = (self._schema or "main") if is_sqlite else self._connection.adbc_current_catalog
        schema_name = "" if is_sqlite else self._schema or self._connection.adbc_current_db_schema
        catalogs = self._connection.adbc_get_objects(table_name_filter=name).read_all().to_pylist()
        return {
            column["column_name"]: column["xdbc_type_name"] or ""
            for catalog in catalogs
            for schema in catalog["catalog_db_schemas"] or []
            for table in schema["db_schema_tables"] or []
            if (catalog["catalog_name"], schema["db_schema_name"] or "", table["table_name"])
            == (catalog_name, schema_name, name)
            for column in table["table_columns"]
        }

    def insert_rows(self, name: str, rows: pa.Table) -> None:
        with self._connection.cursor() as cursor:
            cursor.adbc_ingest(name, rows, mode="append", db_schema_name=self._schema)

    @contextmanager
    def begin_transaction(self) -> Iterator[None]:
        if self._connection._autocommit:  # not all drivers report this option
            with super().begin_transaction():
                yield
            return
        try:
            yield
        except BaseException:
            self._connection.rollback()
            raise
        self._connection.commit()


class _SQLAlchemy(Database):
    def execute(self, statement: str) -> list[Any]:
        result = self._connection.exec_driver_sql(statement)
        return result.all() if result.returns_rows else []

    def quote_identifier(self, identifier: str) -> str:
        return self._connection.dialect.identifier_preparer.quote(identifier)

    def get_column_types(self, name: str) -> dict[str, str]:
        inspector = sqlalchemy.inspect(self._connection)
        columns = inspector.get_columns(name, self._schema) if inspector.has_table(name, self._schema) else []
        return {column["name"]: type(column["type"]).__name__ for column in columns}

    def _define_table(self, name: str, columns: pa.Schema, primary_key: str | None = None) -> sqlalchemy.Table:
        types: dict[str, Any] = {
            "bool": sqlalchemy.Boolean,
            "int64": sqlalchemy.BigInteger,
            "double": sqlalchemy.Double,
            "string": sqlalchemy.Text,
        }
        definitions: Iterator[sqlalchemy.Column[Any]] = (
            sqlalchemy.Column(
                column.name, types[str(column.type)], primary_key=column.name == primary_key, autoincrement=False
            )
            for column in columns
        )
        return sqlalchemy.Table(name, sqlalchemy.MetaData(), *definitions, schema=self._schema)

    def create_table(self, name: str, columns: pa.Schema, primary_key: str | None) -> None:
        self._define_table(name, columns, primary_key).create(self._connection)

    def insert_rows(self, name: str, rows: pa.Table) -> None:
        if self._connection.dialect.driver != "psycopg":
            self._connection.execute(self._define_table(name, rows.schema).insert(), rows.to_pylist())
            return
        content = pa.BufferOutputStream()
        csv.write_csv(rows, content, csv.WriteOptions(include_header=False))
        target = self._format_insert_target(name, rows).replace("%%", "%")  # SQLAlchemy escapes them for parameters
        statement = f"COPY {target} FROM STDIN (FORMAT csv, ENCODING 'UTF8')"
        with self._connection.connection.cursor() as cursor, cursor.copy(statement) as copy:
            copy.write(memoryview(content.getvalue()))

    @contextmanager
    def begin_transaction(self) -> Iterator[None]:
        """Open a savepoint on PostgreSQL. Not all other databases have them, so there the enclosing block applies."""
        if self._connection.dialect.name != "postgresql":
            yield
            return
        is_autocommit = self._connection.connection.driver_connection.autocommit
        with super().begin_transaction() if is_autocommit else self._connection.begin_nested():
            yield


def _is_instance(value: object, module: str, class_name: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], class_name))


def _open_sqlalchemy(connection: Any, schema: str | None, stack: ExitStack) -> Database:
    """Return the adapter for a URL, an engine or a connection, in a transaction that ends with `stack` if it is new."""
    if isinstance(connection, str | sqlalchemy.URL):
        connection = sqlalchemy.create_engine(connection)
        stack.callback(connection.dispose)
    if isinstance(connection, sqlalchemy.Engine):
        connection = stack.enter_context(connection.connect())
    if not connection.in_transaction():
        stack.enter_context(connection.begin())
    driver_connection = connection.connection.driver_connection
    if connection.dialect.name == "duckdb":
        return _DuckDB(driver_connection, schema)
    if not isinstance(driver_connection, sqlite3.Connection):
        return _SQLAlchemy(connection, schema)
    is_autocommit = driver_connection.autocommit is True or driver_connection.isolation_level is None
    if not (is_autocommit or driver_connection.in_transaction):
        driver_connection.execute("BEGIN")  # sqlite3 defers it until the first INSERT
    return _SQLite(driver_connection, schema)


def _open_database(connection: Any, schema: str | None, stack: ExitStack) -> Database:
    if isinstance(connection, sqlite3.Connection):
        stack.push(lambda error_type, *_: None if error_type else connection.commit())  # as pandas does
        return _SQLite(connection, schema)
    if _is_instance(connection, "duckdb", "DuckDBPyConnection"):
        return _DuckDB(connection, schema)
    if _is_instance(connection, "adbc_driver_manager.dbapi", "Connection"):
        return _ADBC(connection, schema)
    if isinstance(connection, str) and "://" in connection:
        require_extra("sql", "sqlalchemy")
    elif not any(_is_instance(connection, "sqlalchemy", name) for name in ("URL", "Engine", "Connection")):
        raise InputError(
            f"connection cannot be this {type(connection).__name__}.",
            "Give a connection of sqlite3, DuckDB, ADBC or SQLAlchemy, a SQLAlchemy engine, or a URL such as "
            "'sqlite:///shop.db'.",
            option="connection",
        )
    return _open_sqlalchemy(connection, schema, stack)


@contextmanager
def open_transaction(connection: Any, schema: str | None) -> Iterator[Database]:
    """Yield `schema` of `connection`. The statements of the block are rolled back if it raises an exception."""
    with ExitStack() as stack:
        database = _open_database(connection, schema, stack)
        with database.begin_transaction():
            yield database
