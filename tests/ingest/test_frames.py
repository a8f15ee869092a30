"""Tests of reading frames from, and exporting results to, each supported library."""

import io

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import rulemine as rm

T = rm.Transactions
LINES = pa.table({"order": [1, 1, 2, 3], "product": ["a", "b", "a", "b"], "count": [1, 2, 1, -1]})
BASKETS = [("a", "b"), ("a",)]


class ArrowStreamOnly:
    def __init__(self, table):
        self._reader = table.to_reader()

    def __arrow_c_stream__(self, requested_schema=None):
        return self._reader.__arrow_c_stream__(requested_schema)


FRAME_CONVERTERS = {
    "pandas": lambda table: table.to_pandas(),
    "pandas on Arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_arrow,
    "lazy": lambda table: pl.from_arrow(table).lazy(),
    "duckdb": duckdb.from_arrow,
    "reader": lambda table: table.to_reader(),
    "stream": ArrowStreamOnly,
}


@pytest.mark.parametrize("frame_type", FRAME_CONVERTERS)
def test_every_frame_type_in_every_layout(frame_type):
    convert_table = FRAME_CONVERTERS[frame_type]
    assert list(T.from_long(convert_table(LINES), "order", "product", quantity="count")) == BASKETS
    for table in (
        pa.table({"a": [True, True], "b": [1, 0]}),
        pa.table({"id": ["x", "y"], "a": [1, 1], "b": ["yes", "no"]}),
        pa.table({"items": [["b", "a"], ["a"]]}),
        pa.table({"when": [5, 5], "items": [["b", "a"], ["a", None]]}),
    ):
        assert list(rm.as_transactions(convert_table(table))) == BASKETS
    assert list(T.from_baskets(convert_table(pa.table({"items": [["b", "a"], ["a"]]})))) == BASKETS
    assert list(T.from_baskets(convert_table(pa.table({"1": ["b", "a"], "2": ["a", None]})))) == BASKETS
    assert T.from_table(convert_table(LINES.drop_columns("order")), bins={"count": [0]}).items[-1] == "count=[0, inf)"
    assert len(rm.mine_rules(BASKETS, min_count=1).recommend(convert_table(pa.table({"items": [["a"], ["b"]]})))) == 2


def test_to_pandas_round_trips():
    tx = T.from_baskets({"A": ["a", "b"], "B": ["a"]}, [2, 1])
    for restored in (rm.as_transactions(tx.to_pandas()), T.from_baskets(tx.to_pandas())):
        assert (list(restored), restored.ids.tolist(), restored.weights.tolist()) == (BASKETS, ["A", "B"], [2, 1])


def test_duckdb_decimal_columns_are_read_as_numbers():
    sums = duckdb.from_arrow(LINES).aggregate('"order", product, sum(count) AS n, sum(1.5) AS w').order("1, 2")
    tx = T.from_long(sums, "order", "product", "w", quantity="n")
    assert (list(tx), tx.weights.tolist()) == (BASKETS, [1.5, 1.5])
    pivot = duckdb.sql("SELECT sum(x) AS a, sum(x - 1) AS b FROM (VALUES (1, 2), (2, 1)) t(k, x) GROUP BY k ORDER BY k")
    assert list(T.from_matrix(pivot, quantities="presence")) == BASKETS


def make_customers():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"customerID": [f"{7000 + row}-AB" for row in range(60)], "senior": rng.integers(0, 2, 60)})
    frame["name"] = [f"name {row}" for row in range(60)]
    frame["plan"] = rng.choice(["month", "year "], 60)
    frame["total"] = [" " if row % 20 == 0 else f"{row * 7.5}" for row in range(60)]
    frame["zip"] = rng.choice(["01067", "10115", "20095", "80331"], 60)
    return frame


@pytest.mark.parametrize("frame_type", FRAME_CONVERTERS)
def test_frame_and_file_are_binned_identically(frame_type):
    from_file = rm.read_transactions(io.StringIO(make_customers().to_csv(index=False)), "table")
    tx = T.from_table(FRAME_CONVERTERS[frame_type](pa.table(make_customers())))
    assert (list(tx), tx.ids.tolist(), tx.bins) == (
        list(from_file),
        make_customers()["customerID"].tolist(),
        from_file.bins,
    )
    assert len(tx.items) == 2 + 2 + 3 + 4 and "plan=year" in tx.items
    assert tx.summary().description.left_out == ("name",)


