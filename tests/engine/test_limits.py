import threading
from math import comb

import numpy as np
import pytest

import rulemine as rm
from rulemine._core.constraints import Constraints
from rulemine._engine.item_order import order_items
from rulemine._engine.size_estimation import ItemsetTreeEstimator, TreeSizeTest
from rulemine._utils.parallel import check_cancelled, execution_context, map_tasks
from rulemine.mining import _rules
from tests.helpers import parse_baskets

ROWS = parse_baskets("abc abc ab c")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "min_support or min_count.*top_k"),
        ({"min_support": 0.1, "min_count": 1}, "not both"),
        ({"min_support": 0}, "needs max_len"),
        ({"min_support": float("nan")}, "finite"),
        ({"min_support": "0.1"}, "number"),
        ({"min_count": 0.1}, "use min_support"),
        ({"min_count": 1, "min_confidence": 80}, "fraction from 0 to 1"),
        ({"min_count": 1, "max_len": 1}, "at least 2"),
        ({"min_count": 1, "min_len": 3, "max_len": 2}, "exceeds max_len"),
        ({"min_count": 1, "threads": 0}, "threads"),
        ({"min_count": 1, "consequents": ["z"]}, "no item 'z'"),
        ({"top_k": 5, "by": "lift"}, "needs min_support"),
        ({"top_k": 5, "min_count": 1, "by": "lfit"}, "Did you mean 'lift'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(rm.InputError, match=message):
        rm.mine_rules(ROWS, **options)


@pytest.mark.parametrize(
    ("mine", "options", "size"),
    [
        (rm.mine_itemsets, {}, 7),
        (rm.mine_itemsets, {"min_len": 3}, 1),
        (rm.mine_itemsets, {"kind": "closed"}, 3),
        (rm.mine_rules, {}, 9),
        (rm.mine_rules, {"min_confidence": 1}, 4),
    ],
)
def test_max_results_counts_results_only(mine, options, size):
    assert len(mine(ROWS, min_count=1, max_results=size, **options)) == size
    if size > 1:
        with pytest.raises(rm.TooManyResultsError, match="max_results"):
            mine(ROWS, min_count=1, max_results=size - 1, **options)


def test_the_early_check_of_rules_agrees_with_the_full_count(monkeypatch):
    monkeypatch.setattr(_rules, "_MAX_UNCHECKED_OCCURRENCES", 10)
    matrix = ~np.eye(15, dtype=bool)
    size = comb(15, 2) * 2  # only rules from one item are that confident
    assert len(rm.mine_rules(matrix, min_count=1, min_confidence=13 / 14, max_results=size)) == size
    with pytest.raises(rm.TooManyResultsError):
        rm.mine_rules(matrix, min_count=1, max_results=size)


@pytest.mark.parametrize(("kind", "min_length"), [("frequent", 1), ("closed", 1), ("generators", 1), ("maximal", 10)])
def test_size_test_rejects_only_a_search_above_the_limit(kind, min_length):
    data = rm.Transactions.from_matrix(~np.eye(30, dtype=bool))._database
    n_results = sum(comb(30, size) for size in range(min_length, 11))
    constraints = Constraints(20, kind=kind)
    order = order_items(data.item_counts, 30, constraints)
    assert TreeSizeTest(ItemsetTreeEstimator(data, constraints, order), n_results // 100).is_limit_exceeded(1e9)
    assert not TreeSizeTest(ItemsetTreeEstimator(data, constraints, order), n_results).is_limit_exceeded(1e9)


@pytest.mark.parametrize(("ratio", "expected_probe_count"), [(3.0, 32), (0.5, 5)])
def test_probes_exceed_their_budget_only_while_a_refusal_is_likely(ratio, expected_probe_count):
    class ConstantEstimator:
        work = probe_count = 0

        def run_probe(self, limit):
            self.work += 10**6
            self.probe_count += 1
            return ratio, ratio

    estimator = ConstantEstimator()
    assert TreeSizeTest(estimator, 100).is_limit_exceeded(5 * 10**6) == (ratio > 1)
    assert estimator.probe_count == expected_probe_count  # 2**32 / 4 is the first mean e-value above 1e9


def test_a_failure_stops_the_other_threads():
    started = threading.Event()

    def run_task(number):
        if number == 0:
            started.wait()
            raise KeyError(number)
        started.set()
        while True:
            check_cancelled()

    with pytest.raises(KeyError), execution_context(threads=2):
        map_tasks(run_task, range(4))
