"""Selects the items that a search must consider, and ranks them."""

from dataclasses import dataclass

import numpy as np

from rulemine._core.constraints import Constraints
from rulemine._core.kernels.itemsets import ANTECEDENT, CONSEQUENT
from rulemine._utils.types import (
    Int64Array,
    IntArray,
)


@dataclass(frozen=True)
class ItemOrder:
    ids: IntArray  # the item of each rank
    n_anchors: int  # every itemset that the search visits contains one of the first `n_anchors` ranks
    consequent_only_ranks: range = range(0)  # the ranks of items that may not be in an antecedent


def order_items(item_counts: Int64Array, total: int, constraints: Constraints) -> ItemOrder:
    """Rank the items that are eligible under `constraints` by ascending `item_counts`.

    The items with the most candidates then have the fewest rows. `total` is the count of the empty itemset.
    """
    sides = constraints.sides
    is_eligible = item_counts >= constraints.min_count
    if constraints.kind == "generators":
        is_eligible &= item_counts < total
    ids = np.flatnonzero(is_eligible if sides is None else is_eligible & (sides > 0))
    ids = ids[np.argsort(item_counts[ids], kind="stable")]
    if sides is None:
        return ItemOrder(ids, len(ids))
    # A rule needs an item from each side, so it suffices to start from the side with fewer items.
    antecedent_ids, shared_ids, consequent_ids = (
        ids[sides[ids] == allowed] for allowed in (ANTECEDENT, ANTECEDENT | CONSEQUENT, CONSEQUENT)
    )
    if len(consequent_ids) <= len(antecedent_ids):
        return ItemOrder(
            np.concatenate([consequent_ids, shared_ids, antecedent_ids]),
            len(consequent_ids) + len(shared_ids),
            range(len(consequent_ids)),
        )
    n_anchors = len(antecedent_ids) + len(shared_ids)
    return ItemOrder(
        np.concatenate([antecedent_ids, shared_ids, consequent_ids]), n_anchors, range(n_anchors, len(ids))
    )
