"""Scoring rows with a fitted module. It changes no state, so threads may share the module."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from sktop.data.rows import Indices, Rows
from sktop.modules.ensemble import as_scores, call
from sktop.modules.table import TableModel
from sktop.training.feeds import ModuleFeed, Transform, chunks

_TABLE_ROWS_AT_ONCE = 512


@torch.no_grad()
def predict_rows(
    module: nn.Module,
    rows: Rows,
    indices: Indices,
    finish: Callable[[Tensor], Tensor],
    *,
    n_outputs: int,
    batch_size: int,
    transform: Transform | None,
    num_workers: int,
) -> NDArray[np.float64]:
    """Return ``finish(scores)`` for some rows; scores are float64, of shape (rows, outputs)."""

    def batches() -> Iterator[Tensor]:
        if isinstance(module, TableModel):
            for own, _ in chunks(indices[None], _TABLE_ROWS_AT_ONCE):
                yield module.network(module.encoding.encode(rows.take(own[0]))).mean(dim=0)
            return
        feed = ModuleFeed(rows, module, transform, num_workers if len(indices) > batch_size else 0)
        for job, ahead in feed.prefetch(chunks(indices[None], batch_size)):
            output = call(module, feed.load(job, ahead)[0])
            yield as_scores(output, job[0].shape[1], n_outputs).cpu().double()

    result, done = np.empty(0), 0
    for scores in batches():
        values = scores.numpy()
        if not np.isfinite(values).all():
            row = indices[done + np.isfinite(values).all(axis=1).argmin()]
            raise ValueError(
                f"The module gave NaN or infinity for row {row}. Check that row's values, and "
                "scale the module's input."
            )
        finished = finish(scores).numpy()
        if done == 0:
            result = np.empty((len(indices), *finished.shape[1:]))
        result[done : done + len(finished)] = finished
        done += len(finished)
    return result
