"""Operations on a model space that all samplers share: encoding models, allocating buffers and evaluating models."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rulemine._core.rows import PackedRows, count_words
from rulemine._jit.intrinsics import BLOCK_WORDS, allocate_aligned
from rulemine._utils.parallel import check_cancelled
from rulemine._utils.types import FloatArray, IntArray, UInt64Array
from rulemine.bma._design.design import MIN_RESIDUAL_ROWS
from rulemine.bma._kernels.glm import ROWS_PER_BLOCK, GlmBuffers, NewtonBuffers
from rulemine.bma._kernels.linear import (
    MEAN,
    MOMENT_COUNT,
    POSITIVE,
    PROPOSAL,
    SQUARES,
    WEIGHT,
    LinearBuffers,
    LinearLikelihood,
)
from rulemine.bma._kernels.model_space import ModelSpace, evaluate_models
from rulemine.bma._kernels.regression import FIT, Regression

type ModelBuffers = LinearBuffers | GlmBuffers


class FitStatistics(NamedTuple):
    """The size, the goodness of fit and the posterior probability of each of several models."""

    term_counts: IntArray
    column_counts: IntArray
    unexplained_fractions: FloatArray  # 1 − R², or the residual deviance divided by the null deviance
    probabilities: FloatArray


def count_terms(space: ModelSpace) -> int:
    return len(space.prior.log_odds)


def count_columns(space: ModelSpace) -> int:
    return len(space.likelihood.data.correlations) - 1


def compute_model_sizes(words: UInt64Array) -> NDArray[np.int16]:
    """Return the number of terms in each model of `words`."""
    return np.bitwise_count(words).sum(axis=1, dtype=np.int16)


def encode_model(space: ModelSpace, terms: IntArray | int) -> UInt64Array:
    """Return the inclusion bits of the model of `space` that consists of `terms`."""
    is_included = np.zeros((1, count_terms(space)), bool)
    is_included[0, terms] = True
    return PackedRows.from_booleans(is_included).words[0]


def decode_model(space: ModelSpace, inclusion_bits: UInt64Array) -> IntArray:
    """Return the indices of the terms of `space` that are set in `inclusion_bits`."""
    return np.flatnonzero(PackedRows(inclusion_bits[None], count_terms(space)).to_booleans())


def _allocate_aligned_floats(size: int) -> FloatArray:
    return allocate_aligned(size, np.float64, np.zeros)


def allocate_regression(space: ModelSpace) -> Regression:
    """Return an empty regression with the capacity for the largest model of `space`."""
    prior = space.prior
    column_counts = np.diff(space.likelihood.terms.offsets)[np.append(prior.forced, prior.free)]
    capacity = min(int(column_counts.sum()), space.likelihood.row_count - MIN_RESIDUAL_ROWS)
    width = (capacity // BLOCK_WORDS + 1) * BLOCK_WORDS
    model = Regression(
        fit=np.zeros(1, FIT),
        members=np.zeros(capacity, np.uint32),
        slots=np.zeros(count_columns(space), np.uint32),
        inclusion_bits=np.zeros(count_words(count_columns(space)), np.uint64),
        root=_allocate_aligned_floats(capacity * width).reshape(capacity, width),
        slopes=_allocate_aligned_floats(width),
        variances=_allocate_aligned_floats(width),
        member_products=_allocate_aligned_floats(width),
        coordinates=_allocate_aligned_floats(width),
        candidate_coefficients=_allocate_aligned_floats(width),
        residual=_allocate_aligned_floats(space.likelihood.data.columns.shape[1]),
    )
    model.fit["unexplained_fraction"] = 1.0
    return model


def allocate_newton_buffers(column_count: int) -> NewtonBuffers:
    return NewtonBuffers(
        predictor=_allocate_aligned_floats(ROWS_PER_BLOCK),
        residuals=_allocate_aligned_floats(ROWS_PER_BLOCK),
        curvatures=_allocate_aligned_floats(ROWS_PER_BLOCK),
        weighted=_allocate_aligned_floats(ROWS_PER_BLOCK),
        members=np.zeros(column_count, np.int64),
        slopes=np.zeros(column_count),
        gradient=np.zeros(column_count),
        step=np.zeros(column_count),
        ridge=np.zeros(column_count),
        hessian=np.zeros((column_count, column_count)),
    )


def allocate_model_buffers(space: ModelSpace) -> ModelBuffers:
    """Return the buffers that one thread needs to evaluate models of `space`."""
    model = allocate_regression(space)
    column_bits = np.zeros_like(model.inclusion_bits)
    proposal = np.zeros(1, PROPOSAL)
    if isinstance(space.likelihood, LinearLikelihood):
        return LinearBuffers(model, allocate_regression(space), column_bits, proposal)
    newton = allocate_newton_buffers(len(model.members) + len(space.likelihood.controls))
    return GlmBuffers(model, column_bits, newton, proposal, np.zeros(2))


def compute_log_posteriors(
    space: ModelSpace, words: UInt64Array, buffers: ModelBuffers | None = None
) -> tuple[FloatArray, FloatArray]:
    """Return the log posterior and the unexplained fraction (1 − R²) of each model in `words`.

    An infeasible model has a log posterior of −∞. On return, `buffers` contains the fit of the last feasible model.
    """
    buffers = allocate_model_buffers(space) if buffers is None else buffers
    words = np.require(words, requirements=["C", "W"])
    log_posteriors = np.empty(len(words))
    unexplained_fractions = np.empty(len(words))
    start = 0
    while start < len(words):
        check_cancelled()
        with np.errstate(over="ignore"):  # a hash wraps around, which NumPy reports if Numba is disabled
            start += evaluate_models(
                space, buffers, words[start:], log_posteriors[start:], unexplained_fractions[start:]
            )
    return log_posteriors, unexplained_fractions


def is_feasible(space: ModelSpace, inclusion_bits: UInt64Array, buffers: ModelBuffers | None = None) -> bool:
    """Return whether the model `inclusion_bits` has a finite log posterior. If so, `buffers` contains its fit."""
    [log_posterior], _ = compute_log_posteriors(space, inclusion_bits[None], buffers)
    return bool(log_posterior > -np.inf)


def drop_infeasible_terms(space: ModelSpace, inclusion_bits: UInt64Array) -> UInt64Array:
    """Copy `inclusion_bits` without the terms that violate full rank, the maximum size or heredity in `space`."""
    buffers = allocate_model_buffers(space)
    if is_feasible(space, inclusion_bits, buffers):
        return inclusion_bits.copy()
    feasible_bits = encode_model(space, space.prior.forced)
    for term in decode_model(space, inclusion_bits):
        if is_feasible(space, feasible_bits | encode_model(space, term), buffers):
            feasible_bits |= encode_model(space, term)
    return feasible_bits


def compute_fit_statistics(space: ModelSpace, words: UInt64Array, probabilities: FloatArray) -> FitStatistics:
    column_counts = PackedRows(words, count_terms(space)).to_booleans() @ np.diff(space.likelihood.terms.offsets)
    _, unexplained_fractions = compute_log_posteriors(space, words)
    term_counts = compute_model_sizes(words).astype(np.int64)
    return FitStatistics(term_counts, column_counts, unexplained_fractions, probabilities)


def allocate_moments(column_count: int) -> FloatArray:
    return np.zeros((column_count, MOMENT_COUNT))


def pool_moments(moments_by_run: list[FloatArray], factors: FloatArray) -> FloatArray:
    """Pool `moments_by_run`, after multiplying the weights of each run by its entry in `factors`."""
    moments = np.array(moments_by_run)
    weights = moments[..., WEIGHT] * factors[:, None]
    pooled = np.einsum("pvm,p->vm", moments, factors)
    pooled[:, MEAN] = (weights * moments[..., MEAN]).sum(axis=0) / np.where(pooled[:, WEIGHT] > 0, pooled[:, WEIGHT], 1)
    pooled[:, SQUARES] += (weights * (moments[..., MEAN] - pooled[:, MEAN]) ** 2).sum(axis=0)
    pooled[:, POSITIVE] = np.minimum(pooled[:, POSITIVE], pooled[:, WEIGHT])
    return pooled
