"""Enforces the result limit of a running search, and predicts that a long search will exceed it.

The prediction uses Knuth's estimator of the size of a search tree: random probes from the root to a leaf. Their seed is
fixed, so every run gives the same decision.
"""

import math
import threading
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from rulemine._core.constraints import Constraints, Limits
from rulemine._core.database import Database
from rulemine._core.rows import Rows, SparseRows
from rulemine._engine.item_order import ItemOrder
from rulemine._utils.parallel import check_cancelled
from rulemine._utils.types import (
    FloatArray,
    Int64Array,
)

EVIDENCE_THRESHOLD = 1e9
MAX_ESTIMATION_WORK = 4e9  # in approximate nanoseconds, like all work
WORK_PER_STEP = 40_000
_WORK_PER_ITEM = 5
_MIN_WORK_BEFORE_ESTIMATION = 1_000_000_000
_WORK_PER_OCCURRENCE = 100  # estimation is also deferred until the search's work exceeds that of `_MIN_PROBES`
_BET_FRACTIONS = np.array([0.5, 0.2, 0.05, 0.01])  # one for each e-process
_FUTILITY_RATIO = 0.02  # probing stops if the estimated tree size is below this fraction of the limit
_MIN_PROBES = 16
_PROMISING_EVIDENCE = 2.0  # above this e-value, a refusal is likely, so probes do not count against `max_work`
_MAX_EXEMPT_WORK = 2e10  # of such probes
_UNIFORM_FRACTION = 0.2  # the uniform share of the sampling; the rest favours high counts, which have larger subtrees
_NEGLIGIBLE_WEIGHT = (
    1e-4  # `_is_output_itemset` is skipped for an itemset whose weight is at most this fraction of the limit
)


class TreeSizeEstimator(Protocol):
    work: int

    def run_probe(self, limit: int) -> tuple[float, float]:
        """Return one probe's estimates of the numbers of results and of visited patterns, divided by `limit`.

        Neither estimate has a positive bias.
        """


def sample_child(counts: Int64Array | FloatArray, threshold: int, rng: np.random.Generator) -> tuple[int, float]:
    """Return a random index into `counts`, and its probability. Every count must be at least `threshold`."""
    weights = (counts - threshold + counts.max() / 1000 + 1.0) ** 2
    probabilities = _UNIFORM_FRACTION / len(counts) + (1 - _UNIFORM_FRACTION) * weights / weights.sum()
    index = min(int(np.searchsorted(np.cumsum(probabilities), rng.random())), len(counts) - 1)
    return index, probabilities[index]


class _Cover(NamedTuple):
    """The rows that contain an itemset."""

    rows: Rows
    row_weights: Int64Array | None
    total: int  # the weight of the rows
    counts: Int64Array  # of each rank within the rows


class ItemsetTreeEstimator:
    """A `TreeSizeEstimator` that adds random frequent items one at a time.

    An itemset of k items lies on k! such paths, so its weight is divided by k!.
    """

    def __init__(self, data: Database, constraints: Constraints, order: ItemOrder) -> None:
        self._constraints = constraints
        self._order = order
        self._root = _Cover(data.rows, data.fixed_point_weights, data.scale.total, data.item_counts[order.ids])
        self._rng = np.random.default_rng(0)
        self.work = 0

    def _project_cover(self, cover: _Cover, rank: int) -> _Cover:
        """Return the rows of `cover` that contain the item `rank`."""
        check_cancelled()
        storage = cover.rows.items if isinstance(cover.rows, SparseRows) else cover.rows.words
        self.work += WORK_PER_STEP + _WORK_PER_ITEM * cover.rows.n_items + storage.nbytes
        row_indices = np.flatnonzero(cover.rows.match_itemset(self._order.ids[rank : rank + 1]))
        rows = cover.rows.take(row_indices)
        row_weights = None if cover.row_weights is None else cover.row_weights[row_indices]
        return _Cover(rows, row_weights, int(cover.counts[rank]), rows.count_items(row_weights)[self._order.ids])

    def _is_closure_core(self, ranks: list[int]) -> bool:
        """Return whether `ranks` are the items that the search adds on its unique path to their closure."""
        cover = self._root
        for step, rank in enumerate(sorted(ranks)):
            is_implied = (cover.counts == cover.total) & (step > 0)
            cover = self._project_cover(cover, rank)
            if is_implied[rank] or ((cover.counts == cover.total) & ~is_implied)[:rank].any():
                return False
        return True

    def _is_generator(self, ranks: list[int], count: int) -> bool:
        for omitted_rank in ranks:
            cover = self._root
            for rank in ranks:
                cover = cover if rank == omitted_rank else self._project_cover(cover, rank)
            if cover.total == count:
                return False
        return True

    def _is_output_itemset(self, ranks: list[int], cover: _Cover) -> bool:
        """Return whether the itemset `ranks`, with the rows `cover`, is a result.

        For closed and maximal itemsets, return whether `ranks` is the core of a result.
        """
        constraints = self._constraints
        length = np.count_nonzero(cover.counts == cover.total) if constraints.is_condensed else len(ranks)
        n_consequents = sum(rank in self._order.consequent_only_ranks for rank in ranks)
        if not constraints.min_len <= length <= constraints.max_len or cover.total > constraints.max_count:
            return False
        if min(ranks) >= self._order.n_anchors or n_consequents > constraints.max_consequent:
            return False
        if constraints.kind == "maximal" and np.count_nonzero(cover.counts >= constraints.min_count) > length:
            return False
        if constraints.kind == "generators":
            return self._is_generator(ranks, cover.total)
        return not constraints.is_condensed or self._is_closure_core(ranks)

    def run_probe(self, limit: int) -> tuple[float, float]:
        ranks: list[int] = []
        cover = self._root
        log_weight = -math.log(limit)
        result_ratio = visited_ratio = 0.0
        while (
            len(ranks) < self._constraints.max_len
            and result_ratio < EVIDENCE_THRESHOLD
            and self.work < MAX_ESTIMATION_WORK
        ):
            is_candidate = cover.counts >= self._constraints.min_count
            if self._constraints.kind != "frequent":
                is_candidate &= cover.counts < cover.total
            is_candidate[ranks] = False
            candidates = np.flatnonzero(is_candidate)
            if not len(candidates):
                break
            index, probability = sample_child(cover.counts[candidates], self._constraints.min_count, self._rng)
            ranks.append(int(candidates[index]))
            cover = self._project_cover(cover, ranks[-1])
            log_weight -= math.log(probability * len(ranks))
            weight = math.exp(min(log_weight, 100))
            visited_ratio += weight
            if weight > _NEGLIGIBLE_WEIGHT and self._is_output_itemset(ranks, cover):
                result_ratio += weight
        return result_ratio, visited_ratio


