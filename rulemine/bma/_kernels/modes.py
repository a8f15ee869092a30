"""Greedy searches for local modes of the posterior: stepwise selection and hill climbing.

The searches only propose models, whose probabilities the Markov chains then estimate. They require a linear model space
in which each term is one column.
"""

import math
from typing import NamedTuple

import numpy as np

from rulemine._jit.compiler import helper, inlined, kernel
from rulemine._jit.intrinsics import copy_values
from rulemine._utils.types import FloatArray, UInt64Array
from rulemine.bma._kernels.evidence import compute_log_bayes_factor
from rulemine.bma._kernels.model_space import ModelSpace, compute_log_prior
from rulemine.bma._kernels.regression import (
    MIN_UNEXPLAINED_FRACTION,
    NONE,
    REFIT_INTERVAL,
    Regression,
    add_column,
    compute_removal_loss,
    downdate_projection,
    flip_bit_pair,
    is_bit_set,
    project_candidate,
    refit_model,
    regress_candidate,
    remove_member,
    set_columns,
)

_MIN_PIVOT = 1e-13  # a smaller pivot, if computed from correlations, is within rounding error of 0
_MIN_LOG_POSTERIOR_GAIN = 1e-6
_MAX_MOVES = 1000


class StartingModels(NamedTuple):
    """The initial states of stepwise searches. Each array has one bitset per search."""

    words: UInt64Array  # the initial model
    excluded_bits: UInt64Array  # the regressors that forward selection does not add
    protected_bits: UInt64Array  # the regressors that backward elimination does not remove


class LocalModes(NamedTuple):
    words: UInt64Array
    log_posteriors: FloatArray


@helper
def _compute_log_posterior(space: ModelSpace, model: Regression) -> float:
    fit = model.fit[0]
    log_bayes_factor = compute_log_bayes_factor(space.likelihood.g, fit.member_count, fit.unexplained_fraction)
    return log_bayes_factor + compute_log_prior(space.prior, model.inclusion_bits)


@helper
def _find_best_addition(space: ModelSpace, model: Regression, excluded_bits: UInt64Array) -> tuple[int, float]:
    """Return the free column of `space` whose addition to `model` increases R² the most, and that increase.

    Columns in `excluded_bits` are skipped.
    """
    best_column = NONE
    max_gain = 0.0
    if model.fit[0].member_count < len(model.members):
        for column in space.prior.free:
            if not is_bit_set(model.inclusion_bits, column) and not is_bit_set(excluded_bits, column):
                pivot, product = project_candidate(space.likelihood.data, model, column)
                if pivot > _MIN_PIVOT and product * product > max_gain * pivot:
                    best_column = column
                    max_gain = product * product / pivot
    return best_column, max_gain


@helper
def _find_best_removal(space: ModelSpace, model: Regression, protected_bits: UInt64Array) -> tuple[int, float]:
    """Return the slot whose removal from `model` decreases R² the least, and that decrease.

    The forced columns of `space` and the members in `protected_bits` are skipped.
    """
    best_slot = NONE
    min_loss = math.inf
    for slot in range(len(space.prior.forced), model.fit[0].member_count):
        if compute_removal_loss(model, slot) < min_loss and not is_bit_set(protected_bits, model.members[slot]):
            best_slot = slot
            min_loss = compute_removal_loss(model, slot)
    return best_slot, min_loss


@helper
def _find_best_swap(space: ModelSpace, model: Regression) -> tuple[int, int, float]:
    """Return the slot of `model` and free column of `space` whose swap increases R² the most, and that increase."""
    best_slot = NONE
    best_column = NONE
    max_gain = 0.0
    for column in space.prior.free:
        if not is_bit_set(model.inclusion_bits, column):
            pivot, product = project_candidate(space.likelihood.data, model, column)
            regress_candidate(model)
            for slot in range(len(space.prior.forced), model.fit[0].member_count):
                swap_pivot, swap_product = downdate_projection(
                    model, slot, model.candidate_coefficients[slot], pivot, product
                )
                gain = swap_product * swap_product / swap_pivot - compute_removal_loss(model, slot)
                if swap_pivot > _MIN_PIVOT and gain > max_gain:
                    best_slot = slot
                    best_column = column
                    max_gain = gain
    return best_slot, best_column, max_gain


@inlined
def _initialize_model(space: ModelSpace, model: Regression, column_bits: UInt64Array) -> None:
    if not model.fit[0].member_count:  # the forced columns occupy the first slots
        for column in space.prior.forced:
            add_column(space.likelihood.data, model, column, np.bool_(True))
    set_columns(space.likelihood.data, model, column_bits)
    if model.fit[0].update_count > REFIT_INTERVAL:
        refit_model(space.likelihood.data, model)


@inlined
def _record_mode(modes: LocalModes, start: int, count: int, column_bits: UInt64Array, log_posterior: float) -> None:
    """Replace the least probable of the `count` modes from `start` with `column_bits`, if `log_posterior` is higher."""
    min_index = start
    for index in range(start, start + count):
        if modes.log_posteriors[index] < modes.log_posteriors[min_index]:
            min_index = index
    if log_posterior > modes.log_posteriors[min_index]:
        modes.log_posteriors[min_index] = log_posterior
        copy_values(column_bits, modes.words[min_index], len(column_bits))


