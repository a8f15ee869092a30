"""Kernels that generate rules from itemsets, compare rules with their generalizations, and apply rules to baskets."""

from typing import NamedTuple

import numpy as np

from rulemine._core.kernels.itemsets import ANTECEDENT, CONSEQUENT, ItemsetIndex, find_neighbour, get_itemset
from rulemine._jit.compiler import inlined, kernel, make_record_dtype
from rulemine._jit.intrinsics import ONE
from rulemine._utils.types import (
    Array,
    BoolArray,
    FloatArray,
    Int32Array,
    Int64Array,
    IntArray,
    RecordArray,
    UInt8Array,
    UInt64Array,
)

WRITE_RULES, BUILD_HISTOGRAM, LIST_MISSING_SIDES = range(3)  # the values of `RuleSink.action`

# The stack columns of `generate_rules` and of `compute_general_confidences`.
_POSITION, _ANTECEDENT_INDEX, _CONSEQUENT_INDEX, _CONSEQUENT_ONLY_COUNT = range(4)
_MEMO_ANTECEDENT_INDEX, _MEMO_UNION_INDEX, _MEMO_POSITION = range(3)

# The memoized confidences of an antecedent. `consequent_tag` is 1 + the index of their consequent, or 0 if unset.
MEMO = make_record_dtype([("consequent_tag", np.int64), ("general_confidence", np.float64), ("confidence", np.float64)])

type RuleIndices = tuple[IntArray, IntArray, IntArray]  # the itemset index of each antecedent, consequent and union
type RaggedItemsets = tuple[IntArray, IntArray]  # offsets and item ids


class RuleParameters(NamedTuple):
    """The counts and constraints that `generate_rules` reads."""

    itemset_counts: Int64Array
    singleton_indices: Int32Array  # for each item, the index of the itemset that contains only that item
    allowed_sides: UInt8Array  # for each item, the bit flags ANTECEDENT and CONSEQUENT
    has_side_constraints: bool  # whether some item is excluded from a side
    min_len: int
    max_count: int
    min_confidence: float
    max_consequent: int


class RuleSink(NamedTuple):
    """The output of `generate_rules`. Its `action` selects what is written.

    WRITE_RULES writes the itemset indices of each rule to `antecedents`, `consequents` and `unions`.
    BUILD_HISTOGRAM adds each rule to `histogram`, binned by the thresholds `min_counts` and `min_confidences`.
    LIST_MISSING_SIDES writes an itemset index to `antecedents` and an item to `consequents` wherever that itemset,
    with that item removed or added, is a rule side that the index lacks.

    Both writing actions continue counting past the end of their arrays, so with empty arrays they only count.
    """

    action: int
    antecedents: Int32Array
    consequents: Int32Array
    unions: Int32Array
    min_counts: Int64Array
    min_confidences: FloatArray
    histogram: Int64Array


@inlined
def _count_reached_thresholds(thresholds: Array, value: float) -> int:
    reached_count = 0
    for index in range(len(thresholds)):
        reached_count += int(thresholds[index] <= value)
    return reached_count


@inlined
def _record_missing_side(sink: RuleSink, output_count: int, itemset_index: int, item: int) -> int:
    if output_count < len(sink.antecedents):
        sink.antecedents[output_count] = itemset_index
        sink.consequents[output_count] = item
    return output_count + 1


