"""`TransactionEncoder`, with mlxtend's interface. It does not require scikit-learn."""

import sys
from collections.abc import Iterable
from importlib.util import find_spec
from typing import Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix
lazy import polars
lazy from sklearn import exceptions, utils

import rulemine as rm
from rulemine._utils import checks
from rulemine._utils.types import DataLike, FrameLike, Label, ObjectArray

_OUTPUT_FORMATS = ("default", "pandas", "polars")


class NotFittedError(ValueError, AttributeError):
    """The fallback for `sklearn.exceptions.NotFittedError` when scikit-learn is not installed."""


def _convert_to_transactions(baskets: Iterable[Iterable[Label]]) -> rm.Transactions:
    return rm.Transactions.from_baskets([list(basket) if isinstance(basket, str) else basket for basket in baskets])


class TransactionEncoder:
    """Encodes baskets as a boolean matrix with sorted columns, and decodes such a matrix.

    Attributes
    ----------
    columns_ : list
        The item of each column, after `fit`.
    columns_mapping_ : dict
        The column index of each item.

    Examples
    --------
    >>> TransactionEncoder().fit(baskets).columns_
    ['bread', 'butter', 'jam', 'tea']
    """

    _sklearn_output_config: dict[str, str]  # `clone` copies an attribute of this name

    def fit(self, X: DataLike, y: object = None) -> Self:
        """Learn the items that occur in `X`.

        Parameters
        ----------
        X : iterable
            The baskets, each an iterable of items.
        y : object
            Ignored. Accepted for compatibility with scikit-learn pipelines.

        Returns
        -------
        TransactionEncoder
            This encoder.

        Examples
        --------
        >>> TransactionEncoder().fit([["tea"]]).columns_mapping_
        {'tea': 0}
        """
        return self._fit_columns(_convert_to_transactions(X))

    def transform(self, X: DataLike, sparse: bool = False) -> FrameLike:
        """Encode the baskets `X` as a one-hot matrix. All their items must be in `columns_`.

        Parameters
        ----------
        X : iterable
            The baskets, each an iterable of items.
        sparse : bool
            Whether to return a SciPy CSR matrix.

        Returns
        -------
        ndarray, csr_matrix or DataFrame
            One row per basket.

        Examples
        --------
        >>> TransactionEncoder().fit(baskets).transform([["tea"]]).tolist()
        [[False, False, False, True]]
        """
        self._check_encoder_fitted()
        return self._encode_baskets(_convert_to_transactions(X), sparse, X)

    def fit_transform(self, X: DataLike, sparse: bool = False) -> FrameLike:
        """Fit the encoder to the baskets `X`, and encode them as a one-hot matrix.

        Parameters
        ----------
        X : iterable
            The baskets, each an iterable of items.
        sparse : bool
            Whether to return a SciPy CSR matrix. A pipeline passes its `y` here, which is ignored.

        Returns
        -------
        ndarray, csr_matrix or DataFrame
            One row per basket.

        Examples
        --------
        >>> TransactionEncoder().fit_transform(baskets).shape
        (4, 4)
        """
        baskets = _convert_to_transactions(X)
        self._fit_columns(baskets)
        return self._encode_baskets(baskets, np.ndim(sparse) == 0 and sparse, X)

    def inverse_transform(self, array: FrameLike) -> list[list[Label]]:
        """Decode a one-hot matrix into baskets.

        Parameters
        ----------
        array : matrix
            A matrix with one column for each of `columns_`.

        Returns
        -------
        list of lists
            The baskets.

        Examples
        --------
        >>> TransactionEncoder().fit(baskets).inverse_transform([[1, 0, 0, 1]])
        [['bread', 'tea']]
        """
        self._check_encoder_fitted()
        return list(map(list, rm.Transactions.from_matrix(array, self.columns_, quantities="presence")))

    def get_feature_names_out(self, input_features: object = None) -> ObjectArray:
        """Return the names of the output columns.

        Parameters
        ----------
        input_features : object
            Ignored. Accepted for compatibility with scikit-learn pipelines.

        Returns
        -------
        ndarray
            The items, with dtype object.

        Examples
        --------
        >>> TransactionEncoder().fit([["tea"]]).get_feature_names_out().tolist()
        ['tea']
        """
        self._check_encoder_fitted()
        return np.fromiter(self.columns_, object, len(self.columns_))

    def set_output(self, *, transform: str | None = None) -> Self:
        """Set the output format of `transform`. The default is scikit-learn's setting `transform_output`.

        Parameters
        ----------
        transform : str, optional
            "default", "pandas" or "polars". None leaves the format unchanged.

        Returns
        -------
        TransactionEncoder
            This encoder.

        Examples
        --------
        >>> list(TransactionEncoder().set_output(transform="pandas").fit_transform([["tea"]]))
        ['tea']
        """
        if transform is not None:
            self._sklearn_output_config = {"transform": checks.check_choice("transform", transform, _OUTPUT_FORMATS)}
        return self

    def get_params(self, deep: bool = True) -> dict[str, object]:
        """Return the parameters, as scikit-learn's `clone` requires.

        Parameters
        ----------
        deep : bool
            Ignored.

        Returns
        -------
        dict
            An empty dict, because the encoder has no parameters.

        Examples
        --------
        >>> TransactionEncoder().get_params()
        {}
        """
        return {}

    def set_params(self) -> Self:
        """Return the encoder unchanged, since it has no parameters. scikit-learn's parameter searches call this method.

        Returns
        -------
        TransactionEncoder
            This encoder.

        Examples
        --------
        >>> TransactionEncoder().set_params()
        TransactionEncoder()
        """
        return self

    def _fit_columns(self, baskets: rm.Transactions) -> Self:
        self.columns_ = list(baskets.items)
        self.columns_mapping_ = {item: index for index, item in enumerate(baskets.items)}
        return self

    def _check_encoder_fitted(self) -> None:
        if not hasattr(self, "columns_"):
            error_type = exceptions.NotFittedError if find_spec("sklearn") else NotFittedError
            raise error_type("This TransactionEncoder is not fitted yet. Call fit first.")

    def _encode_baskets(self, baskets: rm.Transactions, sparse: bool, source: DataLike) -> FrameLike:
        batch = baskets.to_matrix(sparse=True)
        column_indices = np.array([self.columns_mapping_[item] for item in baskets.items], np.int32)
        matrix = csr_matrix(
            (batch.data, column_indices[batch.indices], batch.indptr), (len(baskets), len(self.columns_))
        )
        if sparse:
            return matrix
        sklearn = sys.modules.get("sklearn")  # if scikit-learn is not imported, `transform_output` is "default"
        default_format = sklearn.get_config()["transform_output"] if sklearn else "default"
        output_format = getattr(self, "_sklearn_output_config", {}).get("transform", default_format)
        if output_format == "pandas":
            index = source.index if isinstance(source, pd.Series | pd.DataFrame) else None
            return pd.DataFrame(matrix.toarray(), index, self.columns_)
        if output_format == "polars":
            return polars.DataFrame(matrix.toarray(), list(map(str, self.columns_)), orient="row")
        return matrix.toarray()

    def __sklearn_tags__(self) -> utils.Tags:
        return utils.Tags(None, utils.TargetTags(required=False), utils.TransformerTags(preserves_dtype=[]))

    def __repr__(self) -> str:
        return "TransactionEncoder()"
