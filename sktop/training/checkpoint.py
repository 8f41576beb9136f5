"""Reading and writing the checkpoint file, from which a killed fit resumes."""

import glob
import pickle
import shutil
import zipfile
from pathlib import Path, PosixPath, PurePosixPath, PureWindowsPath, WindowsPath
from typing import Any

import numpy as np
import torch

from sktop.training.distributed import Processes
from sktop.training.files import replacing
from sktop.typing import State

# What a safe load may build beside tensors: paths, and the numpy values that schedules keep.
_SAFE_GLOBALS: list[Any] = [
    *(PosixPath, WindowsPath, PurePosixPath, PureWindowsPath),
    np.ndarray,
    np.dtype,
    *(value.__reduce__()[0] for value in (np.zeros(1), np.float64(0))),
    *(type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64", "bool")),
]


def write_checkpoint(path: Path, snapshot: State) -> None:
    """Replace the file, or leave it whole if that fails."""
    try:
        with replacing(path) as partial, partial.open("wb") as file:
            torch.save(snapshot, file)
    except (OSError, RuntimeError) as error:
        # torch turns the error of a failed write into a RuntimeError.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        reason = f"{cause.strerror}. The checkpoint was not replaced; make room, or name another"
        raise OSError(cause.errno, reason, str(path)) from error


def read_checkpoint(path: Path, identity: dict[str, str], processes: Processes) -> State | None:
    """Return the file's content, or None if there is no file yet. Only the first rank reads it.

    `identity` has digests of the data and of each setting, which the file must match.
    """
    saved = processes.broadcast(_load(path) if processes.rank == 0 else None)
    if saved is None:
        return None
    if isinstance(saved, pickle.UnpicklingError):
        raise ValueError(
            f"{path} is whole, but holds an object that torch does not load by default, as from a "
            "module's get_extra_state. If you trust the file, allow that class with "
            "torch.serialization.add_safe_globals, and fit again."
        ) from saved
    if not isinstance(saved, dict) or "identity" not in saved:
        raise ValueError(
            f"{path} is damaged, or not a checkpoint of sktop. Name another file, or delete this "
            "one to start afresh."
        )
    differing = [key for key, x in identity.items() if saved["identity"].get(key) != x]
    if differing:
        raise ValueError(
            f"The checkpoint {path} is from a fit with different {', '.join(differing)}. Give each "
            "fit a file of its own, or delete this one to start afresh."
        )
    return saved


def _load(path: Path) -> object:
    """Return the file's content. An error is returned too, so that every rank can raise it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for folder in path.parent.glob(f"{glob.escape(path.name)}.partial-*"):
        shutil.rmtree(folder, ignore_errors=True)  # left by a fit that was killed while writing
    if not path.exists():
        return None
    with path.open("rb") as file, torch.serialization.safe_globals(_SAFE_GLOBALS):
        try:
            if zipfile.ZipFile(file).testzip():  # torch does not verify the checksums
                return zipfile.BadZipFile()
            file.seek(0)
            return torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            return error
        except (zipfile.BadZipFile, RuntimeError, EOFError, OSError, LookupError, ValueError):
            return zipfile.BadZipFile()
