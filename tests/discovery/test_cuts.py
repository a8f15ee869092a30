import io
import operator

import numpy as np
import pandas as pd
import pytest

import rulemine as rm
from rulemine.errors import InputError, ReadingWarning
from tests.helpers import run_command

CUTS = [
    ("value>17", operator.gt, "value>17"),
    ("Value <= 1.7e1", operator.le, "value<=17"),
    ("value>=17", operator.ge, "value>=17"),
    ("value<17", operator.lt, "value<17"),
]


def create_orders(seed):
    rng = np.random.default_rng(seed)
    orders = pd.DataFrame({"plan": rng.choice(["basic", "pro"], 400), "town": rng.choice(["a", "b"], 400)})
    orders["value"] = (rng.integers(0, 25, 400) + 14 * (orders["plan"] == "pro")).mask(rng.random(400) < 0.05)
    return orders


@pytest.mark.parametrize(("target", "compare", "label"), CUTS)
def test_cut_of_a_column_is_counted_saved_and_applied_to_new_rows(target, compare, label, tmp_path):
    orders, new_orders = create_orders(0), create_orders(1)
    with pytest.warns(ReadingWarning, match=f"Left out {orders['value'].isna().sum()} rows"):
        rules = rm.discover(orders, target=target)
    plan = "pro" if compare(1, 0) else "basic"
    assert [(rule.antecedent, rule.consequent) for rule in rules] == [((f"plan={plan}",), (label,))]
    matches = compare(orders.dropna().query("plan == @plan")["value"], 17)
    assert f"then {label}: {matches.sum()} of {len(matches)} " in rules.sentences()[0]
    rules.save(tmp_path / "rules.parquet")
    saved_rules = rm.load(tmp_path / "rules.parquet")
    is_match, has_plan = compare(new_orders["value"], 17), new_orders["plan"] == plan
    assert saved_rules.rescore(new_orders)["count"].tolist() == [(is_match & has_plan).sum()]
    hit_rate = saved_rules.evaluate(new_orders.dropna(), k=1).loc["rules", "hit_rate"]
    assert hit_rate == pytest.approx((is_match & has_plan).sum() / new_orders["value"].count())


def test_cut_of_a_basket_attribute():
    orders = create_orders(0).dropna()
    baskets = orders[["plan", "town"]].to_numpy().tolist()
    transactions = rm.Transactions.from_baskets(baskets, attributes={"value": orders["value"].to_numpy(np.float32)})
    rules = rm.discover(transactions, target="value>17")
    is_match = (orders["plan"] == "pro") & (orders["value"] > 17)
    assert [rule[:3] for rule in rules] == [(("pro",), ("value>17",), is_match.sum())]
    assert rules.rescore(transactions[:100])["count"].tolist() == [is_match[:100].sum()]


def test_cut_parses_numeric_text():
    orders = create_orders(0)
    texts = orders.assign(value=orders["value"].map("{:.0f}".format).replace("nan", " "))
    with pytest.warns(ReadingWarning, match="no value for the target"):
        assert list(rm.discover(texts, target="value>17")) == list(rm.discover(orders, target="value>17"))


def test_item_with_the_form_of_a_cut_is_a_label():
    matrix = pd.DataFrame({"age>30": [1, 0] * 50, "age": [0, 1] * 50, "car": [1, 0] * 50})
    assert rm.discover(matrix, target="age>30")["antecedent"].tolist() == [("car",)]


def test_invalid_cuts_are_rejected():
    orders = create_orders(0)
    for data, target, message in [
        (orders, "plan>3", "which is not a number"),
        (orders, "price>3", "no numeric attribute 'price'"),
        (rm.Transactions.from_table(orders), "value>17", r"attributes=\['value'\]"),
    ]:
        with pytest.raises(InputError, match=message):
            rm.discover(data, target=target)


def test_command_cuts_a_column(tmp_path):
    orders = create_orders(0)
    orders.to_csv(tmp_path / "orders.csv", index=False)
    table = pd.read_csv(io.StringIO(run_command("discover", tmp_path / "orders.csv", "--target", "value>17").stdout))
    assert table.iloc[:, :3].to_numpy().tolist() == [
        ['["plan=pro"]', '["value>17"]', len(orders.query("plan == 'pro' and value > 17"))]
    ]


@pytest.mark.filterwarnings("ignore::rulemine.errors.ReadingWarning")
@pytest.mark.parametrize("target", ["outcome=yes", "amount>50"])
def test_rescore_and_evaluate_leave_out_rows_with_a_missing_target(target, tmp_path):
    rng = np.random.default_rng(0)
    plans = rng.choice(["a", "b"], 600)
    amounts = rng.normal(np.where(plans == "a", 60, 40), 10)
    column = {"outcome": np.where(amounts > 50, "yes", "no")} if "=" in target else {"amount": amounts}
    frame = pd.DataFrame({"plan": plans}).join(pd.DataFrame(column)[::2])
    rm.discover(frame, target=target).save(tmp_path / "rules.parquet")
    rules = rm.load(tmp_path / "rules.parquet")
    assert rules.rescore(frame)["confidence"][0] == (amounts > 50)[::2][plans[::2] == "a"].mean()
    assert rules.evaluate(frame).equals(rules.evaluate(frame.dropna()))


def test_a_cut_that_no_row_satisfies_is_an_error():
    with pytest.raises(rm.InputError, match="no row satisfies 'amount>2000'"):
        rm.discover(pd.DataFrame({"plan": ["a", "b"] * 20, "amount": range(40)}), target="amount>2000")


def test_with_cuts_adds_both_sides_and_rejects_other_text():
    people = rm.Transactions.from_baskets([["tea"], ["jam"], ["tea"]], attributes={"age": [20, 65, None]})
    assert list(people.with_cuts("Age >= 65")) == [("tea", "age<65"), ("jam", "age>=65"), ("tea", "age is missing")]
    with pytest.raises(rm.InputError, match="'height>2' is not a cut of an attribute"):
        people.with_cuts(["height>2"])
