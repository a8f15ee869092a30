"""Model averaging of linear models, against R's BMS."""

import shutil
import subprocess
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import rulemine as rm
from benchmarks.harness import Job, Options, measure_rulemine, print_heading, print_row

BMS_SCRIPT = """
data <- read.csv(commandArgs(TRUE)[1])[, -1]
time <- system.time(fit <- BMS::bms(data, burn = 2e6, iter = 3e6, g = "hyper=UIP", mprior = "random", user.int = FALSE))
cat(time[["elapsed"]], coef(fit, order.by.pip = FALSE)[, "PIP"])
"""


def prepare_paper_run(threads: int | None) -> Job:
    data = rm.datasets.fls()
    fit = partial(rm.bma.fit, data, burn=2_000_000, draws=3_000_000, threads=threads, progress=False)
    return Job(lambda: fit().summary(), lambda summary: summary["pip"][data.columns[1:]].tolist())


def prepare_enumeration(threads: int | None) -> Job:
    data = rm.datasets.fls().iloc[:, :26]
    return Job(lambda: rm.bma.fit(data, method="enumerate", threads=threads, progress=False).summary())


def prepare_wide_data(threads: int | None) -> Job:
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 1000))
    y = x[:, :20] @ rng.normal(size=20) + rng.normal(size=500)
    return Job(lambda: rm.bma.fit(x, y, burn=0, draws=1_000_000, threads=threads, progress=False).summary())


def run_bms() -> list[float] | None:
    """Return BMS's time in seconds, followed by its inclusion probabilities, or None if it cannot run."""
    if not shutil.which("Rscript"):
        return None
    data = Path(rm.datasets.__file__).with_name("fls.csv")
    completed = subprocess.run(
        ["Rscript", "-e", BMS_SCRIPT.replace("\n", "; ").strip("; "), data], capture_output=True, text=True
    )
    return list(map(float, completed.stdout.split())) if completed.returncode == 0 else None


def run_suite(options: Options) -> None:
    print_heading("Model averaging", "Job", "rulemine", "Peak MB", "BMS", "Ratio")
    paper_run = measure_rulemine(partial(prepare_paper_run, options.threads))
    bms = None if "BMS" in options.skip else run_bms()
    if bms:
        np.testing.assert_allclose(paper_run.digest, bms[1:], atol=0.05)
    bms_cells = (f"{bms[0]:.3g} s", f"{bms[0] / paper_run.seconds:.0f}x") if bms else ("not run", "")
    print_row("The paper's run: 5 million steps, K = 41", paper_run, f"{paper_run.peak_mb:.0f}", *bms_cells)
    for name, prepare in (
        ("Enumeration of 2^25 models", prepare_enumeration),
        ("A million steps, K = 1,000, N = 500", prepare_wide_data),
    ):
        measurement = measure_rulemine(partial(prepare, options.threads))
        print_row(name, measurement, f"{measurement.peak_mb:.0f}", "", "")
