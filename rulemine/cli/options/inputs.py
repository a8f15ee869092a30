"""The option groups that read an input file: as transactions, as sequences, or as regression data to fit."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from typer import Argument, Option
lazy from distributed import Client

import rulemine as rm
from rulemine._utils.display import get_plural_noun, pluralize
from rulemine._utils.messages import make_missing_column_error, redact_url
from rulemine.cli._app import subcommand_resources
from rulemine.cli.options.outputs import defer_warnings, print_status
from rulemine.cli.options.shared import (
    ExcludedItems,
    Header,
    ItemColumn,
    ItemSeparator,
    MergeCase,
    MissingPolicy,
    OptionGroup,
    Progress,
    QuantityColumn,
    ResponseColumn,
    SampleSize,
    Seed,
    SequenceKey,
    StringList,
    Threads,
    TimeColumn,
    WeightColumn,
    get_common_options,
    get_specified_options,
    parse_labels,
    parse_numbers,
    reject_options,
    split_values,
)
lazy from rulemine._utils.types import DataLike, Label

SAVED_FILE_CONTEXT = "on a file that rulemine saved"
_SAVED_FILE_REMEDY = "Omit it, or start from the original data."
_SEPARATOR_ALIASES = {"tab": "\t", r"\t": "\t", "space": " "}
_REMEDY_BY_SAVED_TYPE = {"itemsets": "List them with `rulemine itemsets`.", "rules": "List them with `rulemine rules`."}
_EXECUTION_OPTIONS = ("threads", "progress")
_DERIVED_ITEM_OPTIONS = ("hierarchy", "hierarchy_level", "negate")

type SavedObject = rm.Transactions | rm.Sequences | rm.Results | rm.Recommender | rm.bma.Posterior
type BinsByColumn = Mapping[Any, Any]  # as in `Transactions.bins`


def load_saved_file(path: str) -> SavedObject:
    """Load the object that rulemine saved at `path`, and print a status line that describes it."""
    saved = rm.load(path)
    if isinstance(saved, rm.Transactions | rm.Sequences):
        print_status(f"Read {saved.describe()}, as they were saved.")
    elif isinstance(saved, rm.Results):
        size = pluralize(len(saved), get_plural_noun(saved))
        print_status(f"Read {size} over {pluralize(len(saved.items), 'items')}, as they were saved.")
    elif isinstance(saved, rm.Recommender):
        print_status(f"Read a recommender of {pluralize(len(saved.items), 'items')}, as it was saved.")
    else:
        print_status(f"Read a posterior over {pluralize(len(saved.items), 'regressors')}, as it was saved.")
    return saved


def _make_saved_type_error(path: str, saved: SavedObject, remedy: str = "") -> rm.InputError:
    return rm.InputError(f"{path} contains saved {get_plural_noun(saved)}, which this subcommand cannot use.", remedy)


def expand_posterior(dataset: DataLike) -> DataLike:
    """Return the models of `dataset` if it is a posterior, and otherwise `dataset` itself."""
    return dataset.models() if hasattr(dataset, "models") else dataset  # `isinstance` would import `rulemine.bma`


@dataclass
class FileOptions:
    HEADING: ClassVar[str] = "Reading"
    file: Annotated[
        str, Argument(metavar="FILE", help="CSV, FIMI, Parquet, Excel, ARFF or Stata; - is standard input.")
    ]
    separator: Annotated[str | None, Option(help="The field separator, such as ';' or tab. Default: detected.")] = None
    encoding: Annotated[str | None, Option(help="The text encoding, such as cp1252. Default: UTF-8 or UTF-16.")] = None
    decimal: Annotated[str | None, Option(help="The decimal mark, '.' or ','. Default: detected.")] = None
    date_order: Annotated[str | None, Option(help="The first field of dates: day or month. Default: detected.")] = None
    column_type: Annotated[
        StringList, Option(metavar="COLUMN=TYPE", help="The type of a column: number, date, category or list.")
    ] = None
    header: Header = None
    skip_rows: Annotated[int | None, Option(help="The number of lines to skip at the start of the file.")] = None
    sheet: Annotated[str | None, Option(help="The worksheet of an Excel file.")] = None
    id_column: Annotated[str | None, Option(help="The column of row keys, or none.")] = None
    columns: Annotated[StringList, Option("--columns", metavar="COLUMNS", help="The only columns to use.")] = None
    drop: Annotated[StringList, Option(metavar="COLUMNS", help="Columns to exclude.")] = None
    filter: Annotated[
        StringList,
        Option(metavar="CONDITION", help="Read only matching rows, such as 'Country=France' or 'Date>=2011-06'."),
    ] = None
    ignore_unknown: Annotated[
        bool, Option("--ignore-unknown", help="Allow --filter and --exclude to name values that are not in the data.")
    ] = False

    @property
    def is_saved(self) -> bool:
        return self.file.lower().endswith(".parquet") and rm.io.is_saved(self.file)

    def to_reader_arguments(self) -> dict[str, Any]:
        """Return the options as keyword arguments for the readers of `rulemine.io`."""
        excluded_options = ("file", "y", "column_type", "scheduler", *_DERIVED_ITEM_OPTIONS)
        arguments = {name: value for name, value in asdict(self).items() if name not in excluded_options}
        if arguments.get("bins") is None:
            arguments.pop("bins", None)
        arguments["separator"] = _SEPARATOR_ALIASES.get(self.separator or "", self.separator)
        arguments["id_column"] = False if self.id_column == "none" else self.id_column
        arguments["column_types"] = dict(entry.rpartition("=")[::2] for entry in self.column_type or [])
        if separator := arguments.get("item_separator"):
            arguments["item_separator"] = False if separator == "none" else _SEPARATOR_ALIASES.get(separator, separator)
        return arguments

    def _reject_other_options(self, allowed_options: tuple[str, ...], context: str, remedy: str = "Omit it.") -> None:
        reject_options([name for name in get_specified_options(self) if name not in allowed_options], context, remedy)


@dataclass
class DataOptions(FileOptions):
    layout: Annotated[str | None, Option(help="The layout: baskets, matrix, long or table. Default: detected.")] = None
    weights: WeightColumn = None
    basket: Annotated[
        StringList, Option(metavar="COLUMNS", help="In a long table, the columns that identify a basket.")
    ] = None
    item: ItemColumn = None
    item_label: Annotated[
        str | None, Option(help="The column of item names, if --item is a key such as a stock code.")
    ] = None
    attributes: Annotated[
        StringList,
        Option(metavar="COLUMNS", help="Columns that describe a basket and are not items, such as its customer."),
    ] = None
    item_separator: ItemSeparator = None
    quantity: QuantityColumn = None
    price: Annotated[str | None, Option(help="The column of unit prices.")] = None
    exclude: ExcludedItems = None
    merge_case: MergeCase = False
    quantities: Annotated[str | None, Option(help="presence: any positive value in a matrix counts as 1.")] = None
    missing: MissingPolicy = None
    sample_size: SampleSize = None
    weight_type: Annotated[
        str | None, Option(help="frequency: a weight counts identical rows. sampling: survey weights.")
    ] = None
    bins: Annotated[int | None, Option(help="In a table, the number of bins per numeric column. Default: 3.")] = None
    hierarchy: Annotated[
        str | None, Option(metavar="FILE", help="A file in which each row lists an item and then its groups.")
    ] = None
    hierarchy_level: Annotated[str, Option(help="both: items and groups; or 1, 2, …: only that level.")] = "both"
    negate: Annotated[
        StringList, Option(metavar="ITEMS", help="Add !item to the rows without item, for these items or 'all'.")
    ] = None
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster. FILE may be a glob pattern.")
    ] = None
    y: ResponseColumn = None

    @property
    def is_single_file(self) -> bool:
        """Whether `file` is read into memory rather than scanned. A URL's query string is not a glob pattern."""
        path = self.file.partition("?")[0] if re.match(r"https?://|.*://.*\?.*=", self.file) else self.file
        is_pattern = re.search(r"[*?[]", path) and not os.path.exists(path)
        return not (self.scheduler or os.path.isdir(path) or is_pattern)

    @property
    def is_stream(self) -> bool:
        """Whether `file` is a stream, such as standard input or a pipe, which can be read only once."""
        return self.file == "-" or (
            os.path.exists(self.file) and not (os.path.isfile(self.file) or os.path.isdir(self.file))
        )

    @property
    def has_items_and_groups(self) -> bool:
        """Whether the groups of --hierarchy are added to the items, rather than replacing them."""
        return bool(self.hierarchy) and self.hierarchy_level == "both"

    def add_attributes(self, names: list[str]) -> Self:
        """Return the options with the columns `names` as additional attributes, unless the input has no columns."""
        if not names or self.y or self.is_saved:
            return self
        return replace(self, attributes=list(dict.fromkeys([*(self.attributes or []), *names])))

    def read_dataset(self, *saved_types: type, allowed_options: tuple[str, ...] = ()) -> DataLike:
        """Return the input as transactions, a scan or a posterior, or as a saved object of one of `saved_types`.

        Options that have no effect on this input are rejected, except `allowed_options`, which the caller uses.
        """
        if not self.hierarchy:
            reject_options(get_specified_options(self, "hierarchy_level"), "without --hierarchy")
        if self.y is not None:
            return self.fit_posterior(ModelOptions(), allowed_options=allowed_options)
        if not self.is_single_file:
            return self._scan_files()
        if self.is_saved:
            return self._load_dataset(saved_types, allowed_options)
        if self.layout != "table" and "bins" not in allowed_options:
            reject_options(get_specified_options(self, "bins"), "without --layout table")
        with defer_warnings():
            transactions = rm.read_transactions(self.file, **self.to_reader_arguments())
            print_status(f"Read {transactions.describe()}.")
        return self._derive_items(transactions)

    def read_second_dataset(self, path: str, bins: BinsByColumn | None) -> DataLike:
        """Read `path` with the same options, and discretize it with the first dataset's `bins`."""
        overrides: dict[str, Any] = {"file": path, "bins": bins or self.bins}
        if path != self.file and (self.exclude or self.filter):  # the first file has shown that the names are valid
            overrides["ignore_unknown"] = True
        if bins and not (self.layout or self.basket):
            overrides["layout"] = "table"
        allowed_options = ("bins",) if path == self.file else ("bins", "ignore_unknown", *get_specified_options(self))
        return replace(self, **overrides).read_dataset(allowed_options=allowed_options)

    def read_models(self, chain: str | None) -> DataLike:
        """Return the input as the models that another program sampled. `chain` names the column of chain ids."""
        if self.is_saved:
            reject_options(["models"], SAVED_FILE_CONTEXT)
        file = FileOptions(**get_common_options(self, FileOptions))
        self._reject_other_options((*asdict(file), "weights", "sample_size"), "on sampled models")
        options = {name: value for name, value in file.to_reader_arguments().items() if value is not None}
        with defer_warnings():
            models = rm.bma.read_models(self.file, chain, self.weights, sample_size=self.sample_size, **options)
            print_status(f"Read {models.describe()}.")
        return models

    def read_item_groups(self, items: list[Label]) -> dict[Label, list[str]]:
        """Return a mapping from each of `items` in the --hierarchy file to its groups."""
        if not self.hierarchy:
            return {}
        groups_by_name = rm.io.read_hierarchy(self.hierarchy, encoding=self.encoding)
        return {item: groups_by_name[str(item)] for item in items if str(item) in groups_by_name}

    def fit_posterior(
        self, model: ModelOptions, cluster_by: str | None = None, allowed_options: tuple[str, ...] = ()
    ) -> rm.bma.Posterior:
        """Fit `model` to the input. Options that have no effect are rejected, except `allowed_options`."""
        if self.is_saved:
            reject_options(["y" if self.y else "formula"], SAVED_FILE_CONTEXT, _SAVED_FILE_REMEDY)
        file = FileOptions(**get_common_options(self, FileOptions))
        observations = get_common_options(self, _ObservationOptions)
        observations.update(y=self.y or "y", cluster_by=cluster_by)
        self._reject_other_options((*asdict(file), *observations, "sample_size", *allowed_options), "with --y")
        return self._apply_sample_size(RegressionOptions(**observations, **asdict(model)).fit_posterior(file))

    def _load_dataset(self, saved_types: tuple[type, ...], allowed_options: tuple[str, ...]) -> SavedObject:
        saved = load_saved_file(self.file)
        hierarchy_options = ("hierarchy", "encoding") if self.hierarchy else ()
        if isinstance(saved, rm.Transactions):
            allowed_options += ("weight_type", *_DERIVED_ITEM_OPTIONS, *hierarchy_options)
            self._reject_other_options(allowed_options, SAVED_FILE_CONTEXT, _SAVED_FILE_REMEDY)
            return self._derive_items(saved if self.weight_type is None else saved.with_weight_type(self.weight_type))
        if isinstance(saved, saved_types):
            # --hierarchy is allowed because it filters out the results that contain both an item and its group.
            self._reject_other_options((*hierarchy_options, *allowed_options), SAVED_FILE_CONTEXT, _SAVED_FILE_REMEDY)
            return saved
        if not isinstance(saved, rm.bma.Posterior):
            raise _make_saved_type_error(self.file, saved, _REMEDY_BY_SAVED_TYPE.get(get_plural_noun(saved), ""))
        self._reject_other_options(("sample_size", *allowed_options), SAVED_FILE_CONTEXT, _SAVED_FILE_REMEDY)
        return self._apply_sample_size(saved)

    def _apply_sample_size(self, posterior: rm.bma.Posterior) -> rm.bma.Posterior:
        return posterior if self.sample_size is None else posterior.with_sample_size(self.sample_size)

    def _scan_files(self) -> DataLike:
        remedy = "This option requires the rows in memory, so specify a single file."
        reject_options(get_specified_options(self, *_DERIVED_ITEM_OPTIONS), "on a scan", remedy)
        scan = rm.scan_transactions(self.file, **self.to_reader_arguments())
        if self.scheduler:
            try:
                subcommand_resources.enter_context(Client(self.scheduler, timeout=10))
            except (OSError, ValueError) as error:
                cause = f"Cannot connect to a Dask scheduler at {self.scheduler}: {error}"
                raise rm.InputError(cause, option="scheduler") from error
        with defer_warnings():
            print_status(f"Read {scan.describe()}.")
        return scan

    def _derive_items(self, transactions: rm.Transactions) -> rm.Transactions:
        """Apply --hierarchy, --hierarchy-level and --negate to `transactions`."""
        if self.has_items_and_groups:
            transactions = transactions.with_groups(self.read_item_groups(transactions.items))
        elif self.hierarchy:
            if not self.hierarchy_level.isdecimal() or int(self.hierarchy_level) < 1:
                cause = f"--hierarchy-level cannot be {self.hierarchy_level!r}."
                raise rm.InputError(cause, "Expected 'both' or a positive integer.", option="hierarchy_level")
            level = int(self.hierarchy_level)
            item_groups = self.read_item_groups(transactions.items)
            transactions = transactions.aggregate({item: groups[:level][-1:] for item, groups in item_groups.items()})
        if self.negate:
            negated_items = None if self.negate == ["all"] else parse_labels(self.negate, transactions.items)
            transactions = transactions.with_negations(negated_items)
        return transactions


