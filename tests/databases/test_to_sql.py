"""`to_sql` on SQLite, DuckDB and PostgreSQL, compared with the rows of `to_pandas`."""

import json
import math
import sqlite3

import numpy as np
import pandas as pd
import pytest
import sqlalchemy

import rulemine as rm
from rulemine._serialization import sql
from rulemine.results._results import Results

LABELS = ["'); DROP TABLE kept; --", 'a,"b"\r\n\\.\n', "%s :name ? $1", "NULL", "007", "é茶🍵", "\\N", ""]
BASKETS = [["bread", "butter"], ["bread", "butter", "jam"], ["tea", "jam"], ["bread"]]

on_each_system = pytest.mark.parametrize(
    "database", ["sqlite/sqlite3", "duckdb/duckdb", "postgresql/engine"], indirect=True
)
on_sqlite = pytest.mark.parametrize("database", ["sqlite/sqlite3"], indirect=True)


@pytest.fixture(scope="module")
def rules():
    return rm.mine_rules(BASKETS, min_count=1, min_confidence=0)


def quote(name):
    return '"' + name.replace('"', '""') + '"'


def assert_has_rules(database, rules, name="rules", prefix=""):
    rows = list(rules)
    stored = database.query(f"SELECT * FROM {prefix}{quote(name)} ORDER BY pattern_id")
    assert [(index, tuple(json.loads(a)), tuple(json.loads(c)), *rest) for index, a, c, *rest in stored] == [
        (index, *row) for index, row in enumerate(rows)
    ]
    assert sorted(database.query(f"SELECT pattern_id, side, item FROM {prefix}{quote(name + '_items')}")) == sorted(
        (index, side, item)
        for index, row in enumerate(rows)
        for side in ("antecedent", "consequent")
        for item in getattr(row, side)
    )


def test_labels_and_names_are_stored_verbatim(database):
    rules = rm.mine_rules([LABELS, LABELS[:3]], min_count=1, min_confidence=0, max_len=2)
    database.execute("CREATE TABLE kept (x INTEGER)")
    name = 'My "Rules"; 5%s :x ? a.b\''
    assert rules.to_sql(name, database.connection) == len(rules) == 56
    assert_has_rules(database, rules, name)
    rules.to_sql(name, database.connection, if_exists="append")
    rules[:5].to_sql(name, database.connection, if_exists="replace")
    assert_has_rules(database, rules[:5], name)
    assert database.query("SELECT * FROM kept") == []


def test_if_exists(database, rules):
    assert rules[:0].to_sql("rules", database.connection, if_exists="replace") == 0
    with pytest.raises(ValueError, match="'rules' already exists"):
        rules.to_sql("rules", database.connection)
    rules[:3].to_sql("rules", database.connection, if_exists="append")
    rules[3:].to_sql("rules", database.connection, if_exists="append")
    assert_has_rules(database, rules)
    database.execute("CREATE VIEW dependent AS SELECT * FROM rules")
    rules[2:4].to_sql("rules", database.connection, if_exists="delete_rows")
    assert_has_rules(database, rules[2:4])
    assert len(database.query("SELECT * FROM dependent")) == 2


