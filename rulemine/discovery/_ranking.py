"""Selection of the top `k` sound and distinct rules, by lowering the score threshold until `k` rules are found.

Each round yields all rules in its score interval, so the rules seen so far are always a prefix of the full ranking.
"""

from collections.abc import Callable, Iterator
from functools import singledispatch
from typing import Protocol

import numpy as np

from rulemine._core.itemset_array import ItemsetArray, deduplicate_itemsets
from rulemine._engine.backend import MiningBackend
from rulemine._utils.types import FloatArray, Int64Array, IntArray
from rulemine.discovery._kernels import ABSENT
from rulemine.discovery._spec import Candidates, RuleSearchSpec
from rulemine.results._significance import check_productivity

_INITIAL_BATCH_SIZE = 1024
_MAX_BATCH_SIZE = 2**18


class RuleSearch(Protocol):
    """A search for the rules of one `RuleSearchSpec`, in memory or on partitions."""

    def iterate_score_intervals(self, count_selected: Callable[[], int]) -> Iterator[Candidates]:
        """Yield the rules that are significant on all rows, one score interval at a time, in descending order.

        `count_selected` returns the number of rules that the caller has selected so far.
        """

    def count_itemsets(self, sets: ItemsetArray) -> Int64Array: ...


@singledispatch
def create_rule_search(backend: MiningBackend, spec: RuleSearchSpec, k: int, max_steps: float) -> RuleSearch:
    """Return the search for the top `k` rules of `spec` on `backend`, with its work limited to `max_steps`.

    Each backend type registers its implementation.
    """
    raise NotImplementedError(type(backend))


def compute_true_positives(kinds: Int64Array, antecedent_counts: Int64Array, joint_counts: IntArray) -> Int64Array:
    """Return each rule's true positives: `joint_counts`, or `antecedent_counts - joint_counts` if `kinds` is `ABSENT`.

    `joint_counts` contains the counts of each rule's antecedent plus its consequent item.
    """
    return np.where(kinds == ABSENT, antecedent_counts - joint_counts, joint_counts)


def count_rules(
    search: RuleSearch, antecedents: ItemsetArray, consequents: IntArray, kinds: Int64Array, n_items: int
) -> tuple[Int64Array, Int64Array]:
    """Return the antecedent count and the true positives of each rule from `antecedents` to (`kinds`, `consequents`).

    `search` counts each distinct itemset once.
    """
    unions = antecedents.toggle_items(np.arange(len(antecedents)), consequents)
    distinct_itemsets, inverse = deduplicate_itemsets(ItemsetArray.from_parts([antecedents, unions]), n_items)
    antecedent_counts, joint_counts = search.count_itemsets(distinct_itemsets)[inverse].reshape(2, -1)
    return antecedent_counts, compute_true_positives(kinds, antecedent_counts, joint_counts)


def _filter_productive_rules(rules: Candidates, search: RuleSearch, spec: RuleSearchSpec) -> Candidates:
    """Return the `rules` in which every antecedent item significantly raises the confidence, at `spec.log_levels`.

    `search` counts the subrules.
    """

    def count_subrules(antecedents: ItemsetArray, rule_indices: IntArray) -> tuple[Int64Array, Int64Array]:
        n_items = len(spec.marginals.labels)
        return count_rules(search, antecedents, rules.consequents[rule_indices], rules.kinds[rule_indices], n_items)

    log_levels = spec.log_levels[rules.antecedents.lengths - 1]
    counts = (rules.true_positives, rules.antecedent_counts)
    is_productive = check_productivity(spec.marginals, rules.antecedents, counts, log_levels, count_subrules)
    return rules.take(np.flatnonzero(is_productive))


def _filter_adjusted_rules(rules: Candidates, spec: RuleSearchSpec) -> Candidates:
    """Return the `rules` that pass the tests of `spec.adjustment`, and that none of `spec.confounders` reverses."""
    sides = rules.to_sides(spec.marginals.labels)
    indices = spec.adjustment.select_sound(sides, spec.log_levels[rules.antecedents.lengths - 1])
    if spec.confounders is not None:
        indices = indices[~spec.confounders.are_reversed(sides.take(indices))]
    return rules.take(indices)


def _append_distinct_rules(
    selected: Candidates, new_rules: Candidates, backend: MiningBackend, max_overlap: float, k: int, *, has_target: bool
) -> Candidates:
    """Return `selected` extended by the `new_rules` whose overlap is at most `max_overlap`, up to `k` rules.

    If `has_target`, a rule must also add a row to those of the selected rules, or raise the confidence.
    """
    rules = Candidates.from_parts([selected, new_rules])
    is_absent = rules.kinds == ABSENT
    present_items = rules.consequents[~is_absent].astype(rules.antecedents.items.dtype)
    itemsets = rules.antecedents.unite_pairwise(ItemsetArray.from_lengths((~is_absent).astype(np.int64), present_items))
    absent_items = np.where(is_absent, rules.consequents, -1)
    confidences = rules.true_positives / rules.antecedent_counts if has_target else None
    return rules.take(backend.select_distinct(itemsets, max_overlap, absent_items, k, len(selected), confidences))


def _split_indices_into_batches(scores: FloatArray, batch_size: int) -> list[IntArray]:
    """Return indices by descending `scores`, in batches that grow from `batch_size`. Equal scores share a batch."""
    order = np.argsort(-scores)
    sort_keys = -scores[order]
    offsets = [0]
    while offsets[-1] < len(order):
        last_key = sort_keys[min(offsets[-1] + batch_size, len(order)) - 1]
        offsets.append(int(np.searchsorted(sort_keys, last_key, "right")))
        batch_size = min(4 * batch_size, _MAX_BATCH_SIZE)
    return np.split(order, offsets[1:-1]) if len(order) else []


def find_top_rules(
    backend: MiningBackend, spec: RuleSearchSpec, k: int, max_overlap: float, max_steps: float
) -> Candidates:
    """Return at most `k` sound rules of `spec` on `backend`, with overlap ≤ `max_overlap`, by descending score."""
    search = create_rule_search(backend, spec, k, max_steps)
    labels = spec.marginals.labels
    has_target = spec.adjustment.design.has_target
    selected = Candidates.empty(labels.dtype)

    def count_selected() -> int:
        return len(selected)

    for candidates in search.iterate_score_intervals(count_selected):
        if spec.min_confidence:
            confidences = candidates.true_positives / candidates.antecedent_counts
            candidates = candidates.take(np.flatnonzero(confidences >= spec.min_confidence))
        for indices in _split_indices_into_batches(candidates.scores, max(_INITIAL_BATCH_SIZE, 2 * k)):
            productive_rules = _filter_productive_rules(candidates.take(indices), search, spec)
            if len(sound_rules := _filter_adjusted_rules(productive_rules, spec).sort_by_score(len(labels))):
                selected = _append_distinct_rules(selected, sound_rules, backend, max_overlap, k, has_target=has_target)
            if len(selected) == k:
                return selected
    return selected
