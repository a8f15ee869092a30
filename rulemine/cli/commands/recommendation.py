"""The subcommands `recommend` and `rows`, which match rules and itemsets against baskets."""

from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Annotated, ClassVar

from typer import Argument, Option
lazy import pandas as pd

import rulemine as rm
from rulemine._utils.display import get_plural_noun, pluralize
from rulemine.cli._app import subcommand
from rulemine.cli.options.inputs import (
    SAVED_FILE_CONTEXT,
    BinsByColumn,
    DataOptions,
    SequenceDataOptions,
    load_saved_file,
)
from rulemine.cli.options.outputs import SetOutputOptions, print_status
from rulemine.cli.options.shared import (
    Progress,
    RankingMeasure,
    SequenceKey,
    StringList,
    Threads,
    TimeColumn,
    get_common_options,
    get_specified_options,
    parse_labels,
    reject_options,
    split_values,
)
lazy from rulemine._utils.types import DataLike

_MAX_TERMINAL_ROWS = 30


@dataclass
class BasketDataOptions(DataOptions):
    file: Annotated[str, Argument(metavar="[FILE]", help="The baskets. Default: standard input.")] = "-"
    sequence: SequenceKey = None
    time: TimeColumn = None

    def read_baskets(self, bins: BinsByColumn) -> DataLike:
        reject_options(get_specified_options(self, "sequence", "time"), "with rules that are not sequential")
        return DataOptions(**get_common_options(self, DataOptions)).read_second_dataset(self.file, bins)

    def read_histories(self) -> DataLike:
        sequence_options = get_common_options(self, SequenceDataOptions)
        self._reject_other_options(tuple(sequence_options), "with sequential rules")
        return SequenceDataOptions(**sequence_options).read_dataset()


def _write_rows(table: pd.DataFrame | rm.Transactions, status: str, output: SetOutputOptions) -> None:
    """Write `table`, truncated to `_MAX_TERMINAL_ROWS` in a terminal, and print `status`."""
    is_truncated = output.is_terminal and len(table) > _MAX_TERMINAL_ROWS
    output.write_results(table[:_MAX_TERMINAL_ROWS] if is_truncated else table)
    print_status(f"{status}, the first {_MAX_TERMINAL_ROWS} shown." if is_truncated else f"{status}.")


@dataclass
class RecommendationOptions:
    HEADING: ClassVar[str] = "Options"
    items: Annotated[StringList, Option("--items", metavar="ITEMS", help="One basket or history, instead of FILE.")] = (
        None
    )
    k: Annotated[
        int | None, Option("-k", "--k", help="The number of recommendations per basket. Default: 10, or 5 from rules.")
    ] = None
    by: RankingMeasure = "confidence"
    fill: Annotated[bool, Option("--fill", help="Pad each list from rules with the most popular items.")] = False
    evaluate: Annotated[
        bool, Option("--evaluate", help="Hold out one item of each basket, and score the recommendations.")
    ] = False


def _apply_rules(
    rules: rm.Rules | rm.SequentialRules,
    options: RecommendationOptions,
    data: BasketDataOptions,
    output: SetOutputOptions,
) -> None:
    k = 5 if options.k is None else options.k
    baskets: DataLike
    if options.items:
        baskets = parse_labels(options.items, rules.items)
    else:
        baskets = data.read_baskets(rules.bins) if isinstance(rules, rm.Rules) else data.read_histories()
    if options.evaluate:
        output.write_results(rules.evaluate(baskets, k, by=options.by).reset_index())
        return
    recommendations = rules.recommend(baskets, k, by=options.by, fill=options.fill)
    _write_rows(recommendations, pluralize(len(recommendations), "recommendations"), output)
    if rules.bins and not len(recommendations):
        print_status("A column that is filled gets no offer. To predict it, leave it out with --drop.")


def _apply_recommender(
    model: rm.Recommender,
    options: RecommendationOptions,
    baskets: DataLike,
    exclude: StringList,
    output: SetOutputOptions,
) -> None:
    k = 10 if options.k is None else options.k
    if options.items:
        basket, excluded = (parse_labels(names, model.items) or [] for names in (options.items, exclude))
        recommendations = model.recommend(basket, k, excluded)
        table = pd.DataFrame(recommendations, columns=rm.Recommendation._fields, dtype=object).astype({"score": float})
        output.write_results(table.set_axis(pd.RangeIndex(1, len(table) + 1, name="rank")).reset_index())
    elif options.evaluate:
        output.write_results(model.evaluate(baskets, k).reset_index())
    else:
        table = model.recommend_batch(baskets, k)
        _write_rows(table, pluralize(len(table), "recommendations"), output)


