import io

import numpy as np
import pandas as pd
import polars as pl
import pytest

import rulemine as rm
from tests.helpers import parse_baskets, run_command

pytestmark = pytest.mark.quick
T = rm.Transactions
PEOPLE = pd.DataFrame(
    {"age": [20, 25, 30, 41.5, 50, 60], "cars": [0, 1, 1, None, 0, 1], "town": ["NA", "b", "b", "NA", None, "007"]}
)
EXPECTED_BINNED_ROWS = [
    ("age=(-inf, 30)", "cars=0", "town=NA"),
    ("age=(-inf, 30)", "cars=1", "town=b"),
    ("age=[30, 50)", "cars=1", "town=b"),
    ("age=[30, 50)", "town=NA"),
    ("age=[50, inf)", "cars=0"),
    ("age=[50, inf)", "cars=1", "town=007"),
]


def test_tables_are_binned():
    decimal_comma_file = io.StringIO("People\n\n" + PEOPLE.to_csv(sep=";", decimal=",", index_label="id"))
    for tx in (
        T.from_table(PEOPLE),
        T.from_table(pl.from_pandas(PEOPLE)),
        rm.read_transactions(decimal_comma_file, "table"),
    ):
        assert list(tx) == EXPECTED_BINNED_ROWS


def test_bins_apply_to_new_data():
    new_frame = pd.DataFrame({"age": [-5, 30, 99], "cars": [1, 5, 0], "town": "b"})
    rules = rm.mine_rules(T.from_table(PEOPLE), min_count=1)
    assert [row[:2] for row in T.from_table(new_frame, bins=rules.bins)] == [
        ("age=(-inf, 30)", "cars=1"),
        ("age=[30, 50)", "cars=5"),
        ("age=[50, inf)", "cars=0"),
    ]
    assert T.from_table(PEOPLE[["age"]], bins={"age": [41.5]}).item_support().to_dict() == {
        "age=(-inf, 41.5)": 0.5,
        "age=[41.5, inf)": 0.5,
    }


def test_mostly_zero_column_has_a_separate_bin_for_nonzero_values():
    assert T.from_table({"x": [0] * 20 + [1, 2, 3, 4]}).item_support().tolist() == [20 / 24, 4 / 24]


def test_boolean_words_in_a_table_ignore_case():
    tx = rm.read_transactions(io.StringIO("smoker,doors\nyes,2\nYES,4\nno,2\nNo,4\nyes,2\nno,more\n"), "table")
    assert tx.items == ["smoker=no", "smoker=yes", "doors=2", "doors=4", "doors=more"]


def test_hierarchies():
    tx, hierarchy = (
        T.from_baskets(parse_baskets("ab ac b d"), [1, 2, 3, 4]),
        {"a": ["x", "all"], "b": ["x", "all"], "c": "c"},
    )
    grouped = tx.aggregate(pd.Series({"a": "x", "b": "x", "c": "c"}))
    assert (list(grouped), grouped.weights.tolist()) == ([("x",), ("c", "x"), ("x",), ("d",)], [1, 2, 3, 4])
    pairs = rm.mine_itemsets(tx.with_groups(hierarchy), min_count=1, min_len=2).without_own_groups(hierarchy)
    assert sorted(pairs["itemset"]) == [
        ("a", "b"),
        ("a", "c"),
        ("a", "c*"),
        ("all*", "c"),
        ("all*", "c*"),
        ("c", "x*"),
        ("c*", "x*"),
    ]
    with pytest.raises(rm.InputError, match="none of the items"):
        tx.aggregate({"x": "a"})


def test_negations():
    for tx in (T.from_baskets(parse_baskets("ab a b")), T.from_matrix(np.array([[1, 1], [1, 0], [0, 1]]), ["a", "b"])):
        assert list(tx.with_negations()) == [("a", "b"), ("a", "!b"), ("b", "!a")]
        assert tx.with_negations("b").items == ["a", "b", "!b"]


def test_command_line_workflow_with_hierarchy_and_negation(tmp_path):
    (tmp_path / "train.csv").write_text("brie,wine\n" * 30 + "feta,wine,jam\n" * 20 + "jam\n" * 50)
    (tmp_path / "test.csv").write_text("brie,wine\nbrie\n")
    (tmp_path / "groups.csv").write_text("product;category\nbrie;cheese\nfeta;cheese\n")

    def run_and_read_columns(*arguments, columns=("antecedent", "consequent")):
        arguments = [tmp_path / value if str(value).endswith((".csv", ".parquet")) else value for value in arguments]
        return pd.read_csv(io.StringIO(run_command(*arguments).stdout))[list(columns)].to_numpy().tolist()

    options = ["--hierarchy", tmp_path / "groups.csv", "--non-redundant", "--significant", 0.01, "--right-has", "wine"]
    run_command("rules", tmp_path / "train.csv", "--min-count", 5, *options, "-o", tmp_path / "r.parquet")
    assert run_and_read_columns("rules", "r.parquet", "--sort", "count", columns=["antecedent"]) == [
        ['["cheese*"]'],
        ['["brie"]'],
        ['["feta"]'],
    ]
    assert run_and_read_columns(
        "rules", "r.parquet", "--rescore", "test.csv", "--where", "count>0", columns=["confidence"]
    ) == [[0.5]]
    assert run_and_read_columns("recommend", "r.parquet", "test.csv", columns=["basket", "item"]) == [[1, "wine"]]
    assert run_and_read_columns("recommend", "r.parquet", "--items", "feta,jam", columns=["item"]) == [["wine"]]
    assert run_and_read_columns("rows", "test.csv", "--holding", "brie", "--lacking", "wine", columns=["id"]) == [[1]]
    negated_rules = run_and_read_columns(
        "rules", "test.csv", "--min-count", 1, "--negate", "wine", "--kind", "maximal", "--without-mirrors"
    )
    assert sorted(negated_rules) == [['["!wine"]', '["brie"]'], ['["wine"]', '["brie"]']]


@pytest.mark.parametrize("values", [["f", "n"], ["F", "N", "T"], ["t", "y"], ["1", "n", "y"]])
def test_boolean_words_of_different_vocabularies_are_distinct_categories(values, tmp_path):
    frame = pd.DataFrame({"code": values * 4, "y": np.arange(4 * len(values)) ** 2})
    assert T.from_table(frame[["code"]]).items == [f"code={value}" for value in values]
    frame.to_csv(tmp_path / "codes.csv", index=False)
    assert rm.io.read_frame(tmp_path / "codes.csv")["code"].tolist() == values * 4
