"""Predicts from a sample of candidate rules that rule generation will exceed its limit."""

import math

import numpy as np
lazy from scipy import special

from rulemine._core.constraints import Constraints, Limits
from rulemine._core.itemset_array import ItemsetArray
from rulemine._core.kernels.itemsets import ANTECEDENT, CONSEQUENT
from rulemine._engine.size_estimation import EVIDENCE_THRESHOLD
from rulemine._utils.types import BoolArray, IntArray
from rulemine.results._itemset_table import ItemsetTable

_MAX_UNCHECKED_CANDIDATES = 10_000_000  # generating this many rules takes under a second
_SAMPLE_SIZE = 8192  # candidates per consequent length
_MAX_CANDIDATES_PER_ITEMSET = 1e200  # prevents overflow


def _test_random_rules(
    table: ItemsetTable, constraints: Constraints, indices: IntArray, consequent_length: int, rng: np.random.Generator
) -> BoolArray:
    """Split each itemset `indices` of `table` at random, and return whether that rule satisfies `constraints`."""
    unions = table.itemsets.take(indices)
    lengths = unions.lengths
    union_indices = np.arange(len(unions)).repeat(lengths)
    items = unions.items[np.argsort(union_indices + rng.random(len(union_indices)) / 2)]
    is_consequent = np.arange(len(items)) - unions.offsets[union_indices] < consequent_length
    if table.backend is None:
        antecedent_counts = np.full(len(unions), table.marginals.scale.total)  # an upper bound
    else:
        antecedents = ItemsetArray.from_lengths(lengths - consequent_length, items[~is_consequent])
        antecedent_counts = table.backend.count_itemsets(antecedents)
    with np.errstate(invalid="ignore"):
        is_valid = table.counts[indices] / antecedent_counts >= constraints.min_confidence
    if constraints.sides is not None:
        is_valid[union_indices[constraints.sides[items] & np.where(is_consequent, CONSEQUENT, ANTECEDENT) == 0]] = False
    return is_valid


def check_estimated_rule_count(table: ItemsetTable, constraints: Constraints, limits: Limits) -> None:
    """Raise `TooManyResultsError` if a lower bound on the number of rules of `table` exceeds `limits`.

    The itemsets must be distinct and within the bounds of `constraints`. Each consequent length has a Clopper–Pearson
    bound, and their sum is too high with a probability below 1 / `EVIDENCE_THRESHOLD`.
    """
    min_candidate_count = max(limits.max_results, _MAX_UNCHECKED_CANDIDATES)
    if constraints.max_consequent == 1 and len(table.itemsets.items) <= min_candidate_count:
        return
    lengths = table.itemsets.lengths
    itemset_counts = np.bincount(lengths)
    all_lengths = np.arange(len(itemset_counts))
    # A lower bound needs no consequent of over 64 items, since the shorter ones of its itemset are rules too.
    consequent_lengths = np.arange(1, min(constraints.max_consequent, len(all_lengths) - 2, 64) + 1)[:, None]
    splits = special.comb(all_lengths, consequent_lengths) * (all_lengths > consequent_lengths)
    splits = np.minimum(splits, _MAX_CANDIDATES_PER_ITEMSET)  # by consequent length and itemset length
    if (splits @ itemset_counts).sum() <= min_candidate_count:
        return
    rng = np.random.default_rng(0)
    min_rule_count = 0.0
    for consequent_length, split_counts in enumerate(splits, 1):
        cumulative_counts = np.cumsum(split_counts[lengths])
        indices = np.searchsorted(cumulative_counts, rng.random(_SAMPLE_SIZE) * cumulative_counts[-1], "right")
        valid_count = int(_test_random_rules(table, constraints, indices, consequent_length, rng).sum())
        if not valid_count:
            return
        error_probability = 1 / (EVIDENCE_THRESHOLD * len(splits))
        min_fraction = special.betaincinv(valid_count, _SAMPLE_SIZE - valid_count + 1, error_probability)
        min_rule_count += min_fraction * cumulative_counts[-1]
        limits.check_result_count(math.floor(min_rule_count))
