"""The subcommands `discover` and `compare`, which report only statistically significant rules and changes."""

from dataclasses import dataclass
from typing import Annotated, Any

from typer import Argument, Option

import rulemine as rm
from rulemine._utils.cuts import suggest_threshold
from rulemine._utils.display import escape_label, pluralize
from rulemine.cli._app import subcommand
from rulemine.cli.commands.subgroups import report_subgroups
from rulemine.cli.options.design import DesignOptions
from rulemine.cli.options.groups import GroupOptions, TrendOptions, format_group_status
from rulemine.cli.options.inputs import DataOptions
from rulemine.cli.options.outputs import (
    ExecutionOptions,
    PlotOptions,
    SetOutputOptions,
    print_numbered_sentences,
    print_status,
)
from rulemine.cli.options.selection import (
    Split,
    Target,
    adapt_options_to_cuts,
    read_dataset_pair,
    read_target_dataset,
    resolve_target,
)
from rulemine.cli.options.shared import (
    Antecedents,
    MaxLen,
    Measures,
    MinConfidence,
    MinCount,
    MinSupport,
    Progress,
    RankingMeasure,
    RowLimit,
    Threads,
    get_specified_options,
    parse_limit,
    reject_options,
    split_values,
)
lazy from rulemine._utils.types import DataLike

_RULE_CHANGE_KINDS = ("new", "vanished", "stronger", "weaker")
_SUBGROUP_DIRECTIONS = {"positive": "high", "negative": "low"}

Alpha = Annotated[float, Option(help="The family-wise error rate: the probability of any false discovery.")]


@subcommand("discover")
def run_discover(
    *,
    k: Annotated[int, Option("-k", "--k", help="The maximum number of rules.")] = 20,
    target: Target = None,
    by: RankingMeasure = "mutual_information",
    direction: Annotated[
        str, Option(help="The direction of association: positive, negative (for substitutes) or both.")
    ] = "positive",
    alpha: Alpha = 0.05,
    max_overlap: Annotated[
        float, Option(help="The maximum overlap of a rule's rows with those of a higher-ranked rule.")
    ] = 0.5,
    max_len: MaxLen = "4",
    min_support: MinSupport = None,
    min_count: MinCount = None,
    min_confidence: MinConfidence = None,
    antecedents: Antecedents = None,
    groups: GroupOptions,
    design: DesignOptions,
    measures: Measures = None,
    trend: TrendOptions,
    output: SetOutputOptions,
    plot: PlotOptions,
    data: DataOptions,
    max_steps: Annotated[
        float, Option(help="Abort a search that exceeds this number of steps.", rich_help_panel="Execution")
    ] = 1e12,
    threads: Threads = None,
    progress: Progress = None,
) -> None:
    """Find the top significant rules, without any threshold.

    The rules are statistically significant, productive (every antecedent item raises the confidence) and filtered by
    overlap. With --target, FILE may be a table of categorical and numeric columns, and the target may be a cut such as
    'value>2000'. A numeric column as the target runs `rulemine subgroups`. The kinds of plot are graph, scatter and
    grouped_matrix.
    """
    output.check_options()
    plot.check_options(*trend.list_plot_kinds("graph", "scatter", "grouped_matrix"))
    output_measures = list(dict.fromkeys([*(split_values(measures) or []), by]))
    for name in output_measures:
        rm.measures.get(name)
    data = trend.add_attributes(groups.add_attributes(design.add_attributes(data), plot, trend))
    dataset = read_target_dataset(adapt_options_to_cuts(data, target))
    threshold = _suggest_threshold(dataset, target or [])
    if target and threshold is not None and not (data.is_saved and target[0] in dataset.bins):
        rule_options = [name for group in (groups, trend, plot) for name in get_specified_options(group)]
        rule_options += get_specified_options(design, "stratify_by")
        values: dict[str, object] = {"by": by != "mutual_information", "measures": measures}
        values |= {"antecedents": antecedents, "min_confidence": min_confidence}
        rule_options += [name for name, value in values.items() if value]
        _announce_subgroups(data, target[0], threshold, rule_options)
        length_limit = parse_limit("max_len", max_len)
        report_subgroups(
            data,
            target[0],
            output,
            k,
            _SUBGROUP_DIRECTIONS.get(direction, direction),
            design.cluster_by,
            max_len=length_limit and length_limit - 1,
            alpha=alpha,
            max_overlap=max_overlap,
            min_support=min_support,
            min_count=min_count,
        )
        return
    results: Any = rm.discover(
        dataset,
        k,
        by,
        resolve_target(dataset, target),
        parse_limit("max_len", max_len),
        direction,
        alpha,
        max_overlap,
        antecedents=resolve_target(dataset, antecedents),
        group_by=groups.names or None,
        **design.to_arguments(),
        min_support=min_support,
        min_count=min_count,
        min_confidence=min_confidence or 0,
        max_steps=max_steps,
    )
    rules_by_group = groups.index_results(results)
    if data.has_items_and_groups:
        hierarchy = data.read_item_groups(dataset.items)
        rules_by_group = {key: rules.without_own_groups(hierarchy) for key, rules in rules_by_group.items()}
    table_measures = None if output.is_terminal and not measures else [*output_measures, *design.list_columns()]
    if trend.trend:
        trend.write_trend(rules_by_group[None], output, plot)
    elif not groups.names:
        plot.save_figure(rules_by_group[None])
        _write_rules(rules_by_group[None], k, output, table_measures)
    elif table_measures:
        groups.write_table(rules_by_group, output, table_measures)
    else:
        _print_group_sentences(rules_by_group)
    listed_rules = [rules for rules in rules_by_group.values() if len(rules)] or rules_by_group.values()
    print_status(*dict.fromkeys(rules.assumptions for rules in listed_rules))


