"""Branch-and-bound search for rules, depth-first over antecedents, on the engine's projected databases.

Each frame represents an antecedent. It also counts the candidates that precede its last item, since any of them may be
the consequent. A consequent is *viable* while a longer antecedent could still form a rule within `Bounds`. A frame with
no viable consequent is pruned.

A rule's *true positives* are the rows that contain its antecedent and its consequent. Its *false positives* are the
rows that contain only the antecedent.
"""

from typing import NamedTuple

import numpy as np

from rulemine._engine.kernels.projection import maybe_compact_bitsets, project_database
from rulemine._engine.kernels.state import (
    DONE,
    FREQUENT,
    NEEDS_MEMORY,
    PAUSED,
    RootDatabase,
    SearchBuffers,
    SearchParameters,
    should_store_rows,
)
from rulemine._jit.compiler import helper, inlined, kernel, make_record_dtype
from rulemine._utils.types import FloatArray, Int64Array, Record, RecordArray

PRESENT, ABSENT = 0, 1  # the two kinds of consequent
UNREACHABLE = 2**63 - 1  # a minimum count that no rule reaches

# The requirements that a frame's viable consequents impose on its children.
CONSEQUENT_BOUNDS = make_record_dtype(
    [
        ("min_true_positives", np.int64),  # over all viable consequents; UNREACHABLE if there is none
        ("min_count", np.int64),  # a candidate with a lower count is pruned
        ("first_index", np.int64),  # the index of the first viable consequent among the candidates
        ("has_absent", np.int64),
    ]
)
CANDIDATE = make_record_dtype(
    [
        ("antecedent", np.int64),
        ("kind", np.int64),
        ("consequent", np.int64),
        ("true_positives", np.int64),
        ("antecedent_count", np.int64),
    ]
)


class Bounds(NamedTuple):
    """Necessary conditions for a rule to be sound and to reach the score threshold.

    A *tier* is the antecedent's length minus 1. The last tier also applies to all longer antecedents.
    """

    min_true_positives: Int64Array  # per tier, kind and rank
    min_false_positive_reduction: Int64Array  # per tier: the false positives that each antecedent item must remove
    min_chi_squared: FloatArray  # per tier
    # Per kind and rank: a rule may have at most `slopes * (true_positives - intercepts)` false positives.
    intercepts: FloatArray
    slopes: FloatArray
    absent_ranks: Int64Array  # the ranks that may be absent consequents, by ascending `min_true_positives`
    n_antecedents: int  # items with a rank of at least `n_antecedents` may only be consequents
    max_len: int
    observations_per_unit: float


class RuleBuffers(NamedTuple):
    """One thread's search state and output, in addition to its `SearchBuffers`."""

    consequent_bounds: RecordArray  # one CONSEQUENT_BOUNDS per frame
    candidates: RecordArray  # the CANDIDATE records written so far
    offsets: Int64Array  # the start offset in `ranks` of each written antecedent
    ranks: Int64Array


@inlined
def can_reach_significance(
    true_positives: int, antecedent_count: int, consequent_count: int, total: int, bounds: Bounds, tier: int
) -> bool:
    """Return False if the chi-squared statistic proves that a one-sided Fisher test fails at the level of `tier`.

    The table is defined by `true_positives`, `antecedent_count`, `consequent_count` and `total`. Its statistic is
    compared with `bounds.min_chi_squared[tier]`.
    """
    scale = bounds.observations_per_unit
    n11 = np.rint(true_positives * scale)
    n10 = np.rint((antecedent_count - true_positives) * scale)
    n01 = np.rint((consequent_count - true_positives) * scale)
    n00 = np.rint((total - antecedent_count - consequent_count + true_positives) * scale)
    determinant = n11 * n00 - n10 * n01
    marginal_product = (n11 + n10) * (n01 + n00) * (n11 + n01) * (n10 + n00)
    return (n11 + n10 + n01 + n00) * determinant * abs(determinant) > bounds.min_chi_squared[tier] * marginal_product


