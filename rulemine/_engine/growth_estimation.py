"""Estimates the size of a pattern-growth search tree by random probes."""

import numpy as np

from rulemine._engine.growth_tree import CHUNK_SIZE, GrowthTree, GrowthWorker
from rulemine._engine.scheduler import WORK_PER_CALL
from rulemine._engine.size_estimation import EVIDENCE_THRESHOLD, MAX_ESTIMATION_WORK, WORK_PER_STEP, sample_child
from rulemine._utils.types import FloatArray, RecordArray

_MAX_LOOKAHEAD_OCCURRENCES = 50_000
_SIZE_EXPONENT = 3.0  # the estimated size of a subtree is this power of the sum of its children's bounds
_MAX_SUFFIX_SAMPLE_SIZE = 128  # occurrences per child


class GrowthTreeEstimator:
    """A `TreeSizeEstimator` that follows a random path to a leaf, and weights each node by its inverse probability.

    Where that is cheap, a probe first visits all children of a node. It then counts their results exactly,
    and samples them by the bounds of their own children.
    """

    def __init__(self, tree: GrowthTree, parameters: object, threshold: int) -> None:
        self._tree = tree
        self._threshold = threshold
        self._worker = GrowthWorker(tree, CHUNK_SIZE)
        self._worker.parameters = parameters
        self._rng = np.random.default_rng(0)
        self.work = 0

    def _call_kernel(self, max_work: int) -> tuple[bool, int]:
        """Resume the kernel, and return whether it finished and its number of results."""
        self._worker.max_work = max_work
        is_done = self._worker.resume_kernel()
        cursor = self._worker.buffers.cursor[0]
        self.work += WORK_PER_STEP + int(cursor["work"])
        return is_done, int(cursor["n_records"])

    def _visit_children(self, depth: int) -> int:
        """Visit the children of the frame at `depth` without descending, rewind it, and return the result count."""
        cursor, frame = self._worker.buffers.cursor[0], self._worker.buffers.frames[depth]
        first_child, max_depth = frame["next"], cursor["max_depth"]
        cursor["max_depth"] = depth
        is_done, result_count = False, 0
        while not is_done and self.work <= MAX_ESTIMATION_WORK:
            is_done, call_result_count = self._call_kernel(WORK_PER_CALL)
            result_count += call_result_count
        frame["next"], cursor["depth"], cursor["max_depth"] = first_child, depth, max_depth
        return result_count

    def _estimate_sizes(self, depth: int, children: RecordArray) -> FloatArray:
        """Return a score for each of the `children` at `depth` that increases with the size of its subtree."""
        scores = children["bound"] - float(self._threshold) + 1
        occurrence_counts = children["stop"] - children["start"]
        if self._tree.measure_suffixes is None or not occurrence_counts.all():
            return scores
        sample_size = min(max(2**14 // len(children), 4), _MAX_SUFFIX_SAMPLE_SIZE, int(occurrence_counts.max()))
        indices = children["start"][:, None] + occurrence_counts[:, None] * np.arange(sample_size) // sample_size
        occurrences = self._worker.buffers.occurrences if depth else self._tree.root.occurrences
        self.work += WORK_PER_STEP + 50 * indices.size
        return scores * (self._tree.measure_suffixes(occurrences.take(indices)) ** 3.0).mean(axis=1)

    def _apply_sibling_pruning(self, depth: int, index: int) -> int:
        """Visit the siblings that may prune child `index` of the frame at `depth`, and return the child's new index."""
        buffers = self._worker.buffers
        frame = buffers.frames[depth]
        children = buffers.children[frame["next"] :][: index + 1]
        children = children[children["count"] >= children["count"][-1]]
        if len(children) > 1:
            frame["stop"] = frame["next"] + len(children)
            buffers.children[frame["next"] : frame["stop"]] = children
            self._visit_children(depth)
        return len(children) - 1

    def run_probe(self, limit: int) -> tuple[float, float]:
        self._worker.start_task((0, len(self._tree.children)))
        frames = self._worker.buffers.frames
        weight = 1 / limit
        result_ratio = visited_ratio = 0.0
        for depth, frame in enumerate(frames):
            if frame["next"] == frame["stop"] or result_ratio > EVIDENCE_THRESHOLD or self.work > MAX_ESTIMATION_WORK:
                break
            child_slice = slice(frame["next"], frame["stop"])
            children = self._worker.buffers.children[child_slice]
            looks_ahead = depth > 0 and (children["stop"] - children["start"]).sum() < _MAX_LOOKAHEAD_OCCURRENCES
            if looks_ahead:
                visited_ratio += weight * len(children)
                result_ratio += weight * self._visit_children(depth)
                sizes = self._worker.buffers.children["child_bound_sum"][child_slice] ** _SIZE_EXPONENT
                if not sizes.any():
                    break
                index = int(self._rng.choice(len(sizes), p=sizes / sizes.sum()))
                probability = sizes[index] / sizes.sum()
            else:
                sizes = self._estimate_sizes(depth, children)
                index, probability = sample_child(sizes, 0, self._rng)
                if self._tree.prunes_siblings and depth > 0:
                    index = self._apply_sibling_pruning(depth, index)
            if self.work > MAX_ESTIMATION_WORK:  # the pruning may be incomplete
                break
            frame["next"] += index
            frame["stop"] = frame["next"] + 1
            frames[depth + 1] = 0  # stays empty if the child is pruned
            weight = min(weight / probability, 1e40)
            _, result_count = self._call_kernel(0)  # visits one node
            if not looks_ahead:
                visited_ratio += weight
                result_ratio += weight * result_count
        return result_ratio, visited_ratio
