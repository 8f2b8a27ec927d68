"""Refusing work that cannot fit in memory."""

import os
from pathlib import Path

import torch

from lightning_marl.errors import ConfigError

GIB = 2**30


def require_memory(needed: int, device: torch.device, what: str, remedy: str) -> None:
    if device.type == "cuda":
        present = torch.cuda.get_device_properties(device).total_memory
    else:
        present = min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *group_limits()])
    if needed > present:
        raise ConfigError(f"{what} needs about {_in_gib(needed)}, and {device.type} has {_in_gib(present)}. {remedy}")


def group_limits(membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> list[int]:
    """The bytes that Slurm or a container allow this process: those of its control group and of each above it."""
    files = []
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        if name := {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controllers):  # versions 2 and 1
            inner = Path(group.lstrip("/"))
            files += [root / controllers / each / name for each in (inner, *inner.parents)]
    texts = [file.read_text().strip() for file in files if os.access(file, os.R_OK)]
    return [int(text) for text in texts if text.isdecimal()]


def _in_gib(size: int) -> str:
    return f"{size / GIB:,.{int(size < 10 * GIB)}f} GiB"
