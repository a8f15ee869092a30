"""The internal state of a `Posterior`: a sampler result, and the cached quantities that derive from it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rulemine._core.database import Database
from rulemine._core.rows import PackedRows
from rulemine._core.selection import select_smallest
from rulemine._utils import checks
from rulemine._utils.messages import format_values
from rulemine._utils.types import Array, FloatArray, IntArray, UInt64Array
from rulemine.bma._design.design import Design
from rulemine.bma._design.regressors import Regressors
from rulemine.bma._kernels.evidence import BIC, FIXED, GPrior
from rulemine.bma._kernels.linear import WEIGHT, LinearLikelihood
from rulemine.bma._kernels.model_space import ModelSpace
from rulemine.bma._posterior.estimates import (
    STORED_BEST_MODELS,
    Estimate,
    StoredFits,
    apply_sandwich,
    compute_estimates,
)
from rulemine.bma._posterior.mixture import Components, MixtureComponents, SandwichComponents
from rulemine.bma._posterior.models import Models
from rulemine.bma._posterior.pair_statistics import (
    CertainPairs,
    PairTables,
    compute_global_null_p_value,
    find_certain_pairs,
)
from rulemine.bma._posterior.shrinkage import compute_g_quantiles
from rulemine.bma._posterior.slopes import (
    Slopes,
    compute_glm_slopes,
    compute_linear_slopes,
    compute_sandwich_slopes,
    compute_slope_quantiles,
)
from rulemine.bma._sampling import priors
from rulemine.bma._sampling.convergence import Diagnostics, compute_diagnostics, format_convergence_warning
from rulemine.bma._sampling.likelihoods import build_estimation_likelihood, build_linear_likelihood
from rulemine.bma._sampling.model_space import FitStatistics, compute_fit_statistics, encode_model
from rulemine.bma._sampling.result import SamplerResult, select_representatives
from rulemine.bma._sampling.sampler import run_sampler

_ESTIMATED_MODEL_COUNT = 2**12
_PREDICTIVE_MODEL_COUNT = 2**10
_MAX_CANDIDATE_MODELS = 2**18  # the maximum size of the pool from which the estimated models are sampled
_MIN_IMPORTANCE_PIP = 1e-12
_MIN_REPORTED_SEPARATION = 0.001  # the posterior probability of the models with separation


class DistinctModels(NamedTuple):
    """The visited models without duplicates, in unspecified order."""

    inclusion_rows: PackedRows
    weights: Array  # integer visit counts, or exact probabilities
    log_posteriors: FloatArray


@dataclass(frozen=True, eq=False)
class PosteriorState:
    design: Design
    space: ModelSpace
    g_prior: GPrior
    result: SamplerResult
    g_name: str
    model_prior_name: str
    options: dict[str, Any]  # the options of `fit` that the other fields do not determine
    regressors: Regressors | None = None  # for `compute_influence`; never saved
    was_adjusted: bool = False
    sample_size_override: float | None = None
    source: str | None = None
    command: str | None = None
    # A logit or Poisson posterior saved with `include_data=False` has these two fields instead of a likelihood:
    stored_fits: StoredFits | None = None
    stored_adjusted: tuple[SamplerResult, StoredFits] | None = None
    _quantile_cache: dict[tuple[float, ...], FloatArray] = field(default_factory=dict, init=False)

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """The diagnostics of each term. No model of `space` includes a control, so the `pip` of controls is 0."""
        result = self.result
        if not result.is_exact:
            return compute_diagnostics(result, len(self.design.labels), self.space.prior.free)
        if isinstance(self.space.likelihood, LinearLikelihood):
            pip = np.minimum(result.moments[self.design.first_columns, WEIGHT], 1)
        else:
            pip = np.minimum(result.weights @ PackedRows(result.words, len(self.design.labels)).to_booleans(), 1)
        pip[self.space.prior.forced] = 1
        return Diagnostics.from_exact_pip(pip)

    @property
    def sample_size(self) -> float | None:
        return self.sample_size_override or (None if self.result.is_exact else self.diagnostics.median_ess)

    @property
    def convergence_notes(self) -> list[str]:
        subject = "The chains of the adjusted posterior" if self.was_adjusted else "The chains"
        message = format_convergence_warning(self.diagnostics, list(self.design.labels.values), subject)
        return [message] if message else []

    @cached_property
    def pip(self) -> FloatArray:
        """The inclusion probability of each term, with 1 for the controls."""
        pip = self.diagnostics.pip.copy()
        pip[self.design.always] = 1
        return pip

    @cached_property
    def slopes(self) -> Slopes:
        column_pip = self.pip[self.design.term_indices]
        if self.design.family != "gaussian":
            return compute_glm_slopes(self.design, *self.representative_estimates, column_pip)
        if self.design.robust is not None:
            return compute_sandwich_slopes(self.design, self.slope_components, column_pip)
        return compute_linear_slopes(self.design, self.space, self.result, column_pip)

    @cached_property
    def estimation_space(self) -> ModelSpace:
        """The space in which single models are fitted. With a robust covariance, `space` only weights them."""
        if self.design.robust is None:
            return self.space
        return ModelSpace(build_estimation_likelihood(self.design), self.space.prior)

    def estimate_models(self, words: UInt64Array) -> list[Estimate]:
        if self.stored_fits is not None:
            return self.stored_fits.get_estimates(words)
        estimates = compute_estimates(self.estimation_space, words)
        if self.design.robust is None or self.design.family == "gaussian":
            return estimates
        return [apply_sandwich(estimate, self.design.robust) for estimate in estimates]

    @cached_property
    def representative_estimates(self) -> tuple[list[Estimate], FloatArray]:
        words, probabilities = self._representative_models
        return self.estimate_models(words), probabilities

    @cached_property
    def _representative_models(self) -> tuple[UInt64Array, FloatArray]:
        """An importance sample of the models, with their probabilities. It oversamples models with a low-PIP term."""
        rows, weights, _ = self.distinct_models
        if len(weights) > _MAX_CANDIDATE_MODELS:
            indices, weights = select_representatives(weights, _MAX_CANDIDATE_MODELS)
            rows = rows.take(indices)
        min_pip = np.ones(len(rows))
        for term in np.argsort(-self.diagnostics.pip):
            min_pip[rows.match_itemset(term[None])] = max(self.diagnostics.pip[term], _MIN_IMPORTANCE_PIP)
        indices, probabilities = select_representatives(weights / min_pip, _ESTIMATED_MODEL_COUNT)
        probabilities *= min_pip[indices]
        return rows.words[indices], probabilities / probabilities.sum()

    @cached_property
    def slope_components(self) -> Components:
        if (robust := self.design.robust) is not None and self.design.family == "gaussian":
            return SandwichComponents(self.estimation_space, robust.score_root, *self._representative_models)
        estimates, probabilities = self.representative_estimates
        if self.design.family != "gaussian":
            estimates = [estimate._replace(covariance_root=None) for estimate in estimates]
        return MixtureComponents(self.design, self.space, estimates, probabilities)

    def get_slope_quantiles(self, levels: tuple[float, ...]) -> FloatArray:
        """Return each slope's quantiles at `levels`. They are cached, because each subplot repeats the request."""
        if levels not in self._quantile_cache:
            self._quantile_cache[levels] = compute_slope_quantiles(
                self.design, self.slope_components, self.slopes.pip, np.array(levels)
            )
        return self._quantile_cache[levels]

    @cached_property
    def predictive_components(self) -> Components:
        """The mixture components for predictions, from a subsample of about `_PREDICTIVE_MODEL_COUNT` models.

        Predictions require fewer models than slopes, because low-PIP terms contribute little to them.
        """
        words, probabilities = self._representative_models
        indices, probabilities = select_representatives(probabilities, _PREDICTIVE_MODEL_COUNT)
        if (robust := self.design.robust) is not None and self.design.family == "gaussian":
            return SandwichComponents(self.estimation_space, robust.score_root, words[indices], probabilities)
        estimates, _ = self.representative_estimates
        return MixtureComponents(self.design, self.space, [estimates[index] for index in indices], probabilities)

    @property
    def separation_notes(self) -> list[str]:
        if self.design.family == "gaussian":
            return []
        separations = [
            (estimate.separating_columns, probability)
            for estimate, probability in zip(*self.representative_estimates, strict=True)
            if len(estimate.separating_columns)
        ]
        if (total := sum(probability for _, probability in separations)) < _MIN_REPORTED_SEPARATION:
            return []
        probability_by_term = np.zeros(len(self.design.labels))
        for columns, probability in separations:
            probability_by_term[self.design.term_indices[columns]] += probability
        names = self.design.labels.objects[probability_by_term >= probability_by_term.max() / 10].tolist()
        return [
            f"Separation: in {total:.1%} of the posterior, {format_values(names)} can predict some outcomes perfectly. "
            "A weak prior keeps those slopes finite there, so trust their sign more than their size."
        ]

    @cached_property
    def fit_statistics(self) -> FitStatistics:
        return compute_fit_statistics(self.space, *self.result.select_representative_models())

    @cached_property
    def global_null_p_value(self) -> float:
        if self.stored_fits is not None:
            return self.stored_fits.global_null_p_value
        return compute_global_null_p_value(self.space, self.fit_statistics)

    @cached_property
    def certain_pairs(self) -> CertainPairs:
        if self.stored_fits is not None:
            return self.stored_fits.certain_pairs
        return find_certain_pairs(self.space, self.result, self.diagnostics.pip)

    def sample_outcome_models(self) -> tuple[PackedRows, FloatArray]:
        """Return a subsample of the models, with their probabilities, for relating a per-model outcome to clusters."""
        indices, probabilities = select_representatives(self.distinct_models.weights, _ESTIMATED_MODEL_COUNT)
        return self.distinct_models.inclusion_rows.take(indices), probabilities

    def collect_stored_fits(self) -> StoredFits:
        """Return the `StoredFits` that the public methods require when the data rows are not saved."""
        if self.stored_fits is not None:
            return self.stored_fits
        keys = [model.tobytes() for model in self._representative_models[0]]
        estimates, probabilities = self.representative_estimates
        stored = {key: estimate._replace(covariance_root=None) for key, estimate in zip(keys, estimates, strict=True)}
        predictive_indices, _ = select_representatives(probabilities, _PREDICTIVE_MODEL_COUNT)
        stored |= {keys[index]: estimates[index] for index in predictive_indices}
        words = self.distinct_models.inclusion_rows.words[self.rank_models(STORED_BEST_MODELS)]
        if not self.has_shared_parameters:
            words = np.vstack([words, self.sample_outcome_models()[0].words])
        words = words[[model.tobytes() not in stored for model in words]]
        for model, estimate in zip(words, self.estimate_models(words), strict=True):
            stored[model.tobytes()] = estimate._replace(covariance_root=None)
        return StoredFits(stored, self.certain_pairs, self.global_null_p_value)

    @cached_property
    def pair_tables(self) -> PairTables:
        return PairTables(self.result, self.diagnostics.pip)

    @property
    def has_shared_parameters(self) -> bool:
        """Whether g or the inclusion rate has a hyperprior or is estimated. If False, `adjusted` is this state."""
        return self.g_prior.kind not in (FIXED, BIC) or self.model_prior_name == "beta-binomial"

    @cached_property
    def adjusted(self) -> PosteriorState:
        """The posterior with g fixed at its posterior median, and the inclusion rate at its posterior mean."""
        if not self.has_shared_parameters:
            return self
        prior = self.space.prior
        rate = None
        prior_name = self.model_prior_name
        if prior_name == "beta-binomial":
            mean_size = self.diagnostics.pip[prior.free].sum()
            rate = priors.compute_mean_inclusion_rate(prior, mean_size) if len(prior.free) else 0.5
            prior_name = f"binomial with rate {rate:.4g}"
        median_g = None
        if self.g_prior.kind not in (FIXED, BIC):
            median_g = float(compute_g_quantiles(self.g_prior, self.fit_statistics, np.array([0.5]))[0])
        space = priors.make_adjusted_space(self.design, self.space, median_g, rate)
        g_prior = self.g_prior if median_g is None else space.likelihood.g
        result, stored_fits = self.stored_adjusted or (run_sampler(space, self.result.config), None)
        return replace(
            self,
            space=space,
            result=result,
            stored_fits=stored_fits,
            stored_adjusted=None,
            g_prior=g_prior,
            g_name=self.g_name if g_prior.kind == BIC else f"{g_prior.value:.4g}",
            model_prior_name=prior_name,
            options={name: value for name, value in self.options.items() if name not in ("g", "hyper_a", "prior_size")},
            was_adjusted=True,
            command=None,
        )

    def compute_prior_size_distribution(self) -> FloatArray:
        """Return the prior probability of each number of terms, accounting for heredity and dilution."""
        prior = self.space.prior
        design = self.design
        if not (len(design.parents) or design.data.dilution):
            mass = np.append(np.zeros(len(prior.forced)), priors.compute_free_size_distribution(prior))
            return np.pad(mass, (0, len(design.candidate_terms) + 1 - len(mass)))
        # With g = 0, every Bayes factor is 1, so the sampler draws from the prior.
        g_prior = priors.make_g_prior(FIXED, 0, design)
        space = ModelSpace(build_linear_likelihood(design, g_prior), prior)
        return run_sampler(space, self.result.config).compute_size_distribution(len(design.candidate_terms))

    @cached_property
    def distinct_models(self) -> DistinctModels:
        result = self.result
        rows = PackedRows(result.words, len(self.design.labels))
        if result.is_exact:
            return DistinctModels(rows, result.weights, result.log_posteriors)
        first_indices, inverse_indices = rows.group_equal_rows()
        visit_counts = np.bincount(inverse_indices, result.weights).astype(np.int64)
        return DistinctModels(rows.take(first_indices), visit_counts, result.log_posteriors[first_indices])

    def rank_models(self, top: int | None) -> IntArray:
        """Return the indices in `distinct_models` by descending probability, limited to `top` unless it is None."""
        if top is None:
            return self._model_ranking
        return select_smallest(-self.distinct_models.log_posteriors, checks.check_integer("top", top))

    @cached_property
    def _model_ranking(self) -> IntArray:
        return np.argsort(-self.distinct_models.log_posteriors, kind="stable")

    def build_models(self, top: int | None, *, include_controls: bool) -> Models:
        """Return the `top` most probable models (all if None), with `sample_size` scaled by their coverage.

        The controls are items of every model if `include_controls` is True, and are otherwise omitted.
        """
        indices = self.rank_models(top)
        rows = self.distinct_models.inclusion_rows.take(indices)
        labels = self.design.labels
        if len(self.design.always) and include_controls:
            rows = PackedRows(rows.words | encode_model(self.space, self.design.always), len(labels))
        elif len(self.design.always):
            rows = rows.to_packed(self.design.candidate_terms)
            labels = labels.take(self.design.candidate_terms)
        weights = self.distinct_models.weights
        coverage = 1.0 if len(indices) == len(weights) else float(weights[indices].sum() / weights.sum())
        sample_size = self.sample_size and self.sample_size * coverage
        database = Database.from_rows(rows, labels, weights[indices], sample_size=sample_size)
        return Models(database, coverage, "plain" if self.has_shared_parameters else "adjusted")

    @cached_property
    def models_without_controls(self) -> Models:
        return self.build_models(None, include_controls=False)

    @cached_property
    def models_with_controls(self) -> Models:
        if len(self.design.always):
            return self.build_models(None, include_controls=True)
        return self.models_without_controls
