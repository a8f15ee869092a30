"""`concat_transactions` equals reading all rows at once, or rejects incompatible parts."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import rulemine as rm
from rulemine import Transactions

from_baskets = Transactions.from_baskets


def build_from_lines(frame, **options):
    return Transactions.from_long(frame, "order", "item", **options)


def test_concatenation_equals_reading_all_lines():
    rng = np.random.default_rng(0)
    order = np.sort(rng.integers(0, 30, 100))
    frame = pd.DataFrame(
        {
            "order": order,
            "item": rng.integers(0, 60, 100),
            "price": rng.random(100),
            "w": order + 0.5,
            "shop": order % 3,
        }
    )
    options = {"weights": "w", "weight_type": "sampling", "price": "price", "attributes": "shop"}
    expected = build_from_lines(frame, **options)
    actual = rm.concat_transactions(build_from_lines(part, **options) for _, part in frame.groupby(order // 10))
    assert (actual.items, actual.describe()) == (expected.items, expected.describe())
    assert (actual.weight_type, actual.sample_size) == ("sampling", expected.sample_size)
    assert_frame_equal(actual.to_pandas(), expected.to_pandas())
    assert_frame_equal(actual.attributes, expected.attributes)
    assert_frame_equal(*(rm.mine_high_utility(tx, top_k=9).to_pandas() for tx in (actual, expected)))


def test_items_are_matched_by_key():
    old = build_from_lines({"order": [1, 1], "item": [7, 8], "name": ["tea", "mug"]}, item_label="name")
    new = build_from_lines({"order": ["B", "B"], "item": [7, 9], "name": ["new tea", "mug"]}, item_label="name")
    tx = rm.concat_transactions([old, new])
    assert (list(map(set, tx)), tx.ids.tolist()) == ([{"mug", "tea"}, {"mug (9)", "tea"}], [1, "B"])
    assert tx._database.item_keys == {"tea": 7, "mug": 8, "mug (9)": 9}


def test_attributes_are_united():
    old = from_baskets([["a"]], attributes={"id": [2**60 + 1], "x": [1], "shop": pd.Categorical(["p"])})
    new = from_baskets([["b"]], attributes={"x": [1.5], "shop": pd.Categorical(["q"]), "is_web": [True]})
    expected = {
        "id": pd.array([2**60 + 1, None, None], "Int64"),
        "x": [1, 1.5, None],
        "shop": pd.Categorical(["p", "q", None]),
        "is_web": pd.array([None, True, None], "boolean"),
    }
    assert_frame_equal(rm.concat_transactions([old, new, from_baskets([["a"]])]).attributes, pd.DataFrame(expected))


def test_matrices_and_tables_keep_their_items():
    matrix = Transactions.from_matrix([[1, 0]], ["z", "a"])
    assert rm.concat_transactions([matrix, matrix]).to_matrix().tolist() == [[True, False]] * 2
    assert list(rm.concat_transactions([matrix, Transactions.from_matrix([[0, 1]], ["z", "b"])])) == [("z",), ("b",)]
    old = Transactions.from_table({"age": [19, 41]}, bins={"age": [30]})
    tx = rm.concat_transactions([old, old[:0], Transactions.from_table({"age": [50]}, bins=old.bins)])
    assert (tx.bins, tx.item_support().tolist()) == (old.bins, [1 / 3, 2 / 3])


@pytest.mark.parametrize(
    ("old", "new", "weight_type", "sample_size"),
    [
        ({}, {"weights": [4], "weight_type": "frequency"}, "frequency", 5),
        ({"weights": [2]}, {"weights": [4]}, None, 6),
        ({"weights": [1]}, {"weights": [4]}, "frequency", 5),
        ({"weights": [0.5], "sample_size": 3}, {"weights": [0.5], "sample_size": 4}, "frequency", 7),
        ({"weights": [0.5]}, {"weights": [1]}, "frequency", None),
    ],
)
def test_weights_are_combined(old, new, weight_type, sample_size):
    tx = rm.concat_transactions([from_baskets([["a"]], **old), from_baskets([["b"]], **new)])
    assert (tx.weight_type, tx.sample_size) == (weight_type, sample_size)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ([], "non-empty list"),
        (from_baskets([["a"]]), "non-empty list"),
        ([[["a"]]], "not list"),
        ([from_baskets([["7"]]), from_baskets([[7]])], "same type"),
        ([from_baskets([["a"]]), from_baskets([["a"]], [0.5])], "Only some parts have weights"),
        ([from_baskets([["a"]], [1]), from_baskets([["a"]], [2], weight_type="sampling")], "sampling weights"),
        ([from_baskets([["a"]]).with_negations(), from_baskets([["b"]])], "negated item '!a'"),
        ([from_baskets([["a"]], attributes={"x": [value]}) for value in (7, "7")], "incompatible types"),
        ([Transactions.from_table({"x": range(size)}) for size in (9, 19)], "different bins"),
        ([Transactions.from_table({"x": range(size)}) for size in (2, 19)], "different bins"),
        ([build_from_lines({"order": [1], "item": ["a"], "p": [2]}, price=name) for name in ("p", None)], "prices"),
    ],
)
def test_incompatible_parts_are_rejected(parts, message):
    with pytest.raises(rm.InputError, match=message):
        rm.concat_transactions(parts)


def read_lines(names, **options):
    return build_from_lines({"order": [1, 2], "item": ["A1", "B2"], "name": names}, **options)


def test_an_item_without_a_label_takes_that_of_a_later_part():
    parts = [read_lines(names, item_label="name") for names in ([None, "jam"], ["tea", "jelly"])]
    assert list(rm.concat_transactions(parts)) == [("tea",), ("jam",)] * 2


def test_a_part_with_keys_instead_of_labels_raises():
    with pytest.raises(rm.InputError, match="'A1', which is the key of 'tea'"):
        rm.concat_transactions([read_lines(["tea", "jam"], item_label="name"), read_lines(["tea", "jam"])])
