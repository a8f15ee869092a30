"""Parses and evaluates the Python expressions within formulas, such as `log(x)`.

A formula can be loaded from a saved posterior, so it is untrusted input. The parser compiles the syntax tree to
closures, and rejects unsupported nodes. Only these closures are executed, with no access to `eval` or the builtins.
"""

import ast
import math
import operator
import re
from collections.abc import Callable
from itertools import pairwise
from numbers import Number

import numpy as np
import pandas as pd
lazy from formulaic.transforms import TRANSFORMS

from rulemine._utils.messages import format_option_name
from rulemine._utils.types import ColumnLike
from rulemine.errors import InputError

type TransformState = dict[str, dict[str, object]]  # for each call such as `center(x)`, its fitted parameters
type _Evaluator = Callable[[pd.DataFrame, TransformState], ColumnLike]

STRING_PATTERN = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
QUOTED_NAME_PATTERN = r"`[^`]*`"
POWER_REMEDY = "For the square of x, write I(x**2)."

_BASIS_FUNCTIONS = ("poly", "bs", "cr", "cc")
_TRANSFORMS = ("C", "I", "log", "log2", "log10", "exp", *_BASIS_FUNCTIONS, "center", "scale", "standardize")
_CONTRASTS = ("Treatment", "Sum", "Helmert", "Diff", "Poly")
_MAX_BASIS_SIZE = 5000


def _compute_power(base: ColumnLike, exponent: ColumnLike) -> ColumnLike:
    """Return `base ** exponent`, as a float if both are `int`, since an exact power can exhaust time and memory."""
    return math.pow(base, exponent) if type(base) is type(exponent) is int else base**exponent


