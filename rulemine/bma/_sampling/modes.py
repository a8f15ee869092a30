"""Finds the separated modes of the posterior, and the jump proposals between them.

Single-term moves cannot reach a mode whose regressors are significant only jointly, nor move from one block of
regressors to a competing block. Backward elimination from a large model finds the first kind of mode, and a search that
excludes one member of a mode finds the second. Both kinds require nearly collinear regressors, so the search also
detects collinear groups, which provide starting models and jumps when the full model is infeasible.

The search requires a linear model space with one column per term. Any other space is searched through a surrogate of
that form. The chains have the exact posterior as their stationary distribution in both cases.
"""

import math
from typing import NamedTuple

import numpy as np

from rulemine._core.rows import PackedRows
from rulemine._utils.parallel import check_cancelled, map_tasks, split_range
from rulemine._utils.types import Array, FloatArray, IntArray, UInt64Array
from rulemine.bma._design.design import make_single_column_terms
from rulemine.bma._kernels.evidence import BIC, FIXED, GPrior
from rulemine.bma._kernels.linear import LinearLikelihood
from rulemine.bma._kernels.model_space import ModelSpace
from rulemine.bma._kernels.modes import LocalModes, StartingModels, hill_climb, search_stepwise
from rulemine.bma._sampling.model_space import (
    allocate_regression,
    compute_log_posteriors,
    compute_model_sizes,
    count_columns,
    count_terms,
    decode_model,
    encode_model,
)
from rulemine.bma._sampling.priors import make_beta_binomial_prior, make_binomial_prior, make_heredity

_MAX_LOG_POSTERIOR_GAP = 20.0  # the maximum difference between the log posteriors of the best and any kept mode
_MAX_MODES = 48
_MODES_PER_START = 3
_MAX_START_SIZE = 200
_FORWARD_STEPS = 8  # regressors that forward selection adds before each elimination
_RANDOM_STARTS = 24
_MAX_SATURATED_TERMS = 32  # with more free terms, there are too many models of the maximum size to search
_SATURATED_STARTS = 20_000
_MAX_VISITED_STARTS = 256
_MAX_ROUNDS = 4
_MODES_PER_ROUND = 2
_MAX_EXCLUDED_TERMS = 40
_MAX_TARGETS = 100
_GROUP_STARTS = 4
_MAX_GROUP_SIZE = 14
_MIN_GROUP_EVIDENCE = 0.7  # a group's log posterior per row; about an R² of 0.75
_MIN_PROXY_CORRELATION = 0.7  # two regressors with at least this absolute correlation are potential substitutes
_STARTS_PER_TASK = 16


class Modes(NamedTuple):
    words: UInt64Array  # one row of inclusion bits per local mode, the most probable first
    jump_masks: UInt64Array  # one row per jump: the inclusion bits that it inverts


def find_modes(
    space: ModelSpace, generator: np.random.Generator, search_factor: int = 1, visited_models: UInt64Array | None = None
) -> Modes:
    """Return the local modes of the posterior over `space`, and the jumps between those modes.

    `generator` draws the starting models, and `search_factor` multiplies the number of searches. `visited_models`
    contains models that earlier chains visited.
    """
    if not _needs_surrogate_space(space):
        return _find_linear_modes(space, generator, search_factor, visited_models)
    terms = space.likelihood.terms
    column_terms = np.full(count_columns(space), -1)
    column_terms[terms.columns] = np.arange(count_terms(space)).repeat(np.diff(terms.offsets))
    surrogate_modes = _find_linear_modes(_build_surrogate_space(space, column_terms), generator, search_factor)
    words = _add_parent_terms(space, _map_columns_to_terms(space, column_terms, surrogate_modes.words))
    words = _drop_duplicate_rows(np.vstack([words, encode_model(space, space.prior.forced)]))
    log_posteriors, _ = compute_log_posteriors(space, words)
    words = words[np.argsort(-log_posteriors, kind="stable")[: np.count_nonzero(log_posteriors > -np.inf)]]
    surrogate_masks = _map_columns_to_terms(space, column_terms, surrogate_modes.jump_masks)
    masks = np.concatenate([_build_mode_jumps(words), surrogate_masks, _build_heredity_jumps(space)])
    masks = _drop_duplicate_rows(masks & encode_model(space, space.prior.free))
    return Modes(words, masks[masks.any(axis=1)])


