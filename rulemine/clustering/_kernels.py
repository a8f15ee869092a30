"""Kernels for mixtures of Bernoulli profiles: MCMC moves for the Dirichlet process, and the E-step of EM.

The MCMC moves integrate out the profiles, which have Beta(1, 1) priors. In the kernels for finite mixtures, clusters
run along the last axis, which is padded to whole blocks.
"""

import math
from typing import NamedTuple

import numpy as np

from rulemine._jit.compiler import helper, inlined, kernel
from rulemine._jit.intrinsics import ONE, count_trailing_zeros
from rulemine._jit.linalg import add_scaled
from rulemine._utils.types import FloatArray, Int32Array, Int64Array, IntArray, UInt8Array, UInt64Array


class Sample(NamedTuple):
    """The rows that a chain partitions, both as a dense matrix and in CSR form."""

    matrix: UInt8Array  # rows × items, 0 or 1
    offsets: IntArray
    items: IntArray
    log_table: FloatArray  # ln n for each integer n


class Partition(NamedTuple):
    """The state of a chain. Each cluster is stored in a slot with a fixed number. A free slot's counts are all 0."""

    labels: Int64Array  # the slot of each row
    slots: Int64Array  # all slot numbers, the occupied ones first
    cluster_count: Int64Array  # one element: the number of occupied slots
    sizes: Int64Array  # the number of rows in each slot
    counts: Int32Array  # slots × items: the number of rows that contain the item
    log_odds: FloatArray  # slots × items: the predictive log odds that a new row contains the item
    log_empty: FloatArray  # for each slot, the predictive log probability that a new row has no items
    scratch: FloatArray


@helper
def _update_slot(sample: Sample, partition: Partition, slot: int, row: int, delta: int) -> None:
    """Add `row` to the statistics of `slot` if `delta` is 1, or remove it if `delta` is −1."""
    size = partition.sizes[slot] + delta
    counts = partition.counts[slot]
    log_odds = partition.log_odds[slot]
    log_empty = 0.0
    for item in range(len(counts)):
        counts[item] += delta * sample.matrix[row, item]
        log_absent = sample.log_table[np.uint64(size - counts[item] + 1)]
        log_odds[item] = sample.log_table[np.uint64(counts[item] + 1)] - log_absent
        log_empty += log_absent
    partition.sizes[slot] = size
    partition.log_empty[slot] = log_empty - len(counts) * sample.log_table[size + 2]


@inlined
def _compute_log_predictive_probability(sample: Sample, partition: Partition, slot: int, row: int) -> float:
    """Return the predictive log probability of `row` of `sample` in `slot` of `partition`, which must exclude `row`."""
    total = partition.log_empty[slot]
    log_odds = partition.log_odds[slot]
    for item in sample.items[sample.offsets[row] : sample.offsets[row + 1]]:
        total += log_odds[item]
    return total


@inlined
def _compute_leave_one_out_log_probability(sample: Sample, partition: Partition, slot: int, row: int) -> float:
    """Return the predictive log probability of `row` of `sample`, given the other rows in `slot` of `partition`.

    `slot` must contain `row`.
    """
    size = partition.sizes[slot]
    counts = partition.counts[slot]
    total = 0.0
    for item in range(len(counts)):
        total += sample.log_table[np.uint64(size - counts[item] + sample.matrix[row, item] * (2 * counts[item] - size))]
    return total - len(counts) * sample.log_table[size + 1]


@helper
def _release_empty_slots(partition: Partition) -> None:
    for index in range(partition.cluster_count[0] - 1, -1, -1):
        if partition.sizes[partition.slots[index]] == 0:
            partition.cluster_count[0] -= 1
            last_index = partition.cluster_count[0]
            partition.slots[index], partition.slots[last_index] = partition.slots[last_index], partition.slots[index]


@helper
def _move_row(sample: Sample, partition: Partition, row: int, slot: int) -> None:
    _update_slot(sample, partition, np.int64(partition.labels[row]), row, np.int64(-1))
    _update_slot(sample, partition, slot, row, np.int64(1))
    partition.labels[row] = slot


