"""The subcommands that mine by thresholds: `itemsets`, `rules`, `grid`, `sequences` and `utility`."""

import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Annotated, Any, ClassVar

from typer import Option

import rulemine as rm
from rulemine.cli._app import subcommand
from rulemine.cli.options.design import DesignOptions
from rulemine.cli.options.groups import MiningGroupOptions, TrendOptions
from rulemine.cli.options.inputs import DataOptions, SequenceDataOptions
from rulemine.cli.options.outputs import ExecutionOptions, ListingOptions, OutputOptions, PlotOptions, print_status
from rulemine.cli.options.selection import (
    DEFAULT_TOP_K,
    RuleSelectionOptions,
    SelectionOptions,
    SideSelectionOptions,
    mine_top_selected,
)
from rulemine.cli.options.shared import (
    Antecedents,
    ItemsetKind,
    MaxGap,
    MaxLen,
    MaxSpan,
    MaxSupport,
    MinConfidence,
    MinCount,
    MinLen,
    MinSupport,
    RankingMeasure,
    StringList,
    get_specified_options,
    parse_labels,
    parse_limit,
    parse_numbers,
    parse_time_limits,
    reject_options,
)
lazy from rulemine._utils.types import DataLike

_MINED_RESULTS_CONTEXT = "on results that are already mined"
_RARE_ITEMSET_COUNT = 5  # an itemset whose count is below this value is reported as rare

type SequenceResults = rm.SequentialPatterns | rm.SequentialRules


@dataclass
class ThresholdOptions:
    HEADING: ClassVar[str] = "Thresholds"
    min_support: MinSupport = None
    min_count: MinCount = None
    max_support: MaxSupport = None
    min_len: MinLen = None
    max_len: MaxLen = None
    top_k: Annotated[int | None, Option(help="Keep only this number of top-ranked results.")] = None
    by: RankingMeasure = "support"

    def to_arguments(self) -> dict[str, Any]:
        return asdict(self) | {"max_len": parse_limit("max_len", self.max_len)}

    def get_sort_measure(self, default: str) -> str:
        """Return the measure of --by if --top-k is in effect, and otherwise `default`."""
        return default if self.top_k is None else self.by

    def run_miner(self, miner: Callable[..., Any], dataset: DataLike, **arguments: object) -> Any:
        """Call `miner` on `dataset`. Without `min_support` and `min_count`, `top_k` defaults to `DEFAULT_TOP_K`."""
        if self.min_support is not None or self.min_count is not None:
            return miner(dataset, **self.to_arguments(), **arguments)
        self.top_k = DEFAULT_TOP_K if self.top_k is None else self.top_k
        results = miner(dataset, **self.to_arguments(), **arguments)
        if isinstance(results, dict):
            print_status(f"These are the top {self.top_k:,} of each group. See --min-support.")
        elif len(results):
            min_support = results["support"].min()
            print_status(f"The top {len(results):,} came to a support of {min_support:.4g}. See --min-support.")
            if miner is rm.mine_rules:
                print_status("Frequent rules are seldom the telling ones. For those, use: rulemine discover FILE")
        return results


@dataclass
class RuleSideOptions:
    HEADING: ClassVar[str] = "Rules"
    max_consequent: Annotated[
        str, Option(metavar="N", help="The maximum number of items in a consequent, or 'any'.")
    ] = "1"
    antecedents: Antecedents = None
    consequents: Annotated[StringList, Option(metavar="ITEMS", help="The only items allowed in a consequent.")] = None

    def to_arguments(self, source: DataLike) -> dict[str, Any]:
        """Return the options as keyword arguments, with item names resolved against the items of `source`."""
        sides = get_specified_options(self, "antecedents", "consequents")
        arguments = {side: parse_labels(getattr(self, side), source.items) for side in sides}
        return arguments | {"max_consequent": parse_limit("max_consequent", self.max_consequent)}


def _reject_mining_options(kind: str, groups: MiningGroupOptions) -> None:
    options = ([] if kind == "frequent" else ["kind"]) + get_specified_options(groups)
    reject_options(options, _MINED_RESULTS_CONTEXT, "Mine the original data.")


