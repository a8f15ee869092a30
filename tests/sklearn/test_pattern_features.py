import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import rulemine as rm
from rulemine.sklearn import PatternFeatures
from rulemine.sklearn._pattern_selection import select_columns
from tests.datasets import make_customers
from tests.sklearn.baskets import make_labelled_baskets


@estimator_checks.parametrize_with_checks([PatternFeatures(max_features=5, max_conditions=2)])
def test_scikit_learn_estimator_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform,
    ],
)
def test_checks_of_feature_names_pass(check):
    check("PatternFeatures", PatternFeatures(max_features=5, max_conditions=1))


@pytest.mark.parametrize("has_target", [False, True])
def test_each_feature_marks_the_baskets_that_contain_its_pattern(has_target):
    baskets, y = make_labelled_baskets(0)
    model = pickle.loads(pickle.dumps(PatternFeatures(max_features=15).fit(baskets, y if has_target else None)))
    new_baskets = [*make_labelled_baskets(1, 50)[0], ["unknown"], []]
    patterns = [set(name.split(" and ")) for name in model.get_feature_names_out()]
    assert 1 < len(patterns) <= 15 and max(map(len, patterns)) > 1
    expected = [[pattern <= set(basket) for pattern in patterns] for basket in new_baskets]
    assert model.transform(new_baskets).toarray().tolist() == expected
    supports = [np.mean([pattern <= set(basket) for basket in baskets]) for pattern in patterns]
    assert model.patterns_["support"].tolist() == pytest.approx(supports)


def test_forward_selection_equals_repeated_least_squares():
    rng = np.random.default_rng(0)
    matrix, weights = rng.random((300, 10)) < 0.4, rng.integers(1, 4, 300).astype(float)
    y = matrix @ rng.normal(size=10) + rng.normal(size=300)
    expected = []

    def compute_score(column):
        x = matrix[:, [*expected, column]]
        return LinearRegression().fit(x, y, weights).score(x, y, weights)

    for _ in range(4):
        expected.append(max(range(10), key=compute_score))
    assert select_columns(sparse.csr_array(matrix), weights, sparse.csc_array(y[:, None]), 4) == expected


def test_a_numeric_target_yields_all_planted_interactions():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.integers(0, 4, (2000, 6)), columns=list("abcdef"))
    y = 1e9 + 3 * (x["a"] > 1) * (x["b"] > 1) - 2 * (x["c"] > 1) * (x["d"] <= 1) + rng.normal(size=2000)
    assert PatternFeatures().fit(x, y).get_feature_names_out()[:2].tolist() == ["a>1 and b>1", "c>1 and d<=1"]


def test_cross_validation_on_noise_is_at_chance():
    baskets, y = make_labelled_baskets(0, 600)
    pipeline = make_pipeline(PatternFeatures(), LogisticRegression())
    scores = cross_val_score(pipeline, baskets, np.random.default_rng(0).permutation(y), scoring="roc_auc", cv=3)
    assert scores.mean() == pytest.approx(0.5, abs=0.07)


def test_grid_search_over_transactions_prefers_pairs():
    baskets, y = make_labelled_baskets(0, 400)
    pipeline = make_pipeline(PatternFeatures(), LogisticRegression())
    grid = {"patternfeatures__max_conditions": [1, 2]}
    search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=2, error_score="raise")
    assert list(search.fit(rm.Transactions.from_baskets(baskets), y).best_params_.values()) == [2]


@pytest.mark.parametrize(("selector", "name"), [("cart", "jam and tea"), (["cart"], "cart=jam and cart=tea")])
def test_column_transformer_passes_a_column_of_baskets(selector, name):
    baskets, y = make_labelled_baskets(0)
    frame = pd.DataFrame({"cart": baskets, "age": np.arange(len(y))}, index=np.arange(len(y))[::-1])
    transformer = make_column_transformer((PatternFeatures(), selector), (StandardScaler(), ["age"]))
    output = transformer.set_output(transform="pandas").fit(frame, y).transform(frame[:20])
    assert output.index.equals(frame.index[:20])
    assert output[f"patternfeatures__{name}"].tolist() == [{"jam", "tea"} <= set(basket) for basket in baskets[:20]]


def test_features_of_a_table_row_do_not_depend_on_other_rows():
    train, test = make_customers(0), make_customers(1)[:200]
    model = PatternFeatures().fit(train.drop(columns="churn"), train["churn"])
    matrix = model.transform(test).toarray()
    assert model.get_feature_names_out().tolist().count("income is missing") == 1
    assert all(np.array_equal(model.transform(test[row : row + 1]).toarray()[0], matrix[row]) for row in range(5))
    output = model.set_output(transform="polars").transform(pl.from_pandas(test))
    assert output["income is missing"].to_list() == test["income"].isna().tolist()


def test_input_features_replace_the_default_column_names():
    matrix = sparse.csr_array(np.tile([[1, 1], [1, 0], [0, 1], [0, 0]], (50, 1)))
    model = PatternFeatures().fit(matrix, [1, 0, 0, 0] * 50)
    assert model.get_feature_names_out(["tea", "jam"]).tolist() == ["tea and jam"]


@pytest.mark.parametrize(("x", "message"), [([[], []], "are empty"), (np.ones((5, 2)), "No column of X varies")])
def test_data_without_items_raises(x, message):
    with pytest.raises(rm.InputError, match=message):
        PatternFeatures().fit(x)
