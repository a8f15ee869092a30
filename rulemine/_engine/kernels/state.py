"""The state of a depth-first search for itemsets.

Items are numbered by *rank*. A *frame* is one level of the search: an itemset, the *candidates* that may extend it,
and its *projected database*, the rows that contain it. These are stored as lists of candidates (`horizontal.py`) or
as one bitset per candidate (`vertical.py`). Frame 0 has the empty itemset, and its rows are in the `RootDatabase`,
which all threads read. All other state is on the stacks of one thread's `SearchBuffers`, each frame's part after its
parent's:

    frames        [ 0: {} ][ 1: {d} ][ 2: {d, f} ] …                       position.depth is the top one

    candidates,   … parent's ][  earlier  |    unvisited     |  visited  ][ child's …
    counts                    ^ candidates_start
                              0       n_earlier         n_unvisited   n_candidates

    bitsets       … parent's ][    weights    | bitset 0 | bitset 1 | … ][ scratch, then the child's …
                              ^ weights_start ^ rows_start               ^ bitsets_end

    lists         … parent's ][ row_offsets | origins | occurrence_offsets | entries | occurrences ][ scratch, then …
                              ^ rows_start                                                          ^ lists_end

Candidates are visited from the last to the first, and a child's candidates are those after its extension. For closed
and maximal itemsets a child also has the *earlier* ones, only to test for supersets.

A bitset has `n_blocks` blocks. The *weights* give the weight of a bit in each of its words; unweighted rows have none.

An *entry* is one candidate in one row. List r is `entries[row_offsets[r]:row_offsets[r + 1]]`, and is row `origins[r]`
of the root. Candidate c is in the lists `occurrences[occurrence_offsets[c]:occurrence_offsets[c + 1]]`.
"""

from typing import NamedTuple

import numpy as np

from rulemine._jit.compiler import inlined, make_record_dtype
from rulemine._utils.types import BoolArray, Int64Array, Record, RecordArray, UInt32Array, UInt64Array

FREQUENT, GENERATORS, CLOSED, MAXIMAL = range(4)
# The statuses of a resumable kernel, which `scheduler.py` describes.
DONE, PAUSED, NEEDS_MEMORY = range(3)
# Outcomes of extending an itemset, besides NEEDS_MEMORY.
EXTENDED, PRUNED = 3, 4
NO_ITEM = -1
STACK_COUNT = 4  # the first fields of `SearchBuffers`
# A node of the output is `rank | depth << DEPTH_SHIFT | flag`, in depth-first order.
DEPTH_SHIFT = 32
FLAG = np.uint64(1 << 63)

FRAME = make_record_dtype(
    [
        ("count", np.int64),  # of its itemset
        ("length", np.int64),
        ("remaining_consequents", np.int64),  # the number of consequent-only items that may still be added
        ("candidates_start", np.int64),
        ("n_candidates", np.int64),
        ("n_earlier", np.int64),
        ("n_unvisited", np.int64),
        ("is_root", np.int64),  # 1 if its rows are in `RootDatabase`
        ("rows_start", np.int64),
        ("n_rows", np.int64),  # if it has lists
        ("n_blocks", np.int64),  # 0 if it has lists
        ("weights_start", np.int64),  # or NO_WEIGHTS
        ("lists_end", np.int64),
        ("bitsets_end", np.int64),
        ("projection_work", np.int64),  # to build its projected database
        ("n_counted_before", np.int64),
        ("n_itemsets_before", np.float64),  # the output totals at its start; floats, since 2 ** length overflows
        ("total_length_before", np.float64),
        ("item", np.int64),  # in `counting.py`: the item on which the database is projected
    ]
)

POSITION = make_record_dtype(
    [
        ("depth", np.int64),
        ("task_depth", np.int64),  # the frames up to this depth are shared with other tasks
        ("n_nodes", np.int64),  # entries used in `SearchBuffers.nodes`
        ("n_counts", np.int64),  # entries used in `SearchBuffers.node_counts`
        ("written_length", np.int64),  # the length of the prefix of `SearchBuffers.path` that is in the output
        ("work", np.int64),  # approximate nanoseconds since the kernel was called; deterministic
        ("n_counted", np.int64),  # the number of itemsets so far that have a node of their own
        ("n_itemsets", np.float64),  # the number of itemsets that the output represents
        ("total_length", np.float64),  # of those itemsets
    ]
)


