"""Projects a database on one more item, in either the horizontal or the vertical layout."""

from rulemine._engine.kernels.horizontal import project_lists
from rulemine._engine.kernels.state import (
    EXTENDED,
    NEEDS_MEMORY,
    RootDatabase,
    SearchBuffers,
    SearchParameters,
    ensure_capacity,
    should_store_rows,
)
from rulemine._engine.kernels.vertical import COMPACTION_COST, compact_bitsets, project_bitsets
from rulemine._jit.compiler import inlined
from rulemine._utils.types import Record


@inlined
def project_database(
    root: RootDatabase,
    buffers: SearchBuffers,
    parameters: SearchParameters,
    parent: Record,
    child: Record,
    first_candidate: int,
) -> int:
    """Initialise `child` with `parent`'s itemset plus its last unvisited candidate.

    The other candidates are counted from index `first_candidate`. Return `EXTENDED`, `PRUNED` or `NEEDS_MEMORY`.
    """
    extension = parent.n_unvisited - 1
    child.count = buffers.counts[parent.candidates_start + extension]
    child.length = parent.length + 1
    child.candidates_start = parent.candidates_start + parent.n_candidates
    child.n_candidates = 0
    child.n_earlier = 0
    child.is_root = 0
    child.n_blocks = 0
    child.lists_end = parent.lists_end
    child.bitsets_end = parent.bitsets_end
    if not ensure_capacity(buffers, child.candidates_start + parent.n_candidates, 0, 0):
        return NEEDS_MEMORY
    if parent.n_candidates == 1:
        return EXTENDED
    if parent.n_blocks == 0:
        return project_lists(root, buffers, parameters, parent, child, first_candidate)
    return project_bitsets(
        root.bitsets if parent.is_root else buffers.bitsets, buffers, parameters, parent, child, first_candidate
    )


@inlined
def maybe_compact_bitsets(
    root: RootDatabase, buffers: SearchBuffers, parameters: SearchParameters, parent: Record, child: Record
) -> None:
    """Call `compact_bitsets` if `parent` has over 2 blocks and `child` has over `COMPACTION_COST` later candidates."""
    if (
        parent.n_blocks > 2
        and child.n_candidates - child.n_earlier > COMPACTION_COST
        and should_store_rows(parameters, child)
    ):
        compact_bitsets(root.bitsets if parent.is_root else buffers.bitsets, buffers, parent, child)
