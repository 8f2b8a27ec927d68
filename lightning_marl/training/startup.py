"""Tuning a process that runs only our code: the command, its ranks and its workers. Nothing here imports PyTorch."""

import atexit
import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from <malloc.h>
_is_ours = False


def claim_process() -> None:
    """Its effects cannot be undone, so never call it in a user's program."""
    global _is_ours
    _is_ours = True
    _keep_freed_memory()
    atexit.register(gc.freeze)  # Python would search every object for cycles as it exits.


def owns_process() -> bool:
    return _is_ours


@contextmanager
def importing() -> Iterator[None]:
    """For the large imports. Their objects live to the end, so the garbage collector need never examine them."""
    if not _is_ours:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _keep_freed_memory() -> None:
    """By default glibc returns an update's temporaries to the kernel, and the next update faults them in again.

    Settings that the user gave glibc through the environment stand.
    """
    if platform.libc_ver()[0] != "glibc" or any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ):
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_TRIM_THRESHOLD, 256 << 20)
    libc.mallopt(_MMAP_THRESHOLD, 32 << 20)
