"""Selects the rules of the explorer, and builds its template context and the data of its script."""

import math
from collections import Counter
from decimal import ROUND_FLOOR, Context, Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import rulemine as rm
from rulemine._utils.display import escape_label
from rulemine._utils.types import DataLike, FloatArray, IntArray, Label
from rulemine.measures import MeasureLike
from rulemine.report._page import (
    build_axis,
    build_colour_map,
    choose_round_values,
    should_use_log_scale,
    to_json_numbers,
)

MAX_RULES = 50_000
_DEFAULT_MAX_RULES = 10_000  # applies if none of `min_support`, `min_count` and `top_k` is set
_MAX_FREQUENT_ITEMS = 12
_GRID_SIZE = 8
_MAX_SLIDER_VALUES = 60
_ITEM_COLUMNS_WIDTH = 330  # in pixels, with the margins of the page
_SIDES = ("antecedent", "consequent")


class MinedRules(NamedTuple):
    """The rules of the explorer, with the thresholds that they satisfy."""

    rules: rm.Rules
    min_support: float
    min_confidence: float
    is_complete: bool  # whether `rules` has every rule that meets the thresholds and the report's constraints
    note: str  # describes which rules were omitted


class ThresholdGrid(NamedTuple):
    """The number of rules for each minimum support (rows) and minimum confidence (columns)."""

    supports: list[float]
    confidences: list[float]
    counts: IntArray
    intensities: FloatArray  # the colour intensity of each cell, from 0 to 1


def _find_shortest_decimal(low: float, high: float) -> float:
    """Return the decimal with the fewest significant digits in the interval (`low`, `high`].

    >>> _find_shortest_decimal(9 / 9835, 10 / 9835)
    0.001
    """
    candidates = (float(Context(digits, ROUND_FLOOR).plus(Decimal(repr(high)))) for digits in range(1, 17))
    return next((value for value in candidates if value > low), high)


def _compute_lower_bound(rules: rm.Rules, measure: str) -> float:
    """Return the minimum of `measure` over `rules`, rounded down by less than 0.1%."""
    minimum = float(rules[measure].min()) if len(rules) else 0.0
    return _find_shortest_decimal(0.999 * minimum, minimum)


def _wrap_incomplete_rules(rules: rm.Rules, note: str) -> MinedRules:
    """Wrap `rules` as an incomplete `MinedRules` with `note`.

    The thresholds are the minimum support and confidence of `rules`, rounded down.
    """
    return MinedRules(
        rules, _compute_lower_bound(rules, "support"), _compute_lower_bound(rules, "confidence"), False, note
    )


def _keep_most_frequent_rules(mined: MinedRules, max_rules: int, note: str) -> MinedRules:
    """Return `mined` restricted to at most `max_rules` rules with the highest support.

    Rules with equal support are kept or dropped together, so that the counts on the page match the data.
    """
    top_rules = mined.rules.top(max_rules + 1)
    cutoff = float(top_rules["support"][-1])
    above_cutoff = top_rules[top_rules["support"] > cutoff]
    if not len(above_cutoff):
        return _wrap_incomplete_rules(top_rules[:max_rules], f"{note} Others are just as frequent.")
    return mined._replace(
        rules=above_cutoff, min_support=_find_shortest_decimal(cutoff, float(above_cutoff["support"][-1])), note=note
    )


def _apply_page_limit(mined: MinedRules) -> MinedRules:
    rule_count = len(mined.rules)
    if rule_count <= MAX_RULES:
        return mined
    return _keep_most_frequent_rules(
        mined, MAX_RULES, f"Of {rule_count:,} rules, the page has room only for the most frequent."
    )


def wrap_rules(rules: rm.Rules) -> MinedRules:
    """Wrap at most `MAX_RULES` of the previously mined `rules`, whose thresholds are unknown, as `MinedRules`."""
    return _apply_page_limit(_wrap_incomplete_rules(rules, ""))


