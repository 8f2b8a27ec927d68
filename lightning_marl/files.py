"""Writing files so that a crash or a full disk leaves the old content whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lightning_marl.errors import RunError

PARTIAL_SUFFIX = ".partial"


def write_atomically(path: Path, content: bytes, keep_old_as: Path | None = None) -> None:
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    with writing(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if keep_old_as is not None and path.exists():
                path.replace(keep_old_as)
            partial.replace(path)
        except OSError:
            if partial.is_file():
                partial.unlink()
            raise


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name the file in any error of the operating system."""
    try:
        yield
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror}.") from error


def expanded(path: str | Path) -> Path:
    """With a leading ~ replaced, if it names a user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111  (Path.expanduser raises otherwise)
