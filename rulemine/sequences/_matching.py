"""Conversion of sequences to the kernels' memory layout, and matching of patterns against them."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import numpy as np

from rulemine._core.itemset_array import ItemsetArray
from rulemine._core.rows import SparseRows, compute_offsets, invert_ids, split_rows, translate_codes
from rulemine._core.sequence_database import SequenceDatabase, TimeLimits
from rulemine._engine.kernels.pattern_growth import GrowthRoot
from rulemine._engine.kernels.state import DONE, PAUSED
from rulemine._engine.pattern_growth import allocate_occurrences
from rulemine._engine.scheduler import (
    WORK_PER_CALL,
    CallResult,
    KernelWorker,
    Scheduler,
    Task,
    split_by_count,
)
from rulemine._utils.parallel import map_tasks
from rulemine._utils.types import (
    Int64Array,
    IntArray,
    UInt32Array,
)
from rulemine.sequences._kernels.matching import OccurrenceIndex, OccurrenceStack, match_patterns
from rulemine.sequences._kernels.state import ENTRY, NO_STEP, OCCURRENCE, find_last_steps_within, write_root
from rulemine.sequences._pattern_array import PatternArray

_MATCHES_PER_CALL = 2**18


def find_last_steps(data: SequenceDatabase, duration: Fraction | None) -> UInt32Array:
    """Return, for each step of `data`, the index of the last step of its sequence that is at most `duration` later."""
    last_steps = np.empty(len(data.steps), np.uint32)
    max_ticks = np.uint64(data.time_scale.to_tick_limit(duration))

    def fill_span(span: Task) -> None:
        with np.errstate(over="ignore"):  # differences wrap around, which NumPy reports if Numba is off
            find_last_steps_within(
                data.offsets[span[0] : span[1] + 1], data.ticks.view(np.uint64), max_ticks, last_steps
            )

    map_tasks(fill_span, split_rows(len(data), len(data.steps), 0))
    return last_steps


class _RankedSpan(NamedTuple):
    """The steps of a range of sequences, with the ranks of each step in ascending order."""

    steps: tuple[IntArray, IntArray]  # offsets and ranks
    rank_counts: Int64Array
    sequence_lengths: IntArray  # in entries
    has_joint_steps: bool


def _rank_span(data: SequenceDatabase, item_ranks: IntArray, rank_count: int, span: Task) -> _RankedSpan:
    """Return the sequences of `data` in `span` in terms of `item_ranks`, without the items whose rank is −1."""
    offsets = data.offsets[span[0] : span[1] + 1]
    step_offsets = data.steps.offsets[offsets[0] : offsets[-1] + 1]
    ranks = translate_codes(data.steps.items[step_offsets[0] : step_offsets[-1]].view(np.int32), item_ranks)
    steps = SparseRows.from_offsets(step_offsets - step_offsets[0], ranks, rank_count)
    sizes = steps.compute_lengths()
    has_joint_steps = bool(sizes.max(initial=0) > 1)
    ranks = steps.items.view(np.int32)
    if has_joint_steps:
        ranks = ItemsetArray.from_lengths(sizes, ranks).items
    sequence_lengths = np.diff(steps.offsets[offsets - offsets[0]])
    return _RankedSpan((steps.offsets, ranks), steps.count_items(None), sequence_lengths, has_joint_steps)


@dataclass(frozen=True)
class Layout:
    """The kernels' layout of sequences. The occurrences of rank r are `root.occurrences[offsets[r]:offsets[r + 1]]`."""

    root: GrowthRoot
    offsets: Int64Array
    entry_offsets: Int64Array  # per sequence, into `root.entries`
    gap_ends: UInt32Array
    has_joint_steps: bool  # whether any step contains more than one ranked item
    max_length: int  # the maximum number of item occurrences in a sequence

    @classmethod
    def from_database(cls, data: SequenceDatabase, ids: IntArray, limits: TimeLimits) -> Layout:
        """Build the layout of `data` restricted to the items `ids`, where `ids[r]` has the rank r."""
        spans = split_rows(len(data), len(data.steps.items), len(ids))
        ranked_spans = map_tasks(partial(_rank_span, data, invert_ids(ids, len(data.labels)), len(ids)), spans)
        preceding_counts = np.cumsum([np.zeros(len(ids), np.int64), *(span.rank_counts for span in ranked_spans)], 0)
        offsets = compute_offsets(preceding_counts[-1])
        sequence_lengths = np.concatenate([span.sequence_lengths for span in ranked_spans])
        entry_offsets = compute_offsets(sequence_lengths)
        root = GrowthRoot(np.empty(offsets[-1] + 1, ENTRY), allocate_occurrences(offsets[-1], OCCURRENCE))
        root.entries["step"][-1] = NO_STEP
        span_ends = find_last_steps(data, limits.max_span)

        def write_span(index: int) -> None:
            first_entry = int(entry_offsets[spans[index][0]])
            write_indices = offsets[:-1] + preceding_counts[index]
            write_root(
                data.offsets, spans[index], ranked_spans[index].steps, first_entry, span_ends, write_indices, root
            )

        map_tasks(write_span, range(len(spans)))
        gap_ends = np.empty(0, np.uint32) if limits.max_gap is None else find_last_steps(data, limits.max_gap)
        has_joint_steps = any(span.has_joint_steps for span in ranked_spans)
        return cls(root, offsets, entry_offsets, gap_ends, has_joint_steps, int(sequence_lengths.max(initial=0)))