class TreeSizeTest:
    """A sequential test of the null hypothesis that a search has at most `limit` results.

    Under that hypothesis, the mean of the e-processes is a supermartingale. By Ville's inequality, the probability that
    it reaches `EVIDENCE_THRESHOLD` is at most `1 / EVIDENCE_THRESHOLD`, for any number of probes.
    """

    def __init__(self, estimator: TreeSizeEstimator, limit: int) -> None:
        self._estimator = estimator
        self._limit = limit
        self._e_values = np.ones(len(_BET_FRACTIONS))
        self._n_probes = 0
        self._visited_ratio_sum = 0.0
        self._exempt_work = 0

    def _meets_futility_criterion(self) -> bool:
        is_tree_small = self._n_probes >= _MIN_PROBES and self._visited_ratio_sum < _FUTILITY_RATIO * self._n_probes
        return is_tree_small or bool(self._e_values.max() < 1e-3)

    def is_limit_exceeded(self, max_work: float) -> bool:
        """Run probes until their total work reaches `max_work`, and return whether the null hypothesis is rejected."""
        while (
            self._estimator.work < min(max_work, MAX_ESTIMATION_WORK)
            and self._e_values.mean() < EVIDENCE_THRESHOLD
            and not self._meets_futility_criterion()
        ):
            previous_work = self._estimator.work
            result_ratio, visited_ratio = self._estimator.run_probe(self._limit)
            self._e_values *= 1 - _BET_FRACTIONS + _BET_FRACTIONS * result_ratio
            self._visited_ratio_sum += visited_ratio
            self._n_probes += 1
            if self._e_values.mean() > _PROMISING_EVIDENCE and self._exempt_work < _MAX_EXEMPT_WORK:
                self._exempt_work += self._estimator.work - previous_work
                self._estimator.work = previous_work
        return bool(self._e_values.mean() >= EVIDENCE_THRESHOLD)


class ResultLimitMonitor:
    """The `LimitMonitor` for `limits`. It counts work instead of time, so its decisions do not depend on CPU load."""

    def __init__(
        self, limits: Limits, n_occurrences: float, create_estimator: Callable[[], TreeSizeEstimator] | None
    ) -> None:
        self.result_count = 0
        self.total_length = 0
        self._limits = limits
        self._work = 0
        self._min_work = _MIN_WORK_BEFORE_ESTIMATION + _WORK_PER_OCCURRENCE * n_occurrences
        self._create_estimator = create_estimator
        self._size_test: TreeSizeTest | None = None
        self._totals_lock = threading.Lock()
        self._estimation_lock = threading.Lock()

    def record_call(self, result_count: int, total_length: int, work: int) -> None:
        with self._totals_lock:
            self.result_count += result_count
            self.total_length += total_length
            self._work += work
        self._limits.check_pattern_count(self.result_count, self.total_length)
        if self._create_estimator and self._work > self._min_work and self._estimation_lock.acquire(blocking=False):
            try:
                self._size_test = self._size_test or TreeSizeTest(self._create_estimator(), self._limits.max_patterns)
                if self._size_test.is_limit_exceeded((self._work - self._min_work) / 2):
                    self._limits.check_pattern_count(np.inf)
            finally:
                self._estimation_lock.release()
