"""Next-item recommendation from sequential rules, and its evaluation on held-out last steps."""

import threading
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
lazy import pandas as pd

from rulemine._core.itemset_array import ItemsetArray
from rulemine._core.labels import Labels
from rulemine._core.rows import SparseRows, compute_offsets, group_by_row
from rulemine._core.sequence_database import SequenceDatabase, TimeLimits
from rulemine._ingest.sequence_builder import STEP_TYPES
from rulemine._utils.types import DataLike, Int64Array, IntArray
from rulemine.errors import InputError
from rulemine.results._evaluation import RULE_METHODS, score_recommendations
from rulemine.results._recommendation import warn_about_unknown_items
from rulemine.sequences._kernels.matching import update_top_recommendations
from rulemine.sequences._matching import count_patterns
from rulemine.sequences._results import PatternTable
from rulemine.sequences._sequences import Sequences, to_sequence_database
from rulemine.transactions import Transactions


class NextItems(NamedTuple):
    """Recommendations in parallel arrays, with one element per recommended item."""

    history_indices: IntArray
    ranks: IntArray  # 1-based
    rule_indices: IntArray  # equal to the rule count for an item that is recommended by popularity
    item_ids: Int64Array


def prepare_histories(history: DataLike, rules: PatternTable) -> tuple[PatternTable, SequenceDatabase]:
    """Return `rules` with the time limits that apply to `history`, and `history` as a database."""
    if not isinstance(history, Sequences | Transactions):
        steps = list(history) if isinstance(history, Iterable) and not isinstance(history, str) else [history]
        if any(isinstance(item, STEP_TYPES) for step in steps if isinstance(step, STEP_TYPES) for item in step):
            raise InputError(
                "history must be one list of steps, but a step contains a nested list.",
                "Pass several histories as Sequences.from_lists(histories).",
            )
        history = [steps]
        rules = rules if rules.time_limits.kind == "positions" else replace(rules, time_limits=TimeLimits())
    histories = to_sequence_database(history)
    rules.time_limits.check_time_scale(histories.time_scale)
    rules.marginals.check_match(rules.patterns.steps, histories.labels, {})
    warn_about_unknown_items(histories.flat_database, rules.marginals)
    return rules, histories


def _append_sentinel_step(histories: SequenceDatabase, labels: Labels) -> SequenceDatabase:
    """Return `histories` with the item ids of `labels`, each extended by a step one tick after its end.

    That step contains only the sentinel item `len(labels)`, which represents any next item.
    """
    steps = histories.align_steps(labels)
    ends = histories.offsets[1:]
    sizes = np.insert(steps.compute_lengths(), ends, 1)
    items = np.insert(steps.items, steps.offsets[ends], len(labels))
    ticks = np.insert(histories.ticks, ends, np.append(0, histories.ticks)[ends] + 1)
    extended_steps = SparseRows(compute_offsets(sizes), items, len(labels) + 1)
    return SequenceDatabase.from_steps(
        compute_offsets(histories.n_steps + 1),
        extended_steps,
        ticks,
        histories.time_scale,
        Labels(range(len(labels) + 1)),
    )


def recommend_next_items(rules: PatternTable, histories: SequenceDatabase, k: int, fill: bool) -> NextItems:
    """Return the top `k` items for each of `histories`. `rules` must be sorted best first.

    A candidate is one item of one rule's consequent. If `fill` is True, the most frequent items are appended as the
    candidates of one additional rule, which matches every history.
    """
    marginals = rules.marginals
    n_items = len(marginals.labels)
    k = min(k, max(n_items, 1))
    consequents = rules.patterns.take_last_steps()
    n_popular = min(k, np.count_nonzero(marginals.item_counts)) if fill else 0
    popular_items = np.argsort(-marginals.item_counts, kind="stable")[:n_popular]
    candidate_rules = np.append(
        np.arange(len(consequents)).repeat(consequents.lengths), np.full(len(popular_items), len(consequents))
    )
    n_candidates = len(candidate_rules)
    candidate_items = np.concatenate([consequents.items, popular_items, [-1]]).astype(np.int64)
    antecedents = rules.patterns.drop_last_steps()
    first_indices, antecedent_ids = np.unique(antecedents.find_first_duplicates(n_items), return_inverse=True)
    n_antecedents = len(first_indices)
    candidate_antecedents = np.append(antecedent_ids, n_antecedents)[candidate_rules]
    offsets, candidates = group_by_row(candidate_antecedents, np.arange(n_candidates), n_antecedents + 1)
    top_candidates = np.full((len(histories), k), n_candidates, np.int32)
    lock = threading.Lock()

    def add_matches(pairs: Int64Array) -> None:
        with lock:
            update_top_recommendations(pairs, offsets, candidates, candidate_items, top_candidates)

    sentinel_steps = ItemsetArray.from_matrix(np.full((n_antecedents, 1), n_items), np.int32)
    queries = antecedents.take(first_indices).renumber_items(np.arange(n_items), np.int32).append_steps(sentinel_steps)
    count_patterns(queries, _append_sentinel_step(histories, marginals.labels), rules.time_limits, add_matches)
    add_matches(np.column_stack([np.full(len(histories), n_antecedents), np.arange(len(histories))]))
    history_indices, ranks = np.nonzero(top_candidates < n_candidates)
    selected = top_candidates[history_indices, ranks]
    return NextItems(history_indices, ranks + 1, candidate_rules[selected], candidate_items[selected])


def evaluate_next_items(rules: PatternTable, test: SequenceDatabase, k: int) -> pd.DataFrame:
    """Score the top `k` recommendations against the last step of each `test` sequence.

    `rules` must be sorted best first.
    """
    rules.align_database(test)  # only to validate `test`
    rules = replace(rules, marginals=rules.marginals.restore_omitted(test.flat_database, estimate_counts=True))
    test = test.take(np.flatnonzero(test.n_steps > 1))
    if not test.flat_database.weights.any():
        raise InputError("test has no sequence with at least 2 steps, so no last step can be held out.")
    last_steps = test.offsets[1:] - 1
    held_out = test.align_steps(rules.marginals.labels).take(last_steps)
    history_steps = np.delete(np.arange(len(test.steps)), last_steps)
    histories = test.replace_steps(
        compute_offsets(test.n_steps - 1), test.steps.take(history_steps), test.ticks[history_steps], test.labels
    )
    methods = [(rules, False), (rules, True), (rules.take(np.arange(0)), True)]
    results = (recommend_next_items(method_rules, histories, k, fill) for method_rules, fill in methods)
    expected = (np.arange(len(test)).repeat(held_out.compute_lengths()), held_out.items)
    return score_recommendations(
        {name: (result.history_indices, result.item_ids) for name, result in zip(RULE_METHODS, results, strict=True)},
        expected,
        test.flat_database.weights,
        "sequences",
    )
