"""The collapsed Gibbs sampler for partitions under a Dirichlet-process mixture of Bernoulli profiles."""

from dataclasses import dataclass

import numpy as np

from rulemine._core.rows import PackedRows
from rulemine._utils import checks
from rulemine._utils.parallel import check_cancelled, open_progress_bar
from rulemine._utils.progress import Progress
from rulemine._utils.types import DataLike, FloatArray, Int64Array
from rulemine.clustering._kernels import Partition, Sample, initialize_partition, run_gibbs_sweep, run_split_merge_move
from rulemine.errors import InputError
from rulemine.transactions import as_transactions

MAX_SAMPLE_SIZE = 100_000
_MAX_STORED_LABELS = 10**8  # rows × sweeps in the result of `sample_partitions`
_INITIAL_CLUSTER_COUNTS = (1, 30, 4, 12)  # by chain index, for overdispersed starting points


@dataclass(frozen=True)
class Draws:
    """The draws of one chain, after its burn-in."""

    partitions: Int64Array  # draws × rows; clusters are numbered in order of first appearance
    n_clusters: Int64Array  # one per sweep
    concentrations: FloatArray  # one per sweep


def run_chain(
    rows: PackedRows,
    sweeps: int,
    partition_count: int,
    chain_index: int,
    fixed_concentration: float | None,
    rng: np.random.Generator,
    progress_bar: Progress,
) -> Draws:
    """Run `sweeps` sweeps after a burn-in of half as many, and store about `partition_count` evenly spaced partitions.

    `chain_index` selects the initial number of clusters. The concentration is sampled if `fixed_concentration` is None.
    """
    row_count = len(rows)
    sparse_rows = rows.to_sparse()
    capacity = row_count + 3  # a split-merge move needs three free slots
    with np.errstate(divide="ignore"):
        log_table = np.log(np.arange(capacity))
    sample = Sample(rows.to_booleans().view(np.uint8), sparse_rows.offsets, sparse_rows.items, log_table)
    initial_cluster_count = min(_INITIAL_CLUSTER_COUNTS[chain_index % len(_INITIAL_CLUSTER_COUNTS)], row_count)
    partition = Partition(
        labels=rng.integers(0, initial_cluster_count, row_count),
        slots=np.arange(capacity),
        cluster_count=np.zeros(1, np.int64),
        sizes=np.zeros(capacity, np.int64),
        counts=np.zeros((capacity, rows.n_items), np.int32),
        log_odds=np.zeros((capacity, rows.n_items)),
        log_empty=np.zeros(capacity),
        scratch=np.zeros(capacity),
    )
    initialize_partition(sample, partition)
    concentration = fixed_concentration or 1.0
    trace = np.empty((2, sweeps))
    partitions = []
    for sweep in range(-(sweeps // 2), sweeps):
        check_cancelled()
        run_gibbs_sweep(sample, partition, concentration, rng.random(row_count))
        if row_count > 1:
            run_split_merge_move(sample, partition, concentration, rng.permutation(row_count), rng.random(row_count))
        cluster_count = int(partition.cluster_count[0])
        concentration = fixed_concentration or _draw_concentration(concentration, cluster_count, row_count, rng)
        trace[:, sweep] = cluster_count, concentration  # later sweeps overwrite the burn-in
        if sweep >= 0 and (sweeps - 1 - sweep) % max(sweeps // partition_count, 1) == 0:
            partitions.append(partition.labels.copy())
        progress_bar.advance()
    return Draws(_renumber_clusters(np.array(partitions)), trace[0].astype(np.int64), trace[1])


def _draw_concentration(concentration: float, cluster_count: int, row_count: int, rng: np.random.Generator) -> float:
    """Draw the next `concentration` with `rng`, given `cluster_count` clusters among `row_count` rows.

    This is Escobar and West's auxiliary-variable update, under a Gamma(1, 1) prior.
    """
    rate = 1 - np.log(rng.beta(concentration + 1, row_count))
    shape = cluster_count + 1 if rng.random() < cluster_count / (cluster_count + row_count * rate) else cluster_count
    return rng.gamma(shape) / rate


def _renumber_clusters(partitions: Int64Array) -> Int64Array:
    """Return `partitions` (draws × rows) with the clusters of each draw numbered in order of first appearance."""
    draw_indices, row_indices = np.indices(partitions.shape)
    first_row_indices = np.full((len(partitions), partitions.max() + 1), partitions.shape[1])
    np.minimum.at(first_row_indices, (draw_indices, partitions), row_indices)
    return np.take_along_axis(first_row_indices.argsort(axis=1).argsort(axis=1), partitions, axis=1)


def sample_partitions(
    data: DataLike, sweeps: int = 1000, *, concentration: float | None = None, seed: int | None = 0
) -> Draws:
    """Run one Markov chain on all rows, and return the sampled partitions without summarizing them.

    Parameters
    ----------
    data : Transactions, matrix or baskets
        The rows to partition. A row with an integer weight w is repeated w times.
    sweeps : int
        The number of sweeps to store, after a burn-in of half as many.
    concentration : float, optional
        The concentration parameter of the Dirichlet process. By default it is inferred.
    seed : int or None
        The random seed. The result is deterministic for a fixed `seed`; None uses fresh entropy.

    Returns
    -------
    Draws
        An object with the arrays `partitions` (sweeps × rows), `n_clusters` and `concentrations`.

    Examples
    --------
    >>> sample_partitions(baskets, sweeps=10).partitions.shape
    (10, 4)
    """
    database = as_transactions(data)._database
    sweeps = checks.check_integer("sweeps", sweeps)
    max_rows = min(MAX_SAMPLE_SIZE, _MAX_STORED_LABELS // sweeps)
    if not database.scale.is_integral or not 0 < database.scale.total <= max_rows:
        raise InputError(
            f"With sweeps={sweeps}, sample_partitions requires integer weights and 1 to {max_rows:,} rows.",
            "Use cluster.",
        )
    rows = database.rows.to_packed().take(np.repeat(np.arange(len(database)), database.weights.astype(np.int64)))
    if concentration is not None:
        concentration = checks.check_positive("concentration", concentration)
    with open_progress_bar("Sampling partitions", sweeps * 3 // 2) as progress_bar:
        return run_chain(rows, sweeps, sweeps, 0, concentration, np.random.default_rng(seed), progress_bar)
