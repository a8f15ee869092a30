"""`compare`: splits its input into two data sets, and lists the rules and the items that changed between them."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
lazy import pandas as pd

from rulemine._core.constraints import MAX_RESULTS
from rulemine._core.frames import Frame, is_frame, to_numpy
from rulemine._core.labels import format_label
from rulemine._core.selection import align_to_keys, resolve_selection
from rulemine._core.table_items import Bins, find_column_items
from rulemine._engine.association import apply_weight_type, resolve_design
from rulemine._engine.backend import create_backend, to_scan
from rulemine._engine.design import (
    AUTO,
    Design,
    VariableSelection,
    extract_frame_columns,
    list_attribute_names,
    list_selections,
)
from rulemine._engine.marginals import ItemMarginals
from rulemine._utils import checks, display
from rulemine._utils.memory import convert_memory_error, fits_in_memory
from rulemine._utils.messages import format_option, format_option_name, format_values, suggest_names
from rulemine._utils.parallel import use_execution_context
from rulemine._utils.partitioned import is_partitioned
from rulemine._utils.types import ColumnLike, DataLike, IntArray, Label
from rulemine._utils.words import are_periods_reversed
from rulemine.discovery._changes import tabulate_changes
from rulemine.errors import InputError, TooManyResultsError
from rulemine.mining import mine_rules
from rulemine.results import Rules
from rulemine.transactions import Transactions, as_transactions

_PEAK_BYTES_PER_RULE = 420  # measured on rules of three items


class _ColumnRoles(NamedTuple):
    """The columns of the frames to compare. `basket` and `item` are set for a long table."""

    basket: Label
    item: Label
    attributes: list[Label]


class _DataSet(NamedTuple):
    """One side of the comparison: the selection `rows` of `data`, or all of `data`."""

    data: DataLike
    rows: IntArray | None = None


def _group_rows_by_value(values: ColumnLike, row_count: int) -> dict[str, IntArray]:
    """Map each of the two distinct `values` to its indices among the `row_count` rows, excluding missing values."""
    option = format_option_name("split")
    codes, distinct_values = pd.factorize(values if hasattr(values, "dtype") else pd.Series(values), sort=True)
    if len(codes) != row_count:
        raise InputError(f"{option} has {len(codes):,} values, but there are {row_count:,} rows.", option="split")
    if len(distinct_values) != 2:
        cause = (
            f"{option} must have two values, not {len(distinct_values):,}: {format_values(distinct_values.tolist())}."
        )
        raise InputError(cause, "Pass a mask that is true for the later rows.", option="split")
    order = (1, 0) if are_periods_reversed(*distinct_values) else (0, 1)
    return {format_label(distinct_values[code]): np.flatnonzero(codes == code) for code in order}


def _split_transactions_by_items(transactions: Transactions, split: Label) -> dict[str, _DataSet]:
    """Split `transactions` by the item `split`, or by the two items of the column `split`, and remove those items."""
    labels = transactions._database.labels
    ids = (
        [labels.id_by_label[split]]
        if split in labels.id_by_label
        else find_column_items(split, labels, transactions._database.bins)
    )
    if len(ids) not in (1, 2):
        cause = f"{format_option_name('split')}: there is no item, and no column of two values, named {split!r}."
        raise InputError(cause, suggest_names(split, transactions.items), option="split")
    names = labels.objects[ids].tolist()
    if len(names) == 2 and are_periods_reversed(*(str(name).partition("=")[2] for name in names)):
        names.reverse()
    remainder = transactions.only([item for item in transactions.items if item not in names])
    covers = {str(name): transactions.cover([name]) for name in names}
    if len(covers) == 1:
        covers = {f"without {names[0]}": ~transactions.cover(names)} | covers
    return {name: _DataSet(remainder, resolve_selection(cover, len(remainder))) for name, cover in covers.items()}


def _convert_frame_to_transactions(frame: Frame, bins: Bins | None = None) -> Transactions:
    """Convert `frame` with `as_transactions`, or with the table layout if that fails or `bins` is set."""
    if bins is not None:
        return Transactions.from_table(frame.data, bins=bins)
    try:
        return as_transactions(frame.data)
    except InputError:
        return Transactions.from_table(frame.data)


def _read_frame(frame: Frame, roles: _ColumnRoles, bins: Bins | None = None) -> Transactions:
    """Convert `frame`, whose columns have these `roles`, to transactions. `bins` are those of an earlier table."""
    attributes = [name for name in dict.fromkeys(roles.attributes) if name in frame.names]
    if roles.basket is not None:
        return Transactions.from_long(frame.data, roles.basket, roles.item, attributes=attributes or None)
    data, variables = extract_frame_columns(frame.data, attributes)
    transactions = _convert_frame_to_transactions(Frame(data), bins)
    if not attributes:
        return transactions
    columns = pd.DataFrame({variable.name: variable.values for variable in variables})
    return Transactions(replace(transactions._database, attributes=columns))


def _split_frame(frame: Frame, split: Label | ColumnLike, roles: _ColumnRoles) -> dict[str, _DataSet]:
    """Split `frame`, whose columns have these `roles`, by `split`: a column name or an array with a value per row."""
    if isinstance(split, Hashable):
        column = frame.get_column(split, "split")
        values = column if frame.is_pandas else to_numpy(column)
        frame = frame.select_columns([index for index, name in enumerate(frame.names) if name != split])
    else:
        values = align_to_keys(frame.row_ids, split, "split")
    groups = _group_rows_by_value(values, len(frame))
    if roles.basket is not None:
        return {name: _DataSet(_read_frame(frame.take_rows(rows), roles)) for name, rows in groups.items()}
    transactions = _read_frame(frame, roles)
    return {name: _DataSet(transactions, rows) for name, rows in groups.items()}


def _read_pair(before: DataLike, after: DataLike, roles: _ColumnRoles) -> tuple[DataLike, DataLike]:
    """Return `before` and `after` with frames converted by `roles`, and with the same label for each item key."""
    if roles.basket is not None or (is_frame(before) and is_frame(after)):
        before = _read_frame(Frame(before), roles)
        is_table = before._database.description.layout == "table"
        after = _read_frame(Frame(after), roles, before.bins if is_table else None)
    if isinstance(before, Transactions) and isinstance(after, Transactions):
        after = ItemMarginals.from_database(before._database).align_new_data(after)
    return before, after


def _resolve_data_sets(
    before: DataLike, after: DataLike, split: Label | ColumnLike, roles: _ColumnRoles
) -> dict[str, _DataSet]:
    """Return the data sets `before` and `after`, or the two parts of `before` by `split`, keyed by name.

    The earlier data set is first. `roles` names the columns of frames.
    """
    if (roles.basket is None) != (roles.item is None):
        raise InputError(
            f"A long table needs both {format_option_name('basket')} and {format_option_name('item')}.", option="basket"
        )
    if split is None:
        return dict(zip(("before", "after"), map(_DataSet, _read_pair(before, after, roles)), strict=True))
    if is_frame(before) or roles.basket is not None:
        return _split_frame(Frame(before), split, roles)
    transactions = as_transactions(before)
    if isinstance(split, Hashable) and split in list_attribute_names(transactions._database):
        split = transactions.attributes[split].to_numpy()
    if isinstance(split, Hashable):
        return _split_transactions_by_items(transactions, split)
    groups = _group_rows_by_value(align_to_keys(transactions._database.keys, split, "split"), len(transactions))
    return {name: _DataSet(transactions, rows) for name, rows in groups.items()}


def _prepare_data_sets(
    data_sets: list[_DataSet], stratify_by: VariableSelection, cluster_by: VariableSelection, weight_type: str | None
) -> tuple[list[DataLike], list[Design]]:
    """Return the rows of each of `data_sets`, and its design. If either is stratified by size, both are."""
    selections, designs = [], []
    for data, rows in data_sets:
        source: DataLike = to_scan(data) if is_partitioned(data) else as_transactions(data)
        backend = apply_weight_type(create_backend(source), weight_type)
        design = resolve_design(backend, stratify_by, cluster_by)
        selections.append(source if rows is None else source[rows])
        designs.append(design if rows is None else design.take(rows))
    by_size = any(design.by_size for design in designs)
    return selections, [replace(design, by_size=by_size) for design in designs]


@use_execution_context
def compare(
    before: DataLike,
    after: DataLike = None,
    min_support: float = 0.01,
    max_len: int | None = 2,
    *,
    min_confidence: float = 0.0,
    alpha: float = 0.05,
    split: Label | ColumnLike = None,
    basket: Label = None,
    item: Label = None,
    stratify_by: VariableSelection = AUTO,
    cluster_by: VariableSelection = None,
    weight_type: str | None = None,
    max_results: int | None = MAX_RESULTS,
    threads: int | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Test which associations and items changed between two periods or segments.

    Each rule that reaches `min_support` and `min_confidence` in either data set is counted in both, and its two odds
    ratios are compared. A change in an item's own frequency changes no rule; the item gets one row of its own. The data
    sets must be disjoint.

    Parameters
    ----------
    before, after : Transactions, matrix, baskets, frame or scan
        The two data sets. With `split`, `before` contains all rows.
    min_support : float
        The minimum fraction of rows that contain both the antecedent and the consequent, in either data set.
    max_len : int or None
        The maximum number of items in the antecedent and the consequent together.
    min_confidence : float
        The minimum confidence, in the data set in which the rule reaches `min_support`.
    alpha : float
        The family-wise error rate: the probability that two samples of one population yield a significant change.
    split : label or array, optional
        A column or attribute with two values, of which the lower is "before" (or the earlier, as with "pre"
        and "post"); an item, whose rows are "after"; or an array with one of two values for each row.
    basket, item : label, optional
        The columns of frames that are long tables, as for `Transactions.from_long`.
    stratify_by : str, list, Series, array or False
        The strata within which a change must also hold, as for `discover`.
    cluster_by : str, Series or array, optional
        The clusters of dependent rows, as for `discover`.
    weight_type : str, optional
        "frequency" or "sampling", as for `discover`.
    max_results : int or None
        The maximum number of rules in each data set. Exceeding it raises `TooManyResultsError`.
    threads : int, optional
        The number of threads. By default, all cores are used.
    progress : bool, optional
        Whether to show a progress bar. By default, it is shown for long searches in a terminal or notebook.

    Returns
    -------
    DataFrame
        One row per rule and per changed item, by ascending p-value. The columns are `antecedent`, which is empty for
        an item, and `consequent`; `count`, `support`, `confidence`, `lift` and `adjusted_lift`, each with `_before` and
        `_after`; `p_value`, corrected for all tests; `change`; and `sentence`, which describes a change. `change` is
        "new", "vanished", "stronger", "weaker" or "unchanged" for a rule, and "new item", "vanished item" or
        "item shift" for an item. `attrs` has the names of the data sets as "parts", "min_support" and "assumptions".

    Examples
    --------
    >>> changes = compare([["tea", "jam"]] * 40 + [["tea"]] * 10, [["tea", "jam"]] * 10 + [["tea"]] * 40)
    >>> changes["sentence"][0]
    'Item shift: jam is in 20% of the rows, against 80% before.'
    """
    checks.check_open_unit_interval("alpha", alpha, 0.05)
    if (after is None) == (split is None):
        raise InputError(f"Give two data sets, or one and {format_option('split')}.", option="split")
    names = [entry for selection in (stratify_by, cluster_by) for entry in list_selections(selection)]
    roles = _ColumnRoles(basket, item, [name for name in names if isinstance(name, str)])
    data_sets = _resolve_data_sets(before, after, split, roles)
    selections, designs = _prepare_data_sets(list(data_sets.values()), stratify_by, cluster_by, weight_type)
    mined_rules = [
        mine_rules(data, min_support, min_confidence, max_len=max_len, max_results=max_results) for data in selections
    ]
    for name, rules in zip(data_sets, mined_rules, strict=True):
        if not rules._marginals.scale.total:
            raise InputError(f"The data for {name!r} has no rows.")
    make_error = partial(_make_memory_error, mined_rules)
    if not fits_in_memory(_PEAK_BYTES_PER_RULE * sum(map(len, mined_rules))):
        raise make_error()
    with convert_memory_error(make_error):
        table = tabulate_changes(mined_rules, selections[1], designs, weight_type, alpha)
    table.attrs = {"parts": list(data_sets), "min_support": min_support, "assumptions": designs[0].format_assumptions()}
    sizes = (
        ", ".join(filter(None, [str(name), rules._marginals.scale.format_size()]))
        for name, rules in zip(data_sets, mined_rules, strict=True)
    )
    return display.annotate_table(table, "Data sets: {}; {}".format(*sizes), table.attrs["assumptions"])


def _make_memory_error(mined_rules: list[Rules]) -> TooManyResultsError:
    return TooManyResultsError(
        f"Comparing {len(mined_rules[0]):,} rules with {len(mined_rules[1]):,} needs more memory than is available.",
        f"Raise {format_option_name('min_support')} or {format_option_name('min_confidence')}, "
        f"or lower {format_option_name('max_len')}.",
        option="min_support",
    )
