"""The kernels of subgroup discovery: the test statistic, and a depth-first branch-and-bound search.

Both need only the *moments* of a set of rows, which are weighted sums over those rows. The target is oriented so that
higher is better. The search uses occurrence delivery, as LCM does. Thresholds such as "age<=30" and "age<=40" form a
*chain* of nested items. A row lists only its narrowest item of each chain, so a chain costs one addition per row.

For up to three conditions, the data cubes of `_cube_kernels.py` are an alternative, with the moments in each cell.
"""

import math
from typing import NamedTuple

import numpy as np

from rulemine._engine.kernels.state import DONE, PAUSED
from rulemine._jit.compiler import helper, inlined, kernel, make_record_dtype
from rulemine._jit.float_vectors import VECTOR_SIZE, add_vector
from rulemine._jit.intrinsics import ONE, count_trailing_zeros, prefetch
from rulemine._utils.types import FloatArray, Int32Array, Int64Array, Record, RecordArray, UInt64Array
from rulemine.discovery._cube_kernels import Dimensions, sum_levels

# The indices of the moments. DEVIATION is the target minus its overall mean, and EXCESS_SQUARED the square of its
# positive part. WINSORIZED and RANK are the two standardized scores that the tests compare.
MOMENT_COUNT = VECTOR_SIZE
WEIGHT, DEVIATION, EXCESS_SQUARED, WINSORIZED, WINSORIZED_SQUARED, WINSORIZED_CUBED, RANK, RANK_SQUARED = range(8)

_MIN_WINSORIZED_STATISTIC = 2.0  # below it, a shift of the ranks is no evidence of a higher mean
_MIN_VARIANCE = 1e-10  # of a standardized score; a smaller variance is rounding error
_MIN_SKEWNESS_EFFECT = 1e-4  # below it, the adjustment is negligible, and cancellation would distort it
_BOUND_TOLERANCE = 1 + 1e-9
_PREFETCH_DISTANCE = 12  # in rows

CURSOR = make_record_dtype([("level", np.int64), ("output_count", np.int64)])
CUBE_CURSOR = make_record_dtype([(name, np.int64) for name in ("next_cube", "stop_cube", "output_count")])
# The candidates that remain to be expanded at one level, and the rows that the next level's histogram already sums.
FRAME = make_record_dtype([(name, np.int64) for name in ("next_index", "stop_index", "summed_chain", "summed_stop")])


class SearchData(NamedTuple):
    """The input of the search, which all threads share. Items are numbered in the order of the search."""

    row_moments: FloatArray  # row × moment
    row_offsets: Int64Array  # of each row in `row_items`
    row_items: Int32Array  # ascending within a row
    item_rows: Int32Array  # the transpose of `row_items`, which `SearchState.bucket_bounds[0]` delimits
    chain_starts: Int32Array  # per item, the first item of its chain
    total_moments: FloatArray
    critical_values: FloatArray  # (length − 1) × degrees of freedom; the last column is valid for any larger number
    min_weight: float
    quality_interval: FloatArray  # the minimum quality, which rises during the search, and the exclusive maximum


class SearchState(NamedTuple):
    """One thread's stacks and output. The node at level i of the stacks has the items `path[:i]`."""

    cursor: RecordArray
    frames: RecordArray
    path: Int32Array
    candidates: Int32Array  # level × index: the items that may extend the node
    histograms: FloatArray  # level × item × moment, over the node's rows that list the item
    moments: FloatArray  # level × item × moment, over the node's rows that satisfy the item
    bucket_bounds: Int64Array  # level × item × (start, stop), of the node's rows that list the item
    buckets: Int32Array  # (level − 1) × index
    write_positions: Int64Array  # per item; −1 except during occurrence delivery
    output_items: Int32Array  # padded with −1
    output_moments: FloatArray


class CubeData(NamedTuple):
    """The input of the search in cubes, which all threads share. The other fields are those of `SearchData`."""

    dimensions: Dimensions
    row_moments: FloatArray
    critical_values: FloatArray
    min_weight: float
    quality_interval: FloatArray


class CubeState(NamedTuple):
    """One thread's buffers and output in the search in cubes."""

    cursor: RecordArray  # one CUBE_CURSOR
    cube: FloatArray  # flat
    scratch: FloatArray  # cell × moment
    slices: FloatArray  # (the current item, the total) × cell × moment
    output_items: Int32Array  # item ids, padded with −1
    output_moments: FloatArray