@kernel
def initialize_partition(sample: Sample, partition: Partition) -> None:
    """Compute the statistics of all slots from the rows of `sample` and `partition.labels`."""
    for row in range(len(partition.labels)):
        _update_slot(sample, partition, np.int64(partition.labels[row]), row, np.int64(1))
    partition.cluster_count[0] = len(partition.slots)
    _release_empty_slots(partition)


@kernel
def run_gibbs_sweep(sample: Sample, partition: Partition, concentration: float, uniforms: FloatArray) -> None:
    """Draw the cluster in `partition` of each row of `sample`, conditional on all other rows and `concentration`.

    `uniforms` contains one U(0, 1) variate per row.
    """
    scores = partition.scratch
    new_cluster_score = math.log(concentration) - sample.matrix.shape[1] * math.log(2.0)
    for row in range(len(partition.labels)):
        cluster_count = partition.cluster_count[0]
        current_slot = partition.labels[row]
        max_score = new_cluster_score
        for index in range(cluster_count):
            slot = partition.slots[index]
            if slot != current_slot:
                log_prior = sample.log_table[partition.sizes[slot]]
                scores[index] = log_prior + _compute_log_predictive_probability(sample, partition, slot, row)
            else:
                log_prior = sample.log_table[partition.sizes[slot] - 1]
                scores[index] = log_prior + _compute_leave_one_out_log_probability(sample, partition, slot, row)
            max_score = max(max_score, scores[index])
        scores[cluster_count] = new_cluster_score
        total = 0.0
        for index in range(cluster_count + 1):
            total += math.exp(scores[index] - max_score) if scores[index] > max_score - 37 else 0.0
            scores[index] = total
        index = 0
        while index < cluster_count and scores[index] <= uniforms[row] * total:
            index += 1
        if partition.slots[index] != current_slot:
            if index == cluster_count:
                partition.cluster_count[0] += 1
            _move_row(sample, partition, row, np.int64(partition.slots[index]))
            if partition.sizes[current_slot] == 0:
                _release_empty_slots(partition)


@helper
def _compute_log_cluster_factor(partition: Partition, first_slot: int, second_slot: int) -> float:
    """Return the log posterior factor of the union of `first_slot` and `second_slot`, excluding the concentration."""
    size = partition.sizes[first_slot] + partition.sizes[second_slot]
    total = math.lgamma(size) - partition.counts.shape[1] * math.lgamma(size + 2)
    for item in range(partition.counts.shape[1]):
        count = partition.counts[first_slot, item] + partition.counts[second_slot, item]
        total += math.lgamma(count + 1) + math.lgamma(size - count + 1)
    return total


@kernel
def run_split_merge_move(
    sample: Sample, partition: Partition, concentration: float, order: Int64Array, uniforms: FloatArray
) -> None:
    """Run Dahl's sequentially allocated merge-split move on `partition`, given `sample` and `concentration`.

    If the first two rows of the random `order` are in one cluster, its other rows are allocated sequentially to two
    halves, and the split is proposed. Otherwise the same allocation yields the proposal probability of the current
    split, and the merge of their clusters is proposed. `uniforms` contains one U(0, 1) variate per row.
    """
    labels = partition.labels
    cluster_count = partition.cluster_count[0]
    is_in_first_half = partition.scratch
    first_slot = np.int64(labels[order[0]])
    second_slot = np.int64(labels[order[1]])
    first_half = np.int64(partition.slots[cluster_count])
    second_half = np.int64(partition.slots[cluster_count + 1])
    empty_slot = np.int64(partition.slots[cluster_count + 2])
    is_split = first_slot == second_slot
    log_proposal = 0.0
    for index in range(len(order)):
        row = order[index]
        if labels[row] != first_slot and labels[row] != second_slot:
            continue
        joins_first = index == 0
        if index > 1:
            first_log_prior = sample.log_table[partition.sizes[first_half]]
            second_log_prior = sample.log_table[partition.sizes[second_half]]
            log_ratio = first_log_prior + _compute_log_predictive_probability(sample, partition, first_half, row)
            log_ratio -= second_log_prior + _compute_log_predictive_probability(sample, partition, second_half, row)
            log_first = min(log_ratio, 0.0) - math.log1p(math.exp(-abs(log_ratio)))
            joins_first = uniforms[index] < math.exp(log_first) if is_split else labels[row] == first_slot
            log_proposal += log_first if joins_first else log_first - log_ratio
        is_in_first_half[row] = joins_first
        _update_slot(sample, partition, first_half if joins_first else second_half, row, np.int64(1))
    log_split_ratio = (
        math.log(concentration)
        + _compute_log_cluster_factor(partition, first_half, empty_slot)
        + _compute_log_cluster_factor(partition, second_half, empty_slot)
    )
    log_split_ratio -= _compute_log_cluster_factor(partition, first_half, second_half) + log_proposal
    is_accepted = uniforms[0] < math.exp(min(log_split_ratio if is_split else -log_split_ratio, 0.0))
    for slot in (first_half, second_half):
        partition.sizes[slot] = 0
        for item in range(partition.counts.shape[1]):
            partition.counts[slot, item] = 0
    if is_accepted:
        partition.cluster_count[0] += is_split
        for row in range(len(labels)):
            if labels[row] == second_slot and not is_in_first_half[row]:
                _move_row(sample, partition, row, first_half if is_split else first_slot)
        _release_empty_slots(partition)


