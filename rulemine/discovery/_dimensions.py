"""Groups items into the dimensions of data cubes, and estimates the size of those cubes."""

import math
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from rulemine._core.database import Database
from rulemine._core.rows import PackedRows
from rulemine._utils.parallel import map_tasks
from rulemine._utils.types import IntArray, RecordArray, UInt8Array
from rulemine.discovery._cube_kernels import AXIS_COUNT, ITEM, Dimensions

_MAX_ITEMS = 63  # a row's items fit in a word
_MIN_ROWS_PER_CELL = 3
_MAX_LEVELS = 32  # enough for the conditions on one numeric column, or on several categorical ones


class CubeSize(NamedTuple):
    """The number of cubes, and their approximate total number of cells."""

    cube_count: int
    cell_count: float

    @classmethod
    def from_counts(cls, item_count: int, dimension_count: int | None = None) -> CubeSize:
        """Return the size for `item_count` items. By default, `dimension_count` is the minimum possible."""
        dimension_count = dimension_count or item_count // _MAX_ITEMS + 1
        cube_count = math.comb(dimension_count + AXIS_COUNT - 1, AXIS_COUNT)
        return cls(cube_count, cube_count * (item_count / dimension_count + 1) ** AXIS_COUNT)


def _count_fitting_items(rows: PackedRows) -> int:
    """Return how many of the last items of `rows` form a dimension.

    A numeric column has two items per level. More levels pay off only if there are many rows for each cube to read.
    """
    words = np.sort(rows.words[:, 0])
    differences = words[1:] ^ words[:-1]
    differences = np.sort(differences[differences > 0])
    # The last item is the most significant bit. A level starts at each difference within the leading bits.
    item_counts = np.arange(1, rows.n_items + 1)
    lowest_bits = np.uint64(1) << (rows.n_items - item_counts).astype(np.uint64)
    level_counts = 1 + len(differences) - np.searchsorted(differences, lowest_bits)
    max_levels = np.clip(item_counts // 2 + 2, min(math.cbrt(len(rows) / _MIN_ROWS_PER_CELL), _MAX_LEVELS), _MAX_LEVELS)
    return int(item_counts[level_counts <= max_levels].max())


def _encode_dimension(dimension: tuple[IntArray, PackedRows]) -> tuple[UInt8Array, RecordArray]:
    """Return the level of each row, and the `ITEM` records, for the item ids and the rows in `dimension`."""
    ids, rows = dimension
    first_rows, levels = rows.group_equal_rows()
    level_masks = rows.take(first_rows).transpose().words[:, 0]
    order = np.argsort(np.bitwise_count(level_masks), kind="stable")
    level_masks = np.append(level_masks[order], np.uint64(2 ** len(first_rows) - 1))
    is_earlier_subset = np.tril(level_masks & ~level_masks[:, None] == 0, -1)
    items = np.zeros(len(level_masks), ITEM)
    items["id"] = np.append(ids[order], -1)
    items["predecessor"] = np.where(is_earlier_subset, np.arange(len(items)), -1).max(axis=1)
    items["added_levels"] = level_masks & ~np.append(level_masks, np.uint64(0))[items["predecessor"]]
    return levels.astype(np.uint8), items


class DimensionPlan:
    """Splits the items `ids` of `data` into runs with few levels. The conditions on one column should be adjacent."""

    def __init__(self, data: Database, ids: IntArray) -> None:
        bitsets = data.rows.to_packed(ids).transpose()
        self._runs: list[tuple[IntArray, PackedRows]] = []
        stop = len(ids)
        while stop:
            rows = bitsets.take(np.arange(max(stop - _MAX_ITEMS, 0), stop)).transpose()
            count = _count_fitting_items(rows)
            self._runs.append(
                (ids[stop - count : stop], PackedRows(rows.words >> np.uint64(rows.n_items - count), count))
            )
            stop -= count
        self.dimension_count = len(self._runs)
        self.size = CubeSize.from_counts(len(ids), self.dimension_count)

    def build_dimensions(self) -> Dimensions:
        levels, items = zip(*map_tasks(_encode_dimension, self._runs), strict=True)
        return Dimensions(
            levels=np.array(levels),
            level_counts=np.max(levels, axis=1).astype(np.int64) + 1,
            items=np.array([np.resize(records, _MAX_ITEMS + 1) for records in items], ITEM),
            item_counts=np.array([*map(len, items)]),
            triples=np.fromiter(combinations_with_replacement(range(len(items)), AXIS_COUNT), (np.int64, AXIS_COUNT)),
        )


def count_max_cells(dimensions: Dimensions) -> int:
    """Return the number of cells that suffices for each cube of `dimensions`, both of levels and of items."""
    return int(max(dimensions.level_counts.max(), dimensions.item_counts.max())) ** AXIS_COUNT
