import inspect
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import sklearn
from mlxtend import frequent_patterns as reference
from mlxtend.preprocessing import TransactionEncoder as ReferenceEncoder
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.naive_bayes import BernoulliNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.validation import check_is_fitted

from rulemine import mlxtend as compat
from rulemine.mlxtend import frequent_patterns
from tests.helpers import parse_baskets
from tests.oracles.itemsets import iterate_subsets

pytestmark = pytest.mark.filterwarnings("ignore")
MINERS = ["apriori", "fpgrowth", "fpmax", "hmine"]


def make_one_hot_frame(seed, row_count=97):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.random((row_count, 7)) < [*rng.uniform(0.3, 0.8, 6), 1], columns=list("gfedcba"))


def sort_by_itemsets(frame, keys):
    return frame.iloc[
        sorted(range(len(frame)), key=lambda row: [sorted(frame[key].iloc[row]) for key in keys])
    ].reset_index(drop=True)


def assert_tables_equal(actual, expected, keys):
    assert len(expected) and all(type(cell) is frozenset for key in keys for cell in actual[key])
    pd.testing.assert_frame_equal(
        sort_by_itemsets(actual, keys), sort_by_itemsets(expected, keys), check_dtype=False, atol=1e-12
    )


@pytest.mark.parametrize("name", [*MINERS, "association_rules"])
def test_signatures_match_mlxtend(name):
    actual, expected = (
        [
            (parameter.name, parameter.default)
            for parameter in inspect.signature(getattr(module, name)).parameters.values()
        ]
        for module in (compat, reference)
    )
    assert actual == expected


@pytest.mark.parametrize("name", MINERS)
@pytest.mark.parametrize("seed", range(4))
def test_itemsets_match_mlxtend(name, seed):
    frame = make_one_hot_frame(seed).astype([bool, int, pd.SparseDtype(bool, False), bool][seed])
    options = {
        "min_support": 0.15,
        "use_colnames": seed % 2 == 0,
        "max_len": 2 if seed == 3 and name != "fpmax" else None,
    }
    actual, expected = (
        getattr(compat, name)(frame, **options),
        getattr(reference, name)(make_one_hot_frame(seed), **options),
    )
    assert_tables_equal(actual, expected, ["itemsets"])
    assert name != "apriori" or actual["itemsets"].tolist() == expected["itemsets"].tolist()
    assert list(getattr(compat, name)(frame.iloc[:, :2], min_support=1)) == ["support", "itemsets"]


@pytest.mark.parametrize(
    "options",
    [{}, {"support_only": True, "min_threshold": 0.3}, {"return_metrics": ["lift", "support"], "min_threshold": 0.61}]
    + [{"metric": name, "min_threshold": 0.0123} for name in reference.association_rules.__defaults__[-1]],
)
def test_rules_match_mlxtend(options):
    itemsets, options = (
        reference.fpgrowth(make_one_hot_frame(0), 0.15, use_colnames=True),
        {"min_threshold": 0.8123} | options,
    )
    itemsets = itemsets[itemsets["itemsets"].map(len) > 1] if options.get("support_only") else itemsets
    assert_tables_equal(
        compat.association_rules(itemsets, **options),
        reference.association_rules(itemsets, **options),
        ["antecedents", "consequents"],
    )


@pytest.mark.parametrize("options", [{}, {"support_only": True}, {"return_metrics": ["lift"]}])
def test_an_empty_rule_table_matches_mlxtend(options):
    itemsets = reference.apriori(make_one_hot_frame(0), 0.15)
    assert compat.association_rules(itemsets, min_threshold=2, **options).equals(
        reference.association_rules(itemsets, min_threshold=2, **options)
    )


def test_thresholds_are_inclusive():
    frame = pd.DataFrame({"a": np.arange(100) < 40, "b": np.arange(100) < 30, "c": np.arange(100) < 7})
    assert frozenset("c") in set(compat.fpgrowth(frame, 0.07, use_colnames=True)["itemsets"])
    itemsets = compat.fpgrowth(frame[["a", "b"]], 0.1)
    assert len(compat.association_rules(itemsets, min_threshold=0.75)) == 2
    assert len(compat.association_rules(itemsets.assign(support=itemsets["support"] / np.pi), min_threshold=0.75)) == 2


def make_frame_with_nulls(seed):
    return (
        make_one_hot_frame(seed, 40).iloc[:, :5].astype(float).mask(np.random.default_rng(seed).random((40, 5)) < 0.2)
    )


@pytest.mark.parametrize("seed", range(5))
def test_null_values_follow_the_definition(seed):
    frame = make_frame_with_nulls(seed)
    supports = {itemset: (frame[list(itemset)].dropna() == 1).all(axis=1).mean() for itemset in iterate_subsets(frame)}
    frequent = {itemset: support for itemset, support in supports.items() if support >= 0.25}
    maximal = {
        itemset: support for itemset, support in frequent.items() if not any(itemset < other for other in frequent)
    }
    for miner, expected in ((compat.fpgrowth, frequent), (compat.fpmax, maximal)):
        actual = miner(frame, 0.25, null_values=True, use_colnames=True)
        assert dict(zip(actual["itemsets"], actual["support"], strict=True)) == expected


