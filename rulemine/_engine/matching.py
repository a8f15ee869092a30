"""Builds the sparse matrix of the itemsets that each row contains, from the item bitsets of one row span at a time."""

import numpy as np
lazy from scipy import sparse

from rulemine._core.database import Database
from rulemine._core.itemset_array import ItemsetArray
from rulemine._core.rows import MAX_SIZE, compute_offsets, invert_ids, translate_codes
from rulemine._core.table_items import check_label_overlap, find_column_items
from rulemine._engine.counting import CountingPlan
from rulemine._engine.kernels.matching import SPAN_ROWS, scatter_matches, write_item_bitsets
from rulemine._engine.marginals import ItemMarginals
from rulemine._utils.memory import fits_in_memory
from rulemine._utils.messages import warn_caller
from rulemine._utils.parallel import map_tasks, split_range
from rulemine._utils.types import Int32Array, Int64Array, IntArray
from rulemine.errors import InputError, TooManyResultsError, UnknownItemsWarning

_SAMPLE_SIZE = 2**14


def check_known_items(marginals: ItemMarginals, itemsets: ItemsetArray, data: Database) -> None:
    """Raise `InputError` if `data` lacks a binned column that `itemsets` use, and warn if all its items are unknown.

    Unknown items are no error, since a small batch of valid rows may have no others.
    """
    for name in marginals.bins if data.bins else ():
        if (
            name not in data.bins
            and np.isin(find_column_items(name, marginals.labels, marginals.bins), itemsets.items).any()
        ):
            raise InputError(f"This data has no column {name!r}, which the results require.")
    try:
        check_label_overlap(marginals.labels, data.labels)
    except InputError as error:
        warn_caller(str(error), UnknownItemsWarning)


def _estimate_matrix_bytes(match_count: int) -> int:
    """Return the peak size of a boolean CSR matrix. Above `MAX_SIZE` entries, SciPy copies its indices to 64 bits."""
    return match_count * (5 if match_count <= MAX_SIZE else 13)


def _check_matrix_memory(match_count: int, shape: tuple[int, int]) -> None:
    if not fits_in_memory(size := _estimate_matrix_bytes(match_count)):
        raise TooManyResultsError(
            f"The matrix of {shape[0]:,} rows × {shape[1]:,} patterns has about {match_count:,} matches, "
            f"whose {size / 1e9:,.1f} GB do not fit in memory.",
            "Select fewer patterns first, or pass the rows in batches.",
        )


def _estimate_match_count(data: Database, itemsets: ItemsetArray) -> int:
    """Return the number of matches of `itemsets`, extrapolated from a sample of the rows of `data` without weights."""
    row_indices = np.random.default_rng(0).choice(len(data), min(len(data), _SAMPLE_SIZE), replace=False)
    sample = Database.from_rows(data.rows.take(row_indices), data.labels)
    counts = CountingPlan.from_itemsets(itemsets, sample.item_counts).count_itemsets(sample)
    return int(counts.sum()) * len(data) // len(sample)


def match_itemsets(data: Database, itemsets: ItemsetArray, data_ids: IntArray) -> sparse.csr_array:
    """Return the boolean matrix of the rows of `data` × `itemsets`. `data_ids` maps their items to its ids, or to −1.

    A first pass counts the matches of each row, so that the second writes them in place.
    """
    shape = len(data), len(itemsets)
    columns = np.flatnonzero(itemsets.reduce(np.minimum, data_ids) >= 0)
    if not len(columns):
        return sparse.csr_array(shape, dtype=bool)
    itemsets = itemsets.take(columns).renumber_items(data_ids, data.labels.dtype)
    if not fits_in_memory(_estimate_matrix_bytes(len(data) * len(itemsets))):
        _check_matrix_memory(_estimate_match_count(data, itemsets), shape)
    ids = itemsets.find_used_items()
    ranks = invert_ids(ids, len(data.labels))
    ranked_itemsets = itemsets.offsets.astype(np.int64), ranks[itemsets.items], columns

    def scatter_spans(cursors: Int64Array, out: Int32Array) -> None:
        def scatter_span(span: tuple[int, int]) -> None:
            rows = data.rows.take(np.arange(*span)).to_sparse()
            bitsets, summaries = np.empty((len(ids), 64), np.uint64), np.zeros(len(ids), np.uint64)
            write_item_bitsets(rows.offsets, translate_codes(rows.items.view(np.int32), ranks), bitsets, summaries)
            scatter_matches(bitsets, summaries, ranked_itemsets, cursors[slice(*span)], out)

        map_tasks(scatter_span, split_range(len(data), SPAN_ROWS))

    match_counts = np.zeros(len(data), np.int64)
    scatter_spans(match_counts, np.empty(0, np.int32))
    offsets = compute_offsets(match_counts)
    _check_matrix_memory(int(offsets[-1]), shape)
    indices = np.empty(offsets[-1], np.int32)
    scatter_spans(offsets[:-1].copy(), indices)
    index_pointers = offsets.astype(sparse.get_index_dtype(maxval=len(indices)))
    return sparse.csr_array((np.ones(len(indices), bool), indices, index_pointers), shape)
