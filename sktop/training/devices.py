"""Where torch runs: the device, the threads, and the modes that the caller may have set."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

import torch
from torch import Tensor

_IMPORTED_IN = os.getpid()
_THREAD_SETTING = threading.Lock()


def check_device(name: object, distributed: bool) -> torch.device:
    """Return the device that the ``device`` parameter names, or raise if it is not available."""
    available: dict[str, Callable[[], bool]] = {
        "cuda": torch.cuda.is_available,
        "mps": torch.backends.mps.is_available,
    }
    if name == "auto":
        name = next((kind for kind, is_available in available.items() if is_available()), "cpu")
    try:
        device = torch.device(name) if isinstance(name, str | torch.device) else None
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", *available):
        raise ValueError(f'device must be "cpu", "cuda", "cuda:N", "mps" or "auto"; got {name!r}.')
    if device.type == "cuda" and device.index is None and distributed:
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    if device.type != "cpu":
        beyond = device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()
        if beyond or not available[device.type]():
            raise ValueError(
                f'device={name!r} is not available to torch here. Use "cpu", or "auto" to take an '
                "accelerator wherever there is one."
            )
    if device.type == "cuda":
        torch.cuda.init()  # so that its generator exists, and is restored after the fit
    return device


def check_bfloat16(device: torch.device) -> None:
    """Refuse a GPU that would only emulate bfloat16, more slowly than it runs float32."""
    if device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 0):
        raise ValueError("mixed_precision needs bfloat16, which this GPU lacks. Unset it.")


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy from the CPU. Only on CUDA is it safe not to wait for the copy of a temporary."""
    return tensor.to(device, non_blocking=device.type == "cuda")


@contextmanager
def isolated() -> Iterator[None]:
    """Run with gradients on, autocast off and new tensors on the CPU, whatever the caller set."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        if not torch.empty(0).is_cpu:  # only then, since this context slows down every operation
            stack.enter_context(torch.device("cpu"))
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
            # Only the outermost autocast clears the cache, so mixed precision would go on using
            # the weights of its first step.
            stack.enter_context(torch.autocast(kind, enabled=False, cache_enabled=False))
        if _is_forked():
            stack.enter_context(one_thread())
        yield


def _is_forked() -> bool:
    """A forked child that used several threads would wait for its parent's for ever."""
    return os.getpid() != _IMPORTED_IN


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Run this thread's torch operations on so many cores."""
    count = 1 if _is_forked() else count
    with _THREAD_SETTING:
        before = torch.get_num_threads()
        _set_own_threads(count)
    try:
        yield
    finally:
        with _THREAD_SETTING:
            _set_own_threads(before)


def _set_own_threads(count: int) -> None:
    """Set this thread's count. torch makes it the default for new threads too, which is undone."""
    if count != torch.get_num_threads():
        defaults: list[int] = []
        _in_new_thread(lambda: defaults.append(torch.get_num_threads()))
        torch.set_num_threads(count)
        _in_new_thread(lambda: torch.set_num_threads(defaults[0]))


def _in_new_thread(function: Callable[[], None]) -> None:
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


def one_thread() -> AbstractContextManager[None]:
    """Run this thread's torch operations on one core. Sums round differently on more."""
    return torch_threads(1)


@contextmanager
def naming_missing_operators() -> Iterator[None]:
    """Name the remedy if MPS lacks an operator, as older torch does for sparse input."""
    try:
        yield
    except NotImplementedError as error:
        if "MPS" not in str(error):
            raise
        raise ValueError(
            f'torch {torch.__version__} cannot run this network on MPS. Use device="cpu", or a '
            f"newer torch. It says: {error}"
        ) from error
