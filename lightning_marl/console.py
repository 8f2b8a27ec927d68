"""Output that nobody reads any more, as after `| head` or a dropped connection. Nothing here imports PyTorch."""

import errno
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, TextIO, cast

CLOSED = (errno.EPIPE, errno.ECONNRESET, errno.EIO, errno.EBADF)


def forgiving(stream: TextIO) -> TextIO:
    """The same stream, but once its other end has closed, it discards what is written."""
    return cast(TextIO, _Forgiving(stream))


@contextmanager
def surviving_closed_streams() -> Iterator[None]:
    """Inside, a closed stdout or stderr stops the printing and nothing else."""
    with ExitStack() as stack:
        for stream, redirect in ((sys.stdout, redirect_stdout), (sys.stderr, redirect_stderr)):
            # Python gives None for a stream that was closed from the start.
            safe = forgiving(stream or stack.enter_context(Path(os.devnull).open("w", encoding="utf-8")))
            stack.enter_context(redirect(safe))
            stack.callback(safe.flush)
        yield


class _Forgiving:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._attempt(self._stream.write, text)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self._attempt(self._stream.writelines, lines)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, action: Callable[..., object], *arguments: object) -> None:
        try:
            action(*arguments)
        except OSError as error:
            if error.errno not in CLOSED:
                raise
            # This also serves code that holds the plain stream, such as Python's own flush at exit.
            with Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
