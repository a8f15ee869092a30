"""Clustering of data with planted clusters, against StepMix."""

from functools import partial

import rulemine as rm
from benchmarks.datasets import make_planted_clusters
from benchmarks.harness import Job, Options, measure_in_subprocess, measure_rulemine, print_heading, print_row
from rulemine.clustering import adjusted_rand_index

_SEED_COUNT = 70


def prepare_rulemine(threads: int | None) -> Job:
    matrix, true_labels = make_planted_clusters(130_000, 6, 0)
    return Job(
        partial(rm.cluster, matrix, threads=threads, progress=False),
        lambda clustering: (len(clustering), adjusted_rand_index(clustering.labels, true_labels)),
    )


def prepare_stepmix() -> Job:
    from stepmix.stepmix import StepMix

    matrix, true_labels = make_planted_clusters(130_000, 6, 0)
    float_matrix = matrix.astype(float)

    def select_model() -> StepMix:
        fits = [
            StepMix(k, measurement="binary", random_state=0, progress_bar=0).fit(float_matrix) for k in range(1, 11)
        ]
        return min(fits, key=lambda fit: fit.bic(float_matrix))

    return Job(
        select_model, lambda fit: (fit.n_components, adjusted_rand_index(fit.predict(float_matrix), true_labels))
    )


def run_suite(options: Options) -> None:
    print_heading(
        "Clustering 130,000 × 41 with 6 planted clusters", "Tool", "Time", "Clusters", "Adjusted Rand index", "Ratio"
    )
    measurements = {"rulemine": measure_rulemine(partial(prepare_rulemine, options.threads))}
    if "StepMix" not in options.skip:
        measurements["StepMix, best BIC of 1 to 10"] = measure_in_subprocess(prepare_stepmix)
    for name, measurement in measurements.items():
        cluster_count, rand_index = measurement.digest or ("", float("nan"))
        print_row(
            name,
            measurement,
            cluster_count,
            f"{rand_index:.3f}",
            f"{measurement.seconds / measurements['rulemine'].seconds:.0f}x",
        )
    recovered_count = 0
    for seed in range(_SEED_COUNT):
        matrix, true_labels = make_planted_clusters(50_000 + 80_000 * seed // (_SEED_COUNT - 1), 2 + seed % 7, seed)
        clustering = rm.cluster(matrix, seed=seed, progress=False)
        recovered_count += (
            len(clustering) == 2 + seed % 7 and adjusted_rand_index(clustering.labels, true_labels) >= 0.97
        )
    print(
        f"\nOn {recovered_count} of {_SEED_COUNT} planted data sets with 2 to 8 clusters: "
        "the right number and an index ≥ 0.97."
    )
