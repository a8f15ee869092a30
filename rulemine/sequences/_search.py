"""The PrefixSpan search for frequent or closed sequential patterns."""

from dataclasses import replace

import numpy as np

from rulemine._core.constraints import UNLIMITED, Constraints, Limits
from rulemine._core.rows import SparseRows, compute_offsets
from rulemine._core.sequence_database import SequenceDatabase, TimeLimits, TimeScale
from rulemine._engine.pattern_growth import PatternGrowthSearch, build_root_children, decode_patterns
from rulemine._utils.parallel import map_tasks, split_range
from rulemine._utils.types import BoolArray, Int64Array, IntArray, RecordArray
from rulemine.sequences._kernels.matching import mark_contained_patterns
from rulemine.sequences._kernels.search import search_sequences
from rulemine.sequences._kernels.state import ACCUMULATOR, SequenceSearchParameters
from rulemine.sequences._matching import Layout, count_patterns
from rulemine.sequences._pattern_array import PatternArray

# Up to this `max_len`, enumerating all patterns with one more item is faster than enumerating all closed patterns.
_MAX_BOUNDED_SEARCH_LENGTH = 4
_CANDIDATES_PER_CLOSED_PATTERN = 10
_MIN_CANDIDATE_LIMIT = 2_000_000


def find_patterns(
    database: SequenceDatabase, time_limits: TimeLimits, constraints: Constraints, limits: Limits
) -> tuple[PatternArray, Int64Array]:
    """Return the patterns of `database` that satisfy `constraints` and `time_limits`, and their counts."""
    if not database.fixed_point_weights.all():
        database = database.clear_zero_weight_sequences()
    if constraints.kind == "closed":
        constraints = replace(constraints, min_count=max(constraints.min_count, 1))
        return _find_closed_patterns(database, time_limits, constraints, limits)
    if constraints.min_count == 0:
        return _enumerate_all_patterns(database, time_limits, constraints, limits)
    patterns, records = _run_prefixspan(database, time_limits, constraints, limits)
    return patterns, records["count"].copy()


def _run_prefixspan(
    database: SequenceDatabase, time_limits: TimeLimits, constraints: Constraints, limits: Limits
) -> tuple[PatternArray, RecordArray]:
    """Return the patterns that the kernel emits for `database`, and the `PATTERN_RECORD` of each.

    The kernel applies `constraints` and `time_limits`.
    """
    counts = database.flat_database.item_counts
    ids = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= constraints.min_count)]
    layout = Layout.from_database(database, ids, time_limits)
    is_closed = constraints.kind == "closed"
    needs_all_occurrences = layout.has_joint_steps or bool(time_limits)
    parameters = SequenceSearchParameters(
        min_count=constraints.min_count,
        max_count=constraints.max_count,
        min_len=constraints.min_len,
        max_len=constraints.max_len,
        min_steps=constraints.min_steps,
        sequence_weights=database.fixed_point_weights,
        sequence_hashes=np.random.default_rng(0).integers(0, 2**63, len(database) if is_closed else 0),
        gap_ends=layout.gap_ends,
        entries=layout.root.entries,
        entry_offsets=layout.entry_offsets if is_closed and not time_limits else np.empty(0, np.int64),
        needs_all_occurrences=needs_all_occurrences,
        uses_masks=not (needs_all_occurrences or is_closed) and database.flat_database.fixed_point_weights is None,
        is_closed=is_closed,
        skips_dominated=is_closed and constraints.max_len == UNLIMITED,
    )
    children = build_root_children(2 * np.arange(len(ids)), counts[ids], layout.offsets)
    max_depth = min(layout.max_length, constraints.max_len)
    search = PatternGrowthSearch(
        search_sequences,
        layout.root,
        children,
        np.zeros(2 * len(ids), ACCUMULATOR),
        max_depth,
        prunes_siblings=parameters.skips_dominated,
        measure_suffixes=lambda occurrences: occurrences["span_end"] - occurrences["step"] + 1,
    )
    chunks = search.find_all_patterns(parameters, constraints.min_count, limits)
    dtype = database.labels.dtype
    if layout.has_joint_steps:
        records, tokens = decode_patterns(chunks, (2 * ids[:, None] + [0, 1]).astype(np.uint32).ravel())
        return PatternArray.from_tokens(records["length"], tokens, dtype), records
    records, items = decode_patterns(chunks, ids.repeat(2).astype(dtype))
    return PatternArray.from_single_item_steps(records["length"], items), records


