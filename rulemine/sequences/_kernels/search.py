"""Pattern-growth search for sequential patterns, after PrefixSpan (Pei et al. 2001).

Counting has a fast path for unweighted sequences of single items without time limits. If a frame has at most
`_MASK_BITS` children, each of their occurrences records in `suffix_mask` which of those items occur later in its
sequence. A child's extensions are then counted without reading any entry, and most children have no frequent extension.
"""

import numpy as np

from rulemine._core.kernels.itemsets import shell_sort
from rulemine._engine.kernels.pattern_growth import (
    GrowthBuffers,
    GrowthRoot,
    advance_to_next_child,
    descend_to_child,
    emit_pattern,
    get_entries,
    get_occurrences,
    has_capacity,
    open_frame,
    should_pause,
)
from rulemine._engine.kernels.state import DONE, NEEDS_MEMORY, PAUSED
from rulemine._jit.compiler import helper, inlined, kernel
from rulemine._jit.intrinsics import ONE, prefetch
from rulemine._utils.types import Record, RecordArray, UInt32Array
from rulemine.sequences._kernels.state import NO_STEP, SAME_STEP, SequenceSearchParameters, compute_window_end

_MASK_BITS = 64
_MAX_MASK_DEPTH = 32  # each frame with masks copies its entries
_LOW_BITS = np.uint64(0x0101010101010101)
_MAX_BYTE = 255
_PREFETCH_DISTANCE = 8  # in occurrences
_DOMINATED = -1  # the score of a child whose subtree has no closed pattern


@inlined
def _prefetch_entries(entries: RecordArray, occurrences: RecordArray, index: int) -> None:
    """Prefetch the first two cache lines of the `entries` of an occurrence that follows `occurrences[index]`."""
    entry_index = np.int64(occurrences[min(index + _PREFETCH_DISTANCE, len(occurrences) - 1)].next_entry)
    prefetch(entries, entry_index)
    prefetch(entries, entry_index + 8)


@helper
def _count_extensions_from_masks(occurrences: RecordArray, siblings: RecordArray, buffers: GrowthBuffers) -> int:
    """Count the extensions from the `suffix_mask` of `occurrences`, and return the number of touched tokens.

    Bit b represents `siblings[b]`. Eight words count all 64 bits in parallel, with one byte per bit.
    """
    counters = buffers.scratch.view(np.uint64)
    for start in range(0, len(occurrences), _MAX_BYTE):
        c0 = c1 = c2 = c3 = c4 = c5 = c6 = c7 = np.uint64(0)
        for occurrence in occurrences[start : start + _MAX_BYTE]:
            mask = occurrence.suffix_mask
            c0 += mask & _LOW_BITS
            c1 += mask >> np.uint64(1) & _LOW_BITS
            c2 += mask >> np.uint64(2) & _LOW_BITS
            c3 += mask >> np.uint64(3) & _LOW_BITS
            c4 += mask >> np.uint64(4) & _LOW_BITS
            c5 += mask >> np.uint64(5) & _LOW_BITS
            c6 += mask >> np.uint64(6) & _LOW_BITS
            c7 += mask >> np.uint64(7) & _LOW_BITS
        counters[0], counters[1], counters[2], counters[3] = c0, c1, c2, c3
        counters[4], counters[5], counters[6], counters[7] = c4, c5, c6, c7
        for bit in range(len(siblings)):
            accumulator = buffers.token_statistics[siblings[bit].token]
            accumulator.count += np.int64(counters[bit & 7] >> np.uint64(bit & ~7) & np.uint64(_MAX_BYTE))
            accumulator.n_occurrences = accumulator.count
    for bit in range(len(siblings)):
        buffers.touched_tokens[bit] = siblings[bit].token
    return len(siblings)


