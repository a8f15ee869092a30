"""The options that select among mined results, choose a target (--target), and split data in two (--split)."""

import operator
import re
import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar

from typer import Option

import rulemine as rm
from rulemine._utils.cuts import parse_cut
from rulemine._utils.messages import format_values, redact_url, suggest_names
from rulemine._utils.words import are_periods_reversed
from rulemine.cli.options.design import DesignOptions
from rulemine.cli.options.inputs import DataOptions, SequenceDataOptions
from rulemine.cli.options.outputs import print_status
from rulemine.cli.options.shared import StringList, get_specified_options, parse_labels, reject_options, split_values
lazy from rulemine._utils.types import DataLike, Label

DEFAULT_TOP_K = 20
_TOP_K_SCHEDULE = (DEFAULT_TOP_K, 500, 10_000)
_COMPARISON_OPERATORS = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
    "==": operator.eq,
    "=": operator.eq,
}
_NEGATED_OPERATORS = {"=": "!=", "==": "!=", "!=": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_WHERE_PATTERN = re.compile(
    rf"\s*([^<>]+?)\s*({'|'.join(_COMPARISON_OPERATORS)})\s*([+-]?(?:inf|\d*\.?\d+(?:e[+-]?\d+)?))\s*"
)

Target = Annotated[StringList, Option(metavar="ITEMS", help="The only consequents allowed, or a column of a table.")]
Split = Annotated[
    str | None,
    Option(
        "--split",
        metavar="CONDITION",
        help="A condition for the later rows of FILE, such as 'Date>=2011-06'; a column with two values; or an item.",
    ),
]

type DatasetPair = tuple[DataLike, DataLike, list[str]]  # the earlier dataset, the later one, and their names
type InputOptions = DataOptions | SequenceDataOptions


@dataclass
class SelectionOptions:
    HEADING: ClassVar[str] = "Selection"
    involving: Annotated[StringList, Option(metavar="ITEMS", help="Keep results that contain any of these items.")] = (
        None
    )
    where: Annotated[
        StringList, Option(metavar="CONDITION", help="Keep matching results, such as 'lift>2' or 'length<=3'.")
    ] = None
    rescore: Annotated[str | None, Option(metavar="FILE", help="Recount the results on the data in this file.")] = None

    def read_source(self, data: InputOptions, *saved_types: type) -> DataLike:
        """Read the input of `data`. With --rescore, allow all reading options, which may apply only to that file."""
        allowed_options = tuple(get_specified_options(data)) if self.rescore else ()
        return data.read_dataset(*saved_types, allowed_options=allowed_options)

    def select_results[R: (rm.Itemsets, rm.Rules, rm.SequentialPatterns, rm.SequentialRules)](
        self, results: R, data: InputOptions
    ) -> R:
        """Apply --hierarchy, --involving, --rescore and --where to `results`, in that order.

        `data` supplies the hierarchy, and the options for reading the --rescore file.
        """
        if isinstance(data, DataOptions) and data.has_items_and_groups and isinstance(results, rm.Itemsets | rm.Rules):
            results = results.without_own_groups(data.read_item_groups(results.items))
        if self.involving:
            results = results.involving(parse_labels(self.involving, results.items))
        if self.rescore:
            results = results.rescore(data.read_second_dataset(self.rescore, results.bins))
        for condition in self.where or []:
            if not (match := _WHERE_PATTERN.fullmatch(condition)):
                remedy = (
                    "Expected a measure, an operator and a number, such as 'lift>2'. Use one --where per condition."
                )
                raise rm.InputError(f"--where cannot be {condition!r}.", remedy, option="where")
            measure, symbol, threshold = match.groups()
            results = results[_COMPARISON_OPERATORS[symbol](results[measure], float(threshold))]
        return results


@dataclass
class SideSelectionOptions(SelectionOptions):
    left_has: Annotated[
        StringList, Option(metavar="ITEMS", help="Keep rules whose antecedent contains any of these items.")
    ] = None
    right_has: Annotated[
        StringList, Option(metavar="ITEMS", help="Keep rules whose consequent contains any of these items.")
    ] = None

    def select_by_side[R: (rm.Rules, rm.SequentialRules)](self, rules: R) -> R:
        """Apply --left-has and --right-has to `rules`."""
        for side, values in (("antecedent", self.left_has), ("consequent", self.right_has)):
            if values:
                rules = rules.involving(parse_labels(values, rules.items), side=side)
        return rules


@dataclass
class RuleSelectionOptions(SideSelectionOptions):
    non_redundant: Annotated[
        bool, Option("--non-redundant", help="Drop each rule that is no more confident than a more general one.")
    ] = False
    without_mirrors: Annotated[
        bool, Option("--without-mirrors", help="Of A → B and B → A, keep the rule with the higher confidence.")
    ] = False
    significant: Annotated[
        float | None, Option(metavar="ALPHA", help="Keep rules that are statistically significant at this level.")
    ] = None
    sound: Annotated[
        float | None,
        Option(metavar="ALPHA", help="Keep productive rules: each item raises the confidence, at this level."),
    ] = None
    test: Annotated[str, Option(help="The significance test: fisher or chi_squared.")] = "fisher"
    correction: Annotated[
        str, Option(help="The multiple-testing correction: holm, bh (Benjamini–Hochberg) or none.")
    ] = "holm"

    def select_rules(self, rules: rm.Rules, data: DataOptions, design: DesignOptions) -> rm.Rules:
        """Apply all selection options to `rules`, with the tests of `design`."""
        if self.significant is None and self.sound is None:
            design.reject("without --significant or --sound")
        if self.significant is None:
            reject_options(get_specified_options(self, "test", "correction"), "without --significant")
        rules = self.select_results(self.select_by_side(rules), data)
        if self.significant is not None:
            rules = rules.significant(
                self.significant, test=self.test, correction=self.correction, **design.to_arguments()
            )
        if self.sound is not None:
            rules = rules.sound(self.sound, **design.to_arguments())
        if self.non_redundant:
            rules = rules.non_redundant()
        if self.without_mirrors:
            rules = rules.without_mirrors()
        return rules

    def print_summary(self, mined: Collection[rm.Rules], selected: Collection[rm.Rules]) -> None:
        """Print how many of the `mined` rules of all groups were `selected`, and the assumptions of the tests."""
        mined_count, selected_count = sum(map(len, mined)), sum(map(len, selected))
        if selected_count < mined_count:
            print_status(f"Kept {selected_count:,} of {mined_count:,} rules.")
        if self.significant is not None or self.sound is not None:
            print_status(*dict.fromkeys(rules.assumptions for rules in selected))


def mine_top_selected[R: rm.Results](mine_top_k: Callable[[int], R], select_results: Callable[[R], R]) -> R:
    """Return the first `DEFAULT_TOP_K` results that `select_results` keeps.

    `top_k` increases through `_TOP_K_SCHEDULE` until that count is reached or `mine_top_k` has no further results.
    """
    for top_k in _TOP_K_SCHEDULE:
        candidates = mine_top_k(top_k)
        selected_results = select_results(candidates)
        if len(selected_results) >= DEFAULT_TOP_K or len(candidates) < top_k:
            break
    else:
        print_status(f"Only {len(selected_results):,} of the best {top_k:,} were kept. For more, give a threshold.")
    return selected_results[:DEFAULT_TOP_K]


def _is_transaction_file(data: DataOptions, target_names: list[str]) -> bool:
    """Return whether `data.file` parses as baskets or a matrix, with none of `target_names` in a header row."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            transactions = rm.read_transactions(data.file, **data.to_reader_arguments())
    except rm.InputError:
        return False
    summary = transactions.summary()
    has_baskets = summary.description is not None and summary.description.layout == "baskets"
    return not (has_baskets and any(summary.top_items["count"].get(name) == 1 for name in target_names))


def adapt_options_to_target(data: DataOptions, target: StringList) -> DataOptions:
    """Return the options `data`, adapted to a search for rules whose consequent is `target`.

    Unless --bins is specified, `bins` is set to "conditions". A file with no other layout is read as a table.
    """
    if not target or data.y or not data.is_single_file or data.is_saved:
        return data
    if data.bins is None:
        data = replace(data, bins="conditions")  # type: ignore[arg-type]
    layout_options = get_specified_options(data, "layout", "basket", "item", "item_separator", "quantities")
    if not layout_options and not data.is_stream and not _is_transaction_file(data, split_values(target) or []):
        data = replace(data, layout="table")
    return data


def adapt_options_to_cuts(data: DataOptions, target: StringList) -> DataOptions:
    """Apply `adapt_options_to_target`, and read a table's columns as attributes if `target` has cuts of them."""
    columns = [cut.column for name in split_values(target) or [] if (cut := parse_cut(name))]
    data = adapt_options_to_target(data, target and [*target, *columns])
    return data.add_attributes(columns) if data.layout == "table" else data


def read_target_dataset(data: DataOptions) -> DataLike:
    """Read the dataset of `data`, allowing the value of `bins` that `adapt_options_to_target` sets."""
    return data.read_dataset(allowed_options=("bins",) if isinstance(data.bins, str) else ())


def resolve_target(dataset: DataLike, target: StringList) -> list[Label] | None:
    """Return the column names in `target` if all are in `dataset.bins`, and otherwise the matching items."""
    if target and all(name in getattr(dataset, "bins", ()) for name in target):
        return list(target)
    return parse_labels(target, dataset.items)


def _print_split_names(names: list[str]) -> None:
    print_status(f"Before: {names[0]}. After: {names[1]}.")


_FORMAT_PARAMETERS = (
    "separator",
    "encoding",
    "decimal",
    "skip_rows",
    "sheet",
    "header",
    "filter",
    "ignore_unknown",
    "date_order",
)


def _build_split_filters(data: DataOptions, split_by: str) -> tuple[str, list[str]]:
    """Return the column of `data.file` that `split_by` refers to, and the filters for the earlier and later rows."""
    if match := re.fullmatch(r"(.+?)\s*(==|!=|<=|>=|=|<|>)(.*)", split_by):
        column, symbol, value = match.groups()
        return column, [f"{column}{_NEGATED_OPERATORS[symbol]}{value}", split_by]
    reader_arguments = data.to_reader_arguments()
    format_arguments = {name: reader_arguments[name] for name in _FORMAT_PARAMETERS}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        filters = rm.read_transactions(
            data.file, "table", columns=split_by, id_column=False, merge_case=True, **format_arguments
        ).items
    if len(filters) != 2:
        cause = f"--split requires a column with two values, not {format_values(filters, 3)}."
        remedy = f"Specify the later rows instead, as in --split '{split_by}=VALUE' or --split '{split_by}>=VALUE'."
        raise rm.InputError(cause, remedy, option="split")
    conditions = list(map(str, filters))
    is_reversed = are_periods_reversed(*(condition.partition("=")[2] for condition in conditions))
    return split_by, conditions[::-1] if is_reversed else conditions


def _split_by_item(transactions: rm.Transactions, item_name: str) -> DatasetPair:
    """Split `transactions` into the rows without and with the item `item_name`, and remove that item from both."""
    split_item = next((item for item in transactions.items if str(item) == item_name), item_name)
    if split_item not in transactions.items:
        cause = f"--split: there is no column or item {item_name!r}."
        raise rm.InputError(cause, suggest_names(item_name, transactions.items), option="split")
    projection = transactions.only([item for item in transactions.items if item != split_item])
    has_item = transactions.cover([split_item])
    before, after = projection[~has_item], projection[has_item]
    names = [f"rows without {split_item}", "rows with it"]
    _print_split_names(names)
    return before, after, names


def read_dataset_pair(data: DataOptions, later: str | None, split_by: str | None) -> DatasetPair:
    """Read the two datasets of a comparison: the files of `data` and `later`, or one file divided by `split_by`."""
    if (later is None) == (split_by is None):
        raise rm.InputError("Specify either two files, or one file and --split.", option="split")
    if split_by is None:
        before = data.read_dataset()
        after = data.read_second_dataset(str(later), getattr(before, "bins", None))
        return before, after, [redact_url(data.file), redact_url(str(later))]
    if data.is_stream:
        raise rm.InputError("--split reads its data more than once.", "Specify a file, not a pipe.", option="split")
    try:
        column, filters = _build_split_filters(data, split_by)
    except rm.InputError as error:
        if error.option == "split":
            raise
        return _split_by_item(rm.as_transactions(data.read_dataset()), split_by)
    _print_split_names(filters)
    before_options, after_options = (
        replace(data, filter=[*(data.filter or []), condition], drop=[*(data.drop or []), column])
        for condition in filters
    )
    before = before_options.read_dataset()
    return before, after_options.read_second_dataset(data.file, getattr(before, "bins", None)), filters
