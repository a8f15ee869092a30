"""The types that the sections of a rule report share, and the sections on bundles, changes and sequential rules."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import pandas as pd

import rulemine as rm
from rulemine._utils.display import pluralize
from rulemine._utils.messages import format_option_name, suggest_names
from rulemine._utils.phrases import PhraseFormatter
from rulemine._utils.types import DataLike, Label
from rulemine.errors import InputError
from rulemine.report._constraints import SIDE_OPTIONS, RuleConstraints

MAX_ENTRIES = 20
_MAX_BUNDLES = 10
_MAX_BUNDLE_LEN = 3
_MIN_BUNDLE_CONFIDENCE = 0.25
_MAX_CHANGES = 10  # per list
_CHANGE_KINDS = ("new", "vanished", "stronger", "weaker")
_ITEM_CHANGE_KINDS = ("new item", "vanished item", "item shift")
_PERIODS = ("before", "after")
_SEQUENCE_TOP_K = 1000
_TIME_LIMIT_REFERENCES = {"max_gap": "the step before", "max_span": "the first step"}


class RuleSummary(NamedTuple):
    """The parts of a rule's sentence. The page marks up each item phrase, which isolates its writing direction."""

    antecedent_steps: list[list[str]]  # one step, unless the rule is sequential
    consequent: list[str]
    window: str  # the part of the sentence between the consequent and the colon, such as " within 30 days"
    statistics: str  # the part of the sentence after the colon
    lift: float = math.nan
    adjusted_lift: float = math.nan
    change: str = ""


class Section(NamedTuple):
    entries: Sequence[object]
    description: str  # how the entries were selected, or the cause of a failure
    assumptions: str = ""  # of the tests


class SequenceSection(NamedTuple):
    entries: list[RuleSummary]
    description: str
    input_description: str


class Bundle(NamedTuple):
    item_revenues: dict[Label, float]
    statistics: Any  # its row in the result of `find_bundles`
    minimums: pd.Series  # of the measures of its rules that predict one item from all others


class Changes(NamedTuple):
    rules: Section
    items: dict[str, pd.DataFrame]  # by the kind of change
    names: Sequence[str]  # of the two data sets
    max_items: int = _MAX_CHANGES


def check_no_options(options: dict[str, Any], reason: str) -> None:
    """Raise `InputError` for the first key of `options`, if any. `reason` states why the options do not apply."""
    for option in options:
        raise InputError(
            f"{reason}, so {format_option_name(option)} does not apply.", "Omit the option.", option=option
        )


def format_dimensions(results: rm.Results) -> str:
    rows = "weighted rows" if results.n_rows is None else pluralize(results.n_rows, "rows")
    return f"{rows} and {pluralize(len(results.items), 'items')}"


def _split_sentence(
    sentence: str, steps: Sequence[Sequence[Label]], consequent: Sequence[Label], phrases: PhraseFormatter
) -> RuleSummary:
    """Split the `sentence` on the rule from `steps` to `consequent`, whose labels `phrases` has formatted."""
    ending = sentence.partition(f"{phrases.format_steps(steps)}, then ")[2]
    match = re.fullmatch(f"(?:later )?{re.escape(phrases.format_itemset(consequent))}(.*?): (.*)", ending)
    assert match is not None
    return RuleSummary(list(map(phrases.format_items, steps)), phrases.format_items(consequent), match[1], match[2])


def build_rule_summaries(rules: rm.Rules) -> list[RuleSummary]:
    phrases = PhraseFormatter(rules.items)
    adjusted_lifts = rules["lift"]
    with suppress(InputError):  # saved rules may lack the strata
        adjusted_lifts = rules["adjusted_lift"] if rules.assumptions else adjusted_lifts
    return [
        _split_sentence(sentence, [rule.antecedent], rule.consequent, phrases)._replace(
            lift=rule.lift, adjusted_lift=math.nan if math.isclose(adjusted_lift, rule.lift) else adjusted_lift
        )
        for rule, sentence, adjusted_lift in zip(rules, rules.sentences(), adjusted_lifts, strict=True)
    ]


