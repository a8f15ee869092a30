"""The entry point of the report, which selects the page and its sections from the type of the input."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pandas as pd

import rulemine as rm
from rulemine._utils.checks import ensure_list
from rulemine._utils.parallel import ExecutionOptions, use_execution_context
from rulemine._utils.types import DataLike, FilePath
from rulemine.measures import MeasureLike
from rulemine.report._best_rules import BestRules, build_filtered_section, find_best_rules, wrap_best_rules
from rulemine.report._constraints import SIDE_OPTIONS, RuleConstraints
from rulemine.report._data import Target, load_report_data
from rulemine.report._explorer import build_explorer_context, mine_explorer_rules, wrap_rules
from rulemine.report._page import write_page
from rulemine.report._posterior import build_posterior_context
from rulemine.report._sections import (
    build_bundles_section,
    build_changes_section,
    build_sequence_section,
    check_no_options,
    format_dimensions,
)

_TIME_OPTIONS = ("max_gap", "max_span")
# The templates reject undefined variables, so each optional part of the rules page defaults to None.
_RULES_PAGE_DEFAULTS = dict.fromkeys(
    (
        "input_description",
        "limits",
        "best_rules",
        "changes",
        "sequence_rules",
        "bundles",
        "mined",
        "max_consequent",
    )
)


@use_execution_context
def write(
    data: DataLike,
    path: FilePath,
    *,
    title: str = "rulemine report",
    source: str | None = None,
    measures: MeasureLike | Iterable[MeasureLike] | None = None,
    target: Target = None,
    best: rm.Rules | pd.DataFrame | None = None,
    changes: pd.DataFrame | None = None,
    sequences: DataLike | None = None,
    bundles: bool = True,
    stratify_by: Any = "auto",
    cluster_by: Any = None,
    **mining: Any,
) -> None:
    """Write an offline HTML report: the sections that were asked for, the best rules, and an explorer for all rules.

    The page contains at most 50,000 rules, or a heat map of 60 regressors, and states what was omitted.

    Parameters
    ----------
    data : Rules, Posterior, Sequences, SequentialPatterns, SequentialRules or DataLike
        Raw data is mined first. If `target` is set, a DataFrame may contain categorical and numeric columns.
    path : str or path
        The HTML file to write.
    title : str
        The title of the page.
    source : str, optional
        The name of the data on the page, such as a file name or a citation.
    measures : str, Measure, callable or a list of them, optional
        Additional measures to show.
    target : label or iterable, optional
        The allowed consequents, as for `discover`. A numeric column or attribute gives its subgroups instead.
    best : Rules or DataFrame, optional
        The rules or subgroups to list as the best, instead of the default result of `discover` or `find_subgroups`.
    changes : DataFrame, optional
        A result of `compare`, for a section on changed rules.
    sequences : Sequences, SequentialPatterns or SequentialRules, optional
        The input for a section on sequential rules.
    bundles : bool
        Whether to add a section on the bundles with the highest revenue, if `data` has prices.
    stratify_by, cluster_by : optional
        The strata and the clusters of the tests for the best rules and the bundles, as for `discover`.
    **mining : dict
        Options of `mine_rules`. Every section satisfies the thresholds and the constraints on lengths and items.
        Without `min_support`, `min_count` or `top_k`, the explorer shows up to 10,000 of the most frequent rules.
        `max_gap` and `max_span` apply to `sequences`. If `data` contains sequences, all options apply to it.

    Examples
    --------
    >>> write(baskets, "report.html", min_support=0.5)
    """
    mining = {name: value for name, value in mining.items() if name not in ExecutionOptions._fields}
    extra_measures = [] if measures is None else ensure_list(measures)
    section_options = {"target": target, "best": best, "changes": changes, "sequences": sequences}
    section_options = {name: value for name, value in section_options.items() if value is not None}
    design = {"stratify_by": stratify_by, "cluster_by": cluster_by}
    design = {name: value for name, value in design.items() if value is not None and str(value) != "auto"}
    section_options |= design
    heading = {"title": title, "source": source}
    if isinstance(data, rm.bma.Posterior):
        check_no_options(mining | section_options, "The report of a posterior has no rules")
        write_page(path, "posterior", heading | build_posterior_context(data, extra_measures))
        return
    if isinstance(data, rm.Sequences | rm.SequentialPatterns | rm.SequentialRules):
        check_no_options(
            section_options | ({"measures": measures} if extra_measures else {}), "The data consists of sequences"
        )
        write_page(path, "rules", _RULES_PAGE_DEFAULTS | heading | _build_sequence_context(data, mining))
        return
    time_options = {name: mining.pop(name) for name in _TIME_OPTIONS if name in mining}
    if sequences is None:
        check_no_options(time_options, "No sequences were given")
    if isinstance(data, rm.Rules):
        check_no_options(
            mining | design | ({} if target is None else {"target": target}), "These rules are already mined"
        )
        context = _build_saved_rules_context(data, best)
    else:
        context = _build_data_context(data, target, best, mining, design, has_bundles=bundles)
    if changes is not None:
        context["changes"] = build_changes_section(changes, context["mined"].rules.items, context["constraints"])
    if sequences is not None:
        context["sequence_rules"] = build_sequence_section(sequences, time_options, context["constraints"])
    context |= build_explorer_context(context["mined"], extra_measures)
    write_page(path, "rules", _RULES_PAGE_DEFAULTS | heading | context)


def _build_sequence_context(sequences: DataLike, mining: dict[str, Any]) -> dict[str, Any]:
    """Return the template context for a page with only the rules of `sequences`, under the options `mining`."""
    sides = {side: ensure_list(mining[side]) for side in SIDE_OPTIONS if mining.get(side) is not None}
    constraints = RuleConstraints.from_options(mining | sides)
    rule_options = (*SIDE_OPTIONS, "min_confidence", "max_consequent")
    options = {name: value for name, value in mining.items() if name not in rule_options}
    return {
        "limits": constraints.format_phrases(),
        "sequence_rules": build_sequence_section(sequences, options, constraints),
    }


def _build_saved_rules_context(rules: rm.Rules, best: rm.Rules | pd.DataFrame | None) -> dict[str, Any]:
    """Return the template context for the previously mined `rules`, with `best` as the best rules unless it is None."""
    constraints = RuleConstraints()
    return {
        "input_description": f"Rules over {format_dimensions(rules)}",
        "constraints": constraints,
        "mined": wrap_rules(rules),
        "best_rules": (
            BestRules(build_filtered_section(rules, {}), None)
            if best is None
            else wrap_best_rules(best, None, rules.items, constraints)
        ),
    }


def _build_data_context(
    data: DataLike,
    target: Target,
    best: rm.Rules | pd.DataFrame | None,
    mining: dict[str, Any],
    design: dict[str, Any],
    *,
    has_bundles: bool,
) -> dict[str, Any]:
    """Mine `data` for the explorer, the best rules and the bundles. The parameters are as for `write`."""
    report_data = load_report_data(data, target, mining, design)
    transactions = report_data.transactions
    has_only_target = mining.get("consequents") is None and "consequents" in report_data.sides
    mining = {"max_consequent": 1} | mining | report_data.sides
    constraints = RuleConstraints.from_options(mining)
    # The page names a target rather than its items, since the sections divide a numeric column differently.
    named_constraints = replace(constraints, consequents=report_data.target) if has_only_target else constraints
    mined = mine_explorer_rules(transactions, mining)
    has_bundles = has_bundles and "utility" in mined.rules[:0].to_pandas()
    return {
        "input_description": transactions.describe(),
        "constraints": constraints,
        "limits": named_constraints.format_phrases(),
        "max_consequent": mining["max_consequent"],
        "mined": mined,
        "bundles": build_bundles_section(transactions, constraints, design) if has_bundles else None,
        "best_rules": (
            find_best_rules(report_data, mined.rules, constraints, design)
            if best is None
            else wrap_best_rules(best, report_data.target, transactions.items, constraints)
        ),
    }