def _enumerate_all_patterns(
    database: SequenceDatabase, time_limits: TimeLimits, constraints: Constraints, limits: Limits
) -> tuple[PatternArray, Int64Array]:
    """Return all patterns within `constraints`, including those with a count of 0, and their counts in `database`.

    The patterns are mined from one synthetic sequence with every item in every step, then counted with `time_limits`.
    """
    n_items = len(database.labels)
    n_steps = constraints.max_len
    limits.check_pattern_count(min(n_items, 2**20) ** min(n_steps, 64), n_steps**2 * n_items / 2)
    steps = SparseRows(
        compute_offsets(np.full(n_steps, n_items)), np.tile(np.arange(n_items, dtype=np.uint32), n_steps), n_items
    )
    synthetic = SequenceDatabase.from_steps(
        np.array([0, n_steps]), steps, np.arange(n_steps), TimeScale(), database.labels
    )
    patterns, _ = _run_prefixspan(synthetic, TimeLimits(), replace(constraints, min_count=1, max_count=1), limits)
    counts = count_patterns(patterns, database, time_limits)
    indices = np.flatnonzero(counts <= constraints.max_count)
    return patterns.take(indices), counts[indices]


def _find_closed_patterns(
    database: SequenceDatabase, time_limits: TimeLimits, constraints: Constraints, limits: Limits
) -> tuple[PatternArray, Int64Array]:
    """Return the closed patterns of `database` that satisfy `constraints` and `time_limits`, and their counts.

    The kernel emits all closed patterns and some non-closed patterns, each contained in a closed pattern of equal
    count. Without `max_gap`, such a pair occurs in the same sequences, so superpatterns with one more item determine
    closedness.
    """
    has_gap = time_limits.max_gap is not None
    is_bounded = constraints.max_len <= _MAX_BOUNDED_SEARCH_LENGTH and not has_gap
    max_len = constraints.max_len + 1 if is_bounded else UNLIMITED
    max_candidates = min(
        max(_CANDIDATES_PER_CLOSED_PATTERN * limits.max_patterns, _MIN_CANDIDATE_LIMIT),
        limits.relax_for_intermediates().max_patterns,
    )
    patterns, records = _run_prefixspan(
        database, time_limits, replace(constraints, max_len=max_len), replace(limits, max_patterns=max_candidates)
    )
    lengths = records["length"]
    group_keys = [records["count"]] if has_gap else [records["count"], records["score"]]
    indices = np.flatnonzero(
        ~_compute_containment_mask(patterns, lengths, group_keys) & (lengths <= constraints.max_len)
    )
    limits.check_result_count(len(indices))
    return patterns.take(indices), records["count"][indices]


def _find_run_starts(columns: list[IntArray]) -> IntArray:
    """Return, for each row of `columns`, the index at which its run of equal rows starts."""
    is_start = np.logical_or.reduce([np.diff(column, prepend=-1) != 0 for column in columns])
    return np.flatnonzero(is_start)[np.cumsum(is_start) - 1]


def _compute_containment_mask(patterns: PatternArray, lengths: IntArray, group_keys: list[IntArray]) -> BoolArray:
    """Return a mask of the `patterns` that are contained in a longer pattern with equal values in all `group_keys`."""
    order = np.lexsort([-lengths, *group_keys])
    group_keys = [key[order] for key in group_keys]
    candidate_ranges = np.column_stack([_find_run_starts(group_keys), _find_run_starts([*group_keys, lengths[order]])])
    sorted_patterns = patterns.take(order)
    items = sorted_patterns.steps.items
    item_bits = np.uint64(1) << np.arange(int(items.max(initial=0)) + 1, dtype=np.uint64) % np.uint64(64)
    signatures = sorted_patterns.flat_items.reduce(np.bitwise_or, item_bits)
    flat_patterns = (sorted_patterns.offsets, sorted_patterns.steps.offsets, items)
    is_contained = np.empty(len(order), bool)
    task_size = 2**24 // int(np.diff(candidate_ranges).max(initial=0) + 100) + 1

    def mark_range(index_range: tuple[int, int]) -> None:
        mark_contained_patterns(flat_patterns, signatures, candidate_ranges, index_range, is_contained)

    map_tasks(mark_range, split_range(len(order), task_size))
    return is_contained[np.argsort(order)]
