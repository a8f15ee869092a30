"""The `find_subgroups` function: conversion of the data and the numeric target, and result construction."""

from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from os import PathLike

import numpy as np
lazy import pandas as pd

from rulemine._core.constraints import check_upper_limit, compute_min_count
from rulemine._core.database import Database
from rulemine._core.frames import Frame, extract_stored_numbers, is_frame, is_pandas_series
from rulemine._core.itemset_array import ItemsetArray
from rulemine._core.table_items import CONDITIONS
from rulemine._engine.design import (
    MISSING_KEY,
    Design,
    RowVariable,
    VariableSelection,
    list_attribute_names,
    resolve_variable,
)
from rulemine._ingest.file_readers import read_database
from rulemine._ingest.options import ReadOptions
from rulemine._ingest.table import Table
from rulemine._utils import checks
from rulemine._utils.display import annotate_table, pluralize
from rulemine._utils.messages import format_option, format_option_name, warn_caller
from rulemine._utils.parallel import use_execution_context
from rulemine._utils.types import ColumnLike, DataLike, FloatArray, Int64Array, Label
from rulemine.discovery._subgroup_search import Subgroups, find_top_subgroups
from rulemine.discovery._subgroup_tests import SubgroupTester, compute_row_moments
from rulemine.errors import InputError, ReadingWarning
from rulemine.transactions import Transactions, as_transactions

_SIGNS = {"high": (1,), "low": (-1,), "both": (1, -1)}


def _is_name(selection: VariableSelection) -> bool:
    return isinstance(selection, str | int)


def _find_selected_columns(frame: Frame, selection: VariableSelection, option: str) -> list[Label]:
    """Return the columns of `frame` that `selection`, the value of `option`, names, or whose values it repeats."""
    if _is_name(selection):
        frame.get_column(selection, option)  # raises if there is no such column
        return [selection]
    values = np.asarray(selection)

    def has_same_numbers(column: ColumnLike) -> bool:
        numbers = extract_stored_numbers(column) if values.dtype.kind in "biuf" else None
        return numbers is not None and np.array_equal(numbers, values, equal_nan=True)

    columns = zip(frame.names, frame.list_columns(), strict=True)
    return [name for name, column in columns if name == getattr(selection, "name", None) or has_same_numbers(column)]


def _read_frame(frame: Frame, selections: dict[str, VariableSelection], weights: ColumnLike) -> Database:
    """Return the conditions of `frame`, without the columns from which the values of `selections` come."""
    attributes = [name for option, value in selections.items() for name in _find_selected_columns(frame, value, option)]
    if all(frame.numeric_mask) and not attributes:
        with suppress(InputError):  # the frame contains measurements, rather than only 0 and 1
            return Transactions.from_matrix(frame.data, weights=weights)._database
    attribute_names = list(dict.fromkeys(attributes)) or None
    return Transactions.from_table(frame.data, weights, bins=CONDITIONS, attributes=attribute_names)._database


def _read_data(data: DataLike, selections: dict[str, VariableSelection], weights: ColumnLike) -> Database:
    """Return `data` as a database, whose attributes include the columns that `selections` name."""
    names = list(filter(_is_name, selections.values()))
    if isinstance(data, str | PathLike):
        return read_database(data, ReadOptions("table", weights, attributes=names or None, bins=CONDITIONS))
    if is_frame(data) or (isinstance(data, dict) and any(name in data for name in names)):
        return _read_frame(Frame(data), selections, weights)
    if weights is not None:
        cause = f"{format_option_name('weights')} applies only to a frame or a path."
        raise InputError(cause, "Pass the weights when you create the transactions.", option="weights")
    return as_transactions(data)._database


def _resolve_selection(data: DataLike, database: Database, selection: VariableSelection, option: str) -> RowVariable:
    """Resolve `selection`. A Series with the index of the frame `data` is positional, despite any id column."""
    if is_pandas_series(selection) and isinstance(data, pd.DataFrame) and selection.index.equals(data.index):
        database = replace(database, keys=None)
    return resolve_variable(database, selection, option)


