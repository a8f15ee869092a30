"""The entries, occurrences and tokens of the pattern-growth search over sequences, and the kernels that build its root.

A token is twice an item's rank, plus SAME_STEP if the item is added to the pattern's last step (an itemset extension)
instead of starting a new step (a sequence extension). Steps are numbered consecutively across all sequences, and
entries are sorted by step and rank. Each run of entries ends with a sentinel whose step is NO_STEP.

An occurrence is a step at which the pattern can end. Its `span_end` is the last step that `max_span` allows, if the
pattern starts as late as possible. Span ends increase with the steps, so among the occurrences before an entry, the
last one has the latest `span_end` and is the one to extend with that entry.
"""

from typing import NamedTuple

import numpy as np

from rulemine._engine.kernels.pattern_growth import GrowthRoot
from rulemine._jit.compiler import inlined, kernel, make_record_dtype
from rulemine._utils.types import Int64Array, IntArray, RecordArray, UInt32Array, UInt64Array

SAME_STEP = 1
NO_STEP = 2**32 - 1
ENTRY = make_record_dtype([("token", np.uint32), ("step", np.uint32)])
OCCURRENCE = make_record_dtype(
    [
        ("next_entry", np.uint32),
        ("step", np.uint32),
        ("span_end", np.uint32),
        ("sequence", np.uint32),
        ("suffix_mask", np.uint64),  # a bit for each sibling whose item occurs later in the sequence
    ]
)
ACCUMULATOR = make_record_dtype(
    [
        ("count", np.int64),
        ("n_occurrences", np.int64),
        ("last_sequence", np.int64),  # 1 + the index of the last sequence in which the token was seen
        ("write_index", np.uint32),  # into the occurrence stack
        ("child_index", np.uint32),  # into the child stack, or 0 if the token is infrequent
    ]
)


class SequenceSearchParameters(NamedTuple):
    """The constraints of one search, and the flags of the optimizations that they permit."""

    min_count: int
    max_count: int
    min_len: int
    max_len: int
    min_steps: int
    sequence_weights: Int64Array  # in fixed-point units
    sequence_hashes: Int64Array  # a random number per sequence
    gap_ends: UInt32Array  # per step, the last step that may follow it; empty if there is no `max_gap`
    entries: RecordArray  # of the whole database
    entry_offsets: Int64Array  # per sequence, into `entries`; empty unless `is_closed` and there is no time limit
    needs_all_occurrences: bool  # otherwise the first occurrence in each sequence suffices
    uses_masks: bool  # implies that every weight is 1
    is_closed: bool  # skip patterns with a child of equal count, and score the others by a hash of their sequences
    skips_dominated: bool


@inlined
def compute_window_end(occurrences: RecordArray, index: int, gap_ends: UInt32Array) -> int:
    """Return the last step that can extend `occurrences[index]`, bounded by the time limits and the next occurrence."""
    occurrence = occurrences[index]
    last_step = occurrence.span_end
    if len(gap_ends):
        last_step = min(last_step, gap_ends[occurrence.step])
    if index + 1 < len(occurrences):
        last_step = min(last_step, occurrences[index + 1].step)
    return last_step


@kernel
def find_last_steps_within(offsets: IntArray, ticks: UInt64Array, max_ticks: np.uint64, output: UInt32Array) -> None:
    """Write to `output`, for each step, the last step of its sequence that is at most `max_ticks` later.

    `offsets` delimits the steps of each sequence, and `ticks` contains the time of each step.
    """
    for sequence in range(len(offsets) - 1):
        last_step = offsets[sequence]
        for step in range(offsets[sequence], offsets[sequence + 1]):
            last_step = max(last_step, step)
            while last_step + 1 < offsets[sequence + 1] and ticks[last_step + 1] - ticks[step] <= max_ticks:
                last_step += 1
            output[step] = last_step


@kernel
def write_root(
    offsets: IntArray,
    sequence_range: tuple[int, int],
    steps: tuple[IntArray, IntArray],
    first_entry: int,
    span_ends: UInt32Array,
    write_indices: Int64Array,
    root: GrowthRoot,
) -> None:
    """Write `steps`, which are those of the sequences in `sequence_range`, to `root`.

    The entries start at `first_entry`, and each rank's occurrences at `write_indices[rank]`.
    """
    step_offsets, ranks = steps
    first_step = offsets[sequence_range[0]]
    for sequence in range(sequence_range[0], sequence_range[1]):
        for step in range(offsets[sequence], offsets[sequence + 1]):
            for index in range(step_offsets[step - first_step], step_offsets[step - first_step + 1]):
                entry = root.entries[first_entry + index]
                entry.token = 2 * ranks[index]
                entry.step = step
                occurrence = root.occurrences[write_indices[ranks[index]]]
                occurrence.next_entry = first_entry + index + 1
                occurrence.step = step
                occurrence.span_end = span_ends[step]
                occurrence.sequence = sequence
                write_indices[ranks[index]] += 1
