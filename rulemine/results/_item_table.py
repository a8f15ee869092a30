"""Converts pattern columns to a table with one row per item, for joins in SQL."""

from collections.abc import Mapping

import numpy as np
lazy import pyarrow as pa

from rulemine._core.frames import flatten_lists, is_arrow_list
from rulemine._core.labels import Labels
from rulemine._utils.arrow import wrap_in_arrow
from rulemine._utils.types import IntArray
from rulemine.results._patterns import PatternColumn

ID_COLUMN = "pattern_id"


def build_item_table(
    columns: Mapping[str, PatternColumn], pattern_ids: IntArray, labels: Labels, *, has_steps: bool
) -> pa.Table:
    """Return the pattern's id, the side of a rule, the step if `has_steps`, and the label of each item in `columns`.

    Steps count from 1 and continue across `columns`, so a consequent follows the last step of its antecedent.
    """
    tables = []
    previous_step_counts = np.zeros(len(pattern_ids), np.int64)
    for side, column in columns.items():
        steps = column.to_arrow(labels)
        offsets = np.arange(len(steps) + 1)
        if is_arrow_list(steps.values):
            offsets, steps = flatten_lists(steps)
        step_counts = np.diff(offsets)
        step_numbers = np.arange(len(steps)) + (previous_step_counts - offsets[:-1] + 1).repeat(step_counts)
        previous_step_counts += step_counts
        item_offsets, items = flatten_lists(steps)
        item_counts = np.diff(item_offsets)
        table = {ID_COLUMN: wrap_in_arrow(pattern_ids.repeat(step_counts).repeat(item_counts))}
        if len(columns) > 1:
            table["side"] = pa.repeat(side, len(items))
        if has_steps:
            table["step"] = wrap_in_arrow(step_numbers.repeat(item_counts))
        tables.append(pa.table(table | {"item": items}))
    return pa.concat_tables(tables)
