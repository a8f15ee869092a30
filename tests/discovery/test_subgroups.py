"""`find_subgroups` against brute force, on noise, on planted subgroups, and on each kind of input."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import rulemine as rm
from rulemine.discovery import _subgroup_search
from rulemine.errors import ReadingWarning
from tests.helpers import run_command
from tests.oracles import subgroups as oracle

COLUMNS = ["conditions", "count", "mean", "overall_mean", "quality", "p_value"]
NOISE = {
    "log-normal": lambda rng, size: rng.lognormal(0, 2, size),
    "Pareto": lambda rng, size: rng.pareto(1.1, size),
    "zero-inflated": lambda rng, size: rng.lognormal(0, 1, size) * (rng.random(size) < 0.05),
    "outlier": lambda rng, size: np.append(rng.normal(size=size - 1), 1e9),
}


def make_table(rng, row_count):
    columns = {
        "town": rng.choice(["Bath", "Hull", "York"], row_count),
        "member": rng.choice(["no", "yes"], row_count),
        "visits": np.where(rng.random(row_count) < 0.1, np.nan, rng.integers(0, 6, row_count)),
        "age": rng.integers(20, 31, row_count),
    }
    return pd.DataFrame(columns)


def make_orders(row_count=600):
    rng = np.random.default_rng(0)
    table = make_table(rng, row_count)
    is_planted = (table["town"] == "York") & (table["member"] == "yes")
    return table.assign(value=rng.lognormal(0, 0.5, row_count) * np.where(is_planted, 3, 1))


def assert_equals_oracle(actual, expected, labels):
    assert actual["conditions"].tolist() == [tuple(labels[item] for item in itemset) for itemset, _, _ in expected]
    np.testing.assert_allclose(actual["quality"], [quality for _, quality, _ in expected], rtol=1e-8)
    np.testing.assert_allclose(actual["p_value"], [p_value for _, _, p_value in expected], rtol=1e-4, atol=1e-200)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("seed", "options"),
    [
        (0, {"k": 10, "max_len": 3}),
        (1, {"k": 1000, "max_len": 2, "max_overlap": 1}),
        (2, {"k": 5, "max_len": 2, "max_overlap": 0.2, "min_count": 60}),
        (3, {"k": 20, "max_len": 1, "alpha": 0.5}),
    ],
)
def test_table_equals_brute_force(monkeypatch, seed, options):
    monkeypatch.setattr(_subgroup_search, "_ROWS_PER_FIRST_PASS", 0)
    monkeypatch.setattr(_subgroup_search, "_are_cubes_faster", lambda *_: True)
    rng = np.random.default_rng(seed)
    table = make_table(rng, 900)
    signal = (table["town"] == "York") + (table["age"] > 24) * 1.0 + table["visits"].fillna(6) / 3
    values = np.exp(signal.to_numpy() + rng.normal(0, 0.3, len(table)))
    conditions = rm.Transactions.from_table(table, bins="conditions")
    direction, sign = ("low", -1) if seed % 2 else ("high", 1)
    expected = oracle.find_subgroups(conditions.to_matrix(), sign * values, **options)
    assert len(expected) >= 4
    assert_equals_oracle(rm.find_subgroups(table, values, direction=direction, **options), expected, conditions.items)


@pytest.mark.parametrize("has_weights", [False, True])
@pytest.mark.parametrize("options", [{"k": 10**5, "max_overlap": 1}, {"direction": "both", "min_count": 50}])
def test_cubes_equal_the_tree_search(monkeypatch, options, has_weights):
    monkeypatch.setattr(_subgroup_search, "_MAX_CANDIDATES", 300)
    monkeypatch.setattr(_subgroup_search, "WORK_PER_CALL", 0)
    rng = np.random.default_rng(0)
    table = make_table(rng, 2000)
    values = rng.normal((table["town"] == "York") + abs(table["age"] - 25) / 3 + table["visits"].fillna(6) / 3, 0.3)
    if has_weights:
        options = options | {"weights": rng.uniform(0.5, 1.5, 2000), "weight_type": "sampling"}
    monkeypatch.setattr(_subgroup_search, "_are_cubes_faster", lambda *_: False)
    expected = rm.find_subgroups(table, values, **options)
    assert set(expected["conditions"].map(len)) == {1, 2, 3}
    monkeypatch.setattr(_subgroup_search, "_are_cubes_faster", lambda *_: True)
    pd.testing.assert_frame_equal(rm.find_subgroups(table, values, threads=3, **options), expected)


@pytest.mark.parametrize("has_clusters", [False, True])
def test_long_subgroups_of_sparse_rows_equal_brute_force_over_many_rounds(monkeypatch, has_clusters):
    monkeypatch.setattr(_subgroup_search, "_MAX_CANDIDATES", 7)
    monkeypatch.setattr(_subgroup_search, "WORK_PER_CALL", 0)
    rng = np.random.default_rng(0)
    clusters = rng.integers(0, 400, 2000)
    matrix = rng.random((2000, 8)) < np.append(np.full(7, 0.6), 0.012)
    matrix[:, 0] = clusters % 3 > 0
    matrix[:, 6] = matrix[:, 5]
    values = np.rint(matrix @ [2, 2, 1.5, 1.5, 1, 1, 0, 9] + rng.normal(size=400)[clusters] / 2)
    clusters = clusters if has_clusters else None
    expected = oracle.find_subgroups(matrix, values, 1000, 5, max_overlap=1, clusters=clusters)
    assert max(len(itemset) for itemset, _, _ in expected) == 5
    actual = rm.find_subgroups(sparse.csr_array(matrix), values, 1000, max_len=5, max_overlap=1, cluster_by=clusters)
    assert_equals_oracle(actual, expected, range(8))


@pytest.mark.parametrize("noise", NOISE)
def test_skewed_noise_yields_no_subgroup(noise):
    rng = np.random.default_rng(1)
    data = rm.Transactions.from_table(make_table(rng, 400), bins="conditions")
    assert sum(len(rm.find_subgroups(data, NOISE[noise](rng, 400), direction="both")) > 0 for _ in range(20)) <= 1


def test_unequal_variances_yield_no_subgroup():
    rng = np.random.default_rng(2)
    table = make_table(rng, 1000)
    data = rm.Transactions.from_table(table, bins="conditions")
    scales = np.where(table["age"] == 30, 5, 1)
    assert sum(len(rm.find_subgroups(data, rng.normal(0, scales))) > 0 for _ in range(20)) <= 1


@pytest.mark.parametrize("noise", ["log-normal", "Pareto", "zero-inflated"])
def test_planted_subgroup_is_found_in_skewed_noise(noise):
    rng = np.random.default_rng(3)
    table = make_table(rng, 20_000)
    is_planted = (table["town"] == "York") & (table["member"] == "yes")
    subgroups = rm.find_subgroups(table, NOISE[noise](rng, len(table)) * np.where(is_planted, 8, 1))
    assert subgroups["conditions"][0] == ("town=York", "member=yes")


def test_clusters_remove_chance_findings_and_keep_a_real_one():
    rng = np.random.default_rng(4)
    customers = make_table(rng, 300).assign(customer=np.arange(300), level=rng.normal(size=300))
    orders = customers.loc[customers.index.repeat(20)].reset_index(drop=True)
    orders["value"] = np.exp(orders.pop("level") + rng.normal(0, 0.3, len(orders)))
    assert len(rm.find_subgroups(orders.drop(columns="customer"), "value")) > 5
    assert rm.find_subgroups(orders, "value", cluster_by="customer").empty
    orders.loc[orders["town"] == "York", "value"] *= 3
    subgroups = rm.find_subgroups(orders, "value", cluster_by="customer")
    assert subgroups["conditions"].tolist() == [("town=York",)]
    assert subgroups["cluster_count"][0] == (customers["town"] == "York").sum()
    assert "within each customer" in subgroups.attrs["assumptions"]


def test_statistics_equal_those_of_pandas():
    orders = make_orders()
    subgroups = rm.find_subgroups(orders, "value")
    values = orders.query("town == 'York' and member == 'yes'")["value"]
    quality = len(values) ** 0.5 * (values.mean() - orders["value"].mean())
    assert subgroups.columns.tolist() == COLUMNS
    assert subgroups.iloc[0, 1:5].tolist() == pytest.approx(
        [len(values), values.mean(), orders["value"].mean(), quality]
    )


def test_both_directions_merge_at_half_the_level():
    orders = make_orders()
    parts = [rm.find_subgroups(orders, "value", direction=direction, alpha=0.025) for direction in ("high", "low")]
    expected = pd.concat(parts).sort_values("quality", ascending=False, ignore_index=True)
    assert all(map(len, parts))
    actual = rm.find_subgroups(orders, "value", direction="both")
    pd.testing.assert_frame_equal(actual, expected.assign(p_value=2 * expected["p_value"]))


def test_all_kinds_of_input_agree(tmp_path):
    orders = make_orders()
    orders.to_csv(tmp_path / "orders.csv", index=False)
    features, values = orders.drop(columns="value"), orders["value"]
    with_ids = orders.assign(order_id=[f"order {index}" for index in orders.index]).set_axis(orders.index + 7)
    expected = rm.find_subgroups(orders, "value")
    for data, target in [
        (pl.from_pandas(orders), "value"),
        (pl.from_pandas(orders), pl.Series(values.to_numpy())),
        (pa.Table.from_pandas(orders), "value"),
        (tmp_path / "orders.csv", "value"),
        (rm.Transactions.from_table(orders, bins="conditions", attributes="value"), "value"),
        (orders.astype({"value": str}), "value"),
        (orders, values.to_numpy()),
        (features, values.tolist()),
        (features, values[::-1]),
        (with_ids, with_ids["value"]),
    ]:
        pd.testing.assert_frame_equal(rm.find_subgroups(data, target), expected)


def test_boolean_frame_with_a_separate_target_is_a_matrix():
    orders = make_orders()
    frame = pd.get_dummies(orders[["town", "member", "value"]])
    assert rm.find_subgroups(frame, frame.pop("value"))["conditions"][0] == ("town_York", "member_yes")


def test_rows_without_a_target_are_excluded():
    orders = make_orders()
    orders.loc[:49, "value"] = np.nan
    with pytest.warns(ReadingWarning, match="Left out 50 rows"):
        actual = rm.find_subgroups(orders, "value")
    pd.testing.assert_frame_equal(actual, rm.find_subgroups(orders[50:], "value"))


def test_frequency_weights_equal_repeated_rows():
    orders = make_orders()
    weights = np.arange(len(orders)) % 4
    expected = rm.find_subgroups(orders.loc[orders.index.repeat(weights)].reset_index(drop=True), "value")
    pd.testing.assert_frame_equal(rm.find_subgroups(orders.assign(n=weights), "value", weights="n"), expected)


def test_sampling_weights_add_no_evidence():
    orders = make_orders().assign(n=100)
    with pytest.raises(rm.InputError, match="weight_type"):
        rm.find_subgroups(orders, "value", weights="n")
    actual = rm.find_subgroups(orders, "value", weights="n", weight_type="sampling")
    expected = rm.find_subgroups(orders.drop(columns="n").assign(n=1), "value", weights="n")
    pd.testing.assert_frame_equal(
        actual, expected.assign(count=100 * expected["count"], quality=10 * expected["quality"])
    )


@pytest.mark.parametrize("row_count", [1, 3, 600])
def test_constant_target_yields_an_empty_table(row_count):
    subgroups = rm.find_subgroups(make_orders(row_count).assign(value=0.1), "value", max_len=None)
    assert subgroups.empty
    assert subgroups.columns.tolist() == COLUMNS


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("valeu", {}, "value"),
        ("town", {}, "must be numeric"),
        (None, {}, "one value per row"),
        (np.ones(5), {}, "one value per row"),
        (np.full(600, np.inf), {}, "infinite"),
        (np.full(600, np.nan), {}, "no value"),
        ("value", {"direction": "up"}, "direction"),
        ("value", {"weights": np.full(600, 0.5)}, "weight_type"),
        ("value", {"max_len": 0}, "max_len"),
        ("value", {"cluster_by": "customer"}, "cluster_by"),
    ],
)
def test_invalid_input_is_rejected(target, options, message):
    with pytest.raises(rm.InputError, match=message):
        rm.find_subgroups(make_orders(), target, **options)


def test_binned_target_is_rejected():
    with pytest.raises(rm.InputError, match="attributes"):
        rm.find_subgroups(rm.Transactions.from_table(make_orders()), "value")


def test_discover_with_a_numeric_target_lists_its_subgroups(tmp_path):
    rm.datasets.invoice_totals().to_csv(file := tmp_path / "invoices.csv", index=False)
    output = run_command("discover", file, "--target", "value").stdout
    assert "Netherlands" in output and output == run_command("subgroups", file, "--target", "value").stdout
    assert "antecedent" in run_command("discover", file, "--target", "value>2000").stdout
    assert "--by has no effect" in run_command("discover", file, "--target", "value", "--by", "lift", status=2).stderr


def test_the_zeros_of_a_binary_column_form_a_subgroup():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"member": rng.integers(0, 2, 300), "promotion": rng.integers(0, 2, 300)})
    subgroups = rm.find_subgroups(frame.assign(y=rng.normal(size=300) - 3 * frame["member"]), "y")
    assert subgroups["count"].tolist() == [(frame["member"] == 0).sum()]
