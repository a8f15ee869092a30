"""The process that compiles the successors of a search kernel."""

import contextlib
import os
import subprocess
import sys
import time

import psutil
import pytest

from rulemine._jit import background
from rulemine._jit.interpreter import force_compilation
from rulemine._utils.parallel import execution_context
from tests.helpers import ROOT

LIST_SUCCESSORS = """
from rulemine._jit.interpreter import Interpreter
from rulemine.compiling import _compile_successors

def record_decision(self, arguments, accepts_arguments=Interpreter.accepts_arguments):
    if not accepts_arguments(self, arguments):
        print(self._function.__name__)
    return True

Interpreter.accepts_arguments = record_decision
_compile_successors("{}")
"""
START_AND_EXIT = """
import os, pathlib, psutil, pyarrow
from rulemine._jit.background import start_successor_compilation
pyarrow.set_cpu_count(2)
for _ in range(2):
    start_successor_compilation("search_rules", pathlib.Path(os.environ["NUMBA_CACHE_DIR"]))
print(*(child.pid for child in psutil.Process().children()), flush=True)
os._exit(0)
"""


def run_with_empty_cache(script, cache_directory):
    environment = os.environ | {"RULEMINE_ALWAYS_COMPILE": "0", "NUMBA_CACHE_DIR": str(cache_directory)}
    return subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, env=environment, text=True).split()


@pytest.mark.parametrize(
    ("kernel_name", "successor"),
    [("search_frequent_itemsets", "generate_rules"), ("search_rules", "count_sorted_itemsets")],
)
def test_only_the_kernels_after_the_search_are_compiled(kernel_name, successor, tmp_path):
    names = run_with_empty_cache(LIST_SUCCESSORS.format(kernel_name), tmp_path)
    assert successor in names and kernel_name not in names and "drop_duplicates" not in names


def test_one_process_starts_and_exits_with_its_parent(tmp_path):
    [process_id] = run_with_empty_cache(START_AND_EXIT, tmp_path)
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(int(process_id))
        while process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.01)
    assert list(tmp_path.iterdir()) == []


def test_no_process_starts_where_it_is_useless_or_not_allowed(tmp_path, monkeypatch):
    monkeypatch.setenv("RULEMINE_ALWAYS_COMPILE", "0")
    (tmp_path / "file").touch()
    assert not background._can_start_process(tmp_path / "file" / "cache")
    with execution_context(threads=1):
        assert not background._can_start_process(tmp_path)
    with force_compilation():
        assert not background._can_start_process(tmp_path)
    monkeypatch.setattr(sys, "executable", "/usr/bin/uwsgi")
    assert not background._can_start_process(tmp_path)
