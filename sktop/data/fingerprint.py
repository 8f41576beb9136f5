"""Digests of data and settings that stay the same from one process to the next."""

import functools
import hashlib
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import CellType, FunctionType
from typing import Any

import narwhals as nw
import numpy as np
from narwhals.dependencies import is_into_dataframe, is_into_series
from scipy import sparse

from sktop.data.arrays import to_numpy
from sktop.data.rows import Rows

# Objects nested deeper than this count by their type alone, which also ends cycles.
_MAX_DEPTH = 12


def fingerprint(*values: object) -> str:
    """Return a digest of the values' content.

    A pickle's digest would not do: it holds addresses, and depends on which objects are identical.
    """
    return _digest(values, _all_parts)


def saved_fingerprint(*values: object) -> str:
    """Return a coarser digest, for saved models. Its results are part of the saved format."""
    return _digest(values, _parts)


def _digest(values: object, parts_of: Callable[[object], Iterable[object]]) -> str:
    digest = hashlib.sha256()
    for piece in _pieces(values, parts_of, 0):
        digest.update(piece.encode(errors="replace") + b"\0" if isinstance(piece, str) else piece)
    return digest.hexdigest()


def _pieces(
    value: object, parts_of: Callable[[object], Iterable[object]], depth: int
) -> Iterator[str | bytes]:
    if value is None or isinstance(value, str | bytes | int | float | np.generic):
        yield repr(value.item() if isinstance(value, np.generic) else value)
    elif inspect.isclass(value) or inspect.isbuiltin(value):
        yield value.__qualname__
    elif _is_array(value):
        array = to_numpy(value)
        yield f"{array.shape}{array.dtype}"
        if array.dtype.kind in "OT":
            yield from _pieces(array.ravel().tolist(), parts_of, depth + 1)
        else:
            yield array.tobytes()
    else:
        yield type(value).__qualname__
        if depth < _MAX_DEPTH:
            for part in parts_of(value):
                yield from _pieces(part, parts_of, depth + 1)


def _parts(value: Any) -> Iterable[object]:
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
        return [_values(column) for column in nw.from_native(value).iter_columns()]
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if inspect.ismethod(value):
        return value.__func__, value.__self__
    if inspect.isfunction(value):
        # Of a closure only plain settings count: its other cells may hold caches or logs.
        settings = [cell for cell in _closure(value) if isinstance(cell, str | int | float)]
        return value.__qualname__, value.__code__, value.__defaults__, settings
    if inspect.iscode(value):
        return value.co_code, value.co_consts, value.co_names
    if _is_module(value):
        # Not the weights: a script that restarts draws new ones, which its checkpoint replaces.
        return repr(value), [parameter.requires_grad for parameter in value.parameters()]
    if hasattr(value, "__fspath__"):
        return (value.__fspath__(),)
    if hasattr(value, "__dict__"):
        return (_public_attributes(value),)
    return _repr_without_address(value)


def _all_parts(value: Any) -> Iterable[object]:
    """Add what `_parts` misses: columns' names and types, tensors in a loss, and hidden state."""
    parts = _parts(value)
    if is_into_dataframe(value):
        return parts, str(nw.from_native(value).schema)
    if is_into_series(value):
        return (to_numpy(value),)
    if inspect.isfunction(value):
        return parts, [cell for cell in _closure(value) if _is_array(cell) or _is_module(cell)]
    if _is_module(value):
        layers = [_public_attributes(layer) | {"training": None} for layer in value.modules()]
        if list(value.parameters()):  # a network, whose tensors may be random like its weights
            return parts, [[x for x in layer.values() if not _is_array(x)] for layer in layers]
        return parts, layers, list(value.buffers())
    # Objects such as a pandas Timestamp show their value only in their repr.
    if hasattr(value, "__dict__") and parts == ({},):
        return _repr_without_address(value)
    return parts


def _values(column: nw.Series[Any]) -> object:
    is_too_wide = column.dtype in (nw.Int128, nw.UInt128)  # for numpy
    return column.to_list() if is_too_wide else column.to_numpy()


def _is_array(value: object) -> bool:
    return hasattr(value, "detach") or isinstance(value, np.ndarray)


def _is_module(value: object) -> bool:
    return hasattr(value, "state_dict") and hasattr(value, "named_parameters")


def _closure(function: FunctionType) -> list[object]:
    return [cell.cell_contents for cell in function.__closure__ or () if cell != CellType()]


def _public_attributes(value: object) -> dict[str, object]:
    return {key: x for key, x in vars(value).items() if not key.startswith("_")}


def _repr_without_address(value: object) -> tuple[str, ...]:
    text = repr(value)
    return () if " at 0x" in text else (text,)
