"""Loading batches for the user's own module, through transforms and loader processes."""

import mmap
import multiprocessing
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from sktop.data.rows import Rows
from sktop.learners.settings import Transform
from sktop.modules.ensemble import members_of
from sktop.modules.user_module import Inputs, as_scores, call, input_dtype
from sktop.training.devices import to_device
from sktop.training.randomness import seeded
from sktop.training.task import Job, with_replayed
from sktop.typing import Array, Indices, Matrix, State

T = TypeVar("T")


def _unchanged(batch: T) -> T:
    return batch


class ByReference:
    """Sends data to a worker. Of a memory-mapped array, only the file's name is pickled."""

    def __init__(self, data: Matrix) -> None:
        self.data = data

    def __reduce__(self) -> tuple[Callable[..., Matrix], tuple[object, ...]]:
        data = whole = self.data
        while isinstance(whole, np.ndarray) and isinstance(whole.base, np.ndarray):
            whole = whole.base
        is_mapped = isinstance(whole, np.memmap) and isinstance(whole.base, mmap.mmap)
        # A file does not have the changes to a copy-on-write map, and may have been deleted.
        if not (is_mapped and whole.mode != "c" and os.path.exists(whole.filename or "")):
            return _unchanged, (data,)
        offset = whole.offset + data.ctypes.data - whole.ctypes.data
        return _reopen, (whole.filename, data.shape, data.dtype, offset, data.strides)


def _reopen(
    path: str, shape: tuple[int, ...], dtype: DTypeLike, offset: int, strides: tuple[int, ...]
) -> Array:
    return np.ndarray(shape, dtype, np.memmap(path, mode="r"), offset, strides)


Loaded = tuple[list[Inputs], int]  # each member's input, and the number of rows in it
HALF_PRECISION = (torch.float16, torch.bfloat16)


@dataclass(frozen=True)
class Reader(Dataset[list[Inputs]]):
    """Reads each member's rows as tensors on the CPU. Loader workers get a copy of it."""

    rows: Rows
    transform: Transform | None
    dtype: torch.dtype
    # Whether to seed the global generators for the transform, as training does.
    reseed: bool

    def __getitem__(self, job: Job) -> list[Inputs]:
        indices, seed = job
        if self.transform is None:
            return [self._tensor(self.rows.take(rows)) for rows in indices]
        widen = self.dtype == torch.float32  # as the module's weights were
        with seeded(seed) if self.reseed else nullcontext():
            return [_as_inputs(self.transform(self.rows.take(rows)), widen) for rows in indices]

    def __getstate__(self) -> State:
        return vars(self) | {"rows": ByReference(self.rows.data)}

    def __setstate__(self, state: State) -> None:
        vars(self).update(state, rows=Rows(state["rows"]))

    def _tensor(self, batch: Matrix) -> Tensor:
        array = batch.toarray() if self.rows.is_sparse else batch
        if not array.dtype.isnative or array.dtype.itemsize > 8:
            array = array.astype(np.float64)
        return torch.from_numpy(array).to(self.dtype)


def _as_inputs(value: object, widen: bool) -> Inputs:
    if isinstance(value, Mapping):
        return {name: _as_tensor(part, widen) for name, part in value.items()}
    return _as_tensor(value, widen)


def _as_tensor(value: object, widen: bool) -> Tensor:
    if isinstance(value, Tensor | np.ndarray):
        tensor = torch.as_tensor(value)
        return tensor.float() if widen and tensor.dtype in HALF_PRECISION else tensor
    raise TypeError(
        "train_transform and eval_transform must turn a batch of rows into a tensor or a dict of "
        f"tensors, but one gave a {type(value).__name__}. Convert it, as with torch.stack."
    )


