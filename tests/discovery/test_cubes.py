"""The search in data cubes, compared with a brute-force oracle and with the tree search."""

import numpy as np
import pandas as pd
import pytest

import rulemine as rm
from rulemine.discovery import _cube_search, _threshold_search
from tests.oracles import discovery as oracle

pytestmark = pytest.mark.quick


def make_table(row_count, value_count):
    """Return a table whose column y depends on an interval of a, on b and on c. The column b has missing values."""
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, value_count, (2, row_count)) / (value_count - 1)
    table = pd.DataFrame({"a": a, "b": np.where(rng.random(row_count) < 0.1, np.nan, b)})
    table["c"] = rng.choice(["p", "q"], row_count)
    is_planted = (abs(a - 0.5) < 0.3) & (table["b"] > 0.3) & (table["c"] == "p")
    return table.assign(
        y=np.where(is_planted ^ (rng.random(row_count) < 0.03), "yes", rng.choice(["no", "?"], row_count))
    )


def test_cubes_equal_brute_force(monkeypatch):
    monkeypatch.setattr(_cube_search, "_are_cubes_faster", lambda *_: True)
    data = rm.Transactions.from_table(make_table(400, 3), bins="conditions")
    items = list(data.items)
    sound_rules = oracle.find_sound_rules(data.to_matrix(), np.ones(400, int), target=[items.index("y=yes")])
    antecedents = (frozenset(items[index] for index in antecedent) for antecedent, _ in sound_rules)
    expected = {labels for labels in antecedents if len(labels) == 3 and labels.isdisjoint(["y=no", "y=?"])}
    rules = rm.discover(data, 10**6, target="y=yes", max_overlap=1)
    assert expected and {frozenset(rule.antecedent) for rule in rules if len(rule.antecedent) == 3} == expected


@pytest.mark.parametrize("max_trial_rules", [0, 10**6])
@pytest.mark.parametrize(
    ("options", "has_weights"),
    [
        ({"target": "y", "direction": "both", "k": 10**6, "max_overlap": 1}, False),
        ({"target": ["y=yes", "c=p"], "k": 3000, "max_overlap": 1, "by": "fisher", "threads": 3}, False),
        ({"target": "y", "k": 5, "by": "leverage", "min_support": 0.05}, True),
    ],
)
def test_cubes_equal_the_tree_search(options, has_weights, max_trial_rules, monkeypatch):
    monkeypatch.setattr(_threshold_search, "_MAX_TRIAL_RULES", max_trial_rules)
    monkeypatch.setattr(_cube_search, "_CANDIDATES_PER_CALL", 1)
    weights = np.random.default_rng(1).random(1500) if has_weights else None
    weight_type = "sampling" if has_weights else None
    data = rm.Transactions.from_table(make_table(1500, 7), weights, bins="conditions", weight_type=weight_type)
    monkeypatch.setattr(_cube_search, "_are_cubes_faster", lambda *_: False)
    expected = rm.discover(data, **options).to_pandas()
    monkeypatch.setattr(_cube_search, "_are_cubes_faster", lambda *_: True)
    assert expected["antecedent"].map(len).max() == 3
    pd.testing.assert_frame_equal(rm.discover(data, **options).to_pandas(), expected)


def test_numeric_columns_use_cubes_within_a_step_limit_that_the_tree_search_exceeds(monkeypatch):
    monkeypatch.setattr(_threshold_search, "_LONG_WORK", 1)
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(10_000, 9)), columns=list("abcdefghy"))
    assert not len(rm.discover(table, target="y>0", max_steps=5e7))
    monkeypatch.setattr(_cube_search, "_are_cubes_faster", lambda *_: False)
    with pytest.raises(rm.TooManyResultsError, match="max_steps"):
        rm.discover(table, target="y>0", max_steps=5e7)
