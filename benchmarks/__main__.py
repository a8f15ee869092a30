"""The command line that selects and runs the benchmark suites."""

import argparse
import os
import platform
from importlib import import_module
from pathlib import Path

import llvmlite.binding

from benchmarks.harness import Options

SUITES = (
    "itemsets",
    "rules",
    "condensed",
    "wide",
    "discover",
    "confounding",
    "subgroups",
    "groups",
    "recommender",
    "classifier",
    "sequences",
    "utility",
    "grid",
    "command",
    "everyday",
    "cliffs",
    "weights",
    "formats",
    "measures",
    "bma",
    "applied",
    "dependent_errors",
    "modes",
    "relations",
    "clustering",
    "analyst",
    "mlxtend",
    "report",
    "scale",
    "scaling",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Benchmark rulemine against its peers.")
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; default: all")
    parser.add_argument("--data", type=Path, help="directory of the real data sets; without it, only generated data")
    parser.add_argument("--only", default="", help="run the workloads whose name contains this")
    parser.add_argument("--cap", type=float, default=30, help="seconds that a mining peer may take per run")
    parser.add_argument("--threads", type=int, help="threads for rulemine and for the peers that have them")
    parser.add_argument("--skip", nargs="*", default=[], metavar="PEER", help="peers to exclude")
    parser.add_argument(
        "--fastapriori-python", help="an interpreter with fastapriori, which needs Python 3.13 or older"
    )
    arguments = parser.parse_args()
    if unknown_suites := set(arguments.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown_suites)}")
    if arguments.threads:
        os.environ["RAYON_NUM_THREADS"] = str(arguments.threads)
    cpu = os.environ.get("NUMBA_CPU_NAME", llvmlite.binding.get_host_cpu_name())
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, code for {cpu}")
    options = Options(
        arguments.data,
        arguments.only,
        arguments.cap,
        arguments.threads,
        tuple(arguments.skip),
        arguments.fastapriori_python,
    )
    for suite in arguments.suites or SUITES:
        import_module(f"benchmarks.suites.{suite}").run_suite(options)


if __name__ == "__main__":
    main()
