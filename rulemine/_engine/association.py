"""Runs the stratified and clustered tests of association on a backend, and decides which strata apply."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
lazy from scipy import special

from rulemine._core.itemset_array import ItemsetArray, deduplicate_itemsets
from rulemine._core.table_items import find_absence_items
from rulemine._engine.backend import IMPORTED, MiningBackend
from rulemine._engine.design import AUTO, MISSING_KEY, SIZE, Design, VariableSelection, list_selections
from rulemine._engine.grouped_rows import (
    CLUSTERS,
    STRATA,
    STRATA_AND_SIZE,
    GroupedRows,
    GroupKind,
    GroupSums,
    ScoreTable,
)
from rulemine._utils.messages import format_option_name
from rulemine._utils.parallel import split_range
from rulemine._utils.types import Array, BoolArray, FloatArray, Int64Array, IntArray, UInt64Array
from rulemine.errors import InputError
from rulemine.measures._stratified import LogLevels, StratifiedTables

ALL_ROWS = -1  # the index of the empty itemset
MIN_STRATIFIED_ITEMS = 8
ALWAYS_STRATIFIED_ITEMS = 50
_MIN_MEDIAN_Z = 0.5
_TYPICAL_SIZE_STRATA = 64
_MAX_BATCH_CELLS = 2**23
_NO_ITEMSETS = ItemsetArray.allocate(0, 0, np.int32)


@dataclass(frozen=True)
class AssociationTests:
    """Tests of the association between two itemsets A and B, each among the rows that contain a third itemset."""

    itemsets: ItemsetArray
    indices: Int64Array  # per test, a column with the indices of the third itemset, and of its unions with A and B
    joint_counts: Int64Array
    signs: FloatArray  # per test, 1 for a positive association, and −1 for a negative one
    is_positive: BoolArray  # per test, whether size strata may apply; False also for a test of a negated item

    def __len__(self) -> int:
        return len(self.signs)

    def take(self, tests: IntArray) -> Self:
        """Return the selection `tests`, with only the itemsets that it uses."""
        indices = self.indices.take(tests, axis=1)
        is_used = np.zeros(len(self.itemsets) + 1, bool)
        is_used[indices] = True
        new_indices = np.append(np.cumsum(is_used[:-1]) - 1, ALL_ROWS)
        columns = (self.joint_counts[tests], self.signs[tests], self.is_positive[tests])
        return type(self)(self.itemsets.take(np.flatnonzero(is_used[:-1])), new_indices[indices], *columns)


@dataclass(frozen=True)
class CountedTests:
    """A batch of `tests` with their `tables`, in the strata of one `kind` with these `keys`."""

    tests: AssociationTests
    kind: GroupKind
    keys: UInt64Array
    tables: StratifiedTables


def has_size_effect(backend: MiningBackend) -> bool:
    """Return whether "auto" stratifies the rows of `backend` by size.

    Size is also an effect of the items, so with few items its strata would hide real associations. They then apply only
    if the typical pair of items is positively associated. Imported models always have them, since their inclusion rate
    cannot be held fixed.
    """
    if backend.posterior_kind == IMPORTED:
        return True
    marginals = backend.marginals
    negated_ids = list(find_absence_items(marginals.labels))
    item_count = backend.occurring_item_count - len(negated_ids)
    if item_count < MIN_STRATIFIED_ITEMS or not backend.are_baskets:
        return False
    if item_count >= ALWAYS_STRATIFIED_ITEMS:
        return True
    ids = np.setdiff1d(np.flatnonzero(marginals.item_counts), negated_ids)
    a, b = np.triu_indices(len(ids), 1)
    counts = backend.count_pairs(ids)
    tables = marginals.build_contingency(counts[a, b], counts[a, a], counts[b, b])
    variances = tables.with_a * tables.without_a * tables.with_b * tables.without_b
    sample_size = marginals.scale.sample_size or marginals.scale.effective_size or 0
    z_scores = tables.excess[variances > 0] * np.sqrt(sample_size / variances[variances > 0])
    return len(z_scores) > 0 and bool(np.median(z_scores) > _MIN_MEDIAN_Z)


def resolve_design(
    backend: MiningBackend, stratify_by: VariableSelection, cluster_by: VariableSelection, *, has_target: bool = False
) -> Design:
    """Return the design that the options `stratify_by` and `cluster_by` specify for the rows of `backend`."""
    selections = list_selections(stratify_by, backend.row_count)
    keywords = [entry for entry in selections if isinstance(entry, str) and entry not in backend.attribute_names]
    strata = tuple(
        backend.resolve_variable(entry, "stratify_by")
        for entry in selections
        if not (isinstance(entry, str) and entry in keywords and entry in (AUTO, SIZE))
    )
    clusters = [
        backend.resolve_variable(entry, "cluster_by") for entry in list_selections(cluster_by, backend.row_count)
    ]
    if len(clusters) > 1:
        cause = f"{format_option_name('cluster_by')} accepts one variable, not {len(clusters)}."
        raise InputError(cause, "Pass the one with the largest clusters, or one value per row.", option="cluster_by")
    is_size_automatic = stratify_by is not False and not has_target and SIZE not in keywords
    by_size = has_size_effect(backend) if is_size_automatic else SIZE in keywords
    return Design(by_size, strata, clusters[0] if clusters else None, has_target, is_size_automatic)


def select_design(design: Design, row_indices: IntArray, backend: MiningBackend) -> Design:
    """Return what `resolve_design` gives for `backend`, which has the rows `row_indices` of the data of `design`."""
    design = design.take(row_indices)
    return replace(design, by_size=has_size_effect(backend)) if design.is_size_automatic else design


def apply_weight_type(backend: MiningBackend, weight_type: str | None) -> MiningBackend:
    """Return `backend` with the sample size of `weight_type`. Raise `InputError` if the type remains ambiguous."""
    marginals = backend.marginals.prepare_tests(weight_type)
    return backend if weight_type is None else backend.with_marginals(marginals)


def build_tests(
    a: ItemsetArray,
    b: ItemsetArray,
    joint_counts: Int64Array,
    signs: FloatArray,
    is_positive: BoolArray,
    item_count: int,
    contexts: ItemsetArray | None = None,
) -> AssociationTests:
    """Return the tests of `a` against `b`, among all rows or among those of `contexts`, which both must include."""
    itemsets, indices = deduplicate_itemsets(ItemsetArray.from_parts([*filter(None, [contexts]), a, b]), item_count)
    all_indices = np.append(np.full(3 * len(a) - len(indices), ALL_ROWS), indices).reshape(3, -1)
    return AssociationTests(itemsets, all_indices, joint_counts, signs, is_positive)


class AssociationTester:
    """Tests associations in the rows of `backend`, within the strata and the clusters of `design`."""

    def __init__(self, backend: MiningBackend, design: Design) -> None:
        self.backend = backend
        self.design = design
        self._reduce = backend.group_rows(design)
        scale = backend.marginals.scale
        self._has_sampling_weights = scale.weight_type == "sampling"
        self._observations_per_unit = (scale.sample_size or scale.effective_size or 1) / (scale.total or 1)
        self.has_design_effects = design.clusters is not None or self._has_sampling_weights
        self.is_plain = design.is_plain and not self.has_design_effects

    @cached_property
    def _stratum_count(self) -> int:
        """An estimate that sets the batch size. It requires a pass over the data only if strata were specified."""
        if not self.design.strata:
            return _TYPICAL_SIZE_STRATA
        stratum_count = len(self._reduce(GroupedRows.count_itemsets, _NO_ITEMSETS, STRATA).keys)
        if stratum_count > max(self.backend.row_count / 2, 1):
            cause = (
                f"{format_option_name('stratify_by')} has {stratum_count:,} values in {self.backend.row_count:,} rows."
            )
            remedy = "A test needs several rows per stratum. Group the values, such as dates by month."
            raise InputError(cause, remedy, option="stratify_by")
        return len(self._reduce(GroupedRows.count_itemsets, _NO_ITEMSETS, self._get_kind(is_positive=True)).keys)

    @cached_property
    def _cluster_keys(self) -> UInt64Array:
        if self.design.clusters is None:
            return np.full(1, MISSING_KEY, np.uint64)
        return self._reduce(GroupedRows.count_itemsets, _NO_ITEMSETS, CLUSTERS).keys

    def _get_kind(self, *, is_positive: bool) -> GroupKind:
        return STRATA_AND_SIZE if self.design.by_size and is_positive else STRATA

    def split_into_batches(self, tests: AssociationTests) -> Iterator[tuple[IntArray, AssociationTests]]:
        """Yield the indices and the contents of batches of `tests` that have the same strata and fit in memory."""
        max_itemsets = _MAX_BATCH_CELLS // self._stratum_count
        batch_size = len(tests) if len(tests.itemsets) <= max_itemsets else max_itemsets // 3 + 1
        for is_selected in (tests.is_positive, ~tests.is_positive):
            selected_indices = np.flatnonzero(is_selected)
            for start, stop in split_range(len(selected_indices), max(batch_size, 1)):
                yield selected_indices[start:stop], tests.take(selected_indices[start:stop])

    def count_margins(self, batch: AssociationTests) -> CountedTests:
        """Count the margins of the nonempty `batch`, one of those from `split_into_batches`, in each stratum."""
        kind = self._get_kind(is_positive=batch.is_positive[0])
        counts = self._reduce(GroupedRows.count_itemsets, batch.itemsets, kind)
        tables = StratifiedTables(
            counts.values * self._observations_per_unit,
            batch.indices % len(counts.values),
            batch.joint_counts.astype(np.float64) * self._observations_per_unit,
            batch.signs,
        )
        return CountedTests(batch, kind, counts.keys, tables)

    def map_batches(self, function: Callable[[CountedTests, IntArray], Array], tests: AssociationTests) -> FloatArray:
        """Return one value for each of `tests`, which `function` computes from a batch and its indices in `tests`."""
        values = np.empty(len(tests))
        for indices, batch in self.split_into_batches(tests):
            values[indices] = function(self.count_margins(batch), indices)
        return values

    def compute_expected_counts(self, tests: AssociationTests) -> FloatArray:
        """Return the expected joint count of each of `tests` within the strata, in fixed-point units."""
        return self.map_batches(lambda counted, _: counted.tables.moments[0], tests) / self._observations_per_unit

    def screen_tests(self, tests: AssociationTests, log_levels: FloatArray) -> BoolArray:
        """Return a mask of the `tests` that meet a cheap necessary condition for passing at `log_levels`."""
        return self.map_batches(lambda counted, indices: counted.tables.screen(log_levels[indices]), tests) > 0

    def compute_log_p(self, tests: AssociationTests, levels: LogLevels) -> FloatArray:
        """Return the one-sided log p-value of each of `tests`, accurately within `levels`."""

        def test_batch(counted: CountedTests, indices: IntArray) -> FloatArray:
            batch_levels = levels.take(indices)
            log_p = counted.tables.compute_log_p(batch_levels)
            if self.has_design_effects:
                passing = np.flatnonzero(log_p <= batch_levels.high)
                effects = self.compute_design_effects(counted, passing)
                clustered_log_p = counted.tables.take(passing).compute_log_p(batch_levels.take(passing), effects)
                log_p[passing] = np.maximum(log_p[passing], clustered_log_p)
            return log_p

        return self.map_batches(test_batch, tests)

    def compute_odds_ratio_limits(self, tests: AssociationTests, critical_value: float) -> FloatArray:
        """Return Wald's lower limit of each log odds ratio of `tests`, in the direction of its sign.

        The limit is `critical_value` standard errors below the estimate, or 0 if the test fails at that z-score.
        """
        log_level = float(special.log_ndtr(-critical_value))

        def compute_limits(counted: CountedTests, _: IntArray) -> FloatArray:
            limits = np.zeros(len(counted.tests))
            passing = np.flatnonzero(counted.tables.screen(log_level))
            tables = counted.tables.take(passing)
            effects = self.compute_design_effects(counted, passing)
            fit = tables.fit_odds_ratio(effects / 2)
            is_significant = tables.compute_log_p(LogLevels(log_level, log_level), effects) <= log_level
            errors = np.sqrt(effects / np.maximum(fit.information, 1e-300))
            limits[passing] = np.where(is_significant, fit.log_odds_ratio - critical_value * errors, 0)
            return limits

        return self.map_batches(compute_limits, tests)

    def compute_design_effects(
        self,
        counted: CountedTests,
        indices: IntArray,
        log_odds_ratios: FloatArray | None = None,
    ) -> FloatArray:
        """Return for the tests `indices` of `counted` the factor, at least 1, by which clusters inflate the variance.

        It is the sum of the squared cluster totals of the rows' scores, over the sum of the squared scores.
        `log_odds_ratios` is the null hypothesis of each test of `counted`; the default is independence.
        """
        effects = np.ones(len(indices))
        if not self.has_design_effects:
            return effects
        batch_size = _MAX_BATCH_CELLS // (3 * len(self._cluster_keys) + 16 * len(counted.keys)) + 1
        for start, stop in split_range(len(indices), batch_size):
            batch = indices[start:stop]
            scores = counted.tables.take(batch).compute_cell_scores(
                0.0 if log_odds_ratios is None else log_odds_ratios[batch]
            )
            tests = counted.tests.take(batch)
            table = ScoreTable(tests.indices, counted.kind, counted.keys, scores)
            effects[start:stop] = self._compute_variance_ratios(
                self._reduce(GroupedRows.sum_scores, tests.itemsets, table)
            )
        return np.fmax(effects, 1)

    def _compute_variance_ratios(self, score_sums: GroupSums) -> FloatArray:
        totals, unit_squares, row_squares = score_sums.values.swapaxes(0, 1)
        has_id = score_sums.keys != MISSING_KEY
        scale = self._observations_per_unit
        # A row without an id is its own cluster. With a frequency weight, each of its repetitions is.
        unclustered = (scale * row_squares if self._has_sampling_weights else unit_squares) @ ~has_id
        with np.errstate(invalid="ignore"):
            return (scale * totals**2 @ has_id + unclustered) / unit_squares.sum(axis=1)

    def count_clusters(self, itemsets: ItemsetArray) -> Int64Array:
        """Return the number of clusters with a row that contains each of `itemsets`."""
        cluster_counts = np.empty(len(itemsets), np.int64)
        for start, stop in split_range(len(itemsets), _MAX_BATCH_CELLS // len(self._cluster_keys) + 1):
            counts = self._reduce(GroupedRows.count_cluster_rows, itemsets.take(np.arange(start, stop)), None)
            cluster_counts[start:stop] = np.where(counts.keys == MISSING_KEY, counts.values, counts.values > 0)[
                :-1
            ].sum(1)
        return cluster_counts