class ItemsetBitsets(NamedTuple):
    """Itemsets, whose `items` index `item_bitsets`. The last bitset contains all rows."""

    item_bitsets: UInt64Array
    offsets: Int64Array
    items: Int32Array


@inlined
def _compute_third_moment(weight: float, mean: float, variance: float, sum_of_cubes: float) -> float:
    return sum_of_cubes / weight - 3 * mean * variance - mean**3


@inlined
def _adjust_for_skewness(statistic: float, skewness: float, is_estimated: bool) -> float:
    """Return the likelihood root of `statistic` in a Poisson distribution with its `skewness`, if that is positive.

    If `is_estimated`, its variance and skewness are those of the sample, which the long tail inflates. Otherwise they
    are those of the null distribution.
    """
    ratio = statistic * skewness
    if ratio < _MIN_SKEWNESS_EFFECT:
        return statistic
    if not is_estimated:
        return math.sqrt(2 * ((1 + ratio) * math.log1p(ratio) - ratio)) / skewness
    return math.sqrt(2 * (-math.log1p(-ratio) - ratio)) / skewness if ratio < 1 else math.inf


@inlined
def _compute_score_statistic(subgroup: FloatArray, parent: FloatArray, score: int) -> float:
    """Return the t statistic of `score` in `subgroup` against the rest of `parent`: the smaller of two versions.

    The version with the permutation variance is too large if the subgroup has a larger variance. Welch's version is too
    large in the short tail of a skewed score.
    """
    total, weight, rest_weight = parent[WEIGHT], subgroup[WEIGHT], parent[WEIGHT] - subgroup[WEIGHT]
    parent_mean, mean = parent[score] / total, subgroup[score] / weight
    parent_variance = parent[score + 1] / total - parent_mean**2
    if mean <= parent_mean or parent_variance < _MIN_VARIANCE:
        return 0.0
    rest_mean = (parent[score] - subgroup[score]) / rest_weight
    variance = max(subgroup[score + 1] / weight - mean**2, _MIN_VARIANCE)
    rest_variance = max((parent[score + 1] - subgroup[score + 1]) / rest_weight - rest_mean**2, _MIN_VARIANCE)
    welch_error = math.sqrt(variance / (weight - 1) + rest_variance / (rest_weight - 1))
    pooled_error = math.sqrt(parent_variance * total / (total - 1) * (1 / weight + 1 / rest_weight))
    welch, pooled = (mean - rest_mean) / welch_error, (mean - rest_mean) / pooled_error
    if score == WINSORIZED:
        cubes, parent_cubes = subgroup[WINSORIZED_CUBED], parent[WINSORIZED_CUBED]
        cumulant = _compute_third_moment(weight, mean, variance, cubes) / weight**2
        cumulant -= _compute_third_moment(rest_weight, rest_mean, rest_variance, parent_cubes - cubes) / rest_weight**2
        welch = _adjust_for_skewness(welch, cumulant / welch_error**3, True)
        cumulant = _compute_third_moment(total, parent_mean, parent_variance, parent_cubes)
        pooled = _adjust_for_skewness(pooled, cumulant * (1 / weight**2 - 1 / rest_weight**2) / pooled_error**3, False)
    return min(welch, pooled)


@inlined
def _count_degrees_of_freedom(subgroup: FloatArray, parent: FloatArray) -> int:
    return int(min(subgroup[WEIGHT], parent[WEIGHT] - subgroup[WEIGHT]) + 1e-6) - 1


@helper
def _compute_statistic(subgroup: FloatArray, parent: FloatArray, winsorized_effect: float, rank_effect: float) -> float:
    """Return the larger t statistic of the two scores, given their design effects."""
    statistic = _compute_score_statistic(subgroup, parent, WINSORIZED) / math.sqrt(winsorized_effect)
    if statistic < _MIN_WINSORIZED_STATISTIC:
        return statistic
    return max(statistic, _compute_score_statistic(subgroup, parent, RANK) / math.sqrt(rank_effect))


@inlined
def _reaches_threshold(subgroup: FloatArray, parent: FloatArray, score: int, threshold: float) -> bool:
    """Return whether the unadjusted pooled statistic, an upper bound on that of `score`, reaches `threshold`."""
    total, weight = parent[WEIGHT], subgroup[WEIGHT]
    excess = subgroup[score] * total - parent[score] * weight
    scatter = parent[score + 1] * total - parent[score] ** 2
    return excess > 0 and excess**2 * total * _BOUND_TOLERANCE >= threshold**2 * scatter * weight * (total - weight)