class SearchParameters(NamedTuple):
    """The constraints of one search, in the form that kernels read."""

    kind: int
    min_count: int
    max_count: int
    min_len: int
    max_len: int
    consequents_start: int  # the range of the ranks that may only be consequents
    consequents_stop: int
    writes_paths: bool  # True if the results are not downward closed, so the tree form cannot encode them
    is_duplicate: BoolArray  # per rank, whether an earlier one has the same rows


class RootDatabase(NamedTuple):
    """The rows at the root of a search, which all threads read. Either `lists` or `bitsets` is empty."""

    lists: UInt32Array
    bitsets: UInt64Array
    row_weights: Int64Array  # the weight of each row; empty if all are 1


class SearchBuffers(NamedTuple):
    """The stacks, the output and the scratch arrays of one thread."""

    # Stacks, which grow on request:
    candidates: UInt32Array
    counts: Int64Array
    lists: UInt32Array
    bitsets: UInt64Array
    required_sizes: Int64Array  # the minimum sizes of the four stacks, valid after NEEDS_MEMORY
    frames: RecordArray
    position: RecordArray  # one POSITION
    path: UInt32Array  # the ranks of the current itemset
    # The output:
    nodes: UInt64Array
    node_counts: Int64Array
    # Scratch:
    group_offsets: Int64Array  # for `plan_layout`
    bit_planes: UInt64Array  # for `has_long_rows`
    support_counts: Int64Array  # per candidate, and 64 more; all 0 between steps
    parent_indices: UInt32Array  # for each candidate of the newest frame, its index among the parent's
    slots: UInt32Array  # per candidate; all 0 between steps
    frequent_bits: UInt64Array  # a bit per candidate; all 0 between steps
    entries: UInt32Array  # gathered from some rows
    entry_rows: UInt32Array  # the row of each of `entries`


@inlined
def ensure_capacity(buffers: SearchBuffers, n_candidates: int, lists_size: int, bitsets_size: int) -> bool:
    """Return whether the stacks have at least the sizes `n_candidates`, `lists_size` and `bitsets_size`.

    If not, write the sizes to `buffers.required_sizes`.
    """
    if (
        n_candidates <= len(buffers.candidates)
        and lists_size <= len(buffers.lists)
        and bitsets_size <= len(buffers.bitsets)
    ):
        return True
    buffers.required_sizes[0] = n_candidates
    buffers.required_sizes[1] = n_candidates
    buffers.required_sizes[2] = lists_size
    buffers.required_sizes[3] = bitsets_size
    return False


@inlined
def get_perfect_count(parameters: SearchParameters, child: Record) -> int:
    """Return the minimum count at which a candidate of `child` is passed to `absorb_perfect_extension`.

    No candidate reaches that count if `parameters.kind` is `FREQUENT`.
    """
    return child.count + 1 if parameters.kind == FREQUENT else child.count


@inlined
def absorb_perfect_extension(
    buffers: SearchBuffers, parameters: SearchParameters, parent: Record, child: Record, candidate: int
) -> bool:
    """Add `parent`'s `candidate` to the itemset of `child` in `buffers.path`. Return False to prune `child`.

    `candidate` is a *perfect extension*: it is in every row of `child`. A generator contains no perfect extension, so
    nothing is added if `parameters.kind` is `GENERATORS`. A closed itemset contains all of its perfect extensions, so
    it is generated only in the subtree of the first.
    """
    if parameters.kind == GENERATORS:
        return True
    buffers.path[child.length] = buffers.candidates[parent.candidates_start + candidate]
    child.length += 1
    return candidate >= parent.n_unvisited


@inlined
def should_store_rows(parameters: SearchParameters, child: Record) -> bool:
    """Return whether `child` needs a projected database, because the search will count candidates in its subtree.

    `parameters.max_len` bounds the depth of that subtree.
    """
    max_parent_length = parameters.max_len if parameters.kind >= CLOSED else parameters.max_len - 1
    return child.n_candidates > max(1, child.n_earlier) and child.length < max_parent_length