@helper
def _deliver_occurrences_with_masks(occurrences: RecordArray, buffers: GrowthBuffers, depth: int) -> None:
    """Write the occurrences of all children of the frame at `depth`, with `suffix_mask` set, to `buffers.occurrences`.

    The frame's `occurrences` must refer to a copy of exactly its children's entries. The entries are read backwards, so
    an item's first occurrence in a sequence is written last and overwrites its later occurrences.
    """
    frame = buffers.frames[depth]
    entries = buffers.entries
    accumulators = buffers.token_statistics
    output = buffers.occurrences
    first_child = np.uint64(frame.next)
    for child in buffers.children[frame.next : frame.stop]:
        child.stop = child.start + child.count
        accumulators[child.token].write_index = child.stop
    entry_index = np.uint64(frame.entries_end - 1)
    mask = np.uint64(0)
    for index in range(len(occurrences) - 1, -1, -1):
        start = np.uint64(occurrences[index].next_entry)
        span_end = occurrences[index].span_end
        sequence = occurrences[index].sequence
        if index + 1 < len(occurrences) and occurrences[index + 1].sequence != sequence:
            mask = np.uint64(0)
        while entry_index > start:
            entry = entries[entry_index - ONE]
            accumulator = accumulators[entry.token]
            bit = np.uint64(accumulator.child_index) - first_child
            write_index = np.uint64(accumulator.write_index) - (~mask >> bit & ONE)
            accumulator.write_index = write_index
            child_occurrence = output[write_index]
            child_occurrence.next_entry = entry_index
            child_occurrence.step = entry.step
            child_occurrence.span_end = span_end
            child_occurrence.sequence = sequence
            child_occurrence.suffix_mask = mask
            mask |= ONE << bit
            entry_index -= ONE


@helper
def _count_extensions_from_entries(
    parameters: SequenceSearchParameters, entries: RecordArray, occurrences: RecordArray, buffers: GrowthBuffers
) -> tuple[int, int]:
    """Count each extension of `occurrences` in `entries`, and append each distinct token to `buffers.touched_tokens`.

    Return the number of touched tokens and the number of entries read.
    """
    accumulators = buffers.token_statistics
    n_touched = 0
    n_entries = 0
    for index in range(len(occurrences)):
        _prefetch_entries(entries, occurrences, index)
        step = occurrences[index].step
        last_step = compute_window_end(occurrences, index, parameters.gap_ends)
        weight = 1 if parameters.uses_masks else parameters.sequence_weights[occurrences[index].sequence]
        sequence_stamp = np.int64(occurrences[index].sequence) + 1
        entry_index = np.uint64(occurrences[index].next_entry)
        while entries[entry_index].step <= last_step:
            token = np.uint64(entries[entry_index].token) + np.uint64(entries[entry_index].step == step)
            accumulator = accumulators[token]
            if not accumulator.last_sequence:
                buffers.touched_tokens[n_touched] = token
                n_touched += 1
            # All ones or 0. A comparison would compile to a branch.
            is_new_sequence = (accumulator.last_sequence - sequence_stamp) >> 63
            accumulator.count += weight & is_new_sequence
            accumulator.n_occurrences += 1 & (is_new_sequence | parameters.needs_all_occurrences)
            accumulator.last_sequence = sequence_stamp
            entry_index += ONE
            n_entries += 1
    return n_touched, n_entries


@inlined
def _reset_accumulator(accumulator: Record) -> None:
    accumulator.count = accumulator.n_occurrences = accumulator.last_sequence = accumulator.child_index = 0


@helper
def _select_frequent_tokens(
    parameters: SequenceSearchParameters, accumulators: RecordArray, tokens: UInt32Array
) -> tuple[int, int, int]:
    """Move the `tokens` whose count is at least `min_count` to the front, and reset the other `accumulators`.

    Return the number of frequent tokens, of their occurrences, and of the occurrences of the infrequent tokens.
    """
    n_frequent = n_remaining = n_pruned = 0
    for token in tokens:
        accumulator = accumulators[token]
        if accumulator.count >= parameters.min_count:
            tokens[n_frequent] = token
            n_frequent += 1
            n_remaining += accumulator.n_occurrences
        else:
            n_pruned += accumulator.n_occurrences
            _reset_accumulator(accumulator)
    if not parameters.is_closed:
        shell_sort(tokens[:n_frequent])
    return n_frequent, n_remaining, n_pruned


