"""The wall-clock time of a new process, with an empty and with a filled kernel cache."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.harness import Options, measure_best_time, print_heading, print_row

ROOT = Path(__file__).parents[2]
IMPORTS = "import numba, pandas, scipy, pyarrow"
SMALL_JOB = """
import random, rulemine as rm
random.seed(0)
baskets = [random.sample("abcdefghijklmnopqrst", random.randint(1, 8)) + ["x", "y"] * (n % 3 == 0) for n in range({})]
print(rm.{}.to_pandas())
"""


def run_python(arguments: list[object], cache_directory: str | None = None) -> None:
    """Run Python with `arguments`, and with an empty kernel cache unless `cache_directory` is set."""
    with tempfile.TemporaryDirectory() as empty_directory:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory or empty_directory}
        environment["RULEMINE_ALWAYS_COMPILE"] = "1" if cache_directory else "0"
        command = [sys.executable, *map(str, arguments)]
        subprocess.run(command, check=True, capture_output=True, cwd=ROOT, env=environment)


def read_readme_arguments() -> list[str]:
    """Return the arguments of `rulemine` in the README's first command."""
    readme = (ROOT / "README.md").read_text("utf-8").replace("\\\n", "")
    return shlex.split(re.findall(r"bin/rulemine (.*)", readme)[0])


def run_suite(options: Options) -> None:
    jobs: dict[str, tuple[list[object], object]] = {
        "`rulemine --help`": (["-m", "rulemine", "--help"], ""),
        "`mine_rules`, 3 baskets": (["-c", SMALL_JOB.format(3, "mine_rules(baskets, 0.5)")], 3),
        "`mine_rules`, 100 baskets": (["-c", SMALL_JOB.format(100, "mine_rules(baskets, 0.03)")], 3),
        "`discover`, 100 baskets": (["-c", SMALL_JOB.format(100, "discover(baskets)")], 3),
        "The README's first command": (["-m", "rulemine", *read_readme_arguments()], 10),
    }
    if options.data_directory:
        path = options.data_directory.resolve() / "groceries.csv"
        thresholds = ["--min-support", 0.001, "--min-confidence", 0.2]
        jobs["`rulemine rules groceries.csv`"] = ["-m", "rulemine", "rules", path, *thresholds], ""
        jobs["`rulemine discover groceries.csv`"] = ["-m", "rulemine", "discover", path], ""
    import_seconds = measure_best_time(partial(run_python, ["-c", IMPORTS]))
    title = f"A new process; `{IMPORTS}` takes {import_seconds:.2f} s"
    print_heading(title, "Call", "Empty cache", "Times the import", "Target", "Compiled")
    with tempfile.TemporaryDirectory() as cache_directory:
        for name, (arguments, target) in jobs.items():
            if options.only in name:
                seconds = measure_best_time(partial(run_python, arguments))
                run_python(arguments, cache_directory)
                compiled_seconds = measure_best_time(partial(run_python, arguments, cache_directory))
                ratio = f"{seconds / import_seconds:.1f}"
                print_row(name, f"{seconds:.2f} s", ratio, target, f"{compiled_seconds:.2f} s")
