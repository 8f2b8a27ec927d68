"""Building a model without drawing its large weights, so that a request is checked before it costs seconds."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

LARGE = 2**22  # weights; fewer are drawn in a few hundredths of a second
_blanks = ContextVar[list[tuple[int, ...]] | None]("blanks", default=None)


@contextmanager
def sketching() -> Iterator[list[tuple[int, ...]]]:
    """Yields the shapes of the weights that were left blank. If there are any, the model must not be used."""
    blanks: list[tuple[int, ...]] = []
    token = _blanks.set(blanks)
    try:
        yield blanks
    finally:
        _blanks.reset(token)


def leave_blank(shape: tuple[int, ...]) -> bool:
    """Whether weights of this shape may stay uninitialised, which is then noted."""
    if (blanks := _blanks.get()) is None or math.prod(shape) < LARGE:
        return False
    blanks.append(shape)
    return True
