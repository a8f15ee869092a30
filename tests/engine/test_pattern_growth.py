"""The splitting of subtrees, the size estimator and the work on long rows, in the pattern-growth searches."""

import numpy as np
import pytest

import rulemine as rm
from rulemine._core import rows
from rulemine._engine import growth_estimation, pattern_growth, subtree_splitting
from rulemine._engine.growth_tree import GrowthWorker
from rulemine._engine.size_estimation import ResultLimitMonitor


def make_invoices(baskets, prices):
    lines = {
        "order": np.repeat(np.arange(len(baskets)), [len(basket) for basket in baskets]),
        "item": np.concatenate(baskets),
        "price": prices,
    }
    return rm.Transactions.from_long(lines, "order", "item", price="price")


def make_sequences(step_size):
    rng = np.random.default_rng(0)
    return rm.Sequences.from_lists([rng.integers(0, 6, (8 // step_size, step_size)).tolist() for _ in range(40)])


@pytest.fixture
def work_per_call(monkeypatch):
    """The list to which the work of each kernel call is appended."""
    amounts = []
    call_kernel = GrowthWorker.call_kernel

    def call_and_record(worker):
        status = call_kernel(worker)
        amounts.append(int(worker.buffers.cursor["work"][0]))
        return status

    monkeypatch.setattr(GrowthWorker, "call_kernel", call_and_record)
    return amounts


def assert_splitting_preserves_results(mine, monkeypatch):
    expected = list(mine(threads=1))
    monkeypatch.setattr(subtree_splitting, "_MIN_WORK_BEFORE_SPLIT", 300)
    monkeypatch.setattr(subtree_splitting, "_MAX_SPLIT_DEPTH", 3)
    monkeypatch.setattr(rows, "MIN_OCCURRENCES_PER_THREAD", 1)
    monkeypatch.setattr(rows, "MIN_OCCURRENCES_PER_ITEM", 1)
    assert len(expected) >= 50 and list(mine(threads=5)) == expected


@pytest.mark.parametrize("step_size", [1, 2])
@pytest.mark.parametrize("options", [{}, {"max_gap": 2}, {"max_span": 4}, {"kind": "closed", "max_len": 4}])
def test_splitting_preserves_sequential_patterns(step_size, options, monkeypatch):
    data = make_sequences(step_size)
    assert_splitting_preserves_results(
        lambda threads: rm.mine_sequences(data, min_count=3, threads=threads, **options), monkeypatch
    )


@pytest.mark.parametrize("options", [{"min_utility": 14}, {"top_k": 300}, {"top_k": 100, "max_len": 3}])
def test_splitting_preserves_high_utility_itemsets_and_their_ties(options, monkeypatch):
    rng = np.random.default_rng(0)
    data = make_invoices([rng.permutation(14)[:7] for _ in range(60)], rng.choice([-1, 1, 1, 2], 420))
    assert_splitting_preserves_results(
        lambda threads: rm.mine_high_utility(data, threads=threads, **options), monkeypatch
    )


@pytest.mark.parametrize("kind", ["frequent", "closed"])
@pytest.mark.parametrize("max_lookahead", [0, 30])
def test_probes_estimate_the_number_of_emitted_patterns(kind, max_lookahead, monkeypatch):
    monitors = []
    monkeypatch.setattr(growth_estimation, "_MAX_LOOKAHEAD_OCCURRENCES", max_lookahead)
    monkeypatch.setattr(
        pattern_growth, "ResultLimitMonitor", lambda *args: monitors.append(ResultLimitMonitor(*args)) or monitors[-1]
    )
    rm.mine_sequences([list("abcde"), list("abced"), list("bacde")], min_count=2, kind=kind)
    [monitor] = monitors
    estimator = monitor._create_estimator()
    ratios = [estimator.run_probe(monitor.result_count)[0] for _ in range(500)]
    assert np.mean(ratios) == pytest.approx(1, abs=4 * np.std(ratios) / np.sqrt(len(ratios)))


def test_top_k_of_one_long_invoice_takes_linear_work(work_per_call):
    prices = np.random.default_rng(0).permutation(4000) + 1
    results = rm.mine_high_utility(make_invoices([np.arange(4000)], prices), top_k=3)
    assert (prices.sum() - results["utility"]).tolist() == [0, 1, 2]
    assert sum(work_per_call) < 200 * len(prices)


@pytest.mark.parametrize("item_count", [1, 50, 4000])
def test_closed_patterns_of_one_long_sequence_take_linear_work(item_count, work_per_call):
    events = np.random.default_rng(0).integers(0, item_count, 4000).tolist()
    [pattern] = rm.mine_sequences([events], min_count=1, kind="closed")
    assert pattern.sequence == tuple((event,) for event in events)
    assert sum(work_per_call) < 200 * len(events)
