"""Least squares for one model, updated in O(size²) operations when a column is added or removed.

The model stores a square root W of (X′X)⁻¹ = WW′, so the columns of XW are an orthonormal basis. Rounding errors then
grow with the condition number of X, whereas with (X′X)⁻¹ itself they would grow with its square.
"""

import math
from typing import NamedTuple

import numpy as np

from rulemine._jit.compiler import helper, inlined, make_record_dtype
from rulemine._jit.intrinsics import BLOCK_WORDS, ONE, copy_values, count_trailing_zeros
from rulemine._jit.linalg import add_scaled, combine_rows, dot
from rulemine._utils.types import FloatArray, RecordArray, UInt32Array, UInt64Array

NONE = -1
SMALL_PIVOT = 1e-4  # a smaller pivot has lost digits to cancellation, and is recomputed from the columns
MIN_UNEXPLAINED_FRACTION = 1e-24  # smaller values of 1 − R² differ only by rounding error
REFIT_INTERVAL = 2000  # in updates
_MAX_DOWNDATE_VARIANCE = 1e6  # removing a member with a larger variance would cancel too many digits of the others
_MAX_REFINEMENT_STEPS = 3

FIT = make_record_dtype(
    [
        ("member_count", np.int64),
        ("unexplained_fraction", np.float64),  # 1 − R²
        ("log_det", np.float64),  # of the members' correlation matrix
        ("update_count", np.int64),  # since the last refit
    ]
)


class CrossProducts(NamedTuple):
    correlations: FloatArray  # of the regressors, followed by y
    columns: FloatArray  # one row per regressor and for y, with those inner products; padded to whole blocks
    squared_rounding_errors: FloatArray  # per regressor, the fraction of its sum of squares that may be rounding error
    small_unexplained_fraction: float  # a smaller 1 − R² is recomputed from `columns`
    target: int  # the index of the dependent column
    dilution: float  # the exponent of the dilution prior; models track `log_det` only if it is nonzero


class Regression(NamedTuple):
    """The fit of one model. Its columns are its *members*, and each has an index in the arrays, its *slot*.

    Rows are padded to whole blocks, with zeros beyond the model's size.
    """

    fit: RecordArray  # one FIT
    members: UInt32Array  # the column in each slot
    slots: UInt32Array  # the slot of each member, by column
    inclusion_bits: UInt64Array  # one bit per column
    root: FloatArray  # W, with one row per slot
    slopes: FloatArray
    variances: FloatArray  # the diagonal of (X′X)⁻¹
    # Scratch buffers for the candidate, the column that was last passed to `project_candidate`:
    member_products: FloatArray  # its inner products with the members
    coordinates: FloatArray  # its inner products with the basis
    candidate_coefficients: FloatArray  # the coefficients of its regression on the members
    residual: FloatArray  # the residual of that regression, laid out like a row of `CrossProducts.columns`


@inlined
def is_bit_set(words: UInt64Array, index: int) -> bool:
    return words[index >> 6] >> np.uint64(index & 63) & ONE != 0


@inlined
def flip_bit(words: UInt64Array, index: int) -> None:
    words[index >> 6] ^= ONE << np.uint64(index & 63)


@inlined
def flip_bit_pair(words: UInt64Array, first_index: int, second_index: int) -> None:
    """Flip the bits of `words` at `first_index` and `second_index`, skipping an index that is NONE."""
    if first_index != NONE:
        flip_bit(words, first_index)
    if second_index != NONE:
        flip_bit(words, second_index)


@inlined
def _round_up_to_blocks(size: int) -> int:
    return (size + BLOCK_WORDS - 1) & -BLOCK_WORDS


@inlined
def project_candidate(data: CrossProducts, model: Regression, column: int) -> tuple[float, float]:
    """Project `column` of `data` on the members of `model`.

    Return the residual's sum of squares (the pivot) and its inner product with the column `data.target`.
    """
    size = model.fit[0].member_count
    row = data.correlations[column]
    for slot in range(size):
        model.member_products[slot] = row[model.members[slot]]
    combine_rows(model.coordinates, model.root, model.root.shape[1], model.member_products, size)
    pivot = row[column] - dot(model.coordinates, model.coordinates, size)
    return pivot, row[data.target] - dot(model.member_products, model.slopes, size)


@inlined
def regress_candidate(model: Regression) -> None:
    """Write the coefficients of the candidate's regression on the members to `model.candidate_coefficients`."""
    size = model.fit[0].member_count
    for slot in range(size):
        model.candidate_coefficients[slot] = dot(model.root[slot], model.coordinates, size)