@inlined
def _may_be_significant(subgroup: FloatArray, parent: FloatArray, critical_values: FloatArray) -> bool:
    """Return whether `subgroup` has a higher mean than `parent`, and passes a cheap necessary test against it."""
    degrees = min(_count_degrees_of_freedom(subgroup, parent), len(critical_values) - 1)
    if degrees < 1 or subgroup[DEVIATION] * parent[WEIGHT] <= parent[DEVIATION] * subgroup[WEIGHT]:
        return False
    threshold = critical_values[degrees]
    return _reaches_threshold(subgroup, parent, RANK, threshold) or _reaches_threshold(
        subgroup, parent, WINSORIZED, threshold
    )


@inlined
def _is_promising(data: SearchData | CubeData, moments: FloatArray) -> bool:
    """Return whether a subset of the rows with `moments` can reach the minimum weight and the minimum quality.

    By the Cauchy–Schwarz inequality, no subset's squared quality exceeds the sum of the squared positive deviations.
    """
    is_large = moments[WEIGHT] >= data.min_weight
    return is_large and moments[EXCESS_SQUARED] * _BOUND_TOLERANCE >= data.quality_interval[0] ** 2


@inlined
def _is_in_quality_interval(data: SearchData | CubeData, moments: FloatArray) -> bool:
    """Return whether the rows with `moments`, which must not be empty, have a positive quality within the interval."""
    interval = data.quality_interval
    return moments[DEVIATION] > 0 and interval[0] <= moments[DEVIATION] / math.sqrt(moments[WEIGHT]) < interval[1]


@inlined
def _prefetch_row(data: SearchData, rows: Int32Array, index: int) -> None:
    """Prefetch the data of the `rows` that follow `index`: first the offset, and then the items that it locates."""
    if index + 2 * _PREFETCH_DISTANCE < len(rows):
        row = rows[np.uint64(index + _PREFETCH_DISTANCE)]
        prefetch(data.row_offsets, rows[np.uint64(index + 2 * _PREFETCH_DISTANCE)] + 1)
        prefetch(data.row_items, data.row_offsets[np.uint64(row + 1)] - 1)
        prefetch(data.row_moments, row * MOMENT_COUNT)


@helper
def _add_to_histogram(data: SearchData, rows: Int32Array, item: int, histogram: FloatArray) -> int:
    """Add the moments of each of `rows` to `histogram`, at its items after `item`. Return the number of additions."""
    addition_count = 0
    for index, row in enumerate(rows):
        _prefetch_row(data, rows, index)
        entry = data.row_offsets[np.uint64(row + 1)] - 1
        while data.row_items[np.uint64(entry)] > item:  # the row lists `item` or a narrower one
            add_vector(data.row_moments, row, histogram, data.row_items[np.uint64(entry)])
            entry -= 1
            addition_count += 1
    return addition_count


@helper
def _deliver_occurrences(data: SearchData, state: SearchState, level: int, rows: Int32Array) -> None:
    """Distribute `rows`, those of the node at `level`, to the buckets of its candidates, by a counting sort."""
    candidates = state.candidates[level, : state.frames[level].stop_index]
    positions, buckets, last_item = state.write_positions, state.buckets[level - 1], state.path[level - 1]
    for item in candidates:
        positions[item] = 0
    for is_counting in (True, False):
        for index, row in enumerate(rows):
            _prefetch_row(data, rows, index)
            entry = data.row_offsets[np.uint64(row + 1)] - 1
            while data.row_items[np.uint64(entry)] > last_item:
                item = data.row_items[np.uint64(entry)]
                entry -= 1
                position = positions[np.uint64(item)]
                if position >= 0:
                    positions[np.uint64(item)] = position + 1
                    if not is_counting:
                        buckets[np.uint64(position)] = row
        stop = 0
        for item in candidates:
            if is_counting:
                start, stop = stop, stop + positions[item]
                state.bucket_bounds[level, item, 0], state.bucket_bounds[level, item, 1] = start, stop
            positions[item] = state.bucket_bounds[level, item, 0] if is_counting else -1