@subcommand("itemsets")
def run_itemsets(
    *,
    thresholds: ThresholdOptions,
    kind: ItemsetKind = "frequent",
    groups: MiningGroupOptions,
    selection: SelectionOptions,
    listing: ListingOptions,
    plot: PlotOptions,
    data: DataOptions,
    execution: ExecutionOptions,
) -> None:
    """Mine frequent itemsets: sets of items that occur together.

    FILE may also contain itemsets saved with -o FILE.parquet.
    """
    listing.check_options()
    plot.check_options("item_frequencies")
    data = groups.add_attributes(data, plot, selection)
    source = selection.read_source(data, rm.Itemsets)
    if isinstance(source, rm.Itemsets):
        _reject_mining_options(kind, groups)
        reject_options(get_specified_options(execution, "max_results"), _MINED_RESULTS_CONTEXT)
        results = source.filter(**thresholds.to_arguments())
    else:
        arguments = {"kind": kind, "max_results": execution.max_results} | groups.to_arguments()
        results = thresholds.run_miner(rm.mine_itemsets, source, **arguments)
    selected = {key: selection.select_results(sets, data) for key, sets in groups.index_results(results).items()}
    groups.write_listing(selected, listing, plot, thresholds.get_sort_measure("support"))


@subcommand("rules")
def run_rules(
    *,
    thresholds: ThresholdOptions,
    min_confidence: MinConfidence = None,
    sides: RuleSideOptions,
    kind: ItemsetKind = "frequent",
    groups: MiningGroupOptions,
    selection: RuleSelectionOptions,
    distinct: Annotated[
        float | None,
        Option(
            metavar="FRACTION",
            help="The maximum overlap of a rule's rows with those of a higher-ranked rule.",
            rich_help_panel="Selection",
        ),
    ] = None,
    design: DesignOptions,
    listing: ListingOptions,
    trend: TrendOptions,
    plot: PlotOptions,
    data: DataOptions,
    execution: ExecutionOptions,
) -> None:
    """Mine association rules.

    Without --min-support or --min-count, it lists the most frequent rules. FILE may also contain rules or itemsets
    saved with -o FILE.parquet. With --kind, rules are generated only from itemsets of that kind. The kinds of plot are
    scatter, grouped_matrix and graph.
    """
    listing.check_options()
    plot.check_options(*trend.list_plot_kinds("scatter", "grouped_matrix", "graph"))
    data = trend.add_attributes(groups.add_attributes(design.add_attributes(data), plot, selection, trend))
    source = selection.read_source(data, rm.Itemsets, rm.Rules)
    if isinstance(source, rm.Itemsets | rm.Rules):
        _reject_mining_options(kind, groups)
    if isinstance(source, rm.Rules):
        remedy = "Select among them with --left-has and --right-has."
        reject_options(get_specified_options(sides), _MINED_RESULTS_CONTEXT, remedy)
        reject_options(get_specified_options(execution, "max_results"), _MINED_RESULTS_CONTEXT)
        mined = {None: source.filter(min_confidence=min_confidence, **thresholds.to_arguments())}
    else:
        arguments = sides.to_arguments(source)
        arguments |= {"min_confidence": min_confidence or 0, "max_results": execution.max_results}
        mined = _mine_rules_by_group(source, kind, thresholds, groups, arguments)
    selected = {key: selection.select_rules(rules, data, design) for key, rules in mined.items()}
    selection.print_summary(mined.values(), selected.values())
    default_sort = thresholds.get_sort_measure("lift")
    if distinct is not None:
        selected = {key: rules.sort(listing.sort or default_sort).distinct(distinct) for key, rules in selected.items()}
    if trend.trend:
        rules = selected[None].sort(listing.sort or default_sort)
        trend.write_trend(rules.head(listing.show) if listing.is_terminal else rules, listing, plot)
    else:
        groups.write_listing(selected, listing, plot, default_sort)


def _mine_rules_by_group(
    source: DataLike, kind: str, thresholds: ThresholdOptions, groups: MiningGroupOptions, arguments: dict[str, Any]
) -> dict[Any, rm.Rules]:
    """Return the rules of the data or the itemsets `source`. `arguments` are those of `Itemsets.rules`."""
    if kind != "frequent":
        options = {"min_count": thresholds.min_count, "kind": kind, "max_results": arguments["max_results"]}
        source = rm.mine_itemsets(source, thresholds.min_support, **options, **groups.to_arguments())
    elif not isinstance(source, rm.Itemsets):
        return groups.index_results(thresholds.run_miner(rm.mine_rules, source, **arguments, **groups.to_arguments()))
    return {
        key: itemsets.rules(**arguments).filter(**thresholds.to_arguments())
        for key, itemsets in groups.index_results(source).items()
    }


