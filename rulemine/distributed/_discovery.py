"""The rule search of `discover` on global counts. Each pass extends the unpruned antecedents by one item."""

from collections.abc import Callable, Iterator

import numpy as np

from rulemine._core.constraints import NO_LIMITS, Constraints
from rulemine._core.itemset_array import ItemsetArray
from rulemine._engine.item_order import ItemOrder
from rulemine._utils.types import BoolArray, Int64Array, IntArray
from rulemine.discovery._kernels import ABSENT, PRESENT, UNREACHABLE
from rulemine.discovery._ranking import compute_true_positives, count_rules, create_rule_search
from rulemine.discovery._spec import Candidates, RuleSearchSpec, has_optimistic_estimate
from rulemine.discovery._threshold_search import are_in_score_interval, check_steps, make_search_too_large_error
from rulemine.distributed._apriori import count_later_siblings, generate_candidates
from rulemine.distributed._backend import DaskBackend

_MAX_CANDIDATES = 20_000_000  # per antecedent length
_ROWS_PER_STEP = 100  # counting an itemset costs one step per this many rows that contain its rarest item
_PILOT_ITEM_COUNT = 1000
_PILOT_RULES_PER_RESULT = 3
_THRESHOLD_DIVISOR = 2.0

type _Pairs = tuple[IntArray, IntArray, Int64Array]  # the antecedent items, the consequent items and the joint counts


def _check_candidate_count(candidate_count: int) -> None:
    if candidate_count > _MAX_CANDIDATES:
        raise make_search_too_large_error(
            f"A scan would have to count more than {_MAX_CANDIDATES:,} rules in one pass."
        )


def _add_zero_count_pairs(occurring_pairs: _Pairs, is_antecedent: BoolArray, is_consequent: BoolArray) -> _Pairs:
    """Return every pair of an item in the mask `is_antecedent` and an item in the mask `is_consequent`.

    A pair that is not in `occurring_pairs` has a count of 0. Rules with an absent consequent also need those pairs.
    """
    antecedents, consequents, joint_counts = occurring_pairs
    antecedent_ids = np.flatnonzero(is_antecedent)
    consequent_ids = np.flatnonzero(is_consequent)
    matrix = np.zeros((len(antecedent_ids), len(consequent_ids)), np.int64)
    indices = np.flatnonzero(is_antecedent[antecedents] & is_consequent[consequents])
    row_indices = np.searchsorted(antecedent_ids, antecedents[indices])
    column_indices = np.searchsorted(consequent_ids, consequents[indices])
    matrix[row_indices, column_indices] = joint_counts[indices]
    return antecedent_ids.repeat(len(consequent_ids)), np.tile(consequent_ids, len(antecedent_ids)), matrix.ravel()