def _resolve_min_support(rules: rm.Rules, options: dict[str, Any]) -> float:
    """Return the minimum support that the mining `options` imply for `rules`."""
    if options.get("min_support") is not None:
        return float(options["min_support"])
    if not rules.n_rows:
        return _compute_lower_bound(rules, "support")
    count = 1 if options.get("min_count") is None else math.ceil(options["min_count"])
    return _find_shortest_decimal((count - 1) / rules.n_rows, count / rules.n_rows)


def mine_explorer_rules(transactions: DataLike, options: dict[str, Any]) -> MinedRules:
    """Mine the explorer's rules from `transactions`.

    If `options` sets none of `min_support`, `min_count` and `top_k`, keep at most the `_DEFAULT_MAX_RULES` most
    frequent rules.
    """
    has_threshold = any(options.get(name) is not None for name in ("min_support", "min_count", "top_k"))
    rules = rm.mine_rules(transactions, **(options if has_threshold else options | {"top_k": _DEFAULT_MAX_RULES + 1}))
    if len(rules) == options.get("top_k"):
        ranking = rm.measures.get(options.get("by", "support")).name
        return _apply_page_limit(_wrap_incomplete_rules(rules, f"They are the best {len(rules):,} by {ranking}."))
    mined = MinedRules(rules, _resolve_min_support(rules, options), float(options.get("min_confidence") or 0), True, "")
    if not has_threshold and len(rules) > _DEFAULT_MAX_RULES:
        note = f"No threshold was given, so it was set to keep at most {_DEFAULT_MAX_RULES:,} rules."
        return _keep_most_frequent_rules(mined, _DEFAULT_MAX_RULES, note)
    return _apply_page_limit(mined)


def _choose_thresholds(
    minimum: float, values: FloatArray, max_count: int, *, allow_log_scale: bool = True
) -> list[float]:
    """Return `minimum`, followed by up to about `max_count` round numbers up to the maximum of `values`."""
    high = float(values.max())
    candidates = (
        choose_round_values(minimum, high, max_count, is_log=allow_log_scale and should_use_log_scale(minimum, high))
        if high > minimum
        else []
    )
    return [minimum, *(threshold for threshold in candidates if threshold > minimum)]


def _build_threshold_grid(mined: MinedRules) -> ThresholdGrid:
    support, confidence = mined.rules["support"], mined.rules["confidence"]
    supports = _choose_thresholds(mined.min_support, support, _GRID_SIZE)
    confidences = _choose_thresholds(mined.min_confidence, confidence, _GRID_SIZE + 2, allow_log_scale=False)
    counts = np.array(
        [(confidence[support >= min_support, None] >= confidences).sum(axis=0) for min_support in supports]
    )
    return ThresholdGrid(supports, confidences, counts, (np.log1p(counts) / np.log1p(len(support))) ** 2)


def _choose_slider_values(minimum: float, values: FloatArray) -> list[float]:
    """Return round slider values from `minimum` up to the finite maximum of `values`.

    The spacing is geometric if `should_use_log_scale` is true for that range.
    """
    high = float(values[np.isfinite(values)].max(initial=minimum))
    if not should_use_log_scale(minimum, high):
        return _choose_thresholds(minimum, np.array(high), _MAX_SLIDER_VALUES)
    candidates = {float(f"{value:.2g}") for value in np.geomspace(minimum, high, _MAX_SLIDER_VALUES)}
    return [minimum, *sorted(value for value in candidates if minimum < value <= high)]


def _format_unique_names(labels: list[Label]) -> list[str]:
    """Return a unique name for each of `labels`. URL fragments identify items by name, so 7 and "7" must differ."""
    texts = list(map(escape_label, labels))
    occurrence_counts = Counter(texts)
    return [text if occurrence_counts[text] == 1 else repr(label) for text, label in zip(texts, labels, strict=True)]


def _convert_to_export_label(label: Label) -> int | str:
    """Return `label` for the CSV download: an integer if JavaScript represents it exactly, else a string."""
    return label if type(label) is int and abs(label) < 2**53 else str(label)