def _parse_target(database: Database, target: VariableSelection, variable: RowVariable) -> FloatArray:
    """Return the values of `variable`, which `target` selects, as numbers, with NaN where they are missing."""
    option = format_option_name("target")
    if _is_name(target) and variable.name not in list_attribute_names(database):
        cause = f"{option}: {target!r} was read as items, so its numbers are not available."
        raise InputError(cause, f"Read it with {format_option('attributes', [target])}.", option="target")
    table = Table.from_frame(Frame({variable.name: variable.get_values(database)}))
    try:
        values = table.parse_numbers(0, ".").astype(np.float64)
    except InputError as error:
        remedy = "For a categorical target, use discover."
        raise InputError(f"{option} must be numeric. {error}", remedy, option="target") from error
    if np.isinf(values).any():
        cause = f"{option} is infinite in {pluralize(int(np.isinf(values).sum()), 'rows')}, so it has no mean."
        raise InputError(cause, "Replace these values, or mark them as missing.", option="target")
    if np.isnan(values).all():
        raise InputError(f"{option} has no value in any row.", option="target")
    return values


def _encode_clusters(database: Database, variable: RowVariable | None) -> Int64Array:
    """Return a code for each row's cluster in `variable`. A row without a value is its own cluster."""
    row_codes = np.arange(len(database))
    if variable is None:
        return row_codes
    keys = variable.compute_keys(database)
    return np.where(keys == MISSING_KEY, row_codes, len(database) + pd.factorize(keys)[0])


def _select_rows(database: Database, values: FloatArray, clusters: Int64Array) -> Int64Array:
    """Return the rows that have one of `values` and a positive weight, sorted by `clusters`. Warn of missing values."""
    if missing_count := int(np.isnan(values).sum()):
        warn_caller(f"Left out {pluralize(missing_count, 'rows')} with no value for the target.", ReadingWarning)
    rows = np.flatnonzero(~np.isnan(values) & (database.weights > 0))
    return rows[np.argsort(clusters[rows], kind="stable")]


def _build_table(
    database: Database, values: FloatArray, clusters: Int64Array | None, subgroups: Subgroups, k: int
) -> pd.DataFrame:
    """Return the best `k` of `subgroups` with their statistics of the target `values`, and of the sorted `clusters`."""
    weights, itemsets = database.weights, subgroups.itemsets
    counts = np.empty(len(itemsets), np.int64 if database.scale.is_integral else np.float64)
    means, cluster_counts = np.empty(len(itemsets)), np.empty(len(itemsets), np.int64)
    for index, (start, stop) in enumerate(pairwise(itemsets.offsets)):
        rows = np.flatnonzero(database.rows.match_itemset(itemsets.items[start:stop]))
        counts[index] = weights[rows].sum()
        means[index] = (weights[rows] * values[rows]).sum() / counts[index]
        cluster_counts[index] = 0 if clusters is None else 1 + np.count_nonzero(np.diff(clusters[rows]))
    overall_mean = np.average(values, weights=weights)
    columns = {
        "conditions": itemsets.to_objects(database.labels),
        "count": counts,
        "mean": means,
        "overall_mean": np.full(len(means), overall_mean),
        "quality": np.sqrt(counts) * np.abs(means - overall_mean),
        "p_value": subgroups.p_values,
    } | ({} if clusters is None else {"cluster_count": cluster_counts})
    order = np.argsort(-columns["quality"], kind="stable")[:k]
    return pd.DataFrame({name: column[order] for name, column in columns.items()})