@helper
def _find_candidate_count(buffers: SearchBuffers, frame: Record, rank: int) -> int:
    """Return the count of the item `rank` in `frame`, or 0 if it is not a candidate there."""
    low = frame.candidates_start
    high = low + frame.n_candidates
    while low < high:
        middle = (low + high) >> 1
        if buffers.candidates[middle] == rank:
            return buffers.counts[middle]
        if buffers.candidates[middle] < rank:
            low = middle + 1
        else:
            high = middle
    return 0


@helper
def _emit_rule(
    buffers: SearchBuffers, bounds: Bounds, output: RuleBuffers, kind: int, rank: int, true_positives: int
) -> None:
    """Write the rule from the current antecedent to the consequent (`kind`, `rank`) to `output`.

    Skip the rule if `true_positives` and `bounds` prove that its last antecedent item fails the productivity test.
    """
    position = buffers.position[0]
    parent = buffers.frames[position.depth]
    child = buffers.frames[position.depth + 1]
    tier = min(position.depth, len(bounds.min_false_positive_reduction) - 1)
    if position.depth:
        joint_count = _find_candidate_count(buffers, parent, rank)
        consequent_count = parent.count - joint_count if kind == ABSENT else joint_count
        if not can_reach_significance(true_positives, child.count, consequent_count, parent.count, bounds, tier):
            return
    if not position.written_length:
        start = output.offsets[position.n_nodes]
        for depth in range(child.length):
            output.ranks[start + depth] = buffers.path[depth]
        position.n_nodes += 1
        output.offsets[position.n_nodes] = start + child.length
        position.written_length = 1
    candidate = output.candidates[position.n_counts]
    candidate.antecedent = position.n_nodes - 1
    candidate.kind = kind
    candidate.consequent = rank
    candidate.true_positives = true_positives
    candidate.antecedent_count = child.count
    position.n_counts += 1
    position.work += 200  # the estimated cost of the rule's exact tests


@inlined
def _evaluate_rule(
    buffers: SearchBuffers,
    bounds: Bounds,
    output: RuleBuffers,
    child: Record,
    kind: int,
    rank: int,
    true_positives: int,
) -> int:
    """Emit the rule from `child` to the consequent (`kind`, `rank`) if it is within `bounds`.

    Return the minimum true positives for a longer antecedent, or `UNREACHABLE` if the consequent is not viable.
    """
    last_tier = len(bounds.min_false_positive_reduction) - 1
    tier = min(child.length - 1, last_tier)
    if true_positives < bounds.min_true_positives[tier, kind, rank]:
        return UNREACHABLE
    false_positives = child.count - true_positives
    if false_positives <= bounds.slopes[kind, rank] * (true_positives - bounds.intercepts[kind, rank]):
        total = buffers.frames[0].count
        consequent_count = total - buffers.counts[rank] if kind == ABSENT else buffers.counts[rank]
        if can_reach_significance(true_positives, child.count, consequent_count, total, bounds, tier):
            _emit_rule(buffers, bounds, output, kind, rank, true_positives)
    next_tier = min(child.length, last_tier)
    required = bounds.min_true_positives[next_tier, kind, rank]
    return (
        required
        if true_positives >= required and false_positives >= bounds.min_false_positive_reduction[next_tier]
        else UNREACHABLE
    )


@helper
def _evaluate_present_consequents(
    buffers: SearchBuffers, bounds: Bounds, output: RuleBuffers, child: Record, consequent_bounds: Record
) -> None:
    """Evaluate each candidate of `child` as a consequent, and summarize the viable consequents in `consequent_bounds`.

    The rules within `bounds` are written to `output`.
    """
    ranks = buffers.candidates[child.candidates_start :]
    counts = buffers.counts[child.candidates_start :]
    min_required = UNREACHABLE
    first_index = 0
    for index in range(child.n_candidates - 1, -1, -1):
        required = _evaluate_rule(buffers, bounds, output, child, PRESENT, np.int64(ranks[index]), counts[index])
        first_index = first_index if required == UNREACHABLE else index
        min_required = min(min_required, required)
    consequent_bounds.min_true_positives = min_required
    consequent_bounds.min_count = min_required
    consequent_bounds.first_index = first_index
    consequent_bounds.has_absent = 0
    buffers.position[0].work += 8 * child.n_candidates