@inlined
def _score_row(row_words: UInt64Array, log_odds: FloatArray, cluster_count: int, scores: FloatArray) -> None:
    """Write each cluster's log joint probability with the bitset `row_words` to `scores`.

    The last row of `log_odds` contains each cluster's score for a row without items.
    """
    for cluster in range(len(scores)):
        scores[cluster] = 0.0
    add_scaled(scores, log_odds[len(log_odds) - 1], 1.0, cluster_count)
    for column in range(len(row_words)):
        word = row_words[column]
        while word:
            add_scaled(scores, log_odds[column * 64 + count_trailing_zeros(word)], 1.0, cluster_count)
            word &= word - ONE


@inlined
def _find_best_cluster(scores: FloatArray, cluster_count: int) -> int:
    best = 0
    for cluster in range(1, cluster_count):
        best = cluster if scores[cluster] > scores[best] else best
    return best


@kernel
def run_expectation_step(
    words: UInt64Array,
    weights: FloatArray,
    log_odds: FloatArray,
    cluster_count: int,
    scores: FloatArray,
    sums: FloatArray,
) -> tuple[float, float]:
    """Add each cluster's expected weight per item to `sums`, and its total weight to the last row of `sums`.

    The rows are the bitsets `words` with `weights`, and `log_odds` defines the `cluster_count` clusters. Return the
    weighted sums of the rows' log likelihoods and of their maximum cluster probabilities.
    """
    log_likelihood = 0.0
    certainty = 0.0
    for row in range(len(words)):
        _score_row(words[row], log_odds, cluster_count, scores)
        max_score = scores[_find_best_cluster(scores, cluster_count)]
        total = 0.0
        for cluster in range(cluster_count):
            scores[cluster] = math.exp(scores[cluster] - max_score) if scores[cluster] > max_score - 30 else 0.0
            total += scores[cluster]
        normalized_weight = weights[row] / total
        log_likelihood += weights[row] * (max_score + math.log(total))
        certainty += normalized_weight
        add_scaled(sums[len(sums) - 1], scores, normalized_weight, cluster_count)
        for column in range(words.shape[1]):
            word = words[row, column]
            while word:
                add_scaled(sums[column * 64 + count_trailing_zeros(word)], scores, normalized_weight, cluster_count)
                word &= word - ONE
    return log_likelihood, certainty


@kernel
def assign_clusters(
    words: UInt64Array, log_odds: FloatArray, cluster_count: int, scores: FloatArray, labels: Int64Array
) -> None:
    """Write to `labels` the most probable of the `cluster_count` clusters in `log_odds` for each row of `words`."""
    for row in range(len(words)):
        _score_row(words[row], log_odds, cluster_count, scores)
        labels[row] = _find_best_cluster(scores, cluster_count)
