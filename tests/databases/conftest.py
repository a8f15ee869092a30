"""A temporary PostgreSQL server, and an empty database behind each kind of connection."""

import os
import shutil
import sqlite3
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import duckdb
import psycopg
import pytest
import sqlalchemy
from adbc_driver_postgresql import dbapi as adbc_postgresql
from adbc_driver_sqlite import dbapi as adbc_sqlite

from tests.browsing import require_program


@pytest.fixture(scope="session")
def postgresql_url():
    """The URL of a new server, which listens only on a Unix socket in its temporary directory."""
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    require_program(initdb, "PostgreSQL's initdb")
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    with tempfile.TemporaryDirectory() as directory:  # only its owner can enter pytest's own directory
        if user:
            shutil.chown(directory, user)

        def run_program(name, *arguments):
            command = [Path(initdb).resolve().with_name(name), "--pgdata=data", *arguments]
            subprocess.run(command, user=user, cwd=directory, check=True)

        run_program("initdb", "--username=test", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
        options = f"-c listen_addresses= -c unix_socket_directories={directory} -c port=5432 -c fsync=off"
        run_program("pg_ctl", "start", "--log=server.log", f"--options={options}")
        yield f"postgresql://test@/postgres?host={directory}&port=5432"
        run_program("pg_ctl", "stop", "--mode=immediate")


@dataclass
class Database:
    connection: object  # the argument of `to_sql`
    execute: Callable  # runs a statement on another connection, which sees only committed data
    has_schemas: bool

    def query(self, statement):
        return self.execute(statement).fetchall()


def _connect_to_sqlite(driver, path, stack):
    observer = stack.enter_context(closing(sqlite3.connect(path, autocommit=True)))
    match driver:
        case "sqlite3":
            return stack.enter_context(closing(sqlite3.connect(path))), observer
        case "sqlite3-autocommit" | "sqlite3-manual":
            connection = sqlite3.connect(path, autocommit=driver == "sqlite3-autocommit")
            return stack.enter_context(closing(connection)), observer
        case "adbc":
            return stack.enter_context(adbc_sqlite.connect(str(path))), observer
    return _connect_sqlalchemy(driver, f"sqlite:///{path}", stack), observer


def _connect_to_postgresql(driver, url, stack):
    observer = stack.enter_context(psycopg.connect(url, autocommit=True))
    observer.execute('DROP SCHEMA IF EXISTS public, "My Schema" CASCADE; CREATE SCHEMA public')
    if driver.startswith("adbc"):
        return stack.enter_context(adbc_postgresql.connect(url, autocommit=driver == "adbc-autocommit")), observer
    return _connect_sqlalchemy(driver, url, stack), observer


def _connect_sqlalchemy(driver, url, stack):
    if driver == "url":
        return url
    engine = sqlalchemy.create_engine(url, **{"isolation_level": "AUTOCOMMIT"} if driver == "autocommit" else {})
    stack.callback(engine.dispose)
    if driver == "generic":
        engine.dialect.driver = "other"  # rows are then inserted as for any database, without COPY
    return stack.enter_context(engine.connect()) if driver == "connection" else engine


@pytest.fixture(
    params=[
        *(f"sqlite/{driver}" for driver in ("sqlite3", "sqlite3-autocommit", "sqlite3-manual", "adbc")),
        *(f"sqlite/{driver}" for driver in ("url", "connection", "autocommit")),
        "duckdb/duckdb",
        *(f"postgresql/{driver}" for driver in ("engine", "connection", "autocommit", "generic")),
        *(f"postgresql/{driver}" for driver in ("adbc", "adbc-autocommit")),
    ]
)
def database(request, tmp_path):
    """An empty database. Its parameter is the database system and the kind of connection."""
    system, driver = request.param.split("/")
    with ExitStack() as stack:
        if system == "sqlite":
            connection, observer = _connect_to_sqlite(driver, tmp_path / "test.db", stack)
        elif system == "postgresql":
            connection, observer = _connect_to_postgresql(driver, request.getfixturevalue("postgresql_url"), stack)
        else:
            connection = stack.enter_context(duckdb.connect())
            observer = connection.cursor()
        yield Database(connection, observer.execute, has_schemas=system != "sqlite")