_OPERATORS: dict[type[ast.AST], Callable[..., object]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _compute_power,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def _find_contrast(node: ast.AST) -> Callable[..., object] | None:
    match node:
        case ast.Name(name) if name in _CONTRASTS:
            return TRANSFORMS[name]
        case ast.Attribute(ast.Name("contr"), name) if name.capitalize() in _CONTRASTS:
            return getattr(TRANSFORMS["contr"], name, None)
    return None


def _find_function(node: ast.AST) -> Callable[..., object] | None:
    match node:
        case ast.Name("abs"):
            return np.abs
        case ast.Name(name) if name in _TRANSFORMS:
            return TRANSFORMS[name]
        case ast.Attribute(ast.Name("np"), name) if name in ("where", "clip") or type(vars(np).get(name)) is np.ufunc:
            return getattr(np, name)
    return _find_contrast(node)


def _convert_to_version_2_key(call: str) -> str:
    """Return the state key of `call` in format version 2, which rewrote quoted names as identifiers."""

    def make_identifier(match: re.Match[str]) -> str:
        return re.sub(r"\W|^(?=\d)", "_", match[0][1:-1]) if match[0][0] == "`" else match[0]

    return re.sub(f"{STRING_PATTERN}|{QUOTED_NAME_PATTERN}", make_identifier, call).replace('"', r'\\\\"')


class Expression:
    """A validated expression. `text` is its canonical form, and `columns` are the columns that it reads."""

    def __init__(self, source: str) -> None:
        self.columns: list[str] = []
        self._quoted_names: dict[str, str] = {}
        self._prefix = "quoted"
        while self._prefix in source:
            self._prefix += "_"
        code = re.sub(f"{STRING_PATTERN}|{QUOTED_NAME_PATTERN}", self._replace_quoted_name, source, flags=re.DOTALL)
        tree = ast.parse(code.strip(), mode="eval").body
        self.evaluate = self._compile_node(tree)
        self.text = self._format_node(tree)

    def _replace_quoted_name(self, match: re.Match[str]) -> str:
        if match[0][0] != "`":
            return match[0]
        identifier = f"{self._prefix}{len(self._quoted_names)}_"
        self._quoted_names[identifier] = match[0][1:-1]
        return f" {identifier} "

    def _format_node(self, node: ast.AST) -> str:
        def restore_name(match: re.Match[str]) -> str:
            return f"`{self._quoted_names[match[0]]}`" if match[0] in self._quoted_names else match[0]

        return re.sub(rf"{self._prefix}\d+_", restore_name, ast.unparse(node))

    def _make_unsupported_error(self, node: ast.AST) -> InputError:
        functions = ", ".join([*_TRANSFORMS, "abs"])
        remedy = (
            f"Formulas support arithmetic, {functions}, and NumPy functions such as np.sqrt. "
            "Precompute any other expression as a column."
        )
        return InputError(
            f"{format_option_name('formula')} cannot use {self._format_node(node)!r}.", remedy, option="formula"
        )

    def _compile_node(self, node: ast.AST) -> _Evaluator:
        match node:
            case ast.Constant(value):
                return lambda columns, state: value
            case ast.Name(identifier):
                name = self._quoted_names.get(identifier, identifier)
                self.columns.append(name)
                return lambda columns, state: columns[name]
            case ast.List(elements) | ast.Tuple(elements):
                evaluators = list(map(self._compile_node, elements))
                return lambda columns, state: [evaluate(columns, state) for evaluate in evaluators]
            case ast.BinOp(op=ast.BitXor()):
                raise InputError(
                    f"{format_option_name('formula')}: within a function, ^ is not the power operator.",
                    POWER_REMEDY,
                    option="formula",
                )
            case ast.UnaryOp(symbol, operand):
                return self._compile_operation(node, symbol, operand)
            case ast.BinOp(left, symbol, right) | ast.Compare(left, [symbol], [right]):
                return self._compile_operation(node, symbol, left, right)
            case ast.Compare(left, symbols, comparators):  # 0 < x < 1, evaluated elementwise
                pairs = zip(symbols, pairwise([left, *comparators]), strict=True)
                comparisons = [self._compile_operation(node, symbol, *operands) for symbol, operands in pairs]
                return lambda columns, state: math.prod(compare(columns, state) * 1 for compare in comparisons)
            case ast.Call():
                return self._compile_call(node)
        raise self._make_unsupported_error(node)

    def _compile_operation(self, node: ast.AST, symbol: ast.AST, *operands: ast.AST) -> _Evaluator:
        if type(symbol) not in _OPERATORS:
            raise self._make_unsupported_error(node)
        evaluators = list(map(self._compile_node, operands))

        def evaluate_operation(columns: pd.DataFrame, state: TransformState) -> ColumnLike:
            values = [evaluate_operand(columns, state) for evaluate_operand in evaluators]
            is_arithmetic = not isinstance(symbol, ast.cmpop)
            if is_arithmetic and any(isinstance(value, str | bytes | list) for value in values):  # as in [0] * 10**12
                raise self._make_unsupported_error(node)
            return _OPERATORS[type(symbol)](*values)

        return evaluate_operation

    def _compile_argument(self, node: ast.AST) -> _Evaluator:
        contrast = _find_contrast(node)
        return self._compile_node(node) if contrast is None else lambda columns, state: contrast

    def _compile_call(self, node: ast.Call) -> _Evaluator:
        function = _find_function(node.func)
        if function is None:
            raise self._make_unsupported_error(node.func)
        # An extra argument of a ufunc is its output array. Formulaic's private arguments start with an underscore.
        max_argument_count = 3 if function is np.clip else getattr(function, "nin", math.inf)
        names = [keyword.arg or "_" for keyword in node.keywords]
        if len(node.args) > max_argument_count or any(name == "out" or name.startswith("_") for name in names):
            raise self._make_unsupported_error(node)
        positional = [*map(self._compile_node, node.args[:1]), *map(self._compile_argument, node.args[1:])]
        keywords = {
            name: self._compile_argument(keyword.value) for name, keyword in zip(names, node.keywords, strict=True)
        }
        text = self._format_node(node)

        def evaluate_call(columns: pd.DataFrame, state: TransformState) -> ColumnLike:
            arguments = [evaluate_argument(columns, state) for evaluate_argument in positional]
            options = {name: evaluate_argument(columns, state) for name, evaluate_argument in keywords.items()}
            if getattr(node.func, "id", None) in _BASIS_FUNCTIONS:
                _check_basis_size(text, [*arguments[1:2], options.get("df"), options.get("degree")])
            if getattr(function, "__is_stateful_transform__", False):
                options["_state"] = state.setdefault(text, dict(state.get(_convert_to_version_2_key(text), {})))
            return function(*arguments, **options)

        return evaluate_call


def _check_basis_size(call: str, sizes: list[object]) -> None:
    if any(isinstance(size, Number) and size > _MAX_BASIS_SIZE for size in sizes):  # type: ignore[operator]
        raise InputError(
            f"{format_option_name('formula')}: {call} exceeds {_MAX_BASIS_SIZE:,} columns.", option="formula"
        )
