"""The depth-first searches for itemsets (Eclat and LCM), on an explicit stack so that they can pause.

Candidates are visited from the last to the first. So every itemset comes after all of its subsets, and the order
depends only on the ranks.

The output has one of two forms. A *tree* has a node and a count per itemset, or one flagged node for many: a perfect
extension, which represents its parent and all itemsets written after the parent, each with this item added and with the
same count. *Paths* have nodes for the items that differ from the previous itemset, the last one flagged, and a count
per itemset. `expansion.py` decodes both.
"""

import numpy as np

from rulemine._engine.kernels.pattern_table import (
    MAX_PATTERN_BITS,
    TILE_SIZE,
    choose_bit_count,
    count_subsets,
    estimate_table_work,
    is_subtree_dense,
)
from rulemine._engine.kernels.projection import maybe_compact_bitsets, project_database
from rulemine._engine.kernels.state import (
    CLOSED,
    DEPTH_SHIFT,
    DONE,
    EXTENDED,
    FLAG,
    FREQUENT,
    MAXIMAL,
    NEEDS_MEMORY,
    PAUSED,
    PRUNED,
    RootDatabase,
    SearchBuffers,
    SearchParameters,
    ensure_capacity,
    should_store_rows,
)
from rulemine._engine.kernels.vertical import has_long_rows
from rulemine._jit.compiler import helper, inlined, kernel
from rulemine._jit.intrinsics import (
    BLOCK_WORDS,
    count_intersection,
    count_trailing_zeros,
    popcount,
    store_and_count_intersection,
)
from rulemine._utils.types import Record

_NO_FLAG = np.uint64(0)
_WORK_PER_NODE = 5
_HAS_CANDIDATE = -1  # distinct from every status that a kernel returns


@inlined
def _extend_itemset(
    root: RootDatabase, buffers: SearchBuffers, parameters: SearchParameters, parent: Record, child: Record
) -> int:
    previous_work = buffers.position[0].work
    first_candidate = 0 if parameters.kind >= CLOSED else parent.n_unvisited
    outcome = project_database(root, buffers, parameters, parent, child, first_candidate)
    child.projection_work = buffers.position[0].work - previous_work
    return outcome


@inlined
def _can_reach_min_len(buffers: SearchBuffers, parameters: SearchParameters, frame: Record) -> bool:
    """Return whether the itemset of `frame`, or any itemset in its subtree, may have `parameters.min_len` items."""
    if frame.length + frame.n_candidates - frame.n_earlier < parameters.min_len:
        return False
    if (
        frame.length + 1 >= parameters.min_len
        or frame.n_blocks == 0
        or frame.is_root
        or not should_store_rows(parameters, frame)
    ):
        return True
    buffers.position[0].work += (frame.n_candidates - frame.n_earlier) * frame.n_blocks * BLOCK_WORDS
    return has_long_rows(
        buffers.bitsets, buffers.counts[frame.candidates_start :], frame, parameters, buffers.bit_planes
    )


@inlined
def _write_node(buffers: SearchBuffers, rank: int, depth: int, flag: np.uint64) -> None:
    position = buffers.position[0]
    buffers.nodes[position.n_nodes] = np.uint64(rank) | np.uint64(depth << DEPTH_SHIFT) | flag
    position.n_nodes += 1


@inlined
def _write_itemset_count(buffers: SearchBuffers, count: int, length: int) -> None:
    position = buffers.position[0]
    buffers.node_counts[position.n_counts] = count
    position.n_counts += 1
    position.n_counted += 1
    position.n_itemsets += 1
    position.total_length += length


@inlined
def _write_path_if_admissible(buffers: SearchBuffers, parameters: SearchParameters, count: int, length: int) -> None:
    position = buffers.position[0]
    if length >= parameters.min_len and count <= parameters.max_count:
        for depth in range(position.written_length, length):
            _write_node(buffers, buffers.path[depth], depth, FLAG if depth + 1 == length else _NO_FLAG)
        _write_itemset_count(buffers, count, length)
        position.written_length = length


