"""Builds the section on the best rules, or on the subgroups of a numeric target."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

import rulemine as rm
from rulemine._utils.messages import format_option_name
from rulemine._utils.partitioned import PartitionedData
from rulemine._utils.phrases import PhraseFormatter, format_subgroup_statistics
from rulemine._utils.types import DataLike, Label
from rulemine.errors import InputError
from rulemine.report._constraints import RuleConstraints
from rulemine.report._data import ReportData
from rulemine.report._sections import MAX_ENTRIES, RuleSummary, Section, build_rule_summaries, check_no_options

_MAX_DISCOVERY_STEPS = 3e10  # limits `discover` to a few seconds
_MAX_LEN = 4
_SOUND_DESCRIPTION = "Each rule is statistically significant, and each of its “if” items raises its confidence."
_SEARCH_DESCRIPTION = (
    "Rules that cover nearly the same rows as an earlier one are omitted. The most informative come first."
)
_SUBGROUP_DESCRIPTION = (
    "Each condition moves the mean significantly, given the others. Subgroups that overlap an earlier one are omitted. "
    "They are ranked by the square root of their size times their distance from the overall mean."
)


class BestRules(NamedTuple):
    section: Section
    target: list[Label] | None
    has_subgroups: bool = False


def search_subgroups(
    data: DataLike, target: Label, constraints: RuleConstraints, design: dict[str, Any]
) -> pd.DataFrame:
    """Return the subgroups of the attribute `target` of `data` under `constraints`, with the tests of `design`."""
    rule_options = constraints.to_arguments("min_len", "max_support") | design
    rule_options.pop("cluster_by", None)
    check_no_options(rule_options, "A numeric target gives subgroups")
    data = data if constraints.antecedents is None else data.only(constraints.antecedents)
    arguments = constraints.to_arguments("min_support", "min_count") | design
    return rm.find_subgroups(data, target, MAX_ENTRIES, "both", constraints.limit_length(_MAX_LEN) - 1, **arguments)


def search_rules(
    data: DataLike, target: list[Label] | None, constraints: RuleConstraints, options: dict[str, Any]
) -> rm.Rules:
    """Run `discover` with `options` for `target` in `data`, under the `constraints` that it supports."""
    arguments = constraints.to_arguments("antecedents", "min_support", "min_count", "min_confidence") | options
    is_table = not isinstance(data, rm.Transactions | PartitionedData)  # its items differ from the explorer's
    search_target = target if is_table or constraints.consequents is None else constraints.consequents
    return rm.discover(data, MAX_ENTRIES, target=search_target, max_len=constraints.limit_length(_MAX_LEN), **arguments)


def _build_subgroup_section(subgroups: pd.DataFrame, items: list[Label]) -> Section:
    phrases = PhraseFormatter(items)
    summaries = [
        RuleSummary([phrases.format_items(subgroup["conditions"])], [], "", format_subgroup_statistics(subgroup))
        for subgroup in subgroups.to_dict("records")
    ]
    return Section(summaries, _SUBGROUP_DESCRIPTION, subgroups.attrs.get("assumptions", ""))


def _build_preselected_section(rules: rm.Rules) -> Section:
    description = "These rules were chosen beforehand."
    with suppress(InputError):
        if len(rules.sound()) == len(rules):
            description = _SOUND_DESCRIPTION
    return Section(build_rule_summaries(rules), description, rules.assumptions)


def build_filtered_section(rules: rm.Rules, design: dict[str, Any], note: str = "") -> Section:
    """Build the section by filtering the mined `rules`, with the options `design`, and end its description with `note`.

    A filter is skipped if `rules` lacks the counts that the filter requires.
    """
    applied_filters = []
    candidates = rules[rules["lift"] > 1].without_mirrors().sort("mutual_information")
    filters: dict[str, Callable[[rm.Rules], rm.Rules]] = {
        "statistically significant": partial(rm.Rules.significant, **design),
        "more confident than any simpler rule": rm.Rules.non_redundant,
        "filtered by overlap": lambda rules: rules[: 100 * MAX_ENTRIES].distinct(),
    }
    for phrase, apply_filter in filters.items():
        with suppress(InputError):
            candidates = apply_filter(candidates)
            applied_filters.append(phrase)
    filter_note = f"Each is {', and '.join(applied_filters)}." if applied_filters else ""
    description = " ".join(filter(None, ["These are the most informative of the explorer's rules.", filter_note, note]))
    return Section(build_rule_summaries(candidates[:MAX_ENTRIES]), description, candidates.assumptions)


def wrap_best_rules(
    best: rm.Rules | pd.DataFrame, target: list[Label] | None, items: list[Label], constraints: RuleConstraints
) -> BestRules:
    """Build the section for `target` from `best`, whose rules must satisfy `constraints`. The data has the `items`."""
    if isinstance(best, pd.DataFrame) and {"conditions", "mean", "overall_mean"} <= set(best):
        return BestRules(_build_subgroup_section(best, items), target, True)
    if not isinstance(best, rm.Rules):
        raise InputError(f"{format_option_name('best')} must be a result of discover or find_subgroups.", option="best")
    return BestRules(_build_preselected_section(constraints.select_rules(best)), target)


def find_best_rules(
    data: ReportData, explorer_rules: rm.Rules, constraints: RuleConstraints, design: dict[str, Any]
) -> BestRules:
    """Search `data` under `constraints`, with the tests of `design`. If that is infeasible, filter `explorer_rules`."""
    if data.is_numeric and data.target:
        subgroups = search_subgroups(data.search_data, data.target[0], constraints, design)
        return wrap_best_rules(subgroups, data.target, data.transactions.items, constraints)
    if constraints.to_arguments("min_len", "max_support"):  # `discover` has neither
        return BestRules(build_filtered_section(explorer_rules, design), data.target)
    try:
        best = search_rules(data.search_data, data.target, constraints, design | {"max_steps": _MAX_DISCOVERY_STEPS})
    except InputError as error:
        if error.option in design or (error.option == "target" and data.target is not None):
            raise
        note = f"All the data could not be searched: {error.cause}"
        return BestRules(build_filtered_section(explorer_rules, design, note), data.target)
    scope = f"All rules of up to {constraints.limit_length(_MAX_LEN)} items were searched."
    description = f"{_SOUND_DESCRIPTION} {_SEARCH_DESCRIPTION} {scope}"
    return BestRules(Section(build_rule_summaries(best), description, best.assumptions), data.target)