@inlined
def compute_removal_loss(model: Regression, slot: int) -> float:
    """Return the increase in 1 − R² if the member in `slot` is removed from `model`."""
    return model.slopes[slot] ** 2 / model.variances[slot]


@inlined
def downdate_projection(
    model: Regression, slot: int, coefficient: float, pivot: float, product: float
) -> tuple[float, float]:
    """Downdate `pivot` and `product`, the result of `project_candidate`, for the removal of the member in `slot`.

    `coefficient` is that member's coefficient in the candidate's regression on all members.
    """
    ratio = coefficient / model.variances[slot]
    return pivot + ratio * coefficient, product + ratio * model.slopes[slot]


@inlined
def append_candidate(model: Regression, column: int, pivot: float, product: float) -> None:
    """Add `column` to `model`, given its `pivot` and `product`.

    `project_candidate` and `regress_candidate` must have been called for `column`.
    """
    fit = model.fit[0]
    new_slot = fit.member_count
    scale = 1 / math.sqrt(pivot)
    target_coordinate = product * scale
    model.candidate_coefficients[new_slot] = -1.0
    for slot in range(new_slot + 1):
        entry = -model.candidate_coefficients[slot] * scale
        model.root[slot, new_slot] = entry
        model.slopes[slot] += entry * target_coordinate
        model.variances[slot] += entry * entry
    model.members[new_slot] = column
    model.slots[column] = new_slot
    flip_bit(model.inclusion_bits, column)
    fit.member_count += 1
    fit.unexplained_fraction -= target_coordinate * target_coordinate
    fit.update_count += 1


@helper
def clear_last_slot(model: Regression) -> None:
    """Zero the last slot and the last column of `model.root`, and decrement the member count."""
    fit = model.fit[0]
    last_slot = fit.member_count - 1
    for slot in range(fit.member_count):
        model.root[slot, last_slot] = 0.0
        model.root[last_slot, slot] = 0.0
    model.slopes[last_slot] = 0.0
    model.variances[last_slot] = 0.0
    fit.member_count = last_slot


@helper
def _compute_residual(data: CrossProducts, model: Regression, column: int, coefficients: FloatArray) -> float:
    """Write the residual of `column` to `model.residual`, and return its sum of squares.

    An error in `coefficients` affects this sum only in the second order.
    """
    length = len(model.residual)
    copy_values(data.columns[column], model.residual, length)
    for slot in range(model.fit[0].member_count):
        add_scaled(model.residual, data.columns[model.members[slot]], -coefficients[slot], length)
    return dot(model.residual, model.residual, length)


@helper
def _refine_projection(data: CrossProducts, model: Regression, column: int) -> tuple[float, float]:
    """Return `project_candidate(data, model, column)` in full precision, by iteratively refining the coefficients."""
    size = model.fit[0].member_count
    length = len(model.residual)
    pivot = _compute_residual(data, model, column, model.candidate_coefficients)
    for _ in range(_MAX_REFINEMENT_STEPS):
        for slot in range(size):
            model.member_products[slot] = dot(data.columns[model.members[slot]], model.residual, length)
        combine_rows(model.coordinates, model.root, model.root.shape[1], model.member_products, size)
        if dot(model.coordinates, model.coordinates, size) <= 1e-24 * pivot:
            break
        for slot in range(size):
            correction = dot(model.root[slot], model.coordinates, size)
            model.candidate_coefficients[slot] += correction
            add_scaled(model.residual, data.columns[model.members[slot]], -correction, length)
        pivot = dot(model.residual, model.residual, length)
    return pivot, dot(model.residual, data.columns[data.target], length)


@inlined
def _is_candidate_collinear(data: CrossProducts, model: Regression, column: int, pivot: float) -> bool:
    """Return whether adding `column` to `model` leaves any member's residual on the others within its rounding error.

    `pivot` is the residual sum of squares of `column`, and `data` contains the rounding errors.
    """
    if pivot <= data.squared_rounding_errors[column]:
        return True
    for slot in range(model.fit[0].member_count):
        if (model.variances[slot] + model.candidate_coefficients[slot] ** 2 / pivot) * data.squared_rounding_errors[
            model.members[slot]
        ] >= 1:
            return True
    return False


