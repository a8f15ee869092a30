"""Spark frames as input, in a local session. These tests need the extra `test-spark` and Java."""

from datetime import datetime
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest

import rulemine as rm
from tests.helpers import get_rule_counts

spark_sql = pytest.importorskip("pyspark.sql")

BASKETS = [["tea", "jam"], ["tea"], ["007", "jam", "tea"]]
COLUMNS = ["invoice", "product", "price", "time"]
LINES = [
    (invoice, product, Decimal("1.25"), datetime(2026, 1, 1 + invoice))
    for invoice, products in enumerate(BASKETS)
    for product in products
]


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", "no-python-on-the-executors")
        with spark_sql.SparkSession.builder.master("local[1]").config(map=settings).getOrCreate() as session:
            yield session


@pytest.fixture(scope="module")
def lines(spark):
    return spark.createDataFrame(pd.DataFrame(LINES, columns=COLUMNS)).repartition(2)


def count_rules(data):
    return get_rule_counts(rm.mine_rules(data, min_count=1, min_confidence=0))


def test_line_items(lines):
    transactions = rm.Transactions.from_long(lines, "invoice", "product", price="price", attributes=["time"])
    assert count_rules(transactions) == count_rules(BASKETS)
    assert rm.mine_itemsets(transactions, min_count=3)["utility"].tolist() == [3.75]
    assert transactions.attributes["time"].dtype.kind == "M"


def test_arrays_and_matrices_go_directly_to_a_miner(lines):
    baskets = lines.groupBy("invoice").agg(spark_sql.functions.collect_list("product").alias("items"))
    matrix = lines.groupBy("invoice").pivot("product").count().fillna(0).drop("invoice")
    assert count_rules(baskets.select("items")) == count_rules(matrix) == count_rules(BASKETS)


def test_discover_with_a_target(spark):
    table = spark.range(200).selectExpr("IF(id % 2 = 0, 'a', 'b') AS kind", "IF(id % 2 = 0, 'yes', 'no') AS sold")
    [rule] = rm.discover(table, target="sold=yes")
    assert (rule.antecedent, rule.count) == (("kind=a",), 100)


def test_a_scan_reads_the_files_that_spark_writes(lines, tmp_path):
    lines.write.partitionBy("invoice").parquet(str(tmp_path / "lines"))
    scan = rm.scan_transactions(tmp_path / "lines", basket="invoice", item="product")
    assert count_rules(scan) == count_rules(BASKETS)


def test_results_convert_to_a_spark_frame(spark):
    rules = rm.mine_rules(BASKETS, min_count=2, min_confidence=1)
    [row] = spark.createDataFrame(pa.table(rules)).collect()
    assert (row.antecedent, row.consequent, row.confidence) == (["jam"], ["tea"], 1)
