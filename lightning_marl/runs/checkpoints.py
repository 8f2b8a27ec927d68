"""Checkpoint files: written atomically, verified when read, and never able to run code."""

import io
import pickle
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins import CheckpointIO

from lightning_marl.errors import RunError
from lightning_marl.files import write_atomically
from lightning_marl.upgrade import CHECKPOINT_KEY, FORMAT, upgrade_checkpoint

LAST, PREVIOUS = "last.ckpt", "previous.ckpt"
_DIRECTORY_FLAG = 0x10


class DamagedCheckpointError(RunError):
    pass


def read_checkpoint(path: Path) -> dict[str, Any]:
    """A checkpoint in today's format, with its tensors on the CPU."""
    try:
        # torch.load does not check the archive's checksums.
        with zipfile.ZipFile(path) as archive:
            if (member := archive.testzip()) is not None:
                raise zipfile.BadZipFile(f"{member} fails its checksum")
            # No checksum covers this flag, and with it torch.load would fill a tensor from uninitialised memory.
            if any(entry.external_attr & _DIRECTORY_FLAG for entry in archive.infolist() if entry.file_size):
                raise zipfile.BadZipFile("a file in it is marked as a folder")
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise DamagedCheckpointError(
            f"{path} holds more than tensors and plain values, so it was not loaded."
        ) from error
    except (OSError, RuntimeError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise DamagedCheckpointError(f"{path} is not a whole checkpoint: {error}.") from error
    if not isinstance(checkpoint, dict) or CHECKPOINT_KEY not in checkpoint:
        raise RunError(f"{path} was not written by lightning-marl.")
    if (found := checkpoint[CHECKPOINT_KEY]["format"]) > FORMAT:
        raise RunError(f"{path} has format {found}; this version reads up to {FORMAT}. Upgrade to open it.")
    upgrade_checkpoint(checkpoint)
    return checkpoint


class SafeCheckpointIO(CheckpointIO):
    """Saving `last.ckpt` keeps the one before it as `previous.ckpt`."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None) -> None:
        path, buffer = Path(path), io.BytesIO()
        torch.save(checkpoint, buffer)
        write_atomically(path, buffer.getvalue(), path.with_name(PREVIOUS) if path.name == LAST else None)

    def load_checkpoint(
        self, path: str | Path, map_location: Callable[..., Any] | None = None, weights_only: bool | None = None
    ) -> dict[str, Any]:
        return read_checkpoint(Path(path))

    def remove_checkpoint(self, path: str | Path) -> None:
        Path(path).unlink(missing_ok=True)
