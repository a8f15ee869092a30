"""The specification of a `discover` search, the pruning bounds that it implies, and the rules within those bounds."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from rulemine._core.itemset_array import ItemsetArray
from rulemine._core.labels import Labels
from rulemine._core.table_items import find_absence_items
from rulemine._engine.marginals import ItemMarginals
from rulemine._utils.types import Array, BoolArray, FloatArray, Int64Array, IntArray
from rulemine.discovery._confounders import Confounders
from rulemine.discovery._kernels import ABSENT, UNREACHABLE
from rulemine.measures import Contingency, Measure, get
from rulemine.measures._catalogue import compute_log_fisher_p
from rulemine.results._adjustment import Adjustment, RuleSides
from rulemine.results._significance import compute_log_critical_level

# For a fixed consequent count, each measure is convex in the true and false positives, or increases with a convex one.
_CONVEX_MEASURES = ("mutual_information", "leverage", "piatetsky_shapiro", "chi_squared", "phi", "gini", "j_measure")
_FISHER_MEASURE = "fishers_exact_test"
_MAX_TIERS = 4
_RELATIVE_PRECISION = 0.03  # the relative error of a count bound, which is always conservative
_TABLES_PER_CALL = 1000
_TOLERANCE = 1e-9  # the allowance for floating-point error in a measure's value


@dataclass(frozen=True)
class Candidates:
    """Scored rules that the search could not prune, in parallel arrays."""

    antecedents: ItemsetArray
    consequents: IntArray  # item ids
    kinds: Int64Array  # PRESENT or ABSENT
    true_positives: Int64Array
    antecedent_counts: Int64Array
    scores: FloatArray

    @classmethod
    def empty(cls, dtype: type) -> Candidates:
        no_values = np.empty(0, np.int64)
        return cls(ItemsetArray.allocate(0, 0, dtype), no_values, no_values, no_values, no_values, np.empty(0))

    @classmethod
    def from_parts(cls, batches: Sequence[Candidates]) -> Candidates:
        columns = zip(*(batch._get_flat_columns() for batch in batches), strict=True)
        return cls(ItemsetArray.from_parts([batch.antecedents for batch in batches]), *map(np.concatenate, columns))

    def _get_flat_columns(self) -> list[Array]:
        """Return the arrays of all fields except `antecedents`."""
        return [getattr(self, field.name) for field in fields(self)[1:]]

    def __len__(self) -> int:
        return len(self.true_positives)

    def take(self, indices: IntArray) -> Candidates:
        return Candidates(self.antecedents.take(indices), *(column[indices] for column in self._get_flat_columns()))

    def to_sides(self, labels: Labels) -> RuleSides:
        is_absent = self.kinds == ABSENT
        joint_counts = np.where(is_absent, self.antecedent_counts - self.true_positives, self.true_positives)
        consequents = ItemsetArray.from_matrix(self.consequents[:, None], labels.dtype)
        return RuleSides(self.antecedents, consequents, joint_counts, labels, is_absent)

    def sort_by_score(self, n_items: int) -> Candidates:
        """Return the rules by descending score, then ascending length, then descending confidence, then item id."""
        alphabetical_ranks = np.argsort(self.antecedents.argsort_lexicographically(n_items))
        tie_breakers = (
            alphabetical_ranks,
            self.consequents,
            self.kinds,
            -self.true_positives / self.antecedent_counts,
            self.antecedents.lengths,
        )
        return self.take(np.lexsort((*tie_breakers, -self.scores)))


def has_optimistic_estimate(measure: Measure) -> bool:
    """Return whether the search can bound the value of `measure` over all extensions of an antecedent."""
    return measure.builtin and measure.name in (*_CONVEX_MEASURES, _FISHER_MEASURE)


def _bracket_boundary(
    predicate: Callable[[Int64Array, Int64Array], BoolArray], consequent_counts: Int64Array, max_counts: Int64Array
) -> tuple[Int64Array, Int64Array]:
    """Bracket, for each consequent count, the count at which `predicate(count, consequent_count)` becomes false.

    Return `low`, which is at most the last count that satisfies `predicate`, and `high`, which exceeds that count.
    `low` is 0 if no count satisfies it, and `high` is `max_counts + 1` if all do. If `consequent_counts` is short, each
    call of `predicate` probes several counts, since the call overhead then exceeds the cost of evaluating the tables.
    """
    low = np.zeros(len(max_counts), np.int64)
    high = max_counts + 1
    n_intervals = int(np.clip(_TABLES_PER_CALL // (len(max_counts) + 1), 2, 32))
    fractions = np.arange(1, n_intervals)[:, None] / n_intervals
    resolution = math.log(max_counts.max(initial=0) + 2.0) / _RELATIVE_PRECISION
    for _ in range(math.ceil(math.log(resolution, n_intervals))):
        probes = np.clip(((low + 1.0) ** (1 - fractions) * high**fractions).astype(np.int64), low, high - 1)
        passes = predicate(probes, np.broadcast_to(consequent_counts, probes.shape))
        low = np.where(passes, probes, low).max(axis=0)
        high = np.maximum(np.where(passes, high, probes).min(axis=0), low + 1)
    return low, high


@dataclass(frozen=True, eq=False)
class RuleSearchSpec:
    """The parameters of one `discover` call, and the significance levels and pruning bounds derived from them.

    A bound depends on a consequent only through its count, so it is computed once per distinct consequent count.
    """

    marginals: ItemMarginals
    measure: Measure
    is_consequent: BoolArray  # per kind and item
    is_antecedent: BoolArray  # per item
    item_columns: IntArray  # per item, the index of its table column, or −1
    min_count: int
    min_confidence: float
    max_len: int
    alpha: float
    adjustment: Adjustment
    confounders: Confounders | None  # the columns that must not reverse a rule with one condition

    @cached_property
    def consequent_counts(self) -> Int64Array:
        """The count of each consequent, indexed by kind and item."""
        counts = self.marginals.item_counts
        return np.array([counts, self.marginals.scale.total - counts])

    @cached_property
    def n_items(self) -> int:
        return int(np.count_nonzero(self.marginals.item_counts))

    @cached_property
    def has_negated_items(self) -> bool:
        return bool(find_absence_items(self.marginals.labels))

    @property
    def n_consequents(self) -> int:
        return int(np.count_nonzero(self.is_consequent))

    @cached_property
    def log_levels(self) -> FloatArray:
        """The logarithm of the corrected significance level, for antecedents of 1, 2, … items."""
        log_consequents = math.log(self.n_consequents or 1)
        lengths = range(1, self.max_len)
        return np.array(
            [compute_log_critical_level(self.alpha, length, self.n_items, log_consequents) for length in lengths]
        )

    @cached_property
    def _tier_log_critical_levels(self) -> FloatArray:
        """For each tier, the maximum of `log_levels` over that tier and all later tiers."""
        return np.maximum.accumulate(self.log_levels[::-1])[::-1][:_MAX_TIERS].copy()

    @cached_property
    def observations_per_unit(self) -> float:
        """The number of observations that one fixed-point unit of weight represents in a test."""
        one = np.ones(1, np.int64)
        return float(self.marginals.build_contingency(one, one, one).observations(one)[0])

    @cached_property
    def _log_max_observations(self) -> float:
        """The logarithm of an upper bound on the observations in any table, which allows for rounded cells."""
        return math.log(self.observations_per_unit * self.marginals.scale.total + 3)

    @cached_property
    def min_chi_squared(self) -> FloatArray:
        """The minimum chi-squared statistic of each tier, given that Fisher's p is at least exp(−chi²) / N."""
        return np.maximum(-self._tier_log_critical_levels - self._log_max_observations, 0)

    @cached_property
    def min_false_positive_reduction(self) -> Int64Array:
        """For each tier, the false positives that each antecedent item must remove, in fixed-point units.

        An item that removes g false positives has a p-value of at least N^−g.
        """
        observations = np.maximum(np.ceil(-self._tier_log_critical_levels / self._log_max_observations), 1)
        reductions = np.minimum((observations - 0.5) / self.observations_per_unit, 2.0**62)
        return np.maximum(reductions, 1).astype(np.int64)

    def build_contingency(
        self, true_positives: Int64Array, antecedent_counts: Int64Array, kinds: Int64Array, consequents: IntArray
    ) -> Contingency:
        return self.marginals.build_contingency(
            true_positives, antecedent_counts, self.consequent_counts[kinds, consequents]
        )

    def are_significant(self, tables: Contingency, lengths: IntArray) -> BoolArray:
        """Return a mask of the `tables` that pass Fisher's test at `log_levels`, given the antecedent `lengths`."""
        return compute_log_fisher_p(tables) <= self.log_levels[lengths - 1]

    def compute_scores(self, tables: Contingency) -> FloatArray:
        """Return the value of `measure` for each of `tables`, oriented so that higher is better.

        Fisher's p is scored by its negative logarithm, since the smallest p-values underflow to 0.
        """
        if self.measure.builtin and self.measure.name == _FISHER_MEASURE:
            return -compute_log_fisher_p(tables)
        values = self.measure(tables)
        return np.where(np.isnan(values), -np.inf, -values if self.measure.better == "lower" else values)

    @cached_property
    def _distinct_counts(self) -> tuple[Int64Array, IntArray]:
        """The distinct consequent counts, and for each allowed consequent the index of its count among them."""
        return np.unique(self.consequent_counts[self.is_consequent], return_inverse=True)

    def _broadcast_item_values(self, values_per_count: Array, fill_value: float) -> Array:
        """Return `values_per_count` indexed by kind and item, with `fill_value` where no consequent is allowed."""
        values = np.full(self.consequent_counts.shape, fill_value, values_per_count.dtype)
        values[self.is_consequent] = values_per_count[self._distinct_counts[1]]
        return values

    def _build_exact_rule_tables(self, true_positives: Int64Array, consequent_counts: Int64Array) -> Contingency:
        """Return the tables of rules that have `true_positives` and `consequent_counts`, and no false positives."""
        return self.marginals.build_contingency(true_positives, true_positives, consequent_counts)

    def _find_min_true_positives(
        self, consequent_counts: Int64Array, predicate: Callable[[Contingency], BoolArray]
    ) -> Int64Array:
        """Return, for each of `consequent_counts`, a lower bound on the true positives of rules that meet `predicate`.

        A rule below the bound fails `predicate` even without false positives. If all rules fail, the bound is
        `UNREACHABLE`.
        """
        failing_counts, _ = _bracket_boundary(
            lambda true_positives, counts: ~predicate(self._build_exact_rule_tables(true_positives, counts)),
            consequent_counts,
            consequent_counts,
        )
        is_reachable = predicate(self._build_exact_rule_tables(consequent_counts, consequent_counts))
        return np.where(is_reachable, failing_counts + 1, UNREACHABLE)

    @cached_property
    def _min_sound_true_positives(self) -> Int64Array:
        """A lower bound on the true positives of a sound rule, indexed by tier and distinct consequent count."""
        counts = self._distinct_counts[0]
        n_tiers = len(self._tier_log_critical_levels)
        log_levels = self._tier_log_critical_levels.repeat(len(counts)) + _TOLERANCE
        minimums = self._find_min_true_positives(
            np.tile(counts, n_tiers), lambda tables: compute_log_fisher_p(tables) <= log_levels
        )
        return np.minimum.accumulate(np.maximum(minimums.reshape(n_tiers, -1), self.min_count)[::-1])[::-1]

    @cached_property
    def max_scores(self) -> FloatArray:
        """The score of a rule without false positives or negatives, per distinct consequent count; −inf if unsound."""
        counts = self._distinct_counts[0]
        scores = self.compute_scores(self._build_exact_rule_tables(counts, counts))
        return np.where(self._min_sound_true_positives[0] <= counts, scores, -np.inf)

    def is_trivial_threshold(self, threshold: float) -> bool:
        """Return whether `threshold` is redundant: exact rules with `_min_sound_true_positives` already reach it."""
        is_reachable = self.max_scores > -np.inf
        true_positives = self._min_sound_true_positives[0][is_reachable]
        tables = self._build_exact_rule_tables(true_positives, self._distinct_counts[0][is_reachable])
        return bool(np.all(self.compute_scores(tables) >= threshold))

    def _compute_false_positive_bound(
        self, consequent_counts: Int64Array, min_true_positives: Int64Array, threshold: float
    ) -> tuple[FloatArray, FloatArray]:
        """Return the intercepts and slopes of linear bounds on the false positives of rules that reach `threshold`.

        There is one bound for each element of `consequent_counts` and `min_true_positives`. The tables that score below
        `threshold` form a convex set, which contains the chord between any two of them.
        """
        total = self.marginals.scale.total
        compute_scores: Callable[[Contingency], FloatArray] = self.compute_scores
        if self.measure.name == _FISHER_MEASURE:  # −ln p is at most N times the mutual information, plus ln N
            if self.observations_per_unit != 1:
                return np.full(len(consequent_counts), -1.0), np.full(len(consequent_counts), float(total))
            compute_scores = get("mutual_information")
            threshold = (threshold - self._log_max_observations) / total
            min_true_positives = self._find_min_true_positives(
                consequent_counts, lambda tables: compute_scores(tables) >= threshold
            )

        def reaches_threshold(false_positives: Int64Array, counts: Int64Array) -> BoolArray:
            return (
                compute_scores(self.marginals.build_contingency(counts, counts + false_positives, counts)) >= threshold
            )

        intercepts = min_true_positives - 1
        negative_counts = total - consequent_counts
        _, failing_false_positives = _bracket_boundary(reaches_threshold, consequent_counts, negative_counts)
        is_unbounded = (
            (failing_false_positives > negative_counts) | (intercepts == 0) | (intercepts >= consequent_counts)
        )
        slopes = failing_false_positives / np.maximum(consequent_counts - intercepts, 1) * (1 + _TOLERANCE)
        return np.where(is_unbounded, -1.0, intercepts), np.where(is_unbounded, float(total), slopes)

    def compute_bounds(self, threshold: float | None) -> tuple[Int64Array, FloatArray, FloatArray]:
        """Return `min_true_positives`, `intercepts` and `slopes` of the kernel's `Bounds`, indexed by item id.

        The bounds are valid for sound rules with a score of at least `threshold`, or for all sound rules if it is None.
        """
        counts = self._distinct_counts[0]
        min_true_positives = self._min_sound_true_positives
        intercepts = np.full(len(counts), -1.0)
        slopes = np.full(len(counts), float(self.marginals.scale.total))
        if threshold is not None:
            threshold *= 1 - _TOLERANCE
            reachable = np.flatnonzero(self.max_scores >= threshold)
            score_minimums = np.full(len(counts), UNREACHABLE)
            score_minimums[reachable] = self._find_min_true_positives(
                counts[reachable], lambda tables: self.compute_scores(tables) >= threshold
            )
            min_true_positives = np.maximum(min_true_positives, score_minimums)
            intercepts[reachable], slopes[reachable] = self._compute_false_positive_bound(
                counts[reachable], score_minimums[reachable], threshold
            )
        min_true_positives = np.where(min_true_positives > counts, UNREACHABLE, min_true_positives)
        return (
            np.array([self._broadcast_item_values(tier_minimums, UNREACHABLE) for tier_minimums in min_true_positives]),
            self._broadcast_item_values(intercepts, 0),
            self._broadcast_item_values(slopes, 0),
        )
