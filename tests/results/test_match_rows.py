import numpy as np
import pandas as pd
import pytest

import rulemine as rm
from rulemine._engine import matching
from rulemine.errors import UnknownItemsWarning

BASKETS = [["bread", "butter"], ["bread", "butter", "jam"], ["tea", "jam"], ["bread"]]


def match_by_brute_force(rows, patterns):
    return [[set(pattern) <= row for pattern in patterns] for row in map(set, rows)]


@pytest.mark.parametrize("is_packed", [False, True])
def test_matches_equal_brute_force_across_spans(is_packed):
    rng = np.random.default_rng(0)
    matrix = rng.random((4200, 7)) < [0.9, 0.5, 0.5, 0.3, 0.05, 0.005, 0.001]
    weights = rng.integers(0, 3, len(matrix))
    baskets = [np.flatnonzero(row).tolist() for row in matrix]
    data = (
        rm.Transactions.from_matrix(matrix, None, weights)
        if is_packed
        else rm.Transactions.from_baskets(baskets, weights)
    )
    itemsets = rm.mine_itemsets(data, min_count=1)
    for results, column in ((itemsets, "itemset"), (itemsets.rules()[::5], "antecedent")):
        matches = results.match_rows()
        assert matches.dtype == bool and matches.format == "csr" and matches.has_canonical_format
        assert matches.toarray().tolist() == match_by_brute_force(baskets, results[column])


def test_loaded_results_match_negated_and_unknown_items(tmp_path):
    transactions = rm.Transactions.from_baskets(BASKETS).with_negations(["tea", "jam"])
    rm.mine_rules(transactions, min_count=1).save(tmp_path / "rules.parquet")
    rules = rm.load(tmp_path / "rules.parquet")
    expected = match_by_brute_force([["bread", "jam", "!tea"], ["!jam", "!tea"]], rules["antecedent"])
    assert rules.match_rows([["jam", "bread", "new"], []]).toarray().tolist() == expected
    with pytest.raises(rm.InputError, match="not in memory"):
        rules.match_rows()


@pytest.mark.parametrize(("columns", "bins"), [(["age", "town"], 2), (["age", "town"], "conditions"), (["town"], 2)])
def test_each_row_of_a_frame_is_binned_like_the_mined_table(columns, bins):
    frame = pd.DataFrame({"age": [20, 30, 40, 50, None], "town": list("abcab")})[columns]
    transactions = rm.Transactions.from_table(frame, bins=bins)
    itemsets = rm.mine_itemsets(transactions, min_count=1)
    matches = [itemsets.match_rows(frame[row : row + 1]).toarray()[0].tolist() for row in range(len(frame))]
    assert matches == match_by_brute_force(transactions, itemsets["itemset"])


def test_a_missing_column_raises_and_only_unknown_items_warn():
    frame = pd.DataFrame({"age": [20, 30], "town": ["a", "b"]})
    itemsets = rm.mine_itemsets(rm.Transactions.from_table(frame, bins="conditions"), min_count=1)
    with pytest.raises(rm.InputError, match="no column 'town'"):
        itemsets.match_rows(frame[["age"]])
    with pytest.warns(UnknownItemsWarning, match="'new'"):
        assert itemsets.match_rows([["new"]]).nnz == 0


def test_no_rows_or_no_results_give_an_empty_matrix():
    itemsets = rm.mine_itemsets(BASKETS, min_count=2)
    assert itemsets.match_rows([]).shape == (0, 4)
    assert itemsets.match_rows(rm.Transactions.from_baskets(BASKETS)[:0]).shape == (0, 4)
    assert itemsets[:0].match_rows(BASKETS).shape == (4, 0)


def test_the_memory_check_counts_matches_rather_than_cells(monkeypatch):
    monkeypatch.setattr(matching, "fits_in_memory", lambda size: size < 1000)
    itemsets = rm.mine_itemsets(BASKETS, min_count=2)
    assert itemsets.match_rows([["jam"]] + [[]] * 999).nnz == 1
    monkeypatch.delattr(matching, "scatter_matches")  # the refusal must precede all matching
    with pytest.raises(rm.TooManyResultsError, match="1,000 rows × 4 patterns has about 3,000 matches"):
        itemsets.match_rows([["bread", "butter"]] * 1000)
