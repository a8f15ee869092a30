"""The relations that jointness detects in data with planted complements and substitutes."""

import warnings
from collections import Counter
from itertools import combinations, product

import numpy as np

import rulemine as rm
from benchmarks import regressions
from benchmarks.harness import Options, print_heading, print_row

_REGRESSOR_COUNTS = (10, 16, 25, 40, 80)
_PRIORS = {
    "hyper-uip, beta-binomial": {},
    "bric, beta-binomial": {"g": "bric"},
    "ebl, beta-binomial": {"g": "ebl"},
    "uip, uniform": {"g": "uip", "model_prior": "uniform"},
}
_REPEATS = 2
Relations = dict[tuple[int, int], str]


def _make_noise(
    n_regressors: int, repeat: int, rng: np.random.Generator
) -> tuple[regressions.RegressionData, Relations]:
    values = rng.normal(size=((72, 200)[repeat % 2], n_regressors + 1))
    return (values[:, 1:], values[:, 0]), {}


def _make_proxies(
    n_regressors: int, repeat: int, rng: np.random.Generator
) -> tuple[regressions.RegressionData, Relations]:
    proxies_per_concept = 2 + repeat % 2
    n_concepts = 2 * (_REGRESSOR_COUNTS.index(n_regressors) + 1)
    proxy_pairs = [
        (a, b)
        for a, b in combinations(range(n_concepts * proxies_per_concept), 2)
        if a // proxies_per_concept == b // proxies_per_concept
    ]
    n_noise_columns = n_regressors - n_concepts * proxies_per_concept
    data = regressions.make_proxies(300, n_concepts, proxies_per_concept, n_noise_columns, rng)
    return data, dict.fromkeys(proxy_pairs, "substitutes")


def _make_complements(
    n_regressors: int, repeat: int, rng: np.random.Generator
) -> tuple[regressions.RegressionData, Relations]:
    n_pairs = 2 + _REGRESSOR_COUNTS.index(n_regressors)
    data = regressions.make_complements(300, n_pairs, n_regressors - 2 * n_pairs, (7, 25)[repeat % 2], rng)
    return data, {(2 * pair, 2 * pair + 1): "complements" for pair in range(n_pairs)}


def _find_relations(posterior: rm.bma.Posterior) -> Relations:
    pairs = rm.jointness_pairs(posterior)
    pairs = pairs[pairs["evidence"].abs() >= 1]
    return {(pair.a, pair.b): pair.relation.split()[-1] for pair in pairs.itertuples()}


def run_suite(options: Options) -> None:
    warnings.simplefilter("ignore")
    print_heading(
        "Relations", "Data", "Priors", "Sets", "Planted", "Found", "False", "Triplets", "Sets with one cluster"
    )
    generators = {"noise": _make_noise, "proxies": _make_proxies, "complements": _make_complements}
    for (data_name, make_data), (name, priors) in product(generators.items(), _PRIORS.items()):
        totals: Counter[str] = Counter()
        for n_regressors, repeat in product(_REGRESSOR_COUNTS, range(_REPEATS)):
            (x, y), planted = make_data(
                n_regressors, repeat, np.random.default_rng([n_regressors, repeat, list(_PRIORS).index(name)])
            )
            posterior = rm.bma.fit(x, y, threads=options.threads, progress=False, **priors)
            detected = set(_find_relations(posterior).items())
            totals.update(sets=1, planted=len(planted), true_positives=len(detected & planted.items()))
            totals.update(false_positives=len(detected - planted.items()))
            if make_data is _make_noise:
                totals.update(triplets=np.count_nonzero(rm.jointness_triplets(posterior)["evidence"]) // 3)
                totals.update(single=int(len(rm.cluster(posterior, progress=False)) == 1))
        columns = ("sets", "planted", "true_positives", "false_positives", "triplets", "single")
        print_row(data_name, name, *(totals.get(column, "") for column in columns))
