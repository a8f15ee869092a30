"""The on-disk cache of compiled kernels: its location, its invalidation, and recovery from failures."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX cache directories and resource limits")
MINIMAL_SCRIPT = "import rulemine as rm; print(rm.Transactions.from_baskets([['a', 'b'], ['b']]).cover('a').tolist())"


def start_python(code, working_directory, **environment):
    inherited = {name: value for name, value in os.environ.items() if name not in ("NUMBA_CACHE_DIR", "PYTHONPATH")}
    return subprocess.Popen(
        [sys.executable, "-B", "-c", code],
        cwd=working_directory,
        env=inherited | environment,
        stdout=subprocess.PIPE,
        text=True,
    )


@pytest.fixture
def installation(tmp_path):
    """A directory with a copy of the package, which a test may edit."""
    shutil.copytree(ROOT / "rulemine", tmp_path / "rulemine")  # with its bytecode, which shortens each start
    return tmp_path


def test_kernels_run_with_an_unwritable_cache(installation):
    (installation / "file").touch()  # even root cannot create a directory below a file
    unwritable_home = str(installation / "file" / "home")
    assert (
        start_python(MINIMAL_SCRIPT, installation, HOME=unwritable_home, XDG_CACHE_HOME=unwritable_home).communicate()[
            0
        ]
        == "[1, 0]\n"
    )
    assert not list(installation.rglob("*.kernel"))


def test_the_cache_is_in_the_home_directory_and_recovers_from_corruption(installation):
    environment = {"HOME": str(installation / "home"), "XDG_CACHE_HOME": str(installation / "home")}
    start_python(MINIMAL_SCRIPT, installation, **environment).communicate()
    files = list(installation.rglob("*.kernel"))
    assert len(files) >= 4 and all(file.is_relative_to(installation / "home") for file in files)
    first, second, third = (file.read_bytes() for file in files[:3])
    # An empty file, one with zeroed machine code, a truncated one, and another kernel's file.
    corrupt_contents = dict(
        zip(files, [b"", second[:1024] + bytes(512) + second[1536:], third[:-9], first], strict=False)
    )
    for file, content in corrupt_contents.items():
        file.write_bytes(content)
    assert start_python(MINIMAL_SCRIPT, installation, **environment).communicate()[0] == "[1, 0]\n"
    assert all(file.read_bytes() not in (b"", content) for file, content in corrupt_contents.items())


@pytest.mark.parametrize(
    "import_line",
    ["from rulemine.limit import LIMIT", "from .limit import LIMIT", "from rulemine.reexport import LIMIT"],
)
def test_a_changed_constant_invalidates_the_cache(installation, import_line):
    kernel_source = f"from rulemine._jit.compiler import kernel\n{import_line}\n@kernel\ndef get_limit(): return LIMIT"
    (installation / "rulemine" / "probe.py").write_text(kernel_source)
    (installation / "rulemine" / "reexport").mkdir()
    (installation / "rulemine" / "reexport" / "__init__.py").write_text("lazy from ..limit import LIMIT")
    for limit in (1, 2):
        (installation / "rulemine" / "limit.py").write_text(f"LIMIT = {limit}")
        process = start_python(
            "from rulemine.probe import get_limit; print(get_limit())",
            installation,
            NUMBA_CACHE_DIR=str(installation / "cache"),
        )
        assert process.communicate()[0] == f"{limit}\n"


def test_editing_docstrings_comments_or_errors_compiles_nothing(installation):
    def list_cached_kernels():
        assert (
            start_python(MINIMAL_SCRIPT, installation, NUMBA_CACHE_DIR=str(installation / "cache")).communicate()[0]
            == "[1, 0]\n"
        )
        return {path: path.stat().st_mtime_ns for path in installation.rglob("*.kernel")}

    before = list_cached_kernels()
    for path in (installation / "rulemine").rglob("*.py"):
        source = re.sub(r'^( *)"""(?=\w)', r'\1"""Edited.\n\n\1', path.read_text("utf-8"), flags=re.MULTILINE)
        path.write_text(f"# A new comment.\n{source}", "utf-8")
    with (installation / "rulemine" / "errors.py").open("a") as errors:
        errors.write("class NewError(InputError): ...")
    assert before and list_cached_kernels() == before


def test_concurrent_first_runs_share_the_cache(tmp_path):
    processes = [start_python(MINIMAL_SCRIPT, ROOT, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    outputs = [process.communicate()[0] for process in processes]
    assert [*outputs, start_python(MINIMAL_SCRIPT, ROOT, NUMBA_CACHE_DIR=str(tmp_path)).communicate()[0]] == [
        "[1, 0]\n"
    ] * 3


def test_the_first_run_succeeds_on_a_full_disk(tmp_path):
    size_limit_code = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); "
    assert (
        start_python(size_limit_code + MINIMAL_SCRIPT, ROOT, NUMBA_CACHE_DIR=str(tmp_path)).communicate()[0]
        == "[1, 0]\n"
    )
