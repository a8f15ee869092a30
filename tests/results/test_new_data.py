"""Masks are aligned with rows by id, and new data with the mined items by label. A mismatch raises an error."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import rulemine as rm
from rulemine.errors import UnknownItemsWarning

pytestmark = pytest.mark.quick
T = rm.Transactions


def make_invoices(line_count):
    keys = np.random.default_rng(0).permutation(line_count) // 3 + 1000
    return pd.DataFrame({"invoice": keys, "item": np.array(["tea", "milk"])[keys % 2]})


def read_through_csv(frame, directory):
    frame.to_csv(directory / "lines.csv", index=False)
    return rm.read_transactions(directory / "lines.csv", basket="invoice", item="item")


READERS = {
    "pandas": lambda frame, _: T.from_long(frame, "invoice", "item"),
    "sliced": lambda frame, _: T.from_long(frame, "invoice", "item")[5:],
    "polars": lambda frame, _: T.from_long(pl.from_pandas(frame), "invoice", "item"),
    "arrow text": lambda frame, _: T.from_long(frame.astype(str).astype("string[pyarrow]"), "invoice", "item"),
    "file": read_through_csv,
}


@pytest.mark.parametrize("line_count", [30, 99_999])
@pytest.mark.parametrize("reader_name", READERS)
def test_a_series_mask_is_matched_by_id(reader_name, line_count, tmp_path):
    frame = make_invoices(line_count)
    rows = READERS[reader_name](frame, tmp_path)
    has_tea = frame.groupby("invoice")["item"].first() == "tea"
    assert rows.items == ["milk", "tea"]
    assert set(rows[has_tea]) == {("tea",)} and set(rows[~has_tea]) == {("milk",)}
    assert len(rows[has_tea]) + len(rows[~has_tea]) == len(rows)
    with pytest.raises(rm.InputError, match="lacks the id"):
        rows[has_tea.rename(lambda key: key + 5)]
    positional_mask = rows.to_pandas()["items"].map(lambda basket: basket == ("tea",))
    assert set(rows[positional_mask]) == {("tea",)}


def test_a_series_of_weights_is_matched_by_id():
    rows = T.from_baskets({"x": ["a"], "y": ["b"]}, pd.Series({"y": 1, "x": 5}))
    assert rows.weights.tolist() == [5, 1]


@pytest.mark.parametrize("values", [[True, False], [1, 0]])
def test_a_null_in_a_dictionary_column_is_missing(values):
    table = pa.table({"a": pa.DictionaryArray.from_arrays(pa.array([0, None, 1]), pa.array(values))})
    with pytest.raises(rm.InputError, match="row 1, is missing"):
        T.from_matrix(table)
    assert T.from_matrix(table, missing="absent").to_matrix().ravel().tolist() == [True, False, False]


def test_different_bins_raise_an_error():
    table = pd.DataFrame({"age": range(30), "town": ["a", "b", "b"] * 10})
    rules = rm.mine_rules(T.from_table(table), min_count=1)
    for method in (rules.rescore, rules.recommend, lambda data: rules.rows(0, data)):
        with pytest.raises(rm.InputError, match="'age' has different bins") as error_info:
            method(T.from_table(table[:12]))
        assert error_info.value.option == "bins"
    assert rules.rescore(T.from_table(table[:12], bins=rules.bins))["count"].sum() == 24


@pytest.mark.parametrize(
    ("mined_label", "new_label"), [("CUP", "CUP "), ("10", 10), (10, "10.0"), ("Cup", "cup"), ("é", "e\u0301")]
)
def test_near_duplicate_labels_raise_an_error(mined_label, new_label):
    rules = rm.mine_rules([[mined_label, "tea"]], min_count=1)
    for method in (rules.rescore, rules.recommend, rm.mine_itemsets([[mined_label, "tea"]], min_count=1).rescore):
        with pytest.raises(rm.InputError, match="where the other has") as error_info:
            method([[new_label, "tea"]])
        assert repr(new_label) in error_info.value.cause and repr(mined_label) in error_info.value.cause


def test_items_may_be_absent_or_new():
    rules = rm.mine_rules([["cup", "tea"]], min_count=1)
    assert rules.rescore([["tea", "jam"]])["count"].tolist() == [0, 0]
    with pytest.warns(UnknownItemsWarning, match="'jam'"):
        assert rules.recommend(["tea", "jam"])["item"].tolist() == ["cup"]


def test_many_itemsets_are_counted_in_a_single_item_occurrence(root_layout):
    itemsets = rm.mine_itemsets(np.ones((1, 400)), min_count=1, max_len=2)
    assert itemsets.rescore(np.eye(400)[[399]])["count"].sum() == 1