def _find_linear_modes(
    space: ModelSpace, generator: np.random.Generator, search_factor: int, visited_models: UInt64Array | None = None
) -> Modes:
    """Implement `find_modes`, with the same parameters, for a linear `space` with one column per term."""
    null_model = encode_model(space, space.prior.forced)[None]
    if len(space.prior.log_priors_by_size) == 1:
        return Modes(null_model, null_model[:0])
    groups = _find_collinear_groups(space, generator)
    large_models = _draw_large_models(space, _RANDOM_STARTS * search_factor, generator)
    candidates = np.concatenate([null_model, _find_saturated_modes(space, search_factor, generator)])
    if visited_models is not None:
        candidates = np.concatenate([candidates, generator.permutation(visited_models)[:_MAX_VISITED_STARTS]])
    modes = _search_modes(space, _make_starting_models(np.concatenate([null_model, large_models])), candidates)
    searched: set[bytes] = set()
    for _ in range(_MAX_ROUNDS):
        pending = [mode for mode in modes.words[: _MODES_PER_ROUND * search_factor] if mode.tobytes() not in searched]
        if not pending:
            break
        searched.update(mode.tobytes() for mode in pending)
        starts = [_make_neighbouring_starting_models(space, mode, groups, generator) for mode in pending]
        modes = _search_modes(space, _concatenate_starting_models(starts), modes.words)
    # A chain that starts near the null model can remain there if the best mode's terms are only jointly significant.
    null_jump = modes.words[:1] ^ null_model
    null_jump = null_jump[compute_model_sizes(null_jump) <= _MAX_GROUP_SIZE]
    masks = np.concatenate([_build_mode_jumps(modes.words), null_jump, groups, _find_proxy_pairs(space)])
    return Modes(modes.words, _drop_duplicate_rows(masks[masks.any(axis=1)]))


def _drop_duplicate_rows(words: UInt64Array) -> UInt64Array:
    return np.unique(words, axis=0)


def _select_best_modes(words: UInt64Array, log_posteriors: FloatArray) -> LocalModes:
    words, first_indices = np.unique(words, axis=0, return_index=True)
    log_posteriors = log_posteriors[first_indices]
    order = np.argsort(-log_posteriors, kind="stable")[:_MAX_MODES]
    order = order[log_posteriors[order] >= log_posteriors[order[0]] - _MAX_LOG_POSTERIOR_GAP]
    return LocalModes(words[order], log_posteriors[order])


def _draw_models(space: ModelSpace, sizes: Array, generator: np.random.Generator) -> UInt64Array:
    """Draw one model of `space` with `generator` for each entry of `sizes`, which is its number of free terms."""
    free = space.prior.free
    is_included = np.zeros((len(sizes), count_terms(space)), bool)
    is_included[:, free] = generator.random((len(sizes), len(free))).argsort(axis=1) < sizes[:, None]
    is_included[:, space.prior.forced] = True
    return PackedRows.from_booleans(is_included).words


def _draw_large_models(space: ModelSpace, count: int, generator: np.random.Generator) -> UInt64Array:
    """Draw `count` large models of `space` that leave some residual degrees of freedom for backward elimination.

    The first model has the maximum feasible size, up to `_MAX_START_SIZE`, so it is the full model where possible.
    """
    max_size = min(len(space.prior.log_priors_by_size) - 1, _MAX_START_SIZE)
    sizes = np.ceil(max_size * generator.uniform(0.6, 0.95, count))
    sizes[:1] = max_size
    return _draw_models(space, sizes, generator)


