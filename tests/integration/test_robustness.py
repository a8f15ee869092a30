"""Behaviour under concurrency, interrupts, a full disk, corrupt files and missing dependencies."""

import gzip
import io
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rulemine as rm
from rulemine._utils import parallel
from tests.helpers import ROOT, get_itemset_counts
from tests.oracles import itemsets as oracle

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals and resource limits")
MATRIX = np.random.default_rng(0).random((3000, 12)) < 0.5


def mine_counts(min_count):
    return get_itemset_counts(rm.mine_itemsets(MATRIX, min_count=min_count, threads=2))


def test_calls_from_several_threads():
    with ThreadPoolExecutor(6) as pool:
        assert (
            list(pool.map(mine_counts, [150, 300] * 6))
            == [oracle.run_eclat(MATRIX, 150), oracle.run_eclat(MATRIX, 300)] * 6
        )


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_calls_after_a_fork():
    expected = oracle.run_eclat(MATRIX, 150)
    assert mine_counts(150) == expected
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(mine_counts, [150, 150]).get(120) == [expected] * 2


@pytest.mark.parametrize("name", ["r.parquet", "r.csv", "r.jsonl", "r.xlsx"])
def test_a_full_disk_while_saving_keeps_the_old_file(name, tmp_path):
    import resource

    rules, limits = rm.mine_rules(MATRIX, min_count=150), resource.getrlimit(resource.RLIMIT_FSIZE)
    rm.export(rules, tmp_path / name)
    before = (tmp_path / name).read_bytes()
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        with pytest.raises(rm.InputError, match="Cannot write"):
            rm.export(rules[::-1], tmp_path / name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


WIDE_MATRIX = np.random.default_rng(0).random((4000, 300)) < 0.5
LONG_JOBS = {
    "itemsets": lambda is_large: rm.mine_itemsets(WIDE_MATRIX, 0.01 if is_large else 0.2, kind="maximal", min_len=50),
    "grid": lambda is_large: rm.rule_grid(
        [range(22 if is_large else 3)], [1], max_len=None, max_consequent=None, max_results=None
    ),
    "discovery": lambda is_large: rm.discover(WIDE_MATRIX[:, : 300 if is_large else 5], max_len=6, max_steps=None),
    "sampling": lambda is_large: rm.bma.fit(rm.datasets.fls(), burn=10**10 if is_large else 10**5),
    "enumeration": lambda is_large: rm.bma.fit(rm.datasets.fls().iloc[:, : 27 if is_large else 3], method="enumerate"),
    "clustering": lambda is_large: rm.cluster(MATRIX, sweeps=10**6 if is_large else 10),
    "pairs": lambda is_large: rm.jointness_pairs(
        np.random.default_rng(0).random((3000, 2000 if is_large else 3)) < 0.5
    ),
}


@pytest.mark.parametrize("job", LONG_JOBS)
def test_sigint_stops_every_thread(job, monkeypatch):
    LONG_JOBS[job](False)
    pool = ThreadPoolExecutor()
    monkeypatch.setattr(parallel, "_get_thread_pool", cache(lambda size: pool))
    before, is_interrupted = set(threading.enumerate()), threading.Event()

    def send_interrupts():
        while not is_interrupted.wait(0.4):  # Python drops an interrupt that is raised in a finaliser
            os.kill(os.getpid(), signal.SIGINT)

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=send_interrupts).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            LONG_JOBS[job](True)
    finally:
        is_interrupted.set()
        signal.signal(signal.SIGINT, previous_handler)
    pool.shutdown(wait=False)  # idle threads then exit
    for thread in set(threading.enumerate()) - before:
        thread.join(30)
        assert not thread.is_alive()


byte_edits = st.lists(
    st.tuples(
        st.floats(0, 1),
        st.integers(0, 4),
        st.binary(max_size=2) | st.sampled_from([b",", b";", b'"', b"\n", b"\r", b" ", b"1", b"-"]),
    ),
    min_size=1,
    max_size=3,
)


def corrupt_bytes(content, changes, same_length=False):
    """Return `content` after `changes`, each a relative position, a number of bytes to delete and bytes to insert."""
    for relative_position, deleted_count, inserted in changes:
        offset = int(relative_position * len(content))
        content = content[:offset] + inserted + content[offset + (len(inserted) if same_length else deleted_count) :]
    return content


def serialize_matrix(method):
    options = {"write_index": False, "time_stamp": pd.Timestamp(0)} if method == "to_stata" else {"index": False}
    getattr(pd.DataFrame(MATRIX[:9, :3] * 1, columns=["a", "b", "w"]), method)(stream := io.BytesIO(), **options)
    return stream.getvalue()


