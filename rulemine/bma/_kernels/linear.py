"""The marginal likelihood of linear models, and the posterior moments of their slopes.

This module implements the likelihood interface that `model_space.py` describes.
"""

import math
from typing import NamedTuple

import numpy as np

from rulemine._jit.compiler import helper, inlined, kernel, make_record_dtype
from rulemine._jit.intrinsics import ONE, count_trailing_zeros
from rulemine._jit.linalg import combine_rows, dot
from rulemine._utils.types import FloatArray, Int64Array, RecordArray, UInt64Array
from rulemine.bma._kernels.evidence import (
    GPrior,
    compute_log_bayes_factor,
    compute_noise_variance,
    compute_shrinkage_moments,
)
from rulemine.bma._kernels.regression import (
    NONE,
    REFIT_INTERVAL,
    SMALL_PIVOT,
    CrossProducts,
    Regression,
    add_column,
    append_candidate,
    compute_removal_loss,
    copy_model,
    downdate_projection,
    flip_bit,
    project_candidate,
    refit_model,
    regress_candidate,
    remove_member,
    set_columns,
)

# The indices of the running moments of a column's slope, over the models that include the column.
WEIGHT, MEAN, SQUARES, POSITIVE = range(4)
MOMENT_COUNT = 4

PROPOSAL = make_record_dtype(
    [
        ("uses_trial_model", np.bool_),  # if False, the next four fields describe an update of the current model
        ("slot", np.int64),
        ("column", np.int64),
        ("pivot", np.float64),
        ("product", np.float64),
        ("cost", np.int64),  # the cumulative cost, in units of about a nanosecond; deterministic
        ("fitting_cost", np.int64),  # the additional cost of fits, which depends on what other threads have cached
    ]
)


class Terms(NamedTuple):
    """The columns of each term. Those of term t are `columns[offsets[t]:offsets[t + 1]]`."""

    offsets: Int64Array
    columns: Int64Array
    within_term_log_dets: (
        FloatArray  # by column; subtracted so that the dummies of one category do not dilute each other
    )


class LinearLikelihood(NamedTuple):
    data: CrossProducts
    terms: Terms
    row_count: int  # the row count minus the rank of the controls
    g: GPrior


class LinearBuffers(NamedTuple):
    model: Regression
    trial_model: Regression  # for proposals that cannot be evaluated without modifying the fit
    column_bits: UInt64Array  # scratch buffer with one bit per column
    proposal: RecordArray  # one PROPOSAL


@inlined
def _update_moments(moments: FloatArray, weight: float, mean: float, variance: float, estimate: float) -> None:
    """Add one model's slope, with posterior `mean` and `variance`, to `moments` with the given `weight`.

    The update uses Welford's algorithm, which is accurate even for a large `mean`. The slope counts as positive if the
    least-squares `estimate` is positive.
    """
    total_weight = moments[WEIGHT] + weight
    fraction = weight / total_weight
    delta = mean - moments[MEAN]
    moments[SQUARES] += weight * variance + delta * delta * moments[WEIGHT] * fraction
    moments[WEIGHT] = total_weight
    moments[MEAN] += delta * fraction
    moments[POSITIVE] += weight if estimate > 0 else 0.0


@inlined
def accumulate_slope_moments(g: GPrior, model: Regression, weight: float, moments: FloatArray) -> None:
    fit = model.fit[0]
    if fit.member_count == 0 or weight < 1e-290:
        return
    shrinkage, shrinkage_variance, covariance_scale = compute_shrinkage_moments(
        g, fit.member_count, fit.unexplained_fraction
    )
    for slot in range(fit.member_count):
        slope = model.slopes[slot]
        variance = covariance_scale * model.variances[slot] + shrinkage_variance * slope * slope
        _update_moments(moments[model.members[slot]], weight, shrinkage * slope, variance, slope)


@helper
def expand_terms(terms: Terms, term_bits: UInt64Array, column_bits: UInt64Array) -> int:
    """Write the columns of the terms in `term_bits` to `column_bits`, and return the number of columns."""
    for word in range(len(column_bits)):
        column_bits[word] = 0
    size = 0
    for word in range(len(term_bits)):
        bits = term_bits[word]
        while bits:
            term = word * 64 + count_trailing_zeros(bits)
            for column in terms.columns[terms.offsets[term] : terms.offsets[term + 1]]:
                flip_bit(column_bits, column)
                size += 1
            bits &= bits - ONE
    return size


@inlined
def compute_log_dilution(data: CrossProducts, terms: Terms, model: Regression) -> float:
    if not data.dilution:
        return 0.0
    log_det = model.fit[0].log_det
    for column in model.members[: model.fit[0].member_count]:
        log_det -= terms.within_term_log_dets[column]
    return data.dilution * log_det


@inlined
def compute_log_evidence(likelihood: LinearLikelihood, model: Regression) -> float:
    fit = model.fit[0]
    log_bayes_factor = compute_log_bayes_factor(likelihood.g, fit.member_count, fit.unexplained_fraction)
    return log_bayes_factor + compute_log_dilution(likelihood.data, likelihood.terms, model)


@inlined
def _estimate_update_cost(model: Regression) -> int:
    size = model.fit[0].member_count
    return size * (size + 40) // 12 + 40


