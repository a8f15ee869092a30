"""Rule filters, rescoring, significance tests, recommendations and imported itemsets."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import rulemine as rm
from rulemine._engine import overlap
from tests.helpers import format_rules, get_itemset_counts, get_rule_counts, parse_baskets, small_baskets
from tests.oracles import itemsets as oracle
from tests.oracles.discovery import select_distinct

pytestmark = pytest.mark.quick
ROWS = parse_baskets("abc ab ab ac bc a cd")


def test_involving_selects_by_item_and_side():
    rules, itemsets = rm.mine_rules(ROWS, min_count=1, max_len=2), rm.mine_itemsets(ROWS, min_count=1)
    assert format_rules(rules.involving("d")) == ["c>d", "d>c"]
    assert format_rules(rules.involving(["d", "b"], side="consequent")) == ["a>b", "c>b", "c>d"]
    assert format_rules(rules.involving(["a", "b"], every=True)) == ["a>b", "b>a"]
    assert itemsets.involving(["b", "c"], every=True)["length"].tolist() == [2, 3]


def test_without_mirrors_keeps_the_more_confident_rule():
    assert format_rules(rm.mine_rules(parse_baskets("ab ab a cd"), min_count=1).without_mirrors()) in (
        ["b>a", "c>d"],
        ["b>a", "d>c"],
    )


def test_a_rule_with_equal_confidence_is_redundant():
    rules = rm.mine_rules(parse_baskets("abz ab acz a d"), min_count=1, consequents=["z"])
    assert format_rules(rules.non_redundant()) == ["a>z", "b>z", "c>z"]


@given(
    rows=small_baskets,
    kind=st.sampled_from(["frequent", "closed", "maximal"]),
    max_consequent=st.sampled_from([1, 2, None]),
)
def test_rules_from_itemsets_and_redundancy_match_brute_force(root_layout, rows, kind, max_consequent):
    all_rules, expected_itemsets = (
        oracle.mine_rules(rows, 1, max_consequent=max_consequent),
        oracle.mine_itemsets(rows, 1, kind=kind),
    )
    expected = {
        sides: counts
        for sides, counts in all_rules.items()
        if sides[0] | sides[1] in expected_itemsets and counts[0] / counts[1] >= 0.5
    }
    rules = rm.mine_itemsets(rows, min_count=1, kind=kind).rules(0.5, max_consequent=max_consequent)
    assert get_rule_counts(rules) == expected

    def is_redundant(antecedent, consequent):
        general_counts = [
            all_rules[subset, consequent] for subset in oracle.iterate_subsets(antecedent, 1, len(antecedent) - 1)
        ]
        confidence = all_rules[antecedent, consequent][0] / all_rules[antecedent, consequent][1]
        return any(union_count / antecedent_count >= confidence for union_count, antecedent_count, _ in general_counts)

    assert set(get_rule_counts(rules.non_redundant())) == {sides for sides in expected if not is_redundant(*sides)}


@given(rows=small_baskets, new_rows=small_baskets)
def test_rescore_matches_brute_force(root_layout, rows, new_rows):
    rows, new_rows = [*rows, ["a"]], [*new_rows, ["a", "z"]]
    rules, itemsets = rm.mine_rules(rows, min_count=1, max_consequent=2), rm.mine_itemsets(rows, min_count=1)
    expected = {
        (a, b): tuple(oracle.count_itemset(new_rows, side) for side in (a | b, a, b)) for a, b in get_rule_counts(rules)
    }
    assert get_rule_counts(rules.rescore(new_rows)) == expected
    assert get_itemset_counts(itemsets.rescore(new_rows)) == {
        itemset: oracle.count_itemset(new_rows, itemset) for itemset in get_itemset_counts(itemsets)
    }


def test_rescore_counts_many_weighted_rows(root_layout):
    rng = np.random.default_rng(0)
    matrix, weights = rng.random((3000, 30)) < 0.3, rng.integers(0, 100, 3000)
    itemsets = rm.mine_itemsets(matrix[:300], min_count=4).rescore(rm.Transactions.from_matrix(matrix, weights=weights))
    assert len(itemsets) > 5000 and itemsets["count"].tolist() == [
        weights @ matrix[:, list(itemset)].all(axis=1) for itemset in itemsets["itemset"]
    ]


def test_rows_and_counterexamples_partition_the_antecedent_cover():
    rule = rm.mine_rules(
        dict(zip("uvwxyz", parse_baskets("ab a abc c ac b"), strict=True)),
        min_count=2,
        antecedents="a",
        consequents="b",
    )
    assert (list(rule.rows(0).ids), list(rule.counterexamples(0).ids)) == (["u", "w"], ["v", "y"])
    assert list(rule.rows(0, data=parse_baskets("c ba")).ids) == [1]


def test_corrections_match_their_definitions():
    rng = np.random.default_rng(0)
    matrix = rng.random((300, 12)) < 0.3
    matrix[:, 6:] |= matrix[:, :6] & (rng.random((300, 6)) < np.linspace(0.25, 0.5, 6))
    rules = rm.mine_rules(matrix, min_count=1, max_len=2)
    tables = rules.contingency
    p_values = stats.hypergeom.sf(tables.n11 - 1, 300, tables.n11 + tables.n10, tables.n11 + tables.n01)
    assert rules.searched == len(p_values) == 132
    holm_count = next(rank for rank, value in enumerate(np.sort(p_values)) if value > 0.05 / (132 - rank))
    assert (
        0
        < len(rules.significant())
        == holm_count
        < len(rules.significant(correction="bh"))
        == (stats.false_discovery_control(p_values) <= 0.05).sum()
    )
    assert 0 < len(rules.significant(test="chi_squared")) <= holm_count
    assert rules[:3].searched == 132 and rules[:3].rescore(matrix).searched == 3


@pytest.mark.parametrize("options", [{}, {"correction": "bh"}, {"test": "chi_squared"}])
@pytest.mark.parametrize("mining_options", [{}, {"consequents": [0, 1]}])
def test_the_family_wise_error_rate_is_controlled_on_independent_data(options, mining_options):
    family_error_count = naive_error_count = 0
    for seed in range(100):
        matrix = np.random.default_rng(seed).random((1000, 40)) < 0.05
        rules = rm.mine_rules(matrix, min_count=4, min_confidence=0.15, **mining_options)
        family_error_count += len(rules.significant(0.05, **options)) > 0
        naive_error_count += (rules["fisher"] <= 0.05 / max(len(rules), 1)).any()
    assert family_error_count <= 7 < naive_error_count


@pytest.mark.parametrize("weights", [None, np.arange(60) % 4])
@pytest.mark.parametrize("max_overlap", [0, 0.5])
def test_distinct_by_sparse_products_matches_brute_force(monkeypatch, weights, max_overlap):
    monkeypatch.setattr(overlap, "_are_covers_sparse", lambda *_: True)
    monkeypatch.setattr(overlap, "_WINDOW_SIZE", 8)
    matrix, new_matrix = np.random.default_rng(0).random((2, 60, 9)) < 0.25
    rules = rm.mine_rules(matrix, min_count=2).sort("lift")
    masks = [new_matrix[:, [*rule.antecedent, *rule.consequent]].all(axis=1) for rule in rules]
    expected = select_distinct(masks, np.ones(60) if weights is None else weights, max_overlap)
    assert list(rules.distinct(max_overlap, rm.Transactions.from_matrix(new_matrix, weights=weights))) == list(
        rules[expected]
    )


def test_an_item_is_recommended_only_once():
    rules = rm.mine_rules(parse_baskets("ac ac bc b"), min_count=1)
    for basket in ({"a", "b"}, ["a", "b", "new"], [["a", "b"]], np.array(["a", "b"])):
        assert rules.recommend(basket)[["item", "antecedent", "confidence"]].to_numpy().tolist() == [["c", ("a",), 1]]
    assert len(rules.recommend([])) == len(rules.recommend(["new"])) == len(rules[:0].recommend("a")) == 0


@pytest.mark.parametrize("k", [1, 3, 100])
def test_recommendations_match_brute_force(k):
    matrix = np.random.default_rng(0).random((4700, 9)) < 0.35
    rules = rm.mine_rules(matrix[:200], min_count=9, max_consequent=2)
    ranked_rules, expected = sorted(rules, key=lambda rule: -rule.lift), []
    for basket, row in enumerate(matrix):
        basket_items, best_lifts = set(np.flatnonzero(row)), {}
        for rule in ranked_rules:
            for item in set(rule.consequent) - basket_items if basket_items.issuperset(rule.antecedent) else ():
                best_lifts.setdefault(item, rule.lift)
        expected += [[basket, rank, lift] for rank, lift in enumerate(list(best_lifts.values())[:k], 1)]
    recommendations = rules.recommend(matrix, k, by="lift")
    assert recommendations[["basket", "rank", "lift"]].to_numpy().tolist() == expected
    assert (
        not matrix[recommendations["basket"], recommendations["item"]].any()
        and not recommendations.duplicated(["basket", "item"]).any()
    )
    assert list(rules["antecedent"][recommendations["rule"]]) == recommendations["antecedent"].tolist()


def test_itemsets_round_trip_through_pandas():
    rows = parse_baskets("ab " * 30 + "a " * 10 + "c " * 61)
    mined = rm.mine_itemsets(rows, min_count=1)
    assert rm.Itemsets.from_pandas(mined.to_pandas()).to_pandas().equals(mined.to_pandas())
    supports = mined.to_pandas().drop(columns="count")
    assert format_rules(rm.Itemsets.from_pandas(supports).rules(0.75)) == ["a>b", "b>a"]
    assert get_itemset_counts(rm.Itemsets.from_pandas(supports, n_rows=101)) == get_itemset_counts(mined)
    incomplete = rm.Itemsets.from_pandas(pd.DataFrame({"itemsets": [{"a", "b"}], "support": [0.3]}))
    with pytest.raises(rm.InputError, match="rescore"):
        incomplete.rules()
    assert format_rules(incomplete.rescore(rows).rules(0.8)) == ["b>a"]
