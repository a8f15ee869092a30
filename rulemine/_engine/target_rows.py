"""Finds the rows of a table that have a value in the column of a target."""

import numpy as np

from rulemine._core.database import Database
from rulemine._core.table_items import MISSING_SUFFIX, assign_item_columns
from rulemine._utils.display import pluralize
from rulemine._utils.messages import warn_caller
from rulemine._utils.types import BoolArray, IntArray
from rulemine.errors import ReadingWarning
from rulemine.transactions import Transactions


def compute_item_columns(database: Database) -> IntArray:
    """Return the index of each item's table column, or −1 for all items if `database` was not read from a table."""
    if database.bins or (database.description is not None and database.description.layout == "table"):
        return assign_item_columns(
            database.labels, database.bins, database.item_counts, database.scale.total, is_table=True
        )
    return np.full(len(database.labels), -1)


def find_target_column(item_columns: IntArray, is_target: BoolArray) -> BoolArray:
    """Return a mask of the items in the one table column of all `is_target` items, or of none if there is none."""
    target_columns = np.unique(item_columns[is_target])
    return np.isin(item_columns, target_columns[target_columns >= 0] if len(target_columns) == 1 else [])


def find_rows_with_target(transactions: Transactions, is_target: BoolArray, is_in_column: BoolArray) -> IntArray | None:
    """Return the rows that have a value among the items `is_in_column`, and warn; or None if all rows count.

    Counting a missing value as a different value would produce rules that predict which cells are empty.
    """
    if not is_in_column.any():
        return None
    labels = transactions._database.labels
    is_missing_indicator = np.array([str(label).endswith(MISSING_SUFFIX) for label in labels.values], bool)
    is_value = is_in_column & ~is_missing_indicator
    # In a column with a single value, an empty cell means false rather than missing.
    if np.count_nonzero(is_value) < 2 or is_missing_indicator[is_target].any():
        return None
    has_value = transactions.only(labels.objects[is_value].tolist())._database.rows.compute_lengths() > 0
    if has_value.all():
        return None
    message = f"Left out {pluralize(int(np.count_nonzero(~has_value)), 'rows')} with no value for the target."
    warn_caller(message, ReadingWarning)
    return np.flatnonzero(has_value)
