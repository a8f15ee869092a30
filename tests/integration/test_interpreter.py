"""With an empty cache, small jobs are interpreted, with the results of the compiled kernels."""

import os
import subprocess
import sys

import numpy as np
import pytest

from rulemine._jit import interpreter
from rulemine._jit.compiler import helper
from rulemine._jit.interpreter import Interpreter
from tests.helpers import ROOT

SCRIPT = """
import sys, numpy as np, rulemine as rm
from rulemine._jit import interpreter
interpreter._BASE_SECONDS = interpreter._MAX_SECONDS = 60  # so that a slow machine compiles nothing either
rng = np.random.default_rng(0)
baskets = [[f"item {item}" for item in np.flatnonzero(row)] for row in rng.random((60, 8)) < 0.4]
baskets = [basket + ["tea", "jam"] * (index % 3 == 0) for index, basket in enumerate(baskets)]
weighted = rm.Transactions.from_baskets(baskets, weights=rng.random(60))
rules = rm.mine_rules(baskets, 0.15, 0.5)
tables = [rm.mine_itemsets(weighted, 0.15, kind=kind) for kind in ("frequent", "closed", "maximal", "generators")]
tables += [rules.non_redundant().distinct(), rm.discover(baskets), rm.mine_sequences(baskets, 0.15).rules()]
tables += [rules.recommend(baskets), rm.jointness_pairs(baskets), rm.fit_recommender(baskets).recommend_batch(baskets)]
for table in tables:
    table = table.to_pandas() if isinstance(table, rm.Results) else table
    print(table.to_csv(float_format="%.6g"))
rm.export(rules, sys.stdout.buffer)
"""


def test_small_jobs_compile_nothing_and_give_the_same_results(tmp_path):
    empty_cache = {"RULEMINE_ALWAYS_COMPILE": "0", "NUMBA_CACHE_DIR": str(tmp_path)}
    interpreted, compiled = (
        subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=ROOT, env=os.environ | environment)
        for environment in (empty_cache, {})
    )
    assert interpreted == compiled and b"tea" in compiled
    assert list(tmp_path.iterdir()) == []


@helper
def increment_element(values, index):
    values[index] += 1


def increment_repeatedly(first, second, repeat_count):
    for _ in range(repeat_count):
        increment_element(first, 1)
        increment_element(second, 0)
    return first[1]


def test_views_of_one_array_remain_aliases():
    values = np.zeros(3, np.int64)
    result = Interpreter(increment_repeatedly, is_repeatable=True).call_function(None, values, values[1:], 3)
    assert (result, type(result), values.tolist()) == (6, int, [0, 6, 0])


@pytest.mark.parametrize(("dtype", "repeat_count"), [(np.int64, 10**12), (np.int8, 100)])
def test_after_a_timeout_or_an_overflow_the_compiled_kernel_gets_the_original_arrays(dtype, repeat_count, monkeypatch):
    monkeypatch.setenv("RULEMINE_ALWAYS_COMPILE", "0")
    monkeypatch.setattr(interpreter, "_BASE_SECONDS", 0.01)
    kernel = Interpreter(increment_repeatedly, is_repeatable=True)
    values = np.zeros(3, dtype)
    arguments = values, values[1:], repeat_count
    assert kernel.accepts_arguments(arguments) and not kernel.accepts_arguments((np.zeros(10**6), values, 1))
    assert kernel.call_function(lambda *_: lambda first, *_: first.tolist(), *arguments) == [0, 0, 0]
    assert not kernel.accepts_arguments(arguments)
