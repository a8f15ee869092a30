"""The protocol for inference on jointness in data that is not an independent sample, such as a posterior."""

from abc import abstractmethod
from typing import Any, NamedTuple, Protocol

import pandas as pd

from rulemine._core.weights import FixedPointScale
from rulemine._engine.backend import IMPORTED
from rulemine._utils.display import PrintableTable
from rulemine._utils.types import FloatArray, IntArray, Label
from rulemine.measures import Measure
from rulemine.transactions import Transactions
from rulemine.transactions._transactions import TransactionSource

_PLAIN_NOTE = (
    "These values are those of the plain posterior, where uncertainty about model size and g "
    "by itself makes regressors go together."
)
_ADJUSTED_NOTE = "These values are those of the adjusted posterior, which holds g and the inclusion rate fixed."
_IMPORTED_NOTE = (
    "These values are those of imported models, where uncertainty about model size can by itself make regressors go "
    "together. Complements must therefore also hold among models of equal size."
)
_NOTE_BY_POSTERIOR_KIND = {"plain": _PLAIN_NOTE, "adjusted": _ADJUSTED_NOTE, IMPORTED: _IMPORTED_NOTE}
_GLOBAL_NULL_NOTE = (
    "As a whole, y cannot be told from noise that no regressor explains, so no dependence counts as found."
)
DEFAULT_LEVEL = 0.95  # the confidence level of functions that have no `level` parameter


class PairInference(NamedTuple):
    """The result of inference on item pairs: additional output columns, an interval for each pair, and notes.

    `low` and `high` bound the log odds ratio that determines the pair's relation.
    """

    columns: dict[str, FloatArray]
    low: FloatArray
    high: FloatArray
    notes: list[str]
    reasons: pd.Categorical | None = None  # for the relations of a posterior's regressors


class JointnessInference(Protocol):
    """Inference on the dependence between a posterior's regressors. Item ids are those of `plain_models`."""

    @property
    def plain_models(self) -> Transactions:
        """The weighted models of the unadjusted posterior."""

    @property
    def adjusted_models(self) -> Transactions:
        """The weighted models of the adjusted posterior, in which g and the inclusion rate are constant."""

    @property
    def convergence_notes(self) -> list[str]:
        """The notes on chains that have not converged."""

    @property
    def effective_sample_sizes(self) -> FloatArray:
        """The effective sample size of `adjusted_models` for each item."""

    def is_global_null_retained(self, level: float) -> bool:
        """Return whether the test that no regressor explains y fails to reject at the confidence `level`."""

    def describe_tests(self, level: float) -> dict[str, Any]:
        """Return the `attrs` of a table of pairs: the classification rule and the global null test at `level`."""

    def infer_pairs(self, a: IntArray, b: IntArray, measure: Measure, level: float) -> PairInference:
        """Return the intervals at the confidence `level` and the output columns for the pairs of items `a` and `b`."""

    def evaluate_measure(self, a: IntArray, b: IntArray, measure: Measure) -> FloatArray:
        """Return `measure` for the pairs of items `a` and `b` on the adjusted posterior.

        For a pair that is too rare to estimate, return the value of `measure` at independence.
        """

    def sample_outcomes(self, name: Label) -> tuple[Transactions, FloatArray]:
        """Return weighted models that represent `adjusted_models`, and the outcome `name` of each model.

        `name` is "r_squared", or the regressor whose estimate is returned.
        """


class InferenceSource(TransactionSource):
    """The base class of data that provides a `JointnessInference`, because its rows are not an independent sample."""

    @property
    @abstractmethod
    def _jointness_inference(self) -> JointnessInference: ...


def get_inference(data: object) -> JointnessInference | None:
    return data._jointness_inference if isinstance(data, InferenceSource) else None


def describe_source(data: object, scale: FixedPointScale) -> list[str]:
    """Return the notes on `data` for a printed table: a posterior's own, or else the sample size of `scale`."""
    if isinstance(data, ImportedSource):  # its notes state the sample size
        return []
    return data._list_table_notes() if isinstance(data, PrintableTable) else [scale.format_size()]


class ImportedSample(NamedTuple):
    """What inference needs to know about models from another program, besides their rows and their sample size."""

    relative_sample_sizes: FloatArray  # per item, its effective sample size over that of the data; at most 1
    unlisted_mass: float  # the probability of the models that a list omits, or a lower bound on it
    notes: list[str]


class ImportedSource:
    """The base class of transactions that provide an `ImportedSample`."""

    _imported_sample: ImportedSample


def get_imported_sample(data: object) -> ImportedSample | None:
    return data._imported_sample if isinstance(data, ImportedSource) else None


def build_posterior_notes(posterior_kind: str | None) -> list[str]:
    """Return the note for `posterior_kind`, or an empty list if it is None."""
    return [] if posterior_kind is None else [_NOTE_BY_POSTERIOR_KIND[posterior_kind]]


def build_inference_notes(inference: JointnessInference, level: float, columns: str | None = None) -> list[str]:
    """Return notes on the posterior kind of a result, on the global null test at `level`, and on convergence.

    If only some result columns are computed from the adjusted posterior, `columns` lists their names.
    """
    notes = [_ADJUSTED_NOTE]
    if columns and inference.plain_models is not inference.adjusted_models:
        notes = [
            f"The columns {columns} come from the adjusted posterior, which holds g and the inclusion rate fixed. "
            "The others come from the plain posterior, where uncertain model size makes regressors go together."
        ]
    if inference.is_global_null_retained(level):
        notes.append(_GLOBAL_NULL_NOTE)
    return notes + inference.convergence_notes
