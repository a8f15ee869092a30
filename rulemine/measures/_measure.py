"""The `Measure` class, the empirical checks of a measure's properties, and score intervals for any table measure."""

import pkgutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from math import inf
from statistics import NormalDist
from typing import Any, SupportsIndex

import numpy as np

from rulemine._utils import checks
from rulemine._utils.types import BoolArray, FloatArray
from rulemine.errors import InputError
from rulemine.measures._contingency import Contingency, ItemsetCounts, RuleFamily

type MeasureInput = Contingency | RuleFamily | ItemsetCounts
type MeasureFunction = Callable[[Any], Any]  # the argument is the `MeasureInput` of the measure's scope
type TableFunction = Callable[[Contingency], FloatArray]
type ScoreFunction = Callable[..., FloatArray]  # the arguments are n11, n10, n01 and n00; higher is better

SCOPES = {"table": Contingency, "rule": RuleFamily, "itemset": ItemsetCounts}
_SCOPE_DESCRIPTIONS = {"table": "a 2×2 table", "rule": "mined rules", "itemset": "itemsets"}

# The tables on which properties are checked, one per column.
_TEST_COUNTS = (1, 2, 5, 13, 40, 150, 900)
_TEST_TABLES = np.array(list(product(_TEST_COUNTS, repeat=4))).T

# Unit vectors in the space of the four Pearson residuals, for the search for an interval's endpoints.
_AXES = np.eye(4)[:, :, None]
_DIAGONALS = [(_AXES[0] + _AXES[3]) / 2**0.5, (_AXES[1] + _AXES[2]) / 2**0.5]
_START_DIRECTIONS = [*_AXES, *-_AXES, *_DIAGONALS, *np.array(list(product((-0.5, 0.5), repeat=4)))[:, :, None]]
_STEP_SIZES = (8.0, 1.0, 1.0, 0.4)


@dataclass(frozen=True)
class Measure:
    """An interest measure with its metadata, as returned by `get` and `register`.

    Calling it on a `Contingency` evaluates the measure. The value is NaN where undefined, and ±inf where unbounded.

    Attributes
    ----------
    name, formula, source : str
        The name, the formula and the literature source, as the catalogue shows them.
    aliases : tuple of str
        Alternative names.
    function : callable
        The function that computes the measure.
    range : pair of float
        The minimum and the maximum value.
    independence : float or None
        The value when A and B are independent, if that is a constant.
    better : str
        The direction in which values improve: "higher" or "lower".
    scope : str
        The kind of input: "table", "rule" or "itemset".
    builtin : bool
        Whether the measure is built into rulemine.

    Examples
    --------
    >>> float(rm.measures.get("confidence")(rm.Contingency(30, 10, 20, 40)))
    0.75
    """

    name: str
    function: MeasureFunction = field(repr=False)
    formula: str = ""
    range: tuple[float, float] = (-inf, inf)
    independence: float | None = None
    better: str = "higher"
    aliases: tuple[str, ...] = ()
    source: str = ""
    _declared_properties: frozenset[str] | None = field(default=None, repr=False)
    scope: str = "table"
    _itemset_function: MeasureFunction | None = field(default=None, repr=False)  # extends a table measure
    builtin: bool = field(default=False, repr=False)

    def __call__(self, subject: MeasureInput) -> FloatArray:
        """Evaluate the measure on `subject`. The value is NaN where it is undefined, and ±inf where it is unbounded."""
        if isinstance(subject, SCOPES[self.scope]):
            function = self.function
        elif isinstance(subject, ItemsetCounts) and self._itemset_function:
            function = self._itemset_function
        else:
            raise InputError(f"{self.name} is a measure of {_SCOPE_DESCRIPTIONS[self.scope]}, and does not apply here.")
        with np.errstate(all="ignore"):
            try:
                values = function(subject)
            except ValueError as error:
                if "truth value" not in str(error):
                    raise
                raise InputError(
                    f"The function of the measure {self.name} is called with arrays, which have no truth value.",
                    "Use np.where and np.maximum instead of if and max.",
                ) from error
        return self._convert_result_to_floats(values, subject)

    @cached_property
    def properties(self) -> frozenset[str]:
        """The names of the measure's properties: declared if it is built in, otherwise from `check_properties`."""
        if self._declared_properties is not None or self.scope != "table":
            return self._declared_properties or frozenset()
        return frozenset(name for name, holds in evaluate_properties(self, self.better).items() if holds)

    def interval(self, table: Contingency, level: float = 0.95) -> tuple[FloatArray, FloatArray]:
        """Compute a confidence interval for the measure, assuming independent rows.

        Parameters
        ----------
        table : Contingency
            One table, or an array of them.
        level : float
            The confidence level.

        Returns
        -------
        low, high : float or ndarray
            The endpoints of the interval. They are NaN where the measure is NaN.

        Examples
        --------
        >>> np.round(rm.measures.get("confidence").interval(rm.Contingency(30, 10, 20, 40)), 1).tolist()
        [0.6, 0.9]
        """
        return _compute_score_interval(self, table, level)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """Pickle a decorated function by reference, since its name in the module is bound to this `Measure`."""
        module = getattr(self.function, "__module__", "")
        name = getattr(self.function, "__qualname__", "")
        if getattr(sys.modules.get(module), name, None) is self:
            return pkgutil.resolve_name, (f"{module}:{name}",)
        return super().__reduce_ex__(protocol)

    def _convert_result_to_floats(self, values: object, subject: MeasureInput) -> FloatArray:
        """Convert the function's result `values` to one float per table or itemset of `subject`."""
        table = subject.table if isinstance(subject, RuleFamily) else subject
        shape = np.shape(table.both if isinstance(table, Contingency) else table.support)
        try:
            if values is None:
                raise TypeError("it returned None")
            floats = np.asarray(values, np.float64)
            return (floats if floats.shape == shape else np.broadcast_to(floats, shape).copy())[()]
        except (TypeError, ValueError) as error:
            raise InputError(f"The measure {self.name} must return one number per table ({error}).") from error


