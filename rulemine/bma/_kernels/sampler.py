"""The two algorithms that traverse a model space: Markov chain Monte Carlo model composition (MC³), and enumeration.

The Metropolis–Hastings chain adds, drops and swaps terms, and jumps between modes. A jump flips a fixed set of terms.
It is its own inverse, so its acceptance probability depends only on the ratio of the posteriors.

Enumeration visits every linear model depth first. Each model is its parent plus one term, so rounding errors do not
accumulate.
"""

import math
from typing import NamedTuple

import numpy as np

from rulemine._jit.compiler import helper, inlined, kernel, make_record_dtype
from rulemine._jit.intrinsics import ONE, copy_values, count_trailing_zeros
from rulemine._utils.types import FloatArray, Int32Array, Int64Array, RecordArray, UInt64Array
from rulemine.bma._kernels.linear import (
    MEAN,
    MOMENT_COUNT,
    LinearLikelihood,
    accumulate_slope_moments,
    compute_log_evidence,
)
from rulemine.bma._kernels.model_space import (
    MAX_COST_PER_CALL,
    LikelihoodBuffers,
    ModelSpace,
    accept_proposal,
    add_draws,
    compute_log_prior,
    evaluate_proposal,
)
from rulemine.bma._kernels.regression import (
    NONE,
    Regression,
    add_column,
    clear_last_slot,
    flip_bit,
    flip_bit_pair,
    is_bit_set,
)

# A uniform variate proposes an addition below `_ADD_THRESHOLD`, a removal below `_DROP_THRESHOLD`, and else a swap.
_ADD_THRESHOLD, _DROP_THRESHOLD = 0.42, 0.84

CHAIN = make_record_dtype(
    [
        ("log_posterior", np.float64),
        ("included_count", np.int64),  # the number of free terms in the current model
        ("run_length", np.int64),  # the number of consecutive draws of the current model
        ("steps_since_draw", np.int64),
        ("run_count", np.int64),  # the number of entries in the `DrawBuffers`
    ]
)


class Chain(NamedTuple):
    inclusion_bits: UInt64Array  # the terms of the current model
    proposed_bits: UInt64Array  # the terms of the proposed model
    term_order: Int64Array  # the free terms, partitioned so that those of the current model come first
    term_positions: Int64Array  # the index of each free term in `term_order`
    state: RecordArray  # one CHAIN


class ModeJumps(NamedTuple):
    masks: UInt64Array  # one bitset per jump
    schedule: Int64Array  # row indices of `masks`, each repeated in proportion to its proposal probability
    probability: float  # the probability that a step proposes a jump
    attempt_counts: Int64Array  # per jump
    acceptance_counts: Int64Array


class DrawBuffers(NamedTuple):
    """The run-length encoded draws. During burn-in, the arrays are empty."""

    words: UInt64Array
    run_lengths: Int32Array
    log_posteriors: FloatArray
    moments: FloatArray
    thin: int  # steps per draw


class Ancestors(NamedTuple):
    """The state that `_push_term` overwrites, by model size. A parent's `root` remains a submatrix of its child's."""

    slopes: FloatArray
    variances: FloatArray
    fits: RecordArray


@helper
def _flush_run(space: ModelSpace, buffers: LikelihoodBuffers, chain: Chain, draws: DrawBuffers) -> None:
    state = chain.state[0]
    if state.run_length and len(draws.run_lengths):
        for word in range(len(chain.inclusion_bits)):
            draws.words[state.run_count, word] = chain.inclusion_bits[word]
        draws.run_lengths[state.run_count] = state.run_length
        draws.log_posteriors[state.run_count] = state.log_posterior
        add_draws(space.likelihood, buffers, float(state.run_length), draws.moments)
        state.run_count += 1
    state.run_length = 0