class LevelwiseRuleSearch:
    """The `RuleSearch` of the Dask backend, which generates its candidates as Apriori does."""

    def __init__(self, backend: DaskBackend, spec: RuleSearchSpec, k: int, max_steps: float) -> None:
        self._backend = backend
        self._spec = spec
        self._k = k
        self._max_steps = max_steps
        self._n_items = len(spec.marginals.labels)

    def count_itemsets(self, itemsets: ItemsetArray) -> Int64Array:
        check_steps(itemsets.reduce(np.minimum, self._backend.occurrences).sum() / _ROWS_PER_STEP, self._max_steps)
        return self._backend.count_itemsets(itemsets)

    def iterate_score_intervals(self, count_selected: Callable[[], int]) -> Iterator[Candidates]:
        previous_threshold = None
        threshold = self._estimate_initial_threshold()
        while threshold is not None and not self._spec.is_trivial_threshold(threshold):
            yield self._search_score_interval(threshold, previous_threshold)
            previous_threshold = threshold
            threshold /= _THRESHOLD_DIVISOR if count_selected() else _THRESHOLD_DIVISOR**2
        yield self._search_score_interval(None, previous_threshold)

    def _estimate_initial_threshold(self) -> float | None:
        """Estimate a score that about `k` rules reach, from the pairs of the `_PILOT_ITEM_COUNT` most frequent items.

        Return None if the measure has no optimistic estimate, or if no score can be positive.
        """
        spec = self._spec
        max_score = float(spec.max_scores.max(initial=-np.inf))
        if not (has_optimistic_estimate(spec.measure) and max_score > 0):
            return None
        ids_by_count = np.argsort(-spec.marginals.item_counts, kind="stable")
        is_pilot = np.zeros(self._n_items, bool)
        for is_allowed in (spec.is_antecedent, spec.is_consequent.max(axis=0)):
            is_pilot[ids_by_count[is_allowed[ids_by_count]][:_PILOT_ITEM_COUNT]] = True
        min_true_positives = np.where(is_pilot, spec.compute_bounds(None)[0][0], UNREACHABLE)
        scores = np.sort(self._filter_significant_rules(self._find_pair_rules(min_true_positives, is_pilot)).scores)[
            ::-1
        ]
        scores = scores[scores > 0][: _PILOT_RULES_PER_RESULT * self._k]
        return float(scores[-1]) if len(scores) else max_score / _THRESHOLD_DIVISOR

    def _search_score_interval(self, threshold: float | None, previous_threshold: float | None) -> Candidates:
        """Return the significant rules with scores between `threshold` and `previous_threshold` (None is unbounded)."""
        spec = self._spec
        min_true_positives = spec.compute_bounds(threshold)[0]
        rules = self._find_pair_rules(min_true_positives[0], np.ones(self._n_items, bool))
        results = []
        for length in range(1, spec.max_len):
            tier = min(length, len(min_true_positives) - 1)
            is_result = (
                rules.true_positives >= min_true_positives[min(length - 1, tier), rules.kinds, rules.consequents]
            )
            is_result &= are_in_score_interval(rules.scores, threshold, previous_threshold)
            results.append(self._filter_significant_rules(rules.take(np.flatnonzero(is_result))))
            is_extensible = rules.true_positives >= min_true_positives[tier, rules.kinds, rules.consequents]
            is_extensible &= rules.antecedent_counts - rules.true_positives >= spec.min_false_positive_reduction[tier]
            if length + 1 == spec.max_len or not is_extensible.any():
                break
            rules = self._extend_rules(rules.take(np.flatnonzero(is_extensible)), length)
        return Candidates.from_parts(results)

    def _filter_significant_rules(self, rules: Candidates) -> Candidates:
        tables = self._spec.build_contingency(
            rules.true_positives, rules.antecedent_counts, rules.kinds, rules.consequents
        )
        return rules.take(np.flatnonzero(self._spec.are_significant(tables, rules.antecedents.lengths)))

    def _score_rules(
        self,
        antecedents: ItemsetArray,
        consequents: IntArray,
        kinds: Int64Array,
        antecedent_counts: Int64Array,
        true_positives: Int64Array,
    ) -> Candidates:
        scores = self._spec.compute_scores(
            self._spec.build_contingency(true_positives, antecedent_counts, kinds, consequents)
        )
        return Candidates(antecedents, consequents, kinds, true_positives, antecedent_counts, scores)

    def _find_pair_rules(self, min_true_positives: Int64Array, is_allowed: BoolArray) -> Candidates:
        """Return the rules with one antecedent item that reach `min_true_positives` for their kind and consequent.

        The antecedent item must be in the mask `is_allowed`.
        """
        item_counts = self._spec.marginals.item_counts
        is_antecedent = self._spec.is_antecedent & is_allowed & (item_counts >= min_true_positives.min())
        is_absent = min_true_positives[ABSENT] < UNREACHABLE
        _check_candidate_count(int(is_absent.sum()) * int(is_antecedent.sum()))
        ids = np.flatnonzero(is_antecedent | (min_true_positives.min(axis=0) < UNREACHABLE))
        min_pair_count = 1 if is_absent.any() else int(min_true_positives.min())
        pairs, pair_counts = self._backend.find_frequent_pairs(ids, min_pair_count)
        antecedents, consequents = ids[np.vstack([pairs, pairs[:, ::-1]])].T
        present_pairs = (antecedents, consequents, np.tile(pair_counts, 2))
        absent_pairs = _add_zero_count_pairs(present_pairs, is_antecedent, is_absent)
        kinds = np.repeat([PRESENT, ABSENT], [len(present_pairs[0]), len(absent_pairs[0])])
        antecedents, consequents, joint_counts = map(np.append, present_pairs, absent_pairs, strict=True)
        true_positives = compute_true_positives(kinds, item_counts[antecedents], joint_counts)
        is_valid = is_antecedent[antecedents] & (antecedents != consequents)
        indices = np.flatnonzero(is_valid & (true_positives >= min_true_positives[kinds, consequents]))
        itemsets = ItemsetArray.from_matrix(antecedents[indices, None], self._spec.marginals.labels.dtype)
        return self._score_rules(
            itemsets, consequents[indices], kinds[indices], item_counts[antecedents[indices]], true_positives[indices]
        )

    def _extend_rules(self, rules: Candidates, length: int) -> Candidates:
        """Return the candidate rules with `length + 1` antecedent items that Apriori generates from `rules`.

        Each rule is encoded as an itemset whose first item is the code of its kind and consequent.
        """
        n_codes = 2 * self._n_items
        antecedent_codes = rules.antecedents.items.reshape(-1, length).astype(np.int32) + n_codes
        level = np.column_stack([rules.kinds * self._n_items + rules.consequents, antecedent_codes]).astype(np.int32)
        level = level[np.lexsort(level.T[::-1])]
        _check_candidate_count(int(count_later_siblings(level).sum()))
        order = ItemOrder(np.arange(n_codes + self._n_items), n_codes)
        next_level = generate_candidates(level, order, Constraints(1), NO_LIMITS)
        kinds, consequents = np.divmod(next_level[:, 0].astype(np.int64), self._n_items)
        antecedents = ItemsetArray.from_matrix(next_level[:, 1:] - n_codes, rules.antecedents.items.dtype)
        counts = count_rules(self, antecedents, consequents, kinds, self._n_items)
        return self._score_rules(antecedents, consequents, kinds, *counts)


create_rule_search.register(DaskBackend, LevelwiseRuleSearch)
