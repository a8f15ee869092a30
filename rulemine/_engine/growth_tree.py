"""The search tree of a pattern-growth kernel, and the worker that calls the kernel on some of its subtrees."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rulemine._engine.kernels.pattern_growth import (
    CURSOR,
    FRAME,
    PATTERN_RECORD,
    STACK_COUNT,
    GrowthBuffers,
    GrowthRoot,
)
from rulemine._engine.scheduler import KernelWorker, Task, split_by_cost
from rulemine._utils.types import FloatArray, IntArray, RecordArray, UInt32Array

CHUNK_SIZE = 2**15
_COST_EXPONENT = 1.5  # the estimated cost of a subtree is this power of its bound


class OutputChunk(NamedTuple):
    """The front-coded `records` and `tokens` from one pattern-growth kernel call."""

    records: RecordArray
    tokens: UInt32Array
    total_length: int  # of the decoded patterns


class Node(NamedTuple):
    """The pattern `path`, with `children` whose occurrences are in `root`."""

    path: UInt32Array
    root: GrowthRoot
    children: RecordArray


class Subtrees(NamedTuple):
    """The subtrees of the children of `node` in `child_range`."""

    node: Node
    child_range: Task

    def estimate_costs(self) -> FloatArray:
        return np.maximum(self.node.children["bound"][slice(*self.child_range)], 1.0) ** _COST_EXPONENT

    def split_children(self, cost_per_task: float) -> list[Subtrees]:
        offset = self.child_range[0]
        spans = split_by_cost(self.estimate_costs(), cost_per_task)
        return [Subtrees(self.node, (offset + start, offset + stop)) for start, stop in spans]


@dataclass(frozen=True)
class GrowthTree:
    """A search tree. `kernel` is called with `root`, a thread's buffers, parameters and a work budget."""

    kernel: Callable[[GrowthRoot, GrowthBuffers, Any, int], int]
    root: GrowthRoot
    children: RecordArray  # of the root
    initial_statistics: RecordArray  # per token, all zero
    max_length: int  # of a pattern, in tokens
    prunes_siblings: bool = False  # whether visiting a node may prune its later siblings of at most its count
    measure_suffixes: Callable[[RecordArray], IntArray] | None = None  # of occurrences, if the bounds ignore them

    def select_subtrees(self, child_range: Task) -> Subtrees:
        return Subtrees(Node(np.empty(0, np.uint32), self.root, self.children), child_range)


class GrowthWorker(KernelWorker[None]):
    """Calls the kernel on the subtrees that `load_subtrees` has selected, with `parameters` and `max_work`."""

    buffers: GrowthBuffers
    parameters: object
    max_work: int

    def __init__(self, tree: GrowthTree, chunk_size: int) -> None:
        self._tree = tree
        self.buffers = GrowthBuffers(
            entries=tree.root.entries[:0].copy(),
            occurrences=tree.root.occurrences[:0].copy(),
            children=tree.children[:0].copy(),
            required_sizes=np.zeros(STACK_COUNT, np.int64),
            cursor=np.zeros(1, CURSOR),
            frames=np.zeros(tree.max_length + 2, FRAME),
            path=np.empty(tree.max_length + 1, np.uint32),
            token_statistics=tree.initial_statistics.copy(),
            touched_tokens=np.empty(len(tree.initial_statistics) + 1, np.uint32),
            scratch=np.empty(max(tree.max_length + 1, 8), np.int64),
            records=np.empty(chunk_size, PATTERN_RECORD),
            tokens=np.empty(2 * chunk_size + 16 * (tree.max_length + 1), np.uint32),
        )

    def load_subtrees(self, subtrees: Subtrees) -> None:
        path, self._root, children = subtrees.node
        start, stop = subtrees.child_range
        if not len(path):  # below the root, the sequence kernel also reads the siblings outside the range
            children, start, stop = children[start:stop], 0, stop - start
        self.buffers.required_sizes[:] = 0, 0, len(children)
        self.grow_buffers()
        buffers = self.buffers
        buffers.children[: len(children)] = children
        buffers.path[: len(path)] = path
        buffers.frames[: len(path)] = 0
        buffers.frames[len(path)] = start, stop, 0, 0, len(children)
        buffers.cursor["depth"] = buffers.cursor["root_depth"] = len(path)
        buffers.cursor["max_depth"] = len(buffers.frames)

    def start_task(self, task: Task) -> None:
        self.load_subtrees(self._tree.select_subtrees(task))

    def prepare_call(self) -> None:
        for counter in ("prefix_length", "n_records", "n_tokens", "work"):
            self.buffers.cursor[counter] = 0

    def call_kernel(self) -> int:
        return self._tree.kernel(self._root, self.buffers, self.parameters, self.max_work)