def test_a_failure_in_the_second_table_changes_nothing(database, rules, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    rules.to_sql("rules", database.connection)
    with monkeypatch.context() as patch:
        patch.setattr("rulemine.results._results.build_item_table", interrupt)
        for name, if_exists in [("rules", "replace"), ("rules", "append"), ("rules", "delete_rows"), ("new", "fail")]:
            with pytest.raises(KeyboardInterrupt):
                rules[:2].to_sql(name, database.connection, if_exists=if_exists)
    rules.to_sql("new", database.connection)  # it would also commit anything that the failures had left pending
    assert_has_rules(database, rules)


def test_a_row_that_the_database_rejects_changes_nothing(database, rules):
    database.execute("CREATE TABLE rules_items (pattern_id BIGINT, side TEXT, item TEXT CHECK (item <> 'tea'))")
    accepted = rules[[0]]
    accepted.to_sql("rules", database.connection, if_exists="append")
    with pytest.raises(Exception, match=r"(?i)constraint"):
        rules.to_sql("rules", database.connection, if_exists="delete_rows")
    rules[:0].to_sql("rules", database.connection, if_exists="append")
    assert_has_rules(database, accepted)


def test_infinity_is_kept_and_nan_is_null(database, rules):
    values = [math.inf, -math.inf, math.nan, 1 / 3, 1e-300]
    measure = rm.measures.Measure('odd "name" %', lambda table: np.array(values))
    rules[:5].to_sql("rules", database.connection, measures=measure)
    stored = database.query('SELECT "odd ""name"" %" FROM rules ORDER BY pattern_id')
    assert stored == [(None if math.isnan(value) else value,) for value in values]


@pytest.mark.parametrize(
    "database", ["sqlite/sqlite3", "duckdb/duckdb", "postgresql/engine", "postgresql/adbc"], indirect=True
)
def test_schema(database, rules):
    if database.has_schemas:
        database.execute('CREATE SCHEMA "My Schema"')
    else:
        for execute in (database.execute, database.connection.execute):
            execute(f"""ATTACH '{database.query("PRAGMA database_list")[0][2]}2' AS "My Schema" """)
    rules[:4].to_sql("rules", database.connection, schema="My Schema")
    rules[:1].to_sql("rules", database.connection)
    rules[4:].to_sql("rules", database.connection, schema="My Schema", if_exists="append")
    assert_has_rules(database, rules, prefix='"My Schema".')
    assert_has_rules(database, rules[:1])


@on_each_system
@pytest.mark.parametrize(
    ("labels", "expected"),
    [([-1, 2**62 + 1], [-1, 2**62 + 1]), ([7, "a", (1, 2)], ["(1, 2)", "7", "a"]), ([1, 2**70], ["1", str(2**70)])],
)
def test_integer_labels_stay_integers_and_mixed_ones_become_text(database, labels, expected):
    rm.mine_itemsets([labels], min_count=1, max_len=1).to_sql("itemsets", database.connection)
    assert sorted(item for _, item in database.query("SELECT * FROM itemsets_items")) == expected


@on_each_system
def test_appending_does_not_convert_values(database):
    rm.mine_itemsets([[7, 8]], min_count=1).to_sql("itemsets", database.connection)
    weighted = rm.Transactions.from_baskets([[7, 8]], weights=[1.5])
    for data, options, message in [
        ([["007"]], {}, "'item' of the table 'itemsets_items' has integers"),
        (weighted, {}, "'count' of the table 'itemsets' has integers"),
        ([[7, 8]], {"measures": "all_confidence"}, "no column 'all_confidence'"),
    ]:
        with pytest.raises(rm.InputError, match=message):
            rm.mine_itemsets(data, min_support=1).to_sql("itemsets", database.connection, if_exists="append", **options)
    assert len(database.query("SELECT * FROM itemsets")) == 3


@on_sqlite
def test_an_unrelated_table_with_the_name_of_the_item_table_is_kept(database, rules):
    database.execute("CREATE TABLE order_items AS SELECT 1 AS order_id")
    with pytest.raises(rm.InputError, match="'order_items' exists without a column 'pattern_id'"):
        rules.to_sql("order", database.connection, if_exists="replace")
    assert database.query("SELECT * FROM order_items") == [(1,)]


@on_each_system
def test_sequences_keep_the_order_of_their_steps(database):
    sequences = rm.Sequences.from_lists([[["b"], ["a", "c"], ["b"]], [["c"], ["a"]]])
    patterns = rm.mine_sequences(sequences, min_count=1)
    patterns.to_sql("patterns", database.connection)
    assert database.query("SELECT * FROM patterns_items ORDER BY pattern_id, step, item") == [
        (index, number, item)
        for index, steps in enumerate(patterns["sequence"])
        for number, step in enumerate(steps, 1)
        for item in step
    ]
    rules = patterns.rules(min_confidence=0)
    rules.to_sql("rules", database.connection, join=" & ")
    assert database.query("SELECT * FROM rules_items ORDER BY pattern_id, step, item") == [
        (index, "antecedent" if number <= len(rule.antecedent) else "consequent", number, item)
        for index, rule in enumerate(rules)
        for number, step in enumerate([*rule.antecedent, rule.consequent], 1)
        for item in step
    ]
    assert ("b → a & c", "b") in database.query("SELECT antecedent, consequent FROM rules")


@on_sqlite
def test_ids_continue_across_batches(database, rules, monkeypatch):
    enumerate_batches = Results._enumerate_batches
    monkeypatch.setattr(Results, "_enumerate_batches", lambda self, max_rows=3: enumerate_batches(self, max_rows))
    monkeypatch.setattr(sql, "_ROWS_PER_INSERT", 2)
    assert rules.to_sql("rules", database.connection) == len(rules)
    assert_has_rules(database, rules)


@pytest.mark.parametrize("database", ["sqlite/connection", "duckdb/duckdb", "postgresql/connection"], indirect=True)
def test_an_open_transaction_is_joined(database, rules):
    database.connection.begin()
    rules.to_sql("rules", database.connection)
    database.connection.rollback()
    database.connection.begin()
    rules[:2].to_sql("rules", database.connection)
    database.connection.commit()
    assert_has_rules(database, rules[:2])


@pytest.mark.parametrize("database", ["sqlite/sqlite3", "sqlite/connection", "postgresql/connection"], indirect=True)
def test_a_failure_keeps_the_pending_changes_of_the_caller(database, rules):
    rules.to_sql("rules", database.connection)
    database.execute("CREATE TABLE log (x INTEGER)")
    to_statement = str if isinstance(database.connection, sqlite3.Connection) else sqlalchemy.text
    database.connection.execute(to_statement("INSERT INTO log VALUES (1)"))
    with pytest.raises(rm.InputError, match="no column 'phi'"):
        rules.to_sql("rules", database.connection, if_exists="delete_rows", measures="phi")
    database.connection.commit()
    assert database.query("SELECT * FROM log") == [(1,)]
    assert_has_rules(database, rules)


@on_each_system
def test_plain_frames_are_written_without_their_index(database):
    frame = pd.DataFrame(
        {
            "text": pd.Categorical(["a", None]),
            "mixed": [1, "b"],
            "integer": pd.Series([1, 2], dtype=object),
            "weight": np.float32([0.5, np.nan]),
            "flag": [True, False],
        }
    ).set_axis([5, 9])
    assert sql.write_tables({"weights": frame, "empty": frame[:0]}, database.connection) == 2
    assert database.query("SELECT * FROM weights") == [("a", "1", 1, 0.5, True), (None, "b", 2, None, False)]
    assert database.query("SELECT * FROM empty") == []


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("name", ""),
        ("name", None),
        ("schema", 3),
        ("if_exists", "overwrite"),
        ("join", 1),
        ("connection", "shop.db"),
        ("connection", None),
    ],
)
def test_invalid_options_are_rejected(rules, option, value):
    with pytest.raises(rm.InputError) as error:
        rules.to_sql(**{"name": "rules", "connection": "sqlite://", option: value})
    assert error.value.option == option
