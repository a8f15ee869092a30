"""`discover`, compared with a brute-force oracle."""

import os
import pickle
import random

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import rulemine as rm
from rulemine.discovery import _ranking, _threshold_search
from rulemine.distributed import _backend as dask_backend
from rulemine.errors import ReadingWarning
from tests.datasets import make_customers
from tests.helpers import run_command
from tests.oracles import discovery as oracle

pytestmark = pytest.mark.quick


def make_dependent_matrix(seed, n_rows, n_items):
    """Return a matrix in which each item is noise, or a noisy Boolean function of earlier items."""
    rng = np.random.default_rng(seed)
    matrix = rng.random((n_rows, n_items)) < rng.uniform(0.05, 0.8, n_items)
    for item in range(2, n_items):
        a, b, c = (matrix[:, index] for index in rng.integers(0, item, 3))
        source = [matrix[:, item], a, ~a, a & b, a | b, a ^ b, a & b & c, a | b | c, a & ~a][rng.integers(9)]
        matrix[:, item] = source ^ (rng.random(n_rows) < rng.choice([0, 0.03, 0.15]))
    return matrix


def list_rule_tables(rules):
    tables = rules.contingency
    cells = zip(tables.n11, tables.n10, tables.n01, tables.n00, strict=True)
    return [(rule.antecedent, rule.consequent[0], table) for rule, table in zip(rules, cells, strict=True)]


@pytest.mark.parametrize("layout", ["bitsets", "lists"])
@pytest.mark.parametrize("seed", range(int(os.environ.get("RULEMINE_EXAMPLES", 40))))
def test_discover_equals_brute_force(seed, layout, monkeypatch):
    monkeypatch.setattr(_threshold_search, "should_use_bitsets", lambda *_: layout == "bitsets")
    monkeypatch.setattr(_threshold_search, "_CANDIDATES_PER_CALL", 3)
    monkeypatch.setattr(_ranking, "_INITIAL_BATCH_SIZE", 2)
    rng = random.Random(seed)
    matrix = make_dependent_matrix(seed, rng.choice([40, 130, 300]), rng.choice([3, 7, 9]))
    weights = np.array(rng.choices(rng.choice([[1], [0, 1, 2, 3]]), k=len(matrix)))
    choices = {"k": [1, 5, 500], "by": list(oracle.MEASURES), "max_len": [2, 3, 4, 4, 9], "alpha": [0.05, 0.9]}
    choices |= {
        "direction": ["positive", "negative", "both"],
        "max_overlap": [0.2, 0.5, 1],
        "target": [None, None, [2], [0, 2]],
        "antecedents": [None, None, None, [0, 1], [2, 1]],
        "min_confidence": [0, 0, 0.8],
    }
    options = {name: rng.choice(values) for name, values in choices.items()}
    if options["by"] == "confidence" or seed % 5 == 0:
        options["min_count"] = rng.choice([1, 20])
    data = rm.Transactions.from_matrix(sparse.csr_array(matrix) if seed % 2 else matrix, weights=weights)
    assert list_rule_tables(rm.discover(data, **options)) == oracle.discover_rules(matrix, weights, **options)


@pytest.mark.parametrize("seed", range(6))
def test_sound_and_distinct_filters_equal_brute_force(seed, monkeypatch):
    monkeypatch.setattr(dask_backend, "_MAX_WINDOW_SIZE", 40)
    matrix = make_dependent_matrix(seed, 300, 7)
    weights = np.arange(300) % 3
    rules = rm.mine_rules(rm.Transactions.from_matrix(matrix, weights=weights), min_count=1, max_len=4).sort("lift")
    expected = set(oracle.find_sound_rules(matrix, weights))
    long_rules = rm.mine_itemsets(
        rm.Transactions.from_matrix(matrix, weights=weights), min_count=1, max_len=4, min_len=3
    ).rules()
    assert {rule[:2] for rule in list_rule_tables(rules.sound())} == expected
    assert {rule[:2] for rule in list_rule_tables(long_rules.sound())} == {
        rule for rule in expected if len(rule[0]) > 1
    }
    row_masks = [matrix[:, rule.antecedent + rule.consequent].all(axis=1) for rule in rules]
    scanned = rules.rescore(
        rm.scan_transactions(dd.from_pandas(pd.DataFrame(matrix).assign(w=weights), 2), weights="w")
    )
    assert list(scanned.distinct(0.4)) == list(rules[oracle.select_distinct(row_masks, weights, 0.4)])
    for overlap in (0, 0.3, 0.9, 1):
        assert list(rules.distinct(overlap)) == list(rules[oracle.select_distinct(row_masks, weights, overlap)])
    assert list(
        pickle.loads(pickle.dumps(rules)).distinct(0.3, rm.Transactions.from_matrix(matrix, weights=weights))
    ) == list(rules.distinct(0.3))


