"""The user's module, once it is fitted."""

from collections.abc import Iterator
from typing import Self

import numpy as np
from torch import Tensor

from sktop.data.rows import Rows
from sktop.learners.custom.loading import ModuleLoader
from sktop.learners.schema import Schema
from sktop.learners.torch_model import SAVED_FIELDS, TorchModel
from sktop.modules.ensemble import joined, members_of
from sktop.modules.user_module import Inputs, as_scores, call, input_dtype
from sktop.training.task import chunks
from sktop.typing import Indices, Matrix, State


class CustomModel(TorchModel):
    """The user's fitted module. It scores on the device that it was trained on."""

    @property
    def n_members(self) -> int:
        return len(members_of(self.module))

    def batches(self, rows: Rows, indices: Indices) -> Iterator[Tensor]:
        workers = self.num_workers if len(indices) > self.batch_size else 0
        loader = ModuleLoader(rows, self.module, self.transform, workers)
        for job, ahead in loader.prefetch(chunks(indices[None], self.batch_size)):
            (inputs,), n_rows = loader.load(job, ahead)
            output = call(self.module, inputs)
            yield as_scores(output, n_rows, self.n_outputs, self.positive).cpu().double()

    def example(self, X: Matrix) -> Inputs | None:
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
        return ModuleLoader(rows, self.module, self.transform).reader[two_rows, 0][0]

    def state(self) -> State:
        return {**super().state(), "members": members_of(self.module)}

    @classmethod
    def from_state(cls, owner: str, state: State) -> Self:
        schema, module = Schema.from_state(state), joined(state["members"]).eval()
        fields = {key: state[key] for key in (*SAVED_FIELDS, "positive")}
        return cls(owner, schema, module, **fields)
