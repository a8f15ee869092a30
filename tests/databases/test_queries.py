"""Query results as input, compared with the same baskets as lists."""

import duckdb
import pandas as pd
import pytest
import sqlalchemy

import rulemine as rm

LARGE_ID = 2**53 + 1  # a float would round it
QUERY = "SELECT * FROM sales ORDER BY invoice, product"

pytestmark = pytest.mark.parametrize(
    "database", ["sqlite/connection", "duckdb/duckdb", "postgresql/connection"], indirect=True
)


@pytest.fixture(params=["frame", "cursor", "native"])
def run_query(request, database):
    """A function that returns the result of a query as a DataFrame, a DB-API cursor, or the library's own object."""
    database.execute("CREATE TABLE sales (invoice BIGINT, product TEXT, quantity INTEGER, price NUMERIC(6, 2))")
    database.execute(
        f"""INSERT INTO sales VALUES (1, 'tea', 2, 1.5), (1, 'jam', 1, 3.25), (2, 'tea', 1, 1.5), (2, 'jam', 1, 3.25),
        (2, 'jam', -1, 3.25), ({LARGE_ID}, '007', 4, 0.5)"""
    )
    connection = database.connection
    if request.param == "cursor":
        return database.execute
    if isinstance(connection, duckdb.DuckDBPyConnection):
        return connection.sql if request.param == "native" else lambda query: connection.sql(query).df()
    if request.param == "native":
        return lambda query: connection.execute(sqlalchemy.text(query))
    return lambda query: pd.read_sql(query, connection)


def test_line_items(run_query):
    transactions = rm.Transactions.from_long(run_query(QUERY), "invoice", "product", quantity="quantity", price="price")
    assert transactions.ids.tolist() == [1, 2, LARGE_ID]
    itemsets = rm.mine_itemsets(transactions, min_count=1)
    assert dict(zip(itemsets["itemset"], zip(itemsets["count"], itemsets["utility"], strict=True), strict=True)) == {
        ("007",): (1, 2),
        ("jam",): (1, 3.25),
        ("tea",): (2, 4.5),
        ("jam", "tea"): (1, 6.25),
    }


def test_table_with_nulls(run_query):
    result = run_query("SELECT NULLIF(product, '007') AS product, NULLIF(quantity, 4) AS quantity FROM sales")
    supports = rm.Transactions.from_table(result, column_types={"quantity": "category"}).item_support()
    expected = {"product=jam": 3, "product=tea": 2, "quantity=-1": 1, "quantity=1": 3, "quantity=2": 1}
    assert (supports * 6).round().to_dict() == expected


def test_sequences(run_query):
    result = run_query("SELECT 1 AS customer, invoice, product FROM sales WHERE invoice < 3 AND quantity > 0")
    sequences = rm.Sequences.from_long(result, "customer", "invoice", "product")
    assert (("jam", "tea"), ("jam", "tea")) in rm.mine_sequences(sequences, min_count=1)["sequence"].tolist()
