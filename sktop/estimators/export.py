"""``to_module`` and ``to_onnx``, of the neural estimators and of the wrapper around one.

The wrapper must work without loading torch, so this file imports torch only inside its functions.
"""

from importlib.util import find_spec
from itertools import takewhile
from os import PathLike
from typing import TYPE_CHECKING

import numpy as np
from sklearn.pipeline import Pipeline

from sktop.data.categories import Categories
from sktop.data.columns import TableEncoder
from sktop.data.frames import Column
from sktop.data.labels import name_labels
from sktop.data.text import FreeText
from sktop.estimators.base import Classifier
from sktop.goals.base import Rule
from sktop.goals.rules import SegmentRule
from sktop.learners.wrapped.folds import FoldAverage
from sktop.learners.wrapped.model import WrappedModel
from sktop.metrics.responses import (
    delegates,
    final_estimator,
    thresholded_estimator,
    walk_estimators,
)
from sktop.typing import Estimator, Matrix

if TYPE_CHECKING:
    from torch import nn

    from sktop.learners.torch_model import TorchModel
    from sktop.modules.decision import DecisionModule


class ExportMixin(Classifier):
    """An estimator whose decisions can be made without sktop."""

    def to_module(self) -> "nn.Module":
        """Return a torch module, on the CPU, that gives what ``decision_function`` gives.

        It is a copy that holds the encoding, the members and the threshold, and suits
        :func:`torch.export.export`. Its input is a numeric batch: for a raw table,
        ``torch.from_numpy(encoder_.transform(X))``; with `eval_transform`, what that returns.
        `OperatingPointClassifier` can export only one of sktop's neural estimators.

        Returns
        -------
        torch.nn.Module
        """
        model, module, rule = self._export_parts()
        if (segments := _segments_of(rule)) is not None:
            module.set_segments(*_encoded_thresholds(segments, model.schema.encoder))
        return module

    def to_onnx(self, path: str | PathLike[str], X: Matrix = None) -> None:
        """Write an ONNX file that goes from raw columns to the label, and needs only onnxruntime.

        Each column is an input under its name, of shape (rows,): strings for categories and free
        text, and else float64, with dates as seconds since 1970. An array of numbers is the one
        input ``X``. The outputs are ``label``, ``decision``; ``probabilities``, for top-k and with
        ``probability=True``; and ``set``, for prediction sets. It needs the extra ``onnx``.

        Parameters
        ----------
        path : str or path
            The file to write. If writing fails, an earlier file stays as it was. Weights that are
            too large for one ONNX file go into a second, whose name ends in ``.data``.
        X : array-like, optional
            Some rows, as in ``fit``. Only a module of your own that takes no table of numbers
            needs them; the file's inputs are then that module's tensors, after `eval_transform`.
        """
        if not (find_spec("onnx") and find_spec("onnxscript")):
            raise ImportError("to_onnx needs the extra onnx: pip install 'sktop[onnx]'.")
        from sktop.saving.onnx_file import write_onnx

        model, module, rule = self._export_parts()
        encoder, segments = model.schema.encoder, _segments_of(rule)
        # The file looks up a segment of text by the text itself, which also tells apart the
        # segments that the network was not trained on. The module looks up any other.
        texts = [] if encoder is None else encoder.positions(Categories | FreeText)
        if segments and segments.column.position not in texts:
            module.set_segments(*_encoded_thresholds(segments, encoder))
            segments = None
        write_onnx(path, module, rule, encoder, model.example(X), text_segments=segments)

    def _export_parts(self) -> tuple["TorchModel", "DecisionModule", Rule]:
        """Return the model that reads X, a copy of it with the shared threshold, and the rule."""
        from sktop.modules.decision import DecisionModule, Signed

        model, rule = self._fitted()
        if not isinstance(model, WrappedModel):
            return model, model.to_module(rule), rule
        inner, positive = _exportable(model.estimator), rule.goal.positive
        inner_model, inner_module, _ = inner._export_parts()
        # As in `positive_scores`: the inner score where it is of this class, or else its decision.
        if thresholded_estimator(inner, model.pos_label) is not None:
            scores = inner_module.module
        else:
            scores = Signed(inner.to_module(), positive)
        return inner_model, DecisionModule(scores, 1, rule.decision_threshold, positive), rule


def _exportable(estimator: Estimator) -> ExportMixin:
    """Return the sktop estimator that computes another's scores from the same input, or raise."""
    for wrapper in takewhile(delegates, walk_estimators(estimator)):
        steps = wrapper.steps[:-1] if isinstance(wrapper, Pipeline) else []
        # A sampler has no transform, and acts only in fit.
        if transformers := [name for name, step in steps if hasattr(step, "transform")]:
            raise TypeError(
                f"The Pipeline's steps {transformers} cannot be exported. Drop them, as the "
                "built-in network takes raw columns; or transform X first, and wrap the last step "
                "alone."
            )
    final = final_estimator(estimator)
    if isinstance(final, FoldAverage):
        _exportable(final.estimators[0])  # an error of the folds' own comes first
        raise TypeError(
            "With cross_fit, each fold's model encodes the columns in its own way, so they cannot "
            "be exported as one. Use the neural estimator's own cross_fit, without the wrapper."
        )
    if not isinstance(final, ExportMixin):
        raise TypeError(
            f"Only sktop's neural estimators can be exported, not {type(final).__name__}. "
            "Convert it with its own tools, and flag the rows whose score is above threshold_."
        )
    return final


def _segments_of(rule: Rule) -> SegmentRule | None:
    """Return the rule if its threshold depends on a column, which an export then has to read."""
    return rule if isinstance(rule, SegmentRule) else None


def _encoded_thresholds(
    rule: SegmentRule, encoder: TableEncoder | None
) -> tuple[int, dict[float, float]]:
    """Return the segment column's position, and the threshold of each of its encoded values."""
    if encoder is None:
        raise ValueError(
            "With segment, only a model of tables can be exported: your module's input need not "
            "hold that column. Export a model without segment, and apply thresholds_ yourself."
        )
    position, values = rule.column.position, np.array(rule.column.values, dtype=object)
    column = Column(rule.column.name, values, np.arange(len(values)))
    keys, thresholds = encoder.kind(position).encode(column), rule.by_code()[:-1]
    is_known = ~np.isnan(keys) if encoder.categories[position] is None else keys >= 0
    is_known &= position not in encoder.words  # free text is encoded as its length
    by_key = dict(zip(keys[is_known].tolist(), thresholds[is_known].tolist(), strict=True))
    is_lost = thresholds != [by_key.get(key, rule.threshold) for key in keys.tolist()]
    if is_lost.any():
        raise ValueError(
            f"The segments {name_labels(values[is_lost])} have thresholds of their own, but the "
            "network was not trained on them, so its numeric batch cannot tell them from others. "
            "Fit it on rows of theirs; or, for a column of text, use to_onnx."
        )
    return position, {key: value for key, value in by_key.items() if value != rule.threshold}
