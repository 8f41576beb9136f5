"""The base class of every loss."""

from torch import nn


class Loss(nn.Module):
    """A loss that is called as ``loss(scores, labels)`` and gives a scalar mean.

    Attributes
    ----------
    check_values : bool
        Whether to run the checks that read tensor values: the range of the labels and of cosine
        scores. They make the host wait for an accelerator, so a training loop may turn them off
        on each of ``loss.modules()``. Shapes and dtypes are always checked.
    expects_cosine : bool
        Whether the scores must be cosines, as :class:`sktop.modules.CosineHead` gives.
    """

    check_values: bool = True
    expects_cosine: bool = False

    def extra_repr(self) -> str:
        return ", ".join(
            f"{name}={value!r}"
            for name, value in vars(self).items()
            if isinstance(value, int | float | str)
            and not name.startswith("_")
            and name not in ("training", "check_values", "expects_cosine")
        )
