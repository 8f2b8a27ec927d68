"""Keeping freed memory in the process."""

import ctypes
import os
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from <malloc.h>


def keep_freed_memory() -> None:
    """By default glibc returns an update's temporaries to the kernel, and the next update faults them in again.

    Settings that the user gave glibc through the environment stand.
    """
    if platform.libc_ver()[0] != "glibc" or any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ):
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_TRIM_THRESHOLD, 256 << 20)
    libc.mallopt(_MMAP_THRESHOLD, 32 << 20)