@inlined
def _emit_subgroup(state: SearchState, length: int, moments: FloatArray) -> None:
    index = state.cursor[0].output_count
    state.cursor[0].output_count += 1
    for position in range(len(state.path)):
        state.output_items[index, position] = state.path[position] if position < length else -1
    for moment in range(MOMENT_COUNT):
        state.output_moments[index, moment] = moments[moment]


@helper
def _evaluate_extensions(data: SearchData, state: SearchState, level: int, items: Int32Array) -> int:
    """Emit the extensions by `items` of the node at `level` that may be results. Return its number of candidates.

    An extension is tested against all rows, and against the two of its parents whose moments are on the stack.
    """
    node_moments = state.moments[level - 1, state.path[level - 1]]
    histogram, extension_moments = state.histograms[level], state.moments[level]
    critical_values = data.critical_values[level]
    candidate_count = 0
    previous_chain = -1
    for item in items:
        moments = extension_moments[item]
        for moment in range(MOMENT_COUNT):
            moments[moment] = histogram[item, moment]
        if data.chain_starts[item] == previous_chain:
            add_vector(extension_moments, item - 1, extension_moments, item)
        previous_chain = data.chain_starts[item]
        is_promising = _is_promising(data, moments)
        # The items of a chain need the sums and the buckets of their predecessors.
        if is_promising or data.chain_starts[item + 1] == previous_chain:
            state.candidates[level, candidate_count] = item
            candidate_count += 1
        if (
            is_promising
            and _is_in_quality_interval(data, moments)
            and _may_be_significant(moments, node_moments, critical_values)
            and _may_be_significant(moments, state.moments[level - 1, item], critical_values)
            and _may_be_significant(moments, data.total_moments, critical_values)
        ):
            state.path[level] = item
            _emit_subgroup(state, level + 1, moments)
    return candidate_count


@helper
def _expand_candidate(data: SearchData, state: SearchState, level: int, frame: Record) -> int:
    """Evaluate the extensions of the next candidate of `frame`, and push it unless it is a leaf. Return the work."""
    item = state.candidates[level, frame.next_index]
    frame.next_index += 1
    if not _is_promising(data, state.moments[level, item]):
        return 1
    state.path[level] = item
    later_items = state.candidates[level, frame.next_index : frame.stop_index if level else len(data.chain_starts) - 1]
    chain = data.chain_starts[item]
    buckets = state.buckets[level - 1] if level else data.item_rows
    start, stop = state.bucket_bounds[level, chain, 0], state.bucket_bounds[level, item, 1]
    histogram = state.histograms[level + 1]
    if frame.summed_chain != chain:  # otherwise the histogram already has the rows of a narrower item
        frame.summed_chain, frame.summed_stop = chain, start
        for later_item in later_items:
            for moment in range(MOMENT_COUNT):
                histogram[later_item, moment] = 0
    addition_count = _add_to_histogram(data, buckets[frame.summed_stop : stop], item, histogram)
    frame.summed_stop = stop
    candidate_count = _evaluate_extensions(data, state, level + 1, later_items)
    if level + 2 < len(state.path) and candidate_count > 1:
        child = state.frames[level + 1]
        child.next_index, child.stop_index, child.summed_chain = 0, candidate_count, -1
        _deliver_occurrences(data, state, level + 1, buckets[start:stop])
        state.cursor[0].level = level + 1
    return 4 * addition_count + 10 * len(later_items)


@kernel
def search_subgroups(data: SearchData, state: SearchState, max_work: int) -> int:
    """Emit the subgroups of several items whose first item is in the range of the root's frame. Return the status."""
    cursor = state.cursor[0]
    work = 0
    while cursor.level >= 0:
        frame = state.frames[cursor.level]
        if frame.next_index == frame.stop_index:
            cursor.level -= 1
        elif work > max_work or cursor.output_count + len(data.chain_starts) > len(state.output_items):
            return PAUSED
        else:
            work += _expand_candidate(data, state, cursor.level, frame)
    return DONE


@helper
def _build_cube(data: CubeData, triple: Int64Array, state: CubeState) -> None:
    """Fill `state.cube` with the moments of each item of `triple[0]`, and each pair of levels of the others."""
    dimensions = data.dimensions
    first, second, third = dimensions.levels[triple[0]], dimensions.levels[triple[1]], dimensions.levels[triple[2]]
    height, width = dimensions.level_counts[triple[1]], dimensions.level_counts[triple[2]]
    scratch = state.scratch.reshape(-1)
    for index in range(dimensions.level_counts[triple[0]] * height * width * MOMENT_COUNT):
        scratch[index] = 0
    for row in range(len(first)):
        add_vector(data.row_moments, row, state.scratch, (first[row] * height + second[row]) * width + third[row])
    sum_levels(dimensions, triple[0], 1, height * width * MOMENT_COUNT, scratch, state.cube)


