"""Discretizes categorical and numeric columns into items such as "age=[30, 45)" and "tenure<=6"."""

import math
from collections.abc import Iterable, Iterator
from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from rulemine._core.description import CATEGORY, DATE, LIST, NUMBER
from rulemine._core.kernels.rows import set_bits
from rulemine._core.labels import Labels, argsort_labels, format_label
from rulemine._core.rows import PackedRows, Rows, SparseRows, count_words, translate_codes
from rulemine._core.table_items import MISSING_SUFFIX, Bins, is_condition, is_list_entry
from rulemine._utils import checks
from rulemine._utils.parallel import map_tasks, split_range
from rulemine._utils.types import FloatArray, IntArray, Label
from rulemine.errors import InputError

DEFAULT_BINS = 3
_QUANTILE_COUNT = 20
_MIN_CUTS = 15
_MAX_ENUMERATED_VALUES = 10  # the maximum distinct value count for one equality condition per value
_ROWS_PER_TASK = 2**15

# The unvalidated entry of one column in `bins`: a bin count, inner edges, None, "conditions" or a dict of cuts.
type BinSpec = Any
# For each row an index into the labels, or −1 for none (for lists, a position × row matrix); and the labels.
type ItemGroup = tuple[IntArray, list[str]]


class CategoricalColumn(NamedTuple):
    codes: IntArray  # −1 where a cell is missing; for lists, a matrix with a row per position
    values: list[Label]
    is_explicit: bool = False  # whether `bins` must record the type, since other data might be inferred differently


class DateColumn(NamedTuple):
    days: FloatArray  # since 1970-01-01, or NaN


type TypedColumn = FloatArray | CategoricalColumn | DateColumn


def get_declared_type(bin_spec: BinSpec) -> str | None:
    """Return the column type that `bin_spec` implies, or None if it implies none."""
    if is_list_entry(bin_spec):
        return LIST
    if isinstance(bin_spec, dict):
        return CATEGORY if bin_spec.get("cuts") is None else DATE if bin_spec.get("are_days") else NUMBER
    if isinstance(bin_spec, str) and bin_spec == CATEGORY:
        return CATEGORY
    return None if bin_spec is None or is_condition(bin_spec) else NUMBER


def _find_shortest_decimal(low: float, high: float) -> float:
    """Return the number with the fewest significant digits in the interval from `low` to `high`.

    >>> _find_shortest_decimal(1.37, 1.62), _find_shortest_decimal(940, 1210), _find_shortest_decimal(-3, 2)
    (1.5, 1000.0, 0.0)
    """
    if low <= 0 <= high:
        return 0.0
    midpoint = low / 2 + high / 2
    min_digits = -math.ceil(math.log10(abs(midpoint)))
    candidates = (round(midpoint, digits) for digits in range(min_digits, min_digits + 17))
    return float(next((number for number in candidates if low <= number <= high), low))


def _compute_quantile_cuts(sorted_values: FloatArray, max_value: float) -> set[float]:
    """Return cut points below `max_value` near the quantiles of `sorted_values`.

    Each cut is the shortest decimal within a third of the rank distance between adjacent quantiles.
    """
    ranks = np.arange(1, _QUANTILE_COUNT) * len(sorted_values) / _QUANTILE_COUNT
    tolerance = len(sorted_values) / _QUANTILE_COUNT / 3
    lows, highs = (sorted_values[(ranks + shift).astype(int)].tolist() for shift in (-tolerance, tolerance))
    return {cut for cut in map(_find_shortest_decimal, lows, highs, strict=True) if cut < max_value}


