"""The user's module, fitted."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from torch import Tensor

from sktop.data.rows import Indices, Rows
from sktop.learners.own.feed import ModuleFeed
from sktop.learners.schema import Schema
from sktop.learners.torch_model import SAVED_FIELDS, TorchModel
from sktop.modules.ensemble import Inputs, as_scores, call, input_dtype, joined, members_of
from sktop.training.recipe import chunks


class OwnModel(TorchModel):
    """Scores on the device that it trained on."""

    @property
    def n_members(self) -> int:
        return len(members_of(self.module))

    def batches(self, rows: Rows, indices: Indices) -> Iterator[Tensor]:
        workers = self.num_workers if len(indices) > self.batch_size else 0
        feed = ModuleFeed(rows, self.module, self.transform, workers)
        for job, ahead in feed.prefetch(chunks(indices[None], self.batch_size)):
            (inputs,), n_rows = feed.load(job, ahead)
            output = call(self.module, inputs)
            yield as_scores(output, n_rows, self.n_outputs, self.positive).cpu().double()

    def example(self, X: Any) -> Inputs | None:
        encoder = self.schema.encoder
        takes_integers = not input_dtype(self.module, integers=True).is_floating_point
        if encoder is not None and (encoder.names or not takes_integers):
            return None
        if X is None:
            raise ValueError(
                "Your module takes no plain table of numbers, so the export needs an example of "
                "its input. Pass some rows as in fit: to_onnx(path, X)."
            )
        rows = self.read(X)
        two_rows = np.arange(2)[None] % len(rows)  # torch takes a size of 1 to be fixed
        return ModuleFeed(rows, self.module, self.transform).reader[two_rows, 0][0]

    def state(self) -> dict[str, Any]:
        return {**super().state(), "members": members_of(self.module)}

    @classmethod
    def from_state(cls, owner: str, state: dict[str, Any]) -> Self:
        schema, module = Schema.from_state(state, allow_nan=False), joined(state["members"]).eval()
        fields = {key: state[key] for key in (*SAVED_FIELDS, "positive")}
        return cls(owner, schema, module, **fields)
