"""The subcommand `subgroups`, which finds the segments with an unusually high or low mean of a numeric column."""

from dataclasses import replace
from typing import Annotated, Any

from typer import Option

import rulemine as rm
from rulemine._utils.display import escape_label, pluralize
from rulemine._utils.phrases import PhraseFormatter, format_subgroup_statistics
from rulemine.cli._app import subcommand
from rulemine.cli.options.inputs import DataOptions
from rulemine.cli.options.outputs import SetOutputOptions, print_numbered_sentences, print_status
from rulemine.cli.options.selection import adapt_options_to_target, read_target_dataset
from rulemine.cli.options.shared import (
    MaxLen,
    MinCount,
    MinSupport,
    Progress,
    Threads,
    get_specified_options,
    parse_limit,
)

_DIRECTION_PHRASES = {"high": "high", "low": "low", "both": "high or low"}


def report_subgroups(
    data: DataOptions,
    target: str,
    output: SetOutputOptions,
    k: int,
    direction: str,
    cluster_by: str | None,
    **options: Any,
) -> None:
    """Read `data`, and write the result of `find_subgroups` to `output`: in a terminal, as sentences.

    `target`, `k`, `direction`, `cluster_by` and `options` are the arguments of that function.
    """
    if not (data.is_saved or get_specified_options(data, "layout", "basket", "item", "item_separator", "quantities")):
        data = replace(data, layout="table")
    data = adapt_options_to_target(data, [target]).add_attributes([target, *filter(None, [cluster_by])])
    dataset = read_target_dataset(data)
    subgroups = rm.find_subgroups(dataset, target, k, direction, cluster_by=cluster_by, **options)
    name = escape_label(target)
    if output.is_terminal:
        phrases = PhraseFormatter(dataset.items)
        conditions = map(phrases.format_itemset, subgroups["conditions"])
        statistics = map(format_subgroup_statistics, subgroups.to_dict("records"))
        print_numbered_sentences(
            [f"If {clause}, then {name} {ending}" for clause, ending in zip(conditions, statistics, strict=True)]
        )
    else:
        output.write_results(subgroups)
    if subgroups.empty:
        print_status(f"No subgroup has a significantly {_DIRECTION_PHRASES[direction]} mean of {name}.")
    else:
        status = pluralize(len(subgroups), "subgroups")
        status += ": no more are significant and distinct" if len(subgroups) < k else ""
        print_status(status + (f", written to {output.output}." if output.output else "."))
    print_status(subgroups.attrs["assumptions"])


@subcommand("subgroups")
def run_subgroups(
    *,
    target: Annotated[str, Option(metavar="COLUMN", help="The numeric column whose mean is compared.")],
    k: Annotated[int, Option("-k", "--k", help="The maximum number of subgroups.")] = 20,
    direction: Annotated[str, Option(help="The means to search for: high, low or both.")] = "high",
    alpha: Annotated[float, Option(help="The family-wise error rate: the probability of any false subgroup.")] = 0.05,
    max_overlap: Annotated[
        float, Option(help="The maximum overlap of a subgroup's rows with those of a higher-ranked subgroup.")
    ] = 0.5,
    cluster_by: Annotated[
        str | None, Option(metavar="COLUMN", help="The column within which rows are dependent, such as the customer.")
    ] = None,
    max_len: MaxLen = "3",
    min_support: MinSupport = None,
    min_count: MinCount = None,
    output: SetOutputOptions,
    data: DataOptions,
    threads: Threads = None,
    progress: Progress = None,
) -> None:
    """Find the segments in which a numeric column is unusually high or low.

    FILE is a table of categorical and numeric columns. Each condition of a subgroup improves the mean of --target
    significantly, also if that column is skewed, and overlapping subgroups are dropped.
    """
    output.check_options()
    report_subgroups(
        data,
        target,
        output,
        k,
        direction,
        cluster_by,
        max_len=parse_limit("max_len", max_len),
        alpha=alpha,
        max_overlap=max_overlap,
        min_support=min_support,
        min_count=min_count,
    )