@inlined
def _advance_to_next_candidate(buffers: SearchBuffers, max_work: int) -> int:
    """Backtrack `buffers.position` to the deepest frame with an unvisited candidate, and return `_HAS_CANDIDATE`.

    Return `DONE` if no candidate remains, or `PAUSED` if the output is full or the work exceeds `max_work`.
    """
    position = buffers.position[0]
    while buffers.frames[position.depth].n_unvisited == buffers.frames[position.depth].n_earlier:
        position.depth -= 1
        if position.depth < 0:
            return DONE
    if position.n_nodes + len(buffers.path) > len(buffers.nodes) or position.work > max_work:
        return PAUSED
    position.work += _WORK_PER_NODE
    return _HAS_CANDIDATE


@inlined
def _peek_candidate(buffers: SearchBuffers, parameters: SearchParameters, parent: Record) -> tuple[int, int, bool]:
    """Return the rank and count of `parent`'s next candidate, and whether its subtree is pruned.

    The subtree is pruned if none of its itemsets can have `parameters.min_len` items.
    """
    index = parent.candidates_start + parent.n_unvisited - 1
    max_length = parent.length + 1 + parent.n_candidates - parent.n_unvisited
    return buffers.candidates[index], buffers.counts[index], max_length < parameters.min_len


@inlined
def _skip_perfect_extension_subtree(
    buffers: SearchBuffers, parameters: SearchParameters, parent: Record, rank: int
) -> bool:
    """Skip the subtree of the perfect extension `rank` if it only repeats the itemsets found below `parent`.

    Unless `parameters.writes_paths` is true, one flagged node is written to `buffers.nodes` for the subtree. Return
    whether the subtree was skipped.
    """
    position = buffers.position[0]
    n_repeated = position.n_itemsets - parent.n_itemsets_before
    if parameters.writes_paths:
        return n_repeated == 0 and parent.length >= parameters.min_len
    n_later = parent.n_candidates - parent.n_unvisited
    if parent.length + n_later >= parameters.max_len or n_later >= parent.remaining_consequents:
        return False
    _write_node(buffers, rank, parent.length, FLAG)
    position.total_length += position.total_length - parent.total_length_before + n_repeated
    position.n_itemsets += n_repeated
    return True


@inlined
def _is_leaf_node(
    buffers: SearchBuffers, parameters: SearchParameters, parent: Record, remaining_consequents: int
) -> bool:
    if parent.n_unvisited == parent.n_candidates or parent.length + 1 == parameters.max_len:
        return True
    # Consequent-only items have consecutive ranks, so it suffices to test the first and the last candidate.
    return (
        remaining_consequents == 0
        and buffers.candidates[parent.candidates_start + parent.n_unvisited] >= parameters.consequents_start
        and buffers.candidates[parent.candidates_start + parent.n_candidates - 1] < parameters.consequents_stop
    )