@helper
def _build_slice(dimensions: Dimensions, triple: Int64Array, index: int, state: CubeState, out: FloatArray) -> None:
    """Write the moments of item `index` of `triple[0]` with each pair of items of the others to `out`.

    Unlike a whole cube of items, a slice fits in the processor's cache.
    """
    line_size = dimensions.level_counts[triple[2]] * MOMENT_COUNT
    source, scratch = state.cube[index * dimensions.level_counts[triple[1]] * line_size :], state.scratch.reshape(-1)
    sum_levels(dimensions, triple[1], 1, line_size, source, scratch)
    sum_levels(dimensions, triple[2], dimensions.item_counts[triple[1]], MOMENT_COUNT, scratch, out.reshape(-1))


@helper
def _emit_cube_subgroups(data: CubeData, triple: Int64Array, state: CubeState) -> None:
    """Emit the subgroups of `state.cube` that may be results.

    A shorter subgroup has the total on its last axes. It is emitted from the cube in which those repeat a dimension.
    """
    items, item_counts = data.dimensions.items, data.dimensions.item_counts
    depth, height, width = item_counts[triple[0]], item_counts[triple[1]], item_counts[triple[2]]
    is_second_repeated, is_third_repeated = triple[0] == triple[1], triple[1] == triple[2]
    cursor, cells, totals = state.cursor[0], state.slices[0], state.slices[1]
    _build_slice(data.dimensions, triple, depth - 1, state, totals)
    for i in range(depth - 1):
        _build_slice(data.dimensions, triple, i, state, cells)
        for j in range(i + 1 if is_second_repeated else 0, height - 1 + (is_second_repeated and is_third_repeated)):
            pair_moments = cells[(j + 1) * width - 1]
            if not _is_promising(data, pair_moments):
                continue
            for k in range(min(j + 1, width - 1) if is_third_repeated else 0, width - 1 + is_third_repeated):
                moments = cells[j * width + k]
                thresholds = data.critical_values[np.int64(j < height - 1) + np.int64(k < width - 1)]
                if (
                    _is_promising(data, moments)
                    and _is_in_quality_interval(data, moments)
                    and (k == width - 1 or _may_be_significant(moments, pair_moments, thresholds))
                    and (j == height - 1 or _may_be_significant(moments, cells[(height - 1) * width + k], thresholds))
                    and _may_be_significant(moments, totals[j * width + k], thresholds)
                    and _may_be_significant(moments, totals[height * width - 1], thresholds)
                ):
                    for axis, index in enumerate((i, j, k)):
                        state.output_items[cursor.output_count, axis] = items[triple[axis], index].id
                    for moment in range(MOMENT_COUNT):
                        state.output_moments[cursor.output_count, moment] = moments[moment]
                    cursor.output_count += 1


@kernel
def search_subgroup_cubes(data: CubeData, state: CubeState, max_cubes: int, max_output: int) -> int:
    """Emit the subgroups of up to `max_cubes` cubes in the cursor's range. Return the status.

    The output must have capacity for one more cube than `max_output` subgroups.
    """
    cursor = state.cursor[0]
    stop = min(cursor.next_cube + max_cubes, cursor.stop_cube)
    while cursor.next_cube < stop and cursor.output_count <= max_output:
        _build_cube(data, data.dimensions.triples[cursor.next_cube], state)
        _emit_cube_subgroups(data, data.dimensions.triples[cursor.next_cube], state)
        cursor.next_cube += 1
    return DONE if cursor.next_cube == cursor.stop_cube else PAUSED


@inlined
def _match_word(itemsets: ItemsetBitsets, index: int, word: int) -> np.uint64:
    """Return word `word` of the bitset of the rows that contain itemset `index`."""
    bits = itemsets.item_bitsets[-1, word]
    for position in range(itemsets.offsets[index], itemsets.offsets[index + 1]):
        bits &= itemsets.item_bitsets[itemsets.items[position], word]
    return bits


