"""Inference on the dependence between regressors, based on the adjusted posterior."""

from typing import Any, NamedTuple

import numpy as np

from rulemine._core.database import Database
from rulemine._utils.types import BoolArray, FloatArray, IntArray, Label
from rulemine.bma._posterior.pair_statistics import CellStatistic
from rulemine.bma._posterior.slopes import build_slope_matrix
from rulemine.bma._posterior.state import PosteriorState
from rulemine.dependence._cells import compute_correlated_pair_mask, compute_log_odds_ratio, extend_intervals
from rulemine.dependence._inference import DEFAULT_LEVEL, PairInference
from rulemine.dependence._relations import PairConditions, classify_relations, describe_rule, explain_relations
from rulemine.measures import Measure
from rulemine.measures._measure import compute_critical_value, compute_simultaneous_level
from rulemine.transactions import Transactions

_DUPLICATE_TOLERANCE = 1e-10  # the maximum 1 − r² of two regressors that are treated as duplicates
_PSEUDOCOUNT = 3  # in effective draws; allows for a nonzero probability of a cell that the chains never visited
_MIN_RESOLVED_DRAWS = 5  # the minimum observed or expected effective draws per cell of a pair in a heat map
_ENUMERATION_DRAWS = 1_000_000  # the nominal draw count of an enumeration; cells below this resolution are negligible
_MAX_TRIPLET_DRAWS = 10_000
_INDEPENDENCE_TOLERANCE = 0.05  # a score this close to `measure.independence` is exempt from `_MIN_RESOLVED_DRAWS`
_MIN_LOG_CELL = -150.0  # so that products of four cells do not underflow
_CONTRAST = np.array([1, -1, -1, 1])


class PairEstimates(NamedTuple):
    """Both arrays have one column per pair, a row for the log odds ratio, and then one row per measure."""

    values: FloatArray
    errors: FloatArray  # Monte Carlo standard errors


