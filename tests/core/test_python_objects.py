"""Tests baskets in every type of container, and the Python objects that kernels read and create."""

import gc
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import rulemine as rm
from rulemine._core.itemset_array import take_objects

CONTAINERS = {
    "lists": lambda lists: lists,
    "sets": lambda lists: list(map(set, lists)),
    "generators": lambda lists: (iter(basket) for basket in lists),
    "arrays": lambda lists: [np.array(basket, object) for basket in lists],
    "arrow": pa.array,
    "sliced chunks": lambda lists: pa.chunked_array([pa.array(lists)[:1], pa.array(lists)[1:]]),
    "polars": pl.Series,
    "series of arrays": lambda lists: pa.array(lists).to_pandas(),
    "series in arrow": lambda lists: pa.array(lists).to_pandas(types_mapper=pd.ArrowDtype),
    "frame of arrays": lambda lists: pa.table({"items": lists}).to_pandas(),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("label", [int, str, "a long name with the number {}".format])
@pytest.mark.parametrize("n_rows", [5, 70_000])
def test_every_container_gives_the_same_baskets(container, label, n_rows):
    numbers = np.random.default_rng(0).integers(2, 900, (n_rows, 4)).tolist()
    lists = [
        [*map(label, basket[: index % 5]), *[None] * (index % 2), *map(label, basket[:2])]
        for index, basket in enumerate(numbers)
    ]
    lists[3] = []
    assert list(rm.as_transactions(CONTAINERS[container](lists))) == [
        tuple(sorted(set(basket) - {None})) for basket in lists
    ]


@pytest.mark.parametrize("container", ["arrow", "polars", "series of arrays"])
def test_error_names_the_missing_basket(container):
    with pytest.raises(rm.InputError, match="Basket 1 is None"):
        rm.as_transactions(CONTAINERS[container]([["a"], None]))


@pytest.mark.parametrize("basket", [[["a"]], np.zeros((2, 2)), np.array(3)])
def test_error_names_the_basket_with_an_invalid_label(basket):
    with pytest.raises(rm.InputError, match="Basket 1"):
        rm.as_transactions([np.array([5, 6]), basket])


def test_labels_with_equal_hashes_remain_distinct():
    assert hash(-1) == hash(-2)
    assert list(rm.as_transactions([[-1], [-2, 7], [-1.0, -2.0]] * 300)) == [(-1,), (-2, 7), (-2, -1)] * 300


def test_reference_counts_are_unchanged():
    label = f"label {id(sys)}"
    basket = [label, "".join(label), "b"]

    def count_references():
        gc.collect()
        return sys.getrefcount(label), sys.getrefcount(basket[1]), sys.getrefcount(basket)

    rm.mine_rules([basket] * 500, min_count=1).to_pandas()
    before = count_references()
    rm.mine_rules([basket] * 500, min_count=1).to_pandas(sets=frozenset)
    assert count_references() == before


def test_hash_that_mutates_the_basket_or_raises_gives_an_error():
    class MutatingLabel:
        def __hash__(self):
            basket.clear()
            return 1

    class FailingLabel:
        def __hash__(self):
            raise KeyError("hash failed")

    basket = [MutatingLabel() for _ in range(1000)]
    with pytest.raises(IndexError):
        rm.as_transactions([basket])
    with pytest.raises(KeyError, match="hash failed"):
        rm.as_transactions([["a", FailingLabel()]])


@pytest.mark.parametrize("container", ["series of arrays", "frame of arrays"])
def test_nanosecond_labels_remain_datetimes(container):
    day = np.datetime64("2020-01-01", "ns")
    lists = pa.array([[], [day], [day]], pa.list_(pa.timestamp("ns")))
    assert list(map(str, rm.as_transactions(CONTAINERS[container](lists)).items)) == [str(day)]


def test_equal_labels_merge_across_copies_and_subclasses():
    class CaseInsensitiveLabel(str):
        def __eq__(self, other):
            return self.lower() == other

        def __hash__(self):
            return hash(self.lower())

    names = [f"café {number}\ud800" for number in range(50)]
    converters = (str, "".join, lambda name: CaseInsensitiveLabel(name.upper()), "".join, str)
    baskets = [[convert(name)] for convert in converters for name in names * 8]
    assert list(rm.as_transactions(baskets)) == [(name,) for name in names] * 40


def test_input_list_is_not_modified():
    baskets = [range(2), ["a"]]
    rm.as_transactions(baskets)
    assert baskets == [range(2), ["a"]]


def test_taken_objects_are_owned_by_the_result():
    objects = np.fromiter((object() for _ in range(3)), object)
    initial_count = sys.getrefcount(objects[1])
    taken = take_objects(objects, np.array([1, 2, 1] * 10))
    assert taken.tolist() == objects[[1, 2, 1] * 10].tolist()
    assert sys.getrefcount(objects[1]) == initial_count + 20
    assert len(take_objects(objects, np.empty(0, np.int32))) == 0
