"""Sequential patterns and rules, compared with a brute-force oracle."""

import json
import pickle
from collections import Counter
from itertools import accumulate, combinations, product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

import rulemine as rm
from rulemine._engine import subtree_splitting
from rulemine.errors import MissingCountError, UnknownItemsWarning
from tests.oracles import sequences as oracle

single_item_steps = st.sampled_from("abcd").map(lambda item: {item})
multi_item_steps = st.sets(st.sampled_from("abcd"), min_size=1, max_size=3)
time_limit_options = st.fixed_dictionaries(
    {"max_gap": st.none() | st.integers(0, 4), "max_span": st.none() | st.integers(0, 7)}
)
no_time_limits = st.just({"max_gap": None, "max_span": None})


def make_database_strategy(steps, max_steps):
    def accumulate_times(pairs):
        return list(zip(accumulate(gap for gap, _ in pairs), [items for _, items in pairs], strict=True))

    sequences = st.lists(st.tuples(st.integers(1, 3), steps), min_size=1, max_size=max_steps).map(accumulate_times)
    return st.lists(sequences, min_size=1, max_size=6)


data_sets = (
    make_database_strategy(single_item_steps, 8)
    | make_database_strategy(multi_item_steps, 4)
    | make_database_strategy(single_item_steps | multi_item_steps, 5)
)


def to_sequences(data, weights=None):
    rows = [
        (key, time, item)
        for key, sequence in enumerate(data)
        for time, items in sequence[::-1]
        for item in sorted(items)
    ]
    return rm.Sequences.from_long(pd.DataFrame(rows, columns=["who", "when", "what"]), "who", "when", "what", weights)


def get_pattern_counts(patterns):
    counts = {row.sequence: row.count for row in patterns}
    assert len(counts) == len(patterns)
    return counts


def parse_sequences(text):
    """Parse a `text` such as "a,bc d" into the sequences {a} → {b, c} and {d}."""
    return [[list(step) for step in word.split(",")] for word in text.split()]


def format_pattern_counts(patterns):
    return {",".join(map("".join, pattern)): count for pattern, count in get_pattern_counts(patterns).items()}


@settings(max_examples=400)
@given(data_sets, no_time_limits | time_limit_options, st.sampled_from(["frequent", "closed"]), st.data())
def test_patterns_equal_brute_force(data, time_limits, kind, draws):
    weights = draws.draw(st.none() | st.lists(st.integers(0, 3), min_size=len(data), max_size=len(data)).filter(any))
    min_count = draws.draw(st.integers(1, 3))
    max_len = draws.draw(st.none() | st.integers(2, 6))
    min_len, min_steps = draws.draw(st.tuples(st.integers(1, 2), st.integers(1, 2)))
    frequent = {
        pattern: count
        for pattern, count in oracle.count_patterns(data, weights, **time_limits).items()
        if count >= min_count
    }
    expected = {
        pattern: count
        for pattern, count in (oracle.select_closed(frequent) if kind == "closed" else frequent).items()
        if min_len <= oracle.count_items(pattern) <= (max_len or 99) and len(pattern) >= min_steps
    }
    bounds = {"min_count": min_count, "min_len": min_len, "max_len": max_len, "min_steps": min_steps}
    assert (
        get_pattern_counts(rm.mine_sequences(to_sequences(data, weights), kind=kind, **bounds, **time_limits))
        == expected
    )


@given(data_sets, time_limit_options, st.integers(1, 30), st.sampled_from(["frequent", "closed"]))
def test_top_k_are_the_most_frequent_and_then_the_shortest(data, time_limits, k, kind):
    counts = oracle.count_patterns(data, **time_limits)
    counts = oracle.select_closed(counts) if kind == "closed" else counts
    patterns = get_pattern_counts(rm.mine_sequences(to_sequences(data), top_k=k, kind=kind, **time_limits))
    ranks = sorted((-count, oracle.count_items(pattern)) for pattern, count in counts.items())
    assert patterns.items() <= counts.items()
    assert [(-count, oracle.count_items(pattern)) for pattern, count in patterns.items()] == ranks[:k]