def _find_constrained_bundles(
    transactions: DataLike, constraints: RuleConstraints, design: dict[str, Any]
) -> rm.Itemsets:
    """Return the bundles of `transactions` that satisfy `constraints`, tested with the options `design`.

    A bundle satisfies the constraint on a side if it contains one of the items that are allowed there.
    """
    bundles = rm.find_bundles(
        transactions,
        _MAX_BUNDLES,
        involving=constraints.consequents or constraints.antecedents,
        max_len=constraints.limit_length(_MAX_BUNDLE_LEN),
        min_confidence=max(constraints.min_confidence or 0, _MIN_BUNDLE_CONFIDENCE),
        **constraints.to_arguments("min_support", "min_count"),
        **design,
    )
    bundles = bundles if constraints.antecedents is None else bundles.involving(constraints.antecedents)
    return bundles.filter(**constraints.to_arguments("min_len", "max_support"))


def build_bundles_section(transactions: DataLike, constraints: RuleConstraints, design: dict[str, Any]) -> Section:
    """Build the section on the bundles of `transactions` that satisfy `constraints`, with the tests of `design`."""
    try:
        bundles = _find_constrained_bundles(transactions, constraints, design)
    except InputError as error:
        return Section([], f"The bundles could not be searched: {error.cause}")
    if not len(bundles):
        return Section([], "")
    items = [item for itemset in bundles["itemset"] for item in itemset]
    rules = rm.mine_rules(
        transactions, bundles["support"].min() / 2, max_len=_MAX_BUNDLE_LEN, antecedents=items, consequents=items
    )
    # The bundles have passed stricter tests. This one only attaches the strata and the clusters to the rules.
    rules = rules.significant(1 - 1e-9, correction="none", **design)
    measures = ["adjusted_lift", *(["cluster_count"] if "cluster_by" in design else [])]
    entries = []
    for index, bundle in enumerate(bundles):
        parts = rm.mine_itemsets(bundles.rows(index).only(bundle.itemset), 1.0, max_len=1).sort("utility")
        own_rules = rules.involving(bundle.itemset, every=True).filter(max_len=len(bundle.itemset))
        minimums = own_rules.to_pandas(measures).min(numeric_only=True)
        entries.append(Bundle({part.itemset[0]: part.utility for part in parts}, bundle, minimums))
    return Section(entries, "", rules.assumptions)


def _select_changed_rules(table: pd.DataFrame, constraints: RuleConstraints) -> pd.DataFrame:
    """Return the changed rules in `table` that satisfy `constraints` in either data set, without mirrors."""

    def is_allowed(row: dict[str, Any]) -> bool:
        return any(
            constraints.allows_rule(
                row["antecedent"],
                row["consequent"],
                *(row[f"{name}_{period}"] for name in ("count", "support", "confidence")),
            )
            for period in _PERIODS
        )

    changed = table[table["change"].isin(_CHANGE_KINDS)]
    changed = changed.loc[list(map(is_allowed, changed.to_dict("records")))]
    confidences = changed[[f"confidence_{period}" for period in _PERIODS]].max(axis=1)
    changed = changed.loc[confidences.sort_values(ascending=False, kind="stable").index]
    pairs = pd.Series(map(frozenset, zip(changed["antecedent"], changed["consequent"], strict=True)), changed.index)
    return changed[~pairs.duplicated()].sort_index()


def _select_changed_items(table: pd.DataFrame, constraints: RuleConstraints) -> pd.DataFrame:
    """Return the changed items in `table` that are frequent enough for `constraints`, and that these name, if any."""
    named_items = [*(constraints.antecedents or ()), *(constraints.consequents or ())]

    def is_allowed(row: dict[str, Any]) -> bool:
        return (not named_items or row["consequent"][0] in named_items) and any(
            constraints.allows_frequency(row[f"count_{period}"], row[f"support_{period}"]) for period in _PERIODS
        )

    changed = table[table["change"].isin(_ITEM_CHANGE_KINDS)]
    return changed.loc[list(map(is_allowed, changed.to_dict("records")))]