@helper
def _evaluate_absent_consequents(
    buffers: SearchBuffers, bounds: Bounds, output: RuleBuffers, child: Record, consequent_bounds: Record
) -> None:
    """Evaluate each absent consequent for `child`, and add the viable consequents to `consequent_bounds`.

    The rules within `bounds` are written to `output`. An item that is not a candidate never occurs with the antecedent,
    unless it is part of the antecedent.
    """
    ranks = buffers.candidates[child.candidates_start : child.candidates_start + child.n_candidates]
    for index in range(len(ranks)):
        buffers.support_counts[ranks[index]] = buffers.counts[child.candidates_start + index]
    for rank in buffers.path[: child.length]:
        buffers.support_counts[rank] = child.count
    for rank in bounds.absent_ranks:
        if bounds.min_true_positives[0, ABSENT, rank] > child.count:
            break
        required = _evaluate_rule(
            buffers, bounds, output, child, ABSENT, rank, child.count - buffers.support_counts[rank]
        )
        buffers.position[0].work += 8
        if required != UNREACHABLE:
            consequent_bounds.min_true_positives = min(consequent_bounds.min_true_positives, required)
            consequent_bounds.min_count = 1
            consequent_bounds.first_index = 0
            consequent_bounds.has_absent = 1
    for rank in ranks:
        buffers.support_counts[rank] = 0
    for rank in buffers.path[: child.length]:
        buffers.support_counts[rank] = 0


@inlined
def _is_output_full(buffers: SearchBuffers, output: RuleBuffers) -> bool:
    """Return whether the rules of one more antecedent could overflow `output`, starting at `buffers.position`."""
    position = buffers.position[0]
    max_new_rules = 2 * len(buffers.slots)  # one slot per item
    return position.n_counts + max_new_rules > len(output.candidates) or output.offsets[position.n_nodes] + len(
        buffers.path
    ) > len(output.ranks)


@kernel
def search_rules(
    root: RootDatabase, buffers: SearchBuffers, bounds: Bounds, output: RuleBuffers, first_root: int, max_work: int
) -> int:
    """Write to `output` the rules within `bounds` whose first item is unvisited and has a rank ≥ `first_root`.

    Return `DONE`, `NEEDS_MEMORY`, or `PAUSED` if `output` is full or the work exceeds `max_work`.
    """
    position = buffers.position[0]
    while position.depth >= 0:
        parent = buffers.frames[position.depth]
        if parent.n_unvisited == (parent.n_earlier if position.depth else first_root):
            position.depth -= 1
            continue
        if position.work > max_work or _is_output_full(buffers, output):
            return PAUSED
        consequent_bounds = output.consequent_bounds[position.depth]
        index = parent.n_unvisited - 1
        rank = buffers.candidates[parent.candidates_start + index]
        count = buffers.counts[parent.candidates_start + index]
        min_reduction = bounds.min_false_positive_reduction[
            min(position.depth, len(bounds.min_false_positive_reduction) - 1)
        ]
        if (
            rank >= bounds.n_antecedents
            or count < consequent_bounds.min_true_positives
            or parent.count - count < min_reduction
        ):
            parent.n_unvisited -= 1
            continue
        child = buffers.frames[position.depth + 1]
        parameters = SearchParameters(
            FREQUENT, consequent_bounds.min_count, UNREACHABLE, 1, bounds.max_len, 0, 0, False, bounds.absent_ranks
        )
        is_leaf = parent.length + 2 == bounds.max_len
        first_index = consequent_bounds.first_index if is_leaf else min(consequent_bounds.first_index, index)
        if project_database(root, buffers, parameters, parent, child, first_index) == NEEDS_MEMORY:
            return NEEDS_MEMORY
        buffers.path[position.depth] = rank
        position.written_length = 0
        child_consequent_bounds = output.consequent_bounds[position.depth + 1]
        _evaluate_present_consequents(buffers, bounds, output, child, child_consequent_bounds)
        if consequent_bounds.has_absent:
            _evaluate_absent_consequents(buffers, bounds, output, child, child_consequent_bounds)
        if child_consequent_bounds.min_true_positives != UNREACHABLE and should_store_rows(parameters, child):
            maybe_compact_bitsets(root, buffers, parameters, parent, child)
            child.n_unvisited = child.n_candidates
            position.depth += 1
        parent.n_unvisited -= 1
    return DONE