def test_time_limits_consider_later_occurrences_of_a_prefix():
    assert format_pattern_counts(rm.mine_sequences([list("axxab")], 1, max_gap=1, min_len=2, max_len=2))["a,b"] == 1
    assert "a,b,c" in format_pattern_counts(rm.mine_sequences([list("ababxc")], 1, max_gap=2, max_span=3))
    assert "a,b,c" not in format_pattern_counts(rm.mine_sequences([list("axbxc")], 1, max_gap=2, max_span=3))


def test_a_support_of_0_lists_every_combination():
    patterns = format_pattern_counts(rm.mine_sequences(parse_sequences("a,b"), 0, max_len=2))
    assert patterns == {"a": 1, "b": 1, "ab": 0, "a,a": 0, "a,b": 1, "b,a": 0, "b,b": 0}


@pytest.mark.parametrize("n_items", [63, 64, 65, 90])
def test_many_items_and_many_sequences(n_items):
    """The items exceed one 64-bit mask, and the sequence count exceeds a one-byte counter."""
    rng = np.random.default_rng(n_items)
    lists = [[0, *rng.integers(0, n_items, 9).tolist()] for _ in range(700)] + [[0, *range(n_items)]] * 300
    expected = Counter()
    for sequence in lists[:700]:
        expected.update({tuple((item,) for item in subsequence) for subsequence in combinations(sequence, 3)})
    expected.update(
        dict.fromkeys({tuple((item,) for item in subsequence) for subsequence in combinations(lists[-1], 3)}, 300)
    )
    patterns = rm.mine_sequences(lists, min_count=3, min_len=3, max_len=3)
    assert get_pattern_counts(patterns) == {pattern: count for pattern, count in expected.items() if count >= 3}


@pytest.mark.parametrize("options", [{}, {"kind": "closed"}, {"max_gap": 3}, {"top_k": 500}])
def test_result_is_independent_of_threads_pauses_and_weight_representation(options, monkeypatch):
    rng = np.random.default_rng(0)
    lists = [rng.integers(0, 12, rng.integers(0, 14)).tolist() for _ in range(300)]
    weights = rng.integers(0, 4, 300)
    repeated = [sequence for sequence, weight in zip(lists, weights, strict=True) for _ in range(weight)]
    expected = list(rm.mine_sequences(repeated, 0.01, threads=1, **options))
    monkeypatch.setattr(subtree_splitting, "WORK_PER_CALL", 3000)
    patterns = rm.mine_sequences(rm.Sequences.from_lists(lists, weights), 0.01, threads=3, **options)
    assert len(expected) > 400 and list(patterns) == expected


@pytest.mark.parametrize("options", [{}, {"max_gap": 3}, {"max_span": 500}, {"max_len": 100}])
@pytest.mark.parametrize("step_size", [1, 20])
def test_closed_search_does_not_enumerate_all_subpatterns(options, step_size):
    steps = np.arange(80).reshape(-1, step_size).tolist()
    patterns = rm.mine_sequences([steps, steps], min_count=2, kind="closed", **options)
    assert patterns["sequence"].tolist() == [tuple(map(tuple, steps))]


def test_search_beyond_max_results_raises():
    rng = np.random.default_rng(0)
    with pytest.raises(rm.TooManyResultsError, match="max_gap"):
        rm.mine_sequences(rng.integers(0, 8, (3000, 150)), 0.3)
    with pytest.raises(rm.TooManyResultsError, match="more than 6 patterns"):
        rm.mine_sequences([list("abc")], 1, max_results=6)
    assert len(rm.mine_sequences([list("abc")], 1, max_results=7)) == 7