@dataclass
class SequenceDataOptions(FileOptions):
    layout: Annotated[str | None, Option(help="The layout: long (a row per event) or lists (a row per sequence).")] = (
        None
    )
    sequence: SequenceKey = None
    time: TimeColumn = None
    item: ItemColumn = None
    item_separator: ItemSeparator = None
    weights: WeightColumn = None
    quantity: QuantityColumn = None
    exclude: ExcludedItems = None
    merge_case: MergeCase = False
    sample_size: SampleSize = None

    def read_dataset(self, *saved_types: type, allowed_options: tuple[str, ...] = ()) -> SavedObject:
        """Return the input as sequences, or as a saved object of one of `saved_types`.

        For a saved file, every option except `allowed_options` is rejected.
        """
        if not self.is_saved:
            with defer_warnings():
                sequences = rm.read_sequences(self.file, **self.to_reader_arguments())
                print_status(f"Read {sequences.describe()}.")
            return sequences
        saved = load_saved_file(self.file)
        if not isinstance(saved, (rm.Sequences, *saved_types)):
            raise _make_saved_type_error(self.file, saved)
        self._reject_other_options(allowed_options, SAVED_FILE_CONTEXT)
        return saved

    def read_second_dataset(self, path: str, bins: BinsByColumn | None) -> SavedObject:
        """Read `path` with the same options. `bins` is ignored, since sequences are not discretized."""
        return replace(self, file=path).read_dataset(allowed_options=tuple(get_specified_options(self)))


