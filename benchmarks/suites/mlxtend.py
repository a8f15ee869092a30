"""`rulemine.mlxtend` against mlxtend itself."""

from functools import partial

from benchmarks.harness import (
    Options,
    measure_in_subprocess,
    measure_rulemine,
    print_heading,
    print_ratio_summary,
    print_row,
)
from benchmarks.miners import Workload, prepare_mlxtend, select_workloads

WORKLOADS = [
    Workload(data, support, confidence, max_consequent=None)
    for data, support, confidence in (
        ("groceries", 0.01, 0.2),
        ("groceries", 0.001, 0.2),
        ("retail", 0.001, 0.3),
        ("T10I4D100K", 0.002, 0.5),
        ("mushroom", 0.3, 0.8),
        ("chess", 0.8, 0.9),
        ("top models", 0.15, 0.8),
        ("generated sparse", 0.001, 0.3),
        ("generated dense", 0.2, 0.8),
    )
]


def run_suite(options: Options) -> None:
    print_heading(
        "`fpgrowth` and `association_rules` on a DataFrame", "Workload", "Rules", "rulemine.mlxtend", "mlxtend", "Ratio"
    )
    ratios = []
    for workload in select_workloads(WORKLOADS, options):
        measurement = measure_rulemine(partial(prepare_mlxtend, workload, options.data_directory, "rulemine.mlxtend"))
        peer = measure_in_subprocess(partial(prepare_mlxtend, workload, options.data_directory), 4 * options.timeout)
        if not peer.failure and peer.digest != measurement.digest:
            raise SystemExit(f"{workload}: mlxtend gives {peer.digest}, rulemine {measurement.digest}")
        ratios.append(peer.seconds / measurement.seconds)
        print_row(workload, f"{measurement.digest[0]:,}", measurement, peer, f"{ratios[-1]:.0f}x")
    print_ratio_summary(ratios)
