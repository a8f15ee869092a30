"""The model space: the prior over models, and the interface that the sampler requires of a likelihood.

A model is a bitset with one bit per term. Its *log evidence* is its log Bayes factor against the null model plus its
log dilution factor. Each function of the interface takes the likelihood and one thread's buffers as first arguments:

- `evaluate_proposal(term_bits, removed_term, added_term, threshold)` returns the log evidence of a model. It may return
  −inf if an upper bound is below `threshold`. `removed_term` and `added_term`, either of which may be NONE, are the
  difference from the current model. If both are NONE, `term_bits` may be any model.
- `accept_proposal()` makes the last evaluated model the current model.
- `add_draws(weight, moments)` adds the current model to the moments of the slopes.
- `get_unexplained_fraction()` returns 1 − R² of the current model, provided that its `threshold` was −inf.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from rulemine._jit.compiler import dispatch_on_type, helper, inlined, kernel
from rulemine._jit.intrinsics import ONE, count_trailing_zeros, popcount
from rulemine._utils.types import FloatArray, Int64Array, UInt64Array
from rulemine.bma._kernels import glm, linear
from rulemine.bma._kernels.glm import GlmBuffers, GlmLikelihood
from rulemine.bma._kernels.linear import LinearBuffers, LinearLikelihood
from rulemine.bma._kernels.regression import NONE, is_bit_set

MAX_COST_PER_CALL = 30_000_000  # about 30 ms

type LikelihoodBuffers = LinearBuffers | GlmBuffers


class Heredity(NamedTuple):
    interactions: Int64Array
    parents: UInt64Array  # one bitset per interaction
    needs_all: bool  # True for strong heredity; under weak heredity, one parent suffices


class ModelPrior(NamedTuple):
    """The prior over models, without the dilution factor, which depends on the data and is part of the evidence."""

    forced: Int64Array  # the terms with prior probability 1
    free: Int64Array
    log_priors_by_size: FloatArray  # indexed by the number of free terms, up to the maximum that the row count allows
    log_odds: FloatArray  # the prior log odds of each term; all 0 if the free terms have equal odds
    has_odds: bool
    heredity: Heredity


class ModelSpace(NamedTuple):
    likelihood: Any  # LinearLikelihood or GlmLikelihood
    prior: ModelPrior


evaluate_proposal = dispatch_on_type({LinearLikelihood: linear.evaluate_proposal, GlmLikelihood: glm.evaluate_proposal})
accept_proposal = dispatch_on_type({LinearLikelihood: linear.accept_proposal, GlmLikelihood: glm.accept_proposal})
add_draws = dispatch_on_type({LinearLikelihood: linear.add_draws, GlmLikelihood: glm.add_draws})
get_unexplained_fraction = dispatch_on_type(
    {LinearLikelihood: linear.get_unexplained_fraction, GlmLikelihood: glm.get_unexplained_fraction}
)


@helper
def _sum_log_odds(log_odds: FloatArray, term_bits: UInt64Array) -> float:
    total = 0.0
    for word in range(len(term_bits)):
        bits = term_bits[word]
        while bits:
            total += log_odds[word * 64 + count_trailing_zeros(bits)]
            bits &= bits - ONE
    return total


@helper
def _is_heredity_satisfied(heredity: Heredity, term_bits: UInt64Array) -> bool:
    for index in range(len(heredity.interactions)):
        if is_bit_set(term_bits, heredity.interactions[index]):
            included_count = parent_count = 0
            for word in range(len(term_bits)):
                included_count += popcount(heredity.parents[index, word] & term_bits[word])
                parent_count += popcount(heredity.parents[index, word])
            if included_count < (parent_count if heredity.needs_all else 1):
                return False
    return True


@inlined
def compute_log_prior(prior: ModelPrior, term_bits: UInt64Array) -> float:
    size = -len(prior.forced)
    for word in range(len(term_bits)):
        size += popcount(term_bits[word])
    if size >= len(prior.log_priors_by_size) or (
        len(prior.heredity.interactions) and not _is_heredity_satisfied(prior.heredity, term_bits)
    ):
        return -math.inf
    return prior.log_priors_by_size[size] + (_sum_log_odds(prior.log_odds, term_bits) if prior.has_odds else 0.0)


@kernel
def compute_log_priors(prior: ModelPrior, models: UInt64Array, out: FloatArray) -> None:
    for row in range(len(models)):
        out[row] = compute_log_prior(prior, models[row])


@kernel
def evaluate_models(
    space: ModelSpace,
    buffers: LikelihoodBuffers,
    models: UInt64Array,
    log_posteriors: FloatArray,
    unexplained_fractions: FloatArray,
) -> int:
    """Write the log posterior and 1 − R² of each of `models` to `log_posteriors` and `unexplained_fractions`.

    Return the number of models evaluated. The call returns early once its cost exceeds `MAX_COST_PER_CALL`. Evaluation
    is fastest if consecutive models differ in few terms.
    """
    proposal = buffers.proposal[0]
    cost_limit = proposal.cost + proposal.fitting_cost + MAX_COST_PER_CALL
    for row in range(len(models)):
        if proposal.cost + proposal.fitting_cost > cost_limit:
            return row
        log_posteriors[row] = compute_log_prior(space.prior, models[row])
        unexplained_fractions[row] = math.nan
        if log_posteriors[row] > -math.inf:
            log_posteriors[row] += evaluate_proposal(
                space.likelihood, buffers, models[row], np.int64(NONE), np.int64(NONE), -math.inf
            )
        if log_posteriors[row] > -math.inf:
            accept_proposal(space.likelihood, buffers)
            unexplained_fractions[row] = get_unexplained_fraction(space.likelihood, buffers)
    return len(models)