def _make_starting_models(
    words: UInt64Array, *, excluded: UInt64Array | None = None, required: UInt64Array | None = None
) -> StartingModels:
    """Return starting models from the term bitsets `words`.

    Their searches never add a term in `excluded` or remove a term in `required`.
    """
    no_terms = np.zeros_like(words)
    excluded = no_terms if excluded is None else excluded
    return StartingModels(words & ~excluded, excluded, no_terms if required is None else required)


def _concatenate_starting_models(starts: list[StartingModels]) -> StartingModels:
    return StartingModels(*map(np.concatenate, zip(*starts, strict=True)))


def _make_neighbouring_starting_models(
    space: ModelSpace, mode: UInt64Array, groups: UInt64Array, generator: np.random.Generator
) -> StartingModels:
    """Return the starting models of the searches in `space` for alternative modes to `mode`.

    A search either excludes one term of `mode` and starts from `mode` or from a large model, or requires or inverts
    one of `groups`. The last search starts from `mode` without constraints.
    """
    terms = np.setdiff1d(decode_model(space, mode), space.prior.forced)
    terms = generator.permutation(terms)[:_MAX_EXCLUDED_TERMS]
    excluded = np.array([encode_model(space, term) for term in terms], np.uint64).reshape(-1, len(mode))
    large_models = _draw_large_models(space, len(excluded), generator)
    if len(space.prior.free) < len(space.prior.log_priors_by_size) <= _MAX_START_SIZE:
        large_models[:] = large_models[:1]
    starts = [
        _make_starting_models(np.tile(mode, (len(excluded), 1)), excluded=excluded),
        _make_starting_models(large_models, excluded=excluded),
        _make_starting_models(groups | mode, required=groups),
        _make_starting_models(groups ^ mode),
        _make_starting_models(mode[None]),
    ]
    return _concatenate_starting_models(starts)


def _run_stepwise_search(space: ModelSpace, starts: StartingModels, modes_per_start: int) -> LocalModes:
    check_cancelled()
    capacity = len(starts.words) * modes_per_start
    output = LocalModes(np.zeros((capacity, starts.words.shape[1]), np.uint64), np.full(capacity, -np.inf))
    search_stepwise(space, allocate_regression(space), starts, _FORWARD_STEPS, np.empty_like(starts.words[0]), output)
    is_filled = output.log_posteriors > -np.inf
    return LocalModes(output.words[is_filled], output.log_posteriors[is_filled])


