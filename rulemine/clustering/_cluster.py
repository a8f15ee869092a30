"""The `cluster` function, which samples partitions of a row sample and extends their consensus to all rows."""

import numpy as np

from rulemine._utils import checks
from rulemine._utils.messages import format_option_name
from rulemine._utils.parallel import map_tasks, open_progress_bar, use_execution_context
from rulemine._utils.types import DataLike
from rulemine.clustering._dirichlet_process import MAX_SAMPLE_SIZE, run_chain
from rulemine.clustering._mixture import (
    Mixture,
    WeightedRows,
    find_least_squares_partition,
    fit_stable_mixture,
    sample_row_indices,
)
from rulemine.clustering._result import Clustering
from rulemine.dependence._inference import (
    DEFAULT_LEVEL,
    build_inference_notes,
    build_posterior_notes,
    describe_source,
    get_inference,
)
from rulemine.errors import InputError
from rulemine.transactions import as_transactions

_MAX_ITEMS = 500
_DEFAULT_SAMPLE_SIZE = 1000
_PARTITIONS_PER_CHAIN = 20


@use_execution_context
def cluster(
    data: DataLike,
    *,
    seed: int | None = 0,
    max_clusters: int | None = None,
    sample_size: int | None = None,
    sweeps: int = 500,
    chains: int = 4,
    threads: int | None = None,
    progress: bool | None = None,
) -> Clustering:
    """Cluster rows, or the models of a `Posterior`, with a Dirichlet process.

    Markov chains sample partitions of a row sample. Their consensus is refined by EM and extended to all rows. The
    clusters of a `Posterior` are those of `adjusted()`, but `labels` refers to the rows of the posterior's `models()`.

    Parameters
    ----------
    data : Transactions, matrix, baskets or Posterior
        The rows to cluster.
    seed : int or None
        The random seed. The result is deterministic for a fixed `seed`; None uses fresh entropy.
    max_clusters : int, optional
        The maximum number of clusters in the summary. By default, overlapping clusters are reduced to the most stable
        number.
    sample_size : int, optional
        The number of rows that are sampled by weight for the chains. The default is 1,000, or all if there are fewer.
    sweeps : int
        The number of Gibbs sweeps of each chain over the sampled rows, including the burn-in.
    chains : int
        The number of Markov chains.
    threads : int, optional
        The number of threads. The default is the number of cores.
    progress : bool, optional
        Whether to show a progress bar. By default, long operations show one in a terminal or notebook.

    Returns
    -------
    Clustering
        Each row's cluster, and each cluster's profile.

    Examples
    --------
    >>> cluster(two_kinds).shares.tolist()
    [0.6, 0.4]
    """
    inference = get_inference(data)
    transactions = inference.adjusted_models if inference else as_transactions(data)
    database = transactions._database
    scale = database.scale
    if scale.total == 0 or not len(database.labels):
        raise InputError("The data has no rows or no items.")
    if max_clusters is not None:
        max_clusters = checks.check_integer("max_clusters", max_clusters)
    sweeps = checks.check_integer("sweeps", sweeps, 3)
    chains = checks.check_integer("chains", chains, 2)
    observation_count = (
        scale.total if scale.is_integral else scale.sample_size or max(len(database), _DEFAULT_SAMPLE_SIZE)
    )
    if sample_size is None:
        sample_size = max(1, round(min(_DEFAULT_SAMPLE_SIZE, observation_count, scale.sample_size or np.inf)))
    else:
        sample_size = checks.check_integer("sample_size", sample_size)
    if sample_size > MAX_SAMPLE_SIZE:
        cause = f"{format_option_name('sample_size')} must be at most {MAX_SAMPLE_SIZE:,}, not {sample_size:,}."
        raise InputError(cause, option="sample_size")

    # The items with the highest variance are those whose support is nearest to ½.
    item_ids = np.sort(np.argsort(np.abs(database.item_counts / scale.total - 0.5), kind="stable")[:_MAX_ITEMS])
    weights = (
        np.ones(len(database))
        if database.fixed_point_weights is None
        else database.fixed_point_weights.astype(np.float64) * (observation_count / scale.total)
    )
    all_rows = WeightedRows(database.rows.to_packed(item_ids), weights)
    if seed is not None:
        seed = checks.check_integer("seed", seed, 0)
    rng, *chain_rngs = np.random.default_rng(seed).spawn(chains + 1)
    sample = all_rows.rows.take(sample_row_indices(all_rows, sample_size, rng))
    with open_progress_bar("Sampling partitions", chains * sweeps) as progress_bar:
        draws = map_tasks(
            lambda index: run_chain(
                sample, sweeps * 2 // 3, _PARTITIONS_PER_CHAIN, index, None, chain_rngs[index], progress_bar
            ),
            range(chains),
        )
    consensus = find_least_squares_partition(np.concatenate([chain.partitions for chain in draws]))
    if inference and inference.is_global_null_retained(DEFAULT_LEVEL):
        consensus[:] = 0

    initial_mixture = Mixture.from_labels(WeightedRows(sample, np.ones(sample_size)), consensus)
    mixture, inferred_count = fit_stable_mixture(initial_mixture, all_rows, max_clusters, rng)
    sizes = np.bincount(mixture.assign_rows(all_rows.rows), weights)
    inferred_count -= len(mixture) - int(np.count_nonzero(sizes))
    mixture = mixture.select_clusters(np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)])
    assignments = mixture.assign_rows(all_rows.rows)
    if inference:
        labels = mixture.assign_rows(inference.plain_models._database.rows.to_packed(item_ids))
        notes = build_inference_notes(inference, DEFAULT_LEVEL)
    else:
        labels = assignments
        notes = build_posterior_notes(transactions._posterior_kind)
    source_notes = describe_source(data, scale)
    return Clustering(
        labels, transactions, assignments, mixture, item_ids, inferred_count, draws, notes, inference, source_notes
    )