@helper
def _write_from_table(root: RootDatabase, buffers: SearchBuffers, parameters: SearchParameters, frame: Record) -> int:
    """Visit the next candidates of `frame` through a table of patterns, if that is faster than their intersections.

    Return `EXTENDED` if it was, `NEEDS_MEMORY`, or else `PRUNED`.
    """
    position = buffers.position[0]
    max_bit_count = min(frame.n_candidates - frame.n_earlier, MAX_PATTERN_BITS)
    while position.n_nodes + (1 << max_bit_count) > len(buffers.nodes):
        max_bit_count -= 1
    bit_count = choose_bit_count(frame, position.n_counted - frame.n_counted_before, max_bit_count)
    ranks = buffers.candidates[frame.candidates_start :]
    last_index = frame.n_candidates - 1
    if bit_count == 0 or (
        parameters.consequents_start < parameters.consequents_stop > ranks[frame.n_candidates - bit_count]
    ):
        return PRUNED
    size = 1 << bit_count
    if not ensure_capacity(buffers, 0, 0, frame.bitsets_end + TILE_SIZE + size):
        return NEEDS_MEMORY
    tile = buffers.bitsets[frame.bitsets_end :]
    table = tile[TILE_SIZE : TILE_SIZE + size]
    words = root.bitsets if frame.is_root else buffers.bitsets
    lookup_mask = ~count_subsets(words, buffers.counts[frame.candidates_start :], frame, bit_count, tile, table)
    nodes, node_counts = buffers.nodes[position.n_nodes :], buffers.node_counts[position.n_counts :]
    base_length = frame.length
    node_count, total_length = 0, 0
    pattern = 1 << frame.n_candidates - frame.n_unvisited
    while pattern < size:
        count, length = np.int64(table[np.uint64(pattern & lookup_mask)]), base_length + popcount(pattern)
        if count < parameters.min_count or length > parameters.max_len:
            pattern += pattern & -pattern  # skips its extensions
            continue
        rank = ranks[np.uint64(last_index - count_trailing_zeros(pattern))]
        nodes[np.uint64(node_count)] = np.uint64(rank) | np.uint64(length - 1 << DEPTH_SHIFT)
        node_counts[np.uint64(node_count)] = count
        node_count += 1
        total_length += length
        pattern += 1
    position.n_nodes += node_count
    position.n_counts += node_count
    position.n_counted += node_count
    position.n_itemsets += node_count
    position.total_length += total_length
    position.work += estimate_table_work(frame, bit_count)
    frame.n_unvisited = frame.n_candidates - bit_count
    return EXTENDED


@inlined
def _may_use_table(parameters: SearchParameters, position: Record, frame: Record) -> bool:
    return (
        is_subtree_dense(frame, position.n_counted - frame.n_counted_before)
        and frame.n_unvisited > frame.n_earlier + 1
        and frame.n_blocks > 0
        and frame.length + 2 < parameters.max_len
        and parameters.kind == FREQUENT
        and not parameters.writes_paths
    )


@kernel
def search_frequent_itemsets(
    root: RootDatabase, buffers: SearchBuffers, parameters: SearchParameters, max_work: int
) -> int:
    """Write the frequent itemsets or candidate generators of `root`, by `parameters.kind`, to `buffers.nodes`.

    Pause after `max_work`, and return the kernel status.
    """
    position = buffers.position[0]
    position.work = 0
    while True:
        status = _advance_to_next_candidate(buffers, max_work)
        if status != _HAS_CANDIDATE:
            return status
        parent = buffers.frames[position.depth]
        if _may_use_table(parameters, position, parent):
            status = _write_from_table(root, buffers, parameters, parent)
            if status == NEEDS_MEMORY:
                return status
            if status == EXTENDED:
                continue
        rank, count, is_too_short = _peek_candidate(buffers, parameters, parent)
        remaining_consequents = parent.remaining_consequents
        if parameters.consequents_start <= rank < parameters.consequents_stop:
            remaining_consequents -= 1
        is_perfect = count == parent.count and parameters.kind == FREQUENT
        is_excluded = remaining_consequents < 0 or is_too_short
        if is_excluded or (
            is_perfect
            and position.depth > position.task_depth
            and _skip_perfect_extension_subtree(buffers, parameters, parent, rank)
        ):
            parent.n_unvisited -= 1
            continue

        should_descend = not _is_leaf_node(buffers, parameters, parent, remaining_consequents)
        if should_descend:
            child = buffers.frames[position.depth + 1]
            if is_perfect:  # the parent's projected database can be reused
                buffers.frames[position.depth + 1] = parent
                child.n_earlier = parent.n_unvisited
                child.length += 1
            elif _extend_itemset(root, buffers, parameters, parent, child) == NEEDS_MEMORY:
                return NEEDS_MEMORY
            else:
                maybe_compact_bitsets(root, buffers, parameters, parent, child)
            child.n_unvisited = child.n_candidates
            child.remaining_consequents = remaining_consequents
            child.n_counted_before = position.n_counted + 1
            child.n_itemsets_before = position.n_itemsets
            child.total_length_before = position.total_length
            should_descend = _can_reach_min_len(buffers, parameters, child)

        if parameters.writes_paths:
            buffers.path[position.depth] = rank
            position.written_length = min(position.written_length, position.depth)
            _write_path_if_admissible(buffers, parameters, count, position.depth + 1)
        else:
            _write_node(buffers, rank, position.depth, _NO_FLAG)
            _write_itemset_count(buffers, count, position.depth + 1)
        parent.n_unvisited -= 1
        if should_descend:
            position.depth += 1