def build_occurrence_index(data: SequenceDatabase, limits: TimeLimits) -> OccurrenceIndex:
    layout = Layout.from_database(data, np.arange(len(data.labels)), limits)
    return OccurrenceIndex(layout.offsets, layout.root.occurrences, layout.gap_ends, data.fixed_point_weights)


def measure_occurrence_stack(patterns: PatternArray, index: OccurrenceIndex) -> tuple[int, int]:
    """Return the maximum length of `patterns`, and the maximum total occurrence count of one pattern's items."""
    items = patterns.flat_items
    return int(items.lengths.max(initial=0)), int(items.reduce(np.add, np.diff(index.offsets)).max(initial=0))


def allocate_occurrence_stack(max_length: int, max_occurrences: int) -> OccurrenceStack:
    return np.empty(max_length + 1, np.int64), np.empty(max_occurrences, OCCURRENCE)


class _SortedPatterns(NamedTuple):
    """Patterns in lexicographic order, in which those with a common prefix are adjacent."""

    offsets: Int64Array
    tokens: IntArray
    original_indices: IntArray
    stack_sizes: tuple[int, int]


class _MatchingWorker(KernelWorker[None]):
    """Writes the count of each pattern in the task's range to `counts`, and passes its matches to `consume_matches`."""

    def __init__(
        self,
        index: OccurrenceIndex,
        patterns: _SortedPatterns,
        counts: Int64Array,
        n_sequences: int,
        consume_matches: Callable[[Int64Array], None] | None,
    ) -> None:
        self._index = index
        self._patterns = patterns
        self._counts = counts
        self._consume_matches = consume_matches
        self._stack = allocate_occurrence_stack(*patterns.stack_sizes)
        self._matches = np.empty((n_sequences + _MATCHES_PER_CALL if consume_matches else 0, 2), np.int64)

    def start_task(self, task: Task) -> None:
        self._start, self._stop = task
        self._n_finished = self._n_matches = 0

    def prepare_call(self) -> None:
        self._start += self._n_finished

    def call_kernel(self) -> int:
        patterns = (self._patterns.offsets[self._start :], self._patterns.tokens)
        counts = self._counts[self._start : self._stop]
        self._n_finished, self._n_matches = match_patterns(
            self._index, patterns, self._stack, counts, self._matches, WORK_PER_CALL
        )
        return DONE if self._n_finished == len(counts) else PAUSED

    def collect_output(self, *, is_done: bool) -> CallResult[None]:
        if self._consume_matches:
            matches = self._matches[: self._n_matches]
            matches[:, 0] = self._patterns.original_indices[self._start + matches[:, 0]]
            self._consume_matches(matches)
        return CallResult()

    def get_progress(self, *, is_done: bool) -> int:
        return self._n_finished


def count_patterns(
    patterns: PatternArray,
    data: SequenceDatabase,
    times: TimeLimits,
    consume_matches: Callable[[Int64Array], None] | None = None,
) -> Int64Array:
    """Return the count of each pattern in `data`, which must have the same item ids as `patterns`.

    `consume_matches` is called from worker threads with a matrix of matches, as (pattern index, sequence index) rows.
    """
    index = build_occurrence_index(data, times)
    order = patterns.argsort_lexicographically(len(data.labels))
    ordered = patterns.take(order)
    sorted_patterns = _SortedPatterns(
        offsets=ordered.flat_items.offsets.astype(np.int64),
        tokens=ordered.to_tokens(),
        original_indices=order,
        stack_sizes=measure_occurrence_stack(ordered, index),
    )
    counts = np.empty(len(order), np.int64)
    create_worker = partial(_MatchingWorker, index, sorted_patterns, counts, len(data), consume_matches)
    tasks = split_by_count(len(order), tasks_per_thread=8, min_task_size=256)
    Scheduler(create_worker).run_tasks(tasks, "Counting patterns", len(order))
    return counts[np.argsort(order)]


def find_matching_sequences(pattern: PatternArray, data: SequenceDatabase, times: TimeLimits) -> Int64Array:
    """Return the indices of the sequences of `data` that contain `pattern`."""
    sequence_indices = [np.empty(0, np.int64)]
    count_patterns(pattern, data, times, lambda matches: sequence_indices.append(matches[:, 1].copy()))
    return np.concatenate(sequence_indices)
