"""A min-heap of fixed size, which retains the largest of the values that are offered to it."""

from rulemine._jit.compiler import inlined
from rulemine._utils.types import Int64Array


@inlined
def replace_heap_minimum(heap: Int64Array, value: int) -> None:
    index = 0
    while 2 * index + 1 < len(heap):
        child_index = 2 * index + 1
        if child_index + 1 < len(heap) and heap[child_index + 1] < heap[child_index]:
            child_index += 1
        if heap[child_index] >= value:
            break
        heap[index] = heap[child_index]
        index = child_index
    heap[index] = value