def _encode_itemsets(table: pd.DataFrame, items: list[Label]) -> dict[str, Any]:
    """Dictionary-encode the antecedents and consequents of `table`, whose labels are among `items`.

    Itemset ids are assigned in alphabetical order, so sorting the rules by id sorts them alphabetically.
    """
    itemsets = {itemset for side in _SIDES for itemset in table[side]}
    used_items = {item for itemset in itemsets for item in itemset}
    sorted_items = sorted((item for item in items if item in used_items), key=lambda item: str(item).casefold())
    item_ids = {item: index for index, item in enumerate(sorted_items)}
    encoded_itemsets = {itemset: [item_ids[item] for item in itemset] for itemset in itemsets}
    itemset_ids = {
        itemset: index for index, itemset in enumerate(sorted(encoded_itemsets, key=encoded_itemsets.__getitem__))
    }
    return {
        "names": _format_unique_names(sorted_items),
        "labels": list(map(_convert_to_export_label, sorted_items)),
        "itemsets": [encoded_itemsets[itemset] for itemset in itemset_ids],
        "itemsetIds": {side: [itemset_ids[itemset] for itemset in table[side]] for side in _SIDES},
    }


def _estimate_column_width(name: str) -> int:
    """Return the pixels that the column of the measure `name` needs, for its header or a number."""
    return max(8 * len(name) + 20, 70)


def build_explorer_context(mined: MinedRules, measures: list[MeasureLike]) -> dict[str, Any]:
    rules = mined.rules
    table = rules.to_pandas(measures)
    supports = rules.item_support()
    # An item is listed only if it occurs in a rule, or if `mined.is_complete` and it meets `mined.min_support`.
    is_listed = (rules.to_matrix().sum(axis=0) > 0) | ((supports >= mined.min_support).to_numpy() & mined.is_complete)
    frequent_items = supports[is_listed].dropna().sort_values(ascending=False, kind="stable")[:_MAX_FREQUENT_ITEMS]
    if not len(rules):
        return {"frequent_items": frequent_items, "max_item_support": supports.max()}
    columns = {name: table[name].to_numpy() for name in table if name not in _SIDES}
    lifts = columns["lift"]
    minimums = {"support": mined.min_support, "confidence": mined.min_confidence, "lift": 0.0}
    slider_values = {
        "support": _choose_slider_values(mined.min_support, columns["support"]),
        "confidence": _choose_thresholds(mined.min_confidence, columns["confidence"], 100, allow_log_scale=False),
        "lift": [0.0, *_choose_slider_values(float(f"{np.nanmin(lifts[lifts > 0], initial=1):.2g}"), lifts)],
    }
    colour_map = build_colour_map(lifts, None)
    axes = {name: build_axis(columns[name], allow_log_scale=name == "support") for name in ("support", "confidence")}
    # A column has the name that the caller used, which may be an alias.
    extra_measures = {
        name if isinstance(name, str) else measure.name: measure
        for name, measure in zip(measures, map(rm.measures.get, measures), strict=True)
    }
    script_data = _encode_itemsets(table, rules.items) | {
        "measures": [[name, to_json_numbers(values)] for name, values in columns.items()],
        "ascendingColumns": [*_SIDES, *(name for name, measure in extra_measures.items() if measure.better == "lower")],
        "minimums": minimums,
        "sliderValues": slider_values,
        "axes": axes,
        "palette": colour_map.palette,
        "colourIndices": colour_map.indices,
    }
    return {
        "grid": _build_threshold_grid(mined),
        "frequent_items": frequent_items,
        "colour_map": colour_map,
        "axes": axes,
        "extra_measures": extra_measures,
        "columns": list(columns),
        "min_table_width": _ITEM_COLUMNS_WIDTH + sum(map(_estimate_column_width, columns)),
        "has_nan_lift": bool(np.isnan(lifts).any()),
        "script_data": script_data,
    }