@inlined
def _apply_proposal(chain: Chain) -> None:
    """Copy `chain.proposed_bits` to `chain.inclusion_bits`, and repartition `chain.term_order` by swaps."""
    state = chain.state[0]
    for word in range(len(chain.inclusion_bits)):
        changed_bits = chain.inclusion_bits[word] ^ chain.proposed_bits[word]
        while changed_bits:
            term = word * 64 + count_trailing_zeros(changed_bits)
            is_removed = int(is_bit_set(chain.inclusion_bits, term))
            boundary = state.included_count - is_removed
            boundary_term = chain.term_order[boundary]
            chain.term_order[chain.term_positions[term]] = boundary_term
            chain.term_positions[boundary_term] = chain.term_positions[term]
            chain.term_order[boundary] = term
            chain.term_positions[term] = boundary
            state.included_count += 1 - 2 * is_removed
            changed_bits &= changed_bits - ONE
        chain.inclusion_bits[word] = chain.proposed_bits[word]


@inlined
def _propose_move(chain: Chain, move_variate: float, term_variate: float) -> tuple[int, int, float]:
    """Return the term to remove from `chain`, the term to add, and the Hastings ratio.

    `move_variate` selects the move type and the term to remove, and `term_variate` selects the term to add. The
    Hastings ratio is the reverse proposal probability divided by the forward proposal probability.
    """
    included_count = chain.state[0].included_count
    excluded_count = len(chain.term_order) - included_count
    should_add = move_variate < _ADD_THRESHOLD or move_variate >= _DROP_THRESHOLD
    should_remove = move_variate >= _ADD_THRESHOLD
    if (should_add and excluded_count == 0) or (should_remove and included_count == 0):
        return NONE, NONE, 0.0
    removed_term = added_term = NONE
    if should_add:
        added_term = chain.term_order[included_count + int(term_variate * excluded_count)]
    if should_remove:
        # Given the move type, `move_variate` is still uniform on its interval, so it also selects the term to remove.
        removal_variate = (
            (move_variate - _DROP_THRESHOLD) / (1 - _DROP_THRESHOLD)
            if should_add
            else (move_variate - _ADD_THRESHOLD) / (_DROP_THRESHOLD - _ADD_THRESHOLD)
        )
        removed_term = chain.term_order[min(int(removal_variate * included_count), included_count - 1)]
    if should_add and should_remove:
        return removed_term, added_term, 1.0
    hastings_ratio = excluded_count / (included_count + 1) if should_add else included_count / (excluded_count + 1)
    return removed_term, added_term, hastings_ratio


@inlined
def _run_metropolis_step(
    space: ModelSpace,
    buffers: LikelihoodBuffers,
    chain: Chain,
    jumps: ModeJumps,
    uniforms: FloatArray,
    draws: DrawBuffers,
) -> None:
    state = chain.state[0]
    move_variate = (uniforms[0] - jumps.probability) / (1 - jumps.probability)  # negative for a jump
    jump = removed_term = added_term = np.int64(NONE)
    hastings_ratio = 1.0
    if move_variate < 0:
        jump = jumps.schedule[int(uniforms[1] * len(jumps.schedule))]
        jumps.attempt_counts[jump] += 1
    else:
        removed_term, added_term, hastings_ratio = _propose_move(chain, move_variate, uniforms[1])
    for word in range(len(chain.inclusion_bits)):
        chain.proposed_bits[word] = chain.inclusion_bits[word] ^ (
            jumps.masks[jump, word] if move_variate < 0 else np.uint64(0)
        )
    flip_bit_pair(chain.proposed_bits, removed_term, added_term)
    log_prior = compute_log_prior(space.prior, chain.proposed_bits)
    if hastings_ratio == 0 or log_prior == -math.inf:
        return
    threshold = state.log_posterior - log_prior + math.log(uniforms[2] / hastings_ratio)
    log_evidence = evaluate_proposal(
        space.likelihood, buffers, chain.proposed_bits, removed_term, added_term, threshold
    )
    if log_evidence > threshold:
        if move_variate < 0:
            jumps.acceptance_counts[jump] += 1
        _flush_run(space, buffers, chain, draws)
        accept_proposal(space.likelihood, buffers)
        _apply_proposal(chain)
        state.log_posterior = log_prior + log_evidence


