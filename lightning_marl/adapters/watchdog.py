"""A time limit on a call into an external environment."""

import signal
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from lightning_marl.errors import RunError

# The limit is counted in ticks. A suspended job misses all but one, so it is not taken for a hung one as it wakes.
TICKS = 4


class _Hung(BaseException):
    """It is no `Exception`, so that an environment that retries after errors does not swallow it."""


@contextmanager
def time_limit(seconds: float | None, doing: str) -> Iterator[None]:
    """Interrupt the code inside after so long, also while it waits for a lock, a socket or a worker.

    It needs the main thread and SIGALRM, and does nothing if the program has its own use for that signal.
    """
    if seconds is None or not _alarm_is_free():
        yield
        return
    ticks = 0

    def tick(number: int, frame: FrameType | None) -> None:
        nonlocal ticks
        ticks += 1
        if ticks >= TICKS:
            raise _Hung("".join(traceback.format_stack(frame, 3)).rstrip())

    signal.signal(signal.SIGALRM, tick)
    try:
        try:
            signal.setitimer(signal.ITIMER_REAL, seconds / TICKS, seconds / TICKS)
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except _Hung as hung:
        raise RunError(
            f"the environment hung {doing}: it gave no answer within {seconds:g} s. "
            f"Raise --env.timeout if it is only slow. The trainer was waiting at:\n{hung}"
        ) from None
    finally:
        if signal.getsignal(signal.SIGALRM) is tick:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)


def _alarm_is_free() -> bool:
    if not hasattr(signal, "setitimer") or threading.current_thread() is not threading.main_thread():
        return False
    return signal.getsignal(signal.SIGALRM) == signal.SIG_DFL and not signal.getitimer(signal.ITIMER_REAL)[0]
