"""Reasons for the neural estimators' scores, by the user's own columns."""

import numpy as np
from scipy.sparse import csr_array
from sklearn.utils import Bunch

from sktop.data.checks import check_flag
from sktop.data.rows import Rows
from sktop.estimators.base import Classifier
from sktop.learners.table.explain import Explainer
from sktop.learners.table.model import TableModel
from sktop.training.devices import isolated
from sktop.typing import Floats, Matrix

_LONGEST_LABEL = 40
_CUSTOM_MODULE = (
    "{} is for the built-in network. For a module of your own, use "
    "sklearn.inspection.permutation_importance, or give to_module() to Captum or to SHAP's "
    "GradientExplainer."
)


class Reasons(Bunch):
    """A Bunch whose attribute `values` is its entry of that name, and not the dict's method."""

    values = property(lambda self: self["values"])


class ExplainMixin(Classifier):
    """An estimator that can divide the built-in network's scores among the columns."""

    def explain(self, X: Matrix, *, by_word: bool = False) -> Bunch:
        """Return each column's contribution to each row's score, for the built-in network.

        A row's `values` and its base value add up to ``score_samples``; for top-k, to the best
        class's value in ``decision_function``. ``shap.Explanation(**result)`` takes the result.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame
            As in ``fit``.
        by_word : bool, default=False
            Whether a column of text gives way to a feature such as ``note: refund`` for each of
            its known words in these rows, and to ``note: (remainder)`` for the rest of its part.

        Returns
        -------
        Bunch
            `values`, dense and of shape (n_samples, n_features); `base_values`, of shape
            (n_samples,); `feature_names`; and X's own values in `data`, for plots. Where X has
            text, `display_data` has the same with long texts cut short.
        """
        model, rule = self._fitted()
        if not isinstance(model, TableModel):
            raise TypeError(_CUSTOM_MODULE.format("explain"))
        rows, explainer = model.read(X), model.explainer(rule.goal.flagged)
        with isolated():
            parts = explainer.explain(rows, model.summary)
        encoder = explainer.encoder
        names = list(encoder.names or [f"x{j}" for j in range(encoder.n_columns)])
        data = encoder.readable_values(X)
        reasons = Reasons(
            values=parts.by_column, base_values=parts.bases, feature_names=names, data=data
        )
        if check_flag("by_word", by_word) and rows.sparse is not None:
            _split_into_words(reasons, parts.by_sparse_feature, rows, explainer)
        if encoder.words:
            reasons["display_data"] = np.vectorize(_shorten, otypes=[object])(reasons.data)
        return reasons

    @property
    def feature_importances_(self) -> Floats:
        """Each column's share of the size of `explain`'s contributions, over training rows."""
        model, rule = self._fitted()
        if not isinstance(model, TableModel):
            raise AttributeError(_CUSTOM_MODULE.format("feature_importances_"))
        if model.summary is None:
            raise AttributeError(
                "This model was saved before sktop had feature_importances_. Fit it again, or "
                "take abs(model.explain(X).values).mean(axis=0) over some rows."
            )
        sizes, importances = model.summary.sizes, np.zeros(model.schema.n_features or 0)
        importances[model.explainer(rule.goal.flagged).columns] = sizes / (sizes.sum() or 1)
        return importances


def _shorten(value: object) -> object:
    is_long = isinstance(value, str) and len(value) > _LONGEST_LABEL
    return f"{value:.{_LONGEST_LABEL}}…" if is_long else value


def _split_into_words(reasons: Reasons, parts: csr_array, rows: Rows, explainer: Explainer) -> None:
    """Put the words that occur in some rows in front of what remains of their columns' parts."""
    occurring, encoder = np.unique(rows.sparse.indices), explainer.encoder
    outputs = explainer.sparse_outputs[occurring]
    sources, values = encoder.sources(outputs), parts[:, occurring].toarray()
    for j in encoder.words:
        reasons.values[:, j] -= values[:, sources == j].sum(axis=1)
        reasons.feature_names[j] += ": (remainder)"
    names = np.array(reasons.feature_names, dtype=object)
    reasons.update(
        values=np.insert(reasons.values, sources, values, axis=1),
        data=np.insert(reasons.data, sources, rows.sparse[:, occurring].toarray() > 0, axis=1),
        feature_names=np.insert(names, sources, encoder.get_feature_names_out()[outputs]).tolist(),
    )