def build_changes_section(table: pd.DataFrame, labels: list[Label], constraints: RuleConstraints) -> Changes:
    """Build the section on the changes that satisfy `constraints` in `table`, a comparison of data with `labels`."""
    if not isinstance(table, pd.DataFrame) or not {"change", "confidence_before", "sentence"} <= set(table):
        raise InputError(f"{format_option_name('changes')} must be a result of compare.", option="changes")
    table = table.reset_index(drop=True)
    rules, items = _select_changed_rules(table, constraints), _select_changed_items(table, constraints)
    phrases = PhraseFormatter(labels)
    summaries = [
        RuleSummary(
            [phrases.format_items(rule.antecedent)],
            phrases.format_items(rule.consequent),
            "",
            rule.sentence.rpartition(": ")[2],
            change=rule.change,
        )
        for rule in rules[:_MAX_CHANGES].itertuples()
    ]
    kind_counts = ", ".join(f"{count:,} {kind}" for kind in _CHANGE_KINDS if (count := (rules["change"] == kind).sum()))
    description = f"{pluralize(len(rules), 'associations')} changed significantly: {kind_counts}." if len(rules) else ""
    if len(rules) > _MAX_CHANGES:
        description += f" These are the {_MAX_CHANGES} most significant."
    scope = f"{pluralize(int((~table['change'].isin(_ITEM_CHANGE_KINDS)).sum()), 'rules')} were compared"
    if "min_support" in table.attrs:
        scope += f", with a support of at least {table.attrs['min_support']:g} before or after"
    names = table.attrs.get("parts", _PERIODS)
    return Changes(
        Section(summaries, description, f"{scope}. {table.attrs.get('assumptions', '')}"),
        {kind: items[items["change"] == kind] for kind in _ITEM_CHANGE_KINDS},
        () if tuple(names) == _PERIODS else names,
    )


def _format_time_limit(limit: object, reference_step: str) -> str:
    days = re.fullmatch(r"(\d+) ?[dD]", str(limit))
    return f"within {pluralize(int(days[1]), 'days') if days else limit} of {reference_step}"


def _mine_sequential_rules(
    data: rm.Sequences, options: dict[str, Any], constraints: RuleConstraints
) -> rm.SequentialRules:
    for option, labels in constraints.to_arguments(*SIDE_OPTIONS).items():
        if not set(labels) & set(data.items):
            cause = f"{format_option_name(option)}: the sequences have no item {labels[0]!r}."
            raise InputError(cause, suggest_names(labels[0], data.items), option=option)
    options = {"max_len": 2, "min_steps": 2} | options
    if {"min_support", "min_count", "top_k"} & set(options):
        return rm.mine_sequences(data, **options).rules()
    if not (constraints.antecedents or constraints.consequents):
        return rm.mine_sequences(data, top_k=_SEQUENCE_TOP_K, **options).rules()
    # The search has no item constraints, so they select among many more patterns.
    rules = rm.mine_sequences(data, top_k=50 * _SEQUENCE_TOP_K, **options).rules()
    return constraints.select_rules(rules).top(_SEQUENCE_TOP_K // 10)


def build_sequence_section(
    sequences: DataLike, options: dict[str, Any], constraints: RuleConstraints
) -> SequenceSection:
    """Build the section on the sequential rules of `sequences` that satisfy `constraints`.

    Unless they are results, they are mined with `options`.
    """
    if isinstance(sequences, rm.Results):
        check_no_options(options, "These sequences are already mined")
        if not isinstance(sequences, rm.SequentialPatterns | rm.SequentialRules):
            raise InputError(
                f"{format_option_name('sequences')} must be sequences, sequential patterns or sequential rules.",
                option="sequences",
            )
        rules = sequences.rules() if isinstance(sequences, rm.SequentialPatterns) else sequences
        input_description = f"Rules over {format_dimensions(rules).replace('row', 'sequence', 1)}"
        description = "Any limits on time are those that were set when these rules were mined."
    else:
        data = sequences if isinstance(sequences, rm.Sequences) else rm.Sequences.from_lists(sequences)
        rules = _mine_sequential_rules(data, options, constraints)
        input_description = data.describe()
        limits = [
            _format_time_limit(options[name], reference_step)
            for name, reference_step in _TIME_LIMIT_REFERENCES.items()
            if options.get(name) is not None
        ]
        description = f"“Later” means {', and '.join(limits) or 'at any later time'}."
    rules = constraints.select_rules(rules)
    support_phrase = f"with a support of {rules['support'].min():.3g} or more" if len(rules) else ""
    best_rules = rules.without_repeats().sort(["lift", "support"])
    sides = best_rules["consequent" if constraints.antecedents else "antecedent"]
    best_rules = best_rules[~pd.Series(sides, dtype=object).duplicated().to_numpy()][:MAX_ENTRIES]
    description += (
        f" Of {pluralize(len(rules), 'rules')} {support_phrase}, these have the highest lift, one for each "
        f"“{'then' if constraints.antecedents else 'if'}”. Repeats of an item are left out."
    )
    summaries = [
        _split_sentence(sentence, rule.antecedent, rule.consequent, PhraseFormatter())._replace(lift=rule.lift)
        for rule, sentence in zip(best_rules, best_rules.sentences(), strict=True)
    ]
    return SequenceSection(summaries, description, input_description)
