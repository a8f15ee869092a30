"""The in-memory search for the top-scoring rules, in rounds with a decreasing score threshold.

Each round finds all rules that may be statistically sound and whose score lies in one interval.
"""

import math
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import chain
from statistics import fmean

import numpy as np

from rulemine._core.constraints import MAX_RESULTS
from rulemine._core.database import Database
from rulemine._core.itemset_array import ItemsetArray
from rulemine._engine.association import ALL_ROWS, AssociationTests
from rulemine._engine.backend import InMemoryBackend
from rulemine._engine.kernels.state import SearchBuffers
from rulemine._engine.root_database import Workspace, estimate_occurrence_count, should_use_bitsets
from rulemine._engine.scheduler import (
    WORK_PER_CALL,
    CallResult,
    KernelWorker,
    Scheduler,
    Task,
    split_by_count,
)
from rulemine._utils.messages import format_option, format_option_name
from rulemine._utils.types import (
    BoolArray,
    FloatArray,
    Int64Array,
    IntArray,
    RecordArray,
)
from rulemine.discovery._cube_kernels import Dimensions
from rulemine.discovery._cube_search import build_dimensions, find_cube_rules
from rulemine.discovery._kernels import (
    ABSENT,
    CANDIDATE,
    CONSEQUENT_BOUNDS,
    PRESENT,
    UNREACHABLE,
    Bounds,
    RuleBuffers,
    search_rules,
)
from rulemine.discovery._ranking import compute_true_positives, create_rule_search
from rulemine.discovery._spec import Candidates, RuleSearchSpec, has_optimistic_estimate
from rulemine.errors import TooManyResultsError

_TASKS_PER_THREAD = 24
_CANDIDATES_PER_CALL = 2**15
_MAX_UNSCREENED_RULES = 30_000  # per round
_LONG_WORK = 5 * 10**8
_ESTIMATE_COUNT, _PATHS_PER_ESTIMATE = 5, 24  # for the work of a round
_MAX_ESTIMATION_ERROR = 100  # the factor by which one estimate may be below the median of all
_MAX_SAMPLING_POWER = 4
_TARGET_WORK_RATIO = 4  # between consecutive rounds
_MIN_STEP, _INITIAL_STEP, _MAX_STEP = 1.3, 2.0, 3.0  # factors by which the threshold decreases
_BASE_WORK_PER_ROUND = 3_000_000
_MAX_TRIAL_OCCURRENCES = 50_000
_MAX_TRIAL_PAIRS = 100_000  # within rows; with more, the longer antecedents would exceed `_TRIAL_WORK`
_TRIAL_WORK = 10_000_000  # about the fixed cost of the rounds that a successful trial saves
_MAX_TRIAL_RULES = 2**20  # for a trial with cubes
_LONG_ROUND_DIVISOR = 200  # a round is long if its work exceeds `max_steps / _LONG_ROUND_DIVISOR`

type _RuleFilter = Callable[[RuleBuffers, int, int], Candidates]


def make_search_too_large_error(cause: str, extra_remedy: str = "") -> TooManyResultsError:
    remedy = (
        f"Lower {format_option_name('max_len')}, give {format_option('min_support')}, "
        f"or name a {format_option('target')}{extra_remedy}."
    )
    return TooManyResultsError(cause, remedy, option="max_len")


def check_steps(steps: float, max_steps: float) -> None:
    """Raise `TooManyResultsError` if the estimated `steps` exceed `max_steps`."""
    if steps > max_steps:
        cause = (
            f"The exact search would take about {steps:.0e} steps, or {round(steps / 6e10):,.6g} minutes of one core."
        )
        raise make_search_too_large_error(cause, f"; or raise {format_option_name('max_steps')} and wait")


def are_in_score_interval(scores: FloatArray, min_score: float | None, score_limit: float | None) -> BoolArray:
    """Return the mask `min_score <= scores < score_limit`. A bound that is None does not apply."""
    reaches_min_score = np.ones(len(scores), bool) if min_score is None else scores >= min_score
    return reaches_min_score if score_limit is None else reaches_min_score & (scores < score_limit)