class PosteriorInference:
    """The `JointnessInference` of a posterior. Its items are the terms other than the controls."""

    def __init__(self, state: PosteriorState) -> None:
        self._plain = state
        self._item_terms = state.design.candidate_terms

    @property
    def _adjusted(self) -> PosteriorState:
        return self._plain.adjusted

    @property
    def plain_models(self) -> Transactions:
        return self._plain.models_without_controls

    @property
    def adjusted_models(self) -> Transactions:
        return self._adjusted.models_without_controls

    @property
    def convergence_notes(self) -> list[str]:
        return list(dict.fromkeys(self._plain.convergence_notes + self._adjusted.convergence_notes))

    @property
    def effective_sample_sizes(self) -> FloatArray:
        diagnostics = self._adjusted.diagnostics
        return np.minimum(diagnostics.ess[self._item_terms], min(diagnostics.median_ess, _MAX_TRIPLET_DRAWS))

    def is_global_null_retained(self, level: float) -> bool:
        return self._plain.global_null_p_value > 1 - level

    def describe_tests(self, level: float) -> dict[str, Any]:
        return {
            "rule": describe_rule(level, is_exact=self._plain.result.is_exact),
            "null_p_value": self._plain.global_null_p_value,
            "is_noise": self.is_global_null_retained(level),
        }

    def infer_pairs(self, a: IntArray, b: IntArray, measure: Measure, level: float) -> PairInference:
        a = self._item_terms[a]
        b = self._item_terms[b]
        is_exact = self._adjusted.result.is_exact
        (ratios, scores), (ratio_errors, errors) = self.estimate_adjusted_pairs(a, b, [measure])
        limits = self._compute_log_odds_intervals(a, b, compute_simultaneous_level(level, len(a)))
        is_correlated = compute_correlated_pair_mask(self._adjusted.pair_tables.compute_cells(a, b))
        if is_exact:
            low, high = np.where(is_correlated, limits, 0)
        else:
            low, high = extend_intervals(limits[0], limits[1], np.where(is_correlated, limits[0], 0))
        is_uncorrelated = classify_relations(low, high) != classify_relations(*limits)

        certain, _, are_complements = self._match_certain_pairs(a, b)
        is_certain, is_additive = np.zeros((2, len(a)), bool)
        is_certain[certain] = True
        is_additive[certain] = ~are_complements
        low[certain] = high[certain] = np.where(are_complements, ratios[certain], 0)
        limits[:, certain] = ratios[certain] if is_exact else np.nan

        conditions = PairConditions(
            is_fixed=self._compute_fixed_term_mask(a) | self._compute_fixed_term_mask(b),
            is_linked=self._compute_heredity_link_mask(a, b),
            is_suppressed=~self._compute_reportable_pair_mask(a, b, level),
            is_certain=is_certain,
            is_additive=is_additive,
            is_uncorrelated=is_uncorrelated & ~is_certain,
            is_rare=np.isnan(ratios),
        )
        low[conditions.is_suppressed] = high[conditions.is_suppressed] = 0
        is_undefined = conditions.is_fixed | conditions.is_linked
        low[is_undefined] = high[is_undefined] = limits[:, is_undefined] = np.nan
        notes = []
        if conditions.is_linked.any():
            notes.append("Heredity ties an interaction to its parents, so those pairs are not judged.")
        columns = self._compute_plain_columns(a, b, measure, level)
        columns |= {"size_adjusted": ratios, f"adjusted_{measure.name}": scores, "adjusted_mcse": errors}
        columns |= {"size_adjusted_mcse": ratio_errors, "size_adjusted_low": limits[0], "size_adjusted_high": limits[1]}
        reasons = explain_relations(classify_relations(low, high), conditions, is_exact=is_exact)
        return PairInference(columns, low, high, notes, reasons)

    def estimate_adjusted_pairs(self, a: IntArray, b: IntArray, measures: list[Measure]) -> PairEstimates:
        """Return the estimates for the pairs of terms (`a`, `b`) in the adjusted posterior.

        Those of certain pairs come from Bayes factors, and have no error, unless an enumeration resolves their cells.
        """
        state = self._adjusted
        values, errors = self._estimate_pairs(state, a, b, measures)
        certain, log_cells, _ = self._match_certain_pairs(a, b)
        is_replaced = ~(np.isfinite(values[0, certain]) & state.result.is_exact)
        replaced, log_cells = certain[is_replaced], log_cells[:, is_replaced]
        values[:, replaced] = _make_pair_statistic(state, measures)(_convert_to_probabilities(log_cells))
        values[0, replaced] = _CONTRAST @ log_cells
        errors[:, replaced] = np.nan
        return PairEstimates(values, errors)

    def evaluate_measure(self, a: IntArray, b: IntArray, measure: Measure) -> FloatArray:
        a = self._item_terms[a]
        b = self._item_terms[b]
        tables = self._adjusted.pair_tables
        cells = tables.compute_cells(a, b)
        draws = min(self._adjusted.diagnostics.median_ess, _ENUMERATION_DRAWS)
        is_resolved = np.maximum(cells, _compute_expected_cells(cells)).min(axis=0) * draws >= _MIN_RESOLVED_DRAWS

        certain, log_cells, are_complements = self._match_certain_pairs(a, b)
        needs_exact_cells = are_complements & ~is_resolved[certain]
        cells[:, certain[needs_exact_cells]] = _convert_to_probabilities(log_cells[:, needs_exact_cells])
        is_resolved[certain[needs_exact_cells]] = True

        scores = tables.make_statistic(measure, self._adjusted.sample_size)(cells)
        if measure.independence is None:
            return scores
        is_resolved |= np.abs(scores - measure.independence) < _INDEPENDENCE_TOLERANCE
        is_shown = is_resolved & self._compute_reportable_pair_mask(a, b, DEFAULT_LEVEL)
        is_shown |= (a == b) | self._compute_fixed_term_mask(a) | self._compute_fixed_term_mask(b)
        return np.where(is_shown & ~self._compute_heredity_link_mask(a, b), scores, measure.independence)

    def sample_outcomes(self, name: Label) -> tuple[Transactions, FloatArray]:
        state = self._adjusted
        design = state.design
        rows, probabilities = state.sample_outcome_models()
        estimates = state.estimate_models(rows.words)
        if name == "r_squared" and name not in design.columns.id_by_label:
            outcomes = np.array([1 - estimate.unexplained_fraction for estimate in estimates])
        else:
            outcomes = build_slope_matrix(design, estimates)[:, design.columns.get_ids([name], "outcome")[0]]
        database = Database.from_rows(rows, design.labels, probabilities).align_items(
            self.adjusted_models._database.labels
        )
        return Transactions(database), outcomes

    def _compute_log_odds_intervals(self, a: IntArray, b: IntArray, level: float) -> FloatArray:
        """Return the lower and upper limits at `level` of the adjusted log odds ratio of the pairs (`a`, `b`)."""
        state = self._adjusted
        cells = state.pair_tables.compute_cells(a, b)
        if state.result.is_exact:
            return np.tile(compute_log_odds_ratio(cells), (2, 1))
        pseudocount = _PSEUDOCOUNT / state.diagnostics.median_ess

        def compute_bounds(pair_cells: FloatArray) -> FloatArray:
            """Return the log odds ratio with `pseudocount` in the cells that lower it, and in those that raise it."""
            masks = (_CONTRAST < 0, _CONTRAST > 0)
            return np.array([compute_log_odds_ratio(pair_cells + pseudocount * mask[:, None]) for mask in masks])

        margins = compute_critical_value(level) * state.pair_tables.compute_mcse(compute_bounds, a, b)
        low, high = compute_bounds(cells) + np.array([[-1], [1]]) * margins
        # A limit is NaN if at most one batch has a draw in some cell.
        return np.array([np.fmax(low, -np.inf), np.fmin(high, np.inf)])

    def _estimate_pairs(
        self, state: PosteriorState, a: IntArray, b: IntArray, measures: list[Measure]
    ) -> PairEstimates:
        """Return the estimates for the pairs (`a`, `b`) in `state`.

        They are NaN if a possible cell has draws in at most one batch, so that its error is unknown. They are computed
        from `pair_tables`, because fixed-point weights would round a very small cell.
        """
        statistic = _make_pair_statistic(state, measures)
        errors = state.pair_tables.compute_mcse(statistic, a, b)
        values = statistic(state.pair_tables.compute_cells(a, b))
        if not state.result.is_exact:
            is_rare = ~np.isfinite(errors[0]) & ~self._compute_duplicate_mask(a, b)
            values[:, is_rare] = errors[:, is_rare] = np.nan
        return PairEstimates(values, errors)

    def _compute_plain_columns(self, a: IntArray, b: IntArray, measure: Measure, level: float) -> dict[str, FloatArray]:
        """Return the estimates for the pairs (`a`, `b`) in the plain posterior, with intervals at `level`."""
        (log_odds_ratio, scores), (_, errors) = self._estimate_pairs(self._plain, a, b, [measure])
        margin = compute_critical_value(level) * errors
        low, high = np.clip([scores - margin, scores + margin], *measure.range)
        return {measure.name: scores, "low": low, "high": high, "mcse": errors, "log_odds_ratio": log_odds_ratio}

    def _match_certain_pairs(self, a: IntArray, b: IntArray) -> tuple[IntArray, FloatArray, BoolArray]:
        """Return the indices of the pairs (`a`, `b`) in `certain_pairs`, their `log_cells` and `are_complements`."""
        certain = self._adjusted.certain_pairs
        term_count = len(self._plain.design.labels)
        keys = np.concatenate([certain.a * term_count + certain.b, certain.b * term_count + certain.a])
        _, indices, matches = np.intersect1d(a * term_count + b, keys, assume_unique=True, return_indices=True)
        log_cells = np.hstack([certain.log_cells, certain.log_cells[[0, 2, 1, 3]]])[:, matches]
        return indices, log_cells, np.tile(certain.are_complements, 2)[matches]

    def _compute_fixed_term_mask(self, terms: IntArray) -> BoolArray:
        """Return a mask of the `terms` whose inclusion is determined by the prior or by collinearity."""
        design = self._plain.design
        is_absorbed = np.diag(design.data.correlations)[design.first_columns[terms]] == 0
        return ~np.isin(terms, self._plain.space.prior.free) | is_absorbed

    def _compute_heredity_link_mask(self, a: IntArray, b: IntArray) -> BoolArray:
        """Return a mask of the interaction–parent pairs in (`a`, `b`), which heredity makes dependent for any y."""
        design = self._plain.design
        term_count = len(design.labels)
        keys = [term * term_count + parent for term, parents in design.parents.items() for parent in parents]
        return np.isin(a * term_count + b, keys) | np.isin(b * term_count + a, keys)

    def _compute_reportable_pair_mask(self, a: IntArray, b: IntArray, level: float) -> BoolArray:
        """Return a mask of the pairs (`a`, `b`): all if the global null is rejected at `level`, else only duplicates.

        Duplicate regressors are mutually exclusive for any y.
        """
        return self._compute_duplicate_mask(a, b) | (not self.is_global_null_retained(level))

    def _compute_duplicate_mask(self, a: IntArray, b: IntArray) -> BoolArray:
        """Return a mask of the pairs (`a`, `b`) of perfectly correlated regressors."""
        design = self._plain.design
        correlations = design.data.correlations[design.first_columns[a], design.first_columns[b]]
        return 1 - correlations**2 < _DUPLICATE_TOLERANCE


def _make_pair_statistic(state: PosteriorState, measures: list[Measure]) -> CellStatistic:
    """Return a function of the cells of pairs in `state` that computes `PairEstimates.values`."""
    statistics = [state.pair_tables.make_statistic(measure, state.sample_size) for measure in measures]
    return lambda cells: np.array([compute_log_odds_ratio(cells), *(statistic(cells) for statistic in statistics)])


def _convert_to_probabilities(log_cells: FloatArray) -> FloatArray:
    cells = np.exp(np.maximum(log_cells, _MIN_LOG_CELL))
    return cells / cells.sum(axis=0)


def _compute_expected_cells(cells: FloatArray) -> FloatArray:
    """Return the cells that the marginals of `cells` imply under independence."""
    tables = cells.reshape(2, 2, -1)
    return (tables.sum(axis=1)[:, None] * tables.sum(axis=0)[None]).reshape(cells.shape)