def parse_g_prior(value: str) -> str | float:
    """Return the `value` of --g as a number if it is numeric, and otherwise as the name of a prior."""
    return float(value) if value.replace(".", "", 1).isdecimal() else value


def _resolve_columns(option: str, values: StringList, column_names: list[Label]) -> list[Label]:
    """Return the `column_names` that `values` refer to, by exact match or else by unique case-insensitive match."""
    columns = []
    for name in parse_labels(values, column_names) or []:
        matches = [column for column in column_names if str(column).casefold() == str(name).casefold()]
        if name not in column_names and len(matches) != 1:
            raise make_missing_column_error(option, name, column_names)
        columns.append(name if name in column_names else matches[0])
    return columns


def _list_command_arguments(group: OptionGroup) -> list[str]:
    """Return the command-line arguments that specify the options in `group`, except those that affect no result."""
    arguments = []
    for name in get_specified_options(group):
        if name in _EXECUTION_OPTIONS:
            continue
        flag, value = name.replace("_", "-"), getattr(group, name)
        if isinstance(value, bool):
            arguments.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            for entry in value if isinstance(value, list) else [value]:
                arguments += [f"--{flag}", str(entry)]
    return arguments


@dataclass
class _ObservationOptions:
    """The options of a regression that `DataOptions` and `DesignOptions` also declare."""

    y: ResponseColumn = "y"
    cluster_by: Annotated[
        str | None, Option(metavar="COLUMN", help="Cluster the errors by this column. Default: the first of --absorb.")
    ] = None
    weights: Annotated[str | None, Option(help="The column of weights; precisions in a linear model.")] = None
    weight_type: Annotated[str | None, Option(help="The meaning of --weights: frequency or sampling.")] = None
    missing: MissingPolicy = None


