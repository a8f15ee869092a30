"""Default chains against known inclusion probabilities, on data whose posterior has separated modes."""

import time
import warnings
from collections import defaultdict
from itertools import product

import numpy as np

import rulemine as rm
from benchmarks import regressions
from benchmarks.harness import Options, print_heading, print_row

_SEEDS = range(1000, 1240)
_REGRESSOR_COUNTS = (21, 21, 22, 21, 23, 22, 21, 21, 22, 24, 21, 22, 25)


def _get_pips(posterior: rm.bma.Posterior) -> np.ndarray:
    return posterior.summary()["pip"].sort_index().to_numpy()


def _print_results(title: str, results: dict[str, list[tuple[float, bool, float]]]) -> None:
    print_heading(title, "Data", "Sets", "Within 0.03", "Largest error", "Not converged", "Median time", "Longest")
    for name, runs in results.items():
        errors, converged, seconds = np.array(runs).T
        statistics = (errors <= 0.03).sum(), f"{errors.max():.3f}", (converged == 0).sum()
        print_row(name, len(runs), *statistics, f"{np.median(seconds):.1f} s", f"{seconds.max():.1f} s")


def run_suite(options: Options) -> None:
    warnings.simplefilter("ignore")
    fit_options = {"threads": options.threads, "progress": False}
    rm.bma.fit(rm.datasets.fls(), draws=1000, **fit_options)  # compiles the kernels

    def measure_fit(x: np.ndarray, y: np.ndarray) -> tuple[rm.bma.Posterior, float]:
        start_time = time.perf_counter()
        return rm.bma.fit(x, y, **fit_options), time.perf_counter() - start_time

    results = defaultdict(list)
    for seed in _SEEDS:
        _, (x, y) = regressions.make_multimodal_data(seed, _REGRESSOR_COUNTS[seed % len(_REGRESSOR_COUNTS)])
        sampled, seconds = measure_fit(x, y)
        error = np.abs(_get_pips(sampled) - _get_pips(rm.bma.fit(x, y, method="enumerate", **fit_options))).max()
        results["K > N" if x.shape[1] > len(x) else "K < N"].append((error, sampled.converged, seconds))
    _print_results("Against enumeration, K from 21 to 25", results)

    results = defaultdict(list)
    for n_regressors, n_rows, group_size in product((40, 60), (30, 38, 200, 1000), range(3, 7)):
        rng = np.random.default_rng([n_regressors, n_rows, group_size])
        sampled, seconds = measure_fit(
            *regressions.make_symmetric_groups(
                n_rows, n_regressors, group_size, 50 if n_regressors > n_rows else 15, rng
            )
        )
        first_half, second_half = _get_pips(sampled).reshape(2, -1)
        results["K > N" if n_regressors > n_rows else "K < N"].append(
            (np.abs(first_half - second_half).max(), sampled.converged, seconds)
        )
    _print_results("Rival blocks of equal weight by symmetry, K = 40 and 60", results)
