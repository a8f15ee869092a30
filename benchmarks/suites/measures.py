"""Interest measures and jointness, against SciPy and NumPy."""

from functools import partial

import numpy as np
from scipy import stats

import rulemine as rm
from benchmarks import datasets
from benchmarks.harness import Options, measure_best_time, print_comparison, print_heading, print_row


def run_suite(options: Options) -> None:
    print_heading("Measures and jointness", "Job", "rulemine", "Rival", "Ratio")
    rules = rm.mine_rules(datasets.make_sparse_baskets(200_000), min_count=7, max_len=4, progress=False)[:1_000_000]
    print_row(
        f"The 11 measures of Table 1 on {len(rules):,} rules",
        f"{measure_best_time(lambda: [rules[name] for name in rm.measures.TABLE_1]):.3g} s",
        "",
        "",
    )

    sample = rules[:: len(rules) // 20_000]
    table = sample.contingency
    run_scipy = partial(stats.hypergeom.sf, table.n11 - 1, table.n, table.n11 + table.n10, table.n11 + table.n01)
    np.testing.assert_allclose(sample["fisher"], run_scipy(), rtol=1e-6, atol=1e-290)
    print_comparison(
        f"Fisher's test on {len(sample):,} rules", lambda: sample["fisher"], "scipy.stats.hypergeom.sf", run_scipy
    )

    rng = np.random.default_rng(0)
    matrix = rng.integers(0, 256, (1_000_000, 200), np.uint8) < rng.integers(20, 200, 200)

    def compute_gram_matrix() -> np.ndarray:
        floats = matrix.astype(np.float32)
        return floats.T @ floats

    np.testing.assert_array_equal(rm.jointness(matrix, "count"), compute_gram_matrix())
    print_comparison(
        "Jointness of 1,000,000 × 200 booleans", partial(rm.jointness, matrix), "float32 X.T @ X", compute_gram_matrix
    )
    models = rng.integers(0, 256, (3_000_000, 41), np.uint8) < rng.integers(20, 230, 41)
    print_row(
        "All triplets of 3,000,000 × 41", f"{measure_best_time(partial(rm.jointness_triplets, models)):.3g} s", "", ""
    )
