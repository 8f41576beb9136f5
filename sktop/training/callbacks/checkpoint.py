"""The file from which a killed fit resumes."""

import os
import pickle
import zipfile
from pathlib import Path, PosixPath, PurePosixPath, PureWindowsPath, WindowsPath
from typing import Any

import numpy as np
import torch

from sktop import __version__
from sktop.training.callbacks.base import BuiltinCallback
from sktop.training.distributed import Processes

# What a safe load may build beside tensors: paths, and the numpy values that schedules keep.
_HARMLESS: list[Any] = [
    *(PosixPath, WindowsPath, PurePosixPath, PureWindowsPath),
    np.ndarray,
    np.dtype,
    *(value.__reduce__()[0] for value in (np.zeros(1), np.float64(0))),
    *(type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64", "bool")),
]


class Resumable(BuiltinCallback):
    """One file with the state after the last finished epoch. Only the first rank touches it.

    Parameters
    ----------
    path : path-like
    identity : dict
        Digests of the data and of each setting, which a file must match to be resumed.
    processes : Processes
    """

    def __init__(
        self, path: str | os.PathLike[str], identity: dict[str, str], processes: Processes
    ) -> None:
        self.path, self.processes = Path(path).expanduser(), processes
        self.identity = {**identity, "sktop release": __version__}

    def read(self) -> dict[str, Any] | None:
        """Return the saved seed and state, or None if there is no file yet."""
        saved = self.processes.broadcast(self._load() if self.processes.rank == 0 else None)
        if saved is None:
            return None
        if isinstance(saved, pickle.UnpicklingError):
            raise ValueError(
                f"{self.path} is whole, but holds an object that torch does not load by default, "
                "as from a module's get_extra_state. If you trust the file, allow that class with "
                "torch.serialization.add_safe_globals, and fit again."
            ) from saved
        if not isinstance(saved, dict) or "identity" not in saved:
            raise ValueError(
                f"{self.path} is damaged, or not a checkpoint of sktop. Name another file, or "
                "delete this one to start afresh."
            )
        differing = [key for key, x in self.identity.items() if saved["identity"].get(key) != x]
        if differing:
            raise ValueError(
                f"The checkpoint {self.path} is from a fit with different {', '.join(differing)}. "
                "Give each fit a file of its own, or delete this one to start afresh."
            )
        return saved

    def _load(self) -> Any:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if not self.path.exists():
            return None
        with self.path.open("rb") as file, torch.serialization.safe_globals(_HARMLESS):
            try:
                if zipfile.ZipFile(file).testzip():  # torch does not read the checksums
                    return "damaged"
                file.seek(0)
                return torch.load(file, map_location="cpu", weights_only=True)
            except pickle.UnpicklingError as error:
                return error  # for every rank to raise
            except (zipfile.BadZipFile, RuntimeError, EOFError, OSError, LookupError, ValueError):
                return "damaged"

    def after_epoch(self, net: Any) -> None:
        """Replace the file in one step, so that a kill leaves the old one or the new one."""
        if self.processes.rank != 0:
            return
        saved = {"identity": self.identity, "seed": net.steps.task.seed, "state": net.snapshot()}
        partial = self.path.with_name(f"{self.path.name}.partial")
        try:
            with partial.open("wb") as file:
                torch.save(saved, file)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self.path)
        except (OSError, RuntimeError) as error:
            cause = (
                error.__context__ if isinstance(error, RuntimeError) else error
            )  # torch hides it
            if not isinstance(cause, OSError):
                raise
            reason = (
                f"{cause.strerror}. The checkpoint was not replaced; make room, or name another"
            )
            raise OSError(cause.errno, reason, str(self.path)) from error
        finally:
            partial.unlink(missing_ok=True)
