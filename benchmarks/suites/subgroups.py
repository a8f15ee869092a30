"""`find_subgroups` against pysubgroup's exact searches, and its false findings and power on skewed targets."""

import io
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial

import numpy as np
import pandas as pd

import rulemine as rm
from benchmarks.harness import (
    Job,
    Options,
    measure_best_time,
    measure_in_subprocess,
    print_heading,
    print_ratio_summary,
    print_row,
)

_REAL_WORKLOADS = [("telco", "MonthlyCharges"), ("telco", "tenure"), ("hmda", "lvrat")]
_GENERATED_WORKLOADS = [("generated", "value")]
# The two fastest of pysubgroup's exact searches. Both use its tightest optimistic estimate.
_PEER_SEARCHES = ("Apriori", "DFSNumeric")
_PEER_TIMEOUT = 8
_K, _MAX_LEN = 20, 3

_RUN_COUNT = 100
_ROW_COUNT = 3000
_ROWS_PER_CLUSTER = 10
_NOISE: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    "normal": lambda rng, size: rng.normal(3, 1, size),
    "log-normal, σ = 1": lambda rng, size: rng.lognormal(0, 1, size),
    "log-normal, σ = 2": lambda rng, size: rng.lognormal(0, 2, size),
    "Pareto, shape 1.5": lambda rng, size: rng.pareto(1.5, size),
    "log-normal, 70% zeros": lambda rng, size: rng.lognormal(0, 1, size) * (rng.random(size) < 0.3),
    "log-normal, one outlier of 1,000": lambda rng, size: rng.permutation([*rng.lognormal(0, 1, size - 1), 1000]),
}
_PLANTED_CONDITIONS = ("category0=a", "category1=a")


def _make_table(row_count: int, category_count: int = 4, number_count: int = 1) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    categories = {f"category{index}": rng.choice(list("abc"), row_count) for index in range(category_count)}
    return pd.DataFrame(categories | {f"number{index}": rng.normal(size=row_count) for index in range(number_count)})


def _match_planted_rows(table: pd.DataFrame) -> np.ndarray:
    return ((table["category0"] == "a") & (table["category1"] == "a")).to_numpy()


def _load_conditions(name: str, target: str, options: Options) -> pd.DataFrame:
    """Return a boolean column for each of rulemine's conditions, and `target`. Both libraries search this frame."""
    if name == "generated":
        table = _make_table(20_000, 10, 2)
        table[target] = np.random.default_rng(1).lognormal(_match_planted_rows(table), 0.5)
    else:
        assert options.data_directory is not None
        table = pd.read_csv(options.data_directory / f"{name}.csv.gz")
    conditions = rm.Transactions.from_table(table, bins="conditions", drop=target)
    return pd.DataFrame(conditions.to_matrix(), columns=conditions.items).assign(**{target: table[target]})


def _prepare_pysubgroup(name: str, target: str, search: str, options: Options) -> Job:
    import pysubgroup as ps

    frame = _load_conditions(name, target, options)
    selectors = [ps.EqualitySelector(column, True) for column in frame.columns.drop(target)]

    def run_search() -> object:
        quality = ps.StandardQFNumeric(0.5, estimator="order" if search == "Apriori" else "sum")
        task = ps.SubgroupDiscoveryTask(frame, ps.NumericTarget(target), selectors, quality, _K, _MAX_LEN)
        with redirect_stdout(io.StringIO()):
            return getattr(ps, search)().execute(task)

    return Job(run_search, lambda result: result.to_descriptions()[0][0])