INVOICE_OPTIONS = {"basket": ["k", "d"], "item": "i", "quantity": "q", "filter": "d>=2026-01-05", "merge_case": True}
FILES = [
    ("b.csv", b'milk,"tea, green"\nmilk\njam,milk,tea\n', {}),
    ("b.csv", b"id,w,items\nT1,2,a,b\nT2,0.5,a\n", {"layout": "baskets", "weights": "w"}),
    ("b.dat", b"1 2 3\n2 3\n4\n", {}),
    ("m.csv", b"id;a;b;w\nx;yes;0;1,5\ny;1;TRUE;2\n", {"weights": "w"}),
    ("l.csv", b"order,item\n1,a\n1,b\n2,a\n", {"basket": "order", "item": "item"}),
    ("l.csv", "1\ta\n1\tb\n2\ta\n".encode("utf-16"), {"layout": "long"}),
    ("t.csv", b"age,town\n1.5,a\n2,b\n3,a\n4,a\n7,b\n", {"layout": "table"}),
    ("c.csv", b'id,items\n1,"a,b"\n2,a\n3,"b,c"\n', {}),
    ("p.csv", b""",0\n0,"['a', 'b']"\n1,['a']\n2,"[1, 2]"\n""", {}),
    ("i.csv", b"k,i,q,d\n1,a,2,1/13/2026\n1,b,-1,2/1/2026\n2,a,1,3/2/2026\n", INVOICE_OPTIONS),
    ("d.arff", b"@relation r\n@attribute a {t}\n@attribute b {x,y}\n@attribute c real\n@data\nt,x,1\n?,'y',2\n", {}),
    ("s.arff", b"@relation r\n@attribute a {t}\n@attribute b {0,1}\n@data\n{0 t}\n{0 t, 1 1}\n{}\n", {}),
    ("u.txt", b"@ITEM=1=a\n# b\n1 2:9:4 5\n1:3:3\n", {}),
    ("o.tab", b"a\tb\tw\nd\tc\tc\n\tclass\tweight\nx\t1\t2\ny\t?\t1\n", {}),
    ("b.json", b'[{"id": 1, "items": ["a", "b"]}, {"id": 2, "items": ["a"]}]', {}),
    ("b.jsonl", b'{"id": 1, "items": ["a", "b"]}\n{"id": 2, "items": ["a"]}\n', {}),
    ("m.dta", serialize_matrix("to_stata"), {}),
    ("m.csv.gz", gzip.compress(serialize_matrix("to_csv"), mtime=0), {}),
    ("m.parquet", serialize_matrix("to_parquet"), {}),
    ("m.xlsx", serialize_matrix("to_excel"), {}),
]


@pytest.mark.parametrize(("name", "content", "options"), FILES, ids=[name for name, *_ in FILES])
@settings(max_examples=int(os.environ.get("RULEMINE_EXAMPLES", 100)))
@given(changes=byte_edits)
def test_corrupt_data_gives_a_result_or_an_input_error(tmp_path, name, content, options, changes):
    (tmp_path / name).write_bytes(
        corrupt_bytes(content, changes, same_length=name.endswith((".gz", ".parquet", ".xlsx", ".dta")))
    )
    try:
        transactions = rm.read_transactions(tmp_path / name, **options)
    except rm.InputError:
        return
    itemsets, rows = rm.mine_itemsets(transactions, min_count=1, max_len=1), list(transactions)
    assert get_itemset_counts(itemsets) == pytest.approx(
        {key: oracle.count_itemset(rows, key, transactions.weights) for key in get_itemset_counts(itemsets)}
    )
    assert name != "m.csv.gz" or np.array_equal(transactions.to_matrix(), MATRIX[:9, :3])


@pytest.mark.parametrize("name", ["transactions", "matrix", "itemsets", "rules", "posterior"])
@settings(max_examples=int(os.environ.get("RULEMINE_EXAMPLES", 100)))
@given(changes=byte_edits, same_length=st.booleans())
def test_a_corrupt_saved_file_is_rejected_or_loads_unchanged(tmp_path, name, changes, same_length):
    original = ROOT / "tests" / "data" / "version_1" / f"{name}.parquet"
    (tmp_path / "file").write_bytes(corrupt_bytes(original.read_bytes(), changes, same_length))
    try:
        loaded = rm.load(tmp_path / "file")
    except rm.InputError:
        return
    method_name = "summary" if name == "posterior" else "to_pandas"
    assert getattr(loaded, method_name)().equals(getattr(rm.load(original), method_name)())


@pytest.mark.parametrize(
    ("module", "attribute", "extra"),
    [("matplotlib", "plot", "plot"), ("jinja2", "report", "plot"), ("dask", "scan_transactions", "dask")],
)
def test_a_missing_extra_names_its_install_command(module, attribute, extra):
    code = f"import sys; sys.modules[{module!r}] = None; import rulemine; rulemine.{attribute}"
    assert (
        f'pip install "rulemine[{extra}]"'
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
