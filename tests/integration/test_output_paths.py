"""An output replaces no input, and keeps the permissions of the file that it does replace."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

import rulemine as rm
from tests.helpers import COMMAND, run_command

RULES = rm.mine_rules([["tea", "jam"]], min_count=1)
requires_root = pytest.mark.skipif(
    not hasattr(os, "geteuid") or os.geteuid() != 0, reason="needs root to change file ownership"
)


def read_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("d").mkdir()
    for name in ("d/a.csv", "d/b.csv", "h.csv", "b.csv", "baskets.png"):
        Path(name).write_text("tea,jam\ntea\n")
    Path("link.csv").symlink_to("b.csv")
    RULES.save("rules.parquet")
    rm.datasets.fls().iloc[:, :4].to_csv("growth.csv")
    return read_files()


@pytest.mark.parametrize(
    "arguments",
    [
        "itemsets 'd/*.csv' -o d/a.csv",
        "itemsets d -o d/b.csv",
        "itemsets '**/a.csv' -o d/a.csv",
        "itemsets b.csv --hierarchy h.csv -o h.csv",
        "itemsets link.csv -o b.csv",
        "itemsets b.csv -o link.csv",
        "itemsets ~/b.csv -o b.csv",
        "itemsets b.csv -o ~/b.csv",
        "itemsets file://b.csv -o b.csv",
        "rules b.csv --rescore h.csv -o h.csv",
        "rules baskets.png --plot baskets.png",
        "compare b.csv h.csv -o h.csv",
        "report b.csv --later h.csv -o h.csv",
        "recommend rules.parquet b.csv -o rules.parquet",
        "cluster b.csv --hierarchy h.csv --labels h.csv",
        "bma growth.csv --predict h.csv --coefficients h.csv",
    ],
)
def test_no_output_replaces_an_input(arguments, input_files):
    assert "is an input file" in run_command(*shlex.split(arguments), status=2).stderr
    assert read_files() == input_files


def test_no_output_replaces_standard_input(input_files):
    with open("b.csv") as stdin:
        completed = subprocess.run([*COMMAND, "itemsets", "-", "-o", "b.csv"], stdin=stdin, capture_output=True)
    assert completed.returncode == 2 and read_files() == input_files


def test_two_outputs_do_not_share_a_file(input_files):
    assert "both write" in run_command("bma", "growth.csv", "-o", "t.csv", "--pairs", "./t.csv", status=2).stderr


def test_a_hidden_file_in_a_scanned_directory_is_not_an_input(input_files):
    for _ in range(2):
        run_command("itemsets", "d", "-o", "d/_itemsets.csv")
    assert "tea" in Path("d/_itemsets.csv").read_text()


@requires_root
@pytest.mark.parametrize("name", ["rules.csv", "rules.parquet"])
def test_a_replaced_file_keeps_its_owner_group_and_mode(name, tmp_path):
    path = tmp_path / name
    path.touch(0o640)
    os.chown(path, 1234, 5678)
    rm.export(RULES, path)
    status = path.stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o777) == (1234, 5678, 0o640) and status.st_size


@requires_root
def test_a_file_whose_owner_cannot_be_preserved_is_not_replaced(tmp_path, monkeypatch):
    def raise_permission_error(*arguments):
        raise PermissionError

    path = tmp_path / "rules.csv"
    path.write_text("old")
    os.chown(path, 1234, 5678)
    monkeypatch.setattr(os, "chown", raise_permission_error)
    with pytest.raises(rm.InputError, match="owner and group"):
        rm.export(RULES, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