@pytest.mark.parametrize("use_colnames", [False, True])
def test_rules_with_null_values_match_mlxtend(use_colnames):
    frame = make_frame_with_nulls(0)
    itemsets = compat.fpgrowth(frame, 0.001, null_values=True, use_colnames=use_colnames, max_len=3)
    options = {"num_itemsets": 40, "df_orig": frame, "null_values": True, "min_threshold": 0.4321}
    assert_tables_equal(
        compat.association_rules(itemsets, **options),
        reference.association_rules(itemsets, **options),
        ["antecedents", "consequents"],
    )


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda module, frame, itemsets: module.apriori(frame, 0), ValueError),
        (lambda module, frame, itemsets: module.fpgrowth(frame * 2), ValueError),
        (lambda module, frame, itemsets: module.fpmax(make_frame_with_nulls(0)), ValueError),
        (lambda module, frame, itemsets: module.association_rules(itemsets[:0]), ValueError),
        (lambda module, frame, itemsets: module.association_rules(itemsets[["support"]]), ValueError),
        (lambda module, frame, itemsets: module.association_rules(itemsets, metric="unknown"), ValueError),
        (lambda module, frame, itemsets: module.association_rules(itemsets, return_metrics=["unknown"]), KeyError),
        (lambda module, frame, itemsets: module.association_rules(itemsets[1:]), KeyError),
        (lambda module, frame, itemsets: module.association_rules(itemsets, null_values=True), TypeError),
    ],
)
def test_exception_types_match_mlxtend(call, error):
    for module in (reference, compat):
        with pytest.raises(error):
            call(module, make_one_hot_frame(0), reference.apriori(make_one_hot_frame(0), 0.2))


def test_the_encoder_matches_mlxtend():
    baskets, encoder, reference_encoder = parse_baskets("cab b dbb"), compat.TransactionEncoder(), ReferenceEncoder()
    matrix = encoder.fit(baskets).transform(baskets)
    assert matrix.dtype == bool and np.array_equal(matrix, reference_encoder.fit_transform(baskets))
    assert np.array_equal(encoder.fit_transform(baskets, sparse=True).toarray(), matrix)
    assert (encoder.columns_, encoder.columns_mapping_) == (
        reference_encoder.columns_,
        reference_encoder.columns_mapping_,
    )
    assert encoder.inverse_transform(matrix) == reference_encoder.inverse_transform(matrix)
    pd.testing.assert_frame_equal(
        *(instance.set_output(transform="pandas").transform(baskets) for instance in (encoder, reference_encoder))
    )
    with pytest.raises(KeyError):
        encoder.transform([["z"]])


def test_the_package_imports_neither_mlxtend_nor_scikit_learn():
    code = "import sys, rulemine.mlxtend; print(sorted({'mlxtend', 'sklearn'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_the_error_for_an_invalid_cell_has_the_full_column_name():
    with pytest.raises(ValueError, match=r"'Season Pass Gold', row 1, contains 2.*allowed values"):
        compat.fpgrowth(pd.DataFrame({"Season Pass Gold": [1, 2]}))


def test_the_encoder_follows_scikit_learns_output_setting():
    baskets = pd.Series([["a", "b"], ["a"]], ["x", "y"])
    with sklearn.config_context(transform_output="pandas"):
        assert compat.TransactionEncoder().fit_transform(baskets).index.tolist() == ["x", "y"]
    frame = compat.TransactionEncoder().set_output(transform="polars").fit_transform(baskets)
    assert frame.to_dict(as_series=False) == {"a": [True, True], "b": [True, False]}


def test_the_import_paths_are_those_of_mlxtend():
    assert frequent_patterns.__all__ == reference.__all__
    assert frequent_patterns.association_rules is compat.association_rules


@pytest.mark.parametrize("encoder_type", [ReferenceEncoder, compat.TransactionEncoder])
def test_the_encoder_is_a_scikit_learn_transformer(encoder_type):
    baskets = parse_baskets("ab a")
    for call_on_unfitted in (check_is_fitted, encoder_type.get_feature_names_out):
        with pytest.raises(NotFittedError):
            call_on_unfitted(encoder_type())
    check_is_fitted(encoder_type().fit(baskets))
    assert list(clone(encoder_type().set_output(transform="pandas")).fit_transform(baskets)) == ["a", "b"]
    assert make_pipeline(encoder_type(), FunctionTransformer(np.sum)).fit_transform(baskets) == 3


def test_the_encoder_works_in_a_pipeline_with_a_classifier():
    pipeline = make_pipeline(compat.TransactionEncoder(), BernoulliNB()).fit(
        parse_baskets("ab c ab c"), np.array([1, 0, 1, 0])
    )
    assert pipeline.predict(parse_baskets("c ab")).tolist() == [0, 1]
    assert pipeline[:1].get_feature_names_out().tolist() == ["a", "b", "c"]
