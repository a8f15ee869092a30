"""Model averaging of logit models, against an estimated time for R's BAS, and of panels."""

import warnings
from functools import partial

import numpy as np
import pandas as pd

import rulemine as rm
from benchmarks.harness import Job, Options, measure_in_subprocess, measure_rulemine, print_heading, print_row

_LOGIT_STEPS = 200_000


def _make_logit_data(n_rows: int = 2000, n_regressors: int = 30) -> tuple[np.ndarray, np.ndarray]:
    """Return correlated regressors and a binary outcome. Eight slopes are nonzero, from 0.1 to 0.6."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n_rows, n_regressors)) + 0.5 * rng.normal(size=(n_rows, 1))
    return x, (rng.logistic(size=n_rows) < x[:, :8] @ np.linspace(0.1, 0.6, 8) - 1).astype(float)


def prepare_logit(threads: int | None, model_prior: str) -> Job:
    warnings.simplefilter("ignore")
    options = {"family": "binomial", "model_prior": model_prior, "burn": 0, "draws": _LOGIT_STEPS, "threads": threads}
    fit = partial(rm.bma.fit, *_make_logit_data(), **options)
    return Job(lambda: fit().summary())


def prepare_single_glm() -> Job:
    import statsmodels.api as sm

    x, y = _make_logit_data()
    return Job(sm.GLM(y, sm.add_constant(x[:, :8]), sm.families.Binomial()).fit)


def prepare_panel(threads: int | None, n_units: int) -> Job:
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(10 * n_units, 20))).add_prefix("x")
    data["unit"], data["year"] = np.divmod(np.arange(len(data)), 10)
    data["y"] = 0.1 * data["x0"] + data["unit"] % 7 + rng.normal(size=len(data))
    return Job(lambda: rm.bma.fit(data, absorb=["unit", "year"], threads=threads).summary())


def run_suite(options: Options) -> None:
    print_heading("Logit models and panels", "Job", "rulemine", "Peak MB", "Yardstick for BAS", "Ratio")
    baseline_seconds = measure_in_subprocess(prepare_single_glm).seconds * _LOGIT_STEPS / 4
    for model_prior in ("beta-binomial", "uniform"):
        measurement = measure_rulemine(partial(prepare_logit, options.threads, model_prior))
        name = f"Logit, N = 2,000, K = 30, {_LOGIT_STEPS:,} steps, {model_prior} prior"
        print_row(
            name,
            measurement,
            f"{measurement.peak_mb:.0f}",
            f"{baseline_seconds:.3g} s",
            f"{baseline_seconds / measurement.seconds:.0f}x",
        )
    for n_units in (10_000, 100_000):
        measurement = measure_rulemine(partial(prepare_panel, options.threads, n_units))
        print_row(f"{n_units:,} units × 10 years, K = 20", measurement, f"{measurement.peak_mb:.0f}", "", "")
