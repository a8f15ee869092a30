"""The item × item matrix of a measure, and its seriation, which makes similar items adjacent."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
lazy from scipy.cluster import hierarchy

from rulemine._utils.display import annotate_table
from rulemine._utils.headers import format_header
from rulemine._utils.messages import format_option
from rulemine._utils.parallel import map_tasks, split_range, use_execution_context
from rulemine._utils.types import DataLike, FrameLike, Label
from rulemine.dependence._counts import CooccurrenceCounter
from rulemine.dependence._inference import DEFAULT_LEVEL, build_inference_notes, describe_source, get_inference
from rulemine.errors import InputError
from rulemine.measures import MeasureLike, get

_MAX_ITEMS = 10_000
_MAX_OPTIMAL_ORDERING_ITEMS = 1000  # optimal leaf ordering takes cubic time


@use_execution_context
def jointness(
    data: DataLike,
    measure: MeasureLike = "yule_q",
    *,
    items: Iterable[Label] | None = None,
    min_support: float | None = None,
    max_support: float | None = None,
    judged: bool = False,
    threads: int | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Compute a measure for every pair of items.

    Parameters
    ----------
    data : Transactions, matrix, baskets, Posterior or scan
        The rows to analyze.
    measure : str, Measure or callable
        Any measure of the 2×2 table.
    items : iterable, optional
        The items to include, which keep the order of the data. The default is all.
    min_support, max_support : float, optional
        The support range of a pair. Pairs outside it are NaN. If there are more than 10,000 items, only those whose
        support is at least `min_support` are included.
    judged : bool
        For a `Posterior`, whether to return the values of its heat maps: from the adjusted posterior, without the
        regressors of `always=`, and with the value at independence where a pair is too rare to estimate.
    threads : int, optional
        The number of threads. The default is the number of cores.
    progress : bool, optional
        Whether to show a progress bar. By default, long operations show one in a terminal or notebook.

    Returns
    -------
    DataFrame
        An item × item matrix: the row is A and the column is B. `attrs["notes"]` explains why some values are NaN.

    Examples
    --------
    >>> jointness(baskets, "confidence").loc["butter", "bread"].item()
    1.0
    """
    measure = get(measure)
    inference = get_inference(data) if judged else None
    counter = CooccurrenceCounter(inference.adjusted_models if inference else data, min_support, max_support)
    ids = np.arange(len(counter.labels)) if len(counter.labels) <= _MAX_ITEMS else counter.frequent_items
    ids = ids if items is None else counter.select_item_ids(items)
    if len(ids) > _MAX_ITEMS:
        raise InputError(
            f"The number of items ({len(ids):,}) exceeds the maximum for a jointness matrix ({_MAX_ITEMS:,}).",
            f"Raise {format_option('min_support')}.",
            option="min_support",
        )
    pair_counts = counter.backend.count_pairs(ids)
    values = np.empty((len(ids), len(ids)))

    def fill_rows(span: tuple[int, int]) -> None:
        rows = slice(*span)
        values[rows] = measure(counter.build_contingency(ids[rows, None], ids, pair_counts[rows]))

    if inference:
        a, b = np.indices(values.shape).reshape(2, -1)
        values[a, b] = inference.evaluate_measure(ids[a], ids[b], measure)
    else:
        rows_per_task = 2**16 // len(ids) + 1 if measure.builtin and len(ids) else _MAX_ITEMS
        map_tasks(fill_rows, split_range(len(ids), rows_per_task))
    if min_support or max_support is not None:
        values[~counter.is_in_support_range(pair_counts)] = np.nan
    index = counter.labels.to_pandas_index(ids)
    frame = pd.DataFrame(values, index, index, copy=False)
    notes = build_inference_notes(inference, DEFAULT_LEVEL) if inference else counter.build_notes()
    frame.attrs = {"measure": measure.name, "notes": notes}
    if posterior_kind := counter.backend.posterior_kind:
        frame.attrs["posterior"] = posterior_kind
    description = f"Measure: {format_header(measure.name)}"
    return annotate_table(frame, description, *describe_source(data, counter.marginals.scale), layout="matrix")


def seriation_order(matrix: FrameLike) -> list[Label]:
    """Return an order of the rows and columns that concentrates the high values of `matrix` near its diagonal.

    The result is the optimal leaf order of an average-linkage tree on the ranks of the values. For more than 1,000
    items, it is the tree's default leaf order.

    Parameters
    ----------
    matrix : DataFrame or array
        A square matrix, such as the result of `jointness`.

    Returns
    -------
    list
        The labels, for `matrix.loc[order, order]`. Items whose off-diagonal values are all NaN are last.

    Examples
    --------
    >>> seriation_order([[9, 0, 5], [0, 9, 4], [5, 4, 9]])[1]
    2
    """
    frame = pd.DataFrame(matrix)
    if frame.shape[0] != frame.shape[1]:
        raise InputError(f"Seriation needs a square matrix, not one of shape {frame.shape}.")
    if frame.index.is_unique and set(frame.index) == set(frame.columns):
        frame = frame.iloc[:, frame.columns.get_indexer(frame.index)]
    values = frame.to_numpy(np.float64, copy=True)
    np.fill_diagonal(values, np.nan)
    is_defined = ~(np.isnan(values).all(axis=0) & np.isnan(values).all(axis=1))
    order = np.flatnonzero(is_defined)
    if len(order) > 2:
        rows, columns = (order[indices] for indices in np.triu_indices(len(order), 1))
        ranks = pd.Series(np.concatenate([values[rows, columns], values[columns, rows]])).rank(pct=True).fillna(0.5)
        distances = 1 - ranks.to_numpy().reshape(2, -1).mean(axis=0)
        tree = hierarchy.linkage(distances, "average", optimal_ordering=len(order) <= _MAX_OPTIMAL_ORDERING_ITEMS)
        order = order[hierarchy.leaves_list(tree)]
    return frame.index[np.concatenate([order, np.flatnonzero(~is_defined)])].tolist()
