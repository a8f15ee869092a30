"""Computes the posterior over a model space: exactly by enumeration, or by MCMC with a retry after slow mixing."""

import math

import numpy as np

from rulemine._utils.parallel import map_tasks, open_progress_bar
from rulemine._utils.types import FloatArray, IntArray, UInt64Array
from rulemine.bma._kernels.linear import LinearLikelihood
from rulemine.bma._kernels.model_space import ModelSpace
from rulemine.bma._kernels.regression import FIT
from rulemine.bma._kernels.sampler import Ancestors, visit_models
from rulemine.bma._sampling.convergence import compute_diagnostics, estimate_length_factor
from rulemine.bma._sampling.mcmc import run_chains
from rulemine.bma._sampling.model_space import (
    allocate_model_buffers,
    allocate_moments,
    compute_log_posteriors,
    count_columns,
    count_terms,
    encode_model,
    is_feasible,
    pool_moments,
)
from rulemine.bma._sampling.modes import find_modes
from rulemine.bma._sampling.result import SamplerConfig, SamplerResult

DEFAULT_BURN = 400_000
DEFAULT_DRAWS = 3_000_000
_JUMP_PROBABILITY = 0.02
_MAX_MCSE = 0.0075  # of an inclusion probability, so that four standard errors are 0.03
_MAX_THIN = 16
_MAX_RETRY_COST = 10e9
_RETRY_JUMP_PROBABILITY = 0.1
_RETRY_SEARCH_FACTOR = 4

# Bounds on `terms_per_task`, the number of terms whose subsets one enumeration task visits.
_MIN_TERMS_PER_TASK = 12
_MAX_TERMS_PER_TASK = 17
_MAX_TERMS_PER_GLM_TASK = 7


def run_sampler(space: ModelSpace, config: SamplerConfig | None) -> SamplerResult:
    """Sample the posterior of `space`, or enumerate it if `config` is None.

    `config.thin` is ignored: the chains first run without thinning, and are rerun with thinning if they mix slowly.
    The result's `config.thin` is the thinning interval that was used.
    """
    if config is None:
        return _enumerate_models(space)
    generator = np.random.default_rng(config.seed)
    result = run_chains(space, find_modes(space, generator), config._replace(thin=1), _JUMP_PROBABILITY, generator)
    if config.draws < DEFAULT_DRAWS:  # the caller requested a short run, so do not retry
        return result
    diagnostics = compute_diagnostics(result, count_terms(space), space.prior.free)
    length_factor = max((diagnostics.mcse.max() / _MAX_MCSE) ** 2, estimate_length_factor(diagnostics))
    thin = min(math.ceil(2 * length_factor), _MAX_THIN, int(_MAX_RETRY_COST / result.cost))
    if length_factor <= 1 or thin < 2:
        return result
    modes = find_modes(space, generator, _RETRY_SEARCH_FACTOR, result.select_representative_models()[0])
    del result  # frees the first run's draws before the second allocates its own
    return run_chains(space, modes, config._replace(thin=thin), _RETRY_JUMP_PROBABILITY, generator)


def _encode_subsets(space: ModelSpace, terms: IntArray) -> UInt64Array:
    """Return the inclusion bits in `space` of every subset of `terms`. Row i has the terms at the set bits of i."""
    subsets = encode_model(space, terms[:0])[None]
    for term in terms:
        subsets = np.concatenate([subsets, subsets | encode_model(space, term)])
    return subsets


def _enumerate_linear_models(
    space: ModelSpace, base_model: UInt64Array, log_posteriors: FloatArray, moments: FloatArray
) -> float:
    """Fill `log_posteriors` and `moments` for the supersets of `base_model`, and return the maximum log posterior."""
    buffers = allocate_model_buffers(space)
    # Heredity may exclude `base_model` and still allow its supersets.
    heredity = space.prior.heredity
    unconstrained_prior = space.prior._replace(heredity=heredity._replace(interactions=heredity.interactions[:0]))
    if not is_feasible(space._replace(prior=unconstrained_prior), base_model, buffers):
        return -np.inf
    depth = len(buffers.model.members) + 1
    ancestors = Ancestors(np.empty((depth, depth)), np.empty((depth, depth)), np.empty(depth, FIT))
    return visit_models(space, buffers.model, base_model.copy(), ancestors, log_posteriors, moments)


def _enumerate_models(space: ModelSpace) -> SamplerResult:
    """Return every feasible model of `space` with its exact probability, and the moments of the slopes.

    Each task fixes one subset of the last free terms, and visits all subsets of the first `terms_per_task`.
    """
    prior = space.prior
    is_linear = isinstance(space.likelihood, LinearLikelihood)
    max_terms = _MAX_TERMS_PER_TASK if is_linear else _MAX_TERMS_PER_GLM_TASK
    terms_per_task = min(len(prior.free), max_terms, max(len(prior.free) - 3, _MIN_TERMS_PER_TASK))
    subsets = _encode_subsets(space, prior.free[:terms_per_task])
    base_models = _encode_subsets(space, prior.free[terms_per_task:]) | encode_model(space, prior.forced)
    task_log_posteriors = np.full((len(base_models), len(subsets)), -np.inf)
    task_words = np.empty((len(base_models), *subsets.shape), np.uint64)

    def run_task(task: int) -> tuple[float, FloatArray]:
        moments = allocate_moments(count_columns(space))
        task_words[task] = subsets | base_models[task]
        if is_linear:
            maximum = _enumerate_linear_models(space, base_models[task], task_log_posteriors[task], moments)
        else:
            task_log_posteriors[task] = compute_log_posteriors(space, task_words[task])[0]
            maximum = task_log_posteriors[task].max()
        progress.advance()
        return maximum, moments

    with open_progress_bar("Enumerating models", len(base_models)) as progress:
        task_results = map_tasks(run_task, range(len(base_models)))
    maxima = np.array([maximum for maximum, _ in task_results])
    log_posteriors = task_log_posteriors.ravel()
    words = task_words.reshape(len(log_posteriors), -1)
    if not (are_feasible := log_posteriors > -np.inf).all():
        words = words[are_feasible]
        log_posteriors = log_posteriors[are_feasible]
    weights = log_posteriors - maxima.max()
    total = np.exp(weights, out=weights).sum()
    weights /= total
    moments = pool_moments([moments for _, moments in task_results], np.exp(maxima - maxima.max()) / total)
    return SamplerResult(words, weights, log_posteriors, np.empty((0, 1), np.int64), moments, config=None)