class _RuleWorker(KernelWorker[Candidates]):
    """Searches the antecedents whose first item lies in the task's range.

    Its output accumulates from task to task, and is filtered only when the kernel pauses, or by `flush_output`.
    """

    buffers: SearchBuffers

    def __init__(
        self, workspace: Workspace, bounds: Bounds, filter_rules: _RuleFilter, max_work: int = WORK_PER_CALL
    ) -> None:
        self._max_work = max_work
        self.buffers = workspace.allocate_buffers(bounds.max_len)
        self._root = workspace.root
        self._bounds = bounds
        self._filter_rules = filter_rules
        self._output = _allocate_rule_buffers(bounds, len(workspace.counts))

    def start_task(self, task: Task) -> None:
        self._start, self._stop = task
        self.buffers.position["depth"] = 0
        self.buffers.frames["n_unvisited"][0] = self._stop

    def prepare_call(self) -> None:
        self.buffers.position["work"] = 0

    def call_kernel(self) -> int:
        return search_rules(self._root, self.buffers, self._bounds, self._output, self._start, self._max_work)

    def collect_output(self, *, is_done: bool) -> CallResult[Candidates]:
        rules = None if is_done else self.flush_output()
        return CallResult(rules, 0 if rules is None else len(rules), work=int(self.buffers.position["work"][0]))

    def get_progress(self, *, is_done: bool) -> int:
        return self._stop - self._start if is_done else 0

    def _clear_output(self) -> None:
        self.buffers.position["n_nodes"] = self.buffers.position["n_counts"] = 0

    def flush_output(self) -> Candidates | None:
        """Clear the output buffer, and return its rules that pass `_filter_rules`, or None if it was empty."""
        position = self.buffers.position[0]
        if not position["n_counts"]:
            return None
        rules = self._filter_rules(self._output, position["n_counts"], position["n_nodes"])
        self._clear_output()
        return rules

    def estimate_subtree_work(self, rank: int, rng: random.Random) -> float:
        """Estimate the work for the antecedents whose first item is `rank`, by Knuth's method, from one random path.

        The worker's `max_work` must be 0, so that a kernel call visits one node.
        """
        self.start_task((rank, rank + 1))
        work, weight, depth = 0.0, 1.0, 0
        while True:
            self._clear_output()
            is_done = self.resume_kernel()
            position = self.buffers.position[0]
            work += weight * float(position["work"])
            if is_done:
                return work
            if position["depth"] > depth:
                depth += 1
                frame = self.buffers.frames[depth]
                child_count = int(frame["n_candidates"] - frame["n_earlier"])
                # A child's subtree grows with its number of later siblings, and so does its probability.
                power = min(self._bounds.max_len - 1 - depth, _MAX_SAMPLING_POWER)
                sibling_count = int(child_count * rng.random() ** (1 / power))
                weight *= child_count**power / ((sibling_count + 1) ** power - sibling_count**power)
                frame["n_unvisited"] = frame["n_candidates"] - sibling_count
                frame["n_earlier"] = frame["n_unvisited"] - 1


def _allocate_rule_buffers(bounds: Bounds, n_items: int) -> RuleBuffers:
    size = _CANDIDATES_PER_CALL + 2 * n_items
    consequent_bounds = np.zeros(bounds.max_len + 1, CONSEQUENT_BOUNDS)
    min_true_positives = bounds.min_true_positives[0]
    has_absent = len(bounds.absent_ranks) > 0
    first_rank = 0 if has_absent else np.argmax(min_true_positives[PRESENT] < UNREACHABLE)
    consequent_bounds[0] = (
        min_true_positives.min(),
        1 if has_absent else min_true_positives.min(),
        first_rank,
        has_absent,
    )
    return RuleBuffers(
        consequent_bounds, np.empty(size, CANDIDATE), np.zeros(size + 1, np.int64), np.empty(2 * size, np.int64)
    )


class _RoundMonitor:
    """The `LimitMonitor` of one round. It calls `on_long_search` once, when the work reaches `_LONG_WORK`."""

    def __init__(self, on_long_search: Callable[[], None], max_rules: int) -> None:
        self.work = 0
        self._max_rules = max_rules
        self._rule_count = 0
        self._on_long_search = on_long_search
        self._lock = threading.Lock()

    def record_call(self, result_count: int, total_length: int, work: int) -> None:
        with self._lock:
            has_become_long = self.work < _LONG_WORK <= self.work + work
            self.work += work
            self._rule_count += result_count
        if has_become_long:
            self._on_long_search()
        if self._rule_count > self._max_rules:
            raise make_search_too_large_error(f"More than {self._max_rules:,} rules would have to be ranked.")