@kernel
def generate_rules(
    index: ItemsetIndex, parameters: RuleParameters, span: tuple[int, int], stack: Int64Array, sink: RuleSink
) -> int:
    """Pass the rules of the itemsets in `span` to `sink`, and return the number of outputs.

    Items move from the antecedent to the consequent one at a time. A move never increases confidence, so a rule below
    `min_confidence` prunes its branch. `stack` is scratch space with a row per consequent size: the position of the
    next item to move, the two sides, and the number of consequent-only items that are still in the antecedent.
    """
    output_count = 0
    for union in range(span[0], span[1]):
        items = get_itemset(index, union)
        count = parameters.itemset_counts[union]
        if len(items) < parameters.min_len or count > parameters.max_count:
            continue
        consequent_only_count = 0
        if parameters.has_side_constraints:
            for item in items:
                consequent_only_count += int(parameters.allowed_sides[np.uint32(item)] & ANTECEDENT == 0)
        max_consequent = min(parameters.max_consequent, len(items) - 1)
        support_bin = _count_reached_thresholds(sink.min_counts, count)
        depth = 0  # the number of items in the consequent
        position = 0
        antecedent = union
        consequent = -1
        while True:
            if position >= len(items):
                if depth == 0:
                    break
                depth -= 1
                position = stack[depth, _POSITION]
                antecedent = stack[depth, _ANTECEDENT_INDEX]
                consequent = stack[depth, _CONSEQUENT_INDEX]
                consequent_only_count = stack[depth, _CONSEQUENT_ONLY_COUNT]
                continue
            item = items[np.uint64(position)]
            side_flags = parameters.allowed_sides[np.uint32(item)]
            pending_count = consequent_only_count if side_flags & ANTECEDENT else consequent_only_count - 1
            # A consequent-only item must move now, so its sibling branches are skipped.
            position = position + 1 if side_flags & ANTECEDENT else len(items) + position + 1
            if not side_flags & CONSEQUENT or pending_count > max_consequent - depth - 1:
                continue
            if len(items) == 2:
                new_antecedent = parameters.singleton_indices[np.uint32(items[0] ^ items[1] ^ item)]
            else:
                new_antecedent = find_neighbour(index, antecedent, item)
            if new_antecedent < 0:
                output_count = _record_missing_side(sink, output_count, antecedent, item)
                continue
            # If the antecedent count is 0, the confidence is NaN, which emits no rule but does not prune the branch.
            confidence = np.float64(count) / np.float64(parameters.itemset_counts[np.uint64(new_antecedent)])
            if confidence < parameters.min_confidence:
                continue
            new_consequent = (
                find_neighbour(index, consequent, item) if depth else parameters.singleton_indices[np.uint32(item)]
            )
            if new_consequent < 0:
                output_count = _record_missing_side(sink, output_count, consequent, item)
                continue
            if pending_count == 0 and confidence >= 0 and sink.action != LIST_MISSING_SIDES:
                if sink.action == WRITE_RULES and output_count < len(sink.antecedents):
                    row = np.uint64(output_count)
                    sink.antecedents[row] = new_antecedent
                    sink.consequents[row] = new_consequent
                    sink.unions[row] = union
                elif sink.action == BUILD_HISTOGRAM:
                    sink.histogram[support_bin, _count_reached_thresholds(sink.min_confidences, confidence)] += 1
                output_count += 1
            if depth + 1 < max_consequent:
                stack[depth, _POSITION] = position
                stack[depth, _ANTECEDENT_INDEX] = antecedent
                stack[depth, _CONSEQUENT_INDEX] = consequent
                stack[depth, _CONSEQUENT_ONLY_COUNT] = consequent_only_count
                position = position if side_flags & ANTECEDENT else position - len(items)
                depth += 1
                antecedent = new_antecedent
                consequent = new_consequent
                consequent_only_count = pending_count
    return output_count


@inlined
def _initialize_memo(memos: RecordArray, counts: Int64Array, antecedent: int, union: int, consequent_tag: int) -> None:
    memo = memos[np.uint64(antecedent)]
    memo.consequent_tag = consequent_tag
    memo.general_confidence = 0.0
    memo.confidence = np.float64(counts[np.uint64(union)]) / np.float64(counts[np.uint64(antecedent)])


@inlined
def _merge_subset_memo(memos: RecordArray, antecedent: int, subset: int) -> None:
    memo = memos[np.uint64(antecedent)]
    subset_memo = memos[np.uint64(subset)]
    memo.general_confidence = max(max(memo.general_confidence, subset_memo.confidence), subset_memo.general_confidence)