@dataclass
class ModelOptions:
    """The options of a regression that no other option group declares."""

    HEADING: ClassVar[str] = "Regression"
    formula: Annotated[
        str | None, Option(help="The model formula, such as 'log(y) ~ a + b * c + C(year)'. Default: all columns.")
    ] = None
    family: Annotated[str, Option(help="The model family: gaussian, binomial (logit) or poisson.")] = "gaussian"
    g: Annotated[
        str | None,
        Option(
            help="The g-prior: hyper, hyper-uip, hyper-bric, uip, bric, ric, hq, ebl, zellner-siow, bic or a number. "
            "Default: hyper with clustered or robust errors, else hyper-uip, or bic for logit and Poisson."
        ),
    ] = None
    hyper_a: Annotated[float | None, Option(help="The parameter a of the hyper-g prior.")] = None
    model_prior: Annotated[
        str | None, Option(help="The model prior: uniform, binomial or beta-binomial (default).")
    ] = None
    prior_size: Annotated[
        str | None, Option(metavar="N", help="The prior expected number of terms. Default: half of all terms.")
    ] = None
    prior_inclusion: Annotated[
        StringList,
        Option(
            metavar="PROBABILITIES",
            help="One prior inclusion probability, or one per regressor. NAME=1 forces a regressor.",
        ),
    ] = None
    max_size: Annotated[int | None, Option(help="The maximum number of terms in a model.")] = None
    always: Annotated[StringList, Option(metavar="COLUMNS", help="Regressors in every model, with a flat prior.")] = (
        None
    )
    absorb: Annotated[
        StringList, Option(metavar="COLUMNS", help="Fixed effects in every model, such as country,year.")
    ] = None
    covariance: Annotated[
        str, Option(help="The errors: classical, robust (heteroskedastic), or auto, which clusters them if it can.")
    ] = "auto"
    allow_lagged_outcome: Annotated[
        bool, Option("--allow-lagged-outcome", help="Accept a lagged outcome with --absorb, despite the Nickell bias.")
    ] = False
    offset: Annotated[
        str | None, Option(metavar="COLUMN", help="A term with the coefficient 1, such as a log exposure.")
    ] = None
    group: Annotated[
        StringList, Option(metavar="NAME=COLUMNS", help="Columns that enter a model together, such as faith=a,b.")
    ] = None
    heredity: Annotated[str, Option(help="Whether an interaction requires its main effects: strong, weak or none.")] = (
        "strong"
    )
    dilution: Annotated[
        float, Option(help="The exponent that lowers the prior probability of collinear models. 1 is typical.")
    ] = 0
    method: Annotated[str, Option(help="mcmc, enumerate, or auto, which enumerates if there are few terms.")] = "auto"
    burn: Annotated[int, Option(help="The number of burn-in steps to discard, over all chains.")] = 400_000
    draws: Annotated[int, Option(help="The number of steps to retain, over all chains.")] = 3_000_000
    chains: Annotated[
        int | None,
        Option(
            help="The number of Markov chains. Default: 4, or 16 for a long linear run.", rich_help_panel="Execution"
        ),
    ] = None
    seed: Seed = 0
    threads: Threads = None
    progress: Progress = None

    def reject(self, context: str) -> None:
        """Raise `InputError` if an option is specified, other than `threads` and `progress`, which always apply."""
        reject_options([name for name in get_specified_options(self) if name not in _EXECUTION_OPTIONS], context)


