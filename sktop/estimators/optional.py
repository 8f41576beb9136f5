"""Methods that only some estimators of a class have."""

from collections.abc import Callable
from functools import partial, update_wrapper
from typing import TypeVar, cast

from sktop.typing import Estimator

Method = TypeVar("Method", bound=Callable[..., object])
Check = Callable[[Estimator], object]


def offered_if(check: Check) -> Callable[[Method], Method]:
    """Hide a method wherever `check` raises AttributeError.

    Unlike scikit-learn's ``available_if``, it lets that error through, with its advice.
    """
    return cast(Callable[[Method], Method], partial(_OptionalMethod, check))


class _OptionalMethod:
    def __init__(self, check: Check, method: Callable[..., object]) -> None:
        self.check, self.method = check, method
        update_wrapper(cast(Callable[..., object], self), method)

    def __get__(self, estimator: Estimator, owner: type | None = None) -> Callable[..., object]:
        if estimator is not None:
            self.check(estimator)
        return self.method.__get__(estimator, owner)
