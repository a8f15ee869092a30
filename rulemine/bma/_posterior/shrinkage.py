"""The posterior of g, and of the shrinkage factor g / (1 + g)."""

import math
from collections.abc import Iterator

import numpy as np

from rulemine._utils.types import FloatArray, IntArray
from rulemine.bma._kernels.evidence import (
    BIC,
    EMPIRICAL,
    FIXED,
    HYPER,
    GPrior,
    compute_fixed_g,
    compute_log_g_densities,
)
from rulemine.bma._sampling.model_space import FitStatistics

# In the null model, g follows its prior, whose median under hyper-uip is 2^N, so the grid of ln g is truncated.
_MIN_LOG_G, _MAX_LOG_G = -25.0, 80.0
_BINS_PER_UNIT = 32
_INVERSE_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


def compute_g_quantiles(g_prior: GPrior, fits: FitStatistics, levels: FloatArray) -> FloatArray:
    """Return the posterior quantiles of g at `levels`, averaged over the models of `fits`."""
    if (g_values := _compute_fixed_g_values(g_prior, fits)) is not None:
        return np.quantile(g_values, levels, weights=fits.probabilities, method="inverted_cdf")
    log_g = _make_log_g_grid(g_prior, fits)
    cdf = sum(fits.probabilities[models].sum() * group_cdf for models, group_cdf in _iterate_cdfs(g_prior, fits, log_g))
    return np.exp(np.interp(levels, cdf, log_g))


def discretize_shrinkage(
    g_prior: GPrior, fits: FitStatistics, node_count: int
) -> tuple[IntArray, FloatArray, FloatArray]:
    """Discretize the shrinkage factor's posterior under `g_prior`. Return each node's model index, value and weight.

    A model in `fits` with probability p is assigned ceil(p × `node_count`) nodes, at evenly spaced quantile levels.
    The levels of single-node models follow a low-discrepancy sequence, so that together they cover (0, 1).
    """
    if (g_values := _compute_fixed_g_values(g_prior, fits)) is not None:
        return np.arange(len(g_values)), g_values / (1 + g_values), fits.probabilities
    log_g = _make_log_g_grid(g_prior, fits)
    counts = np.ceil(fits.probabilities * node_count).astype(np.int64)
    model_order: list[int] = []
    log_g_nodes = []
    for models, cdf in _iterate_cdfs(g_prior, fits, log_g):
        for model in models.tolist():
            offset = 0.5 if counts[model] > 1 else (0.5 + len(model_order) * _INVERSE_GOLDEN_RATIO) % 1
            log_g_nodes.append(np.interp((np.arange(counts[model]) + offset) / counts[model], cdf, log_g))
            model_order.append(model)
    model_indices = np.repeat(model_order, counts[model_order])
    return model_indices, 1 / (1 + np.exp(-np.concatenate(log_g_nodes))), (fits.probabilities / counts)[model_indices]


def _compute_fixed_g_values(g_prior: GPrior, fits: FitStatistics) -> FloatArray | None:
    """Return the g of each model in `fits`, or None if `g_prior` is a hyperprior."""
    if g_prior.kind not in (FIXED, EMPIRICAL):
        return np.full(len(fits.column_counts), math.exp(_MAX_LOG_G)) if g_prior.kind == BIC else None
    g_values = np.empty(len(fits.column_counts))
    compute_fixed_g(g_prior, fits.column_counts, fits.unexplained_fractions, g_values)
    return g_values


def _make_log_g_grid(g_prior: GPrior, fits: FitStatistics) -> FloatArray:
    tail_exponent = g_prior.value if g_prior.kind == HYPER else 3
    return np.arange(_MIN_LOG_G, _MAX_LOG_G, min(0.02, 0.15 / math.sqrt(fits.column_counts.max() + tail_exponent)))


def _iterate_cdfs(g_prior: GPrior, fits: FitStatistics, log_g: FloatArray) -> Iterator[tuple[IntArray, FloatArray]]:
    """Yield the indices of each group of `fits` with equal size and similar R², and the group's CDF of ln g.

    The CDF is the posterior under `g_prior`, evaluated at `log_g`.
    """
    unexplained = fits.unexplained_fractions
    fit_scores = np.log1p(g_prior.row_count * np.maximum(1 - unexplained, 0) / unexplained)
    group_keys = np.column_stack([fits.column_counts, np.rint(fit_scores * _BINS_PER_UNIT)])
    groups = np.unique(group_keys, axis=0, return_inverse=True)[1].ravel()
    for models in np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1]):
        size = int(fits.column_counts[models[0]])
        if size == 0 and g_prior.kind == HYPER:
            yield models, -np.expm1(-(g_prior.value - 2) / 2 * np.log1p(np.exp(log_g)))
            continue
        odds = np.expm1([np.average(fit_scores[models], weights=fits.probabilities[models])]) / g_prior.row_count
        log_densities = np.empty((1, len(log_g)))
        compute_log_g_densities(g_prior, size, odds, log_g, log_densities)
        density = np.exp(log_densities[0] - log_densities.max())
        yield models, (np.cumsum(density) - density / 2) / density.sum()
