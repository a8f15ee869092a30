import copy
import errno
import json
import os
import pickle
import subprocess
import sys
import tempfile
import threading

import numpy as np
import openpyxl
import pandas as pd
import pyarrow.parquet as pq
import pytest

import rulemine as rm
from rulemine._serialization.files import write_atomically
from rulemine.results import _results
from tests.helpers import COMMAND, get_rule_counts, parse_baskets

pytestmark = pytest.mark.quick
MATRIX = np.random.default_rng(0).random((400, 14)) < 0.6
RULES = rm.mine_rules(MATRIX, min_count=30)
requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs /dev/stdout and resource limits")


@pytest.mark.parametrize("name", ["r.csv", "r.jsonl", "r.parquet", "r.xlsx"])
def test_batches_are_exported_as_one_table(name, tmp_path, monkeypatch):
    monkeypatch.setattr(_results, "_OCCURRENCES_PER_BATCH", 500)
    rules = RULES[:1500]
    rm.export(rules, tmp_path / name, ["improvement"])
    reader = {"csv": pd.read_csv, "parquet": pd.read_parquet, "xlsx": pd.read_excel}.get(name[2:])
    frame = reader(tmp_path / name) if reader else pd.read_json(tmp_path / name, lines=True)
    antecedents = [tuple(json.loads(cell) if isinstance(cell, str) else cell) for cell in frame["antecedent"]]
    assert antecedents == rules["antecedent"].tolist()
    np.testing.assert_allclose(frame["improvement"], rules["improvement"], atol=1e-12)
    if name == "r.parquet":
        assert pq.read_metadata(tmp_path / name).num_row_groups > 5
        assert get_rule_counts(rm.load(tmp_path / name).non_redundant()) == get_rule_counts(rules.non_redundant())


def test_to_pandas_raises_if_the_frame_exceeds_available_memory(monkeypatch):
    monkeypatch.setattr(_results, "fits_in_memory", lambda size: size < 1e6)
    itemsets = rm.mine_itemsets([range(17)], min_count=1)
    with pytest.raises(rm.TooManyResultsError, match="to_arrow"):
        itemsets.to_pandas()
    assert len(itemsets.to_arrow()) == 2**17 - 1


def test_pickled_results_exclude_the_database():
    large_matrix = np.tile(MATRIX, (200, 1))
    rules = rm.mine_rules(large_matrix, min_count=6000, top_k=10, by="lift")
    for results in (rules, rm.mine_itemsets(large_matrix, top_k=10)):
        assert len(pickle.dumps(results)) < 5000
        assert pickle.loads(pickle.dumps(results)).to_pandas().equals(results.to_pandas())
    assert pickle.loads(pickle.dumps(rules))["improvement"].tolist() == rules["improvement"].tolist()
    assert len(copy.deepcopy(rules).rows(0)) == rules["count"][0]


@rm.measures.register("joint_count")
def get_joint_count(table):
    return table.n11


def test_measures_rows_and_errors_can_be_pickled():
    for measure in [*rm.measures.select(scope="table"), rm.measures.generalized_mean(0.3)]:
        if measure.builtin or measure is get_joint_count:
            table = rm.Contingency(30, 10, 20, 40)
            assert pickle.loads(pickle.dumps(measure))(table) == measure(table)
    rule = next(iter(RULES))
    assert pickle.loads(pickle.dumps(rule)) == rule
    error = pickle.loads(pickle.dumps(rm.InputError("Why.", "How.", option="k", place="f.csv")))
    assert (str(error), error.option) == ("f.csv: Why. How.", "k")