@pytest.mark.parametrize(("n_rows", "n_items", "retained_fraction"), [(3000, 30, 1), (20_000, 60, 0.1)])
@pytest.mark.parametrize("by", ["mutual_information", "leverage"])
def test_discover_equals_filtering_all_rules_on_larger_data(n_rows, n_items, retained_fraction, by):
    """At this size, bitsets have many blocks and are compacted, and sparse rows keep the horizontal layout."""
    matrix = make_dependent_matrix(3, n_rows, n_items) & (
        np.random.default_rng(0).random((n_rows, n_items)) < retained_fraction
    )
    expected = rm.mine_rules(matrix, min_count=3, max_len=4).sound()
    assert set(rm.discover(matrix, 10**6, by, max_overlap=1)) == set(expected)
    best = rm.discover(matrix, 15, by, max_overlap=1)
    assert len(best) == 15 and best[by].tolist() == expected.top(15, by)[by].tolist()


def test_independent_items_yield_no_rule_and_a_note():
    rng = np.random.default_rng(0)
    runs = [rm.discover(rng.random((500, 12)) < rng.uniform(0.02, 0.7, 12), direction="both") for _ in range(100)]
    assert sum(map(len, runs)) <= 5
    assert "No rule is sound" in repr(min(runs, key=len))
    assert len(rm.discover([])) == len(rm.discover([["a"]] * 9)) == 0


def test_result_is_independent_of_thread_count_and_weight_scale():
    matrix = make_dependent_matrix(1, 3000, 40)
    expected = rm.discover(matrix, 200, threads=1).to_pandas()
    assert len(expected) > 10 and rm.discover(matrix, 200, threads=3).to_pandas().equals(expected)
    fractional_rules = rm.discover(
        rm.Transactions.from_matrix(matrix, weights=np.full(3000, 1 / 3000), sample_size=3000), 200
    )
    assert set(fractional_rules["antecedent"]) == set(expected["antecedent"])
    with pytest.raises(rm.InputError, match="sample_size"):
        rm.discover(rm.Transactions.from_matrix(matrix, weights=np.full(3000, 1 / 3000)))


def test_negative_rules_can_be_rescored_on_data_without_absence_items(tmp_path):
    rows = [["tea"]] * 50 + [["coffee"]] * 40 + [["tea", "coffee"]] * 2
    rules = rm.discover(rows, direction="negative").involving("!coffee")
    rules.save(tmp_path / "r.parquet")
    for results in (rules, rm.load(tmp_path / "r.parquet")):
        assert results.rescore([["tea"], ["tea"], ["tea", "coffee"], []])["confidence"].tolist() == [2 / 3]
        assert results.rescore([["tea"]])["confidence"].tolist() == [1]
    assert len(rules.rows(0, rows)) == 50 and len(rules.counterexamples(0)) == 2


def test_target_rules_have_readable_conditions(tmp_path):
    rules = rm.discover(make_customers(), target="churn")
    sides = list(zip(rules["antecedent"], rules["consequent"], strict=True))
    assert (("income is missing",), ("churn=yes",)) in sides
    assert (("tenure<=10", "plan=month"), ("churn=yes",)) in sides
    assert not any(word in str(sides) for word in ("coin", "customerID"))
    assert set(rm.discover(make_customers(), target="churn=yes")["consequent"]) == {("churn=yes",)}
    numbered = make_customers().assign(churn=lambda frame: (frame["churn"] == "yes") * 1)
    assert set(rm.discover(numbered, target="churn")["consequent"]) == {("churn=0",), ("churn=1",)}
    rules.save(tmp_path / "r.parquet")
    new = make_customers(1)
    short_tenure_rule = rm.load(tmp_path / "r.parquet").rescore(new)[
        sides.index((("tenure<=10", "plan=month"), ("churn=yes",)))
    ]
    assert short_tenure_rule["count"] == len(new.query("tenure <= 10 and plan == 'month' and churn == 'yes'"))
    assert len(rules.recommend(new)) == 0 < len(rules.recommend(new.drop(columns="churn")))


