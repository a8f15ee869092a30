"""`mine_rules` and `rule_grid` agree with brute force and with mlxtend."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mlxtend.frequent_patterns import association_rules, fpgrowth

import rulemine as rm
from rulemine._core import constraints, itemset_array
from rulemine._utils.parallel import execution_context
from rulemine.mining import _search
from rulemine.results import _rule_estimation, _rule_generation
from tests.helpers import TOP_MODELS, get_rule_counts, parse_baskets, small_baskets
from tests.oracles import itemsets as oracle

pytestmark = pytest.mark.quick
confidences = st.sampled_from([0, 0.25, 1 / 3, 0.5, 0.75, 1])
consequent_sizes = st.none() | st.integers(1, 3)
max_lens = st.none() | st.integers(2, 5)


@given(
    rows=small_baskets,
    min_count=st.integers(1, 4),
    confidence=confidences,
    max_consequent=consequent_sizes,
    max_len=max_lens,
)
def test_matches_brute_force(root_layout, rows, min_count, confidence, max_consequent, max_len):
    weights = [1 + row % 3 for row in range(len(rows))]
    transactions = rm.Transactions.from_baskets(rows, weights)
    rules = rm.mine_rules(
        transactions, min_count=min_count, min_confidence=confidence, max_consequent=max_consequent, max_len=max_len
    )
    assert get_rule_counts(rules) == oracle.mine_rules(
        rows, min_count, confidence, weights, max_consequent, max_len=max_len
    )


@given(
    rows=small_baskets,
    min_count=st.integers(0, 2),
    confidence=confidences,
    max_consequent=consequent_sizes,
    data=st.data(),
)
def test_item_constraints_match_brute_force(root_layout, rows, min_count, confidence, max_consequent, data):
    rows = [*rows, ["a", "b", "c", "d", "e"], ["f", "g"]]
    antecedents, consequents = (data.draw(st.none() | st.sets(st.sampled_from("abcdefg"))) for _ in range(2))
    min_len = data.draw(st.integers(1, 4))
    options = {"max_consequent": max_consequent, "min_len": min_len, "max_len": 6}
    transactions = rm.Transactions.from_baskets(rows, [2] * len(rows) if min_len == 2 else None)
    rules = rm.mine_rules(
        transactions, None, confidence, min_count=min_count, antecedents=antecedents, consequents=consequents, **options
    )
    assert get_rule_counts(rules) == oracle.mine_rules(
        rows, min_count, confidence, transactions.weights, antecedents=antecedents, consequents=consequents, **options
    )


@pytest.mark.parametrize("side", ["antecedents", "consequents"])
def test_constraints_prune_the_search(side):
    rows = [range(60)] * 5 + [[0, 1, "z"]] * 3
    assert len(rm.mine_rules(rows, min_count=2, **{side: ["z"]})) == (3 if side == "consequents" else 2)


def test_hash_collisions_do_not_change_rules(monkeypatch):
    monkeypatch.setattr(
        itemset_array, "_generate_item_keys", lambda size: np.arange(size, dtype=np.uint64) % np.uint64(3)
    )
    rows = parse_baskets("abcde abc bcd ade abcde ce")
    assert get_rule_counts(rm.mine_rules(rows, min_count=1, max_consequent=None)) == oracle.mine_rules(
        rows, 1, 0, None, None
    )


@given(rows=small_baskets, k=st.integers(1, 30), confidence=confidences)
def test_top_k_matches_brute_force(rows, k, confidence):
    all_rules = oracle.mine_rules(rows, 1, confidence)
    rules = rm.mine_rules(rows, top_k=k, min_confidence=confidence)
    assert (
        rules["count"].tolist() == sorted((union_count for union_count, _, _ in all_rules.values()), reverse=True)[:k]
    )
    assert get_rule_counts(rules).items() <= all_rules.items()
    lifts = sorted((union_count * len(rows) / (a * b) for union_count, a, b in all_rules.values()), reverse=True)
    by_lift = rm.mine_rules(rows, min_count=1, top_k=k, by="lift", min_confidence=confidence)
    assert by_lift["lift"].tolist() == pytest.approx(lifts[:k])


@pytest.mark.parametrize("k", [30, 200, 700])
@pytest.mark.parametrize(
    ("mine", "options"),
    [(rm.mine_itemsets, {}), (rm.mine_itemsets, {"min_len": 2}), (rm.mine_rules, {"min_confidence": 0.4})],
)
def test_top_k_breaks_ties_as_a_full_search_does(monkeypatch, mine, options, k):
    rng = np.random.default_rng(k)
    rows = rm.as_transactions([rng.choice(300, 6, replace=False).tolist() for _ in range(120)] + [range(290, 303)])
    expected = mine(rows, min_count=1, **options).filter(top_k=k)
    monkeypatch.setattr(_search, "_INITIAL_BUDGET", 0)
    assert list(mine(rows, top_k=k, **options)) == list(expected)


def test_top_k_does_not_enumerate_all_ties(monkeypatch):
    monkeypatch.setattr(constraints, "MAX_RESULTS", 5000)
    rows = np.arange(2000).reshape(-1, 20).tolist()  # 19,000 pairs with count 1
    rules = rm.mine_rules(rows, top_k=10, max_results=5000)
    assert rules["length"].tolist() == [2] * 10
    assert rules.searched == 2000 * 1999


def test_rules_of_a_long_itemset_are_refused_before_their_sides_are_counted(monkeypatch):
    itemsets = rm.mine_itemsets([range(40), range(40), [1]], min_count=2, kind="closed")
    monkeypatch.setattr(_rule_generation.RuleGenerator, "__init__", None)
    with pytest.raises(rm.TooManyResultsError, match="more than 50,000,000 rules"):
        itemsets.rules(0.9, max_consequent=None)


@pytest.mark.parametrize("options", [{}, {"max_consequent": None}, {"max_consequent": 2, "consequents": [0, 1, 2]}])
@pytest.mark.parametrize("confidence", [0, 0.5])
def test_estimated_rule_count_is_a_close_lower_bound(monkeypatch, options, confidence):
    rows = [np.flatnonzero(row).tolist() for row in np.random.default_rng(0).random((30, 7)) < 0.7]
    rule_count = len(oracle.mine_rules(rows, 2, confidence, **options))
    itemsets = rm.mine_itemsets(rows, min_count=2)
    monkeypatch.setattr(_rule_estimation, "_MAX_UNCHECKED_CANDIDATES", 0)
    assert len(itemsets.rules(confidence, max_results=rule_count, **options)) == rule_count
    monkeypatch.setattr(_rule_generation.RuleGenerator, "__init__", None)
    with pytest.raises(rm.TooManyResultsError):
        itemsets.rules(confidence, max_results=rule_count * 2 // 3, **options)


def test_index_that_several_threads_fill_finds_first_occurrences():
    pairs = np.random.default_rng(0).integers(0, 400, (140_000, 2)) + np.array([0, 400])
    _, first_indices, groups = np.unique(pairs @ [800, 1], return_index=True, return_inverse=True)
    with execution_context(3):
        result = itemset_array.find_first_occurrences(itemset_array.ItemsetArray.from_matrix(pairs, np.int16), 800)
    assert np.array_equal(result, first_indices[groups])


@given(rows=small_baskets, max_len=st.integers(2, 4), max_consequent=consequent_sizes)
def test_grid_matches_brute_force(rows, max_len, max_consequent):
    supports, min_confidences = [0.5, 0, 0.25, 1], [0.5, 0, 1, 1 / 3]
    grid = rm.rule_grid(rows, supports, min_confidences, max_len=max_len, max_consequent=max_consequent)
    all_rules = oracle.mine_rules(rows, 0, max_consequent=max_consequent, max_len=max_len).values()
    expected = [
        [
            sum(
                count / len(rows) >= support and count / antecedent_count >= confidence
                for count, antecedent_count, _ in all_rules
            )
            for confidence in min_confidences
        ]
        for support in supports
    ]
    assert grid.to_numpy().tolist() == expected
    assert (grid.index.tolist(), grid.columns.tolist()) == (supports, min_confidences)


def test_grid_of_the_top_models_matches_reference_counts():
    grid = rm.rule_grid(rm.Transactions.from_matrix(pd.read_csv(TOP_MODELS), weights="count"))
    assert grid.loc[0].tolist() == [1640, 1115, 875, 699, 579, 499, 403, 321, 263, 196]
    assert grid.loc[0.1].tolist() == [484, 484, 435, 387, 338, 305, 252, 208, 181, 134]
    assert grid.loc[0.9].tolist() == [12] * 10


def test_sparse_data_gets_logarithmic_supports():
    grid = rm.rule_grid(np.random.default_rng(0).random((2000, 100)) < 0.03)
    assert grid.index.tolist() == [0.0005, 0.001, 0.002, 0.005, 0.01, 0.02]


def test_float_weights_keep_empty_contingency_cells_at_zero():
    rng = np.random.default_rng(0)
    matrix = rng.random((500, 6)) < 0.5
    matrix[:, 1] |= matrix[:, 0]
    matrix[:, 3] = ~matrix[:, 2]
    rules = rm.mine_rules(rm.Transactions.from_matrix(matrix, weights=rng.lognormal(0, 20, 500)), 0, max_len=2)
    tables = rules.contingency
    for row, rule in enumerate(rules):
        a, b = matrix[:, rule.antecedent[0]], matrix[:, rule.consequent[0]]
        expected_nonzero = [(a & b).any(), (a & ~b).any(), (~a & b).any(), (~a & ~b).any()]
        assert [np.sign(cell[row]) for cell in (tables.n11, tables.n10, tables.n01, tables.n00)] == expected_nonzero


def test_agrees_with_mlxtend_on_any_thread_count():
    frame = pd.DataFrame(np.random.default_rng(5).random((400, 12)) < 0.6)
    expected = association_rules(fpgrowth(frame, min_support=19.5 / 400), min_threshold=0.30001)
    names = ["support", "confidence", "lift", "leverage", "conviction"]
    rules = rm.mine_rules(frame, min_count=20, min_confidence=0.30001, max_consequent=None, threads=1)
    actual = rules.to_pandas(names)
    actual.index = list(zip(map(frozenset, actual["antecedent"]), map(frozenset, actual["consequent"]), strict=True))
    assert len(actual) == len(expected) > 10_000
    actual = actual.loc[list(zip(expected["antecedents"], expected["consequents"], strict=True))]
    np.testing.assert_allclose(actual[names], expected[names], rtol=1e-9, atol=1e-12)
    parallel_rules = rm.mine_rules(frame, min_count=20, min_confidence=0.30001, max_consequent=None, threads=4)
    assert parallel_rules.to_arrow() == rules.to_arrow()
