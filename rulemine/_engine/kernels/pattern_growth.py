"""The state and the output of a depth-first search that grows a pattern one token at a time (PrefixSpan, EFIM).

`frames[d]` represents the pattern `path[:d]`. It has a range of `children`, and each child a range of `occurrences`:
the positions of the longer pattern in the data, from which later entries may extend it. In the three stacks, each
frame's ranges lie above its parent's. Each kernel defines its own entries, occurrences and tokens.

Results are front coded: each is the length of its common prefix with the previous result, and its remaining tokens.
"""

from typing import NamedTuple

import numpy as np

from rulemine._jit.compiler import helper, inlined, kernel, make_record_dtype, view
from rulemine._utils.types import (
    Int64Array,
    IntArray,
    RecordArray,
    UInt32Array,
)

STACK_COUNT = 3  # the first fields of `GrowthBuffers`
FRAME = make_record_dtype(
    [
        ("next", np.int64),  # the range of the unvisited children
        ("stop", np.int64),
        ("entries_end", np.int64),  # the tops of the stacks; if this one is 0, the frame uses the root's entries
        ("occurrences_end", np.int64),
        ("children_end", np.int64),
    ]
)
CHILD = make_record_dtype(
    [
        ("token", np.int64),
        ("count", np.int64),
        ("score", np.int64),
        ("bound", np.int64),  # an upper bound on the thresholded quantity in its subtree
        ("start", np.int64),  # of its occurrences
        ("stop", np.int64),
        ("child_bound_sum", np.float64),  # 0 unless it was visited at `max_depth`
    ]
)
CURSOR = make_record_dtype(
    [
        ("depth", np.int64),
        ("root_depth", np.int64),  # of the frame whose children have their occurrences in the root
        ("max_depth", np.int64),  # of the frames whose children are visited
        ("prefix_length", np.int64),
        ("n_records", np.int64),
        ("n_tokens", np.int64),
        ("work", np.int64),
    ]
)
PATTERN_RECORD = make_record_dtype(
    [("prefix_length", np.int32), ("length", np.int32), ("count", np.int64), ("score", np.int64)]
)


class GrowthRoot(NamedTuple):
    """The data at the root of the search or of a subtree, which all threads read."""

    entries: RecordArray
    occurrences: RecordArray  # of the root's children


class GrowthBuffers(NamedTuple):
    """The stacks, the scratch arrays and the output of one thread."""

    entries: RecordArray
    occurrences: RecordArray
    children: RecordArray
    required_sizes: Int64Array  # the minimum stack sizes, valid after NEEDS_MEMORY
    cursor: RecordArray  # one CURSOR
    frames: RecordArray
    path: UInt32Array
    token_statistics: RecordArray  # per token; all zero between nodes
    touched_tokens: UInt32Array  # the tokens whose statistics are not zero
    scratch: Int64Array  # as long as the path, and at least 8
    records: RecordArray
    tokens: UInt32Array


@inlined
def advance_to_next_child(buffers: GrowthBuffers) -> bool:
    """Backtrack `buffers.cursor` to the deepest frame with an unvisited child. Return False if no frame has any."""
    cursor = buffers.cursor[0]
    depth = min(cursor.depth, cursor.max_depth)
    while depth >= cursor.root_depth and buffers.frames[depth].next == buffers.frames[depth].stop:
        depth -= 1
    cursor.depth = depth
    return depth >= cursor.root_depth


@inlined
def should_pause(buffers: GrowthBuffers, max_work: int) -> bool:
    cursor = buffers.cursor[0]
    is_full = cursor.n_records == len(buffers.records) or cursor.n_tokens + len(buffers.path) > len(buffers.tokens)
    return is_full or cursor.work > max_work


@view
def get_entries(root: GrowthRoot, buffers: GrowthBuffers, depth: int) -> RecordArray:
    return buffers.entries if buffers.frames[depth].entries_end else root.entries


@view
def get_occurrences(root: GrowthRoot, buffers: GrowthBuffers, depth: int, child: int) -> RecordArray:
    stack = buffers.occurrences if depth > buffers.cursor[0].root_depth else root.occurrences
    return stack[buffers.children[child].start : buffers.children[child].stop]


@inlined
def open_frame(buffers: GrowthBuffers, depth: int) -> None:
    """Initialise `buffers.frames[depth]` with no children, and with its parent's entries."""
    parent = buffers.frames[depth - 1]
    frame = buffers.frames[depth]
    frame.next = frame.stop = frame.children_end = parent.children_end
    frame.entries_end = parent.entries_end
    frame.occurrences_end = parent.occurrences_end


@inlined
def has_capacity(buffers: GrowthBuffers, depth: int, n_entries: int, n_occurrences: int, n_children: int) -> bool:
    """Return whether the stacks have space for `n_entries`, `n_occurrences` and `n_children` more elements.

    The space is measured from the frame at `depth`. The total sizes are written to `buffers.required_sizes`.
    """
    frame = buffers.frames[depth]
    sizes = buffers.required_sizes
    sizes[0] = frame.entries_end + n_entries
    sizes[1] = frame.occurrences_end + n_occurrences
    sizes[2] = frame.children_end + n_children
    return (
        sizes[0] <= len(buffers.entries) and sizes[1] <= len(buffers.occurrences) and sizes[2] <= len(buffers.children)
    )


@inlined
def descend_to_child(buffers: GrowthBuffers) -> None:
    """Move `buffers.cursor` to the next child, whose frame `open_frame` has initialised."""
    cursor = buffers.cursor[0]
    parent = buffers.frames[cursor.depth]
    frame = buffers.frames[cursor.depth + 1]
    if cursor.depth == cursor.max_depth:
        bound_sum = 0.0
        for index in range(frame.next, frame.stop):
            bound_sum += buffers.children[index].bound
        buffers.children[parent.next].child_bound_sum = bound_sum
    buffers.path[cursor.depth] = buffers.children[parent.next].token
    parent.next += 1
    cursor.prefix_length = min(cursor.prefix_length, cursor.depth)
    cursor.depth += 1
    cursor.work += 20


@helper
def emit_pattern(buffers: GrowthBuffers, count: int, score: int) -> None:
    """Write the current pattern to the output, with its `count` and `score`."""
    cursor = buffers.cursor[0]
    record = buffers.records[cursor.n_records]
    record.prefix_length = cursor.prefix_length
    record.length = cursor.depth
    record.count = count
    record.score = score
    for index in range(cursor.prefix_length, cursor.depth):
        buffers.tokens[cursor.n_tokens] = buffers.path[index]
        cursor.n_tokens += 1
    cursor.n_records += 1
    cursor.prefix_length = cursor.depth


@kernel
def decode_chunk(records: RecordArray, tokens: UInt32Array, token_values: IntArray, out: IntArray) -> None:
    """Decode the front-coded `records` and `tokens` into `out`, replacing each token by `token_values[token]`."""
    token_index = 0
    previous = out
    current = out
    for record in records:
        for index in range(record.prefix_length):
            current[np.uint64(index)] = previous[np.uint64(index)]
        for index in range(record.prefix_length, record.length):
            current[index] = token_values[tokens[token_index]]
            token_index += 1
        previous = current
        current = current[record.length :]
