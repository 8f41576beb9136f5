"""Export, for the neural estimators and for the wrapper around one. It imports torch when used."""

from importlib.util import find_spec
from os import PathLike
from typing import TYPE_CHECKING, Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from sktop.estimators.base import Classifier
from sktop.goals.base import Rule
from sktop.goals.threshold_rule import SegmentRule
from sktop.learners.wrapped.folds import FoldAverage
from sktop.learners.wrapped.model import WrappedModel
from sktop.metrics.responses import thresholded_estimator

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
        from sktop.saving.segments import add_segments

        network, decider, rule = self._parts()
        if isinstance(rule, SegmentRule):
            add_segments(decider, rule, network.schema.encoder)
        return decider

    def to_onnx(self, path: str | PathLike[str], X: Any = None) -> None:
        """Write an ONNX file that goes from raw columns to the label, and needs only onnxruntime.

        Each column is an input under its name, of shape (rows,): strings for categories, and else
        float64, with dates as seconds since 1970. An array of numbers is the one input ``X``. The
        outputs are ``label``, ``decision``; ``probabilities``, for top-k and with
        ``probability=True``; and ``set``, with `coverage`. It needs the extra ``onnx``.

        Parameters
        ----------
        path : str or path
            The file to write.
        X : array-like, optional
            Some rows, as in ``fit``. Only a module of your own that takes no table of numbers
            needs them; the file's inputs are then that module's tensors, after `eval_transform`.
        """
        if not (find_spec("onnx") and find_spec("onnxscript")):
            raise ImportError("to_onnx needs the extra onnx: pip install 'sktop[onnx]'.")
        from sktop.saving.onnx_file import write_onnx

        network, decider, rule = self._parts()
        write_onnx(path, decider, rule, network.schema.encoder, network.example(X))

    def _parts(self) -> tuple["TorchModel", "DecisionModule", Rule]:
        """Return the model that reads X, a copy that cuts at ``threshold_``, and the rule."""
        model, rule = self._fitted()
        if not isinstance(model, WrappedModel):
            return model, model.to_module(rule), rule
        from sktop.modules.decision import DecisionModule, Signed

        inner, positive = _exportable(model.estimator), rule.goal.positive
        network, decider, _ = inner._parts()
        has_own_score = thresholded_estimator(inner, model.pos_label) is not None
        scorer = decider.module if has_own_score else Signed(inner.to_module(), positive)
        return network, DecisionModule(scorer, 1, rule.cut(), positive), rule


def _exportable(estimator: Any) -> ExportMixin:
    """Return the estimator of ours that gives another's scores from the very same input."""
    if isinstance(estimator, ExportMixin):
        return estimator
    if isinstance(estimator, FrozenEstimator):
        return _exportable(estimator.estimator)
    if hasattr(estimator, "best_estimator_"):
        return _exportable(estimator.best_estimator_)
    if isinstance(estimator, FoldAverage):
        _exportable(estimator.estimators[0])
        raise TypeError(
            "With cross_fit, each fold's model encodes the columns in its own way, so they cannot "
            "be exported as one. Use the neural estimator's own cross_fit, without the wrapper."
        )
    if not isinstance(estimator, Pipeline):
        raise TypeError(
            f"Only sktop's neural estimators can be exported, not {type(estimator).__name__}. "
            "Convert it with its own tools, and flag the rows whose score is above threshold_."
        )
    # A sampler has no transform, and acts only in fit.
    if steps := [name for name, step in estimator.steps[:-1] if hasattr(step, "transform")]:
        raise TypeError(
            f"The Pipeline's steps {steps} cannot be exported. Drop them, as the built-in network "
            "takes raw columns; or transform X first, and wrap the last step alone."
        )
    return _exportable(estimator[-1])
