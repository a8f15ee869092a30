"""`scan_transactions` and its result `Scan`, which runs the first pass and creates the Dask backend."""

import weakref
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import dask
import numpy as np
from dask.bag import Bag
from dask.delayed import Delayed
lazy import pandas as pd

from rulemine._core.database import select_item_keys
from rulemine._core.description import format_one_line_summary
from rulemine._core.labels import Labels, argsort_labels
from rulemine._core.weights import FixedPointScale, build_scale, choose_fixed_point_unit
from rulemine._engine.backend import BackendProvider
from rulemine._engine.marginals import ItemMarginals
from rulemine._ingest.builder import check_labels
from rulemine._ingest.options import ReadOptions
from rulemine._ingest.partitioning import ScanFile, list_files
from rulemine._utils import checks
from rulemine._utils.messages import format_option
from rulemine._utils.parallel import use_execution_context
from rulemine._utils.types import DataLike, Label
from rulemine.distributed import _discovery  # noqa: F401 (it registers the search of `discover`)
from rulemine.distributed._backend import DaskBackend
from rulemine.distributed._item_statistics import ItemStatistics, compute_item_statistics, merge_item_statistics
from rulemine.distributed._partitions import Partitions, check_scan_layout
from rulemine.distributed._regrouping import (
    PartitionFactory,
    compute_extent,
    gather_long_attributes,
    merge_extents,
    regroup_baskets,
    to_database,
)
from rulemine.distributed._tasks import broadcast_value, compute_graph, make_task, reduce_tree
from rulemine.errors import InputError, NoRowsError, UnsettledError
from rulemine.transactions._summary import Summary, build_summary


class _FirstPass(NamedTuple):
    """The cached result of a scan's first pass, and the files that it read."""

    backend: DaskBackend
    statistics: ItemStatistics
    partitions: Partitions
    get_databases: PartitionFactory
    files: list[ScanFile] | None


def _build_statistics_task(databases: list[Delayed], scale: FixedPointScale | None = None) -> Delayed:
    shared_scale = broadcast_value(scale)
    tasks = [make_task(compute_item_statistics, database, shared_scale, len(databases)) for database in databases]
    return reduce_tree(tasks, merge_item_statistics)


def _read_complete_baskets(partitions: Partitions, temporary_directory: str) -> tuple[PartitionFactory, ItemStatistics]:
    """Return a factory of the databases of `partitions`, regrouped to share no basket, and their item statistics.

    A shuffle on disk writes to `temporary_directory`.
    """
    if partitions.description.layout != "long":
        databases = partitions.read_databases()
        return lambda: databases, compute_graph(_build_statistics_task(databases), "Counting items")
    line_items = partitions.read_line_items()
    databases = [make_task(to_database, lines) for lines in line_items]
    extent_task = reduce_tree([make_task(compute_extent, lines) for lines in line_items], merge_extents)
    statistics, extent = compute_graph(
        make_task(tuple, [_build_statistics_task(databases), extent_task]), "Counting items"
    )
    get_databases = regroup_baskets(
        line_items, extent, partitions.description, partitions.empty_attributes, temporary_directory
    )
    if get_databases is None:
        return lambda: databases, statistics
    return get_databases, compute_graph(_build_statistics_task(get_databases()), "Counting items")


def _run_first_pass(partitions: Partitions, options: ReadOptions, files: list[ScanFile] | None) -> _FirstPass:
    """Count the items in `partitions`, which were created from `files`, and build a `DaskBackend` for them."""
    partitions.check_filters()
    partitions = partitions.resolve_renames().resolve_attribute_types()
    directory = TemporaryDirectory(prefix="rulemine-", dir=dask.config.get("temporary_directory", None))
    try:
        get_databases, statistics = _read_complete_baskets(partitions, directory.name)
        unit = choose_fixed_point_unit(statistics.total_weight, statistics.decimals)
        if unit != (1, 0):
            task = _build_statistics_task(get_databases(), FixedPointScale(0, None, *unit))
            statistics = compute_graph(task, "Counting items")
    except BaseException:
        directory.cleanup()
        raise
    names = list(statistics.support_counts)
    if partitions.description.layout != "matrix":
        names = [names[index] for index in argsort_labels(names)]
    labels = Labels(names)
    statistics = replace(statistics, item_keys=select_item_keys(partitions.item_keys, labels))
    scale = build_scale(statistics.weight_moments, unit, options.sample_size).with_weight_type(options.weight_type)
    item_counts = np.array([statistics.support_counts[label] for label in labels.values], np.int64)
    has_prices = partitions.description.price is not None
    has_values = has_prices or partitions.description.quantity is not None
    marginals = ItemMarginals(labels, scale, item_counts, has_values=has_values, shows_utility=has_prices)
    backend = DaskBackend(get_databases, marginals, statistics)
    weakref.finalize(backend, directory.cleanup)
    return _FirstPass(backend, statistics, partitions, get_databases, files)