def test_top_k_among_very_many_ties():
    assert rm.mine_sequences([[0, 1] * 40], top_k=30)["length"].tolist() == [1] * 2 + [2] * 4 + [3] * 8 + [4] * 16


@settings(max_examples=120)
@given(data_sets, time_limit_options, st.sampled_from(["frequent", "closed"]))
def test_rules_and_contingency_tables_equal_brute_force(data, time_limits, kind):
    counts = oracle.count_patterns(data, **time_limits)
    patterns = rm.mine_sequences(to_sequences(data), min_count=1, kind=kind, **time_limits)
    rules = patterns.rules(0.4)
    sequence_count = len(data)
    has_time_limit = any(limit is not None for limit in time_limits.values())
    expected_patterns = [
        pattern
        for pattern in patterns["sequence"]
        if len(pattern) > 1 and counts[pattern] / counts[pattern[:-1]] >= 0.4
    ]
    assert [(*rule.antecedent, rule.consequent) for rule in rules] == expected_patterns
    stride = len(rules) // 30 + 1  # the oracle of the baseline is slow
    for pattern, rule in zip(expected_patterns[::stride], rules[::stride], strict=True):
        lift = counts[pattern] * sequence_count / (counts[pattern[:-1]] * counts[pattern[-1:]])
        assert rule.confidence == counts[pattern] / counts[pattern[:-1]]
        if has_time_limit:
            assert rule.lift == pytest.approx(rule.confidence / oracle.compute_baseline(data, pattern, **time_limits))
        elif counts[pattern[:-1]] + counts[pattern[-1:]] - counts[pattern] <= sequence_count:
            assert rule.lift == pytest.approx(lift)
        else:
            assert lift < rule.lift <= 1
    tables = rules.contingency
    cells = np.array([tables.n11, tables.n10, tables.n01, tables.n00])
    assert (cells >= 0).all() and tables.n11.tolist() == rules["count"].tolist()
    assert has_time_limit or (cells.sum(axis=0) == sequence_count).all()
    assert cells[0] * cells.sum(axis=0) / (cells[0] + cells[1]) / (cells[0] + cells[2]) == pytest.approx(rules["lift"])


@given(data_sets, data_sets, time_limit_options)
def test_rescore_and_rows_equal_brute_force(data, other, time_limits):
    new = to_sequences(other)
    patterns = rm.mine_sequences(to_sequences(data), min_count=1, max_len=4, **time_limits)
    assume(set(new.items) & set(patterns.items))
    counts = oracle.count_patterns(other, **time_limits)
    assert get_pattern_counts(patterns.rescore(new)) == {pattern: counts[pattern] for pattern in patterns["sequence"]}
    pattern = patterns["sequence"][-1]
    expected_ids = [
        key for key, sequence in enumerate(other) if pattern in oracle.enumerate_patterns(sequence, **time_limits)
    ]
    assert patterns.rows(len(patterns) - 1, new).ids.tolist() == expected_ids


def compute_expected_recommendations(rules, history, time_limits, k):
    """Return the top `k` items of the rules that apply to a step one time unit after the end of `history`."""
    matching_patterns = oracle.enumerate_patterns([*history, (history[-1][0] + 1, {"?"})], **time_limits)
    ranked = sorted(
        rules,
        key=lambda rule: (-rule.confidence, -rule.support, oracle.count_items((*rule.antecedent, rule.consequent))),
    )
    items = [item for rule in ranked if (*rule.antecedent, ("?",)) in matching_patterns for item in rule.consequent]
    return list(dict.fromkeys(items))[:k]