@kernel
def sum_moments(itemsets: ItemsetBitsets, indices: Int64Array, row_moments: FloatArray, out: FloatArray) -> None:
    """Add the moments of the rows of each itemset in `indices` to its row of `out`."""
    for index in indices:
        for word in range(itemsets.item_bitsets.shape[1]):
            bits = _match_word(itemsets, index, word)
            while bits:
                add_vector(row_moments, 64 * word + count_trailing_zeros(bits), out, index)
                bits &= bits - ONE


class Comparisons(NamedTuple):
    """The tests of subgroups against their parents. The first itemsets of `itemsets` are the subgroups."""

    itemsets: ItemsetBitsets
    moments: FloatArray  # per itemset
    offsets: Int64Array  # of each subgroup's tests
    parents: Int64Array  # per test, an index into `itemsets`
    statistics: FloatArray  # the output, per test
    degrees_of_freedom: Int64Array  # the output, per test


@helper
def _compute_design_effect(
    tests: Comparisons, subgroup: int, parent: int, score: int, row_moments: FloatArray, clusters: Int64Array
) -> tuple[float, int]:
    """Return the design effect of `score` in the test of `subgroup` against `parent`, and the degrees of freedom.

    It is the ratio of two sandwich variances, by cluster and by observation, but at least 1. `clusters` is sorted.
    """
    parent_weight = tests.moments[parent, WEIGHT]
    fraction, mean = tests.moments[subgroup, WEIGHT] / parent_weight, tests.moments[parent, score] / parent_weight
    cluster_sum, cluster_variance, row_variance = 0.0, 0.0, 0.0
    cluster, subgroup_cluster, rest_cluster = -1, -1, -1
    subgroup_count, rest_count = 0, 0
    for word in range(tests.itemsets.item_bitsets.shape[1]):
        bits, subgroup_bits = _match_word(tests.itemsets, parent, word), _match_word(tests.itemsets, subgroup, word)
        while bits:
            bit = count_trailing_zeros(bits)
            bits &= bits - ONE
            row, is_member = np.uint64(64 * word + bit), np.int64(subgroup_bits >> np.uint64(bit) & ONE)
            is_new_cluster = clusters[row] != cluster
            cluster = clusters[row]
            cluster_variance += is_new_cluster * cluster_sum**2
            residual = (is_member - fraction) * (row_moments[row, score] - mean * row_moments[row, WEIGHT])
            cluster_sum = residual + (not is_new_cluster) * cluster_sum
            row_variance += residual**2 / row_moments[row, WEIGHT]
            subgroup_count += is_member & (cluster != subgroup_cluster)
            rest_count += (1 - is_member) & (cluster != rest_cluster)
            subgroup_cluster = cluster if is_member else subgroup_cluster
            rest_cluster = rest_cluster if is_member else cluster
    design_effect = (cluster_variance + cluster_sum**2) / max(row_variance, _MIN_VARIANCE)
    return max(design_effect, 1.0), min(subgroup_count, rest_count) - 1


@kernel
def run_comparisons(
    tests: Comparisons,
    subgroups: Int64Array,
    critical_values: FloatArray,
    row_moments: FloatArray,
    clusters: Int64Array,
) -> None:
    """Write the output of the `tests` of `subgroups`, until one fails. `clusters` is empty for independent rows."""
    for subgroup in subgroups:
        moments = tests.moments[subgroup]
        thresholds = critical_values[tests.itemsets.offsets[subgroup + 1] - tests.itemsets.offsets[subgroup] - 1]
        test_range = range(tests.offsets[subgroup], tests.offsets[subgroup + 1])
        has_passed = True
        for test in test_range:
            has_passed = has_passed and _may_be_significant(moments, tests.moments[tests.parents[test]], thresholds)
        for test in test_range:
            if not has_passed:
                break
            parent = tests.parents[test]
            degrees = _count_degrees_of_freedom(moments, tests.moments[parent])
            winsorized_effect, rank_effect = 1.0, 1.0
            if len(clusters):
                winsorized_effect, _ = _compute_design_effect(
                    tests, subgroup, parent, WINSORIZED, row_moments, clusters
                )
                rank_effect, max_degrees = _compute_design_effect(tests, subgroup, parent, RANK, row_moments, clusters)
                degrees = min(degrees, max_degrees)
            tests.statistics[test] = _compute_statistic(moments, tests.moments[parent], winsorized_effect, rank_effect)
            tests.degrees_of_freedom[test] = degrees
            has_passed = tests.statistics[test] >= thresholds[min(degrees, len(thresholds) - 1)]
