"""The subcommands `summary` and `report`, which summarize a dataset as text or as an HTML page."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar

from typer import Option
lazy import pandas as pd

import rulemine as rm
from rulemine._utils.messages import redact_url
from rulemine.cli._app import subcommand
from rulemine.cli.commands.mining import RuleSideOptions
from rulemine.cli.options.design import DesignOptions
from rulemine.cli.options.inputs import (
    SAVED_FILE_CONTEXT,
    DataOptions,
    ModelOptions,
    SavedObject,
    SequenceDataOptions,
    expand_posterior,
)
from rulemine.cli.options.outputs import OutputOptions, print_status
from rulemine.cli.options.selection import (
    Split,
    Target,
    adapt_options_to_cuts,
    read_dataset_pair,
    read_target_dataset,
    resolve_target,
)
from rulemine.cli.options.shared import (
    MaxGap,
    MaxLen,
    MaxSpan,
    Measures,
    MinConfidence,
    MinCount,
    MinSupport,
    SequenceKey,
    TimeColumn,
    get_common_options,
    get_specified_options,
    parse_limit,
    parse_time_limits,
    reject_options,
    split_values,
)
lazy from rulemine._utils.types import DataLike
lazy from rulemine.report._best_rules import search_rules, search_subgroups
lazy from rulemine.report._constraints import RuleConstraints
lazy from rulemine.report._data import add_target_cuts, is_numeric_target


@subcommand("summary")
def run_summary(*, output: OutputOptions, data: DataOptions) -> None:
    """Show a file's layout, basket sizes and most frequent items.

    -o writes the count of every item.
    """
    output.check_options()
    summary = expand_posterior(data.read_dataset()).summary()
    print(summary)
    if output.output is not None:
        output.write_results(summary.top_items)


@dataclass
class SectionOptions:
    HEADING: ClassVar[str] = "Sections"
    target: Target = None
    split_by: Split = None
    later: Annotated[str | None, Option(metavar="FILE", help="Later data, to compare with FILE.")] = None
    sequence: SequenceKey = None
    time: TimeColumn = None
    max_gap: MaxGap = None
    max_span: MaxSpan = None

    @property
    def has_sequences(self) -> bool:
        return bool(get_specified_options(self, "sequence", "time"))

    @property
    def has_comparison(self) -> bool:
        return bool(get_specified_options(self, "split_by", "later"))


def _read_sequences(data: DataOptions, sections: SectionOptions) -> SavedObject:
    options = get_common_options(data, SequenceDataOptions) | get_common_options(sections, SequenceDataOptions)
    return SequenceDataOptions(**options).read_dataset()


def _reject_basket_options(data: DataOptions, sections: SectionOptions) -> None:
    """Raise `InputError` if an option specified in `data` or `sections` has no effect on a sequences-only report."""
    sequence_options = get_common_options(data, SequenceDataOptions)
    basket_options = [name for name in get_specified_options(data) if name not in sequence_options]
    basket_options += get_specified_options(sections, "target", "later") + (["split"] if sections.split_by else [])
    reject_options(basket_options, "on sequences", "To include baskets, add --basket.")


def _read_target_source(
    data: DataOptions, target: list[str], sides: RuleSideOptions, arguments: dict[str, Any], design: DesignOptions
) -> tuple[DataLike, dict[str, Any]]:
    """Return the dataset of `data` for `target`, and `arguments` for `report.write` with the options that follow.

    The best rules may split a numeric column at any cut point, unless `sides` names items. The explorer uses binned
    columns instead, because one condition per cut point would produce too many rules.
    """
    options = adapt_options_to_cuts(data, target)
    dataset = read_target_dataset(options)
    labels = resolve_target(dataset, target)
    if not (isinstance(options.bins, str) and dataset.bins) or data.is_stream:
        return dataset, arguments | {"target": labels}
    print_status("The data is read again with numbers in bins, for the explorer.")
    with warnings.catch_warnings(action="ignore"):  # the first read has already issued these warnings
        binned_options = replace(options, bins=data.bins)
        binned_dataset = binned_options.read_dataset(allowed_options=("bins",))
        constraints = RuleConstraints.from_options(arguments | sides.to_arguments(binned_dataset))
        has_items = bool(constraints.antecedents or constraints.consequents)
        best: rm.Rules | pd.DataFrame | None = None
        if labels and is_numeric_target(dataset, labels) and not constraints.consequents:
            dataset = read_target_dataset((binned_options if has_items else options).add_attributes(target))
            best = search_subgroups(dataset, labels[0], constraints, design.to_arguments())
    if best is None and not has_items:
        best = search_rules(dataset, labels, constraints, design.to_arguments())
    return binned_dataset, arguments | {"target": labels, "best": best}


def _compute_changes(
    data: DataOptions, sections: SectionOptions, arguments: dict[str, Any], design: DesignOptions
) -> pd.DataFrame:
    """Compare the two datasets of `data` and `sections`, under `design` and the `arguments` for `report.write`."""
    options = replace(adapt_options_to_cuts(data, sections.target), bins=data.bins)
    *datasets, names = read_dataset_pair(options, sections.later, sections.split_by)
    before, after = (add_target_cuts(dataset, arguments.get("target", [])) for dataset in datasets)
    thresholds = RuleConstraints.from_options(arguments).to_arguments("min_support", "min_confidence")
    changes = rm.compare(before, after, **thresholds, **design.to_arguments())
    changes.attrs["parts"] = [Path(name).name for name in names] if sections.later else names
    return changes


@subcommand("report")
def run_report(
    *,
    output: Annotated[Path, Option("--output", "-o", help="The HTML file to write.", rich_help_panel="Output")] = Path(
        "report.html"
    ),
    title: Annotated[
        str | None, Option(help="The page title. Default: the name of FILE.", rich_help_panel="Output")
    ] = None,
    min_support: MinSupport = None,
    min_count: MinCount = None,
    min_confidence: MinConfidence = None,
    max_len: MaxLen = None,
    measures: Measures = None,
    sides: RuleSideOptions,
    sections: SectionOptions,
    design: DesignOptions,
    model: ModelOptions,
    data: DataOptions,
) -> None:
    """Write an interactive HTML report that works offline.

    It shows the top significant rules, and an explorer for the others. --split or --later adds what changed, --target
    its rules or subgroups, --price the bundles with the highest revenue, and --sequence and --time the sequential
    rules. Every section obeys the thresholds and the constraints on items. Without --min-support or --min-count, the
    explorer has up to 10,000 of the most frequent rules.

    FILE contains baskets, saved rules or a saved posterior; with --y or --formula, regression data, which is fitted as
    by `rulemine bma`. For a sequence in each row, use --layout lists.
    """
    write_report = rm.report.write  # fails before the computation if the extra is not installed
    if data.is_stream and (sections.has_comparison or (data.basket and sections.sequence)):
        cause = "--split, --later, and --sequence with --basket read the data more than once."
        raise rm.InputError(cause, "Specify a file, not a pipe.")
    thresholds = {
        "min_support": min_support,
        "min_count": min_count,
        "min_confidence": min_confidence,
        "max_len": parse_limit("max_len", max_len),
    }
    arguments: dict[str, Any] = {name: value for name, value in thresholds.items() if value is not None}
    arguments |= parse_time_limits(sections) | design.to_arguments()
    source: DataLike
    is_regression = data.y is not None or model.formula is not None
    if not is_regression:
        model.reject(SAVED_FILE_CONTEXT if data.is_saved else "without --y or --formula")
    if is_regression:
        arguments.pop("cluster_by", None)
        rule_options = [*arguments, *get_specified_options(sides), *get_specified_options(sections)]
        rule_options = ["split" if name == "split_by" else name for name in rule_options]
        reject_options(rule_options, "on the report of a posterior, which has no rules")
        source = data.fit_posterior(model, design.cluster_by)
    elif data.layout == "lists" or (sections.has_sequences and not data.basket):
        _reject_basket_options(data, sections)
        source = _read_sequences(data, sections)
    else:
        data = design.add_attributes(data)
        if sections.target:
            source, arguments = _read_target_source(data, sections.target, sides, arguments, design)
        else:
            source = data.read_dataset(rm.Rules, rm.Sequences, rm.SequentialPatterns, rm.SequentialRules)
        if sections.has_sequences:
            arguments["sequences"] = _read_sequences(data, sections)
        if sections.has_comparison:
            arguments["changes"] = _compute_changes(data, sections, arguments, design)
    if get_specified_options(sides):
        arguments |= sides.to_arguments(source)
    if data.has_items_and_groups and isinstance(source, rm.Transactions):
        if (best := arguments.get("best")) is None:
            constraints = RuleConstraints.from_options(arguments)
            best = search_rules(source, arguments.get("target"), constraints, design.to_arguments())
        if isinstance(best, rm.Rules):
            arguments["best"] = best.without_own_groups(data.read_item_groups(source.items))
        arguments["bundles"] = False  # an item and its group would count the same revenue twice
    source_name = "standard input" if data.file == "-" else Path(redact_url(data.file)).name
    if not isinstance(source, rm.bma.Posterior):  # a posterior names its original data
        arguments["source"] = source_name
    write_report(source, output, title=title or source_name, measures=split_values(measures), **arguments)
    print_status(f"Written to {output}.")
