"""Brute-force reference implementations for itemsets and rules, which follow the definitions directly."""

from itertools import combinations


def iterate_subsets(items, min_size=1, max_size=None):
    items = list(items)
    for size in range(min_size, min(len(items), len(items) if max_size is None else max_size) + 1):
        yield from map(frozenset, combinations(items, size))


def count_itemset(baskets, items, weights=None):
    """Return the total weight of the `baskets` that contain all `items`."""
    weights = [1] * len(baskets) if weights is None else weights
    return sum(weight for basket, weight in zip(baskets, weights, strict=True) if set(items) <= set(basket))


def mine_itemsets(baskets, min_count, weights=None, kind="frequent", min_len=1, max_len=None, items=None):
    """Return {itemset: count} for the itemsets of this `kind`, by enumerating every subset of `items`."""
    items = set().union(*baskets) if items is None else set(items)
    counts = {itemset: count_itemset(baskets, itemset, weights) for itemset in iterate_subsets(items, 0)}
    frequent = {itemset: counts[itemset] for itemset in counts if counts[itemset] >= min_count and itemset}
    matches_kind = {
        "frequent": lambda itemset: True,
        "closed": lambda itemset: all(counts[itemset | {item}] < counts[itemset] for item in items - itemset),
        "maximal": lambda itemset: all(itemset | {item} not in frequent for item in items - itemset),
        "generators": lambda itemset: all(counts[itemset - {item}] > counts[itemset] for item in itemset),
    }[kind]
    max_len = max_len or len(items)
    return {
        itemset: counts[itemset] for itemset in frequent if min_len <= len(itemset) <= max_len and matches_kind(itemset)
    }


def mine_rules(
    baskets, min_count, min_confidence=0, weights=None, max_consequent=1, antecedents=None, consequents=None, **options
):
    """Return {(antecedent, consequent): (union count, antecedent count, consequent count)} for all matching rules."""
    counts = mine_itemsets(baskets, min_count, weights, items=options.get("items"))
    rule_counts = {}
    for union, union_count in mine_itemsets(baskets, min_count, weights, **options).items():
        for consequent in iterate_subsets(union, 1, max_consequent):
            antecedent = union - consequent
            if not antecedent or not counts[antecedent] or float(union_count / counts[antecedent]) < min_confidence:
                continue
            is_antecedent_allowed = antecedents is None or antecedent <= set(antecedents)
            is_consequent_allowed = consequents is None or consequent <= set(consequents)
            if is_antecedent_allowed and is_consequent_allowed:
                rule_counts[antecedent, consequent] = (union_count, counts[antecedent], counts[consequent])
    return rule_counts


def run_eclat(matrix, min_count, weights=None, max_len=None):
    """Return {itemset of column indices: count} for a boolean `matrix` that is too large for brute force."""
    frequent = {}

    def extend_prefix(prefix, rows, row_weights, first_column):
        counts = rows.sum(axis=0) if row_weights is None else row_weights @ rows
        for column in range(first_column, matrix.shape[1]):
            if counts[column] >= min_count:
                frequent[prefix | {column}] = counts[column]
                if len(prefix) + 1 != max_len:
                    has_item = rows[:, column]
                    projected_weights = None if row_weights is None else row_weights[has_item]
                    extend_prefix(prefix | {column}, rows[has_item], projected_weights, column + 1)

    extend_prefix(frozenset(), matrix, weights, 0)
    return frequent


def select_condensed(frequent, kind, total_weight):
    """Return the closed itemsets, maximal itemsets or generators among the `frequent` ones, as `kind` selects."""
    excluded = set()
    for itemset, itemset_count in frequent.items():
        for item in itemset:
            has_same_count = frequent.get(itemset - {item}, total_weight) == itemset_count
            if kind == "maximal" or (kind == "closed" and has_same_count):
                excluded.add(itemset - {item})
            elif kind == "generators" and has_same_count:
                excluded.add(itemset)
    return {itemset: itemset_count for itemset, itemset_count in frequent.items() if itemset not in excluded}
