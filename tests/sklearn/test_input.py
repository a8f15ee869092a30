import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import rulemine as rm
from rulemine.errors import UnknownItemsWarning
from rulemine.sklearn import PatternFeatures, RuleClassifier, _classifier
from tests.datasets import make_customers
from tests.sklearn.baskets import make_labelled_baskets

CONVERTERS = {
    "lists": list,
    "sets": lambda baskets: list(map(set, baskets)),
    "iterator": iter,
    "pandas": pd.Series,
    "polars": pl.Series,
    "transactions": rm.Transactions.from_baskets,
    "sparse": lambda baskets: 3 * rm.Transactions.from_baskets(baskets).to_matrix(sparse=True),
}


@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
def test_classifier_recovers_planted_pairs_from_each_form_of_baskets(convert):
    baskets, y = make_labelled_baskets(0, 500)
    model = RuleClassifier(max_rules=2).fit(convert(baskets), y)
    assert set(model.rules_["rule"]) in ({"jam and tea", "ale and rice"}, {"x4 and x7", "x0 and x6"})
    new_baskets, new_y = make_labelled_baskets(1, 200)
    assert model.score(convert(new_baskets), new_y) > 0.93


def test_unknown_items_and_variants_of_labels_are_ignored():
    baskets, _ = make_labelled_baskets(0, 300)
    model = RuleClassifier(max_rules=1).fit(baskets, ["tea" in basket for basket in baskets])
    assert model.predict([["tea", "new"], ["milk", "new"]]).tolist() == [True, False]
    with pytest.warns(UnknownItemsWarning, match="'Tea'"):
        assert model.predict([["Tea", "jam"]]).tolist() == [False]


def test_a_dense_numeric_column_of_a_sparse_matrix_keeps_its_values():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.random(400) < 0.4, rng.integers(1, 16, 400)])
    model = RuleClassifier(max_rules=1).fit(sparse.csr_array(x), (x[:, 0] > 0) & (x[:, 1] > 7))
    assert model.rules_["rule"].tolist() == ["x1>7 and x0"]
    assert model.predict(np.array([[1, 9], [1, 2], [0, 9]])).tolist() == [True, False, False]


def test_renamed_items_are_matched_by_key():
    def read_lines(name):
        lines = {"order": range(60), "code": [1, 2] * 30, "name": [name, "jam"] * 30}
        return rm.Transactions.from_long(lines, "order", "code", item_label="name")

    model = PatternFeatures().fit(read_lines("ale"))
    assert (model.transform(read_lines("beer")) != model.transform(read_lines("ale"))).nnz == 0


@pytest.mark.parametrize("is_sampled", [False, True])
@pytest.mark.parametrize("is_table", [False, True])
def test_integer_weights_equal_shuffled_repeated_rows(is_table, is_sampled, monkeypatch):
    if is_sampled:
        monkeypatch.setattr(_classifier, "_MAX_MATRIX_SIZE", 0)
        monkeypatch.setattr(_classifier, "_MIN_SAMPLE_SIZE", 100)
    baskets, y = make_labelled_baskets(0, 400)
    x = make_customers(0)[:400] if is_table else pd.Series(baskets)
    y = x.pop("churn").to_numpy() if is_table else y
    rng = np.random.default_rng(0)
    weights = rng.integers(0, 4, 400)
    rows = rng.permutation(np.arange(400).repeat(weights))
    weighted, repeated = RuleClassifier(4).fit(x, y, weights), RuleClassifier(4).fit(x.iloc[rows], y[rows])
    assert len(weighted.rules_) > 0
    pd.testing.assert_frame_equal(weighted.rules_, repeated.rules_)


@pytest.mark.parametrize("scale", [1e-6, 1e7, 1e17])
def test_probabilities_follow_the_weighted_class_frequencies(scale):
    baskets, y = make_labelled_baskets(0, 400)
    weights = scale * np.where(y, 0.5, 4.5)
    model = RuleClassifier(2).fit(rm.Transactions.from_baskets(baskets, weights), y)
    assert "jam and tea" in set(model.rules_["rule"])
    assert weights @ model.predict_proba(baskets)[:, 1] == pytest.approx(weights @ y)