def _fit_recommender(
    baskets: DataLike, options: RecommendationOptions, data: BasketDataOptions, output: SetOutputOptions
) -> None:
    """Fit a recommender to `baskets`. Apply it to FILE or --items if there is one, or else evaluate or write it."""
    has_file = data.file != "-"
    model_path = output.output if output.is_parquet and (options.evaluate or not (options.items or has_file)) else None
    table_output = replace(output, output=None) if model_path else output
    fit_model = cache(partial(rm.fit_recommender, baskets))
    if options.items or has_file:
        _apply_recommender(fit_model(), options, data.read_baskets({}) if has_file else None, None, table_output)
    elif options.evaluate:
        transactions = rm.as_transactions(baskets)
        split = len(transactions) * 4 // 5
        print_status(f"Fitting to the first {split:,} baskets, and testing on the last {len(transactions) - split:,}.")
        _apply_recommender(rm.fit_recommender(transactions[:split]), options, transactions[split:], None, table_output)
    elif not model_path:
        weights = fit_model().to_pandas().sort_values("weight", ascending=False)
        _write_rows(weights.reset_index(drop=True), pluralize(len(weights), "weights"), output)
    if model_path:
        fit_model().save(model_path)
        print_status(f"{fit_model()}, written to {model_path}.")


@subcommand("recommend")
def run_recommend(
    *,
    source: Annotated[
        str, Argument(metavar="SOURCE", help="Baskets to fit a recommender to; a saved recommender; or saved rules.")
    ],
    options: RecommendationOptions,
    output: SetOutputOptions,
    data: BasketDataOptions,
    threads: Threads = None,
    progress: Progress = None,
) -> None:
    """Fit a recommender, or recommend items for the baskets in FILE.

    Given only baskets as SOURCE, it fits a recommender. -o FILE.parquet saves it, and another output gets its weights.
    --evaluate tests it on the last fifth of the baskets; the saved model is still fitted to all. With a saved
    recommender and --items, --exclude names items not to recommend.

    From saved rules, each recommendation is listed with the rule that explains it. With rules from `rulemine
    sequences`, FILE contains histories, and the recommended items are those expected next.
    """
    output.check_options()
    if options.items and data.file != "-":
        raise rm.InputError("FILE and --items both specify baskets.", "Specify only one of them.", option="items")
    if options.evaluate:
        reject_options(get_specified_options(options, "items", "fill"), "with --evaluate")
    saved = load_saved_file(source) if rm.io.is_saved(source) else None
    if saved is not None and options.items:
        allowed_options = ["exclude"] if isinstance(saved, rm.Recommender) else []
        reject_options([name for name in get_specified_options(data) if name not in allowed_options], "with --items")
    elif isinstance(saved, rm.Transactions) and data.file == "-":
        reject_options(get_specified_options(data), SAVED_FILE_CONTEXT)
    if isinstance(saved, rm.Rules | rm.SequentialRules):
        _apply_rules(saved, options, data, output)
        return
    reject_options(get_specified_options(options, "by", "fill"), "with a recommender")
    if isinstance(saved, rm.Recommender):
        _apply_recommender(saved, options, None if options.items else data.read_baskets({}), data.exclude, output)
    elif saved is None or isinstance(saved, rm.Transactions):
        _fit_recommender(replace(data, file=source).read_baskets({}) if saved is None else saved, options, data, output)
    else:
        raise rm.InputError(
            f"{source} contains {get_plural_noun(saved)}, not baskets, a recommender or rules.",
            "Save rules with `rulemine rules` or `rulemine sequences --rules`.",
        )


@subcommand("rows")
def run_rows(
    *,
    holding: Annotated[StringList, Option(metavar="ITEMS", help="Keep rows that contain all of these items.")] = None,
    lacking: Annotated[
        StringList, Option(metavar="ITEMS", help="Keep rows that lack at least one of these items.")
    ] = None,
    output: SetOutputOptions,
    data: DataOptions,
) -> None:
    """List the rows that support an itemset or a rule.

    With --lacking, it lists a rule's counterexamples. -o FILE.parquet saves the rows.
    """
    output.check_options()
    transactions = rm.as_transactions(data.read_dataset())
    mask = transactions.cover(parse_labels(holding, transactions.items) or [])
    if split_values(lacking):
        mask &= ~transactions.cover(parse_labels(lacking, transactions.items))
    matching_rows = transactions[mask]
    _write_rows(matching_rows, f"{len(matching_rows):,} of {pluralize(len(transactions), 'rows')}", output)