def _run_hill_climbing(space: ModelSpace, words: UInt64Array, *, preserve_size: bool = False) -> LocalModes:
    """Return the most probable local modes of `space` that hill climbing reaches from the term bitsets `words`.

    If `preserve_size` is True, only swap moves are tried.
    """
    words = _drop_duplicate_rows(words)
    log_posteriors = np.empty(len(words))

    def run_task(span: tuple[int, int]) -> None:
        task_models = LocalModes(words[slice(*span)], log_posteriors[slice(*span)])
        hill_climb(space, allocate_regression(space), np.zeros_like(words[0]), preserve_size, task_models)

    map_tasks(run_task, split_range(len(words), max(_STARTS_PER_TASK, len(words) // 64)))
    return _select_best_modes(words, log_posteriors)


def _search_modes(space: ModelSpace, starts: StartingModels, candidates: UInt64Array) -> LocalModes:
    """Run a stepwise search from each of `starts`, then hill climbing from its best results and from `candidates`."""

    def run_task(span: tuple[int, int]) -> LocalModes:
        task_starts = StartingModels(*(array[slice(*span)] for array in starts))
        return _run_stepwise_search(space, task_starts, _MODES_PER_START)

    results = map_tasks(run_task, split_range(len(starts.words), _STARTS_PER_TASK))
    words = np.concatenate([result.words for result in results])
    log_posteriors = np.concatenate([result.log_posteriors for result in results])
    is_competitive = log_posteriors >= log_posteriors.max() - 2 * _MAX_LOG_POSTERIOR_GAP
    return _run_hill_climbing(space, np.concatenate([candidates, words[is_competitive]]))


def _find_saturated_modes(space: ModelSpace, search_factor: int, generator: np.random.Generator) -> UInt64Array:
    """Return the local modes among the maximum-size models of `space`.

    With very few rows, overfitting can give such a model substantial probability. Such a model is reachable only by
    swap moves. `search_factor` multiplies the maximum number of starting models, which `generator` draws.
    """
    max_size = len(space.prior.log_priors_by_size) - 1
    free_count = len(space.prior.free)
    if max_size == free_count or free_count > _MAX_SATURATED_TERMS:
        return _draw_models(space, np.empty(0), generator)
    neighbourhood_count = math.comb(free_count, max_size) // (max_size * (free_count - max_size)) + 1
    sizes = np.full(min(2 * neighbourhood_count, _SATURATED_STARTS * search_factor), max_size)
    return _run_hill_climbing(space, _draw_models(space, sizes, generator), preserve_size=True).words


def _find_collinear_groups(space: ModelSpace, generator: np.random.Generator) -> UInt64Array:
    """Return groups of up to `_MAX_GROUP_SIZE` nearly linearly dependent regressors of `space`.

    `generator` draws the starting models of the searches.
    """
    free = space.prior.free
    r_squared = space.likelihood.data.correlations[np.ix_(free, free)] ** 2
    scores = -np.partition(-r_squared, min(_FORWARD_STEPS, len(free) - 1), axis=1)[:, :_FORWARD_STEPS].sum(axis=1)
    targets = free[np.argsort(-scores, kind="stable")[:_MAX_TARGETS]]
    row_count = space.likelihood.row_count
    sparse_prior = make_beta_binomial_prior(space.prior, float(len(free)))
    likelihood = space.likelihood._replace(g=GPrior(FIXED, 100.0 * row_count, row_count, np.empty((0, 0, 3))))
    null_model = encode_model(space, space.prior.forced)[None]
    # With many rows per regressor, forward selection alone detects the correlations within a group.
    large_count = _GROUP_STARTS if row_count / 4 < len(free) <= _MAX_START_SIZE else 0
    starts = [np.concatenate([null_model, _draw_large_models(space, large_count, generator)]) for _ in targets]

    def find_group(index: int) -> UInt64Array:
        """Regress `targets[index]` on the other regressors, and return its group as zero or one rows."""
        target_bits = encode_model(space, targets[index])
        data = likelihood.data._replace(target=int(targets[index]))
        target_starts = _make_starting_models(starts[index], excluded=np.tile(target_bits, (len(starts[index]), 1)))
        modes = _run_stepwise_search(ModelSpace(likelihood._replace(data=data), sparse_prior), target_starts, 1)
        best = modes.log_posteriors.argmax()
        is_collinear = modes.log_posteriors[best] > _MIN_GROUP_EVIDENCE * row_count
        return (modes.words[best : best + int(is_collinear)] | target_bits) & ~null_model

    groups = _drop_duplicate_rows(np.concatenate(map_tasks(find_group, range(len(targets)))))
    sizes = compute_model_sizes(groups)
    return groups[(sizes > 1) & (sizes <= _MAX_GROUP_SIZE)]


def _find_proxy_pairs(space: ModelSpace) -> UInt64Array:
    """Return the pairs of each free regressor of `space` with its three most correlated regressors.

    Only pairs with an absolute correlation of at least `_MIN_PROXY_CORRELATION` are returned.
    """
    free = space.prior.free
    correlations = np.abs(space.likelihood.data.correlations[np.ix_(free, free)])
    np.fill_diagonal(correlations, 0)
    pairs = []
    for index in np.flatnonzero(correlations.max(axis=1) >= _MIN_PROXY_CORRELATION):
        nearest = np.argsort(-correlations[index], kind="stable")[:3]
        proxies = nearest[correlations[index, nearest] >= _MIN_PROXY_CORRELATION]
        pairs += [encode_model(space, free[[index, proxy]]) for proxy in proxies]
    return np.array(pairs, np.uint64).reshape(-1, len(encode_model(space, free)))


def _build_mode_jumps(mode_words: UInt64Array) -> UInt64Array:
    """Return the jumps from each mode in `mode_words` to the global mode, and to the nearest more probable mode.

    The metric is the Hamming distance. With these jumps, a chain can reach a more probable mode without passing
    through models of low probability.
    """
    masks = [mode_words[1:] ^ mode_words[0]]
    for index in range(1, len(mode_words)):
        differences = mode_words[:index] ^ mode_words[index]
        masks.append(differences[[compute_model_sizes(differences).argmin()]])
    return np.concatenate(masks)


def _build_heredity_jumps(space: ModelSpace) -> UInt64Array:
    """Return the jumps that invert an interaction of `space` together with all its parents or with a single parent.

    An interaction may be significant although its parents alone are not.
    """
    heredity = space.prior.heredity
    masks = [encode_model(space, space.prior.forced)[None][:0]]
    for term, parent_bits in zip(heredity.interactions, heredity.parents, strict=True):
        single_parents = [encode_model(space, parent) for parent in decode_model(space, parent_bits)]
        masks.append(np.array([parent_bits, *single_parents]) | encode_model(space, term))
    return np.concatenate(masks)


def _needs_surrogate_space(space: ModelSpace) -> bool:
    likelihood = space.likelihood
    return not (
        isinstance(likelihood, LinearLikelihood)
        and count_columns(space) == count_terms(space)
        and np.array_equal(likelihood.terms.columns, np.arange(count_terms(space)))
        and not likelihood.data.dilution
        and not len(space.prior.heredity.parents)
    )


def _build_surrogate_space(space: ModelSpace, column_terms: IntArray) -> ModelSpace:
    """Return a linear space that approximates `space`, with one term per column and no heredity or dilution.

    `column_terms` maps each column to its term in `space`, or to −1 if the column is unused.
    """
    likelihood = space.likelihood
    row_count = likelihood.row_count
    if isinstance(likelihood, LinearLikelihood):
        g_prior = likelihood.g
    else:
        g_prior = GPrior(BIC, float(row_count), row_count, np.empty((0, 0, 3)))
    probabilities = np.isin(column_terms, space.prior.free) / 2 + np.isin(column_terms, space.prior.forced)
    binomial_prior = make_binomial_prior(probabilities, row_count, make_heredity({}, len(column_terms)))
    terms = make_single_column_terms(len(column_terms))
    surrogate = LinearLikelihood(likelihood.data._replace(dilution=0.0), terms, row_count, g_prior)
    return ModelSpace(surrogate, make_beta_binomial_prior(binomial_prior, 1.0))


def _map_columns_to_terms(space: ModelSpace, column_terms: IntArray, column_words: UInt64Array) -> UInt64Array:
    """Convert `column_words`, with one bit per column, to bitsets of their `column_terms` in `space`."""
    rows, columns = np.nonzero(PackedRows(column_words, len(column_terms)).to_booleans())
    is_included = np.zeros((len(column_words), count_terms(space)), bool)
    is_included[rows, column_terms[columns]] = True
    return PackedRows.from_booleans(is_included).words


def _add_parent_terms(space: ModelSpace, words: UInt64Array) -> UInt64Array:
    """Return a copy of the term bitsets `words` that includes all parents in `space` of their interactions."""
    heredity = space.prior.heredity
    words = words.copy()
    for term, parent_bits in zip(heredity.interactions, heredity.parents, strict=True):
        words[(words & encode_model(space, term)).any(axis=1)] |= parent_bits
    return words