class ThresholdSearch:
    """One round, which finds the rules with `min_score <= score < score_limit`. A bound that is None does not apply.

    With `dimensions`, cubes replace the last level of the tree search.
    """

    def __init__(
        self,
        data: Database,
        spec: RuleSearchSpec,
        dimensions: Dimensions | None,
        min_score: float | None,
        score_limit: float | None,
    ) -> None:
        self.work = 0
        self._dimensions = dimensions
        self._data = data
        self._spec = spec
        # The screen cannot tell which rules of negated items are positive.
        self._screens_by_strata = bool(spec.adjustment.design.format_strata()) and not spec.has_negated_items
        self._emitted_count = 0
        self.min_score = min_score
        self._score_limit = score_limit
        min_true_positives, intercepts, slopes = spec.compute_bounds(min_score)
        self._ids, n_antecedents = self._rank_items(min_true_positives[0])
        min_true_positives = np.ascontiguousarray(min_true_positives[:, :, self._ids])
        absent_thresholds = min_true_positives[0, ABSENT]
        absent_ranks = np.argsort(absent_thresholds, kind="stable")[: np.count_nonzero(absent_thresholds < UNREACHABLE)]
        self._bounds = Bounds(
            min_true_positives,
            spec.min_false_positive_reduction,
            spec.min_chi_squared,
            np.ascontiguousarray(intercepts[:, self._ids]),
            np.ascontiguousarray(slopes[:, self._ids]),
            absent_ranks,
            n_antecedents,
            spec.max_len - (dimensions is not None),
            spec.observations_per_unit,
        )

    def _rank_items(self, min_true_positives: Int64Array) -> tuple[IntArray, int]:
        """Return the item id of each rank, and the number of ranks that may be in an antecedent.

        Items that cannot be in a rule within the bounds `min_true_positives` are omitted. The others are ranked by
        ascending count, as in the engine, but targets rank last, since leaves count only targets.
        """
        counts = self._data.item_counts
        is_consequent = min_true_positives.min(axis=0) < UNREACHABLE
        is_antecedent = self._spec.is_antecedent & (counts >= min_true_positives.min(initial=UNREACHABLE))
        is_antecedent &= counts < self._data.scale.total
        ids = np.flatnonzero(is_consequent | is_antecedent)
        is_target = self._spec.is_consequent.max(axis=0)
        return ids[np.lexsort((counts[ids], is_target[ids], ~is_antecedent[ids]))], int(is_antecedent.sum())

    @cached_property
    def _workspace(self) -> Workspace:
        return Workspace(self._data, self._ids, as_bitsets=should_use_bitsets(self._data, self._ids))

    @property
    def _is_empty(self) -> bool:
        return self._bounds.n_antecedents == 0 or len(self._ids) < 2

    def _screen_by_strata(self, records: RecordArray, antecedents: ItemsetArray) -> BoolArray:
        """Return a mask of the `records` that might pass the stratified test on all rows.

        If a confounder makes all items dependent, this removes nearly all rules before they are scored and stored.
        """
        spec = self._spec
        assert spec.adjustment.tester is not None
        consequents = ItemsetArray.from_matrix(self._ids[:, None], antecedents.items.dtype)
        indices = [np.full(len(records), ALL_ROWS), records["antecedent"], len(antecedents) + records["consequent"]]
        is_absent = records["kind"] == ABSENT
        tests = AssociationTests(
            ItemsetArray.from_parts([antecedents, consequents]),
            np.array(indices),
            compute_true_positives(records["kind"], records["antecedent_count"], records["true_positives"]),
            np.where(is_absent, -1.0, 1.0),
            ~is_absent,
        )
        levels = spec.log_levels[antecedents.lengths[records["antecedent"]] - 1]
        return spec.adjustment.tester.screen_tests(tests, levels)

    def _filter_rules(self, output: RuleBuffers, n_rules: int, n_antecedents: int) -> Candidates:
        """Apply `_filter_records` to `output`, which contains `n_rules` rules with `n_antecedents` antecedents."""
        offsets = output.offsets[: n_antecedents + 1]
        items = self._ids[output.ranks[: offsets[-1]]].astype(self._data.labels.dtype)
        return self._filter_records(output.candidates[:n_rules], ItemsetArray.from_lengths(np.diff(offsets), items))

    def _filter_records(self, records: RecordArray, antecedents: ItemsetArray) -> Candidates:
        """Return the rules of `records` that score in this round's interval and pass Fisher's test on all rows."""
        spec = self._spec
        self._emitted_count += len(records)  # a race only changes when the screen starts
        if self._screens_by_strata and self._emitted_count > _MAX_UNSCREENED_RULES:
            records = records[self._screen_by_strata(records, antecedents)]
        consequents = self._ids[records["consequent"]]
        columns = (records["true_positives"], records["antecedent_count"], records["kind"], consequents)
        scores = spec.compute_scores(spec.build_contingency(*columns))
        indices = np.flatnonzero(are_in_score_interval(scores, self.min_score, self._score_limit))
        tables = spec.build_contingency(*(column[indices] for column in columns))
        indices = indices[spec.are_significant(tables, antecedents.lengths[records["antecedent"][indices]])]
        records = records[indices]
        rules = Candidates(
            antecedents.take(records["antecedent"]),
            consequents[indices],
            records["kind"],
            records["true_positives"],
            records["antecedent_count"],
            scores[indices],
        )
        return _drop_same_column_rules(rules, spec.item_columns)

    def _estimate_work(self, seed: int) -> float:
        """Estimate the work of the whole round, as the mean over paths from evenly spaced roots that `seed` selects."""
        if self._is_empty:
            return 0.0
        n_roots = self._bounds.n_antecedents
        worker = _RuleWorker(self._workspace, self._bounds, self._filter_rules, max_work=0)
        rng = random.Random(seed)
        ranks = (int((index + rng.random()) / _PATHS_PER_ESTIMATE * n_roots) for index in range(_PATHS_PER_ESTIMATE))
        return n_roots * fmean(worker.estimate_subtree_work(rank, rng) for rank in ranks)

    @cached_property
    def first_work_estimate(self) -> float:
        return self._estimate_work(0)

    @cached_property
    def work_estimates(self) -> FloatArray:
        return np.array([self.first_work_estimate, *map(self._estimate_work, range(1, _ESTIMATE_COUNT))])

    def run_trial(self) -> Candidates | None:
        """Return the rules of this round if one kernel call finds all within `_TRIAL_WORK`, and otherwise None."""
        rules = None
        if not self._is_empty:
            worker = _RuleWorker(self._workspace, self._bounds, self._filter_rules, _TRIAL_WORK)
            worker.start_task((0, self._bounds.n_antecedents))
            if not worker.resume_kernel():
                return None
            rules = worker.flush_output()
        return rules or Candidates.empty(self._data.labels.dtype)

    def find_rules(self, on_long_search: Callable[[], None], max_rules: int = MAX_RESULTS) -> Candidates:
        """Return the rules of this round, or raise `TooManyResultsError` if they exceed `max_rules`.

        `on_long_search` is called once, if the work reaches `_LONG_WORK`.
        """
        no_rules = Candidates.empty(self._data.labels.dtype)
        if self._is_empty:
            return no_rules
        workspace = self._workspace  # built here, since the build itself uses several threads
        workers: list[_RuleWorker] = []

        def create_worker() -> _RuleWorker:
            worker = _RuleWorker(workspace, self._bounds, self._filter_rules)
            workers.append(worker)
            return worker

        monitor = _RoundMonitor(on_long_search, max_rules)
        n_roots = self._bounds.n_antecedents
        tasks = split_by_count(n_roots, _TASKS_PER_THREAD)
        chunks = Scheduler(create_worker, monitor).run_tasks(tasks, "Searching", n_roots)
        if self._dimensions is not None:
            chunks += find_cube_rules(
                self._data, self._dimensions, self._bounds, self._ids, self._filter_records, monitor
            )
        self.work = monitor.work
        remaining_chunks = (rules for worker in workers if (rules := worker.flush_output()) is not None)
        return Candidates.from_parts([no_rules, *chain.from_iterable(chunks), *remaining_chunks])