@helper
def _fit_trial_model(likelihood: LinearLikelihood, buffers: LinearBuffers, term_bits: UInt64Array) -> float:
    """Fit the model `term_bits` in `buffers.trial_model`, a copy of the current model, and return its log evidence."""
    buffers.proposal[0].uses_trial_model = True
    if expand_terms(likelihood.terms, term_bits, buffers.column_bits) > len(buffers.model.members):
        return -math.inf
    copy_model(buffers.model, buffers.trial_model)
    is_complete = set_columns(likelihood.data, buffers.trial_model, buffers.column_bits)
    update_count = max(buffers.trial_model.fit[0].update_count - buffers.model.fit[0].update_count, 0)
    buffers.proposal[0].cost += (update_count + 1) * _estimate_update_cost(buffers.model)
    return compute_log_evidence(likelihood, buffers.trial_model) if is_complete else -math.inf


@inlined
def _get_single_column(terms: Terms, term: int) -> int:
    """Return the column of `term` in `terms`, or NONE if `term` has multiple columns."""
    return terms.columns[terms.offsets[term]] if terms.offsets[term + 1] - terms.offsets[term] == 1 else NONE


@inlined
def evaluate_proposal(
    likelihood: LinearLikelihood,
    buffers: LinearBuffers,
    term_bits: UInt64Array,
    removed_term: int,
    added_term: int,
    threshold: float,
) -> float:
    data = likelihood.data
    model = buffers.model
    proposal = buffers.proposal[0]
    proposal.cost += _estimate_update_cost(model)
    removed_column = NONE if removed_term == NONE else _get_single_column(likelihood.terms, removed_term)
    added_column = NONE if added_term == NONE else _get_single_column(likelihood.terms, added_term)
    size = model.fit[0].member_count
    new_size = size + int(added_column != NONE) - int(removed_column != NONE)
    are_single_columns = (removed_column == NONE) == (removed_term == NONE) and (added_column == NONE) == (
        added_term == NONE
    )
    if not are_single_columns or removed_term == added_term or data.dilution or new_size > len(model.members):
        return _fit_trial_model(likelihood, buffers, term_bits)
    unexplained_fraction = model.fit[0].unexplained_fraction
    slot = NONE
    if removed_column != NONE:
        slot = np.int64(model.slots[removed_column])
        unexplained_fraction += compute_removal_loss(model, slot)
    if added_column != NONE:
        pivot, product = project_candidate(data, model, added_column)
        if removed_column != NONE:
            coefficient = dot(model.root[slot], model.coordinates, size)
            pivot, product = downdate_projection(model, slot, coefficient, pivot, product)
        unexplained_fraction -= product * product / pivot
        if (
            pivot < SMALL_PIVOT + data.squared_rounding_errors[added_column]
            or unexplained_fraction < data.small_unexplained_fraction
        ):
            return _fit_trial_model(likelihood, buffers, term_bits)
        proposal.pivot = pivot
        proposal.product = product
    proposal.uses_trial_model = False
    proposal.slot = slot
    proposal.column = added_column
    return compute_log_bayes_factor(likelihood.g, new_size, min(unexplained_fraction, 1.0))


@inlined
def accept_proposal(likelihood: LinearLikelihood, buffers: LinearBuffers) -> None:
    model = buffers.model
    proposal = buffers.proposal[0]
    if proposal.uses_trial_model:
        copy_model(buffers.trial_model, model)
    elif proposal.slot == NONE:
        regress_candidate(model)
        append_candidate(model, proposal.column, proposal.pivot, proposal.product)
    else:
        remove_member(likelihood.data, model, proposal.slot)
        if proposal.column != NONE:
            add_column(likelihood.data, model, proposal.column, np.bool_(False))
    if model.fit[0].update_count > REFIT_INTERVAL:
        refit_model(likelihood.data, model)


@inlined
def add_draws(likelihood: LinearLikelihood, buffers: LinearBuffers, weight: float, moments: FloatArray) -> None:
    accumulate_slope_moments(likelihood.g, buffers.model, weight, moments)


@inlined
def get_unexplained_fraction(likelihood: LinearLikelihood, buffers: LinearBuffers) -> float:
    return min(buffers.model.fit[0].unexplained_fraction, 1.0)


@kernel
def average_controls(
    likelihood: LinearLikelihood,
    buffers: LinearBuffers,
    words: UInt64Array,
    weights: FloatArray,
    loadings: FloatArray,
    variances: FloatArray,
    moments: FloatArray,
) -> None:
    """Add the slopes of the controls, which have a flat prior, in each model of `words` to `moments`.

    `loadings[control]` contains that control's coefficient in the regression of each other column on all controls.
    `variances` is the diagonal of (X′X)⁻¹ for the controls alone.
    """
    model = buffers.model
    fit = model.fit[0]
    for row in range(len(words)):
        evaluate_proposal(likelihood, buffers, words[row], np.int64(NONE), np.int64(NONE), -math.inf)
        accept_proposal(likelihood, buffers)
        size = fit.member_count
        shrinkage, shrinkage_variance, covariance_scale = (
            compute_shrinkage_moments(likelihood.g, size, fit.unexplained_fraction) if size else (0.0, 0.0, 0.0)
        )
        noise_variance = compute_noise_variance(likelihood.g, size, fit.unexplained_fraction, shrinkage)
        for control in range(len(loadings)):
            for slot in range(size):
                model.member_products[slot] = loadings[control, model.members[slot]]
            combine_rows(model.coordinates, model.root, model.root.shape[1], model.member_products, size)
            null_slope = loadings[control, likelihood.data.target]
            indirect_effect = dot(model.member_products, model.slopes, size)
            variance = noise_variance * variances[control] + shrinkage_variance * indirect_effect**2
            variance += covariance_scale * dot(model.coordinates, model.coordinates, size)
            mean = null_slope - shrinkage * indirect_effect
            _update_moments(moments[control], weights[row], mean, variance, null_slope - indirect_effect)