def _compute_cuts(values: FloatArray) -> list[float]:
    """Return at least `_MIN_CUTS` cut points for `values`, or a cut at each distinct value except the largest.

    If ties result in fewer than `_MIN_CUTS` cuts, the quantiles of the distinct values are added.
    """
    sorted_values = np.sort(values[np.isfinite(values)])
    distinct_values = np.unique(sorted_values)
    if len(distinct_values) <= _QUANTILE_COUNT:
        return distinct_values[:-1].tolist()
    cuts = _compute_quantile_cuts(sorted_values, distinct_values[-1])
    if len(cuts) < _MIN_CUTS:
        cuts |= _compute_quantile_cuts(distinct_values, distinct_values[-1])
    sorted_cuts = np.array(sorted(cuts))
    first_indices = np.unique(np.searchsorted(distinct_values, sorted_cuts, "right"), return_index=True)[1]
    return sorted_cuts[first_indices].tolist()


def _compute_bin_edges(name: Label, values: FloatArray, bin_spec: BinSpec) -> list[float] | None:
    """Return the inner bin edges for the `values` of column `name`, or None if each distinct value is a category.

    `bin_spec` is a number of quantile bins, a list of edges, or None.
    """
    if bin_spec is not None and not isinstance(bin_spec, Integral):
        if np.ndim(bin_spec) != 1:
            raise InputError(
                f"bins for {name!r} must be an integer, a list of edges, 'conditions' or None, not {bin_spec!r}."
            )
        edges = (edge for edge in bin_spec if edge not in (np.inf, -np.inf))
        return sorted({checks.check_number("bins", edge, f"An edge for {name!r}") for edge in edges})
    sorted_values = np.sort(values[np.isfinite(values)])
    if bin_spec is None or np.count_nonzero(np.diff(sorted_values)) < checks.check_integer("bins", bin_spec, 2):
        return None
    bin_count = int(bin_spec)
    # If the minimum fills a bin by itself, the second bin starts at the next distinct value.
    ranks = np.maximum(
        np.arange(1, bin_count) * len(sorted_values) // bin_count,
        np.searchsorted(sorted_values, sorted_values[0], "right"),
    )
    return np.unique(sorted_values[ranks]).tolist()


def _encode_categories(column: CategoricalColumn) -> ItemGroup:
    """Renumber the categories of `column` in sorted order, and merge values with the same `format_label` text."""
    values = column.values
    sorted_texts = dict.fromkeys(format_label(values[index]) for index in argsort_labels(values))
    codes_by_text = {text: code for code, text in enumerate(sorted_texts)}
    codes: IntArray = np.empty(column.codes.size, np.int8 if len(codes_by_text) < 128 else np.int32)
    new_codes = np.array([*(codes_by_text[format_label(value)] for value in values), -1])
    return translate_codes(column.codes.ravel(), new_codes, out=codes).reshape(column.codes.shape), list(codes_by_text)


def _assign_bins(values: FloatArray, edges: list[float] | None) -> ItemGroup:
    """Return the bin index of each of `values` and the text of each bin. Without `edges`, equal values form a bin."""
    is_missing = np.isnan(values)
    if edges is None:
        distinct_values = np.unique(values[~is_missing])
        codes = np.where(is_missing, -1, np.searchsorted(distinct_values, values))
        return codes, list(map(format_label, distinct_values))
    intervals = pairwise([-np.inf, *edges, np.inf])
    texts = [f"{'[' if low > -np.inf else '('}{format_label(low)}, {format_label(high)})" for low, high in intervals]
    return np.where(is_missing, -1, np.searchsorted(edges, values, "right")), texts


def _infer_condition_spec(column: TypedColumn) -> BinSpec:
    if isinstance(column, DateColumn):
        return {"cuts": _compute_cuts(column.days), "each": False, "are_days": True}
    if isinstance(column, CategoricalColumn):
        return {"cuts": None, "each": True} | ({LIST: True} if column.codes.ndim > 1 else {})
    cuts = _compute_cuts(column)
    should_enumerate = len(cuts) < _MAX_ENUMERATED_VALUES
    # The first and the last cut would duplicate equality conditions.
    return {"cuts": cuts[1:-1] if should_enumerate else cuts, "each": should_enumerate}