@helper
def _push_children(buffers: GrowthBuffers, depth: int, tokens: UInt32Array) -> None:
    """Add a child to the frame at `depth` for each of `tokens`, and reserve the range of its occurrences."""
    frame = buffers.frames[depth]
    for token in tokens:
        accumulator = buffers.token_statistics[token]
        child = buffers.children[frame.stop]
        child.token = token
        child.count = child.bound = accumulator.count
        child.score = child.child_bound_sum = 0
        child.start = child.stop = frame.occurrences_end
        accumulator.write_index = frame.occurrences_end
        accumulator.last_sequence = 0
        accumulator.child_index = frame.stop
        frame.stop += 1
        frame.occurrences_end += accumulator.n_occurrences + 1  # a duplicate is written before it is discarded
    frame.children_end = frame.stop


@helper
def _copy_frequent_entries(
    entries: RecordArray, occurrences: RecordArray, buffers: GrowthBuffers, depth: int, relocated: RecordArray
) -> None:
    """Copy the `entries` of frequent items to the frame at `depth`, and write updated `occurrences` to `relocated`.

    Without `max_gap`, an item that is infrequent after a pattern is infrequent after all its extensions.
    """
    accumulators = buffers.token_statistics
    output = buffers.entries
    size = np.uint64(buffers.frames[depth].entries_end)
    for index in range(len(occurrences)):
        _prefetch_entries(entries, occurrences, index)
        span_end = occurrences[index].span_end
        entry_index = np.uint64(occurrences[index].next_entry)
        stop = np.uint64(occurrences[index + 1].next_entry if index + 1 < len(occurrences) else len(entries))
        relocated[index] = occurrences[index]
        relocated[index].next_entry = size
        while entry_index < stop and entries[entry_index].step <= span_end:
            token = np.uint64(entries[entry_index].token)
            output[size] = entries[entry_index]
            size += np.uint64((accumulators[token].child_index | accumulators[token + ONE].child_index) != 0)
            entry_index += ONE
    output[size].step = NO_STEP
    buffers.frames[depth].entries_end = size + ONE


@helper
def _deliver_occurrences(
    parameters: SequenceSearchParameters,
    entries: RecordArray,
    occurrences: RecordArray,
    buffers: GrowthBuffers,
    depth: int,
) -> None:
    """Write the occurrences of all children of the frame at `depth` to `buffers.occurrences`.

    This takes one pass over the frame's `occurrences` and their `entries`.
    """
    accumulators = buffers.token_statistics
    output = buffers.occurrences
    for index in range(len(occurrences)):
        _prefetch_entries(entries, occurrences, index)
        step = occurrences[index].step
        span_end = occurrences[index].span_end
        sequence = occurrences[index].sequence
        last_step = compute_window_end(occurrences, index, parameters.gap_ends)
        sequence_stamp = np.int64(sequence) + 1
        entry_index = np.uint64(occurrences[index].next_entry)
        while entries[entry_index].step <= last_step:
            entry_step = entries[entry_index].step
            accumulator = accumulators[np.uint64(entries[entry_index].token) + np.uint64(entry_step == step)]
            entry_index += ONE
            if accumulator.child_index:
                child_occurrence = output[accumulator.write_index]
                child_occurrence.next_entry = entry_index
                child_occurrence.step = entry_step
                child_occurrence.span_end = span_end
                child_occurrence.sequence = sequence
                is_new_sequence = accumulator.last_sequence != sequence_stamp
                accumulator.write_index += np.uint32(is_new_sequence | parameters.needs_all_occurrences)
                accumulator.last_sequence = sequence_stamp
    for child in buffers.children[buffers.frames[depth].next : buffers.frames[depth].stop]:
        child.stop = accumulators[child.token].write_index


@helper
def _have_equal_occurrences(occurrences: RecordArray, first_child: Record, second_child: Record) -> bool:
    """Return whether the `occurrences` of `first_child` and `second_child` have equal `step` and `span_end` values."""
    n_occurrences = first_child.stop - first_child.start
    if first_child.count != second_child.count or n_occurrences != second_child.stop - second_child.start:
        return False
    for index in range(n_occurrences):
        first = occurrences[first_child.start + index]
        second = occurrences[second_child.start + index]
        if first.step != second.step or first.span_end != second.span_end:
            return False
    return True