def test_results_support_membership_tests():
    rules = rm.mine_rules(parse_baskets("abc ab c"), min_count=1)
    first_rule = next(iter(rules))
    assert all(
        candidate in rules
        for candidate in (rules[0], rules[2:5], first_rule, (first_rule.antecedent, first_rule.consequent))
    )
    assert not any(candidate in rules[1:] for candidate in (rules[0], rules, first_rule, "lift", 3, (["z"], ["a"])))
    itemsets = rm.mine_itemsets(parse_baskets("abc ab c"), min_count=2)
    assert (
        itemsets[0] in itemsets and ["b", "a"] in itemsets and {"a", "c"} not in itemsets and rules[0] not in itemsets
    )


def test_export_preserves_large_integers_and_missing_values(tmp_path):
    ids = [123456789012345678, 123456789012345679, 5]
    frame = pd.DataFrame({"id": ids, "text": ["a", np.nan, None], "flag": pd.array([True, None, False], "boolean")})
    frame["n"] = pd.array([1, None, 2**60], "Int64")
    rm.export(frame, tmp_path / "f.xlsx")
    assert [int(cell.value) for cell in openpyxl.load_workbook(tmp_path / "f.xlsx").active["A"][1:]] == ids
    rm.export(frame, tmp_path / "f.csv")
    lines = (tmp_path / "f.csv").read_text().splitlines()
    assert lines[2:] == [f"{ids[1]},,,", f"5,,false,{2**60}"]


def test_exporting_a_non_table_raises(tmp_path):
    with pytest.raises(rm.InputError, match=r"Posterior is not an exportable table.*summary"):
        rm.export(rm.bma.fit(rm.datasets.fls().iloc[:, :3]), tmp_path / "p.csv")
    assert not list(tmp_path.iterdir())


def test_a_read_only_file_is_not_replaced(tmp_path):
    for name in ("r.csv", "r.parquet"):
        (tmp_path / name).write_text("original")
        (tmp_path / name).chmod(0o444)
        with pytest.raises(rm.InputError, match="read-only"):
            rm.export(RULES, tmp_path / name)
        assert (tmp_path / name).read_text() == "original"


@requires_posix
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(("rule_count", "max_file_size"), [(2000, 5000), (2, 1200)])
def test_failed_workbook_export_leaves_no_files(rule_count, max_file_size, tmp_path, monkeypatch):
    import resource

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_size, limits[1]))
    try:
        with pytest.raises(rm.InputError, match="Cannot write"):
            rm.export(RULES[:rule_count], tmp_path / "r.xlsx")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


@requires_posix
def test_export_appends_to_redirected_standard_output(tmp_path):
    (tmp_path / "b.csv").write_text("a,b\na\n")
    (tmp_path / "log").write_text("earlier\n")
    with (tmp_path / "log").open("a") as log:
        subprocess.run([*COMMAND, "itemsets", tmp_path / "b.csv", "-o", "/dev/stdout"], stdout=log, check=True)
    assert (tmp_path / "log").read_text().startswith("earlier\nitemset,count")


@requires_posix
def test_tasks_run_after_the_main_thread_exits():
    thread_body = "time.sleep(0.3); print(use_execution_context(run_tasks)(threads=2))"
    code = "import threading, time\nfrom rulemine._utils.parallel import map_tasks, use_execution_context\n"
    code += f"def run_tasks(threads): return map_tasks(abs, [-1, -2])\ndef run_later(): {thread_body}\n"
    code += "threading.Thread(target=run_later).start()"
    completed = subprocess.run([sys.executable, "-c", code], capture_output=True)
    assert completed.stdout == b"[1, 2]\n"


def test_a_disk_error_while_writing_is_raised_and_keeps_the_old_file(tmp_path, monkeypatch):
    has_failed = threading.Event()

    def fail_first_fsync(descriptor):
        if not has_failed.is_set():
            has_failed.set()
            raise OSError(errno.EIO, "Input/output error")

    (tmp_path / "rules.csv").write_text("old")
    monkeypatch.setattr(os, "fsync", fail_first_fsync)
    with pytest.raises(rm.InputError, match="Input/output error"), write_atomically(tmp_path / "rules.csv") as stream:
        stream.write(b"new")
        has_failed.wait(30)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
