"""The compile notice and the progress bar, in a real Jupyter kernel."""

import os
import re

import pytest
from jupyter_client import KernelManager

from tests.helpers import ROOT

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the kernel listens on Unix sockets")

SETUP = """
import sys, threading, time
import rulemine as rm
from rulemine._utils import parallel, progress

sys.modules["ipywidgets"] = None

def run_tasks(task_count, show=None):
    def run_task(index):
        time.sleep(0.01)
        if threading.current_thread() is not threading.main_thread():
            bar.advance()

    with parallel.override_options(2, show), parallel.open_progress_bar("A <b> & c", task_count) as bar:
        parallel.map_tasks(run_task, range(task_count))
"""


@pytest.fixture(scope="module")
def run_cell(tmp_path_factory):
    """A function that runs code in a kernel, and returns the type and the content of each output message."""
    directory = tmp_path_factory.mktemp("kernel")
    manager = KernelManager(transport="ipc", ip=str(directory / "s"), connection_file=str(directory / "kernel.json"))
    manager.start_kernel(env=os.environ | {"PYTHONPATH": str(ROOT), "IPYTHONDIR": str(directory)})
    client = manager.client()
    client.start_channels()

    def execute(code):
        messages = []
        reply = client.execute_interactive(code, output_hook=messages.append, timeout=120)["content"]
        assert reply["status"] == "ok", reply
        outputs = [(message["msg_type"], message["content"]) for message in messages]
        return [(kind, content) for kind, content in outputs if kind not in ("status", "execute_input")]

    try:
        client.wait_for_ready(timeout=120)
        execute(SETUP)
        yield execute
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_compiling_is_announced_once(run_cell, tmp_path):
    (tmp_path / "uncached.py").write_text(
        "from rulemine._jit.compiler import kernel\n@kernel\ndef increment(value):\n    return value + 1\n"
    )
    outputs = run_cell(f"""
import numba
from unittest.mock import patch
progress._compile_notice["printed"] = False
sys.path.append({str(tmp_path)!r})
with patch.object(numba.config, "CACHE_DIR", {str(tmp_path)!r}):
    from uncached import increment
assert increment(1) == 2
""")
    assert re.fullmatch(r"rulemine: compiling this feature, once\..*\n", "".join(out["text"] for _, out in outputs))
    assert run_cell("assert increment(1.5) == 2.5") == []


def test_worker_threads_update_one_bar_that_is_cleared_at_the_end(run_cell):
    (first_kind, first), *updates, (last_kind, last) = run_cell("run_tasks(200)")
    assert first_kind == "display_data" and "A &lt;b&gt; &amp; c <progress" in first["data"]["text/html"]
    assert 1 <= len(updates) < 50 and {kind for kind, _ in updates} == {last_kind} == {"update_display_data"}
    contents = [first, *(content for _, content in updates)]
    assert {content["transient"]["display_id"] for content in contents} == {last["transient"]["display_id"]}
    values = [float(re.search(r'value="(.*?)"', content["data"]["text/html"])[1]) for content in contents]
    assert values == sorted(set(values))
    assert not any(last["data"].values())


def test_mining_shows_a_bar_only_if_it_is_slow_and_progress_is_not_false(run_cell):
    code = "progress.DELAY_SECONDS = {}; rm.mine_rules([['a', 'b']], min_count=1, progress={}); None"
    try:
        outputs = run_cell(code.format(0, None))
        assert any("Making rules" in content["data"]["text/plain"] for kind, content in outputs if kind != "stream")
        assert run_cell(code.format(0, False)) == []
    finally:
        assert run_cell(code.format(0.5, None)) == []