def _suggest_threshold(dataset: DataLike, target: list[str]) -> float | None:
    """Return a central value if `target` names one column of `dataset` with too many numbers to be categories."""
    if len(target) != 1 or not isinstance(dataset, rm.Transactions):
        return None
    return suggest_threshold(dataset, target[0])


def _announce_subgroups(data: DataOptions, target: str, threshold: float, rule_options: list[str]) -> None:
    """Print that the numeric `target` of `data` gives subgroups, or raise `InputError` if they cannot be searched.

    `rule_options` are the specified options that apply only to rules. The message suggests a cut at `threshold`.
    """
    remedy = f"For rules, use a cut such as --target '{target}>{threshold:g}', or --bins."
    reject_options(rule_options, "on the subgroups of a numeric target", remedy)
    if data.is_stream:
        raise rm.InputError(f"{target} is numeric.", f"Use `rulemine subgroups`. {remedy}", option="target")
    print_status(f"{escape_label(target)} is numeric, so its means are compared. {remedy}")


def _print_group_sentences(rules_by_group: dict[Any, rm.Rules]) -> None:
    for key, rules in rules_by_group.items():
        if len(rules):
            print(", ".join(map(escape_label, key if isinstance(key, tuple) else [key])))
            print_numbered_sentences(rules.sentences())
            print()
    print_status(f"{format_group_status(rules_by_group)}.")


def _write_rules(rules: rm.Rules, k: int, output: SetOutputOptions, measures: list[str] | None) -> None:
    """Write `rules` as a table with `measures`, or as sentences if that is None, and then a status line."""
    if measures is None:
        print_numbered_sentences(rules.sentences())
    else:
        output.write_results(rules, measures)
    if not len(rules):
        print_status("No rule is sound: no items go together more than chance explains among so many candidates.")
    else:
        status = pluralize(len(rules), "rules") + (": no more are sound and distinct" if len(rules) < k else "")
        print_status(status + (f", written to {output.output}." if output.output else "."))


@dataclass
class ComparisonDataOptions(DataOptions):
    file: Annotated[str, Argument(metavar="FILE", help="The earlier data, or all data with --split.")]


@subcommand("compare")
def run_compare(
    *,
    data: ComparisonDataOptions,
    later: Annotated[
        str | None, Argument(metavar="[LATER]", help="The later data, read with the same options.")
    ] = None,
    split_by: Split = None,
    alpha: Alpha = 0.05,
    design: DesignOptions,
    min_support: MinSupport = 0.01,
    min_confidence: MinConfidence = None,
    max_len: MaxLen = "2",
    output: SetOutputOptions,
    row_limit: RowLimit = 20,
    execution: ExecutionOptions,
) -> None:
    """Test which associations and items changed between two periods or segments."""
    output.check_options()
    before, after, _ = read_dataset_pair(design.add_attributes(data), later, split_by)
    table = rm.compare(
        before,
        after,
        min_support or 0,
        parse_limit("max_len", max_len),
        min_confidence=min_confidence or 0,
        alpha=alpha,
        **design.to_arguments(),
        max_results=execution.max_results,
    )
    is_rule = table["antecedent"].map(bool).astype(bool)
    rule_changes = table[is_rule & (table["change"] != "unchanged")]
    if output.is_terminal:
        paragraphs = ["\n".join(changes["sentence"][:row_limit]) for changes in (rule_changes, table[~is_rule])]
        print("\n\n".join(filter(None, paragraphs)), end="\n" if any(paragraphs) else "")
    else:
        output.write_results(table.drop(columns="sentence") if output.is_latex else table)
    change_counts = ", ".join(f"{(table['change'] == kind).sum():,} {kind}" for kind in _RULE_CHANGE_KINDS)
    summary = change_counts if len(rule_changes) else "none changed by more than chance explains"
    item_summary = f" {pluralize(int((~is_rule).sum()), 'items')} changed in frequency." if not is_rule.all() else ""
    print_status(f"Of {pluralize(int(is_rule.sum()), 'rules')}, {summary}.{item_summary}", table.attrs["assumptions"])
    if output.is_terminal and max(len(rule_changes), (~is_rule).sum()) > row_limit:
        print_status(f"The {row_limit} most significant of each are shown. A pipe or -o gets them all.")
