"""Maximum likelihood fits of logit and Poisson models by Newton's method, and their evidence under BIC.

This module implements the likelihood interface that `model_space.py` describes. One fit costs as much as a thousand
linear updates, so fits are avoided in two ways: threads share a cache of the fitted models, and a proposal is rejected
without a fit if its likelihood bound, from the full model minus one excluded term, is below the acceptance threshold.
"""

import math
from typing import NamedTuple

import numpy as np

from rulemine._jit.compiler import helper, inlined, kernel
from rulemine._jit.intrinsics import ONE, count_trailing_zeros, multiply_wrapping
from rulemine._jit.linalg import add_scaled, dot
from rulemine._utils.types import FloatArray, Int64Array, RecordArray, UInt64Array
from rulemine.bma._kernels.linear import Terms, compute_log_dilution, expand_terms
from rulemine.bma._kernels.regression import CrossProducts, Regression, clear_model, is_bit_set, set_columns

BINOMIAL, POISSON = range(2)
ROWS_PER_BLOCK = 512  # so that one block of all columns fits in the CPU cache
_MAX_ITERATIONS = 100
_MAX_STEP_HALVINGS = 30
_MIN_RELATIVE_PIVOT = 1e-13  # relative to the diagonal entry; a slope with a smaller pivot is not updated
_MAX_EXPONENT = 600.0
_SAMPLING_TOLERANCE = 1e-5  # a smaller gain is estimated by the quadratic approximation, with an error near gain^1.5
_EXACT_TOLERANCE = 1e-15  # per row
_PROPOSAL_COST = 60  # in units of about a nanosecond


class GlmData(NamedTuple):
    """The observations, padded to whole blocks with rows of weight 0."""

    family: int
    columns: FloatArray  # one row per regressor, with mean 0 and SD 1, followed by the intercept
    y: FloatArray
    weights: FloatArray
    has_weights: bool
    offsets: FloatArray  # added to the linear predictor


class NewtonBuffers(NamedTuple):
    """The buffers of one Newton–Raphson fit."""

    # One element per row of a block:
    predictor: FloatArray
    residuals: FloatArray
    curvatures: FloatArray
    weighted: FloatArray
    # One slot per column of the model:
    members: Int64Array
    slopes: FloatArray
    gradient: FloatArray
    step: FloatArray
    ridge: FloatArray  # the precision of a normal prior on each slope
    hessian: FloatArray  # the lower triangle; after a fit, its Cholesky factor


class QuadraticApproximation(NamedTuple):
    """A quadratic approximation of the log likelihood. Its maximum within a model initializes that model's fit."""

    hessian: FloatArray
    products: FloatArray  # the Hessian times the maximizer
    null_slopes: FloatArray  # by column; the initial slopes if their likelihood is higher


class GlmLikelihood(NamedTuple):
    data: CrossProducts  # for the rank check and the dilution prior
    terms: Terms
    row_count: int
    outcome: GlmData
    controls: Int64Array  # including the intercept
    start: QuadraticApproximation
    null_log_likelihood: float  # of the model with only the controls
    saturated_log_likelihood: float
    upper_bounds: FloatArray  # by term, an upper bound on the log likelihood of any model without it
    penalty: float  # per column
    evidence_cache: UInt64Array  # rows of (hash xor log evidence, log evidence), so that a torn write matches no model


class GlmBuffers(NamedTuple):
    model: Regression
    column_bits: UInt64Array
    newton: NewtonBuffers
    proposal: RecordArray
    fit_results: FloatArray  # the log likelihood and the log evidence of the last fit


@inlined
def _evaluate_logit_block(data: GlmData, y: FloatArray, weights: FloatArray, newton: NewtonBuffers) -> float:
    total = 0.0
    product = 1.0  # of at most 512 factors up to 2, so it cannot overflow, and one logarithm suffices
    for row in range(len(y)):
        predictor = newton.predictor[row]
        min_odds = math.exp(-abs(predictor))
        if data.has_weights:
            total -= weights[row] * math.log1p(min_odds)
        else:
            product *= 1 + min_odds * weights[row]
        max_probability = 1 / (1 + min_odds)
        total += weights[row] * (y[row] * predictor - max(predictor, 0.0))
        newton.residuals[row] = weights[row] * (y[row] - 0.5 - math.copysign(max_probability - 0.5, predictor))
        newton.curvatures[row] = weights[row] * min_odds * max_probability * max_probability
    return total - math.log(product)


@inlined
def _evaluate_poisson_block(y: FloatArray, weights: FloatArray, newton: NewtonBuffers) -> float:
    total = 0.0
    for row in range(len(y)):
        mean = math.exp(min(newton.predictor[row], _MAX_EXPONENT))
        total += weights[row] * (y[row] * newton.predictor[row] - mean)
        newton.residuals[row] = weights[row] * (y[row] - mean)
        newton.curvatures[row] = weights[row] * mean
    return total