@helper
def add_column(data: CrossProducts, model: Regression, column: int, check_rank: bool) -> bool:
    """Add `column` of `data` to `model` in full precision, and return whether the column was added.

    If `check_rank` is True, a column that would make `model` rank-deficient is not added.
    """
    pivot, product = project_candidate(data, model, column)
    regress_candidate(model)
    if pivot < SMALL_PIVOT:
        pivot, product = _refine_projection(data, model, column)
    if check_rank and _is_candidate_collinear(data, model, column, pivot):
        return False
    append_candidate(model, column, pivot, product)
    fit = model.fit[0]
    if data.dilution:
        fit.log_det += math.log(pivot)
    if fit.unexplained_fraction < data.small_unexplained_fraction:
        fit.unexplained_fraction = max(
            _compute_residual(data, model, data.target, model.slopes), MIN_UNEXPLAINED_FRACTION
        )
    return True


@helper
def clear_model(model: Regression) -> None:
    """Reset `model` to the null model, without overwriting the entries of `model.members`."""
    fit = model.fit[0]
    for slot in range(fit.member_count):
        flip_bit(model.inclusion_bits, model.members[slot])
        clear_last_slot(model)
    fit.unexplained_fraction = 1.0
    fit.log_det = 0.0


@helper
def refit_model(data: CrossProducts, model: Regression) -> None:
    """Refit `model` to `data` from the null model, to discard accumulated rounding errors."""
    fit = model.fit[0]
    size = fit.member_count
    clear_model(model)
    for slot in range(size):
        add_column(data, model, np.int64(model.members[slot]), np.bool_(False))
    fit.update_count = 0


@helper
def remove_member(data: CrossProducts, model: Regression, slot: int) -> None:
    """Remove the member in `slot` from `model`, and move the last member to `slot`.

    A Householder reflection transforms the basis so that only its last vector involves the removed member.
    """
    fit = model.fit[0]
    size = fit.member_count
    last_slot = size - 1
    normal = model.coordinates
    copy_values(model.root[slot], normal, _round_up_to_blocks(size))
    variance = dot(normal, normal, size)
    signed_norm = math.copysign(math.sqrt(variance), normal[last_slot])
    normal[last_slot] += signed_norm
    factor = -1 / (signed_norm * normal[last_slot])
    target_coordinate = -model.slopes[slot] / signed_norm
    for other_slot in range(size):
        row = model.root[other_slot]
        step = factor * dot(row, normal, size)
        entry = row[last_slot] + step * normal[last_slot]
        add_scaled(row, normal, step, size)
        model.slopes[other_slot] -= entry * target_coordinate
        model.variances[other_slot] -= entry * entry
    flip_bit(model.inclusion_bits, model.members[slot])
    copy_values(model.root[last_slot], model.root[slot], last_slot)
    model.members[slot] = model.members[last_slot]
    model.slots[model.members[slot]] = slot
    model.slopes[slot] = model.slopes[last_slot]
    model.variances[slot] = model.variances[last_slot]
    clear_last_slot(model)
    fit.unexplained_fraction += target_coordinate * target_coordinate
    fit.update_count += 1
    if data.dilution:
        fit.log_det += math.log(variance)
    if variance > _MAX_DOWNDATE_VARIANCE:
        refit_model(data, model)


@helper
def copy_model(source: Regression, target: Regression) -> None:
    size = max(source.fit[0].member_count, target.fit[0].member_count)
    for slot in range(size):
        copy_values(source.root[slot], target.root[slot], _round_up_to_blocks(size))
    for slot in range(source.fit[0].member_count):
        target.members[slot] = source.members[slot]
        target.slots[source.members[slot]] = slot
    copy_values(source.slopes, target.slopes, size)
    copy_values(source.variances, target.variances, size)
    copy_values(source.inclusion_bits, target.inclusion_bits, len(source.inclusion_bits))
    target.fit[0] = source.fit[0]


@helper
def set_columns(data: CrossProducts, model: Regression, column_bits: UInt64Array) -> bool:
    """Update `model` to have the columns in `column_bits`.

    Return False if a column was skipped because it is collinear or exceeds the capacity of `model`.
    """
    fit = model.fit[0]
    for slot in range(fit.member_count - 1, -1, -1):
        if not is_bit_set(column_bits, model.members[slot]):
            remove_member(data, model, slot)
    is_complete = True
    for word in range(len(column_bits)):
        missing_bits = column_bits[word] & ~model.inclusion_bits[word]
        while missing_bits:
            column = word * 64 + count_trailing_zeros(missing_bits)
            if fit.member_count == len(model.members) or not add_column(data, model, column, np.bool_(True)):
                is_complete = False
            missing_bits &= missing_bits - ONE
    return is_complete