@pytest.mark.filterwarnings("ignore::rulemine.errors.UnknownItemsWarning")
@settings(max_examples=100)
@given(data_sets, data_sets, no_time_limits | time_limit_options, st.integers(1, 3))
@example([[(1, {"a"}), (2, {"b"})]], [[(1, {"a"}), (2, {"c"})]], {"max_gap": 1, "max_span": None}, 1)
def test_recommend_and_evaluate_equal_brute_force(data, histories, time_limits, k):
    rules = rm.mine_sequences(to_sequences(data), min_count=1, max_len=3, **time_limits).rules()
    history_sequences = to_sequences(histories)
    table = rules.recommend(history_sequences, k)
    for key, history in enumerate(histories):
        assert table.loc[table["history"] == key, "item"].tolist() == compute_expected_recommendations(
            rules, history, time_limits, k
        )
    testable_histories = [sequence for sequence in histories if len(sequence) > 1]
    if testable_histories and set(history_sequences.items) & set(rules.items):
        recommendations = [
            compute_expected_recommendations(rules, sequence[:-1], time_limits, k) for sequence in testable_histories
        ]
        popular = set(rules.item_support().sort_values(ascending=False, kind="stable").index[:k])
        scores = rules.evaluate(history_sequences, k)
        hits = [
            bool(set(items) & sequence[-1][1])
            for items, sequence in zip(recommendations, testable_histories, strict=True)
        ]
        assert scores.loc["rules", "hit_rate"] == pytest.approx(np.mean(hits))
        assert scores.loc["rules", "coverage"] == pytest.approx(np.mean(list(map(bool, recommendations))))
        assert scores.loc["most popular", "hit_rate"] == pytest.approx(
            np.mean([bool(popular & sequence[-1][1]) for sequence in testable_histories])
        )


def test_recommend_accepts_a_list_as_history():
    rules = rm.mine_sequences(parse_sequences("a,b a,b a,c d"), min_count=1, max_gap=1).rules()
    assert rules.recommend(["d", "a"])["item"].tolist() == rules.recommend("a")["item"].tolist() == ["b", "c"]
    assert rules.recommend([["a", "d"]], k=3, fill=True)["rule"].tolist()[-1] == -1
    assert rules.recommend(["a", "d"]).empty and rules.recommend([]).empty
    with pytest.warns(UnknownItemsWarning, match="'z'"):
        assert rules.recommend(["a", "z"]).empty
    with pytest.raises(rm.InputError, match="from_lists"):
        rules.recommend(parse_sequences("a,b a"))


@pytest.fixture
def patterns():
    return rm.mine_sequences(parse_sequences("a,bc,a a,bc b,a c"), min_count=1, max_span=2)


def test_selecting_and_sorting(patterns):
    assert format_pattern_counts(patterns[patterns["count"] > 1]) == {
        "a": 3,
        "b": 3,
        "c": 3,
        "bc": 2,
        "a,b": 2,
        "a,c": 2,
        "a,bc": 2,
        "b,a": 2,
    }
    assert format_pattern_counts(patterns.filter(min_count=2, min_len=3)) == {"a,bc": 2}
    assert list(format_pattern_counts(patterns.sort("sequence")))[:4] == ["a", "a,a", "a,b", "a,bc"]
    assert set(format_pattern_counts(patterns.involving(["b", "c"], every=True))) == {"bc", "a,bc", "bc,a", "a,bc,a"}
    assert (
        ["a", ["c", "b"]] in patterns
        and patterns[3] in patterns
        and next(iter(patterns)) in patterns
        and "a" in patterns
    )
    assert ["b", "c"] not in patterns and ["z"] not in patterns and [] not in patterns and 7 not in patterns
    assert patterns.top(1, "cross_support_ratio")["cross_support_ratio"].tolist() == [1]
    rules = patterns.rules()
    assert (["a"], ["b", "c"]) in rules and next(iter(rules)) in rules and (["c"], "b") not in rules
    assert len(rules.involving("c", side="consequent")) == 2 and len(patterns.rules(max_consequent=1)) == len(rules) - 1
    best = rules.without_repeats().top_per_antecedent(1)
    assert next(iter(best))[:2] == ((("a",),), ("b",))
    assert len(set(best["antecedent"])) == len(best) == 4