@helper
def _evaluate_log_likelihood(data: GlmData, newton: NewtonBuffers, size: int) -> float:
    """Return the penalized log likelihood of `data` at the first `size` of `newton.slopes`, up to a constant.

    Write its gradient to `newton.gradient` and its negative Hessian to `newton.hessian`.
    """
    total = 0.0
    for slot in range(size):
        total -= newton.ridge[slot] * newton.slopes[slot] ** 2 / 2
        newton.gradient[slot] = -newton.ridge[slot] * newton.slopes[slot]
        for other_slot in range(slot):
            newton.hessian[slot, other_slot] = 0.0
        newton.hessian[slot, slot] = newton.ridge[slot]
    for start in range(0, len(data.y), ROWS_PER_BLOCK):
        y = data.y[start : start + ROWS_PER_BLOCK]
        weights = data.weights[start:]
        for row in range(len(y)):
            newton.predictor[row] = data.offsets[start + row]
        for slot in range(size):
            add_scaled(newton.predictor, data.columns[newton.members[slot], start:], newton.slopes[slot], len(y))
        if data.family == BINOMIAL:
            total += _evaluate_logit_block(data, y, weights, newton)
        else:
            total += _evaluate_poisson_block(y, weights, newton)
        for slot in range(size):
            column = data.columns[newton.members[slot], start:]
            newton.gradient[slot] += dot(column, newton.residuals, len(y))
            for row in range(len(y)):
                newton.weighted[row] = column[row] * newton.curvatures[row]
            for other_slot in range(slot + 1):
                other_column = data.columns[newton.members[other_slot], start:]
                newton.hessian[slot, other_slot] += dot(newton.weighted, other_column, len(y))
    return total


@helper
def _solve_newton_step(newton: NewtonBuffers, size: int) -> float:
    """Factorize `newton.hessian` in place, write `newton.step`, and return the predicted gain in log likelihood.

    Only the first `size` slots are used.
    """
    factor = newton.hessian
    predicted_gain = 0.0
    for row in range(size):
        for column in range(row + 1):
            entry = factor[row, column]
            for index in range(column):
                entry -= factor[row, index] * factor[column, index]
            if column < row:
                factor[row, column] = entry / factor[column, column]
            else:
                factor[row, row] = math.sqrt(entry) if entry > _MIN_RELATIVE_PIVOT * factor[row, row] else math.inf
        entry = newton.gradient[row]
        for index in range(row):
            entry -= factor[row, index] * newton.step[index]
        newton.step[row] = entry / factor[row, row]
        predicted_gain += newton.step[row] ** 2 / 2
    for row in range(size - 1, -1, -1):
        for index in range(row + 1, size):
            newton.step[row] -= factor[index, row] * newton.step[index]
        newton.step[row] /= factor[row, row]
    return predicted_gain


@helper
def _maximize_likelihood(
    data: GlmData, newton: NewtonBuffers, size: int, log_likelihood: float, tolerance: float
) -> float:
    """Run Newton's method until the predicted gain is at most `tolerance`, and return the maximum log likelihood.

    `log_likelihood` must be the result of the last `_evaluate_log_likelihood` call, at the initial `newton.slopes`.
    Under separation, the result approaches the supremum.
    """
    predicted_gain = _solve_newton_step(newton, size)
    for _ in range(_MAX_ITERATIONS):
        if predicted_gain <= tolerance:
            break
        step_size = 1.0
        new_log_likelihood = -math.inf
        for _ in range(_MAX_STEP_HALVINGS):
            for slot in range(size):
                newton.slopes[slot] += step_size * newton.step[slot]
            new_log_likelihood = _evaluate_log_likelihood(data, newton, size)
            if new_log_likelihood >= log_likelihood - 1e-12 * abs(log_likelihood):
                break
            step_size = -abs(step_size) / 2
        actual_gain = new_log_likelihood - log_likelihood
        log_likelihood = new_log_likelihood
        predicted_gain = _solve_newton_step(newton, size)
        if actual_gain <= 0:  # only rounding error remains
            break
    return log_likelihood + predicted_gain


@kernel
def fit_to_convergence(data: GlmData, newton: NewtonBuffers, size: int) -> float:
    log_likelihood = _evaluate_log_likelihood(data, newton, size)
    return _maximize_likelihood(data, newton, size, log_likelihood, _EXACT_TOLERANCE * len(data.y))