@pytest.mark.parametrize(
    "values", [np.arange(1000) / 7, np.r_[np.zeros(900), np.arange(100)], -np.exp(np.arange(300) / 9)]
)
def test_numeric_columns_get_at_least_15_rounded_cut_points(values):
    transactions = rm.Transactions.from_table({"x": values}, bins="conditions")
    cuts = transactions.bins["x"]["cuts"]
    assert len({(values <= cut).sum() for cut in cuts}) == len(cuts) >= 15
    assert all(cut == float(f"{cut:.3g}") for cut in cuts)
    assert transactions.item_support().tolist()[::2] == [np.mean(values <= cut) for cut in cuts]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "lift"}, "min_support"),
        ({"by": "improvement", "min_count": 1}, "2×2"),
        ({"target": "churm"}, "Did you mean 'churn'"),
        ({"k": 0}, "at least 1"),
        ({"max_len": 1}, "at least 2"),
        ({"direction": "up"}, "'negative'"),
        ({"alpha": 1}, "between 0 and 1"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(rm.InputError, match=message):
        rm.discover(make_customers(size=50), **{"target": "churn"} | options)


def test_work_estimates_are_close_to_the_work_of_a_deep_search(monkeypatch):
    ratios = []
    find_rules = _threshold_search.ThresholdSearch.find_rules

    def record_ratio(search, *arguments):
        rules = find_rules(search, *arguments)
        ratios.append(np.median(search.work_estimates) / search.work)
        return rules

    monkeypatch.setattr(_threshold_search.ThresholdSearch, "find_rules", record_ratio)
    monkeypatch.setattr(_threshold_search, "_MAX_TRIAL_OCCURRENCES", 0)
    rm.discover(np.random.default_rng(0).random((500, 17)) < 0.8, max_len=None)
    assert 0.5 < ratios[-1] < 2


def test_deep_search_of_dense_noise_raises(monkeypatch):
    monkeypatch.setattr(_threshold_search, "_LONG_WORK", 10**7)
    with pytest.raises(rm.TooManyResultsError, match="max_steps"):
        rm.discover(np.random.default_rng(0).random((2000, 200)) < 0.7, max_len=None)


def test_search_beyond_max_steps_raises():
    with pytest.raises(rm.TooManyResultsError, match="max_len"):
        rm.discover(np.random.default_rng(0).random((300, 2000)) < 0.5)


def test_discover_command(tmp_path):
    make_customers().to_csv(tmp_path / "c.csv", index=False)
    for target in ("Churn", "churn=yes"):
        assert (
            '"income is missing","churn=yes"'
            in run_command("discover", tmp_path / "c.csv", "--target", target, "--join", "&").stdout
        )
    (tmp_path / "b.csv").write_text("tea,jam\n" * 30 + "milk\n" * 30)
    assert (
        run_command("discover", tmp_path / "b.csv", "--target", "jam", "--join", "&").stdout.count('"tea","jam",30')
        == 1
    )
    assert "No rule is sound" in run_command("discover", tmp_path / "b.csv", "--target", "milk").stderr
    assert "Did you mean 'jam'" in run_command("discover", tmp_path / "b.csv", "--target", "jamm", status=2).stderr
    assert "rulemine discover" in run_command("rules", tmp_path / "b.csv").stderr


def test_rows_with_a_missing_target_are_dropped():
    frame = make_customers()
    frame.loc[frame["coin"] == "heads", "churn"] = None
    with pytest.warns(ReadingWarning, match="no value for the target"):
        rules = rm.discover(frame, target="churn=yes")
    assert "coin" not in str(rules["antecedent"])
    assert rules["rhs_support"][0] == (frame["churn"].dropna() == "yes").mean()


@pytest.mark.parametrize("dtype", ["datetime64[ns]", str])
def test_date_columns_get_cut_points(dtype):
    frame = pd.DataFrame({"start": pd.date_range("2024-01-01", periods=2000, freq="9h")})
    frame = frame.assign(late=frame["start"] > "2025-01-01").astype({"start": dtype})
    rules = rm.discover(frame, target="late=True", max_len=2)
    assert rules[0]["antecedent"][0][0].startswith(("start>2024-12", "start>2025-01")) and rules["confidence"][0] > 0.9
    assert list(rules.rescore(frame)) == list(rules)


def test_target_rules_support_rescore_recommend_and_evaluate():
    frame = make_customers()
    rules = rm.discover(frame, target="churn")
    assert list(rules.sound()) == list(rules)
    for changed in (frame.drop(columns="tenure"), frame.assign(churn=frame["churn"] == "yes")):
        with pytest.raises(rm.InputError, match=r"'tenure'|churn="):
            rules.rescore(changed)
    new_customer = {"tenure": 2, "plan": "month", "income": 9000.0, "coin": "heads"}
    for row in (new_customer, pd.Series(new_customer)):
        assert rules.recommend(row, fill=True)["item"].tolist() == ["churn=yes"]
    rates = rules.evaluate(frame)["hit_rate"]
    assert rates["most popular"] == pytest.approx((frame["churn"] == "no").mean()) and rates["rules, filled up"] > 0.85


def test_absence_of_an_item_in_the_basket_is_not_recommended():
    rows = [["tea", "jam"]] * 50 + [["coffee", "milk"]] * 40
    rules = rm.discover(rows, direction="both")
    assert "!coffee" not in rules.recommend(["tea", "jam", "coffee"], fill=True)["item"].tolist()
    plain = rm.discover(rows).evaluate(rows, k=1)
    assert rules.evaluate(rows, k=1).loc["most popular"].equals(plain.loc["most popular"])