@helper
def _apply_look_ahead(buffers: SearchBuffers, parameters: SearchParameters, child: Record) -> int:
    """Add all later candidates to `child` if their union reaches `parameters.min_count`.

    If the union is frequent, no other itemset can be maximal in the subtree (the look-ahead of Max-Miner). Return
    `EXTENDED` or `PRUNED`.
    """
    words = buffers.bitsets
    n_blocks = child.n_blocks
    width = n_blocks * BLOCK_WORDS
    intersection_start = child.rows_start + child.n_earlier * width
    count = child.count
    for candidate in range(child.n_earlier + 1, child.n_candidates):
        candidate_start = child.rows_start + candidate * width
        count = store_and_count_intersection(
            words, intersection_start, words, candidate_start, child.weights_start, n_blocks, words, child.bitsets_end
        )
        if count < parameters.min_count:
            return EXTENDED
        intersection_start = child.bitsets_end
    for candidate in range(child.n_earlier):
        candidate_start = child.rows_start + candidate * width
        if (
            count_intersection(words, intersection_start, words, candidate_start, child.weights_start, n_blocks)
            >= parameters.min_count
        ):
            return PRUNED
    for candidate in range(child.n_earlier, child.n_candidates):
        buffers.path[child.length] = buffers.candidates[child.candidates_start + candidate]
        child.length += 1
    child.n_candidates = 0
    child.n_earlier = 0
    child.count = count
    return EXTENDED


@kernel
def search_closed_itemsets(
    root: RootDatabase, buffers: SearchBuffers, parameters: SearchParameters, max_work: int
) -> int:
    """Write the closed or the maximal itemsets of `root`, by `parameters.kind`, to `buffers.nodes`.

    Each frame also counts the earlier candidates. These counts determine whether a superset has the same rows, or is
    frequent, so no thread needs the results of another. Pause after `max_work`, and return the kernel status.
    """
    position = buffers.position[0]
    position.work = 0
    while True:
        status = _advance_to_next_candidate(buffers, max_work)
        if status != _HAS_CANDIDATE:
            return status
        parent = buffers.frames[position.depth]
        rank, _, is_too_short = _peek_candidate(buffers, parameters, parent)
        if parameters.is_duplicate[rank] or is_too_short:
            parent.n_unvisited -= 1
            continue

        child = buffers.frames[position.depth + 1]
        buffers.path[parent.length] = rank
        position.written_length = min(position.written_length, parent.length)
        outcome = _extend_itemset(root, buffers, parameters, parent, child)
        if outcome == NEEDS_MEMORY:
            return NEEDS_MEMORY
        if (
            outcome == EXTENDED
            and parameters.kind == MAXIMAL
            and child.n_blocks
            and child.n_candidates > child.n_earlier + 1
        ):
            outcome = _apply_look_ahead(buffers, parameters, child)
        if outcome == EXTENDED and child.length <= parameters.max_len:
            if parameters.kind == CLOSED or child.n_candidates == 0:
                _write_path_if_admissible(buffers, parameters, child.count, child.length)
            maybe_compact_bitsets(root, buffers, parameters, parent, child)
            child.n_unvisited = child.n_candidates
            if child.length < parameters.max_len and _can_reach_min_len(buffers, parameters, child):
                position.depth += 1
        parent.n_unvisited -= 1