@kernel
def compute_general_confidences(
    index: ItemsetIndex,
    counts: Int64Array,
    rules: RuleIndices,
    memos: RecordArray,
    stack: Int64Array,
    out: FloatArray,
    missing: Int32Array,
) -> int:
    """Write to `out` the maximum confidence among each rule's generalizations, and return the missing itemset count.

    A generalization has the same consequent and a proper subset of the antecedent. If `rules` are grouped by
    consequent, each antecedent is visited once per group. An itemset that `index` lacks is written to a column of
    `missing`, as the index of a superset and the item to remove from it.
    """
    antecedents, consequents, unions = rules
    missing_count = 0
    for rule in range(len(out)):
        antecedent = np.int64(antecedents[rule])
        union = np.int64(unions[rule])
        consequent_tag = consequents[rule] + 1
        position = 0  # of the next item to remove from the antecedent
        depth = -1
        if memos[antecedent].consequent_tag != consequent_tag:
            _initialize_memo(memos, counts, antecedent, union, consequent_tag)
            depth = 0
        while depth >= 0:
            items = get_itemset(index, antecedent)
            if len(items) == 1 or position == len(items):
                depth -= 1
                if depth >= 0:
                    _merge_subset_memo(memos, stack[depth, _MEMO_ANTECEDENT_INDEX], antecedent)
                    antecedent = stack[depth, _MEMO_ANTECEDENT_INDEX]
                    union = stack[depth, _MEMO_UNION_INDEX]
                    position = stack[depth, _MEMO_POSITION]
                continue
            item = items[np.uint64(position)]
            position += 1
            subset = find_neighbour(index, antecedent, item)
            if subset >= 0 and memos[np.uint64(subset)].consequent_tag == consequent_tag:
                _merge_subset_memo(memos, antecedent, subset)
                continue
            subset_union = find_neighbour(index, union, item)
            if min(subset, subset_union) < 0:
                if missing_count < missing.shape[1]:
                    missing[0, missing_count] = antecedent if subset < 0 else union
                    missing[1, missing_count] = item
                missing_count += 1
                continue
            stack[depth, _MEMO_ANTECEDENT_INDEX] = antecedent
            stack[depth, _MEMO_UNION_INDEX] = union
            stack[depth, _MEMO_POSITION] = position
            depth += 1
            antecedent = subset
            union = subset_union
            position = 0
            _initialize_memo(memos, counts, antecedent, union, consequent_tag)
        out[rule] = memos[antecedents[rule]].general_confidence
    return missing_count


class RuleLists(NamedTuple):
    """The arrays of a `RuleIndex`."""

    key_offsets: Int64Array  # into `list_spans`, for each item and then for the extra item
    list_spans: Int64Array  # per list, its start and stop in `entries` and `signatures`
    entries: Int32Array
    signatures: UInt64Array  # bit `item % 64` for each antecedent item
    entry_rules: Int32Array
    entry_items: Int32Array
    antecedent_offsets: IntArray
    antecedent_items: IntArray


@inlined
def _contains_antecedent(lists: RuleLists, entry: int, has_item: BoolArray) -> bool:
    rule = lists.entry_rules[entry]
    for item in lists.antecedent_items[lists.antecedent_offsets[rule] : lists.antecedent_offsets[rule + 1]]:
        if not has_item[item]:
            return False
    return True


@inlined
def _replace_entry(top_entries: Int32Array, old_entry: int, new_entry: int) -> None:
    """Replace `old_entry`, which is in the ascending `top_entries`, by the lower `new_entry`, keeping the order."""
    index = 0
    while top_entries[index] != old_entry:
        index += 1
    while index and top_entries[index - 1] > new_entry:
        top_entries[index] = top_entries[index - 1]
        index -= 1
    top_entries[index] = new_entry


@kernel
def apply_rules(
    lists: RuleLists,
    baskets: RaggedItemsets,
    groups: Int64Array,
    scratch: tuple[BoolArray, Int64Array],
    out: Int32Array,
) -> None:
    """Write to `out[basket]` the lowest matching entries, at most one for each of the `groups` that the basket lacks.

    `out` is filled in advance with the first entry that must not be used.
    """
    offsets, items = baskets
    has_item, group_entries = scratch
    extra_id = len(lists.key_offsets) - 2
    for row in range(len(out)):
        basket, top_entries = items[offsets[row] : offsets[row + 1]], out[row]
        shift = (row + 1) << 32  # is subtracted from each group's best entry, so earlier baskets need no reset
        missing_bits = ~(ONE << np.uint64(extra_id % 64))
        for item in basket:
            has_item[item] = True
            group_entries[groups[item]] = -shift
            missing_bits &= ~(ONE << np.uint64(item % 64))
        has_item[extra_id] = True
        for index in range(len(basket) + 1):
            key = min(basket[index], extra_id) if index < len(basket) else extra_id
            for list_index in range(lists.key_offsets[key], lists.key_offsets[key + 1]):
                start, stop = lists.list_spans[list_index, 0], lists.list_spans[list_index, 1]
                if lists.entries[start] >= top_entries[-1]:
                    break
                group = groups[lists.entry_items[lists.entries[start]]]
                bound = min(top_entries[-1], group_entries[group] + shift)
                for position in range(np.uint64(start), np.uint64(stop)):
                    entry = lists.entries[position]
                    if entry >= bound:
                        break
                    if not lists.signatures[position] & missing_bits and _contains_antecedent(lists, entry, has_item):
                        _replace_entry(top_entries, bound, entry)
                        group_entries[group] = np.int64(entry) - shift
                        break
        for item in basket:
            has_item[item] = False