def _compute_closeness_mask(x: FloatArray, y: FloatArray) -> BoolArray:
    return np.isclose(x, y, rtol=1e-9, atol=1e-12, equal_nan=True)


def _is_confirmation_measure(score: ScoreFunction) -> bool:
    p, q, r, s = _TEST_TABLES
    independence_values = score(p * r, p * s, q * r, q * s)
    if not (
        np.isfinite(independence_values).all()
        and _compute_closeness_mask(independence_values, independence_values[0]).all()
    ):
        return False
    n11, n10, n01, n00 = np.array(list(product((0, *_TEST_COUNTS), repeat=4))).T
    values = score(n11, n10, n01, n00)
    sign = np.sign(n11 * n00 - n10 * n01)
    return bool(np.all((np.sign(values - independence_values[0]) == sign)[sign != 0]))


def _is_symmetric_measure(score: ScoreFunction) -> bool:
    return bool(_compute_closeness_mask(score(*_TEST_TABLES), score(*_TEST_TABLES[[0, 2, 1, 3]])).all())


def _is_null_invariant_measure(score: ScoreFunction) -> bool:
    return bool(_compute_closeness_mask(score(*_TEST_TABLES), score(*_TEST_TABLES[:3], 7 * _TEST_TABLES[3] + 1)).all())


def _is_monotone_measure(score: ScoreFunction) -> bool:
    n11, n10, n01, n00 = _TEST_TABLES
    values = np.array(
        [score(n11 + k, n10 - k, n01 - k, n00 + k) for k in (-np.minimum(n11, n00), 0, 1, np.minimum(n10, n01))]
    )
    is_tied = _compute_closeness_mask(values[1:], values[:-1]) | np.isnan(values[1:]) | np.isnan(values[:-1])
    return bool(np.all(is_tied | (values[1:] > values[:-1])) and not is_tied.all())


def _is_maximal_measure(score: ScoreFunction) -> bool:
    n11, n10, n01, n00 = _TEST_TABLES
    diagonal_values = score(n11, 0 * n10, 0 * n01, n10 + n01 + n00)
    values = score(*_TEST_TABLES)
    other_diagonal_values = score(n11 + n10, 0 * n10, 0 * n01, n01 + n00)
    is_better = diagonal_values > values
    is_maximum = _compute_closeness_mask(diagonal_values, other_diagonal_values) & (
        _compute_closeness_mask(diagonal_values, values) | is_better
    )
    return bool(is_maximum.all() and is_better.any())


def _is_always_defined_measure(score: ScoreFunction) -> bool:
    x = _TEST_TABLES[2]
    y = _TEST_TABLES[3]
    zero = 0 * _TEST_TABLES[0]
    tables = [(x, y, zero, zero), (zero, zero, x, y), (x, zero, y, zero), (zero, x, zero, y)]
    return not any(np.isnan(score(*cells)).any() for cells in tables)


# The predicate and the definition of each property.
_PROPERTY_CHECKS = {
    "confirmation": (
        _is_confirmation_measure,
        "The value is constant at independence, and better than that exactly when A and B are positively associated.",
    ),
    "symmetric": (_is_symmetric_measure, "A → B has the same value as B → A."),
    "null_invariant": (
        _is_null_invariant_measure,
        "The value does not depend on the number of rows with neither A nor B.",
    ),
    "monotone": (
        _is_monotone_measure,
        "With fixed margins, a larger n11 never worsens the value, and sometimes improves it.",
    ),
    "maximal": (
        _is_maximal_measure,
        "If A and B occur only together, no table with the same total has a better value.",
    ),
    "always_defined": (
        _is_always_defined_measure,
        "The value is not NaN when one of A and B is in every row or in none, while the other varies.",
    ),
}
PROPERTIES = {name: definition for name, (_, definition) in _PROPERTY_CHECKS.items()}


