"""Posterior summaries: quantiles of location-scale mixtures, and joint inclusion weights of pairs of terms."""

import math

from rulemine._jit.compiler import helper, kernel
from rulemine._jit.intrinsics import ONE, count_trailing_zeros
from rulemine._utils.types import FloatArray, IntArray, UInt64Array

TABLE_RANGE = 4.0  # the components' standard CDF is tabulated on a uniform grid of z / (1 + |z| / TABLE_RANGE)
_MAX_ITERATIONS = 200
_TOLERANCE = 1e-9


@helper
def _evaluate_mixture_cdf(
    means: FloatArray, scales: FloatArray, weights: FloatArray, cdf_table: FloatArray, x: float
) -> tuple[float, float]:
    """Return the CDF and the density at `x` of the mixture whose components have `means`, `scales` and `weights`.

    `cdf_table` tabulates the standard CDF of the components.
    """
    nodes_per_unit = (len(cdf_table) - 1) / (2 * TABLE_RANGE)
    cdf = density = 0.0
    for component in range(len(means)):
        inverse_scale = 1 / scales[component]
        z = (x - means[component]) * inverse_scale
        compression = 1 / (1 + abs(z) / TABLE_RANGE)
        position = (z * compression + TABLE_RANGE) * nodes_per_unit
        node = max(min(int(position), len(cdf_table) - 2), 0)
        increment = cdf_table[node + 1] - cdf_table[node]
        cdf += weights[component] * (cdf_table[node] + increment * (position - node))
        density += weights[component] * increment * compression * compression * inverse_scale
    return cdf, density * nodes_per_unit


@kernel
def find_quantiles(
    means: FloatArray,
    scales: FloatArray,
    weights: FloatArray,
    cdf_table: FloatArray,
    probabilities: FloatArray,
    out: FloatArray,
) -> None:
    """Write to `out` the quantiles at `probabilities` of the mixture in each row of `means` and `scales`.

    The solver is Newton's method with bisection. All components belong to the symmetric location-scale family of
    `cdf_table`. `weights` must sum to 1.
    """
    for row in range(len(means)):
        mean = variance = 0.0
        for component in range(len(weights)):
            mean += weights[component] * means[row, component]
        for component in range(len(weights)):
            variance += weights[component] * ((means[row, component] - mean) ** 2 + scales[row, component] ** 2)
        scale = math.sqrt(variance)
        for index in range(len(probabilities)):
            low = -math.inf
            high = math.inf
            x = mean + scale * 0.55 * math.log(probabilities[index] / (1 - probabilities[index]))
            for _ in range(_MAX_ITERATIONS):
                cdf, density = _evaluate_mixture_cdf(means[row], scales[row], weights, cdf_table, x)
                if not abs(cdf - probabilities[index]) > _TOLERANCE:
                    break
                low, high = (x, high) if cdf < probabilities[index] else (low, x)
                max_step = scale + abs(x - mean)
                x += max(min((probabilities[index] - cdf) / density, max_step), -max_step)
                if not low < x < high:
                    x = (low + high) / 2
            out[row, index] = x


@kernel
def accumulate_pair_weights(
    words: UInt64Array, weights: FloatArray, flip_mask: UInt64Array, indices: IntArray, out: FloatArray
) -> None:
    """Add each model's weight to `out[i, j]`, for all pairs i ≥ j of its indices.

    The bits in `flip_mask` are inverted first. A model then has the index 0, and the index 1 + b for each set bit b.
    `indices` is a scratch buffer whose first element must be 0.
    """
    for row in range(len(words)):
        count = 1
        for column in range(words.shape[1]):
            word = words[row, column] ^ flip_mask[column]
            while word:
                indices[count] = 1 + column * 64 + count_trailing_zeros(word)
                count += 1
                word &= word - ONE
        for first in range(count):
            out_row = out[indices[first]]
            for second in range(first + 1):
                out_row[indices[second]] += weights[row]