@dataclass
class RegressionOptions(ModelOptions, _ObservationOptions):
    @property
    def prior_sizes(self) -> list[float] | list[None]:
        """The values of --prior-size, or `[None]` for the default."""
        sizes = None if self.prior_size is None else parse_numbers("prior_size", [self.prior_size])
        return sizes or [None]

    def fit_posterior(self, file: FileOptions) -> rm.bma.Posterior:
        prior_sizes = self.prior_sizes
        if len(prior_sizes) > 1:
            cause = f"--prior-size accepts one number in this subcommand, not {len(prior_sizes)}."
            raise rm.InputError(cause, "To compare several, use `rulemine sensitivity`.")
        arguments = self.build_fit_arguments(file)
        arguments["prior_size"] = prior_sizes[0]
        name = "-" if file.file == "-" else Path(redact_url(file.file)).name
        read_arguments = _list_command_arguments(file)
        source = "standard input" if name == "-" else name
        if read_arguments:
            source += f", read with {shlex.join(read_arguments)}"
        command = shlex.join(["rulemine", "bma", name, *read_arguments, *_list_command_arguments(self)])
        posterior = rm.bma.fit(**arguments).with_source(source, command=command)
        print_status(posterior.describe(), *posterior.notes)
        return posterior

    def _parse_groups(self) -> dict[str, str]:
        """Return a mapping from the name of each --group to its comma-separated columns."""
        groups = {}
        for value in self.group or []:
            name, _, columns = value.partition("=")
            if not (name and columns):
                remedy = "Expected a name and its columns, such as faith=Hindu,Muslim."
                raise rm.InputError(f"--group cannot be {value!r}.", remedy, option="group")
            groups[name.strip()] = columns
        return groups

    def _parse_prior_inclusion(self) -> dict[str, float] | list[float] | float | None:
        """Return the value of --prior-inclusion: one probability, a list of them, or a mapping from NAME=VALUE."""
        entries = [entry.rpartition("=") for entry in split_values(self.prior_inclusion) or []]
        if not (probabilities := parse_numbers("prior_inclusion", [value for _, _, value in entries])):
            return None
        if not any(names := [name.strip() for name, _, _ in entries]):
            return probabilities[0] if len(probabilities) == 1 else probabilities
        if not all(names) or len(names) != len(probabilities):
            raise rm.InputError("--prior-inclusion needs NAME=VALUE in every entry or none.", option="prior_inclusion")
        return dict(zip(names, probabilities, strict=True))

    def build_fit_arguments(self, file: FileOptions) -> dict[str, Any]:
        """Read `file`, and return its data and these options as keyword arguments for `bma.fit`."""
        reader_arguments = file.to_reader_arguments()
        row_options = {"weights": self.weights, "offset": self.offset, "cluster_by": self.cluster_by}
        row_columns = {option: name for option, name in row_options.items() if name}
        if file.columns:
            reject_options(get_specified_options(file, "columns") if self.formula else [], "with --formula")
            required_columns = [self.y or "y", *(self.always or []), *(self.absorb or []), *row_columns.values()]
            reader_arguments["columns"] = [*file.columns, *required_columns]
        frame = rm.io.read_frame(file.file, **reader_arguments)
        print_status(f"Read {frame.attrs['read']}.")
        column_names = frame.columns.tolist()

        def resolve_terms(option: str, values: StringList) -> list[Label] | None:
            if self.formula or (self.group and option == "always"):  # the terms need not be columns
                return parse_labels(values, column_names)
            return _resolve_columns(option, values, column_names)

        return {name: value for name, value in asdict(self).items() if name != "group"} | {
            "data": frame,
            "y": self.y if "~" in (self.formula or "") else _resolve_columns("y", [self.y or "y"], column_names)[0],
            "g": self.g and parse_g_prior(self.g),
            "always": resolve_terms("always", self.always),
            "absorb": _resolve_columns("absorb", self.absorb, column_names),
            **{option: _resolve_columns(option, [name], column_names)[0] for option, name in row_columns.items()},
            "groups": {name: resolve_terms("group", [columns]) for name, columns in self._parse_groups().items()},
            "prior_inclusion": self._parse_prior_inclusion(),
        }