@use_execution_context
def find_subgroups(
    data: DataLike,
    target: VariableSelection,
    k: int = 20,
    direction: str = "high",
    max_len: int | None = 3,
    *,
    alpha: float = 0.05,
    max_overlap: float = 0.5,
    cluster_by: VariableSelection = None,
    weights: ColumnLike = None,
    weight_type: str | None = None,
    min_support: float | None = None,
    min_count: float | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Find the top `k` subgroups in which a numeric target has a significantly high or low mean.

    A subgroup is a conjunction of the conditions that `discover` searches. Its quality is √count × |mean − overall
    mean|. Each condition must improve the mean significantly, given the others. The tests compare the winsorized target
    and its ranks, so they suit skewed targets and outliers. The search needs no threshold, and its result is exact.

    Parameters
    ----------
    data : frame, path, Transactions, matrix or baskets
        The rows to search. A frame or a file is a table, whose categories and numbers become conditions such as
        "tenure<=6". Otherwise the conditions are the items, as in a frame of only 0 and 1 with a separate target.
    target : str, Series or array
        The name of a column or an attribute, or one number per row, such as a model's errors. A column with the same
        name or the same values yields no conditions. Rows with a missing value are excluded.
    k : int
        The maximum number of subgroups.
    direction : str
        "high" for means above the overall mean, "low" for means below it, or "both".
    max_len : int or None
        The maximum number of conditions in a subgroup.
    alpha : float
        The family-wise error rate: the probability that a target that is independent of the data yields any subgroup.
    max_overlap : float
        A subgroup is dropped if the Jaccard index of its rows and those of a higher-ranked subgroup of the same
        direction exceeds `max_overlap`. A value of 1 disables this filter.
    cluster_by : str, Series or array, optional
        The cluster of each row, such as its customer. The tests allow for dependence within a cluster. A row without
        a value is its own cluster.
    weights : str or array, optional
        For a frame or a file, the column of row weights, or the weights themselves. Transactions have their own.
    weight_type : str, optional
        "frequency" if a weight counts identical observations, or "sampling" if each row is one observation. It is
        required unless the weights are integers and one of them is 1.
    min_support : float, optional
        The minimum fraction of rows in a subgroup.
    min_count : float, optional
        The minimum number of rows in a subgroup, instead of `min_support`.
    threads : int, optional
        The number of threads. By default, all cores are used.
    progress : bool, optional
        Whether to show a progress bar. By default, it is shown for long searches in a terminal or notebook.

    Returns
    -------
    DataFrame
        One row per subgroup, by descending quality: `conditions` (a tuple of labels), `count`, `mean`, `overall_mean`,
        `quality`, `p_value`, and with `cluster_by` also `cluster_count`. `p_value` is that of the least significant
        condition, corrected for the search. `attrs["assumptions"]` states what the tests assume.

    Examples
    --------
    >>> orders = {"town": ["Bath", "York", "Hull"] * 40, "value": [10, 30, 12, 14, 50, 16] * 20}
    >>> find_subgroups(orders, "value")[["conditions", "count", "mean", "overall_mean"]]
         conditions  count  mean  overall_mean
    0  (town=York,)     40  40.0          22.0
    """
    k = checks.check_integer("k", k)
    signs = _SIGNS[checks.check_choice("direction", direction, _SIGNS)]
    length_limit = check_upper_limit("max_len", max_len, 1)
    alpha = checks.check_open_unit_interval("alpha", alpha, 0.05)
    max_overlap = checks.check_fraction("max_overlap", max_overlap)
    selections = {"target": target} | ({} if cluster_by is None else {"cluster_by": cluster_by})
    database = _read_data(data, selections, weights)
    variable = _resolve_selection(data, database, target, "target")
    values = _parse_target(database, target, variable)
    cluster_variable = None if cluster_by is None else _resolve_selection(data, database, cluster_by, "cluster_by")
    clusters = _encode_clusters(database, cluster_variable)
    database = replace(database, scale=database.scale.with_weight_type(weight_type))
    database.scale.check_weight_type()
    rows = _select_rows(database, values, clusters)
    if cluster_variable is not None or len(rows) < len(database):
        database, values, clusters = replace(database, attributes=None).take(rows), values[rows], clusters[rows]

    scale = database.scale
    if scale.sample_size is None:
        remedy = f"Use {format_option('weight_type', 'sampling')} if each row is one observation."
        raise InputError("The weights are not integers, so the sample size is unknown.", remedy, option="weight_type")
    observations_per_unit = scale.sample_size / scale.total
    units = np.ones(len(database)) if database.fixed_point_weights is None else database.fixed_point_weights
    observations = units.astype(np.float64) * observations_per_unit
    min_weight = (compute_min_count(scale, min_support, min_count) or 0) * observations_per_unit * (1 - 1e-12)
    has_design_effects = cluster_variable is not None or scale.weight_type == "sampling"
    length_limit = max(min(length_limit, int(database.rows.compute_lengths().max())), 1)

    def search_direction(sign: int) -> Subgroups:
        row_moments = compute_row_moments(sign * values, observations)
        tested_clusters = clusters if has_design_effects else clusters[:0]
        tester = SubgroupTester(database, row_moments, tested_clusters, length_limit, alpha / len(signs))
        return find_top_subgroups(tester, k, max_overlap, min_weight)

    itemsets, p_values = zip(*map(search_direction, signs), strict=True)
    subgroups = Subgroups(ItemsetArray.from_parts(itemsets), np.concatenate(p_values) * len(signs))
    table = _build_table(database, values, None if cluster_variable is None else clusters, subgroups, k)
    table.attrs["assumptions"] = assumptions = Design(clusters=cluster_variable, has_target=True).format_assumptions()
    return annotate_table(table, assumptions)
