"""The options that give one table for several groups of rows (--group-by) or several periods (--trend)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from typer import Option
lazy import pandas as pd

import rulemine as rm
from rulemine._utils.display import get_plural_noun, pluralize
from rulemine.cli.options.inputs import DataOptions
from rulemine.cli.options.outputs import ListingOptions, OutputOptions, PlotOptions, print_status
from rulemine.cli.options.shared import StringList, get_specified_options, reject_options, split_values

_MAX_LISTED_ROWS = 200  # in a terminal, over all groups


def _write_table(table: pd.DataFrame, output: OutputOptions, status: str) -> None:
    output.write_results(table)
    print_status(status + (f", written to {output.output}." if output.output else "."))


def format_group_status(results_by_group: Mapping[Any, rm.Results]) -> str:
    noun = get_plural_noun(next(iter(results_by_group.values())))
    counts = list(map(len, results_by_group.values()))
    return f"{pluralize(sum(counts), noun)} in {sum(map(bool, counts)):,} of {pluralize(len(counts), 'groups')}"


@dataclass
class GroupOptions:
    HEADING: ClassVar[str] = "Options"
    group_by: Annotated[
        StringList, Option(metavar="COLUMNS", help="Search each group of rows separately, such as each country.")
    ] = None

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(split_values(self.group_by) or []))

    def add_attributes(self, data: DataOptions, *other_groups: Any) -> DataOptions:
        """Return `data` with the columns of --group-by as attributes. Reject the conflicts among `other_groups`."""
        for options in other_groups if self.names else ():
            reject_options(get_specified_options(options, "plot", "rescore", "trend"), "with --group-by")
        return data.add_attributes(self.names)

    def index_results(self, results: Any) -> dict[Any, Any]:
        """Return the `results` of a search by group. Without --group-by, the only key is None."""
        if not self.names:
            return {None: results}
        if not results:
            raise rm.InputError("--group-by leaves no group to search.", option="group_by")
        return results

    def _build_table(self, results_by_group: Mapping[Any, rm.Results], measures: list[str]) -> pd.DataFrame:
        """Return all `results_by_group` with `measures`, after a column for each name of --group-by."""
        tables = [results.to_pandas(measures) for results in results_by_group.values()]
        keys = pd.DataFrame([key if len(self.names) > 1 else (key,) for key in results_by_group], columns=self.names)
        keys = keys.rename(columns={name: f"group_{name}" for name in tables[0].columns})
        table = pd.concat(tables, ignore_index=True)
        return pd.concat([keys.loc[keys.index.repeat(list(map(len, tables)))].reset_index(drop=True), table], axis=1)

    def write_table(
        self, results_by_group: Mapping[Any, rm.Results], output: OutputOptions, measures: list[str]
    ) -> None:
        _write_table(self._build_table(results_by_group, measures), output, format_group_status(results_by_group))

    def write_listing(
        self, results_by_group: Mapping[Any, rm.Results], listing: ListingOptions, plot: PlotOptions, default_sort: str
    ) -> None:
        """Write the output of `index_results` as one table. A terminal shows only the best rows of each group."""
        if not self.names:
            plot.save_figure(results_by_group[None])
            listing.write_listing(results_by_group[None], default_sort)
            return
        status = format_group_status(results_by_group)
        sort_measure = listing.sort or default_sort
        if listing.is_terminal:
            row_limit = listing.show
            if not get_specified_options(listing, "show"):
                row_limit = min(row_limit, max(_MAX_LISTED_ROWS // len(results_by_group), 1))
            if max(map(len, results_by_group.values())) > row_limit:
                status += f"; the best {row_limit} of each by {sort_measure} are shown. A pipe or -o gets them all"
            results_by_group = {key: results.top(row_limit, sort_measure) for key, results in results_by_group.items()}
        elif listing.sort:
            results_by_group = {key: results.sort(sort_measure) for key, results in results_by_group.items()}
        names = dict.fromkeys([*(split_values(listing.measures) or []), sort_measure, default_sort])
        _write_table(self._build_table(results_by_group, [name for name in names if name != "length"]), listing, status)


@dataclass
class MiningGroupOptions(GroupOptions):
    min_group_size: Annotated[int, Option(help="With --group-by, omit the groups with fewer rows.")] = 1

    def to_arguments(self) -> dict[str, Any]:
        return {"group_by": self.names or None, "min_group_size": self.min_group_size}


@dataclass
class TrendOptions:
    HEADING: ClassVar[str] = "Output"
    trend: Annotated[
        str | None, Option(metavar="COLUMN", help="List each rule's measures in each period of this column.")
    ] = None
    period: Annotated[str | None, Option(help="The period of --trend: D, W, M, Q or Y. Default: M for dates.")] = None

    def add_attributes(self, data: DataOptions) -> DataOptions:
        if self.trend is None:
            reject_options(get_specified_options(self), "without --trend")
        return data.add_attributes([self.trend] if self.trend else [])

    def list_plot_kinds(self, *kinds: str) -> tuple[str, ...]:
        return ("trend",) if self.trend else kinds

    def write_trend(self, rules: rm.Rules, output: OutputOptions, plot: PlotOptions) -> None:
        """Write the trend of `rules` with their sides, and save its figure."""
        table = rules.compute_trend(self.trend, self.period)
        for index, side in enumerate(("antecedent", "consequent"), 1):
            table.insert(index, side, rules[side][table["rule"].to_numpy()])
        if isinstance(table["period"].dtype, pd.PeriodDtype):
            table["period"] = table["period"].astype(str)
        plot.save_figure(rules, self.trend, self.period)
        status = f"{pluralize(len(rules), 'rules')} in {pluralize(table['period'].nunique(), 'periods')}"
        _write_table(table, output, status)
