"""Tests that a formula executes no code, and reads exactly the columns that it names."""

import builtins
from contextlib import chdir, contextmanager, suppress
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rulemine as rm
from rulemine._serialization import store

DATA = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=["y", "x", "z"])
PAYLOAD = "open('marker','w')"
MALICIOUS_FORMULAS = [
    f"y ~ I(x + ('`' == {PAYLOAD} == '`'))",
    f'y ~ I(x + ("`" == {PAYLOAD} == "`"))',
    f"y ~ I(x + ('''`''' == {PAYLOAD} == '''`'''))",
    f"scale({PAYLOAD}) ~ x",
    f"y ~ {{{PAYLOAD}}}",
    f'y ~ I(f"{{{PAYLOAD}}}")',
    f"y ~ center(x, _state={PAYLOAD})",
    f"y ~ I((lambda: {PAYLOAD})())",
    f"y ~ I([{PAYLOAD} for _ in [1]])",
    "y ~ np.save('marker', x)",
    "y ~ x.to_csv('marker')",
    "y ~ np.add(x, x, z)",
    "y ~ I(9 ** 9 ** 9 ** 9)",
    "y ~ I([0] * 1000000000000)",
    "y ~ poly(x, 1000000000)",
]


@contextmanager
def assert_no_file_is_created(directory):
    with chdir(directory):
        yield
    assert not list(directory.glob("marker*"))


@pytest.mark.parametrize("formula", MALICIOUS_FORMULAS)
def test_code_in_a_formula_is_rejected(formula, tmp_path):
    with assert_no_file_is_created(tmp_path), pytest.raises(rm.InputError):
        rm.bma.fit(DATA, formula=formula)


@pytest.mark.parametrize("formula", MALICIOUS_FORMULAS)
def test_code_in_a_saved_formula_is_rejected(formula, tmp_path):
    path = tmp_path / "posterior.parquet"
    rm.bma.fit(DATA, formula="y ~ I(x + z)").save(path)
    saved = store.read_object(path)
    dict(saved.metadata["recipe"]["mapping"])["formula_parts"][0] = formula
    store.write_object(path, saved)
    with assert_no_file_is_created(tmp_path), pytest.raises(rm.InputError):
        rm.load(path).predict(DATA)


def test_a_formula_is_evaluated_without_eval():
    formula = "log(abs(y)) ~ center(x) * C(z > 0, contr.sum) + bs(z, df=4)"
    expected = rm.bma.fit(DATA, formula=formula).predict(DATA)
    with mock.patch.object(builtins, "eval", side_effect=AssertionError):
        assert rm.bma.fit(DATA, formula=formula).predict(DATA).equals(expected)


FRAGMENTS = [
    "'",
    '"',
    "\\",
    "(",
    ")",
    "{",
    "}",
    "[",
    "]",
    " ",
    "+",
    "==",
    "~",
    "#",
    "\n",
    "x",
    "I",
    "1",
    ".",
    "µ",
    PAYLOAD,
]


@settings(max_examples=300)
@given(
    fragments=st.lists(st.sampled_from([*FRAGMENTS, "`", "'`'", "scale("]), max_size=9),
    template=st.sampled_from(["y ~ I(x + {})", "y ~ x + {}", "scale({}) ~ x", "y ~ I(x + (`{}` == 0))", "y ~ `{}`"]),
)
def test_no_combination_of_quotes_executes_code(tmp_path, fragments, template):
    text = "".join(fragments)
    with assert_no_file_is_created(tmp_path), suppress(rm.InputError):
        rm.bma.fit(DATA.assign(**{f"{text}": DATA["z"] ** 2}), formula=template.format(text))


@pytest.mark.filterwarnings("ignore::rulemine.errors.ModelWarning")
@settings(max_examples=100)
@given(
    names=st.lists(
        st.lists(st.sampled_from(FRAGMENTS), min_size=1, max_size=4).map("".join), min_size=2, max_size=2, unique=True
    )
)
def test_any_column_name_in_backticks_resolves_to_that_column(tmp_path, names):
    first, second = names
    data = DATA.set_axis(["y", first, second], axis=1)
    precomputed = DATA.assign(square=DATA["z"] ** 2, z=DATA["z"] - DATA["z"].mean())
    with assert_no_file_is_created(tmp_path):
        posterior = rm.bma.fit(data, formula=f"y ~ `{first}` + center(`{second}`) + I(`{second}` ** 2)")
        posterior.save("posterior.parquet")
        predicted = rm.load("posterior.parquet").predict(data[:3])
    assert predicted.tolist() == pytest.approx(rm.bma.fit(precomputed).predict(precomputed[:3]).tolist())


def test_columns_whose_names_differ_only_in_punctuation_have_separate_centres():
    data = pd.DataFrame({"y": DATA["y"], "a b": DATA["x"] + 100, "a-b": DATA["z"], "a_b": DATA["z"] ** 2})
    posterior = rm.bma.fit(data, formula="y ~ center(`a b`) + center(`a-b`) + center(a_b)")
    assert posterior.predict(data[:3]).tolist() == pytest.approx(rm.bma.fit(data).predict(data[:3]).tolist())
    assert posterior.intercept == pytest.approx(data["y"].mean())