def _drop_same_column_rules(rules: Candidates, columns: IntArray) -> Candidates:
    """Return the `rules` in which no antecedent item has the same table column in `columns` as the consequent."""
    if columns.max(initial=-1) < 0:
        return rules
    rule_indices = np.arange(len(rules)).repeat(rules.antecedents.lengths)
    consequent_columns = columns[rules.consequents][rule_indices]
    is_allowed = np.ones(len(rules), bool)
    is_allowed[rule_indices[(columns[rules.antecedents.items] == consequent_columns) & (consequent_columns >= 0)]] = (
        False
    )
    return rules.take(np.flatnonzero(is_allowed))


class _ThresholdSchedule:
    """Selects the `min_score` of each round. The selection affects only the running time, not the result."""

    def __init__(self, data: Database, spec: RuleSearchSpec, max_steps: float) -> None:
        dimensions = build_dimensions(data, spec, max_steps)
        self._has_cubes = dimensions is not None
        self._create_search = partial(ThresholdSearch, data, spec, dimensions)
        self._spec = spec
        self._max_steps = max_steps
        occurrence_count = estimate_occurrence_count(data, np.arange(len(data.labels)))
        pair_count = occurrence_count**2 / max(2 * len(data), 1)
        self._is_small = occurrence_count < _MAX_TRIAL_OCCURRENCES and pair_count < _MAX_TRIAL_PAIRS
        self._overhead = _BASE_WORK_PER_ROUND + 10 * occurrence_count
        self._step = _INITIAL_STEP
        self._last_work = self._overhead

    def _create_search_round(self, min_score: float, score_limit: float | None) -> ThresholdSearch:
        return self._create_search(None if self._spec.is_trivial_threshold(min_score) else min_score, score_limit)

    def try_single_round(self) -> Candidates | None:
        """Return all rules if they are quickly found without a threshold, and otherwise None."""
        if self._has_cubes:  # a threshold saves little of their work, but limits the number of rules
            with suppress(TooManyResultsError):
                return self._create_search(None, None).find_rules(lambda: None, _MAX_TRIAL_RULES)
            return None
        return self._create_search(None, None).run_trial() if self._is_small else None

    def create_first_round(self) -> ThresholdSearch:
        max_score = float(self._spec.max_scores.max(initial=-np.inf))
        is_bounded = has_optimistic_estimate(self._spec.measure) and max_score > 0
        return (
            self._create_search_round(max_score / self._step, None) if is_bounded else self._create_search(None, None)
        )

    def create_next_round(self, previous: ThresholdSearch, *, has_rules: bool) -> ThresholdSearch:
        """Return the round that follows `previous`.

        If `has_rules` is False, skip to the final round, which has no `min_score`, provided that its estimated work is
        below `_TARGET_WORK_RATIO` times that of the next regular round.
        """
        assert previous.min_score is not None
        work = previous.work + self._overhead
        is_low_work = previous.work < 4 * self._overhead
        target_step = self._step ** (math.log(_TARGET_WORK_RATIO) / math.log(max(work / self._last_work, 1.1)))
        max_step = _INITIAL_STEP if has_rules else _MAX_STEP if is_low_work else _MAX_STEP**2
        self._step = min(max(target_step, _MIN_STEP), max_step)
        self._last_work = work
        next_round = self._create_search_round(previous.min_score / self._step, previous.min_score)
        if has_rules or self._has_cubes or next_round.min_score is None or 2 * previous.work < self._overhead:
            return next_round
        final_round = self._create_search(None, previous.min_score)
        return (
            final_round
            if final_round.work_estimates.mean() < _TARGET_WORK_RATIO * next_round.work_estimates.mean()
            else next_round
        )

    def check_estimated_work(self, current: ThresholdSearch, *, has_new_rules: bool) -> None:
        """Raise `TooManyResultsError` if the estimated work of `current` exceeds `max_steps`.

        `has_new_rules` is whether the previous round added to the result. If not, a long round (see
        `_LONG_ROUND_DIVISOR`) is unlikely to complete the result, so the work of the final round is checked instead.
        """
        checks_final_round = not has_new_rules and current.min_score is not None
        max_round_steps = self._max_steps / _LONG_ROUND_DIVISOR if checks_final_round else self._max_steps
        if _MAX_ESTIMATION_ERROR * current.first_work_estimate < max_round_steps:
            return
        steps = float(np.median(current.work_estimates))
        if checks_final_round and steps > max_round_steps:
            steps = float(np.median(self._create_search(None, current.min_score).work_estimates))
        check_steps(steps, self._max_steps)


class InMemoryRuleSearch:
    """The rule search of an `InMemoryBackend`, which `create_rule_search` returns."""

    def __init__(self, backend: InMemoryBackend, spec: RuleSearchSpec, k: int, max_steps: float) -> None:
        self._backend = backend
        self._schedule = _ThresholdSchedule(backend.database, spec, max_steps)

    def iterate_score_intervals(self, count_selected: Callable[[], int]) -> Iterator[Candidates]:
        if (rules := self._schedule.try_single_round()) is not None:
            yield rules
            return
        current = self._schedule.create_first_round()
        previous_count = 0
        while True:
            has_new_rules, previous_count = count_selected() > previous_count, count_selected()
            yield current.find_rules(partial(self._schedule.check_estimated_work, current, has_new_rules=has_new_rules))
            if current.min_score is None:
                return
            current = self._schedule.create_next_round(current, has_rules=count_selected() > 0)

    def count_itemsets(self, itemsets: ItemsetArray) -> Int64Array:
        return self._backend.count_itemsets(itemsets)


create_rule_search.register(InMemoryBackend, InMemoryRuleSearch)