class ModuleLoader:
    """Gives each member its rows, through a transform and DataLoader workers.

    It serves one pass at a time. Its workers last until it is dropped.
    """

    def __init__(
        self,
        rows: Rows,
        module: nn.Module,
        transform: Transform | None,
        num_workers: int = 0,
        *,
        reseed: bool = False,
    ) -> None:
        integers = transform is None and rows.data.dtype.kind in "iu"
        self.reader = Reader(rows, transform, input_dtype(module, integers=integers), reseed)
        self.device = next((p.device for p in module.parameters()), torch.device("cpu"))
        self._jobs: list[Job] = []
        self._workers: DataLoader[list[Inputs]] | None = None
        # A daemon, such as a Dask worker, may not start processes.
        if num_workers and not multiprocessing.current_process().daemon:
            # Inside joblib's workers the chosen method is joblib's own, which loaders cannot use.
            methods = multiprocessing.get_all_start_methods()
            chosen = multiprocessing.get_start_method(allow_none=True)
            self._workers = DataLoader(
                self.reader,
                batch_size=None,
                sampler=self._jobs,
                num_workers=num_workers,
                collate_fn=_unchanged,
                pin_memory=self.device.type == "cuda",
                generator=torch.Generator(),
                multiprocessing_context=chosen if chosen in methods else methods[0],
                persistent_workers=True,
            )

    def prefetch(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, list[Inputs] | None]]:
        """Yield each job with what the workers, if there are any, have loaded for it."""
        if self._workers is None:
            return ((job, None) for job in jobs)
        self._jobs[:] = jobs
        return zip(self._jobs, self._workers, strict=True)

    def load(self, job: Job, ahead: list[Inputs] | None, replayed: Indices | None = None) -> Loaded:
        """Return each member's input of a job's rows, followed by the replay buffer's."""
        indices, seed = job
        inputs = ahead
        if ahead is not None and replayed is not None:
            further = self.reader[replayed, seed + 1]
            joined = [_append(a, b, indices.shape[1]) for a, b in zip(ahead, further, strict=True)]
            inputs = [x for x in joined if x is not None]
        if inputs is None or len(inputs) < len(indices):
            inputs = self.reader[with_replayed(indices, replayed), seed]
        if self.device.type != "cpu":
            inputs = [self._to_device(x) for x in inputs]
        return inputs, indices.shape[1] + (0 if replayed is None else replayed.shape[1])

    def _to_device(self, inputs: Inputs) -> Inputs:
        if isinstance(inputs, Tensor):
            return to_device(inputs, self.device)
        return {name: to_device(part, self.device) for name, part in inputs.items()}


def _append(batch: Inputs, replayed: Inputs, n_rows: int) -> Inputs | None:
    """Join two inputs row-wise, or give None where that is unsound, as for unequal padding."""
    if isinstance(batch, Tensor) and isinstance(replayed, Tensor):
        fits = batch.shape[:1] == (n_rows,) and batch.shape[1:] == replayed.shape[1:]
        return torch.cat([batch, replayed]) if fits else None
    if isinstance(batch, Tensor) or isinstance(replayed, Tensor) or batch.keys() != replayed.keys():
        return None
    parts = {name: _append(part, replayed[name], n_rows) for name, part in batch.items()}
    joined = {name: part for name, part in parts.items() if isinstance(part, Tensor)}
    return joined if len(joined) == len(parts) else None


class MemberScores(nn.Module):
    """Has each member score its rows, which gives the shape (members, rows, outputs)."""

    def __init__(self, module: nn.Module, n_outputs: int, positive: int) -> None:
        super().__init__()
        self.module, self._members = module, members_of(module)
        self.n_outputs, self.positive = n_outputs, positive

    def forward(self, loaded: Loaded) -> Tensor:
        inputs, n_rows = loaded
        scores = [
            as_scores(call(member, x), n_rows, self.n_outputs, self.positive)
            for member, x in zip(self._members, inputs, strict=True)
        ]
        return scores[0][None] if len(scores) == 1 else torch.stack(scores)
