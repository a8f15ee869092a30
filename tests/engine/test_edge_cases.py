"""Edge cases that are known bugs of other miners, each with the correct result."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import rulemine as rm
from tests.helpers import format_rules, get_counts_by_text, get_itemset_counts, parse_baskets

pytestmark = pytest.mark.quick


def test_support_on_the_boundary():
    assert get_counts_by_text(rm.mine_itemsets(parse_baskets("ab " * 7 + "c " * 93), 0.07)) == {
        "a": 7,
        "b": 7,
        "ab": 7,
        "c": 93,
    }


def test_confidence_on_the_boundary():
    assert "a>b" in format_rules(rm.mine_rules(parse_baskets("ab " * 3 + "a " + "c " * 6), 0.1, 0.75))


def test_count_passed_as_min_support():
    with pytest.raises(rm.InputError, match="min_count"):
        rm.mine_itemsets(parse_baskets("ab"), min_support=2)


def test_quantities_in_a_matrix():
    frame = pd.DataFrame([(2, 0), (0, 2), (1, 1)], columns=["a", "b"])
    with pytest.raises(rm.InputError, match=r"'a'.*contains 2"):
        rm.mine_itemsets(frame, min_count=1)
    transactions = rm.Transactions.from_matrix(frame, quantities="presence")
    assert get_counts_by_text(rm.mine_itemsets(transactions, min_count=1)) == {"a": 2, "b": 2, "ab": 1}


def test_padded_baskets():
    transactions = rm.Transactions.from_baskets([["a", "b", np.nan], ["a", float("nan"), pd.NA], [None, None, None]])
    assert (len(transactions), get_counts_by_text(rm.mine_itemsets(transactions, min_count=1))) == (
        3,
        {"a": 2, "b": 1, "ab": 1},
    )


def test_duplicate_items_in_a_basket():
    assert get_counts_by_text(rm.mine_itemsets(parse_baskets("aaab b c"), min_count=2)) == {"b": 2}


def test_missing_key_in_a_long_table(tmp_path):
    with pytest.raises(rm.InputError, match="Row 2"):
        rm.Transactions.from_long(pd.DataFrame({"k": [1, 1, None, 2], "i": list("abca")}), "k", "i")
    (tmp_path / "long.csv").write_text("k,i\n1,a\n\n1,b\n,c\n2,a\n")
    with pytest.raises(rm.InputError, match="line 5"):
        rm.read_transactions(tmp_path / "long.csv", basket="k", item="i")


def test_labels_beyond_ascii(tmp_path):
    (tmp_path / "long.csv").write_bytes("1,café\n1,茶\n2,茶\n".encode())
    results = rm.mine_itemsets(rm.read_transactions(tmp_path / "long.csv", layout="long"), min_count=1)
    assert get_counts_by_text(results) == {"café": 1, "茶": 2, "café茶": 1}


def test_many_rare_items():
    transactions = rm.Transactions.from_baskets([["a", f"u{index}"] for index in range(200_000)])
    rm.mine_itemsets(transactions[:10], min_count=2)
    tracemalloc.start()
    results = rm.mine_itemsets(transactions, min_count=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert get_counts_by_text(results) == {"a": 200_000}
    assert peak < 100 * 2**20


def test_one_long_basket():
    long_basket = [range(40)]
    for mine in (rm.mine_itemsets, rm.mine_rules):
        with pytest.raises(rm.InputError, match="max_len"):
            mine(long_basket, min_support=1)
    assert len(rm.mine_itemsets(long_basket, 1, max_len=2)) == 820
    for kind in ("closed", "maximal"):
        assert get_itemset_counts(rm.mine_itemsets(long_basket, 1, kind=kind)) == {frozenset(range(40)): 1}


def test_no_implicit_result_limit():
    assert len(rm.mine_itemsets([range(12)], 1)) == 4095


def test_overflow():
    table = rm.Contingency(*np.array([[60_000], [20_000], [20_000], [60_000]], np.int32))
    assert [rm.measures.get(name)(table)[0] for name in ("odds_ratio", "phi")] == [9, 0.5]


def test_maximal_sets_keep_their_counts():
    assert get_counts_by_text(rm.mine_itemsets(parse_baskets("ab ab ac c c c"), min_count=1, kind="maximal")) == {
        "ab": 2,
        "ac": 1,
    }


@pytest.mark.parametrize("rows", [parse_baskets("a b c d"), [], [[]]])
def test_empty_results(rows, tmp_path):
    columns = {
        rm.mine_itemsets: ["itemset", "count", "support"],
        rm.mine_rules: ["antecedent", "consequent", "count", "support", "confidence", "lift"],
    }
    for mine, names in columns.items():
        results = mine(rows, 0.5).sort("lift")
        assert (len(results), list(results.to_pandas()), results.to_arrow().column_names) == (0, names, names)
        rm.export(results, tmp_path / "empty.csv")
        assert (tmp_path / "empty.csv").read_text() == ",".join(names) + "\n"
        assert repr(results).startswith("0 ")


def test_larger_consequents():
    results = rm.mine_rules(parse_baskets("abc abc b c"), 0.5, 1, max_consequent=None)
    assert format_rules(results) == sorted(["a>b", "a>c", "a>bc", "ab>c", "ac>b", "bc>a"])


def test_item_allowed_on_both_sides():
    results = rm.mine_rules(parse_baskets("ab ab bc bc ac"), 0.4, 0.5, antecedents={"a", "b"}, consequents={"b", "c"})
    assert format_rules(results) == ["a>b", "b>c"]


def mine_rule_a_to_b(text):
    return rm.mine_rules(parse_baskets(text), min_count=1, antecedents=["a"], consequents=["b"])


def test_empty_cell():
    rule = mine_rule_a_to_b("ab ab a c c")
    table = rule.contingency
    assert np.concatenate([table.n11, table.n10, table.n01, table.n00]).tolist() == [2, 1, 0, 2]
    assert (rule["odds_ratio"][0], rule["yule_q"][0]) == (np.inf, 1)


def test_unbounded_and_undefined():
    assert mine_rule_a_to_b("ab c")["conviction"][0] == np.inf
    assert np.isnan(mine_rule_a_to_b("ab b")["conviction"][0])
