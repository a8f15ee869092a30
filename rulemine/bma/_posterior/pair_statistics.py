"""The statistics for jointness: the 2×2 table of each pair of terms, and a test of the global null hypothesis.

The tables are estimated from the draws. For terms whose inclusion probability exceeds `MIN_CERTAIN_PIP`, they are
computed from exact Bayes factors.

Sampling correlations make some regressors dependent even if y is pure noise, especially in small samples. A relation
between regressors is therefore reported only if the global null hypothesis, that no regressor explains y, is rejected.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
lazy from scipy import special

from rulemine._core.rows import PackedRows
from rulemine._utils.parallel import get_thread_count, map_tasks, split_range
from rulemine._utils.types import BoolArray, FloatArray, IntArray
from rulemine.bma._kernels.linear import LinearLikelihood
from rulemine.bma._kernels.model_space import ModelSpace
from rulemine.bma._kernels.summaries import accumulate_pair_weights
from rulemine.bma._sampling.convergence import compute_jackknife_error
from rulemine.bma._sampling.model_space import (
    FitStatistics,
    compute_fit_statistics,
    compute_log_posteriors,
    decode_model,
    drop_infeasible_terms,
    encode_model,
)
from rulemine.bma._sampling.result import SamplerResult
from rulemine.dependence._cells import MIN_CORRELATION
from rulemine.dependence._relations import MAX_JOINT_LOSS_RATIO, MIN_CERTAIN_PIP
from rulemine.measures import Contingency, Measure

type CellStatistic = Callable[[FloatArray], FloatArray]

_MAX_FULL_MODEL_SIZE = 500
_MODELS_PER_TASK = 2**18


class PairTables:
    """The 2×2 tables of all pairs of terms, and the Monte Carlo error of any statistic of them.

    The counts refer to each term's less probable state, included or excluded. A very small cell is then computed as a
    sum instead of a difference, which avoids catastrophic cancellation.
    """

    def __init__(self, result: SamplerResult, pip: FloatArray) -> None:
        self._result = result
        self._is_inverted = pip > 0.5
        self._inversion_mask = PackedRows.from_booleans(self._is_inverted[None]).words[0]

    def compute_cells(self, a: IntArray, b: IntArray) -> FloatArray:
        """Return four rows, with one column per pair: the probabilities of both, `a` only, `b` only and neither."""
        return self._extract_cells(self._total_counts, a, b)

    def compute_mcse(self, statistic: CellStatistic, a: IntArray, b: IntArray) -> FloatArray:
        """Return the Monte Carlo standard error of `statistic` for the pairs (`a`, `b`), by jackknifing batches."""
        if self._result.is_exact:
            return np.where(np.isnan(statistic(self.compute_cells(a, b))), np.nan, 0.0)
        terms = np.union1d(a, b)
        if 0 < 2 * len(terms) < len(self._is_inverted):  # each batch needs a matrix of all its terms
            words = PackedRows(self._result.words, len(self._is_inverted)).to_packed(terms).words
            tables = PairTables(self._result._replace(words=words), self._is_inverted[terms].astype(np.float64))
            return tables.compute_mcse(statistic, np.searchsorted(terms, a), np.searchsorted(terms, b))
        replicates = (self._total_counts - counts for counts in self._iterate_pair_counts(self._result.batches))
        return compute_jackknife_error(statistic(self._extract_cells(counts, a, b)) for counts in replicates)

    def make_statistic(self, measure: Measure, sample_size: float | None) -> CellStatistic:
        """Return `measure` as a function of the output of `compute_cells`, for tables with `sample_size`."""
        total_weight = self._total_counts[0, 0]

        def evaluate_measure(cells: FloatArray) -> FloatArray:
            n11, n10, n01, n00 = cells * total_weight
            return measure(Contingency(n11, n10, n01, n00, sample_size))

        return evaluate_measure

    @cached_property
    def _total_counts(self) -> FloatArray:
        batches = [slice(*span) for span in split_range(len(self._result.words), _MODELS_PER_TASK)]
        return np.asarray(sum(self._iterate_pair_counts(batches)))

    def _iterate_pair_counts(self, batches: list[slice]) -> Iterator[FloatArray]:
        """Yield the pair counts of each of `batches`. To bound memory usage, two batches per thread run at a time."""
        for start, stop in split_range(len(batches), 2 * get_thread_count()):
            yield from map_tasks(self._count_pairs, batches[start:stop])

    def _count_pairs(self, batch: slice) -> FloatArray:
        size = len(self._is_inverted) + 1
        counts = np.zeros((size, size))
        words = self._result.words[batch]
        weights = self._result.weights[batch].astype(np.float64)
        accumulate_pair_weights(words, weights, self._inversion_mask, np.zeros(size, np.uint32), counts)
        return counts

    def _extract_cells(self, counts: FloatArray, a: IntArray, b: IntArray) -> FloatArray:
        both = counts[np.maximum(a, b) + 1, np.minimum(a, b) + 1]
        only_a = counts[a + 1, 0] - both
        only_b = counts[b + 1, 0] - both
        rarer_state_cells = np.maximum([both, only_a, only_b, counts[0, 0] - both - only_a - only_b], 0)
        order = np.arange(4)[:, None] ^ np.where(self._is_inverted[a], 2, 0) ^ np.where(self._is_inverted[b], 1, 0)
        return np.take_along_axis(rarer_state_cells, order, axis=0) / counts[0, 0]


class CertainPairs(NamedTuple):
    """Pairs of terms whose inclusion probabilities both exceed `MIN_CERTAIN_PIP`."""

    a: IntArray
    b: IntArray
    log_cells: FloatArray  # the log odds of both, a only, b only and neither, relative to both
    are_complements: BoolArray


def find_certain_pairs(space: ModelSpace, result: SamplerResult, pip: FloatArray) -> CertainPairs:
    """Return the `CertainPairs` of free terms in `space`, whose inclusion probabilities are `pip`.

    The tables are computed from the most probable model in `result`, with and without each term.
    """
    best = result.words[result.log_posteriors.argmax()]
    terms = np.intersect1d(decode_model(space, best), space.prior.free[pip[space.prior.free] > MIN_CERTAIN_PIP])
    term_bits = np.array([encode_model(space, term) for term in terms], np.uint64).reshape(-1, len(best))
    a, b = np.triu_indices(len(terms), 1)
    models = np.vstack([best, best ^ term_bits, best ^ term_bits[a] ^ term_bits[b]])
    log_posteriors, unexplained_fractions = compute_log_posteriors(space, models)
    without_one, without_both = np.split(log_posteriors[1:] - log_posteriors[0], [len(terms)])
    losses, pair_losses = np.split(unexplained_fractions[1:] - unexplained_fractions[0], [len(terms)])
    log_cells = np.array([np.zeros(len(a)), without_one[b], without_one[a], without_both])
    with np.errstate(invalid="ignore"):
        log_margin_product = np.logaddexp(without_one[a], without_both) + np.logaddexp(without_one[b], without_both)
        are_correlated = without_both - log_margin_product / 2 >= np.log(MIN_CORRELATION)
    have_subadditive_loss = pair_losses <= MAX_JOINT_LOSS_RATIO * (losses[a] + losses[b])
    are_feasible = np.isfinite(log_cells).all(axis=0)  # heredity may forbid dropping one of the terms
    are_complements = are_correlated | have_subadditive_loss
    return CertainPairs(
        terms[a[are_feasible]], terms[b[are_feasible]], log_cells[:, are_feasible], are_complements[are_feasible]
    )


def compute_global_null_p_value(space: ModelSpace, fits: FitStatistics) -> float:
    """Return a p-value for the hypothesis that no free term of `space` explains y, valid for any selection of `fits`.

    The p-value has a weighted Bonferroni correction over the tests of all models: a fraction 1 / (k (k + 1)) of the
    significance level is split equally among the models with k free terms.
    """
    prior = space.prior
    null_fit = compute_fit_statistics(space, encode_model(space, prior.forced)[None], np.ones(1))
    if (
        len(prior.free) < len(prior.log_priors_by_size) <= _MAX_FULL_MODEL_SIZE
    ):  # the test of the full model has power against many small effects
        full_model = drop_infeasible_terms(space, encode_model(space, np.append(prior.forced, prior.free)))
        full_fit = compute_fit_statistics(space, full_model[None], np.ones(1))
        fits = FitStatistics._make(map(np.append, fits, full_fit, strict=True))
    is_tested = (fits.term_counts > null_fit.term_counts) & ~np.isnan(fits.unexplained_fractions)
    k = (fits.term_counts - null_fit.term_counts)[is_tested]
    added_counts = (fits.column_counts - null_fit.column_counts)[is_tested]
    p_values = _compute_p_values(space, null_fit, added_counts, fits.unexplained_fractions[is_tested])
    log_model_counts = -special.betaln(k + 1, len(prior.free) - k + 1) - np.log(len(prior.free) + 1)
    with np.errstate(divide="ignore"):
        return float(np.exp((np.log(p_values * k * (k + 1)) + log_model_counts).min(initial=0)))


def _compute_p_values(
    space: ModelSpace, null_fit: FitStatistics, added_counts: IntArray, unexplained_fractions: FloatArray
) -> FloatArray:
    """Return the F test or likelihood-ratio test p-values of models against `null_fit` in `space`.

    The models add `added_counts` columns, and their 1 − R² is `unexplained_fractions`.
    """
    likelihood = space.likelihood
    if isinstance(likelihood, LinearLikelihood):
        residual_degrees = likelihood.row_count - 1 - null_fit.column_counts - added_counts
        ratios = np.minimum(unexplained_fractions / null_fit.unexplained_fractions, 1)
        return special.betainc(residual_degrees / 2, added_counts / 2, ratios)
    gains = np.maximum(null_fit.unexplained_fractions - unexplained_fractions, 0)
    return special.chdtrc(
        added_counts, 2 * gains * (likelihood.saturated_log_likelihood - likelihood.null_log_likelihood)
    )
