"""A brute-force implementation of `discover`, with exact fractions and no pruning."""

from fractions import Fraction
from itertools import combinations
from math import comb, log

import numpy as np

from tests.oracles import strata as strata_oracle


def compute_fisher_p(a, b, c, d):
    tail = sum(comb(a + b, n11) * comb(c + d, a + c - n11) for n11 in range(a, a + min(b, c) + 1))
    return Fraction(tail, comb(a + b + c + d, a + c))


def compute_mutual_information(a, b, c, d):
    n = a + b + c + d
    cells = ((a, a + b, a + c), (b, a + b, b + d), (c, c + d, a + c), (d, c + d, b + d))
    return round(sum(cell / n * log(cell * n / (row * column)) for cell, row, column in cells if cell), 12)


MEASURES = {
    "mutual_information": compute_mutual_information,
    "fisher": lambda *cells: -compute_fisher_p(*cells),
    "leverage": lambda a, b, c, d: a * d - b * c,
    "chi_squared": lambda a, b, c, d: Fraction((a * d - b * c) ** 2, (a + b) * (c + d) * (a + c) * (b + d)),
    "confidence": lambda a, b, c, d: Fraction(a, a + b),
}


def find_sound_rules(
    matrix,
    weights,
    max_len=4,
    direction="positive",
    alpha=0.05,
    target=None,
    min_count=1,
    strata=None,
    antecedents=None,
    min_confidence=0,
):
    """Return {(antecedent, consequent): (2×2 table, row mask)}. An absent consequent is written as "!3"."""
    items = np.flatnonzero(weights @ matrix).tolist()
    signs = {"positive": [True], "negative": [False], "both": [True, False]}[direction]
    consequents = [(item, sign) for item in items for sign in signs if target is None or item in target]

    def build_table(a, b, row_mask):
        return tuple(int(weights[row_mask & (a == x) & (b == y)].sum()) for x in (True, False) for y in (True, False))

    strata = np.zeros(len(matrix), int) if strata is None else strata
    has_size_effect = target is None and strata_oracle.has_size_effect(matrix, weights)
    strata_by_sign = {False: strata, True: strata * 1000 + strata_oracle.bin_sizes(matrix) * has_size_effect}

    def holds_within_strata(a, b, row_mask, sign, level):
        if not np.ptp(strata_by_sign[sign]):
            return True
        return strata_oracle.compute_stratified_p(a, b, strata_by_sign[sign], weights * row_mask) <= level

    def is_reversed(antecedent, item, has_consequent):
        columns = (matrix[:, other] for other in items if other not in (*antecedent, item))
        has_antecedent = matrix[:, antecedent[0]]
        z_scores = (
            strata_oracle.compute_z_score(has_antecedent, has_consequent, column, weights) for column in columns
        )
        return target is not None and len(antecedent) == 1 and min(z_scores, default=0) < -1

    rules = {}
    all_rows = np.ones(len(matrix), bool)
    for item, sign in consequents:
        has_consequent = matrix[:, item] == sign
        for length in range(1, min(max_len, len(items))):
            level = Fraction(alpha) / (2**length * len(consequents) * comb(len(items) - 1, length))
            for antecedent in combinations(sorted(set(items) & set(antecedents or items) - {item}), length):
                has_antecedent = matrix[:, antecedent].all(axis=1)
                a, b, c, d = table = build_table(has_antecedent, has_consequent, all_rows)
                if a < min_count or a * d <= b * c or a / (a + b) < min_confidence or compute_fisher_p(*table) > level:
                    continue
                subsets = ([other for other in antecedent if other != removed] for removed in antecedent)
                masks = [all_rows, *(matrix[:, subset].all(axis=1) for subset in subsets)]
                if not is_reversed(antecedent, item, has_consequent) and all(
                    compute_fisher_p(*build_table(has_antecedent, has_consequent, mask)) <= level
                    and holds_within_strata(has_antecedent, has_consequent, mask, sign, level)
                    for mask in masks
                ):
                    rules[antecedent, item if sign else f"!{item}"] = table, has_antecedent & has_consequent
    return rules


def select_distinct(row_masks, weights, max_overlap, confidences=None):
    """Return the indices of the masks whose Jaccard index with each earlier selected mask is at most `max_overlap`.

    With `confidences`, a mask must also add a row, or have a higher confidence than all that share a row with it.
    """
    selected_indices = []
    for index, mask in enumerate(row_masks):
        overlaps = (
            weights[mask & row_masks[other]].sum() / max(weights[mask | row_masks[other]].sum(), 1)
            for other in selected_indices
        )
        sharing = [other for other in selected_indices if weights[mask & row_masks[other]].any()]
        is_dominated = confidences and any(confidences[other] >= confidences[index] for other in sharing)
        adds_row = weights[mask & ~np.any([row_masks[other] for other in sharing], axis=0)].any()
        if is_dominated and max_overlap < 1 and not adds_row:
            continue
        if not any(overlap > max_overlap for overlap in overlaps):
            selected_indices.append(index)
    return selected_indices


def discover_rules(matrix, weights, k=20, by="mutual_information", max_overlap=0.5, **options):
    """Return (antecedent, consequent, 2×2 table) for each rule that `discover` must return, in its order."""
    sound_rules = find_sound_rules(matrix, weights, **options)

    def compute_sort_key(rule):
        a, b, c, d = sound_rules[rule][0]
        item_key = isinstance(rule[1], str), int(str(rule[1]).lstrip("!")), rule[0]
        return -MEASURES[by](a, b, c, d), len(rule[0]), -Fraction(a, a + b), item_key

    ranking = sorted(sound_rules, key=compute_sort_key)
    confidences = [-compute_sort_key(rule)[2] for rule in ranking] if options.get("target") else None
    selected_indices = select_distinct([sound_rules[rule][1] for rule in ranking], weights, max_overlap, confidences)[
        :k
    ]
    return [(*ranking[index], sound_rules[ranking[index]][0]) for index in selected_indices]
