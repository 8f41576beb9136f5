"""The processes (ranks) of a distributed fit. An ordinary fit has a single one."""

import os
from collections.abc import Iterable, Mapping
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

T = TypeVar("T")


class Processes:
    """This process's rank, the number of ranks, and the collective operations between them."""

    def __init__(self, distributed: bool, device: torch.device) -> None:
        self.rank, self.size = 0, 1
        if not distributed:
            return
        if device.type == "cuda":
            torch.cuda.set_device(device)  # NCCL sends objects through the current device
        if not dist.is_initialized():
            if "WORLD_SIZE" not in os.environ:
                raise ValueError(
                    "distributed=True needs a process group. Start the script with torchrun, or "
                    "call torch.distributed.init_process_group before fit."
                )
            dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
        self.rank, self.size = dist.get_rank(), dist.get_world_size()

    def share(self, n_rows: int) -> slice:
        """Return this rank's part of some rows."""
        return slice(n_rows * self.rank // self.size, n_rows * (self.rank + 1) // self.size)

    def all_gather(self, value: T) -> list[T]:
        """Return each rank's value, in the order of the ranks."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def broadcast(self, value: T) -> T:
        """Return the first rank's value."""
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box, src=0)
        return box[0]

    def gather(self, local: Tensor, n_batch: int, n_rows: int) -> Tensor:
        """Return the scores (members, n_rows, outputs) of all ranks, given this rank's.

        Each rank scores its share of the batch, and the last one the replayed rows as well. Only
        this rank's rows pass a gradient back.
        """
        if self.size == 1:
            return local
        start = self.share(n_batch).start
        stop = start + local.shape[1]
        scores = local.new_zeros(len(local), n_rows, local.shape[2])
        scores[:, start:stop] = local.detach()
        dist.all_reduce(scores)
        # The ranks' gradients are parts of one sum, but DistributedDataParallel averages them.
        local.register_hook(lambda gradient: gradient * self.size)
        return torch.cat([scores[:, :start], local, scores[:, stop:]], dim=1)

    def parallel(self, module: nn.Module) -> nn.Module:
        """Return the module with its gradients shared between the ranks."""
        if self.size == 1:
            return module
        return DistributedDataParallel(module, find_unused_parameters=True)

    def agree_on(self, tensors: Iterable[Tensor]) -> None:
        """Give every rank the first one's values, such as BatchNorm's statistics."""
        if self.size > 1:
            for tensor in tensors:
                dist.broadcast(tensor.detach(), src=0)

    def require_same(self, values: Mapping[str, object]) -> None:
        """Raise on every rank unless all hold the same values."""
        gathered = self.all_gather(values)
        differing = [key for key, x in values.items() if any(rank[key] != x for rank in gathered)]
        if differing:
            raise ValueError(
                f"The ranks of this distributed fit have different {', '.join(differing)}. Give "
                "every rank the whole data and the same parameters: the fit divides each batch."
            )