def _build_equality_items(name: Label, column: FloatArray | CategoricalColumn, edges: list[float] | None) -> ItemGroup:
    codes, texts = _encode_categories(column) if isinstance(column, CategoricalColumn) else _assign_bins(column, edges)
    return codes, [f"{name}={text}" for text in texts]


def _build_condition_items(name: Label, column: TypedColumn, bin_spec: BinSpec) -> Iterator[ItemGroup]:
    values = column.days if isinstance(column, DateColumn) else column
    is_missing = (
        np.atleast_2d(values.codes).max(axis=0) < 0 if isinstance(values, CategoricalColumn) else np.isnan(values)
    )
    if bin_spec.get("each", True):
        yield _build_equality_items(name, values, None)
    for cut in bin_spec.get("cuts") or ():
        text = str(np.datetime64(math.floor(cut), "D")) if bin_spec.get("are_days") else format_label(cut)
        yield np.where(is_missing, -1, values > cut).astype(np.int8), [f"{name}<={text}", f"{name}>{text}"]
    for edge in bin_spec.get("edges", ()):
        text = format_label(edge)
        yield np.where(is_missing, -1, values >= edge).astype(np.int8), [f"{name}<{text}", f"{name}>={text}"]
    if is_missing.any():
        yield is_missing.astype(np.int8) - 1, [f"{name}{MISSING_SUFFIX}"]


def _build_packed_rows(groups: list[ItemGroup], n_rows: int, n_items: int) -> PackedRows:
    words = np.zeros((n_rows, count_words(n_items)), np.uint64)

    def pack_rows(row_range: tuple[int, int]) -> None:
        rows = slice(*row_range)
        item_offset = 0
        for codes, labels in groups:
            for position_codes in np.atleast_2d(codes):
                set_bits(position_codes[rows].astype(np.int32), item_offset, words[rows])
            item_offset += len(labels)

    map_tasks(pack_rows, split_range(n_rows, _ROWS_PER_TASK))
    return PackedRows(words, n_items)


def _build_sparse_rows(groups: list[ItemGroup], n_rows: int, n_items: int) -> SparseRows:
    item_ids = np.empty((sum(len(np.atleast_2d(codes)) for codes, _ in groups), n_rows), np.int32)
    item_offset = 0
    position_ids = iter(item_ids)
    for codes, labels in groups:
        for position_codes in np.atleast_2d(codes):
            next(position_ids)[:] = np.where(position_codes < 0, -1, position_codes.astype(np.int32) + item_offset)
        item_offset += len(labels)
    return SparseRows.from_offsets(np.arange(n_rows + 1) * len(item_ids), item_ids.T.ravel(), n_items)


def discretize_columns(
    names: list[Label], columns: Iterable[TypedColumn], n_rows: int, bin_specs: list[BinSpec]
) -> tuple[Rows, Labels, Bins]:
    """Return the `n_rows` rows and the item labels of `columns`, and the bin edges or cuts that were applied.

    `names` and `bin_specs` have one entry per column. A `DateColumn` is valid only if its spec requests conditions.
    """
    groups: list[ItemGroup] = []
    bins: Bins = {}
    for name, column, bin_spec in zip(names, columns, bin_specs, strict=True):
        if isinstance(column, DateColumn) or is_condition(bin_spec):
            bins[name] = bin_spec if isinstance(bin_spec, dict) else _infer_condition_spec(column)
            groups += _build_condition_items(name, column, bins[name])
        else:
            if not isinstance(column, CategoricalColumn):
                bins[name] = _compute_bin_edges(name, column, bin_spec)
            elif column.is_explicit:
                bins[name] = LIST if column.codes.ndim > 1 else CATEGORY
            groups.append(_build_equality_items(name, column, bins.get(name)))
    labels = [label for _, group_labels in groups for label in group_labels]
    build_rows = _build_packed_rows if 0 < len(labels) <= 8 * len(groups) else _build_sparse_rows
    rows = build_rows(groups, n_rows, len(labels))
    return rows, Labels.from_values(labels, len(labels)), bins
