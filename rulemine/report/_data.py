"""Converts the data of a rule report to transactions, and resolves its target and its item constraints."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import rulemine as rm
from rulemine._utils.checks import ensure_list
from rulemine._utils.cuts import find_cuts, parse_cut, suggest_threshold
from rulemine._utils.messages import format_option_name
from rulemine._utils.partitioned import PartitionedData, is_partitioned
from rulemine._utils.types import DataLike, Label
from rulemine.errors import InputError
from rulemine.report._constraints import SIDE_OPTIONS

type Target = Label | Iterable[Label] | None


class ReportData(NamedTuple):
    transactions: DataLike  # or a scan. Numbers are in bins, since a condition per cut point gives too many rules.
    search_data: DataLike  # the input of the search for the best rules, which may cut numbers anywhere
    target: list[Label] | None
    sides: dict[str, list[Label]]  # the allowed `antecedents` and `consequents`, which include the target
    is_numeric: bool = False  # whether the target is an attribute of `search_data`, whose subgroups are sought


def _list_columns(data: DataLike) -> list[Label]:
    """Return the column names of `data`, or no names if it is not a table in memory."""
    if is_partitioned(data):
        return []
    return list(data if isinstance(data, dict) else getattr(data, "column_names", getattr(data, "columns", [])))


def _load_transactions(data: DataLike, attributes: list[Label] | None, *, allows_table: bool) -> DataLike:
    """Return `data` as a scan if it is partitioned, or else as transactions with the columns `attributes`.

    If `allows_table`, data that is not a binary matrix is encoded by `Transactions.from_table`.
    """
    if is_partitioned(data):
        return data if isinstance(data, PartitionedData) else rm.scan_transactions(data)
    try:
        return rm.Transactions.from_matrix(data, attributes=attributes) if attributes else rm.as_transactions(data)
    except InputError:
        if not allows_table:
            raise
        return rm.Transactions.from_table(data, attributes=attributes)


def _convert_to_label_list(labels: Target, items: list[Label]) -> list[Label]:
    """Return `labels` as a list. A tuple that is one of the `items` counts as a single label."""
    return [labels] if isinstance(labels, tuple) and labels in items else ensure_list(labels)


def add_target_cuts(transactions: DataLike, target: list[Label]) -> DataLike:
    """Return `transactions` with an item for each entry of `target` that cuts one of its attributes."""
    if not isinstance(transactions, rm.Transactions):
        return transactions
    cuts = find_cuts(target, list(transactions.attributes), transactions.items)
    return transactions.with_cuts(map(str, cuts)) if cuts else transactions


def _find_target_items(target: list[Label], transactions: DataLike) -> list[Label]:
    """Return the items of `transactions` that are in `target`, that are its cuts, or values of its columns."""
    items = transactions.items
    column_prefixes = tuple(f"{name}=" for name in target if name not in items)
    cuts = set(find_cuts(target, list(getattr(transactions, "bins", ())), items).values())
    return [
        item for item in items if item in target or str(item).startswith(column_prefixes) or parse_cut(item) in cuts
    ]


def is_numeric_target(transactions: DataLike, target: list[Label]) -> bool:
    """Return whether `target` is one attribute or column of `transactions` with too many numbers to be categories."""
    is_in_memory = isinstance(transactions, rm.Transactions)
    return is_in_memory and len(target) == 1 and suggest_threshold(transactions, target[0]) is not None


def _list_attribute_columns(columns: list[Label], target: Target, design: dict[str, Any]) -> list[Label]:
    """Return the `columns` that yield no items, since `target` cuts them or the options `design` name them."""
    selections = [ensure_list(selection) for selection in design.values() if isinstance(selection, str | list)]
    cuts = find_cuts(ensure_list(target), columns, columns)
    names = [*(name for names in selections for name in names), *(cut.column for cut in cuts.values())]
    return [column for column in columns if column in names]


def load_report_data(data: DataLike, target: Target, mining: dict[str, Any], design: dict[str, Any]) -> ReportData:
    """Load `data` for a report on `target`, with the options `mining` of `mine_rules` and `design` of the tests."""
    target = list(target) if isinstance(target, Iterator) else target
    columns = _list_columns(data)
    attributes = _list_attribute_columns(columns, target, design)
    allows_table = target is not None and bool(columns)
    transactions = _load_transactions(data, attributes or None, allows_table=allows_table)
    sides = {
        side: _convert_to_label_list(mining[side], transactions.items)
        for side in SIDE_OPTIONS
        if mining.get(side) is not None
    }
    if target is None:
        return ReportData(transactions, transactions, None, sides)
    labels = _convert_to_label_list(target, transactions.items)
    transactions = add_target_cuts(transactions, labels)
    # The labels of `sides` may be bins, which the conditions of a table lack.
    search_data = data if columns and not sides else transactions
    is_binned = bool(columns) and len(labels) == 1 and isinstance(transactions.bins.get(labels[0]), list)
    is_numeric = is_numeric_target(transactions, labels) and labels[0] not in transactions.bins
    if is_binned and "consequents" not in sides:
        is_numeric = True
        bins = (
            {name: edges for name, edges in transactions.bins.items() if name != labels[0]} if sides else "conditions"
        )
        search_data = rm.Transactions.from_table(data, bins=bins, attributes=[*attributes, *labels])
    if target_items := _find_target_items(labels, transactions):  # otherwise, the search reports an unknown target
        sides["consequents"] = [item for item in target_items if item in sides.get("consequents", target_items)]
        if not sides["consequents"]:
            cause = f"{format_option_name('consequents')} excludes every item of {format_option_name('target')}."
            raise InputError(cause, "Omit one of the two options.", option="consequents")
    return ReportData(transactions, search_data, labels, sides, is_numeric)
