"""Helper functions and constants that several test modules share."""

import io
import os
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

from hypothesis import strategies as st

from rulemine import cli

ROOT = Path(__file__).parent.parent
TOP_MODELS = ROOT / "examples" / "fls_top_models.csv"
COMMAND = [sys.executable, "-m", "rulemine"]

small_baskets = st.lists(st.sets(st.sampled_from("abcdefg")).map(sorted), min_size=1, max_size=14)


def parse_baskets(text):
    """Return one basket per word of `text`, with one item per character: "ab c" gives [["a", "b"], ["c"]]."""
    return [list(word) for word in text.split()]


def get_itemset_counts(itemsets):
    counts = {frozenset(row.itemset): row.count for row in itemsets}
    assert len(counts) == len(itemsets)
    return counts


def get_counts_by_text(itemsets):
    return {"".join(sorted(itemset)): count for itemset, count in get_itemset_counts(itemsets).items()}


def get_rule_counts(rules):
    """Return {(antecedent, consequent): (joint count, antecedent count, consequent count)}."""
    table = rules.contingency
    sides = zip(map(frozenset, rules["antecedent"]), map(frozenset, rules["consequent"]), strict=True)
    counts = dict(zip(sides, zip(table.n11, table.n11 + table.n10, table.n11 + table.n01, strict=True), strict=True))
    assert len(counts) == len(rules)
    return counts


def format_rules(rules):
    return sorted(f"{''.join(rule.antecedent)}>{''.join(rule.consequent)}" for rule in rules)


def run_command(*arguments, status=0, stdin=""):
    """Run the command in this process, and check its exit status."""
    streams = {"stdin": stdin, "stdout": "", "stderr": ""}
    streams = {name: io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8") for name, text in streams.items()}
    with mock.patch.multiple(sys, **streams):
        actual_status = cli.run(list(map(str, arguments)))
    for stream in streams.values():
        stream.seek(0)
    completed = subprocess.CompletedProcess(
        arguments, actual_status, streams["stdout"].read(), streams["stderr"].read()
    )
    assert completed.returncode == status, completed.stderr
    return completed


def run_example(name, *arguments):
    script = str(ROOT / "examples" / name)
    with mock.patch.object(sys, "argv", [script, *map(str, arguments)]):
        runpy.run_path(script, run_name="__main__")


def run_in_subprocess(*arguments, status=0, **environment):
    """Run the command in a new process, for behaviour that depends on environment variables or on startup."""
    completed = subprocess.run(
        [*COMMAND, *map(str, arguments)], input="", capture_output=True, encoding="utf-8", env=os.environ | environment
    )
    assert completed.returncode == status, completed.stderr
    return completed