@helper
def _mark_dominated_siblings(buffers: GrowthBuffers, depth: int) -> None:
    """Mark as `_DOMINATED` each later sibling P y of the current pattern P x that has the same occurrences as P x y.

    P x is the pattern of `buffers.frames[depth]`. No pattern with the prefix P y is then closed. Such an x is always
    visited before y.
    """
    parent = buffers.frames[depth - 1]
    current_flag = buffers.children[parent.next].token & SAME_STEP
    for sibling in buffers.children[parent.next + 1 : parent.stop]:
        for flag in range(2):
            child_index = buffers.token_statistics[(sibling.token & ~SAME_STEP) + flag].child_index
            is_same_extension = (flag & current_flag) == (sibling.token & SAME_STEP)
            if (
                child_index
                and is_same_extension
                and _have_equal_occurrences(buffers.occurrences, sibling, buffers.children[child_index])
            ):
                sibling.score = _DOMINATED


@inlined
def _has_masks(parameters: SequenceSearchParameters, depth: int, n_children: int) -> bool:
    return parameters.uses_masks and 0 < depth <= _MAX_MASK_DEPTH and n_children <= _MASK_BITS


@inlined
def _count_extensions(
    parameters: SequenceSearchParameters,
    entries: RecordArray,
    occurrences: RecordArray,
    buffers: GrowthBuffers,
    depth: int,
) -> tuple[int, int]:
    """Count the extensions of `occurrences` at `depth`, from `suffix_mask` if it is set and otherwise from `entries`.

    Return the number of tokens written to `buffers.touched_tokens`, and an upper bound on the number of their entries.
    """
    parent = buffers.frames[depth - 1]
    grandparent = buffers.frames[max(depth - 2, 0)]
    if _has_masks(parameters, depth - 1, parent.children_end - grandparent.children_end):
        siblings = buffers.children[grandparent.children_end : parent.children_end]
        n_touched = _count_extensions_from_masks(occurrences, siblings, buffers)
        buffers.cursor[0].work += 4 * (n_touched + len(occurrences))
        return n_touched, parent.entries_end - grandparent.entries_end if parent.entries_end else len(entries)
    n_touched, n_entries = _count_extensions_from_entries(parameters, entries, occurrences, buffers)
    buffers.cursor[0].work += 4 * n_entries + 8 * len(occurrences)
    return n_touched, n_entries


@helper
def _expand_frame(
    root: GrowthRoot, buffers: GrowthBuffers, parameters: SequenceSearchParameters, depth: int, occurrences: RecordArray
) -> bool:
    """Create a child of the frame at `depth` for each extension of `occurrences` that reaches `parameters.min_count`.

    Return False if a stack in `buffers` is too small.
    """
    entries = get_entries(root, buffers, depth)
    initial_work = buffers.cursor[0].work
    n_touched, n_entries = _count_extensions(parameters, entries, occurrences, buffers, depth)
    n_frequent, n_remaining, n_pruned = _select_frequent_tokens(
        parameters, buffers.token_statistics, buffers.touched_tokens[:n_touched]
    )
    if not n_frequent:
        return True
    frequent_tokens = buffers.touched_tokens[:n_frequent]
    needs_occurrences = depth + 1 < parameters.max_len or parameters.is_closed
    has_masks = _has_masks(parameters, depth, n_frequent)
    should_copy = needs_occurrences and (has_masks or (len(parameters.gap_ends) == 0 and 3 * n_pruned > n_remaining))
    n_occurrences = n_remaining + n_frequent + len(occurrences) if needs_occurrences else 0
    fits = has_capacity(buffers, depth, n_entries + 1 if should_copy else 0, n_occurrences, n_frequent)
    if fits:
        _push_children(buffers, depth, frequent_tokens)
    if fits and needs_occurrences:
        if should_copy:
            relocated = buffers.occurrences[buffers.frames[depth].occurrences_end :][: len(occurrences)]
            _copy_frequent_entries(entries, occurrences, buffers, depth, relocated)
            entries = buffers.entries
            occurrences = relocated
        if has_masks:
            _deliver_occurrences_with_masks(occurrences, buffers, depth)
        else:
            _deliver_occurrences(parameters, entries, occurrences, buffers, depth)
        if parameters.skips_dominated and depth > 1:
            _mark_dominated_siblings(buffers, depth)
    for token in frequent_tokens:
        _reset_accumulator(buffers.token_statistics[token])
    buffers.cursor[0].work = buffers.cursor[0].work + 10 * n_remaining if fits else initial_work
    return fits