@inlined
def _hash_model(term_bits: UInt64Array) -> int:
    """Return a hash of `term_bits`. It is injective for up to 64 terms; otherwise the collision probability is 2⁻⁶⁴."""
    key = np.uint64(0)
    for word in range(len(term_bits)):
        key = multiply_wrapping(key ^ ~term_bits[word], np.uint64(0x9E3779B97F4A7C15))
        key = multiply_wrapping(key ^ (key >> np.uint64(32)), np.uint64(0xD6E8FEB86659FD93))
        key ^= key >> np.uint64(32)
    return key


@helper
def _fit_model(glm: GlmLikelihood, newton: NewtonBuffers, column_bits: UInt64Array) -> float:
    """Fit `glm.controls` and the columns in `column_bits`, using `newton`, and return the maximum log likelihood.

    The initial slopes depend only on the model, so the result is identical in every thread.
    """
    size = 0
    for column in glm.controls:
        newton.members[size] = column
        size += 1
    for word in range(len(column_bits)):
        bits = column_bits[word]
        while bits:
            newton.members[size] = word * 64 + count_trailing_zeros(bits)
            size += 1
            bits &= bits - ONE
    for slot in range(size):
        newton.gradient[slot] = glm.start.products[newton.members[slot]]
        for other_slot in range(slot + 1):
            newton.hessian[slot, other_slot] = glm.start.hessian[newton.members[slot], newton.members[other_slot]]
    _solve_newton_step(newton, size)
    for slot in range(size):
        newton.slopes[slot] = newton.step[slot]
    log_likelihood = _evaluate_log_likelihood(glm.outcome, newton, size)
    if not log_likelihood > glm.null_log_likelihood:
        for slot in range(size):
            newton.slopes[slot] = glm.start.null_slopes[newton.members[slot]]
        log_likelihood = _evaluate_log_likelihood(glm.outcome, newton, size)
    return _maximize_likelihood(glm.outcome, newton, size, log_likelihood, _SAMPLING_TOLERANCE)


@helper
def _compute_log_evidence(glm: GlmLikelihood, buffers: GlmBuffers, size: int) -> float:
    clear_model(buffers.model)
    if size > len(buffers.model.members) or not set_columns(glm.data, buffers.model, buffers.column_bits):
        return -math.inf
    buffers.fit_results[0] = _fit_model(glm, buffers.newton, buffers.column_bits)
    log_bayes_factor = buffers.fit_results[0] - glm.null_log_likelihood - size * glm.penalty
    return log_bayes_factor + compute_log_dilution(glm.data, glm.terms, buffers.model)


@inlined
def _compute_upper_bound(glm: GlmLikelihood, term_bits: UInt64Array) -> float:
    """Return an upper bound on the log likelihood of the model `term_bits`, from `glm.upper_bounds`."""
    upper_bound = glm.saturated_log_likelihood
    for term in range(len(glm.upper_bounds)):
        if not is_bit_set(term_bits, term):
            upper_bound = min(upper_bound, glm.upper_bounds[term])
    return upper_bound


@helper
def evaluate_proposal(
    glm: GlmLikelihood,
    buffers: GlmBuffers,
    term_bits: UInt64Array,
    removed_term: int,
    added_term: int,
    threshold: float,
) -> float:
    proposal = buffers.proposal[0]
    proposal.cost += _PROPOSAL_COST
    key = _hash_model(term_bits)
    entry = glm.evidence_cache[key & np.uint64(len(glm.evidence_cache) - 1)]
    result_bits = buffers.fit_results.view(np.uint64)
    result_bits[1] = entry[1]
    if threshold > -math.inf and key and entry[0] ^ result_bits[1] == key:
        return buffers.fit_results[1]
    size = expand_terms(glm.terms, term_bits, buffers.column_bits)
    if _compute_upper_bound(glm, term_bits) - glm.null_log_likelihood - size * glm.penalty < threshold:
        return -math.inf
    proposal.fitting_cost += len(glm.outcome.y) * (size * size // 4 + 50)
    buffers.fit_results[1] = _compute_log_evidence(glm, buffers, size)
    entry[0] = key ^ result_bits[1]
    entry[1] = result_bits[1]
    return buffers.fit_results[1]


@inlined
def accept_proposal(glm: GlmLikelihood, buffers: GlmBuffers) -> None:
    """Do nothing, because no fit depends on the previous model."""


@inlined
def add_draws(glm: GlmLikelihood, buffers: GlmBuffers, weight: float, moments: FloatArray) -> None:
    """Leave `moments` unchanged. `glm.evidence_cache` stores no slopes, so slopes are averaged after sampling."""


@inlined
def get_unexplained_fraction(glm: GlmLikelihood, buffers: GlmBuffers) -> float:
    """Return the deviance of the last fit in `buffers` as a fraction of the null deviance of `glm`."""
    return min(
        (glm.saturated_log_likelihood - buffers.fit_results[0])
        / (glm.saturated_log_likelihood - glm.null_log_likelihood),
        1.0,
    )
