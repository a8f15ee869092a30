import datetime

import numpy as np
import pandas as pd
import pytest

import rulemine as rm
from rulemine.errors import InputError

BASKETS = [["a", "b"], ["a", "b"], ["a"], ["b", "c"]]
DAYS = ["2026-01-05", "2026-01-31", "2026-03-01", None]


@pytest.fixture(scope="module")
def lines():
    rng = np.random.default_rng(0)
    orders, items = np.nonzero(rng.random((200, 5)) < [0.5, 0.4, 0.4, 0.3, 0.05])
    days = pd.Series(pd.Timestamp("2025-11-20") + pd.to_timedelta(rng.integers(0, 150, 200), "D"))
    columns = {"day": days.mask(rng.random(200) < 0.1), "weight": rng.integers(1, 9, 200) / 4}
    return pd.DataFrame({"order": orders, "item": np.array(list("abcde"))[items]}).join(pd.DataFrame(columns), "order")


def compute_expected_trend(rules, lines, period):
    orders = lines.groupby("order").agg(basket=("item", set), day=("day", "first"), weight=("weight", "first"))
    records = []
    for index, rule in enumerate(rules):
        for key, rows in orders.groupby(orders["day"].dt.to_period(period)):
            sides = (rule.antecedent + rule.consequent, rule.antecedent, rule.consequent, ())
            joint, a, b, total = (rows["weight"][rows["basket"] >= set(side)].sum() for side in sides)
            with np.errstate(invalid="ignore"):
                records.append((index, key, joint, joint / total, joint / a, joint * total / (a * b)))
    return pd.DataFrame(records, columns=["rule", "period", "count", "support", "confidence", "lift"])


@pytest.mark.parametrize("period", ["M", "Q"])
def test_trend_equals_brute_force_in_memory_and_on_a_scan(lines, period, tmp_path):
    options = {"basket": "order", "item": "item", "weights": "weight", "attributes": ["day"]}
    for index, part in lines.groupby(lines["order"] // 70):
        part.to_parquet(tmp_path / f"{index}.parquet", index=False)
    for data in (rm.Transactions.from_long(lines, **options), rm.scan_transactions(tmp_path, **options)):
        rules = rm.mine_rules(data, min_count=1).sort("lift")[::6]
        pd.testing.assert_frame_equal(rules.compute_trend("day", period), compute_expected_trend(rules, lines, period))


@pytest.mark.parametrize(
    "time",
    [
        DAYS,
        [day and datetime.date.fromisoformat(day) for day in DAYS],
        np.array(DAYS, "datetime64[D]"),
        pd.Series(pd.to_datetime(DAYS).tz_localize("Asia/Tokyo")),
        pd.Series(pd.to_datetime(DAYS), dtype="category"),
        pd.PeriodIndex(DAYS, freq="M"),
    ],
)
def test_dates_of_any_type_are_grouped_by_local_month(time):
    trend = rm.mine_rules(BASKETS, min_count=2, consequents=["b"]).compute_trend(time)
    assert trend["period"].astype(str).tolist() == ["2026-01", "2026-03"] and trend["confidence"].tolist() == [1, 0]


def test_other_values_are_periods_in_their_own_order():
    rules = rm.mine_rules(dict(zip("wxyz", BASKETS, strict=True)), min_count=2, consequents=["b"])
    seasons = pd.Series(pd.Categorical(["autumn"] * 2 + ["spring"] * 2, ["spring", "autumn"]), list("zyxw"))
    assert rules.compute_trend(seasons)[["period", "count"]].to_numpy().tolist() == [["spring", 2], ["autumn", 0]]
    assert rules.compute_trend([10, 9, 10, 10])["period"].tolist() == [9, 10]
    assert rules[:0].compute_trend(DAYS).shape == rules.compute_trend([None] * 4, "D").shape == (0, 6)


def test_invalid_input_is_rejected(tmp_path):
    rules = rm.mine_rules(BASKETS, min_count=2)
    for time, period, message in [
        (DAYS, "month", "period cannot be"),
        (DAYS, "2W", "without a multiple"),
        ([1, 2, 3, 4], "M", "requires dates"),
        ("day", "M", "no attribute 'day'"),
        (DAYS[:3], "M", "one value per row"),
    ]:
        with pytest.raises(InputError, match=message):
            rules.compute_trend(time, period)
    rules.save(tmp_path / "rules.parquet")
    saved_rules = rm.load(tmp_path / "rules.parquet")
    with pytest.raises(InputError, match="rescore"):
        saved_rules.compute_trend(DAYS)
    assert saved_rules.rescore(BASKETS).compute_trend(DAYS).equals(rules.compute_trend(DAYS))


def test_plot_draws_a_line_per_rule_with_literal_labels():
    rules = rm.mine_rules([[item.replace("a", r"_$\nosuch{$") for item in basket] for basket in BASKETS], min_count=1)
    ax = rm.plot.trend(rules.sort("count"), DAYS, measure="count", most=2)
    ax.figure.canvas.draw()
    assert [line.get_ydata().tolist() for line in ax.lines] == [[2, 0], [2, 0]]
    assert r"_$\nosuch{$ → b" in [text.get_text() for text in ax.get_legend().get_texts()]
    assert "first 2 of 4" in ax.get_title("left")