class Scan(BackendProvider):
    """A lazy data set in files or in a Dask collection, as `scan_transactions` returns it.

    Examples
    --------
    >>> _ = Path("part.csv").write_text("tea,jam\\ntea\\n")
    >>> scan_transactions("part*.csv").items
    ['jam', 'tea']
    """

    def __init__(self, data: DataLike, options: ReadOptions, storage_options: dict[str, Any]) -> None:
        self._data = data
        self._options = options
        self._storage_options = storage_options
        self._first_pass: _FirstPass | None = None

    @property
    def items(self) -> list[Label]:
        """The labels of all items. Listing them requires a pass over the data."""
        return list(self._create_backend().marginals.labels.values)

    @property
    def attributes(self) -> pd.DataFrame:
        """The basket attributes, as in `Transactions.attributes`. Each access runs a pass and loads them all."""
        first_pass = self._ensure_first_pass()
        if first_pass.partitions.description.layout == "long":
            return gather_long_attributes(first_pass.partitions, first_pass.get_databases())
        return first_pass.partitions.gather_row_attributes()

    @use_execution_context
    def describe(self, *, threads: int | None = None, progress: bool | None = None) -> str:
        """Return one line with the numbers of rows and items, and the layout.

        This runs the first pass over the data, whose result later mining calls reuse.

        Parameters
        ----------
        threads : int, optional
            The number of threads for that pass, if no cluster is active. By default, all cores are used.
        progress : bool, optional
            Whether to show a progress bar. By default, one is shown for long runs in a terminal or notebook.

        Returns
        -------
        str
            The line that the command prints first.

        Examples
        --------
        >>> _ = Path("part.csv").write_text("tea,jam\\ntea\\n")
        >>> scan_transactions("part*.csv").describe()
        '2 baskets and 2 items (layout baskets)'
        """
        _, statistics, partitions, *_ = self._ensure_first_pass()
        n_items = len(statistics.support_counts)
        return format_one_line_summary(
            statistics.sizes.total(), n_items, partitions.description, statistics.attribute_names
        )

    def summary(self) -> Summary:
        """Return the basket sizes, the most frequent items and the layout. Like `describe`, this runs the first pass.

        Returns
        -------
        Summary
            The same summary that `Transactions.summary` returns.

        Examples
        --------
        >>> _ = Path("part.csv").write_text("tea,jam\\ntea\\n")
        >>> scan_transactions("part*.csv").summary().sizes.to_dict()
        {1: 1, 2: 1}
        """
        backend, statistics, partitions, *_ = self._ensure_first_pass()
        marginals = backend.marginals
        sizes = np.array([statistics.sizes[size] for size in range(len(statistics.sizes))], np.int64)
        return build_summary(marginals.labels, marginals.item_counts, marginals.scale, sizes, partitions.description)

    def _create_backend(self) -> DaskBackend:
        return self._ensure_first_pass().backend

    def _ensure_first_pass(self) -> _FirstPass:
        """Return the result of the first pass, which runs on the first call and again after the files change."""
        options = self._options
        files = None if hasattr(self._data, "__dask_graph__") else list_files(self._data, self._storage_options)
        if self._first_pass is not None and self._first_pass.files == files:
            return self._first_pass
        if files is None:
            partitions = Partitions.from_collection(self._data, options)
        else:
            partitions = Partitions.from_files(files, options)
        try:
            first_pass = _run_first_pass(partitions, options, files)
        except UnsettledError:
            first_pass = _run_first_pass(partitions.unify_schemas(), options, files)
        backend, statistics, partitions, *_ = first_pass
        if options.filter is not None and not statistics.sizes.total():
            raise NoRowsError(f"No row is left after the filter {options.filter!r}.", option="filter")
        has_pairs = len(statistics.sizes) > 2
        check_labels(
            backend.marginals.labels, statistics.item_keys, partitions.description, options, has_pairs=has_pairs
        )
        self._first_pass = first_pass
        return first_pass

    def __repr__(self) -> str:
        return f"<Scan of {self._data!r}>"


def scan_transactions(
    data: DataLike,
    layout: str | None = None,
    weights: str | int | Bag | None = None,
    *,
    storage_options: dict[str, Any] | None = None,
    **options: Any,
) -> Scan:
    """Open data lazily, so that the miners, `discover`, `rule_grid` and jointness run on Dask without loading it.

    Parameters
    ----------
    data : str, list or Dask collection
        Parquet or CSV files, as a glob, a directory, an fsspec URL or a list of these; or a Dask DataFrame or Bag.
    layout : str, optional
        Any layout of `read_transactions` except "table".
    weights : str or Bag, optional
        The name of the weight column. If `data` is a Bag, a Bag of weights with the same partitions.
    storage_options : dict, optional
        Options for the fsspec file system, such as credentials.
    **options : dict
        The other options of `read_transactions`, such as `basket`, `item`, `attributes`, `weight_type` and `filter`.

    Returns
    -------
    Scan
        The lazy data set. It is first read when it is mined, and read again if its files have changed.

    Examples
    --------
    >>> _ = Path("part.csv").write_text("tea,jam\\ntea\\n")
    >>> len(rm.mine_itemsets(scan_transactions("part*.csv"), min_count=1))
    3
    """
    read_options = ReadOptions(layout, weights, **options)
    check_scan_layout(layout)
    if not (weights is None or isinstance(weights, str | int) or hasattr(weights, "to_delayed")):
        raise InputError(
            f"For a scan, {format_option('weights')} must be a column name or a Dask collection with the same "
            f"partitions, not {type(weights).__name__}.",
            option="weights",
        )
    if read_options.sample_size is not None:
        checks.check_positive("sample_size", read_options.sample_size)
    return Scan(data, read_options, storage_options or {})
