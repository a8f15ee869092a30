"""No input crashes the interpreter, and the host program's global state is unchanged."""

import gc
import itertools
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse

import rulemine as rm


def make_side_effect_label(action):
    """Return a label whose first hash runs `action`, as another thread might at that moment."""

    class Label:
        def __hash__(self):
            while actions:
                actions.pop()()
            return 1

    actions = [action]
    return Label()


@pytest.mark.parametrize("change", ["pop", "clear", "grow", "replace"])
def test_changing_the_baskets_during_a_call_raises(change):
    baskets = [[f"item {index}"] for index in range(1000)]
    actions = {
        "pop": baskets.pop,
        "clear": baskets.clear,
        "grow": lambda: baskets[-1].append("late"),
        "replace": lambda: baskets.__setitem__(-1, "x"),
    }
    baskets[0] = [make_side_effect_label(actions[change])]
    with pytest.raises((RuntimeError, SystemError)):
        rm.as_transactions(baskets)


def test_a_label_with_an_unstable_hash_is_rejected():
    hashes = itertools.cycle([1, 2, 3, 1, 1, 1, 4])

    class UnstableLabel:
        def __hash__(self):
            return next(hashes)

        def __eq__(self, other):
            return True

    with pytest.raises(rm.InputError, match="hash"):
        rm.as_transactions([[UnstableLabel(), index] for index in range(1000)])


def test_a_failed_call_leaks_no_reference():
    basket = ["tea", ["unhashable"]] * 200
    before = sys.getrefcount(basket), sys.getrefcount(basket[1])
    for _ in range(5):
        with pytest.raises(rm.InputError):
            rm.as_transactions([basket])
    gc.collect()
    assert (sys.getrefcount(basket), sys.getrefcount(basket[1])) == before


def test_baskets_whose_lengths_overflow_are_rejected():
    with pytest.raises(rm.InputError, match="limit"):
        rm.as_transactions([np.zeros(3, np.int8), *[np.broadcast_to(np.int8(0), 2**62)] * 4])


@pytest.mark.parametrize(
    ("layout", "attribute"),
    [("csr", "indptr"), ("csr", "indices"), ("csc", "indptr"), ("csc", "indices"), ("coo", "row")],
)
@pytest.mark.parametrize("value", [-(10**9), 10**9])
def test_a_sparse_matrix_with_an_invalid_index_is_rejected(layout, attribute, value):
    matrix = sparse.csr_array(np.ones((4, 3))).asformat(layout)
    getattr(matrix, attribute)[1] = value
    with pytest.raises(rm.InputError, match="invalid"):
        rm.as_transactions(matrix)


@pytest.mark.parametrize("mine", [rm.mine_itemsets, rm.mine_rules])
def test_one_huge_basket_has_too_many_results(mine):
    with pytest.raises(rm.TooManyResultsError):
        mine([range(10_000)], min_count=1)


GLOBAL_STATE_SCRIPT = """
import csv, gc, io, os, sys, warnings
import formulaic, matplotlib, numba, numpy as np, pandas, pyarrow, scipy.stats, threadpoolctl
from numba.core import event

def capture_state():
    return (
        csv.field_size_limit(), gc.isenabled(), gc.get_threshold(), dict(os.environ), list(warnings.filters),
        warnings.showwarning, np.geterr(), np.random.get_state()[1].tolist(), np.random.get_state()[2],
        pyarrow.cpu_count(), [pool["num_threads"] for pool in threadpoolctl.threadpool_info()],
        sys.getrecursionlimit(), {kind: list(hooks) for kind, hooks in event._registered.items() if hooks},
    )

numba.njit(lambda: 0)()
before = capture_state()
gc.disable = gc.enable = None
import rulemine as rm
rm.mine_rules([["a", "b"], ["a"]], min_count=1, threads=1).to_pandas(sets=frozenset)
assert len(rm.read_transactions(io.StringIO('"' + "a" * 200_000 + '",b\\nb\\n')).items) == 2
data = rm.datasets.fls().iloc[:, :3].set_axis(["y", "a b", "a-b"], axis=1)
rm.bma.fit(data, formula="y ~ I(`a b` + `a-b`)", threads=1).coefficients()
namespace = {}
exec("def add_one(x): return x + 1", namespace)
print(numba.njit(namespace["add_one"])(1), [old for old, new in zip(before, capture_state()) if old != new])
"""


def test_global_state_is_unchanged():
    completed = subprocess.run([sys.executable, "-c", GLOBAL_STATE_SCRIPT], capture_output=True, text=True)
    assert completed.stdout == "2 []\n", completed.stderr
