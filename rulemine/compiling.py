"""Compiles every kernel ahead of time by running each feature on a small data set."""

import io
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

import rulemine as rm
from rulemine._engine.overlap import select_distinct_in_window
from rulemine._jit.cache import get_cache_directory
from rulemine._jit.interpreter import force_compilation, force_compilation_after
from rulemine._utils.parallel import open_progress_bar, use_execution_context
from rulemine._utils.progress import suppress_compile_notice
from rulemine.errors import InputError

_WIDE_ID_ITEM_COUNT = 2**15  # the minimum item count at which item ids are 32-bit
_STRING_KERNEL_ROW_COUNT = 2**17  # above the column length at which `factorize` uses its string kernel


def _generate_order_lines(n_rare: int) -> pd.DataFrame:
    """Return the lines of 300 random orders of 8 partly correlated items, and of `n_rare` orders of a unique item."""
    matrix = np.random.default_rng(0).random((300, 8)) < 0.5
    matrix[:, 0] = matrix[:, 1] & matrix[:, 2]
    orders, items = np.nonzero(matrix)
    rare = np.arange(n_rare)
    lines = pd.DataFrame({"order": np.append(orders, 300 + rare), "item": np.append(items, 8 + rare)})
    return lines.assign(customer=lines["order"] // 4, price=1.5)


def _generate_transactions(lines: pd.DataFrame) -> Iterator[rm.Transactions]:
    """Yield `lines` as transactions in both row layouts: sparse and packed."""
    orders = rm.Transactions.from_long(lines, "order", "item", price="price")
    yield orders
    yield rm.Transactions.from_matrix(sparse.csr_array(orders[:280].to_matrix()).toarray(), weights=np.arange(280) % 3)


def _warm_up_result_kernels(results: Any, directory: Path) -> None:
    results.sort(results.to_pandas().columns[0]).to_arrow(join=", ")
    results.to_pandas(sets=frozenset)
    rm.export(results[:5] | results[3:9], directory / "results.csv")
    results.save(directory / "results.parquet")
    rm.load(directory / "results.parquet").to_pandas()


def _warm_up_basket_kernels(lines: pd.DataFrame, directory: Path) -> None:
    for data in _generate_transactions(lines):
        for kind in ("frequent", "generators", "maximal", "closed"):
            itemsets = rm.mine_itemsets(data, min_count=20, kind=kind)
        _warm_up_result_kernels(itemsets, directory)
        rules = itemsets.rules()
        _warm_up_result_kernels(rules, directory)
        rules.non_redundant().significant().sound().distinct().rescore(data)
        rules.to_pandas("hyper_lift")
        rules.evaluate(data[:100])
        rules.match_rows(data)
        rm.fit_recommender(data).evaluate(data[:100])
        rules.rows(0).to_pandas()
        rm.discover(data, direction="both", stratify_by="size", cluster_by=np.arange(len(data)) // 2)
        rm.discover(data, target=0)
        rm.compare(data[:150], data[150:280])
        rm.rule_grid(data)
        rm.jointness_pairs(data[:280].only(range(8)))
        rm.mine_itemsets(data[:6], min_count=1, kind="closed")


def _warm_up_sequence_kernels(lines: pd.DataFrame, directory: Path) -> None:
    customers = rm.Sequences.from_long(lines, "customer", "order", "item")
    rm.mine_sequences([[1, 2, 3], [1, 3]], min_count=1, kind="closed").to_pandas()
    patterns = rm.mine_sequences(customers, min_count=20, max_len=3, max_gap=2, max_span=3, kind="closed")
    rules = patterns.rules()
    for results in (patterns, rules):
        _warm_up_result_kernels(results.rescore(customers), directory)
    rules.evaluate(customers[:20])
    rm.mine_high_utility(next(_generate_transactions(lines)), top_k=5).to_pandas()


def _warm_up_remaining_kernels(directory: Path) -> None:
    rm.Transactions.from_baskets([["a", "b"], ["a"]] * 10_000)
    strings = pa.array(np.arange(_STRING_KERNEL_ROW_COUNT).astype(str))
    rm.Transactions.from_long(pa.table({"order": strings, "item": strings.dictionary_encode()}), "order", "item")
    (directory / "table.csv").write_text("kind,size\n" + "a,1\nb,2\n" * 200)
    rm.read_transactions(directory / "table.csv", layout="table").summary()
    rng = np.random.default_rng(0)
    rm.jointness(np.eye(300)[rng.integers(300, size=3000)])
    table = pd.DataFrame(rng.normal(size=(10_000, 5)), columns=list("abcdy"))
    rm.discover(table, target="y>0")
    for max_len in (2, 3):  # only the longer search uses data cubes
        rm.find_subgroups(table, table["a"] + table["b"], max_len=max_len)
    rm.mine_rules((rng.random((40_000, 4)) < 0.5).repeat(5, axis=1), 0.1, max_len=3).significant(stratify_by="size")
    rm.jointness(rng.random((3000, 6)) < 0.5)
    rm.mine_itemsets(rng.random((8, 3000)) < 0.5, min_count=2, kind="closed")
    select_distinct_in_window(np.array([2, 2]), np.array([[0, 1]]), 0.5, 2)  # only scans call it, and they need Dask
    rm.cluster(rng.random((200, 6)) < 0.5).summary()


def _warm_up_bma_kernels(family: str) -> None:
    growth = rm.datasets.fls().iloc[:, :13]
    enumerated: dict[str, Any] = {}
    sampled: dict[str, Any] = {"method": "mcmc", "burn": 500, "draws": 2000}
    if family == "gaussian":
        rm.bma.fit(growth, "y", g="uip").shrinkage()
        rm.bma.fit(growth, "y", covariance="robust").summary()
        enumerated = {"always": growth.columns[1], "g": "uip"}
    else:
        growth["y"] = (growth["y"] > growth["y"].median()).astype(int)
    for options in (enumerated, sampled):
        posterior = rm.bma.fit(growth, "y", family=family, **options)
        posterior.best_models()
        posterior.compute_influence()
        posterior.summary()
        posterior.coefficients()
        posterior.predictive(growth[:2])
        posterior.model_size(prior=True)
        rm.jointness_pairs(posterior)


def _compile_successors(kernel_name: str) -> None:
    """Compile the kernels that a typical job calls after the search kernel `kernel_name`, which is interpreted.

    This is the main function of the process that `_jit/background.py` starts.
    """
    force_compilation_after(kernel_name)
    orders = rm.Transactions.from_long(_generate_order_lines(0), "order", "item")
    if kernel_name == "search_rules":
        rules = rm.discover(orders, stratify_by="size", threads=1)
    else:
        rules = rm.mine_rules(orders, 0.1, threads=1)
    rm.export(rules, io.BytesIO())


def _create_cache_directory() -> Path:
    directory = get_cache_directory()
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        cause = f"Cannot store compiled code in {directory}: {error.strerror}."
        raise InputError(cause, "Set NUMBA_CACHE_DIR to a writable directory.") from error
    return directory


@use_execution_context
def compile_kernels(*, progress: bool | None = None) -> Path:
    """Compile and cache all kernels for this machine, so that later calls skip compilation. This takes 1–2 minutes.

    Parameters
    ----------
    progress : bool, optional
        Whether to show a progress bar. By default, it is shown only in a terminal or notebook.

    Returns
    -------
    Path
        The kernel cache directory: `NUMBA_CACHE_DIR` if it is set, or else a subdirectory of the user cache directory.

    Examples
    --------
    >>> cache_directory = compile_kernels()  # doctest: +SKIP
    """
    cache_directory = _create_cache_directory()
    with (
        tempfile.TemporaryDirectory() as name,
        warnings.catch_warnings(),
        suppress_compile_notice(),
        force_compilation(),
    ):
        warnings.simplefilter("ignore")
        directory = Path(name)
        jobs: list[tuple[Callable[..., None], tuple[Any, ...]]] = [(_warm_up_remaining_kernels, (directory,))]
        jobs += [
            (job, (_generate_order_lines(size), directory))
            for size in (0, _WIDE_ID_ITEM_COUNT)
            for job in (_warm_up_basket_kernels, _warm_up_sequence_kernels)
        ]
        jobs += [(_warm_up_bma_kernels, (family,)) for family in ("gaussian", "binomial")]
        with open_progress_bar("Compiling", len(jobs)) as bar:
            for job, arguments in jobs:
                job(*arguments)
                bar.advance()
    return cache_directory
