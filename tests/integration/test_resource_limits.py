"""Limits on threads and memory are enforced, whether a user or a container sets them."""

import gzip
import io
import multiprocessing
import os
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pandas as pd
import proclimits
import pyarrow as pa
import pytest
import threadpoolctl

import rulemine as rm
from rulemine._utils import memory, parallel
from tests.helpers import run_command

MATRIX = np.random.default_rng(0).random((300_000, 14)) < 0.6
GROWTH = rm.datasets.fls().iloc[:, :16]


@pytest.fixture
def started_threads(monkeypatch):
    """Record each thread that starts, on a machine that reports eight processors."""
    threads = []
    parallel._get_thread_pool.cache_clear()
    original_start = threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda thread: (threads.append(thread), original_start(thread)))
    monkeypatch.setattr(os, "process_cpu_count", lambda: 8)
    monkeypatch.setattr(parallel, "_get_container_cpu_limit", parallel._get_container_cpu_limit.__wrapped__)
    monkeypatch.setattr(proclimits, "get_cpu_limit", lambda: None)
    return threads


def run_rules_workflow(directory, **options):
    rules = rm.mine_rules(MATRIX, 0.01, **options)
    rules.sort("lift").non_redundant().sound().to_pandas("fishers_exact_test")
    rules.save(directory / "rules.parquet")
    rm.export(rules, directory / "rules.csv")


def run_posterior_workflow(directory, **options):
    posterior = rm.bma.fit(GROWTH, **options)
    posterior.predictive(GROWTH)
    rm.jointness_pairs(posterior)
    rm.cluster(posterior, sweeps=20).relate()


JOBS = {
    "rules": run_rules_workflow,
    "posterior": run_posterior_workflow,
    "discover": lambda directory, **options: rm.discover(MATRIX, max_len=2, **options),
    "compare": lambda directory, **options: rm.compare(MATRIX, MATRIX[::-1], **options),
    "jointness": lambda directory, **options: rm.jointness_pairs(MATRIX, **options),
    "report": lambda directory, **options: rm.report.write(MATRIX, directory / "r.html", max_len=2, **options),
}


@pytest.mark.parametrize("job", JOBS)
def test_one_thread_starts_no_other(job, started_threads, tmp_path):
    JOBS[job](tmp_path, threads=1)
    assert not started_threads
    JOBS[job](tmp_path)
    assert started_threads


def test_the_thread_limit_applies_to_the_entire_command(started_threads, tmp_path):
    pd.DataFrame(MATRIX * 1).add_prefix("x").to_csv(tmp_path / "matrix.csv", index=False)
    run_command("rules", tmp_path / "matrix.csv", "--min-support", 0.01, "--threads", 1, "-o", tmp_path / "rules.csv")
    assert not started_threads


def test_a_container_quota_limits_the_default(started_threads, monkeypatch, tmp_path):
    monkeypatch.setattr(proclimits, "get_cpu_limit", lambda: 0.5)
    run_rules_workflow(tmp_path)
    assert not started_threads


def test_python_cpu_count_limits_the_default():
    script = "from rulemine._utils.parallel import get_thread_count; print(get_thread_count())"
    assert (
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHON_CPU_COUNT": "1"}).strip()
        == b"1"
    )


def test_nested_tasks_share_the_threads(started_threads):
    with parallel.execution_context(threads=3):
        parallel.map_tasks(lambda _: parallel.map_tasks(abs, range(8)), range(8))
    assert 1 <= len(started_threads) <= 2


def meet_at_barrier():
    barrier = threading.Barrier(2, timeout=30)
    with parallel.override_options(threads=2):
        return sorted(parallel.map_tasks(lambda _: barrier.wait(), range(2)))


def test_calls_reuse_the_threads(started_threads):
    assert [meet_at_barrier(), meet_at_barrier()] == [[0, 1]] * 2
    assert len(started_threads) == 1


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_process_starts_its_own_threads():
    meet_at_barrier()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(meet_at_barrier) == [0, 1]


@pytest.mark.parametrize("size", [0, 2**17 - 1, 2**17, 2**18 + 1])
def test_only_views_of_an_allocated_array_are_copied(size):
    values = memory.allocate_array(size, np.int64)
    values[:] = np.arange(size)
    assert values.ctypes.data % 2**21 == 0 or size < 2**17
    assert memory.copy_if_view(values) is values
    copy = memory.copy_if_view(values[:])
    assert np.array_equal(copy, np.arange(size))
    assert not np.shares_memory(copy, values)


def test_blas_and_arrow_are_limited_during_a_call_and_restored_after(monkeypatch):
    def get_pool_sizes():
        return [
            pa.cpu_count(),
            *(pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"),
        ]

    def record_pool_sizes(table):
        sizes_during_call.extend(get_pool_sizes())
        return table.n11

    monkeypatch.setattr(parallel, "_count_processors", lambda: 8)
    sizes_during_call = []
    rm.jointness(MATRIX[:50], threads=1)
    with threadpoolctl.threadpool_limits(2):
        before = get_pool_sizes()
        rm.jointness(MATRIX[:50], record_pool_sizes, threads=1)
        assert set(sizes_during_call) == {1} and get_pool_sizes() == before


@pytest.fixture
def small_container(monkeypatch):
    monkeypatch.setattr(proclimits, "get_memory_budget", lambda: SimpleNamespace(available=100_000_000))


@pytest.mark.parametrize("megabytes", [20, 200])
def test_a_file_that_exceeds_the_container_is_rejected(megabytes, small_container, tmp_path):
    (tmp_path / "baskets.csv.gz").write_bytes(gzip.compress(b"a,b,c\nb,c\n" * 100_000) * megabytes)
    with pytest.raises(rm.InputError, match=r"baskets\.csv\.gz.*memory.*scan_transactions"):
        rm.read_transactions(tmp_path / "baskets.csv.gz")


def test_results_that_exceed_the_container_are_rejected(small_container):
    with pytest.raises(rm.TooManyResultsError, match="to_arrow"):
        rm.mine_itemsets([range(21)], min_count=1).to_pandas()


def test_a_failed_allocation_while_reading_is_an_input_error():
    class OutOfMemoryStream(io.BytesIO):
        def read(self):
            raise MemoryError

    with pytest.raises(rm.InputError, match="scan_transactions"):
        rm.read_transactions(OutOfMemoryStream())


CAPPED_SCRIPT = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (8 * 2**30, 8 * 2**30))
import rulemine as rm
orders = rm.Transactions.from_long(rm.datasets.retail(), "InvoiceNo", "Description", quantity="Quantity")
halves = orders[: len(orders) // 2], orders[len(orders) // 2 :]
for job in (lambda: rm.compare(*halves, 0.001, max_len=3, threads=2), lambda: rm.read_transactions(sys.argv[1])):
    try:
        job()
    except rm.InputError as error:
        print(error.remedy)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the address space")
def test_jobs_that_exceed_the_address_space_are_rejected(tmp_path):
    (tmp_path / "baskets.csv.gz").write_bytes(gzip.compress(b"milk,bread,butter\ntea\n" * 500_000) * 91)
    arguments = [sys.executable, "-c", CAPPED_SCRIPT, tmp_path / "baskets.csv.gz"]
    completed = subprocess.run(arguments, capture_output=True, text=True)
    assert "min_support" in completed.stdout and "scan_transactions" in completed.stdout, completed.stderr