def _benchmark_against_pysubgroup(options: Options) -> None:
    columns = (
        "Data",
        "pysubgroup",
        "Overlaps kept",
        "Ratio",
        "Overlaps dropped",
        "Ratio (target 20x)",
        "Best quality",
        "Its best",
    )
    print_heading(f"The best {_K} subgroups of up to {_MAX_LEN} conditions", *columns)
    timeout = min(options.timeout, _PEER_TIMEOUT)
    ratios = []
    for name, target in [*(_REAL_WORKLOADS if options.data_directory else []), *_GENERATED_WORKLOADS]:
        if options.only not in name:
            continue
        peers = {
            search: measure_in_subprocess(partial(_prepare_pysubgroup, name, target, search, options), timeout)
            for search in _PEER_SEARCHES
        }
        search, peer = min(peers.items(), key=lambda entry: entry[1].seconds)
        conditions = _load_conditions(name, target, options)
        values = conditions.pop(target)
        find = partial(rm.find_subgroups, conditions, values, threads=options.threads)
        best_quality = find()["quality"].max()
        times = [measure_best_time(partial(find, _K, max_len=_MAX_LEN, max_overlap=overlap)) for overlap in (1, 0.5)]
        is_timed_out = peer.failure.startswith("over")
        ratios.append([(timeout if is_timed_out else peer.seconds) / seconds for seconds in times])
        cells = [
            cell
            for seconds, ratio in zip(times, ratios[-1], strict=True)
            for cell in (f"{seconds:.3g} s", f"{'over ' if is_timed_out else ''}{ratio:.0f}x")
        ]
        peer_quality = f"{peer.digest:,.4g}" if peer.digest else ""
        print_row(f"{name}, {target}", f"{search}: {peer}", *cells, f"{best_quality:,.4g}", peer_quality)
    for column in zip(*ratios, strict=True):
        print_ratio_summary(column)


def _benchmark_error_rates(options: Options) -> None:
    title = f"Of {_RUN_COUNT} runs on {_ROW_COUNT:,} rows: any finding in noise, and a planted ninth of the rows found"
    print_heading(title, "Target", "Noise", "Clustered noise, with cluster_by", "Mean doubled", "Mean times 4")
    rng = np.random.default_rng(1)
    table = _make_table(_ROW_COUNT)
    data = rm.Transactions.from_table(table, bins="conditions")
    clusters = np.arange(_ROW_COUNT) // _ROWS_PER_CLUSTER
    clustered_data = rm.Transactions.from_table(table.iloc[clusters].reset_index(drop=True), bins="conditions")
    is_planted = _match_planted_rows(table)
    find = partial(rm.find_subgroups, threads=options.threads)
    for name, draw in _NOISE.items():
        counts = np.zeros(4, int)
        for _ in range(_RUN_COUNT):
            noise = draw(rng, _ROW_COUNT)
            clustered_noise = noise[clusters] + draw(rng, _ROW_COUNT) / 2
            planted = [find(data, noise * np.where(is_planted, factor, 1)) for factor in (2, 4)]
            counts += [
                not find(data, noise, direction="both").empty,
                not find(clustered_data, clustered_noise, direction="both", cluster_by=clusters).empty,
                *(_PLANTED_CONDITIONS in subgroups["conditions"].tolist() for subgroups in planted),
            ]
        print_row(name, *counts)


def _benchmark_large_tables(options: Options) -> None:
    print_heading("6 categorical and 6 numeric columns", "100,000 rows", "1,000,000 rows", "Ratio (target 13)")
    rm.find_subgroups(_make_table(10**4, 6, 6), "number0")  # loads the kernels
    times = []
    for table in (_make_table(10**5, 6, 6), _make_table(10**6, 6, 6)):
        values = np.random.default_rng(1).lognormal(_match_planted_rows(table), 0.5)
        times.append(measure_best_time(partial(rm.find_subgroups, table, values, threads=options.threads)))
    print_row(f"{times[0]:.3g} s", f"{times[1]:.3g} s", f"{times[1] / times[0]:.1f}")


def run_suite(options: Options) -> None:
    if options.only in "large":
        _benchmark_large_tables(options)
    _benchmark_against_pysubgroup(options)
    if options.only in "noise":
        _benchmark_error_rates(options)