@kernel
def search_stepwise(
    space: ModelSpace,
    model: Regression,
    initial_models: StartingModels,
    forward_steps: int,
    previous_bits: UInt64Array,
    modes: LocalModes,
) -> None:
    """From each of `initial_models`, run `forward_steps` forward selection steps, then full backward elimination.

    `modes` is divided equally among the searches, and receives the highest local maxima on each elimination path.
    `previous_bits` is a scratch buffer.
    """
    modes_per_search = len(modes.words) // len(initial_models.words)
    for row in range(len(initial_models.words)):
        _initialize_model(space, model, initial_models.words[row])
        for _ in range(forward_steps):
            column, _gain = _find_best_addition(space, model, initial_models.excluded_bits[row])
            if column == NONE or not add_column(space.likelihood.data, model, column, np.bool_(True)):
                break
        log_posterior = _compute_log_posterior(space, model)
        is_increasing = True
        while True:
            copy_values(model.inclusion_bits, previous_bits, len(previous_bits))
            slot, _loss = _find_best_removal(space, model, initial_models.protected_bits[row])
            next_log_posterior = -math.inf
            if slot != NONE:
                remove_member(space.likelihood.data, model, slot)
                next_log_posterior = _compute_log_posterior(space, model)
            if is_increasing and next_log_posterior < log_posterior:
                _record_mode(modes, row * modes_per_search, modes_per_search, previous_bits, log_posterior)
            if slot == NONE:
                break
            is_increasing = next_log_posterior >= log_posterior
            log_posterior = next_log_posterior


@helper
def _compute_move_gain(space: ModelSpace, model: Regression, slot: int, column: int, r_squared_gain: float) -> float:
    """Return the log posterior gain from removing `slot` and adding `column`, which changes R² by `r_squared_gain`."""
    if slot == NONE and column == NONE:
        return 0.0
    fit = model.fit[0]
    old_log_posterior = _compute_log_posterior(space, model)
    removed_column = NONE if slot == NONE else np.int64(model.members[slot])
    flip_bit_pair(model.inclusion_bits, removed_column, column)
    log_prior = compute_log_prior(space.prior, model.inclusion_bits)
    flip_bit_pair(model.inclusion_bits, removed_column, column)
    size = fit.member_count + int(column != NONE) - int(slot != NONE)
    unexplained_fraction = min(max(fit.unexplained_fraction - r_squared_gain, MIN_UNEXPLAINED_FRACTION), 1.0)
    return log_prior + compute_log_bayes_factor(space.likelihood.g, size, unexplained_fraction) - old_log_posterior


@inlined
def _find_improving_move(
    space: ModelSpace, model: Regression, zero_bits: UInt64Array, swaps_only: bool
) -> tuple[int, int]:
    """Return the slot to remove and the column to add to increase the posterior of `model`. Either may be NONE.

    Moves are tried in order of cost: removal, addition, swap. If `swaps_only` is True, only a swap is tried.
    `zero_bits` is an empty bitset.
    """
    if not swaps_only:
        slot, loss = _find_best_removal(space, model, zero_bits)
        if _compute_move_gain(space, model, slot, NONE, -loss) > _MIN_LOG_POSTERIOR_GAIN:
            return slot, NONE
        column, r_squared_gain = _find_best_addition(space, model, zero_bits)
        if _compute_move_gain(space, model, NONE, column, r_squared_gain) > _MIN_LOG_POSTERIOR_GAIN:
            return NONE, column
    slot, column, r_squared_gain = _find_best_swap(space, model)
    if _compute_move_gain(space, model, slot, column, r_squared_gain) > _MIN_LOG_POSTERIOR_GAIN:
        return slot, column
    return NONE, NONE


@kernel
def hill_climb(
    space: ModelSpace, model: Regression, zero_bits: UInt64Array, swaps_only: bool, modes: LocalModes
) -> None:
    """Update each model in `modes` in place, until no removal, addition or swap increases its posterior in `space`.

    If `swaps_only` is True, only swaps are tried. `model` is a scratch buffer, and `zero_bits` is an empty bitset.
    """
    for row in range(len(modes.words)):
        _initialize_model(space, model, modes.words[row])
        log_posterior = _compute_log_posterior(space, model)
        for _ in range(_MAX_MOVES):
            slot, column = _find_improving_move(space, model, zero_bits, swaps_only)
            if slot != NONE:
                remove_member(space.likelihood.data, model, slot)
            if column != NONE:
                add_column(space.likelihood.data, model, column, np.bool_(True))
            previous_log_posterior = log_posterior
            log_posterior = _compute_log_posterior(space, model)
            if log_posterior <= previous_log_posterior:
                break
        copy_values(model.inclusion_bits, modes.words[row], len(zero_bits))
        modes.log_posteriors[row] = log_posterior
