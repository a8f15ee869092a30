import io
import json

import pandas as pd
import pytest

from rulemine.cli.options.outputs import OutputOptions
from tests.datasets import make_customers
from tests.helpers import run_command

ORDERS = "town,customer,value\n" + "".join(
    f"{town},c{index % 60},{value}\n"
    for index, (town, value) in enumerate(
        zip(["Bath", "York", "Hull"] * 40, [10, 30, 12, 14, 50, 16] * 20, strict=True)
    )
)


def test_a_pipe_receives_the_table():
    completed = run_command("subgroups", "-", "--target", "value", "--drop", "customer", stdin=ORDERS)
    table = pd.read_csv(io.StringIO(completed.stdout))
    assert list(map(json.loads, table["conditions"])) == [["town=York"]]
    assert table.iloc[0, 1:5].tolist() == pytest.approx([40, 40, 22, 40**0.5 * 18])


def test_a_terminal_shows_sentences(monkeypatch):
    monkeypatch.setattr(OutputOptions, "is_terminal", True)
    completed = run_command("subgroups", "-", "--target", "value", "--cluster-by", "customer", stdin=ORDERS)
    expected = "1. If town=York, then value averages 40.0 in 40 rows from 20 clusters, against 22.0 overall.\n"
    assert completed.stdout == expected


def test_an_empty_result_is_explained_and_exported(tmp_path):
    options = ["--target", "value", "--min-count", 100, "-o", tmp_path / "subgroups.parquet"]
    assert "No subgroup" in run_command("subgroups", "-", *options, stdin=ORDERS).stderr
    assert pd.read_parquet(tmp_path / "subgroups.parquet").shape == (0, 6)


def test_a_categorical_target_is_rejected():
    assert "must be numeric" in run_command("subgroups", "-", "--target", "town", stdin=ORDERS, status=2).stderr


@pytest.mark.parametrize("bin_count", [2, 3])
def test_bins_give_rules_for_a_numeric_target(tmp_path, bin_count):
    make_customers().to_csv(tmp_path / "customers.csv", index=False)
    output = run_command("discover", tmp_path / "customers.csv", "--target", "tenure", "--bins", bin_count).stdout
    assert output.startswith("antecedent,consequent") and "tenure=(-inf, " in output