@kernel
def advance_chain(
    space: ModelSpace,
    buffers: LikelihoodBuffers,
    chain: Chain,
    jumps: ModeJumps,
    uniforms: FloatArray,
    draws: DrawBuffers,
) -> int:
    """Advance `chain` in `space` by one Metropolis–Hastings step per row of `uniforms`, and write to `draws`.

    Each row contains three uniform variates, and a step may propose one of `jumps`. Return the number of steps. The
    call returns early once its cost exceeds `MAX_COST_PER_CALL`.
    """
    state = chain.state[0]
    proposal = buffers.proposal[0]
    cost_limit = proposal.cost + proposal.fitting_cost + MAX_COST_PER_CALL
    for step in range(len(uniforms)):
        if proposal.cost + proposal.fitting_cost > cost_limit:
            return step
        _run_metropolis_step(space, buffers, chain, jumps, uniforms[step], draws)
        state.steps_since_draw += 1
        if state.steps_since_draw >= draws.thin:
            state.steps_since_draw = 0
            state.run_length += 1
    _flush_run(space, buffers, chain, draws)
    return len(uniforms)


@inlined
def _save_ancestor(model: Regression, ancestors: Ancestors) -> None:
    size = model.fit[0].member_count
    copy_values(model.slopes, ancestors.slopes[size], size)
    copy_values(model.variances, ancestors.variances[size], size)
    ancestors.fits[size] = model.fit[0]


@inlined
def _push_term(likelihood: LinearLikelihood, model: Regression, term: int) -> bool:
    """Add the columns of `term` to `model`. Return False at the first column that is collinear or exceeds capacity."""
    terms = likelihood.terms
    for column in terms.columns[terms.offsets[term] : terms.offsets[term + 1]]:
        if model.fit[0].member_count == len(model.members) or not add_column(
            likelihood.data, model, column, np.bool_(True)
        ):
            return False
    return True


@inlined
def _pop_term(likelihood: LinearLikelihood, model: Regression, term: int, ancestors: Ancestors) -> None:
    """Restore `model` from `ancestors` to undo the last `_push_term`, which may have added only part of `term`."""
    terms = likelihood.terms
    for column in terms.columns[terms.offsets[term] : terms.offsets[term + 1]]:
        if is_bit_set(model.inclusion_bits, column):
            flip_bit(model.inclusion_bits, column)
            clear_last_slot(model)
    size = model.fit[0].member_count
    copy_values(ancestors.slopes[size], model.slopes, size)
    copy_values(ancestors.variances[size], model.variances, size)
    model.fit[0] = ancestors.fits[size]


@inlined
def _rescale_weights(moments: FloatArray, factor: float) -> None:
    for column in range(len(moments)):
        for entry in range(MOMENT_COUNT):
            if entry != MEAN:
                moments[column, entry] *= factor


@kernel
def visit_models(
    space: ModelSpace,
    model: Regression,
    term_bits: UInt64Array,
    ancestors: Ancestors,
    out: FloatArray,
    moments: FloatArray,
) -> float:
    """Enumerate the unions of `model`, whose terms are `term_bits`, with each subset of the first free terms.

    `out` receives the log posteriors, indexed by the subset's bit mask, so log2(len(out)) free terms vary. Return the
    maximum log posterior, to which the weights in `moments` are relative.
    """
    likelihood = space.likelihood
    subset_mask = 0
    next_index = 0  # of the next term to add, in `space.prior.free`
    max_log_posterior = -math.inf
    while True:
        out[subset_mask] = compute_log_evidence(likelihood, model) + compute_log_prior(space.prior, term_bits)
        if out[subset_mask] > max_log_posterior:
            _rescale_weights(moments, math.exp(max_log_posterior - out[subset_mask]))
            max_log_posterior = out[subset_mask]
        if out[subset_mask] > -math.inf:
            accumulate_slope_moments(likelihood.g, model, math.exp(out[subset_mask] - max_log_posterior), moments)
        _save_ancestor(model, ancestors)
        while True:
            if 1 << next_index < len(out):
                next_index += 1
                term = space.prior.free[next_index - 1]
                if _push_term(likelihood, model, term):
                    subset_mask |= 1 << (next_index - 1)
                    flip_bit(term_bits, term)
                    break
            elif subset_mask == 0:
                return max_log_posterior
            else:
                next_index = np.int64(math.frexp(float(subset_mask))[1])  # the index after the last added term
                term = space.prior.free[next_index - 1]
                subset_mask ^= 1 << (next_index - 1)
                flip_bit(term_bits, term)
            _pop_term(likelihood, model, term, ancestors)
