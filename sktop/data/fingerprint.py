"""Digests of data and settings that stay the same from one process to the next."""

import functools
import hashlib
import inspect
from collections.abc import Iterator, Mapping
from types import CellType
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_into_dataframe
from scipy import sparse

from sktop.data.labels import to_numpy
from sktop.data.rows import Rows

# Objects nested deeper than this count by their type alone, which also ends cycles.
_MAX_DEPTH = 12


def fingerprint(*values: Any) -> str:
    """Return a digest of the values' content.

    Pickles will not do for this: theirs holds addresses and depends on object identity.
    """
    digest = hashlib.sha256()
    for piece in _pieces(values, 0):
        digest.update(piece.encode(errors="replace") + b"\0" if isinstance(piece, str) else piece)
    return digest.hexdigest()


def _pieces(value: Any, depth: int) -> Iterator[str | bytes]:
    if value is None or isinstance(value, str | bytes | int | float | np.generic):
        yield repr(value.item() if isinstance(value, np.generic) else value)
    elif inspect.isclass(value) or inspect.isbuiltin(value):
        yield value.__qualname__
    elif hasattr(value, "detach") or isinstance(value, np.ndarray):
        array = to_numpy(value)
        yield f"{array.shape}{array.dtype}"
        if array.dtype.kind in "OT":
            yield from _pieces(array.ravel().tolist(), depth + 1)
        else:
            yield array.tobytes()
    else:
        yield type(value).__qualname__
        if depth < _MAX_DEPTH:
            for part in _parts(value):
                yield from _pieces(part, depth + 1)


def _parts(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, Rows):
        return value.blocks()
    if isinstance(value, Mapping):
        return sorted(value.items(), key=lambda item: str(item[0]))
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if sparse.issparse(value):
        matrix = value.tocsr()
        return matrix.shape, matrix.data, matrix.indices, matrix.indptr
    if is_into_dataframe(value):
        return [column.to_numpy() for column in nw.from_native(value).iter_columns()]
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if inspect.ismethod(value):
        return value.__func__, value.__self__
    if inspect.isfunction(value):
        # Of a closure only plain settings count: its other cells may hold caches or logs.
        cells = [cell.cell_contents for cell in value.__closure__ or () if cell != CellType()]
        settings = [cell for cell in cells if isinstance(cell, str | int | float)]
        return value.__qualname__, value.__code__, value.__defaults__, settings
    if inspect.iscode(value):
        return value.co_code, value.co_consts, value.co_names
    if hasattr(value, "state_dict") and hasattr(value, "named_parameters"):
        # Not the weights: a script that restarts draws new ones, which its checkpoint replaces.
        return repr(value), [parameter.requires_grad for parameter in value.parameters()]
    if hasattr(value, "__fspath__"):
        return (value.__fspath__(),)
    if hasattr(value, "__dict__"):
        return ({key: x for key, x in vars(value).items() if not key.startswith("_")},)
    text = repr(value)
    return () if " at 0x" in text else (text,)
