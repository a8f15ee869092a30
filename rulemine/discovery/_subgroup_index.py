"""Orders the items for the search for subgroups, and joins nested items, such as "age<=30" and "age<=40", in chains."""

from typing import NamedTuple

import numpy as np
lazy from scipy import sparse

from rulemine._core.database import Database
from rulemine._core.rows import PackedRows, Rows
from rulemine._utils.types import FloatArray, Int32Array, IntArray, UInt64Array
from rulemine.discovery._subgroup_kernels import EXCESS_SQUARED, WEIGHT

_MIN_CHAIN_SUPPORT = 1 / 64  # for a rarer item, a bitset is larger than a list of rows
_SAMPLED_WORDS = 16


def _convert_to_csr(rows: Rows) -> sparse.csr_array:
    rows = rows.to_sparse()
    entries = np.ones(len(rows.items), bool), rows.items.view(np.int32), rows.offsets.astype(np.int32)
    return sparse.csr_array(entries, (len(rows), rows.n_items))


def _link_nested_items(bitsets: UInt64Array) -> tuple[IntArray, IntArray]:
    """Join `bitsets`, which ascend in size, in chains. Return each one's predecessor, or −1, and its chain's first.

    Each bitset extends the chain that ends in its largest subset.
    """
    sample = bitsets[:, :: bitsets.shape[1] // _SAMPLED_WORDS + 1].T.copy()
    predecessors, first_indices = np.full(len(bitsets), -1), np.arange(len(bitsets))
    is_last = np.ones(len(bitsets), bool)
    for index, bitset in enumerate(bitsets):
        may_be_subset = is_last[:index] & ~(sample[:, :index] & ~sample[:, index, None]).any(axis=0)
        for other in may_be_subset.nonzero()[0][::-1].tolist():
            if not (bitsets[other] & ~bitset).any():
                predecessors[index], first_indices[index], is_last[other] = other, first_indices[other], False
                break
    return predecessors, first_indices


class ItemIndex(NamedTuple):
    """The items in the order of the search, with their moments and the rows that list them.

    A row lists only its narrowest item of each chain.
    """

    ids: IntArray
    chain_starts: Int32Array  # followed by a sentinel
    moments: FloatArray
    item_rows: sparse.csr_array

    @classmethod
    def from_database(cls, database: Database, row_moments: FloatArray, min_weight: float) -> ItemIndex:
        """Index the items of `database` that have at least `min_weight` in `row_moments`.

        Long chains come last, since they speed up only the last two levels. Other items ascend by optimistic estimate,
        so that those that are pruned at the root are no other item's extensions.
        """
        rows, fractions = database.rows, database.item_counts / database.scale.total
        ids = np.argsort(fractions, kind="stable")
        ids = ids[fractions[ids] * row_moments[:, WEIGHT].sum() * (1 + 1e-9) >= min_weight]
        rare_ids, frequent_ids = np.split(ids, [np.searchsorted(fractions[ids], _MIN_CHAIN_SUPPORT)])
        rare_rows = _convert_to_csr(rows.restrict_items(rare_ids) if isinstance(rows, PackedRows) else rows)
        bitsets = rows.to_packed(frequent_ids).transpose().words
        predecessors, first_indices = _link_nested_items(bitsets)
        nested_indices = np.flatnonzero(predecessors >= 0)
        bitsets[nested_indices] ^= bitsets[predecessors[nested_indices]]
        blocks = [rare_rows.T.tocsr()[rare_ids], _convert_to_csr(PackedRows(bitsets, len(rows)))]
        item_rows = sparse.vstack(blocks, format="csr")
        moments = item_rows @ row_moments
        for index in nested_indices:
            moments[len(rare_ids) + index] += moments[len(rare_ids) + predecessors[index]]

        chains = np.append(np.arange(len(rare_ids)), len(rare_ids) + first_indices)
        order = np.lexsort((chains, moments[chains, EXCESS_SQUARED], np.bincount(chains)[chains]))
        is_start = np.append(chains[order] == order, True)
        chain_starts = np.maximum.accumulate(np.arange(len(is_start), dtype=np.int32) * is_start)
        return cls(ids[order].astype(database.labels.dtype), chain_starts, moments[order], item_rows[order])
