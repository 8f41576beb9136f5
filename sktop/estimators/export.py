"""``to_module`` and ``to_onnx``, of the neural estimators and of a wrapper around one.

A wrapper must work without loading torch, so this file imports torch only inside its functions.
"""

from importlib.util import find_spec
from itertools import takewhile
from os import PathLike
from typing import TYPE_CHECKING

import numpy as np
from sklearn.pipeline import Pipeline

from sktop.data import TableEncoder
from sktop.data.labels import name_labels
from sktop.estimators.base import Classifier
from sktop.estimators.optional import offered_if
from sktop.goals.base import Rule
from sktop.goals.rules import SegmentRule
from sktop.learners.wrapped.cross_fit import FoldMedian
from sktop.learners.wrapped.model import WrappedModel
from sktop.metrics.wrappers import (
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

    def _require_network(self) -> None:
        """Raise unless the scores are a neural estimator's, of the very X that is passed."""
        if (wrapped := getattr(self, "estimator_", getattr(self, "estimator", None))) is None:
            return
        final = final_estimator(wrapped)
        network = final.estimators[0] if isinstance(final, FoldMedian) else final
        if not isinstance(network := final_estimator(network), ExportMixin):
            raise AttributeError(
                f"Only sktop's neural estimators can be exported, not {type(network).__name__}."
                + _advice(self)
            )
        if network is not final:
            raise AttributeError(
                "With cross_fit, each fold's model encodes the columns in its own way, so they "
                "cannot be exported as one. Use the neural estimator's own cross_fit instead."
            )
        chain = takewhile(delegates, walk_estimators(wrapped))
        if transformers := [name for inner in chain for name in transformers_of(inner)]:
            raise AttributeError(
                f"The Pipeline's steps {transformers} cannot be exported. Drop them, as the "
                "built-in network takes raw columns; or transform X first, and wrap the last step "
                "alone."
            )
        network._require_network()

    @offered_if(_require_network)
    def to_module(self) -> "nn.Module":
        """Return a torch module, on the CPU, that gives what ``decision_function`` gives.

        It is a copy that holds the encoding, the members and the threshold, and suits
        :func:`torch.export.export`. Its input is a numeric batch: for a raw table,
        ``torch.from_numpy(encoder_.transform(X))``; with `eval_transform`, what that returns.
        A wrapper has this method, and `to_onnx`, only around one of sktop's neural estimators.

        Returns
        -------
        torch.nn.Module
        """
        from sktop.training.devices import isolated

        with isolated():
            model, module, rule = self._export_parts()
            if isinstance(rule, SegmentRule):
                module.set_segments(*_encoded_thresholds(rule, model.schema.encoder))
        return module

    @offered_if(_require_network)
    def to_onnx(self, path: str | PathLike[str], X: Matrix = None) -> None:
        """Write an ONNX file that goes from raw columns to the label, and needs only onnxruntime.

        Each column is an input under its name, of shape (rows,): strings for categories and free
        text, and else float64, with dates as seconds since 1970. A column of vectors has the shape
        (rows, length), and a dropped column is no input. An array of numbers is the one input
        ``X``. The outputs are ``label``, ``decision``; ``probabilities``, for top-k and with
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
        from sktop.training.devices import isolated

        with isolated():
            model, module, rule = self._export_parts()
            encoder = model.schema.encoder
            segments = rule if isinstance(rule, SegmentRule) else None
            # The file looks up a segment of text by the text itself, which also tells apart the
            # segments that the network was not trained on. The module looks up any other.
            if segments and not (encoder and encoder.kind(segments.column.position).takes_strings):
                module.set_segments(*_encoded_thresholds(segments, encoder))
                segments = None
            write_onnx(path, module, rule, encoder, model.example(X), text_segments=segments)

    def _export_parts(self) -> tuple["TorchModel", "DecisionModule", Rule]:
        """Return the model that reads X, a copy of it with the shared threshold, and the rule."""
        from sktop.modules.class_scores import ClassScores
        from sktop.modules.decision import DecisionModule, Signed

        model, rule = self._fitted()
        if not isinstance(model, WrappedModel):
            return model, model.to_module(rule), rule
        inner, goal = final_estimator(model.estimator), rule.goal
        inner_model, inner_module, _ = inner._export_parts()
        # The scores that WrappedModel takes from the inner estimator.
        scores: nn.Module
        if goal.flagged is None:
            scores = ClassScores(inner.to_module())
        elif thresholded_estimator(inner, goal.pos_label) is not None:
            scores = inner_module.module
        else:
            scores = Signed(inner.to_module(), goal.positive)
        module = DecisionModule(scores, goal.n_outputs, rule.decision_threshold, goal.positive)
        return inner_model, module, rule


def transformers_of(estimator: Estimator) -> dict[str, Estimator]:
    """Return a Pipeline's steps that transform X, by name. A sampler acts only in fit."""
    steps = estimator.steps[:-1] if isinstance(estimator, Pipeline) else []
    return {name: step for name, step in steps if hasattr(step, "transform")}


def _advice(wrapper: Estimator) -> str:
    """Say what a wrapper's threshold applies to, for those who export its classifier."""
    if not hasattr(wrapper, "estimator_"):
        return ""
    if not hasattr(wrapper, "pos_label_"):
        return " Convert estimator_ with its own tools; threshold_ applies to predict_proba."
    column = wrapper.classes_.tolist().index(wrapper.pos_label_)
    scores, caution = f"predict_proba(X)[:, {column}]", ""
    if hasattr(wrapper.estimator_, "decision_function"):
        scores = "decision_function(X)" if column else "minus decision_function(X)"
        caution = " That is not the probability, which converters give by default."
    return (
        f" Convert estimator_ with its own tools, and flag the rows where {scores} is above "
        f"threshold_.{caution}"
    )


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
    keys, thresholds = encoder.kind(position).identify(values), rule.by_code()[:-1]
    is_known = ~np.isnan(keys)
    by_key = dict(zip(keys[is_known].tolist(), thresholds[is_known].tolist(), strict=True))
    is_lost = thresholds != [by_key.get(key, rule.threshold) for key in keys.tolist()]
    if is_lost.any():
        raise ValueError(
            f"The segments {name_labels(values[is_lost])} have thresholds of their own, but the "
            "network was not trained on them, so its numeric batch cannot tell them from others. "
            "Fit it on rows of theirs; or, for a column of text or a dropped one, use to_onnx."
        )
    return position, {key: value for key, value in by_key.items() if value != rule.threshold}
