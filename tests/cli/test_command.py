import contextlib
import io
import json
import os
import signal
import subprocess

import numpy as np
import pandas as pd
import pytest

import rulemine as rm
from rulemine import cli
from tests.helpers import COMMAND, TOP_MODELS, run_command, run_example, run_in_subprocess

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and pseudo-terminals")


@pytest.fixture
def basket_file(tmp_path):
    (tmp_path / "shop.csv").write_text("milk,茶\nmilk,茶,jam\nmilk\njam\n", "utf-8")
    return tmp_path / "shop.csv"


def test_a_pipe_receives_all_rows_as_csv(basket_file):
    completed = run_in_subprocess(
        "rules", basket_file, "--min-count", 2, "--measures", "phi,cosine", "--sort", "confidence", LC_ALL="C"
    )
    table = pd.read_csv(io.StringIO(completed.stdout))
    assert list(map(json.loads, table["antecedent"])) == [["茶"], ["milk"]]
    assert table["cosine"].tolist() == pytest.approx([2 / 6**0.5] * 2)


def test_constrained_rules_are_written_to_the_output_file(tmp_path):
    options = ["--min-count", 1, "--antecedents", "1", "--consequents", "2,3", "--max-consequent", "any"]
    run_command("rules", "-", *options, "-o", tmp_path / "r.csv", stdin="1 2 3\n1 2\n")
    assert sorted(pd.read_csv(tmp_path / "r.csv")["consequent"]) == ["[2, 3]", "[2]", "[3]"]


def test_no_threshold_lists_the_top_k_and_their_minimum_support(basket_file):
    completed = run_command("itemsets", basket_file, "--kind", "closed")
    assert "support of 0.25" in completed.stderr
    assert pd.read_csv(io.StringIO(completed.stdout))["count"].tolist() == [3, 2, 2, 1]


def test_grid_counts_rules_by_threshold():
    lines = run_command("grid", TOP_MODELS, "--weights", "count").stdout.splitlines()
    assert (len(lines), lines[1]) == (11, "0,1640,1115,875,699,579,499,403,321,263,196")


def test_invalid_input_prints_one_line_with_command_option_names(basket_file):
    completed = run_command("rules", basket_file, "--min-support", 2, status=2)
    assert (
        completed.stdout == ""
        and "--min-count" in completed.stderr.splitlines()[-1]
        and "Traceback" not in completed.stderr
    )
    assert "input file" in run_command("rules", basket_file, "-o", basket_file, status=2).stderr


@pytest.mark.parametrize("arguments", [["--help"], ["rules", "--help"]])
def test_help_does_not_import_numerical_libraries(arguments):
    imports = run_in_subprocess(*arguments, PYTHONPROFILEIMPORTTIME="1").stderr
    assert "typer" in imports and not any(name in imports for name in ("numpy", "numba", "pandas"))


def test_a_closed_pipe_is_not_an_error():
    arguments = [*COMMAND, "rules", TOP_MODELS, "--weights", "count", "--min-support", "0.05"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert b"Error" not in process.stderr.read()
    assert process.returncode == 0


@contextlib.contextmanager
def run_in_terminal(*arguments):
    import pty

    master_fd, slave_fd = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    process = subprocess.Popen(
        [*COMMAND, *map(str, arguments)],
        stdout=slave_fd,
        stderr=slave_fd,
        env=environment,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    os.close(slave_fd)

    def read_until(text):
        output = b""
        while text.encode() not in output:
            output += os.read(master_fd, 4096)
        return output.decode(errors="replace")

    try:
        yield process, read_until
    finally:
        process.kill()
        process.wait()
        os.close(master_fd)


@posix_only
def test_a_terminal_shows_the_top_ranked_rows(basket_file):
    with run_in_terminal("rules", basket_file, "--min-count", 1, "--show", 1) as (_, read_until):
        output = read_until("the best 1 by lift")
    assert "{jam, milk}" in output and "9 rules" in output


@posix_only
def test_a_long_search_shows_progress_and_stops_on_sigint(tmp_path):
    matrix = np.random.default_rng(0).integers(0, 2, (4000, 300))
    pd.DataFrame(matrix).add_prefix("x").to_csv(tmp_path / "wide.csv", index=False)
    arguments = ["itemsets", tmp_path / "wide.csv", "--min-support", 0.01, "--kind", "maximal", "--min-len", 50]
    with run_in_terminal(*arguments) as (process, read_until):
        read_until("Mining")
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130


@pytest.mark.parametrize("script", ["growth_clusters.py", "paper_tables.py", "threshold_sweep.py", "top_models.py"])
def test_examples_run(script, tmp_path, capsys):
    with contextlib.chdir(tmp_path):
        run_example(script)
    assert capsys.readouterr().out.strip()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("itemsets SAVED --kind closed", "--kind has no effect"),
        ("itemsets SAVED --weights nosuch", "--weights has no effect"),
        ("rules SAVED --negate all", "--negate has no effect"),
        ("itemsets SAVED --by lift", "give --top-k too"),
        ("rules DATA --basket a --item b --item c", "--item is specified 2 times"),
        ("rules DATA --correction bh", "without --significant"),
        ("rules DATA --bins 5", "without --layout table"),
        ("rules DATA --plot-kind graph", "without --plot"),
    ],
)
def test_an_option_without_effect_is_rejected(arguments, message, tmp_path):
    files = {"DATA": tmp_path / "b.csv", "SAVED": tmp_path / "sets.parquet"}
    files["DATA"].write_text("a,b\na\n")
    rm.mine_itemsets([["a", "b"], ["a"]], min_count=1).save(files["SAVED"])
    assert message in run_command(*(files.get(argument, argument) for argument in arguments.split()), status=2).stderr


def test_help_groups_the_options():
    text = run_command("rules", "--help").stdout
    indices = [text.index(f"\n{line}") for line in ("Thresholds:", "  --min-support", "Reading:", "  --layout")]
    assert indices == sorted(indices)


def test_help_lists_discover_first_and_related_subcommands_together():
    lines = run_command("--help").stdout.partition("Commands:\n")[2].splitlines()
    names = [line.split()[0] for line in lines]
    assert names[:6] == ["discover", "subgroups", "summary", "itemsets", "rules", "grid"] and names[-1] == "compile"


def test_a_glob_is_not_expanded_on_windows(monkeypatch):
    app_arguments = {}
    monkeypatch.setattr(cli, "app", lambda **options: app_arguments.update(options))
    cli.run([])
    assert app_arguments["windows_expand_args"] is False
