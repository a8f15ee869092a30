"""Association rules, against the other miners."""

from benchmarks.harness import Options
from benchmarks.miners import Workload, benchmark_miners

WORKLOADS = [
    Workload("top models", 0.001, 0.1, max_len=3),
    Workload("groceries", 0.001, 0.2),
    Workload("retail", 0.0002, 0.3),
    Workload("T10I4D100K", 0.0002, 0.5),
    Workload("mushroom", 0.1, 0.8),
    Workload("chess", 0.65, 0.9),
    Workload("retail", 0.00002, 0, max_len=2),
    Workload("generated sparse", 0.0001, 0.3),
    Workload("generated dense", 0.08, 0.8),
    Workload("groceries", 0.001, 0.2, max_consequent=None),
    Workload("T10I4D100K", 0.001, 0.5, max_consequent=None),
]


def run_suite(options: Options) -> None:
    benchmark_miners("Rules", WORKLOADS, options)
