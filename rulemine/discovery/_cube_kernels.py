"""Finds the rules with three antecedent items from data cubes, which are histograms over three *dimensions*.

A dimension is a set of items, such as the conditions on one column. Its *levels* are the classes of rows that have the
same of these items. One pass over the rows fills a cube of levels. Sums along each axis then give the counts of all
triples of items, at a cost that is independent of the number of rows. Each dimension ends with a *total*, a virtual
item that all rows contain, so the cube also has the counts of each rule's parents.
"""

from typing import NamedTuple

import numpy as np

from rulemine._engine.kernels.state import DONE, PAUSED
from rulemine._jit.compiler import helper, inlined, kernel, make_record_dtype
from rulemine._jit.intrinsics import ONE, count_trailing_zeros
from rulemine._utils.types import Array, Int64Array, RecordArray, UInt8Array
from rulemine.discovery._kernels import Bounds, can_reach_significance

AXIS_COUNT = 3
_TIER = AXIS_COUNT - 1
STEPS_PER_ROW, STEPS_PER_CELL = 1, 3

# An item's rows are those of its predecessor, an earlier item of its dimension or −1, and of the bitset `added_levels`.
ITEM = make_record_dtype([("id", np.int64), ("predecessor", np.int64), ("added_levels", np.uint64)])
CURSOR = make_record_dtype([(name, np.int64) for name in ("next_cube", "stop_cube", "rule_count", "work")])


class Dimensions(NamedTuple):
    levels: UInt8Array  # dimension × row
    level_counts: Int64Array
    items: RecordArray  # dimension × index: ITEM records
    item_counts: Int64Array  # including the total
    triples: Int64Array  # triple × axis: the ascending dimensions of each cube


class Consequents(NamedTuple):
    indicators: UInt8Array  # consequent × row
    row_weights: Int64Array  # empty if all are 1
    kinds: Int64Array
    ranks: Int64Array
    ids: Int64Array


class CubeBuffers(NamedTuple):
    """One thread's state and output. Cube i belongs to the triple and the consequent `divmod(i, consequent count)`."""

    cursor: RecordArray  # one CURSOR
    cube: Int64Array  # (false positives, true positives) × axis 0 × axis 1 × axis 2
    scratch: Int64Array  # as large as `cube`
    candidates: RecordArray  # of CANDIDATE
    antecedents: Int64Array  # candidate × axis: item ids


@helper
def _fill_histogram(
    dimensions: Dimensions, triple: Int64Array, indicators: UInt8Array, weights: Int64Array, out: Int64Array
) -> None:
    """Write the weight of each combination of levels to `out`, in the order axis 2 × indicator × axis 0 × axis 1."""
    first, second, third = dimensions.levels[triple[0]], dimensions.levels[triple[1]], dimensions.levels[triple[2]]
    first_stride = dimensions.level_counts[triple[1]]
    indicator_stride = first_stride * dimensions.level_counts[triple[0]]
    for cell in range(2 * indicator_stride * dimensions.level_counts[triple[2]]):
        out[cell] = 0
    for row in range(len(indicators)):
        plane = 2 * np.int64(third[row]) + indicators[row]
        index = plane * indicator_stride + first[row] * first_stride + second[row]
        out[np.uint64(index)] += weights[row] if len(weights) else 1


@inlined
def sum_levels(
    dimensions: Dimensions, dimension: int, outer_size: int, inner_size: int, source: Array, out: Array
) -> None:
    """Convert `source`, of the shape `outer_size` × levels of `dimension` × `inner_size`, to its items in `out`."""
    items = dimensions.items[dimension, : dimensions.item_counts[dimension]]
    level_count = dimensions.level_counts[dimension]
    for outer in range(outer_size):
        for index in range(len(items)):
            item = items[index]
            sums = out[(outer * len(items) + index) * inner_size :]
            previous_sums = out[(outer * len(items) + max(item.predecessor, 0)) * inner_size :]
            for inner in range(inner_size):
                sums[inner] = previous_sums[inner] if item.predecessor >= 0 else 0
            levels = item.added_levels
            while levels:
                level_weights = source[(outer * level_count + count_trailing_zeros(levels)) * inner_size :]
                for inner in range(inner_size):
                    sums[inner] += level_weights[inner]
                levels &= levels - ONE


@helper
def _build_cube(
    dimensions: Dimensions, triple: Int64Array, indicators: UInt8Array, weights: Int64Array, buffers: CubeBuffers
) -> None:
    """Fill `buffers.cube`. Axis 2 is summed while it is outermost, so that all sums add contiguous vectors."""
    cube, scratch = buffers.cube, buffers.scratch
    outer_size = 2 * dimensions.level_counts[triple[0]]
    plane_size = outer_size * dimensions.level_counts[triple[1]]
    height, width = dimensions.item_counts[triple[1]], dimensions.item_counts[triple[2]]
    _fill_histogram(dimensions, triple, indicators, weights, cube)
    sum_levels(dimensions, triple[2], 1, plane_size, cube, scratch)
    for cell in range(plane_size):
        for index in range(width):
            cube[np.uint64(cell * width + index)] = scratch[np.uint64(index * plane_size + cell)]
    sum_levels(dimensions, triple[1], outer_size, width, cube, scratch)
    sum_levels(dimensions, triple[0], 2, height * width, scratch, cube)