def evaluate_properties(function: TableFunction, better: str) -> dict[str, bool]:
    """Map each of `PROPERTIES` to whether `function`, with direction `better`, satisfies it.

    Only `_TEST_TABLES` are checked.
    """
    sign = 1 if better == "higher" else -1

    def compute_score(*cells: FloatArray) -> FloatArray:
        return function(Contingency(*cells)) * sign

    with np.errstate(invalid="ignore"):
        return {name: predicate(compute_score) for name, (predicate, _) in _PROPERTY_CHECKS.items()}


def compute_critical_value(level: float) -> float:
    """Validate the confidence `level`, and return the two-sided critical value of the standard normal distribution."""
    return NormalDist().inv_cdf((1 + checks.check_open_unit_interval("level", level, 0.95)) / 2)


def compute_simultaneous_level(level: float, interval_count: int) -> float:
    """Return the Bonferroni-corrected level at which `interval_count` intervals have a joint coverage of `level`."""
    return 1 - (1 - level) / max(interval_count, 1)


def _compute_score_interval(function: TableFunction, table: Contingency, level: float) -> tuple[FloatArray, FloatArray]:
    """Return the range of `function` over all tables that Pearson's test does not reject for `table` at `level`.

    The test has one degree of freedom. For confidence, the interval approximates Wilson's, and for the odds ratio,
    Cornfield's. It requires no derivative, lies within the measure's range, and has one finite endpoint if a cell is 0.
    """
    radius = compute_critical_value(level)
    shape = np.shape(table.both)
    with np.errstate(all="ignore"):
        cells = (table.both, table.only_a, table.only_b, table.neither)
        observed = np.array([np.ravel(table.observations(cell)) for cell in cells])

        def evaluate_means(means: FloatArray) -> FloatArray:
            return np.ravel(function(table._replace_cells(list(means.reshape(4, *shape)))))

        def evaluate_direction(direction: FloatArray) -> FloatArray:
            """Evaluate `function` at the cell means whose Pearson residuals are `radius * direction`."""
            half_residuals = radius * direction / 2
            return evaluate_means((half_residuals + np.sqrt(observed + half_residuals**2)) ** 2)

        estimate = np.ravel(function(table))
        start_values = np.array([evaluate_direction(direction) for direction in _START_DIRECTIONS])
        low, high = (
            sign * _maximize_score_on_sphere(evaluate_direction, sign, start_values, observed == 0) for sign in (-1, 1)
        )
        # Some measures have their minimum inside the region: where A and B are independent or equally frequent.
        for means in (observed, *_fit_null_tables(observed)):
            is_inside = np.nansum((observed - means) ** 2 / means, axis=0) <= radius**2
            value = estimate if means is observed else np.where(is_inside, evaluate_means(means), np.nan)
            low = np.fmin(low, value)
            high = np.fmax(high, value)
    low, high = (np.where(np.isnan(estimate), np.nan, endpoint).reshape(shape)[()] for endpoint in (low, high))
    return low, high


def _fit_null_tables(observed: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the expected cells of the `observed` tables under independence, and under symmetry (n10 = n01)."""
    matrices = observed.reshape(2, 2, -1)
    off_diagonal = (observed[1] + observed[2]) / 2
    independent = matrices.sum(axis=1)[:, None] * matrices.sum(axis=0)[None] / observed.sum(axis=0)
    return independent.reshape(observed.shape), np.array([observed[0], off_diagonal, off_diagonal, observed[3]])


def _maximize_score_on_sphere(
    objective: Callable[[FloatArray], FloatArray], sign: int, start_values: FloatArray, is_empty_cell: BoolArray
) -> FloatArray:
    """Return the maximum of `sign * objective` over unit vectors, by projected gradient ascent.

    `start_values` contains `objective` at `_START_DIRECTIONS`. The ascent starts at the best of these directions.
    """
    start_values = np.where(np.isnan(start_values), -np.inf, sign * start_values)
    best_value = start_values.max(axis=0)
    direction = np.hstack(_START_DIRECTIONS)[:, start_values.argmax(axis=0)]
    for step_size in _STEP_SIZES:
        gradient = np.nan_to_num(
            [sign * objective(direction + 0.02 * axis) - best_value for axis in _AXES], posinf=1e99, neginf=-1e99
        )
        candidate = direction + step_size * np.nan_to_num(gradient / np.linalg.norm(gradient, axis=0))
        candidate[is_empty_cell & (candidate < 0)] = 0  # the mean of an empty cell cannot decrease
        candidate = np.nan_to_num(candidate / np.linalg.norm(candidate, axis=0))
        value = sign * objective(candidate)
        direction = np.where(value > best_value, candidate, direction)
        best_value = np.fmax(value, best_value)
    return best_value
