"""Scans of Parquet files, on local threads and on a cluster, against in-memory mining and Spark."""

import logging
import os
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import rulemine as rm
from benchmarks import datasets
from benchmarks.harness import Job, Options, measure_in_subprocess, measure_rulemine, print_heading, print_row

SUPPORT = 0.001
ROWS_PER_FILE, SMALL_FILE_COUNT, LARGE_FILE_COUNT = 500_000, 10, 100


def write_files(directory: Path) -> list[Path]:
    paths = [directory / f"{file_index:03}.parquet" for file_index in range(LARGE_FILE_COUNT)]
    for file_index, path in enumerate(paths):
        matrix = datasets.make_sparse_baskets(ROWS_PER_FILE, seed=file_index)
        pq.write_table(pa.table({"items": pa.ListArray.from_arrays(matrix.indptr, matrix.indices)}), path)
    return paths


def compute_digest(itemsets: rm.Itemsets) -> tuple[int, int]:
    return len(itemsets), int(itemsets["count"].sum())


def prepare_scan(paths: list[Path]) -> Job:
    return Job(lambda: rm.mine_itemsets(rm.scan_transactions(paths), SUPPORT, progress=False), compute_digest)


def prepare_in_memory(paths: list[Path]) -> Job:
    return Job(lambda: rm.mine_itemsets(pq.read_table(paths), SUPPORT, progress=False), compute_digest)


def prepare_spark(paths: list[Path]) -> Job:
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    from pyspark.ml.fpm import FPGrowth
    from pyspark.sql import SparkSession

    settings = {"spark.driver.memory": "6g", "spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
    settings |= {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false", "spark.log.level": "ERROR"}
    session = SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()

    def run_fpgrowth(files: list[Path], support: float) -> list[Any]:
        return FPGrowth(minSupport=support).fit(session.read.parquet(*map(str, files))).freqItemsets.collect()

    run_fpgrowth(paths[:1], 0.05)  # warms up the JVM
    return Job(partial(run_fpgrowth, paths, SUPPORT), lambda rows: (len(rows), sum(row.freq for row in rows)))


def measure_with_peak_memory(run: Callable[[], Any]) -> tuple[float, float, Any]:
    """Call `run`, and return its time in seconds, the peak megabytes of any child process, and its result."""
    peak_memory, is_finished = [0], threading.Event()

    def sample_memory() -> None:
        while not is_finished.wait(0.05):
            peak_memory.append(max(child.memory_info().rss for child in psutil.Process().children(recursive=True)))

    threading.Thread(target=sample_memory).start()
    start_time = time.perf_counter()
    try:
        result = run()
        return time.perf_counter() - start_time, max(peak_memory) / 2**20, result
    finally:
        is_finished.set()


def measure_on_cluster(paths: list[Path], n_workers: int) -> tuple[float, float, Any]:
    from distributed import Client, LocalCluster

    options = {"threads_per_worker": 1, "memory_limit": "2GB", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=n_workers, silence_logs=logging.ERROR, **options) as cluster, Client(cluster):
        prepare_scan(paths[:6]).run()  # so that the workers have loaded their kernels
        return measure_with_peak_memory(lambda: compute_digest(prepare_scan(paths).run()))


def run_suite(options: Options) -> None:
    print_heading(
        f"Generated baskets in Parquet files, at support {SUPPORT}",
        "Baskets",
        "How",
        "Time",
        "Peak MB of a process",
        "Itemsets",
    )
    with tempfile.TemporaryDirectory() as directory:
        paths = write_files(Path(directory))
        small_paths, measurements = paths[:SMALL_FILE_COUNT], {}
        measurements["in memory"] = measure_rulemine(partial(prepare_in_memory, small_paths))
        measurements["scan, local threads"] = measure_rulemine(partial(prepare_scan, small_paths))
        if "Spark" not in options.skip:
            measurements["Spark MLlib, local"] = measure_in_subprocess(
                partial(prepare_spark, small_paths), 20 * options.timeout
            )
        for method, measurement in measurements.items():
            if not measurement.failure and measurement.digest != measurements["in memory"].digest:
                raise SystemExit(f"{method} gives {measurement.digest}, not {measurements['in memory'].digest}")
            print_row(
                f"{SMALL_FILE_COUNT * ROWS_PER_FILE:,}",
                method,
                measurement,
                "" if "Spark" in method else f"{measurement.peak_mb:.0f}",
                measurement.digest and f"{measurement.digest[0]:,}",
            )
        measurement = measure_in_subprocess(partial(prepare_scan, paths))
        print_row(
            f"{LARGE_FILE_COUNT * ROWS_PER_FILE:,}",
            "scan, local threads",
            measurement,
            f"{measurement.peak_mb:.0f}",
            f"{measurement.digest[0]:,}",
        )
        for files, n_workers in ((small_paths, 2), (paths, 2), (paths, 1)):
            seconds, peak_memory, result = measure_on_cluster(files, n_workers)
            method = f"scan, {n_workers} worker{'s' * (n_workers > 1)} capped at 2 GB"
            print_row(
                f"{len(files) * ROWS_PER_FILE:,}", method, f"{seconds:.3g} s", f"{peak_memory:.0f}", f"{result[0]:,}"
            )