@subcommand("grid")
def run_grid(
    *,
    supports: Annotated[
        StringList, Option(metavar="FRACTIONS", help="The minimum support of each row, such as 0.01,0.02,0.05.")
    ] = None,
    confidences: Annotated[
        StringList, Option(metavar="FRACTIONS", help="The minimum confidence of each column. Default: steps of 0.1.")
    ] = None,
    min_len: MinLen = None,
    max_len: MaxLen = "2",
    max_support: MaxSupport = None,
    sides: RuleSideOptions,
    output: OutputOptions,
    plot: PlotOptions,
    data: DataOptions,
    execution: ExecutionOptions,
) -> None:
    """Count the rules by minimum support and minimum confidence.

    Use the counts to choose --min-support and --min-confidence.
    """
    output.check_options()
    plot.check_options("grid")
    dataset = data.read_dataset()
    max_length = parse_limit("max_len", max_len)
    rule_counts = rm.rule_grid(
        dataset,
        parse_numbers("supports", supports),
        parse_numbers("confidences", confidences),
        min_len=min_len,
        max_len=max_length,
        max_support=max_support,
        **sides.to_arguments(dataset),
        max_results=execution.max_results,
    )
    plot.save_figure(rule_counts)
    if output.is_terminal:
        length_note = "" if max_length is None else f" of up to {max_length} items (--max-len)"
        print_status(f"Rules{length_note} by minimum support (rows) and minimum confidence (columns):")
    output.write_results(rule_counts.rename(columns=lambda confidence: f"{confidence:.12g}").reset_index())


@dataclass
class SequenceConstraintOptions:
    HEADING: ClassVar[str] = "Thresholds"
    kind: Annotated[str, Option(help="The kind of pattern: frequent or closed.")] = "frequent"
    min_steps: Annotated[int, Option(help="The minimum number of steps.")] = 1
    max_gap: MaxGap = None
    max_span: MaxSpan = None

    def to_arguments(self, should_generate_rules: bool) -> dict[str, Any]:
        min_steps = max(self.min_steps, 2) if should_generate_rules else self.min_steps
        return asdict(self) | {"min_steps": min_steps} | parse_time_limits(self)


@dataclass
class SequentialRuleOptions:
    HEADING: ClassVar[str] = "Rules"
    rules: Annotated[bool, Option("--rules", help="List rules from a pattern to its next step.")] = False
    per_antecedent: Annotated[
        int | None, Option(metavar="N", help="Keep the N rules with the highest confidence per antecedent.")
    ] = None
    without_repeats: Annotated[bool, Option("--without-repeats", help="Drop rules such as tea → tea.")] = False


@subcommand("sequences")
def run_sequences(
    *,
    thresholds: ThresholdOptions,
    constraints: SequenceConstraintOptions,
    min_confidence: MinConfidence = None,
    rule_options: SequentialRuleOptions,
    selection: SideSelectionOptions,
    listing: ListingOptions,
    data: SequenceDataOptions,
    execution: ExecutionOptions,
) -> None:
    """Mine sequential patterns and sequential rules.

    FILE is a table of events (name its columns with --sequence, --time and --item), has a sequence in each row, or is
    in SPMF format. It may also contain results saved with -o FILE.parquet. Without --min-support, --min-count or
    --top-k, it lists the most frequent patterns. Any option that applies to rules implies --rules.
    """
    listing.check_options()
    reject_options(get_specified_options(thresholds, "by"), "on sequences", "Order them with --sort.")
    should_generate_rules = min_confidence is not None or bool(
        get_specified_options(rule_options) or get_specified_options(selection, "left_has", "right_has")
    )
    source = selection.read_source(data, rm.SequentialPatterns, rm.SequentialRules)

    def mine_top_k(top_k: int | None) -> SequenceResults:
        arguments = thresholds.to_arguments() | constraints.to_arguments(should_generate_rules)
        arguments["top_k"] = top_k
        del arguments["by"]
        patterns = rm.mine_sequences(source, **arguments, max_results=execution.max_results)
        return patterns.rules() if should_generate_rules else patterns

    def select_results(results: SequenceResults) -> SequenceResults:
        if isinstance(results, rm.SequentialPatterns):
            return selection.select_results(results, data)
        rules = results if min_confidence is None else results.filter(min_confidence=min_confidence)
        rules = selection.select_results(selection.select_by_side(rules), data)
        return rules.without_repeats() if rule_options.without_repeats else rules

    if not isinstance(source, rm.Sequences):
        mining_options = get_specified_options(constraints) + get_specified_options(execution, "max_results")
        reject_options(mining_options, _MINED_RESULTS_CONTEXT)
        if should_generate_rules and isinstance(source, rm.SequentialPatterns):
            source = source.rules()
        results = select_results(source.filter(**thresholds.to_arguments()))
    elif get_specified_options(thresholds, "min_support", "min_count", "top_k"):
        results = select_results(mine_top_k(thresholds.top_k))
    else:
        results = mine_top_selected(mine_top_k, select_results)
        print_status("With no threshold, these are the most frequent. See --min-support and --min-count.")
    if isinstance(results, rm.SequentialPatterns):
        listing.write_listing(results, thresholds.get_sort_measure("support"))
    elif rule_options.per_antecedent is None:
        listing.write_listing(results, thresholds.get_sort_measure("confidence"))
    else:
        listing.write_listing(results.top_per_antecedent(rule_options.per_antecedent), None)


