"""The jointness of two items, conditional on a third item."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from rulemine._utils.display import annotate_table
from rulemine._utils.headers import format_header
from rulemine._utils.parallel import use_execution_context
from rulemine._utils.types import DataLike, FloatArray, Int64Array, IntArray, Label
from rulemine.dependence._cells import find_nearest_to_zero, stack_cells
from rulemine.dependence._counts import CooccurrenceCounter
from rulemine.dependence._inference import build_inference_notes, describe_source, get_inference
from rulemine.measures import Contingency, MeasureLike, get
from rulemine.measures._measure import compute_critical_value, compute_simultaneous_level

_MAX_TRIPLETS = 3_000_000
_PERMUTATIONS = [[0, 1, 2], [0, 2, 1], [1, 2, 0]]  # each item of a triplet comes last once, as the condition


@use_execution_context
def jointness_triplets(
    data: DataLike,
    measure: MeasureLike = "log_odds_ratio",
    *,
    given: Label | Iterable[Label] | None = None,
    level: float = 0.95,
    min_support: float | None = None,
    max_support: float | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Measure how the dependence between two items changes with the presence of a third item.

    For a `Posterior`, `evidence` is computed from `adjusted()`, whose interaction is the column `size_adjusted`.

    Parameters
    ----------
    data : Transactions, matrix, baskets, Posterior or scan
        The rows to analyze.
    measure : str, Measure or callable
        Any measure of the 2×2 table.
    given : label or iterable, optional
        The items to condition on. The default is all items.
    level : float
        The confidence level of the intervals.
    min_support, max_support : float, optional
        The minimum and the maximum fraction of the rows that contain all three items.
    threads : int, optional
        The number of threads. The default is the number of cores.
    progress : bool, optional
        Whether to show a progress bar. By default, long operations show one in a terminal or notebook.

    Returns
    -------
    DataFrame
        Three rows per triplet, one for each item as `given`, with the measure of `a` and `b` among the rows with it
        (`given_in`) and without it (`given_out`). `interaction` is the difference of the log odds ratios in those two
        subsets. Rows are sorted by descending absolute `evidence`, the value nearest to 0 in the interval of
        `interaction`.

    Examples
    --------
    >>> len(jointness_triplets(baskets, given="tea"))
    3
    """
    compute_critical_value(level)  # validates `level` before the counting starts
    measure = get(measure)
    inference = get_inference(data)
    counter = CooccurrenceCounter(inference.plain_models if inference else data, min_support, max_support)
    (pairs, pair_counts), (triplets, triplet_counts) = counter.find_frequent_itemsets(3, _MAX_TRIPLETS)
    permuted_triplets = triplets[:, _PERMUTATIONS].reshape(-1, 3).astype(np.int64)
    is_selected = counter.is_in_support_range(triplet_counts).repeat(3)
    if given is not None:
        is_selected &= counter.labels.build_mask(given, "given")[permuted_triplets[:, 2]]
    ids = permuted_triplets[is_selected]
    selected_counts = triplet_counts.repeat(3)[is_selected]
    given_in, given_out = _build_conditional_tables(counter, ids, selected_counts, pairs, pair_counts)
    columns = dict(zip(("a", "b", "given"), counter.labels.objects[ids.T], strict=True))
    columns |= {"given_in": measure(given_in), "given_out": measure(given_out)}
    columns["interaction"] = _compute_interaction(given_in, given_out)
    critical_value = compute_critical_value(compute_simultaneous_level(level, len(triplets)))
    if inference:
        adjusted_counter = CooccurrenceCounter(inference.adjusted_models, None, None)
        triplet_indices, inverse = np.unique(np.flatnonzero(is_selected) // 3, return_inverse=True)
        adjusted_counts = adjusted_counter.count_itemsets(triplets[triplet_indices])[inverse]
        adjusted_tables = _build_conditional_tables(
            adjusted_counter, ids, adjusted_counts, pairs, adjusted_counter.count_itemsets(pairs)
        )
        columns["size_adjusted"] = _compute_interaction(*adjusted_tables)
        evidence = _compute_evidence(
            *adjusted_tables, inference.effective_sample_sizes[ids].min(axis=1), critical_value
        )
        columns["evidence"] = np.where(np.isnan(evidence) | inference.is_global_null_retained(level), 0, evidence)
        notes = counter.build_notes(include_posterior=False)
        notes += build_inference_notes(inference, level, "evidence and size_adjusted")
    else:
        columns["evidence"] = _compute_evidence(given_in, given_out, counter.compute_sample_sizes(ids), critical_value)
        notes = counter.build_notes()
    columns["support"] = selected_counts / counter.marginals.scale.total
    columns["smallest_cell"] = _stack_cells(given_in, given_out).min(axis=(0, 1))
    order = np.lexsort((*np.sort(ids).T[::-1], -np.abs(columns["evidence"]).round(9)))
    frame = pd.DataFrame({name: column[order] for name, column in columns.items()})
    frame.attrs = {"measure": measure.name, "notes": notes}
    description = f"Measure: {format_header(measure.name)}"
    return annotate_table(frame, description, *describe_source(data, counter.marginals.scale))


def _build_conditional_tables(
    counter: CooccurrenceCounter, triplets: IntArray, abc: Int64Array, pairs: IntArray, pair_counts: Int64Array
) -> tuple[Contingency, Contingency]:
    """Return the 2×2 tables of each triplet's first two items, in the rows with its third item and in those without.

    `abc` contains the counts of `triplets`. `pairs` must include every pair within a triplet, with the lower id first.
    """
    scale = counter.marginals.scale
    item_count = len(counter.labels)
    pair_keys = pd.Index(pairs[:, 0].astype(np.int64) * item_count + pairs[:, 1])

    def get_pair_counts(item_ids: IntArray) -> Int64Array:
        return pair_counts[pair_keys.get_indexer(item_ids.min(axis=1) * item_count + item_ids.max(axis=1))]

    def build_table(both: Int64Array, with_a: Int64Array, with_b: Int64Array, total: Int64Array) -> Contingency:
        sample_size = None if scale.sample_size is None else total * (scale.sample_size / scale.total)
        return Contingency._from_counts(both, with_a, with_b, total, scale.to_weights, sample_size)

    ab, ac, bc = (get_pair_counts(triplets[:, permutation[:2]]) for permutation in _PERMUTATIONS)
    a, b, c = counter.marginals.item_counts[triplets.T]
    return build_table(abc, ac, bc, c), build_table(ab - abc, a - ac, b - bc, scale.total - c)


def _stack_cells(present_table: Contingency, absent_table: Contingency) -> FloatArray:
    """Return the cells of `present_table` and `absent_table` as an array of shape (2, 4, number of triplets)."""
    return np.array([stack_cells(present_table), stack_cells(absent_table)])


def _compute_interaction(present_table: Contingency, absent_table: Contingency) -> FloatArray:
    log_odds_ratio = get("log_odds_ratio")
    with np.errstate(invalid="ignore"):
        return log_odds_ratio(present_table) - log_odds_ratio(absent_table)


def _compute_evidence(
    present_table: Contingency, absent_table: Contingency, sample_size: float | FloatArray | None, critical_value: float
) -> FloatArray:
    """Return the value nearest to 0 in the Wald interval of each interaction, with ½ added to each of the eight cells.

    The interaction contrasts `present_table` with `absent_table`, and the margin is `critical_value` standard errors.
    If `sample_size` is None, there is no interval: the result is the interaction, or 0 for an infinite interaction.
    """
    interaction = _compute_interaction(present_table, absent_table)
    if sample_size is None:
        return np.where(np.isinf(interaction), 0, interaction)
    cells = _stack_cells(present_table, absent_table)
    observed = cells * (sample_size / cells.sum(axis=(0, 1))) + 0.5
    contrast = np.array([1, -1, -1, 1]) @ (np.log(observed[0]) - np.log(observed[1]))
    margin = critical_value * np.sqrt((1 / observed).sum(axis=(0, 1)))
    evidence = find_nearest_to_zero(contrast - margin, contrast + margin)
    return np.where(np.isnan(interaction), np.nan, np.where(np.sign(evidence) == np.sign(interaction), evidence, 0))
