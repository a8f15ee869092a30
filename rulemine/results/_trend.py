"""The counts and measures of rules in each period, for `Rules.compute_trend`."""

from dataclasses import dataclass
from functools import partial

import numpy as np
lazy import pandas as pd

from rulemine._core.database import Database
from rulemine._engine.design import Design, RowVariable, VariableSelection, resolve_attribute
from rulemine._engine.grouped_rows import GroupedRows, GroupSums
from rulemine._utils.memory import convert_memory_error, fits_in_memory
from rulemine._utils.messages import format_method_call, format_option, format_option_name
from rulemine._utils.types import IntArray
from rulemine.errors import InputError
from rulemine.results._itemset_table import ItemsetTable
lazy from rulemine._ingest import dates

_DEFAULT_PERIOD = "M"
_BYTES_PER_TREND_ROW = 128  # with the intermediate arrays


def _convert_to_dates(values: pd.Index) -> pd.DatetimeIndex | None:
    """Return the distinct `values` as dates in their local time, or None if they are not dates."""
    if isinstance(values, pd.PeriodIndex):
        return values.to_timestamp()
    if isinstance(values, pd.DatetimeIndex):
        return values.tz_localize(None)
    objects = values.tolist()
    if not objects or pd.api.types.infer_dtype(objects) in ("date", "datetime", "datetime64"):
        return pd.DatetimeIndex([pd.Timestamp(value).tz_localize(None) for value in objects])
    if not (isinstance(objects[0], str) and dates.are_dates(objects)):
        return None
    return pd.DatetimeIndex(dates.parse_dates(objects, "", "time"))


@dataclass(frozen=True, eq=False)
class _PeriodVariable(RowVariable):
    """The `period` that contains each row's date. If `period` is None, values other than dates are unchanged."""

    period: str | None = None

    def factorize_values(self, database: Database) -> tuple[IntArray, pd.Index]:
        codes, values = super().factorize_values(database)
        if self.period is None and isinstance(values, pd.PeriodIndex):
            return codes, values
        if (timestamps := _convert_to_dates(values)) is not None:
            period_codes, periods = pd.factorize(timestamps.to_period(self.period or _DEFAULT_PERIOD), sort=True)
            return np.append(period_codes, -1)[codes], periods
        if self.period is None:
            return codes, values
        raise InputError(
            f"{format_option('period', self.period)} requires dates, not values such as {values.tolist()[0]!r}.",
            f"Convert them to dates, or omit {format_option_name('period')} to make each value a period.",
            option="period",
        )


def _check_period(period: str | None) -> None:
    """Raise `InputError` unless `period` is None or one unit of time. pandas would treat "2W" as overlapping weeks."""
    try:
        is_valid = period is None or pd.PeriodDtype(period).freq.n == 1
    except TypeError, ValueError:
        is_valid = False
    if not is_valid:
        remedy = "Use a period alias of pandas without a multiple, such as 'h', 'D', 'W', 'M', 'Q' or 'Y'."
        raise InputError(f"{format_option_name('period')} cannot be {period!r}.", remedy, option="period")


def _make_trend_size_error(rule_count: int) -> InputError:
    cause = f"The trend of {rule_count:,} rules has too many rows to fit in memory."
    return InputError(cause, f"Select fewer rules, or pass a longer {format_option_name('period')}.", option="period")


def _build_trend_table(table: ItemsetTable, itemset_indices: IntArray, sums: GroupSums) -> pd.DataFrame:
    rule_count, period_count = itemset_indices.shape[1], len(sums.keys)
    if not fits_in_memory(_BYTES_PER_TREND_ROW * rule_count * period_count):
        raise MemoryError
    antecedent_counts, consequent_counts, counts = sums.values[itemset_indices]
    with np.errstate(invalid="ignore"):
        confidences = counts / antecedent_counts
        measures = {
            "count": table.marginals.scale.to_weights(counts),
            "support": counts / sums.values[-1],
            "confidence": confidences,
            "lift": confidences / (consequent_counts / sums.values[-1]),
        }
    rule_indices, period_indices = np.indices(counts.shape).reshape(2, -1)
    columns = {"rule": rule_indices, "period": sums.keys.take(period_indices)}
    return pd.DataFrame(columns | {name: values.ravel() for name, values in measures.items()})


def compute_rule_trend(
    table: ItemsetTable, itemset_indices: IntArray, time: VariableSelection, period: str | None
) -> pd.DataFrame:
    """Return the table of `Rules.compute_trend` for the rules that `itemset_indices` locates in `table`."""
    _check_period(period)
    if (backend := table.backend) is None:
        cause = "A trend requires the mined rows, which are not stored with these results."
        raise InputError(cause, f"Count the results in the data with {format_method_call('rescore')}.", option="data")
    if isinstance(time, str | int):  # the items of a column have lost its dates
        variable = resolve_attribute(time, backend.attribute_names, "time")
    else:
        variable = backend.resolve_variable(time, "time")
    periods = _PeriodVariable(variable.name, variable.values, period)
    with convert_memory_error(partial(_make_trend_size_error, itemset_indices.shape[1])):
        sums = backend.group_rows(Design())(GroupedRows.count_by_value, table.itemsets, periods)
        return _build_trend_table(table, itemset_indices, sums)