def test_set_operations(patterns, tmp_path):
    other = rm.mine_sequences(parse_sequences("a,b,z"), min_count=1)
    assert format_pattern_counts(patterns & other) == {"a": 3, "b": 3, "a,b": 2}
    assert len(patterns - other) == len(patterns) - 3
    assert format_pattern_counts(patterns | other) == format_pattern_counts(patterns) | {
        "z": 0,
        "a,z": 0,
        "b,z": 0,
        "a,b,z": 0,
    }
    stored = pickle.loads(pickle.dumps(patterns.rules()))
    assert list(stored[:2] | stored[1:]) == list(patterns.rules())
    with pytest.raises(rm.InputError, match="different data"):
        stored | other.rules()


def test_display_and_exports(patterns, tmp_path):
    single_result = patterns.filter(min_count=2, min_len=3)
    assert (
        "{a} → {b, c}" in repr(single_result)
        and "{a} → {b, c}" in single_result._repr_html_()
        and "a span of at most 2" in repr(single_result)
    )
    assert single_result.to_pandas().to_dict("list") == {
        "sequence": [(("a",), ("b", "c"))],
        "count": [2],
        "support": [0.5],
    }
    assert single_result.to_pandas(sets=frozenset)["sequence"][0] == ({"a"}, {"b", "c"})
    assert single_result.to_pandas(join="+")["sequence"][0] == "a → b+c"
    assert (
        single_result.to_arrow()["sequence"].to_pylist()
        == pl.DataFrame(single_result)["sequence"].to_list()
        == [[["a"], ["b", "c"]]]
    )
    for extension, read_file in [("csv", pd.read_csv), ("xlsx", lambda path: pd.read_excel(path, engine="openpyxl"))]:
        rm.export(single_result.rules(), tmp_path / f"out.{extension}", "phi")
        [row] = read_file(tmp_path / f"out.{extension}").to_dict("records")
        assert (json.loads(row["antecedent"]), json.loads(row["consequent"])) == ([["a"]], ["b", "c"])
    rm.export(single_result, tmp_path / "out.jsonl")
    assert json.loads((tmp_path / "out.jsonl").read_text())["sequence"] == [["a"], ["b", "c"]]
    rm.export(
        patterns.rules().filter(min_len=4).recommend(["a", ["b", "c"]]), tmp_path / "recommendations.csv", join="+"
    )
    assert pd.read_csv(tmp_path / "recommendations.csv")["antecedent"].tolist() == ["a → b+c"]


@pytest.mark.parametrize(("as_rules", "rows"), list(product([False, True], [slice(None), slice(0)])))
def test_save_and_load_round_trip(patterns, as_rules, rows, tmp_path):
    original = (patterns.rules() if as_rules else patterns)[rows]
    original.save(tmp_path / "saved.parquet")
    loaded = rm.load(tmp_path / "saved.parquet")
    assert type(loaded) is type(original) and list(loaded) == list(original) and repr(loaded) == repr(original)
    assert not loaded.rescore(parse_sequences("a,x,x,b"))["count"][loaded["length"] > 1].any()


def test_rules_of_saved_closed_patterns_require_rescore(tmp_path):
    data = parse_sequences("a,b,c a,b,c")
    rm.mine_sequences(data, 1, kind="closed").save(tmp_path / "closed.parquet")
    with pytest.raises(MissingCountError, match="rescore"):
        rm.load(tmp_path / "closed.parquet").rules()
    assert rm.load(tmp_path / "closed.parquet").rescore(data).rules()["confidence"].tolist() == [1]


@pytest.mark.parametrize("data", [[], [[]], [[None], []]])
@pytest.mark.parametrize("options", [{"min_support": 0.5}, {"top_k": 3}, {"min_count": 1, "kind": "closed"}])
def test_empty_data_yields_empty_results(data, options):
    patterns = rm.mine_sequences(data, **options)
    assert patterns.to_pandas().shape == (0, 3) and patterns.rules().recommend([], fill=True).empty
