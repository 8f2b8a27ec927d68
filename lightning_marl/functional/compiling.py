"""Marking the functions that a run may put through `torch.compile`.

Such a function reads no tensor on the host, and what changes between its calls is a tensor.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, Generic, ParamSpec, Self, TypeVar

from torch import Tensor
from torch.compiler import is_compiling

P = ParamSpec("P")
T = TypeVar("T")
Runner = Callable[[Callable[..., Any], tuple[Any, ...], Mapping[str, Any]], Any]
_runner: ContextVar[Runner | None] = ContextVar("runner", default=None)


def compiled(function: Callable[P, T]) -> Callable[P, T]:
    """`function`, as one graph while a run compiles. Its results then carry no gradient."""

    @wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        if is_compiling() or (run := _runner.get()) is None:
            return function(*arguments, **options)
        return run(function, arguments, options)  # type: ignore[no-any-return]

    return call


@contextmanager
def compiling(runner: Runner | None) -> Iterator[None]:
    """Have `runner` make the calls of marked functions. None runs them eagerly."""
    token = _runner.set(runner)
    try:
        yield
    finally:
        _runner.reset(token)


def compiles() -> bool:
    """Whether marked functions are compiled here."""
    return is_compiling() or _runner.get() is not None


def can_read(tensor: Tensor) -> bool:
    """Whether a shortcut may depend on a tensor's values. A graph cannot, and a GPU would have to be waited for."""
    return not is_compiling() and tensor.is_cpu


class Lazy:
    """A view of a batch, with `cached` attributes. A graph gets a copy, so that what it caches is not an output.

    Attributes:
        shape: each has graphs of its own. None if batches of this one are too rare to compile for.
    """

    shape: tuple[int, ...] | None = ()

    def copy(self) -> Self:
        twin = object.__new__(type(self))
        for name, value in self.__dict__.items():
            setattr(twin, name, value)
        return twin


class cached(Generic[T]):
    """`functools.cached_property` without its lock, which cannot be traced."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self._name, self.__doc__ = compute, compute.__name__, compute.__doc__

    def __get__(self, owner: Any, kind: type | None = None) -> T:
        if owner is None:
            return self  # type: ignore[return-value]
        setattr(owner, self._name, value := self._compute(owner))
        return value
