"""The kernel that lists the itemsets that each row contains."""

import numpy as np

from rulemine._jit.compiler import kernel
from rulemine._jit.intrinsics import ONE, count_trailing_zeros
from rulemine._utils.types import Int32Array, Int64Array, IntArray, UInt64Array

SPAN_ROWS = 64 * 64  # so that one word can mark the nonzero words of an item's bitset


@kernel
def write_item_bitsets(offsets: IntArray, ranks: IntArray, bitsets: UInt64Array, summaries: UInt64Array) -> None:
    """Write the rows (`offsets`, `ranks`) to one of `bitsets` per rank. Negative ranks are skipped.

    Bit w of `summaries[rank]`, which must be 0 initially, is set if word w has a row. Other words remain undefined.
    """
    for row in range(len(offsets) - 1):
        word_index = row >> 6
        for rank in ranks[offsets[row] : offsets[row + 1]]:
            if rank >= 0:
                is_defined = summaries[rank] >> np.uint64(word_index) & ONE
                bitsets[rank, word_index] = bitsets[rank, word_index] * is_defined | ONE << np.uint64(row & 63)
                summaries[rank] |= ONE << np.uint64(word_index)


@kernel
def scatter_matches(
    bitsets: UInt64Array,
    summaries: UInt64Array,
    itemsets: tuple[Int64Array, Int32Array, Int64Array],
    cursors: Int64Array,
    out: Int32Array,
) -> None:
    """Write the matrix column of each itemset that a row contains to `out[cursors[row]]`, and advance that cursor.

    `itemsets` has their offsets, ranks and matrix columns. If `out` is empty, the cursors only count.
    """
    offsets, ranks, columns = itemsets
    for itemset in range(len(columns)):
        itemset_ranks = ranks[offsets[itemset] : offsets[itemset + 1]]
        summary = ~np.uint64(0)
        for rank in itemset_ranks:
            summary &= summaries[rank]
        while summary:
            word_index = count_trailing_zeros(summary)
            summary &= summary - ONE
            word = ~np.uint64(0)
            for rank in itemset_ranks:
                word &= bitsets[rank, word_index]
            while word:
                row = 64 * word_index + count_trailing_zeros(word)
                word &= word - ONE
                if len(out):
                    out[cursors[row]] = columns[itemset]
                cursors[row] += 1