@helper
def _emit_pattern_if_forward_closed(
    buffers: GrowthBuffers, parameters: SequenceSearchParameters, count: int, occurrences: RecordArray
) -> None:
    """Emit the current pattern to `buffers` unless a child has the same `count`.

    The pattern's score is the XOR of `parameters.sequence_hashes` over the distinct sequences of `occurrences`.
    """
    frame = buffers.frames[buffers.cursor[0].depth]
    for child in buffers.children[frame.next : frame.stop]:
        if child.count == count:
            return
    fingerprint = 0
    for index in range(len(occurrences)):
        if index == 0 or occurrences[index].sequence != occurrences[index - 1].sequence:
            fingerprint ^= parameters.sequence_hashes[occurrences[index].sequence]
    emit_pattern(buffers, count, fingerprint)


@inlined
def _has_min_steps(tokens: UInt32Array, min_steps: int) -> bool:
    for token in tokens:
        min_steps -= 1 - (token & SAME_STEP)
        if min_steps <= 0:
            return True
    return False


@inlined
def _satisfies_constraints(buffers: GrowthBuffers, parameters: SequenceSearchParameters, count: int) -> bool:
    length = buffers.cursor[0].depth
    return (
        length >= parameters.min_len
        and count <= parameters.max_count
        and _has_min_steps(buffers.path[:length], parameters.min_steps)
    )


@helper
def _emit_whole_sequence(
    buffers: GrowthBuffers, parameters: SequenceSearchParameters, sequence: int, count: int
) -> None:
    """Emit `sequence` if the current pattern, which occurs in no other sequence, is a prefix of it.

    No other pattern that occurs only in `sequence` is closed, so this replaces the search of the subtree.
    """
    cursor = buffers.cursor[0]
    depth = cursor.depth
    entries = parameters.entries[parameters.entry_offsets[sequence] : parameters.entry_offsets[sequence + 1]]
    if len(entries) > parameters.max_len:
        return
    for index in range(len(entries)):
        token = entries[index].token + np.uint32(index > 0 and entries[index].step == entries[index - 1].step)
        if index < depth and buffers.path[index] != token:
            return
        buffers.path[index] = token
    cursor.depth = len(entries)
    if _satisfies_constraints(buffers, parameters, count):
        emit_pattern(buffers, count, parameters.sequence_hashes[sequence])
    cursor.depth = depth


@kernel
def search_sequences(
    root: GrowthRoot, buffers: GrowthBuffers, parameters: SequenceSearchParameters, max_work: int
) -> int:
    """Resume the search of `root`, and emit the patterns that satisfy `parameters` to `buffers`.

    Return `DONE`, `NEEDS_MEMORY`, or `PAUSED` if the output is full or the work exceeds `max_work`.
    """
    while advance_to_next_child(buffers):
        if should_pause(buffers, max_work):
            return PAUSED
        depth = buffers.cursor[0].depth + 1
        parent = buffers.frames[depth - 1]
        count = buffers.children[parent.next].count
        if buffers.children[parent.next].score == _DOMINATED:
            parent.next += 1
            continue
        occurrences = get_occurrences(root, buffers, depth - 1, parent.next)
        open_frame(buffers, depth)
        if len(parameters.entry_offsets) and occurrences[0].sequence == occurrences[-1].sequence:
            descend_to_child(buffers)
            _emit_whole_sequence(buffers, parameters, np.int64(occurrences[0].sequence), count)
            continue
        if depth < parameters.max_len and not _expand_frame(root, buffers, parameters, depth, occurrences):
            return NEEDS_MEMORY
        descend_to_child(buffers)
        if _satisfies_constraints(buffers, parameters, count):
            if parameters.is_closed:
                _emit_pattern_if_forward_closed(buffers, parameters, count, occurrences)
            else:
                emit_pattern(buffers, count, 0)
    return DONE