@dataclass
class UtilityThresholdOptions:
    HEADING: ClassVar[str] = "Thresholds"
    bundles: Annotated[
        bool | None,
        Option(help="List only short, distinct sets of associated items. Default: without --min-utility and --top-k."),
    ] = None
    min_utility: Annotated[float | None, Option(help="The minimum utility, in the unit of the prices.")] = None
    top_k: Annotated[
        int | None,
        Option(help=f"Keep only this number of top itemsets. Default: {DEFAULT_TOP_K}, or all with --min-utility."),
    ] = None
    min_support: MinSupport = None
    min_count: MinCount = None
    max_support: MaxSupport = None
    min_len: MinLen = None
    max_len: MaxLen = None

    def to_arguments(self, top_k: int | None) -> dict[str, Any]:
        arguments = {name: value for name, value in asdict(self).items() if name != "bundles"}
        return arguments | {"top_k": top_k, "max_len": parse_limit("max_len", self.max_len)}

    @property
    def lists_bundles(self) -> bool:
        """Whether --bundles is set, or is the default since no option requests the exact search."""
        if self.bundles is not None:
            return self.bundles
        allows_pairs = self.min_len in (None, 2) and self.max_len != "1"
        return allows_pairs and not get_specified_options(self, "min_utility", "top_k", "max_support")

    def to_bundle_arguments(self) -> dict[str, Any]:
        exact_options = get_specified_options(self, "min_utility", "max_support")
        reject_options(exact_options + ([] if self.min_len in (None, 2) else ["min_len"]), "with --bundles")
        max_len = {} if self.max_len is None else {"max_len": parse_limit("max_len", self.max_len) or sys.maxsize}
        return {"min_support": self.min_support, "min_count": self.min_count} | max_len


@subcommand("utility")
def run_utility(
    *,
    thresholds: UtilityThresholdOptions,
    selection: SelectionOptions,
    design: DesignOptions,
    listing: ListingOptions,
    data: DataOptions,
    execution: ExecutionOptions,
) -> None:
    """Find the bundles, or mine the itemsets, with the highest revenue.

    An itemset's utility is the value of its items, summed over the baskets that contain all of them. Name the columns
    with --price and --quantity. A bundle's items are bought together, and each has a substantial share of its revenue.
    --min-utility, --top-k or --no-bundles mines all itemsets instead; --min-count then excludes one-off orders.
    """
    listing.check_options()
    if data.has_items_and_groups:
        cause = "With --hierarchy-level both, an item and its group would count the same revenue twice."
        raise rm.InputError(cause, "Choose one level, such as --hierarchy-level 1.", option="hierarchy_level")
    if not thresholds.lists_bundles:
        design.reject("without --bundles")
    dataset = selection.read_source(design.add_attributes(data))

    def mine_top_k(top_k: int | None) -> rm.Itemsets:
        if thresholds.lists_bundles and top_k is not None:
            return rm.find_bundles(dataset, top_k, **thresholds.to_bundle_arguments(), **design.to_arguments())
        return rm.mine_high_utility(dataset, **thresholds.to_arguments(top_k), max_results=execution.max_results)

    def select_itemsets(itemsets: rm.Itemsets) -> rm.Itemsets:
        return selection.select_results(itemsets, data)

    if thresholds.top_k is None and (thresholds.min_utility is None or thresholds.lists_bundles):
        itemsets = mine_top_selected(mine_top_k, select_itemsets)
    else:
        itemsets = select_itemsets(mine_top_k(thresholds.top_k))
    listing.write_listing(itemsets, "utility")
    if thresholds.lists_bundles:
        print_status("These are distinct bundles of associated items. For all itemsets by revenue, use --no-bundles.")
        return
    rare_count = int((itemsets["count"] < _RARE_ITEMSET_COUNT).sum())
    has_support_threshold = thresholds.min_count or thresholds.min_support
    if 2 * rare_count > len(itemsets) and (itemsets.n_rows or 0) > 100 and not has_support_threshold:
        print_status(
            f"{rare_count:,} of them come from under {_RARE_ITEMSET_COUNT} baskets. "
            "For bundles that recur, use --min-count."
        )
