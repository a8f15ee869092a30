"""Generates rules from counted itemsets, as a list, a total count or a histogram."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate, pairwise

import numpy as np

from rulemine._core.constraints import MAX_RESULTS, Constraints, Limits
from rulemine._core.itemset_array import EMPTY_IDS, ITEMSETS_PER_TASK, ItemsetArray, build_itemset_index
from rulemine._core.kernels.itemsets import ANTECEDENT, CONSEQUENT
from rulemine._utils.parallel import get_thread_count, map_tasks, open_progress_bar, split_range
from rulemine._utils.types import FloatArray, Int32Array, Int64Array, IntArray
from rulemine.results._itemset_table import ItemsetTable
from rulemine.results._kernels import (
    BUILD_HISTOGRAM,
    LIST_MISSING_SIDES,
    WRITE_RULES,
    RuleParameters,
    RuleSink,
    generate_rules,
)
from rulemine.results._significance import count_hypotheses

_COUNTING_SINK = RuleSink(
    WRITE_RULES, EMPTY_IDS, EMPTY_IDS, EMPTY_IDS, np.empty(0, np.int64), np.empty(0), np.empty((0, 0), np.int64)
)
_CANDIDATES_PER_TASK = 2**19
_MIN_ITEMSETS_PER_TASK = 2**13
_HISTOGRAM_LIMIT_FACTOR = 8  # times `max_results`: a histogram stores no rules, so only time limits their number

type Span = tuple[int, int]


class RuleGenerator:
    """Generates the rules whose antecedent and consequent together form an itemset of a table.

    After construction, `table` contains every side of every rule. If `has_subsets` is False, the input table may lack
    subsets of its itemsets, and the missing sides are counted in the data.
    """

    def __init__(self, table: ItemsetTable, constraints: Constraints, limits: Limits, *, has_subsets: bool) -> None:
        self.table = replace(table, has_subsets=has_subsets)
        self._constraints = constraints
        self._limits = limits
        lengths = table.itemsets.lengths
        self._max_length = int(lengths.max(initial=1))
        self._tasks = self._split_itemsets_into_tasks(lengths)
        self.hypothesis_count = cache(partial(count_hypotheses, self.table, constraints))  # it may require a search
        self._index_sides()
        if not has_subsets:
            self._add_missing_sides()

    def count_rules(self) -> int:
        return sum(map_tasks(lambda span: self._run_generation_kernel(span, _COUNTING_SINK), self._tasks))

    def generate_rules(self) -> Int32Array:
        """Return three rows of indices into `table`: the antecedent, the consequent and the union of each rule."""
        return self._collect_task_outputs(self._tasks, WRITE_RULES, self._limits.check_result_count)

    def generate_rule_batches(self) -> Iterator[Int32Array]:
        """Yield the output of `generate_rules` in batches of a few million rules, with no limit on their number."""
        with open_progress_bar("Ranking rules", len(self._tasks)) as progress_bar:
            for start, stop in split_range(max(len(self._tasks), 1), 4 * get_thread_count()):
                yield self._collect_task_outputs(self._tasks[start:stop], WRITE_RULES, lambda total: None)
                progress_bar.advance(stop - start)

    def compute_histogram(self, min_counts: Int64Array, min_confidences: FloatArray) -> Int64Array:
        """Return a histogram whose cell (i, j) counts the rules that meet i `min_counts` and j `min_confidences`."""
        zeros = np.zeros((len(min_counts) + 1, len(min_confidences) + 1), np.int64)
        max_rule_count = _HISTOGRAM_LIMIT_FACTOR * max(self._limits.max_results, MAX_RESULTS)
        rule_counts: list[int] = []

        def bin_rules(span: Span) -> Int64Array:
            sink = _COUNTING_SINK._replace(
                action=BUILD_HISTOGRAM, min_counts=min_counts, min_confidences=min_confidences, histogram=zeros.copy()
            )
            rule_counts.append(self._run_generation_kernel(span, sink))
            if sum(rule_counts) > max_rule_count:
                self._limits.raise_limit_error(f"more than {max_rule_count:,} rules")
            progress_bar.advance()
            return sink.histogram

        with open_progress_bar("Counting rules", len(self._tasks)) as progress_bar:
            return sum(map_tasks(bin_rules, self._tasks), zeros)

    def _split_itemsets_into_tasks(self, lengths: IntArray) -> list[Span]:
        if self._constraints.max_consequent == 1:
            task_size = max(len(lengths) // (8 * get_thread_count()), _MIN_ITEMSETS_PER_TASK)
            return split_range(len(lengths), min(task_size, ITEMSETS_PER_TASK // 2))
        cumulative_work = np.cumsum(np.exp2(np.minimum(lengths, 19)))
        total_work = cumulative_work[-1] if len(cumulative_work) else 0
        boundaries = np.searchsorted(cumulative_work, np.arange(0, total_work, _CANDIDATES_PER_TASK))
        return list(pairwise(sorted({0, *boundaries.tolist(), len(lengths)})))

    def _index_sides(self) -> None:
        constraints = self._constraints
        itemsets = self.table.itemsets
        item_count = len(self.table.marginals.labels)
        self._index = build_itemset_index(
            itemsets, item_count, max_len=self._max_length - 1, complete=self.table.has_subsets
        )
        items, indices = itemsets.select_by_length(1)
        singleton_indices = np.full(item_count, -1, np.int32)
        singleton_indices[items.ravel()] = indices
        side_flags = constraints.sides
        self._parameters = RuleParameters(
            itemset_counts=self.table.counts,
            singleton_indices=singleton_indices,
            allowed_sides=np.full(item_count, ANTECEDENT | CONSEQUENT, np.uint8) if side_flags is None else side_flags,
            has_side_constraints=side_flags is not None,
            min_len=constraints.min_len,
            max_count=constraints.max_count,
            min_confidence=constraints.min_confidence,
            max_consequent=constraints.max_consequent,
        )

    def _add_missing_sides(self) -> None:
        """Count and append missing rule sides until `table` has all. Each iteration extends consequents by one item."""
        used_ids = self.table.itemsets.find_used_items()
        missing_ids = used_ids[self._parameters.singleton_indices[used_ids] < 0]
        missing = ItemsetArray.from_matrix(missing_ids[:, None], self.table.itemsets.items.dtype)
        if not len(missing):
            missing = self._find_missing_sides()
        while len(missing):
            self.table = self.table.add_itemsets(missing, self._limits)
            self._index_sides()
            missing = self._find_missing_sides()

    def _find_missing_sides(self) -> ItemsetArray:
        indices, toggled_items, _ = self._collect_task_outputs(
            self._tasks, LIST_MISSING_SIDES, self._limits.check_pattern_count
        )
        return self.table.itemsets.toggle_items(indices, toggled_items)

    def _run_generation_kernel(self, span: Span, sink: RuleSink) -> int:
        stack = np.empty((self._max_length, 4), np.int64)
        return int(generate_rules(self._index, self._parameters, span, stack, sink))

    def _write_outputs(self, span: Span, action: int, out: Int32Array) -> int:
        sink = _COUNTING_SINK._replace(action=action, antecedents=out[0], consequents=out[1], unions=out[2])
        return self._run_generation_kernel(span, sink)

    def _collect_task_outputs(self, tasks: list[Span], action: int, check_total: Callable[[int], None]) -> Int32Array:
        """Return the three output rows of `action`, in task order.

        `check_total` receives the running number of outputs before more memory is allocated for them.
        """
        if not tasks:
            return np.empty((3, 0), np.int32)
        output_counts: list[int] = []
        offsets = self.table.itemsets.offsets
        base_offset = int(offsets[tasks[0][0]])
        # Single-item consequents yield at most one rule per item occurrence. Unwritten pages use no physical memory.
        buffer = np.empty((3, int(offsets[tasks[-1][1]]) - base_offset), np.int32)

        def run_task(span: Span) -> Int32Array:
            out = buffer[:, offsets[span[0]] - base_offset : offsets[span[1]] - base_offset]
            output_count = self._write_outputs(span, action, out)
            output_counts.append(output_count)
            check_total(sum(output_counts))
            if output_count > out.shape[1]:
                out = np.empty((3, output_count), np.int32)
                self._write_outputs(span, action, out)
            progress_bar.advance()
            return out[:, :output_count]

        with open_progress_bar("Making rules", len(tasks)) as progress_bar:
            chunks = map_tasks(run_task, tasks)
        if len(chunks) == 1:
            return np.array(chunks[0])
        outputs = np.empty((3, sum(output_counts)), np.int32)
        starts = list(accumulate((chunk.shape[1] for chunk in chunks), initial=0))
        map_tasks(lambda task: np.copyto(outputs[:, starts[task] : starts[task + 1]], chunks[task]), range(len(chunks)))
        return outputs
