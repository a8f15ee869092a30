"""All frequent itemsets, against the other miners."""

from benchmarks.harness import Options
from benchmarks.miners import Workload, benchmark_miners

WORKLOADS = [
    Workload("chess", 0.5),
    Workload("mushroom", 0.05),
    Workload("retail", 0.0001),
    Workload("T10I4D100K", 0.0001),
    Workload("groceries", 0.0005),
    Workload("generated sparse", 0.0001),
    Workload("generated dense", 0.06),
    Workload("top models", 0.05),
    Workload("generated tall", 0.002),
]


def run_suite(options: Options) -> None:
    benchmark_miners("All frequent itemsets", WORKLOADS, options, times_writing=True)