def test_pandas_index_is_kept_as_ids():
    frame = make_customers()[::-2]
    assert len(T.from_table(frame)[frame["senior"] == 1]) == frame["senior"].sum()
    shuffled = pd.DataFrame({"id": [2, 0, 1], "x": list("abb")})
    assert list(T.from_table(shuffled)[shuffled["x"] == "a"]) == [("x=a",)]
    assert list(T.from_long(LINES.to_pandas().set_index("order")[:3], "order", "product")) == BASKETS


def test_numeric_text_can_be_read_as_categories():
    frame = pd.DataFrame({"zip": [str(10000 + row % 30) for row in range(99)] + ["abroad"]})
    with pytest.raises(rm.InputError, match=r"'abroad'.*'category'"):
        T.from_table(frame)
    assert len(T.from_table(frame, bins={"zip": None}).items) == len(T.from_table(frame.astype("category")).items) == 31


@pytest.mark.parametrize("products", [["a", "b", "a"], [17, 23, 17]])
def test_error_for_long_frame_suggests_from_long(products):
    with pytest.raises(rm.InputError, match="from_long"):
        rm.mine_rules(pd.DataFrame({"order": [7, 7, 8], "product": products}), 0.1)
    with pytest.raises(rm.InputError, match=r"quantities.*from_matrix"):
        rm.mine_rules(np.array([[2, 0], [1, 1]]), 0.1)


@pytest.mark.parametrize("labels", [("a", "b"), (1, 2), (1, "b")])
def test_results_convert_to_polars_and_duckdb(labels):
    rules = rm.mine_rules([labels, labels[:1]], min_count=1, min_confidence=1)
    antecedent, consequent = labels[::-1] if isinstance(labels[0], type(labels[1])) else map(str, labels[::-1])
    assert (
        pl.DataFrame(rules).rows()
        == duckdb.sql("SELECT * FROM rules").fetchall()
        == [([antecedent], [consequent], 1, 0.5, 1, 1)]
    )
    assert pl.DataFrame(rules[:0]).columns == list(rules.to_pandas())


def test_join_option_concatenates_labels(tmp_path):
    itemsets = rm.mine_itemsets([["=a", "b"]], 1).sort("itemset")
    texts = ["=a", "=a + b", "b"]
    assert (
        itemsets.to_pandas(join=" + ")["itemset"].tolist()
        == itemsets.to_arrow(join=" + ")["itemset"].to_pylist()
        == texts
    )
    for extension, read in (("parquet", pd.read_parquet), ("xlsx", pd.read_excel), ("csv", pd.read_csv)):
        rm.export(itemsets, tmp_path / f"s.{extension}", join=" + ")
        expected = ["'=a", "'=a + b", "b"] if extension == "csv" else texts
        assert read(tmp_path / f"s.{extension}")["itemset"].tolist() == expected
    rm.export(T.from_baskets(BASKETS), tmp_path / "rows.jsonl", join="|")
    assert pd.read_json(tmp_path / "rows.jsonl", lines=True)["items"].tolist() == ["a|b", "a"]


@pytest.mark.parametrize("max_length", [1, 8, 9, 16, 17, 19, 20])
@pytest.mark.parametrize("string_type", [pa.string(), pa.large_string()])
def test_strings_that_differ_in_one_byte_or_in_length_stay_distinct(max_length, string_type):
    texts = [filler * size + suffix for size in range(max_length) for filler in "a\0" for suffix in "ab\0"]
    cells = [texts[index] for index in np.random.default_rng(max_length).integers(len(texts), size=300_000)]
    lists = pa.ListArray.from_arrays(np.arange(len(cells) + 1), pa.array(cells, string_type))
    assert T.from_baskets(lists).to_pandas()["items"].tolist() == [(cell,) for cell in cells]


def test_large_categorical_table_matches_get_dummies():
    rng = np.random.default_rng(0)
    sizes = [200] + [3] * 40
    frame = pd.DataFrame({f"c{index}": rng.integers(size, size=70_000) for index, size in enumerate(sizes)})
    frame = frame.astype(str).radd("v").mask(rng.random(frame.shape) < 0.01)
    tx = T.from_table(frame)
    assert (tx.to_matrix() == pd.get_dummies(frame, prefix_sep="=")[tx.items].to_numpy()).all()