@inlined
def _may_improve_on(
    false_positives: Int64Array, true_positives: Int64Array, cell: int, parent_cell: int, bounds: Bounds
) -> bool:
    """Return whether the rule in `cell` may have a significantly higher confidence than that in `parent_cell`."""
    count, parent_count = true_positives[np.uint64(cell)], true_positives[np.uint64(parent_cell)]
    antecedent_count = count + false_positives[np.uint64(cell)]
    total = parent_count + false_positives[np.uint64(parent_cell)]
    return can_reach_significance(count, antecedent_count, parent_count, total, bounds, _TIER)


@helper
def _emit_rules(
    dimensions: Dimensions,
    triple: Int64Array,
    consequents: Consequents,
    consequent: int,
    bounds: Bounds,
    buffers: CubeBuffers,
) -> None:
    """Write the rules of `buffers.cube` that are within `bounds`, and in which each item may be productive."""
    first, second, third = dimensions.items[triple[0]], dimensions.items[triple[1]], dimensions.items[triple[2]]
    height, width = dimensions.item_counts[triple[1]], dimensions.item_counts[triple[2]]
    size = dimensions.item_counts[triple[0]] * height * width
    false_positives, true_positives = buffers.cube, buffers.cube[size:]
    kind, rank = consequents.kinds[consequent], consequents.ranks[consequent]
    min_true_positives = bounds.min_true_positives[_TIER, kind, rank]
    slope, intercept = bounds.slopes[kind, rank], bounds.intercepts[kind, rank]
    cursor = buffers.cursor[0]
    for i in range(dimensions.item_counts[triple[0]] - 1):
        for j in range(i + 1 if triple[0] == triple[1] else 0, height - 1):
            start = (i * height + j) * width
            parent_cell = start + width - 1
            if true_positives[parent_cell] < min_true_positives:
                continue
            passing_count = 0
            for cell in range(start, parent_cell):  # vectorized; nearly all cells fail
                passing_count += _may_improve_on(false_positives, true_positives, cell, parent_cell, bounds)
            if not passing_count:
                continue
            for k in range(j + 1 if triple[1] == triple[2] else 0, width - 1):
                cell = start + k
                count = true_positives[cell]
                other_parent_cells = ((i + 1) * height - 1) * width + k, size - (height - j) * width + k
                if (
                    _may_improve_on(false_positives, true_positives, cell, other_parent_cells[0], bounds)
                    and _may_improve_on(false_positives, true_positives, cell, other_parent_cells[1], bounds)
                    and _may_improve_on(false_positives, true_positives, cell, parent_cell, bounds)
                    and _may_improve_on(false_positives, true_positives, cell, size - 1, bounds)
                    and count >= min_true_positives
                    and false_positives[cell] <= slope * (count - intercept)
                    and consequents.ids[consequent] not in (first[i].id, second[j].id, third[k].id)
                ):
                    candidate, antecedent = (
                        buffers.candidates[cursor.rule_count],
                        buffers.antecedents[cursor.rule_count],
                    )
                    antecedent[0], antecedent[1], antecedent[2] = first[i].id, second[j].id, third[k].id
                    candidate.antecedent, candidate.kind, candidate.consequent = cursor.rule_count, kind, rank
                    candidate.true_positives, candidate.antecedent_count = count, count + false_positives[cell]
                    cursor.rule_count += 1
    cursor.work += STEPS_PER_CELL * size + STEPS_PER_ROW * dimensions.levels.shape[1]


@kernel
def search_cubes(
    dimensions: Dimensions, consequents: Consequents, bounds: Bounds, buffers: CubeBuffers, max_work: int
) -> int:
    """Write the rules within `bounds` of the cubes in the cursor's range to `buffers`. Return `DONE` or `PAUSED`."""
    cursor = buffers.cursor[0]
    while cursor.next_cube < cursor.stop_cube:
        if cursor.work > max_work or cursor.rule_count + len(buffers.cube) // 2 > len(buffers.candidates):
            return PAUSED
        triple_index, consequent = divmod(cursor.next_cube, len(consequents.ids))
        triple = dimensions.triples[triple_index]
        _build_cube(dimensions, triple, consequents.indicators[consequent], consequents.row_weights, buffers)
        _emit_rules(dimensions, triple, consequents, consequent, bounds, buffers)
        cursor.next_cube += 1
    return DONE
