"""Reference model averaging, which fits every model separately and integrates over g with SciPy."""

from fractions import Fraction
from math import exp, lgamma, log, log1p

import numpy as np
from scipy import integrate

from tests.oracles.itemsets import iterate_subsets


def integrate_hyper_g(n, k, unexplained_fraction, a):
    """Return ln BF, E[w] and E[w²] under the hyper-g prior, for w = 1 / (1 + g), `n` rows and `k` regressors."""

    def compute_log_density(t):
        return (
            t + (n - 1 - k - a) / 2 * np.logaddexp(0, t) - (n - 1) / 2 * np.logaddexp(0, t + log(unexplained_fraction))
        )

    grid = np.linspace(-40, 140, 721)
    mode = grid[compute_log_density(grid).argmax()]

    def compute_moment(power):
        def evaluate_integrand(t):
            return exp(compute_log_density(t) - compute_log_density(mode) - power * np.logaddexp(0, t))

        return integrate.quad(
            evaluate_integrand, -60, 160, points=[0, mode - 3, mode, mode + 3], limit=300, epsabs=0, epsrel=1e-10
        )[0]

    total = compute_moment(0)
    return compute_log_density(mode) + log(total * (a - 2) / 2), compute_moment(1) / total, compute_moment(2) / total


def average_models(x, y, g=None, a=None, log_prior=None):
    """Return (pip, mean, sd, {model: probability}). The default prior is beta-binomial, with mean size K / 2."""
    (n, size), x, y = x.shape, x - x.mean(axis=0), y - y.mean()
    log_prior = log_prior or (lambda model: lgamma(1 + len(model)) + lgamma(1 + size - len(model)))
    scales, fits = np.linalg.norm(x, axis=0), {}
    for model in iterate_subsets(range(size), 0, n - 3):
        columns, k, mean, variance, log_factor = sorted(model), len(model), np.zeros(size), np.zeros(size), 0
        if k:
            z = x[:, columns] / scales[columns]
            if np.linalg.matrix_rank(z, 1e-8) < k:
                continue
            pseudoinverse = np.linalg.pinv(z)
            slopes = pseudoinverse @ y
            unexplained_fraction = ((y - z @ slopes) ** 2).sum() / (y @ y)
            fixed_g_moments = (
                (n - 1 - k) / 2 * log1p(g) - (n - 1) / 2 * log1p(g * unexplained_fraction),
                1 / (1 + g),
                1 / (1 + g) ** 2,
            )
            log_factor, w, w2 = integrate_hyper_g(n, k, unexplained_fraction, a) if a else fixed_g_moments
            mean[columns] = (1 - w) * slopes
            covariance_scale = y @ y / (n - 3) * (w - w2 + unexplained_fraction * (1 - 2 * w + w2))
            variance[columns] = covariance_scale * (pseudoinverse**2).sum(axis=1) + (w2 - w * w) * slopes**2
        fits[model] = log_factor + log_prior(model), mean, variance
    log_posteriors, means, variances = map(np.array, zip(*fits.values(), strict=True))
    weights = np.exp(log_posteriors - log_posteriors.max())
    weights /= weights.sum()
    mean = weights @ means
    pip = weights @ np.array([[column in model for column in range(size)] for model in fits])
    sd = np.sqrt(np.maximum(weights @ (variances + (means - mean) ** 2), 0))
    return pip, mean / scales, sd / scales, dict(zip(fits, weights, strict=True))


def average_models_with_controls(controls, x, y, g):
    """Return (pip, mean, sd) under the uniform prior, controls first, from each model's normal-gamma posterior."""
    flat_prior_columns = np.column_stack([np.ones(len(y)), controls])
    residuals = x - flat_prior_columns @ np.linalg.lstsq(flat_prior_columns, x)[0]
    degrees_of_freedom, width = len(y) - flat_prior_columns.shape[1], flat_prior_columns.shape[1] + x.shape[1]
    log_posteriors, means, variances, inclusion_masks = [], [], [], []
    for model in map(sorted, iterate_subsets(range(x.shape[1]), 0, x.shape[1])):
        z = np.column_stack([flat_prior_columns, x[:, model]])
        prior = residuals[:, model].T @ residuals[:, model] / g
        precision = z.T @ z + np.pad(prior, (flat_prior_columns.shape[1], 0))
        mean = np.linalg.solve(precision, z.T @ y)
        residual_sum_of_squares = y @ y - mean @ z.T @ y
        log_posteriors.append(
            (
                np.linalg.slogdet(prior)[1]
                - np.linalg.slogdet(precision)[1]
                - degrees_of_freedom * log(residual_sum_of_squares)
            )
            / 2
        )
        embedding = np.eye(width)[
            [*range(flat_prior_columns.shape[1]), *(flat_prior_columns.shape[1] + column for column in model)]
        ]
        means.append(mean @ embedding)
        variances.append(
            np.diag(np.linalg.inv(precision)) * residual_sum_of_squares / (degrees_of_freedom - 2) @ embedding
        )
        inclusion_masks.append(embedding.sum(axis=0))
    weights = np.exp(log_posteriors - np.max(log_posteriors))
    weights /= weights.sum()
    mean = weights @ means
    return (weights @ inclusion_masks)[1:], mean[1:], np.sqrt(weights @ (variances + (np.array(means) - mean) ** 2))[1:]


def compute_exact_fit(x, y):
    """Return (1 − R², slopes) of the regression of `y` on `x`, computed in rational arithmetic."""
    z = np.array([[Fraction(value) for value in row] for row in np.column_stack([x, y]).tolist()])
    z = z - z.sum(axis=0) / len(z)
    products = z.T @ z
    total = products[-1, -1]
    for index in range(len(products) - 1):
        row = products[index] / products[index, index]
        products = products - np.outer(products[:, index], row)
        products[index] = row
    return float(products[-1, -1] / total), products[:-1, -1].astype(float)


def compute_median_g(x, y, models, a):
    """Return the posterior median of g under the hyper-g prior. `models` maps each model to its probability."""
    n = len(y)
    t = np.linspace(-30, 60, 18001)
    cdf = models[frozenset()] * (1 - (1 + np.exp(t)) ** (1 - a / 2))
    for model, probability in models.items():
        if model:
            unexplained_fraction = compute_exact_fit(x[:, sorted(model)], y)[0]
            log_density = (
                t
                + (n - 1 - len(model) - a) / 2 * np.logaddexp(0, t)
                - (n - 1) / 2 * np.logaddexp(0, t + log(unexplained_fraction))
            )
            unnormalized_cdf = integrate.cumulative_trapezoid(np.exp(log_density - log_density.max()), initial=0)
            cdf = cdf + probability * unnormalized_cdf / unnormalized_cdf[-1]
    return exp(np.interp(0.5, cdf, t))
