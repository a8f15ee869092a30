"""The inputs of measures: 2×2 contingency tables, rules with their generalizations, and itemset counts."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rulemine._utils.messages import format_option
from rulemine._utils.types import Array, FloatArray
from rulemine.errors import InputError

type SampleSize = float | NDArray[np.floating]
type Counts = float | Array  # integers in fixed-point units, or fractions of the rows
type WeightConverter = Callable[[Array], Array]  # from the unit of the cells to weights

_CELL_NAMES = ("n11", "n10", "n01", "n00")


def _check_counts(name: str, counts: ArrayLike) -> FloatArray:
    """Convert `counts` to floats. Raise `InputError` for the parameter `name` if a value is negative or not finite."""
    try:
        values = np.asarray(counts, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a count or an array of counts ({error}).") from error
    invalid_values = values[~(np.isfinite(values) & (values >= 0))]
    if invalid_values.size:
        raise InputError(f"{name} contains {invalid_values[0]}.", "A count must be finite and not negative.")
    return values


class Contingency:
    """The 2×2 table of a rule A → B, or an array of such tables.

    Parameters
    ----------
    n11, n10, n01, n00 : float or array
        The numbers of rows with A and B, with A only, with B only, and with neither.
    sample_size : float, optional
        The number of observations N for tests and intervals. The default is the total, if all counts are integers.

    Attributes
    ----------
    n11, n10, n01, n00, n : ndarray
        The four counts, and their total.
    a, b, c, d : ndarray
        The four counts as fractions of all rows.
    pa, pb : ndarray
        The fractions of the rows that contain A, and B.
    both, only_a, only_b, neither : ndarray
        The cells in an arbitrary unit, in which ratios are exact and products cannot overflow.
    with_a, with_b, without_a, without_b, total : ndarray
        The margins in that unit.

    Examples
    --------
    >>> t = Contingency(n11=30, n10=10, n01=20, n00=40)
    >>> float(t.pa), float(t.n)
    (0.4, 100.0)
    """

    def __init__(
        self, n11: ArrayLike, n10: ArrayLike, n01: ArrayLike, n00: ArrayLike, sample_size: SampleSize | None = None
    ) -> None:
        counts = list(map(_check_counts, _CELL_NAMES, (n11, n10, n01, n00), strict=True))
        try:
            cells = np.broadcast_arrays(*counts)
        except ValueError as error:
            raise InputError(f"n11, n10, n01 and n00 must broadcast to one shape ({error}).") from error
        if sample_size is not None:
            sample_size = _check_counts("sample_size", sample_size)
        elif all(np.array_equal(cell, np.rint(cell)) for cell in cells):
            sample_size = sum(cells)
        exponent = np.frexp(np.maximum.reduce(cells))[1]
        scaled_cells = [np.ldexp(cell, -exponent) for cell in cells]
        self._set_cells(scaled_cells, lambda units: np.ldexp(units, exponent), sample_size)

    def _set_cells(self, cells: list[FloatArray], to_weights: WeightConverter, sample_size: SampleSize | None) -> None:
        self.both, self.only_a, self.only_b, self.neither = cells
        self._to_weights = to_weights
        self._sample_size = sample_size

    @classmethod
    def from_shares(cls, both: Counts, pa: Counts, pb: Counts) -> Contingency:
        """Create tables from fractions of the rows. The fractions are not validated, and `sample_size` is unset.

        Parameters
        ----------
        both, pa, pb : float or array
            The fractions of the rows that contain both A and B, A, and B.

        Returns
        -------
        Contingency
            One table, or an array of them.

        Examples
        --------
        >>> float(rm.measures.get("lift")(Contingency.from_shares(0.25, 0.5, 0.25)))
        2.0
        """
        return _LazyContingency(both, pa, pb, 1.0, lambda fractions: fractions, None)

    @classmethod
    def _from_counts(
        cls,
        both: Counts,
        with_a: Counts,
        with_b: Counts,
        total: Counts,
        to_weights: WeightConverter,
        sample_size: SampleSize | None,
    ) -> Contingency:
        """Create tables from the joint count `both`, the marginal counts `with_a` and `with_b`, and `total`.

        The counts are integers, which `to_weights` converts to weights.
        """
        return _LazyContingency(both, with_a, with_b, total, to_weights, sample_size)

    def _replace_cells(self, cells: list[FloatArray]) -> Contingency:
        """Return tables with the same total weight and sample size, whose cells are proportional to `cells`."""
        table = Contingency.__new__(Contingency)
        unit = self.n / sum(cells)
        table._set_cells(cells, lambda units: units * unit, self._sample_size)
        return table

    @property
    def sample_size(self) -> SampleSize:
        """The number of observations N, which tests, intervals and count-based measures use."""
        if self._sample_size is None:
            raise InputError(
                "The sample size is required here, and cannot be derived from real-valued weights.",
                f"Pass {format_option('sample_size')} with the data, or to the method `models` of a posterior; "
                "`from_pandas` takes n_rows.",
                option="sample_size",
            )
        return self._sample_size

    def observations(self, units: Array) -> FloatArray:
        """Convert a cell or a margin to a number of observations, out of `sample_size`.

        Parameters
        ----------
        units : ndarray
            A cell or a margin of these tables, such as `both` or `with_a`.

        Returns
        -------
        ndarray
            One number per table.

        Examples
        --------
        >>> t = Contingency(0.3, 0.1, 0.2, 0.4, sample_size=50)
        >>> round(float(t.observations(t.both)))
        15
        """
        return units * np.divide(self.sample_size, self.total)

    # fmt: off
    @cached_property
    def with_a(self) -> FloatArray: return self.both + self.only_a
    @cached_property
    def with_b(self) -> FloatArray: return self.both + self.only_b
    @cached_property
    def without_a(self) -> FloatArray: return self.only_b + self.neither
    @cached_property
    def without_b(self) -> FloatArray: return self.only_a + self.neither
    @cached_property
    def total(self) -> FloatArray: return self.with_a + self.without_a

    @property
    def n11(self) -> FloatArray: return self._to_weights(self.both)
    @property
    def n10(self) -> FloatArray: return self._to_weights(self.only_a)
    @property
    def n01(self) -> FloatArray: return self._to_weights(self.only_b)
    @property
    def n00(self) -> FloatArray: return self._to_weights(self.neither)
    @property
    def n(self) -> FloatArray: return self._to_weights(self.total)

    @property
    def a(self) -> FloatArray: return self.both / self.total
    @property
    def b(self) -> FloatArray: return self.only_a / self.total
    @property
    def c(self) -> FloatArray: return self.only_b / self.total
    @property
    def d(self) -> FloatArray: return self.neither / self.total
    @property
    def pa(self) -> FloatArray: return self.with_a / self.total
    @property
    def pb(self) -> FloatArray: return self.with_b / self.total
    # fmt: on

    @cached_property
    def excess(self) -> FloatArray:
        """The determinant both · neither − only_a · only_b. It has the sign of the dependence: 0 at independence."""
        return self.both * self.neither - self.only_a * self.only_b

    def __repr__(self) -> str:
        return f"Contingency({', '.join(f'{name}={getattr(self, name)}' for name in _CELL_NAMES)})"


class _LazyContingency(Contingency):
    """Tables defined by their margins. Each other cell is an exact difference of integers, computed on first access."""

    def __init__(
        self,
        both: Counts,
        with_a: Counts,
        with_b: Counts,
        total: Counts,
        to_weights: WeightConverter,
        sample_size: SampleSize | None,
    ) -> None:
        self._both = both
        self._with_a = with_a
        self._with_b = with_b
        self._total = total
        self._to_weights = to_weights
        self._sample_size = sample_size
        self.both, self.with_a, self.with_b = (np.asarray(counts, np.float64) for counts in (both, with_a, with_b))
        self.total = np.asarray(total, np.float64)

    def __getattr__(self, name: str) -> FloatArray:
        if name == "only_a":
            counts = self._with_a - self._both
        elif name == "only_b":
            counts = self._with_b - self._both
        elif name == "neither":
            counts = (self._total - self._with_a) - (self._with_b - self._both)
        else:
            raise AttributeError(f"'Contingency' object has no attribute {name!r}")
        setattr(self, name, np.asarray(counts, np.float64))
        return getattr(self, name)


@dataclass(frozen=True)
class RuleFamily:
    """The input of a measure with scope="rule".

    Attributes
    ----------
    table : Contingency
        The contingency table of each rule.
    best_general_confidence : ndarray
        The maximum confidence among each rule's more general rules, or 0 if it has none. A more general rule has the
        same consequent, and a non-empty proper subset of the antecedent.

    Examples
    --------
    >>> float(rm.measures.get("improvement")(RuleFamily(Contingency(30, 10, 20, 40), np.array(0.5))))
    0.25
    """

    table: Contingency
    best_general_confidence: FloatArray


@dataclass(frozen=True)
class ItemsetCounts:
    """The input of a measure with scope="itemset".

    Attributes
    ----------
    count, support : ndarray
        The count and the support of each itemset.
    of_items : callable
        A function that reduces the supports of each itemset's items with a NumPy ufunc, such as `np.minimum`.

    Examples
    --------
    >>> rarest = rm.measures.register("rarest", scope="itemset")(lambda sets: sets.of_items(np.minimum))
    >>> rm.mine_itemsets(baskets, min_count=2, min_len=2)["rarest"].tolist()
    [0.5]
    """

    count: Array
    support: FloatArray
    of_items: Callable[[np.ufunc], FloatArray]
