import io
from functools import partial

import numpy as np
import pandas as pd
import pytest

import rulemine as rm
from rulemine.errors import InputError, ReadingWarning, TooManyResultsError
from rulemine.mining import _groups
from tests.helpers import get_counts_by_text, parse_baskets, run_command

SEARCHES = [
    partial(rm.mine_itemsets, min_support=0.1),
    partial(rm.mine_itemsets, kind="closed", top_k=5),
    partial(rm.mine_rules, min_support=0.1, min_confidence=0.5),
    partial(rm.discover, direction="both", cluster_by="customer"),
]


@pytest.fixture(scope="module")
def orders():
    """Return a 0/1 matrix with attributes. The items a and b are associated only in the north."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((901, 9)) < 0.3, index=np.arange(901)[::-1] + 5000, columns=list("abcdefghi"))
    frame["region"] = [*rng.choice(["south", "north"], 900), "tiny"]
    frame["b"] = frame["b"].where(frame["region"] != "north", frame["a"])
    return frame.assign(year=rng.integers(2025, 2027, 901), customer=rng.integers(0, 500, 901))


def read_orders(orders, **options):
    return rm.Transactions.from_matrix(orders, attributes=["region", "year", "customer"], **options)


def assert_equal_results(actual, expected):
    assert list(actual) == list(expected)
    for key, results in actual.items():
        pd.testing.assert_frame_equal(results.to_pandas(), expected[key].to_pandas())
        assert repr(results) == repr(expected[key])


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_each_group_equals_a_run_on_its_rows(orders, search, is_weighted):
    options = {"weights": "weight", "weight_type": "sampling"} if is_weighted else {}
    frame = orders.assign(weight=orders["customer"] % 4 / 2 + 0.5) if is_weighted else orders
    expected = {key: search(read_orders(rows, **options)) for key, rows in frame.groupby("region")}
    assert len(expected["north"])
    assert_equal_results(search(read_orders(frame, **options), group_by="region"), expected)


def test_groups_are_named_by_columns_items_series_and_arrays(orders):
    mine = partial(rm.mine_itemsets, min_support=0.2)
    matrix, transactions = orders.iloc[:, :9], read_orders(orders)
    by_year = {key: mine(rows) for key, rows in matrix.groupby(orders["year"])}
    assert_equal_results(mine(matrix.assign(year=orders["year"]), group_by="year"), by_year)
    for group_by in (orders["year"].sort_index(), orders["year"].to_numpy(), orders["year"].tolist(), ["year"]):
        assert_equal_results(mine(transactions, group_by=group_by), by_year)
    by_both = {key: mine(rows) for key, rows in matrix.groupby([orders["region"], orders["year"]])}
    assert_equal_results(mine(transactions, group_by=["region", orders["year"]]), by_both)
    assert_equal_results(mine(transactions, group_by="a"), {key: mine(rows) for key, rows in matrix.groupby("a")})
    sizes = {key: sets.n_rows for key, sets in mine(rm.Transactions.from_table(orders), group_by="region").items()}
    assert sizes == orders["region"].value_counts().to_dict()


def test_concurrent_groups_of_priced_baskets_equal_selections(monkeypatch):
    monkeypatch.setattr(_groups, "_MIN_PARALLEL_ROWS", 3)
    for options in ({}, {"quantity": "Quantity", "price": "UnitPrice"}):
        baskets = rm.Transactions.from_long(
            rm.datasets.retail(), "InvoiceNo", "StockCode", drop=None if options else "Quantity", **options
        )
        groups = np.random.default_rng(0).zipf(1.5, len(baskets)).clip(max=30)
        items = baskets.item_support().nlargest(20).index
        mine = partial(rm.mine_rules, min_count=2, max_len=2, threads=2)
        expected = {key: mine(baskets[groups == key], consequents=items) for key in np.unique(groups).tolist()}
        actual = mine(baskets, consequents=iter(items), group_by=groups)
        assert [(key, list(rules)) for key, rules in actual.items()] == [
            (key, list(rules)) for key, rules in expected.items()
        ]


def test_rows_without_a_group_are_omitted_with_a_warning():
    with pytest.warns(ReadingWarning, match="2 rows with no value for group_by"):
        results = rm.mine_itemsets(parse_baskets("a b ab c"), min_count=1, group_by=[[1, None, 1, 2], [*"xxx", np.nan]])
    assert {key: get_counts_by_text(sets) for key, sets in results.items()} == {(1, "x"): {"a": 2, "b": 1, "ab": 1}}


def test_table_groups_have_their_own_cuts_and_may_lack_the_target():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"site": np.repeat(["x", "y", "z"], [300, 300, 2])})
    table["age"] = rng.random(602) * np.where(table["site"] == "x", 10, 1000)
    table["ill"] = np.where(table["age"] > table.groupby("site")["age"].transform("median"), "yes", "no")
    table.loc[600:, "ill"] = ["no", None]
    strata = rng.integers(0, 2, 602)
    with pytest.warns(ReadingWarning, match="1 row with no value for the target") as recorded_warnings:
        results = rm.discover(table, target="ill=yes", group_by="site", stratify_by=strata)
    assert len(recorded_warnings) == 1 and len(results.pop("z")) == 0 and len(results["x"])
    expected = {
        key: rm.discover(rows[["age", "ill"]], target="ill=yes", stratify_by=strata[rows.index])
        for key, rows in table[:600].groupby("site")
    }
    assert_equal_results(results, expected)


def test_limits_apply_to_all_groups_and_name_the_group():
    baskets, group_by = [["a", "b"]] * 4 + [list(map(str, range(40)))], list("xxyyz")
    with pytest.raises(TooManyResultsError, match=r"Group 'z' of 1 row.*min_group_size"):
        rm.mine_itemsets(baskets, 0.5, group_by=group_by)
    assert list(rm.mine_itemsets(baskets, 0.5, group_by=group_by, min_group_size=2, max_results=6)) == ["x", "y"]
    with pytest.raises(TooManyResultsError, match="more than 5 results together"):
        rm.mine_itemsets(baskets, 0.5, group_by=group_by, min_group_size=2, max_results=5)


def test_invalid_groups_are_rejected(orders, tmp_path):
    (tmp_path / "part.csv").write_text("a,b\n")
    for data, options, message in [
        (read_orders(orders), {"group_by": "regoin"}, "Did you mean 'region'"),
        (read_orders(orders), {"group_by": np.zeros(3)}, "one value per row"),
        (read_orders(orders), {"group_by": []}, "names no variable"),
        (read_orders(orders), {"min_group_size": 5}, "no effect without group_by"),
        (rm.Transactions.from_table(orders, bins="conditions"), {"group_by": "customer"}, "several items"),
        (rm.scan_transactions(tmp_path), {"group_by": "a"}, "not supported on a scan"),
    ]:
        with pytest.raises(InputError, match=message):
            rm.mine_rules(data, 0.5, **options)


def test_command_writes_one_table_for_groups_or_periods(orders, tmp_path):
    path = tmp_path / "orders.csv"
    orders[["a", "b", "c", "region"]].astype(dict.fromkeys("abc", int)).to_csv(path, index=False)

    def read_output(subcommand, *arguments):
        return pd.read_csv(io.StringIO(run_command(subcommand, path, *arguments).stdout))

    counts = orders[orders["a"] & orders["b"]].groupby("region").size().drop("tiny", errors="ignore").to_dict()
    options = ("--group-by", "region", "--min-support", 0.01, "--min-group-size", 2)
    itemsets = read_output("itemsets", *options).query("""itemset == '["a", "b"]'""")
    assert dict(zip(itemsets["region"], itemsets["count"], strict=True)) == counts
    for rules in (read_output("rules", *options, "--sound", 0.05), read_output("discover", *options[:2])):
        assert set(zip(rules["region"], rules["count"], strict=True)) == {("north", counts["north"])}
    trend = read_output("discover", "--trend", "region")
    assert dict(zip(trend["period"][:2], trend["count"], strict=False)) == counts
    assert "no effect with --group-by" in run_command("rules", path, *options, "--trend", "region", status=2).stderr
