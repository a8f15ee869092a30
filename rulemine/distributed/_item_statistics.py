"""The first pass over the partitions, which counts the items and draws a sample of the rows.

The sample determines how many passes follow, but never the result.
"""

import zlib
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from rulemine._core.attributes import list_attribute_names
from rulemine._core.database import Database
from rulemine._core.labels import Labels
from rulemine._core.rows import SparseRows, compute_offsets, invert_ids, translate_codes
from rulemine._core.weights import FixedPointScale, WeightMoments, compute_weight_moments, count_decimals
from rulemine._utils.types import Label

_SAMPLE_OCCURRENCES = 3_000_000  # the item occurrences in the sample, over all partitions


class PartitionSample(NamedTuple):
    """Rows of one partition, drawn with replacement and with probabilities proportional to their weights."""

    rows: SparseRows
    labels: Labels
    row_weight: float  # the weight in the data that each drawn row represents


@dataclass(frozen=True)
class ItemStatistics:
    """The result of the first pass, for one partition or for several."""

    support_counts: Counter[Label]  # in fixed-point units, with the labels in order of first appearance
    occurrences: Counter[Label]  # the number of rows that contain each label
    sizes: Counter[int]  # the number of rows of each length
    weight_moments: WeightMoments
    total_weight: float
    decimals: int | None
    checksums: list[tuple[int, int]]  # per partition
    samples: list[PartitionSample]
    attribute_names: tuple[Label, ...]
    item_keys: dict[Label, Label] = field(default_factory=dict)  # as in `Database`; set after the last merge


def _sample_partition(partition: Database, n_partitions: int) -> list[PartitionSample]:
    """Return a list with the sample of `partition`, or an empty list if its total weight is 0.

    The budget `_SAMPLE_OCCURRENCES` is divided equally among `n_partitions` partitions.
    """
    if not partition.scale.total:
        return []
    rng = np.random.default_rng(len(partition))
    mean_row_length = max(partition.item_counts.sum(dtype=np.float64) / partition.scale.total, 1)
    sample_size = min(int(_SAMPLE_OCCURRENCES / n_partitions / mean_row_length) + 1, len(partition))
    probabilities = (
        None
        if partition.fixed_point_weights is None
        else partition.fixed_point_weights / partition.fixed_point_weights.sum(dtype=np.float64)
    )
    rows = partition.rows.take(rng.choice(len(partition), sample_size, p=probabilities)).to_sparse()
    used_ids = np.flatnonzero(rows.count_items(None))
    items = translate_codes(rows.items.view(np.int32), invert_ids(used_ids, rows.n_items)).view(np.uint32)
    labels = partition.labels.take(used_ids)
    row_weight = partition.scale.to_weights(partition.scale.total) / sample_size
    return [PartitionSample(SparseRows(rows.offsets, items, len(used_ids)), labels, row_weight)]


def build_item_sample(samples: list[PartitionSample], labels: Labels) -> Database:
    """Combine `samples` into one unweighted database with only the items in `labels`.

    A sample that was drawn at a higher rate than another is truncated, so that all rows represent the same weight.
    """
    max_row_weight = max(sample.row_weight for sample in samples)
    lengths = []
    items = []
    for sample in samples:
        offsets = sample.rows.offsets[: round(len(sample.rows) * sample.row_weight / max_row_weight) + 1]
        lengths.append(np.diff(offsets))
        items.append(sample.labels.map_ids_to(labels)[sample.rows.items[: offsets[-1]]])
    rows = SparseRows.from_offsets(compute_offsets(np.concatenate(lengths)), np.concatenate(items), len(labels))
    return Database.from_rows(rows, labels)


def apply_shared_scale(partition: Database, scale: FixedPointScale | None) -> Database:
    """Return `partition` with its weights in the fixed-point units of `scale`, which all partitions share."""
    if scale is None or partition.fixed_point_weights is None or scale.is_integral or not partition.scale.total:
        return partition
    database = Database.from_rows(partition.rows, partition.labels, scale.to_fixed_point(partition.weights))
    return replace(database, values=partition.values, keys=partition.keys, attributes=partition.attributes)


def compute_checksum(partition: Database) -> tuple[int, int]:
    """Return a checksum of the counts of `partition`, so that a later pass can detect modified data."""
    return partition.scale.total, zlib.crc32(partition.item_counts.data)


def compute_item_statistics(partition: Database, scale: FixedPointScale | None, n_partitions: int) -> ItemStatistics:
    """Return the statistics of `partition`. If `scale` is None, the counts are valid only for integer weights."""
    scaled = apply_shared_scale(partition, scale)
    is_unweighted = partition.fixed_point_weights is None
    occurrences = partition.item_counts if is_unweighted else partition.rows.count_items(None)
    return ItemStatistics(
        support_counts=Counter(dict(zip(partition.labels.values, scaled.item_counts.tolist(), strict=True))),
        occurrences=Counter(dict(zip(partition.labels.values, occurrences.tolist(), strict=True))),
        sizes=Counter(dict(enumerate(np.bincount(partition.rows.compute_lengths()).tolist()))),
        weight_moments=compute_weight_moments(scaled.fixed_point_weights, len(scaled)),
        total_weight=float(len(partition) if is_unweighted else partition.weights.sum(dtype=np.float64)),
        decimals=0 if is_unweighted else count_decimals(partition.weights),
        checksums=[compute_checksum(scaled)],
        samples=_sample_partition(partition, n_partitions),
        attribute_names=list_attribute_names(partition.attributes),
    )


def merge_item_statistics(partials: list[ItemStatistics]) -> ItemStatistics:
    decimals = [statistics.decimals for statistics in partials]
    return ItemStatistics(
        support_counts=sum_counters([statistics.support_counts for statistics in partials]),
        occurrences=sum_counters([statistics.occurrences for statistics in partials]),
        sizes=sum_counters([statistics.sizes for statistics in partials]),
        weight_moments=WeightMoments._make(
            map(sum, zip(*(statistics.weight_moments for statistics in partials), strict=True))
        ),
        total_weight=sum(statistics.total_weight for statistics in partials),
        decimals=None if None in decimals else max(filter(None, decimals), default=0),
        checksums=[checksum for statistics in partials for checksum in statistics.checksums],
        samples=[sample for statistics in partials for sample in statistics.samples],
        attribute_names=partials[0].attribute_names,
    )


def sum_counters[K](counters: list[Counter[K]]) -> Counter[K]:
    """Return the sum of `counters`. Unlike `+`, this keeps the keys whose count is 0."""
    total: Counter[K] = Counter()
    for counter in counters:
        total.update(counter)
    return total
